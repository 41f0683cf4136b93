"""How well a snapshot is found and measured on another day, and how surely on no other patient."""

import argparse
import json
import math
from pathlib import Path

import cv2
import numpy as np

from sonolock.core.frame import Frame, Geometry
from sonolock.landmark.engine import Engine
from sonolock.local import Session
from sonolock.phantom.probe import ProbeMove
from sonolock.plan.search import SAME_SCORE, Search
from sonolock.plan.texture import Texture
from sonolock.session.seed_images import grey_copy
from sonolock.sources import open_source
from sonolock.volume.build import Example, build_library
from tests.plan.days import Warp, phantom_day, plan, restore, volume_day

ONE_GRID = Geometry((640, 480), (0.4, 0.4))


def read_clip(folder):
    """Return a labelled clip's frames from the first label on, and the landmarks in that one."""
    case = json.loads((folder / "case.json").read_text())
    rows = {path.stem: np.loadtxt(path)[0] for path in sorted(folder.glob("Annotation/*.txt"))}
    source = open_source(folder / case["input"], (case["pixel_mm"],) * 2, case["fps"])
    start = int(min(row[0] for row in rows.values())) - 1
    return list(map(grey_copy, source.frames(start))), {n: tuple(r[1:]) for n, r in rows.items()}


def on_one_grid(frames, points_px):
    zoom = np.divide(ONE_GRID.size_px, frames[0].geometry.size_px)
    resized = [Frame(cv2.resize(f.pixels, ONE_GRID.size_px), ONE_GRID, 0.0) for f in frames]
    return resized, {name: zoom * px for name, px in points_px.items()}


def patients(data):
    clips = {folder.name: read_clip(folder) for folder in sorted(data.iterdir())}
    clips = {name: (f[:: math.ceil(len(f) / 36)], px) for name, (f, px) in clips.items()}
    print(f"Recognised above {SAME_SCORE}.")
    for title, convert in (("own spacing", lambda *clip: clip), ("one grid", on_one_grid)):
        cases = {name: convert(*clip) for name, clip in clips.items()}
        textures = {n: list(filter(None, map(Texture.of, f))) for n, (f, _) in cases.items()}
        for name, (frames, points_px) in cases.items():
            points_mm = frames[0].geometry.to_mm(list(points_px.values()))
            own, others = [], []
            for centre_mm in [*points_mm, points_mm.mean(axis=0)]:
                search = Search(Texture.of(frames[0]), centre_mm)
                for other, pictures in textures.items():
                    scores = [search.best(picture).score for picture in pictures]
                    (own if other == name else others).extend(scores)
            print(
                f"{title}, {name}: own median {np.median(own):.2f}, "
                f"{np.mean(np.array(own) >= SAME_SCORE):.0%} of frames recognised; "
                f"others at most {max(others):.2f} in {len(others)} searches"
            )


class Tally:
    """Each distinct report at end-exhale counts once."""

    def __init__(self):
        self.found_s, self.measured_s, self.rows = [], [], []

    def add(self, results, shift_mm, turn_deg):
        def first_s(test):
            times_s = (r.captured_at_s - results[0].captured_at_s for r in results if test(r))
            return next(times_s, math.inf)

        def is_measured(result):
            return result.from_plan and result.from_plan.is_same_phase

        self.found_s += [first_s(lambda r: all(s.error_bound_mm for s in r.landmarks.values()))]
        self.measured_s += [first_s(is_measured)]
        for move in {result.from_plan.view_offset for result in filter(is_measured, results)}:
            errors = math.dist(move.shift_mm, shift_mm), math.dist(move.rotation_deg, turn_deg)
            self.rows.append([*errors, move.shift_bound_mm, move.rotation_bound_deg])

    def show(self, title):
        rows = np.array(self.rows)
        print(
            f"{title}: {len(self.found_s)} days, all tracking within {max(self.found_s):.1f} s, "
            f"measured within {max(self.measured_s):.1f} s, {len(rows)} reports"
        )
        for unit, errors, bounds in zip(("mm", "deg"), rows.T[:2], rows.T[2:], strict=True):
            print(
                f"  error {errors.mean():.2f} {unit}, worst {errors.max():.2f}; "
                f"median bound {np.median(bounds):.1f} holds for {np.mean(errors <= bounds):.0%}"
            )


