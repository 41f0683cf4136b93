"""The session with the real trackers."""

import math

import numpy as np
import pytest

from sonolock.core.errors import PreconditionError
from sonolock.core.result import HoldReason as Hold
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.session.session import Session
from sonolock.volume.build import build_library
from sonolock.volume.views import Example


def process(session, frame):
    screening = session.screen(frame)
    return session.decide(screening, screening.observe(), frame.captured_at_s)


def depth_mm(time_s):
    return 8 * math.sin(math.pi * time_s / 4) ** 4


def motion(time_s):
    return 0.0, depth_mm(time_s), 0.0


def test_re_seeding_at_inhale_on_an_old_frame_keeps_the_window():
    engine = Engine()
    free_slots = engine.free_slots
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=0.5, landmarks=3)
    shots = list(Phantom(settings, motion).play(8))
    session = Session(
        SessionSettings(Purpose.LIVE, window=Window((-3, -3), (3, 3))),
        lambda: LandmarkTracker(engine),
    )
    session.seed("vessel", shots[0].frame, tuple(shots[0].truth_px[0]))
    session.seed("witness", shots[0].frame, tuple(shots[0].truth_px[2]))
    results = []
    for number, shot in enumerate(shots):
        now_s = shot.frame.captured_at_s
        results.append(process(session, shot.frame))
        if number == 40:  # another vessel, on a frame from halfway through the breath
            session.seed("vessel", shots[25].frame, tuple(shots[25].truth_px[1]), now_s)
        if number == 2:
            session.zero_here(0.1, now_s)
        if number in (2, 50):
            session.arm(session.status.revision, now_s)
    for result in results[50:]:
        assert result.target.image_mm == pytest.approx((0, depth_mm(result.captured_at_s)), abs=1)
    assert results[10].reasons == (Hold.AWAITING_MOTION,)
    assert [results[number].beam_on for number in (10, 40, 80, 120)] == [False, False, True, False]
    session.close(8.0)
    assert engine.free_slots == free_slots


def test_a_3d_target_is_predicted_gated_and_restored_like_a_landmark():
    shots = list(VolumePhantom(VolumePhantomSettings(fps=4.0), motion).play(10))
    library, _ = build_library([Example(shots[0].frame, shots[0].mask)])
    window = Window((-4,) * 3, (4,) * 3)
    settings = SessionSettings(Purpose.LIVE, 0.25, max_age_s=0.5, horizon_s=0.25, window=window)
    session = Session(settings, None)
    session.set_target(library)
    with pytest.raises(PreconditionError, match="3D target"):
        session.seed("vessel", shots[0].frame, (5, 5))
    results = []
    for shot in shots:
        now_s = shot.frame.captured_at_s
        results.append(process(session, shot.frame))
        if now_s == 0:
            session.zero_here(0, now_s)
            session.arm(session.status.revision, now_s)
    assert results[32].beam_on
    assert Hold.OUT_OF_WINDOW in results[24].reasons
    later_mm = np.array([shot.centre_mm for shot in shots[1:]])
    ahead_mm = [result["target"].prediction.position_mm for result in results[:-1]]
    now_mm = [result["target"].position_mm for result in results[:-1]]
    assert np.abs(ahead_mm - later_mm).mean() < 0.7 * np.abs(now_mm - later_mm).mean()

    restored = Session(settings, None, epoch=2)
    restored.restore(session.snapshot(), 0.0)
    result = process(restored, shots[24].frame)
    assert result.target.image_mm == pytest.approx(results[24].target.image_mm, abs=0.7)
    assert Hold.DISARMED in result.reasons
