import queue
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from sonolock.client import Client
from tests.server.rig import beaming, feeding
from tests.serving import LocalServer

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(params=["python", "c++"])
def program(request, tmp_path):
    if request.param == "python":
        return [sys.executable, EXAMPLES / "control_loop.py"]
    if not all(map(shutil.which, ("g++", "protoc", "grpc_cpp_plugin", "pkg-config"))):
        pytest.skip("gRPC for C++ is not installed")
    subprocess.run(["sh", EXAMPLES / "build_control_loop.sh", tmp_path], check=True)
    return [tmp_path / "control_loop"]


def test_the_control_loop_holds_when_results_stop(program):
    with LocalServer() as server, Client(server.address) as client:
        session, lines = beaming(client, frame_period_s=0.3), queue.SimpleQueue()
        command = [*program, server.address, session.id]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as loop:
            threading.Thread(target=lambda: [*map(lines.put, loop.stdout)], daemon=True).start()
            try:
                with feeding(session):
                    assert [lines.get(timeout=60) for _ in "12"] == ["HOLD\n", "BEAM ON\n"]
                    server.process.send_signal(signal.SIGSTOP)
                    assert lines.get(timeout=30) == "HOLD\n"
                    server.process.send_signal(signal.SIGCONT)
                    assert lines.get(timeout=30) == "BEAM ON\n"
                    server.process.kill()
                    assert lines.get(timeout=30) == "HOLD\n"
            finally:
                loop.kill()
