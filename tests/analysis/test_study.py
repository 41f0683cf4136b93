from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sonolock.analysis.breathing import find_breathing
from sonolock.analysis.motion import combine
from sonolock.analysis.study import study_tracks
from sonolock.analysis.tracks import Tracks, read_tracks
from sonolock.core.errors import InvalidInputError
from tests.analysis.traces import DIRECTION, lujan, tracks_of, true_range_mm, write_table

TIMES_S = np.arange(0, 60, 0.05)


def breathing_of(times_s, along_mm, **options):
    track = tracks_of(times_s, along_mm, **options).landmarks["L1"]
    return find_breathing(combine(times_s, [track]))


@given(
    period_s=st.floats(2, 8),
    depth_mm=st.floats(3, 30),
    fps=st.sampled_from([4, 10, 25]),
    power=st.sampled_from([2, 4, 6]),
    sign=st.sampled_from([-1, 1]),
    start=st.floats(0, 1),
)
def test_period_holds_for_any_breath_beside_a_heartbeat(
    period_s, depth_mm, fps, power, sign, start
):
    times_s = np.arange(0, 6 * period_s, 1 / fps)
    along_mm = sign * depth_mm * np.sin(np.pi * (times_s / period_s + start)) ** power
    found = breathing_of(times_s, along_mm + 0.3 * np.sin(7 * times_s)).columns()
    assert found["period_s"] == pytest.approx(period_s, rel=0.02)


