import time

import grpc
import numpy as np
import pytest
from google.rpc import error_details_pb2
from grpc_status import rpc_status

from sonolock.client import (
    Client,
    Frame,
    Geometry,
    InvalidInputError,
    LimitError,
    NotFoundError,
    PreconditionError,
    Subject,
    Window,
)
from sonolock.client import HoldReason as Why
from sonolock.server import calls
from sonolock.v1 import tracking_pb2 as pb
from tests.server.rig import (
    Bare,
    beaming,
    holds,
    image,
    points,
    request,
    seeded,
    shots,
    told,
    turn_on,
)
from tests.serving import ThreadServer, scrape, wait_for


def test_an_offline_session_drops_nothing_from_a_client_that_does_not_wait(server, client):
    session = seeded(client, purpose="offline")
    with Bare(server.address, session.id) as bare:
        requests = [request(frame_id) for frame_id in range(1, 41)]
        responses = bare.stub.TrackFrame(iter(requests), metadata=bare.metadata)
        assert [response.frame_id for response in responses] == list(range(1, 41))


def test_the_newest_frame_wins_and_every_frame_is_counted(server, client):
    before, session = scrape(server), seeded(client)
    with Bare(server.address, session.id) as bare:
        requests = [request(frame_id) for frame_id in range(1, 201)]
        requests[0].skipped = 5
        requests[-1].frame.pixels = b""
        responses = list(bare.stub.TrackFrame(iter(requests), metadata=bare.metadata))
    assert responses[-1].frame_id == 200
    info = session.info()
    assert (info.frames_received, info.frames_rejected) == (205, 1)
    assert info.frames_tracked == len(responses) - 1
    assert responses[-1].result.dropped == info.frames_dropped == 205 - len(responses) > 5
    added = {series: value - before.get(series, 0) for series, value in scrape(server).items()}
    assert added["sonolock_frames_received_total"] == 205
    for outcome in ("tracked", "dropped", "rejected"):
        series = f'sonolock_frames_total{{outcome="{outcome}"}}'
        assert added[series] == getattr(info, f"frames_{outcome}")


def test_an_operator_that_does_not_feed_can_edit_and_every_edit_disarms(server, client):
    session = beaming(client)
    with Client(server.address) as other:
        assert session.id in [info.id for info in other.sessions()]
        operator = other.attach(session.id, 0.5)
        watcher, (x_px, y_px) = operator.watch(frames=True), points()["b"]
        for edit in (
            lambda: operator.init_landmark("b", shots()[0].frame.pixels, x_px=x_px, y_px=y_px),
            lambda: operator.update(agreement_mm=4),
            lambda: operator.set_reference(operator.info().reference),
            lambda: operator.remove_landmark("b"),
            operator.disarm,
        ):
            reviewed = operator.info().revision
            edit()
            while told(watcher, Why.DISARMED).revision <= reviewed:
                pass
            with pytest.raises(PreconditionError, match="revision"):
                operator.arm(reviewed)
            turn_on(session)
    info = session.info()  # the operator's leaving does not end the session
    assert (info.landmarks, info.settings.agreement_mm, info.settings.dwell_s) == (("a",), 4, 0)
    assert session.update(window=None).settings.window is None


def test_watchers_get_frames_only_on_request(client):
    session = client.session(0.2, frame_period_s=4, max_age_s=10)
    plain, full = session.watch(), session.watch(frames=True)
    pixels = np.random.default_rng(0).integers(0, 256, (1080, 1920, 3), np.uint8)
    sequence = session.track(pixels).sequence
    assert next(frame for result, frame in plain if result.sequence == sequence) is None
    frame = next(frame for result, frame in full if result.sequence == sequence)
    assert np.array_equal(frame.pixels, pixels)


