"""The 3D BRISK descriptor (the paper's Eq. 2 to 4), and the Hamming distance.

Lengths here are in the pattern's own unit, which is the paper's voxel.
"""

from collections.abc import Sequence

import numpy as np

from sonolock.core.frame import Floats
from sonolock.volume.arrays import BITS, WORDS, Descriptors, Ints, Singles
from sonolock.volume.block import Block, interpolate
from sonolock.volume.jit import kernel

SHORT_BELOW, LONG_ABOVE, LONG_COUNT = 13, 15, 68


def _shell(radius: float, count: int) -> Floats:
    """Spread points evenly over a sphere, on a Fibonacci spiral."""
    height = 1 - (2 * np.arange(count) + 1) / count
    angle, ring = np.arange(count) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
    return radius * np.stack([ring * np.cos(angle), ring * np.sin(angle), height], axis=1)


# The paper shows its three shells only as a picture. The keypoint counts with the innermost.
RADIUS = 10.0
SHELLS = (np.vstack([np.zeros(3), _shell(4, 12)]), _shell(7, 20), _shell(RADIUS, 31))
POINTS = np.concatenate(SHELLS)


def _draw_pairs() -> tuple[Ints, Ints]:
    # Libraries depend on these pairs, and RandomState is the generator whose stream is frozen.
    pairs = np.random.RandomState(0).permutation(np.transpose(np.triu_indices(len(POINTS), 1)))
    lengths = np.linalg.norm(POINTS[pairs[:, 1]] - POINTS[pairs[:, 0]], axis=1)
    return pairs[lengths < SHORT_BELOW][:BITS], pairs[lengths > LONG_ABOVE][:LONG_COUNT]


SHORT_PAIRS, LONG_PAIRS = _draw_pairs()


def orient(shells: Sequence[Block], keypoints_mm: Floats, unit_mm: float) -> Floats:
    """Return for each keypoint the rotation that turns x onto its mean gradient (Eq. 2, 3)."""
    values = _intensities(shells, keypoints_mm, unit_mm * np.eye(3)).T
    i, j = LONG_PAIRS.T
    spans = POINTS[j] - POINTS[i]
    rises = np.nan_to_num(values[:, j] - values[:, i]) / (spans**2).sum(axis=1)
    x, y, z = np.einsum("kp,pa->ak", rises, spans)
    # A direction fixes two angles. The roll about it stays open, and is left at zero.
    azimuth, elevation = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    ca, sa, ce, se = np.cos(azimuth), np.sin(azimuth), np.cos(elevation), np.sin(elevation)
    rows = [[ca * ce, -sa, -ca * se], [sa * ce, ca, -sa * se], [se, np.zeros_like(se), ce]]
    return np.moveaxis(np.array(rows), -1, 0)


def describe(
    shells: Sequence[Block], keypoints_mm: Floats, unit_mm: float, turns: Floats
) -> Descriptors:
    """Compare the short pairs of the turned pattern (Eq. 4).

    `shells` holds the volume as smoothed for each shell. `turns` is one rotation, or one for
    each keypoint.
    """
    return _compare(_intensities(shells, keypoints_mm, unit_mm * turns), SHORT_PAIRS)


def _intensities(shells: Sequence[Block], keypoints_mm: Floats, axes_mm: Floats) -> Singles:
    """Return the grey level at each point of the pattern, as (points, keypoints)."""
    values = []
    for block, points in zip(shells, SHELLS, strict=True):
        axes = (block.steps_per_mm @ axes_mm).reshape(-1, 3, 3)
        offsets = (axes @ points.T).transpose(1, 2, 0).astype(np.float32, "C")
        indices = offsets + block.to_indices(keypoints_mm)[:, None]
        values.append(interpolate(block.values, indices.reshape(3, -1)))
    return np.concatenate(values).reshape(len(POINTS), -1)


def unpack(descriptors: Descriptors) -> Ints:
    """Return descriptors as rows of 0 and 1."""
    bits = np.arange(BITS)
    return (descriptors[:, bits // 64] >> (bits % 64).astype(np.uint64) & 1).astype(np.int64)


def pack(bits: Ints) -> Descriptors:
    """The inverse of `unpack`."""
    padded = np.pad(bits.astype(np.uint64), ((0, 0), (0, 64 * WORDS - BITS)))
    words = padded.reshape(-1, WORDS, 64) << np.arange(64, dtype=np.uint64)
    return np.asarray(words.sum(axis=2, dtype=np.uint64))


def hamming(a: Descriptors, b: Descriptors) -> Ints:
    """Return the number of bits that differ, broadcasting over all axes but the last."""
    counts = np.bitwise_count(a ^ b)
    return np.asarray(sum(counts[..., word] for word in range(WORDS)), np.int64)


@kernel("u8[:, ::1](f4[:, ::1], i8[:, ::1])")
def _compare(values: Singles, pairs: Ints) -> Descriptors:
    out = np.zeros((WORDS, values.shape[1]), np.uint64)
    for bit in range(len(pairs)):
        words, first, second = out[bit >> 6], values[pairs[bit, 0]], values[pairs[bit, 1]]
        for n in range(len(words)):
            words[n] |= np.uint64(second[n] > first[n]) << np.uint64(bit & 63)
    return out.T.copy()


@kernel("i8[:, ::1](u8[:, ::1], u8[:, ::1])")
def nearest(queries: Descriptors, known: Descriptors) -> Ints:
    """Return for each query the index of the nearest known descriptor, and its distance."""
    out = np.empty((len(queries), 2), np.int64)
    for n in range(len(queries)):
        best, least = 0, np.int64(64 * WORDS + 1)
        for m in range(len(known)):
            distance = np.int64(0)
            for word in range(WORDS):
                # The compiler turns this into the processor's own bit count.
                v = queries[n, word] ^ known[m, word]
                v -= v >> np.uint64(1) & np.uint64(0x5555555555555555)
                pairs = np.uint64(0x3333333333333333)
                v = (v & pairs) + (v >> np.uint64(2) & pairs)
                v = v + (v >> np.uint64(4)) & np.uint64(0x0F0F0F0F0F0F0F0F)
                distance += np.int64(v * np.uint64(0x0101010101010101) >> np.uint64(56))
            if distance < least:
                best, least = m, distance
        out[n, 0], out[n, 1] = best, least
    return out
