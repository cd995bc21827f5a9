"""The doctor measures a real cluster's Secrets against the shipped limit of Metacontroller."""

import json
import re

import yaml

from ophooks.commands.doctor import gather, report
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient
from tests.support import files, pods
from tests.support.api import encode
from tests.support.canary import CANARY, leaks
from tests.support.control_plane import ControlPlane


def memory_finding(plane, namespace=""):
    client = ApiClient(credentials.for_service(plane.kubeconfig("admin")), gather.TIMEOUT_SECONDS)
    facts = gather.Reader(client, namespace).read()
    assert re.match(r"v1\.\d+", facts.version)
    assert not leaks(json.dumps([one.raw for kind in facts.objects.values() for one in kind]))
    result = report.Report(facts, "test")
    assert not leaks(result.as_json())
    return next((one for one in result.findings["metacontroller"] if "memory" in one.code), None)


def test_the_doctor_adds_up_every_page_of_secrets_and_keeps_no_value(tmp_path):
    values = yaml.safe_load((files.ROOT / "metacontroller/helm-values.yaml").read_text())
    container = pods.container("metacontroller", env=values["env"], resources=values["resources"])
    plane = ControlPlane(tmp_path)
    try:
        plane.start()
        api = plane.api.within("default")
        spec = pods.spec("StatefulSet", "engine", reads={"containers": [container]}, replicas=0)
        api.create("StatefulSet", "engine", spec=spec)
        data = encode({"release": CANARY.ljust(75 * 1024)})  # 100 KiB in base64.
        for number in range(62):
            api.create("Secret", f"release-{number}", type="helm.sh/release.v1", data=data)

        enough = memory_finding(plane)
        assert enough.code == "metacontroller-memory"
        assert "up to 125 MiB to start, for 6 MiB of Secrets" in enough.message
        assert "Its limit is 1024 MiB." in enough.message
        assert memory_finding(plane, "default") is None

        container["resources"] = {"limits": {"memory": "120Mi"}}
        api.patch("StatefulSet", "engine", spec={"template": {"spec": {"containers": [container]}}})
        assert memory_finding(plane).code == "metacontroller-memory-low"
    finally:
        plane.stop()
