import base64
import io
import math
import re
import signal

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from sonolock.client import Client, Frame, Window
from sonolock.server.recording import Recording
from tests.serving import LocalServer, wait_for
from tests.viewer.helpers import (
    LAX,
    SPACING_MM,
    Scanner,
    armed,
    click_pixel,
    go_to,
    note_commands,
    note_verdicts,
    position_mm,
    row,
    set_window,
    type_into,
    zero_here,
)


def test_a_session_is_set_up_and_armed_without_code(page, view, server, client, shots):
    frames = [shot.frame for shot in shots]
    with client.session(**LAX) as session, Scanner(session, frames[:2]) as scanner:
        viewer = view("--server", server.address, "--session", session.id)
        page.goto(viewer.url)
        expect(page.locator("#why")).to_contain_text("Not armed yet · No reference · No window")
        expect(page.locator("#hint")).to_contain_text("Click a vessel")
        click_pixel(page, shots[0].truth_px[0])
        expect(row(page, "L1")).to_contain_text("Tracking")
        assert position_mm(page, "L1") == pytest.approx(shots[0].truth_px[0] * SPACING_MM, abs=1)
        expect(page.locator("#arm")).to_be_disabled()

        set_window(page, x=("", ""), y=("-3", "3mm"))  # a slip must not open that side
        expect(page.locator("#refusal")).to_contain_text("y high limit: “3mm” is not a number")
        type_into(page.get_by_label("y high limit"), "3")
        expect(page.locator("#refusal")).to_be_hidden()
        set_window(page, y=("3", "-3"))
        expect(page.locator("#refusal")).to_contain_text("y low limit: 3 mm must be below")
        set_window(page, y=("-3", "2,5"))
        expect(page.locator("#why")).not_to_contain_text("No window")
        assert session.info().settings.window == Window((-math.inf, -3), (math.inf, 2.5))
        zero_here(page)
        expect(page.locator("#arm")).to_be_enabled()
        type_into(page.get_by_label("y high limit"), "9")  # typed, but not in force
        expect(page.locator("#arm")).to_be_disabled()
        page.keyboard.press("Escape")

        info = session.info()
        assert "revision" in viewer.refusal(do="arm", epoch=str(info.epoch), revision=1)
        assert "anew" in viewer.refusal(do="arm", epoch="other", revision=info.revision)
        page.hover("#arm")
        page.mouse.down()  # Someone else edits between the press and the release.
        edited = session.update(dwell_s=info.settings.dwell_s)
        expect(page.locator("#gate-note")).to_contain_text(f"Revision {edited.revision}")
        page.mouse.up()
        expect(page.locator("#refusal")).to_contain_text("check what has changed")
        assert not session.info().armed
        page.click("#arm")
        expect(page.locator("#verdict")).to_have_text("BEAM ON")

        expect(page.locator("#hint")).to_have_text("Locked while armed")
        click_pixel(page, shots[0].truth_px[1])
        assert "disarm" in viewer.refusal(do="remove", name="L1")
        assert (session.info().armed, session.info().landmarks) == (True, ("L1",))

        for index in range(4, 24, 4):  # 4 mm down
            scanner.frames, sent = frames[index : index + 2], scanner.sent
            wait_for(lambda: scanner.sent > sent)  # noqa: B023
        expect(page.locator("#verdict")).to_have_text("HOLD")
        expect(page.locator("#why")).to_have_text("Outside the window")
        page.click("#disarm")
        expect(page.locator("#armed")).to_contain_text("Disarmed by you")
        row(page, "L1").get_by_role("button", name="Remove").click()
        wait_for(lambda: not session.info().landmarks)


