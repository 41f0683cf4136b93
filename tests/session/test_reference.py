import math
from dataclasses import replace

import numpy as np
import pytest

from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Geometry
from sonolock.core.journal import EntryKind
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Calibration, Window
from sonolock.core.state import Reference
from tests.session.rig import GEOMETRY, Rig

INHALE_MM = 8.0


def moved_mm(result):
    return pytest.approx(result.target.image_mm, abs=0.1)


def test_zero_here_averages_the_stated_time():
    rig = Rig()
    rig.run(2, breath_mm=50)
    for n in range(100):
        rig.step(4 + 3 * math.sin(2 * math.pi * n / 40))
    assert rig.session.zero_here(4, rig.now_s).positions_mm["a"] == pytest.approx((20, 34), abs=0.1)


def test_zero_here_refuses_what_it_has_not_seen():
    rig = Rig("ab")
    for trouble in ("no frame", "too short", "hidden", "silent"):
        if trouble != "no frame":
            rig.patient.hidden = {"b"} if trouble == "hidden" else set()
            rig.run(0.5 if trouble == "too short" else 3)
        with pytest.raises(PreconditionError, match="zero"):
            rig.session.zero_here(2, rig.now_s + (trouble == "silent"))


@pytest.mark.parametrize("trouble", ["stamps", "bytes"])
def test_zero_here_takes_no_old_positions_while_frames_are_refused(trouble):
    rig = Rig()
    rig.run(3)
    for n in range(100):
        if trouble == "stamps":
            rig.step(INHALE_MM, offset_s=-1 - n)
        else:
            rig.now_s += 0.05
            rig.session.reject(Hold.BAD_FRAME, "", rig.now_s)
    with pytest.raises(PreconditionError, match="zero"):
        rig.session.zero_here(2, rig.now_s)


EDITS = {
    "re-seed": lambda rig: rig.seed("a", off_mm=(3, 4)),
    "re-seed twice": lambda rig: [rig.seed("a", off_mm=(x, 4)) for x in (9, 3)],
    "click again": lambda rig: rig.seed("a", off_mm=(0.6, 0.8)),
    "add": lambda rig: rig.seed("new", vessel="b", off_mm=(2, 2)),
}


@pytest.mark.parametrize(
    ("names", "edit"), [*(("abc", edit) for edit in EDITS), ("a", "click again"), ("a", "add")]
)
def test_an_edit_at_full_inhale_moves_neither_target_nor_window(names, edit):
    rig = Rig(names).gating()
    before = rig.breathe_to(INHALE_MM)
    EDITS[edit](rig)
    rig.arm()
    result = rig.run(1)
    assert before.target.image_mm == moved_mm(result)
    assert result.reasons == (Hold.OUT_OF_WINDOW,)
    assert moved_mm(rig.breathe_to(0)) == (0, 0)
    assert rig.run(0.5).beam_on
    assert len(rig.patient.tracks) == len(rig.session.status.landmarks)


def test_the_jump_of_a_re_seed_is_reported_until_armed():
    rig = Rig("ab").gating()
    rig.seed("a", off_mm=(3, 4))
    assert rig.run(0.2).jump_mm == pytest.approx(5)
    assert [e.detail[-7:] for e in rig.journal if e.kind is EntryKind.JUMP] == ["5.00 mm"]
    rig.arm()
    assert rig.step().jump_mm == 0


def test_a_removal_at_full_inhale_moves_neither_target_nor_window():
    rig = Rig("ab").gating()
    before = rig.breathe_to(INHALE_MM)
    rig.session.remove("b", rig.now_s)
    result = rig.step()
    assert before.target.image_mm == moved_mm(result)
    assert result.jump_mm == pytest.approx(0.8)
    assert moved_mm(rig.breathe_to(0)) == (0, 0)


def test_a_newcomer_can_take_over():
    rig = Rig().gating()
    rig.breathe_to(INHALE_MM)
    rig.seed("b")
    rig.breathe_to(0)
    rig.session.remove("a", rig.now_s)
    assert moved_mm(rig.step()) == (0, 0)


