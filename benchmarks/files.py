"""`sonolock track` on a long video, a DICOM cine and a folder, on two idle cores.

The baseline decodes the file with the format's own library, and tracks the frames in a session, in
turn on one thread. Times are per frame. The command's is the difference in wall time between a
long run and a short one, so its start-up is shown apart.
"""

import tempfile
import time
from pathlib import Path

import av
import numpy as np
from PIL import Image
from pydicom.pixels import iter_pixels

from benchmarks import commands
from benchmarks.commands import FPS, LOOP_FRAMES, SONOLOCK
from benchmarks.report import Row, named, show
from sonolock.core.frame import Frame
from sonolock.local import Session

SHORT_LOOPS, LONG_LOOPS, ROUNDS, HORIZON_S = 5, 50, 3, 0.2


def measure() -> list[Row]:
    rows = []
    for kind, suffix, write, decode, landmarks in (
        ("an H.264 video", ".mp4", commands.write_video, _decode_video, 1),
        ("that video with three landmarks", ".mp4", commands.write_video, _decode_video, 3),
        ("a JPEG DICOM cine", ".dcm", commands.write_cine, _decode_cine, 1),
        ("a folder of PNG files", "", commands.write_pictures, _decode_pictures, 1),
    ):
        with tempfile.TemporaryDirectory() as folder:
            short, long = (
                write(Path(folder, f"{n}{suffix}"), n) for n in (SHORT_LOOPS, LONG_LOOPS)
            )
            rounds = [
                (*_run(short, landmarks), *_run(long, landmarks), *_floor(decode(short), landmarks))
                for _ in range(ROUNDS)
            ]
        # The least of each, since a busy neighbour only ever adds time.
        short_s, _, short_mb, long_s, _, long_mb, decoding_ms, tracking_ms = np.min(rounds, axis=0)
        frames = LOOP_FRAMES * LONG_LOOPS
        command_ms = 1e3 * (long_s - short_s) / (frames - LOOP_FRAMES * SHORT_LOOPS)
        start_up_s = long_s - frames * command_ms / 1e3
        rows += [
            Row(
                f"`sonolock track` on {kind}, 640x480, per frame",
                f"{command_ms:.2f} ms, {command_ms / max(decoding_ms, tracking_ms):.2f}x the "
                f"slower, after {start_up_s:.1f} s to start",
                f"decoding {decoding_ms:.2f} ms, tracking {tracking_ms:.2f} ms",
                "within 1.15x",
            ),
            Row(
                f"Its peak memory on {frames} frames",
                f"{long_mb:.0f} MB",
                f"{short_mb:.0f} MB on a tenth",
                "flat",
            ),
        ]
    return rows


def _run(path, landmarks):
    options = *commands.scan_options(), *commands.landmark_options(landmarks)
    options += "--horizon-ms", 1e3 * HORIZON_S, "--out", f"{path}.csv"
    return commands.run(*SONOLOCK, "track", path, *options)


def _floor(images, landmarks):
    """Return the CPU milliseconds per frame of decoding, and of tracking."""
    shot = commands.loop()[1]
    geometry, session = shot.frame.geometry, Session(frame_period_s=1 / FPS, horizon_s=HORIZON_S)
    session.init_landmarks(Frame(next(images), geometry, 0.0), named(shot.truth_px[:landmarks]))
    start_s, tracking_s = time.process_time(), 0.0
    for count, image in enumerate(images, 1):
        decoded_s = time.process_time()
        session.track(Frame(image, geometry, count / FPS))
        tracking_s += time.process_time() - decoded_s
    return 1e3 * (time.process_time() - start_s - tracking_s) / count, 1e3 * tracking_s / count


def _decode_video(path):
    converter = av.video.reformatter.VideoReformatter()
    with av.open(str(path)) as video:
        for picture in video.decode(video=0):
            yield converter.reformat(picture, format="gray").to_ndarray()


def _decode_cine(path):
    """Take pydicom's quickest way: Pillow, and the luma as it is stored."""
    for samples in iter_pixels(path, raw=True, decoding_plugin="pillow"):
        yield samples[..., 0].copy()


def _decode_pictures(folder):
    for path in sorted(folder.iterdir()):
        with Image.open(path) as image:
            yield np.asarray(image)


if __name__ == "__main__":
    show(measure())