def test_a_session_has_one_feeder_and_another_can_take_over_once_it_has_left(server, client):
    session = beaming(client)
    successor = client.attach(session.id, 0.5)
    with pytest.raises(PreconditionError, match="has a feeder"):
        successor.track(image())
    assert session.track(image()).beam_on
    session.detach()
    wait_for(lambda: not successor.info().has_feeder)
    assert successor.track(image()).reasons == (Why.DISARMED,)
    turn_on(successor)
    successor.end()


def test_a_snapshot_restores_on_another_server_disarmed_with_the_same_reference(client):
    session = beaming(client)
    before = session.info()
    with ThreadServer() as other, Client(other.address) as second:
        restored = second.restore(session.snapshot(), session_id=session.id)
        after = restored.info()
        assert (after.reference, after.settings) == (before.reference, before.settings)
        assert after.epoch != before.epoch
        assert restored.track(image()).reasons == (Why.DISARMED,)
        turn_on(restored)
        stale = restored.end().revision  # the next one takes its id, and makes the same edits
        again = second.restore(session.snapshot(), session_id=session.id)
        for revision in (after.revision, stale):
            with pytest.raises(PreconditionError, match="revision"):
                again.arm(revision)
        with pytest.raises(InvalidInputError, match="version"):
            second.restore(pb.Snapshot(version=3).SerializeToString())
        with pytest.raises(InvalidInputError, match="damaged"):
            second.restore(session.snapshot()[:-9])


def test_a_snapshot_loads_into_a_session_that_is_being_fed(client):
    planned, session = beaming(client), beaming(client, agreement_mm=5)
    snapshot, before = planned.snapshot(), session.info()
    with pytest.raises(PreconditionError, match="remove the session's landmarks"):
        session.load_snapshot(snapshot)
    assert session.info().armed
    for name in before.landmarks:
        session.remove_landmark(name)
    with pytest.raises(InvalidInputError, match="nothing to track"):
        session.load_snapshot(session.snapshot())
    after = session.load_snapshot(snapshot)
    assert (after.epoch, after.settings, after.armed) == (before.epoch, before.settings, False)
    assert (after.landmarks, after.reference) == (before.landmarks, planned.info().reference)
    assert session.track(image()).from_plan
    turn_on(session)


def test_a_session_says_what_disarmed_it_and_what_has_changed_since(client):
    session = beaming(client)
    assert not session.info().changes
    session.update(window=Window((-9, -9), (9, 9)))
    first, second = session.zero_here().changes
    assert (first.subject, first.what) == (Subject.WINDOW, "set the window")
    assert (second.subject, second.what) == (Subject.REFERENCE, "zeroed over 0 s")
    assert first.author == session.info().opened_by
    for _ in range(40):
        info = session.disarm()
    assert (info.changes[0], len(info.changes)) == (first, 32)
    assert info.changes[-1].revision == info.revision

    session.arm(session.update(frame_period_s=0.01, latch_after_s=0.01).revision)
    session.track(image())
    latch = wait_for(lambda: session.info().changes)[0]
    assert (latch.what, latch.author) == ("a fault lasted 0.01 s", "")
    assert Why.SILENCE in latch.reasons


def test_a_lease_frees_a_dead_clients_session_and_keeps_a_live_ones():
    with ThreadServer(max_total_landmarks=4) as server, Client(server.address) as client:
        kept, dead = seeded(client, lease_s=1.5), seeded(client, lease_s=1.5)
        watcher = dead.watch()
        dead.detach()
        with pytest.raises(LimitError, match="max_total_landmarks"):
            seeded(client)
        assert "lease" in told(watcher, Why.SHUTDOWN).detail
        time.sleep(0.3)
        assert kept.info().landmarks == ("a", "b")
        assert seeded(client).info().landmarks == ("a", "b")


