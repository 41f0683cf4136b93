"""Files that the first release stored still open whole, and can be used."""

import json
import lzma
import math
import re
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from sonolock.client import Client, HoldReason, State, Window
from sonolock.igtl.references import read_reference
from sonolock.server.recording import Recording
from tests.serving import ThreadServer

FILES = Path(__file__).parent / "78f0d04"
TRUTH = json.loads((FILES / "truth.json").read_text())
WINDOW = Window((-4, -5), (6, 7))
REFERENCE_MM = {name: (x / 2 - 1, y / 2 - 2) for name, (x, y) in TRUTH["seeds_px"].items()}


def sonolock(*arguments):
    command = [sys.executable, "-m", "sonolock.cli", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=600)


def unpacked(name):
    return lzma.decompress((FILES / f"{name}.xz").read_bytes())


def assert_found(result, truth_px):
    for name, point_px in zip("ab", truth_px, strict=True):
        assert result[name].state is State.TRACKING
        assert math.dist(result[name].position_px, point_px) < 1


@pytest.fixture(scope="module")
def steps():
    return list(Recording(FILES / "session.mcap").steps())


@pytest.fixture(scope="module")
def frames(steps):
    return [step.frame for step in steps if step.event.HasField("frame")]


@pytest.fixture(scope="module")
def client():
    with ThreadServer() as server, Client(server.address, timeout_s=60) as connected:
        yield connected


def assert_tracks(frames, **settings):
    with ThreadServer(**settings) as server, Client(server.address, timeout_s=60) as client:
        session = client.session(0.5, purpose="offline")
        seeds_px = dict(zip("ab", TRUTH["frames_px"][0], strict=True))
        session.init_landmarks(frames[0].pixels, seeds_px)
        for frame, truth_px in zip(frames[1:], TRUTH["frames_px"][1:], strict=True):
            assert_found(session.track(frame.pixels), truth_px)
        return client.info()


@pytest.mark.parametrize("preset", ["fast", "paper"])
def test_weights_track(preset, frames):
    assert_tracks(frames, preset=preset, weights=FILES / f"{preset}.safetensors")


def test_a_checkpoint_resumes(tmp_path, frames):
    pytest.importorskip("torch")
    out, scans = tmp_path / "unfinished.safetensors", tmp_path / "scans"
    shutil.copy(FILES / "unfinished.safetensors.checkpoint", tmp_path)
    sonolock("phantom", "--out", scans, "--size", "192,160", "--spacing", 0.5, "--seconds", 1)
    options = ["--from", "shipped", "--phantoms", 2, "--steps", 305, "--resume"]
    done = sonolock("train", scans, *options, "--out", out)
    assert done.returncode == 0, done.stderr
    assert_tracks(frames, weights=out)


@pytest.mark.parametrize(("preset", "within_mm"), [("fast", 1), ("paper", 3)])
def test_a_library_finds_its_target(client, preset, within_mm):
    with client.session((1.4,) * 3, purpose="offline") as session:
        session.init_target(unpacked(f"{preset}.library"))
        found = session.track(np.load(FILES / "volume.npy"))["target"]
    assert math.dist(found.position_mm, TRUTH["volume_mm"]) < within_mm


def test_a_snapshot_of_landmarks_restores(client, frames):
    with client.restore((FILES / "landmarks.snapshot").read_bytes()) as session:
        info = session.info()
        assert (info.landmarks, info.settings.window, info.armed) == (("a", "b"), WINDOW, False)
        assert dict(info.reference.positions_mm) == REFERENCE_MM
        result = [session.track(frame.pixels) for frame in frames][-1]
    assert_found(result, TRUTH["frames_px"][-1])
    moved_mm = np.multiply(TRUTH["frames_px"][-1][0], 0.5) - REFERENCE_MM["a"]
    assert math.dist(result.target.image_mm, moved_mm) < 0.5


def test_a_snapshot_of_a_target_restores(client):
    with client.restore(unpacked("target.snapshot")) as session:
        info = session.info()
        result = session.track(np.load(FILES / "volume.npy"))
    assert info.settings.window == Window((-20, -21, -22), (23, 24, 25))
    assert math.dist(info.reference.positions_mm["target"], TRUTH["planned_mm"]) < 1
    assert math.dist(result["target"].position_mm, TRUTH["volume_mm"]) < 1
    moved_mm = np.subtract(TRUTH["volume_mm"], TRUTH["planned_mm"])
    assert math.dist(result.target.image_mm, moved_mm) < 1


def test_every_step_of_a_recording_is_read(steps, frames):
    kinds = Counter(step.event.WhichOneof("kind") for step in steps)
    edits = {"seed": 2, "set_reference": 2, "update": 1, "arm": 2, "disarm": 1, "remove": 1}
    assert kinds == edits | {"frame": 6, "tick": 9, "close": 1}
    assert {frame.pixels.shape for frame in frames} == {(160, 192)}
    assert [bool(step.event.refusal) for step in steps if step.event.HasField("arm")] == [1, 0]
    results = [step.result for step in steps if step.event.HasField("frame")]
    for result, truth_px in zip(results[:5], TRUTH["frames_px"], strict=False):
        assert_found(result, truth_px)
    assert [result.beam_on for result in results] == [0, 1, 1, 1, 1, 0]
    assert HoldReason.SHUTDOWN in steps[-1].result.reasons
    assert len(list(Recording(FILES / "session.mcap").journal())) == 20


def test_a_recording_replays_with_no_edit_refused():
    # A later tracker gives other numbers, and a later gate may hold for more reasons.
    done = sonolock("replay", FILES / "session.mcap")
    assert re.search(r"\d+ results", done.stdout), done.stdout + done.stderr
    assert "refused in the replay" not in done.stdout


def test_the_bridges_reference_loads_once_its_grid_is_confirmed(client, frames):
    stored = json.loads((FILES / "reference.json").read_text())["positions_mm"]
    with client.session(0.5, purpose="offline") as session:
        session.init_landmarks(frames[0].pixels, {n: np.multiply(p, 2) for n, p in stored.items()})
        info = session.set_reference(read_reference(FILES / "reference.json"), confirm_grid=True)
    assert {name: list(at_mm) for name, at_mm in info.reference.positions_mm.items()} == stored
