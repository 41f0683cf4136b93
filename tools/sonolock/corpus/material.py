"""Assembles what a preset trains on, from recordings and the phantom."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import cycle, islice

import numpy as np

from sonolock.corpus.phantoms import consecutive_clips, scattered_clips
from sonolock.corpus.recordings import Run
from sonolock.training import clips
from sonolock.training.clips import Clip, Material
from sonolock.training.processing import reprocessed
from sonolock.training.warps import followed, warped

_CHECK_SHARE = 8  # one run in this many is kept out of training
_FOLLOWED_SHARE = 0.6  # of the real clips; the rest are warps of a single frame


@dataclass(frozen=True)
class Checks:
    """Clips that neither train the weights nor choose among them."""

    recordings: list[Clip]
    phantom: list[Clip]


def assemble(
    folders: list[list[Run]], phantoms: int, cycle_only: bool, use_annotations: bool, seed: int
) -> tuple[Material, Checks]:
    """With `cycle_only`, as in the paper, no known motion is used to train."""
    rng = np.random.default_rng(seed)
    checked: list[Run] = []
    trained: list[Run] = []
    for runs in folders:  # each counts the same, however many recordings it holds
        runs = [runs[index] for index in rng.permutation(len(runs))]
        kept = max(1, len(runs) // _CHECK_SHARE)
        checked += runs[:kept]
        trained += islice(cycle(runs[kept:] or runs), max(map(len, folders)))
    unseen = list(scattered_clips(2 * max(2, phantoms // 25), held_out=True))
    held_out = unseen[::2] + _warps(trained[:: 8 * len(trained) // len(unseen) + 1], 1, rng)
    checks = Checks(_warps(checked, 4, rng), unseen[1::2])
    if not cycle_only:
        real = [
            followed(run.frames, rng)
            if rng.random() < _FOLLOWED_SHARE
            else _warps([run], 1, rng)[0]
            for run in trained
        ]
        known = [*scattered_clips(phantoms), *(reprocessed(clip, rng) for clip in real)]
        return Material(
            known, [_cycle_clip(run, salient=True) for run in trained], held_out
        ), checks
    trained = trained + [
        Run(clip.frames, clip.points_px[0] if use_annotations else None)
        for clip in consecutive_clips(phantoms)
    ]
    return Material([], [_cycle_clip(run, salient=False) for run in trained], held_out), checks


def _warps(runs: Iterable[Run], each: int, rng: np.random.Generator) -> list[Clip]:
    return [
        warped(run.frames[rng.integers(len(run.frames))], rng) for run in runs for _ in range(each)
    ]


def _cycle_clip(run: Run, salient: bool) -> Clip:
    if run.starts_px is not None:
        return clips.annotated(run.frames, run.starts_px)
    choose = clips.salient if salient else clips.central_point
    return clips.unlabelled(run.frames, choose(run.frames[0]))
