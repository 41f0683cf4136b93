"""Snapshots for a file that can be scrubbed: tracking from one, and making one."""

from collections.abc import Collection

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Frame
from sonolock.core.result import Result
from sonolock.core.state import Reference
from sonolock.local import Session
from sonolock.sources import Source
from sonolock.viewer.tracks import Track

PLAN_S = 30.0  # of the file after the last landmark was placed, which is several breaths


class Restored:
    """One restored session, which stands in for the sessions of all its landmarks."""

    def __init__(self, session: Session) -> None:
        self.results: list[Result] = []
        self._session = session
        self._frame: Frame | None = None
        self.tracks = {name: Track(name, 0, self) for name in session.info().landmarks}
        self._open = len(self.tracks)

    def track(self, image: Frame, *, with_mask: bool) -> Result:
        if image is not self._frame:
            self._frame = image
            self.results.append(self._session.track(image, with_mask=with_mask))
        return self.results[-1]

    def close(self) -> None:
        self._open -= 1
        if not self._open:
            self._session.close()


def snapshot_of(
    session: Session, source: Source, tracks: Collection[Track], reference: Reference | None
) -> bytes:
    """Follow all the landmarks again in one session, so that its snapshot knows the breath."""
    if not tracks:
        raise PreconditionError("no snapshot was saved, because no landmark was placed")
    first, last = min(track.start for track in tracks), max(track.start for track in tracks)
    for index, frame in enumerate(source.frames(first), first):
        if frame.captured_at_s > source.time_of(last) + PLAN_S:
            break
        for track in tracks:
            if track.start == index and track.point_px:
                session.init_landmarks(frame, {track.name: track.point_px})
        session.track(frame)
    if reference:
        session.set_reference(reference)
    return session.snapshot()
