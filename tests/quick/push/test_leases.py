"""The Leases of items that are no longer written do not pile up."""

from ophooks.base.metadata_keys import PUSH_TO
from ophooks.kube.cluster import Address, Forbidden
from tests.quick.helpers.writing import Pushed, fields

LEASES = Address("coordination.k8s.io/v1", "Lease", "ophooks")


def push(hooks, name):
    secret = Pushed(hooks, {"key": "one"}, name, {PUSH_TO: f"vaults/Prod/items/{name}"})
    assert secret.settle() == "Pushed"
    return secret


def names(hooks):
    return {lease["metadata"]["name"] for lease in hooks.cluster.list(LEASES)}


def test_a_new_lease_deletes_only_ours_that_have_been_unused_for_an_hour(hooks):
    metadata = {"name": "leader", "namespace": "ophooks"}
    hooks.cluster.put({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata})
    busy = push(hooks, "busy")
    kept = names(hooks)
    idle = push(hooks, "idle")
    (unused,) = names(hooks) - kept
    hooks.clock.advance(3600)
    busy.edit({"key": "two"}).settle()
    hooks.clock.advance(3600)
    push(hooks, "new")
    assert kept < names(hooks)
    assert unused not in names(hooks)
    assert idle.edit({"key": "two"}).settle() == "Pushed"
    assert fields(hooks, "idle") == {"key": "two"}


def test_a_write_does_not_need_the_right_to_delete_leases(hooks, caplog):
    def refuse(_target):
        raise Forbidden("403")

    push(hooks, "first")
    hooks.clock.advance(7200)
    hooks.cluster.remove = refuse
    push(hooks, "second")
    assert len(names(hooks)) == 2
    assert "Unused Leases were not deleted" in caplog.text
