"""Training, from its losses to the command, on a few phantom frames."""

import re
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import cv2
import numpy as np
import pytest
import torch

from sonolock.core.errors import InvalidInputError
from sonolock.corpus.material import assemble
from sonolock.corpus.recordings import Run, find_recordings
from sonolock.landmark.engine import Engine, EngineSettings
from sonolock.landmark.presets import FAST, PAPER
from sonolock.landmark.selftest import self_test
from sonolock.landmark.weights import SHIPPED, load_weights
from sonolock.training import trainer as loop
from sonolock.training.checkpoints import load_checkpoint, unfinished_run
from sonolock.training.clips import sample_runs
from sonolock.training.export import export
from sonolock.training.processing import reprocessed
from sonolock.training.trainer import RECIPES, Trainer
from sonolock.training.warps import followed, warped
from tests.landmark.following import small_phantom

CPU = torch.device("cpu")
SHORT = replace(RECIPES["fast"], steps=6, known_samples=6, cycle_samples=2)


@pytest.fixture(scope="module")
def shots():
    return list(small_phantom(seed=8).play(1.5))


@pytest.fixture(scope="module")
def runs(shots):
    return [Run([shot.frame for shot in shots[start : start + 10]]) for start in (0, 10, 20)]


@pytest.fixture(scope="module")
def material(runs):
    return assemble([runs], phantoms=24, cycle_only=False, use_annotations=True, seed=0)[0]


@pytest.fixture(scope="module")
def site(shots, tmp_path_factory):
    """A folder as a site has it: an array, a folder of pictures, and a stray file."""
    folder = tmp_path_factory.mktemp("site")
    np.save(folder / "monday.npy", [shot.frame.pixels for shot in shots[:20]])
    (folder / "tuesday").mkdir()
    for number, shot in enumerate(shots[20:]):
        cv2.imwrite(str(folder / "tuesday" / f"{number}.png"), shot.frame.pixels)
    (folder / "notes.txt").write_text("probe C5-2")
    return folder


def train(*words, launcher=()):
    call = [sys.executable, *launcher, "-m", "sonolock.cli", "train", *map(str, words)]
    return subprocess.run(call, capture_output=True, text=True, timeout=600)


