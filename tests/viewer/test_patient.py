"""The patient's display for breath-hold."""

import base64
import io
import math
import signal
import time
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect
from typer.testing import CliRunner

from sonolock.cli.main import build_app
from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame
from sonolock.core.result import BreathHold, Displacement, HoldReason, Result
from sonolock.core.settings import Purpose, SessionSettings, Window
from sonolock.core.state import Status
from sonolock.motion.rule import BREATHING
from sonolock.viewer.patient_guide import BAND, Axis, Guide
from tests.serving import wait_for
from tests.viewer.helpers import LAX, Scanner

WINDOW = Window((-3, -3), (3, 3))
GREEN = 53, 224, 124


def cue(guide, move_mm, now_s=0.0, window=WINDOW, epoch=1, **changes):
    limits = zip(window.low_mm, move_mm, window.high_mm, strict=True)
    is_inside = all(low + 0.5 <= mm <= high - 0.5 for low, mm, high in limits)
    result = Result(
        reasons=() if is_inside else (HoldReason.OUT_OF_WINDOW,),
        epoch=epoch,
        target=Displacement(move_mm, None, 0.5),
    )
    status = Status(SessionSettings(Purpose.LIVE, window=window), epoch)
    return guide.follow(replace(result, **changes), status, now_s)


@pytest.mark.parametrize("way", [(0.2, 1), (0.2, -1), (-1, 0.2)], ids=str)
def test_the_bar_rises_from_free_breathing_and_is_in_the_band_just_when_the_gate_agrees(way):
    guide = Guide(20)
    assert cue(guide, (0, 0)) is None  # Which way is up is not yet known.
    cues = [cue(guide, tuple(mm * np.array(way))) for mm in np.arange(-40.1, 12, 0.25)]
    heights = [one.height for one in cues]
    assert heights == sorted(set(heights))
    assert 0 < heights[0] < heights[-1] < 1
    assert all(one.is_inside == (BAND[0] <= one.height <= BAND[1]) for one in cues)
    assert cue(guide, (0, 0), epoch=2) is None  # It may be another patient.


def test_a_given_axis_stands_and_an_open_side_extends_the_band():
    guide, window = Guide(20, Axis.parse("-Y")), Window((-3, -math.inf), (3, 2))
    assert cue(guide, (0, -20), window=window).band == (BAND[0], 1)
    assert cue(guide, (-30, 1.5), window=window).height == pytest.approx(BAND[0])
    assert not cue(guide, (-30, 0), window=window).is_inside
    assert cue(Guide(20, Axis.parse("+z")), (0, 0)) is None


def test_the_count_runs_through_a_slip_and_starts_again_only_after_a_breath():
    guide = Guide(20)
    course = {0: -15, 1: -4, 7: -4, 31: -15}
    counts = [cue(guide, (0, course.get(now_s, 0)), now_s).left_s for now_s in range(34)]
    assert counts == [None, None, *range(20, 0, -1), *[0] * 9, None, 20, 19]
    assert cue(guide, (0, 0), 40).left_s == 20  # The blank screen said to breathe meanwhile.
    under_way = BreathHold(12, (0, 0), 0, 0)
    assert cue(Guide(20, Axis(1, 1)), (0, 0), breath_hold=under_way).left_s == 8


@pytest.mark.parametrize("reason", HoldReason)
def test_only_a_target_that_can_be_trusted_is_shown(reason):
    is_trusted = reason in BREATHING | {HoldReason.DISARMED, HoldReason.DWELL}
    assert bool(cue(Guide(20, Axis(1, 1)), (0, 0), reasons=(reason,))) == is_trusted


def test_a_result_is_never_drawn_against_another_revisions_window():
    assert cue(Guide(20, Axis(1, 1)), (0, 0), revision=1) is None


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--hold-s 9", "without --patient"),
        ("--patient a.mcap", "takes no file"),
        ("--patient --inhale y", r"a sign and an axis, such as \+y"),
        ("--patient --save-snapshot a", "does not apply to the patient's display"),
    ],
)
def test_options_that_do_not_fit_are_refused(server, words, cause):
    words = ["view", "--no-browser", "--server", server.address, *words.split()]
    with pytest.raises(InvalidInputError, match=cause):
        CliRunner().invoke(build_app("view"), words, catch_exceptions=False)


def green_share(page, png=None):
    picture = np.array(Image.open(io.BytesIO(png or page.screenshot())).convert("RGB"))
    return (picture == GREEN).all(axis=2).mean()


def green_shares_while_the_script_hangs(page):
    debugger, film = page.context.new_cdp_session(page), []

    def keep(shot):
        film.append((shot["metadata"]["timestamp"], base64.b64decode(shot["data"])))
        debugger.send("Page.screencastFrameAck", {"sessionId": shot["sessionId"]})

    debugger.on("Page.screencastFrame", keep)
    debugger.send("Page.startScreencast", {"format": "png", "maxWidth": 160})
    wait_for(lambda: page.wait_for_timeout(50) or film)
    hang = "const end = Date.now() + 2500; while (Date.now() < end); return end / 1000;"
    end_s = page.evaluate(f"() => {{{hang}}}")
    debugger.send("Page.stopScreencast")
    return [green_share(page, png) for at_s, png in film if at_s < end_s]


def test_a_patient_is_guided_sees_no_control_and_is_never_left_with_an_old_bar(
    page, view, server, client, shots
):
    frames = [shot.frame for shot in shots]
    with client.session(window=Window((-2, -2), (2, 2)), **LAX) as session:
        first = Frame(frames[0].pixels, frames[0].geometry, time.monotonic())
        session.init_landmarks(first, {"vessel": tuple(shots[0].truth_px[0])})
        with Scanner(session, frames[:2]) as scanner:
            wait_for(lambda: scanner.sent)
            words = "--server", server.address, "--session", session.id, "--hold-s", 60
            viewer = view("--patient", *words, "--inhale=-y")
            page.goto(viewer.url)
            expect(page.get_by_text("Breathe normally")).to_be_visible()
            assert green_share(page) == 0  # There is no reference.
            session.zero_here()
            expect(page.locator("#word")).to_have_text("Hold")
            expect(page.locator("#count")).to_have_text("58")
            wait_for(lambda: green_share(page) > 0.1)

            assert page.locator("a, button, input, select, form").count() == 0
            for path in ("commands", "scenes", "static/main.js", "index.html"):
                origin = f"http://{viewer.host}"
                for method in ("GET", "POST"):
                    assert viewer.request(method, viewer.root + path, Origin=origin)[0] == 404
            assert viewer.request("GET", "/cue")[0] == 403
            assert session.id.encode() not in viewer.request("GET", f"{viewer.root}cue")[2]

            for process in (viewer.process, server.process):  # as when the network fails
                process.send_signal(signal.SIGSTOP)
                try:
                    wait_for(lambda: green_share(page) == 0)
                finally:
                    process.send_signal(signal.SIGCONT)
                wait_for(lambda: green_share(page) > 0.1)

            assert green_shares_while_the_script_hangs(page)[-1] == 0

            scanner.frames = [replace(frames[0], pixels=np.zeros_like(frames[0].pixels))]
            expect(page.locator("#cue")).to_be_hidden()
