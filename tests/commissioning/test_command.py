"""The command and its report."""

import hashlib
import json
import shutil
from datetime import datetime

import numpy as np
import pytest

from sonolock.core.errors import InvalidInputError
from sonolock.qa.commissioning.outcome import Check, Outcome
from sonolock.qa.commissioning.report import Report, limit_text, value_text, write_report
from sonolock.qa.commissioning.settings import Protocol
from tests.commissioning.running import commission

NAME = "<img src=x onerror=alert(1)> $x$.csv"


@pytest.fixture(scope="module")
def daily(server, tmp_path_factory):
    """Daily QA with a trace of the user's, and one tolerance that no server can meet."""
    folder = tmp_path_factory.mktemp("daily")
    rows = (f"{t:.1f};{6 * np.sin(1.5 * t):.2f}".replace(".", ",") for t in np.arange(0, 5, 0.2))
    (folder / NAME).write_text("\n".join(["Time;Position", *rows]))
    options = (
        "--quick --size 224,208 --spacing 0.5 --fps 5 --max-age-ms 900 --interrupt-s 0 "
        "--max-hold-ms 1200 --max-recover-ms 2000 --min-available-percent 60 "
        "--max-margin-mm 20 --min-d98-percent 50 --max-latency-ms 210"
    )
    return commission(server, folder, *options.split(), "--trace", folder / NAME), folder


def test_the_verdicts_reach_the_terminal_the_json_and_the_exit_status(daily, client):
    done, folder = daily
    report = json.loads((folder / "qa.json").read_text())
    assert (report["version"], report["form"], report["passed"]) == (1, "quick", False)
    assert report["server"]["weights_sha256"] == client.info().weights_sha256
    assert report["protocol"]["tolerances"]["latency_ms"] == 210
    tests = [outcome["test"] for outcome in report["outcomes"]]
    assert tests == ["static", "latency", "dynamic", "margin", "interruption", *["faults"] * 3]
    assert [o["test"] for o in report["outcomes"] if not o["passed"]] == ["latency"], done.output
    assert "(must be ≤ 210 ms)" in done.output
    assert done.exit_code == 3


def test_the_page_stands_alone_and_shows_what_the_json_says(daily):
    chromium = shutil.which("chromium") or pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    data, requests = (daily[1] / "qa.json").read_bytes(), []
    outcomes = json.loads(data)["outcomes"]
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=chromium).new_page()
        page.on("request", lambda request: requests.append(request.url))
        page.goto((daily[1] / "qa.html").as_uri())
        widths = page.eval_on_selector_all("img", "all => all.map(img => img.naturalWidth)")
        verdicts = page.locator("section h2 b").all_inner_texts()
        text = page.inner_text("body")
        signed = page.locator("section", has_text="Signature").inner_text()
    started = json.loads(data)["started_at"].replace("T", " ")
    assert all(words in signed for words in ("Daily QA report", started, "FAIL", "tests failed"))
    assert len([url for url in requests if not url.startswith("data:")]) == 1
    assert [width > 0 for width in widths] == [True] * len(outcomes)
    assert verdicts == ["PASS" if outcome["passed"] else "FAIL" for outcome in outcomes]
    for words in (NAME, hashlib.sha256(data).hexdigest(), "differ from the defaults", "Signature"):
        assert words in text


def test_what_was_not_measured_fails_and_is_still_reported(client, tmp_path):
    unmeasured = Check("Time to hold", np.nan, "ms", high=500)
    assert unmeasured.passed is False
    assert not Outcome(checks=(Check("Only reported", 1, "mm"),)).passed
    outcomes = [Outcome(error="the server <went> away", title="Latency")]
    report = Report("partial", datetime.now(), 1, "there", client.info(), Protocol(), outcomes)
    write_report(report, tmp_path / "qa.html")
    assert "the server &lt;went&gt; away" in (tmp_path / "qa.html").read_text("utf-8")
    assert json.loads((tmp_path / "qa.json").read_text())["passed"] is False


@pytest.mark.parametrize(
    ("check", "shown"),
    [
        (Check.within("", 0.0204, "mm", 0.02), ("+0.0204 mm", "±0.02 mm", False)),
        (Check.within("", -0.020001, "mm", 0.02), ("-0.020001 mm", "±0.02 mm", False)),
        (Check.within("", 0.0196, "mm", 0.02), ("+0.02 mm", "±0.02 mm", True)),
        (Check("", 0.0151, "mm", high=0.016), ("0.015 mm", "≤ 0.016 mm", True)),
        (Check("", 94.97, "%", low=95), ("94.97 %", "≥ 95 %", False)),
        (Check("", 500.3, "ms", high=500), ("500.3 ms", "≤ 500 ms", False)),
        (Check("", -0.2, "ms", 0, 1500), ("-0.2 ms", "0 to 1500 ms", False)),
    ],
)
def test_a_shown_value_never_contradicts_its_verdict(check, shown, client, tmp_path):
    assert (value_text(check), limit_text(check), check.passed) == shown
    outcome = Outcome(checks=(check,), error="so that nothing is plotted")
    report = Report("partial", datetime.now(), 1, "there", client.info(), Protocol(), [outcome])
    write_report(report, tmp_path / "qa.html")
    (stored,) = json.loads((tmp_path / "qa.json").read_text())["outcomes"][0]["checks"]
    assert stored["value"] == check.value


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--only statik", "--only takes"),
        ("--max-mean-mm nan", "tolerance mean_mm"),
        ("--fps 0", "fps must be"),
        ("--size 64,64", "100 mm or more"),
        ("--spacing 0.3,0.4", "square"),
        ("--trace absent.csv", "does not exist"),
        ("--recording a.mcap", "needs both"),
    ],
)
def test_wrong_options_are_refused_before_any_test(server, tmp_path, options, cause):
    with pytest.raises(InvalidInputError, match=cause):
        commission(server, tmp_path, *options.split())
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("out", "cause"), [("signed.html", "exists"), ("no/qa.html", "folder"), ("qa.json", ".html")]
)
def test_a_report_that_could_not_be_written_is_refused_first(server, tmp_path, out, cause):
    (tmp_path / "signed.json").write_text("{}")
    with pytest.raises(InvalidInputError, match=cause):
        commission(server, tmp_path, out=out)
