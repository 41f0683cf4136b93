"""Sequences with truth, from the phantom or from folders, and how a tracker scores on them."""

import json
from dataclasses import dataclass, replace

import numpy as np

from sonolock.phantom.liver import Phantom
from sonolock.phantom.variety import varied_settings
from sonolock.qa.scores import WRONG_MM
from sonolock.sources import open_source
from sonolock.sources.tables import read_table

FIRST_SEED = 5_000_000  # beyond those of training and calibration
FADE_S = 0.25  # at each end of a hidden stretch either state is right


@dataclass(frozen=True)
class Case:
    frames: list
    truth_px: np.ndarray  # frame, landmark, xy; NaN without a label
    blind: np.ndarray  # frame, landmark: nothing can be seen

    def cut(self, frames, landmarks):
        box = np.s_[:frames, :landmarks]
        return Case(self.frames[:frames], self.truth_px[box], self.blind[box])


def phantom_cases(count=24):
    """Return 20 s each of varied scenes. Every other one has a cough and a lifted probe."""
    cases = []
    for seed in range(FIRST_SEED, FIRST_SEED + count):
        events = {"coughs_s": (3.0,), "lifts_s": ((5.5, 7.0),)} if seed % 2 else {}
        scene = replace(varied_settings(seed, 110, 4), fps=12, spread=0.4, faint=False, **events)
        shots = list(Phantom(scene).play(20))
        hidden = np.array([shot.hidden for shot in shots])
        truth_px = np.where(hidden[..., None], np.nan, [shot.truth_px for shot in shots])
        cases.append(
            Case([shot.frame for shot in shots], truth_px[:, ~hidden[0]], hidden[:, ~hidden[0]])
        )
    return cases


def folder_cases(folder):
    """Read each case.json (input, pixel_mm, fps, hidden) and the Annotation folder beside it."""
    cases = []
    for file in sorted(folder.glob("*/case.json")):
        facts = json.loads(file.read_text())
        source = open_source(file.parent / facts["input"], facts["pixel_mm"], facts["fps"])
        tables = [read_table(path) for path in sorted(file.parent.glob("Annotation/*.txt"))]
        truth_px = np.full((source.info.frames, len(tables), 2), np.nan)
        for landmark, table in enumerate(tables):
            truth_px[table.numbers(0).astype(int) - 1, landmark] = np.c_[
                table.numbers(1), table.numbers(2)
            ]
        hidden = np.isin(np.arange(len(truth_px)) + 1, facts.get("hidden", []))
        truth_px[hidden], fade = np.nan, round(FADE_S * facts["fps"])
        blind = (hidden & np.roll(hidden, fade) & np.roll(hidden, -fade))[:, None].repeat(
            len(tables), 1
        )
        start = int(tables[0].numbers(0)[0]) - 1
        cases.append(Case(list(source.frames(start)), truth_px[start:], blind[start:]))
    return cases


def score(cases, follow):
    """`follow(case)` yields, for each frame after the first, a (position, vouched) per landmark."""
    errors_mm, vouched, blind = [], [], []
    for case in cases:
        last_px, spacing_mm = case.truth_px[0].copy(), case.frames[0].geometry.spacing_mm[0]
        for answers, truth_px in zip(follow(case), case.truth_px[1:], strict=True):
            for landmark, (position_px, is_vouched) in enumerate(answers):
                if position_px is not None:  # a frame without a position keeps the last one
                    last_px[landmark] = position_px
                vouched.append(is_vouched)
            errors_mm += (np.hypot(*(last_px - truth_px).T) * spacing_mm).tolist()
        blind += case.blind[1:].ravel().tolist()
    errors_mm, vouched, blind = np.array(errors_mm), np.array(vouched, bool), np.array(blind)
    seen = np.isfinite(errors_mm)
    silent = (vouched & (blind | (errors_mm > WRONG_MM))).sum() / (seen | blind).sum()
    errors_mm = errors_mm[seen]
    return (
        f"{errors_mm.mean():.2f} ± {errors_mm.std():.2f}",
        f"{np.percentile(errors_mm, 95):.2f}",
        f"{vouched[seen].mean():.1%}",
        f"{silent:.2%}",
    )
