"""A stranger's Secret is never touched, and the official operator's is adopted in place."""

import pytest

from ophooks.base import metadata_keys
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.support.api import data, encode
from tests.support.waiting import eventually


def owner(parent):
    metadata = parent["metadata"]
    names = {"name": metadata["name"], "uid": metadata["uid"]}
    return {"apiVersion": parent["apiVersion"], "kind": parent["kind"], **names}


def operator_marks(tenant, item_id, version="1"):
    return {
        metadata_keys.ITEM_PATH: f"vaults/{tenant.vault}/items/{item_id}",
        metadata_keys.ITEM_VERSION: version,
    }


def as_the_operator_left_it(tenant, name, item_id, values, version="1"):
    labels = {"team": "a", "applyset.kubernetes.io/part-of": "set"}
    metadata = {"finalizers": [metadata_keys.OPERATOR_FINALIZER], "labels": labels}
    item = tenant.ask(name, name, metadata=metadata)
    metadata = {
        "labels": labels,
        "annotations": operator_marks(tenant, item_id, version),
        "ownerReferences": [owner(item)],
    }
    return tenant.api.create(
        "Secret", name, manager="manager", metadata=metadata, data=encode(values)
    )


@server_side_only
def test_a_strangers_secret_is_never_touched(tenant):
    tenant.store("app", {"key": "ours"})
    other_item = tenant.store("other", {"key": "x"})
    strangers = {
        "plain": {},
        "owned": {"ownerReferences": [owner(tenant.api.create("ConfigMap", "boss"))]},
        "other-item": {"annotations": operator_marks(tenant, other_item)},
    }
    for name, metadata in strangers.items():
        before = tenant.api.create(
            "Secret", name, metadata=metadata, data=encode({"key": "theirs"})
        )
        tenant.ask(name, "app")
        assert "Stalled" not in tenant.status(name, "False", "SecretConflict")
        tenant.resynced(name, times=1)
        if name != "plain":
            tenant.api.delete(ITEM, name)
        assert tenant.secret(name) == before
    assert [write for write in tenant.writes() if "/secrets" in write[2]] == []

    tenant.api.delete("Secret", "plain")
    tenant.holds("plain", {"key": "ours"})


def test_the_operators_secret_is_adopted_in_place(tenant):
    item_id = tenant.store("app", {"key": "new", "later": "x"})
    tenant.stack.kill_service()
    before = as_the_operator_left_it(
        tenant, "app", item_id, {"key": "old", "stale": "x", "later": "x"}
    )
    tenant.api.patch("Secret", "app", manager="argocd", data=encode({"theirs": "x"}))
    tenant.stack.serve()

    tenant.status("app", "True", "Synced")
    secret = tenant.holds("app", {"key": "new", "later": "x", "theirs": "x"})
    assert secret["metadata"]["uid"] == before["metadata"]["uid"]
    # It has another writer's key, so the Namespace keeps it.
    owners = {one["kind"]: one.get("controller") for one in secret["metadata"]["ownerReferences"]}
    assert owners == {"OnePasswordItem": True, "Namespace": None}
    assert "applyset.kubernetes.io/part-of" not in secret["metadata"]["labels"]
    assert "finalizers" not in tenant.api.get(ITEM, "app")["metadata"]

    # The operator's field manager still shares this key, which no apply could then remove.
    tenant.account.edit(item_id, {"later": None})
    tenant.holds("app", {"key": "new", "theirs": "x"})
    tenant.api.patch(ITEM, "app", spec={"secret": {"onDelete": "Delete"}})
    tenant.status("app", "True", "Synced")
    tenant.api.delete(ITEM, "app")
    tenant.gone("Secret", "app")


def test_adoption_in_an_outage_keeps_the_data(tenant):
    item_id = tenant.store("app", {"key": "new"})
    tenant.stack.kill_service()
    as_the_operator_left_it(tenant, "app", item_id, {"key": "old", "stale": "x"})
    tenant.connect.server.stop()
    tenant.stack.serve()
    tenant.status("app", "True", "Unreachable")
    tenant.resynced("app")
    assert data(tenant.secret("app")) == {"key": "old", "stale": "x"}
    tenant.connect.server.start()
    tenant.holds("app", {"key": "new"})


def test_adoption_does_not_leak_what_the_ignore_tag_held_back(tenant):
    item_id = tenant.store("app", {"key": "held back"}, tags=[metadata_keys.IGNORE_TAG])
    tenant.stack.kill_service()
    as_the_operator_left_it(tenant, "app", item_id, {"key": "old"})
    tenant.stack.serve()
    tenant.status("app", "True", "UpdatesIgnored")
    tenant.resynced("app")
    assert data(tenant.secret("app")) == {"key": "old"}


@dynamic_only
def test_an_item_stuck_on_the_operators_finalizer_goes(tenant):
    item_id = tenant.store("app", {"key": "1"})
    tenant.stack.kill_service()
    as_the_operator_left_it(tenant, "app", item_id, {"key": "1"})
    tenant.api.delete(ITEM, "app")
    tenant.stack.serve()
    tenant.gone(ITEM, "app")
    tenant.gone("Secret", "app")


def test_an_ownerless_secret_with_the_operators_marks_is_adopted(tenant):
    item_id = tenant.store("app", {"key": "new"})
    metadata = {"annotations": operator_marks(tenant, item_id)}
    before = tenant.api.create("Secret", "app", metadata=metadata, data=encode({"key": "old"}))
    tenant.ask("app", "app")
    assert tenant.holds("app", {"key": "new"})["metadata"]["uid"] == before["metadata"]["uid"]


def test_an_orphaned_secret_outlives_its_item_and_is_adopted_by_the_next(tenant):
    tenant.synced("app", {"key": "1"})
    uid = tenant.secret("app")["metadata"]["uid"]
    tenant.api.delete(ITEM, "app", propagationPolicy="Orphan")
    tenant.gone(ITEM, "app")
    tenant.settled()
    assert "ownerReferences" not in tenant.secret("app")["metadata"]

    tenant.store("other", {"other": "2"})
    tenant.ask("app", "other")
    assert tenant.holds("app", {"other": "2"})["metadata"]["uid"] == uid


def test_a_copy_with_the_owner_reference_is_not_deleted(tenant):
    tenant.synced("app", {"key": "1"})
    original = tenant.secret("app")
    metadata = {
        key: original["metadata"][key] for key in ("labels", "annotations", "ownerReferences")
    }
    tenant.api.create("Secret", "backup", metadata=metadata, data=original["data"])
    eventually(lambda: not tenant.secret("backup")["metadata"].get("ownerReferences"))
    tenant.resynced("app")
    assert data(tenant.secret("backup")) == {"key": "1"}


@dynamic_only
@pytest.mark.settings(HOOK_TOKEN="not-the-token-that-metacontroller-has")
def test_metacontroller_is_refused_without_the_token(tenant):
    tenant.store("app", {"key": "1"})
    tenant.ask("app", "app")
    eventually(lambda: any("401" in event["message"] for event in tenant.api.list("Event")))
    assert tenant.secret("app") is None
    tenant.stack.serve()
    tenant.holds("app", {"key": "1"})
    tenant.stack.balancer.calls.clear()
