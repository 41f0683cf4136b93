"""Finding the scans, tables of tracks and recordings among the paths that a user names."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from natsort import natsorted

from sonolock.core.errors import InvalidInputError, SonolockError
from sonolock.core.words import Word
from sonolock.qa.sequences import TABLE_NAME
from sonolock.sources.formats import Kind, kind_of, open_file

SUMMARY, PAGE, DETAILS = "summary.csv", "report.html", "details"  # what an analysis writes
_NO_SCANS = ("annotation", "annotations", "masks", "__macosx")


class InputKind(Word):
    SCAN = "scan"
    TABLE = "table"
    RECORDING = "recording"


@dataclass(frozen=True)
class Input:
    """One row of the summary."""

    name: str  # unlike any other, and fit to name a folder
    path: Path
    kind: InputKind


def find_inputs(paths: Sequence[Path], has_volumes: bool = False) -> list[Input]:
    """Return each input once. A path that holds none is returned too, to get its own error.

    `has_volumes` says that a 3D image is one volume, and never a cine of 2D frames.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        inside = list(_search(path, has_volumes, set())) if path.is_dir() else []
        for one in inside or [path]:
            found.setdefault(one.resolve(), one)
    names = _names([path.absolute() for path in found.values()])
    return [
        Input(name, path, _kind(path)) for name, path in zip(names, found.values(), strict=True)
    ]


def check_apart(inputs: Sequence[Input], out: Path) -> None:
    """Refuse an input that the analysis could write over."""
    for one in inputs:
        if any(one.path.resolve().is_relative_to((out / n).resolve()) for n in (SUMMARY, DETAILS)):
            raise InvalidInputError(f"{one.path} is where the results would go; give another --out")


def own_name(path: Path) -> Path:
    """Return a path without its suffixes. In CLUST's layout, `Data` goes by its folder's name."""
    bare = path if path.is_dir() else path.with_name(_STEM.sub("", path.name) or path.name)
    return bare.parent if bare.name == "Data" else bare


_STEM = re.compile(r"(\.(igs|seq))?\.\w+(\.gz)?$", re.IGNORECASE)


def _kind(path: Path) -> InputKind:
    suffix = "" if path.is_dir() else path.suffix.lower()
    if suffix == ".mcap":
        return InputKind.RECORDING
    return InputKind.TABLE if suffix in (".csv", ".tsv", ".txt") else InputKind.SCAN


def _search(folder: Path, has_volumes: bool, visited: set[Path]) -> Iterator[Path]:
    if folder.resolve() in visited:  # a link may lead back up
        return
    visited.add(folder.resolve())
    passed_over = {TABLE_NAME, *_NO_SCANS}
    stills: Counter[Kind] = Counter()
    clips: dict[Path, Kind | None] = {}
    try:
        if (folder / PAGE).exists():  # an earlier analysis
            passed_over |= {SUMMARY, DETAILS}
        children = natsorted(folder.iterdir(), key=str)
    except OSError:
        yield folder
        return
    children = [c for c in children if c.name[0] != "." and c.name.lower() not in passed_over]
    unreadable = []
    for child in children:
        try:
            kind = kind_of(child)
            if kind and _is_still(child, kind, has_volumes):
                stills[kind] += 1
            elif kind or (child.is_file() and child.suffix.lower() in (".csv", ".mcap")):
                clips[child] = kind
        except (SonolockError, OSError):
            unreadable.append(child)
    # A scanner exports snapshots beside its cines, and a cine may have a preview picture.
    frames = max((n for kind, n in stills.items() if kind not in clips.values()), default=0)
    if frames > max(1, sum(map(bool, clips.values()))):
        yield from (folder, *clips)
    else:
        yield from natsorted([*clips, *unreadable], key=str)
    for child in children:
        if child.is_dir():
            yield from _search(child, has_volumes, visited)


def _is_still(file: Path, kind: Kind, has_volumes: bool) -> bool:
    """Whether a file holds a single frame or volume."""
    if kind is Kind.VIDEO:
        return False
    if kind is Kind.PICTURE and not file.suffix.lower().startswith(".tif"):
        return True
    reader = open_file(file)
    return (reader if has_volumes else reader.as_2d_frames(insist=False)).count == 1


def _names(paths: Sequence[Path]) -> list[str]:
    """Name each input after its file, with as many folders as tell it from its namesakes."""
    parts = [own_name(path.parent.resolve() / path.name).parts[1:] for path in paths]
    sharing = Counter(p[-depth:] for p in set(parts) for depth in range(1, len(p) + 1))
    names: list[str] = []
    taken: set[str] = set()
    for own in parts:
        depth = next((d for d in range(1, len(own)) if sharing[own[-d:]] == 1), len(own))
        name = stem = re.sub(r"[^\w.-]+", "_", "-".join(own[-depth:]))[:80].strip(".-") or "input"
        copies = 1
        while name.casefold() in taken:
            copies += 1
            name = f"{stem}-{copies}"
        taken.add(name.casefold())
        names.append(name)
    return names
