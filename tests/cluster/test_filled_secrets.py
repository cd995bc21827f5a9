"""A plain Secret with an item path is filled, and stays its author's."""

import json

import pytest

from ophooks.base import metadata_keys
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.cluster.test_ownership import owner
from tests.support.api import data, encode
from tests.support.waiting import eventually


@dynamic_only
def test_it_is_filled_and_kept_current_and_its_other_keys_stay(tenant):
    item_id = tenant.store("db", {"key": "1", "old": "x"})
    metadata = {"annotations": tenant.asking("db", "ignored")}
    tenant.api.create("Secret", "app", metadata=metadata, data=encode({"own": "mine"}))
    tenant.holds("app", {"own": "mine", "key": "1", "old": "x"})
    tenant.account.edit(item_id, {"key": "2", "old": None})
    tenant.holds("app", {"own": "mine", "key": "2"})
    tenant.api.patch("Secret", "app", data=encode({"key": "edited"}))
    secret = tenant.holds("app", {"own": "mine", "key": "2"})
    assert secret["metadata"]["annotations"][metadata_keys.ITEM_PATH] == tenant.path("db")
    assert "ownerReferences" not in secret["metadata"]
    assert tenant.secret("ignored") is None

    writes = tenant.settled()
    tenant.resynced("app")
    assert tenant.writes() == writes

    tenant.annotate("Secret", "app", {metadata_keys.ITEM_PATH: None})
    tenant.settled()
    assert data(tenant.secret("app")) == {"own": "mine", "key": "2"}


@dynamic_only
@pytest.mark.parametrize("mode", ["--server-side=false", "--server-side=true"])
def test_it_is_no_diff_for_a_manifest_without_data(tenant, mode):
    item_id = tenant.store("db", {"key": "1"})
    annotations = {metadata_keys.ITEM_PATH: tenant.path("db")}
    metadata = {"name": "app", "namespace": tenant.namespace, "annotations": annotations}
    manifest = json.dumps({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    kubectl = tenant.stack.plane.kubectl
    kubectl("apply", mode, "--filename=-", stdin=manifest)
    tenant.holds("app", {"key": "1"})
    tenant.account.edit(item_id, {"key": "2"})
    before = tenant.holds("app", {"key": "2"})
    assert kubectl("diff", mode, "--filename=-", stdin=manifest).stdout == ""
    kubectl("apply", mode, "--filename=-", stdin=manifest)
    assert tenant.secret("app") == before


@server_side_only
def test_it_is_never_adopted_or_deleted(tenant):
    tenant.store("db", {"key": "1"})
    tenant.api.create("Secret", "app", metadata={"annotations": tenant.asking("db", "app")})
    before = tenant.holds("app", {"key": "1"})
    tenant.ask("app", "db")
    tenant.run("Deployment", "web", tenant.asking("db", "app"))
    tenant.status("app", "False", "SecretConflict")
    eventually(lambda: [event[1] for event in tenant.events("web")] == ["SecretConflict"])
    tenant.api.delete(ITEM, "app")
    tenant.api.delete("Deployment", "web")
    tenant.resynced("app")
    assert tenant.secret("app") == before


@dynamic_only
def test_an_outage_keeps_what_was_filled(tenant):
    tenant.store("db", {"key": "1"})
    tenant.api.create("Secret", "app", metadata={"annotations": tenant.asking("db", "app")})
    before = tenant.holds("app", {"key": "1"})
    tenant.connect.server.stop()
    eventually(
        lambda: [event[:2] for event in tenant.events("app")] == [("Warning", "Unreachable")]
    )
    assert tenant.secret("app") == before


def test_what_cannot_be_filled_is_left_alone(tenant):
    tenant.synced("owned", {"key": "1"})
    copied = tenant.secret("owned")["metadata"]["annotations"]
    asking = {metadata_keys.ITEM_PATH: tenant.path("owned")}
    tenant.api.create("Secret", "filled", metadata={"annotations": asking})
    filled = tenant.holds("filled", {"key": "1"})["metadata"]["annotations"]
    boss = owner(tenant.api.create("ConfigMap", "boss"))
    token = {"type": "bootstrap.kubernetes.io/token"}
    cases = {
        "replica": ({"annotations": copied}, {}, []),
        "clone": ({"annotations": filled}, {}, ["SecretConflict"]),
        "has-owner": ({"annotations": asking, "ownerReferences": [boss]}, {}, ["SecretConflict"]),
        "has-version": (
            {"annotations": asking | {metadata_keys.ITEM_VERSION: "1"}},
            {},
            ["SecretConflict"],
        ),
        "token": ({"annotations": asking}, token, ["TypeRefused"]),
        "immutable": ({"annotations": asking}, {"immutable": True}, ["SecretImmutable"]),
        "bad-path": ({"annotations": {metadata_keys.ITEM_PATH: "nonsense"}}, {}, ["InvalidSpec"]),
        "typo": (
            {"annotations": {metadata_keys.ITEM_PATH: tenant.path("typo")}},
            {},
            ["ItemNotFound"],
        ),
    }
    for name, (metadata, fields, reasons) in cases.items():
        before = tenant.api.create("Secret", name, metadata=metadata, **fields)
        eventually(lambda name=name: tenant.calls(name))
        assert [event[1] for event in tenant.events(name)] == reasons
        after = tenant.secret(name)
        assert "data" not in after
        assert after == before or name in ("typo", "immutable")
