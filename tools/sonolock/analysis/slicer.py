"""Tracks as a markups file of 3D Slicer: a curve for each landmark."""

import json
from pathlib import Path
from typing import TextIO

from sonolock.analysis.tracks import Track, Tracks
from sonolock.core.files import replacing
from sonolock.core.frame import Floats

# Slicer reads the format's version from the end of this name, and fetches nothing.
SCHEMA = (
    "https://raw.githubusercontent.com/slicer/slicer/master/"
    "Modules/Loadable/Markups/Resources/Schema/markups-schema-v1.0.3.json#"
)
_DISPLAY = {
    "pointLabelsVisibility": False,
    "propertiesLabelVisibility": False,
    "useGlyphScale": False,
    "glyphSize": 0.5,
}


def write_markups(path: Path, tracks: Tracks) -> None:
    """Write point by point, so that a long scan needs no more memory than a short one."""
    seen = {name: track for name, track in tracks.landmarks.items() if track.seen.any()}
    with replacing(path) as scratch, scratch.open("w", encoding="utf-8") as file:
        file.write(f'{{"@schema": {json.dumps(SCHEMA)}, "markups": [')
        for number, (name, track) in enumerate(seen.items()):
            file.write(",\n" if number else "\n")
            _write_curve(file, name, track, tracks.times_s)
        file.write("]}\n")


def _write_curve(file: TextIO, name: str, track: Track, times_s: Floats) -> None:
    # Sources give millimetres in LPS, as ITK does.
    curve = {"type": "Curve", "name": name, "coordinateSystem": "LPS", "coordinateUnits": "mm"}
    file.write(json.dumps(curve | {"locked": True, "display": _DISPLAY}).removesuffix("}"))
    file.write(', "controlPoints": [')
    points = zip(times_s[track.seen], track.positions_mm[track.seen].round(3), strict=True)
    for number, (time_s, position_mm) in enumerate(points):
        position = [*position_mm, 0.0][:3]
        point = {"label": f"{time_s:.3f} s", "position": position, "positionStatus": "defined"}
        file.write((",\n" if number else "\n") + json.dumps(point))
    file.write("]}")
