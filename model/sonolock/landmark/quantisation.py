"""Turns a network's weights into 8-bit convolutions, which a CPU runs over twice as fast.

It happens when weights are loaded and needs no data, so a site's own weights gain as ours do.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from sonolock.landmark.presets import Architecture, Layer
from sonolock.landmark.weights import Tensors

Floats = NDArray[np.float64]

# Without VNNI an x86 CPU adds two products in 16 bits, and 2 * 255 * 64 is the most that fits. So
# nothing overflows, and every CPU computes the same sums.
MOST_WEIGHT = 64
FEATURE_ZERO = 128  # the last layer has no ReLU, so its levels are signed
_HEADROOM = 1.25  # over the strongest response to the probes
_PROBE_SIGMAS_PX = (0.7, 1.0, 1.5, 2.5, 4.0, 7.0)
_PROBE_PX = 49


def is_quantisable(architecture: Architecture) -> bool:
    """Only normalised contrast bounds the responses of a network without seeing its images."""
    return architecture.contrast_mm is not None


def quantised(architecture: Architecture, tensors: Tensors) -> dict[str, NDArray[np.generic]]:
    """Return the weights with the convolutions that the CPU's graphs use.

    Each channel's levels span its responses to the probes. What a level is worth goes into the
    weights on both sides of it. The first layer has one input channel, and is quicker in floats.
    """
    values: dict[str, NDArray[np.generic]] = dict(tensors)
    maps, per_input_level = _probes(), np.ones(1)
    for index, layer in enumerate(architecture.layers):
        name, is_last = f"network.convolutions.{index}", index == len(architecture.layers) - 1
        weight, bias = (tensors[f"{name}.{part}"].astype(np.float64) for part in ("weight", "bias"))
        maps = _convolved(maps, weight, layer) + bias
        spread = maps.std((0, 1, 2))  # gives a range to a channel that the probes leave silent
        maps = maps if is_last else maps.clip(min=0)
        reach = _HEADROOM * np.maximum(abs(maps).max((0, 1, 2)), spread) + 1e-6
        per_level = reach / (FEATURE_ZERO - 1 if is_last else 255)
        weight = weight * per_input_level[:, None, None] / per_level[:, None, None, None]
        bias, per_input_level = bias / per_level, per_level
        if index:
            scale = np.maximum(abs(weight).max((1, 2, 3)) / MOST_WEIGHT, abs(bias) / 2**24) + 1e-12
            values[f"{name}.scale"] = scale.astype(np.float32)
            weight = (weight / scale[:, None, None, None]).round().astype(np.int8)
            bias = (bias / scale).round().astype(np.int32)
        else:
            weight, bias = weight.astype(np.float32), bias.astype(np.float32)
        values[f"{name}.weight"], values[f"{name}.bias"] = weight, bias
    values["network.per_level"] = per_input_level.astype(np.float32)
    return values


def _probes() -> Floats:
    """Return textures (n, y, x, 1) of unit contrast, from fine speckle to blobs like vessels."""
    # Unlike the newer generators, this one gives the same numbers in every release of numpy.
    noise = np.random.RandomState(0).normal(size=(len(_PROBE_SIGMAS_PX), _PROBE_PX, _PROBE_PX))
    rates = 2 * np.pi * np.fft.fftfreq(_PROBE_PX)
    blurs = np.exp(-0.5 * np.multiply.outer(np.square(_PROBE_SIGMAS_PX), rates**2))
    smooth = np.fft.ifft2(np.fft.fft2(noise) * blurs[:, None] * blurs[:, :, None]).real
    textures = np.concatenate([smooth, smooth**3, -(smooth**3)])  # cubes have a few strong spots
    textures -= textures.mean((1, 2), keepdims=True)
    return np.asarray(textures / textures.std((1, 2), keepdims=True))[..., None]


def _convolved(maps: Floats, weight: Floats, layer: Layer) -> Floats:
    span = layer.dilation * (layer.kernel - 1) + 1
    windows = sliding_window_view(maps, (span, span), (1, 2))
    taps = windows[:, :: layer.stride, :: layer.stride, :, :: layer.dilation, :: layer.dilation]
    return np.asarray(np.tensordot(taps, weight, ((3, 4, 5), (1, 2, 3))))
