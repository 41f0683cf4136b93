"""The Dockerfile. `python -m tests.deploy.image` also runs its install commands."""

import os
import subprocess
import sys
import tomllib

import pytest

from tests.deploy import site
from tests.deploy.image import Image, check_start, copy_context


@pytest.fixture
def image(tmp_path):
    """The CPU image, with the tests' own environment in the place of the one that it installs."""
    (tmp_path / "opt").mkdir()
    (tmp_path / "opt" / "sonolock").symlink_to(sys.prefix)
    return Image("cpu", tmp_path, os.defpath)


def test_the_linter_has_nothing_to_say():
    assert not site.run(site.program("dockerfile-utils"), "lint", site.ROOT / "Dockerfile").strip()


def test_it_starts_is_healthy_and_stops(image, credentials):
    assert check_start(image, credentials).device == "cpu"


def test_it_refuses_to_listen_without_credentials(image):
    done = subprocess.run(image.command, env=image.environment, capture_output=True, timeout=60)
    assert done.returncode == 1
    assert b"needs encryption" in done.stderr


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_each_target_has_a_health_check_and_is_not_root(target, tmp_path):
    last = Image(target, tmp_path, os.defpath).last
    assert int(last["USER"].partition(":")[0]) > 0
    assert "/livez" in last["HEALTHCHECK"]


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_the_gpu_target_insists_on_cuda(runtime, tmp_path):
    variables = Image("gpu", tmp_path, os.defpath, RUNTIME=runtime).environment
    assert (variables["SONOLOCK_DEVICE"], variables["SONOLOCK_RUNTIME"]) == ("cuda", runtime)


def test_the_build_context_holds_all_that_the_wheel_needs(tmp_path):
    copy_context(tmp_path)
    project = tomllib.loads((tmp_path / "pyproject.toml").read_text())
    needed = project["tool"]["hatch"]["build"]["targets"]["wheel"]["only-include"]
    assert all((tmp_path / name).exists() for name in [*needed, project["project"]["readme"]])
    assert not (tmp_path / "deploy").exists()
