from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.observation import Observation, State
from sonolock.phantom.volume import VolumePhantom
from sonolock.volume import brisk
from sonolock.volume.features import Features
from sonolock.volume.library import Library
from sonolock.volume.refining import Refining
from sonolock.volume.tracker import TargetTracker
from sonolock.volume.voting import Matches, recognise, vote


def error_mm(seen, shot):
    assert seen.state is State.TRACKING
    return np.linalg.norm(seen.position_mm - shot.centre_mm)


def dice(seen, shot):
    ours, truth = (mask.to_full(shot.frame.pixels.shape) for mask in (seen.mask, shot.mask))
    return 2 * (ours & truth).sum() / (ours.sum() + truth.sum())


def turned(shot, degrees):
    """The same voxels, turned in space about the target."""
    turn = Rotation.from_rotvec([0, 0, degrees], degrees=True).as_matrix()
    origin_mm = tuple(shot.centre_mm - turn @ shot.centre_mm)
    geometry = replace(shot.frame.geometry, direction=tuple(turn.ravel()), origin_mm=origin_mm)
    return replace(shot.frame, geometry=geometry)


def test_position_shape_and_bound_on_another_day(library, treatment):
    tracker = TargetTracker(library)
    for shot in treatment:
        seen = tracker.track(shot.frame, with_mask=True)
        assert error_mm(seen, shot) < min(0.25, seen.error_bound_mm)
        assert seen.error_bound_mm < 0.6
        assert dice(seen, shot) > 0.95
        np.testing.assert_allclose(shot.frame.geometry.to_mm(seen.position_px), seen.position_mm)


def test_the_shape_follows_a_squeeze(library, treatment):
    shot = treatment[0]
    geometry = replace(shot.frame.geometry, spacing_mm=(1.0, 0.78, 0.9))
    seen = TargetTracker(library).track(replace(shot.frame, geometry=geometry), with_mask=True)
    assert dice(seen, shot) > 0.94


def test_the_paper_preset(paper_library, treatment):
    assert paper_library.classes.fast_threshold == 30
    assert len(paper_library.shapes.cubes) == len(paper_library.classes.points_mm)
    tracker = TargetTracker(paper_library)
    pairs = [(tracker.track(shot.frame, with_mask=True), shot) for shot in treatment]
    found = [pair for pair in pairs if pair[0].state is State.TRACKING]
    assert len(found) >= 8
    assert np.mean([error_mm(*pair) for pair in found]) < 2.05
    assert np.mean([dice(*pair) for pair in found]) > 0.75


@pytest.mark.parametrize("name", ["library", "paper_library"])
def test_replay_is_exact(request, name, treatment):
    first = request.getfixturevalue(name)
    trackers = TargetTracker(first), TargetTracker(Library.from_bytes(first.to_bytes()))
    for shot in treatment[:5]:
        # As from the wire: read-only. And in another memory order.
        pixels = np.asfortranarray(shot.frame.pixels)
        pixels.flags.writeable = False
        again = trackers[1].track(replace(shot.frame, pixels=pixels), with_mask=True)
        assert trackers[0].track(shot.frame) == replace(again, mask=None)


def test_a_lifted_probe_loses_the_target_and_it_is_found_at_once_elsewhere(
    library, treatment_settings
):
    settings = replace(treatment_settings, lifts_s=((0.5, 1.0),))
    phantom = VolumePhantom(settings, lambda time_s: (15 if time_s < 1 else -22, 0, 0))
    tracker = TargetTracker(library)
    for shot in phantom.play(1.5):
        seen = tracker.track(shot.frame, with_mask=True)
        assert seen == Observation(State.LOST) if shot.hidden else error_mm(seen, shot) < 0.3


def test_a_lookalike_never_stands_in_for_the_target(library, treatment_settings):
    shot = VolumePhantom(replace(treatment_settings, lookalike=True), lambda _: (10, 0, 0)).at(0)
    tracker = TargetTracker(library)
    assert error_mm(tracker.track(shot.frame), shot) < 0.3
    pixels = shot.frame.pixels.copy()
    pixels[:, :, 50:] = 0
    assert tracker.track(replace(shot.frame, pixels=pixels)).state is State.LOST


def test_two_equal_places_are_uncertain(library, treatment):
    frame = treatment[0].frame
    geometry = replace(frame.geometry, size_px=(96, 80, 144))
    seen = TargetTracker(library).track(Frame(np.tile(frame.pixels, (2, 1, 1)), geometry, 0))
    assert (seen.state, seen.error_bound_mm) == (State.UNCERTAIN, None)


def test_a_covered_target_is_not_tracked_by_its_surroundings(library, treatment):
    shot = treatment[0]
    pixels = shot.frame.pixels.copy()
    pixels[shot.mask.to_full(pixels.shape)] = 105
    assert TargetTracker(library).track(replace(shot.frame, pixels=pixels)).state != State.TRACKING


def test_a_target_that_leaves_the_volume_is_never_wrongly_tracked(library, treatment_settings):
    phantom = VolumePhantom(treatment_settings, lambda time_s: (0, 0, 20 * time_s))
    tracker, states = TargetTracker(library), []
    for shot in phantom.play(2.5):
        seen = tracker.track(shot.frame, with_mask=True)
        states.append(seen.state)
        assert seen.state is not State.TRACKING or error_mm(seen, shot) < 0.5
    assert states[:4] == [State.TRACKING] * 4
    assert states[-1] is State.LOST


