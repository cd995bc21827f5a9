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
    "plain": ("OnePasswordItem", lambda name: {"itemPath": _path(name)}),
    "shaped": ("OnePasswordItem", _shaped),
    "generated": ("StringSecret", _generated),
}


def first_sync(rig, count, sort="plain"):
    """Manifests of one sort, from the first creation until each has its Secret and is Ready."""
    return _first_sync(rig, Arrivals(rig.api, "Secret", _password), count, sort)[0]


def items(rig, count, idle_seconds, burst=0, recheck_seconds=0):
    """Items by title in one vault: the first sync, a rest, and then rotations.

    ophooks syncs each new Secret once more. Those `recheck_seconds` get a CPU figure of their own.
    """
    secrets = Arrivals(rig.api, "Secret", _password)
    figures, ids = _first_sync(rig, secrets, count, "plain")
    rig.wait_until_idle()
    if recheck_seconds:
        figures["recheck cpu"] = idle(rig, recheck_seconds)["idle cpu"]
    figures |= idle(rig, idle_seconds)
    delays, fetches = _rotate(rig, secrets, random.Random(1).sample(list(ids.values()), ROTATIONS))
    figures |= {"rotation": _spread(delays), "rotation fetches": fetches}
    if burst:
        began = time.monotonic()
        with rig.account.lock:
            for item_id in list(ids.values())[:burst]:
                rig.account.edit(item_id, {"password": "burst"})
        figures["burst"] = secrets.wait("burst", burst) - began
    return figures | {"memory": rig.resident_mib(), "failed calls": rig.failed_hook_calls()}


def other_parents(rig, count=6):
    """The time to a Secret on each way in that is not a plain rotation of a OnePasswordItem."""
    secrets = Arrivals(rig.api, "Secret", _password)
    _warm_up(rig, secrets)
    ids = _store(rig, 4 * count)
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
        _ask(rig, name)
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
        "workload": _spread(_rotate(rig, secrets, [ids[name] for name in groups[0]])[0]),
        "filled": _spread(_rotate(rig, secrets, [ids[name] for name in groups[1]])[0]),
        "merged": _spread(_rotate(rig, secrets, [ids[name] for name in groups[3]])[0]),
        "moved": _spread(_delays(rig, secrets, groups[2], move_title)),
    }
    late = [f"late-{number}" for number in range(count)]
    for name in late:
        _ask(rig, name)
    return figures | {"late": _spread(_delays(rig, secrets, late, create))}


def restarts(rig, count):
    """Deployments that each read a Secret of their own, which all rotate at once."""
    secrets = Arrivals(rig.api, "Secret", _password)
    workloads = Arrivals(rig.api, "Deployment", restart_state)
    _warm_up(rig, secrets)
    ids = _store(rig, count)

    def deploy(name):
        _ask(rig, name)
        spec = pods.spec("Deployment", name, reads=pods.env_from(name), replicas=0)
        metadata = {"annotations": {metadata_keys.AUTO_RESTART: "true"}}
        rig.api.create("Deployment", name, metadata=metadata, spec=spec)

    rig.create_all(deploy, ids)
    workloads.wait("has baseline", count)
    rig.wait_until_idle()
    began, cpu = time.monotonic(), rig.cpu_seconds()
    with rig.account.lock:
        for item_id in ids.values():
            rig.account.edit(item_id, {"password": "burst"})
    took = workloads.wait("restarted", count) - began
    spent = {name: now - cpu[name] for name, now in rig.cpu_seconds().items()}
    time.sleep(10)
    # One generation at creation, one for the baseline, and one for each restart.
    extra = sum(one["metadata"]["generation"] - 3 for one in rig.api.list("Deployment"))
    failed = rig.failed_hook_calls()
    return {"restarts": took, "restart cpu": spent, "extra restarts": extra, "failed calls": failed}


def _first_sync(rig, secrets, count, sort):
    """Return the figures, and the items' IDs by name."""
    kind, spec = SORTS[sort]
    _warm_up(rig, secrets)
    parents = Arrivals(rig.api, kind, _ready_state)
    ids = _store(rig, count)
    rig.connect.requests.clear()
    syncs, cpu = rig.syncs(), rig.cpu_seconds()
    began = time.monotonic()
    rig.create_all(lambda name: rig.api.create(kind, name, spec=spec(name)), ids)
    figures = {
        "first sync": secrets.wait("first", count) - began,
        "first requests": rig.connect.count() / count,
        "all ready": parents.wait("ready", count) - began,
    }
    if syncs is not None:
        spent = rig.cpu_seconds()["replica"] - cpu["replica"]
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


def _rotate(rig, secrets, item_ids):
    before = rig.connect.count("item")
    delays = _delays(
        rig, secrets, item_ids, lambda one, password: rig.account.edit(one, {"password": password})
    )
    return delays, (rig.connect.count("item") - before) / len(item_ids)


def _delays(rig, secrets, subjects, change):
    """Change one subject at a time, with pauses that spread the changes over a polling period."""
    delays = []
    for index, subject in enumerate(subjects):
        time.sleep(rig.period * (index + 0.5) / len(subjects))
        began = time.monotonic()
        change(subject, f"new-{subject}")
        delays.append(secrets.wait(f"new-{subject}", 1) - began)
    return delays


def _spread(delays):
    return statistics.median(delays), max(delays)


def _warm_up(rig, secrets):
    """Leave the controller's own start out of the figures."""
    rig.account.add_item(rig.vault, "warm-up", {"password": "warm"})
    _ask(rig, "warm-up")
    secrets.wait("warm", 1)
    time.sleep(3)


def _store(rig, count):
    values = {"username": "app", "password": "first", "url": "postgres://db.example.com/app"}
    names = (f"item-{number}" for number in range(count))
    return {name: rig.account.add_item(rig.vault, name, values) for name in names}


def _path(name):
    return f"vaults/Bench/items/{name}"


def _ask(rig, name):
    rig.api.create("OnePasswordItem", name, spec={"itemPath": _path(name)})


def _password(secret):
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
