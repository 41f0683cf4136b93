"""Decoding on one core while the frames are tracked on another."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager

from sonolock.core.frame import Frame

# Enough to even out a video's key frames, and the frames in which the scene is analysed.
_MOST_FRAMES = 16
_MOST_BYTES = 16 << 20


@contextmanager
def read_ahead(frames: Iterator[Frame]) -> Iterator[Iterator[Frame]]:
    """Give the same frames, which a thread reads ahead from the first request to the block's end.

    An error in reading is raised in its frame's place.
    """
    reader = ThreadPoolExecutor(1, "read-ahead")

    def in_order() -> Iterator[Frame]:
        coming: deque[Future[Frame | None]] = deque([reader.submit(next, frames, None)])
        while frame := coming.popleft().result():
            while len(coming) < min(_MOST_FRAMES, 1 + _MOST_BYTES // frame.pixels.nbytes):
                coming.append(reader.submit(next, frames, None))
            yield frame

    try:
        yield in_order()
    finally:
        reader.shutdown(cancel_futures=True)
