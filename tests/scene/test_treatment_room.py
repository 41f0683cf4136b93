"""What really happens to the picture in a treatment room, while the patient breathes on."""

import math
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sonolock.core.journal import EntryKind
from sonolock.core.observation import SeedWarning, State
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Calibration, Window
from sonolock.phantom.liver import ProbeMove
from tests.scene.room import EVENT, FPS, ZERO, breath, noisy, opened, pixels, shots, shown, treat

BREATHING = {Hold.OUT_OF_WINDOW, Hold.DWELL}


def with_calipers(number):
    image = pixels(number).copy()
    for side in (-6, 6):
        cv2.drawMarker(image, (shots()[0].truth_px[0] + (side, 0)).astype(int), 255, 0, 12)
    return image


def moving(**move):
    """Return a probe that makes a move within a second and a half of the event."""

    def probe(time_s):
        share = min(max((time_s - EVENT / FPS) / 1.5, 0), 1)
        return ProbeMove(**{k: v**share if k == "zoom" else v * share for k, v in move.items()})

    return probe


def worst_error_mm(run, some):
    """Return how far off a target was that came with no hold other than breathing's."""
    return max(
        math.dist(result.target.image_mm, breath(shot.frame.captured_at_s)[:2])
        for result, shot in zip(run.results, some, strict=True)
        if result.target and set(result.reasons) <= BREATHING
    )


