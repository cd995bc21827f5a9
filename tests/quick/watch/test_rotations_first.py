"""A rotation costs one status write, and does not wait behind syncs that change nothing."""

import random

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.cluster import Address
from ophooks.sync.retries import BUSY_SYNCS, Retries
from tests.quick.helpers.harness import NAMESPACE, Clock
from tests.quick.helpers.watching import many, run
from tests.support.api import encode
from tests.support.connect import Fault

APP = "app-0"


@pytest.fixture
def item_id(hooks):
    return many(hooks, 2)[APP]


def rotate(hooks, item_id):
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 2) == [APP]


def flood(hooks):
    """Sync another item until the replica postpones it."""
    request = hooks.request("app-1")
    assert any(hooks.post(request).status_code == 429 for _ in range(BUSY_SYNCS + 1))


def test_a_rotation_changes_the_status_once_when_the_secret_has_been_seen(hooks, item_id):
    before = hooks.parent(APP)["status"]
    rotate(hooks, item_id)
    hooks.save(answer := hooks.sync(APP))
    assert (answer.data, answer.status) == ({"key": "two"}, before)
    after = hooks.sync(APP)
    assert (after.outcome, after.status["itemVersion"]) == (("True", "Synced"), 2)


def test_a_second_attempt_to_write_shows_in_the_status_on_any_replica(hooks, item_id):
    rotate(hooks, item_id)
    assert hooks.sync(APP).outcome == ("True", "Synced")
    hooks.edit_secret(APP, metadata={"annotations": {"example.com/edit": "1"}})
    second = hooks.sync(APP)
    assert (second.outcome, second.status["itemVersion"]) == (("True", "Writing"), 1)
    hooks.edit(APP, status=second.status)
    hooks.restart()
    assert hooks.sync(APP).outcome == ("True", "Writing")


def test_a_new_spec_during_a_rotation_is_not_synced_before_it_is_written(hooks, item_id):
    rotate(hooks, item_id)
    hooks.edit(APP, spec={"secret": {"labels": {"team": "shop"}}})
    assert hooks.sync(APP).outcome[1] == "Writing"


def test_a_rotation_that_cannot_be_read_is_reported_at_once(hooks, item_id):
    rotate(hooks, item_id)
    hooks.connect.misbehave(Fault(503, "item"))
    assert hooks.sync(APP).outcome == ("True", "Unreachable")


def test_a_sync_with_nothing_to_write_is_postponed_once_and_only_in_a_flood(hooks, item_id):
    assert hooks.post(hooks.request(APP)).status_code == 200
    flood(hooks)
    response = hooks.post(hooks.request(APP))
    assert (response.status_code, response.headers["Retry-After"]) == (429, "10")
    assert hooks.sync(APP).outcome == ("True", "Synced")
    hooks.clock.advance(3)
    assert hooks.sync(APP).outcome == ("True", "Synced")


def write_rotation(hooks, item_id):
    rotate(hooks, item_id)
    hooks.save(hooks.sync(APP))


def reported(hooks):
    return [event["reason"] for event in hooks.cluster.list(Address("v1", "Event", NAMESPACE))]


def test_a_rotation_has_its_event_at_once_and_its_status_after_other_secrets(hooks, item_id):
    write_rotation(hooks, item_id)
    flood(hooks)
    assert hooks.post(hooks.request(APP)).status_code == 429
    assert reported(hooks) == ["DataChanged"]
    assert hooks.sync(APP).status["itemVersion"] == 2
    assert reported(hooks) == ["DataChanged"]


def test_an_invalid_spec_does_not_cost_a_rotation_its_event(hooks, item_id):
    write_rotation(hooks, item_id)
    hooks.edit(APP, spec={"itemPath": "no path"})
    assert hooks.sync(APP).outcome[0] == "False"
    assert "DataChanged" in reported(hooks)


def write_rotation_again(hooks, item_id):
    rotate(hooks, item_id)
    hooks.sync(APP)
    hooks.save(hooks.sync(APP))


def lose_namespace_owner(hooks, _):
    metadata = {"name": NAMESPACE, "uid": "namespace"}
    hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    hooks.edit(APP, spec={"secret": {"onDelete": "Keep"}})
    hooks.settle(APP)
    first, _ = hooks.secret(APP)["metadata"]["ownerReferences"]
    hooks.edit_secret(APP, metadata={"ownerReferences": [first]})


def on_secret(**metadata):
    return lambda hooks, _: hooks.edit_secret(APP, metadata=metadata)


def on_manifest(**metadata):
    return lambda hooks, _: hooks.edit(APP, metadata=metadata)


CHANGES = {
    "rotation with a status that says Writing": write_rotation_again,
    "lost Namespace owner": lose_namespace_owner,
    "another writer's key": lambda hooks, _: hooks.edit_secret(APP, data=encode({"theirs": "1"})),
    "adoption": on_secret(annotations={metadata_keys.ADOPT: f"OnePasswordItem/{APP}"}),
    "copy of the data": on_secret(annotations={metadata_keys.LAST_APPLIED: '{"data":{"a":""}}'}),
    "lost label of the watch": on_secret(labels={metadata_keys.ITEM_LABEL: None}),
    "terminating Secret": on_secret(deletionTimestamp="2025-01-01T00:00:00Z"),
    "new label": on_manifest(labels={"team": "shop"}),
    "no more restarts": on_manifest(annotations={metadata_keys.AUTO_RESTART: "false"}),
    "rotation": rotate,
    "deleted Secret": lambda hooks, _: hooks.delete_secret(APP),
    "edited Secret": lambda hooks, _: hooks.edit_secret(APP, data=encode({"key": "by hand"})),
    "replaced Secret": lambda hooks, _: hooks.edit(APP, status={"secretUID": "another"}),
    "lost record": on_secret(annotations={metadata_keys.RECORD: None}),
    "denial": on_secret(annotations={metadata_keys.NUDGE: "denied"}),
    "new spec": lambda hooks, _: hooks.edit(APP, spec={"suspend": True}),
    "no status": lambda hooks, _: hooks.edit(APP, status=None),
    "refresh": on_manifest(annotations={metadata_keys.REFRESH: "1"}),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_sync_with_work_to_do_is_never_postponed(hooks, item_id, change):
    CHANGES[change](hooks, item_id)
    flood(hooks)
    assert hooks.post(hooks.request(APP)).status_code == 200


def test_a_postponed_sync_is_served_however_long_the_queue_is():
    retries = Retries(600, clock := Clock())
    uids = [str(number) for number in range(3 * BUSY_SYNCS)]
    postponed = [uid for uid in uids if retries.postponement(uid, lambda: True)]
    clock.advance(900)
    assert len(postponed) > BUSY_SYNCS
    assert not any(retries.postponement(uid, lambda: True) for uid in postponed)


@pytest.mark.parametrize("seed", range(5))
def test_two_replicas_together_never_postpone_past_the_polling_interval(seed):
    rng = random.Random(seed)
    interval = rng.choice([5, 30, 120, 600, 3600])
    retries = Retries(interval, Clock())
    waits = [retries.postponement(str(uid), lambda: True) for uid in range(rng.randint(200, 5000))]
    assert not any(waits[: BUSY_SYNCS - 1])
    assert retries.regular + 2 * max(waits) <= interval
    assert all(waits[BUSY_SYNCS:]) == (interval > 5)
