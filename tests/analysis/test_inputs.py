from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from sonolock.analysis.inputs import check_apart, find_inputs
from sonolock.core.errors import InvalidInputError


def found(root, *files):
    for name in files:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if "cine" in path.name:
            np.save(path, np.zeros((3, 32, 32), np.uint8))
        elif path.suffix == ".png":
            Image.new("L", (32, 32)).save(path)
        else:
            path.touch()
    return {one.name: str(one.path.relative_to(root)) for one in find_inputs([root, root])}


def test_a_folder_of_frames_is_one_scan(tmp_path):
    assert found(tmp_path / "a", "1.png", "2.png", "notes.txt") == {"a": "."}


def test_a_folder_of_many(tmp_path):
    files = ["cine1.npy", "cine2.npy", "broken.npy", "preview.png", "t.csv", "day.mcap"]
    files += [
        "p1/Data/1.png",
        "p1/Data/2.png",
        "p1/Masks/1.png",
        "p1/Masks/2.png",
        "p1/spacing.csv",
    ]
    files += ["p2/clip.mp4", "p3/clip.mp4", "p3/clip.avi", "p3/.hidden.mp4", "p4/Data.mp4"]
    files += ["old/report.html", "old/summary.csv", "old/details/a/tracks.csv"]
    (tmp_path / "loop").symlink_to(tmp_path)
    assert found(tmp_path, *files) == {
        **{Path(name).stem: name for name in files[:6] if name != "preview.png"},
        **{"p1": "p1/Data", "p2-clip": "p2/clip.mp4", "p4": "p4/Data.mp4"},
        **{"p3-clip": "p3/clip.avi", "p3-clip-2": "p3/clip.mp4"},
    }


def test_results_never_replace_an_input(tmp_path):
    for name in ("summary.csv", "details/tracks/tracks.csv"):
        with pytest.raises(InvalidInputError, match="another --out"):
            check_apart(find_inputs([tmp_path / name]), tmp_path)
