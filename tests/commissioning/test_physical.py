"""A physical phantom against its log."""

import hashlib
import json
import re
from datetime import datetime

import numpy as np
import pytest

from sonolock.client import Calibration, Client
from sonolock.core.errors import InvalidInputError
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.qa.commissioning.physical import score_physical
from sonolock.qa.commissioning.rig import PROBE_TO_ROOM
from sonolock.qa.commissioning.settings import Protocol
from sonolock.qa.commissioning.traces import Trace
from sonolock.qa.commissioning.tracked import TrackedMotion
from sonolock.server.recording import Recording
from tests.commissioning.running import commission
from tests.serving import LocalServer

START_S = 3.337  # into the log


def irregular_mm(times_s):
    swell_mm = 5 * np.sin(1.5 * times_s) + 3 * np.sin(0.67 * times_s) + 2 * np.cos(2.3 * times_s)
    return np.transpose([swell_mm, 2.5 * np.sin(1.1 * times_s)])


def sine_mm(times_s):
    return np.multiply.outer(np.sin(1.5 * times_s), (8, 0))


def score(
    path=irregular_mm,
    gain=1,
    axes=None,
    log_start_s=None,
    spoil=lambda t: 0,
    log_s=40,
    start_s=START_S,
    came=lambda t: t >= 0,
    dropped=np.zeros_like,
):
    times_s, logged_s = np.arange(0, 25, 0.05), np.arange(0, log_s, 0.1)
    noise_mm = np.random.default_rng(0).normal(0, 0.1, (len(times_s), 2))
    measured_mm = 60 + np.multiply(gain, path(times_s + start_s)) + noise_mm
    measured_mm += np.transpose([spoil(times_s)])
    series = times_s, 0 * times_s, measured_mm, np.nan * measured_mm, dropped(times_s)
    tracked = TrackedMotion(None, 0, 0.05, ("x", "y"), *(rows[came(times_s)] for rows in series))
    log = Trace("log", logged_s, dict(zip("xy", path(logged_s).T, strict=True)))
    outcome, _ = score_physical(tracked, log, axes, log_start_s, Protocol())
    return outcome, " ".join(check.name for check in outcome.checks if check.passed is False)


@pytest.mark.parametrize("log_s", [40, 18])
def test_the_time_between_the_two_is_found(log_s):
    outcome, failed = score(log_s=log_s)
    assert not failed
    assert "fits 3.33" in " ".join(outcome.notes)


@pytest.mark.parametrize(
    ("fault", "check"),
    [
        ({"gain": (1.1, 1)}, "Scale error in x"),
        ({"gain": (1, -1)}, "Direction of y"),
        ({"gain": -1}, "Direction"),
        ({"axes": "y,x"}, "SD of the error"),
        ({"spoil": lambda t: 0.1 * t}, "Mean error in x"),
        ({"spoil": lambda t: np.where(t % 5 > 4, np.nan, 0)}, "Frames with a position"),
        ({"path": lambda t: 0.1 * sine_mm(t)}, "greatest travel"),
        ({"came": lambda t: (t < 8) | (t >= 18)}, "300 of 500 due at 20 Hz"),
        (
            {"came": lambda t: np.arange(len(t)) % 2 == 0, "dropped": lambda t: np.round(10 * t)},
            "250 of 499 due at 20 Hz",
        ),
    ],
)
def test_no_fault_is_fitted_away(fault, check):
    assert check in score(**fault)[1]


def test_a_sine_proves_its_direction_only_with_a_known_start():
    assert "Direction" in score(sine_mm)[1]
    outcome, failed = score(sine_mm, log_start_s=START_S + 0.08)
    assert not failed
    assert re.search(r"trail the stated start by (79|80|81) ms", " ".join(outcome.notes))
    assert "Direction" in score(sine_mm, gain=-1, log_start_s=START_S)[1]


@pytest.mark.parametrize(
    ("start_s", "step_s", "log_s"),
    [(3, 6, 26), (3, 25, 70), (8, 11, 25), (8, 20, 25), (-2, 10, 12)],
)
def test_one_step_proves_its_direction_wherever_it_comes(start_s, step_s, log_s):
    """The tracking starts `start_s` into the log, and lasts 25 s."""

    def step_mm(times_s):
        return np.multiply.outer(np.clip((times_s - step_s) / 0.5, 0, 1), (5, 0))

    outcome, failed = score(step_mm, log_s=log_s, start_s=start_s)
    assert not failed
    fitted_s = float(re.search(r"fits (\S+) s", " ".join(outcome.notes))[1])
    assert fitted_s == pytest.approx(start_s, abs=0.03)
    (direction,) = [check for check in outcome.checks if "Direction" in check.name]
    assert (direction.low, direction.value > 4) == (1.5, True)
    assert "Direction of x" in score(step_mm, gain=-1, log_s=log_s, start_s=start_s)[1]


