"""Deployments with Reloader's `auto`, each of which reads three ConfigMaps of its own."""

import random
import statistics
import time

from bench import scenarios
from bench.rig import Arrivals
from tests.support import pods, reloader
from tests.support.waiting import eventually

FOLDER = "tests/cluster/with_reloader"
CONFIG_MAP_BYTES = 2000
CHANGES = 12


def measure(rig, count, idle_seconds):
    is_ours = rig.syncs() is not None
    state = scenarios.restart_state if is_ours else _state_under_reloader
    workloads = Arrivals(rig.api, "Deployment", state)
    names = [f"web-{number}" for number in range(count)]

    def deploy(name):
        maps = [f"{name}-{part}" for part in "abc"]
        for one in maps:
            rig.api.create("ConfigMap", one, data={"file": "x" * CONFIG_MAP_BYTES})
        reads = reloader.of_kind("ConfigMap", pods.env_from(*maps))
        # With a pod, so that each restart pays for listing the ReplicaSets and pods.
        spec = pods.spec("Deployment", name, reads=reads, replicas=1)
        rig.api.create("Deployment", name, metadata={"annotations": reloader.AUTO}, spec=spec)

    rig.create_all(deploy, names)
    if is_ours:
        workloads.wait("has baseline", count)
    eventually(lambda: len(rig.api.list("ReplicaSet")) >= count, timeout=900)
    rig.wait_until_idle()
    if is_ours:
        eventually(lambda: _has_empty_queue(rig), timeout=900)
    idle = scenarios.idle(rig, idle_seconds)

    changed, rng = {}, random.Random(0)
    for name in rng.sample(names, CHANGES):
        time.sleep(1 + rng.random())
        changed[name] = time.monotonic()
        rig.api.patch("ConfigMap", f"{name}-a", data={"file": "changed"})
    workloads.wait("restarted", CHANGES)
    delays = [workloads.seen["restarted"][name] - at for name, at in changed.items()]
    memory = rig.resident_mib()
    time.sleep(10)
    return {key: idle[key] for key in ("idle seconds", "idle writes", "idle cpu")} | {
        "change to restart": (statistics.median(delays), max(delays)),
        "extra restarts": len(rig.api.list("ReplicaSet")) - count - CHANGES,
        "memory": memory,
        "failed calls": rig.failed_hook_calls(),
    }


def _has_empty_queue(rig):
    """Whether only the watch calls. Syncs that write nothing go on after the last baseline."""
    before = rig.syncs()
    time.sleep(2)
    return rig.syncs() - before <= 2


def _state_under_reloader(workload):
    return "restarted" if "STAKATER_" in str(workload.get("spec")) else ""
