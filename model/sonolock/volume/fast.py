"""The 3D FAST keypoint detector (the paper's Eq. 1)."""

import numpy as np

from sonolock.core.frame import Floats
from sonolock.volume.arrays import Ints, Singles
from sonolock.volume.block import Block, cube_points
from sonolock.volume.jit import kernel

_CUBE = cube_points(3, 1).reshape(-1, 3)
# The paper shows its mask only as a picture. Ours is the 98 voxels of a sphere of radius 3.
SPHERE = _CUBE[np.rint(np.linalg.norm(_CUBE, axis=1)) == 3] / 3
AXES = np.concatenate([np.eye(3), -np.eye(3)])


def detect(
    block: Block, radius_mm: float, threshold: float, ball_mm: tuple[Floats, float] | None = None
) -> tuple[Floats, Singles]:
    """Return keypoints in mm and their contrasts in grey levels, the strongest first.

    `ball_mm` is a centre and a radius, outside which none is sought.
    """
    radii = np.maximum(radius_mm / block.spacing_mm, 1)
    margin = np.rint(radii).astype(np.int64)
    if ball_mm:
        block = block.around(*ball_mm, rim=margin + 1)  # a peak is placed by its neighbours
    _, height, width = block.values.shape
    strides = np.array([1, width, width * height])
    axes, sphere = (np.rint(mask * radii).astype(np.int64) @ strides for mask in (AXES, SPHERE))
    peaks = _peaks(_score(block.values, margin, axes, sphere, threshold))
    peaks = peaks[np.argsort(-peaks[:, 3], kind="stable")]
    points_mm, contrasts = block.to_mm(peaks[:, :3]), peaks[:, 3]
    if not ball_mm:
        return points_mm, contrasts
    near = ((points_mm - ball_mm[0]) ** 2).sum(axis=1) <= ball_mm[1] ** 2
    return points_mm[near], contrasts[near]


@kernel("f4[:, :, ::1](f4[:, :, ::1], i8[::1], i8[::1], i8[::1], f4)")
def _score(values: Singles, margin: Ints, axes: Ints, sphere: Ints, threshold: float) -> Singles:
    """Return each keypoint's mean difference from its sphere, and 0 for other voxels.

    Both steps are taken for every voxel of a plane at once, since that vectorises. It is quicker
    than picking out those that pass the first.
    """
    depth, height, width = values.shape
    flat, scores = values.reshape(-1), np.zeros(values.shape, np.float32)
    length = (height - 2 * margin[1]) * width - 2 * margin[0]
    if min(length, width - 2 * margin[0]) <= 0:
        return scores
    signs, totals, counts = np.empty((3, length), np.float32)
    zero, one = np.float32(0), np.float32(1)
    for z in range(margin[2], depth - margin[2]):
        start = (z * height + margin[1]) * width + margin[0]
        centres, out = flat[start:], scores.reshape(-1)[start:]
        # First step: five of the six voxels on the axes agree.
        a, b, c = flat[start + axes[0] :], flat[start + axes[1] :], flat[start + axes[2] :]
        d, e, f = flat[start + axes[3] :], flat[start + axes[4] :], flat[start + axes[5] :]
        for n in range(length):
            darker = brighter = zero
            for other in (a[n], b[n], c[n], d[n], e[n], f[n]):
                darker += one if other <= centres[n] - threshold else zero
                brighter += one if other >= centres[n] + threshold else zero
            signs[n] = one if brighter >= 5 else -one if darker >= 5 else zero
            totals[n] = counts[n] = zero
        # Second step: most of the sphere agrees with them. Its 98 voxels are taken seven at a time.
        for m in range(0, len(sphere), 7):
            at = start + sphere[m : m + 7]
            a, b, c, d = flat[at[0] :], flat[at[1] :], flat[at[2] :], flat[at[3] :]
            e, f, g = flat[at[4] :], flat[at[5] :], flat[at[6] :]
            for n in range(length):
                total, count = totals[n], counts[n]
                for other in (a[n], b[n], c[n], d[n], e[n], f[n], g[n]):
                    difference = signs[n] * (other - centres[n])
                    count += one if difference >= threshold else zero
                    total += difference
                totals[n], counts[n] = total, count
        for n in range(length):
            is_keypoint = (counts[n] > np.float32(len(sphere) / 2)) & (totals[n] > 0)
            out[n] = totals[n] / np.float32(len(sphere)) if is_keypoint else zero
        scores[z, :, : margin[0]] = scores[z, :, width - margin[0] :] = 0  # where the rows wrapped
    return scores


@kernel("f4[:, ::1](f4[:, :, ::1])")
def _peaks(scores: Singles) -> Singles:
    """Return x, y, z and score of each local maximum, placed at its neighbours' centre of mass.

    The outermost voxels must score 0.
    """
    depth, height, width = scores.shape
    # No two maxima are neighbours, so at most one voxel in eight is one.
    peaks, count = np.empty(((depth // 2) * (height // 2) * (width // 2), 4), np.float32), 0
    flat, plane = scores.reshape(-1), height * width
    is_high = np.empty(plane, np.bool_)
    for z in range(1, depth - 1):
        # A first test against the six nearest voxels, which vectorises.
        here, left, right = flat[z * plane :], flat[z * plane - 1 :], flat[z * plane + 1 :]
        above, below = flat[z * plane - width :], flat[z * plane + width :]
        before, after = flat[(z - 1) * plane :], flat[(z + 1) * plane :]
        for at in range(plane):
            most = max(left[at], right[at], above[at], below[at], before[at], after[at])
            is_high[at] = (here[at] > 0) & (here[at] >= most)
        for at in range(plane):
            if not is_high[at]:
                continue
            score, y, x = here[at], at // width, at % width
            mass = along_x = along_y = along_z = 0.0
            for n in range(27):
                dx, dy, dz = n % 3 - 1, n // 3 % 3 - 1, n // 9 - 1
                other = scores[z + dz, y + dy, x + dx]
                if other > score or (other == score and n < 13):  # the first of a tie wins
                    break
                mass += other
                along_x += dx * other
                along_y += dy * other
                along_z += dz * other
            else:
                peaks[count, 0] = x + along_x / mass
                peaks[count, 1] = y + along_y / mass
                peaks[count, 2] = z + along_z / mass
                peaks[count, 3] = score
                count += 1
    return peaks[:count]
