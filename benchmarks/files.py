"""`sonolock track` on a long video and a DICOM cine: its time, and whether its memory is flat.

The baseline decodes the file with the format's own library, and then tracks the decoded frames
with the bare tracker. Times are CPU time, per frame. The command's is the difference between a
long run and a short one, so its start-up is shown apart.
"""

import io
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import av
import numpy as np
import pydicom
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.pixels import iter_pixels

from benchmarks.report import Row, show
from sonolock.core.frame import Frame
from sonolock.local import Session
from sonolock.phantom.liver import Phantom, PhantomSettings

FPS, LOOP_FRAMES, SHORT_LOOPS, LONG_LOOPS, ROUNDS = 25, 100, 5, 50, 3

# A child's peak memory starts from its parent's, so a small process starts the command.
LAUNCHER = """
import os, subprocess, sys
child = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL)
_, status, usage = os.wait4(child.pid, 0)
print(usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)
sys.exit(status and 1)
"""


def measure() -> list[Row]:
    phantom = Phantom(PhantomSettings(seed=12, fps=FPS, landmarks=1))
    shots = [phantom.at(index / FPS) for index in range(LOOP_FRAMES // 2 + 1)]
    loop = [shot.frame.pixels for shot in shots + shots[-2:0:-1]]
    point_px, rows = tuple(shots[0].truth_px[0]), []
    for kind, suffix, write, decode in (
        ("an H.264 video", ".mp4", _write_video, _decode_video),
        ("a JPEG DICOM cine", ".dcm", _write_cine, _decode_cine),
    ):
        with tempfile.TemporaryDirectory() as folder:
            short, long = Path(folder, f"short{suffix}"), Path(folder, f"long{suffix}")
            write(loop, {short: SHORT_LOOPS, long: LONG_LOOPS})
            scene = point_px, phantom.geometry
            rounds = [
                (*_run(short, *scene), *_run(long, *scene), *_floor(decode(long), *scene))
                for _ in range(ROUNDS)
            ]
        # The least of each, since a busy neighbour only ever adds time.
        short_s, short_mb, long_s, long_mb, decoding_ms, tracking_ms = np.min(rounds, axis=0)
        frames = LOOP_FRAMES * LONG_LOOPS
        command_ms = 1e3 * (long_s - short_s) / (frames - LOOP_FRAMES * SHORT_LOOPS)
        start_up_s = long_s - frames * command_ms / 1e3
        rows += [
            Row(
                f"`sonolock track` on {kind}, 640x480, per frame",
                f"{command_ms:.2f} ms, {command_ms / (decoding_ms + tracking_ms):.2f}x, "
                f"after {start_up_s:.1f} s to start",
                f"decoding {decoding_ms:.2f} ms plus tracking {tracking_ms:.2f} ms",
                "within 1.3x",
            ),
            Row(
                f"Its peak memory on {frames} frames",
                f"{long_mb:.0f} MB",
                f"{short_mb:.0f} MB on a tenth",
                "flat",
            ),
        ]
    return rows


def _run(path, point_px, geometry):
    """Return the command's CPU seconds and peak megabytes."""
    command = [sys.executable, "-m", "sonolock.cli", "track", path, "--out", f"{path}.csv"]
    command += ["--spacing", str(geometry.spacing_mm[0]), "--landmark", "{},{}".format(*point_px)]
    output = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command])
    return map(float, output.split())


def _floor(images, point_px, geometry):
    """Return the milliseconds per frame of decoding, and of tracking."""
    session = Session()
    session.init_landmarks(Frame(next(images), geometry, 0.0), {"a": point_px})
    start_s, tracking_s = time.process_time(), 0.0
    for count, image in enumerate(images, 1):
        decoded_s = time.process_time()
        session.track(Frame(image, geometry, count / FPS))
        tracking_s += time.process_time() - decoded_s
    return 1e3 * (time.process_time() - start_s - tracking_s) / count, 1e3 * tracking_s / count


def _write_video(loop, loops_by_path):
    """Encode the loop once, and repeat its packets."""
    once = io.BytesIO()
    with av.open(once, "w", format="mp4") as film:
        stream = film.add_stream("libx264", FPS, {"preset": "veryfast", "crf": "20"})
        stream.height, stream.width = loop[0].shape
        for pixels in [*(av.VideoFrame.from_ndarray(p, "gray") for p in loop), None]:
            film.mux(stream.encode(pixels))
    for path, loops in loops_by_path.items():
        with av.open(str(path), "w") as film:
            for turn in range(loops):
                with av.open(io.BytesIO(once.getvalue())) as source:
                    original = source.streams.video[0]
                    stream = film.streams[0] if turn else film.add_stream_from_template(original)
                    shift = turn * round(len(loop) / FPS / original.time_base)
                    for packet in filter(lambda p: p.size, source.demux(original)):
                        packet.pts, packet.dts = packet.pts + shift, packet.dts + shift
                        packet.stream = stream
                        film.mux(packet)


def _decode_video(path):
    converter = av.video.reformatter.VideoReformatter()
    with av.open(str(path)) as video:
        for picture in video.decode(video=0):
            yield converter.reformat(picture, format="gray").to_ndarray()


def _write_cine(loop, loops_by_path):
    """Write what scanners mostly export: baseline JPEG, in colour."""
    packed = []
    for pixels in loop:
        Image.fromarray(pixels).convert("RGB").save(buffer := io.BytesIO(), "jpeg", quality=85)
        packed.append(buffer.getvalue())
    for path, loops in loops_by_path.items():
        cine = pydicom.Dataset()
        cine.SOPClassUID = pydicom.uid.UltrasoundMultiFrameImageStorage
        cine.set_pixel_data(loop[0][..., None].repeat(3, -1), "YBR_FULL", 8)
        cine.file_meta.TransferSyntaxUID = pydicom.uid.JPEGBaseline8Bit
        cine.PhotometricInterpretation = "YBR_FULL_422"
        cine.NumberOfFrames, cine.FrameTime = loops * len(loop), 1e3 / FPS
        cine.PixelData = encapsulate(packed * loops)
        cine["PixelData"].VR, cine["PixelData"].is_undefined_length = "OB", True
        cine.save_as(path, enforce_file_format=True)


def _decode_cine(path):
    """Take pydicom's quickest way: Pillow, and the luma as it is stored."""
    for samples in iter_pixels(path, raw=True, decoding_plugin="pillow"):
        yield samples[..., 0].copy()


if __name__ == "__main__":
    show(measure())
