"""Follows the Dockerfile without Docker, with the image's folders moved under a scratch one.

`python -m tests.deploy.image cpu`, `... gpu` or `... gpu RUNTIME=torch` installs everything anew,
from the files that .dockerignore lets through, and then starts the result.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from string import Template

from sonolock.client import Client
from tests.deploy import site


def instructions(target):
    """Return the (verb, text) pairs that make a stage, those of its parents first."""
    text = re.sub(r"(?m)^#.*\n|\\\n", "", (site.ROOT / "Dockerfile").read_text())
    stages = {}
    for verb, rest in (line.split(" ", 1) for line in text.splitlines() if line):
        if verb == "FROM":
            parent, _, name = rest.split()
            stage = stages[name] = list(stages.get(parent, ()))
        else:
            stage.append((verb, rest))
    return stages[target]


class Image:
    """A stage's variables and commands. Nothing of this process's environment reaches them."""

    def __init__(self, target, root, path, **arguments):
        self.steps = [
            (verb, re.sub(r"/(?=opt/sonolock|build\b|tmp/)", f"{root}/", text))
            for verb, text in instructions(target)
        ]
        self.last = dict(self.steps)
        self.arguments, self.environment = {}, {"PATH": path, "HOME": str(root)}
        for verb, text in self.steps:
            for pair in shlex.split(text) if verb in ("ARG", "ENV") else ():
                name, _, value = pair.partition("=")
                value = Template(value).substitute(self.arguments | self.environment)
                scope = self.arguments if verb == "ARG" else self.environment
                scope[name] = arguments.get(name, value)
        self.command = [
            word for verb in ("ENTRYPOINT", "CMD") for word in json.loads(self.last.get(verb, "[]"))
        ]

    def is_healthy(self):
        check = json.loads(self.last["HEALTHCHECK"].partition("CMD")[2])
        return subprocess.run(check, env=self.environment, capture_output=True).returncode == 0


def check_start(image, credentials):
    """Start an image as a site would, on loopback, and stop it as Docker does."""
    settings = {"host": "127.0.0.1", "port": 0, "metrics_port": site.free_port()}
    for name, value in (settings | site.server_files(credentials)).items():
        image.environment[f"SONOLOCK_{name.upper()}"] = str(value)
    options = {"env": image.environment, "cwd": credentials, "stdout": subprocess.PIPE}
    with site.running(*image.command, text=True, **options) as server:
        address = re.search(r"ready on (\S+),", server.stdout.readline())[1]
        assert image.is_healthy()
        with Client(address, site.credentials_of(credentials)) as client:
            info = client.info()
        server.terminate()
        assert server.wait(60) == 0
    assert not image.is_healthy()
    return info


def copy_context(folder):
    for name in re.findall(r"(?m)^!(.+)", (site.ROOT / ".dockerignore").read_text()):
        source = site.ROOT / name
        if source.is_dir():
            shutil.copytree(source, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            folder.mkdir(exist_ok=True)
            shutil.copy(source, folder)


def check_cuda_libraries(image, root):
    """All but the driver must come from the wheels, even where this machine has its own CUDA."""
    script = """
import contextlib
from sonolock.core.errors import DeviceError
from sonolock.landmark.engine import Engine, EngineSettings
with contextlib.suppress(DeviceError):
    Engine(EngineSettings(device="cuda"))
print(open("/proc/self/maps").read())
"""
    loaded = set(site.run("python", "-c", script, env=image.environment).split())
    (provider,) = root.rglob("libonnxruntime_providers_cuda.so")
    needed = re.findall(r"(lib(?!cuda\.)(?:cu|nv)\S+) =>", site.run("ldd", provider))
    assert needed
    for name in needed:
        (place,) = (path for path in loaded if Path(path).name.startswith(name))
        print(place)
        assert place.startswith(str(root))


def rehearse(root, target, **arguments):
    path = f"{sys.base_prefix}/bin:{os.defpath}"
    copy_context(root / "build")
    builder = Image(f"{target}-build", root, path, **arguments)
    # How pip reaches its index is all that is kept.
    index = {k: v for k, v in os.environ.items() if re.match(r"(?i)pip_|ssl_|.*_proxy$", k)}
    for verb, text in builder.steps:
        if verb == "RUN":
            environment = index | builder.environment | builder.arguments
            subprocess.run(["sh", "-c", text], env=environment, cwd=root, check=True)
    shutil.rmtree(root / "build")

    image = Image(target, root, path, **arguments)
    if target == "gpu":
        check_cuda_libraries(image, root)
        if not shutil.which("nvidia-smi"):
            print("No GPU here: starting on the CPU.")
            image.environment["SONOLOCK_DEVICE"] = "cpu"
    print(check_start(image, site.make_credentials(root / "credentials")))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        rehearse(Path(scratch), sys.argv[1], **dict(word.split("=") for word in sys.argv[2:]))
