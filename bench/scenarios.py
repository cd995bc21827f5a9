"""What is measured. Each scenario returns its figures by name."""

import base64
import random
import statistics
import time

from bench.rig import Arrivals
from ophooks.base import metadata_keys
from tests.support import pods

ROTATIONS = 12


def _shaped(name):
    url = "postgres://{{ username | urlencode }}:{{ password | urlencode }}@db.example.com/app"
    data = {"user": "{{ username }}", "password": "{{ password }}", "url": url}
    return {"itemPath": _path(name), "data": data}


def _generated(_name):
    return {"data": {"password": "first"}, "fields": [{"fieldName": "token", "length": "32"}]}


# The kind, and a function that returns the spec for a name.
SORTS = {
    "shaped": ("OnePasswordItem", _shaped),
    "generated": ("StringSecret", _generated),
}


def first_sync(rig, count, sort="plain"):
    """Manifests of one sort, from the first creation until each has its Secret and is Ready."""
    return fill(rig, Arrivals(rig.api, "Secret", password), count, sort)[0]


def items(rig, count, idle_seconds, burst=0, recheck_seconds=0):
    """Items by title in one vault: the first sync, a rest, and then rotations.

    ophooks syncs each new Secret once more. Those `recheck_seconds` get a CPU figure of their own.
    """
    secrets = Arrivals(rig.api, "Secret", password)
    figures, ids = fill(rig, secrets, count, "plain")
    rig.wait_until_idle()
    if recheck_seconds:
        figures["recheck cpu"] = idle(rig, recheck_seconds)["idle cpu"]
    figures |= idle(rig, idle_seconds)
    waits, fetches = rotate(rig, secrets, random.Random(1).sample(list(ids.values()), ROTATIONS))
    figures |= {"rotation": spread(waits), "rotation fetches": fetches}
    if burst:
        began = time.monotonic()
        with rig.account.lock:
            for item_id in list(ids.values())[:burst]:
                rig.account.edit(item_id, {"password": "burst"})
        figures["burst"] = secrets.wait("burst", burst) - began
    return figures | {"memory": rig.resident_mib(), "failed calls": rig.failed_hook_calls()}


def other_parents(rig, count=6):
    """The time to a Secret on each way in that is not a plain rotation of a OnePasswordItem."""
    secrets = Arrivals(rig.api, "Secret", password)
    warm_up(rig, secrets)
    ids = store(rig, 4 * count)
    groups = [list(ids)[start::4] for start in range(4)]
    for name in groups[0]:
        annotations = {metadata_keys.ITEM_PATH: _path(name), metadata_keys.ITEM_NAME: name}
        spec = pods.spec("Deployment", name, replicas=0)
        rig.api.create("Deployment", name, metadata={"annotations": annotations}, spec=spec)
    for name in groups[1]:
        rig.api.create(
            "Secret", name, metadata={"annotations": {metadata_keys.ITEM_PATH: _path(name)}}
        )
    for name in groups[2]:
        ask(rig, name)
    for name in groups[3]:
        rig.api.create(
            "Secret", name, metadata={"annotations": {metadata_keys.ALLOW_MERGE: "true"}}
        )
        spec = {"itemPath": _path(name), "secret": {"mode": "Merge"}}
        rig.api.create("OnePasswordItem", name, spec=spec)
    secrets.wait("first", 4 * count)
    rig.wait_until_idle()

    def move_title(name, password):
        with rig.account.lock:
            rig.account.edit(ids[name], title="retired")
            rig.account.add_item(rig.vault, name, {"password": password})

    def create(name, password):
        rig.account.add_item(rig.vault, name, {"password": password})

    figures = {
        "workload": spread(rotate(rig, secrets, [ids[name] for name in groups[0]])[0]),
        "filled": spread(rotate(rig, secrets, [ids[name] for name in groups[1]])[0]),
        "merged": spread(rotate(rig, secrets, [ids[name] for name in groups[3]])[0]),
        "moved": spread(delays(rig, secrets, groups[2], move_title)),
    }
    late = [f"late-{number}" for number in range(count)]
    for name in late:
        ask(rig, name)
    return figures | {"late": spread(delays(rig, secrets, late, create))}


