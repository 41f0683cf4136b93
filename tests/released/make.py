"""Writes a file of every stored format: `python make.py FOLDER`, with the release installed."""

import json
import lzma
import math
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from sonolock.cli.local_server import LocalServer
from sonolock.client import Client, PreconditionError, Reference, Window
from sonolock.phantom.liver import Phantom, PhantomSettings
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.volume.build import build_library
from sonolock.volume.views import Example

SONOLOCK = [sys.executable, "-m", "sonolock.cli"]
SMALL = ["--size", "192,160", "--spacing", "0.5", "--landmarks", "2"]
PATIENT = {"frame_period_s": 4, "max_age_s": 10, "dwell_s": 0, "frozen_after_s": 10}


@contextmanager
def running(*arguments):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with subprocess.Popen([*SONOLOCK, *map(str, arguments)], **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def training(out, scratch):
    """Fine-tune both presets briefly, and kill a third run once it has saved a checkpoint."""
    subprocess.run([*SONOLOCK, "phantom", "--out", scratch / "scans", *SMALL], check=True)
    train = ["train", scratch / "scans", "--from", "shipped", "--phantoms", "2"]
    for preset in ("fast", "paper"):
        options = ["--preset", preset, "--steps", "4", "--out", out / f"{preset}.safetensors"]
        subprocess.run([*SONOLOCK, *train, *options], check=True)
    with running(*train, "--steps", 305, "--out", out / "unfinished.safetensors"):
        while not (out / "unfinished.safetensors.checkpoint").exists():
            time.sleep(0.01)


def landmarks(out, scratch):
    """Record a live session with every kind of edit, and take its snapshot."""
    settings = PhantomSettings(size_px=(192, 160), spacing_mm=0.5, landmarks=2, fps=8)
    shots = list(Phantom(settings, lambda t: (0, math.sin(2 * math.pi * t), 0)).play(1))
    images = [shot.frame.pixels for shot in shots]
    points_px = dict(zip("ab", map(tuple, shots[0].truth_px.tolist()), strict=True))
    with LocalServer(record_dir=scratch / "records") as server, Client(server.address) as client:
        session = client.session(0.5, session_id="room-1", **PATIENT)
        session.init_landmarks(images[0], points_px)
        session.track(images[1])
        session.zero_here()
        session.update(window=Window((-4, -5), (6, 7)))
        positions_mm = {name: (x * 0.5 - 1, y * 0.5 - 2) for name, (x, y) in points_px.items()}
        revision = session.set_reference(Reference(positions_mm)).revision
        with suppress(PreconditionError):
            session.arm(revision - 1)
        session.arm(revision)
        assert [session.track(image) for image in images[2:6]][-1].beam_on
        (out / "landmarks.snapshot").write_bytes(session.snapshot())
        session.disarm()
        session.remove_landmark("b")
        session.track(images[6])
    next((scratch / "records").iterdir()).replace(out / "session.mcap")
    return {"seeds_px": points_px, "frames_px": [s.truth_px.tolist() for s in shots[1:7]]}


def target(out):
    """Build a library of each preset, and take the snapshot of a session with the default one."""
    phantom = VolumePhantom(VolumePhantomSettings(size_px=(56, 48, 44), spacing_mm=1.4))
    planning, later = phantom.at(0), phantom.at(1.2)
    for preset in ("paper", "fast"):
        library = build_library([Example(planning.frame, planning.mask)], preset)[0].to_bytes()
        (out / f"{preset}.library.xz").write_bytes(lzma.compress(library))
    np.save(out / "volume.npy", later.frame.pixels)
    with LocalServer() as server, Client(server.address) as client:
        window = Window((-20, -21, -22), (23, 24, 25))
        session = client.session((1.4,) * 3, window=window, **PATIENT)
        session.init_target(library)
        assert session.track(planning.frame.pixels)["target"].position_mm
        session.zero_here()
        (out / "target.snapshot.xz").write_bytes(lzma.compress(session.snapshot()))
    return {"planned_mm": planning.centre_mm.tolist(), "volume_mm": later.centre_mm.tolist()}


def bridge_reference(out):
    """Type `zero` and `save` into a bridge."""
    with LocalServer() as server, running("phantom", "--listen", 28944, *SMALL) as phantom:
        line = next(line for line in phantom.stdout if "--landmark" in line).split()
        seeds = line[line.index("--landmark") :]
        options = ["--server", server.address, "--scanner", 28944, "--listen", 28945, *seeds]
        with running("bridge", *options, "--fps", 0.5, "--max-age-ms", 9000) as bridge:
            while not (out / "reference.json").exists():
                print(f"zero\nsave {out / 'reference.json'}", file=bridge.stdin)
                time.sleep(1)


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as temporary:
        truth = landmarks(folder, Path(temporary)) | target(folder)
        (folder / "truth.json").write_text(json.dumps(truth) + "\n")
        bridge_reference(folder)
        training(folder, Path(temporary))
