"""Sonolock as a library."""

import csv
import inspect
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sonolock import client, local
from sonolock.client import (
    Calibration,
    HoldReason,
    InvalidInputError,
    PreconditionError,
    State,
    Window,
)
from sonolock.core.frame import Frame, Geometry
from sonolock.core.images import as_frame
from sonolock.local import Session
from tests.landmark.following import small_phantom
from tests.serving import Client, ThreadServer

SERVER_ONLY = {"submit", "watch", "detach", "end", "id", "latest"}


@pytest.fixture(scope="module")
def shots():
    return list(small_phantom(seed=3, landmarks=2).play(1.5))


@pytest.fixture(scope="module")
def scan(shots):
    return np.array([shot.frame.pixels for shot in shots])


@pytest.fixture(scope="module")
def points(shots):
    return dict(zip(("vessel", "=other"), map(tuple, shots[0].truth_px.tolist()), strict=True))


def test_it_has_the_verbs_of_the_sdk():
    for verb in {name for name in dir(client.Session) if name[0] != "_"} - SERVER_ONLY:
        theirs, ours = (inspect.signature(getattr(k, verb)) for k in (client.Session, Session))
        assert list(ours.parameters) == list(theirs.parameters), verb


def test_a_snapshot_is_loaded_into_an_empty_session_which_keeps_its_settings(scan, points):
    with Session(0.5, quorum=1) as plan, Session(0.5, quorum=2) as today:
        with pytest.raises(InvalidInputError, match="nothing to track"):
            today.load_snapshot(plan.snapshot())
        plan.init_landmarks(scan[0], points)
        status = today.load_snapshot(plan.snapshot())
        assert (status.landmarks, status.settings.quorum) == (tuple(points), 2)
        with pytest.raises(PreconditionError, match="remove the session's landmarks"):
            today.load_snapshot(plan.snapshot())


def test_a_plan_for_breath_hold_is_not_loaded_into_free_breathing(scan, points):
    with Session(0.5, breath_hold=True) as plan, Session(0.5) as today:
        plan.init_landmarks(scan[0], points)
        with pytest.raises(PreconditionError, match="plan for breath-hold"):
            today.load_snapshot(plan.snapshot())


def test_a_loaded_plan_leaves_the_calibration_with_the_grid_that_was_being_fed(scan, points):
    calibration = Calibration(np.eye(4), np.eye(4))
    with Session(0.5) as plan, Session(0.4, calibration=calibration) as today:
        plan.init_landmarks(scan[0], points)
        today.track(scan[0])
        today.load_snapshot(plan.snapshot())
        assert HoldReason.CALIBRATION_VOID not in today.track(scan[1]).reasons
        at_plans_depth = today.track(as_frame(scan[2], (0.5, 0.5), 9.0))
        assert HoldReason.CALIBRATION_VOID in at_plans_depth.reasons


def test_the_same_calls_give_the_results_of_a_server(scan, points):
    def run(session):
        reports = session.init_landmarks(scan[0], points)
        session.track(scan[1])
        session.zero_here()
        session.update(window=Window((-1, -1), (1, 1)))
        results = [session.track(image) for image in scan[2:]]
        session.remove_landmark("=other")
        results.append(session.track(scan[-2]))
        return reports, [(r.landmarks, r.target, r.reasons) for r in results], session.snapshot()

    with ThreadServer() as server, Client(server.address) as remote:
        expected = run(remote.session(0.5, purpose="offline", horizon_s=0.2))
    with Session(spacing_mm=0.5, horizon_s=0.2) as session:
        assert run(session) == expected
    assert HoldReason.OFFLINE in expected[1][0][2]
    with Session.restore(expected[2]) as restored:
        assert restored.info().landmarks == ("vessel",)
        assert [restored.track(image) for image in scan[:4]][-1].target


def test_track_returns_the_columns_of_the_commands_table(scan, points, tmp_path):
    np.save(tmp_path / "scan.npy", scan)
    command = [sys.executable, "-m", "sonolock.cli", "track", tmp_path / "scan.npy", "--fps=20"]
    command += ["--spacing=0.5", "--horizon-ms=200", "--start=1", "--out", tmp_path / "t.csv"]
    subprocess.run([*command, "--landmark={},{}".format(*points["vessel"])], check=True)
    rows = list(csv.DictReader((tmp_path / "t.csv").open()))
    for frames in (scan, tmp_path / "scan.npy", str(tmp_path / "scan.npy")):
        chosen = {"L1": points["vessel"]}
        table = local.track(frames, chosen, spacing_mm=0.5, fps=20, horizon_s=0.2, start=1)
        assert list(table) == list(rows[0])
        for name, column in table.items():
            cells = [row[name] for row in rows]
            if column.dtype.kind == "U":
                assert column.tolist() == cells
            else:
                assert column == pytest.approx(list(map(float, cells)), abs=6e-4)


