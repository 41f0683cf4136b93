"""Small phantom sequences on disk, and the command line in this process."""

import pytest

from sonolock.cli.main import build_app
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.phantom.writing import Layout, write_sequence
from sonolock.volume.build import build_library
from sonolock.volume.views import Example

SPACING_MM, FPS, FRAMES, LIFT_S = 0.5, 20, 40, (1.0, 1.3)


def sonolock(*words):
    """Run a command. Its errors are raised, as `main` would print them."""
    build_app(words[0])([str(word) for word in words], standalone_mode=False)


@pytest.fixture(scope="session")
def scan(tmp_path_factory):
    """A folder in CLUST's layout with two landmarks and a lift of the probe, and its shots."""
    settings = PhantomSettings(
        size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS, landmarks=2, lifts_s=(LIFT_S,)
    )
    shots = list(Phantom(settings).play(FRAMES / FPS))
    folder = tmp_path_factory.mktemp("scan") / "ETH-01"
    write_sequence(folder, shots, shots[0].frame.geometry, FPS, Layout.FOLDER)
    return folder, shots


@pytest.fixture(scope="session")
def volumes(tmp_path_factory):
    """The same in 3D, with a library."""
    shots = list(VolumePhantom(VolumePhantomSettings(fps=4.0, lifts_s=((0.7, 0.8),))).play(1.5))
    folder = tmp_path_factory.mktemp("volumes") / "EMC-01"
    write_sequence(folder, shots, shots[0].frame.geometry, 4, Layout.FOLDER)
    library = folder.with_name("target.npz")
    build_library([Example(shots[0].frame, shots[0].mask)])[0].save(library)
    return folder, shots, library
