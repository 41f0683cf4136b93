import math
import threading
import time

import numpy as np
import pytest

from sonolock.client import Client, HoldReason, InvalidInputError, PreconditionError, Window
from sonolock.landmark.engine import Engine
from sonolock.phantom.volume import VolumePhantom, VolumePhantomSettings
from sonolock.server.recording import Recording
from sonolock.server.replay import replay
from tests.server.rig import PATIENT, beaming, holds, image, told
from tests.serving import ThreadServer, scrape

SPACING_MM = (VolumePhantomSettings().spacing_mm,) * 3
GATING = PATIENT | {"window": Window((-1e6,) * 3, (1e6,) * 3), "horizon_s": 0.1}


@pytest.fixture(scope="module")
def shots():
    return list(VolumePhantom(VolumePhantomSettings(fps=10)).play(0.4))


@pytest.fixture(scope="module")
def library(shots):
    from sonolock.volume.build import build_library
    from sonolock.volume.views import Example

    return build_library([Example(shots[0].frame, shots[0].mask)])[0].to_bytes()


def test_a_target_is_tracked_gated_recorded_and_restored(shots, library, tmp_path):
    with (
        ThreadServer(record_dir=tmp_path, metrics_port=0) as server,
        Client(server.address, timeout_s=60) as client,
    ):
        session = client.session(SPACING_MM, **GATING)
        assert session.init_target(library).landmarks == ("target",)
        assert session.track(shots[0].frame.pixels)["target"].mask is None
        session.arm(session.zero_here().revision)
        result, shot = session.track(shots[1].frame.pixels, with_mask=True), shots[1]
        assert result.beam_on
        assert result["target"].prediction
        assert math.dist(result["target"].position_mm, shot.centre_mm) < 1
        found, true = (
            m.to_full(shot.frame.pixels.shape) for m in (result["target"].mask, shot.mask)
        )
        assert 2 * (found & true).sum() / (found.sum() + true.sum()) > 0.85
        assert holds(session.track(np.zeros_like(shot.frame.pixels)), HoldReason.TOO_FEW_TRACKING)
        restored = client.restore(session.snapshot())
        assert restored.track(shots[2].frame.pixels).reasons == (HoldReason.DISARMED,)
        zoomed = client.restore(session.snapshot(), np.multiply(SPACING_MM, 1.02))
        assert holds(zoomed.track(shots[2].frame.pixels), HoldReason.NO_REFERENCE)
        assert scrape(server)['sonolock_stage_seconds_count{kind="3d",stage="track"}'] >= 3
    for path in tmp_path.iterdir():
        assert not any(compared.differences for compared in replay(Recording(path), Engine()))


def test_volumes_of_256_a_side_go_both_ways(shots, library):
    cube = np.pad(shots[1].frame.pixels, [(0, 256 - n) for n in shots[1].frame.pixels.shape])
    with ThreadServer() as server, Client(server.address) as client:
        session = client.session(SPACING_MM, purpose="offline")
        session.init_target(library)
        watcher = session.watch(frames=True)
        position_mm = session.track(np.asfortranarray(cube))["target"].position_mm
        assert math.dist(position_mm, shots[1].centre_mm) < 1
        result, frame = next(update for update in watcher if update.frame)
        assert np.array_equal(frame.pixels, cube)
        assert result["target"].mask.voxels.any()


def test_a_volume_in_progress_holds_up_no_2d_frame_and_no_timer(shots, library, monkeypatch):
    from sonolock.volume.tracker import TargetTracker

    entered, release, track = threading.Event(), threading.Event(), TargetTracker.track

    def stuck(*args, **kwargs):
        entered.set()
        release.wait(60)
        return track(*args, **kwargs)

    with ThreadServer() as server, Client(server.address) as client:
        flat, session = (
            beaming(client),
            client.session(SPACING_MM, **GATING | {"frame_period_s": 0.3}),
        )
        session.init_target(library)
        session.track(shots[0].frame, captured_at_s=time.monotonic())
        monkeypatch.setattr(TargetTracker, "track", stuck)
        session.submit(shots[1].frame.pixels)
        assert entered.wait(30)
        assert flat.track(image()).beam_on
        told(session.watch(), HoldReason.SILENCE)
        revision = session.info().revision
        assert session.disarm().revision > revision
        release.set()


def test_a_damaged_library_or_the_wrong_kind_of_session_is_refused(library):
    with ThreadServer() as server, Client(server.address) as client:
        with pytest.raises(InvalidInputError, match="library"):
            client.session().init_target(library[:-100])
        flat = beaming(client)
        with pytest.raises(PreconditionError, match="2D landmarks"):
            flat.init_target(library)
        assert flat.track(image()).beam_on
