"""Breath-hold through the SDK and the local session, and in a recording."""

import json
import time

import pytest

from sonolock import local
from sonolock.client import Client, HoldReason, PreconditionError
from sonolock.core.journal import EntryKind
from sonolock.landmark.engine import Engine
from sonolock.server.recording import Recording
from sonolock.server.replay import replay
from sonolock.wire import sessions
from tests.server.rig import PATIENT, SPACING_MM, image, points, seeded, shots
from tests.serving import ThreadServer

STEADY = {"breath_hold": True, "steady_s": 0.5, "steady_mm": 2}


def hold_breath(session):
    """Zero, arm and return the results up to the first with the beam on."""
    session.track(image())
    session.arm(session.zero_here().revision)
    results, until_s = [session.track(image())], time.monotonic() + 60
    while not results[-1].beam_on:
        assert time.monotonic() < until_s, results[-1]
        time.sleep(0.05)
        results.append(session.track(image()))
    assert results[0].reasons == (HoldReason.NO_BREATH_HOLD,)
    assert results[-1].breath_hold.length_s > 0.499
    return results


def test_a_breath_hold_is_journalled_and_replays_exactly(tmp_path):
    with (
        ThreadServer(record_dir=tmp_path, journal_dir=tmp_path) as server,
        Client(server.address) as client,
        seeded(client, **STEADY) as session,
    ):
        last = hold_breath(session)[-1]
        with client.restore(session.snapshot()) as restored:
            assert restored.info().settings == session.info().settings
    recording = Recording(next(tmp_path.glob(f"*{session.id}*.mcap")))
    (entry,) = [entry for entry in recording.journal() if entry.kind is EntryKind.BREATH_HOLD]
    held = last.breath_hold
    assert (entry.figures["length_s"], entry.figures["level_y_mm"]) == (
        held.length_s,
        held.level_mm[1],
    )
    lines = next(tmp_path.glob(f"*{session.id}*.jsonl")).read_text().splitlines()
    assert entry.figures in [json.loads(line)["figures"] for line in lines]
    assert not any(step.differences for step in replay(recording, Engine()))


def test_a_local_session_gates_in_breath_hold():
    with local.Session(SPACING_MM, purpose="live", **PATIENT | STEADY) as session:
        session.init_landmarks(shots()[0].frame.pixels, points())
        held = hold_breath(session)[-1].held(HoldReason.EXPIRED)
    assert held.breath_hold is None


def test_a_server_that_ignores_the_mode_is_refused(monkeypatch):
    given = sessions._given
    monkeypatch.setattr(sessions, "_given", lambda message: given(message) | {"breath_hold": False})
    with ThreadServer() as server, Client(server.address) as client:
        with pytest.raises(PreconditionError, match="too old"):
            client.session(SPACING_MM, breath_hold=True)
        assert not client.sessions()
        with (
            client.session(SPACING_MM) as session,
            pytest.raises(PreconditionError, match="too old"),
        ):
            session.update(breath_hold=True)
