"""A target's feature library, and its file.

The file is safetensors: plain arrays, with no code and no compression. A library may come from
the network and kernels index with its numbers, so every array is checked against `_LAYOUT`.
"""

import hashlib
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray
from safetensors import SafetensorError

from sonolock.core.errors import InvalidInputError, LimitError
from sonolock.core.files import replacing
from sonolock.core.frame import Floats
from sonolock.volume.arrays import BITS, WORDS, Bytes, Descriptors, Ints, Singles
from sonolock.volume.presets import PRESETS

VERSION = 1
MAX_BYTES = 64 * 2**20
MAX_RADIUS_MM = 60.0
MAX_CLASSES = 250
MAX_SHAPE_SIDE = 65
TREES = 10
LEAF = -1


@dataclass(frozen=True, eq=False)
class Forest:
    """Decision trees, with all their nodes in one list."""

    roots: Ints
    bits: Ints  # the descriptor's bit that a node tests, or LEAF
    children: Ints  # (nodes, 2): where to go if that bit is 0 or 1
    classes: Ints

    @cached_property
    def nodes(self) -> NDArray[np.int32]:
        """Each node's children and bit side by side, so that a step down is one read of memory."""
        return np.column_stack([self.children, self.bits]).astype(np.int32)


@dataclass(frozen=True, eq=False)
class Classes:
    """The feature classes, and how to recognise them."""

    points_mm: Floats  # each class's place in the target's frame
    prototypes: Descriptors  # the majority of its members, bit by bit
    forest: Forest
    fast_threshold: float
    hamming_threshold: int


@dataclass(frozen=True, eq=False)
class Shapes:
    """Cubes round the target's centre, from 0 (never inside the target) to 255 (always)."""

    cubes: Bytes  # (count, z, y, x)
    step_mm: float


@dataclass(frozen=True, eq=False)
class Template:
    """The mean appearance of the target and its surroundings, at points of the target's frame."""

    points_mm: Floats
    greys: Singles
    gradients: Singles  # per mm
    weights: Singles
    step_mm: float


@dataclass(frozen=True, eq=False)
class Appearance:
    """What dense refinement compares a volume with."""

    coarse: Template  # catches a pose that is some millimetres off
    fine: Template  # says exactly where, and whether it is the right structure
    min_context: float  # the correlation with `fine` that the surroundings must reach


@dataclass(frozen=True, eq=False)
class Library:
    """All that is needed to track one target."""

    preset: str
    radius_mm: float  # of the smallest ball round the centre that holds the target
    classes: Classes
    shapes: Shapes  # the paper's mean target volume for each class, or with `appearance` just one
    appearance: Appearance | None
    error_mm: float  # the part of the error bound that training showed

    def to_bytes(self) -> bytes:
        arrays = _flatten(self) | {"version": np.array(VERSION)}
        return safetensors.numpy.save(arrays | {"sha256": _digest(arrays)})

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        if len(data) > MAX_BYTES:
            raise LimitError(f"a library is at most {MAX_BYTES >> 20} MiB, and this is larger")
        try:
            arrays = safetensors.numpy.load(bytes(data))
        except (SafetensorError, KeyError, ValueError) as error:
            raise _damaged("it is cut short, or is another kind of file") from error
        preset = _check(arrays)
        # Copies are aligned and writable, as the kernels' signatures require.
        values: dict[str, Any] = {
            name: a.copy() if a.ndim else a.item() for name, a in arrays.items()
        }

        def part(kind: Any, prefix: str, **given: Any) -> Any:
            names = (field.name for field in fields(kind) if field.name not in given)
            return kind(**{name: values[prefix + name] for name in names}, **given)

        appearance = None
        if PRESETS[preset].dense:
            templates = {n: part(Template, f"appearance.{n}.") for n in ("coarse", "fine")}
            appearance = part(Appearance, "appearance.", **templates)
        classes = part(Classes, "classes.", forest=part(Forest, "classes.forest."))
        shapes = part(Shapes, "shapes.")
        return cls(preset, values["radius_mm"], classes, shapes, appearance, values["error_mm"])

    def save(self, path: Path | str) -> None:
        with replacing(Path(path)) as scratch:
            scratch.write_bytes(self.to_bytes())

    @classmethod
    def load(cls, path: Path | str) -> Self:
        try:
            with Path(path).open("rb") as file:
                return cls.from_bytes(file.read(MAX_BYTES + 1))
        except OSError as error:
            raise InvalidInputError(f"cannot read the library {path}: {error.strerror}") from error
        except (InvalidInputError, LimitError) as error:
            raise type(error)(f"{path}: {error}") from error


class _Rule(NamedTuple):
    dtype: str
    shape: tuple[int | str, ...]  # a name stands for one length wherever it appears
    low: float
    high: float | str  # a name means an index into that length


