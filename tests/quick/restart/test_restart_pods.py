"""A restart is for pods that started with other data: no others get one, and none is missed."""

import pytest

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import AUTO_RESTART
from ophooks.kube.cluster import ClusterError, Forbidden
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.readers import ON, Reader, fields
from tests.support import pods
from tests.support.api import encode

KINDS = ("Deployment", "StatefulSet", "DaemonSet", "Rollout")
WHOLE, KEY = pods.env_from("app"), pods.env("app", "key")
WAYS = {
    "env": KEY,
    "envFrom": WHOLE,
    "init": pods.init(KEY),
    "volume": pods.volume("app"),
    "projected": pods.projected("app", "key"),
}
BAD_IMAGE = {
    "spec": {"template": {"spec": {"containers": [WHOLE["containers"][0] | {"image": "b"}]}}}
}


def running(at):
    return {"containerStatuses": [{"state": {"running": {"startedAt": at}}}]}


def started(hooks, reads, **options):
    """Return a workload that has been synced, and whose one pod started a while ago."""
    web = Reader(hooks, reads, **options)
    web.first_pod = web.add_pod("first")
    assert web.settle() == 0
    return web


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("is_optional", [True, False])
def test_a_secret_that_appears_restarts_only_pods_that_did_without_it(hooks, way, is_optional):
    web = started(hooks, pods.optional(WAYS[way]) if is_optional else WAYS[way])
    assert web.patches() == []
    hooks.synced()
    assert web.settle() == is_optional


def beside(first, second):
    return {"containers": [*first["containers"], *second["containers"]]}


@pytest.mark.parametrize(
    ("reads", "restarts"),
    [
        (pods.optional(pods.env("app", "absent")), 0),
        (pods.optional(KEY) | pods.volume("app"), 0),
        (pods.optional(KEY) | pods.init(KEY), 0),
        (pods.init(pods.optional(KEY)) | KEY, 1),
        (beside(KEY, pods.optional(KEY)), 1),
    ],
)
def test_an_optional_reference_counts_where_its_container_could_start(hooks, reads, restarts):
    web = started(hooks, reads)
    hooks.synced()
    assert web.settle() == restarts


def test_an_optional_secret_that_was_there_first_restarts_nothing(hooks):
    hooks.synced()
    assert (
        metadata_keys.BASELINE
        in started(hooks, pods.optional(KEY)).get()["metadata"]["annotations"]
    )


def test_the_items_switch_counts_for_a_secret_that_appears(hooks):
    web = started(hooks, pods.optional(KEY), annotations={})
    hooks.synced(metadata={"annotations": ON})
    assert web.settle() == 1


def operators_secret(hooks):
    """Store an item and the Secret that the official operator made of it. Return the item's ID."""
    item_id = hooks.store("App", {"key": "one", "unread": "one"})
    owner = {"apiVersion": "onepassword.com/v1", "kind": "OnePasswordItem", "name": "app"}
    metadata = {
        "annotations": {
            metadata_keys.ITEM_PATH: f"vaults/{hooks.vault}/items/{item_id}",
            metadata_keys.ITEM_VERSION: "1",
        },
        "ownerReferences": [owner | {"uid": hooks.ask()["metadata"]["uid"]}],
    }
    hooks.put_secret({"key": "one", "unread": "one"}, metadata=metadata)
    hooks.let_data_settle()
    return item_id


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("change", "restarts"), [({"key": "two"}, 1), ({"unread": "two"}, 0), ({"key": "one"}, 0)]
)
def test_an_adoption_restarts_those_whose_keys_it_changes(hooks, kind, change, restarts):
    item_id = operators_secret(hooks)
    web = started(hooks, KEY, kind=kind)
    web.rotate(item_id, **change)
    hooks.clock.advance(86400)  # The service was stopped right after the adoption.
    hooks.restart()
    assert web.settle() == restarts


def test_an_adoption_that_only_removes_a_key_restarts_nothing(hooks):
    item_id = operators_secret(hooks)
    web = started(hooks, WHOLE)
    web.rotate(item_id, unread=None)
    assert (hooks.secret()["data"].keys(), web.settle()) == ({"key"}, 0)


def test_an_adoption_that_makes_more_keys_of_the_same_item_restarts_nothing(hooks):
    operators_secret(hooks)
    hooks.edit_secret(data={"unread": None})
    web = started(hooks, WHOLE)
    hooks.settle()
    assert (hooks.secret()["data"].keys(), web.settle()) == ({"key", "unread"}, 0)


def test_adopting_an_optional_secret_that_came_after_the_pods_restarts_nothing(hooks):
    web = started(hooks, pods.optional(KEY))
    web.rotate(operators_secret(hooks))
    assert web.settle() == 0


def test_nor_does_it_where_metacontrollers_apply_changed_nothing_and_has_no_time(hooks):
    web = started(hooks, pods.optional(KEY))
    operators_secret(hooks)
    hooks.settle()
    secret = hooks.secret()
    (applied,) = (
        entry for entry in secret["metadata"]["managedFields"] if entry["operation"] == "Apply"
    )
    applied.pop("time", None)
    hooks.cluster.restore(secret)
    assert web.settle() == 0


def test_a_restart_for_an_adoption_outlasts_an_edit_and_a_new_replica(hooks):
    item_id = operators_secret(hooks)
    web = started(hooks, KEY)
    web.rotate(item_id, key="two")
    assert not web.sync()
    hooks.clock.advance(2)
    web.edit({"metadata": {"labels": {"edited": "yes"}}}, "spec", "template")
    hooks.restart()
    assert web.settle() == 1


