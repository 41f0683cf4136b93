"""A recording, shown as the server answered it then. Nothing is tracked again."""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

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
    """One scene per result. Only the recording's index is kept in memory."""

    loops_from = None

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._contents = contents = recording.contents
        self._settings = [(0, decode_settings(recording.header.settings))]  # from each offset on
        for offset, event in zip(contents.request_offsets, recording.requests(), strict=True):
            if event.HasField("update") and not event.refusal:
                self._settings.append((offset, apply_update(event.update, self._settings[-1][1])))
        self.count = len(contents.offsets)
        coverage = recording.coverage
        self._early_end = "" if coverage.is_complete else coverage.describe_end()
        if contents.first_frame is None:
            raise InvalidInputError(f"{recording.path} holds no frame. {coverage.describe_end()}")

    def time_of(self, index: int) -> float:
        return self._contents.times_s[index] - self._recording.header.opened_at_s

    def scene(self, index: int) -> Scene:
        step, result = next(self._answers(index, with_frames=True))
        still = None
        if (last := self._contents.last_frame(index)) is not None:  # it stays up until the next
            then, answer = (step, result) if last == index else next(self._answers(last, True))
            still = Still.of(then.frame, answer) if then.frame else None
        changes = bisect_right(self._settings, step.offset, key=lambda change: change[0])
        settings = self._settings[changes - 1][1]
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
        for step in self._recording.steps(self._contents.offsets[index], with_frames):
            if step.result:
                yield step, step.result
