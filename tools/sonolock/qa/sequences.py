"""Finding annotated sequences in CLUST's layout, and reading their truth."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from natsort import natsorted

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Vector
from sonolock.offline.contours import Contour, DrawnOn, find_masks
from sonolock.qa.spacing import Facts, name_key, read_facts
from sonolock.sources import Source, open_source
from sonolock.sources.tables import Table, read_table

DEPTH = 3  # of the folders that are searched
TABLE_NAME = "spacing.csv"
_ANNOTATIONS, _MASKS = ("annotation", "annotations"), ("masks",)
_FRAME_NAMES = ("frame", "frame number", "frame no", "frame index", "frame id", "volume", "index")
_AXIS_NAMES = {
    "x": ("x", "col", "column", "cols", "c", "u", "lateral", "horizontal", "cx"),
    "y": ("y", "row", "line", "rows", "r", "v", "axial", "vertical", "cy"),
    "z": ("z", "slice", "plane", "elevation", "cz"),
}


@dataclass(frozen=True)
class Truth:
    """One landmark's labels or one target's masks, by the frame's index from 0, in order."""

    name: str
    points_px: Mapping[int, Vector] = field(default_factory=dict)
    masks: Mapping[int, Contour] = field(default_factory=dict)

    @property
    def first(self) -> int:
        return next(iter(self.points_px or self.masks))


@dataclass(frozen=True)
class Sequence:
    """Frames with their truth."""

    name: str
    group: str
    source: Source
    numbers: list[int]  # what the annotations call each frame
    truths: list[Truth]
    spacing_given: bool


def find_sequences(
    root: Path,
    table: Path | None,
    flags: Facts,
    segments: tuple[str, ...] = (),
    drawn_on: DrawnOn | None = None,
) -> list[Sequence]:
    """Open every sequence in or below a folder, so that bad input shows before any tracking."""
    if not root.is_dir():
        raise InvalidInputError(f"{root} is not a folder")
    root = root.resolve()
    folders = list(annotated_folders(root))
    if not folders:
        raise InvalidInputError(
            f"{root} holds no sequence: a folder with Data/, and Annotation/ or Masks/"
        )
    unique = len({folder.name for folder in folders}) == len(folders)
    table = table or _child(root, (TABLE_NAME,))
    rows = read_facts(table) if table else {}
    sequences = []
    for folder in folders:
        name = folder.name if unique else "-".join(folder.relative_to(root).parts)
        facts = rows.get(name_key(name)) or _own_facts(folder)
        sequences.append(_open(folder, name, facts, flags, table, segments, drawn_on))
    return sequences


def _child(folder: Path, names: tuple[str, ...]) -> Path | None:
    return next((path for path in sorted(folder.iterdir()) if path.name.lower() in names), None)


def annotated_folders(folder: Path, depth: int = DEPTH) -> Iterator[Path]:
    """Yield the folders, this one included, that hold annotations or masks."""
    if _child(folder, _ANNOTATIONS + _MASKS):
        yield folder
    elif depth:
        for child in natsorted(folder.iterdir(), key=str):
            if child.is_dir() and not child.name.startswith((".", "__MACOSX")):
                yield from annotated_folders(child, depth - 1)


def _own_facts(folder: Path) -> Facts:
    """Read a sequence's own table, whose one row holds even if the folder was renamed."""
    table = _child(folder, (TABLE_NAME,))
    rows = read_facts(table) if table else {}
    return next(iter(rows.values())) if len(rows) == 1 else rows.get(name_key(folder.name), Facts())


