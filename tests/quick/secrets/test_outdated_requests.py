"""While Metacontroller's cache lags, the same request fails again. Its retries back off."""

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import NAMESPACE

GROWING = [1, 1, 2, 4, 5, 5]


def deleted_parent(hooks):
    parent = Parent(hooks, {"data": {"key": "1"}})
    parent.settle()
    old = parent.raw
    hooks.cluster.put(merged(parent.secrets()["app"], {"metadata": {"ownerReferences": None}}))
    hooks.cluster.delete(parent.address)
    return hooks.metacontroller.request(old, [])


def earlier_spec(hooks):
    parent = Parent(hooks, {"fields": [{"fieldName": "password"}]}, "StringSecret")
    parent.settle()
    request = hooks.metacontroller.request(parent.raw)
    parent.edit(revision="2").settle()
    return request


def edited_secret(hooks):
    hooks.store("App", {"key": "1"})
    annotations = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App"}
    metadata = {"name": "app", "namespace": NAMESPACE, "annotations": annotations}
    old = hooks.cluster.put({"apiVersion": "v1", "kind": "Secret", "metadata": metadata})
    hooks.cluster.put(merged(old, {"metadata": {"labels": {"team": "a"}}}))
    return hooks.metacontroller.request(old)


def waits(hooks, request, times):
    found = []
    for _ in range(times):
        response = hooks.metacontroller.send(request)
        assert response.status_code == 429
        found.append(int(response.headers["Retry-After"]))
        hooks.clock.advance(found[-1])
    return found


@pytest.mark.parametrize("outdated", [deleted_parent, earlier_spec, edited_secret])
def test_the_wait_grows_and_starts_again_after_a_quiet_minute(hooks, outdated):
    request = outdated(hooks)
    assert waits(hooks, request, len(GROWING)) == GROWING
    hooks.clock.advance(60)
    assert waits(hooks, request, 1) == [1]


def test_another_version_of_the_parent_has_a_wait_of_its_own(hooks):
    request = edited_secret(hooks)
    assert waits(hooks, request, len(GROWING)) == GROWING
    request["object"]["metadata"]["resourceVersion"] = "0"
    assert waits(hooks, request, 1) == [1]


def asking_for(names):
    paths = {f"{metadata_keys.ITEM_PATH}.{name}": f"vaults/Prod/items/{name}" for name in names}
    return paths | {f"{metadata_keys.ITEM_NAME}.{name}": name for name in names}


def test_transfers_that_succeed_do_not_back_off(hooks):
    names = [f"shared-{number}" for number in range(6)]
    for name in [*names, "new"]:
        hooks.store(name, {"key": "1"})
    for workload in ("web", "peer"):
        hooks.put_deployment(workload, asking_for(names))
        for _ in range(2):
            assert hooks.metacontroller.sync(hooks.deployment(workload)).status_code == 200
    annotations = dict.fromkeys(asking_for(names)) | asking_for(["new"])
    hooks.cluster.put(merged(hooks.deployment(), {"metadata": {"annotations": annotations}}))
    responses = [hooks.metacontroller.sync(hooks.deployment()) for _ in range(len(names) + 1)]
    assert [one.headers.get("Retry-After") for one in responses] == ["1"] * len(names) + [None]
    assert hooks.secret("new")


def test_a_failing_parent_backs_off_while_its_secret_is_released_before_each_sync(hooks):
    hooks.store("App", {"key": "1"})
    parent = Parent(hooks, {"itemPath": "vaults/Prod/items/App"})
    parent.settle()
    usual = parent.edit(data={"key": "{{ missing }}"}).settle().resync
    found = []
    for _ in range(6):
        released = {"ownerReferences": None, "labels": {metadata_keys.CONTROLLER_UID: None}}
        hooks.edit_secret(metadata=released)
        found.append(hooks.sync().resync)
        assert hooks.secret()["metadata"]["ownerReferences"]
        hooks.clock.advance(found[-1])
    assert (found, hooks.sync().resync) == ([0.5, 1, 2, 4, 5, 5], usual)
