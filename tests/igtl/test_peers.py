"""The bridge between other people's implementations: pyigtl, and the C++ library's examples."""

import re
import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyigtl
import pytest

from sonolock.igtl.contents import decode_image, decode_string
from tests.igtl.rig import free_port, gate_fields
from tests.serving import wait_for

EXAMPLES = Path("/usr/share/doc/openigtlink-examples/examples")


def test_pyigtl_as_scanner_and_as_client(rig):
    scanner = pyigtl.OpenIGTLinkServer(port := free_port(), local_server=True)
    rig = rig(scanner=f"127.0.0.1:{port}")
    client = pyigtl.OpenIGTLinkClient("127.0.0.1", rig.bridge.clients.port)

    def scan_until(device, condition):
        def step():
            image = rig.image()
            scanner.send_message(pyigtl.ImageMessage(image.samples, image.px_to_world))
            message = client.wait_for_message(device, timeout=0.3)
            return message if message and condition(message) else None

        return wait_for(step, 60)

    def ask(message):
        client.send_message(message)
        return client.wait_for_message("Reply", timeout=60).string

    try:
        scan_until("Gate", lambda gate: "no_reference" in gate.string)
        truth_mm = [*rig.shot.truth_px[0] * 0.5, 0]
        assert "placed a" in ask(pyigtl.PointMessage(truth_mm, names="a", device_name="F"))
        tracked = scan_until("Tracked", lambda points: points.names)
        assert tracked.positions[0] == pytest.approx(truth_mm, abs=1)
        revision = re.search(r"revision (\d+)", ask(pyigtl.StringMessage("zero")))[1]
        assert ask(pyigtl.StringMessage(f"arm {revision}")).startswith("armed")
        scan_until("Gate", lambda gate: gate_fields(gate.string)["beam"] == "on")
    finally:
        client.stop()
        scanner.stop()


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Returns a function that compiles one of Debian's examples and runs it."""
    if not (EXAMPLES.is_dir() and shutil.which("g++")):
        pytest.skip("needs g++ and Debian's openigtlink-examples and libopenigtlink-dev")
    folder = tmp_path_factory.mktemp("examples")

    @contextmanager
    def running(name, *arguments):
        program, output = folder / Path(name).name, folder / f"{Path(name).name}.log"
        flags = ["-w", "-I/usr/include/openigtlink", "-lOpenIGTLink", "-o", program]
        subprocess.run(["g++", EXAMPLES / f"{name}.cxx", *flags], check=True)
        with output.open("w") as log:
            process = subprocess.Popen([program, *map(str, arguments)], stdout=log, stderr=log)
        try:
            yield output.read_text
        finally:
            process.kill()
            process.wait()

    return running


def test_the_cpp_imager_as_scanner(rig, example):
    folder = EXAMPLES / "Imager" / "img"
    originals = {file.read_bytes() for file in folder.glob("*.raw")}
    with example("Imager/ImagerServer", port := free_port(), 20, folder):
        rig = rig(scanner=f"127.0.0.1:{port}", spacing_mm=(0.5,), listen_images="0", fps=None)
        rig.call(rig.record(rig.bridge.viewers.port))
        relayed = wait_for(lambda: rig.of("Image"))[0]
        assert decode_image(relayed).samples.tobytes() in originals
        wait_for(lambda: rig.call(rig.bridge.session.info()).frames_tracked)


def test_the_cpp_receiver_reads_positions_and_the_gate(rig, example):
    rig = rig()
    rig.beam_on()
    with example("Receiver/ReceiveClient", "127.0.0.1", rig.bridge.clients.port) as output:
        wait_for(lambda: rig.scan() and "beam=on" in output() and "Position" in output())
        position = re.search(r"Position *: \(\s*(\S+), (\S+),", output()).groups()
    assert list(map(float, position)) == pytest.approx(rig.shot.truth_px[0] * 0.5, abs=1)
    assert "Receiving TRANSFORM" in output()


def test_the_cpp_client_places_points(rig, example):
    rig = rig()
    # Its first point is at 10, 20, 30, and its others are off this plane.
    rig.scan(
        px_to_world=np.array([[0.5, 0, 0, -50], [0, 0.5, 0, -30], [0, 0, 1, 30], [0, 0, 0, 1]])
    )
    with example("Point/PointClient", "127.0.0.1", rig.bridge.clients.port):
        answer = decode_string(wait_for(lambda: rig.of("Reply"))[0])
    assert "placed POINT_0" in answer
    assert "'POINT_1': it lies 30.0 mm off" in answer
