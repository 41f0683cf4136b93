import re

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from tests.serving import wait_for
from tests.viewer.helpers import (
    SPACING_MM,
    click_pixel,
    drawn_at,
    note_commands,
    note_verdicts,
    position_mm,
    row,
    scrub_to,
    set_window,
    type_into,
    write_cine,
    zero_here,
)


def test_a_click_on_a_dicom_export_tracks_the_vessel(page, view, cine, shots):
    requests, viewer = [], view(cine)
    page.on("request", lambda request: requests.append(request.url))
    note_verdicts(page)
    page.goto(viewer.url)
    expect(page.locator("#hint")).to_contain_text("Click a vessel")
    click_pixel(page, shots[0].truth_px[0])
    expect(page.locator("#play")).to_have_text("Pause")  # it starts by itself
    expect(row(page, "L1")).to_contain_text("Tracking")

    seen = {}
    for index in (0, 29, 12, 29):
        scrub_to(page, index)
        shown_mm = position_mm(page, "L1")
        assert shown_mm == pytest.approx(shots[index].truth_px[0] * SPACING_MM, abs=1)
        assert seen.setdefault(index, shown_mm) == pytest.approx(shown_mm)
    assert seen[0] == pytest.approx(shots[0].truth_px[0] * SPACING_MM, abs=0.3)
    expect(row(page, "L1")).to_contain_text(re.compile(r"±\d\.\d"))
    drawn_px = drawn_at(page.locator("#stage canvas")) * (256, 224) - 0.5
    for on_trail_px in (shots[15].truth_px[0], shots[29].truth_px[0]):
        assert np.linalg.norm(drawn_px - on_trail_px, axis=1).min() < 2
    assert np.abs(drawn_px - shots[29].truth_px[0]).max() < 30
    expect(page.locator("#apce output")).to_have_text(re.compile(r"\d+"))
    expect(page.locator("#latency output")).to_have_text(re.compile(r"[\d.]+"))
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#position")).to_contain_text("frame 28 /")

    # The window can be rehearsed, and even inside it a file is never "beam on".
    scrub_to(page, 5)
    zero_here(page)
    expect(page.locator("#reference")).to_contain_text("✓")
    set_window(page, x=("", ""), y=("-3", "3,0"))
    expect(page.locator("#why")).to_contain_text("Inside the window")
    scrub_to(page, 28)
    expect(page.locator("#why")).to_contain_text("Outside the window")
    assert float(page.locator("#axes output").nth(1).text_content()) == pytest.approx(4.6, abs=1)
    expect(page.locator("#axes small").nth(1)).to_contain_text("outside")
    expect(page.locator("#arm")).to_be_hidden()
    expect(page.locator("#stamp")).to_have_text("FILE")
    assert "does not apply" in viewer.refusal(do="arm", epoch="0", revision=0)
    assert set(page.evaluate("[...verdicts].filter(Boolean)")) == {"HOLD", "NOT LIVE"}
    assert all(url.startswith(viewer.url) for url in requests)


def test_space_plays_and_pauses_whatever_was_used_last(page, view, cine, shots):
    commands = note_commands(page)
    page.goto(view(cine).url)
    expect(page.locator("#hint")).to_contain_text("Click a vessel")
    click_pixel(page, shots[0].truth_px[0])
    expect(row(page, "L1")).to_contain_text("Tracking")
    scrub_to(page, 3)

    def zero_by_enter():
        type_into(page.locator("#duration"), "0")
        page.keyboard.press("Enter")

    for use, command in (
        (lambda: zero_here(page), "zero"),
        (zero_by_enter, "zero"),
        (lambda: set_window(page, y=("-3", "3")), "window"),
        (lambda: page.click("#forward"), "seek"),
    ):
        commands.clear()
        with page.expect_response("**/commands"):
            use()
        for label in ("Pause", "Play"):
            page.keyboard.press("Space")
            expect(page.locator("#play")).to_have_text(label)
        assert commands == [command, "play", "pause"]


