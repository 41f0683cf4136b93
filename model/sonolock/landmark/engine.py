"""Owns the device: hands out slots, and runs the jobs of many sessions in shared launches."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2

from sonolock.core.errors import LimitError
from sonolock.core.frame import Frame
from sonolock.landmark.patches import Point, crop
from sonolock.landmark.presets import preset_named
from sonolock.landmark.readings import Reading, to_reading
from sonolock.landmark.runtime import open_runtime
from sonolock.landmark.weights import Weights, load_weights

T = TypeVar("T")
Rates = tuple[float, float, float, float]


class Job(NamedTuple):
    """A patch to search for the landmark in a slot or, with `rates`, to learn it from."""

    slot: int
    frame: Frame
    centre: Point
    scale: float = 1.0
    rates: Rates | None = None  # see `Step.learn`


# Yields jobs, is sent a reading for each one that searches, and at last returns its result.
Work = Generator[list[Job], list[Reading], T]


@dataclass(frozen=True)
class EngineSettings:
    preset: str = "fast"
    weights: Path | None = None
    runtime: str = "onnx"  # or torch
    device: str = "cpu"  # or cuda, or auto
    capacity: int = 256  # landmarks


@dataclass(frozen=True)
class EngineInfo:
    preset: str
    runtime: str
    device: str
    weights_sha256: str


class Engine:
    """Use it from one thread at a time. `weights` stands in for the settings' preset and file."""

    def __init__(self, settings: EngineSettings | None = None, weights: Weights | None = None):
        settings = settings or EngineSettings()
        self.weights = weights or load_weights(preset_named(settings.preset), settings.weights)
        self.preset = self.weights.preset
        self.runtime = open_runtime(
            settings.runtime, settings.device, self.weights, settings.capacity
        )
        self._free = list(reversed(range(settings.capacity)))
        self.info = EngineInfo(
            self.preset.name, settings.runtime, self.runtime.device, self.weights.sha256
        )
        self.launches = 0
        cv2.setNumThreads(1)  # waking its threads takes longer than cutting a patch

    @property
    def free_slots(self) -> int:
        return len(self._free)

    @property
    def max_batch(self) -> int:
        return len(self.runtime.inputs.slots)

    def acquire(self) -> int:
        if not self._free:
            raise LimitError("no room for another landmark: remove one, or close a session")
        return self._free.pop()

    def release(self, slot: int) -> None:
        self._free.append(slot)

    def run(self, work: Work[T]) -> T:
        """Drive one piece of work to its end."""
        try:
            jobs = next(work)
            while True:
                jobs = work.send(self._execute(jobs))
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            work.close()

    def run_all(self, works: Sequence[Work[T]]) -> list[T | Exception]:
        """Drive many in step. One's exception is its result, and does not touch the others."""
        return self.run(together([_guarded(work) for work in works]))

    def _execute(self, jobs: list[Job]) -> list[Reading]:
        architecture, runtime = self.preset.architecture, self.runtime
        searches = [job for job in jobs if job.rates is None]
        lessons = [job for job in jobs if job.rates is not None]
        readings, most = [], self.max_batch
        for start in range(0, len(lessons), most):
            runtime.learn(self._load(lessons[start : start + most]))
        for start in range(0, len(searches), most):
            batch = searches[start : start + most]
            for job, row in zip(batch, runtime.locate(self._load(batch)).tolist(), strict=True):
                readings.append(to_reading(row, job.centre, job.scale, architecture))
        return readings

    def _load(self, batch: list[Job]) -> int:
        inputs, cell_mm = self.runtime.inputs, self.preset.architecture.cell_mm
        for row, job in enumerate(batch):
            inputs.slots[row] = job.slot
            crop(job.frame, job.centre, cell_mm * job.scale, inputs.patches[row])
            if job.rates:
                inputs.rates[row] = job.rates
        self.launches += 1
        return len(batch)


def together(works: Sequence[Work[T]]) -> Work[list[T]]:
    """Merge pieces of work, so that each round of their jobs shares a launch."""
    if len(works) == 1:
        return [(yield from works[0])]
    results: dict[int, T] = {}
    answers: dict[int, list[Reading] | None] = dict.fromkeys(range(len(works)))
    while True:
        asked: dict[int, list[Job]] = {}
        for index, answer in answers.items():
            try:
                asked[index] = next(works[index]) if answer is None else works[index].send(answer)
            except StopIteration as stop:
                results[index] = stop.value
        if not asked:
            return [results[index] for index in range(len(works))]
        readings = iter((yield [job for jobs in asked.values() for job in jobs]))
        answers = {
            index: [next(readings) for job in jobs if job.rates is None]
            for index, jobs in asked.items()
        }


def _guarded(work: Work[T]) -> Work[T | Exception]:
    try:
        return (yield from work)
    except Exception as error:
        return error
