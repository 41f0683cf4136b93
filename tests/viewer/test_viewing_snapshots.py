import re

from playwright.sync_api import expect

from sonolock.local import Session
from sonolock.wire.snapshot_files import read_snapshot
from tests.viewer.helpers import Viewer, row


def snapshot_file(shots, path):
    with Session() as session:
        session.init_landmarks(shots[0].frame, {"vessel": tuple(shots[0].truth_px[0])})
        path.write_bytes(session.snapshot())
    return path


def test_a_files_landmarks_are_saved_and_found_again(page, view, cine, shots, tmp_path):
    path = tmp_path / "plan.snapshot"
    with Viewer("view", "--no-browser", cine, "--save-snapshot", path) as first:
        page.goto(first.url)
        page.locator("#stage canvas").click()
        expect(page.locator("#rows tr")).to_have_count(1)
        expect(page.locator("#from-plan")).to_be_hidden()
    ((name,),) = [seed.points_px for seed in read_snapshot(path)[1].seeds]
    page.goto(view(cine, "--snapshot", path).url)
    expect(row(page, name)).to_be_visible()
    expect(page.locator("#from-plan")).to_contain_text(
        re.compile(r"View offset from the plan.* mm")
    )


def test_a_live_session_is_opened_from_a_snapshot_and_outlives_the_viewer(
    server, client, shots, tmp_path
):
    plan, saved = snapshot_file(shots, tmp_path / "plan"), tmp_path / "saved"
    words = "--server", server.address, "--session", "day-2", "--snapshot", plan
    with Viewer("view", "--no-browser", *words, "--save-snapshot", saved):
        feeder = client.attach("day-2")
        assert feeder.track(shots[1].frame).from_plan
    assert feeder.info().landmarks == ("vessel",)
    feeder.end()
    assert list(read_snapshot(saved)[1].seeds[0].points_px) == ["vessel"]
