"""The alert rules, and the dashboard's queries in a real Prometheus that scrapes a real server."""

import json
import math
import re
import shutil
import subprocess
import time
from urllib.parse import urlencode

import pytest
import yaml

from sonolock.client import Client
from tests.deploy import site
from tests.serving import LocalServer, wait_for

PROMETHEUS = site.DEPLOY / "prometheus"
DASHBOARD = json.loads((site.DEPLOY / "grafana" / "sonolock.json").read_text())
RULES = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]


def test_promtool_passes_the_configuration_and_a_test_of_every_alert():
    promtool, tests = site.program("promtool"), PROMETHEUS / "alerts.test.yml"
    site.run(promtool, "check", "config", PROMETHEUS / "prometheus.yml")
    site.run(promtool, "test", "rules", tests)
    assert set(re.findall(r"alertname: (\w+)", tests.read_text())) == {r["alert"] for r in RULES}


def test_every_panel_uses_the_provisioned_source():
    sources = site.DEPLOY / "grafana" / "provisioning" / "datasources" / "prometheus.yml"
    (source,) = yaml.safe_load(sources.read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}


@pytest.fixture(scope="module")
def ask(tmp_path_factory, phantom):
    """Return a function that sends a frame and then evaluates a query."""
    prometheus, folder = site.program("prometheus"), tmp_path_factory.mktemp("prometheus")
    address = f"127.0.0.1:{site.free_port()}"
    with LocalServer(metrics_port=0) as server, Client(server.address, timeout_s=60) as client:
        changes = {"sonolock:9464": server.metrics_address, ": 5s": ": 1s"}
        config = site.replaced((PROMETHEUS / "prometheus.yml").read_text(), changes)
        (folder / "prometheus.yml").write_text(config)
        shutil.copy(PROMETHEUS / "alerts.yml", folder)
        flags = "--config.file=prometheus.yml", "--storage.tsdb.path=data"
        command = prometheus, *flags, f"--web.listen-address={address}"
        with site.running(*command, cwd=folder, stderr=subprocess.DEVNULL):
            session = site.open_gate(client, phantom)
            disarmed = site.open_gate(client, phantom)
            disarmed.disarm()

            def ask(query):
                time.sleep(0.05)
                site.feed(session, phantom), site.feed(disarmed, phantom), client.info()
                page = site.fetch(f"http://{address}/api/v1/query?{urlencode({'query': query})}")
                return json.loads(page)["data"]["result"] if page else []

            wait_for(lambda: ask("count_over_time(sonolock_info[1m]) >= 3"), 60)
            yield ask


def filled_in(query):
    (variable,) = DASHBOARD["templating"]["list"]
    return query.replace("$__rate_interval", "1m").replace("$instance", variable["allValue"])


@pytest.mark.parametrize("panel", DASHBOARD["panels"], ids=lambda panel: panel["title"])
def test_each_panel_has_numbers_and_its_legend_has_labels(panel, ask):
    for target in panel["targets"]:
        series = ask(filled_in(target["expr"]))
        assert series, target["expr"]
        for one in series:
            assert math.isfinite(float(one["value"][1]))
            assert set(re.findall(r"{{(\w+)}}", target["legendFormat"])) <= one["metric"].keys()


def test_the_duty_cycle_of_a_beam_that_stays_on_is_one(ask):
    (panel,) = [panel for panel in DASHBOARD["panels"] if panel["title"] == "Duty cycle"]
    (series,) = ask(filled_in(panel["targets"][0]["expr"]))
    assert float(series["value"][1]) == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule["alert"])
def test_each_alert_reads_series_that_exist(rule, ask):
    """promtool's tests make their own series, so they cannot notice a renamed metric."""
    selectors = re.findall(r"\b(?:sonolock_|process_|up\b)\w*(?:{.*?})?", rule["expr"])
    assert selectors
    assert [selector for selector in selectors if not ask(selector)] == []
