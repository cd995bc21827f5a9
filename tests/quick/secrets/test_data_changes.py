"""Each change of data, and each failure, is one Event and one log line."""

import logging

import pytest

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.kube.cluster import Address
from tests.quick.helpers.generators import made
from tests.quick.helpers.harness import NAMESPACE
from tests.support.api import encode
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault

PATH = "vaults/Prod/items/App"
ROTATED = f'"key", "new" changed in the Secret "app". "{PATH}" went from version 1 to 2.'


def events(hooks, reason="DataChanged"):
    found = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    return [one["message"] for one in found if one["reason"] == reason]


def rotate(hooks, item_id, values):
    hooks.account.edit(item_id, values)
    hooks.restart()


def test_a_change_is_reported_once_and_only_after_it_is_written(hooks, caplog):
    caplog.set_level(logging.INFO)
    item_id = hooks.synced({"key": "one", "same": "1"})
    assert "dataChangedAt" not in hooks.parent()["status"]
    hooks.clock.advance(61)
    rotate(hooks, item_id, {"key": CANARY, "new": CANARY})
    answer = hooks.sync()
    assert ("dataChangedAt" in answer.status, events(hooks)) == (False, [])
    hooks.save(answer)
    for _ in range(3):
        hooks.restart()
        assert hooks.sync().status["dataChangedAt"] == "2025-01-01T00:01:01Z"
    assert events(hooks) == [ROTATED]
    assert [one.getMessage() for one in caplog.records].count(ROTATED) == 1
    assert not leaks(str(hooks.secret()["metadata"]) + caplog.text)


def test_a_change_that_the_status_has_costs_no_further_request(hooks, monkeypatch):
    rotate(hooks, hooks.synced(), {"key": "two"})
    hooks.settle()
    hooks.restart()
    monkeypatch.setattr(hooks.cluster, "create", None)
    assert hooks.settle().outcome == ("True", "Synced")


def test_two_changes_in_one_second_are_two_events_and_a_new_version_alone_is_none(hooks):
    item_id = hooks.synced()
    for values in ({"key": "two"}, {"key": "three"}, {}):
        rotate(hooks, item_id, values)
        answer = hooks.settle()
    assert [text[-7:] for text in events(hooks)] == ["1 to 2.", "2 to 3."]
    assert answer.status["dataChangedAt"] == "2025-01-01T00:00:01Z"


def test_a_repair_and_another_item_say_what_they_are(hooks):
    item_id = hooks.synced()
    hooks.edit_secret(data=encode({"key": "by hand"}))
    hooks.settle()
    hooks.account.delete(item_id)
    hooks.store("App", {"key": "two"})
    hooks.restart()
    hooks.settle()
    repair, other = events(hooks)
    assert repair.endswith("is still at version 1.")
    assert other.endswith("is an item that it did not have, at version 1.")


@pytest.mark.parametrize("kind", ["workload", "filled"])
def test_a_parent_with_no_status_reports_a_change_once(hooks, kind):
    item_id = hooks.store("App", {"key": "one"})
    if kind == "workload":
        hooks.put_deployment("web", {ITEM_PATH: PATH, ITEM_NAME: "app"})
    else:
        hooks.put_secret({"key": "one"}, metadata={"annotations": {ITEM_PATH: PATH}})
    parent = hooks.deployment if kind == "workload" else hooks.secret
    hooks.metacontroller.sync(parent())
    rotate(hooks, item_id, {"key": "two", "new": "1"})
    for _ in range(3):
        hooks.metacontroller.sync(parent())
    assert events(hooks) == [ROTATED]

    (event,) = (one for one in hooks.cluster.objects if one.kind == "Event")
    hooks.cluster.delete(event)
    hooks.clock.advance(3600)
    hooks.metacontroller.sync(parent())
    assert events(hooks) == []


def test_a_renewal_has_its_own_event_and_no_second_one(hooks):
    parent = made(hooks)
    stale = parent.edit(revision="2").raw
    assert "dataChangedAt" in parent.sync().status
    hooks.metacontroller.sync(stale)
    assert parent.events() == [("Normal", "Renewed")]


def test_each_failure_of_an_item_is_one_event(hooks):
    hooks.synced()
    for count in (1, 2):
        hooks.connect.misbehave(Fault(500))
        for _ in range(2):
            hooks.restart()
            hooks.settle()
        assert len(events(hooks, "Unreachable")) == count
        hooks.connect.behave()
        hooks.age_caches()
        assert hooks.settle().outcome == ("True", "Synced")


def test_a_change_that_our_own_patch_writes_is_reported_too(hooks):
    rotate(hooks, hooks.synced({"key": "1", "new": "1"}), {"key": "2", "new": None})
    hooks.settle()
    assert (len(hooks.cluster.patches), events(hooks)) == (1, [ROTATED])
