"""The SDK as a distribution of its own, against a real server."""

import json
import math
import os
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path

import numpy as np
import pytest

from tests.server.rig import shots

ROOT = Path(__file__).parents[2]
PACKAGES = (
    "client/sonolock/client",
    "model/sonolock/core",
    "proto/sonolock/v1",
    "proto/sonolock/wire",
)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


def test_control_software_tracks_and_gates(server, tmp_path):
    """`.ci/smoke sdk` repeats this with Pythons that have the SDK alone, named by SDK_PYTHON."""
    np.save(tmp_path / "frames.npy", [shot.frame.pixels for shot in shots()])
    python = os.environ.get("SDK_PYTHON", sys.executable)
    script, point_px = Path(__file__).with_name("controller.py"), map(str, shots()[0].truth_px[0])
    done = run(python, "-I", script, server.address, tmp_path / "frames.npy", *point_px)
    seen = json.loads(done.stdout)
    assert (seen["state"], done.stderr) == ("tracking", "")
    assert math.dist(seen["position_px"], shots()[-1].truth_px[0]) < 1


@pytest.mark.parametrize("options", [["--wheel"], []], ids=["directly", "through the sdist"])
def test_the_wheel_holds_the_sdks_source_files_and_no_others(tmp_path, options):
    run(sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, *options, ROOT / "client")
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name: wheel.read(name) for name in wheel.namelist() if "dist-info" not in name}
    assert packed.pop("sonolock/client/LICENSE") == (ROOT / "LICENSE").read_bytes()
    assert packed == {
        file.relative_to((ROOT / package).parents[1]).as_posix(): file.read_bytes()
        for package in PACKAGES
        for file in (ROOT / package).rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    assert sum(map(len, packed.values())) < 1e6


def test_both_distributions_have_one_version():
    files = ROOT / "pyproject.toml", ROOT / "client" / "pyproject.toml"
    product, sdk = (tomllib.loads(file.read_text())["project"]["version"] for file in files)
    assert sdk == product
