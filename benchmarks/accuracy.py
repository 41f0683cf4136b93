"""Peers and ablations: `python -m benchmarks.accuracy [--unannotated FILE] [FOLDER ...]`."""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.cases import folder_cases, phantom_cases, score
from benchmarks.peers import PEERS
from benchmarks.report import named
from sonolock.core.observation import State
from sonolock.landmark.engine import Engine
from sonolock.landmark.presets import FAST, PAPER
from sonolock.landmark.weights import load_weights
from sonolock.local import Session

SHORT_LANDMARK_FRAMES = 2000  # what the slow trackers are given of each set


def follow_peer(make, case):
    peers = [make(case.frames[0], point_px) for point_px in case.truth_px[0]]
    return ([peer.update(frame) for peer in peers] for frame in case.frames[1:])


def follow_ours(engine, case):
    with Session(engine=engine) as session:
        session.init_landmarks(case.frames[0], named(case.truth_px[0]))
        for frame in case.frames[1:]:
            seen = session.track(frame).landmarks.values()
            yield [(one.position_px, one.state is State.TRACKING) for one in seen]


def ours(weights, tensors=(), **policy):
    preset = replace(weights.preset, policy=replace(weights.preset.policy, **policy))
    changed = {name: np.array(values, np.float32) for name, values in dict(tensors).items()}
    weights = replace(weights, preset=preset, tensors=weights.tensors | changed)
    return partial(follow_ours, Engine(weights=weights))


def untrained(weights):
    rng = np.random.default_rng(0)
    return {
        name: rng.normal(0, (2 / t[0].size) ** 0.5 if t.ndim == 4 else 0, t.shape)
        for name, t in weights.tensors.items()
        if name.startswith("network.")
    }


def plain_pixels(weights):
    """Return a network that only passes its input on: one channel for each sign, past the ReLUs."""
    tensors = {name: 0 * t for name, t in weights.tensors.items() if name.startswith("network.")}
    first, *middle, last = (t for _, t in sorted(tensors.items()) if t.ndim == 4)
    first[:2, 0, 1:4, 1:4] = np.multiply.outer([1, -1], np.outer([1, 2, 1], [1, 2, 1]) / 16)
    for kernels in middle:
        kernels[:2, :2, 1, 1] = np.eye(2)
    last[:: len(last) // 2, :2, last.shape[2] // 2, last.shape[3] // 2] = 2, -2
    return tensors


def shortened(cases):
    if sum(case.blind.size for case in cases) <= 1.1 * SHORT_LANDMARK_FRAMES:
        return cases
    return [case.cut(SHORT_LANDMARK_FRAMES // len(cases[:12]), 1) for case in cases[:12]]


def print_table(title, cases, trackers):
    count = sum(case.blind.size for case in cases)
    print(f"\n| {title} ({count} landmark-frames) | Mean ± SD, mm | p95, mm | Available | Silent |")
    print("|---" * 5 + "|")
    for name, follow in trackers.items():
        print("| " + " | ".join((name, *score(cases, follow))) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="*", help="more cases: see cases.py")
    parser.add_argument("--unannotated", type=Path, help="paper weights from --no-annotations")
    arguments = parser.parse_args()
    fast, paper, no_context = load_weights(FAST), load_weights(PAPER), {"filter.context": [0]}
    peers = {name: partial(follow_peer, make) for name, make in PEERS.items()}
    slow = {
        **peers,
        "Paper: baseline": ours(paper, no_context, fusion_beta=0),
        "Paper: baseline + fusion": ours(paper, no_context),
        "Paper: baseline + context": ours(paper, fusion_beta=0),
        "Paper: both (`--preset paper`)": ours(paper),
    }
    if arguments.unannotated:
        slow["Paper: both, without initial annotations"] = ours(
            load_weights(PAPER, arguments.unannotated)
        )
    slow["Default"] = ours(fast)
    additions = {
        "Default": ours(fast),
        "with plain pixels": ours(fast, plain_pixels(fast)),
        "with an untrained network": ours(fast, untrained(fast)),
        "without sub-pixel peaks": ours(fast, sub_pixel=False),
        "without centring": ours(fast, centring=False),
        "without steadying": ours(fast, steadying_s=0),
        "placed by the narrow head alone": ours(fast, {"gate_offsets": [[30], [0]]}),
        "without the adaptive filter": ours(fast, learning_rate=0),
        "without judging and re-detection": ours(fast, redetect=False),
        "without context": ours(fast, no_context),
        "without fusion": ours(fast, fusion_beta=0),
    }
    sets = {"Phantom": phantom_cases} | {
        f.name: partial(folder_cases, f) for f in arguments.folders
    }
    for name, load in sets.items():
        cases = load()
        print_table(f"{name}, short", shortened(cases), slow)
        print_table(name, cases, additions)


if __name__ == "__main__":
    main()
