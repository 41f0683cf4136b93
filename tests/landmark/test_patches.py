import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import map_coordinates

from sonolock.core.frame import Frame, Geometry
from sonolock.landmark.inputs import Inputs, Layout
from sonolock.landmark.patches import crop, region_round, resample
from sonolock.landmark.presets import FAST
from sonolock.landmark.resampler import Resampler

spacings_mm = st.floats(0.08, 1.2)


def cut(frame, centre):
    return crop(frame, centre, 0.6, np.empty((41, 41), np.float32))


@given(spacings_mm, spacings_mm, st.floats(-3, 3), st.floats(-3, 3), st.booleans())
def test_a_spot_lands_on_its_millimetres_at_any_spacing(x_mm, y_mm, right_mm, down_mm, colour):
    geometry = Geometry((int(60 / x_mm), int(50 / y_mm)), (x_mm, y_mm))
    y, x = np.indices(geometry.shape)
    spot = 250 * np.exp(-((x * x_mm - 30) ** 2 + (y * y_mm - 25) ** 2) / 12)
    pixels = spot.round().astype(np.uint8)
    frame = Frame(np.dstack([pixels] * 3) if colour else pixels, geometry, 0.0)
    patch = cut(frame, complex(30 - right_mm, 25 - down_mm))
    found_mm = [0.6 * (np.average(axis, weights=patch) - 20) for axis in np.indices(patch.shape)]
    assert found_mm == pytest.approx([down_mm, right_mm], abs=0.03)


@given(st.floats(-500, 500), st.floats(-500, 500), st.integers(1, 40), st.floats(0.01, 5))
def test_a_patch_anywhere_repeats_the_edge(x_mm, y_mm, side_px, spacing_mm):
    geometry = Geometry((side_px, side_px + 3), (spacing_mm, spacing_mm))
    frame = Frame(np.full(geometry.shape, 77, np.uint8), geometry, 0.0)
    assert np.allclose(cut(frame, complex(x_mm, y_mm)), 77, atol=0.01)


@given(
    st.tuples(st.integers(1, 700), st.integers(1, 700)),
    st.tuples(*[st.floats(0.01, 5) | st.floats(0.1, 0.6) | st.just(0.2728)] * 2),  # the widest step
    st.tuples(*[st.floats(-0.3, 1.3)] * 2),
    st.booleans(),
)
def test_a_gpu_cuts_the_patch_that_the_cpu_does(size_px, spacing_mm, place, colour):
    geometry, architecture = Geometry(size_px, spacing_mm), FAST.architecture
    shape = geometry.shape + (3,) * colour
    frame = Frame(np.random.default_rng(0).integers(256, size=shape, dtype="u1"), geometry, 0.0)
    centre, side = complex(*np.prod([size_px, spacing_mm, place], 0)), architecture.patch_px
    region = region_round(frame, centre, architecture.cell_mm, side)
    inputs = Inputs(Layout(architecture, 1, "gpu"), 1)
    inputs.arrays["regions"][:] = 255  # what an earlier launch left
    inputs.fill([0], [region])
    (patch,) = Resampler(side)(*(torch.tensor(inputs.arrays[n]) for n in ("regions", "samplings")))
    expected = resample(region, np.empty((side, side), np.float32))
    np.testing.assert_allclose(patch, expected, atol=0.02)


@given(st.floats(0.28, 1.2), st.floats(-5, 65), st.floats(-5, 65))
def test_a_region_holds_all_that_its_patch_reads(spacing_mm, x_mm, y_mm):
    geometry = Geometry((int(60 / spacing_mm),) * 2, (spacing_mm, spacing_mm))
    pixels = np.random.default_rng(0).integers(256, size=geometry.shape, dtype="u1")
    frame, centre = Frame(pixels, geometry, 0.0), complex(x_mm, y_mm)
    blur = region_round(frame, centre, 0.6, 41).across.blur
    blurred = cv2.sepFilter2D(pixels, cv2.CV_32F, blur, blur, borderType=cv2.BORDER_REPLICATE)
    places_px = (0.6 * (np.indices((41, 41)).T - 20) + (y_mm, x_mm)).T / spacing_mm
    expected = map_coordinates(blurred, places_px, order=1, mode="nearest")
    # Some releases of OpenCV round each place to a 32nd of a pixel.
    assert abs(cut(frame, centre) - expected).max() < 8
