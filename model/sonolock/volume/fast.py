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


def detect(block: Block, radius_mm: float, threshold: float) -> tuple[Floats, Singles]:
    """Return keypoints in mm and their contrasts in grey levels, the strongest first."""
    radii = np.maximum(radius_mm / block.spacing_mm, 1)
    _, height, width = block.values.shape
    strides = np.array([1, width, width * height])
    axes, sphere = (np.rint(mask * radii).astype(np.int64) @ strides for mask in (AXES, SPHERE))
    scores = _score(block.values, np.rint(radii).astype(np.int64), axes, sphere, threshold)
    peaks = _peaks(scores)
    peaks = peaks[np.argsort(-peaks[:, 3], kind="stable")]
    return block.to_mm(peaks[:, :3]), peaks[:, 3]


@kernel("f4[:, :, ::1](f4[:, :, ::1], i8[::1], i8[::1], i8[::1], f4)")
def _score(values: Singles, margin: Ints, axes: Ints, sphere: Ints, threshold: float) -> Singles:
    """Return each keypoint's mean difference from its sphere, and 0 for other voxels."""
    depth, height, width = values.shape
    flat, scores = values.reshape(-1), np.zeros(values.shape, np.float32)
    length = max(width - 2 * margin[0], 0)
    darker, brighter = np.empty(length, np.int32), np.empty(length, np.int32)
    for z in range(margin[2], depth - margin[2]):
        for y in range(margin[1], height - margin[1]):
            start = (z * height + y) * width + margin[0]
            centres = flat[start : start + length]
            # First step, for a whole row at once: five of the six voxels on the axes agree.
            for x in range(length):
                darker[x] = brighter[x] = 0
            for offset in axes:
                others = flat[start + offset :]
                for x in range(length):
                    darker[x] += others[x] <= centres[x] - threshold
                    brighter[x] += others[x] >= centres[x] + threshold
            for x in range(length):
                if darker[x] < 5 and brighter[x] < 5:
                    continue
                # Second step: most of the sphere agrees with them.
                sign = np.float32(1 if brighter[x] >= 5 else -1)
                agreeing, total, centre = 0, np.float32(0), centres[x]
                for n in range(len(sphere)):
                    difference = sign * (flat[np.uint64(start + x + sphere[n])] - centre)
                    agreeing += difference >= threshold
                    total += difference
                if 2 * agreeing > len(sphere) and total > 0:
                    scores[z, y, x + margin[0]] = total / len(sphere)
    return scores


@kernel("f4[:, ::1](f4[:, :, ::1])")
def _peaks(scores: Singles) -> Singles:
    """Return x, y, z and score of each local maximum, placed at its neighbours' centre of mass."""
    depth, height, width = scores.shape
    # No two maxima are neighbours, so at most one voxel in eight is one.
    peaks, count = np.empty(((depth // 2) * (height // 2) * (width // 2), 4), np.float32), 0
    for z in range(1, depth - 1):
        for y in range(1, height - 1):
            row = scores[z, y]
            for x in range(1, width - 1):
                score = row[x]
                if (score == 0) | (score < row[x - 1]) | (score < row[x + 1]):
                    continue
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