def test_a_repeating_motion_is_scored_whole_so_that_a_drift_shows():
    outcome, failed = score(sine_mm, spoil=lambda t: 0.1 * t, log_s=30)
    assert "Mean error in x" in failed
    assert "25 s of the 25 s" in " ".join(outcome.notes)


def test_axes_can_be_reversed_still_or_skipped():
    assert not score(gain=(-1, 0), axes="-X, 0")[1]
    assert not score(gain=(1, 5), axes="x,skip")[1]


@pytest.mark.parametrize(
    "wrong", [{"axes": "x"}, {"axes": "x,z"}, {"axes": "skip,skip"}, {"log_start_s": 99}]
)
def test_options_that_fit_nothing_are_refused(wrong):
    with pytest.raises(InvalidInputError, match=r"--axes|hardly meets"):
        score(**wrong)


@pytest.fixture(scope="module")
def shots():
    settings = PhantomSettings(size_px=(224, 208), spacing_mm=0.5, fps=10, landmarks=1, spread=0.2)
    return list(Phantom(settings, lambda t: (*irregular_mm(t + START_S), 0)).play(12))


@pytest.fixture
def log(tmp_path):
    """The robot's y lies along the image, and its z is up."""
    times_s = np.arange(0, 20, 0.04)
    along_mm, down_mm = irregular_mm(times_s).T
    rows = np.transpose([times_s, 0 * times_s, along_mm, -down_mm])
    np.savetxt(tmp_path / "robot.txt", rows, "%.4f")
    return tmp_path / "robot.txt"


@pytest.mark.parametrize("in_room", [False, True])
def test_a_servers_recording_is_scored_without_a_server(in_room, shots, log, tmp_path):
    calibration = Calibration(np.eye(4), PROBE_TO_ROOM) if in_room else None
    settings = {"frame_period_s": 0.1, "horizon_s": 0.25, "calibration": calibration}
    with (
        LocalServer(record_dir=tmp_path / "recordings") as recorder,
        Client(recorder.address, timeout_s=60) as client,
        client.session(purpose="offline", **settings) as session,
    ):
        session.init_landmarks(shots[0].frame, {"rod": tuple(shots[0].truth_px[0])})
        for shot in shots:
            session.track(shot.frame)
            if in_room and shot is shots[0]:
                session.zero_here()
    (recording,) = (tmp_path / "recordings").glob("*.mcap")
    options = "--recording", recording, "--motion-log", log, *([] if in_room else ["--axes=y,-z"])
    commission(recorder, tmp_path, *options)
    report = json.loads((tmp_path / "qa.json").read_text())
    physical, margin = report["outcomes"]
    assert physical["passed"], physical["checks"]
    d98 = [check["value"] for check in margin["checks"] if "D98" in check["name"]]
    assert len(d98) == 3
    assert d98 == sorted(d98)
    assert report["recording"]["session"]["is_complete"]

    recording.write_bytes(data := recording.read_bytes()[: recording.stat().st_size * 3 // 4])
    assert "stops before" in commission(recorder, tmp_path, *options, out="cut.html").output
    page, header = (tmp_path / "cut.html").read_text("utf-8"), Recording(recording).header
    opened = datetime.fromtimestamp(header.opened_utc_s).isoformat(" ", "seconds")
    assert f"{session.id}, epoch {header.epoch}, opened {opened}" in page
    assert hashlib.sha256(data).hexdigest() in page
    assert "The recording ends early" in page


@pytest.mark.parametrize(("spacing_mm", "passes"), [(0.5, True), (0.56, False)])
def test_a_scanners_file_is_tracked_by_the_server(spacing_mm, passes, shots, log, tmp_path, server):
    np.save(tmp_path / "scan.npy", [shot.frame.pixels for shot in shots])
    scan = "--recording", tmp_path / "scan.npy", "--spacing", spacing_mm, "--fps", 10
    point = "--landmark", "{:.1f},{:.1f}".format(*shots[0].truth_px[0])
    done = commission(server, tmp_path, *scan, *point, "--motion-log", log, "--axes", "y,-z")
    assert ("PASS  Physical phantom" in done.output) == passes, done.output
    assert ("Scale error in x: +1" in done.output) != passes
    digest = hashlib.sha256((tmp_path / "scan.npy").read_bytes()).hexdigest()
    assert digest in (tmp_path / "qa.html").read_text("utf-8")
