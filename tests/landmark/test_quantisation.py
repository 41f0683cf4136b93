"""The CPU's 8-bit convolutions against the floats that they stand for."""

from dataclasses import replace

import numpy as np
import pytest

from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.patches import to_point
from sonolock.landmark.presets import FAST
from sonolock.landmark.quantisation import quantised
from sonolock.landmark.weights import load_weights
from tests.landmark.following import small_phantom

WEIGHTS = load_weights(FAST)


def of_another_site(tensors):
    """Return a network whose channels differ ten-thousandfold in gain, and of which one is dead."""
    tensors, rng = dict(tensors), np.random.default_rng(0)
    for index in range(len(WEIGHTS.preset.architecture.layers) - 1):
        this, following = (f"network.convolutions.{i}" for i in (index, index + 1))
        gains = 10 ** rng.uniform(-2, 2, len(tensors[f"{this}.bias"])).astype("f4")
        tensors[f"{following}.weight"] = tensors[f"{following}.weight"] / gains[:, None, None]
        gains[0] *= index != 1
        tensors[f"{this}.weight"] = tensors[f"{this}.weight"] * gains[:, None, None, None]
        tensors[f"{this}.bias"] = tensors[f"{this}.bias"] * gains
    return tensors


@pytest.mark.parametrize("change", [dict, of_another_site])
def test_any_weights_find_the_peaks_of_their_floats(change):
    weights, phantom = replace(WEIGHTS, tensors=change(WEIGHTS.tensors)), small_phantom()
    first, later = phantom.at(0), [phantom.at(time_s) for time_s in (0.2, 0.5, 0.9, 1.4)]

    def peaks(runtime):
        engine = Engine(EngineSettings(runtime=runtime, capacity=4), weights)
        for slot, point_px in enumerate(first.truth_px.tolist()):
            here = PatchRequest(slot, first.frame, to_point(first.frame, point_px))
            engine.update_filters(here, Rates(1, 1, 0, 1))
        requests = [
            PatchRequest(slot, shot.frame, to_point(shot.frame, point_px) + 1)
            for shot in later
            for slot, point_px in enumerate(shot.truth_px.tolist())
        ]
        return np.array([(peak.position, peak.score) for peak in engine.search(requests)])

    errors_mm, score_errors = abs(peaks("onnx") - peaks("torch")).T
    assert 0 < errors_mm.mean() < 0.03
    assert score_errors.max() < 0.02


def test_no_pair_of_products_overflows_a_cpu_without_vnni():
    values = quantised(WEIGHTS.preset.architecture, WEIGHTS.tensors).values()
    most = max(abs(one.astype(int)).max() for one in values if one.dtype == np.int8)
    assert 2 * 255 * most <= np.iinfo(np.int16).max
