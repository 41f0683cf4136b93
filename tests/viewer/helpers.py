"""The viewer as a process, a scanner for it to watch, and what a user does on its page."""

import http.client
import json
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from itertools import cycle
from urllib.parse import urlsplit

import cv2
import numpy as np
from playwright.sync_api import expect
from pydicom import Dataset
from pydicom.uid import UltrasoundMultiFrameImageStorage, generate_uid

from sonolock.client import Frame, SonolockError, Window
from tests.serving import wait_for

PATIENCE_MS = 30_000
SLIDER_KNOB_PX = 16
FPS, SPACING_MM = 10.0, 0.5
SONOLOCK = [sys.executable, "-m", "sonolock.cli"]
# So lax that a loaded computer holds no beam. Each "beam on" is then valid for ten seconds.
LAX = {"frame_period_s": 5, "max_age_s": 10, "frozen_after_s": 10, "latch_after_s": 60}
LAX |= {"dwell_s": 0, "still_phantom": True}  # the tissue sinks as a whole, and does not breathe


class Viewer:
    """A command that prints the page's address."""

    def __init__(self, *words, env=None):
        self.process = subprocess.Popen(
            [*SONOLOCK, *map(str, words)], stdout=subprocess.PIPE, text=True, env=env
        )
        found = (re.search(r"viewer is at (\S+)", line) for line in self.process.stdout)
        self.url = next(filter(None, found))[1]
        self.host, self.root = urlsplit(self.url)[1:3]

    def request(self, method, path, body=None, **headers):
        connection = http.client.HTTPConnection(self.host, timeout=30)
        try:
            connection.request(method, path, body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()
        finally:
            connection.close()

    def refusal(self, **command):
        """Send a command as the page would, and return why it was refused, if it was."""
        origin = f"http://{self.host}"
        reply = self.request("POST", f"{self.root}commands", json.dumps(command), Origin=origin)
        return json.loads(reply[2]).get("refusal")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.send_signal(signal.SIGCONT)
        self.process.terminate()
        self.process.communicate(timeout=30)


class Scanner:
    """Feeds a session some frames in turn, with fresh noise so that they count as live."""

    def __init__(self, session, frames):
        self.frames, self.sent = frames, 0
        self._session, self._stop = session, threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def _run(self):
        rng = np.random.default_rng(0)
        for turn in cycle(range(12)):
            if self._stop.wait(0.15):
                return
            frames = self.frames
            frame = frames[turn % len(frames)]
            noise = cv2.resize(rng.integers(0, 8, (28, 32), np.uint8), frame.geometry.size_px)
            frame = replace(frame, pixels=cv2.add(frame.pixels, noise * (frame.pixels > 0)))
            try:
                self._session.track(frame, captured_at_s=time.monotonic())
            except SonolockError:
                return
            self.sent += 1

    def stop(self):
        self._stop.set()
        self._thread.join()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def armed(client, shots):
    """A session whose beam is on."""
    with client.session(window=Window((-3, -3), (3, 3)), **LAX) as session:
        first = Frame(shots[0].frame.pixels, shots[0].frame.geometry, time.monotonic())
        session.init_landmarks(first, {"vessel": tuple(shots[0].truth_px[0])})
        with Scanner(session, [shot.frame for shot in shots[:2]]) as scanner:
            wait_for(lambda: scanner.sent)
            session.arm(session.zero_here().revision)
            wait_for(lambda: session.latest.beam_on)
            yield session, scanner


def write_cine(path, pixels, regions):
    """A scanner's export. Each region is its first column, its last, and its spacing."""
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = UltrasoundMultiFrameImageStorage, generate_uid()
    dataset.set_pixel_data(pixels, "MONOCHROME2", 8)
    dataset.FrameTime, dataset.SequenceOfUltrasoundRegions = 1000 / FPS, []
    for left, right, spacing_mm in regions:
        region = Dataset()
        region.RegionLocationMinX0, region.RegionLocationMaxX1 = left, right
        region.RegionLocationMinY0, region.RegionLocationMaxY1 = 0, pixels.shape[1] - 1
        region.PhysicalUnitsXDirection = region.PhysicalUnitsYDirection = 3
        region.PhysicalDeltaX = region.PhysicalDeltaY = spacing_mm / 10
        dataset.SequenceOfUltrasoundRegions.append(region)
    dataset.save_as(path, enforce_file_format=True)


def click_pixel(page, point_px, size_px=(256, 224), **options):
    canvas = page.locator("#stage canvas")
    box = canvas.bounding_box()
    x, y = (np.add(point_px, 0.5) / size_px * (box["width"], box["height"])).tolist()
    canvas.click(position={"x": x, "y": y}, **options)


def drag(locator, start, end):
    """Drag the mouse between two places, given as shares of an element's width and height."""
    box, mouse = locator.bounding_box(), locator.page.mouse
    start, end = [
        (box["x"] + x * box["width"], box["y"] + y * box["height"]) for x, y in (start, end)
    ]
    mouse.move(*start)
    mouse.down()
    mouse.move(*end, steps=4)
    mouse.up()


def downloaded(page, button, path):
    with page.expect_download() as download:
        page.get_by_role("button", name=button).click()
    download.value.save_as(path)
    return path


def load_snapshot(page, path):
    with page.expect_file_chooser() as chooser:
        page.click("#load")
    chooser.value.set_files(path)


def settled(reel, index):
    """Return a file's scene once tracking has reached it."""
    while (scene := reel.scene(index)).busy:
        assert not scene.still.landmarks
    return scene


def drawn_at(canvas):
    """Where a canvas has the first landmark's colour, as shares of its width and height."""
    return np.reshape(
        canvas.evaluate("""(canvas) => {
            const {width, height} = canvas, found = [];
            const {data} = canvas.getContext("2d").getImageData(0, 0, width, height);
            for (let n = 0; n < width * height; n++)
                if (data[4 * n + 2] - data[4 * n] > 90)
                    found.push((n % width + 0.5) / width, (Math.floor(n / width) + 0.5) / height);
            return found;
        }"""),
        (-1, 2),
    )


def row(page, name):
    return page.locator("#rows tr").filter(has=page.get_by_title(name, exact=True))


def position_mm(page, name):
    return np.array(row(page, name).locator("td").nth(2).text_content().split(), float)


def scrub_to(page, index):
    """Pause, and press the slider where that frame is."""
    bar = page.locator("#scrubber")
    bar.press("ArrowLeft")
    expect(page.locator("#play")).to_have_text("Play")
    box, share = bar.bounding_box(), index / int(bar.get_attribute("max"))
    x = SLIDER_KNOB_PX / 2 + share * (box["width"] - SLIDER_KNOB_PX)
    # A click on the knob itself would not move it, but the least drag does.
    drag(bar, ((x + 1) / box["width"], 0.5), (x / box["width"], 0.5))
    expect(page.locator("#position")).to_contain_text(re.compile(rf"^\w+ +{index} /"))
    expect(page.locator("#play")).to_have_text("Play")
    expect(page.locator("#notice")).not_to_contain_text("Tracking up to here")


def go_to(page, time):
    """Type a time into a recording's timeline."""
    type_into(page.get_by_label("Go to"), time)
    page.keyboard.press("Enter")


def type_into(field, text):
    """Click a field and type over what it holds, key by key, so that the page sees every key."""
    field.click()
    keyboard = field.page.keyboard
    keyboard.press("ControlOrMeta+a")
    keyboard.press("Backspace")
    keyboard.type(text)
    expect(field).to_have_value(text)


def set_window(page, **limits):
    for axis, (low, high) in limits.items():
        type_into(page.get_by_label(f"{axis} low limit"), low)
        type_into(page.get_by_label(f"{axis} high limit"), high)
    page.click("#set-window")


def zero_here(page, seconds="0"):
    type_into(page.locator("#duration"), seconds)
    page.click("#zero-here")


def note_verdicts(page):
    """From the next page on, gather every word that the banner shows in `window.verdicts`."""
    page.add_init_script("""
        window.verdicts = new Set();
        new MutationObserver(() => verdicts.add(document.getElementById("verdict")?.textContent))
            .observe(document, {subtree: true, childList: true});
    """)


def note_commands(page):
    """Return a list that gathers the name of every command that the page sends."""
    commands = []
    page.on("request", lambda r: r.method == "POST" and commands.append(r.post_data_json["do"]))
    return commands
