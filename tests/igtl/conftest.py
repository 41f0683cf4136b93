import pytest

from sonolock.phantom.liver import Phantom, PhantomSettings
from tests.igtl.rig import Rig
from tests.serving import client, server  # noqa: F401


@pytest.fixture(scope="session")
def phantom():
    """Its tissue moves 10 mm to the right in a second, so that a time picks a displacement."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=0.5, landmarks=2)
    return Phantom(settings, motion=lambda time_s: (10 * time_s, 0.0, 0.0))


@pytest.fixture(scope="session")
def volumes():
    from sonolock.phantom.volume import VolumePhantom
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example

    phantom = VolumePhantom()
    first, later = phantom.at(0.0), phantom.at(1.2)
    library, _ = build_library([Example(first.frame, first.mask)])
    return library.to_bytes(), first, later


@pytest.fixture
def rig(server, phantom):  # noqa: F811
    """Returns a function that starts a bridge between a scanner and a client."""
    rigs = []

    def start(address=server.address, **settings):
        rigs.append(Rig(address, phantom, **settings))
        return rigs[-1]

    yield start
    for started in rigs:
        started.close()
