"""The training loop: seeded, resumable, and data-parallel under torchrun."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from sonolock.core.errors import SonolockError
from sonolock.landmark.presets import Preset, preset_named
from sonolock.landmark.step import Step
from sonolock.landmark.weights import Tensors
from sonolock.training.checkpoints import Checkpoint
from sonolock.training.clips import Clip, Material
from sonolock.training.devices import rank
from sonolock.training.losses import cycle_loss, errors_mm, known_motion_loss
from sonolock.training.recipe import Recipe
from sonolock.training.sampling import Batch, draw
from sonolock.training.soap import Soap

_CHECK_EVERY = 300
_WORST_MM = 3.0  # a lost sample counts as this, so that a few do not decide the score


RECIPES = {
    "fast": Recipe(10000, 1500, 28, 3, 0.01, 6e-3, paper_optimiser=False, calibration_landmarks=6),
    "paper": Recipe(180, 100, 0, 16, 1.0, 1e-2, paper_optimiser=True, calibration_landmarks=2),
}


class Trainer:
    """Trains a step, and keeps the weights that tracked the held-out clips best."""

    def __init__(
        self,
        preset: Preset,
        recipe: Recipe,
        material: Material,
        device: torch.device,
        start: Tensors | None = None,
    ) -> None:
        torch.manual_seed(recipe.seed)
        self.preset, self._recipe, self._material, self._device = preset, recipe, material, device
        self.step = Step(preset.architecture)
        if start:
            self._load(start)
        elif not recipe.paper_optimiser:
            for convolution in self.step.network.convolutions:
                assert isinstance(convolution, nn.Conv2d)
                nn.init.kaiming_normal_(convolution.weight)
        self.step.network.convolutions.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.step.to(device)
        self._optimiser: torch.optim.Optimizer
        if recipe.paper_optimiser:
            self.step.requires_grad_(False).network.requires_grad_(True)
            self._optimiser = torch.optim.SGD(
                self.step.network.parameters(), momentum=0.9, weight_decay=0.005
            )
        else:
            self._optimiser = Soap(self.step.parameters())
        self.done, self.is_first_process = 0, rank() == 0
        self.best, self.best_mm = self._values(), self.error_mm(material.held_out)

    def run(self, checkpoint: Path) -> Iterator[float]:
        """Train to the end of the recipe, yielding each step's loss, then load the best."""
        while self.done < self._recipe.steps:
            loss = self.advance()
            if self.done % _CHECK_EVERY == 0 or self.done == self._recipe.steps:
                if (error_mm := self.error_mm(self._material.held_out)) < self.best_mm:
                    self.best, self.best_mm = self._values(), error_mm
                if self.is_first_process:
                    self._save(checkpoint)
            yield loss
        self._load(self.best)

    def error_mm(self, clips: list[Clip]) -> float:
        """Return the mean tracking error on a fixed sample of pairs from exact clips."""
        rng = np.random.default_rng(0)
        batches = min(len(clips), 4 if self._recipe.paper_optimiser else 40)
        errors = [
            errors_mm(self.step, self._draw(clips, 32, rng), self.preset.policy.centring)
            for _ in range(batches)
        ]
        return float(torch.cat(errors).clamp(max=_WORST_MM).mean())

    @classmethod
    def resumed(cls, saved: Checkpoint, material: Material, device: torch.device) -> "Trainer":
        """Return the trainer that wrote a checkpoint, as it was then."""
        preset = replace(preset_named(saved.preset_name), architecture=saved.architecture)
        best = {name: tensor.numpy() for name, tensor in saved.sections["best"].items()}
        trainer = cls(preset, saved.recipe, material, device, best)
        trainer.step.load_state_dict(saved.sections["now"])
        state = trainer._optimiser.state_dict()
        indices = state["param_groups"][0]["params"]
        state["state"] = {index: saved.sections.get(f"optimiser{index}", {}) for index in indices}
        trainer._optimiser.load_state_dict(state)
        trainer.done = saved.done
        return trainer

    def advance(self) -> float:
        """Take one step, and return its loss."""
        recipe, material = self._recipe, self._material
        # Seeding by step makes a resumed run the same as an unbroken one.
        rng = np.random.default_rng([recipe.seed, self.done, rank()])
        self._optimiser.param_groups[0]["lr"] = self._learning_rate()
        self._optimiser.zero_grad()
        batch = self._draw(material.unlabelled, recipe.cycle_samples, rng)
        loss = recipe.cycle_weight * cycle_loss(self.step, batch)
        if recipe.known_samples:
            batch = self._draw(material.known, recipe.known_samples, rng)
            loss = loss + known_motion_loss(self.step, batch)
        if not torch.isfinite(loss):
            raise SonolockError(f"training diverged at step {self.done}; try another --seed")
        loss.backward()  # type: ignore[no-untyped-call]
        if dist.is_initialized():
            for gradient in (p.grad for p in self.step.parameters() if p.grad is not None):
                total = gradient.contiguous()
                dist.all_reduce(total)
                gradient.copy_(total / dist.get_world_size())
        nn.utils.clip_grad_norm_(self.step.parameters(), 1.0)
        self._optimiser.step()
        self.done += 1
        return loss.item()

    def _learning_rate(self) -> float:
        recipe = self._recipe
        progress = self.done / recipe.steps
        if recipe.paper_optimiser:
            return float(recipe.learning_rate * 1e-3**progress)
        return recipe.learning_rate * min((self.done + 1) / 50, 1, 1.5 * (1 - progress))

    def _draw(self, clips: list[Clip], count: int, rng: np.random.Generator) -> Batch:
        return draw(clips, count, self.preset.architecture, rng).to(self._device)

    def _load(self, values: Tensors) -> None:
        self.step.load_state_dict({name: torch.tensor(t) for name, t in values.items()})

    def _values(self) -> Tensors:
        return {name: t.cpu().numpy().copy() for name, t in self.step.state_dict().items()}

    def _save(self, path: Path) -> None:
        sections = {
            "now": self.step.state_dict(),
            "best": {name: torch.tensor(t) for name, t in self.best.items()},
            **{
                f"optimiser{i}": state for i, state in self._optimiser.state_dict()["state"].items()
            },
        }
        preset = self.preset
        Checkpoint(preset.name, preset.architecture, self._recipe, self.done, sections).save(path)
