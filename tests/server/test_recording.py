import contextlib
import hashlib
import json
import resource
import threading
import time
from datetime import UTC, datetime

import numpy as np
import pytest
from mcap.reader import make_reader
from typer.testing import CliRunner

from sonolock.cli.main import build_app
from sonolock.client import Client, HoldReason, InvalidInputError, PreconditionError
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import Result
from sonolock.landmark.engine import Engine
from sonolock.server import recording as format_
from sonolock.server import spool
from sonolock.server.recorder import Recorder
from sonolock.server.recording import Recording
from sonolock.server.replay import replay
from sonolock.server.times import parse_span
from sonolock.v1.recording_pb2 import Event, RecordingHeader
from sonolock.wire.results import encode_result
from tests.server.rig import PREDICTING, beaming, feeding, image, points, told, turn_on
from tests.serving import LocalServer, ThreadServer, scrape, wait_for


def run(*arguments):
    return CliRunner().invoke(build_app("replay"), ["replay", *map(str, arguments)])


def differences(path):
    return [d for compared in replay(Recording(path), Engine()) for d in compared.differences]


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    """Every kind of event, while another session shares the launches."""
    folder = tmp_path_factory.mktemp("recorded")
    with (
        ThreadServer(record_dir=folder, journal_dir=folder) as server,
        Client(server.address) as client,
        feeding(beaming(client)),
    ):
        session = beaming(client, session_id="eventful", frame_period_s=0.3, **PREDICTING)
        session.track(np.zeros_like(image()))
        session.track(image(), captured_at_s=1e12)
        with pytest.raises(PreconditionError):
            session.arm(0)
        session.init_landmarks(image(), {"b": points()["b"]})
        for _ in range(9):
            session.submit(image())
        session.update(quorum=1)
        session.remove_landmark("b")
        heard = turn_on(session)
        told(session.watch(), HoldReason.SILENCE)
        client.restore(session.snapshot(), session_id="restored").track(image())
        session.detach()
        wait_for(lambda: not session.info().has_feeder)
        client.attach(session.id, 0.5).track(image())
    return next(folder.glob("*eventful*.mcap")), heard


def test_replay_reproduces_every_result_exactly(recorded):
    path, heard = recorded
    steps = list(Recording(path).steps())
    results = [step.result for step in steps if step.result]
    assert [result.sequence for result in results] == list(range(1, len(results) + 1))
    assert results[heard.sequence - 1].landmarks == heard.landmarks
    kinds = {step.event.WhichOneof("kind") for step in steps}
    assert kinds >= {"frame", "rejection", "tick", "seed", "update", "remove", "reconnect", "close"}
    assert [differences(file) for file in path.parent.glob("*.mcap")] == [[]] * 3
    done = run(path)
    assert done.exit_code == 0
    assert f"All {len(results)} results are reproduced exactly" in done.output


def test_replay_shows_where_it_differs(recorded, tmp_path):
    original = Recording(recorded[0])
    original.header.server.weights_sha256 = "other"
    with (tmp_path / "a.mcap").open("wb") as file, Recorder(file, original.header) as writer:
        for step in original.steps():
            if step.event.HasField("seed"):
                step.event.seed.x_px += 1
            writer.step(step.event, step.frame, step.result and encode_result(step.result))
    done = run(tmp_path / "a.mcap")
    assert done.exit_code == 1
    assert "landmarks.a.position_px was" in done.output
    assert "recorded with weights_sha256 other" in done.output


def test_replay_says_why_it_held(recorded):
    entries = Recording(recorded[0]).journal()
    lost = next(entry for entry in entries if HoldReason.TOO_FEW_TRACKING in entry.reasons)
    output = run(recorded[0], "--at", f"{datetime.fromtimestamp(lost.utc_s, UTC):%H:%M:%S}Z").output
    assert "gate: too_few_tracking" in output
    assert "at its start: a " in output
    assert "outside the recording" in str(run(recorded[0], "--at", "2001-01-01 14:03").exception)


@pytest.fixture
def two_minutes(tmp_path):
    """Return a session's recording, and where each of its steps ends.

    It is opened at 14:01:30 UTC. The beam is on from 14:01:40 until it closes at 14:03:30.
    """
    opened_s, ends = datetime.fromisoformat("2030-01-01T14:01:30Z").timestamp(), {}
    header = RecordingHeader(version=1, session_id="s", epoch=7, opened_utc_s=opened_s)
    reasons = {0: (HoldReason.DISARMED,), 10: (), 120: (HoldReason.SHUTDOWN,)}
    with (tmp_path / "a.mcap").open("wb") as file, Recorder(file, header) as writer:
        for at_s in range(0, 121, 10):
            gate = not reasons.get(at_s), reasons.get(at_s, ())
            if at_s in reasons:
                writer.journal(JournalEntry(EntryKind.GATE, at_s, opened_s + at_s, 7, 0, 0, *gate))
            event = Event(at_s=at_s, **({"close": "done"} if at_s == 120 else {"tick": {}}))
            writer.step(event, None, encode_result(Result(*gate)))
            ends[at_s] = file.tell()
    return tmp_path / "a.mcap", ends


