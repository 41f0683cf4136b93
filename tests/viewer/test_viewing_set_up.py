"""The guided set-up, on files: suggestions, zoom, the dragged window, and a 3D target."""

import csv
import re

import numpy as np
import pytest
from playwright.sync_api import expect

from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from tests.serving import wait_for
from tests.viewer.helpers import (
    SPACING_MM,
    click_pixel,
    downloaded,
    drag,
    load_snapshot,
    position_mm,
    row,
    scrub_to,
    type_into,
    write_cine,
    zero_here,
)


def expect_next(page, step):
    expect(page.locator(".step.next")).to_have_id(f"step-{step}")


def duty_percent(page):
    return int(re.search(r"cycle (\d+)%", page.text_content("#duty"))[1])


def test_the_steps_lead_from_suggestions_to_a_dragged_window(page, view, breathing, tmp_path):
    pixels = np.stack([frame.pixels for frame in breathing.frames])
    write_cine(tmp_path / "liver.dcm", pixels, [(0, 319, SPACING_MM)])
    page.goto(view(tmp_path / "liver.dcm").url)
    expect_next(page, "landmarks")
    page.click("#show-layout")
    expect(page.locator("#legend")).to_be_visible()
    page.get_by_role("button", name="Accept suggestion 1").click()
    expect(row(page, "L1")).to_contain_text("Tracking")
    expect(page.get_by_role("button", name="Accept suggestion 1")).to_be_disabled()
    expect_next(page, "reference")
    scrub_to(page, 100)
    zero_here(page, "6")
    expect_next(page, "window")

    chart, high = page.locator("#axes canvas").nth(1), page.get_by_label("y high limit")
    expect(page.locator("#axes.editable")).to_be_visible()
    drag(chart, (0.5, 0.5), (0.5, 0.99))
    expect(page.locator("#duty")).to_contain_text("Expected duty cycle")
    narrow = duty_percent(page)
    assert 20 < narrow < 80
    before_mm = float(high.input_value())
    drag(chart, (0.5, 0.01), (0.5, 0.99))
    wait_for(lambda: duty_percent(page) > narrow)
    assert float(high.input_value()) > before_mm
    expect(page.locator("#why")).not_to_contain_text("window")
    page.click("#set-window")
    expect(page.locator(".step.next")).to_have_count(0)

    with downloaded(page, "Export tracks", tmp_path / "tracks.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [int(one["frame"]) for one in rows] == list(range(120))
    exported_mm = [float(rows[100][column]) for column in ("x_mm", "y_mm")]
    assert position_mm(page, "L1") == pytest.approx(exported_mm, abs=0.051)

    plan, limit = downloaded(page, "Save snapshot", tmp_path / "plan"), high.input_value()
    type_into(high, "40")
    page.keyboard.press("Enter")
    expect(page.locator("#gate-note")).to_contain_text("rehearsal")
    load_snapshot(page, plan)
    page.get_by_role("button", name="Replace them").click()
    expect(high).to_have_value(limit)
    expect(page.locator("#from-plan")).to_contain_text("View offset")
    expect(page.locator("#reference")).not_to_have_text("Not set")


def test_close_vessels_fit_every_screen_and_a_zoomed_click_is_true(page, view, cine, tmp_path):
    page.set_viewport_size({"width": 1024, "height": 600})
    page.goto(view(cine, "--spacing", 1).url)
    expect(page.locator("#hint")).to_contain_text("Click a vessel")
    for number, point_px in enumerate([(120, 100), (132, 100), (120, 112), (35, 60)], 1):
        click_pixel(page, point_px)
        expect(row(page, f"L{number}")).to_be_visible()
        scrub_to(page, 0)
    for width, height in (1024, 600), (1280, 800), (380, 700):
        page.set_viewport_size({"width": width, "height": height})
        if width < 900:  # Only there does the page scroll.
            page.locator("#landmarks").evaluate("(it) => it.scrollIntoView({block: 'end'})")
        for part in page.locator("#rows :is(.position, .warnings, button):visible").all():
            expect(part).to_be_in_viewport(ratio=0.95)
        expect(page.locator("#rows .position:visible")).to_have_count(4)
        expect(row(page, "L4")).to_contain_text("Near the fan's edge")

    page.set_viewport_size({"width": 1280, "height": 800})
    canvas = page.locator("#stage canvas")
    wait_for(lambda: canvas.bounding_box()["height"] > 330)
    box = canvas.bounding_box()
    x, y = box["x"] + box["width"] * 150.5 / 256, box["y"] + box["height"] * 140.5 / 224
    page.mouse.move(x, y)
    for _ in range(3):
        page.mouse.wheel(0, -100)
    wait_for(lambda: canvas.bounding_box()["width"] > box["width"])
    page.mouse.down()  # The point stays under the pointer through a zoom and through a pan.
    page.mouse.move(x - 60, y - 40, steps=4)
    page.mouse.up()
    page.mouse.click(x - 60, y - 40)
    clicked = row(page, "L5").locator(".placed button").text_content()
    assert [float(n) for n in re.findall(r"[\d.]+", clicked)] == pytest.approx([150, 140, 0], abs=1)
    expect(page.locator("#rows tr")).to_have_count(5)
    downloaded(page, "Save snapshot", tmp_path / "plan")  # This file has no breath.
    expect(page.locator("#refusal")).to_contain_text("only roughly")

    rings = [[100, 100], [124, 100], [100, 124], [100, 76], [76, 100]]
    labels = page.evaluate(
        """async (rings) => (await import("./static/labels.js"))
            .placeLabels(rings.map((at, key) => ({key, at, width: 90})), 14, [300, 200])""",
        rings,
    )
    assert len(labels) == len(rings)
    for one in labels:
        gaps = np.maximum(np.abs(np.subtract(rings, one["centre"])) - one["half"], 0)
        assert np.hypot(*gaps.T).min() >= 14


def test_a_3d_target_is_picked_with_a_point_and_a_radius(page, view, tmp_path):
    shots = list(VolumePhantom(VolumePhantomSettings()).play(1))
    np.save(tmp_path / "volumes.npy", np.stack([shot.frame.pixels for shot in shots]))
    grid = shots[0].frame.geometry
    page.goto(view(tmp_path / "volumes.npy", "--spacing", "0.9,0.9,0.9", "--fps", 4).url)
    expect(page.locator("#next")).to_contain_text("target's centre")
    picked_px = grid.to_px(shots[0].centre_mm) + np.array([3, -2, 4])
    shares = (picked_px + 0.5) / grid.size_px
    for plane, axes in enumerate([[0, 1], [2, 1]]):
        canvas = page.locator("#stage canvas").nth(plane)
        box = canvas.bounding_box()
        x, y = shares[axes] * (box["width"], box["height"])
        with page.expect_response("**/slices*"):
            canvas.click(position={"x": x, "y": y})
        expect(page.locator("#stamp")).to_have_text("HELD FOR PICKING")
    type_into(page.locator("#radius"), "99")
    page.keyboard.press("Enter")
    expect(page.locator("#refusal")).to_contain_text("Radius: the radius must be", timeout=120_000)
    type_into(page.locator("#radius"), "9")
    page.keyboard.press("Enter")
    expect(row(page, "target")).to_contain_text("Tracking", timeout=300_000)
    assert position_mm(page, "target") == pytest.approx(picked_px * 0.9, abs=1)
    scrub_to(page, 3)
    moved_mm = shots[3].centre_mm - shots[0].centre_mm
    assert position_mm(page, "target") == pytest.approx(picked_px * 0.9 + moved_mm, abs=1.5)
