"""One ClusterOnePasswordItem for many namespaces: its first sync, a rotation, a new namespace."""

import time

from bench import scenarios
from bench.rig import Arrivals

KIND = "ClusterOnePasswordItem"
LABELS = {"fan-out": "true"}
NEW_NAMESPACES = 5
IDLE_SECONDS = 10


def measure(rig, count):
    api, item = rig.plane.api, rig.account.add_item(rig.vault, "Shared", {"password": "first"})

    def add(name):
        api.create("Namespace", name, metadata={"labels": LABELS})

    rig.create_all(add, [f"team-{number}" for number in range(count)])
    secrets = Arrivals(api, "Secret", scenarios.password, named_by="namespace")
    statuses = Arrivals(api, KIND, lambda found: found.get("status", {}).get("ready"))
    template = {"spec": {"itemPath": "vaults/Bench/items/Shared"}}
    spec = {"namespaceSelector": {"matchLabels": LABELS}, "template": template}
    began = time.monotonic()
    api.create(KIND, "shared", spec=spec)
    figures = {
        "first sync": secrets.wait("first", count) - began,
        "all ready": statuses.wait(count, 1) - began,
    }
    rig.wait_until_idle()
    figures["first fetches"] = rig.connect.count("item")

    other = rig.account.add_item(rig.vault, "other", {"password": "alone"})
    scenarios.ask(rig, "other")
    secrets.wait("alone", 1)
    fetches = rig.connect.count("item")
    cpu, began = rig.cpu_seconds(), time.monotonic()
    rig.account.edit(item, {"password": "second"})
    secrets.wait("second", 1)
    edited = time.monotonic()
    rig.account.edit(other, {"password": "meanwhile"})
    figures["other rotation"] = secrets.wait("meanwhile", 1) - edited
    figures["rotation to all"] = secrets.wait("second", count) - began
    rig.wait_until_idle()
    figures["rotation fetches"] = rig.connect.count("item") - fetches - 1
    figures["restart cpu"] = rig.cpu_seconds(since=cpu)

    delays = []
    for number in range(count, count + NEW_NAMESPACES):
        began = time.monotonic()
        add(f"team-{number}")
        delays.append(secrets.wait("second", number + 1) - began)
        rig.wait_until_idle()
    writes = len(rig.plane.writes())
    time.sleep(IDLE_SECONDS)
    return figures | {
        "new namespace": scenarios.spread(delays),
        "idle seconds": IDLE_SECONDS,
        "idle writes": len(rig.plane.writes()) - writes,
        "memory": rig.resident_mib(),
        "failed calls": rig.failed_hook_calls(),
    }
