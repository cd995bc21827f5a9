"""A new spec.secret.name that meets a lost label, a lagging cache or an older Secret."""

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged

SPECS = {
    "OnePasswordItem": {"itemPath": "vaults/Prod/items/App"},
    "StringSecret": {"fields": [{"fieldName": "password"}]},
}


@pytest.fixture
def item_id(hooks):
    return hooks.store("App", {"key": "one"})


def made(hooks, kind="StringSecret"):
    parent = Parent(hooks, SPECS[kind], kind)
    parent.settle()
    return parent


def created(time):
    return {"metadata": {"creationTimestamp": time}}


def release(parent, name, time="2025-01-01T00:00:05Z"):
    """Remove a Secret's label, and have Metacontroller release it for that."""
    metadata = {"labels": {metadata_keys.CONTROLLER_UID: None}, "creationTimestamp": time}
    parent.cluster.put(merged(parent.secrets()[name], {"metadata": metadata}))
    parent.metacontroller.request(parent.raw)
    assert "ownerReferences" not in parent.secrets()[name]["metadata"]


@pytest.mark.parametrize("kind", SPECS)
def test_an_old_secret_that_lost_its_label_is_still_deleted(hooks, item_id, kind):
    parent = made(hooks, kind)
    before = parent.data()
    release(parent, "app")
    parent.edit(secret={"name": "new"}).settle()
    assert (parent.secrets().keys(), parent.data("new")) == ({"new"}, before)


def test_an_unlabelled_secret_that_is_older_than_its_generator_is_deleted_after_a_rename(hooks):
    parent = made(hooks)
    parent.edit(secret={"name": "second"}).sync()
    release(parent, "second", "2000-01-01T00:00:00Z")
    parent.cluster.put(merged(parent.raw, created("2025-01-01T00:00:00Z")))
    parent.edit(secret={"name": "third"}).settle()
    assert parent.secrets().keys() == {"third"}


@pytest.mark.parametrize("kind", SPECS)
def test_an_unlabelled_secret_that_the_status_never_named_is_deleted_after_a_rename(
    hooks, item_id, kind
):
    parent = made(hooks, kind)
    parent.edit(secret={"name": "second"}).sync()
    release(parent, "second")
    parent.edit(secret={"name": "third"}).settle()
    assert parent.secrets().keys() == {"third"}


@pytest.mark.parametrize("kind", SPECS)
def test_an_old_secret_is_deleted_though_the_cache_shows_its_lost_label_after_the_rename(
    hooks, item_id, kind
):
    parent = made(hooks, kind)
    before, old = parent.data(), hooks.cluster.snapshot()
    metadata = {"labels": {metadata_keys.CONTROLLER_UID: None}}
    hooks.cluster.put(merged(parent.secrets()["app"], {"metadata": metadata}))
    parent.edit(secret={"name": "new"})
    # Server-side apply would put the label back, but is skipped while the cache shows no change.
    hooks.metacontroller.strategy = "dynamic-apply"
    for _ in range(2):
        parent.sync(old)
    assert parent.raw["status"]["secretName"] == "new"
    parent.settle()
    assert (parent.secrets().keys(), parent.data("new")) == ({"new"}, before)


def test_a_secret_that_an_earlier_manifest_left_on_purpose_stays(hooks, item_id):
    release(made(hooks, "OnePasswordItem"), "app", time="2024-01-01T00:00:00Z")
    parent = Parent(hooks, SPECS["OnePasswordItem"])
    hooks.cluster.put(merged(parent.raw, created("2025-01-01T00:00:00Z")))
    parent.edit(secret={"name": "new"}).settle()
    parent.settle()
    assert parent.secrets().keys() == {"app", "new"}


@pytest.mark.parametrize("last", ["app", "third"])
@pytest.mark.parametrize("cache", [None, []], ids=["fresh", "lagging"])
def test_a_renewed_value_outlives_the_next_name_though_the_first_secret_is_there(
    hooks, last, cache
):
    parent = made(hooks)
    renewed = parent.edit(secret={"name": "second"}, revision="2").sync()
    assert len(renewed.children) == 2
    value = parent.data("second")
    assert value != parent.data("app")
    parent.edit(secret={"name": last}).sync(cache)
    parent.settle()
    assert (parent.secrets().keys(), parent.data(last)) == ({last}, value)


def test_the_value_in_use_wins_over_one_that_an_earlier_manifest_left(hooks):
    release(made(hooks), "app", time="2024-01-01T00:00:00Z")
    spec = SPECS["StringSecret"] | {"secret": {"name": "new"}, "revision": "2"}
    parent = Parent(hooks, spec, "StringSecret")
    parent.settle()
    value = parent.data("new")
    parent.edit(secret={"name": "app"}).settle()
    assert parent.data("app") == value


def test_an_earlier_name_does_not_bring_back_an_earlier_version(hooks, item_id):
    parent = made(hooks, "OnePasswordItem")
    first = hooks.account.items[item_id]
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    parent.edit(secret={"name": "second"}).sync()
    hooks.account.items[item_id] = first
    hooks.restart()
    answer = parent.edit(secret={"name": "app"}).settle()
    assert (answer.outcome[1], parent.data("second")) == ("SourceBehind", {"key": b"two"})
