"""The two presets. A library's version covers these values: changing one makes a new version."""

from dataclasses import dataclass

from sonolock.core.errors import InvalidInputError


@dataclass(frozen=True)
class Preset:
    """How features are found, described and used."""

    step_mm: float  # of the grid on which features are found
    sigma_mm: float  # smoothing before FAST, and for BRISK's innermost shell
    outer_sigmas_mm: tuple[float, float]  # further smoothing for each of the next two shells
    fast_radius_mm: float
    brisk_unit_mm: float
    margin_mm: float  # how far beyond the target its neighbourhood reaches
    oriented: bool  # whether the pattern turns with the local gradient
    fast_threshold: float | None  # grey levels; None chooses it from the data
    hamming_threshold: int | None  # bits; None chooses it from the data
    dense: bool  # vote for a pose and refine it, instead of averaging mean target volumes


PRESETS = {
    "fast": Preset(
        step_mm=1.4,
        sigma_mm=1.4,
        outer_sigmas_mm=(0.0, 0.0),
        fast_radius_mm=4.2,
        brisk_unit_mm=1.0,
        margin_mm=16.0,
        oriented=False,
        fast_threshold=None,
        hamming_threshold=None,
        dense=True,
    ),
    "paper": Preset(
        step_mm=1.0,
        sigma_mm=1.0,
        outer_sigmas_mm=(1.0, 1.7),
        fast_radius_mm=5.0,
        brisk_unit_mm=1.0,
        margin_mm=16.0,
        oriented=True,
        fast_threshold=30.0,
        hamming_threshold=40,
        dense=False,
    ),
}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise InvalidInputError(f"the preset must be {' or '.join(PRESETS)}, not {name!r}")
    return PRESETS[name]
