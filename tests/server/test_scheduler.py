import asyncio
import time

import pytest
import uvloop

from sonolock.client import AsyncClient
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.server import scheduler as scheduling
from sonolock.server.scheduler import Scheduler
from tests.server.rig import PATIENT, Bare, image, points, request, seeded, shots
from tests.serving import Client, ThreadServer


@pytest.fixture(scope="module")
def engine():
    return Engine()


class Clock:
    """Stands still unless it is moved, so that a busy machine changes nothing."""

    now_s = 100.0

    def __call__(self):
        return self.now_s


def tracker(engine):
    made = LandmarkTracker(engine)
    made.add(shots()[0].frame, points()["a"])
    return made


async def update(scheduler, tracker, number=1):
    await scheduler.turn()
    return await scheduler.update(tracker, Request(shots()[number].frame))


def costing(monkeypatch, clock, cost_s):
    """Make each session's frame take this long on the clock."""

    def update_many(batch, real=scheduling.update_many):
        clock.now_s += cost_s * len(batch)
        return real(batch)

    monkeypatch.setattr(scheduling, "update_many", update_many)


def test_waiting_frames_share_one_launch_and_get_the_results_they_would_alone(engine):
    async def run():
        launches = []
        scheduler = Scheduler(engine, Clock(), launches.append)
        trackers = [tracker(engine) for _ in range(6)]
        before = engine.launches
        alone = await update(scheduler, trackers.pop())
        cost = engine.launches - before
        together = await asyncio.gather(*(update(scheduler, one) for one in trackers))
        assert launches == [1, 5]
        assert engine.launches - before == 2 * cost
        assert together == [alone] * 5  # bit for bit, or no recording could be replayed

    uvloop.run(run())


def test_a_lone_frame_waits_for_no_timer(engine):
    async def run():
        launches = []
        answer = asyncio.create_task(
            update(Scheduler(engine, Clock(), launches.append), tracker(engine))
        )
        for _ in range(2):  # the task starts, and then the launch runs
            await asyncio.sleep(0)
        assert launches == [1]
        await answer

    uvloop.run(run())


def test_filters_are_updated_after_the_answer_without_waiting_for_the_next_frame(engine):
    async def run():
        await update(Scheduler(engine, Clock()), tracker(engine), number=3)
        assert engine.has_deferred_updates
        async with asyncio.timeout(10):
            while engine.has_deferred_updates:
                await asyncio.sleep(0.001)

    uvloop.run(run())


def test_under_overload_sessions_take_turns_in_short_launches(engine, monkeypatch):
    clock, order, launches = Clock(), [], []
    costing(monkeypatch, clock, 0.006)

    async def feed(scheduler, name):
        for _ in range(4):
            await update(scheduler, LandmarkTracker(engine))
            order.append(name)

    async def run():
        scheduler = Scheduler(engine, clock, launches.append)
        await asyncio.gather(*(feed(scheduler, name) for name in range(10)))

    uvloop.run(run())
    assert order == list(range(10)) * 4
    assert max(launches[-5:]) <= 4


@pytest.mark.parametrize(("apart_s", "waits"), [(0.03, True), (1e-4, False)])
def test_an_overloaded_server_reads_on_unless_the_feeder_never_pauses(
    engine, monkeypatch, apart_s, waits
):
    clock = Clock()
    costing(monkeypatch, clock, 0.015)

    async def run():
        scheduler = Scheduler(engine, clock)
        await update(scheduler, tracker(engine))
        scheduler.note_arrival(apart_s)
        turn = asyncio.create_task(scheduler.turn())
        await asyncio.wait([turn], timeout=0.05 if waits else 10)
        assert turn.done() != waits
        clock.now_s += 1
        await turn

    uvloop.run(run())


def test_one_sessions_exception_does_not_touch_the_others(engine):
    async def run():
        scheduler, failing = Scheduler(engine, Clock()), tracker(engine)
        failing.tracks[0].history.along_path = lambda _: 1 / 0
        updates = (update(scheduler, one) for one in (failing, tracker(engine)))
        bad, good = await asyncio.gather(*updates, return_exceptions=True)
        assert isinstance(bad, ZeroDivisionError)
        assert good[0].position_px

    uvloop.run(run())


def test_frames_are_tracked_between_seedings(engine):
    order = []

    async def seed(scheduler):
        for _ in range(4):
            await scheduler.gap_for_edit()
            order.append("E")

    async def run():
        scheduler = Scheduler(engine, Clock())
        edits = asyncio.gather(*(seed(scheduler) for _ in range(3)))
        while not edits.done():
            await update(scheduler, LandmarkTracker(engine))
            order.append("f")

    uvloop.run(run())
    assert order.count("E") == 12
    assert "EEE" not in "".join(order)


def test_sessions_of_different_clients_share_launches(monkeypatch):
    sizes, update_many = [], scheduling.update_many

    def slowly(batch):
        sizes.append(len(batch))
        time.sleep(0.02)
        return update_many(batch)

    async def feed(address):
        async with AsyncClient(address) as client, client.session(0.5, **PATIENT) as session:
            await session.init_landmarks(image(), points())
            return [(await session.track(image()))["a"].position_px for _ in range(8)]

    async def run(address):
        return await asyncio.gather(*(feed(address) for _ in range(4)))

    monkeypatch.setattr(scheduling, "update_many", slowly)
    monkeypatch.setattr(scheduling, "MAX_LAUNCH_S", 1000)
    with ThreadServer() as server:
        assert all(map(all, uvloop.run(run(server.address))))
    assert sum(sizes) == 32
    assert max(sizes) > 1


def test_a_backlog_is_dropped_not_worked_through(monkeypatch):
    real = scheduling.update_many
    monkeypatch.setattr(scheduling, "update_many", lambda batch: time.sleep(0.05) or real(batch))
    with ThreadServer() as server, Client(server.address) as client:
        session = seeded(client)
        with Bare(server.address, session.id) as bare:
            requests = [request(frame_id) for frame_id in range(1, 301)]
            for message in requests:  # as if sent at 200 Hz, and held up on the way
                message.frame.captured_at_s = message.sent_at_s = message.frame_id / 200
            answers = list(bare.stub.TrackFrame(iter(requests), metadata=bare.metadata))
    assert answers[-1].frame_id == 300
    assert len(answers) < 75  # reading only between launches would answer about every other one