def test_a_stray_landmark_does_not_pass_its_error_to_its_new_point():
    rig = Rig("abc").gating()
    rig.patient.lead_astray("a", 9)
    rig.seed("a")
    rig.arm()
    result = rig.run(0.5)
    assert result.beam_on
    assert moved_mm(result) == (0, 0)


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_re_seeding_two_that_disagree_keeps_the_reference_of_the_true_one(order):
    rig = Rig("ab").gating()
    rig.patient.lead_astray("b", 8)
    for name in order:  # the server tracks frames between the points of one call
        rig.seed(name)
        rig.step()
    assert moved_mm(rig.run(0.5)) == (0, 0)


def test_re_seeding_the_only_landmark_while_it_is_lost_holds():
    rig = Rig().gating()
    reference = rig.session.status.reference
    rig.patient.hidden = {"a"}
    rig.breathe_to(INHALE_MM)
    rig.seed("a", vessel="b")
    rig.arm()
    assert rig.run(1).reasons == (Hold.NO_REFERENCE,)
    assert rig.session.status.reference == reference
    assert rig.session.snapshot().reference is None


@pytest.mark.parametrize("names", ["a", "ab"])
@pytest.mark.parametrize("stray_mm", [2, 14])
def test_a_stray_that_nothing_vouches_for_is_not_written_into_the_reference(names, stray_mm):
    rig = Rig(names).gating()
    reference = rig.session.status.reference
    rig.patient.hidden = {"b"}
    rig.patient.lead_astray("a", stray_mm)
    rig.seed("a")
    rig.arm()
    result = rig.run(1)
    assert (result.beam_on, result.target) == (False, None)
    assert (Hold.NO_REFERENCE in result.reasons) == (names == "a")
    rig.patient.hidden = set()
    if names == "a":
        rig.session.set_reference(reference, rig.now_s)
    assert moved_mm(rig.step()) == (0, 0)


def test_landmarks_that_come_to_lie_on_one_point_count_once():
    rig = Rig("abc", quorum=2).gating()
    rig.patient.hidden = {"c"}
    rig.patient.lead_astray("b", -40)
    assert Hold.TOO_FEW_TRACKING in rig.step().reasons


def test_a_reference_from_another_grid_is_refused():
    reference, rig = Rig().zero(), Rig("")
    rig.geometry = Geometry((128, 128), (1.03, 1.03))
    rig.seed("a")
    with pytest.raises(PreconditionError, match=r"of 1x1 mm, but .* of 1\.03x1\.03 mm"):
        rig.session.set_reference(reference, rig.now_s, confirm_grid=True)


def test_a_reference_that_was_loaded_before_the_first_frame_is_checked_then():
    reference, rig = Rig().zero(), Rig("")
    rig.session.set_reference(reference, rig.now_s)
    rig.geometry = Geometry((128, 128), (1.03, 1.03))
    rig.seed("a")
    assert (rig.step().target, Hold.NO_REFERENCE in rig.step().reasons) == (None, True)


def test_a_reference_without_a_grid_needs_its_user_to_confirm_it():
    reference, rig = replace(Rig().zero(), geometry=None), Rig()
    with pytest.raises(PreconditionError, match="confirm_grid"):
        rig.session.set_reference(reference, rig.now_s)
    rig.session.set_reference(reference, rig.now_s, confirm_grid=True)
    assert rig.session.status.reference.geometry == GEOMETRY
    assert moved_mm(rig.step()) == (0, 0)


def test_a_reference_is_loaded_on_another_day():
    reference = Rig("ab").zero()
    rig = Rig("")
    rig.patient.breath_mm = 5
    rig.session.set_reference(reference, rig.now_s)
    rig.seed("a")
    rig.seed("b")
    assert moved_mm(rig.step()) == (0, 5.5)


def test_an_exported_reference_leaves_out_a_landmark_placed_at_full_inhale():
    rig = Rig().gating()
    rig.breathe_to(INHALE_MM)
    rig.seed("b")
    rig.step()
    rig.session.set_reference(rig.session.status.reference, rig.now_s)
    assert moved_mm(rig.breathe_to(0)) == (0, 0)


def test_moving_the_reference_is_reported():
    rig = Rig().gating()
    rig.session.set_reference(Reference({"a": (20, 32)}, geometry=GEOMETRY), rig.now_s)
    assert rig.step().jump_mm == pytest.approx(2)


