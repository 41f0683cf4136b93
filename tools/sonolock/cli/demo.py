"""`sonolock demo`: a phantom, the SDK and a real server, with the truth to compare against."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
import typer

from sonolock.cli.local_server import LocalServer
from sonolock.cli.view import BrowserOption, viewing
from sonolock.client import Client, HoldReason, Result, Session, State, Window
from sonolock.core.errors import PreconditionError
from sonolock.core.frame import Floats, Frame
from sonolock.core.state import TARGET_NAME

WINDOW_MM = 4.0
AGREEMENT_MM = 6.0  # the liver deforms, and the landmarks are far apart
HORIZON_S = 0.1
SET_UP_SHARE = 0.3  # of the run: then the mean position so far becomes the reference
VIEWED_SET_UP_S = 4.0
VIEWED_LIFT_S = 30.0
REPEAT_S = 10.0  # between two reports that it still cannot arm
INDENT = " " * 10  # past the column of times


@dataclass(frozen=True)
class Scene:
    """A phantom as the demo needs it. `at` gives a frame and the visible landmarks' truth in mm."""

    title: str
    fps: float
    axes: int
    at: Callable[[float], tuple[Frame, dict[str, Floats]]]
    seed: Callable[[Session], object]


@dataclass
class Tally:
    """What the summary is made from."""

    errors_mm: list[float] = field(default_factory=list)
    latencies_s: list[float] = field(default_factory=list)
    visible: int = 0
    why_not_armed: str = ""


def command(
    seconds: Annotated[
        float | None,
        typer.Option(min=1, max=86400, help="How long to run: 12 s, or with --view an hour."),
    ] = None,
    volumes: Annotated[bool, typer.Option("--volumes", help="Track a 3D target.")] = False,
    view: Annotated[bool, typer.Option("--view", help="Watch and operate it in a page.")] = False,
    browser: BrowserOption = True,
) -> None:
    """Track the built-in phantom through a real server, and print the error and the latency."""
    seconds = seconds or (3600 if view else 12)
    lift_at_s = min(0.7 * seconds, VIEWED_LIFT_S) if view else 0.7 * seconds
    lifts_s = ((lift_at_s, lift_at_s + min(1.0, seconds / 10)),)
    with LocalServer() as server, Client(server.address) as client:
        info = client.info()
        print(f"Server on {server.address}: {info.preset} preset, {info.runtime}, {info.device}")
        scene = _volume_scene(lifts_s) if volumes else _liver_scene(lifts_s)
        print(f"{scene.title}; the probe is lifted at {lifts_s[0][0]:.1f} s")
        window = Window((-WINDOW_MM,) * scene.axes, (WINDOW_MM,) * scene.axes)
        with client.session(
            session_id="phantom-demo",
            frame_period_s=1 / scene.fps,
            max_age_s=5 / scene.fps,
            horizon_s=HORIZON_S,
            window=window,
            agreement_mm=AGREEMENT_MM,
        ) as session:
            scene.seed(session)
            if view:
                with (
                    suppress(KeyboardInterrupt),
                    viewing(server.address, session.id, browser) as remark,
                ):
                    _play(scene, session, seconds, remark)
            else:
                _summarise(_stream(scene, session, seconds), session)


def _liver_scene(lifts_s: tuple[tuple[float, float], ...]) -> Scene:
    from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen

    settings = as_on_screen(PhantomSettings(lifts_s=lifts_s))
    phantom = Phantom(settings)
    first = phantom.at(0)
    points_px = {f"vessel-{n}": tuple(point) for n, point in enumerate(first.truth_px, 1)}

    def at(time_s: float) -> tuple[Frame, dict[str, Floats]]:
        shot = phantom.at(time_s)
        rows = zip(points_px, shot.frame.geometry.to_mm(shot.truth_px), shot.hidden, strict=True)
        return shot.frame, {name: truth_mm for name, truth_mm, hidden in rows if not hidden}

    def seed(session: Session) -> None:
        frame = Frame(first.frame.pixels, first.frame.geometry, time.monotonic())
        session.init_landmarks(frame, points_px)

    title = f"{len(points_px)} vessels in a breathing liver at {settings.fps:g} Hz"
    return Scene(title, settings.fps, 2, at, seed)


def _volume_scene(lifts_s: tuple[tuple[float, float], ...]) -> Scene:
    from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings

    print("Building the target's feature library (the first run also compiles its kernels)")
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example

    settings = VolumePhantomSettings(lifts_s=lifts_s)
    phantom = VolumePhantom(settings)
    first = phantom.at(0)
    library, _ = build_library([Example(first.frame, first.mask)])

    def at(time_s: float) -> tuple[Frame, dict[str, Floats]]:
        shot = phantom.at(time_s)
        return shot.frame, {} if shot.hidden else {TARGET_NAME: shot.centre_mm}

    title = f"A deforming target in volumes at {settings.fps:g} Hz"
    return Scene(title, settings.fps, 3, at, lambda s: s.init_target(library.to_bytes()))


