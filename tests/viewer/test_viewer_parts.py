"""What needs no browser."""

import asyncio
import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from sonolock.core.frame import Geometry
from sonolock.core.observation import Mask, SeedWarning, State
from sonolock.core.result import HoldReason, Landmark, Result
from sonolock.core.settings import Purpose, SessionSettings
from sonolock.core.state import Status
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.local import Session
from sonolock.local.files import settings_for
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.sources import open_source
from sonolock.viewer import files
from sonolock.viewer.commands import Place, Seek
from sonolock.viewer.history import SPAN_S, Cursor, History, Sample
from sonolock.viewer.messages import describe_scene
from sonolock.viewer.pages import Gallery, Page
from sonolock.viewer.pictures import planes_of
from sonolock.viewer.player import Player
from sonolock.viewer.scene import Mode, Scale, Scene, Still
from sonolock.viewer.site import STATIC
from tests.viewer.helpers import settled


def test_scrubbing_in_any_order_gives_the_results_of_track(cine, shots, monkeypatch):
    monkeypatch.setattr(files, "SLICE_S", 0.002)
    engine, source = Engine(EngineSettings()), open_source(cine)
    reel, expected = files.FileReel(cine, Scale(), None, lambda: engine), {}
    for name, start, point in (("a", 8, shots[8].truth_px[0]), ("b", 3, shots[3].truth_px[1])):
        x_px, y_px = point.tolist()
        command = Place(do="place", picture=0, x_px=x_px, y_px=y_px, name=name)
        reel.edit(command, start, settled(reel, start).still)
        run = Session(settings=settings_for(source), engine=engine)
        run.init_landmarks(next(source.frames(start)), {name: (x_px, y_px)})
        for index, frame in enumerate(source.frames(start), start):
            expected.setdefault(index, {})[name] = run.track(frame)[name]
    for index in (25, 4, 0, 29, 8, 9):
        scene = settled(reel, index)
        assert scene.result.landmarks == expected.get(index, {})
        assert np.array_equal(scene.still.pixels, shots[index].frame.pixels)


def test_a_file_of_volumes_is_tracked_with_its_library(tmp_path):
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example

    shots = list(VolumePhantom(VolumePhantomSettings()).play(1))
    np.save(tmp_path / "volumes.npy", np.stack([shot.frame.pixels for shot in shots]))
    build_library([Example(shots[0].frame, shots[0].mask)])[0].save(tmp_path / "target")
    scale = Scale(shots[0].frame.geometry.spacing_mm, 4.0)
    still = settled(
        files.FileReel(tmp_path / "volumes.npy", scale, tmp_path / "target", str), 3
    ).still
    target = still.landmarks["target"]
    assert target.position_mm == pytest.approx(shots[3].centre_mm, abs=1.5)
    assert all(plane.contours_px for plane in planes_of(still, target.position_px))


def test_every_real_format_can_be_shown_and_scrubbed(shared_data):
    paths = [path for path in (shared_data / "formats").glob("*/*") if path.suffix]
    assert paths
    for path in paths:
        reel = files.FileReel(path, Scale(), None, str)
        for index in (reel.count - 1, 0):
            assert len(planes_of(reel.scene(index).still, None)) == (3 if reel.ndim == 3 else 1)


def test_each_slice_has_its_contour_round_the_target():
    corner_px, sides_px = np.array([5, 12, 20]), np.array([6, 8, 4])
    mask = Mask(tuple(corner_px), np.ones(sides_px[::-1], bool))
    geometry = Geometry((24, 32, 40), (0.5, 1.0, 2.0))
    pixels = mask.to_full(geometry.shape).astype(np.uint8) * 255
    still = Still(pixels, geometry, landmarks={"target": Landmark(State.TRACKING, mask=mask)})
    planes = planes_of(still, (7.0, 15.0, 21.0))
    assert [plane.cut_px for plane in planes] == [21, 7, 15]
    for plane in planes:
        axes, (contour,) = list(plane.axes), plane.contours_px
        first, last = corner_px[axes], (corner_px + sides_px - 1)[axes]
        bright = np.argwhere(cv2.imdecode(np.frombuffer(plane.jpeg, np.uint8), 0).T > 128)
        assert (bright.min(0) == first).all()
        assert (bright.max(0) == last).all()
        assert np.min(contour, 0) == pytest.approx(first - 0.5, abs=0.2)
        assert np.max(contour, 0) == pytest.approx(last + 0.5, abs=0.2)
        assert plane.spacing_mm == tuple(geometry.spacing_mm[axis] for axis in axes)
    assert not any(plane.contours_px for plane in planes_of(still, (-9.0, 0.0, 99.0)))


def test_a_colour_frame_keeps_its_colours():
    red = np.full((16, 16, 3), (250, 0, 0), np.uint8)
    (plane,) = planes_of(Still(red, Geometry((16, 16), (1.0, 1.0))), None)
    bgr = cv2.imdecode(np.frombuffer(plane.jpeg, np.uint8), cv2.IMREAD_COLOR)
    assert bgr[8, 8].tolist() == pytest.approx((0, 0, 250), abs=4)


@pytest.mark.parametrize("mode", Mode)
def test_only_a_live_session_can_say_beam_on(mode):
    result = Result(beam_on=True, purpose=Purpose.LIVE, valid_for_s=0.1)
    scene = Scene(mode, "", result, Status(SessionSettings()), 0.0)
    assert describe_scene(scene)["beam_on_for_s"] == (0.1 if mode is Mode.LIVE else 0)
    offline = replace(scene, result=replace(result, purpose=Purpose.OFFLINE))
    assert not describe_scene(offline)["beam_on_for_s"]


def test_a_page_gets_what_it_lacks_of_a_bounded_history():
    history = History()
    for second in range(100):
        history.add(Sample.of(second, Result(), None))
        if second == 97:
            cursor = history.cursor
    assert [sample.time_s for sample in history.since(cursor)[1]] == [98, 99]
    assert history.since(history.cursor) == (False, [])
    assert len(history.since(Cursor())[1]) == SPAN_S + 1
    history.cut()
    assert history.since(cursor) == (True, [])


def test_a_slow_page_skips_to_the_newest_scene(cine):
    async def watch():
        player = Player(files.FileReel(cine, Scale(), None, str))
        running, page = asyncio.create_task(player.run()), Page(player, Gallery())
        await page.answer()
        for index in (3, 9, 17):
            await player.apply(Seek(do="seek", index=index), None)
            while player.scene().playback.index != index:
                await player.news.wait()
        answers = [json.loads((await page.answer()).partition(b"\n")[0]) for _ in range(2)]
        running.cancel()
        return answers

    newest, heartbeat = asyncio.run(watch())
    assert (newest["playback"]["index"], heartbeat["playback"]["index"]) == (17, 17)
    assert ("picture" in newest, "picture" in heartbeat) == (True, False)


def test_the_page_has_words_for_every_code():
    named = set(re.findall(r"^  (\w+): ", (STATIC / "words.js").read_text("utf-8"), re.MULTILINE))
    assert {*HoldReason, *SeedWarning, *State, *Mode} <= named
    advised = re.findall(r"^  (\w+): ", (STATIC / "holds.js").read_text("utf-8"), re.MULTILINE)
    assert set(HoldReason) <= set(advised)
