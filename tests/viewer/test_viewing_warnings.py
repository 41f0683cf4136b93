"""A landmark that does not count for the gate says why, and the banner says what to do."""

import math

import cv2
import numpy as np
import pytest
from playwright.sync_api import expect

from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from tests.viewer.helpers import FPS, LAX, SPACING_MM, click_pixel, row, scrub_to, write_cine

ADVICE = "move it to a vessel"


@pytest.fixture(scope="module")
def breaths():
    """Calipers come onto the second vessel after it is seeded."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS, landmarks=2)
    shots = list(Phantom(as_on_screen(settings), lambda t: (4 * math.sin(2 * t), 0, 0)).play(5))
    centre_px = shots[0].truth_px[1].round().astype(int).tolist()
    for shot in shots[5:]:
        cv2.drawMarker(shot.frame.pixels, centre_px, 255, cv2.MARKER_CROSS, 6)
    return shots


def expect_warning(page):
    expect(row(page, "L2")).to_contain_text("Under text or calipers")
    expect(row(page, "L1")).to_contain_text("Tracking")
    expect(row(page, "L1")).not_to_contain_text("text or calipers")
    expect(page.locator("#next")).to_contain_text(ADVICE)


def test_in_a_live_session(page, view, server, client, breaths):
    with client.session(SPACING_MM, **LAX | {"still_phantom": False}) as session:
        points_px = {f"L{n}": tuple(px) for n, px in enumerate(breaths[0].truth_px, 1)}
        session.init_landmarks(breaths[0].frame.pixels, points_px)
        page.goto(view("--server", server.address, "--session", session.id).url)
        expect(row(page, "L2")).to_be_visible()
        for shot in breaths:
            session.track(shot.frame.pixels)
            page.wait_for_timeout(1000 / FPS)
        expect_warning(page)


def test_in_a_file(page, view, breaths, tmp_path):
    pixels = np.stack([shot.frame.pixels for shot in breaths])
    write_cine(tmp_path / "export.dcm", pixels, [(0, 255, SPACING_MM)])
    page.goto(view(tmp_path / "export.dcm").url)
    expect(page.locator("#hint")).to_contain_text("Click a vessel")
    for name, point_px in zip(("L1", "L2"), breaths[0].truth_px, strict=True):
        scrub_to(page, 0)
        click_pixel(page, point_px)
        expect(row(page, name)).to_be_visible()
    scrub_to(page, len(breaths) - 1)
    expect_warning(page)