def test_replay_claims_nothing_of_time_that_is_not_recorded(two_minutes):
    path, ends = two_minutes

    def told_at(minute):
        return run(path, "--at", minute).output.splitlines()[2:]

    assert told_at("14:01Z")[0] == "14:01:00.000 not recorded: the session was not yet open"
    assert told_at("14:02Z") == ["The beam was allowed throughout 14:02Z."]
    assert told_at("14:03Z") == [
        "14:01:40.000 allowed for 110.00 s",
        "14:03:30.000 held for 0.00 s, until the session ended: shutdown",
        "  14:03:30.000 gate: shutdown",
        "14:03:30.000 not recorded from here on",
        "The recording ends with the session, at 2030-01-01 14:03:30.000 UTC.",
    ]

    path.write_bytes(path.read_bytes()[: ends[120] - 1])  # the journal is one entry ahead
    stop = "The recording stops before the session's end, at 2030-01-01 14:03:20.000 UTC"
    allowed, unknown, why = told_at("14:03Z")
    assert allowed == "14:01:40.000 allowed for 100.00 s, until the recording stops"
    assert (unknown, why.startswith(stop)) == ("14:03:20.000 not recorded from here on", True)
    assert told_at("14:02Z") == ["The beam was allowed throughout 14:02Z.", why]
    assert stop in str(run(path, "--at", "14:03:25Z").exception)


def test_a_growing_recording_is_read_as_it_was_when_opened(two_minutes):
    path, ends = two_minutes
    data = path.read_bytes()
    path.write_bytes(data[: ends[50]])
    recording = Recording(path)
    path.write_bytes(data)
    coverage = recording.coverage
    assert (coverage.end_utc_s - coverage.start_utc_s, coverage.is_complete) == (50, False)
    assert (len(list(recording.steps())), len(list(recording.journal()))) == (6, 2)
    assert recording.sha256() == hashlib.sha256(data[: ends[50]]).hexdigest()


@pytest.fixture
def in_central_europe():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("text", "start", "length_s"),
    [
        ("14:03Z", "2030-01-01T14:03Z", 60),
        (" 2:03:20 pm utc", "2030-01-01T14:03:20Z", 1),
        ("0:10+01:00", "2030-01-01T23:10Z", 60),
        ("2030-01-05 9:00Z", "2030-01-05T09:00Z", 60),
        ("2030-02-01T14:03+01:00", "2030-02-01T13:03Z", 60),
        ("2030/2/1 14:03z", "2030-02-01T14:03Z", 60),
        ("31.01.2030 14:03Z", "2030-01-31T14:03Z", 60),
        ("1/31/2030 2:03 PM -0500", "2030-01-31T19:03Z", 60),
        ("01.01.2030 14:03Z", "2030-01-01T14:03Z", 60),
        ("5 Feb 14:03Z", "2030-02-05T14:03Z", 60),
        ("15:03 UTC+1", "2030-01-01T14:03Z", 60),
        ("15:03", "2030-01-01T14:03Z", 60),
        ("15h03 CET", "2030-01-01T14:03Z", 60),
        ("2030-10-27 02:30 CEST", "2030-10-27T00:30Z", 60),
    ],
)
def test_times_are_read_as_people_write_them(text, start, length_s, in_central_europe):
    span = parse_span(text, datetime.fromisoformat("2030-01-01T14:03:10Z").timestamp())
    assert (span[0], (span[1] - span[0]).seconds) == (datetime.fromisoformat(start), length_s)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("01/02/2030 14:03", "may mean 02 January 2030 or 01 February 2030"),
        ("31.01.30 14:03", "may mean 31 January 2030 or 30 January 2031"),
        ("14:03 CST", "names the zone CST"),
        ("2030-10-27 02:30", "clocks were changed"),
        ("5 14:03", "part of a date"),
        ("1403", "no hour and minute"),
        ("14.03", "no hour and minute"),
        ("25:00", "not a time"),
        ("", "not a time"),
    ],
)
def test_a_time_that_is_unclear_is_refused_with_the_reason(text, cause, in_central_europe):
    with pytest.raises(InvalidInputError, match=f"{cause}.*write it as"):
        parse_span(text, 1.9e9)


