import pytest

from sonolock.phantom.liver import Phantom, PhantomSettings
from tests.deploy import site


@pytest.fixture(scope="session")
def credentials(tmp_path_factory):
    return site.make_credentials(tmp_path_factory.mktemp("site") / "secrets")


@pytest.fixture(scope="session")
def phantom():
    """A phantom that stands still, with live noise."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=0.5, landmarks=1)
    return Phantom(settings, lambda _: (0.0, 0.0, 0.0))