def _paced(scene: Scene, seconds: float) -> Iterator[tuple[float, Frame, dict[str, Floats]]]:
    started_s = time.monotonic()
    for index in range(math.ceil(seconds * scene.fps)):
        time_s = index / scene.fps
        frame, truth_mm = scene.at(time_s)
        time.sleep(max(0.0, started_s + time_s - time.monotonic()))
        yield time_s, frame, truth_mm


def _stream(scene: Scene, session: Session, seconds: float) -> Tally:
    tally, shown = Tally(), None
    arming = Arming(session, SET_UP_SHARE * seconds, lambda _: None)
    for time_s, frame, truth_mm in _paced(scene, seconds):
        captured_at_s = time.monotonic()
        result = session.track(frame, captured_at_s=captured_at_s)
        tally.latencies_s.append(time.monotonic() - captured_at_s)
        tally.visible += len(truth_mm)
        for name, true_mm in truth_mm.items():
            seen = result[name]
            if seen.state is State.TRACKING and seen.position_mm:
                tally.errors_mm.append(math.dist(seen.position_mm, true_mm))
        if result.reasons != shown:
            shown = result.reasons
            print(f"{time_s:6.2f} s  {_gate(result)}", flush=True)
        arming.follow(time_s, result)
    tally.why_not_armed = arming.why_not
    return tally


def _play(scene: Scene, session: Session, seconds: float, remark: Callable[[str], None]) -> None:
    """Arm once, then leave the session to the page. Its edits would make an error meaningless."""
    arming = Arming(session, min(SET_UP_SHARE * seconds, VIEWED_SET_UP_S), remark)
    for time_s, frame, _ in _paced(scene, seconds):
        arming.follow(time_s, session.track(frame, captured_at_s=time.monotonic()))


class Arming:
    """Zeroes and arms once, as an operator would, and meanwhile says why it has not."""

    def __init__(self, session: Session, due_s: float, remark: Callable[[str], None]) -> None:
        self._session, self._due_s, self._remark = session, due_s, remark
        self._revision = session.info().revision
        self._is_done = self._is_left = False
        self._said_at_s = -math.inf
        self.why_not = ""
        self._say(f"it first watches {due_s:g} s of breathing")

    def follow(self, time_s: float, result: Result) -> None:
        if self._is_done:
            return
        if HoldReason.DISARMED not in result.reasons:  # on the page
            self._finish()
        elif result.revision != self._revision and not self._is_left:
            self._is_left = True
            self._say("the session was changed on the page, so zeroing and arming are yours")
        elif time_s >= self._due_s and not self._is_left:
            try:
                self._session.arm(self._session.zero_here(min(self._due_s, 10)).revision)
            except PreconditionError as error:  # The next frame tries again.
                if time_s >= self._said_at_s + REPEAT_S:
                    self._said_at_s = time_s
                    self._say(f"{error}. Is this computer overloaded?")
            else:
                print(f"{INDENT}zeroed and armed, with a window of +/-{WINDOW_MM:g} mm", flush=True)
                self._finish()

    def _say(self, why_not: str) -> None:
        self.why_not = f"The demo has not armed: {why_not}"
        print(f"{INDENT}{self.why_not}", flush=True)
        self._remark(self.why_not)

    def _finish(self) -> None:
        self._is_done, self.why_not = True, ""
        self._remark("")


def _gate(result: Result) -> str:
    return "BEAM ON" if result.beam_on else f"hold: {', '.join(result.reasons)}"


def _summarise(tally: Tally, session: Session) -> None:
    if not tally.errors_mm:
        raise PreconditionError("nothing was tracked in time: is this computer overloaded?")
    info, errors_mm = session.info(), tally.errors_mm
    median_ms, p99_ms = np.percentile(tally.latencies_s, (50, 99)) * 1e3
    print(f"Error    mean {np.mean(errors_mm):.2f} mm, p95 {np.percentile(errors_mm, 95):.2f} mm")
    print(f"Latency  median {median_ms:.1f} ms, p99 {p99_ms:.1f} ms (round trip through the SDK)")
    print(f"Tracked  {len(errors_mm) / tally.visible:.1%} of visible positions")
    print(f"Frames   {info.frames_received} sent, {info.frames_dropped} dropped")
    print(f"Beam on  {info.beam_on_s:.1f} s of {info.armed_s:.1f} s armed")
    if tally.why_not_armed:
        print(tally.why_not_armed)
