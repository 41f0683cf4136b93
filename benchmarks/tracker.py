"""A 2D session in process, on one core, and the speed of training."""

import time
from contextlib import closing
from dataclasses import replace
from statistics import median
from unittest.mock import patch

import cv2
import numpy as np

from benchmarks.peers import PEERS
from benchmarks.report import Row, named, show
from sonolock.core.settings import Window
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings, as_on_screen
from sonolock.scene.scene import Scene

SCENE = as_on_screen(PhantomSettings(seed=78, spacing_mm=0.4, fps=30, landmarks=5))
GATING = {"frame_period_s": 1 / SCENE.fps, "window": Window((-3, -3), (3, 3)), "horizon_s": 0.2}
SET_UP = 120  # frames, in which the scene learns a breath
ROUNDS = 5


def session_ms(engine, shots, landmarks=1):
    """Return the CPU time of an armed session's frame, with the scene, prediction and the gate."""
    with Session(engine=engine, **GATING) as session:
        session.init_landmarks(shots[0].frame, named(shots[0].truth_px[:landmarks]))
        for shot in shots[:SET_UP]:
            session.track(shot.frame)
        session.arm(session.zero_here().revision)
        return cpu_ms(lambda shot: session.track(shot.frame), shots[SET_UP:])


def scene_ms(engine, shots):
    """Return the part of that frame which the scene takes after the answer."""
    spent_s = []

    def timed(scene, tracked_px, learn=Scene.learn):
        began_s = time.process_time()
        learn(scene, tracked_px)
        spent_s.append(time.process_time() - began_s)

    with patch.object(Scene, "learn", timed):
        session_ms(engine, shots)
    return 1e3 * np.mean(spent_s[SET_UP:])


def tracker_ms(engine, shots, landmarks=1):
    """Return the CPU time of the tracker alone, with the learning that some frames add."""
    with closing(LandmarkTracker(engine)) as tracker:
        for point_px in shots[0].truth_px[:landmarks].tolist():
            tracker.add(shots[0].frame, point_px)
        return cpu_ms(lambda shot: tracker.update(Request(shot.frame, is_live=True)), shots[1:])


def peer_ms(make, shots):
    peer = make(shots[0].frame, shots[0].truth_px[0])
    return cpu_ms(lambda shot: peer.update(shot.frame), shots[1:])


def cpu_ms(job, items):
    began_s = time.process_time()
    for item in items:
        job(item)
    return 1e3 * (time.process_time() - began_s) / len(items)


def in_colour(shot):
    pixels = cv2.cvtColor(shot.frame.pixels, cv2.COLOR_GRAY2RGB)
    return replace(shot, frame=replace(shot.frame, pixels=pixels))


def training_row():
    import torch

    from sonolock.corpus.phantoms import scattered_clips
    from sonolock.landmark.presets import FAST
    from sonolock.training.clips import Material
    from sonolock.training.sampling import draw
    from sonolock.training.trainer import RECIPES, Trainer

    torch.set_num_threads(1)
    clips, recipe, rng = list(scattered_clips(20)), RECIPES["fast"], np.random.default_rng(0)
    trainer = Trainer(FAST, recipe, Material(clips, clips, clips[:1]), torch.device("cpu"))
    samples = recipe.known_samples + recipe.cycle_samples
    step_ms = cpu_ms(lambda _: trainer.advance(), range(20))
    draw_ms = cpu_ms(lambda _: draw(clips, samples, FAST.architecture, rng), range(20))
    return Row(
        "Training",
        f"{1e3 * samples / step_ms:.0f} samples/s",
        f"the sampler alone: {1e3 * samples / draw_ms:.0f}",
        "the sampler is not the bottleneck",
    )


def measure():
    engine, paper = Engine(), Engine(EngineSettings("paper"))
    shots = list(Phantom(SCENE).play(14))
    lifted = list(Phantom(replace(SCENE, lifts_s=((4.1, 99),))).play(8))
    full_hd = Phantom(replace(SCENE, size_px=(1920, 1080), spacing_mm=0.4 * 480 / 1080))
    large = [in_colour(shot) for shot in full_hd.play(7)]
    peers = {n: p for n, p in PEERS.items() if n not in ("No tracking", "OpenCV KCF")}
    jobs = {
        "one": lambda: session_ms(engine, shots),
        "five": lambda: session_ms(engine, shots, 5),
        "large": lambda: session_ms(engine, large),
        "lost": lambda: session_ms(engine, lifted),
        "tracker": lambda: tracker_ms(engine, shots),
        "scene": lambda: scene_ms(engine, shots),
        "paper": lambda: tracker_ms(paper, shots[:20]),
        **{name: lambda make=make: peer_ms(make, shots[:90]) for name, make in peers.items()},
    }
    # Rounds are interleaved, so that a slow moment of the machine falls on every row alike.
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(ROUNDS)]
    ms = {name: median(times[name] for times in rounds) for name in jobs}
    per_landmark_ms = {
        "A session with one landmark, 640x480": ms["one"],
        "A session with five, per landmark": ms["five"] / 5,
        "Each landmark after the first": (ms["five"] - ms["one"]) / 4,
        "The tracker alone, one landmark": ms["tracker"],
    }
    return [
        *(
            Row(
                name,
                f"{ours_ms:.2f} ms",
                "; ".join(
                    f"{ms[peer] / ours_ms:.1f}x {peer} ({ms[peer]:.2f} ms)" for peer in peers
                ),
                "50x CSRT",
            )
            for name, ours_ms in per_landmark_ms.items()
        ),
        *(
            Row(name, f"{ms[key]:.2f} ms: {ms[key] / ms['one']:.2f}x", "the first row", target)
            for name, key, target in (
                ("Five landmarks in a frame", "five", "3x"),
                ("A 1920x1080 colour frame of the same depth", "large", "1.5x"),
                ("A frame with a lost landmark", "lost", "5x"),
            )
        ),
        Row("The scene's part of the first row", f"{ms['scene']:.2f} ms", target="0.3 ms"),
        Row(
            "The paper's preset, one landmark",
            f"{ms['paper']:.1f} ms: {1e3 / ms['paper']:.0f} frames/s",
            "published: 118.6 frames/s on a 1080 Ti",
        ),
        training_row(),
    ]


if __name__ == "__main__":
    show(measure())
