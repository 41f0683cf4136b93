"""Checkpoint files, from which an interrupted run goes on."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.landmark.presets import Architecture
from sonolock.landmark.weights import architecture_of
from sonolock.training.recipe import Recipe

FORMAT = "sonolock-checkpoint"
VERSION = 2


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """A run's own architecture and recipe are kept, since a later release may have others."""

    preset_name: str
    architecture: Architecture
    recipe: Recipe
    done: int  # steps
    sections: dict[str, dict[str, Tensor]]  # the weights now, the best so far, and the optimiser

    def save(self, path: Path) -> None:
        names = {"preset": self.preset_name, "architecture": self.architecture.name}
        facts = {"run": {"version": VERSION, **names, **asdict(self.recipe)}, "done": self.done}
        tensors = {
            f"{section}/{name}": tensor.cpu().contiguous()
            for section, values in self.sections.items()
            for name, tensor in values.items()
        }
        with replacing(path) as scratch:
            safetensors.torch.save_file(tensors, scratch, {FORMAT: json.dumps(facts)})


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        with safetensors.safe_open(path, "pt") as file:
            facts = json.loads((file.metadata() or {})[FORMAT])
        run = facts["run"]
        if (version := run.pop("version")) not in (1, VERSION):
            raise InvalidInputError(
                f"{path} has format version {version}; upgrade Sonolock to read it"
            )
        sections: dict[str, dict[str, Tensor]] = {}
        for key, tensor in safetensors.torch.load_file(path).items():
            section, name = key.split("/")
            sections.setdefault(section, {})[name] = tensor
        recipe = Recipe(**{k: v for k, v in run.items() if k not in ("preset", "architecture")})
        return Checkpoint(run["preset"], architecture_of(run), recipe, facts["done"], sections)
    except InvalidInputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InvalidInputError(f"{path} is not a whole checkpoint ({error})") from error


def unfinished_run(path: Path, resume: bool) -> Checkpoint | None:
    """Return the run to resume. Refuse to resume from nothing, and to overwrite a run."""
    if resume and not path.exists():
        raise InvalidInputError(f"there is no checkpoint {path} to resume from")
    if path.exists() and not resume:
        raise InvalidInputError(f"{path} holds an unfinished run: add --resume, or delete it")
    return load_checkpoint(path) if resume else None