def test_a_lost_landmark_is_nan_and_names_are_as_given(scan, points):
    table = local.track([*scan[:3], 0 * scan[0]], points, spacing_mm=0.5)
    assert table["landmark"][:2].tolist() == ["vessel", "=other"]
    assert table["state"][-1] == "lost"
    assert np.isnan(table["x_mm"]).tolist() == [False] * 6 + [True] * 2
    assert table["frame"].dtype.kind == "i"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"spacing_mm": None}, "size of a pixel"),
        ({"fps": 0}, "fps"),
        ({"start": 99}, "no frame 99"),
        ({"landmarks_px": {}}, "either landmarks"),
        ({"frames": np.zeros((9, 9), "u1")}, "first axis must be time"),
        ({"frames": np.zeros((3, 256, 256))}, "uint8"),
    ],
)
def test_bad_arguments_are_named(scan, points, change, cause):
    with pytest.raises(InvalidInputError, match=cause):
        local.track(**{"frames": scan, "landmarks_px": points, "spacing_mm": 0.5} | change)


def test_a_closed_session_refuses_frames(scan):
    with Session(0.5) as session:
        pass
    with pytest.raises(PreconditionError, match="closed"):
        session.track(scan[0])


def test_it_imports_no_transport():
    code = "import sys, sonolock.local; sys.exit('grpc' in sys.modules or 'torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize("frame", [0, 2, 25])
def test_a_second_landmark_on_the_same_vessel_is_refused(shots, frame):
    with Session() as session:
        session.init_landmarks(shots[0].frame, {"a": shots[0].truth_px[0]})
        for shot in shots[:14]:
            session.track(shot.frame)
        again = shots[frame]
        with pytest.raises(InvalidInputError, match="same point as 'a'"):
            session.init_landmarks(again.frame, {"b": again.truth_px[0] + 1})
        session.init_landmarks(again.frame, {"a": again.truth_px[0], "b": again.truth_px[1]})
        assert session.info().landmarks == ("a", "b")


def test_a_double_click_in_one_call_adds_nothing(shots):
    with Session() as session:
        with pytest.raises(InvalidInputError, match="same point"):
            session.init_landmarks(shots[0].frame, dict.fromkeys("ab", shots[0].truth_px[0]))
        assert session.info().landmarks == ()


def test_a_lookalike_is_not_taken_for_the_same_point():
    shot = small_phantom(seed=3, landmarks=1).at(0)
    (x, y), pixels = shot.truth_px[0].round().astype(int), shot.frame.pixels.copy()
    pixels[y - 12 : y + 12, x + 12 : x + 36] = pixels[y - 12 : y + 12, x - 12 : x + 12]
    with Session(0.5) as session:
        session.init_landmarks(pixels, {"a": (x, y), "b": (x + 24, y)})
        assert session.info().landmarks == ("a", "b")


@pytest.mark.parametrize("limit_mb", [64, 8])
def test_sixteen_landmarks_on_their_own_1080p_frames_can_be_saved_and_restored(limit_mb):
    phantom = small_phantom(lambda t: (0, t, 0), size_px=(384, 216), landmarks=16, spread=0.55)
    geometry = Geometry((1920, 1080), (0.1, 0.1))

    def in_full_hd(shot):
        grey = cv2.resize(shot.frame.pixels, geometry.size_px, interpolation=cv2.INTER_CUBIC)
        frame = Frame(np.dstack([grey] * 3), geometry, shot.frame.captured_at_s)
        return replace(shot, frame=frame, truth_px=5 * shot.truth_px + 2)

    limits = {"max_message_bytes": limit_mb << 20}
    with ThreadServer(**limits) as server, Client(server.address) as remote:
        session = remote.session(purpose="offline")
        for number in range(16):
            shot = in_full_hd(phantom.at(number / 20))
            session.init_landmarks(shot.frame, {f"L{number}": tuple(shot.truth_px[number])})
        restored = remote.restore(session.snapshot())
        for number in range(16, 20):
            shot = in_full_hd(phantom.at(number / 20))
            result = restored.track(shot.frame)
    found = [(seen.state, seen.position_px) for seen in result.landmarks.values()]
    assert [state for state, _ in found] == [State.TRACKING] * 16
    assert 0.1 * np.abs([px for _, px in found] - shot.truth_px).max() < 1
