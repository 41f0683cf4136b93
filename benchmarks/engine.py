"""A patch's cost on one core, from the frame to its peak, and what 8 bits do to the peak."""

from statistics import median

import numpy as np

from benchmarks.report import Row, show
from benchmarks.tracker import SCENE, cpu_ms
from sonolock.landmark.engine import Engine, EngineSettings, PatchRequest, Rates
from sonolock.landmark.patches import to_point
from sonolock.phantom.liver import Phantom

ROUNDS = 9


def on_landmarks(shot):
    points = [to_point(shot.frame, point_px) for point_px in shot.truth_px.tolist()]
    return [PatchRequest(slot, shot.frame, point) for slot, point in enumerate(points)]


def measure():
    first, *later = map(on_landmarks, Phantom(SCENE).play(3))
    engine, in_floats = Engine(), Engine(EngineSettings(runtime="torch"))
    places = []
    for one in (engine, in_floats):
        for request in first:
            one.update_filters(request, Rates(1, 1, 0, 1))
        places.append([peak.position for requests in later for peak in one.search(requests)])
    apart_mm = abs(np.subtract(*places))

    def learn(requests):
        engine.update_filters(requests[0], Rates(0, 0.1, 0, 1))
        engine.apply_deferred_updates()

    jobs = {
        "A search of one patch": lambda requests: engine.search(requests[:1]),
        "A search of five patches": engine.search,
        "A filter update": learn,
    }
    rounds = [{name: cpu_ms(job, later) for name, job in jobs.items()} for _ in range(ROUNDS)]
    return [
        *(Row(name, f"{median(ms[name] for ms in rounds):.3f} ms") for name in jobs),
        Row(
            "The 8-bit peak's distance from the floats' peak",
            f"mean {apart_mm.mean():.3f} mm, at most {apart_mm.max():.3f} mm",
            f"{len(apart_mm)} patches",
        ),
    ]


if __name__ == "__main__":
    show(measure())
