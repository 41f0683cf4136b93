"""A film of the input with the tracks drawn on it."""

from collections import defaultdict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.core.frame import Frame, Geometry, Pixels
from sonolock.core.observation import State
from sonolock.core.result import Result
from sonolock.offline.table import Sink

SUFFIXES = (".mp4", ".mkv", ".mov")
COLOURS = {
    State.TRACKING: (60, 230, 120),
    State.UNCERTAIN: (255, 190, 40),
    State.LOST: (255, 80, 80),
}
SIDE_RANGE_PX = (512, 1920)  # of the film's longer side
RING_MM = 5.0
TRAIL_FRAMES = 20
_BITS = 4  # OpenCV draws to a sixteenth of a pixel
_TICK_S = Fraction(1, 90_000)


@contextmanager
def writing_film(path: Path, geometry: Geometry, fps: float) -> Iterator[Sink]:
    """Encode a picture per frame, in H.264. The file appears only if the block succeeds."""
    if path.suffix.lower() not in SUFFIXES:
        raise InvalidInputError(f"--video {path.name} must end in one of {', '.join(SUFFIXES)}")
    painter = _Painter(geometry)
    with replacing(path) as scratch, av.open(str(scratch.absolute()), "w") as film:
        rate = Fraction(fps).limit_denominator(1001)
        stream = film.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
        stream.width, stream.height = painter.size_px
        stream.pix_fmt, stream.codec_context.time_base = "yuv420p", _TICK_S
        first_s, ticks = None, -1

        def write(number: int, frame: Frame, result: Result) -> None:
            nonlocal first_s, ticks
            first_s = frame.captured_at_s if first_s is None else first_s
            picture = av.VideoFrame.from_ndarray(painter.paint(number, frame, result), "rgb24")
            ticks = max(ticks + 1, round((frame.captured_at_s - first_s) / _TICK_S))
            picture.pts, picture.time_base = ticks, _TICK_S
            film.mux(stream.encode(picture))

        yield write
        film.mux(stream.encode(None))


class _Painter:
    """Draws on square pixels. Of a volume it shows the slice through the target."""

    def __init__(self, geometry: Geometry) -> None:
        size_px = np.array(geometry.size_px[:2])
        extent_mm = size_px * geometry.spacing_mm[:2]
        self._px_per_mm = np.clip(size_px.max(), *SIDE_RANGE_PX) / extent_mm.max()
        width, height = (2 * max(1, round(mm * self._px_per_mm / 2)) for mm in extent_mm)
        self.size_px = width, height
        self._zoom = np.array(self.size_px) / size_px
        self._slice = geometry.size_px[-1] // 2
        self._trails: dict[str, deque[list[int]]] = defaultdict(lambda: deque(maxlen=TRAIL_FRAMES))

    def paint(self, number: int, frame: Frame, result: Result) -> Pixels:
        grey = frame.pixels
        if frame.geometry.ndim == 3:
            (target,) = result.landmarks.values()
            if target.position_px:
                self._slice = min(max(round(target.position_px[2]), 0), len(grey) - 1)
            grey = grey[self._slice]
        picture = np.asarray(
            cv2.cvtColor(cv2.resize(grey, self.size_px), cv2.COLOR_GRAY2RGB), np.uint8
        )
        _write(picture, f"frame {number}  {frame.captured_at_s:.2f} s", (8, 18), (255, 255, 255))
        for line, (name, seen) in enumerate(result.landmarks.items(), 2):
            colour, trail = COLOURS[seen.state], self._trails[name]
            _write(picture, f"{name}: {seen.state}", (8, 18 * line), colour)
            if seen.position_px is None:
                trail.clear()
                continue
            trail.append(self._fine(np.array(seen.position_px[:2])).tolist())
            cv2.polylines(
                picture, [np.array(trail, np.int32)], False, colour, 1, cv2.LINE_AA, _BITS
            )
            for radius_mm in (seen.error_bound_mm, None if seen.mask else RING_MM):
                if radius_mm:
                    radius = round(radius_mm * self._px_per_mm * 2**_BITS)
                    cv2.circle(picture, trail[-1], radius, colour, 1, cv2.LINE_AA, _BITS)
            if seen.mask:
                inside = seen.mask.to_full(frame.geometry.shape)[self._slice].astype(np.uint8)
                outlines, _ = cv2.findContours(inside, cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE)
                fine = [self._fine(np.asarray(outline, np.float64)) for outline in outlines]
                cv2.polylines(picture, fine, True, colour, 1, cv2.LINE_AA, _BITS)
            x, y = (value >> _BITS for value in trail[-1])
            _write(picture, name, (x + round(RING_MM * self._px_per_mm) + 4, y + 4), colour)
        return picture

    def _fine(self, points_px: NDArray[np.float64]) -> NDArray[np.int32]:
        return np.asarray(np.rint(((points_px + 0.5) * self._zoom - 0.5) * 2**_BITS), np.int32)


def _write(picture: Pixels, text: str, at_px: tuple[int, int], colour: tuple[int, ...]) -> None:
    for offset, shade in ((1, (0, 0, 0)), (0, colour)):
        corner_px = at_px[0] + offset, at_px[1] + offset
        cv2.putText(picture, text, corner_px, cv2.FONT_HERSHEY_SIMPLEX, 0.45, shade, 1, cv2.LINE_AA)
