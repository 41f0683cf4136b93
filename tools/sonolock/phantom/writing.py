"""Writing a phantom sequence with its truth, in CLUST's layout."""

import csv
import shutil
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from sonolock.core.errors import InvalidInputError
from sonolock.core.frame import Floats, Frame, Geometry
from sonolock.phantom.liver import Shot
from sonolock.sources.volumes import write_mask, write_volume

if TYPE_CHECKING:
    from sonolock.phantom.volume import VolumeShot

AnyShot: TypeAlias = "Shot | VolumeShot"
_Write = Callable[[int, Frame], None]


class Layout(StrEnum):
    """How the frames are stored."""

    FOLDER = "folder"
    VIDEO = "video"
    PLUS = "plus"


DATA_NAMES = {Layout.FOLDER: "Data", Layout.VIDEO: "Data.mp4", Layout.PLUS: "Data.igs.mha"}


def visible_truth_px(shot: AnyShot) -> dict[int, Floats]:
    """Return the position of each landmark that can be seen, by its number from 1."""
    if isinstance(shot, Shot):
        return {n + 1: shot.truth_px[n] for n in np.flatnonzero(~shot.hidden).tolist()}
    return {} if shot.hidden else {1: shot.frame.geometry.to_px(shot.centre_mm)}


def write_sequence(
    folder: Path, shots: Iterable[AnyShot], geometry: Geometry, fps: float, layout: Layout
) -> None:
    """Make a folder that holds the frames, Annotation/, spacing.csv and, for volumes, Masks/."""
    if layout is Layout.VIDEO and geometry.ndim == 3:
        raise InvalidInputError("a video cannot hold volumes; choose another --format")
    (folder / "Annotation").mkdir(parents=True)
    rows: dict[int, list[str]] = defaultdict(list)
    open_frames = {Layout.FOLDER: _folder, Layout.VIDEO: _video, Layout.PLUS: _plus}[layout]
    with open_frames(folder / DATA_NAMES[layout], geometry, fps) as write:
        for index, shot in enumerate(shots):
            write(index, shot.frame)
            for landmark, point_px in visible_truth_px(shot).items():
                rows[landmark].append(" ".join([f"{index + 1}", *map("{:.3f}".format, point_px)]))
            if not isinstance(shot, Shot) and shot.mask and not shot.hidden:
                # A mask has its volume's name. In a single file that is its number, from 0.
                name = f"Masks/{index + (layout is Layout.FOLDER):05d}.mha"
                (folder / "Masks").mkdir(exist_ok=True)
                write_mask(folder / name, shot.mask.to_full(geometry.shape), geometry)
    for landmark, lines in rows.items():
        (folder / "Annotation" / f"{folder.name}_{landmark}.txt").write_text(
            "\n".join(lines) + "\n"
        )
    with (folder / "spacing.csv").open("w", newline="", encoding="utf-8") as file:
        axes = [f"spacing_{axis}_mm" for axis in "xyz"[: geometry.ndim]]
        csv.writer(file).writerows(
            [["sequence", *axes, "fps"], [folder.name, *geometry.spacing_mm, fps]]
        )


@contextmanager
def _folder(path: Path, geometry: Geometry, fps: float) -> Iterator[_Write]:
    import cv2

    def write(index: int, frame: Frame) -> None:
        if geometry.ndim == 3:
            write_volume(path / f"{index + 1:05d}.mha", frame.pixels, geometry, compress=False)
        else:
            (path / f"{index + 1:05d}.png").write_bytes(cv2.imencode(".png", frame.pixels)[1].data)

    path.mkdir()
    yield write


@contextmanager
def _video(path: Path, geometry: Geometry, fps: float) -> Iterator[_Write]:
    import av

    if any(side % 2 for side in geometry.size_px):
        raise InvalidInputError("a video needs an even width and height")
    with av.open(str(path.absolute()), "w") as film:
        rate = Fraction(fps).limit_denominator(1001)
        stream = film.add_stream("libx264", rate, {"preset": "veryfast", "crf": "15"})
        stream.width, stream.height = geometry.size_px
        yield lambda _, frame: film.mux(
            stream.encode(av.VideoFrame.from_ndarray(frame.pixels, "gray"))
        )
        film.mux(stream.encode(None))


@contextmanager
def _plus(path: Path, geometry: Geometry, fps: float) -> Iterator[_Write]:
    # The header states the number of frames and their packed size, so the pixels wait apart.
    packer, times_s = zlib.compressobj(1), []
    with tempfile.TemporaryFile(dir=path.parent) as pixels, path.open("wb") as file:

        def write(index: int, frame: Frame) -> None:
            pixels.write(packer.compress(frame.pixels.tobytes()))
            times_s.append(frame.captured_at_s)

        yield write
        pixels.write(packer.flush())
        fields = {
            "ObjectType": "Image",
            "NDims": geometry.ndim + 1,
            "BinaryData": True,
            "CompressedData": True,
            "CompressedDataSize": pixels.tell(),
            "DimSize": " ".join(map(str, (*geometry.size_px, len(times_s)))),
            "ElementSpacing": " ".join(map(str, (*geometry.spacing_mm, 1))),
            "ElementType": "MET_UCHAR",
            "UltrasoundImageOrientation": "MFA",
        }
        for index, time_s in enumerate(times_s):
            fields[f"Seq_Frame{index:04d}_Timestamp"] = f"{time_s:.6f}"
            fields[f"Seq_Frame{index:04d}_ImageStatus"] = "OK"
        fields["ElementDataFile"] = "LOCAL"
        file.write("".join(f"{key} = {value}\n" for key, value in fields.items()).encode())
        pixels.seek(0)
        shutil.copyfileobj(pixels, file)
