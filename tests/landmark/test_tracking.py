"""The default tracker on the phantom, through the hardships that it must survive."""

from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError, NotFoundError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import State
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LIVE_SURVEY_PATCHES, LandmarkTracker
from sonolock.local import Session
from tests.landmark.following import follow, small_phantom


def with_pixels(shot, pixels):
    return replace(shot, frame=replace(shot.frame, pixels=np.clip(pixels, 0, 255).astype("u1")))


@pytest.mark.parametrize(
    "hardship",
    [
        {},
        {"lookalikes": 2},
        {"coughs_s": (2.0, 5.5), "lookalikes": 1},
        {"rib_db": 11.0},
        {"clutter_db": -8.0},
        {"out_of_plane_mm": 6.0},
        {"spacing_mm": 0.75, "size_px": (170, 150)},
    ],
    ids=str,
)
def test_hardships_do_not_move_the_lock(engine, hardship):
    outcome = follow(engine, small_phantom(seed=11, **hardship).play(8))
    assert outcome.tracking.mean() > 0.97
    assert outcome.errors_mm[outcome.tracking].mean() < 0.4
    assert outcome.errors_mm[outcome.tracking].max() < 1.5


@pytest.mark.parametrize("seed", [41, 43, 44])
def test_a_cough_does_not_hand_the_lock_to_a_lookalike(engine, seed):
    hardships = {"lookalikes": 1, "rib_db": 6.0, "clutter_db": -12.0, "coughs_s": (3, 10, 17)}
    outcome = follow(engine, small_phantom(seed=seed, size_px=(224, 192), **hardships).play(18))
    assert outcome.tracking.mean() > 0.9
    assert outcome.errors_mm[outcome.tracking].max() < 3


def test_a_change_of_gain_does_not_move_the_lock(engine):
    shots = list(small_phantom(seed=12).play(4))
    turned = [*shots[:30], *(with_pixels(s, 0.55 * s.frame.pixels + 60) for s in shots[30:])]
    plain, changed = follow(engine, shots), follow(engine, turned)
    assert changed.tracking.all()
    assert np.abs(changed.positions_mm - plain.positions_mm).max() < 0.1


@pytest.mark.parametrize("lookalikes", [0, 1])
def test_a_lifted_probe_is_noticed_at_once_and_the_landmarks_are_found_again(engine, lookalikes):
    phantom = small_phantom(seed=13, lifts_s=((2.0, 3.7),), lookalikes=lookalikes)
    outcome = follow(engine, phantom.play(6))
    assert not outcome.tracking[outcome.hidden].any()
    assert outcome.tracking[outcome.times_s >= 4.2].all()
    assert outcome.errors_mm[outcome.tracking].max() < 1


def test_a_hidden_landmark_is_not_swapped_for_its_lookalike(engine):
    shots = list(small_phantom(seed=14, landmarks=1, lookalikes=2).play(5))
    y, x = np.indices(shots[0].frame.pixels.shape)
    for number in range(30, 70):
        (column, row), pixels = shots[number].truth_px[0], shots[number].frame.pixels
        shade = np.clip(np.hypot(x - column, y - row) / 4 - 3.5, 0, 1)
        shots[number] = with_pixels(shots[number], pixels * shade + 100 * (1 - shade))
    outcome = follow(engine, shots)
    assert not outcome.tracking[31:69].any()
    assert outcome.tracking[79:].all()
    assert outcome.errors_mm[outcome.tracking].max() < 1.5


def test_an_unbroken_lock_is_kept_though_its_first_frame_appears_elsewhere(engine):
    scene = {"landmarks": 1, "out_of_plane_mm": 9.0, "lookalikes": 0}
    shots = list(small_phantom(seed=2, **scene).play(12))
    column, row = shots[0].truth_px[0].round().astype(int)
    twin = shots[0].frame.pixels[row - 22 : row + 22, column - 22 : column + 22]
    for number in range(20, len(shots)):
        pixels = shots[number].frame.pixels.copy()
        pixels[row - 22 : row + 22, column + 26 : column + 70] = twin
        shots[number] = with_pixels(shots[number], pixels)
    outcome = follow(engine, shots)
    assert outcome.tracking.mean() > 0.9
    assert outcome.errors_mm[outcome.tracking].max() < 2


def test_nothing_is_learned_while_a_landmark_is_hidden(engine, monkeypatch):
    times_s, update_filters = [], engine.update_filters

    def noting(request, rates):
        times_s.append(request.frame.captured_at_s)
        update_filters(request, rates)

    monkeypatch.setattr(engine, "update_filters", noting)
    follow(engine, small_phantom(seed=15, landmarks=1, lifts_s=((1.0, 9.0),)).play(3))
    assert 0 < max(times_s) < 1