def test_files_are_private_standard_and_the_journal_has_no_pixels(recorded):
    path = recorded[0]
    assert {file.stat().st_mode & 0o777 for file in path.parent.iterdir()} == {0o600}
    with path.open("rb") as file:
        channels = make_reader(file).get_summary().channels.values()
    assert {c.topic for c in channels} >= {"/header", "/frames", "/events", "/results", "/journal"}
    lines = [json.loads(line) for line in path.with_suffix(".jsonl").read_text().splitlines()]
    journal = list(Recording(path).journal())
    assert [line["monotonic_s"] for line in lines] == [entry.monotonic_s for entry in journal]
    assert {line["kind"] for line in lines} >= {"gate", "edit", "latch"}
    assert path.with_suffix(".jsonl").stat().st_size < image().size


def test_steps_can_be_read_again_from_their_offsets(recorded):
    recording = Recording(recorded[0])
    for light, full in zip(recording.steps(with_frames=False), recording.steps(), strict=True):
        again = next(recording.steps(light.offset))
        assert again.event == full.event
        assert full.frame is None or np.array_equal(again.frame.pixels, full.frame.pixels)


def test_a_file_cut_anywhere_gives_a_prefix_of_its_steps(recorded, tmp_path):
    data, whole = recorded[0].read_bytes(), list(Recording(recorded[0]).steps())
    index = next(i for i, step in enumerate(whole) if step.event.HasField("frame"))
    end = whole[index + 1].offset
    for length in [*range(end - 500, end, 7), whole[index].offset + 99, end]:
        (tmp_path / "cut.mcap").write_bytes(data[:length])
        steps = list(Recording(tmp_path / "cut.mcap").steps())
        expected = whole[: index + (length == end)]
        assert [(s.event, s.result) for s in steps] == [(s.event, s.result) for s in expected]


def test_what_is_no_recording_of_this_version_is_refused(recorded, tmp_path, monkeypatch):
    for data in (b"", b"frame,x,y\n" * 9, recorded[0].read_bytes()[:99]):
        (tmp_path / "x.mcap").write_bytes(data)
        with pytest.raises(InvalidInputError, match=r"not a .*recording"):
            Recording(tmp_path / "x.mcap")
    monkeypatch.setattr(format_, "VERSION", 1)
    with pytest.raises(InvalidInputError, match="has version 2"):
        Recording(recorded[0])


def test_a_full_disk_is_reported_and_a_kill_leaves_a_readable_file(tmp_path):
    with LocalServer(record_dir=tmp_path, metrics_port=0) as server:
        client = Client(server.address)
        resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (900_000, 900_000))
        full = beaming(client, session_id="full")
        wait_for(lambda: full.track(image()) and full.info().storage_error)
        assert full.track(image()).beam_on
        assert not full.info().recording
        assert scrape(server)["sonolock_storage_failures_total"] == 1
        wait_for(lambda: "storage failed" in server.log())

        last = beaming(client, session_id="killed").latest.sequence
        (path,) = tmp_path.glob("*killed*")
        wait_for(lambda: sum(bool(step.result) for step in Recording(path).steps()) >= last)
        server.process.kill()
        client.close()
    assert [differences(file) for file in tmp_path.iterdir()] == [[], []]
    assert "stops before the session's end" in run(path).output
    killed = datetime.fromtimestamp(Recording(path).coverage.end_utc_s, UTC)
    output = run(path, "--at", f"{killed:%H:%M}Z").output
    assert ("throughout" in output, "not recorded from here on" in output) == (False, True)


def test_a_stalled_disk_delays_no_frame_and_takes_bounded_memory(tmp_path, monkeypatch):
    disk, step = threading.Event(), Recorder.step
    monkeypatch.setattr(Recorder, "step", lambda *a, **k: disk.wait() and step(*a, **k))
    monkeypatch.setattr(spool, "MAX_BACKLOG_BYTES", 1_000_000)
    with ThreadServer(record_dir=tmp_path) as server, Client(server.address) as client:
        session = beaming(client)
        assert all(session.track(image()).beam_on for _ in range(20))
        assert "too slow" in session.info().storage_error
        disk.set()


def test_a_file_that_the_disk_has_not_finished_by_the_close_is_reported(tmp_path):
    failures, release = [], threading.Event()
    file = spool.Spool(tmp_path / "late", contextlib.nullcontext, failures.append)
    file.put(lambda _: release.wait(60))
    file.close(timeout_s=0.01)
    release.set()
    assert failures == ["late stopped: the disk is too slow"]