def warps(data):
    """The plan and the day share no frame, so the volunteer's own variation counts as error."""
    frames, points_px = read_clip(data / "eth01")
    engine, tally, rng = Engine(), Tally(), np.random.default_rng(0)
    snapshot, results = plan(frames[:260:2], points_px, engine, frame_period_s=0.08)
    # Tissue rests longest at end-exhale, which in this clip is to the right.
    paths_mm = [[r[n].position_mm for r in results if r[n].position_mm] for n in points_px]
    rest_mm = np.mean([np.percentile(path_mm, 92, axis=0) for path_mm in paths_mm], axis=0)
    for n, angle in enumerate(np.linspace(0, 2 * math.pi, 12, endpoint=False)):
        shift_mm = (30 if n % 2 else 12) * np.array([math.cos(angle), math.sin(angle)])
        turn_deg = (15, -15, 5, -8)[n % 4]
        warp = Warp(frames[0].geometry, rest_mm, shift_mm, turn_deg, rng.uniform(0.6, 1.4))
        tally.add(restore(snapshot, map(warp, frames[260::2]), engine), shift_mm, [turn_deg])
    tally.show("eth01")
    tally = Tally()
    for zoom in (0.75, 1.2):
        warp = Warp(frames[0].geometry, rest_mm, (-21, -21), 15, 0.7, zoom)
        tally.add(restore(snapshot, map(warp, frames[260:340:2]), engine), (0, 0), [0])
    print(f"eth01 at another depth: all tracking within {max(tally.found_s):.1f} s")


def phantoms(_):
    engine, same, deeper, rng = Engine(), Tally(), Tally(), np.random.default_rng(0)
    for seed in range(4):
        frames, points_px, planned_mm = phantom_day(0, 12, seed)
        snapshot, _ = plan(frames, points_px, engine, frame_period_s=0.1)
        for day, (slide_mm, rock_deg) in enumerate([(30, 0), (-25, 15), (15, -15), (-8, 6)], 1):
            move, plane_mm = ProbeMove(slide_mm, rock_deg), rng.uniform(-2, 2)
            frames, _, rest_mm = phantom_day(day, 12, seed, move, plane_mm)
            same.add(restore(snapshot, frames, engine), rest_mm - planned_mm, [rock_deg])
        # The same probe, drawn smaller and elsewhere on the screen.
        warp = Warp(frames[0].geometry, rest_mm, (20, 6), gain=0.7, zoom=0.8)
        deeper.add(restore(snapshot, map(warp, frames), engine), rest_mm - planned_mm, [rock_deg])
    same.show("2D phantoms")
    deeper.show("2D phantoms at another depth")


def volumes(_):
    tally, rng = Tally(), np.random.default_rng(0)
    for seed in range(2):
        shots = volume_day(0, 12, seed)
        with Session() as session:
            session.init_target(build_library([Example(shots[0].frame, shots[0].mask)])[0])
            for shot in shots:
                session.track(shot.frame)
            snapshot = session.snapshot()
        for day in (1, 2, 3):
            shift_mm, axis = rng.uniform(-10, 6, 3), rng.normal(size=3)
            turn_deg = 5 * day * axis / np.linalg.norm(axis)
            shots = volume_day(day, 12, seed, setup_mm=tuple(shift_mm), setup_deg=tuple(turn_deg))
            tally.add(restore(snapshot, [shot.frame for shot in shots]), shift_mm, turn_deg)
    tally.show("3D phantoms")


def main():
    parts = {part.__name__: part for part in (patients, warps, phantoms, volumes)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("../shared/data/liver-labelled"))
    arguments = parser.parse_args()
    parts[arguments.part](arguments.data)


if __name__ == "__main__":
    main()