def _open(
    folder: Path,
    name: str,
    facts: Facts,
    flags: Facts,
    table: Path | None,
    segments: tuple[str, ...],
    drawn_on: DrawnOn | None,
) -> Sequence:
    data = [p for p in sorted(folder.iterdir()) if p.name.lower().partition(".")[0] == "data"]
    path = data[0] if data else folder
    spacing_mm = flags.spacing_mm or facts.spacing_mm
    fps = facts.fps if flags.fps is None else flags.fps
    # A single volume is no sequence, unless its slices are the frames of a 2D cine.
    source = open_source(path, spacing_mm, fps, prefer_2d=not _child(folder, _MASKS))
    numbers = _frame_numbers(source)
    truths = [
        Truth(file.stem, _read_points(file, numbers, source.info.size_px))
        for file in _annotation_files(folder)
    ]
    if len({truth.name for truth in truths}) < len(truths):
        raise InvalidInputError(f"{folder} has two annotation files of one name; keep one")
    if truths and not spacing_mm:  # the landmarks choose among a DICOM image's regions
        source = open_source(path, None, fps, [t.points_px[t.first] for t in truths])
    for value, what, flag in (
        (source.info.spacing_mm, "spacing", "--spacing"),
        (source.info.fps, "frame rate", "--fps"),
    ):
        if value is None:
            where = f"it is not in {table}; add it, or give" if table else "give --spacing-table or"
            raise InvalidInputError(f"the {what} of the sequence {name} is unknown: {where} {flag}")
    if (masks := _child(folder, _MASKS)) and len(source.info.size_px) == 3:
        found = find_masks(masks, source, None, segments, drawn_on=drawn_on)
        truths.append(Truth(f"{name}_mask", masks=found))
    if not truths:
        raise InvalidInputError(f"{folder} has no annotation files (.txt, .csv or .tsv)")
    prefix = re.match(r"[^\W\d_]+(?:\d(?=[-_]\d))?", name)  # ETH-01-1, MED1-02
    group = facts.group or (prefix[0] if prefix else "other")
    return Sequence(name, group, source, numbers, truths, spacing_mm is not None)


def _annotation_files(folder: Path) -> list[Path]:
    annotations = _child(folder, _ANNOTATIONS)
    return [
        file
        for file in natsorted(annotations.iterdir() if annotations else (), key=str)
        if file.suffix.lower() in (".txt", ".csv", ".tsv")
        and not file.name.lower().startswith((".", "~", "readme"))
    ]


def _frame_numbers(source: Source) -> list[int]:
    """Frames count from 1. Where files are named so, a missing one does not shift the rest."""
    names = [Path(source.name_of(n)).name.partition(".")[0] for n in range(source.info.frames)]
    if all(name.isdecimal() and int(name) for name in names):
        return [int(name) for name in names]
    return list(range(1, len(names) + 1))


def _read_points(path: Path, numbers: list[int], size_px: tuple[int, ...]) -> dict[int, Vector]:
    table = read_table(path)
    columns = _label_columns(table, "xyz"[: len(size_px)])
    index_of = {float(number): index for index, number in enumerate(numbers)}
    positions_px = np.transpose(
        [table.numbers(column, "px", allow_missing=True) for column in columns[1:]]
    ).tolist()
    points_px: dict[int, Vector] = {}
    for row, number in enumerate(table.numbers(columns[0]).tolist()):
        point_px = tuple(positions_px[row])
        if all(map(math.isnan, point_px)):  # a frame without a label
            continue
        if any(map(math.isnan, point_px)):
            raise table.error(row, "one coordinate is missing; give all, or remove the row")
        if number not in index_of:
            raise table.error(
                row, f"there is no frame {number:g}; they count from {numbers[0]} to {numbers[-1]}"
            )
        if not all(0 <= px <= side - 1 for px, side in zip(point_px, size_px, strict=True)):
            size = "x".join(map(str, size_px))
            raise table.error(row, f"the point {point_px} is outside the {size} image")
        if points_px.setdefault(index_of[number], point_px) != point_px:
            raise table.error(row, f"frame {number:g} has an earlier row with another point")
    if not points_px:
        raise InvalidInputError(f"{path} labels no frame")
    return dict(sorted(points_px.items()))


def _label_columns(table: Table, axes: str) -> list[int]:
    """Return the columns of the frame and of each axis. Only without a header does order count."""
    needed = f"frame {' '.join(axes)}"
    if not table.header:
        if table.width != 1 + len(axes):
            raise InvalidInputError(
                f"{table.path} has {table.width} columns; it needs, or must name, {needed}"
            )
        return list(range(table.width))
    found = {axis: table.find(*names) for axis, names in _AXIS_NAMES.items()}
    for axis, names in _AXIS_NAMES.items():
        if found[axis] is None:
            found[axis] = table.find_word(*names[:3])
    frame = table.find(*_FRAME_NAMES)
    others = [column for column in range(table.width) if column not in found.values()]
    if frame is None and len(others) == 1 and table.unit(others[0]) is None:
        frame = others[0]
    columns = [column for column in (frame, *map(found.get, axes)) if column is not None]
    if len(set(columns)) <= len(axes):
        raise InvalidInputError(
            f"{table.path} has the columns {', '.join(table.header)[:200]}; name them {needed}, "
            "where x is the image's column and y its row, or remove that line if it is a title"
        )
    if "z" not in axes and found["z"] is not None and len(set(table.texts(found["z"]))) > 1:
        raise InvalidInputError(f"{table.path} has positions along z, but its images are 2D")
    return columns
