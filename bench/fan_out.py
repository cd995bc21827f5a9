"""One ClusterOnePasswordItem for many namespaces: its first sync, a rotation, a new namespace."""

import time

from bench import scenarios
from bench.rig import Arrivals

KIND = "ClusterOnePasswordItem"
LABELS = {"fan-out": "true"}
ROTATIONS, NEW_NAMESPACES = 5, 5
IDLE_SECONDS = 10


def measure(rig, count):
    api, item = rig.plane.api, rig.account.add_item(rig.vault, "Shared", {"password": "first"})

    def add(name):
        api.create("Namespace", name, metadata={"labels": LABELS})

    rig.create_all(add, [f"team-{number}" for number in range(count)])
    secrets = Arrivals(api, "Secret", scenarios.password, named_by="namespace")
    statuses = Arrivals(api, KIND, lambda found: found.get("status", {}).get("ready"))
    versions = Arrivals(api, "OnePasswordItem", _item_version, named_by="namespace")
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
    fetches, cpu = rig.connect.count("item"), rig.cpu_seconds()
    to_all, meanwhile, reported = [], [], []
    for version in range(2, 2 + ROTATIONS):
        value, other_value = f"shared-{version}", f"other-{version}"
        time.sleep(rig.period * version / ROTATIONS)  # Each at another moment of the period.
        began = time.monotonic()
        rig.account.edit(item, {"password": value})
        secrets.wait(value, 1)
        edited = time.monotonic()
        rig.account.edit(other, {"password": other_value})
        meanwhile.append(secrets.wait(other_value, 1) - edited)
        to_all.append(secrets.wait(value, count) - began)
        reported.append(versions.wait(version, count + 1) - began)
        rig.wait_until_idle()
    figures |= {
        "rotation to all": scenarios.spread(to_all),
        "rotation reported": scenarios.spread(reported),
        "other rotation": max(meanwhile),
        "rotation fetches": (rig.connect.count("item") - fetches) / ROTATIONS - 1,
        "restart cpu": {name: spent / ROTATIONS for name, spent in rig.cpu_seconds(cpu).items()},
    }

    delays = []
    for number in range(count, count + NEW_NAMESPACES):
        began = time.monotonic()
        add(f"team-{number}")
        delays.append(secrets.wait(value, number + 1) - began)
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


def _item_version(item):
    return item.get("status", {}).get("itemVersion")