def test_limits_are_stated_and_refused():
    limits = {"max_sessions": 1, "max_landmarks": 2, "max_streams": 1, "max_lease_s": 100}
    limits |= {"max_frame_pixels": 60_000, "max_volume_voxels": 999, "max_library_bytes": 9}
    limits |= {"max_message_bytes": 2 << 20}
    with ThreadServer(**limits) as server, Client(server.address) as client:
        assert vars(client.info().limits).items() >= limits.items()
        session = beaming(client)
        for name, attempt in {
            "max_sessions": client.session,
            "max_lease_s": lambda: client.session(lease_s=101),
            "max_landmarks": lambda: session.init_landmark("c", image(), x_px=99, y_px=99),
            "max_frame_pixels": lambda: session.init_landmarks(np.ones((300, 300), "u1"), points()),
            "max_library_bytes": lambda: session.init_target(bytes(10)),
            "max_streams": lambda: (session.watch(), session.watch()),
        }.items():
            with pytest.raises(LimitError, match=name):
                attempt()
        with Bare(server.address, session.id) as bare:
            for library, cause in (
                (bytes(10), "max_library_bytes"),
                (bytes(3 << 20), "larger than"),
            ):
                pieces = iter([pb.InitTargetRequest(library=library)])
                with pytest.raises(grpc.RpcError, match=cause):
                    bare.stub.InitTarget(pieces, metadata=bare.metadata)
        assert session.track(image()).beam_on  # none of them changed anything
        volume = Frame(np.ones((10,) * 3, "u1"), Geometry((10,) * 3, (1,) * 3), time.monotonic())
        assert "max_volume_voxels" in session.track(volume).detail
        result = session.track(np.ones((1000, 1000), np.uint8))
        assert holds(result, Why.BAD_FRAME)
        assert "max_frame_pixels" in result.detail


def test_a_large_message_of_tiny_fields_is_refused_unparsed(server, client):
    session, big = client.session(0.2), np.random.default_rng(0).integers(0, 99, (1200, 1200), "u1")
    session.init_landmark("a", big, x_px=600, y_px=600)
    assert client.restore(session.snapshot()).info().landmarks == ("a",)
    request = pb.OpenSessionRequest(snapshot=pb.Snapshot.FromString(b"\x1a\x00" * 600_000))
    with Bare(server.address) as bare, pytest.raises(grpc.RpcError, match="little but pixels"):
        bare.stub.OpenSession(request)


def test_one_bad_point_adds_no_landmark(client):
    session = client.session(0.5)
    with pytest.raises(InvalidInputError, match=r"'far' .* outside the 256x224 image"):
        session.init_landmarks(image(), {"near": (99, 99), "far": (256, 5)})
    assert session.info().landmarks == ()
    with pytest.raises(NotFoundError, match="near"):
        session.remove_landmark("near")


def test_errors_carry_rich_status(server):
    with Bare(server.address, "../x") as bare, pytest.raises(grpc.RpcError) as caught:
        bare.stub.OpenSession(pb.OpenSessionRequest(), metadata=bare.metadata)
    info = error_details_pb2.ErrorInfo()
    assert rpc_status.from_call(caught.value).details[0].Unpack(info)
    assert (info.reason, info.domain) == ("INVALID_ARGUMENT", "sonolock")
    assert "session's id" in caught.value.details()


def test_a_watcher_that_never_reads_delays_nobody_and_is_let_go(monkeypatch):
    monkeypatch.setattr(calls, "WRITE_TIMEOUT_S", 1.0)
    with ThreadServer() as server, Client(server.address) as client:
        session, big = client.session(0.2, purpose="offline"), np.zeros((2000, 2000), np.uint8)
        with Bare(server.address, session.id) as bare:
            first = iter([pb.WatchSessionRequest(with_frames=True)])
            unread = bare.stub.WatchSession(first, metadata=bare.metadata)
            wait_for(lambda: session.info().watchers)
            (listener,) = server.manager.find(session.id).audience.watchers
            while session.info().watchers:
                assert session.track(big).captured_at_s
                assert len(listener.outbox) <= 2
                time.sleep(0.1)
            unread.cancel()
