"""A live session that someone else also operates, and a server that has several."""

import threading
from dataclasses import replace

import numpy as np
from playwright.sync_api import expect

from sonolock.client import Client, Window
from tests.serving import LocalServer, wait_for
from tests.viewer.helpers import (
    LAX,
    Scanner,
    armed,
    downloaded,
    load_snapshot,
    row,
    type_into,
)

SIZES = (1024, 600), (1280, 800), (1920, 1080), (380, 700)


def test_anothers_edit_is_marked_spares_the_typing_and_is_not_armed_unseen(page, live):
    session, x_low = live.session, page.get_by_label("x low limit")
    for width, height in SIZES:
        page.set_viewport_size({"width": width, "height": height})
        page.locator("footer").scroll_into_view_if_needed()
        expect(page.locator("#disarm")).to_be_in_viewport(ratio=1)
    page.set_viewport_size({"width": 1024, "height": 600})
    session.update(dwell_s=0.01)
    cause = "Disarmed by a program at 127.0.0.1: set the dwell_s"
    expect(page.locator("#why")).to_have_text(cause)
    expect(page.locator("#next")).to_contain_text("click Arm")

    type_into(x_low, "-2")
    session.update(window=Window((-9, -3), (3, 25)))
    expect(page.locator("#changes")).to_contain_text("x low -3 → -9, y high 3 → 25")
    page.keyboard.type(".5")
    expect(x_low).to_have_value("-2.5")
    page.keyboard.press("Enter")  # This sends the 25 too, which must not pass as the user's own.
    expect(page.locator("#changes")).not_to_contain_text("x low")
    expect(page.locator("#changes")).to_contain_text("y high 3 → 25")
    expect(page.locator("#limits .changed")).to_have_value("25")
    assert session.info().settings.window == Window((-2.5, -3), (3, 25))

    # An edit that appears just before the press cannot have been read either.
    expect(page.locator("#arm")).to_be_enabled()
    page.hover("#arm")
    session.update(window=Window((-2.5, -3), (3, 30)))
    page.wait_for_function("() => document.getElementById('high-1').value === '30'")
    page.mouse.down()
    expect(page.locator("#arm")).to_be_disabled()
    expect(page.locator("#arm")).to_be_enabled()
    page.mouse.up()
    assert not session.info().armed
    page.click("#arm")
    expect(page.locator("#verdict")).to_have_text("BEAM ON")
    expect(page.locator("#changes")).to_be_hidden()


def test_an_edit_that_was_armed_while_the_page_slept_is_still_marked(page, live):
    session = live.session
    expect(page.locator("#verdict")).to_have_text("BEAM ON")
    other = threading.Timer(0.7, lambda: session.arm(session.zero_here().revision))
    other.start()
    page.evaluate("() => { for (const end = Date.now() + 2000; Date.now() < end; ); }")
    other.join()
    expect(page.locator("#changes")).to_contain_text("changed the set-up and armed it")


def test_another_session_is_offered_and_takes_the_first_ones_snapshot(page, view, shots, tmp_path):
    moved = [replace(s.frame, pixels=np.roll(s.frame.pixels, 16, axis=1)) for s in shots[:2]]
    with LocalServer() as server, Client(server.address) as client:
        with client.session(session_id="idle", **LAX), armed(client, shots) as (first, _):
            viewer = view("--server", server.address)
            page.goto(viewer.url)
            expect(page.locator("#why")).to_have_text("No session has been chosen")
            expect(page.locator("#sessions li")).to_have_count(2)
            page.get_by_role("button", name=f"Watch {first.id}").click()
            expect(page.locator("#verdict")).to_have_text("BEAM ON")
            assert "armed" in viewer.refusal(do="choose", session="idle")
            page.click("#disarm")
            plan = downloaded(page, "Save snapshot", tmp_path / "plan")

        with client.session(session_id="next", **LAX) as second, Scanner(second, moved):
            expect(page.locator("#sessions")).to_contain_text("has ended, and another is being fed")
            expect(page.locator("#title")).to_contain_text(first.id)
            page.get_by_role("button", name="Watch next").click()
            expect(page.locator("#hint")).to_contain_text("Click a vessel")
            expect(page.locator("#stamp")).to_be_hidden()
            (tmp_path / "notes").write_text("not a snapshot")
            load_snapshot(page, tmp_path / "notes")
            expect(page.locator("#refusal")).to_contain_text("Cannot open the snapshot: this is")
            load_snapshot(page, plan)
            expect(row(page, "vessel")).to_contain_text("Tracking")
            expect(page.locator("#from-plan")).to_contain_text("8 mm right")
            wait_for(lambda: second.info().settings.window == Window((-3, -3), (3, 3)))
            expect(page.locator("#changes")).to_be_hidden()
