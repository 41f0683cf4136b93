"""Videos, through FFmpeg."""

import io
from array import array
from bisect import bisect_left
from collections.abc import Iterator
from itertools import dropwhile, islice
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer
from av.video.reformatter import VideoReformatter

from sonolock.core.errors import InvalidInputError
from sonolock.sources.reader import DamagedError, Reader, Samples, damage_from, reading
from sonolock.sources.truncation import is_truncated

# These containers index every frame by its time, so a seek lands on a known frame number.
_INDEXED = ("mov", "matroska")


class VideoReader(Reader):
    """A video file or, given `content`, the video that is embedded in the file."""

    def __init__(self, path: Path, content: bytes | None = None) -> None:
        self.path, self._content = path, content
        with self._open() as video:
            if not video.streams.video:
                raise InvalidInputError(f"{path} holds no video")
            if content is None and is_truncated(path, video.format.name):
                raise DamagedError("it ends in the middle of its data")
            self.count, self._stamps = _scan(video)
            self._indexed = video.format.name.startswith(_INDEXED) and bool(self._stamps)
            stream = video.streams.video[0]
            if stream.codec_context is None:
                raise ValueError("FFmpeg has no decoder for its codec; export it as H.264")
            aspect = float(stream.sample_aspect_ratio or 1)
            tick_s = float(stream.time_base or 0)
            if stream.average_rate and video.format.name != "h264":  # a bare stream's is a guess
                self.period_s = 1 / float(stream.average_rate)
        with self._open() as video, damage_from(av.InvalidDataError):
            first = next(video.decode(video=0), None)
        if first is None:
            raise DamagedError("no frame can be decoded")
        self._quarter_turns = round(first.rotation / 90) % 4  # as players show it
        self.size_px = (first.width, first.height)[:: -1 if self._quarter_turns % 2 else 1]
        self.pixel_aspect = 1 / aspect if self._quarter_turns % 2 else aspect
        if self._indexed and first.pts is not None:
            # A clip cut between key frames starts with packets that give no picture.
            self._stamps = self._stamps[bisect_left(self._stamps, first.pts) :]
            self.count = len(self._stamps)
        if self._stamps:
            self.times_s = array("d", (stamp * tick_s for stamp in self._stamps))

    def read(self, start: int) -> Iterator[Samples]:
        converter = VideoReformatter()  # a frame's own would be set up anew each time
        index = start
        with reading(self.path), self._open() as video, damage_from(av.InvalidDataError):
            for picture in islice(self._decode(video, start), self.count - start):
                if picture.is_corrupt:
                    raise DamagedError(f"frame {index} is corrupt")
                grey = converter.reformat(picture, format="gray", threads=1).to_ndarray()
                yield np.rot90(grey, self._quarter_turns) if self._quarter_turns else grey
                index += 1
            if index < self.count:
                raise DamagedError(f"only {index} of its {self.count} frames can be decoded")

    def _decode(self, video: InputContainer, start: int) -> Iterator[av.VideoFrame]:
        if not (start and self._indexed):
            return islice(video.decode(video=0), start, None)
        stamp = self._stamps[start]
        video.seek(stamp, stream=video.streams.video[0])
        return dropwhile(lambda picture: (picture.pts or 0) < stamp, video.decode(video=0))

    def _open(self) -> InputContainer:
        # An absolute path, since FFmpeg takes what comes before a colon for a protocol.
        file = str(self.path.absolute()) if self._content is None else io.BytesIO(self._content)
        try:
            video = av.open(file, "r", metadata_errors="ignore")
        except av.InvalidDataError as error:  # an MP4 that is cut has lost its index
            raise ValueError("it is not a video, or is truncated") from error
        # FFmpeg's threads take longer to wake than they save, and take the tracker's core.
        for stream in video.streams.video[:1]:
            if stream.codec_context:
                stream.codec_context.thread_count = 1
        return video


def _scan(video: InputContainer) -> tuple[int, "array[int]"]:
    """Count the frames without decoding, and return their sorted stamps if each has its own."""
    stream = video.streams.video[0]
    stamps, packets, count, end = array("q"), 0, 0, 0
    # AVI stamps its frames in the order of decoding, and leaves gaps where it dropped some.
    is_avi = video.format.name == "avi"
    for packet in video.demux(stream):
        if packet.is_corrupt:
            raise DamagedError(f"frame {count} is incomplete")
        packets += packet.size > 0
        if packet.size and not packet.is_discard:
            count += 1
            if (stamp := packet.dts if is_avi else packet.pts) is not None:
                stamps.append(stamp)
                end = max(end, stamp + (packet.duration or 1))
    if (end if is_avi else packets) < stream.frames:
        raise DamagedError(f"it holds {packets} of its {stream.frames} frames")
    if video.format.name.startswith("matroska") and len(video.streams) == 1 and video.duration:
        held_s, stated_s = end * float(stream.time_base or 0), video.duration / av.time_base
        if held_s < stated_s - 1.5 * stated_s / max(count, 1):
            raise DamagedError(f"it holds {held_s:.2f} of its {stated_s:.2f} seconds")
    unique = np.unique(stamps)
    return count, array("q", unique.tobytes() if len(unique) == count else b"")
