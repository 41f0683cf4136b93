"""The 2D tracker in process, on one core, and the speed of training."""

import time
from contextlib import closing
from dataclasses import replace
from statistics import median

import cv2
import numpy as np

from benchmarks.peers import PEERS
from benchmarks.report import Row, show
from sonolock.core.tracker import Request
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.tracker import LandmarkTracker
from sonolock.phantom.liver import Phantom, PhantomSettings

SCENE = PhantomSettings(seed=77, spacing_mm=0.4, fps=30, landmarks=5)
ROUNDS = 5


def tracker_ms(engine, shots, landmarks=1):
    """Return the CPU time of a frame, with the learning that some frames add."""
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
    shots = list(Phantom(SCENE).play(6))
    lifted = list(Phantom(replace(SCENE, lifts_s=((0.01, 99),))).play(6))
    full_hd = Phantom(replace(SCENE, size_px=(1920, 1080), spacing_mm=0.4 * 480 / 1080))
    large = [in_colour(shot) for shot in full_hd.play(2)]
    peers = {n: p for n, p in PEERS.items() if n not in ("No tracking", "OpenCV KCF")}
    jobs = {
        "one": lambda: tracker_ms(engine, shots),
        "five": lambda: tracker_ms(engine, shots, 5),
        "large": lambda: tracker_ms(engine, large),
        "lost": lambda: tracker_ms(engine, lifted),
        "paper": lambda: tracker_ms(paper, shots[:20]),
        **{name: lambda make=make: peer_ms(make, shots[:90]) for name, make in peers.items()},
    }
    # Rounds are interleaved, so that a slow moment of the machine falls on every row alike.
    rounds = [{name: job() for name, job in jobs.items()} for _ in range(ROUNDS)]
    ms = {name: median(times[name] for times in rounds) for name in jobs}
    targets = {"OpenCV CSRT": "20x", "Two-scale matching": "2x", "Template matching": "aim: 1x"}
    return [
        *(
            Row(
                "Default tracker, per landmark and frame, 640x480",
                f"{ms['one']:.2f} ms: {ms[name] / ms['one']:.1f}x as fast",
                f"{name}: {ms[name]:.2f} ms",
                targets[name],
            )
            for name in peers
        ),
        *(
            Row(name, f"{ms[key]:.2f} ms: {ms[key] / ms['one']:.2f}x", "the first row", target)
            for name, key, target in (
                ("Five landmarks in a frame", "five", "under 4x"),
                ("A 1920x1080 colour frame of the same depth", "large", "under 1.5x"),
                ("A frame with a lost landmark", "lost", "under 5x"),
            )
        ),
        Row(
            "The paper's preset, one landmark",
            f"{ms['paper']:.1f} ms: {1e3 / ms['paper']:.0f} frames/s",
            "published: 118.6 frames/s on a 1080 Ti",
        ),
        training_row(),
    ]


if __name__ == "__main__":
    show(measure())