def test_a_key_presses_only_the_button_that_tab_has_reached(page, live):
    commands, keyboard = note_commands(page), page.keyboard

    def stray_keys():
        for key in ("Space", "Enter"):
            keyboard.press(key)

    page.click("#disarm")
    page.click("#arm")
    expect(page.locator("#armed")).to_have_text("● Armed")
    live.session.disarm()  # as the session does by itself after a long loss
    expect(page.locator("#arm")).to_be_enabled()
    stray_keys()

    page.hover("#arm")  # the operator presses, thinks better of it, and slides off
    page.mouse.down()
    page.mouse.move(5, 5)
    page.mouse.up()
    stray_keys()

    page.click("#duration")
    expect(page.locator("#arm")).to_be_enabled()
    for _ in ("zero", "x low", "x high", "y low", "y high", "set window", "arm"):
        keyboard.press("Tab")
    expect(page.locator("#arm")).to_be_focused()
    assert commands == ["disarm", "arm"]
    keyboard.press("Space")
    stray_keys()
    expect(page.locator("#verdict")).to_have_text("BEAM ON")
    assert commands == ["disarm", "arm", "arm"]


def test_the_page_holds_when_the_viewer_freezes_or_dies(page, live):
    live.viewer.process.send_signal(signal.SIGSTOP)
    expect(page.locator("#why")).to_contain_text("lost its feed")
    expect(page.locator("#verdict")).to_have_text("HOLD")
    expect(page.locator("#stamp")).to_have_text("OLD IMAGE")
    expect(row(page, "vessel")).to_contain_text("No feed")
    sent = live.scanner.sent
    wait_for(lambda: live.scanner.sent > sent + 2 and live.session.latest.beam_on)

    live.viewer.process.send_signal(signal.SIGCONT)
    expect(page.locator("#verdict")).to_have_text("BEAM ON")
    live.viewer.process.kill()
    expect(page.locator("#why")).to_contain_text("lost its feed")


def test_the_page_holds_when_the_server_dies(page, view, shots):
    with LocalServer() as server, Client(server.address) as client, armed(client, shots):
        page.goto(view("--server", server.address).url)
        expect(page.locator("#verdict")).to_have_text("BEAM ON")
        server.process.kill()
        expect(page.locator("#why")).to_contain_text("No connection to the server")
        expect(page.locator("#verdict")).to_have_text("HOLD")
        expect(page.locator("#armed")).to_contain_text("Unknown")
        page.click("#disarm")
        expect(page.locator("#refusal span")).to_have_text("Not done. The server does not answer")
        expect(page.locator("#why")).to_have_text("No connection to the server")
        expect(page.locator("#next")).to_contain_text("sonolock serve")


