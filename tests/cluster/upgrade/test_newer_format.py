"""After going back from a later release, what that release wrote is left alone."""

import json

import pytest

from ophooks.base import metadata_keys
from tests.cluster.rollouts import Rollouts
from tests.cluster.tenant import ITEM
from tests.support import pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")

NEWER = {"version": 99, "fromTheFuture": {"kept": True}}
WARNING = ("Warning", "NewerFormat")


def add_fields(tenant, kind, name, key, fields):
    """Change a stored annotation as a later release would, and return its text."""
    stored = json.loads(tenant.api.get(kind, name)["metadata"]["annotations"][key])
    text = json.dumps(stored | fields)
    tenant.api.patch(kind, name, manager="ophooks", metadata={"annotations": {key: text}})
    return text


def is_warned(tenant, name):
    return WARNING in [event[:2] for event in tenant.events(name)]


def test_a_secret_with_a_newer_record_is_left_alone(tenant):
    item_id = tenant.store("db", {"key": "1", "old": "1"})
    for name in ("item", "control"):
        tenant.ask(name, "db")
    template = f"{{{{ password }}}}@{{{{ op://{tenant.namespace}/db/key }}}}"
    spec = {"fields": [{"fieldName": "password"}], "templates": {"url": template}}
    tenant.api.create("StringSecret", "generated", spec=spec)
    tenant.run("Deployment", "workload", tenant.asking("db", "workload"), replicas=0)
    tenant.api.create("Secret", "filled", metadata={"annotations": tenant.asking("db", "")})
    for name in ("item", "workload", "filled"):
        tenant.holds(name, {"key": "1", "old": "1"})
    tenant.status("generated", "True", "Synced", "StringSecret")
    keys = dict.fromkeys(("item", "generated", "workload"), metadata_keys.RECORD)
    keys["filled"] = metadata_keys.FILLED
    for name in keys:
        tenant.api.patch("Secret", name, manager="argocd", data=encode({"theirs": "x"}))
    tenant.settled()

    def essence(name):
        secret = tenant.secret(name)
        metadata = secret["metadata"]
        record = metadata["annotations"][keys[name]]
        return metadata["uid"], metadata.get("ownerReferences"), data(secret), record

    def reason(kind, name):
        conditions = tenant.api.get(kind, name)["status"]["conditions"]
        return next(entry["reason"] for entry in conditions if entry["type"] == "Synced")

    before = {name: essence(name)[:3] for name in keys}
    assert all(values["theirs"] == "x" for _, _, values in before.values())
    for name, key in keys.items():
        before[name] += (add_fields(tenant, "Secret", name, key, NEWER),)
    eventually(lambda: reason(ITEM, "item") == reason("StringSecret", "generated") == "NewerFormat")
    eventually(lambda: is_warned(tenant, "workload") and is_warned(tenant, "filled"))

    tenant.account.edit(item_id, {"key": "2", "old": None})
    tenant.api.patch("StringSecret", "generated", spec={"revision": "2"})
    tenant.holds("control", {"key": "2"})
    for name in keys:
        tenant.resynced(name)
    writes = tenant.settled()
    for name in keys:
        tenant.resynced(name)
    assert tenant.writes() == writes
    assert {name: essence(name) for name in keys} == before
    assert reason(ITEM, "item") == reason("StringSecret", "generated") == "NewerFormat"


def test_a_workload_with_a_newer_baseline_is_not_restarted(tenant):
    rollouts = Rollouts(tenant)
    item_id = tenant.synced("db", {"key": "1"})
    for name in ("newer", "control"):
        rollouts.run(name, pods.env_from("db"))
    baseline = add_fields(tenant, "Deployment", "newer", metadata_keys.BASELINE, NEWER)
    eventually(lambda: is_warned(tenant, "newer"))
    first = len(tenant.settled())

    tenant.account.edit(item_id, {"key": "2"})
    tenant.holds("db", {"key": "2"})
    rollouts.stay(control=1)
    assert rollouts.get("newer")["metadata"]["annotations"][metadata_keys.BASELINE] == baseline
    assert [write for write in tenant.writes()[first:] if write[2].endswith("/newer")] == []


def test_unknown_fields_of_this_version_outlive_a_rotation(tenant):
    rollouts, unknown = Rollouts(tenant), {"fromTheFuture": {"kept": True}}
    item_id = tenant.synced("db", {"key": "1"})
    rollouts.run("web", pods.env_from("db"))
    places = [("Secret", "db", metadata_keys.RECORD), ("Deployment", "web", metadata_keys.BASELINE)]
    tenant.settled()
    for place in places:
        add_fields(tenant, *place, unknown)

    tenant.account.edit(item_id, {"key": "2"})
    tenant.holds("db", {"key": "2"})
    rollouts.reach(web=1)
    for kind, name, key in places:
        stored = json.loads(tenant.api.get(kind, name)["metadata"]["annotations"][key])
        assert (stored["version"], stored["fromTheFuture"]) == (2, unknown["fromTheFuture"])
