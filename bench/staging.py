"""Deployments in ten namespaces that all read one item, and whose pods start at once."""

import time

from bench import scenarios
from bench.rig import NAMESPACE, Arrivals
from ophooks.base import metadata_keys
from tests.support import kubelet, pods
from tests.support.waiting import eventually

NAMESPACES = 10
# Long enough for a second workload to try, and for any other to follow by mistake.
WATCH_SECONDS = 60


def measure(rig, count):
    everywhere = rig.api.within("")
    workloads = Arrivals(everywhere, "Deployment", scenarios.restart_state)
    item_id = rig.account.add_item(rig.vault, "shared", {"password": "first"})
    teams = [rig.api.within(f"{NAMESPACE}-{number}") for number in range(NAMESPACES)]
    for api in teams:
        everywhere.create("Namespace", api.namespace)
        api.create("OnePasswordItem", "shared", spec={"itemPath": "vaults/Bench/items/shared"})
    eventually(lambda: all(api.get("Secret", "shared") for api in teams))

    def deploy(number):
        name, reads = f"web-{number}", kubelet.probed(pods.env_from("shared"))
        metadata = {"annotations": {metadata_keys.AUTO_RESTART: "true"}}
        spec = pods.spec("Deployment", name, reads=reads, replicas=1)
        teams[number % NAMESPACES].create("Deployment", name, metadata=metadata, spec=spec)

    def started_with(password):
        return [values["password"] for values in list(node.variables.values())].count(password)

    with kubelet.Kubelet(rig.api, NAMESPACE, lambda values: values["password"] != "typo") as node:
        rig.create_all(deploy, range(count))
        workloads.wait("has baseline", count)
        eventually(lambda: started_with("first") == count, timeout=900)
        rig.wait_until_idle()
        began, cpu = time.monotonic(), rig.cpu_seconds()
        rig.account.edit(item_id, {"password": "second"})
        took = workloads.wait("restarted", count) - began
        spent = rig.cpu_seconds(since=cpu)
        time.sleep(20)
        extra = sum(len(api.list("ReplicaSet")) for api in teams) - 2 * count
        rig.account.edit(item_id, {"password": "typo"})
        time.sleep(WATCH_SECONDS)
        return {
            "first restart": min(workloads.seen["restarted"].values()) - began,
            "restarts": took,
            "restart cpu": spent,
            "extra restarts": extra,
            "bad restarts": started_with("typo"),
            "failed calls": rig.failed_hook_calls(),
        }