def test_a_hung_page_turns_to_hold_and_delays_nothing(page, live):
    """The screen is filmed while the page's script spins, with a "beam on" waiting for it."""
    film, debugger = [], page.context.new_cdp_session(page)

    def keep(shot):
        image = Image.open(io.BytesIO(base64.b64decode(shot["data"]))).convert("RGB")
        red, green, _ = image.getpixel((image.width * 2 // 3, 2))
        film.append((shot["metadata"]["timestamp"], green > red))
        debugger.send("Page.screencastFrameAck", {"sessionId": shot["sessionId"]})

    debugger.on("Page.screencastFrame", keep)
    debugger.send("Page.startScreencast", {"format": "jpeg", "maxWidth": 320})
    wait_for(lambda: page.wait_for_timeout(50) or (film and film[-1][1]))
    sent = live.scanner.sent
    began_s, ended_s, next_verdict = page.evaluate("""async () => {
        const began = Date.now();
        while (Date.now() < began + 4000);
        const ended = Date.now();
        const verdict = document.getElementById("verdict");
        const observe = (done) => new MutationObserver(done).observe(verdict, {childList: true});
        if (verdict.textContent !== "HOLD") await new Promise(observe);
        return [began / 1000, ended / 1000, verdict.textContent];
    }""")
    assert next_verdict == "HOLD"
    assert [is_green for at_s, is_green in film if at_s < ended_s][-1] is False, (began_s, film)
    assert live.scanner.sent > sent + 2
    assert live.session.info().frames_dropped == 0
    expect(page.locator("#verdict")).to_have_text("BEAM ON")


def test_a_late_beam_on_is_never_shown(page, view, server, client, shots):
    with armed(client, shots) as (session, _):
        note_verdicts(page)
        page.add_init_script("""
            window.delays = {ms: 1100, done: 0};
            const {set} = Object.getOwnPropertyDescriptor(WebSocket.prototype, "onmessage");
            Object.defineProperty(WebSocket.prototype, "onmessage", {set(take) {
                set.call(this, (event) => setTimeout(() => take(event, delays.done++), delays.ms));
            }});
        """)
        page.goto(view("--server", server.address, "--session", session.id).url)
        wait_for(lambda: page.evaluate("delays.done") >= 2)
        assert "BEAM ON" not in page.evaluate("[...verdicts]")
        page.evaluate("delays.ms = 0")
        expect(page.locator("#verdict")).to_have_text("BEAM ON")


def test_an_offline_session_is_not_live_and_its_id_is_followed(page, view, server, client, shots):
    with client.session(purpose="offline") as session:
        page.goto(view("--server", server.address, "--session", session.id).url)
        expect(page.locator("#stamp")).to_have_text("NO IMAGE YET")
        session.track(shots[0].frame)
        expect(page.locator("#stamp")).to_have_text("OFFLINE SESSION")
        expect(page.locator("#verdict")).to_have_text("NOT LIVE")
        expect(page.locator("#arm")).to_be_hidden()
    expect(page.locator("#why")).to_contain_text("The session has ended")
    with client.session(session_id=session.id, **LAX):  # as after a restore
        expect(page.locator("#mode")).to_have_text("Live session")
        expect(page.locator("#stamp")).to_have_text("NO IMAGE YET")


def test_a_session_ends_and_its_recording_is_never_beam_on(page, view, shots, tmp_path):
    with LocalServer(record_dir=tmp_path) as server, Client(server.address) as client:
        with armed(client, shots) as (session, scanner):
            page.goto(view("--server", server.address).url)  # its only session
            expect(page.locator("#verdict")).to_have_text("BEAM ON")
            scanner.stop()
            last = session.latest
            session.update(window=Window((-7, -7), (7, 7)))
        expect(page.locator("#why")).to_contain_text("The session has ended")
        expect(page.locator("#stamp")).to_have_text("OLD IMAGE")

    note_verdicts(page)
    (path,) = tmp_path.glob("*.mcap")
    recording = Recording(path)
    beam_s = recording.contents.times_s[last.sequence - 1] - recording.header.opened_at_s
    viewer = view(path)
    page.goto(viewer.url)
    expect(page.locator("#why")).to_contain_text("the gate held: Disarmed")
    go_to(page, f"{beam_s:.4f}")
    expect(page.locator("#why")).to_have_text(re.compile(r"On \d{4}-.* UTC the gate was open"))
    expect(page.locator("#stamp")).to_have_text("RECORDED SESSION")
    expect(page.locator("#motion-note")).to_contain_text("Target")
    assert position_mm(page, "vessel") == pytest.approx(last["vessel"].position_mm, abs=0.051)
    expect(page.get_by_label("x high limit")).to_have_value("3")
    page.click("#play")
    expect(page.locator("#why")).to_contain_text("The session has ended")
    expect(page.locator("#play")).to_have_text("Play")
    expect(page.get_by_label("x high limit")).to_have_value("7")
    expect(page.locator("#motion-note")).to_contain_text("Target")
    assert "cannot be changed" in viewer.refusal(do="remove", name="vessel")
    assert set(page.evaluate("[...verdicts].filter(Boolean)")) == {"HOLD", "NOT LIVE"}
    expect(page.locator("#early-end")).to_be_hidden()

    after = recording.contents.offsets[last.sequence]
    path.write_bytes(path.read_bytes()[:after])  # as a killed server leaves it
    page.goto(view(path).url)
    expect(page.locator("#early-end")).to_contain_text("stops before the session's end, at 2")
    go_to(page, f"{beam_s:.4f}")
    expect(page.locator("#why")).to_contain_text("the gate was open · The recording stops here")


def test_a_lost_landmark_has_no_position(page, live, shots):
    blank = np.zeros_like(shots[0].frame.pixels)
    live.scanner.frames = [Frame(blank, shots[0].frame.geometry, 0.0)]
    expect(row(page, "vessel")).to_contain_text("Lost")
    expect(row(page, "vessel").locator("td").nth(2)).to_have_text("—")
    expect(page.locator("#why")).to_contain_text("Too few landmarks tracked")
    expect(page.locator("#axes output").first).to_have_text("—")
