"""Keep, Merge, Once and suspend, with the real garbage collector, field managers and engine."""

import threading

import pytest

from ophooks.base.metadata_keys import ALLOW_MERGE
from tests.cluster.rollouts import Rollouts
from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import ITEM, Tenant
from tests.support import pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

pytestmark = pytest.mark.usefixtures("generators")

ALLOWED = {"annotations": {ALLOW_MERGE: "true"}}
PASSWORD = {"fields": [{"fieldName": "password"}]}


def owners(tenant, name):
    return sorted(one["kind"] for one in tenant.secret(name)["metadata"].get("ownerReferences", []))


def test_a_kept_secret_outlives_its_manifest_and_is_adopted_again(tenant):
    # The default apply strategy merges owners by name, so the manifest has its Namespace's.
    api, name, kind = tenant.api, tenant.namespace, "StringSecret"
    spec = PASSWORD | {"secret": {"onDelete": "Keep"}}
    first = None
    for policy in ("Foreground", "Background"):
        api.create(kind, name, spec=spec)
        tenant.status(name, "True", "Synced", kind)
        assert owners(tenant, name) == ["Namespace", kind]
        first = first or tenant.secret(name)
        api.delete(kind, name, propagationPolicy=policy)
        tenant.gone(kind, name)
        eventually(lambda: owners(tenant, name) == ["Namespace"])
    api.create(kind, name, spec=spec)
    for edit, (value, wanted) in enumerate(
        [("Delete", [kind]), ("Keep", ["Namespace", kind]), ("Delete", [kind])]
    ):
        api.patch(kind, name, spec={"secret": {"onDelete": value}, "data": {"edit": str(edit)}})
        tenant.status(name, "True", "Synced", kind)
        assert owners(tenant, name) == wanted
    last = tenant.holds(name, data(first) | {"edit": "2"})
    assert last["metadata"]["uid"] == first["metadata"]["uid"]
    api.delete(kind, name)
    tenant.gone("Secret", name)


@dynamic_only
def test_merged_keys_are_rotated_and_repaired_without_waiting_for_a_poll(tenant):
    api, into = tenant.api, {"secret": {"name": "shared", "mode": "Merge"}}
    item_id = tenant.store("a", {"a": "1"})
    tenant.ask("a", "a", spec=into)
    tenant.status("a", "False", "SecretNotFound")
    api.create("Secret", "shared", metadata=ALLOWED, data=encode({"theirs": "1"}))
    api.create("StringSecret", "generated", spec=PASSWORD | into)
    tenant.status("a", "True", "Synced")
    tenant.status("generated", "True", "Synced", "StringSecret")
    values = data(tenant.secret("shared"))
    assert (values.keys(), owners(tenant, "shared")) == ({"theirs", "a", "password"}, [])
    tenant.settled()

    def nudged():
        return api.get(ITEM, "a")["metadata"].get("annotations", {}).get("ophooks/nudge")

    edited = api.patch("Secret", "shared", data=encode({"a": "edited"}))
    tenant.holds("shared", values)
    assert int(nudged()) >= int(edited["metadata"]["resourceVersion"])
    tenant.account.edit(item_id, {"a": "2"})
    tenant.holds("shared", values | {"a": "2"})

    tenant.ask("successor", "a", spec=into | {"data": {"a": "{{ a }}!"}})
    tenant.status("successor", "False", "SecretConflict")
    api.delete(ITEM, "a")
    api.delete("StringSecret", "generated")
    tenant.holds("shared", values | {"a": "2!"})
    tenant.settled()


def test_merged_values_survive_a_replace_and_the_manifests_are_not_written(tenant):
    api, into = tenant.api, {"secret": {"name": "shared", "mode": "Merge"}}
    manifest = {"metadata": ALLOWED | {"name": "shared"}, "data": encode({"theirs": "1"})}
    api.create("Secret", "shared", **manifest)
    tenant.store("a", {"a": "1"})
    tenant.ask("a", "a", spec=into)
    api.create("StringSecret", "generated", spec=PASSWORD | into)
    tenant.status("a", "True", "Synced")
    tenant.status("generated", "True", "Synced", "StringSecret")
    tenant.settled()
    values = data(tenant.secret("shared"))
    (backup,) = (one for one in api.list("Secret") if one["metadata"]["name"] != "shared")
    assert data(backup) == {"password": values["password"]}

    def nudges():
        parents = api.get(ITEM, "a"), api.get("StringSecret", "generated")
        return [parent["metadata"].get("annotations") for parent in parents]

    before = nudges()
    api.call("PUT", api.path("Secret", "shared"), manifest)
    tenant.holds("shared", values)
    api.patch("Secret", "shared", data=None)
    tenant.holds("shared", {"a": "1", "password": values["password"]})
    assert nudges() == before

    api.delete("StringSecret", "generated")
    eventually(lambda: owners(tenant, backup["metadata"]["name"]) == ["Namespace"])
    api.delete("Secret", "shared")
    api.create("Secret", "shared", **manifest)
    api.create("StringSecret", "generated", spec=PASSWORD | into)
    tenant.holds("shared", values)
    tenant.settled()
    reasons = {reason for _, reason, _ in tenant.events("generated")}
    assert reasons - {"SecretNotFound"} == {"ValuesReused"}


