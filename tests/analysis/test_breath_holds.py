"""Breath-holds in the report of a fraction."""

import time

import pytest

from sonolock.client import Client
from sonolock.phantom.liver import Phantom, PhantomSettings
from tests.analysis.test_fraction import report
from tests.analysis.traces import rows
from tests.server.rig import PATIENT, SPACING_MM
from tests.serving import ThreadServer, wait_for


def test_each_breath_hold_is_listed_and_those_with_beam_are_summed_up(tmp_path):
    depth_mm = 0.0
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, landmarks=1)
    phantom = Phantom(settings, lambda _: (0, depth_mm, 0))
    with (
        ThreadServer(record_dir=tmp_path) as server,
        Client(server.address) as client,
        client.session(SPACING_MM, **PATIENT, breath_hold=True, steady_s=0.5) as session,
    ):

        def track():
            return session.track(phantom.at(time.monotonic() % 1).frame.pixels)

        shot = phantom.at(0)
        session.init_landmarks(shot.frame.pixels, {"a": tuple(shot.truth_px[0])})
        track()
        session.arm(session.zero_here().revision)
        # The third is outside the window, and the last is measured from another zero.
        for depth_mm in (2, 3.5, 6, 9):
            if depth_mm == 9:
                track()
                session.arm(session.zero_here().revision)
            track()
            wait_for(lambda: track().breath_hold)
            track()

    (row,), page = report(list(tmp_path.glob("*.mcap")), tmp_path / "out")
    listed = rows(tmp_path / "out/details" / row["name"] / "breath_holds.csv")
    assert [float(one["level_y_mm"]) for one in listed] == pytest.approx([2, 3.5, 6, 0], abs=0.3)
    assert [one["ending"] for one in listed] == ["moved"] * 3 + ["disarmed"]
    beam_s = [float(one["beam_on_s"]) for one in listed]
    assert (beam_s[2], sum(beam_s)) == pytest.approx((0, float(row["beam_on_s"])), abs=0.003)
    assert row["breath_holds"] == "3"
    assert float(row["reproducibility_mm"]) == pytest.approx(1.5, abs=0.3)
    assert "<h3>Breath-holds</h3>" in page
