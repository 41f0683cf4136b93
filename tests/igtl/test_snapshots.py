"""Keeping a bridge's set-up for another day."""

import logging
from dataclasses import replace

import numpy as np
import pytest

from sonolock.igtl.calibration import ProbeCalibration
from sonolock.wire.snapshot_files import read_snapshot
from tests.igtl.rig import PATIENT
from tests.serving import wait_for


def test_a_saved_set_up_opens_disarmed_and_the_console_guides(rig, tmp_path, caplog):
    at_exit, typed = tmp_path / "exit.snapshot", tmp_path / "typed.snapshot"
    first = rig(save_snapshot=at_exit)
    first.beam_on()
    assert "own terminal" in first.ask(f"snapshot {typed}")
    assert "saved" in first.call(first.bridge.command(f"snapshot {typed}"))
    assert "exists" in first.call(first.bridge.command(f"snapshot {typed}"))
    first.close()
    data, stored = read_snapshot(at_exit)
    assert stored.reference == read_snapshot(typed)[1].reference is not None

    caplog.set_level(logging.INFO)
    second = rig(snapshot=data)
    answer = wait_for(lambda: "Target" in (answer := second.scan(2.0)) and answer)
    assert "disarmed" in answer["reasons"]
    wait_for(lambda: second.scan(2.0) and "View offset from the plan" in caplog.text)
    assert "View offset from the plan" in second.ask("status")


def test_landmarks_are_found_at_a_new_depth_under_todays_calibration(rig, tmp_path):
    first = rig(save_snapshot=tmp_path / "plan")
    first.beam_on()
    before = first.scan()["points"]
    first.close()
    calibration = ProbeCalibration(np.diag([0.5, 0.5, 0.5, 1]), 2, np.eye(4))
    second = rig(
        snapshot=(tmp_path / "plan").read_bytes(),
        calibration=calibration,
        session=replace(PATIENT, window=None),
    )

    def shallower():
        whole = second.image()
        return second.scan(image=replace(whole, samples=whole.samples[:, :190].copy()))

    answer = wait_for(lambda: (answer := shallower())["points"].keys() == before.keys() and answer)
    assert "no_reference" in answer["reasons"]
    assert "calibration_void" not in answer["reasons"]
    for name, point in answer["points"].items():
        assert point.position_mm == pytest.approx(before[name].position_mm, abs=0.7)
