"""The time of each command that reads a cluster, where each item has a Secret and a reader."""

import subprocess
import sys
import time

from bench import scenarios
from bench.rig import Arrivals
from tests.support import files


def measure(rig, count):
    _, ids = scenarios.fill(rig, Arrivals(rig.api, "Secret", scenarios.password), count)
    workloads = Arrivals(rig.api, "Deployment", scenarios.restart_state)
    rig.create_all(lambda name: scenarios.deploy(rig, name), ids)
    workloads.wait("has baseline", count)
    rig.wait_until_idle()
    last = list(ids)[-1]
    return {
        "doctor": _seconds(rig, '"findings"', "doctor", "--output=json"),
        "uses item": _seconds(rig, last, "uses", f"op://Bench/{last}"),
        "uses vault": _seconds(rig, last, "uses", "op://Bench"),
    }


def _seconds(rig, expected, *arguments):
    env = {"KUBECONFIG": rig.plane.kubeconfig("admin"), "PYTHONPATH": files.ROOT / "hooks"}
    began = time.monotonic()
    command = [sys.executable, "-m", "ophooks", *arguments]
    result = subprocess.run(command, env=env, capture_output=True, text=True)
    assert expected in result.stdout, result.stderr
    return time.monotonic() - began
