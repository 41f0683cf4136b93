"""Training on each device. `scripts/gpu` runs it where no file reader is installed."""

from dataclasses import replace

import pytest
import torch

from sonolock.corpus.phantoms import scattered_clips
from sonolock.landmark.presets import FAST
from sonolock.training.clips import Material
from sonolock.training.trainer import RECIPES, Trainer

NO_CUDA = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device for torch")


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=[pytest.mark.gpu, NO_CUDA])])
def test_training_lowers_the_tracking_error(tmp_path, device):
    clips = list(scattered_clips(30))
    material = Material(clips[:24], clips[:24], clips[24:])
    recipe = replace(RECIPES["fast"], steps=120, known_samples=12, cycle_samples=2)
    trainer = Trainer(FAST, recipe, material, torch.device(device))
    before_mm = trainer.best_mm
    list(trainer.run(tmp_path / "checkpoint"))
    assert trainer.error_mm(material.held_out) == pytest.approx(trainer.best_mm, rel=1e-3)
    assert trainer.best_mm < 0.93 * before_mm
