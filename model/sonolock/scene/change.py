"""Whether the probe's position, the zoom and the patient are still those that were learned."""

import math
from collections.abc import Sequence

import numpy as np

from sonolock.scene.keyframes import Comparison, Keyframes

MOST_SLIP_MM = 1.5  # of the picture, at a landmark
MOST_ZOOM = 0.03
# No breath stretches the liver this far from its nearest keyframe. A new scale on one axis does,
# and the thin body wall cannot show that.
MOST_STRETCH = 0.05
_SIGMAS = 3.0  # by which a slip or a zoom must stand out from its own uncertainty
_CHANCE_LIKENESS = 0.42  # what unrelated speckle reaches
_LEAST_SHARE = 0.4  # of the usual likeness above chance
_LEAST_USUAL = 0.2  # above chance; a picture that never matched well cannot be seen to change
_LIFTED_SHARE = 0.7  # of the usual brightness
_USUAL_S = 5.0
_CERTAIN_AFTER_S = 0.3


class ChangeWatch:
    """A change is suspected at once, and certain when it has lasted.

    A probe that has lost contact shows a dark picture, which is only suspected: it may well come
    back to the same place. A certain change ends only when the probe is measured to be back.
    """

    def __init__(self, keyframes: Keyframes) -> None:
        self.is_suspected = self.is_certain = self.is_wary = False
        self._keyframes = keyframes
        self._likeness = {False: 0.0, True: 0.0}  # the usual one, without a known wall and with
        self._brightness = 0.0
        self._watched_mm: Sequence[complex] = ()
        self._terms_mm = self._base_mm = np.zeros(10)
        self._judged_at_s = self._since_s = math.inf

    def rebase(self) -> None:
        """Take the probe's present position as the right one."""
        self._base_mm = self._terms_mm

    def recognises(self, seen: Comparison) -> bool:
        usual = self._likeness[seen.is_of_wall] - _CHANCE_LIKENESS
        return seen.likeness - _CHANCE_LIKENESS >= _LEAST_SHARE * usual or usual < _LEAST_USUAL

    def judge(
        self, seen: Comparison, brightness: float, landmarks_mm: Sequence[complex], time_s: float
    ) -> None:
        model, fit = self._keyframes.model, seen.fit
        self._watched_mm = landmarks_mm or self._watched_mm
        slip_mm, slip_sigma_mm = 0.0, 0.0
        if seen.is_of_wall and self._watched_mm:
            slip_mm, slip_sigma_mm = model.probe_move(fit, self._base_mm, self._watched_mm)
        zoom, zoom_sigma = model.zoom(fit, self._base_mm)
        is_changed = (
            not self.recognises(seen)
            or slip_mm > max(MOST_SLIP_MM, _SIGMAS * slip_sigma_mm)
            or abs(zoom) > max(MOST_ZOOM, _SIGMAS * zoom_sigma)
            or model.stretch(fit) > MOST_STRETCH
        )
        if self.is_certain:
            is_changed |= slip_mm + slip_sigma_mm > MOST_SLIP_MM / 2 or abs(zoom) > MOST_ZOOM / 2
        has_contact = brightness > _LIFTED_SHARE * self._brightness
        self._since_s = min(self._since_s, time_s) if is_changed and has_contact else math.inf
        self.is_suspected = is_changed
        self.is_certain = is_changed and (
            self.is_certain or time_s > self._since_s + _CERTAIN_AFTER_S
        )
        self.is_wary = not self.is_certain and (is_changed or slip_mm > MOST_SLIP_MM / 2)
        if not is_changed:
            rate = 1 - math.exp(-min(abs(time_s - self._judged_at_s), 1) / _USUAL_S)
            usual = self._likeness[seen.is_of_wall]
            self._likeness[seen.is_of_wall] += (seen.likeness - usual) * (rate if usual else 1)
            self._brightness += (brightness - self._brightness) * (rate if self._brightness else 1)
            self._terms_mm = (self._terms_mm + fit.terms_mm) / 2
        self._judged_at_s = time_s
