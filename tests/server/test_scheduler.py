import asyncio
import time
from dataclasses import replace

import pytest
import uvloop

from sonolock.client import AsyncClient
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.server import scheduler as scheduling
from sonolock.server.scheduler import Scheduler
from tests.server.rig import PATIENT, Bare, image, points, request, seeded, shots
from tests.serving import Client, ThreadServer


@pytest.fixture(scope="module")
def engine():
    return Engine()


@pytest.fixture
def not_overloaded(monkeypatch):
    """However long a launch takes on a busy machine."""
    monkeypatch.setattr(scheduling, "MAX_LAUNCH_S", 1000)


def tracker(engine):
    made = LandmarkTracker(engine)
    engine.run(made.seed("a", shots()[0].frame, points()["a"]))
    return made


@pytest.mark.usefixtures("not_overloaded")
def test_waiting_frames_share_one_launch_and_get_the_results_they_would_alone(engine):
    async def run():
        launches = []
        scheduler, frame = Scheduler(engine, launches.append), shots()[1].frame
        trackers = [tracker(engine) for _ in range(6)]
        before = engine.launches
        alone = await scheduler.track(trackers.pop().track(frame))
        cost = engine.launches - before
        together = await asyncio.gather(*(scheduler.track(t.track(frame)) for t in trackers))
        assert launches == [1, 5]
        assert engine.launches - before == 2 * cost
        assert together == [alone] * 5  # bit for bit, or no recording could be replayed

    uvloop.run(run())


def test_a_lone_frame_is_launched_in_the_next_turn_of_the_loop(engine):
    async def run():
        scheduler = Scheduler(engine)
        answer = scheduler.track(tracker(engine).track(shots()[1].frame))
        await asyncio.sleep(0)
        assert answer.done()

    uvloop.run(run())


def test_learning_follows_the_answer_without_waiting_for_the_next_frame(engine):
    async def run():
        await Scheduler(engine).track(tracker(engine).track(shots()[3].frame))
        assert engine.has_lessons
        async with asyncio.timeout(10):
            while engine.has_lessons:
                await asyncio.sleep(0.001)

    uvloop.run(run())


def test_under_overload_sessions_take_turns_in_short_launches(engine):
    def costly():
        time.sleep(0.006)
        return (yield [])

    async def feed(scheduler, name):
        for _ in range(4):
            await scheduler.track(costly())
            order.append(name)

    async def run():
        scheduler = Scheduler(engine, launches.append)
        await asyncio.gather(*(feed(scheduler, name) for name in range(10)))

    order, launches = [], []
    uvloop.run(run())
    assert order == list(range(10)) * 4
    assert max(launches[-5:]) <= 4


def test_no_launch_waits_for_a_feeder_that_never_pauses(engine, monkeypatch):
    for name, value in {"SATURATED_S": -1, "PAUSE_S": 0.1, "MAX_READING_S": 1000}.items():
        monkeypatch.setattr(scheduling, name, value)

    async def run():
        scheduler = Scheduler(engine)
        answer = scheduler.track(tracker(engine).track(shots()[1].frame))
        async with asyncio.timeout(10):
            while not answer.done():
                scheduler.note_arrival(apart_s=1e-4)
                await asyncio.sleep(0.001)
        assert answer.result()["a"].position_px

    uvloop.run(run())


def test_a_wide_search_lets_other_sessions_in_and_finds_the_same(engine, monkeypatch):
    monkeypatch.setattr(scheduling, "SLICE_S", 0)
    late = replace(shots()[2].frame, captured_at_s=10)

    async def run():
        scheduler, brisk = Scheduler(engine), tracker(engine)
        search = scheduler.track(tracker(engine).track(late))
        assert (await scheduler.track(brisk.track(shots()[1].frame)))["a"].position_px
        assert not search.done()
        return await search

    whole = engine.run(tracker(engine).track(late))
    assert uvloop.run(run())["a"].position_px == whole["a"].position_px


def test_one_sessions_exception_does_not_touch_the_others(engine):
    def failing():
        yield []
        raise KeyError

    async def run():
        scheduler = Scheduler(engine)
        works = failing(), tracker(engine).track(shots()[1].frame)
        bad, good = await asyncio.gather(*map(scheduler.track, works), return_exceptions=True)
        assert isinstance(bad, KeyError)
        assert good["a"].position_px

    uvloop.run(run())


def test_frames_are_tracked_between_the_slices_of_long_edits(engine):
    order = []

    def work(name, rounds, cost_s=0.0):
        for _ in range(rounds):
            time.sleep(cost_s)
            order.append(name)
            yield []

    async def run():
        scheduler = Scheduler(engine)
        edits = asyncio.gather(*(scheduler.edit(work("E", 4, 0.005)) for _ in range(3)))
        while not edits.done():
            await scheduler.track(work("f", 1))

    uvloop.run(run())
    assert order.count("E") == 12
    assert "EEE" not in "".join(order)


@pytest.mark.usefixtures("not_overloaded")
def test_sessions_of_different_clients_share_launches(monkeypatch):
    sizes, run_all = [], Engine.run_all

    def slowly(engine, works):
        sizes.append(len(works))
        time.sleep(0.02)
        return run_all(engine, works)

    async def feed(address):
        async with AsyncClient(address) as client, client.session(0.5, **PATIENT) as session:
            await session.init_landmarks(image(), points())
            return [(await session.track(image()))["a"].position_px for _ in range(8)]

    async def run(address):
        return await asyncio.gather(*(feed(address) for _ in range(4)))

    monkeypatch.setattr(Engine, "run_all", slowly)
    with ThreadServer() as server:
        assert all(map(all, uvloop.run(run(server.address))))
    assert sum(sizes) == 32
    assert max(sizes) > 1


def test_a_backlog_is_dropped_not_worked_through(monkeypatch):
    run_all = Engine.run_all
    monkeypatch.setattr(Engine, "run_all", lambda *args: time.sleep(0.05) or run_all(*args))
    with ThreadServer() as server, Client(server.address) as client:
        session = seeded(client)
        with Bare(server.address, session.id) as bare:
            requests = [request(frame_id) for frame_id in range(1, 301)]
            for message in requests:  # as if sent at 200 Hz, and held up on the way
                message.frame.captured_at_s = message.sent_at_s = message.frame_id / 200
            answers = list(bare.stub.TrackFrame(iter(requests), metadata=bare.metadata))
    assert answers[-1].frame_id == 300
    assert len(answers) < 75  # reading only between launches would answer about every other one
