"""What the viewer works out for itself: a file's findings, a survey, and the duty cycle."""

import asyncio
import csv
import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from sonolock import local
from sonolock.core.frame import Geometry
from sonolock.core.plan import Move, PlanComparison
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.session.session import Session
from sonolock.viewer.commands import Load, Place, Remove, Save, SetScale, Zero
from sonolock.viewer.duty import expected_duty
from sonolock.viewer.files import FileReel
from sonolock.viewer.guidance import describe_guidance
from sonolock.viewer.history import History, Sample
from sonolock.viewer.layout import Part, layout_of
from sonolock.viewer.scene import Scale
from sonolock.viewer.survey import Scout
from tests.viewer.helpers import FPS, SPACING_MM, settled

engine = cache(Engine)


def reel_of(images, path):
    np.save(path, np.stack(images))
    return FileReel(path, Scale((SPACING_MM,), FPS), None, engine)


def place(reel, index, point_px, do="place"):
    command = Place(do=do, picture=0, x_px=point_px[0], y_px=point_px[1], name="a")
    reel.edit(command, index, settled(reel, index).still)


@pytest.mark.parametrize(
    ("reason", "spoil"),
    [
        (Hold.FROZEN_IMAGE, lambda images: images[89:90] * 30),
        (Hold.LOOPED_IMAGE, lambda images: images[50:80]),
        (Hold.SCENE_CHANGED, lambda images: [np.roll(one, 12, axis=1) for one in images[90:]]),
    ],
)
def test_a_file_shows_the_scenes_findings(breathing, tmp_path, reason, spoil):
    images = [frame.pixels for frame in breathing.frames]
    reel = reel_of(images[:90] + spoil(images), tmp_path / "clip.npy")
    place(reel, 0, breathing.points_px[0])
    settled(reel, 80)
    reel.edit(Zero(do="zero", duration_s=3), 80, None)
    assert reason in settled(reel, 115).result.reasons
    assert settled(reel, 88).result.reasons == (Hold.OFFLINE,)


def test_the_export_of_a_reseeded_landmark_is_that_of_track_from_each_seed(breathing, tmp_path):
    images = np.stack([frame.pixels for frame in breathing.frames[:30]])
    reel, path, expected_px = reel_of(images, tmp_path / "clip.npy"), tmp_path / "tracks.csv", {}
    first, other, _ = breathing.points_px
    # The last seed is earlier than the second, and so takes its place.
    for do, start, point_px in ("place", 2, first), ("reseed", 20, first), ("reseed", 9, other):
        place(reel, start, point_px, do)
        table = local.track(
            images, {"a": point_px}, spacing_mm=SPACING_MM, fps=FPS, start=start, engine=engine()
        )
        expected_px |= dict(zip(table["frame"], table["x_px"], strict=True))
    while not path.exists():
        reel.edit(Save("tracks", path), 9, None)
    with path.open() as file:
        exported_px = {
            int(one["frame"]): float(one["x_px"] or "nan") for one in csv.DictReader(file)
        }
    assert exported_px == pytest.approx(expected_px, abs=1e-3, nan_ok=True)
    assert [one.index for one in reel.scene(0).placed] == [2, 9]


def test_the_map_tells_liver_from_wall_and_text(breathing):
    parts = layout_of(breathing.frames)
    assert all(parts[round(y), round(x)] == Part.MOVING for x, y in breathing.points_px)
    assert parts[25, 160] == Part.STILL
    is_text = breathing.frames[0].pixels[:60, :45] > 150
    assert (parts[:60, :45][is_text] == Part.OVERLAY).mean() > 0.9
    assert (parts[80:160, 100:220] == Part.OVERLAY).mean() < 0.01
    assert Part.MOVING not in layout_of(breathing.frames[:1] * 30)


