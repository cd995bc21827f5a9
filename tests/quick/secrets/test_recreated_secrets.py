"""A Secret that is made again in an outage has a record, but none of our keys."""

import json

import pytest

from ophooks.base.metadata_keys import ITEM_PATH, RECORD
from ophooks.kube.objects import Secret
from ophooks.secrets import records
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.readers import Reader
from tests.quick.secrets.lifecycle.steps import ALLOWED, by_hand, item, password, settle
from tests.support import pods
from tests.support.api import data
from tests.support.connect import Fault

ASKS = {"annotations": {ITEM_PATH: "vaults/Prod/items/App"}}


def fill(hooks):
    for _ in range(2):
        assert hooks.metacontroller.sync(hooks.secret()).status_code == 200


def create_in_outage(hooks, theirs):
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    hooks.put_secret(theirs, metadata=ASKS)
    fill(hooks)


def recover(hooks):
    hooks.connect.behave()
    hooks.age_caches()
    fill(hooks)


@pytest.mark.parametrize("theirs", [{}, {"theirs": "1"}])
@pytest.mark.parametrize(("value", "restarts"), [("one", 0), ("two", 1)])
def test_pods_that_have_the_keys_keep_running(hooks, theirs, value, restarts):
    item_id, reader = hooks.store("App", {"key": "one"}), Reader(hooks, pods.env_from("app"))
    hooks.put_secret(theirs, metadata=ASKS)
    fill(hooks)
    assert reader.settle() == 0
    hooks.delete_secret()
    create_in_outage(hooks, theirs)
    assert (data(hooks.secret()), reader.settle()) == (theirs, 0)
    hooks.account.edit(item_id, {"key": value})
    recover(hooks)
    assert (data(hooks.secret()), reader.settle()) == (theirs | {"key": value}, restarts)


def test_pods_that_never_had_the_keys_restart_when_they_come(hooks):
    hooks.store("App", {"key": "one"})
    create_in_outage(hooks, {})
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    recover(hooks)
    assert reader.settle() == 1


@pytest.mark.parametrize("cause", ["another Secret", "a release"])
def test_pods_that_are_replaced_meanwhile_restart_when_the_keys_come(hooks, cause):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({}, metadata=ASKS)
    fill(hooks)
    other, reader = password(hooks, "other"), Reader(hooks, pods.env_from("app", "other"))
    settle(other)
    assert reader.settle() == 0
    hooks.delete_secret()
    create_in_outage(hooks, {})
    assert reader.settle() == 0
    if cause == "a release":
        template = {"metadata": {"annotations": {"release": "2"}}}
        reader.edit({"spec": {"template": template}}, "spec", "template")
        reader.add_pod("new", {"creationTimestamp": reader.now()})
    else:
        settle(other.edit(revision="2"))
    assert reader.settle() == (cause == "another Secret")
    recover(hooks)
    assert reader.settle() == 1


def test_the_owners_key_restarts_while_our_item_is_missing(hooks):
    reader = Reader(hooks, pods.env_from("app"))
    hooks.clock.advance(5)
    hooks.put_secret({"theirs": "1"}, metadata=ASKS)
    fill(hooks)
    assert reader.settle() == 0
    by_hand(hooks, theirs="2")
    assert reader.settle() == 1


@pytest.mark.parametrize("updates", ["Always", "Once"])
def test_the_owners_key_is_not_taken_for_a_merged_value(hooks, updates):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({"theirs": "1"}, metadata=ALLOWED)
    app = item(hooks, secret={"mode": "Merge"}, updates=updates)
    settle(app)
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    hooks.delete_secret()
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    hooks.put_secret({"theirs": "1"}, metadata=ALLOWED)
    settle(app)
    assert (data(hooks.secret()), reader.settle()) == ({"theirs": "1"}, 0)


@pytest.mark.parametrize(
    ("record", "values", "awaits"),
    [
        ({}, {"theirs": "1"}, True),
        ({"keys": ["key"]}, {"key": "1"}, False),
        ({"items": {"vaults/V/items/I": f"vaults/{'v' * 26}/items/{'i' * 26}@1"}}, {}, False),
        ({"updates": "Once"}, {}, True),
        ({"updates": "Once"}, {"renewed": "1"}, False),
    ],
)
def test_which_records_come_only_from_failed_syncs(hooks, record, values, awaits):
    text = json.dumps({"secret": f"{NAMESPACE}/app", "items": {}, "keys": []} | record)
    secret = Secret(hooks.put_secret(values, metadata={"annotations": {RECORD: text}}))
    assert (len(records.read_all(secret)), records.awaits_values(secret)) == (1, awaits)
