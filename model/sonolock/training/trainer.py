"""The training loop: seeded, resumable, and data-parallel under torchrun."""

import json
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.torch
import torch
import torch.distributed as dist
from torch import Tensor, nn

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.files import replacing
from sonolock.landmark.presets import Preset
from sonolock.landmark.step import Step
from sonolock.landmark.weights import Tensors
from sonolock.training.clips import Clip, Material
from sonolock.training.devices import rank
from sonolock.training.losses import cycle_loss, errors_mm, known_motion_loss
from sonolock.training.sampling import Batch, draw
from sonolock.training.soap import Soap

CHECKPOINT_FORMAT = "sonolock-checkpoint"
CHECKPOINT_VERSION = 1
_CHECK_EVERY = 300
_WORST_MM = 3.0  # a lost sample counts as this, so that a few do not decide the score


@dataclass(frozen=True)
class Recipe:
    """How to train. The batch sizes are per process."""

    steps: int
    phantoms: int
    known_samples: int
    cycle_samples: int
    cycle_weight: float
    learning_rate: float
    paper_optimiser: bool  # SGD on the network alone; otherwise SOAP, on everything
    calibration_landmarks: int  # per scene
    seed: int = 0

    def for_fine_tuning(self) -> "Recipe":
        """A shorter, gentler run, in which a site's recordings outweigh the phantom."""
        return replace(
            self,
            steps=self.steps // 8,
            phantoms=self.phantoms // 5,
            learning_rate=self.learning_rate / 8,
        )


RECIPES = {
    "fast": Recipe(7500, 2500, 28, 3, 0.01, 6e-3, paper_optimiser=False, calibration_landmarks=6),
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
        self._preset, self._recipe, self._material, self._device = preset, recipe, material, device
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
        batches = min(len(clips), 4 if self._recipe.paper_optimiser else 20)
        errors = [
            errors_mm(self.step, self._draw(clips, 32, rng), self._preset.policy.centring)
            for _ in range(batches)
        ]
        return float(torch.cat(errors).clamp(max=_WORST_MM).mean())

    def resume(self, checkpoint: Path) -> None:
        try:
            with safetensors.safe_open(checkpoint, "pt") as file:
                facts = json.loads((file.metadata() or {})[CHECKPOINT_FORMAT])
            tensors = safetensors.torch.load_file(checkpoint)
        except (safetensors.SafetensorError, KeyError, ValueError) as error:
            raise InvalidInputError(f"{checkpoint} is not a whole checkpoint ({error})") from error
        if facts.get("run") != self._identity():
            raise InvalidInputError(f"{checkpoint} is from other settings: {facts.get('run')}")
        self.step.load_state_dict(_section(tensors, "now"))
        self.best = {name: t.numpy() for name, t in _section(tensors, "best").items()}
        state = self._optimiser.state_dict()
        indices = state["param_groups"][0]["params"]
        state["state"] = {index: _section(tensors, f"optimiser{index}") for index in indices}
        self._optimiser.load_state_dict(state)
        self.done, self.best_mm = facts["done"], facts["best_mm"]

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
        return draw(clips, count, self._preset.architecture, rng).to(self._device)

    def _load(self, values: Tensors) -> None:
        self.step.load_state_dict({name: torch.tensor(t) for name, t in values.items()})

    def _values(self) -> Tensors:
        return {name: t.cpu().numpy().copy() for name, t in self.step.state_dict().items()}

    def _identity(self) -> dict[str, object]:
        return {"version": CHECKPOINT_VERSION, "preset": self._preset.name, **asdict(self._recipe)}

    def _save(self, checkpoint: Path) -> None:
        sections = {
            "now": self.step.state_dict(),
            "best": {name: torch.tensor(t) for name, t in self.best.items()},
            **{
                f"optimiser{i}": state for i, state in self._optimiser.state_dict()["state"].items()
            },
        }
        tensors = {
            f"{section}/{name}": tensor.cpu().contiguous()
            for section, values in sections.items()
            for name, tensor in values.items()
        }
        facts = {"run": self._identity(), "done": self.done, "best_mm": self.best_mm}
        with replacing(checkpoint) as scratch:
            safetensors.torch.save_file(tensors, scratch, {CHECKPOINT_FORMAT: json.dumps(facts)})


def check_resumable(checkpoint: Path, resume: bool) -> None:
    """Refuse to resume from nothing, and to overwrite an unfinished run."""
    if resume and not checkpoint.exists():
        raise InvalidInputError(f"there is no checkpoint {checkpoint} to resume from")
    if checkpoint.exists() and not resume:
        raise InvalidInputError(f"{checkpoint} holds an unfinished run: add --resume, or delete it")


def _section(tensors: dict[str, Tensor], section: str) -> dict[str, Tensor]:
    prefix = f"{section}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}