def restarts(rig, count):
    """Deployments that each read a Secret of their own. A few rotate alone, then all at once."""
    secrets = Arrivals(rig.api, "Secret", password)
    workloads = Arrivals(rig.api, "Deployment", restart_state)
    warm_up(rig, secrets)
    ids = store(rig, count)

    rig.create_all(lambda name: (ask(rig, name), deploy(rig, name)), ids)
    workloads.wait("has baseline", count)
    rig.wait_until_idle()
    alone = []
    for index, name in enumerate(list(ids)[:6]):
        time.sleep(rig.period * index / 6)
        began = time.monotonic()
        rig.account.edit(ids.pop(name), {"password": "alone"})
        alone.append(workloads.wait("restarted", index + 1) - began)
    began, cpu = time.monotonic(), rig.cpu_seconds()
    with rig.account.lock:
        for item_id in ids.values():
            rig.account.edit(item_id, {"password": "burst"})
    took = workloads.wait("restarted", count) - began
    spent = rig.cpu_seconds(since=cpu)
    time.sleep(10)
    return {
        "edit to restart": spread(alone),
        "restarts": took,
        "restart cpu": spent,
        "extra restarts": extra_restarts(rig),
        "failed calls": rig.failed_hook_calls(),
    }


def deploy(rig, name):
    spec = pods.spec("Deployment", name, reads=pods.env_from(name), replicas=0)
    metadata = {"annotations": {metadata_keys.AUTO_RESTART: "true"}}
    rig.api.create("Deployment", name, metadata=metadata, spec=spec)


def extra_restarts(rig):
    """A Deployment has one generation at creation, one for the baseline, and one for a restart."""
    return sum(one["metadata"]["generation"] - 3 for one in rig.api.list("Deployment"))


def fill(rig, secrets, count, sort="plain"):
    """Ask for items, and wait until all are Ready. Return the figures, and the IDs by name."""
    kind, spec = SORTS.get(sort, (rig.peer.kind, rig.peer.spec))
    warm_up(rig, secrets)
    parents = Arrivals(rig.api, kind, _ready_state)
    ids = store(rig, count)
    rig.connect.requests.clear()
    syncs, cpu = rig.syncs(), rig.cpu_seconds()
    began = time.monotonic()
    rig.create_all(lambda name: rig.api.create(kind, name, spec=spec(name)), ids)
    figures = {
        "first sync": secrets.wait("first", count) - began,
        "first requests": rig.connect.count() / count,
        "all ready": parents.wait("ready", count) - began,
    }
    spent = figures["first cpu"] = next(iter(rig.cpu_seconds(since=cpu).values()))
    if syncs is not None:
        figures["sync cpu"] = 1000 * spent / (rig.syncs() - syncs)
    return figures, ids


def idle(rig, seconds):
    rig.connect.requests.clear()
    cpu, writes = rig.cpu_seconds(), len(rig.plane.writes())
    time.sleep(seconds)
    return {
        "idle seconds": seconds,
        "idle requests": rig.connect.count() * 60 / seconds,
        "idle cpu": (sum(rig.cpu_seconds().values()) - sum(cpu.values())) * 100 / seconds,
        "idle writes": len(rig.plane.writes()) - writes,
    }


def rotate(rig, secrets, item_ids):
    before = rig.connect.count("item")
    waits = delays(
        rig, secrets, item_ids, lambda one, password: rig.account.edit(one, {"password": password})
    )
    return waits, (rig.connect.count("item") - before) / len(item_ids)


def delays(rig, secrets, subjects, change):
    """Change one subject at a time, with pauses that spread the changes over a polling period."""
    waits = []
    for index, subject in enumerate(subjects):
        time.sleep(rig.period * (index + 0.5) / len(subjects))
        began = time.monotonic()
        change(subject, f"new-{subject}")
        waits.append(secrets.wait(f"new-{subject}", 1) - began)
    return waits


def spread(waits):
    return statistics.median(waits), max(waits)


def warm_up(rig, secrets):
    """Leave the controller's own start out of the figures."""
    rig.account.add_item(rig.vault, "warm-up", {"password": "warm"})
    ask(rig, "warm-up")
    secrets.wait("warm", 1)
    time.sleep(3)


def store(rig, count):
    values = {"username": "app", "password": "first", "url": "postgres://db.example.com/app"}
    names = (f"item-{number}" for number in range(count))
    return {name: rig.account.add_item(rig.vault, name, values) for name in names}


def _path(name):
    return f"vaults/Bench/items/{name}"


def ask(rig, name):
    rig.api.create(rig.peer.kind, name, spec=rig.peer.spec(name))


def password(secret):
    return base64.b64decode(secret.get("data", {}).get("password", "")).decode()


def _ready_state(parent):
    conditions = parent.get("status", {}).get("conditions") or []
    is_ready = any((one["type"], one["status"]) == ("Ready", "True") for one in conditions)
    return "ready" if is_ready and parent["metadata"]["name"] != "warm-up" else ""


def restart_state(workload):
    template = workload.get("spec", {}).get("template", {})
    if metadata_keys.LAST_RESTARTED in template.get("metadata", {}).get("annotations", {}):
        return "restarted"
    return (
        "has baseline"
        if metadata_keys.BASELINE in workload["metadata"].get("annotations", {})
        else ""
    )
