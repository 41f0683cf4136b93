"""Reviewing a recording: an hour with one silence of 2 s, one fault and two edits."""

import io
from datetime import UTC, datetime, timedelta, timezone

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Frame, Geometry
from sonolock.core.journal import EntryKind, JournalEntry
from sonolock.core.result import HoldReason as Hold
from sonolock.core.result import Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.server.recorder import Recorder
from sonolock.server.recording import Recording
from sonolock.v1.recording_pb2 import Event, RecordingHeader
from sonolock.viewer.timeline import Timeline
from sonolock.wire.results import encode_result
from sonolock.wire.sessions import encode_settings
from tests.viewer.helpers import go_to

OPENED_UTC_S, OPENED_AT_S = datetime.fromisoformat("2030-01-01T14:00:10Z").timestamp(), 500.0
EDITS = {10: "armed", 3000: "<b>renamed</b>"}
YELLOW = 255, 197, 61


def reasons_at(second):
    if second < 10:
        return (Hold.DISARMED, Hold.SILENCE)[: 2 - min(second, 1)]
    if second in (1801, 1802):
        return (Hold.SILENCE,)
    if second == 2407:  # in the course of a hold for breathing
        return (Hold.FROZEN_IMAGE,)
    return (Hold.OUT_OF_WINDOW,) if second % 4 >= 2 else ()


@pytest.fixture(scope="module")
def hour(tmp_path_factory):
    """A result a second, but ten in each of the first 100, so that count is no measure of time."""
    path, told = tmp_path_factory.mktemp("hour") / "hour.mcap", None
    settings = encode_settings(SessionSettings(Purpose.LIVE))
    header = RecordingHeader(settings=settings, opened_at_s=OPENED_AT_S, opened_utc_s=OPENED_UTC_S)
    frame = Frame(np.full((8, 8), 99, np.uint8), Geometry((8, 8), (1, 1)), 0.0)
    with path.open("wb") as file, Recorder(file, header) as recorder:
        for time_s in [*(np.arange(1000) / 10).tolist(), *range(100, 3601)]:
            at_s, reasons = OPENED_AT_S + time_s, reasons_at(int(time_s))
            state = at_s, OPENED_UTC_S + time_s, 1, 0, 0, not reasons, reasons
            if time_s in EDITS:
                recorder.journal(JournalEntry(EntryKind.EDIT, *state, EDITS[time_s], "ann"))
            if time_s == 5:
                recorder.step(Event(at_s=at_s, arm={}, refusal="too late", author="bo"), None, None)
            if reasons != told:
                recorder.journal(JournalEntry(EntryKind.GATE, *state))
            told, is_silent = reasons, Hold.SILENCE in reasons
            event = Event(at_s=at_s, **{"tick" if is_silent else "frame": {}})
            result = encode_result(Result(not reasons, reasons, purpose=Purpose.LIVE))
            recorder.step(event, None if is_silent else frame, result)
    return path


def test_every_fault_silence_and_edit_is_listed_with_its_length(hour):
    moments = Timeline(Recording(hour)).describe()["moments"]
    notable = [m for m in moments if m["kind"] != "breathing"]
    assert [(m["time_s"], m["kind"], m.get("length_s") or m["detail"]) for m in notable] == [
        (0, "disarmed", 12),
        (5, "edit", "refused: too late"),
        (10, "edit", "armed"),
        (1801, "silence", 2),  # without the breath that followed it
        (2407, "fault", 1),
        (3000, "edit", "<b>renamed</b>"),
    ]
    assert len(moments) - len(notable) == 897


@pytest.mark.parametrize(
    ("typed", "time_s"),
    [
        *(("14:30:11", 1801), ("2:30:11.9 pm", 1801), ("15:30:11+01:00", 1801), ("14:00", 0)),
        *(("+30:01", 1801), ("+1:00:00", 3600), ("12,3 s", 12.3), (" 1801 ", 1801), ("+0", 0)),
    ],
)
def test_a_time_of_day_or_since_the_start_finds_the_result_that_stood(hour, typed, time_s):
    recording = Recording(hour)
    index = Timeline(recording).result_at(typed, UTC)
    assert recording.contents.times_s[index] - OPENED_AT_S == pytest.approx(time_s)


@pytest.mark.parametrize("typed", ["14:30", "16:00:12", "3601", "9" * 400, "2029-12-31 15:30", "x"])
def test_a_time_that_is_not_recorded_is_refused(hour, typed):
    with pytest.raises(InvalidInputError, match=r"from 15:00:10 to 16:00:10|is not a time"):
        Timeline(Recording(hour)).result_at(typed, timezone(timedelta(hours=1)))


def test_an_hour_is_reviewed_by_its_timeline_its_list_and_a_typed_time(page, view, hour):
    page.goto(view(hour).url)
    why, rows, lane = page.locator("#why"), page.locator("#moments button"), page.locator("#whole")
    expect(page.get_by_role("button", name="All 903")).to_be_visible()
    expect(page.locator("#stamp")).to_have_text("RECORDED SESSION")  # it opens on a picture
    assert rows.count() < 20

    picture = np.array(Image.open(io.BytesIO(lane.screenshot())).convert("RGB"))
    columns = np.flatnonzero((picture == YELLOW).all(axis=2).any(axis=0))
    silence_px, width_px = columns[columns > 20], picture.shape[1]
    assert (len(silence_px) >= 3, silence_px[0] / width_px) == (True, pytest.approx(0.5, abs=0.003))

    lane.click(position={"x": 0.75 * width_px, "y": 15})
    expect(why).to_contain_text("at 14:45:")
    page.get_by_role("button", name="Faults 2").click()
    rows.filter(has_text="14:30:11.0").click()
    expect(why).to_contain_text("at 14:30:11.000 UTC the gate held: No frames are arriving")
    page.get_by_label("Next in the list").click()
    expect(why).to_contain_text("at 14:40:17.000 UTC the gate held: The image is frozen")
    page.get_by_role("button", name="Edits 3").click()
    rows.filter(has_text="<b>renamed</b> (by ann)").click()
    expect(why).to_contain_text("at 14:50:10.000")
    expect(page.locator("#moments [aria-current=true]")).to_contain_text("renamed")

    box = page.locator("#close-up").bounding_box()  # a minute, from 15 s before the playhead
    page.mouse.move(box["x"] + 5, box["y"] + 15)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] * 45.5 / 60, box["y"] + 15, steps=8)
    page.mouse.up()
    expect(why).to_contain_text("at 14:50:40.000")

    go_to(page, "15:20")
    expect(page.locator("#timeline-trouble")).to_contain_text("15:20 is outside the recording")
    go_to(page, "14:20:10")
    expect(why).to_contain_text("at 14:20:10.000 UTC the gate was open")
    expect(page.locator("#timeline-trouble")).to_be_hidden()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#position")).to_contain_text("+19:59.0")