_FAR_MM = 4 * MAX_RADIUS_MM
_MAX_LENGTHS = {
    "classes": MAX_CLASSES,
    "nodes": 200_000,
    "shapes": MAX_CLASSES,
    "side": MAX_SHAPE_SIDE,
    "coarse": 100_000,
    "fine": 100_000,
}
_LAYOUT = {
    "radius_mm": _Rule("f8", (), 0.5, MAX_RADIUS_MM),
    "error_mm": _Rule("f8", (), 0, 1e4),
    "classes.points_mm": _Rule("f8", ("classes", 3), -_FAR_MM, _FAR_MM),
    "classes.prototypes": _Rule("u8", ("classes", WORDS), 0, 2.0**64),
    "classes.fast_threshold": _Rule("f8", (), 0.1, 255),
    "classes.hamming_threshold": _Rule("i8", (), 1, BITS),
    "classes.forest.bits": _Rule("i8", ("nodes",), LEAF, BITS - 1),
    "classes.forest.roots": _Rule("i8", (TREES,), 0, "nodes"),
    "classes.forest.children": _Rule("i8", ("nodes", 2), 0, "nodes"),
    "classes.forest.classes": _Rule("i8", ("nodes",), 0, "classes"),
    "shapes.cubes": _Rule("u1", ("shapes", "side", "side", "side"), 0, 255),
    "shapes.step_mm": _Rule("f8", (), 0.25, 5),
}
_DENSE_LAYOUT = {"appearance.min_context": _Rule("f8", (), 0.1, 1)} | {
    f"appearance.{level}.{name}": rule
    for level in ("coarse", "fine")
    for name, rule in {
        "points_mm": _Rule("f8", (level, 3), -_FAR_MM, _FAR_MM),
        "greys": _Rule("f4", (level,), -256, 256),
        "gradients": _Rule("f4", (level, 3), -512, 512),
        "weights": _Rule("f4", (level,), 1e-3, 1),
        "step_mm": _Rule("f8", (), 0.5, 20),
    }.items()
}

_Arrays = dict[str, NDArray[Any]]


def _flatten(value: Any, prefix: str = "") -> _Arrays:
    arrays: _Arrays = {}
    for field in fields(value):
        item, name = getattr(value, field.name), prefix + field.name
        if is_dataclass(item):
            arrays |= _flatten(item, f"{name}.")
        elif isinstance(item, str):
            arrays[name] = np.frombuffer(item.encode(), np.uint8)
        elif item is not None:
            arrays[name] = np.asarray(item, order="C")
    return arrays


def _digest(arrays: _Arrays) -> Bytes:
    digest = hashlib.sha256()
    for name in sorted(arrays.keys() - {"sha256"}):
        digest.update(f"{name}{arrays[name].shape}".encode() + arrays[name].tobytes())
    return np.frombuffer(digest.digest(), np.uint8)


def _check(arrays: _Arrays) -> str:
    """Refuse anything but a whole library of this version, and return its preset."""
    if not {"version", "preset", "sha256"} <= arrays.keys() or arrays["version"].shape:
        raise _damaged("it is another kind of file")
    if arrays["version"] != VERSION:
        raise InvalidInputError(
            f"the library has format version {arrays['version']}, and this release reads "
            f"version {VERSION}; build it again with `sonolock library build`"
        )
    if not np.array_equal(arrays["sha256"], _digest(arrays)):
        raise _damaged("its checksum does not match")
    preset = arrays["preset"].tobytes().decode(errors="replace")
    if preset not in PRESETS:
        raise _damaged("its preset is unknown")
    dense = PRESETS[preset].dense
    lengths: dict[int | str, int] = {}
    for name, rule in (_LAYOUT | _DENSE_LAYOUT if dense else _LAYOUT).items():
        array = arrays.get(name)
        if array is None or array.dtype != rule.dtype or array.ndim != len(rule.shape):
            raise _damaged(f"{name} is missing or of the wrong type")
        for key, length in zip(rule.shape, array.shape, strict=True):
            least, most = (1, _MAX_LENGTHS[key]) if isinstance(key, str) else (key, key)
            if not least <= length <= most or lengths.setdefault(key, length) != length:
                raise _damaged(f"{name} has the wrong size")
        high = lengths[rule.high] - 1 if isinstance(rule.high, str) else rule.high
        if not rule.low <= array.min() <= array.max() <= high:  # false for NaN too
            raise _damaged(f"{name} is out of range")
    cubes = arrays["shapes.cubes"]
    if len(cubes) != (1 if dense else lengths["classes"]) or not cubes.any(axis=(1, 2, 3)).all():
        raise _damaged("a shape is missing")
    return preset


def _damaged(cause: str) -> InvalidInputError:
    return InvalidInputError(
        f"the library is damaged: {cause}; copy it again, or rebuild it with "
        "`sonolock library build`"
    )
