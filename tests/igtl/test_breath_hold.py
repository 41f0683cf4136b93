"""Breath-hold through the bridge."""

from dataclasses import replace

from tests.igtl.rig import PATIENT
from tests.serving import wait_for


def test_the_gate_says_how_long_the_breath_has_been_held(rig):
    bridge = rig(session=replace(PATIENT, breath_hold=True, steady_s=0.5))
    bridge.beam_on()
    assert int(wait_for(lambda: bridge.scan().get("breath_hold_ms"))) >= 500
    released = bridge.scan(2.0)
    assert released["reasons"] == "no_breath_hold"
    assert "breath_hold_ms" not in released