def test_landmarks_are_named_judged_reseeded_and_removed(page, view, cine, shots):
    name = "<img src=x onerror=alert(1)>"
    page.goto(view(cine).url)
    expect(page.locator("#stamp")).to_have_text("FILE")
    type_into(page.locator("#name"), name)
    click_pixel(page, (35, 60))  # just inside the fan
    expect(row(page, name)).to_contain_text("Near the fan's edge")
    assert page.locator("img").count() == 0

    scrub_to(page, 10)
    type_into(page.locator("#name"), name)
    click_pixel(page, shots[10].truth_px[1])
    expect(page.locator("#refusal")).to_contain_text(f"there is a landmark '{name}' already")
    row(page, name).get_by_role("button", name="Re-seed").click()
    click_pixel(page, shots[10].truth_px[0])
    expect(row(page, name)).not_to_contain_text("Near the fan's edge")
    expect(row(page, name)).to_contain_text("Tracking")
    expect(row(page, name)).to_contain_text("in frame 10 (2 of 2)")
    scrub_to(page, 9)  # The earlier track is kept.
    expect(row(page, name)).to_contain_text(re.compile(r"3[45][.\d]*, (59|60)[.\d]* in frame 0"))
    expect(row(page, name)).to_contain_text("Near the fan's edge")

    scrub_to(page, 20)
    click_pixel(page, shots[20].truth_px[0])  # on its ring
    expect(page.locator("#hint")).to_contain_text("should be")
    click_pixel(page, shots[20].truth_px[1])
    expect(page.locator("#hint")).to_contain_text("Click to add")
    truth_mm = shots[20].truth_px[1] * SPACING_MM
    wait_for(lambda: np.abs(position_mm(page, name) - truth_mm).max() < 0.5)
    click_pixel(page, shots[20].truth_px[1], button="right")
    expect(page.locator("#rows tr")).to_have_count(0)


def test_a_file_is_asked_only_for_what_it_lacks(page, view, shots, tmp_path):
    np.save(tmp_path / "bare.npy", np.stack([shot.frame.pixels for shot in shots[:5]]))
    page.set_viewport_size({"width": 400, "height": 800})
    page.goto(view(tmp_path / "bare.npy").url)
    expect(page.locator("#notice")).to_contain_text("spacing")
    click_pixel(page, shots[0].truth_px[0])
    expect(page.locator("#refusal")).to_contain_text("spacing")
    size = page.get_by_role("textbox", name="x pixel size")
    type_into(size, "50")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text("x pixel size: spacing must be")
    type_into(size, "0.5")  # One value stands for both axes.
    expect(page.locator("#refusal")).to_be_hidden()
    page.keyboard.press("Enter")
    expect(page.locator("#notice")).to_contain_text("no frame rate")
    expect(size).to_be_hidden()
    type_into(page.locator("#fps"), "10")
    page.get_by_role("button", name="Use these").click()
    expect(page.locator("#measures")).to_be_hidden()
    expect(page.locator("#notice")).to_be_hidden()
    click_pixel(page, shots[0].truth_px[0])
    expect(row(page, "L1")).to_contain_text("Tracking")
    assert position_mm(page, "L1") == pytest.approx(shots[0].truth_px[0] * 0.5, abs=1.5)
    expect(row(page, "L1").locator(".position")).to_be_visible()
    assert page.evaluate("document.documentElement.scrollWidth") <= 400


def test_a_click_picks_the_dicom_region(page, view, shots, tmp_path):
    pixels = np.stack([shot.frame.pixels for shot in shots[:1]] * 2)
    write_cine(tmp_path / "split.dcm", pixels, [(0, 29, 0.2), (30, 230, 0.4)])
    page.goto(view(tmp_path / "split.dcm").url)
    expect(page.locator("#notice")).to_contain_text("regions differ")
    click_pixel(page, (245, 100))
    expect(page.locator("#refusal")).to_contain_text("click inside the dashed outline")
    click_pixel(page, shots[0].truth_px[0])
    expect(row(page, "L1")).to_contain_text("Tracking")
    assert position_mm(page, "L1") == pytest.approx(shots[0].truth_px[0] * 0.4, abs=0.3)
    click_pixel(page, (10, 150))
    expect(page.locator("#refusal")).to_contain_text("regions of different spacing")
    expect(page.locator("#rows tr")).to_have_count(1)


def test_a_file_that_breaks_off_says_so_and_goes_on(page, view, shots, tmp_path):
    for index, shot in enumerate(shots[:9]):
        Image.fromarray(shot.frame.pixels).save(tmp_path / f"{index}.png")
    (tmp_path / "6.png").write_bytes((tmp_path / "6.png").read_bytes()[:2000])
    page.goto(view(tmp_path, "--spacing", SPACING_MM, "--fps", 10).url)
    expect(page.locator("#stamp")).to_have_text("FILE")
    page.click("#play")
    expect(page.locator("#notice")).to_contain_text("6.png")
    expect(page.locator("#play")).to_have_text("Play")
    scrub_to(page, 2)
    expect(page.locator("#notice")).to_be_hidden()
