"""One of every feature, and what must hold for them under any deployment tool."""

from ophooks.base.metadata_keys import (
    ALLOW_MERGE,
    AUTO_RESTART,
    AUTOGENERATE,
    ITEM_NAME,
    ITEM_PATH,
    PUSH_TO,
)
from tests.e2e.cluster import eventually
from tests.e2e.gitops.manifests import deployment, generator, item, manifest, marker
from tests.support.api import data

WORKLOADS = ("restarted", "annotated", "reloaded")
ROTATED = ("whole", "template", "kept", "fanned-out", "filled", "target", "of-workload")
GENERATED = ("generated", "login", "ssh", "stored", "mittwald")


def secrets(tenant):
    """Return the UID and the data of each Secret, except Helm's own."""
    listed = (secret for secret in tenant.api.list("Secret") if "helm.sh" not in secret["type"])
    return {
        secret["metadata"]["name"]: (secret["metadata"]["uid"], data(secret)) for secret in listed
    }


def value(tenant, name, key):
    return data(tenant.api.get("Secret", name) or {}).get(key)


def events(tenant, *reasons):
    return [event for event in tenant.api.list("Event") if event["reason"] in reasons]


def applied_marker(tenant):
    return (tenant.api.get("ConfigMap", "marker") or {}).get("data", {}).get("text")


def check_every_feature(tenant, tool):
    """Deploy, rotate and commit again. The tool must never see a diff, or cost a value or a pod."""
    path = tenant.add_item("Postgres", username="shop", password="first")
    tool.deploy([*_manifests(tenant, path, suspend=False), marker("1")])
    _wait_for(tenant, "first")
    objects = _manifests(tenant, path, suspend=True)
    tool.deploy([*objects, marker("1"), manifest("ConfigMap", "pruned")])
    tool.check_in_sync()
    corrections, before = tool.corrections(), secrets(tenant)
    assert all(before[name][1] for name in GENERATED)
    assert before["target"][1].keys() == {"own", "password", "generated"}

    tenant.edit_item("Postgres", password="second")
    _wait_for(tenant, "second")
    tool.check_in_sync()
    assert tool.corrections() == corrections
    rotated = secrets(tenant)
    assert {name for name in before if rotated[name] != before[name]} == set(ROTATED)

    tool.deploy([*objects, marker("2")])
    eventually(lambda: not tenant.api.get("ConfigMap", "pruned"))
    tool.check_in_sync()

    # Real drift is corrected, and counted. So the count above could have shown one.
    corrections = tool.corrections()
    tenant.api.patch("ConfigMap", "marker", data={"text": "by hand"})
    tool.refresh()
    eventually(lambda: applied_marker(tenant) == "2" and tool.corrections() != corrections)
    assert secrets(tenant) == rotated
    assert len(tenant.api.list("ReplicaSet")) == 2 * len(WORKLOADS)


def _manifests(tenant, path, suspend):
    vault, merged = f"vaults/{tenant.name}/items", {"name": "target", "mode": "Merge"}
    password = {"password": "{{ password }}"}
    fan_out = {
        "namespaces": [tenant.name],
        "template": {"spec": {"itemPath": path, "secret": {"name": "fanned-out"}}},
    }
    pushing = {PUSH_TO: f"{vault}/Pushed"}
    asking = {ITEM_PATH: path, ITEM_NAME: "of-workload", AUTO_RESTART: "true"}
    return [
        item("whole", path),
        item("template", path, data=password | {"url": "db://{{ username }}:{{ password }}@db"}),
        item("kept", path, secret={"onDelete": "Keep"}),
        item("suspended", path, suspend=suspend),
        item("once", path, updates="Once"),
        item("merging", path, data=password, secret=merged),
        manifest("ClusterOnePasswordItem", tenant.name, spec=fan_out),
        generator("generated"),
        generator("merging", secret=merged),
        generator("stored", store={"itemPath": f"{vault}/Stored"}),
        manifest("BasicAuth", "login", spec={"username": "shop"}),
        manifest("SSHKeyPair", "ssh", spec={"algorithm": "ed25519"}),
        manifest("Secret", "filled", {ITEM_PATH: path}),
        manifest("Secret", "mittwald", {AUTOGENERATE: "generated"}),
        manifest("Secret", "target", {ALLOW_MERGE: "true"}, stringData={"own": "x"}),
        manifest("Secret", "pushing", pushing, stringData={"token": "from Git"}),
        deployment(tenant, "restarted", {AUTO_RESTART: "true"}, "whole", "generated"),
        deployment(tenant, "annotated", asking, "of-workload"),
        deployment(tenant, "reloaded", {"reloader.stakater.com/auto": "true"}, "template"),
    ]


def _wait_for(tenant, password):
    def in_1password():
        items = [
            it for it in tenant.connect.served_items().values() if it["vault"]["id"] == tenant.vault
        ]
        return {field.get("value") for it in items for field in it["fields"]}

    eventually(lambda: {value(tenant, name, "password") for name in ROTATED} == {password})
    stored = eventually(lambda: value(tenant, "stored", "generated"))
    eventually(lambda: in_1password() >= {"from Git", stored})
    for name in WORKLOADS:
        eventually(lambda name=name: tenant.variable(name, "password") == [password])