def test_a_darker_scan_is_tracked_and_a_noisier_one_has_a_wider_bound(library, treatment):
    shot = treatment[0]
    noise = np.random.default_rng(0).normal(0, 30, shot.frame.pixels.shape)
    clean, dark, noisy = (
        TargetTracker(library).track(replace(shot.frame, pixels=pixels.astype(np.uint8)))
        for pixels in (
            shot.frame.pixels,
            0.5 * shot.frame.pixels,
            np.clip(shot.frame.pixels + noise, 1, 255) * (shot.frame.pixels > 0),
        )
    )
    assert error_mm(dark, shot) < 0.3
    assert noisy.error_bound_mm > 1.2 * clean.error_bound_mm


def test_a_rib_shadow_widens_the_bound(library, treatment_settings):
    shots = [VolumePhantom(replace(treatment_settings, rib_db=db)).at(1.1) for db in (0, 8)]
    clear, shadowed = (TargetTracker(library).track(shot.frame) for shot in shots)
    assert error_mm(shadowed, shots[1]) < shadowed.error_bound_mm
    assert shadowed.error_bound_mm > 1.2 * clear.error_bound_mm


def test_other_voxels_axes_and_origin_give_the_same_physical_position(library, treatment_settings):
    x, y, z = 85.5 / 71, 71.1 / 142, 63.9 / 43  # the same extent, so the same anatomy
    settings = replace(treatment_settings, spacing_mm=(x, y, z), size_px=(72, 143, 44))
    shot = VolumePhantom(settings).at(1)
    # Stored with x and z swapped and y reversed, and moved in space.
    shift_mm = np.array([-200.0, 50.0, 1000.0])
    origin_mm = tuple(shot.frame.geometry.to_mm([0, 142, 0]) + shift_mm)
    geometry = Geometry((44, 143, 72), (z, y, x), origin_mm, (0, 0, 1, 0, -1, 0, 1, 0, 0))
    seen = TargetTracker(library).track(Frame(shot.frame.pixels[:, ::-1].T, geometry, 0), True)
    assert np.linalg.norm(seen.position_mm - shift_mm - shot.centre_mm) < 0.35
    ours, truth = seen.mask.to_full(geometry.shape).T[:, ::-1], shot.mask.to_full((44, 143, 72))
    assert (ours ^ truth).sum() < 0.12 * truth.sum()


def test_features_learned_online_carry_the_target_where_the_library_fails(library, treatment):
    shot = treatment[0]
    # A library that knows only a dozen of its classes, and then none.
    prototypes = ~library.classes.prototypes
    prototypes[:12] = library.classes.prototypes[:12]
    poor = replace(library, classes=replace(library.classes, prototypes=prototypes))
    tracker = TargetTracker(poor)
    assert error_mm(tracker.track(shot.frame), shot) < 0.3
    prototypes[:12] = ~prototypes[:12]
    assert TargetTracker(poor).track(treatment[6].frame).state is not State.TRACKING
    assert error_mm(tracker.track(treatment[6].frame), treatment[6]) < 0.3


def test_a_turned_patient_is_found(library, treatment):
    assert error_mm(TargetTracker(library).track(turned(treatment[0], 20)), treatment[0]) < 0.3


def test_nothing_is_learned_from_a_doubtful_volume(library, treatment):
    frame = turned(treatment[0], 25)
    strict = Refining(library, replace(library.appearance, min_context=0.7))
    assert strict.locate(frame, None).state is State.UNCERTAIN
    assert len(strict.online) == 0
    usual = Refining(library, library.appearance)
    assert usual.locate(frame, None).state is State.TRACKING
    assert len(usual.online) > 0


def test_unknown_features_are_rejected(library):
    known = library.classes.prototypes
    unknown = brisk.pack(np.random.default_rng(0).integers(0, 2, (500, 198)))
    assert len(recognise(library.classes, Features(np.zeros((500, 3)), unknown)).found_mm) == 0
    matches = recognise(library.classes, Features(library.classes.points_mm, known))
    assert (matches.found_mm == matches.known_mm).all(axis=1).sum() > 0.9 * len(known)


def test_voting_finds_a_pose_among_fifty_times_as_many_wrong_votes():
    rng = np.random.default_rng(0)
    turn = Rotation.from_rotvec([0.1, 0.05, -0.1]).as_matrix()
    known_mm, found_mm = rng.uniform(-20, 20, (1530, 3)), rng.uniform(0, 160, (1530, 3))
    found_mm[:30] = known_mm[:30] @ turn.T + (50, 60, 70) + rng.normal(0, 0.5, (30, 3))
    pose = vote(Matches(found_mm, known_mm), 1)[0]
    np.testing.assert_allclose(pose.shift_mm, (50, 60, 70), atol=0.4)
    np.testing.assert_allclose(pose.linear, turn, atol=0.03)


@pytest.mark.parametrize("name", ["library", "paper_library"])
@pytest.mark.parametrize(
    ("size_px", "spacing_mm", "greys"),
    [
        ((60, 60, 60), 0.9, (0, 1)),
        ((60, 60, 60), 0.9, (200, 201)),
        ((60, 60, 60), 0.9, (0, 256)),
        ((1, 1, 1), 0.01, (1, 256)),
        ((50, 2, 50), 5.0, (1, 256)),
    ],
)
def test_volumes_without_anatomy_are_not_tracked(
    request, name, treatment, size_px, spacing_mm, greys
):
    tracker = TargetTracker(request.getfixturevalue(name))
    tracker.track(treatment[0].frame)
    pixels = np.random.default_rng(0).integers(*greys, size_px[::-1], np.uint8)
    seen = tracker.track(Frame(pixels, Geometry(size_px, (spacing_mm,) * 3), 0.25), with_mask=True)
    assert seen.state is not State.TRACKING


def test_a_2d_frame_is_refused(library):
    with pytest.raises(InvalidInputError, match="2D image"):
        TargetTracker(library).track(Frame(np.ones((9, 9), np.uint8), Geometry((9, 9), (1, 1)), 0))
