import pytest

from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.volume.build import build_library
from sonolock.volume.views import Example


@pytest.fixture(scope="session")
def training():
    """Six volumes across a breath, on the day of planning."""
    phantom = VolumePhantom(VolumePhantomSettings(seed=1, lesion_db=-14))
    return [phantom.at(0.7 * n) for n in range(6)]


@pytest.fixture(scope="session")
def treatment_settings():
    """The same patient on another day, lying a little differently."""
    return VolumePhantomSettings(
        seed=1, lesion_db=-14, day=1, setup_mm=(4, -3, 2), setup_deg=(3, -4, 5)
    )


@pytest.fixture(scope="session")
def treatment(treatment_settings):
    return list(VolumePhantom(treatment_settings).play(3))


@pytest.fixture(scope="session")
def built(training):
    return build_library(Example(shot.frame, shot.mask) for shot in training)


@pytest.fixture(scope="session")
def library(built):
    return built[0]


@pytest.fixture(scope="session")
def paper_library(training):
    return build_library((Example(shot.frame, shot.mask) for shot in training), "paper")[0]