def test_a_live_frames_surveys_keep_to_a_budget_and_the_rest_follow(engine, monkeypatch):
    phantom = small_phantom(lambda t: (0, 12 * (t > 0.06), 0), landmarks=12, spread=0.5)
    first, patches, search = phantom.at(0), [], engine.search
    with closing(LandmarkTracker(engine)) as tracker:
        for point_px in first.truth_px.tolist():
            tracker.add(first.frame, point_px)
        monkeypatch.setattr(engine, "search", lambda some: patches.extend(some) or search(some))
        counts = []
        for shot in list(phantom.play(1))[1:]:
            patches.clear()
            seen = tracker.update(Request(shot.frame, is_live=True))
            counts.append(len(patches))
    assert LIVE_SURVEY_PATCHES < max(counts) <= LIVE_SURVEY_PATCHES + 4 * 12
    assert sum(one.state is State.TRACKING for one in seen) >= 10


def test_frames_seconds_apart_are_each_a_detection(engine):
    jumps_mm = [(0, 0), (19, 4), (-18, -6), (3, 17), (-30, 5)]
    phantom = small_phantom(lambda t: (*jumps_mm[round(t / 5)], 0.1 * t / 5), seed=16, spread=0.25)
    outcome = follow(engine, map(phantom.at, range(0, 25, 5)))
    assert outcome.tracking[~outcome.hidden].all()
    assert outcome.errors_mm[outcome.tracking].max() < 0.6


def test_an_off_centre_point_keeps_its_offset(engine):
    shots = [
        replace(s, truth_px=s.truth_px + np.array([3.0, -2.0]))
        for s in small_phantom(seed=17).play(4)
    ]
    outcome = follow(engine, shots)
    assert outcome.tracking.all()
    assert outcome.errors_mm.mean() < 0.45


def test_pixels_need_not_be_square(engine):
    def squeezed(shot):
        frame = Frame(
            shot.frame.pixels[::2], Geometry((400, 175), (0.3, 0.6)), shot.frame.captured_at_s
        )
        return replace(shot, frame=frame, truth_px=shot.truth_px / (1, 2))

    phantom = small_phantom(seed=18, size_px=(400, 350), spacing_mm=0.3)
    assert follow(engine, map(squeezed, phantom.play(3))).errors_mm.mean() < 0.3


def test_the_bound_holds_and_grows_with_the_error(engine):
    easy, hard = (
        [follow(engine, small_phantom(seed=seed, fps=8, **scene).play(12)) for seed in (21, 22, 23)]
        for scene in ({"out_of_plane_mm": 0.5}, {"out_of_plane_mm": 9.0, "clutter_db": -8.0})
    )
    covered = np.concatenate([(o.errors_mm <= o.bounds_mm)[o.tracking] for o in easy + hard])
    assert covered.mean() > 0.9
    easy_mm, hard_mm = (np.nanmedian([o.bounds_mm for o in group]) for group in (easy, hard))
    assert easy_mm < 0.7
    assert hard_mm > 1.3 * easy_mm


@pytest.mark.parametrize("grey", [0, 128, 255])
def test_a_blank_frame_is_never_tracked_or_seeded(engine, grey):
    shots = list(small_phantom(seed=19).play(0.6))
    blank = [with_pixels(shot, np.full_like(shot.frame.pixels, grey)) for shot in shots]
    outcome = follow(engine, [shots[0], *blank[1:]])
    assert np.isnan(outcome.positions_mm).all()
    with pytest.raises(InvalidInputError, match="blank"):
        follow(engine, blank)


def test_the_papers_preset_follows_regular_breathing():
    outcome = follow(Engine(EngineSettings("paper")), small_phantom(landmarks=1).play(4))
    assert outcome.tracking.all()
    assert outcome.errors_mm.mean() < 0.5


def test_reseeding_moves_a_name_and_removing_frees_its_slot(engine):
    phantom, free = small_phantom(seed=20), engine.free_slots
    first, later = phantom.at(0), phantom.at(3)
    session = Session(engine=engine)
    for point_px in first.truth_px[:2].tolist():
        session.init_landmarks(first.frame, {"a": point_px})
    seen = session.track(later.frame)["a"]
    assert seen.state is State.TRACKING
    assert seen.position_px == pytest.approx(later.truth_px[1], abs=1.5)
    assert engine.free_slots == free - 1
    session.remove_landmark("a")
    assert engine.free_slots == free
    with pytest.raises(NotFoundError, match="no landmark is named 'a'"):
        session.remove_landmark("a")


@pytest.mark.parametrize("point_px", [(-1, 5), (5, 224), (float("nan"), 5)])
def test_a_point_outside_the_image_is_refused(engine, point_px):
    session = Session(engine=engine)
    with pytest.raises(InvalidInputError, match="outside the 256x224 image"):
        session.init_landmarks(small_phantom().at(0).frame, {"a": point_px})
    assert session.info().landmarks == ()
