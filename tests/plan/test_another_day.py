"""A snapshot restored on another day: finding, measuring, and what the reference then means."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.core.observation import State
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Calibration, Purpose, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.local import Session
from sonolock.phantom.probe import ProbeMove
from sonolock.session import session as model
from sonolock.volume.build import Example, build_library
from sonolock.wire.results import decode_result, encode_result
from sonolock.wire.sessions import decode_snapshot, encode_snapshot, parse_snapshot
from tests.plan.days import Warp, phantom_day, plan, restore, retimed, volume_day

# The image's x is the room's Y, and its depth the room's -Z.
SAGITTAL = np.array([[0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
ROCKED = ProbeMove(slide_mm=-20, rock_deg=14)
engine, day = cache(Engine), cache(phantom_day)


@cache
def planned(seconds=10, **settings):
    frames, points_px, _ = day(0, 10)
    return plan(frames[: 10 * seconds], points_px, engine(), frame_period_s=0.1, **settings)[0]


def opened(snapshot):
    return decode_snapshot(parse_snapshot(snapshot))


def all_tracking(result):
    return all(seen.state is State.TRACKING for seen in result.landmarks.values())


def assert_near(move, shift_mm, rotation_deg):
    assert math.dist(move.shift_mm, shift_mm) < min(1, move.shift_bound_mm) < 3
    assert math.dist(move.rotation_deg, rotation_deg) < min(1, move.rotation_bound_deg)


def test_a_moved_probe_is_measured_at_end_exhale_with_new_speckle_and_plane():
    frames, _, rest_mm = day(1, 10, move=ROCKED, plane_mm=1.0)
    results = restore(planned(), frames, engine())
    assert all_tracking(results[10])
    shift_mm, rough, last = rest_mm - day(0, 10)[2], results[0].from_plan, results[-1].from_plan
    assert not rough.is_same_phase
    assert math.dist(rough.view_offset.shift_mm, shift_mm) < rough.view_offset.shift_bound_mm
    assert last.is_same_phase
    assert last.couch_shift is None
    assert_near(last.view_offset, shift_mm, [14])
    assert decode_result(encode_result(results[-1])).from_plan == last
    assert restore(planned(), frames[:12], engine()) == results[:12]


def test_a_new_depth_and_gain_find_the_landmarks_and_void_the_reference():
    frames, points_px, rest_mm = day(1, 10)
    warp = Warp(frames[0].geometry, rest_mm, (-12, -6), -12, gain=0.6, zoom=0.8)
    results = restore(planned(), map(warp, frames[:10]), engine())
    truth = restore(planned(), frames[:10], engine())[-1]
    assert all_tracking(results[-1])
    for name in points_px:
        true_mm = warp.point_mm(truth[name].position_mm)
        assert math.dist(results[-1][name].position_mm, true_mm) < 1
    assert all(Hold.NO_REFERENCE in result.reasons for result in results)


def test_another_patient_is_never_tracking():
    for result in restore(planned(), day(1, 4, seed=5)[0], engine()):
        assert result.from_plan is None
        assert all(seen.state is not State.TRACKING for seen in result.landmarks.values())


def beams(snapshot, frames, zero_at=None):
    """Restore a live session, and arm it whenever it is disarmed, as a careless operator would."""
    stored, window = opened(snapshot), Window((-6, -6), (6, 6))
    settings = replace(stored.settings, purpose=Purpose.LIVE, window=window)
    session, results = model.Session(settings, lambda: LandmarkTracker(engine())), []
    session.restore(stored, 0.0)
    for number, frame in enumerate(frames):
        if number == zero_at:
            session.zero_here(0, frame.captured_at_s)
        if not session.status.armed:
            session.arm(session.status.revision, frame.captured_at_s)
        screening = session.screen(frame)
        results.append(session.decide(screening, screening.observe(), frame.captured_at_s))
    session.close(frame.captured_at_s)
    return results


def test_the_plans_reference_gives_a_beam_only_in_the_plans_view():
    same = beams(planned(), day(1, 14)[0])
    assert Hold.VIEW_UNMATCHED in same[0].reasons
    assert any(result.beam_on for result in same)
    # In any one frame, this move along the breath looks like another point of the breath.
    frames, _, rest_mm = day(1, 14)
    moved = list(map(Warp(frames[0].geometry, rest_mm, (-2.4, -3.2)), frames))
    assert all(Hold.VIEW_UNMATCHED in result.reasons for result in beams(planned(), moved))
    assert any(result.beam_on for result in beams(planned(), moved, zero_at=40))


def test_a_plan_without_a_whole_breath_is_matched_by_its_body_wall():
    snapshot, frames = planned(2), day(0, 10)[0]
    assert opened(snapshot).view.rest is None
    assert Hold.VIEW_UNMATCHED not in restore(snapshot, frames[:40], engine())[-1].reasons
    moved = restore(snapshot, day(0, 4, move=ProbeMove(slide_mm=4))[0], engine())
    assert all(Hold.VIEW_UNMATCHED in result.reasons for result in moved)


def test_guidance_follows_a_probe_that_is_brought_to_the_plans_view():
    frames = day(1, 4, move=ROCKED)[0] + day(1, 20)[0][40:]
    results = restore(planned(), frames, engine())
    assert results[39].from_plan.view_offset.rotation_deg == pytest.approx([14], abs=2)
    assert results[55].from_plan.view_offset.rotation_deg == pytest.approx([0], abs=2)
    assert all_tracking(results[70])
    assert_near(results[-1].from_plan.view_offset, (0, 0), [0])
    assert Hold.VIEW_UNMATCHED not in results[-1].reasons


def test_a_snapshot_taken_while_setting_up_is_still_the_plan():
    frames = day(1, 10, move=ROCKED, plane_mm=1.0)[0]
    with Session.restore(planned(), engine=engine()) as session:
        for frame in frames[:8]:
            session.track(frame)
        again, first = opened(session.snapshot()), opened(planned())
        assert (again.reference, again.view.rest) == (first.reference, first.view.rest)
        assert np.array_equal(again.seeds[0].frame.pixels, first.seeds[0].frame.pixels)
        session.remove_landmark("L2")
        assert opened(session.snapshot()).reference is None


def test_the_couch_shift_is_of_the_anatomy_in_the_room_wherever_the_probe_is():
    def at(y_mm):
        pose = SAGITTAL.copy()
        pose[1, 3] = y_mm
        return pose

    frames, points_px, _ = day(0, 10)
    frames = [replace(frame, probe_to_room=at(0)) for frame in frames]
    calibration = Calibration(np.eye(4))
    snapshot, _ = plan(frames, points_px, engine(), frame_period_s=0.1, calibration=calibration)
    # The probe has slid 10 mm over the patient, but 14 mm in the room: the patient lies 4 mm on.
    frames = day(1, 10, move=ProbeMove(slide_mm=10))[0]
    last = restore(snapshot, [replace(f, probe_to_room=at(14)) for f in frames], engine())[-1]
    assert_near(last.from_plan.view_offset, (-10, 0), [0])
    assert_near(last.from_plan.couch_shift, (0, -4, 0), (0, 0, 0))
    assert Hold.VIEW_UNMATCHED not in last.reasons


def test_a_still_phantom_is_always_at_the_same_phase():
    frames, points_px, _ = day(0, 10)
    still, fixed = retimed([frames[0]] * 20, 10), Calibration(np.eye(4), SAGITTAL)
    snapshot, _ = plan(still, points_px, engine(), still_phantom=True, calibration=fixed)
    middle_mm = np.mean(list(opened(snapshot).view.points_mm.values()), axis=0)
    last = restore(snapshot, map(Warp(still[0].geometry, middle_mm, (7, 3), 8), still), engine())[
        -1
    ]
    assert_near(last.from_plan.view_offset, (7, 3), [8])
    # The image's normal is the room's -X, and the couch undoes the anatomy's move.
    assert_near(last.from_plan.couch_shift, (0, -7, 3), (8, 0, 0))


def test_volumes_give_six_degrees_of_freedom():
    shots = volume_day(0, 10)
    with Session(calibration=Calibration(np.eye(4), np.eye(4))) as session:
        session.init_target(build_library([Example(shots[0].frame, shots[0].mask)])[0])
        for shot in shots:
            session.track(shot.frame)
        snapshot = session.snapshot()
    shift_mm, turn_deg = np.array([-8, 4, 5]), np.array([6, -9, 10])
    shots = volume_day(2, 10, setup_mm=tuple(shift_mm), setup_deg=tuple(turn_deg))
    found = restore(snapshot, [shot.frame for shot in shots])[-1].from_plan
    assert_near(found.view_offset, shift_mm, turn_deg)
    assert_near(found.couch_shift, -shift_mm, -turn_deg)


def test_a_damaged_view_is_refused():
    message = encode_snapshot(opened(planned()))
    message.view.rest.inhale_mm[0] = math.nan
    with pytest.raises(InvalidInputError, match="view is damaged"):
        Session.restore(message.SerializeToString(), engine=engine())
