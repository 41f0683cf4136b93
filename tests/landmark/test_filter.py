"""The step against the paper's equations, computed the slow way."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from sonolock.landmark.filter import CorrelationFilter
from sonolock.landmark.network import Network
from sonolock.landmark.presets import PAPER, Layer
from sonolock.landmark.step import Step, apce

SIZE = 15
TINY = replace(
    PAPER.architecture,
    patch_px=SIZE,
    cell_mm=1.0,
    layers=(Layer(1, 1),),
    window_radii_mm=(SIZE / 2,),
    label_sigma_mm=1.5,
    ridge=0.3,
    band=SIZE // 2,
    reach_cells=SIZE // 2,
)
AXIS = np.arange(SIZE) - SIZE // 2


def hann(shift=0.0):
    return 0.5 + 0.5 * np.cos(np.pi * np.clip((AXIS - shift) / (SIZE / 2), -1, 1))


def shifts_of(image):
    """The circulant matrix, a row per shift."""
    return np.array([np.roll(image, (-y, -x), (0, 1)).ravel() for y in AXIS for x in AXIS])


def respond(ccf, template, search):
    template, search = (
        torch.tensor(a, dtype=torch.float32)[None, None] for a in (template, search)
    )
    filters = ccf.fit(template, torch.zeros(1, 2))
    axis = ccf.axis_mm[None]
    correlations = ccf.correlate(filters[:, :, None], ccf.spectra(search))
    return ccf.responses(correlations, *ccf.inverses(axis, axis))[0, 0].detach().numpy()


@pytest.mark.parametrize("context", [0.0, 0.4, 25.0])
def test_the_filter_is_the_dense_solution_of_equation_1(context):
    ccf = CorrelationFilter(replace(TINY, context=context))
    template, search = np.random.default_rng(0).normal(size=(2, SIZE, SIZE))
    window, edge = np.outer(hann(), hann()), ccf.edge.numpy()
    target = shifts_of(template * window)
    normal = target.T @ target + TINY.ridge * np.eye(SIZE**2)
    for x, y in ((5, 0), (-5, 0), (0, 5), (0, -5)):
        beside = shifts_of(template * np.outer(hann(y) * edge, hann(x) * edge))
        normal += context * beside.T @ beside
    label = np.exp(-0.5 * (AXIS[:, None] ** 2 + AXIS**2) / 1.5**2)
    solution = np.linalg.solve(normal, target.T @ label.ravel())
    expected = shifts_of(search * window) @ solution / ((template * window).ravel() @ solution)
    assert respond(ccf, template[None], search[None]).ravel() == pytest.approx(expected, abs=5e-3)


def test_the_band_limit_does_not_change_the_papers_response():
    features = np.random.default_rng(1).normal(size=(32, 121, 121))
    moved = np.roll(features, (3, -7), (1, 2))
    limited, full = (
        respond(CorrelationFilter(replace(PAPER.architecture, band=band)), features, moved)
        for band in (PAPER.architecture.band, 60)
    )
    assert np.unravel_index(limited.argmax(), limited.shape) == (63, 53)
    assert np.abs(limited - full).max() < 2e-3


def test_the_papers_normalisation_is_torchs_lrn():
    network = Network(PAPER.architecture)
    patch = 2000 * torch.rand(1, 125, 125, generator=torch.Generator().manual_seed(0))
    first, second = network.convolutions
    raw = second(first((patch - patch.mean())[None]).relu())
    expected = torch.nn.functional.local_response_norm(raw, 5)
    assert not torch.allclose(raw, expected, rtol=0.1)
    assert torch.allclose(network(patch)[0], expected, rtol=1e-3, atol=1e-2)


def test_apce_is_high_for_one_peak_and_halves_for_two():
    one, two = torch.zeros(2, 1, 1, 400)
    one[..., 7] = two[..., 7] = two[..., 90] = 1
    noise = torch.rand(1, 1, 400, generator=torch.Generator().manual_seed(0))
    assert (apce(one).item(), apce(two).item()) == pytest.approx((400, 200), rel=1e-4)
    assert apce(noise) < 5


def test_learning_fuses_with_the_first_frame_and_leaves_the_seed_filter():
    step = Step(PAPER.architecture)
    first, later = 255 * torch.rand(2, 1, 125, 125, generator=torch.Generator().manual_seed(0))
    empty = [
        torch.zeros(1, *s)
        for s in (PAPER.architecture.filter_shape, PAPER.architecture.template_shape)
    ]
    seeding, adapting = torch.tensor([[[1.0, 1, 0, 0]], [[0, 0.25, 0.5, 0]]])
    template = step.remember(empty[1], first, seeding)
    filters = step.learn(empty[0], template, first, seeding)
    kept = step.remember(template, later, adapting)
    after = step.learn(filters, template, later, adapting)
    fused = step.filter.fit((step.network(first) + step.network(later)) / 2, torch.zeros(1, 2))
    assert torch.equal(kept, template)
    assert torch.equal(after[:, :, 0], filters[:, :, 0])
    assert torch.allclose(
        after[:, :, 1], 0.75 * filters[:, :, 1] + 0.25 * fused, rtol=1e-3, atol=1e-9
    )
