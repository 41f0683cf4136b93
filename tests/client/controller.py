"""Control software in small: `python controller.py HOST:PORT FRAMES.npy X_PX Y_PX`.

It needs nothing but the SDK, whose blocking form also runs its asyncio form.
It prints the last position as JSON.
"""

import json
import sys

import numpy as np

from sonolock.client import Client, HoldReason, NotFoundError, Window

address, frames, point_px = sys.argv[1], np.load(sys.argv[2]), tuple(map(float, sys.argv[3:]))
patient = {"frame_period_s": 4, "max_age_s": 10, "dwell_s": 0, "frozen_after_s": 10}
patient["still_phantom"] = True

with Client(address, timeout_s=60) as client:
    with client.session(0.5, window=Window((-5, -5), (5, 5)), **patient) as session:
        session.init_landmarks(frames[0], {"vessel": point_px})
        assert HoldReason.DISARMED in session.track(frames[1]).reasons
        session.arm(session.zero_here().revision)
        assert [session.track(frame) for frame in frames[2:]][-1].beam_on
        with session.watch(frames=True) as watcher:
            watcher.next(), watcher.next(timeout_s=0.01)
            session.submit(frames[0])
            assert np.array_equal(next(frame for _, frame in watcher if frame).pixels, frames[0])
        snapshot = session.snapshot()
    try:
        client.attach(session.id)
        sys.exit("a closed session was found")
    except NotFoundError:
        pass
    with client.restore(snapshot) as session:
        seen = session.track(frames[-1])["vessel"]

print(json.dumps({"state": f"{seen.state}", "position_px": seen.position_px}))
