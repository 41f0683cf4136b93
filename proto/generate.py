"""Regenerates the stubs of sonolock.v1: `python proto/generate.py [FOLDER]`."""

import subprocess
import sys
import sysconfig
from pathlib import Path

ROOT = Path(__file__).parent

# Generated code runs on later releases of protobuf and grpcio than its generator's, never on
# earlier ones, so the generator must be older than the SDK's lower bounds. This is the last release
# whose code prints no warning on any later protobuf. It cannot share an environment with a current
# protobuf, so uv runs it in one of its own, on a Python for which it has wheels.
GENERATOR = ["--python", ">=3.10,<3.13", "--with", "grpcio-tools==1.62.3"]


def generate(folder: Path) -> None:
    """Write the messages, the service's stubs and their types under a folder."""
    scripts = Path(sysconfig.get_path("scripts"))
    protoc = [sys.executable, "-m", "uv", "run", "--quiet", "--isolated", "--no-project"]
    protoc += [*GENERATOR, "python", "-m", "grpc_tools.protoc", f"--proto_path={ROOT}"]
    protoc += [f"--plugin={scripts / name}" for name in ("protoc-gen-mypy", "protoc-gen-mypy_grpc")]
    protoc += [f"--python_out={folder}", f"--mypy_out=quiet:{folder}"]
    service = [f"--grpc_python_out={folder}", f"--mypy_grpc_out=quiet:{folder}"]
    subprocess.run([*protoc, *service, "sonolock/v1/tracking.proto"], check=True)
    subprocess.run([*protoc, "sonolock/v1/recording.proto"], check=True)


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else ROOT)
