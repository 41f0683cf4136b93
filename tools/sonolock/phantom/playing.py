"""Playing a phantom as an OpenIGTLink scanner."""

import asyncio
import time
from collections.abc import Callable

import numpy as np

from sonolock.igtl.calibration import px_to_mm
from sonolock.igtl.contents import Image, Point, encode_image, encode_points, encode_transform
from sonolock.igtl.hub import Hub
from sonolock.igtl.messages import Message
from sonolock.phantom.writing import AnyShot, visible_truth_px

# A probe held still, looking down: the image's x is the room's x, and its depth is -z.
PROBE_TO_ROOM = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 100], [0, 0, 0, 1]])


async def play(hub: Hub, shoot: Callable[[float], AnyShot], fps: float, seconds: float) -> None:
    """Send frames in real time, starting at the first when a client connects."""
    shot = await asyncio.to_thread(shoot, 0.0)
    await hub.joined.wait()
    start_s, start_utc_s, index = time.monotonic(), time.time(), 0
    while index < seconds * fps:
        await asyncio.sleep(start_s + index / fps - time.monotonic())
        hub.offer(*_messages(shot, start_utc_s + index / fps))
        # Frames that cannot be drawn in time are left out, as a scanner's would be.
        index = max(index + 1, int((time.monotonic() - start_s) * fps) + 1)
        shot = await asyncio.to_thread(shoot, index / fps)


def _messages(shot: AnyShot, stamp_s: float) -> list[Message]:
    pixels, geometry = shot.frame.pixels, shot.frame.geometry
    truth = [
        Point(f"L{number}", (*geometry.to_mm(point_px).tolist(), 0.0)[:3])
        for number, point_px in visible_truth_px(shot).items()
    ]
    image = Image(pixels.reshape(-1, *pixels.shape[-2:], 1), px_to_mm(geometry))
    return [
        encode_transform("ProbeToRoom", PROBE_TO_ROOM, stamp_s),
        encode_image("Image", image, stamp_s),
        *([encode_points("Truth", truth, stamp_s)] if truth else []),
    ]
