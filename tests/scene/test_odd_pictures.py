"""No picture, however odd, makes the scene fail."""

import cv2
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from sonolock.core.frame import Frame, Geometry
from sonolock.core.settings import SessionSettings
from sonolock.scene.keyframes import MOST_KEYFRAMES
from sonolock.scene.scene import Scene

sides_px = st.sampled_from([1, 2, 7, 33, 64, 150, 301])
spacings_mm = st.sampled_from([0.01, 0.2, 0.7, 1.3, 5.0])
pictures = st.lists(st.sampled_from(["moved", "other", "black", "white", "colour"]), max_size=8)


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.tuples(sides_px, sides_px), st.tuples(spacings_mm, spacings_mm), pictures)
def test_any_stream_gives_finite_expectations(size_px, spacing_mm, kinds):
    rng, geometry = np.random.default_rng(0), Geometry(size_px, spacing_mm)
    first, other = (
        cv2.blur(rng.integers(256, size=geometry.shape, dtype="u1"), (3, 3)) for _ in "ab"
    )
    scene = Scene(SessionSettings())
    for number, kind in enumerate(["moved", *kinds]):
        moved = np.roll(first, 2 * number, 0)
        pixels = {
            "other": other,
            "black": 0 * first,
            "white": first | 255,
            "colour": np.dstack([moved] * 3),
        }
        scene.show(Frame(pixels.get(kind, moved), geometry, number / 4))
        expected = scene.expect("a")
        assert expected is None or np.isfinite([expected.mm, expected.sigma_mm]).all()
        scene.learn({"a": tuple(rng.uniform(0, np.subtract(size_px, 1)))})


def test_memory_is_bounded_when_the_picture_never_repeats():
    tissue = cv2.blur(np.random.default_rng(0).integers(256, size=(100, 400), dtype="u1"), (3, 3))
    scene, geometry = Scene(SessionSettings()), Geometry((100, 100), (1.0, 1.0))
    for number in range(100):
        scene.show(Frame(tissue[:, 3 * number : 3 * number + 100], geometry, number / 5))
        scene.learn({})
    assert len(scene._learned.keyframes.all) == MOST_KEYFRAMES
