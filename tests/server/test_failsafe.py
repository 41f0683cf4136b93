"""Each hazard starts from "beam on", goes through a real socket, and ends in its own hold."""

import signal
import time

import numpy as np
import pytest

from sonolock.client import Calibration, Client, Frame, Geometry, NotFoundError, State, Window
from sonolock.client import HoldReason as Why
from sonolock.landmark.engine import Engine
from sonolock.landmark.track import Track
from tests.server.rig import (
    Bare,
    Cable,
    beaming,
    feeding,
    holds,
    image,
    points,
    request,
    seeded,
    told,
    turn_on,
    until,
)
from tests.serving import LocalServer, ThreadServer, wait_for

BRIEF = {"frame_period_s": 0.3}  # "beam on" then lasts 0.9 s


def test_too_few_tracking(client):
    session = beaming(client)
    result = session.track(np.zeros_like(image()))
    assert holds(result, Why.TOO_FEW_TRACKING)
    assert result["a"].state is not State.TRACKING
    until(session, lambda result: result.beam_on)  # a moment of doubt recovers by itself


def test_too_few_agreeing(client):
    session = beaming(client, agreement_mm=1.5)
    pixels, (x, y) = image().copy(), np.round(points()["a"]).astype(int)
    other_x, other_y = points()["b"]
    rows, columns = np.indices(pixels.shape)
    nearer_a = np.hypot(columns - x, rows - y) < np.hypot(columns - other_x, rows - other_y)
    pixels[nearer_a] = np.roll(pixels, 6, axis=1)[nearer_a]
    results = [session.track(pixels) for _ in range(3)]
    assert not any(result.beam_on for result in results)
    assert holds(results[-1], Why.TOO_FEW_AGREEING)


def test_a_long_loss_latches(client):
    session = beaming(client, latch_after_s=0.05)
    wait_for(lambda: Why.DISARMED in session.track(np.zeros_like(image())).reasons)
    assert holds(until(session, lambda result: result.target), Why.DISARMED)


def test_stale_frame(client):
    session = beaming(client, frame_period_s=0.3, max_age_s=0.5)
    captured_at_s = time.monotonic()
    time.sleep(0.6)
    session.submit(image(), captured_at_s=captured_at_s)
    wait_for(lambda: session.latest.captured_at_s == captured_at_s)
    assert holds(session.latest, Why.STALE_FRAME)
    assert session.latest.age_s > 0.5


def test_a_frame_delayed_on_its_way_is_stale_for_watchers_too(server, client):
    with Cable(server.address) as cable, Client(cable.address) as feeder:
        session = beaming(feeder, frame_period_s=0.4, max_age_s=0.6)
        until(session, lambda result: result.beam_on and result.sequence > 8)
        watcher = client.attach(session.id).watch(backlog=100)
        cable.flowing.clear()
        captured_at_s = time.monotonic()
        session.submit(image(), captured_at_s=captured_at_s)
        time.sleep(0.8)
        cable.flowing.set()
        answer = next(result for result, _ in watcher if result.captured_at_s == captured_at_s)
        assert holds(answer, Why.STALE_FRAME)


def test_silence_is_told_without_a_frame(client):
    session = beaming(client, **BRIEF)
    received = session.info().frames_received
    result = told(session.watch(), Why.SILENCE)
    assert result.captured_at_s is None
    assert session.info().frames_received == received
    wait_for(lambda: holds(session.latest, Why.SILENCE))


def test_frozen_image(client):
    session, pixels = beaming(client, frozen_after_s=0.1), image()
    assert wait_for(lambda: holds(session.track(pixels), Why.FROZEN_IMAGE))
    until(session, lambda result: result.beam_on)


@pytest.mark.parametrize(
    ("shift_s", "reason"), [(-1000, Why.TIME_WENT_BACK), (1000, Why.TIME_LEAPT_AHEAD)]
)
def test_one_bad_timestamp_holds_and_poisons_nothing(server, client, shift_s, reason):
    session = seeded(client)
    with Bare(server.address, session.id) as bare:
        bare.turn_on(session)
        message = request()
        message.frame.captured_at_s += shift_s
        message.sent_at_s += shift_s
        assert holds(bare.track(message), reason)
        assert bare.track().beam_on


def test_a_capture_time_from_another_clock_holds(client):
    session = beaming(client)
    for _ in range(8):  # however consistent they are, their age is unknown
        result = session.track(image(), captured_at_s=time.time())
        assert holds(result, Why.TIME_LEAPT_AHEAD)
    assert "monotonic" in result.detail


@pytest.mark.parametrize(("rows", "spacing_mm"), [(200, 0.5), (224, 0.51)])
def test_a_change_of_size_or_spacing_voids_the_landmarks(client, rows, spacing_mm):
    session = beaming(client)
    frame = Frame(image()[:rows], Geometry((256, rows), (spacing_mm,) * 2), time.monotonic())
    assert holds(session.track(frame), Why.GEOMETRY_CHANGED, Why.DISARMED)
    session.arm(session.info().revision)
    result = session.track(image())
    assert holds(result, Why.GEOMETRY_CHANGED)
    assert result["a"].position_px is None


