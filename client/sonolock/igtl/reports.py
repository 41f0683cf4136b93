"""A result as the messages that clients receive."""

import numpy as np

from sonolock.core.observation import State
from sonolock.core.result import Result
from sonolock.igtl.contents import Point, encode_points, encode_string, encode_transform
from sonolock.igtl.messages import Message
from sonolock.igtl.scans import Scan

GATE, REPLY, POSITIONS, IMAGE = "Gate", "Reply", "Tracked", "Image"
_GREEN = b"\x3c\xe6\x78\xff"


def gate_message(result: Result, sequence: int, dropped: int, utc_s: float) -> Message:
    """Return the heartbeat. Its lifetime counts from its timestamp."""
    held = f"breath_hold_ms={1e3 * result.breath_hold.length_s:.0f} " if result.breath_hold else ""
    text = (
        f"beam={'on' if result.beam_on else 'hold'} sequence={sequence} "
        f"valid_ms={int(1e3 * result.valid_for_s) if result.beam_on else 0} "
        f"revision={result.revision} dropped={result.dropped + dropped} "
        f"{held}reasons={','.join(result.reasons)}"
    )
    return encode_string(GATE, text, utc_s)


def position_messages(result: Result, scan: Scan) -> list[Message]:
    """Return the tracked landmarks and the target's displacement, both in the scan's world."""
    points = [
        Point(name, position_mm, seen.state, seen.error_bound_mm or 0.0, _GREEN)
        for name, seen in result.landmarks.items()
        if seen.state is State.TRACKING and seen.position_px
        if (position_mm := scan.to_world(seen.position_px))
    ]
    messages = [encode_points(POSITIONS, points, scan.stamp_s)]
    for device, target in (("Target", result.target), ("PredictedTarget", result.predicted_target)):
        if target and (move_mm := target.room_mm or scan.move_to_world(target.image_mm)):
            matrix = np.eye(4)
            matrix[:3, 3] = move_mm
            messages.append(encode_transform(device, matrix, scan.stamp_s))
    return messages