@pytest.mark.parametrize("in_room", [False, True])
def test_a_reference_of_another_frame_is_refused(in_room):
    rig = Rig()
    with pytest.raises(PreconditionError):
        rig.session.set_reference(Reference({"a": (1, 2, 3)}, in_room), rig.now_s)


def test_a_snapshot_restores_disarmed_under_a_new_epoch():
    first = Rig("ab").gating()
    snapshot = first.session.snapshot()
    rig = Rig("")
    rig.session = rig.open(snapshot.settings, epoch=8)
    rig.session.restore(snapshot, rig.now_s)
    result = rig.step(1)
    assert (result.epoch, result.sequence, result.reasons) == (8, 1, (Hold.DISARMED,))
    assert first.step(1).target.image_mm == moved_mm(result)


# A sagittal image: its x is the room's Y, its depth the room's -Z, and its normal -X.
SAGITTAL = np.array([[0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1.0]])
IN_ROOM = Window((-math.inf, -2, -3), (math.inf, 2, 2))


def shifted(*mm):
    pose = np.eye(4)
    pose[:3, 3] = mm
    return pose


def test_with_a_calibration_everything_is_also_in_the_room():
    calibration = Calibration(SAGITTAL, shifted(1, 2, 3))
    rig = Rig(calibration=calibration, window=IN_ROOM).gating()
    result = rig.step(2.2)
    assert result["a"].room_mm == pytest.approx((1, 22, -29.2))
    assert result.target.room_mm == pytest.approx((0, 0, -2.2))
    assert moved_mm(result) == (0, 2.2)
    assert result.plane_normal == (-1, 0, 0)
    assert result.beam_on
    assert not rig.step(-2.2).beam_on


def test_a_limit_on_the_unseen_axis_holds():
    rig = Rig(calibration=Calibration(SAGITTAL, np.eye(4)), window=Window((-3,) * 3, (3,) * 3))
    assert Hold.UNOBSERVED_AXIS in rig.step().reasons


@pytest.fixture
def posed():
    rig = Rig(calibration=Calibration(SAGITTAL), window=IN_ROOM)
    rig.pose = np.eye(4)
    return rig.gating()


def test_a_moving_probe_is_not_a_moving_target(posed):
    posed.pose = shifted(0, 0, 6)
    assert posed.step(6).beam_on
    assert posed.step(0).reasons == (Hold.OUT_OF_WINDOW,)


def test_prediction_follows_the_target_in_the_room(posed):
    posed.session.update(replace(posed.session.settings, horizon_s=0.2), posed.now_s)
    for n in range(200):
        posed.pose = shifted(0, 0, 5 * math.sin(n / 12))
        result = posed.step()
    assert result.predicted_target.room_mm[2] == pytest.approx(5 * math.sin(203 / 12), abs=0.3)


@pytest.mark.parametrize(
    ("pose", "age_s", "reason"),
    [
        (None, 0, Hold.POSE_MISSING),
        (np.zeros((4, 4)), 0, Hold.POSE_MISSING),
        (np.full((4, 4), np.nan), 0, Hold.POSE_MISSING),
        (np.eye(4), 0.2, Hold.POSE_STALE),
    ],
)
def test_a_missing_or_stale_pose_holds(posed, pose, age_s, reason):
    posed.pose = pose
    result = posed.step(pose_age_s=age_s)
    assert (result.reasons, result.target, result["a"].room_mm) == ((reason,), None, None)


def test_a_zoom_voids_the_calibration_until_another_is_given(posed):
    posed.geometry = Geometry((128, 128), (0.9, 0.9))
    posed.seed("a")
    moved = Calibration(SAGITTAL, shifted(1, 2, 3), max_pose_age_s=0.2)  # not the image's part
    posed.session.update(replace(posed.session.settings, calibration=moved), posed.now_s)
    assert Hold.CALIBRATION_VOID in posed.step().reasons
    assert posed.session.snapshot().settings.calibration is None
    settings = replace(posed.session.settings, calibration=Calibration(shifted(0, 1, 0) @ SAGITTAL))
    posed.session.update(settings, posed.now_s)
    assert posed.step().reasons == (Hold.DISARMED, Hold.NO_REFERENCE)
    posed.gating()
