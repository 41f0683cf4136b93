"""Stand-ins for a scanner and for control software, connected to one live session.

The first sends the phantom's frames in real time. The second watches the session through the SDK,
and results are judged as it receives them. Times are on `time.monotonic()`.
"""

import math
import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from sonolock.client import Client, Session, Watcher
from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Floats, Frame, Pixels, Vector
from sonolock.core.result import HoldReason, Result
from sonolock.core.settings import Calibration, Purpose, SessionSettings, Window
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.qa.commissioning.motions import BREATH_MM, BREATH_S, SEEN_AXES, Motion, sine
from sonolock.qa.commissioning.outcome import FrameCount
from sonolock.qa.commissioning.record import Record
from sonolock.qa.commissioning.settings import Protocol

# A sagittal image from above: its x is the room's Y, and its depth is -Z.
PROBE_TO_ROOM = np.array([[0.0, 0, -1, 0], [1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
PATIENCE_S = 10.0
ZERO_S = 0.4
_STILL_NOTE = (
    "The phantom does not breathe in this test, so the session has the setting still_phantom: the "
    "gate does not wait for a breath, and the whole picture may shift. Never set it for a patient."
)


class Tamper:
    """Comes between the phantom and the server. This one changes nothing."""

    def stand_in(self, due_s: float) -> Phantom | None:
        """Return another phantom to draw the frame that is due then."""
        return None

    def corrupt(self, frame: Frame) -> Frame | None:
        """Return what is sent in place of a frame, if anything."""
        return frame


class Received(NamedTuple):
    """A result, and when it arrived."""

    at_s: float
    result: Result


class _Drawn(NamedTuple):
    """A frame that the phantom drew in time to send it."""

    due_s: float
    true_mm: Floats  # the landmarks' mean position in the room's Y and Z
    was_late: bool  # by over half a period


def scene(protocol: Protocol) -> PhantomSettings:
    """Return the phantom in good conditions."""
    return PhantomSettings(0, protocol.size_px, protocol.spacing_mm, protocol.fps, spread=0.2)


def measuring(protocol: Protocol, horizon_s: float = 0.0) -> SessionSettings:
    """Return settings under which even very late results arrive, so that they can be measured."""
    calibration = Calibration(tuple(np.eye(4).flat))
    return SessionSettings(
        Purpose.LIVE, protocol.period_s, PATIENCE_S, horizon_s=horizon_s, calibration=calibration
    )


def gating(protocol: Protocol, limit_mm: float) -> SessionSettings:
    """Return the settings of a gate, with a window on the axes that the image shows."""
    window = Window((-math.inf, -limit_mm, -limit_mm), (math.inf, limit_mm, limit_mm))
    return replace(measuring(protocol), max_age_s=protocol.max_age_ms / 1000, window=window)


class Rig:
    """The phantom rests at the start of its motion until `play`."""

    def __init__(
        self, session: Session, feeder: Session, appearance: PhantomSettings, motion: Motion
    ):
        self.session, self.feeder = session, feeder
        self.tamper = Tamper()
        self.last_breath: deque[Pixels] = deque(maxlen=round(BREATH_S * appearance.fps))  # as sent
        self.received: list[Received] = []
        self.start_s = self._stopped_s = math.inf
        settings = session.info().settings
        self._is_still = settings.still_phantom
        self._pose = PROBE_TO_ROOM if settings.probe_may_move else None
        self._period_s, self._motion = 1 / appearance.fps, motion
        self._phantom = Phantom(appearance, self._in_image_mm)
        self._drawn: list[_Drawn] = []
        self._stop = threading.Event()
        self._threads: list[Future[None]] = []

    def variant(self, change: Callable[[PhantomSettings], PhantomSettings]) -> Phantom:
        """Return a phantom that looks different and moves alike."""
        return Phantom(change(self._phantom.settings), self._in_image_mm)

    def set_up(self, watch_s: float = ZERO_S, others_px: Sequence[Vector] = ()) -> None:
        """Choose the vessels and any other points, watch them, and zero, as an operator would."""
        shot = self._phantom.at(time.monotonic())
        points_px = [*map(tuple, shot.truth_px.tolist()), *others_px]
        self.session.init_landmarks(shot.frame, {f"L{n}": px for n, px in enumerate(points_px, 1)})
        since_s = time.monotonic() + watch_s
        if not self.wait_for(lambda result: (result.captured_at_s or 0) > since_s, since_s):
            raise PreconditionError(f"no frame was answered in {PATIENCE_S:g} s")
        for patience_left in reversed(range(5)):
            try:
                self.session.zero_here(ZERO_S)
                return
            except PreconditionError:  # try again, in case the cause was a short gap in the frames
                if not patience_left:
                    raise
                self.wait_until(time.monotonic() + ZERO_S)

    def arm(self) -> None:
        self.session.arm(self.session.info().revision)

    def turn_beam_on(self) -> None:
        self.arm()
        if not self.wait_for(lambda result: result.beam_on, time.monotonic(), PATIENCE_S / 2):
            reasons = ", ".join(self.received[-1].result.reasons)
            raise PreconditionError(f"the beam was never allowed at the reference: {reasons}")

    def play(self) -> Record:
        """Play the motion to its end, and return what was measured, timed from its start."""
        self.start_s = time.monotonic() + 2 * self._period_s  # the next frame is drawn already
        end_s = self.start_s + self._motion.duration_s
        self.wait_until(end_s)
        self.wait_for(lambda result: (result.captured_at_s or 0) >= end_s, end_s)
        return self._record(end_s)

    def wait_until(self, until_s: float) -> None:
        while (left_s := until_s - time.monotonic()) > 0:
            for thread in self._threads:
                if thread.done():
                    thread.result()
                    raise PreconditionError("the server ended the session")
            time.sleep(min(left_s, 0.02))

    def wait_for(
        self, wanted: Callable[[Result], bool], since_s: float, timeout_s: float = PATIENCE_S
    ) -> Received | None:
        """Return the first wanted result that arrives from `since_s` on."""
        while not (found := [r for r in self.received if r.at_s >= since_s and wanted(r.result)]):
            if time.monotonic() > since_s + timeout_s:
                return None
            self.wait_until(time.monotonic() + 0.05)
        return found[0]

    def between(self, start_s: float, end_s: float) -> list[Received]:
        """Return the result that stood at the start, and those that came until the end."""
        before = [received for received in self.received if received.at_s <= start_s][-1:]
        return before + [received for received in self.received if start_s < received.at_s < end_s]

    def count_frames(self, start_s: float, end_s: float) -> FrameCount:
        """Count the frames that were sent between two times, and those that were due."""
        first_s, end_s = self._drawn[0].due_s, min(end_s, self._stopped_s, time.monotonic())
        first, last = ((time_s - first_s) / self._period_s for time_s in (start_s, end_s))
        sent = sum(start_s <= frame.due_s <= end_s for frame in self._drawn)
        # A frame that is due on the very start or end may round either way.
        return FrameCount(sent, max(sent, math.floor(last) - math.floor(first)), 1 / self._period_s)

    @property
    def notes(self) -> tuple[str, ...]:
        return (*([_STILL_NOTE] if self._is_still else []), *self.load_notes)

    @property
    def load_notes(self) -> tuple[str, ...]:
        if not self._drawn:
            return ()
        frames = self.count_frames(self._drawn[0].due_s, math.inf)
        late, left_out = sum(frame.was_late for frame in self._drawn), frames.due - frames.delivered
        if frames.percent(late + left_out) <= 5:
            return ()
        return (
            f"This computer could not keep up. Of {frames.due} frames, the set-up's included, it "
            f"left out {left_out} and sent {late} over half a period late, which counts against "
            "the server. Use an idle computer, or a smaller --size.",
        )

    @contextmanager
    def streaming(self, watcher: Watcher) -> Iterator[None]:
        with ThreadPoolExecutor(2) as pool:
            self._threads = [pool.submit(self._feed), pool.submit(self._listen, watcher)]
            try:
                yield
            finally:
                self._stopped_s = time.monotonic()
                self._stop.set()

    def _in_image_mm(self, time_s: float) -> tuple[float, float, float]:
        x_mm, y_mm, depth_mm = self._motion.at(time_s - self.start_s) @ PROBE_TO_ROOM[:3, :3]
        return float(x_mm), float(y_mm), float(depth_mm)

    def _feed(self) -> None:
        period_s, due_s = self._period_s, time.monotonic()
        while not self._stop.is_set():
            # Frames that cannot be drawn in time are left out, as a scanner's would be.
            due_s += period_s * (1 + max(0, time.monotonic() - due_s) // period_s)
            tamper = self.tamper
            shot = (tamper.stand_in(due_s) or self._phantom).at(due_s)
            seen_mm = PROBE_TO_ROOM[1:3, :2] @ shot.frame.geometry.to_mm(shot.truth_px).mean(axis=0)
            time.sleep(max(0, due_s - time.monotonic()))
            self._drawn.append(_Drawn(due_s, seen_mm, time.monotonic() > due_s + period_s / 2))
            if frame := tamper.corrupt(replace(shot.frame, probe_to_room=self._pose)):
                self.last_breath.append(frame.pixels)
                self.feeder.submit(frame)

    def _listen(self, watcher: Watcher) -> None:
        while not self._stop.is_set():
            result = watcher.next(0.1).result  # on a time-out it repeats the last
            last = self.received[-1].result if self.received else Result()
            if (result.sequence, result.reasons) != (last.sequence, last.reasons):
                self.received.append(Received(time.monotonic(), result))
            if HoldReason.SHUTDOWN in result.reasons:
                return

    def _record(self, end_s: float) -> Record:
        drawn = [frame for frame in self._drawn if self.start_s <= frame.due_s <= end_s]
        rows = {frame.due_s: row for row, frame in enumerate(drawn)}
        received_s = np.full(len(rows), np.nan)
        measured_mm, predicted_mm = np.full((2, len(rows), 2), np.nan)
        for at_s, result in reversed(self.received):
            if (row := rows.get(result.captured_at_s or math.nan)) is not None:
                received_s[row] = at_s - self.start_s
                for table, target in (
                    (measured_mm, result.target),
                    (predicted_mm, result.predicted_target),
                ):
                    if target and target.room_mm:
                        table[row] = target.room_mm[1:]
        captured_s = np.array(list(rows)) - self.start_s
        # Vessels cross the image plane at a slant, so motion through the plane also moves their
        # cross-sections within it. That is real motion of the landmarks, and belongs to the truth.
        slides_mm = [frame.true_mm for frame in drawn] - self._drawn[0].true_mm
        slides_mm -= self._motion.at(captured_s)[:, 1:]

        def true_mm(times_s: Floats) -> Floats:
            slid_mm = np.transpose([np.interp(times_s, captured_s, mm) for mm in slides_mm.T])
            return np.asarray(self._motion.at(times_s)[:, 1:] + slid_mm)

        frames = self.count_frames(self.start_s, end_s)
        return Record(SEEN_AXES, captured_s, received_s, measured_mm, predicted_mm, true_mm, frames)


@contextmanager
def open_rig(
    client: Client, settings: SessionSettings, appearance: PhantomSettings, motion: Motion
) -> Iterator[Rig]:
    """Yield a rig that streams, is zeroed and is disarmed."""
    with _streaming_rig(client, settings, appearance, motion) as rig:
        rig.set_up()
        yield rig


@contextmanager
def open_patient(
    client: Client,
    protocol: Protocol,
    latch_after_s: float,
    breath_mm: float = BREATH_MM,
    others_px: Sequence[Vector] = (),
) -> Iterator[Rig]:
    """Yield a rig that is set up as for a patient, whose liver breathes under a body wall.

    The probe is clamped, and the window holds the whole breath, so that only a fault can hold.
    """
    clamped = Calibration(tuple(np.eye(4).flat), tuple(PROBE_TO_ROOM.flat))
    settings = gating(protocol, 2 * BREATH_MM + 5)
    settings = replace(settings, calibration=clamped, latch_after_s=latch_after_s)
    motion = sine(breath_mm, BREATH_S, math.inf)
    with _streaming_rig(client, settings, as_on_screen(scene(protocol)), motion) as rig:
        rig.start_s = time.monotonic()
        rig.set_up(1.5 * BREATH_S, others_px)
        yield rig


@contextmanager
def _streaming_rig(
    client: Client, settings: SessionSettings, appearance: PhantomSettings, motion: Motion
) -> Iterator[Rig]:
    with ExitStack() as stack:
        name = f"commission-{secrets.token_hex(6)}"
        session = stack.enter_context(client.session(settings=settings, session_id=name))
        rig = Rig(session, stack.enter_context(client.attach(name)), appearance, motion)
        stack.enter_context(rig.streaming(stack.enter_context(session.watch(backlog=1000))))
        try:
            yield rig
        except PreconditionError as error:
            # Frames that this computer left out look like lost landmarks to the server.
            raise PreconditionError(" ".join([f"{error}.", *rig.load_notes])) from None
