"""Running a command for its time and memory, on long files made from a short loop."""

import functools
import io
import subprocess
import sys
from typing import NamedTuple

import av
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate

from sonolock.phantom.liver import Phantom, PhantomSettings

FPS, LOOP_FRAMES = 25, 100
SONOLOCK = (sys.executable, "-m", "sonolock.cli")

# A child's peak memory starts from its parent's, so a small process starts the command.
LAUNCHER = """
import os, subprocess, sys, time
cores, *command = sys.argv[1:]
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
began_s = time.perf_counter()
child = subprocess.Popen(command, stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(time.perf_counter() - began_s, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status and 1)
"""


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    peak_mb: float  # of the largest process


def run(*command, cores=2):
    words = [sys.executable, "-c", LAUNCHER, *map(str, (cores, *command))]
    return Cost(*map(float, subprocess.check_output(words).split()))


@functools.cache
def loop():
    """Return a breath of the phantom, there and back, and its first shot."""
    phantom = Phantom(PhantomSettings(seed=12, fps=FPS))
    shots = [phantom.at(index / FPS) for index in range(LOOP_FRAMES // 2 + 1)]
    return [shot.frame.pixels for shot in shots + shots[-2:0:-1]], shots[0]


def scan_options():
    return "--spacing", loop()[1].frame.geometry.spacing_mm[0], "--fps", FPS


def landmark_options(count):
    return ["--landmark={},{}".format(*point_px) for point_px in loop()[1].truth_px[:count]]


def write_video(path, loops):
    """Repeat the packets of one loop."""
    with av.open(str(path), "w") as film:
        for turn in range(loops):
            with av.open(io.BytesIO(_encoded_loop())) as source:
                original = source.streams.video[0]
                stream = film.streams[0] if turn else film.add_stream_from_template(original)
                shift = turn * round(LOOP_FRAMES / FPS / original.time_base)
                for packet in filter(lambda p: p.size, source.demux(original)):
                    packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                    packet.stream = stream
                    film.mux(packet)
    return path


@functools.cache
def _encoded_loop():
    images, once = loop()[0], io.BytesIO()
    with av.open(once, "w", format="mp4") as film:
        stream = film.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"})
        stream.height, stream.width = images[0].shape
        for pixels in [*(av.VideoFrame.from_ndarray(p, "gray") for p in images), None]:
            film.mux(stream.encode(pixels))
    return once.getvalue()


def write_cine(path, loops):
    """Write what scanners mostly export: baseline JPEG, in colour."""
    images, packed = loop()[0], []
    for pixels in images:
        Image.fromarray(pixels).convert("RGB").save(buffer := io.BytesIO(), "jpeg", quality=85)
        packed.append(buffer.getvalue())
    cine = pydicom.Dataset()
    cine.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
    cine.set_pixel_data(images[0][..., None].repeat(3, -1), "YBR_FULL", 8)
    cine.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
    cine.PhotometricInterpretation = "YBR_FULL_422"
    cine.NumberOfFrames, cine.FrameTime = loops * LOOP_FRAMES, 1e3 / FPS
    cine.PixelData = encapsulate(packed * loops)
    cine["PixelData"].VR, cine["PixelData"].is_undefined_length = "OB", True
    cine.save_as(path, enforce_file_format=True)
    return path


def write_pictures(folder, loops):
    folder.mkdir()
    for number, pixels in enumerate(loop()[0]):
        Image.fromarray(pixels).save(first := folder / f"{number:06d}.png")
        for turn in range(1, loops):
            (folder / f"{turn * LOOP_FRAMES + number:06d}.png").hardlink_to(first)
    return folder
