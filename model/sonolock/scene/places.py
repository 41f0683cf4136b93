"""Where each landmark lies in the keyframes, and so where it should be in a new frame."""

import math
from collections.abc import Hashable

from sonolock.scene.keyframes import Comparison, Keyframe, Keyframes, Place

TRACKER_MM2 = 0.5**2  # the variance of a tracked position
_ANYWHERE_MM = 20.0
_AGREEMENT_SIGMAS = 3.0


def expected_place(keyframes: Keyframes, seen: Comparison, key: Hashable) -> Place | None:
    """Return where the tissue round a landmark says that it is."""
    keyframe = seen.keyframe
    place = keyframe.places.get(key)
    if place is None:  # The landmark is newer than the keyframe, so go by the nearest other.
        others = [other for other in keyframes.all if key in other.places]
        if not others:
            return None
        other = min(others, key=lambda other: abs(other.breath_mm - keyframe.breath_mm))
        step_mm, place = keyframe.breath_mm - other.breath_mm, other.places[key]
        doubt_mm = 1 + abs(step_mm / 2) if other.chain == keyframe.chain else _ANYWHERE_MM
        place = Place(place.mm + step_mm, place.variance_mm2 + doubt_mm**2)
    move_mm, sigma_mm = keyframes.model.tissue_move(seen.fit, place.mm)
    return Place(place.mm + move_mm, place.variance_mm2 + sigma_mm**2)


def note_place(
    keyframes: Keyframes,
    seen: Comparison,
    own: Keyframe | None,
    key: Hashable,
    expected: Place | None,
    tracked_mm: complex | None,
) -> None:
    """Note where a landmark lies in the frame's `own` keyframe, or else in the one that it matched.

    A tracked position that disagrees with the tissue is not believed, or the scene would learn a
    wrong lock and vouch for it.
    """
    places = (own or seen.keyframe).places
    known = expected if own else places.get(key)
    if known:
        places[key] = known
    if tracked_mm is None:
        return
    if expected:
        miss_mm, spread_mm2 = tracked_mm - expected.mm, expected.variance_mm2 + TRACKER_MM2
        if abs(miss_mm) >= _AGREEMENT_SIGMAS * math.sqrt(spread_mm2):
            return
        if known:  # one step of a Kalman filter
            share = known.variance_mm2 / spread_mm2
            places[key] = Place(known.mm + share * miss_mm, (1 - share) * known.variance_mm2)
            return
    move_mm = 0j if own else keyframes.model.tissue_move(seen.fit, tracked_mm)[0]
    places[key] = Place(tracked_mm - move_mm, TRACKER_MM2)
