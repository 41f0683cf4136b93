"""The online component: features that the library does not know, learned while tracking."""

from collections import deque

import numpy as np

from sonolock.volume.arrays import WORDS
from sonolock.volume.brisk import nearest
from sonolock.volume.features import Features
from sonolock.volume.voting import Matches, closest
from sonolock.volume.warp import Warp

VIEWS = 6
FEATURES_PER_VIEW = 120
FAMILIAR_SHARE = 0.4


class OnlineFeatures:
    """The neighbourhood as it looked in a few confidently tracked volumes of this session.

    These features only propose and support poses. The position always comes from the library's
    own template, so nothing learned here can make it drift.
    """

    def __init__(self, hamming_threshold: int, reach_mm: float) -> None:
        self._threshold, self._reach_mm = hamming_threshold, reach_mm
        self._views: deque[Features] = deque(maxlen=VIEWS)
        self._known = Features(np.empty((0, 3)), np.empty((0, WORDS), np.uint64))

    def __len__(self) -> int:
        return len(self._known.points_mm)

    def recognise(self, features: Features) -> Matches:
        indices, distances = nearest(features.descriptors, self._known.descriptors).T
        known = closest(distances, self._threshold)
        return Matches(features.points_mm[known], self._known.points_mm[indices[known]])

    def learn(self, features: Features, warp: Warp, explained: int) -> None:
        """Remember a volume's features, unless enough of them (`explained`) were recognised."""
        distances_mm = np.linalg.norm(features.points_mm - warp.shift_mm, axis=1)
        near = np.flatnonzero(distances_mm < self._reach_mm)[:FEATURES_PER_VIEW]
        if explained >= FAMILIAR_SHARE * len(near):
            return
        view = Features(warp.undo(features.points_mm[near]), features.descriptors[near])
        self._views.append(view)
        self._known = Features(
            np.concatenate([view.points_mm for view in self._views]),
            np.concatenate([view.descriptors for view in self._views]),
        )
