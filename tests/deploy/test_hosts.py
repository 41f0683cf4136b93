"""One machine: the credentials, the Compose stack and the systemd unit."""

import json
import re
import shutil
import subprocess
import sys

import pytest
import yaml

from sonolock.client import Client, PermissionDeniedError
from tests.deploy import site
from tests.deploy.image import Image
from tests.serving import LocalServer

UNIT = site.DEPLOY / "systemd" / "sonolock.service"


def test_the_credentials_give_each_client_its_rights(credentials, phantom):
    assert credentials.stat().st_mode & 0o077 == 0
    assert not (credentials / "ca.key").exists()
    with (
        LocalServer(**site.server_files(credentials)) as server,
        Client(server.address, site.credentials_of(credentials)) as physicist,
        Client(server.address, site.credentials_of(credentials, "beam")) as beam,
    ):
        watched = beam.attach(site.open_gate(physicist, phantom).id)
        assert watched.watch().latest.beam_on
        with pytest.raises(PermissionDeniedError):
            watched.disarm()


def test_credentials_are_never_replaced(credentials):
    before = (credentials / "tls.key").read_bytes()
    script = site.DEPLOY / "make-credentials.sh"
    assert subprocess.run([script, credentials], capture_output=True).returncode
    assert (credentials / "tls.key").read_bytes() == before


def test_the_certificate_names_the_hosts_given(tmp_path):
    openssl, script = site.program("openssl"), site.DEPLOY / "make-credentials.sh"
    assert subprocess.run([script, tmp_path / "a", "two,names"], capture_output=True).returncode
    site.run(script, tmp_path / "a", "linac-2.example", "192.0.2.7")
    text = site.run(openssl, "x509", "-text", "-in", tmp_path / "a" / "tls.crt")
    assert "DNS:linac-2.example, IP Address:192.0.2.7" in text


@pytest.mark.parametrize("target", ["cpu", "gpu"])
def test_the_compose_stack_is_valid_and_its_parts_meet(target, credentials, tmp_path, monkeypatch):
    files = ["-f", "compose.yaml", *["-f", "compose.gpu.yaml"] * (target == "gpu")]
    command = site.program("docker-compose"), *files, "config", "--format", "json"
    services = json.loads(site.run(*command, cwd=site.DEPLOY))["services"]
    tracker = services["sonolock"]
    assert tracker["build"]["target"] == target
    variables = Image(target, tmp_path, "").environment | tracker["environment"]
    settings = site.settings_from(variables, credentials, "/run/secrets", monkeypatch)
    assert settings.device == {"cpu": "cpu", "gpu": "cuda"}[target]

    scraped = yaml.safe_load((site.DEPLOY / "prometheus" / "prometheus.yml").read_text())
    (job,) = scraped["scrape_configs"]
    assert job["static_configs"] == [{"targets": [f"sonolock:{settings.metrics_port}"]}]
    assert [port["target"] for port in tracker["ports"]] == [settings.port]
    for service in services.values():
        assert {port["host_ip"] for port in service["ports"]} == {"127.0.0.1"}
        assert all((credentials / s["source"]).exists() for s in service.get("secrets", ()))
        mounts = [v["source"] for v in service["volumes"] if v["type"] == "bind"]
        assert all((site.DEPLOY / mount).exists() for mount in mounts)
    provider = site.DEPLOY / "grafana" / "provisioning" / "dashboards" / "sonolock.yml"
    path = yaml.safe_load(provider.read_text())["providers"][0]["options"]["path"]
    assert path in [volume["target"] for volume in services["grafana"]["volumes"]]


@pytest.mark.parametrize("gpu", [False, True])
def test_systemd_accepts_the_unit_and_finds_it_confined(gpu, tmp_path):
    analyze, unit = site.program("systemd-analyze"), tmp_path / UNIT.name
    unit.write_text(site.replaced(UNIT.read_text(), {"/opt/sonolock": sys.prefix}))
    if gpu:
        (tmp_path / "sonolock.service.d").mkdir()
        shutil.copy(UNIT.with_name("gpu.conf"), tmp_path / "sonolock.service.d")
    # A misspelt directive is only a warning, on standard error.
    done = subprocess.run([analyze, "verify", unit], capture_output=True, text=True)
    assert done.returncode == 0
    assert "sonolock" not in done.stderr
    site.run(analyze, "security", "--offline=true", "--threshold=20", unit)


def test_the_units_settings_are_accepted_and_its_stop_outlasts_the_drain(credentials, monkeypatch):
    text = UNIT.read_text()
    variables = dict(re.findall(r"(?m)^Environment=(\w+)=(.+)", text))
    config = UNIT.with_name("server.toml")
    settings = site.settings_from(
        variables, credentials, "/etc/sonolock/secrets", monkeypatch, config
    )
    assert 0 < settings.drain_s < int(re.search(r"TimeoutStopSec=(\d+)", text)[1])
