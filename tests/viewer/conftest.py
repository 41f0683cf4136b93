import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from sonolock.phantom.liver import Phantom, PhantomSettings
from tests.plan.days import phantom_day
from tests.serving import client, server  # noqa: F401
from tests.viewer.helpers import FPS, PATIENCE_MS, SPACING_MM, Viewer, armed, write_cine

expect.set_options(timeout=PATIENCE_MS)


# Not for the whole session: while Playwright is open, no other test could call asyncio.run.
@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """A page that must raise no error and break none of its own security policy."""
    errors = []
    with browser.new_context(viewport={"width": 1280, "height": 800}, timezone_id="UTC") as context:
        context.set_default_timeout(PATIENCE_MS)
        page = context.new_page()
        page.on("pageerror", lambda error: errors.append(error.message))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        yield page
    assert not errors


@pytest.fixture
def view():
    """Start `sonolock view` with some arguments, until the end of the test."""
    with ExitStack() as stack:
        yield lambda *words: stack.enter_context(Viewer("view", "--no-browser", *words))


@pytest.fixture
def live(page, view, server, client, shots):  # noqa: F811
    with armed(client, shots) as (session, scanner):
        viewer = view("--server", server.address, "--session", session.id)
        page.goto(viewer.url)
        expect(page.locator("#verdict")).to_have_text("BEAM ON")
        yield SimpleNamespace(session=session, scanner=scanner, viewer=viewer)


@pytest.fixture(scope="session")
def breathing():
    """Twelve seconds of a scanner's screen, 320x240, and the vessels in its first frame."""
    frames, points_px, _ = phantom_day(0, 12)
    return SimpleNamespace(frames=frames, points_px=list(points_px.values()))


@pytest.fixture(scope="session")
def shots():
    """Three seconds in which all the tissue sinks by 2 mm a second."""
    settings = PhantomSettings(size_px=(256, 224), spacing_mm=SPACING_MM, fps=FPS, landmarks=2)
    return list(Phantom(settings, lambda time_s: (0.0, 2.0 * time_s, 0.0)).play(3))


@pytest.fixture(scope="session")
def cine(shots, tmp_path_factory):
    path = tmp_path_factory.mktemp("viewer") / "export.dcm"
    write_cine(path, np.stack([shot.frame.pixels for shot in shots]), [(0, 255, SPACING_MM)])
    return path
