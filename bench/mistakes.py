"""What one tenant's mistake costs, and what it costs the others."""

import time

from bench import scenarios
from bench.rig import NAMESPACE, Arrivals
from tests.support.api import data
from tests.support.waiting import eventually

FAILING_ITEMS, FILE_BYTES = 40, 900_000
LARGE_KEYS = 50
IDLE_SECONDS = 30


def failing_items(rig):
    """Items with a large file each, whose Secrets lack the keys that their type needs."""
    items = Arrivals(rig.api, "OnePasswordItem", _reason)
    for name in (f"item-{number}" for number in range(FAILING_ITEMS)):
        rig.account.add_item(rig.vault, name, attach={"file": b"x" * FILE_BYTES})
        spec = {"itemPath": f"vaults/Bench/items/{name}", "type": "kubernetes.io/tls"}
        rig.api.create("OnePasswordItem", name, spec=spec)
    items.wait("MissingKey", FAILING_ITEMS)
    time.sleep(10)
    before = rig.connect.count("file")
    time.sleep(IDLE_SECONDS)
    later = rig.connect.count("file") - before
    return {"first downloads": before / FAILING_ITEMS, "later downloads": later}


def large_keys(rig):
    """One namespace asks for many 8192-bit keys, and then another for a key of the default size."""
    rig.plane.api.create("Namespace", "other")
    other = rig.plane.api.within("other")
    other.create("SSHKeyPair", "warm-up", spec={"algorithm": "ed25519"})
    eventually(lambda: other.get("Secret", "warm-up"))
    for number in range(LARGE_KEYS):
        rig.api.create("SSHKeyPair", f"large-{number}", spec={"length": "8192"})
    waits = []
    for name in (f"key-{number}" for number in range(5)):
        began = time.monotonic()
        other.create("SSHKeyPair", name, spec={})
        eventually(lambda name=name: other.get("Secret", name))
        waits.append(time.monotonic() - began)
    return {"other key": (sorted(waits)[2], max(waits))}


def deleted_namespace(rig, count):
    """A namespace of many items is deleted, its Secrets first, while another's item rotates."""
    rig.plane.api.create("Namespace", "other")
    other, item_id = (
        rig.plane.api.within("other"),
        rig.account.add_item(rig.vault, "other", {"key": "1"}),
    )
    other.create("OnePasswordItem", "other", spec={"itemPath": "vaults/Bench/items/other"})
    scenarios.first_sync(rig, count)
    rig.wait_until_idle()
    before, began = len(rig.plane.writes(NAMESPACE)), time.monotonic()
    rig.plane.api.delete("Namespace", NAMESPACE)
    rig.api.delete("Secret")
    edited = time.monotonic()
    rig.account.edit(item_id, {"key": "2"})
    eventually(lambda: data(other.get("Secret", "other")) == {"key": "2"}, timeout=900)
    rotation = time.monotonic() - edited
    eventually(lambda: rig.plane.api.get("Namespace", NAMESPACE) is None, timeout=900)
    creates = [path for _, _, path in rig.plane.writes(NAMESPACE)[before:] if "/secrets" in path]
    return {
        "namespace gone": time.monotonic() - began,
        "refused creates": len(creates),
        "other rotation": rotation,
    }


def _reason(item):
    conditions = item.get("status", {}).get("conditions") or []
    return next((one["reason"] for one in conditions if one["type"] == "Synced"), None)
