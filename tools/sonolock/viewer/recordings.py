"""A recording, shown as the server answered it then. Nothing is tracked again."""

from array import array
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sonolock.core.errors import InvalidInputError, PreconditionError
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Purpose
from sonolock.core.state import Status
from sonolock.server.recording import Recording, Step
from sonolock.viewer.commands import Command
from sonolock.viewer.history import Sample
from sonolock.viewer.scene import Mode, Scene, Still
from sonolock.wire.sessions import apply_update, decode_settings


class RecordingReel:
    """One scene per result. Only their offsets and times are kept in memory."""

    loops_from = None

    def __init__(self, path: Path) -> None:
        self._recording = recording = Recording(path)
        self._offsets, self._times_s = array("q"), array("d")
        self._with_frame = array("q")  # the results that answer a readable frame
        self._settings = [(0, decode_settings(recording.header.settings))]  # from each result on
        for step in recording.steps(with_frames=False):
            if step.event.HasField("update") and not step.event.refusal:
                settings = apply_update(step.event.update, self._settings[-1][1])
                self._settings.append((len(self._offsets), settings))
            if step.event.HasField("frame"):
                self._with_frame.append(len(self._offsets))
            if step.result:
                self._offsets.append(step.offset)
                self._times_s.append(step.event.at_s - recording.header.opened_at_s)
        self.count = len(self._offsets)
        coverage = recording.coverage
        self._early_end = "" if coverage.is_complete else coverage.describe_end()
        if not self._with_frame:
            raise InvalidInputError(f"{path} holds no frame. {coverage.describe_end()}")

    def time_of(self, index: int) -> float:
        return self._times_s[index]

    def scene(self, index: int) -> Scene:
        step, result = next(self._answers(index, with_frames=True))
        still = None
        if shown := bisect_right(self._with_frame, index):  # between frames, the last one stays up
            last = self._with_frame[shown - 1]
            then, answer = (step, result) if last == index else next(self._answers(last, True))
            still = Still.of(then.frame, answer) if then.frame else None
        settings = self._settings[bisect_right(self._settings, index, key=lambda s: s[0]) - 1][1]
        status = Status(settings, result.epoch, result.revision, landmarks=tuple(result.landmarks))
        return Scene(
            Mode.RECORDING,
            f"{self._recording.header.session_id} in {self._recording.path.name}",
            result,
            replace(status, armed=HoldReason.DISARMED not in result.reasons),
            self.time_of(index),
            still,
            utc_s=self._recording.utc_s(step.event.at_s),
            early_end=self._early_end,
        )

    def samples(self, indices: range) -> list[Sample]:
        answers = islice(self._answers(indices.start, with_frames=False), len(indices))
        return [
            Sample.of(self.time_of(n), r, r.age_s if r.purpose is Purpose.LIVE else None)
            for n, (_, r) in enumerate(answers, indices.start)
        ]

    def edit(self, command: Command, index: int, clicked: Still | None) -> None:
        raise PreconditionError("a recording cannot be changed")

    def _answers(self, index: int, with_frames: bool) -> Iterator[tuple[Step, Result]]:
        for step in self._recording.steps(self._offsets[index], with_frames):
            if step.result:
                yield step, step.result
        raise InvalidInputError(f"{self._recording.path} has been cut short since it was opened")
