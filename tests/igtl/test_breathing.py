"""The bridge with a patient's settings, on a phantom that breathes in real time."""

import asyncio
import logging
import math
from dataclasses import replace

from sonolock.core.settings import Window
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.phantom.playing import play
from tests.igtl.rig import PATIENT
from tests.serving import wait_for

BREATHING = replace(PATIENT, still_phantom=False, window=Window((-30, -30), (30, 30)))
LOOK = as_on_screen(PhantomSettings(size_px=(256, 224), spacing_mm=0.5, landmarks=2))


def test_auto_places_landmarks_that_open_the_gate_and_the_console_advises(rig, caplog):
    caplog.set_level(logging.INFO)
    phantom = Phantom(LOOK, lambda time_s: (4 * math.sin(2 * time_s), 0, 0))
    rig = rig(session=BREATHING, chooses_landmarks=True)
    playing = rig.soon(lambda: asyncio.create_task(play(rig.scanner, phantom.at, 8, 600)))
    try:
        wait_for(lambda: rig.bridge.session)
        assert "at least 5 s" in rig.ask("landmark auto")
        wait_for(lambda: "placed L1" in caplog.text, 60)
        wait_for(lambda: "reference set" in rig.ask("zero"))
        rig.arm()
        wait_for(lambda: rig.gate["beam"] == "on")
        assert "first remove L1" in rig.ask("landmark auto")

        # New points must not inherit the zeros in a loaded reference.
        info = rig.call(rig.bridge.session.info())
        chosen = info.landmarks
        for name in chosen:
            rig.ask(f"remove {name}")
        rig.call(rig.bridge.session.set_reference(info.reference))
        assert rig.ask("Landmark AUTO").startswith(f"placed L{len(chosen) + 1}")
        rig.await_hold("no_reference")

        rig.ask("landmark wall=128,16")
        wait_for(lambda: "landmark wall does not count for the gate" in caplog.text)
        assert "hold: a landmark is not on tissue that breathes" in caplog.text
        wait_for(lambda: "landmark wall does not count" in rig.ask("status"))
        assert caplog.text.count("WARNING") < 10
    finally:
        rig.soon(playing.cancel)
