"""Replaying a GPU's recording on the CPU. Torch stands in for the GPU: it rounds otherwise too."""

from dataclasses import replace

import pytest

from sonolock.client import Client
from sonolock.landmark.engine import Engine
from sonolock.server.recorder import Recorder
from sonolock.server.recording import Recording
from sonolock.wire.results import encode_result
from tests.server.rig import PREDICTING, beaming
from tests.server.test_recording import run
from tests.serving import ThreadServer


def on_a_gpu(settings):
    engine = Engine(replace(settings, runtime="torch", as_on_gpu=True))
    engine.info = replace(engine.info, runtime="onnx", device="cuda")
    return engine


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    folder, limits = tmp_path_factory.mktemp("gpu"), {"max_landmarks": 2, "max_total_landmarks": 2}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("sonolock.server.app.Engine", on_a_gpu)
        with ThreadServer(record_dir=folder, **limits) as server, Client(server.address) as client:
            beaming(client, **PREDICTING)
    return next(folder.glob("*.mcap"))


def test_a_gpus_rounding_is_no_difference(recorded):
    done = run(recorded)
    assert "have the same decisions, and values within 0.01" in done.output
    assert done.exit_code == 0


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda result: setattr(result, "beam_on", False), "beam_on was"),
        (lambda result: setattr(result, "jump_mm", result.jump_mm + 0.02), "jump_mm was"),
    ],
)
def test_another_decision_or_measurement_is_one(recorded, tmp_path, change, named):
    original = Recording(recorded)
    with (tmp_path / "a.mcap").open("wb") as file, Recorder(file, original.header) as writer:
        for step in original.steps():
            if result := step.result and encode_result(step.result):
                change(result)
            writer.step(step.event, step.frame, result)
    done = run(tmp_path / "a.mcap")
    assert named in done.output
    assert done.exit_code == 1
