"""The alert rules, and the dashboard's queries in a real Prometheus that scrapes a real server."""

import json
import math
import re
import shutil
import subprocess
import time
from dataclasses import fields
from urllib.parse import urlencode

import pytest
import yaml

from sonolock.client import Client, Purpose, Result
from sonolock.server.metrics import Metrics
from sonolock.wire.info import Limits, ServerInfo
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


def test_no_alert_guesses_between_two_buckets():
    """Each names a bucket's end instead, and a later test finds that bucket on a real server."""
    for rule in RULES:
        assert all(re.findall(r'_bucket({[^}]*\ble=")?', rule["expr"])), rule["alert"]


def test_the_servers_own_buckets_make_results_late_from_200_ms(tmp_path):
    limits = Limits(*[1] * len(fields(Limits)))
    info = ServerInfo(**{field.name: "" for field in fields(ServerInfo)} | {"limits": limits})
    series = []
    for age_ms in (101, 200, 201, 5000):
        metrics = Metrics(info)
        metrics.observe_frame(Result(purpose=Purpose.LIVE, age_s=age_ms / 1000), 2, (0,) * 5)
        (ages,) = [m for m in metrics.registry.collect() if m.name.endswith("result_age_seconds")]
        for name, labels, value, *_ in ages.samples:
            text = ",".join(f'{k}="{v}"' for k, v in (labels | {"instance": age_ms}).items())
            series.append({"series": f"{name}{{{text}}}", "values": f"0+{300 * value}x12"})
    (rule,) = [rule for rule in RULES if rule["alert"] == "SonolockResultsLate"]
    late = [
        {"exp_labels": rule["labels"] | {"instance": ms}, "exp_annotations": rule["annotations"]}
        for ms in ("201", "5000")
    ]
    expected = {"alertname": rule["alert"], "eval_time": "3m", "exp_alerts": late}
    test = {"interval": "15s", "input_series": series, "alert_rule_test": [expected]}
    content = {"rule_files": [str(PROMETHEUS / "alerts.yml")], "tests": [test]}
    (tmp_path / "test.yml").write_text(yaml.safe_dump(content))
    site.run(site.program("promtool"), "test", "rules", tmp_path / "test.yml")


def test_every_panel_uses_the_provisioned_source():
    sources = site.DEPLOY / "grafana" / "provisioning" / "datasources" / "prometheus.yml"
    (source,) = yaml.safe_load(sources.read_text())["datasources"]
    assert {panel["datasource"]["uid"] for panel in DASHBOARD["panels"]} == {source["uid"]}


@pytest.fixture(scope="module")
def ask(tmp_path_factory, phantom, credentials):
    """Return a function that sends a frame and then evaluates a query."""
    prometheus, folder = site.program("prometheus"), tmp_path_factory.mktemp("prometheus")
    address = f"127.0.0.1:{site.free_port()}"
    with (
        LocalServer(metrics_port=0, **site.server_files(credentials)) as server,
        Client(server.address, site.credentials_of(credentials), timeout_s=60) as client,
    ):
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
