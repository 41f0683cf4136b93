"""Another web site can neither read nor drive the page."""

import json
import threading
from contextlib import ExitStack, closing
from functools import partial
from http.client import HTTPConnection
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import psutil
import pytest
from playwright.sync_api import expect

from sonolock.viewer.site import MAX_PAGES
from tests.viewer.helpers import Viewer

UPGRADE = {"Upgrade": "websocket", "Connection": "Upgrade", "Sec-WebSocket-Version": "13"}
UPGRADE |= {"Sec-WebSocket-Key": "AAAAAAAAAAAAAAAAAAAAAA=="}


@pytest.fixture(scope="module")
def viewer(cine):
    with Viewer("view", "--no-browser", cine) as running:
        yield running


@pytest.fixture
def other_site(tmp_path):
    (tmp_path / "index.html").write_text("<!doctype html><title>Another site</title><body>")
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as site:
        threading.Thread(target=site.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{site.server_port}/"
        site.shutdown()


def test_it_listens_on_loopback_alone(viewer):
    sockets = psutil.Process(viewer.process.pid).net_connections()
    assert [s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN] == ["127.0.0.1"]


@pytest.mark.parametrize("path", ["/", "/static/main.js", "/scenes", "/guess/", "/%C3%A9/"])
def test_nothing_is_served_without_the_secret(viewer, path):
    status, _, body = viewer.request("GET", path)
    assert status == 403
    assert viewer.root.strip("/").encode() not in body


def test_only_the_pages_own_files_are_served(viewer):
    assert viewer.request("GET", f"{viewer.root}static/main.js")[0] == 200
    assert viewer.request("GET", f"{viewer.root}static/../guard.py")[0] in (403, 404)


@pytest.mark.parametrize(
    ("host", "status"),
    [("localhost:9000", 200), ("other.test", 403), ("127.0.0.1.other.test", 403), ("", 403)],
)
def test_the_host_must_be_this_computer(viewer, host, status):
    assert viewer.request("GET", viewer.root, Host=host)[0] == status


@pytest.mark.parametrize("origin", [None, "null", "http://other.test", "http://127.0.0.1"])
def test_commands_and_scenes_need_the_pages_own_origin(viewer, origin):
    headers = {"Origin": origin} if origin else {}
    body = json.dumps({"do": "pause"})
    assert viewer.request("POST", f"{viewer.root}commands", body, **headers)[0] == 403
    assert viewer.request("GET", f"{viewer.root}scenes", **UPGRADE, **headers)[0] == 403


def test_a_site_that_has_the_address_still_gets_nothing(page, viewer, other_site):
    with page.context.new_page() as other:
        other.goto(other_site)
        outcomes = other.evaluate(
            """async (url) => {
                const tried = (promise) => promise.then(() => "worked", () => "failed");
                const loaded = (element, src) => new Promise((onload, onerror) =>
                    document.body.append(Object.assign(element, {onload, onerror, src})));
                const body = JSON.stringify({do: "seek", index: 7});
                await tried(fetch(url + "commands", {method: "POST", mode: "no-cors", body}));
                await loaded(document.createElement("iframe"), url);
                return Promise.all([
                    tried(fetch(url)),
                    tried(loaded(new Image(), url + "static/icon.svg")),
                    tried(new Promise((onopen, onerror) => Object.assign(
                        new WebSocket(url.replace("http", "ws") + "scenes"), {onopen, onerror}))),
                ]);
            }""",
            viewer.url,
        )
        assert outcomes == ["failed"] * 3
        assert other.frames[1].locator("#banner").count() == 0
    page.goto(viewer.url.replace("127.0.0.1", "localhost").rstrip("/"))
    expect(page.locator("#position")).to_contain_text("frame  0 /")
    with pytest.raises(Exception, match="TrustedHTML"):
        page.evaluate("document.body.innerHTML = '<b>markup</b>'")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ({"do": "dance"}, "dance"),
        ({"do": "seek", "index": "3"}, "index"),
        ({"do": "zero", "duration_s": float("nan")}, "finite"),
        ({"do": "zero", "duration_s": 1}, "track a landmark first"),
        ({"do": "place", "picture": 999, "x_px": 1, "y_px": 1}, "too old"),
        ({"do": "window", "low_mm": [0, 0, 0], "high_mm": [1, 1, 1]}, "2 axes"),
        ({"do": "remove", "name": "nobody"}, "no landmark 'nobody'"),
    ],
)
def test_a_bad_command_is_refused_with_its_cause(viewer, command, cause):
    assert cause in viewer.refusal(**command)


def test_the_number_of_pages_is_limited(cine):
    with Viewer("view", "--no-browser", cine) as viewer, ExitStack() as stack:
        statuses = []
        for _ in range(MAX_PAGES + 1):
            link = stack.enter_context(closing(HTTPConnection(viewer.host)))
            headers = UPGRADE | {"Origin": f"http://{viewer.host}"}
            link.request("GET", f"{viewer.root}scenes", headers=headers)
            statuses.append(link.getresponse().status)
    assert statuses == [101] * MAX_PAGES + [429]


def test_a_huge_command_is_refused(viewer):
    origin = f"http://{viewer.host}"
    assert viewer.request("POST", f"{viewer.root}commands", "x" * 5000, Origin=origin)[0] == 413