def test_a_resumed_run_equals_an_unbroken_one_and_a_seed_matters(material, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_CHECK_EVERY", 3)
    whole = list(Trainer(FAST, SHORT, material, CPU).run(tmp_path / "whole"))
    list(islice(Trainer(FAST, SHORT, material, CPU).run(tmp_path / "cut"), 4))
    resumed = Trainer.resumed(load_checkpoint(tmp_path / "cut"), material, CPU)
    assert list(resumed.run(tmp_path / "cut")) == pytest.approx(whole[3:], rel=1e-4)
    other = Trainer(FAST, replace(SHORT, seed=1), material, CPU)
    assert next(other.run(tmp_path / "other")) != whole[0]


def test_a_run_resumes_with_its_own_architecture_and_refuses_other_options(
    material, site, tmp_path
):
    checkpoint = tmp_path / "w.checkpoint"
    other = replace(FAST, architecture=PAPER.architecture)
    recipe = replace(SHORT, steps=1, known_samples=0, cycle_samples=1, paper_optimiser=True)
    few = replace(material, held_out=material.held_out[:1])
    list(Trainer(other, recipe, few, CPU).run(checkpoint))
    saved = load_checkpoint(checkpoint)
    assert (saved.architecture, saved.recipe, saved.done) == (PAPER.architecture, recipe, 1)
    done = train(site, "--resume", "--seed", 1, "--out", tmp_path / "w")
    assert re.fullmatch(r"error: .* other settings: .* --steps 1 .* --seed 0\n", done.stderr)


@pytest.mark.parametrize("use_annotations", [True, False])
def test_algorithm_1_trains_the_papers_network_alone(runs, tmp_path, use_annotations):
    material, _ = assemble([runs], 2, cycle_only=True, use_annotations=use_annotations, seed=0)
    assert not material.known
    assert (material.unlabelled[-1].points_px.shape[1] > 1) == use_annotations
    recipe = replace(RECIPES["paper"], steps=2, cycle_samples=2)
    trainer = Trainer(PAPER, recipe, replace(material, held_out=material.held_out[:1]), CPU)
    before = {name: value.clone() for name, value in trainer.step.state_dict().items()}
    next(trainer.run(tmp_path / "checkpoint"))
    changed = {
        name for name, value in trainer.step.state_dict().items() if (value != before[name]).any()
    }
    assert changed == {name for name in before if name.startswith("network.")}


@pytest.mark.parametrize("seed", [0, 1, 2])
@pytest.mark.parametrize("make", [lambda run, rng: warped(run[0], rng), followed])
def test_clips_from_real_frames_carry_their_points(runs, make, seed):
    rng = np.random.default_rng(seed)
    clip = reprocessed(make(runs[1].frames, rng), rng)
    first, *others = (
        cv2.getRectSubPix(cv2.blur(frame.pixels, (3, 3)), (side, side), points_px[0].tolist())
        for frame, points_px, side in zip(
            clip.frames, clip.points_px, (21, 41, 41, 41), strict=True
        )
    )
    for other in others:
        best = cv2.minMaxLoc(cv2.matchTemplate(other, first, cv2.TM_CCOEFF_NORMED))[3]
        assert best == pytest.approx((10, 10), abs=1)


def test_a_long_recording_is_sampled_evenly_in_bounded_memory(shots):
    frames = (replace(shots[0].frame, captured_at_s=number) for number in range(5000))
    starts_s = [run[0].captured_at_s for run in sample_runs(frames, 20, np.random.default_rng(0))]
    assert len(starts_s) == 20
    assert 1500 < np.mean(starts_s) < 3500


def test_annotations_are_found_in_clusts_layout(shots, tmp_path):
    for name in ("Data", "Annotation"):
        (tmp_path / "ETH-01" / name).mkdir(parents=True)
    for number, shot in enumerate(shots[:14], 1):
        cv2.imwrite(str(tmp_path / "ETH-01/Data" / f"{number:05d}.png"), shot.frame.pixels)
    (tmp_path / "ETH-01/Annotation/ETH-01_1.txt").write_text("3 100.5 90\n")
    rng = np.random.default_rng(0)
    (with_them,), (without,) = (
        find_recordings(tmp_path, (0.5,), None, use) for use in (True, False)
    )
    (run,) = with_them.runs(5, rng)
    assert run.starts_px.tolist() == [[100.5, 90]]
    assert np.array_equal(run.frames[0].pixels, shots[2].frame.pixels)
    assert without.runs(5, rng)[0].starts_px is None


def test_fine_tuning_under_torchrun_writes_weights_that_the_engine_loads(site, tmp_path):
    out = tmp_path / "site.safetensors"
    two = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    options = ["--from", "shipped", "--spacing", "0.5", "--steps", "4", "--phantoms", "4", "--out"]
    done = train(site, *options, out, launcher=two)
    assert done.returncode == 0, done.stderr
    assert len(re.findall(r"before \d\.\d+ mm, after \d\.\d+ mm", done.stdout)) == 2
    assert list(tmp_path.iterdir()) == [out]
    engine = Engine(EngineSettings(weights=out))
    assert engine.info.weights_sha256 != load_weights(FAST).sha256
    self_test(engine)


def test_unknown_spacing_is_one_line_and_keeps_the_old_weights(site, tmp_path):
    (out := tmp_path / "weights").write_text("old")
    done = train(site, "--out", out)
    assert done.returncode == 1
    assert re.fullmatch(r"error: the pixel spacing .* --spacing .*\n", done.stderr)
    assert out.read_text() == "old"


def test_an_unfinished_run_is_not_overwritten(tmp_path):
    (checkpoint := tmp_path / "w.checkpoint").touch()
    with pytest.raises(InvalidInputError, match="add --resume"):
        unfinished_run(checkpoint, resume=False)


@pytest.mark.filterwarnings("ignore")
def test_the_export_runs_like_the_shipped_graphs(tmp_path, monkeypatch):
    architecture = load_weights(FAST).preset.architecture
    for name, graph in export(architecture, "cpu").items():
        data = graph.SerializeToString()
        assert b"step.py" not in data
        (tmp_path / name).write_bytes(data)
        assert len(data) == pytest.approx((SHIPPED / name).stat().st_size, rel=0.2)
    monkeypatch.setattr("sonolock.landmark.onnx_runtime.SHIPPED", tmp_path)
    self_test(Engine())