def test_every_figure_of_a_known_motion():
    depths_mm = np.where(TIMES_S // 4 % 3 == 0, 14, 8)
    along_mm = lujan(TIMES_S, 4, depths_mm) + 3 * TIMES_S / 60
    study = study_tracks(tracks_of(TIMES_S, 0.8 * along_mm, 1.2 * along_mm))
    found, amplitudes_mm = study.columns(), np.resize([11, 8, 11], 14)
    assert (found["breaths"], found["available_percent"], study.notes()) == (14, 100, [])
    assert found["range_mm"] == pytest.approx(true_range_mm(along_mm), abs=0.1)
    assert found["amplitude_mm"] == pytest.approx(amplitudes_mm.mean(), abs=0.15)
    assert found["amplitude_sd_mm"] == pytest.approx(amplitudes_mm.std(ddof=1), abs=0.1)
    assert (found["drift_mm"], found["drift_mm_per_min"]) == pytest.approx((3, 3), abs=0.1)
    assert (found["drift_x_mm"], found["drift_y_mm"]) == pytest.approx(3 * DIRECTION, abs=0.1)
    assert (found["axis_x"], found["axis_y"]) == pytest.approx(DIRECTION, abs=0.01)
    true_mm = np.outer(along_mm - along_mm.mean(), DIRECTION)
    covered = np.abs(true_mm) <= (found["margin_x_mm"], found["margin_y_mm"])
    assert covered.mean(axis=0) == pytest.approx(0.95, abs=0.005)


def test_a_landmark_that_is_lost_at_inhale_does_not_change_the_range():
    along_mm = lujan(TIMES_S)
    deep_mm = np.where(along_mm < 6, 1.3 * along_mm, np.nan)
    found = study_tracks(tracks_of(TIMES_S, 0.7 * along_mm, deep_mm)).columns()
    assert found["range_mm"] == pytest.approx(true_range_mm(along_mm), abs=0.2)


def test_a_landmark_that_is_seen_only_at_exhale_is_not_taken_for_a_still_one():
    along_mm = lujan(TIMES_S)
    shy_mm = np.where(along_mm < 2, along_mm, np.nan)
    assert not study_tracks(tracks_of(TIMES_S, along_mm, shy_mm)).left_out


def test_only_landmarks_that_show_the_organ_enter_the_mean():
    along_mm = lujan(TIMES_S)
    glimpsed_mm = np.where(TIMES_S < 3, 9 * along_mm, np.nan)
    marks = dict(tracks_of(TIMES_S, along_mm, 0 * along_mm, glimpsed_mm, 0.5 * along_mm).landmarks)
    marks["L4"] = replace(marks["L4"], warned=TIMES_S > 1, warnings=("bare_edge",))
    study = study_tracks(Tracks(TIMES_S, marks))
    assert study.left_out.keys() == {"L2", "L3", "L4"}
    assert study.columns()["range_mm"] == pytest.approx(true_range_mm(along_mm), abs=0.1)
    with pytest.raises(InvalidInputError, match="L4 has the warning bare_edge"):
        study_tracks(Tracks(TIMES_S, {"L4": marks["L4"]}))


def test_a_passing_warning_costs_only_its_own_frames(tmp_path):
    lines = [f"{n / 10},{n % 9},0,{'on_overlay' * (n in (3, 4))}" for n in range(20)]
    (path := tmp_path / "a.csv").write_text("\n".join(["time_s,x_mm,y_mm,warnings", *lines]))
    assert np.flatnonzero(~study_tracks(read_tracks(path)).motion.seen).tolist() == [3, 4]


def test_frames_that_never_came_count_against_availability():
    times_s = TIMES_S[(TIMES_S < 20) | (TIMES_S >= 35)]
    study = study_tracks(tracks_of(times_s, lujan(times_s)))
    assert study.columns()["available_percent"] == pytest.approx(75)
    assert "no position in 25%" in study.notes()[0]


def test_gaps_and_holds_do_not_lengthen_the_period():
    along_mm = lujan(TIMES_S)
    along_mm[(TIMES_S > 13) & (TIMES_S < 15)] = np.nan
    along_mm[(TIMES_S > 28) & (TIMES_S < 40)] = 0
    breathing = breathing_of(TIMES_S, along_mm)
    assert breathing.columns()["period_s"] == pytest.approx(4, rel=0.005)
    assert "leave out 24 s" in breathing.notes()[0]


@pytest.mark.parametrize(
    ("times_s", "along_mm", "why"),
    [
        (np.arange(70) * 5.0, lujan(np.arange(70) * 5.0, 4.3), "5 s apart"),
        (np.arange(70) * 1.0, lujan(np.arange(70) * 1.0, 2.3), "1 s apart"),
        (TIMES_S, lujan(np.random.default_rng(1).uniform(0, 99, len(TIMES_S))), "frame rate"),
        (TIMES_S, 0.4 * np.sin(7 * TIMES_S), "no swing"),
        (TIMES_S, 2 * np.sin(7 * TIMES_S), "faster than any breath"),
        (TIMES_S[:150], lujan(TIMES_S[:150]), "too few whole breaths"),
    ],
)
def test_no_period_is_given_where_none_can_be_seen(times_s, along_mm, why):
    study = study_tracks(tracks_of(times_s, along_mm))
    assert study.columns().keys().isdisjoint({"period_s", "amplitude_mm"})
    assert why in " ".join(study.notes())


def test_drift_without_breaths_comes_with_its_error():
    times_s = np.arange(120) * 5.0
    found = breathing_of(times_s, lujan(times_s, 4.3) + times_s / 100).columns()
    assert abs(found["drift_mm"] - 5.95) < found["drift_error_mm"] < 3
    assert "drift_mm" not in breathing_of(TIMES_S[:150], lujan(TIMES_S[:150])).columns()


def test_windows_match_the_waveform():
    times_s = np.arange(0, 40, 0.01)
    along_mm = np.where(times_s < 36, lujan(times_s), np.nan)
    trials = study_tracks(tracks_of(times_s, along_mm, noise_mm=0)).windows

    def inside_percent(width_mm):
        return 90 * 2 / np.pi * np.arcsin((width_mm / 10) ** 0.25)

    trial = next(trial for trial in trials if trial.width_mm == 4)
    assert trial.ideal_duty_percent == pytest.approx(inside_percent(4), abs=0.5)
    assert trial.ideal_residual_mm == pytest.approx(true_range_mm(along_mm[along_mm <= 4]), abs=0.1)
    # The bound takes 0.5 mm from each side, and the dwell 0.2 s from each of ten stretches.
    assert trial.gate_duty_percent == pytest.approx(inside_percent(3) - 5, abs=0.5)
    assert trials[-1].ideal_duty_percent == pytest.approx(90)


def test_a_table_is_read_in_its_own_units_and_only_where_it_tracks(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Liver\n\nTime (ms);Landmark;State;x (cm);y (cm)\n"
        "50;a;Uncertain;9,5;9,5\n0;a;Tracking;1,5;2,5\n100;a;lost;;\n"
    )
    tracks = read_tracks(path)
    assert tracks.times_s == pytest.approx([0, 0.05, 0.1])
    assert tracks.landmarks["a"].seen.tolist() == [True, False, False]
    assert tracks.landmarks["a"].positions_mm[0] == pytest.approx([15, 25])


def test_a_row_of_units_does_not_turn_the_reader_to_pixels(tmp_path):
    (path := tmp_path / "a.csv").write_text("time_s,x_px,y_px,x_mm,y_mm\ns,-,-,mm,mm\n0,8,6,4,3\n")
    assert read_tracks(path).landmarks["L1"].positions_mm.tolist() == [[4, 3]]


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("_mm", "_px", "not mm"),
        ("_mm", "", "needs the columns"),
        ("0.10,", "0.00,", "line 3.*earlier row"),
        ("0.10,L1,tracking", "0.10,L1,good", "line 3.*'good'"),
    ],
)
def test_a_doubtful_table_is_refused(tmp_path, old, new, cause):
    path = write_table(tmp_path / "a.csv", seconds=1)
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InvalidInputError, match=cause):
        read_tracks(path)


def test_a_long_table_is_read_and_checked_across_its_pieces(tmp_path):
    path = write_table(tmp_path / "a.csv", seconds=2100)
    tracks = read_tracks(path)
    expected_mm = np.outer(lujan(np.arange(0, 2100, 0.1)), DIRECTION)
    assert np.abs(tracks.landmarks["L1"].positions_mm - expected_mm).max() < 1e-3
    text = path.read_text()
    path.write_text(text + "0.10,L1,tracking,1,2\n")
    with pytest.raises(InvalidInputError, match=r"line 21002.*earlier row at 0\.1 s"):
        read_tracks(path)
    path.write_text(text.replace("time_s", "time").replace("\n0.00,", "\n0 ms,"))
    with pytest.raises(InvalidInputError, match=r"line 10002.*units change"):
        read_tracks(path)
