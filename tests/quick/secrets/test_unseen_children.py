"""A child can come, go or be replaced while Metacontroller's watch is down. Then no event comes."""

import pytest

from ophooks.base import metadata_keys
from ophooks.sync.retries import Retries
from tests.quick.helpers.cluster_items import ClusterItem
from tests.support import pods

ASKING = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App", metadata_keys.ITEM_NAME: "app"}


@pytest.fixture(autouse=True)
def item(hooks):
    hooks.store("App", {"key": "one"})


def test_an_item_is_synced_again_soon_until_its_secret_has_been_seen(hooks):
    hooks.ask()
    assert hooks.sync().resync == 10
    assert hooks.settle().resync == hooks.context.retries.regular


def test_a_cluster_item_is_synced_again_soon_until_its_items_have_been_seen(hooks):
    fanout = ClusterItem(hooks)
    fanout.namespace("a")
    assert fanout.sync().resync == 10
    assert fanout.settle().resync == hooks.context.retries.regular


def test_a_workload_is_synced_again_soon_until_an_adopted_secret_has_been_seen(hooks):
    def resync():
        return hooks.metacontroller.sync(hooks.deployment("web")).json["resyncAfterSeconds"]

    hooks.put_deployment("web", ASKING, pods.env_from("other"))
    assert resync() == 2
    hooks.edit_secret(metadata={"ownerReferences": None})
    assert resync() == 10
    assert resync() == hooks.context.retries.regular


def test_the_controller_of_a_shared_secret_is_synced_again_soon_until_it_is_alone(hooks):
    """If the other workload makes the Secret again, a new list tells only that workload."""

    def resync(name):
        return hooks.metacontroller.sync(hooks.deployment(name)).json["resyncAfterSeconds"]

    for name in ("web", "worker"):
        hooks.put_deployment(name, ASKING, pods.env_from("other"))
        resync(name)
    controller, _ = hooks.secret()["metadata"]["ownerReferences"]
    assert (controller["name"], resync("web"), resync("worker")) == ("web", 10, 10)
    hooks.edit_secret(metadata={"ownerReferences": [controller]})
    assert resync("web") == hooks.context.retries.regular


def test_many_new_parents_share_a_rate_and_delay_no_poll():
    retries = Retries(600, lambda: 0)
    waits = [retries.until_seen(str(uid)) for uid in range(1001)]
    assert (waits[0], waits[-1], retries.poll("merged")) == (10, 100, 10)
