"""From features to poses: which are recognised, and where most of them say the target is."""

from dataclasses import dataclass

import numpy as np

from sonolock.core.frame import Floats
from sonolock.volume.arrays import Bools, Ints
from sonolock.volume.brisk import hamming
from sonolock.volume.features import Features
from sonolock.volume.forest import classify
from sonolock.volume.jit import kernel
from sonolock.volume.library import Classes
from sonolock.volume.matrices import nearest_rotation
from sonolock.volume.warp import UPRIGHT, Warp

CLUSTER_MM = 5.0  # votes spread this far when the target has turned and deformed
AGREE_MM = 3.0
MAX_VOTES = 3000


@dataclass(frozen=True, eq=False)
class Matches:
    """Keypoints found in a volume, each paired with its class's place in the target's frame."""

    found_mm: Floats
    known_mm: Floats

    def __add__(self, other: "Matches") -> "Matches":
        return Matches(
            np.concatenate([self.found_mm, other.found_mm]),
            np.concatenate([self.known_mm, other.known_mm]),
        )

    def agreeing(self, warp: Warp, within_mm: float = AGREE_MM) -> Bools:
        x, y, z = (warp.apply(self.known_mm) - self.found_mm).T
        return np.asarray(x * x + y * y + z * z < within_mm**2)

    def votes_for(self, warp: Warp) -> int:
        """Count the keypoints that agree, each once however many times it was matched."""
        return len(set(map(tuple, self.found_mm[self.agreeing(warp)].tolist())))


def recognise(classes: Classes, features: Features) -> Matches:
    """Match features to classes, and leave out those that belong to none.

    A forest gives a class for any descriptor, even one of tissue that it has never seen. So a
    tree's answer is accepted only if the descriptor is also close to that class's prototype.
    """
    proposals = classify(classes.forest, features.descriptors)
    distances = hamming(features.descriptors[:, None], classes.prototypes[proposals])
    chosen = proposals[np.arange(len(proposals)), distances.argmin(axis=1)]
    known = closest(distances.min(axis=1), classes.hamming_threshold)
    return Matches(features.points_mm[known], classes.points_mm[chosen[known]])


def closest(distances: Ints, threshold: int) -> Ints:
    """Return the indices of the distances below a threshold, the smallest first."""
    order = np.argsort(distances, kind="stable")[:MAX_VOTES]
    return order[distances[order] < threshold]


def vote(matches: Matches, count: int) -> list[Warp]:
    """Return up to `count` rigid poses, the best supported first.

    Each match votes for one position of the target's centre, and each cluster of votes gives a
    pose. Clusters with under a quarter of the largest one's votes are left out.
    """
    centres_mm = matches.found_mm - matches.known_mm
    density = _density(np.ascontiguousarray(centres_mm.T), CLUSTER_MM)
    poses: list[Warp] = []
    least = density.max(initial=0) / 4
    while len(poses) < count and density.max(initial=0) > least:
        warp = Warp.rigid(centres_mm[density.argmax()])
        spent = voters = matches.agreeing(warp, CLUSTER_MM)
        for within_mm in (CLUSTER_MM, AGREE_MM):
            warp = _fit_rigid(matches.known_mm[voters], matches.found_mm[voters])
            if not (closer := matches.agreeing(warp, within_mm)).any():
                break
            voters = closer
        density[spent | voters] = 0
        poses.append(warp)
    return poses


def _fit_rigid(known_mm: Floats, found_mm: Floats) -> Warp:
    """Kabsch's fit, biased towards no rotation so that one or two points also give a pose."""
    known_mean, found_mean = known_mm.sum(0) / len(known_mm), found_mm.sum(0) / len(found_mm)
    spread = np.einsum("ni,nj->ij", found_mm - found_mean, known_mm - known_mean)
    rotation = nearest_rotation(spread + 100 * UPRIGHT)
    return Warp.rigid(found_mean - rotation @ known_mean, rotation)


@kernel("f8[::1](f8[:, ::1], f8)")
def _density(points: Floats, radius: float) -> Floats:
    """Count each point's neighbours, itself included, with weights that fall to 0 at `radius`."""
    x, y, z = points[0], points[1], points[2]
    out, scale = np.empty(len(x)), 1 / radius**2
    for n in range(len(x)):
        total = 0.0
        for m in range(len(x)):
            weight = 1 - ((x[m] - x[n]) ** 2 + (y[m] - y[n]) ** 2 + (z[m] - z[n]) ** 2) * scale
            total += weight if weight > 0 else 0.0
        out[n] = total
    return out
