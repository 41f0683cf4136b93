"""Owns the device: hands out slots, and runs the jobs of many sessions in shared launches."""

from collections.abc import Generator, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import cv2
import numpy as np

from sonolock.core.errors import LimitError
from sonolock.core.frame import Frame
from sonolock.landmark.patches import Patch, Point, crop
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
        self.max_batch = len(self.runtime.inputs.slots)
        self._lessons: dict[int, tuple[Patch, Rates]] = {}  # by slot
        cv2.setNumThreads(1)  # waking its threads takes longer than cutting a patch

    @property
    def free_slots(self) -> int:
        return len(self._free)

    @property
    def has_lessons(self) -> bool:
        return bool(self._lessons)

    def acquire(self) -> int:
        if not self._free:
            raise LimitError("no room for another landmark: remove one, or close a session")
        return self._free.pop()

    def release(self, slot: int) -> None:
        self._lessons.pop(slot, None)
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

    def settle(self) -> None:
        """Launch one batch of the lessons that are waiting, for a caller with time to spare."""
        self._learn(list(self._lessons)[: self.max_batch])

    def _execute(self, jobs: list[Job]) -> list[Reading]:
        """No answer depends on a lesson, so it waits until its slot is next used."""
        searches = [job for job in jobs if job.rates is None]
        for job in jobs:
            if job.rates is not None:
                self._learn([job.slot])
                patch = np.empty_like(self.runtime.inputs.patches[0])
                self._lessons[job.slot] = self._crop(job, patch), job.rates
        if self._lessons:
            self._learn({job.slot for job in searches})
        inputs, architecture, readings = self.runtime.inputs, self.preset.architecture, []
        for start in range(0, len(searches), self.max_batch):
            batch = searches[start : start + self.max_batch]
            for row, job in enumerate(batch):
                inputs.slots[row] = job.slot
                self._crop(job, inputs.patches[row])
            self.launches += 1
            for job, values in zip(batch, self.runtime.locate(len(batch)).tolist(), strict=True):
                readings.append(to_reading(values, job.centre, job.scale, architecture))
        return readings

    def _learn(self, slots: Iterable[int]) -> None:
        inputs, due = self.runtime.inputs, [slot for slot in slots if slot in self._lessons]
        for start in range(0, len(due), self.max_batch):
            batch = due[start : start + self.max_batch]
            for row, slot in enumerate(batch):
                inputs.slots[row] = slot
                inputs.patches[row], inputs.rates[row] = self._lessons[slot]
            self.launches += 1
            self.runtime.learn(len(batch))
            for slot in batch:  # only now, so that a lesson whose launch failed is not skipped
                del self._lessons[slot]

    def _crop(self, job: Job, out: Patch) -> Patch:
        return crop(job.frame, job.centre, self.preset.architecture.cell_mm * job.scale, out)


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
