"""Telling a truncated video from a whole one, where the container states no number of frames."""

import mmap
import re
from pathlib import Path

# An MPEG program stream is made of packs: a pack header, then packets. Each begins with this
# start code, and a packet's is followed by its length.
_START = re.compile(rb"\x00\x00\x01[\xba-\xff]")
_PACK = 0xBA
_SYNC = 0x47  # the first byte of each packet of a transport stream


def is_truncated(path: Path, container: str) -> bool:
    """Whether a file stops in the middle of its structure. `container` is FFmpeg's name for it."""
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match container:
            case "mpeg":
                return _ends_inside_a_pack(data)
            case "mpegts":
                # A packet has 188 bytes, 192 with a time code before it, or 204 with a checksum
                # after it. In a whole file, the last packets start where one of those sizes says.
                return not any(
                    set(data[-last::-step][:8]) == {_SYNC}
                    for last, step in ((188, 188), (188, 192), (204, 204))
                )
            case "gif":
                return not data[-4096:].rstrip(b"\x00").endswith(b"\x00;")
    return False


def _ends_inside_a_pack(data: mmap.mmap) -> bool:
    end, awaits_packet = 0, False
    while start := _START.search(data, end):
        end, awaits_packet = start.end(), start[0][-1] == _PACK
        if not awaits_packet:
            end += 2 + int.from_bytes(data[end : end + 2])
    return awaits_packet or end > len(data)
