"""Each kernel against a plain reference."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from sklearn.ensemble import RandomForestClassifier

from sonolock.core.frame import Frame, Geometry
from sonolock.volume import block, brisk, dense, fast, forest, smoothing, voting, warp
from sonolock.volume.block import Block, cut
from sonolock.volume.warp import Warp

TURN = Rotation.from_rotvec([0.3, -0.5, 0.2]).as_matrix()


def texture(shape, sigma=1.5, seed=0):
    values = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=shape), sigma)
    return (100 + 30 * values / values.std()).astype(np.float32)


def random_bits(count, seed=0):
    return np.random.default_rng(seed).integers(0, 2, (count, 198))


def test_sampling_is_trilinear_on_an_oblique_grid_and_nan_outside():
    piece = Block(texture((9, 10, 11)), TURN * (0.5, 1.0, 2.0), np.array([5.0, -7.0, 3.0]))
    indices = np.random.default_rng(0).uniform(-2, 12, (2000, 3))
    expected = ndimage.map_coordinates(piece.values, indices.T[::-1], order=1, cval=np.nan)
    assert 200 < np.isfinite(expected).sum() < 1800
    np.testing.assert_allclose(piece.sample(piece.to_mm(indices)), expected, atol=1e-3)
    assert np.isnan(piece.sample([[np.nan] * 3, [np.inf] * 3, [1e300] * 3])).all()


def test_blurring_is_gaussian_in_millimetres():
    piece = Block(texture((20, 24, 70)), np.diag([0.5, 1.0, 2.0]), np.zeros(3))
    expected = ndimage.gaussian_filter(piece.values, (1, 2, 4), radius=(2, 4, 9))
    blurred = piece.blurred(2.0).values
    np.testing.assert_allclose(blurred[2:-2, 4:-4, 9:-9], expected[2:-2, 4:-4, 9:-9], atol=1e-3)
    assert np.isfinite(blurred).sum() == 16 * 16 * 52


@pytest.mark.parametrize(("across", "spacing_mm"), [(1, 1.2), (4, 0.3)])
def test_cutting_averages_whole_voxels_in_place(across, spacing_mm):
    pixels = np.random.default_rng(0).integers(1, 256, (12, 10, 16), np.uint8)
    geometry = Geometry((16, 10, 12), (spacing_mm, 0.6, 0.4), (9, 8, 7), tuple(TURN.ravel()))
    piece = cut(Frame(pixels, geometry, 0), step_mm=1.2, sigma_mm=0)
    expected = pixels.reshape(4, 3, 5, 2, -1, across).mean(axis=(1, 3, 5))
    np.testing.assert_allclose(piece.values, expected, rtol=1e-6)
    np.testing.assert_allclose(piece.origin_mm, geometry.to_mm([(across - 1) / 2, 0.5, 1]))


def test_a_box_has_the_values_of_the_whole():
    frame = Frame(texture((40, 40, 40)).clip(1).astype("u1"), Geometry((40,) * 3, (0.7,) * 3), 0)
    points_mm = np.random.default_rng(0).uniform(12, 18, (50, 3))
    box, whole = cut(frame, 1.4, 1.4, np.full(3, 15.0), 5), cut(frame, 1.4, 1.4)
    assert box.values.size < whole.values.size / 3
    expected = whole.sample(points_mm)
    np.testing.assert_allclose(box.sample(points_mm), expected, rtol=1e-6, equal_nan=False)


def test_black_outside_the_fan_is_no_data_but_black_inside_it_is():
    pixels = np.tile(np.array([0, 0, 50, 0, 60, 0], np.uint8), (2, 2, 1))
    piece = cut(Frame(pixels, Geometry((6, 2, 2), (1, 1, 1)), 0), 1, 0)
    np.testing.assert_array_equal(piece.values[0, 0], [np.nan, np.nan, 50, 0, 60, np.nan])


@pytest.mark.parametrize("across", [1, 2, 3])
def test_any_box_is_averaged_as_the_padded_whole(across):
    rng, factors = np.random.default_rng(across), np.array([across, 2, 1])
    pixels = rng.integers(1, 256, (3, 6, 17), np.uint8) * (rng.random((3, 6, 17)) < 0.4)
    rows = pixels.reshape(3, 3, 2, 17).mean(axis=2)
    in_fan = (rows.cumsum(axis=2) > 0) & (rows[..., ::-1].cumsum(axis=2) > 0)[..., ::-1]
    rows = np.pad(np.where(in_fan, rows, np.nan), ((0, 0), (0, 0), (30 * across,) * 2), "edge")
    for first, count in itertools.product(range(-5, 20), (1, 4, 9)):
        cells = np.empty((3, 3, count), np.float32)
        smoothing.average(pixels, np.array([first, 0, 0]), factors, cells)
        expected = rows[..., (30 + first) * across :][..., : count * across]
        np.testing.assert_allclose(cells, expected.reshape(3, 3, count, -1).mean(axis=3), 1e-6)


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 9, 9), (9, 2, 9), (9, 9, 2), (0, 9, 9)])
def test_a_block_thinner_than_the_filters_has_no_data_and_no_keypoints(shape):
    piece = Block.cube(np.ones(shape), 1)
    assert np.isnan(piece.blurred(1.0).values).all()
    assert len(fast.detect(piece, 3, 1)[0]) == 0


@pytest.mark.parametrize("centre_px", [(15, 14, 16), (2, 28, 15), (90, 0, 0), (-90, 0, 0)])
def test_a_ball_has_the_keypoints_that_the_whole_has_in_it(centre_px):
    piece = Block(texture((30, 32, 34), sigma=1), TURN * (1, 0.8, 1.3), np.ones(3))
    centre_mm = piece.to_mm(centre_px)
    whole_mm, _ = fast.detect(piece, 3, 10)
    expected = whole_mm[np.linalg.norm(whole_mm - centre_mm, axis=1) <= 9]
    assert bool(len(expected)) == (abs(centre_px[0]) < 90)
    np.testing.assert_allclose(fast.detect(piece, 3, 10, (centre_mm, 9))[0], expected, atol=1e-4)


def plain_fast(values, radii, threshold):
    scores = np.zeros(values.shape)
    axes, sphere = (np.rint(mask * radii).astype(int)[:, ::-1] for mask in (fast.AXES, fast.SPHERE))
    for at in itertools.product(
        *(range(r, n - r) for r, n in zip(radii[::-1], values.shape, strict=True))
    ):
        for sign in (1, -1):
            first, second = (sign * (values[*(at + m).T] - values[at]) for m in (axes, sphere))
            if (first >= threshold).sum() >= 5 and (second >= threshold).mean() > 0.5:
                scores[at] = second.mean()
    peaks = np.argwhere((scores > 0) & (scores == ndimage.maximum_filter(scores, 3)))
    peaks = peaks[np.argsort(-scores[*peaks.T])]
    near = [scores[tuple(slice(p - 1, p + 2) for p in peak)] for peak in peaks]
    return (peaks - 1 + [ndimage.center_of_mass(n) for n in near])[:, ::-1], scores[*peaks.T]


@pytest.mark.parametrize(
    ("spacing_mm", "radii"), [((1, 1, 1), (3, 3, 3)), ((0.75, 1, 1.5), (4, 3, 2))]
)
def test_fast_follows_the_papers_two_steps(spacing_mm, radii):
    piece = Block(texture((20, 22, 26)), TURN * spacing_mm, np.array([1.0, 2.0, 3.0]))
    points_mm, contrasts = fast.detect(piece, 3.0, 30)
    indices, expected = plain_fast(piece.values, radii, 30)
    assert len(expected) > 10
    np.testing.assert_allclose(contrasts, expected, rtol=1e-4)
    np.testing.assert_allclose(points_mm, piece.to_mm(indices), atol=1e-3)


def test_fast_gives_one_keypoint_for_a_plateau_and_none_for_an_edge():
    values = np.zeros((15, 15, 15), np.float32)
    values[7:9, 7, 7] = 100
    assert len(fast.detect(Block.cube(values, 1), 3, 30)[0]) == 1
    values[7:] = 100
    assert len(fast.detect(Block.cube(values, 1), 3, 30)[0]) == 0


def test_the_pattern_has_the_papers_pairs_and_never_changes():
    short, long = (
        np.linalg.norm(brisk.POINTS[pairs[:, 0]] - brisk.POINTS[pairs[:, 1]], axis=1)
        for pairs in (brisk.SHORT_PAIRS, brisk.LONG_PAIRS)
    )
    assert (len(brisk.SHELLS), len(short), len(long)) == (3, 198, 68)
    assert short.max() < 13
    assert long.min() > 15
    # Stored libraries depend on the draw: if this changes, so must the format's version.
    assert (brisk.SHORT_PAIRS.sum(), brisk.LONG_PAIRS.sum()) == (11499, 5715)


def test_brisk_follows_the_papers_equations():
    shells = [Block.cube(texture((41,) * 3, sigma), 1) for sigma in (1, 2, 3)]
    keypoints_mm = np.random.default_rng(0).uniform(-5, 5, (6, 3))
    turns = brisk.orient(shells, keypoints_mm, 1.2)
    bits = brisk.unpack(brisk.describe(shells, keypoints_mm, 1.2, turns))

    def intensities(keypoint_mm, turn):
        return [
            ndimage.map_coordinates(
                shell.values, (keypoint_mm + 1.2 * turn @ point + 20)[::-1, None], order=1
            )[0]
            for shell, points in zip(shells, brisk.SHELLS, strict=True)
            for point in points
        ]

    for keypoint_mm, turn, row in zip(keypoints_mm, turns, bits, strict=True):
        grey, p = intensities(keypoint_mm, np.eye(3)), brisk.POINTS
        gradient = sum(
            (p[j] - p[i]) * (grey[j] - grey[i]) / np.sum((p[j] - p[i]) ** 2)
            for i, j in brisk.LONG_PAIRS
        )
        np.testing.assert_allclose(turn[:, 0], gradient / np.linalg.norm(gradient), atol=1e-4)
        np.testing.assert_allclose(turn @ turn.T, np.eye(3), atol=1e-9)
        grey = intensities(keypoint_mm, turn)
        assert row.tolist() == [grey[j] > grey[i] for i, j in brisk.SHORT_PAIRS]


def test_orientation_makes_a_descriptor_survive_a_turn():
    upright = Block.cube(texture((61,) * 3, 5), 1)
    turn = Rotation.from_rotvec([0, 0, 2.0]).as_matrix()
    turned = Block(upright.values, turn, turn @ upright.origin_mm)
    points_mm = np.random.default_rng(0).uniform(-12, 12, (30, 3))
    views = [([upright] * 3, points_mm), ([turned] * 3, points_mm @ turn.T)]
    oriented = brisk.hamming(*(brisk.describe(*view, 1, brisk.orient(*view, 1)) for view in views))
    fixed = brisk.hamming(*(brisk.describe(*view, 1, np.eye(3)) for view in views))
    assert np.median(oriented) < 0.5 * np.median(fixed)


def test_hamming_distances_and_the_nearest_descriptor():
    a, b = random_bits(40), random_bits(70, seed=1)
    expected = (a[:, None] != b).sum(axis=2)
    np.testing.assert_array_equal(brisk.unpack(brisk.pack(a)), a)
    np.testing.assert_array_equal(brisk.hamming(brisk.pack(a)[:, None], brisk.pack(b)), expected)
    nearest = brisk.nearest(brisk.pack(a), brisk.pack(b))
    np.testing.assert_array_equal(nearest.T, [expected.argmin(axis=1), expected.min(axis=1)])


def test_the_forest_answers_as_scikit_learn_does():
    bits, labels, queries = random_bits(300), np.arange(300) % 20, random_bits(100, seed=1)
    fitted = RandomForestClassifier(10, max_depth=forest.MAX_DEPTH, random_state=0).fit(
        bits, labels
    )
    ours = forest.classify(forest.fit(brisk.pack(bits), labels), brisk.pack(queries))
    np.testing.assert_array_equal(ours.T, [tree.predict(queries) for tree in fitted.estimators_])


def test_matrix_products():
    rng = np.random.default_rng(0)
    a, b, weights = rng.normal(size=(3, 1300)), rng.normal(size=(5, 1300)), rng.random(1300)
    np.testing.assert_allclose(dense._products(a, b, weights), (a * weights) @ b.T)
    coefficients = rng.normal(size=(3, warp.TERMS))
    np.testing.assert_allclose(warp.quadratic(coefficients, a), coefficients @ warp.terms(a.T))


def test_the_sums_of_a_fit():
    rng = np.random.default_rng(0)
    points, gradients = rng.normal(0, 10, (2, 3, 1300)).astype(np.float32)
    template, greys, weights, trust = rng.random((4, 1300), np.float32)
    monomials = warp.terms(points.T.astype(float))
    rows = np.vstack([monomials[:4], template, greys])
    gram = dense._gram(points, template, greys, weights, trust)
    np.testing.assert_allclose(gram, rows * weights * trust @ rows.T, rtol=1e-4, atol=0.01)
    shading = rng.random(5, np.float32)
    residuals = dense._residuals(points, template, greys, shading)
    np.testing.assert_allclose(residuals, greys - shading @ rows[:5], atol=1e-4)
    pull = dense._pull(points, gradients, residuals, weights, 9.0, trust)
    np.testing.assert_allclose(trust, 1 / (1 + (residuals / (3 * dense.OUTLIER_SDS)) ** 2), 1e-5)
    np.testing.assert_allclose(pull, gradients * weights * trust * residuals @ monomials.T, 1e-3)


def test_vote_density():
    points = np.random.default_rng(0).uniform(0, 20, (200, 3))
    expected = np.maximum(1 - cdist(points, points, "sqeuclidean") / 25, 0).sum(axis=1)
    np.testing.assert_allclose(voting._density(points.T.copy(), 5), expected)


def test_a_warp_is_undone():
    rng = np.random.default_rng(0)
    bent = Warp(np.column_stack([[5, 6, 7], 1.1 * TURN, rng.normal(0, 0.003, (3, 6))]))
    points_mm = rng.uniform(-10, 10, (100, 3))
    np.testing.assert_allclose(bent.undo(bent.apply(points_mm)), points_mm, atol=0.01)


def test_every_kernel_is_cached_releases_the_gil_and_is_never_compiled_again():
    modules = (block, brisk, dense, fast, forest, smoothing, voting, warp)
    jitted = {k for module in modules for k in vars(module).values() if hasattr(k, "py_func")}
    kernels = [k for k in jitted if k.targetoptions.get("inline") != "always"]
    assert len(kernels) == 16
    for kernel in kernels:
        assert kernel.targetoptions["nogil"]
        assert kernel.stats.cache_path
        with pytest.raises(RuntimeError, match="compilation disabled"):
            kernel.compile("void()")


def test_a_kernel_compiles_where_no_cache_can_be_written():
    # Code given with -c has no folder, which numba treats as it does an unwritable one.
    code = "from sonolock.volume.jit import kernel; print(kernel('i8(i8)')(lambda n: n + 1)(1))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "2\n"


def test_warming_up_loads_the_tracker_without_the_fitting_libraries():
    code = (
        "import sys; from sonolock.volume import library, warmup; print('numba' in sys.modules); "
        "warmup.warm_up(); print('numba' in sys.modules, 'sklearn' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\nTrue False\n"