def test_own_to_merge_and_back_never_deletes_the_secret(tenant):
    tenant.synced("app", {"key": "1"}, metadata=ALLOWED)
    tenant.store("more", {"more": "1"})
    tenant.ask("more", "more", spec={"secret": {"name": "app", "mode": "Merge"}})
    first = tenant.holds("app", {"key": "1", "more": "1"})
    for mode, wanted in (("Merge", []), ("Own", ["Namespace", ITEM])):
        tenant.api.patch(ITEM, "app", spec={"secret": {"mode": mode}})
        tenant.status("app", "True", "Synced")
        assert owners(tenant, "app") == wanted
    tenant.settled()
    changes = tenant.api.watch("Secret", first["metadata"]["resourceVersion"])
    assert all(one["type"] == "MODIFIED" and data(one["object"]) == data(first) for one in changes)


def test_no_edit_is_undone_while_paused_and_a_rollback_restarts_once(tenant):
    api, values, rollouts = tenant.api, {"key": "1", "other": "1"}, Rollouts(tenant)
    tenant.synced("suspended", values)
    rollouts.run("web", pods.env_from("suspended"))
    tenant.ask("once", "suspended", spec={"updates": "Once"})
    api.patch(ITEM, "suspended", spec={"suspend": True})
    tenant.status("once", "True", "LeftToOthers")
    tenant.status("suspended", "True", "Suspended")
    tenant.settled()

    # Each edit races with the answer to the one before.
    since, edits = api.create("Secret", "mark")["metadata"]["resourceVersion"], 30
    for number in range(edits):
        for name in ("once", "suspended"):
            api.patch("Secret", name, data=encode({"key": f"edit-{number}"}))
    rollouts.reach(web=1)
    changes = [data(one["object"]) for one in api.watch("Secret", since)]
    assert changes == [values | {"key": f"edit-{n}"} for n in range(edits) for _ in range(2)]

    api.patch(ITEM, "suspended", spec={"suspend": False})
    api.delete("Secret", "once")
    tenant.holds("suspended", values)
    tenant.holds("once", values)
    rollouts.reach(web=2)


def test_a_kept_secret_goes_with_its_namespace(tenant):
    other = Tenant(tenant.stack)
    for name in ("asked-for", "left-over"):
        other.synced(name, {"key": "1"}, spec={"secret": {"onDelete": "Keep"}})
    other.api.delete(ITEM, "left-over")
    eventually(lambda: owners(other, "left-over") == ["Namespace"])
    api = tenant.stack.plane.api
    api.delete("Namespace", other.namespace)
    eventually(lambda: api.get("Namespace", other.namespace) is None)
    assert other.api.list("Secret") == []


def test_a_secret_that_is_deleted_during_a_paused_sync_restarts_nothing(tenant, monkeypatch):
    api, deleted, rollouts = tenant.api, threading.Event(), Rollouts(tenant)

    def delete_once(call):
        if call in tenant.calls("app") and call.answer.get("children") and not deleted.is_set():
            api.delete("Secret", "app")
            deleted.set()

    tenant.synced("app", {"key": "1"})
    rollouts.run("web", pods.env_from("app"))
    api.patch(ITEM, "app", spec={"suspend": True})
    tenant.status("app", "True", "Suspended")
    tenant.settled()
    monkeypatch.setattr(tenant.stack.balancer, "before_answering", delete_once)
    api.patch("Secret", "app", metadata={"labels": {"edited": "true"}})
    eventually(deleted.is_set)
    tenant.status("app", "False", "Suspended")
    rollouts.stay(web=0)
    # A server-side apply has no precondition, so it brings the Secret back with no data.
    assert not data(tenant.secret("app") or {})
    api.patch(ITEM, "app", spec={"suspend": False})
    tenant.holds("app", {"key": "1"})