@pytest.mark.parametrize("where", ["workload", "Namespace", "item", "setting"])
def test_switching_restarts_on_after_a_change_restarts_nothing(hooks, where):
    item_id = hooks.synced()
    web = started(hooks, KEY, annotations={})
    web.rotate(item_id, key="two")
    hooks.clock.advance(1000 if where == "setting" else 2)
    path, patch = ("metadata", "annotations", AUTO_RESTART), {"metadata": {"annotations": ON}}
    if where == "workload":
        web.edit(patch, *path)
    elif where == "Namespace":
        managed = [{"time": web.now(), "fieldsV1": fields(*path)}]
        metadata = {"name": NAMESPACE, "annotations": ON, "managedFields": managed}
        hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    elif where == "item":
        hooks.edit(**patch)
        hooks.settle()
    else:
        hooks.restart(AUTO_RESTART="true")
    assert (web.settle(), len(web.patches())) == (0, 1)


def test_a_removed_baseline_does_not_repeat_a_restart(hooks):
    item_id = hooks.synced()
    web = started(hooks, KEY, kind="StatefulSet")  # Its pod stays, as with OnDelete.
    web.rotate(item_id, key="two")
    assert web.settle() == 1
    web.edit({"metadata": {"annotations": {metadata_keys.BASELINE: None}}}, "metadata", "labels")
    assert web.settle() == 0


@pytest.mark.parametrize(
    ("pod", "restarts"), [("not made yet", 0), ("made anew", 0), ("never stopped", 1)]
)
def test_an_undo_with_no_copy_of_the_baseline_restarts_only_old_pods(hooks, pod, restarts):
    item_id = hooks.synced()
    web = started(hooks, WHOLE)
    good = web.get()
    hooks.cluster.put(merged(good, BAD_IMAGE))
    web.add_pod("bad")
    hooks.let_data_settle()
    web.rotate(item_id, key="two")
    assert web.settle() == 1

    web.undo(good)
    if pod != "never stopped":
        hooks.cluster.delete(address_of(web.first_pod))
    if pod == "made anew":
        web.add_pod("again")
    assert web.settle() == restarts
    web.add_pod("latest")
    web.rotate(item_id, key="three")
    assert web.settle() == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("old_pod", "restarts"),
    [
        ({"metadata": {"deletionTimestamp": "2025-01-01T00:00:00Z"}}, 0),
        ({"metadata": {"ownerReferences": None}}, 0),
        ({"status": {"phase": "Failed"}}, 0),
        ({"status": running("2025-01-02T00:00:00Z")}, 0),
        ({"status": running("2025-01-02T00:00:00Z"), "spec": pods.volume("app")}, 1),
        ({"status": running("2025-01-01T00:00:01Z")}, 1),
        ({}, 1),
    ],
)
def test_pods_that_started_after_the_change_need_no_restart(hooks, kind, old_pod, restarts):
    item_id = hooks.synced()
    web = started(hooks, KEY, kind=kind)
    web.rotate(item_id, key="two")
    hooks.clock.advance(3)
    web.add_pod("new")
    hooks.cluster.put(merged(web.first_pod, old_pod))
    assert (web.settle(), len(web.patches())) == (restarts, 2)


def note_our_baseline(web):
    """Give the baseline the entry in managedFields that the API server would."""
    web.edit({}, "metadata", "annotations", metadata_keys.BASELINE, manager="ophooks")
    web.hooks.let_data_settle()


def replace_pod(web):
    web.hooks.let_data_settle()
    web.cluster.delete(address_of(web.first_pod))
    web.add_pod("new")
    web.hooks.let_data_settle()


def write_their_key(hooks, data):
    hooks.cluster.put(merged(hooks.secret(), {"data": data}), "other")


@pytest.mark.parametrize("has_new_version", [False, True])
@pytest.mark.parametrize("reads", [WHOLE, pods.optional(pods.env("app", "theirs"))])
def test_a_key_that_its_writer_removes_restarts_though_that_leaves_no_time(
    hooks, reads, has_new_version
):
    item_id = hooks.synced()
    write_their_key(hooks, encode({"theirs": "one"}))
    web = started(hooks, reads)
    note_our_baseline(web)
    if has_new_version:
        web.rotate(item_id)
    replace_pod(web)
    write_their_key(hooks, {"theirs": None})
    assert web.settle() == 1


@pytest.mark.parametrize("writer", ["ophooks", "other"])
def test_a_write_after_the_baseline_spares_pods_that_are_newer(hooks, writer):
    item_id = hooks.synced()
    web = started(hooks, WHOLE)
    note_our_baseline(web)
    if writer == "ophooks":
        web.rotate(item_id, key="two")
    else:
        write_their_key(hooks, encode({"theirs": "one"}))
    replace_pod(web)
    assert (web.settle(), len(web.patches())) == (0, 2)


def test_a_baseline_made_while_a_restart_waits_spares_pods_that_are_newer(hooks):
    web = started(hooks, pods.optional(KEY))
    hooks.synced()
    assert not web.sync()
    note_our_baseline(web)
    replace_pod(web)
    assert (web.settle(), len(web.patches())) == (0, 2)


@pytest.mark.parametrize(("error", "restarts"), [(Forbidden, 1), (ClusterError, 0)])
def test_pods_are_listed_only_for_a_restart_and_a_failure_loses_none(
    hooks, monkeypatch, error, restarts
):
    calls, real = [], hooks.cluster.list

    def fail(address, labels="", **options):
        if not labels:
            return real(address, **options)
        calls.append(labels)
        raise error("No.")

    monkeypatch.setattr(hooks.cluster, "list", fail)
    item_id = hooks.synced()
    web = started(hooks, KEY)
    assert calls == []
    web.rotate(item_id, key="two")
    assert (web.settle(), set(calls)) == (restarts, {"app=web"})
    monkeypatch.undo()
    assert web.settle() == 1 - restarts
