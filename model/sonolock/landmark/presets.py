"""The two configurations of the tracker: the paper's, and the fast default."""

from dataclasses import dataclass, replace

from sonolock.core.errors import InvalidInputError


@dataclass(frozen=True)
class Layer:
    """An unpadded convolution. Padding would let the network read position off the border."""

    channels: int
    kernel: int
    stride: int = 1
    dilation: int = 1


@dataclass(frozen=True)
class Lrn:
    """Local response normalisation: x / (floor + gain * sum of near channels' x^2) ^ power."""

    reach: int  # channels on each side, within one head
    floor: float
    gain: float
    power: float


@dataclass(frozen=True)
class Architecture:
    """What the step computes. The exported graphs depend on all of it.

    Users' weights name their architecture, so a released one never changes. A change is a new
    architecture with a new name, and the old one stays in `ARCHITECTURES` with its graphs.
    """

    name: str
    patch_px: int
    cell_mm: float  # the side of a patch's pixel
    contrast_mm: float | None  # the scale of local contrast normalisation
    layers: tuple[Layer, ...]
    lrn: Lrn
    # A head is a share of the channels with a window of its own. The first is the narrowest.
    window_radii_mm: tuple[float, ...]
    head_shares: tuple[float, ...]  # of the score
    seed_share: float  # the seed filter's share of the score; the adaptive filter has the rest
    placing_seed_shares: tuple[float, ...]  # the same share, per head, in the position
    head_penalties: tuple[float, ...]  # taken off each head's learned weight, as a logit
    rim_px: int  # the windows are so faint this near their edge that no features are computed
    search_taper: float  # the Tukey parameter of the search window; 1 is a Hann window
    label_sigma_mm: float
    ridge: float  # lambda 1 of Eq. 1, before training
    context: float  # lambda 2
    band: int  # the highest frequency kept, in cycles across the feature map
    reach_cells: int  # how far from a patch's centre the response is evaluated

    @property
    def heads(self) -> int:
        return len(self.window_radii_mm)

    @property
    def feature_px(self) -> int:
        size = self.patch_px
        for layer in self.layers:
            size = (size - layer.dilation * (layer.kernel - 1) - 1) // layer.stride + 1
        return size

    @property
    def feature_mm(self) -> float:
        """The side of a feature map's pixel."""
        side_mm = self.cell_mm
        for layer in self.layers:
            side_mm *= layer.stride
        return side_mm

    @property
    def reach_mm(self) -> float:
        return self.reach_cells * self.cell_mm

    @property
    def filter_shape(self) -> tuple[int, ...]:
        """Head, seed or adaptive, real or imaginary, y bin, and then each channel's x bins."""
        channels = self.layers[-1].channels // self.heads
        return self.heads, 2, 2, 2 * self.band + 1, channels * (self.band + 1)

    @property
    def template_shape(self) -> tuple[int, ...]:
        """A landmark's features in its first frame: head, channel, y, x."""
        return self.heads, self.layers[-1].channels // self.heads, *(self.feature_px,) * 2


@dataclass(frozen=True)
class Policy:
    """How a landmark is followed with that step. Scores are 1 for a perfect match."""

    learning_rate: float  # gamma of Eq. 9
    learning_gap_s: float
    fusion_beta: float  # beta of Eq. 7; 0 never fuses
    scales: tuple[float, ...]
    sub_pixel: bool
    centring: bool  # whether a point near the middle of a round structure is tracked by that middle
    steadying_s: float  # see `Track._steadied`; 0 reports each frame's own peak
    redetect: bool  # without it the best peak is always followed and learned from
    tracking_score: float  # a good match; without `redetect`, it is all that `tracking` takes
    least_score: float  # a lower peak is not considered
    # Raising this makes `tracking` wrong less often, and rarer.
    tracking_probability: float = 0.75
    guess_probability: float = 0.2  # below this, a best guess is worse than no position
    most_slide_mm: float = 2.0  # a lock that the scene puts further off than this is `uncertain`
    scale_penalty: float = 0.9925


@dataclass(frozen=True)
class Preset:
    name: str
    architecture: Architecture
    policy: Policy


_FAST_1 = Architecture(
    name="fast-1",
    patch_px=65,
    cell_mm=0.6,
    contrast_mm=5.5,
    layers=(
        Layer(16, 5, stride=2),
        Layer(16, 3),
        Layer(16, 3, dilation=2),
        Layer(16, 3, dilation=2),
    ),
    lrn=Lrn(reach=7, floor=1.0, gain=0.05, power=0.5),
    window_radii_mm=(9.5, 15.0),
    head_shares=(0.4, 0.6),
    seed_share=0.5,
    placing_seed_shares=(0.5, 1.0),  # a wide adaptive filter would slide with the tissue
    head_penalties=(0.0, 1.0),  # real tissue deforms more than the phantom did
    rim_px=1,
    search_taper=0.25,
    label_sigma_mm=1.1,
    ridge=10.0,
    context=0.1,
    band=9,
    reach_cells=16,
)
_FAST_2 = replace(
    _FAST_1,
    name="fast-2",
    layers=(
        Layer(16, 5, stride=2),
        Layer(16, 3),
        Layer(16, 3, dilation=2),
        Layer(16, 3),
        Layer(32, 3),
        Layer(16, 1),
    ),
)

FAST = Preset(
    "fast",
    _FAST_2,
    Policy(
        learning_rate=0.15,
        learning_gap_s=0.3,
        fusion_beta=1.0,
        scales=(1.0,),
        sub_pixel=True,
        centring=True,
        steadying_s=0.3,
        redetect=True,
        tracking_score=0.5,
        least_score=0.25,
    ),
)

PAPER = Preset(
    "paper",
    Architecture(
        name="paper-1",
        patch_px=125,
        cell_mm=0.25,
        contrast_mm=None,
        layers=(Layer(32, 3), Layer(32, 3)),
        lrn=Lrn(reach=2, floor=1.0, gain=1e-4 / 5, power=0.75),
        window_radii_mm=(15.125,),  # half the feature map: the same Hann window as the search's
        head_shares=(1.0,),
        seed_share=0.0,
        placing_seed_shares=(0.0,),
        head_penalties=(0.0,),
        rim_px=0,
        search_taper=1.0,
        label_sigma_mm=1.0,  # 4 pixels
        ridge=1e-4,
        context=0.4,
        band=18,  # the label has under 0.1% of its height beyond this
        reach_cells=50,
    ),
    Policy(
        learning_rate=0.01,
        learning_gap_s=0.0,
        fusion_beta=1.0,
        scales=(1.0, 1 / 1.0275, 1.0275),
        sub_pixel=False,
        centring=False,
        steadying_s=0.0,
        redetect=False,
        tracking_score=0.3,
        least_score=0.15,
    ),
)

PRESETS = {preset.name: preset for preset in (FAST, PAPER)}
ARCHITECTURES = {one.name: one for one in (_FAST_1, _FAST_2, PAPER.architecture)}


def preset_named(name: str) -> Preset:
    if name not in PRESETS:
        raise InvalidInputError(f"unknown preset {name!r}; choose {' or '.join(PRESETS)}")
    return PRESETS[name]