def test_a_missing_or_stale_pose_holds(client):
    window = Window((-5, -5, -np.inf), (5, 5, np.inf))
    session = seeded(client, calibration=Calibration(np.eye(4)), window=window)
    pose = np.eye(4)
    pose[:3, 3] = 100, 0, 7
    seen = session.track(image(), probe_to_room=pose)["a"]
    assert seen.room_mm == pytest.approx((seen.position_mm[0] + 100, seen.position_mm[1], 7))
    session.arm(session.zero_here().revision)
    assert session.track(image(), probe_to_room=pose).beam_on
    assert holds(session.track(image()), Why.POSE_MISSING)
    assert holds(session.track(image(), probe_to_room=pose, pose_age_s=1), Why.POSE_STALE)


def test_a_bad_frame_is_a_result_and_the_stream_goes_on(server, client):
    session = seeded(client)
    with Bare(server.address, session.id) as bare:
        bare.turn_on(session)
        short, undated = request(), request()
        short.frame.pixels = b"abc"
        undated.ClearField("sent_at_s")
        for message, cause in ((short, "57344 bytes"), (undated, "sent_at_s")):
            result = bare.track(message)
            assert holds(result, Why.BAD_FRAME)
            assert cause in result.detail
        assert "not a TrackFrameRequest" in next(bare.send(b"\xff\xff")).result.detail
        assert bare.track().beam_on
    assert session.info().frames_rejected == 3


@pytest.mark.parametrize(("owner", "method"), [(Track, "_steadied"), (Engine, "search")])
def test_a_tracker_exception_holds_and_latches(monkeypatch, caplog, owner, method):
    with ThreadServer() as server, Client(server.address) as client:
        session = beaming(client)
        with monkeypatch.context() as patch:
            patch.setattr(owner, method, lambda *_: 1 / 0)
            for _ in range(2):
                assert holds(session.track(image()), Why.TRACKER_FAULT, Why.DISARMED)
        assert caplog.text.count("ZeroDivisionError") == 1
        assert holds(session.track(image()), Why.DISARMED)
        turn_on(session)


def test_shutdown_is_told_to_feeder_and_watchers():
    with LocalServer() as server, Client(server.address) as client:
        session = beaming(client)
        watcher = session.watch()
        server.process.terminate()
        assert holds(list(watcher)[-1].result, Why.SHUTDOWN)
        wait_for(lambda: holds(session.latest, Why.SHUTDOWN))
        assert server.process.wait(30) == 0


def test_the_sdk_holds_when_the_server_is_frozen_or_killed():
    with LocalServer() as server, Client(server.address, timeout_s=30) as client:
        session = beaming(client, **BRIEF)
        watcher = session.watch()
        with feeding(session):
            wait_for(lambda: watcher.next().result.beam_on)
            server.process.send_signal(signal.SIGSTOP)
            told(watcher, Why.EXPIRED)
            wait_for(lambda: holds(session.latest, Why.EXPIRED))
            server.process.send_signal(signal.SIGCONT)
            wait_for(lambda: watcher.latest.beam_on and session.latest.beam_on)
        server.process.kill()
        told(watcher, Why.DISCONNECTED)
        result = session.track(image())
        assert holds(result, Why.DISCONNECTED)
        assert result["a"].state is State.LOST


def test_the_sdk_holds_when_cut_off_and_old_answers_never_turn_the_beam_on(server, client):
    session = beaming(client, **BRIEF)
    with Cable(server.address) as cable, Client(cable.address) as remote:
        watcher = remote.attach(session.id).watch(backlog=100)
        wait_for(lambda: session.track(image()) and watcher.next().result.beam_on)
        cable.flowing.clear()
        delayed = until(session, lambda result: result.beam_on)
        wait_for(lambda: holds(session.latest, Why.SILENCE))
        assert not watcher.latest.beam_on
        cable.flowing.set()
        late = next(result for result, _ in watcher if result.sequence == delayed.sequence)
        assert holds(late, Why.EXPIRED)


def test_track_returns_before_the_last_beam_on_is_long_expired(server):
    with Cable(server.address) as cable, Client(cable.address) as client:
        session = beaming(client, **BRIEF)
        cable.flowing.clear()
        result = session.track(image())  # max_age_s alone would wait until the keepalive fails
        assert holds(result, Why.EXPIRED)
        assert result["a"].position_mm is None
        cable.flowing.set()


@pytest.mark.parametrize("server_notices", [True, False])
def test_a_reconnection_keeps_the_landmarks_and_latches(server, server_notices):
    with Cable(server.address) as cable, Client(cable.address) as client:
        session = beaming(client)
        watcher = session.watch()
        cable.snap(server_notices)
        wait_for(lambda: holds(session.latest, Why.DISCONNECTED))
        result = wait_for(lambda: (r := session.track(image()))["a"].position_mm and r)
        assert result.reasons == (Why.DISARMED,)
        turn_on(session)
        wait_for(lambda: watcher.latest.beam_on)


def test_a_session_that_is_gone_raises_and_holds(client):
    session = beaming(client)
    client.attach(session.id).end()
    wait_for(lambda: holds(session.latest, Why.SHUTDOWN, Why.DISCONNECTED))
    with pytest.raises(NotFoundError, match="restore its snapshot"):
        session.track(image())
    assert not session.latest.beam_on


def test_an_offline_session_never_allows_the_beam(client):
    session = seeded(client, purpose="offline")
    session.track(image())
    session.arm(session.zero_here().revision)
    assert session.track(image()).reasons == (Why.OFFLINE,)
