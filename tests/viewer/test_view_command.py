import os
import re
import signal
import subprocess
from urllib.parse import urlsplit

import psutil
import pytest
from playwright.sync_api import expect

from tests.serving import wait_for
from tests.viewer.helpers import SONOLOCK, Viewer, drawn_at, row


def error_of(*words):
    done = subprocess.run([*SONOLOCK, "view", *map(str, words)], capture_output=True, text=True)
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_bad_arguments_are_one_line(cine, tmp_path, view):
    (tmp_path / "empty.mcap").touch()
    assert "does not exist" in error_of(tmp_path / "nothing.dcm")
    assert "not a Sonolock recording" in error_of(tmp_path / "empty.mcap")
    assert "--session does not apply to a file" in error_of(cine, "--session", "a")
    assert "--port" in error_of(cine, "--port", view(cine).host.rpartition(":")[2])


def test_the_browsers_command_line_holds_a_ticket_that_works_once(cine, tmp_path):
    browser, opened = tmp_path / "browser", tmp_path / "opened"
    browser.write_text(f'#!/bin/sh\necho "$1" > "{opened}"\n')
    browser.chmod(0o700)
    with Viewer("view", cine, env=os.environ | {"BROWSER": str(browser)}) as viewer:
        ticket = urlsplit(wait_for(lambda: opened.exists() and opened.read_text().strip())).path
        assert viewer.root.strip("/") not in ticket
        status, headers, _ = viewer.request("GET", ticket)
        assert (status, headers["Location"]) == (303, viewer.root)
        assert viewer.request("GET", ticket)[0] == 403
    assert viewer.process.returncode == 0


@pytest.mark.parametrize(
    ("flags", "name", "slices"), [((), "vessel-1", 1), (("--volumes",), "target", 3)]
)
def test_the_demo_opens_on_the_phantom_and_leaves_nothing_behind(page, flags, name, slices):
    with Viewer("demo", "--view", "--no-browser", *flags) as demo:
        children = psutil.Process(demo.process.pid).children()
        page.goto(demo.url)
        expect(row(page, name)).to_contain_text(re.compile(r"Tracking.*±\d"))
        expect(page.locator("#stage canvas")).to_have_count(slices)
        wait_for(lambda: all(len(drawn_at(c)) > 100 for c in page.locator("#stage canvas").all()))
        expect(page.locator("#axes canvas")).to_have_count(max(2, slices))
        expect(page.locator("#title")).to_contain_text("phantom-demo")
        demo.process.send_signal(signal.SIGINT)
        assert demo.process.wait(60) == 0
        expect(page.locator("#why")).to_contain_text("lost its feed")
    wait_for(lambda: not any(child.is_running() for child in children))
