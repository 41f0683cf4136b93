import math
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest

from sonolock.analysis.examining import examine
from sonolock.analysis.inputs import find_inputs
from sonolock.analysis.report import write_report
from sonolock.analysis.scans import ScanOptions
from sonolock.client import Calibration, Client, PreconditionError, Window
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.server.recording import Recording
from tests.analysis.traces import rows
from tests.server.rig import PATIENT, SPACING_MM, beaming, image
from tests.serving import ThreadServer


def report(paths, out):
    findings = [examine(one, ScanOptions(), out, lambda _: None) for one in find_inputs(paths)]
    write_report(findings, out)
    return rows(out / "summary.csv"), (out / "report.html").read_text()


@pytest.fixture(scope="module")
def fraction(tmp_path_factory):
    """Three breaths of 8 mm through a window of 3 mm, with an edit after the second."""
    folder = tmp_path_factory.mktemp("fraction")
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, landmarks=1, fps=16)
    shots = list(Phantom(settings, lambda t: (0, 8 * math.sin(math.pi * t) ** 2, 0)).play(1))
    gate = PATIENT | {"window": Window((-3, -3), (3, 3))}
    with (
        ThreadServer(record_dir=folder) as server,
        Client(server.address) as client,
        client.session(SPACING_MM, **gate) as session,
    ):
        session.init_landmarks(shots[0].frame.pixels, {"a": tuple(shots[0].truth_px[0])})
        session.track(shots[0].frame.pixels)
        session.zero_here()
        with pytest.raises(PreconditionError):
            session.arm(0)
        results = []
        for breath in range(3):
            if breath == 2:
                session.update(quorum=1)
            session.arm(session.info().revision)
            results += [session.track(shot.frame.pixels) for shot in shots]
        status = session.disarm()
    return next(folder.glob("*.mcap")), results, status


def test_the_report_agrees_with_what_the_server_said(fraction, tmp_path):
    path, results, status = fraction
    (row,), page = report([path], tmp_path)
    assert float(row["armed_s"]) == pytest.approx(status.armed_s, abs=0.001)
    assert float(row["beam_on_s"]) == pytest.approx(status.beam_on_s, abs=0.001)
    assert float(row["duty_percent"]) == pytest.approx(
        100 * status.beam_on_s / status.armed_s, 1e-3
    )
    assert row["complete"] == "1"

    details = tmp_path / "details" / row["name"]
    written = {int(r["sequence"]): r for r in rows(details / "results.csv")}
    assert list(written) == list(range(1, len(written) + 1))
    for result in results:
        assert written[result.sequence]["beam_on"] == str(int(result.beam_on))
        y_mm = float(written[result.sequence]["target_y_mm"])
        assert y_mm == pytest.approx(result.target.image_mm[1], abs=0.001)
    reasons = {r["reason"]: r for r in rows(details / "reasons.csv")}
    assert (reasons["out_of_window"]["holds"], reasons["disarmed"]["holds"]) == ("3", "1")
    held_s = sum(float(hold["length_s"]) for hold in rows(details / "holds.csv"))
    treatment_s = status.armed_s + float(reasons["disarmed"]["held_s"])
    assert held_s == pytest.approx(treatment_s - status.beam_on_s, abs=0.01)

    (edit,) = [r for r in rows(details / "journal.csv") if r["detail"] == "set quorum=1"]
    assert edit["author"].startswith("anonymous")
    assert all(text in page for text in ("set quorum=1", edit["author"], "Refused requests"))


def test_residual_motion_counts_the_frame_that_ends_the_beam(fraction, tmp_path):
    path, results, _ = fraction
    (row,), _ = report([path], tmp_path)
    ending = [b for a, b in pairwise(results) if a.beam_on and not b.beam_on]
    farthest_mm = max(np.hypot(*result.target.image_mm) for result in ending)
    assert float(row["distance_max_mm"]) == pytest.approx(farthest_mm, abs=0.001)
    assert 1 < float(row["residual_mm"]) < farthest_mm < float(row["range_mm"])


def test_the_axis_that_a_plane_cannot_see_gets_no_figure(tmp_path):
    to_room = [[0, 0, 1, 0], [1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    window = Window((-math.inf, -5, -5), (math.inf, 5, 5))
    with ThreadServer(record_dir=tmp_path) as server, Client(server.address) as client:
        session = beaming(client, calibration=Calibration(np.eye(4), to_room), window=window)
        for _ in range(9):
            session.track(image())
        session.arm(session.zero_here().revision)
        for _ in range(3):
            session.track(image())
    (row,), _ = report(list(tmp_path.glob("*.mcap")), tmp_path)
    assert (row["axes"], row["offset_x_mm"]) == ("room", "")
    assert abs(float(row["offset_z_mm"])) < 1
    assert "mostly along room X, is unknown" in row["notes"]
    assert "The reference or the calibration was changed" in row["notes"]


def test_a_course_is_in_order_and_says_where_a_recording_ends_early(fraction, tmp_path):
    data = fraction[0].read_bytes()
    (tmp_path / "cut.mcap").write_bytes(data[: len(data) // 2])
    (tmp_path / "bad.mcap").write_bytes(b"no recording")
    released = Path(__file__).parents[1] / "released/78f0d04/session.mcap"
    (bad, cut, old), page = report(
        [tmp_path / "bad.mcap", tmp_path / "cut.mcap", released], tmp_path
    )
    assert (bad["status"], cut["complete"], old["complete"]) == ("failed", "0", "1")
    assert 0 < float(cut["beam_on_s"]) < fraction[2].beam_on_s
    assert "stops before the session's end" in cut["notes"]
    assert "ends early" in page
    first, second = sorted((cut, old), key=lambda row: row["opened"])
    assert f"1. {first['name']}" in page
    assert f"2. {second['name']}" in page
    assert (tmp_path / "details/+course.pdf").exists()


@pytest.mark.parametrize("before", ["seed", "frame", "set_reference", "arm"])
def test_a_recording_cut_during_set_up_is_still_reported(fraction, tmp_path, before):
    kept_bytes = next(s.offset for s in Recording(fraction[0]).steps() if s.event.HasField(before))
    (path := tmp_path / "cut.mcap").write_bytes(fraction[0].read_bytes()[:kept_bytes])
    (row,), _ = report([path], tmp_path)
    assert (row["status"], row["duty_percent"], row["residual_mm"]) == ("ok", "", "")
    assert "never armed" in row["notes"]
