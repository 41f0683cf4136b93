"""`sonolock info`: what a file or folder holds."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from sonolock.offline.resampling import corners_px, describe_box
from sonolock.sources import SourceInfo, open_source


def command(
    path: Annotated[Path, typer.Argument(metavar="INPUT", help="A file, or a folder of frames.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON; null is unknown.")] = False,
) -> None:
    """Show the size, spacing and frame rate of a file or folder, as `track` would read them."""
    source = open_source(path)
    # A sound header can hide pixels that are cut short or cannot be decoded.
    for index in {0, source.info.frames - 1}:
        next(source.images(index))
    facts, lines = _facts(source.info), [_describe(source.info)]
    if len(source.info.size_px) == 3 and source.info.spacing_mm and any(source.geometry.origin_mm):
        geometry = source.geometry
        facts |= {"origin_mm": geometry.origin_mm, "direction": geometry.direction}
        lines.append(f"spans    {describe_box(geometry.to_mm(corners_px(geometry.size_px)))} (LPS)")
    if uid := source.frame_of_reference(0):
        facts["frame_of_reference"] = uid
        lines.append(f"in       the frame of reference {uid}")
    print(json.dumps(facts) if as_json else "\n".join(lines))


def _facts(info: SourceInfo) -> dict[str, Any]:
    return {
        "frames": info.frames,
        **dict(zip(("width", "height", "depth"), info.size_px, strict=False)),
        "spacing_mm": info.spacing_mm,
        "fps": info.fps and round(info.fps, 6),
        "invalid_frames": info.invalid_frames,
        "spacing_problem": info.spacing_problem,
    }


def _describe(info: SourceInfo) -> str:
    invalid = f" ({len(info.invalid_frames)} marked invalid)" if info.invalid_frames else ""
    spacing = " x ".join(f"{s:.5g}" for s in info.spacing_mm or ())
    rate = f"{info.fps:.5g} frames a second" if info.fps else "unknown; give it with --fps HZ"
    return (
        f"frames   {info.frames}{invalid}\n"
        f"size     {' x '.join(map(str, info.size_px))} pixels\n"
        f"spacing  {info.spacing_problem or spacing + ' mm'}\n"
        f"rate     {rate}"
    )
