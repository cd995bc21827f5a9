"""Workloads whose Secrets get another controller, or are seen late."""

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.quick.helpers.fake_cluster import merged
from tests.support import pods

ASKING = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App", metadata_keys.ITEM_NAME: "app"}
MISTAKES = ["no path", "vaults/Prod/items/Typo"]


def sync(hooks, name, cache=None):
    return hooks.metacontroller.sync(hooks.deployment(name), cache).status_code


def annotate(hooks, name, annotations):
    hooks.cluster.put(merged(hooks.deployment(name), {"metadata": {"annotations": annotations}}))


@pytest.fixture
def sharers(hooks):
    hooks.store("App", {"key": "one"})
    for name in ("first", "second"):
        hooks.put_deployment(name, ASKING, pods.env_from("app"))
    assert [sync(hooks, "first"), sync(hooks, "second")] == [200, 200]


def owners(hooks):
    return {one["name"]: "controller" in one for one in Resource(hooks.secret()).owners}


@pytest.mark.parametrize("path", MISTAKES)
def test_a_workload_with_bad_annotations_transfers_control_and_stays_an_owner(hooks, sharers, path):
    annotate(hooks, "first", {metadata_keys.ITEM_PATH: path})
    assert [sync(hooks, "first"), sync(hooks, "first")] == [429, 200]
    assert owners(hooks) == {"first": False, "second": True}
    annotate(hooks, "second", dict.fromkeys(ASKING))
    sync(hooks, "second")
    assert [sync(hooks, "second"), sync(hooks, "first")] == [200, 200]
    assert owners(hooks) == {"first": True}


@pytest.mark.parametrize("path", MISTAKES)
def test_two_workloads_with_bad_annotations_do_not_transfer_control_back_and_forth(
    hooks, sharers, path
):
    for name in ("first", "second"):
        annotate(hooks, name, {metadata_keys.ITEM_PATH: path})
    assert [sync(hooks, "first"), sync(hooks, "second")] == [200, 200]
    assert owners(hooks) == {"first": True, "second": False}


def test_a_lagging_copy_of_the_secret_gives_neither_a_baseline_nor_a_restart(hooks):
    item_id = hooks.synced({"key": "one"})
    old = hooks.cluster.snapshot()
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    hooks.settle()
    web = hooks.put_deployment("web", {metadata_keys.AUTO_RESTART: "true"}, pods.env_from("app"))
    for cache in (old, None, old):
        hooks.let_data_settle()
        assert sync(hooks, "web", cache) == 200
        assert metadata_keys.BASELINE in hooks.deployment()["metadata"]["annotations"]
        assert hooks.deployment()["spec"]["template"] == web["spec"]["template"]