@pytest.mark.parametrize(
    ("shift_mm", "is_same_phase", "needs_move"),
    [(12, False, False), (25, False, True), (12, True, True), (1, True, False)],
)
def test_the_probe_is_not_sent_after_the_breath(shift_mm, is_same_phase, needs_move):
    offset = Move((0, shift_mm), (0,), (30, 40), 2 if is_same_phase else 20, 1)
    flipped = Geometry((200, 200), (0.5, 0.5), (0, 100), (1, 0, 0, -1))
    guidance = describe_guidance(PlanComparison(offset, is_same_phase), flipped)
    assert guidance["needs_move"] == needs_move
    assert guidance["is_matched"] == (is_same_phase and not needs_move)
    assert guidance["shift_mm"] == [0, -shift_mm]  # as the screen shows it
    assert guidance["planned_px"] == [60, 120 + 2 * shift_mm]


def test_live_suggestions_stay_on_their_vessels(breathing):
    async def scout_through(scout, frames):
        for frame in frames:
            points_px = scout.take(frame, needs_landmarks=True)
            await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        return points_px

    scout, frames = Scout(), breathing.frames
    assert not asyncio.run(scout_through(scout, frames[:60]))
    assert scout.watched_s == pytest.approx(5.9)
    followed_px = asyncio.run(scout_through(scout, frames[60:]))[1]
    seed = {"a": scout.survey.points_px[1]}
    table = local.track([f.pixels for f in frames], seed, spacing_mm=SPACING_MM, fps=FPS)
    assert math.dist(followed_px, (table["x_px"][-1], table["y_px"][-1])) < 2
    assert not scout.take(frames[0], needs_landmarks=False)  # The feeder has started again.
    assert scout.survey is None


@pytest.mark.parametrize("horizon_s", [0, 0.2])
def test_the_expected_duty_cycle_is_what_an_armed_session_gets(breathing, horizon_s):
    window, frames = Window((-9, -9), (9, 2)), breathing.frames
    settings = SessionSettings(Purpose.LIVE, 1 / FPS, horizon_s=horizon_s, window=window)
    session, history = Session(settings, lambda: LandmarkTracker(engine())), History()
    session.seed("a", frames[0], breathing.points_px[0])
    for index, frame in enumerate(frames):
        screening, now_s = session.screen(frame), frame.captured_at_s
        result = session.decide(screening, screening.observe(), now_s)
        history.add(Sample.of(now_s, result, None))
        if index == 50:
            reference = session.zero_here(3, now_s)
            session.arm(session.status.revision, now_s)
    armed_s, beam_on_s = session.duty_s
    duty = expected_duty(history, settings, window)
    assert 0.1 < duty.share == pytest.approx(beam_on_s / armed_s, abs=0.03)
    assert expected_duty(history, replace(settings, dwell_s=1), window).share < duty.share < 0.9

    split = [sample._replace(reasons=(Hold.TOO_FEW_AGREEING,)) for sample in history]
    assert expected_duty(split, settings, window).share == 0

    # The past is drawn against a new reference just as the session would have reported it.
    reported = list(history)
    history.refer_to(reference, settings, range(session.status.revision + 1))
    assert next(iter(history)).target
    for again, sample in list(zip(history, reported, strict=True))[51:]:
        assert again.target == sample.target


def test_rescaling_leaves_out_what_was_removed_from_a_plan(shots, tmp_path):
    with local.Session(engine=engine()) as session:
        session.init_landmarks(shots[0].frame, dict(zip("ab", shots[0].truth_px, strict=True)))
        session.track(shots[0].frame)
        session.zero_here()
        (plan := tmp_path / "plan").write_bytes(session.snapshot())
    np.save(path := tmp_path / "scan.npy", [shot.frame.pixels for shot in shots[:3]])
    reel = FileReel(path, Scale(), None, engine, plan)

    def after(command):
        reel.edit(command, 0, None)
        scene = settled(reel, 2)
        return tuple(scene.result.landmarks), bool(scene.status.reference)

    assert after(SetScale(do="scale", spacing_mm=(SPACING_MM,), fps=FPS)) == (("a", "b"), True)
    assert after(Remove(do="remove", name="a")) == (("b",), False)
    assert after(SetScale(do="scale", spacing_mm=None, fps=2 * FPS)) == (("b",), False)
    assert after(Load(plan)) == (("a", "b"), True)