@pytest.mark.parametrize(
    "change",
    [
        pixels,
        lambda n: cv2.convertScaleAbs(pixels(n), alpha=0.7),
        lambda n: noisy(pixels(n), 1.5),
        lambda n: pixels(n // 2 * 2),
    ],
    ids=["nothing", "gain", "noisy grabber", "every frame twice"],
)
def test_harmless_changes_cost_no_beam(change):
    run = treat(shown(change))
    assert run.reasons() <= BREATHING
    assert run.beam() >= FPS // 2


def test_a_breath_hold_is_not_a_freeze():
    def held(time_s):
        return breath(min(time_s, 6))

    run = treat(shots(held, grabber_noise=1.0))
    assert run.reasons() <= {Hold.DWELL}


def test_a_motion_platforms_sine_is_not_a_loop_even_at_a_low_rate():
    def sine(time_s):
        return 0.0, 4 * math.sin(2 * math.pi * time_s / 3), 0.0

    run = treat(shots(sine)[::3], zero=18, frame_period_s=0.25, max_age_s=1)
    assert run.reasons(start=19) <= BREATHING


@pytest.mark.parametrize("sigma", [0.5, 2.5])
def test_a_noisy_freeze_holds(sigma):
    run = treat(shown(lambda _: noisy(pixels(EVENT - 1), sigma)))
    assert run.beam() == 0
    assert Hold.FROZEN_IMAGE in run.results[-1].reasons
    assert "live imaging" in run.results[-1].detail


@pytest.mark.parametrize("span", [FPS, 6 * FPS])
def test_a_cine_loop_holds(span):
    run = treat(shown(lambda n: noisy(pixels(EVENT - span + (n - EVENT) % span), 0.5)))
    assert run.beam() == 0
    assert Hold.LOOPED_IMAGE in run.reasons()
    repeats = {Hold.LOOPED_IMAGE, Hold.FROZEN_IMAGE}
    assert all(repeats & set(one.reasons) for one in run.results[EVENT + FPS // 2 :])  # seams too


def test_frame_averaging_that_is_turned_up_holds():
    average = pixels(ZERO).astype(float)

    def averaged(number):
        average[:] += 0.1 * (pixels(number) - average)
        return average.round().astype(np.uint8)

    run = treat(shown(averaged, start=ZERO + 1))
    assert run.beam() == 0
    assert Hold.AVERAGED_IMAGE in run.reasons()


@pytest.mark.parametrize("move", [{"slide_mm": 5}, {"rock_deg": -5}, {"zoom": 1.07}], ids=str)
def test_a_slip_or_a_zoom_latches_before_the_target_is_3_mm_off(move):
    some = shots(probe=moving(**move))
    run = treat(some)
    assert worst_error_mm(run, some) < 3
    assert {Hold.SCENE_CHANGED, Hold.DISARMED} <= set(run.results[-1].reasons)
    assert run.results[-1]["L0"].state is not State.TRACKING
    assert "the scene changed" in [e.detail for e in run.journal if e.kind is EntryKind.LATCH]


def test_arming_again_does_not_accept_a_changed_scene_but_a_new_zero_does():
    run = treat(shots(probe=moving(slide_mm=5)))
    run.session.arm(run.session.status.revision, 10.0)
    after = shots(probe=lambda _: ProbeMove(slide_mm=5))
    assert Hold.SCENE_CHANGED in run.play(after[2 * FPS : 3 * FPS + 1], start_s=8.0).reasons
    run.zero_and_arm()
    assert Hold.AWAITING_MOTION in run.play(after[3 * FPS + 1 : 3 * FPS + 3], start_s=8.0).reasons
    assert run.play(after[3 * FPS + 3 : 9 * FPS + 2], start_s=8.0).beam_on


def test_a_tracked_probe_may_move():
    some, poses = shots(probe=moving(slide_mm=5)), []
    for shot, still in zip(some, shots(), strict=True):
        pose = np.eye(4)
        pose[:2, 3] = (still.truth_px[0] - shot.truth_px[0]) * 0.5
        poses.append(replace(shot, frame=replace(shot.frame, probe_to_room=pose)))
    window = Window((-3, -3, -math.inf), (3, 3, math.inf))
    run = treat(poses, calibration=Calibration(np.eye(4)), window=window)
    assert run.reasons() <= BREATHING
    assert run.beam()


def test_another_patient_holds_and_latches():
    run = treat(shown(lambda n: shots(seed=4)[n].frame.pixels))
    assert run.beam(EVENT + 1) == 0
    assert {Hold.SCENE_CHANGED, Hold.DISARMED} <= set(run.results[EVENT + FPS].reasons)


def test_a_probe_that_is_lifted_and_put_back_does_not_latch():
    run = treat(shots(lifts_s=((7.0, 8.0),)))
    assert Hold.TOO_FEW_TRACKING in run.reasons()
    assert run.results[9 * FPS + 2].beam_on


def test_calipers_on_the_vessel_never_count():
    run = treat(shown(with_calipers, start=0))
    assert run.beam(0) == 0
    assert run.results[-1]["L0"].warnings == (SeedWarning.ON_OVERLAY,)
    assert Hold.UNFIT_LANDMARK in run.results[-1].reasons


def test_a_point_on_the_wall_never_counts_but_spare_vessels_may():
    points_px = [*shots()[0].truth_px, (150, 22)]
    run = treat(shots(), points_px)
    assert run.beam(0) == 0
    assert run.results[-1]["L2"].warnings in ((SeedWarning.ON_WALL,), (SeedWarning.BARE_EDGE,))
    run = treat(shots(), points_px, quorum=2)
    assert run.beam()
    assert worst_error_mm(run, shots()) < 1


def test_a_shadowed_vessel_does_not_pass_to_its_twin():
    y, x = np.indices(pixels(0).shape)

    def with_twin(number):
        image, (column, row) = pixels(number), shots()[number].truth_px[0]
        is_twin = np.hypot(x - column + 18, y - row + 18) < 12
        image = np.where(is_twin, np.roll(image, (-18, -18), (0, 1)), image)
        is_shadowed = 0 <= number - EVENT < 2 * FPS
        return np.where(is_shadowed & (np.hypot(x - column, y - row) < 12), 90, image).astype("u1")

    some = shown(with_twin, start=0)
    run = treat(some, some[0].truth_px[:1])
    assert worst_error_mm(run, some) < 3
    assert run.results[-1]["L0"].position_px == pytest.approx(some[-1].truth_px[0], abs=2)


def test_a_wrong_lock_corrects_itself():
    some = shots(lookalikes=1)
    run = treat(some[: EVENT + 1], some[0].truth_px[:1])
    (track,) = run.session._trackers.keys.values()
    peaks = track._survey(some[EVENT].frame, track.history.position)
    others = [peak for peak in peaks if abs(peak.position - track.history.position) > 8]
    track.history.position = max(others, key=lambda peak: peak.score).position
    seen = run.play(some[EVENT + 1 : EVENT + FPS // 2])["L0"]
    assert seen.position_px == pytest.approx(some[EVENT + FPS // 2 - 1].truth_px[0], abs=2)


def test_arming_is_accepted_early_and_the_beam_waits_for_a_breath():
    run = treat(shots(), zero=1, latch_after_s=0.2)
    assert run.results[5].reasons == (Hold.AWAITING_MOTION,)
    assert run.results[3 * FPS + 2].beam_on


def test_a_phantom_that_does_not_move_needs_its_setting():
    def still(_):
        return 0.0, 0.0, 0.0

    waiting = treat(shots(still)[:EVENT], zero=1).results[-1]
    assert waiting.reasons == (Hold.AWAITING_MOTION,)
    assert "still_phantom" in waiting.detail
    assert treat(shots(still)[:EVENT], zero=1, still_phantom=True).results[-1].beam_on


@pytest.mark.parametrize(("seed", "is_found"), [(3, True), (4, False), (5, False)])
def test_a_snapshot_is_tracking_only_on_its_own_patient(seed, is_found):
    snapshot = treat(shots()[:EVENT]).session.snapshot()
    run = opened()
    run.session.restore(snapshot, 0.0)
    run.play(shots(seed=seed)[FPS : 4 * FPS])
    states = {seen.state for result in run.results for seen in result.landmarks.values()}
    assert (State.TRACKING in states) == is_found


def test_when_the_scene_learns_changes_no_result():
    run, eager = treat(shots()), opened()
    for number, point_px in enumerate(shots()[0].truth_px):
        eager.session.seed(f"L{number}", shots()[0].frame, tuple(point_px))
    for number, shot in enumerate(shots()):
        eager.play([shot])
        eager.session.learn()
        if number == ZERO:
            eager.zero_and_arm()
    assert eager.results == run.results


def test_results_carry_the_phase_and_the_velocity():
    results = treat(shots()).results
    rising = results[round(7.1 * FPS)]
    step_mm = np.subtract(breath(rising.captured_at_s), breath(rising.captured_at_s - 0.1))[:2]
    assert rising.velocity_mm_s == pytest.approx(10 * step_mm, rel=0.3)
    assert results[9 * FPS].breath_phase == pytest.approx(0.5, abs=0.1)
    assert results[0].breath_phase is None
