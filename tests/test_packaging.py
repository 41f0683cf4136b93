"""The wheel holds everything, and works away from the checkout."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import hatchling.build
import pytest

from sonolock.core.errors import PreconditionError
from tests.serving import LocalServer

ROOT = Path(__file__).parents[1]
FOLDERS = ("client", "model", "proto", "server", "tools")


def test_the_wheel_is_whole_and_runs_the_demo_without_torch(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    with zipfile.ZipFile(tmp_path / hatchling.build.build_wheel(str(tmp_path))) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = {name for name in wheel.namelist() if name.startswith("sonolock/")}
    assert packed == {
        str(file.relative_to(ROOT / folder))
        for folder in FOLDERS
        for file in (ROOT / folder / "sonolock").rglob("*")
        if file.is_file() and "__pycache__" not in file.parts
    }
    (tmp_path / "site" / "torch.py").write_text("raise ImportError('the demo must not need torch')")
    done = subprocess.run(
        [sys.executable, "-m", "sonolock.cli", "demo", "--seconds", "1"],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(tmp_path / "site")},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert " mm" in done.stdout


def test_the_server_starts_beside_the_sdk_only_if_both_have_one_source(tmp_path, monkeypatch):
    def install(project):
        monkeypatch.chdir(project)
        with zipfile.ZipFile(tmp_path / hatchling.build.build_wheel(str(tmp_path))) as wheel:
            wheel.extractall(tmp_path / "site")

    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    install(ROOT)
    install(ROOT / "client")
    LocalServer().close()

    other = tmp_path / "other"
    for folder in ("client", "model/sonolock/core", "proto"):
        shutil.copytree(ROOT / folder, other / folder)
    shutil.copy(ROOT / "LICENSE", other)
    with (other / "model/sonolock/core/settings.py").open("a") as file:
        file.write("SILENT_PERIODS = 300\n")
    install(other / "client")
    with pytest.raises(PreconditionError, match="from different sources"):
        LocalServer()
