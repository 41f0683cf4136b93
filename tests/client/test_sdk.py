import asyncio
import inspect
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import fields

import numpy as np
import pytest

from sonolock import client as sdk
from sonolock.client import AsyncClient, Client, HoldReason, InvalidInputError, State
from sonolock.client.session import Settings
from tests.server.rig import PATIENT, beaming, image, points, seeded, shots

LAYOUTS = {
    "fortran": np.asfortranarray,
    "strided": lambda grey: np.repeat(grey, 2, axis=1)[:, ::2],
    "reversed": lambda grey: grey[::-1].copy()[::-1],
    "one channel": lambda grey: grey[..., None],
    "rgb": lambda grey: np.dstack([grey] * 3),
    "planar rgb": lambda grey: np.stack([grey] * 3).transpose(1, 2, 0),
    "bgr view": lambda grey: np.dstack([grey] * 3)[..., ::-1],
    "fortran rgb": lambda grey: np.asfortranarray(np.dstack([grey] * 3)),
    "rgba": lambda grey: np.dstack([grey] * 3 + [np.zeros_like(grey)]),
}


@pytest.mark.parametrize("layout", LAYOUTS.values(), ids=LAYOUTS)
def test_any_layout_gives_the_same_position(client, layout):
    def track(convert):
        with client.session(0.5, purpose="offline") as session:
            session.init_landmarks(convert(shots()[0].frame.pixels), points())
            return session.track(convert(shots()[2].frame.pixels))["a"]

    seen = track(layout)
    assert seen.state is State.TRACKING
    assert seen.position_px == pytest.approx(track(lambda grey: grey).position_px, abs=0.01)


def test_spacing_is_x_then_y_and_offline_arrays_are_one_period_apart(client):
    session = client.session((0.5, 0.45), purpose="offline", frame_period_s=0.125)
    session.init_landmarks(image(), points())
    results = [session.track(image()) for _ in range(2)]
    seen = results[0]["a"]
    assert seen.position_mm == pytest.approx(np.multiply(seen.position_px, (0.5, 0.45)))
    assert [result.captured_at_s for result in results] == [0.125, 0.25]


@pytest.mark.parametrize(
    ("spacing_mm", "pixels", "advice"),
    [
        (None, np.zeros((9, 9), np.uint8), "spacing_mm"),
        (0.5, np.zeros((9, 9)), "uint8, not float64: scale"),
        (0.5, np.zeros((3, 9, 9), np.uint8), "three spacings"),
        (0.5, np.zeros((0, 9), np.uint8), "non-empty"),
        (0.5, None, "uint8"),
    ],
)
def test_a_bad_array_says_what_to_do(client, spacing_mm, pixels, advice):
    with pytest.raises(InvalidInputError, match=advice):
        client.session(spacing_mm).track(pixels)


def test_bad_arguments_are_refused_before_anything_is_sent(client):
    for arguments in ({"spacing_mm": float("nan")}, {"horizon_s": 2}, {"session_id": "a b"}):
        with pytest.raises(InvalidInputError):
            client.session(**arguments)
    session = client.session(0.5)
    with pytest.raises(TypeError, match="horizon_ms"):
        session.update(horizon_ms=200)
    with pytest.raises(InvalidInputError, match="quorum"):
        session.update(quorum=-1)
    with pytest.raises(TypeError, match="captured_at"):
        session.track(image(), captured_at=1)
    with pytest.raises(InvalidInputError, match="HOST:PORT"):
        Client("localhost")


def test_a_server_that_is_not_there_says_what_to_check():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        client = Client(f"127.0.0.1:{silent.getsockname()[1]}")
        with client, pytest.raises(sdk.UnavailableError, match="sonolock serve"):
            client.session(0.5)


def test_the_callers_buffer_can_be_reused_at_once(client):
    session, buffer = seeded(client), image().copy()
    watcher, sent = session.watch(frames=True), buffer.copy()
    session.submit(buffer)
    buffer[:] = 0
    assert np.array_equal(next(frame for _, frame in watcher if frame).pixels, sent)


def test_validity_is_counted_from_when_a_result_is_read(client):
    session = beaming(client)
    first, second = session.latest, session.latest
    assert second.valid_for_s < first.valid_for_s < PATIENT["max_age_s"]
    assert second.age_s + second.valid_for_s == pytest.approx(first.age_s + first.valid_for_s)
    session.close()
    assert HoldReason.DISCONNECTED in session.latest.reasons


def test_closing_a_client_ends_the_sessions_that_it_opened(server, client):
    with Client(server.address) as other:
        session = other.session()
        watcher = session.watch()
    assert session.id not in [info.id for info in client.sessions()]
    assert not list(watcher)[-1].result.beam_on


def test_threads_share_a_client_and_it_works_inside_an_event_loop(client):
    async def in_a_loop():
        return beaming(client).latest.beam_on

    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: asyncio.run(in_a_loop()), range(3)))


def test_the_asyncio_client_survives_a_cancelled_call(server):
    async def run():
        async with AsyncClient(server.address) as client:
            session = await client.session(0.5, **PATIENT)
            await session.init_landmarks(image(), points())
            await session.track(image())
            await session.arm((await session.zero_here()).revision)
            abandoned = asyncio.create_task(session.track(image()))
            await asyncio.sleep(0)
            abandoned.cancel()
            assert (await session.track(image())).beam_on  # a new stream would have disarmed it
            async with session.watch() as watcher:
                assert (await anext(watcher)).result.beam_on

    asyncio.run(run())


@pytest.mark.parametrize("name", ["Client", "Session", "Watcher"])
def test_both_forms_have_the_same_calls(name):
    def calls(kind):
        return {name for name, _ in inspect.getmembers(kind) if not name.startswith("_")} - {"id"}

    assert calls(getattr(sdk, name)) == calls(getattr(sdk, f"Async{name}")) - {"start"}


def test_the_keywords_are_the_settings():
    names = {field.name for field in fields(sdk.SessionSettings)}
    assert Settings.__annotations__.keys() == names - {"purpose"}


def test_a_script_that_closes_nothing_exits_quietly_and_loads_little(server):
    script = f"""
import sys, numpy
from sonolock.client import Client
session = Client("{server.address}").session(0.5, lease_s=2)
session.track(numpy.zeros((9, 9), "u1")), session.watch()
assert not {{"cv2", "onnxruntime", "pydantic"}} & set(sys.modules)
session.end()
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


def test_a_refused_stream_always_gives_its_true_cause(client):
    opened = client.session(0.5, **PATIENT)
    session, pixels = client.attach(opened.id, 0.5), image()
    opened.end()
    for _ in range(20):
        for attempt in (
            session.watch,
            lambda: session.track(pixels),
            lambda: session.init_landmarks(pixels, points()),
            lambda: session.init_target(b"library"),
        ):
            with pytest.raises(sdk.NotFoundError):
                attempt()
