"""The time of each command that reads a cluster, where each item has a Secret and a reader."""

import time

from bench import commands, scenarios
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
    commands.cpu_seconds(expected, *arguments, env=env)
    return time.monotonic() - began
