"""A real server on CUDA: what it answers, and its recordings replayed on the CPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from sonolock.client import Client, State
from sonolock.phantom.liver import Phantom, PhantomSettings
from tests.landmark.test_gpu import on_cuda
from tests.server.test_recording import run
from tests.serving import LocalServer

SCENE = PhantomSettings(seed=3, landmarks=3, fps=15, lifts_s=((3.0, 3.5),))
SESSIONS = 4


def errors_mm(client, shots):
    """Return each landmark's error in each frame, or NaN where it was not tracking."""
    settings = {"frame_period_s": 1 / SCENE.fps, "horizon_s": 0.2, "purpose": "offline"}
    with client.session(SCENE.spacing_mm, **settings) as session:
        session.init_landmarks(shots[0].frame, dict(zip("abc", shots[0].truth_px, strict=True)))
        found_px = [
            [
                seen.position_px if seen.state is State.TRACKING else (np.nan, np.nan)
                for seen in session.track(shot.frame).landmarks.values()
            ]
            for shot in shots
        ]
    misses_px = np.subtract(found_px, [shot.truth_px for shot in shots])
    return SCENE.spacing_mm * np.linalg.norm(misses_px, axis=2)


@pytest.mark.parametrize("runtime", [on_cuda("torch"), on_cuda("onnx")])
def test_sessions_share_a_gpu_and_their_recordings_replay_on_the_cpu(runtime, tmp_path):
    shots = list(Phantom(SCENE).play(6))
    with (
        LocalServer(device="cuda", runtime=runtime, record_dir=tmp_path) as server,
        Client(server.address) as client,
        ThreadPoolExecutor(SESSIONS) as threads,
    ):
        assert client.info().device == "cuda"
        errors = np.array(list(threads.map(errors_mm, [client] * SESSIONS, [shots] * SESSIONS)))
    assert 0.8 < np.isfinite(errors).mean() < 0.95  # The probe is lifted for half a second.
    assert np.nanmean(errors) < 0.5
    np.testing.assert_allclose(errors, errors[[0] * SESSIONS], atol=0.01)
    done = run(next(tmp_path.glob("*.mcap")))
    assert "have the same decisions" in done.output, done.output
    assert done.exit_code == 0
