"""Weights files: safetensors, with a format version and the name of their architecture."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
from numpy.typing import NDArray

from sonolock.core.errors import InvalidInputError
from sonolock.core.files import replacing
from sonolock.landmark.bound import Signs
from sonolock.landmark.identity import Clues
from sonolock.landmark.presets import ARCHITECTURES, Architecture, Preset, preset_named

FORMAT = "sonolock-weights"
VERSION = 2
SHIPPED = Path(__file__).parent / "shipped"
MAX_BYTES = 64 << 20
# Where the fits start, and what files of version 1 use. Theirs had no identity, and a bound that
# did not hold on real tissue.
PLAIN_BOUND = Signs(1.2, 0.8, 0.2)
PLAIN_IDENTITY = Clues(-3.7, 8.5, -0.5, 0.6, -2.9, 0.4, 0.4, 0.6, 0.3, 0.65, 1.0)

Tensors = dict[str, NDArray[np.float32]]


@dataclass(frozen=True, eq=False)
class Weights:
    """The learned values of the step, and the fits of the error bound and of the identity."""

    preset: Preset
    tensors: Tensors
    bound: tuple[float, ...] = PLAIN_BOUND
    identity: tuple[float, ...] = PLAIN_IDENTITY

    def save(self, path: Path) -> None:
        names = {"preset": self.preset.name, "architecture": self.preset.architecture.name}
        facts = {"version": VERSION, **names, "bound": self.bound, "identity": self.identity}
        with replacing(path) as scratch:
            scratch.write_bytes(safetensors.numpy.save(self.tensors, {FORMAT: json.dumps(facts)}))

    @property
    def sha256(self) -> str:
        """Identifies the values, whatever file they came from."""
        digest = hashlib.sha256(repr((*self.bound, *self.identity)).encode())
        for name in sorted(self.tensors):
            digest.update(name.encode() + self.tensors[name].tobytes())
        return digest.hexdigest()


def load_weights(preset: Preset, path: Path | None = None) -> Weights:
    """Read a preset's weights from a file, or the shipped ones."""
    path = path or SHIPPED / f"{preset.name}.safetensors"
    if path.stat().st_size > MAX_BYTES:
        raise InvalidInputError(f"{path} is over {MAX_BYTES >> 20} MB, too large for weights")
    try:
        with safetensors.safe_open(path, "numpy") as file:
            facts = json.loads((file.metadata() or {})[FORMAT])
            if facts["version"] not in (1, VERSION):
                raise InvalidInputError(
                    f"{path} has format version {facts['version']}; upgrade Sonolock to read it"
                )
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
            made_for = replace(preset_named(facts["preset"]), architecture=architecture_of(facts))
            fits = (facts[name] for name in ("bound", "identity") if facts["version"] > 1)
            weights = Weights(made_for, tensors, *(tuple(map(float, fit)) for fit in fits))
    except InvalidInputError:
        raise
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError, OSError) as error:
        raise InvalidInputError(f"{path} is not a whole Sonolock weights file ({error})") from error
    if weights.preset.name != preset.name:
        raise InvalidInputError(f"{path} needs --preset {weights.preset.name}, not {preset.name}")
    shapes = {name: t.shape for name, t in tensors.items() if t.dtype == np.float32}
    counts = len(weights.bound), len(weights.identity)
    if shapes != tensor_shapes(made_for.architecture) or counts != (
        len(PLAIN_BOUND),
        len(PLAIN_IDENTITY),
    ):
        raise InvalidInputError(f"{path} does not hold the values of the {preset.name} network")
    if not all(
        np.isfinite(values).all() for values in (*tensors.values(), weights.bound, weights.identity)
    ):
        raise InvalidInputError(f"{path} holds values that are not finite")
    return weights


def architecture_of(facts: Mapping[str, Any]) -> Architecture:
    """Return the architecture that a file's metadata names. Version 1 had one for each preset."""
    name = facts.get("architecture", f"{facts['preset']}-1")
    if name not in ARCHITECTURES:
        raise InvalidInputError(f"the network {name!r} is unknown; upgrade Sonolock to use it")
    return ARCHITECTURES[name]


def tensor_shapes(architecture: Architecture) -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {
        "gate_offsets": (architecture.heads, 1),
        "gate_slopes": (architecture.heads, architecture.heads),
        "filter.context": (1,),
        "filter.log_sigmas_mm": (architecture.heads, 2),
        "filter.log_ridges": (architecture.heads,),
    }
    inputs = 1
    for index, layer in enumerate(architecture.layers):
        name = f"network.convolutions.{index}"
        shapes[f"{name}.weight"] = (layer.channels, inputs, layer.kernel, layer.kernel)
        shapes[f"{name}.bias"] = (layer.channels,)
        inputs = layer.channels
    return shapes
