"""With its watch down, Metacontroller repeats an old copy of a workload. That must cost little."""

from unittest.mock import Mock

import pytest

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.base.problems import Outdated
from ophooks.kube.cluster import Address
from tests.quick.helpers.fleet import Fleet


@pytest.fixture
def fleet(hooks):
    return Fleet(hooks)


def due(fleet, **options):
    """Return a workload whose next sync restarts it."""
    web = fleet.add("a/web", **options)
    fleet.change(db="second")
    fleet.run(3)
    assert not web.restarts
    return web


def requests(hooks, copy):
    """Sync a copy of a workload. Return the names of the calls to the API server."""
    spy, request = Mock(), hooks.metacontroller.request(copy)
    with pytest.MonkeyPatch.context() as patched:
        for name in ("get", "list", "patch", "create", "at_version"):
            spy.attach_mock(Mock(wraps=getattr(hooks.cluster, name)), name)
            patched.setattr(hooks.cluster, name, getattr(spy, name))
        assert hooks.metacontroller.send(request).json["resyncAfterSeconds"] > 0
    return [name for name, _, _ in spy.mock_calls]


@pytest.mark.parametrize("has_conflict", [False, True])
def test_a_copy_that_was_patched_costs_no_request_for_a_while(hooks, fleet, has_conflict):
    web = due(fleet)
    old = web.get()
    if has_conflict:
        web.edit({"metadata": {"labels": {"edited": "yes"}}})
    assert "patch" in requests(hooks, old)
    for _ in range(10):
        assert requests(hooks, old) == []
        hooks.clock.advance(1)
    hooks.clock.advance(5)
    assert "patch" in requests(hooks, old)
    fleet.run(5)
    assert len(web.restarts) == 1


def test_an_old_copy_still_queues_for_a_new_change_and_gets_its_secrets(hooks, fleet):
    web = due(fleet, annotations={ITEM_PATH: "vaults/Prod/items/db", ITEM_NAME: "own"})
    old, own = web.get(), Address("v1", "Secret", "a", "own")
    hooks.metacontroller.sync(old)
    hooks.cluster.delete(own)
    hooks.metacontroller.sync(old)
    assert hooks.cluster.get(own)
    replica = hooks.client
    hooks.account.edit(fleet.items["db"], {"db": "third"})
    fleet.deliver()
    hooks.client = replica
    assert "list" in requests(hooks, old)


@pytest.mark.parametrize("kind", ["Lease", "Deployment"])
def test_a_copy_that_stays_current_is_patched_again(hooks, fleet, kind):
    """A Lease's conflict says nothing of the workload, and a webhook may undo a whole patch."""
    web, patch = due(fleet), hooks.cluster.patch

    def without_effect(target, change):
        if target.kind == kind == "Lease":
            raise Outdated("lost")
        return target.raw if target.kind == kind else patch(target, change)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(hooks.cluster, "patch", without_effect)
        assert "patch" in requests(hooks, web.get())
    assert "patch" in requests(hooks, web.get())


def test_only_a_failure_in_another_namespace_costs_a_read_of_that_namespace(hooks, fleet):
    fleet.add("a/web")
    fleet.add("a/database", "StatefulSet")
    other = fleet.add("b/database", "StatefulSet")
    fleet.change(db="typo")
    fleet.run(30)
    for app, wanted in ((fleet.apps[1], []), (other, ["a"])):
        hooks.restart()
        spy = Mock(wraps=hooks.cluster.get)
        namespace = {"apiVersion": "v1", "kind": "Namespace"}
        metadata = {"name": app.address.namespace}
        hooks.cluster.put(namespace | {"metadata": metadata})
        with pytest.MonkeyPatch.context() as patched:
            patched.setattr(hooks.cluster, "get", spy)
            hooks.metacontroller.sync(app.get())
        addresses = (call.args[0] for call in spy.mock_calls)
        assert [each.name for each in addresses if each.kind == "Namespace"] == wanted
