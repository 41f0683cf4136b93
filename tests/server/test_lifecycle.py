import re
import subprocess
import sys
import time
import urllib.error
import urllib.request
from pathlib import Path

import grpc
import onnxruntime
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from sonolock.client import Client, HoldReason, PreconditionError, UnavailableError
from sonolock.core.errors import DeviceError
from sonolock.landmark import inputs
from sonolock.server import probes
from tests.server.rig import beaming, image, told
from tests.serving import LocalServer, ThreadServer, scrape, wait_for


def probe(server, path):
    try:
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(f"http://{server.metrics_address}{path}") as response:
            return response.status
    except urllib.error.HTTPError as error:
        return error.code


def serving(server):
    with grpc.insecure_channel(server.address) as channel:
        request = health_pb2.HealthCheckRequest(service="sonolock.v1.TrackingService")
        response = health_pb2_grpc.HealthStub(channel).Check(request)
    return response.status == response.SERVING


def test_a_server_that_fails_its_self_test_never_listens(monkeypatch):
    monkeypatch.setattr(inputs, "resample", lambda region, out: out.fill(0))
    with pytest.raises(DeviceError, match="self-test"):
        ThreadServer()


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA is installed"
)
def test_asking_for_cuda_without_it_fails_loudly():
    with pytest.raises(DeviceError, match=r"(?i)cuda"):
        ThreadServer(device="cuda")


def test_a_port_in_use_is_refused(server):
    for name, address in (("port", server.address), ("metrics_port", server.metrics_address)):
        with pytest.raises(PreconditionError, match=address):
            ThreadServer(**{name: address.rpartition(":")[2]})


def test_sigterm_drains_and_a_second_one_ends_the_wait():
    with LocalServer(metrics_port=0, drain_s=300) as server, Client(server.address) as client:
        session = beaming(client)
        watcher = session.watch()
        assert (probe(server, "/readyz"), probe(server, "/x"), serving(server)) == (200, 404, True)
        server.process.terminate()
        wait_for(lambda: not serving(server))
        assert (probe(server, "/readyz"), probe(server, "/livez")) == (503, 200)
        with pytest.raises(UnavailableError, match="shutting down"):
            client.session()
        assert session.track(image()).beam_on
        server.process.terminate()
        told(watcher, HoldReason.SHUTDOWN)
        assert server.process.wait(30) == 0


def test_a_stalled_event_loop_is_not_live(monkeypatch):
    monkeypatch.setattr(probes, "STALL_S", 0.05)
    with ThreadServer(metrics_port=0) as server:
        server._loop.call_soon_threadsafe(time.sleep, 1.5)
        assert probe(server, "/livez") == 503


def test_metrics_follow_a_session(server, client):
    before, session = scrape(server), beaming(client)
    for _ in range(3):
        session.track(image())
    info, series = session.info(), "sonolock_result_age_seconds_count"
    wait_for(lambda: scrape(server)[series] - before[series] >= info.frames_tracked)
    after = scrape(server)
    added = {series: value - before.get(series, 0) for series, value in after.items()}
    for stage in ("receive", "queue", "track", "gate", "total"):
        series = f'sonolock_stage_seconds_count{{kind="2d",stage="{stage}"}}'
        assert added[series] == info.frames_tracked
    assert added['sonolock_observations_total{state="tracking"}'] == 2 * info.frames_tracked
    assert added["sonolock_apce_count"] == 2 * info.frames_tracked
    assert added['sonolock_sessions{purpose="live"}'] == 1
    assert added["sonolock_landmarks"] == 2
    assert added["sonolock_beam_on_seconds_total"] == pytest.approx(info.beam_on_s)
    assert 0 < info.beam_on_s < added["sonolock_armed_seconds_total"]
    assert any(series.startswith('sonolock_info{device="cpu"') for series in after)
    page = (Path(__file__).parents[2] / "docs/server.md").read_text()
    names = {re.sub(r"(_bucket|_count|_sum)?({.*)?$", "", series) for series in after}
    assert [name for name in names if "sonolock" in name and name not in page] == []


def test_serving_2d_loads_no_heavy_library(server, client):
    beaming(client)
    libraries = Path(f"/proc/{server.process.pid}/maps").read_text()
    assert "onnxruntime" in libraries
    assert not re.search(r"/(torch|numba|sklearn|SimpleITK|matplotlib)/", libraries)


def test_the_demo_tracks_and_stops_by_itself():
    command = [sys.executable, "-m", "sonolock.cli", "demo", "--seconds", "1.5"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"mean ([\d.]+) mm", done.stdout)[1]) < 1
    assert re.search(r"Latency +median [\d.]+ ms", done.stdout)
