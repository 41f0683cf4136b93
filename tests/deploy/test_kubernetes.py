"""The manifests, against Kubernetes' schemas and against the server's settings."""

import re

import kubernetes_validate
import pytest
import yaml

from tests.deploy import site
from tests.deploy.image import Image


@pytest.fixture(scope="module", params=["base", "gpu"])
def overlay(request):
    return request.param


@pytest.fixture(scope="module")
def objects(overlay):
    text = site.run(site.program("kustomize"), "build", site.DEPLOY / "kubernetes" / overlay)
    return {(one["kind"], one["metadata"]["name"]): one for one in yaml.safe_load_all(text)}


def test_every_object_fits_its_schema(objects):
    for one in objects.values():
        assert kubernetes_validate.validate(one, kubernetes_validate.latest_version(), strict=True)


def test_the_replicas_settings_probes_and_drain_agree(
    overlay, objects, credentials, tmp_path, monkeypatch
):
    pod = objects["StatefulSet", "sonolock"]["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    target = container["image"].rpartition(":")[2]
    variables = Image(target, tmp_path, "").environment
    variables |= {one["name"]: one["value"] for one in container["env"]}
    settings = site.settings_from(variables, credentials, "/etc/sonolock", monkeypatch)

    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert ports == {"grpc": settings.port, "metrics": settings.metrics_port}
    assert container["livenessProbe"]["httpGet"] == {"path": "/livez", "port": "metrics"}
    assert container["readinessProbe"]["httpGet"] == {"path": "/readyz", "port": "metrics"}
    assert 0 < settings.drain_s < pod["terminationGracePeriodSeconds"]
    assert pod["enableServiceLinks"] is False
    has_gpu = "nvidia.com/gpu" in container["resources"]["limits"]
    assert has_gpu == (settings.device == "cuda") == (target == "gpu") == (overlay == "gpu")


def test_the_proxy_knows_every_replica_also_while_it_drains(objects):
    replicas = objects["StatefulSet", "sonolock"]["spec"]
    service = objects["Service", replicas["serviceName"]]["spec"]
    assert service["publishNotReadyAddresses"]
    assert service["selector"] == replicas["template"]["metadata"]["labels"]
    pod = objects["Deployment", "sonolock-proxy"]["spec"]["template"]["spec"]
    assert pod["containers"][0]["env"][-1]["value"].startswith(replicas["serviceName"] + ".")
    config = objects["ConfigMap", pod["volumes"][0]["configMap"]["name"]]["data"]["haproxy.cfg"]
    known = set(re.findall(r'"(sonolock-\d+)\.\${DOMAIN}', config))
    assert {f"sonolock-{n}" for n in range(replicas["replicas"])} <= known
