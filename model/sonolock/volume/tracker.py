"""Following one target through a stream of volumes."""

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame
from sonolock.core.observation import Observation, State
from sonolock.core.tracker import Request
from sonolock.volume.averaging import Averaging
from sonolock.volume.estimate import Estimate
from sonolock.volume.library import Library
from sonolock.volume.refining import Refining

RECENT_S = 2.0  # after this long unseen, the target may be anywhere


class TargetTracker:
    """Tracks a library's target. It reads no clock: the same volumes give the same results."""

    def __init__(self, library: Library) -> None:
        appearance = library.appearance
        self._method = Refining(library, appearance) if appearance else Averaging(library)
        self._centre_mm: Floats | None = None
        self._seen_at_s = 0.0

    def update(self, request: Request) -> list[Observation]:
        """See `Tracker`."""
        return [self.track(request.frame, request.with_mask)]

    def close(self) -> None:
        """See `Tracker`. This one holds nothing but memory."""

    def track(self, frame: Frame, with_mask: bool = False) -> Observation:
        """Find the target in the next volume."""
        estimate = self.locate(frame)
        if estimate is None:
            return Observation(State.LOST)
        return Observation(
            estimate.state,
            position_px=tuple(frame.geometry.to_px(estimate.centre_mm).tolist()),
            position_mm=tuple(estimate.centre_mm.tolist()),
            error_bound_mm=estimate.error_bound_mm if _is_trusted(estimate) else None,
            mask=estimate.mask(frame.geometry) if with_mask else None,
        )

    def locate(self, frame: Frame) -> Estimate | None:
        """Search where the target was last seen, and if it is not there, the whole volume."""
        if frame.geometry.ndim != 3:
            raise InvalidInputError("a library tracks volumes, and this frame is a 2D image")
        estimate = None
        if self._centre_mm is not None and abs(frame.captured_at_s - self._seen_at_s) <= RECENT_S:
            estimate = self._method.locate(frame, self._centre_mm)
        if not _is_trusted(estimate):
            estimate = self._method.locate(frame, None) or estimate
        if estimate and _is_trusted(estimate):
            self._centre_mm, self._seen_at_s = estimate.centre_mm, frame.captured_at_s
        return estimate


def _is_trusted(estimate: Estimate | None) -> bool:
    return estimate is not None and estimate.state is State.TRACKING
