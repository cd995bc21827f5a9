"""Metacontroller's copy of a Secret's data lasts only from its creation to the next sync."""

import json
import random

import pytest

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH, LAST_APPLIED
from ophooks.kube.cluster import Forbidden
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.fake_cluster import address_of
from tests.quick.helpers.generators import made
from tests.support.api import data, encode
from tests.support.canary import CANARY

DYNAMIC, SERVER_SIDE = STRATEGIES = ("dynamic-apply", "server-side-apply")
ASKS = {ITEM_PATH: "vaults/Prod/items/App", ITEM_NAME: "app"}


@pytest.fixture(autouse=True)
def _default_strategy(hooks):
    hooks.metacontroller.strategy = DYNAMIC


def has_copy(secret):
    return "data" in json.loads(secret["metadata"]["annotations"].get(LAST_APPLIED, "{}"))


def rotate(hooks, item_id, values=None, **raw):
    hooks.account.edit(item_id, values, **raw)
    hooks.age_caches()
    return hooks.settle()


@pytest.mark.parametrize("seed", range(20))
def test_no_order_of_changes_and_switches_loses_data_or_leaves_a_copy(hooks, seed):
    chance, engine, values = random.Random(seed), hooks.metacontroller, {"key": "0"}
    item_id = hooks.store("App", values)
    parent = address_of(hooks.ask() if seed % 2 else hooks.put_deployment("web", ASKS))
    for step in range(15):
        action = chance.choice(["rotate", "key", "edit", "delete", "switch"]) if step else "delete"
        if action in ("rotate", "key"):
            change = (
                {"key": str(step)} if action == "rotate" else {"more": chance.choice([None, "x"])}
            )
            hooks.account.edit(item_id, change)
            values = {key: value for key, value in (values | change).items() if value}
        elif action == "edit":
            hooks.edit_secret(data=encode({"key": "edited"}))
        elif action == "switch":
            engine.strategy = chance.choice(STRATEGIES)
        elif hooks.secret():
            hooks.delete_secret()
        hooks.age_caches()
        engine.sync(hooks.cluster.get(parent))
        assert data(hooks.secret()) == values
        assert action in ("delete", "switch") or not has_copy(hooks.secret())
        for _ in range(2):
            engine.sync(hooks.cluster.get(parent))
            assert (data(hooks.secret()), has_copy(hooks.secret())) == (values, False)
        before = hooks.secret()
        answer = engine.sync(hooks.cluster.get(parent)).json
        (child,) = answer.get("children") or answer["attachments"]
        assert (hooks.secret(), "data" in child) == (before, engine.strategy == SERVER_SIDE)


@pytest.mark.parametrize("spec", [{}, {"secret": {"mode": "Merge"}}], ids=["own", "backup"])
def test_generated_values_and_their_backup_have_no_copy(hooks, spec):
    if spec:
        hooks.put_secret({}, metadata={"annotations": {"ophooks/allow-merge": "true"}})
    parent = made(hooks, {"fields": [{"fieldName": "password"}]} | spec)
    before = parent.data()
    parent.edit(revision="2").sync()
    (child,) = parent.children().values()
    assert (data(child)["password"].encode(), has_copy(child)) == (parent.data()["password"], False)
    assert parent.data() != before


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_deletion_that_crosses_an_answer_makes_no_empty_secret(hooks, is_seen):
    hooks.synced()
    request = hooks.metacontroller.request(hooks.parent(), None if is_seen else [])
    answer = hooks.answer(request)
    hooks.delete_secret()
    hooks.save(answer)
    assert (hooks.secret() and data(hooks.secret())) == (None if is_seen else {"key": "one"})


@pytest.mark.parametrize("first", STRATEGIES)
@pytest.mark.parametrize("then", STRATEGIES)
def test_an_update_may_be_larger_than_an_annotation(hooks, first, then):
    hooks.metacontroller.strategy = first
    item_id = hooks.synced()
    hooks.metacontroller.strategy = then
    hooks.account.edit(item_id, {"key": "x" * 400_000})
    hooks.age_caches()
    assert hooks.sync().data == {}
    assert (hooks.settle().outcome[1], len(data(hooks.secret())["key"])) == ("Synced", 400_000)


@pytest.mark.parametrize("is_generated", [False, True])
def test_the_watch_removes_the_copy_from_a_secret_that_has_outlived_its_manifest(
    hooks, is_generated
):
    hooks.store("App", {"key": "one"})
    spec = {"fields": [{"fieldName": "key"}]} if is_generated else {"itemPath": ASKS[ITEM_PATH]}
    Parent(hooks, spec, "StringSecret" if is_generated else "OnePasswordItem").sync()
    hooks.edit_secret(metadata={"ownerReferences": None})
    before = hooks.secret()
    hooks.tick()
    assert (has_copy(before), has_copy(hooks.secret())) == (True, False)
    assert data(hooks.secret()) == data(before)


def test_a_refused_patch_shows_in_the_status_without_the_value(hooks, monkeypatch):
    def refuse(_target, _patch):
        error = Forbidden("403")
        error.refusal = f"denied request: weak key {CANARY}"
        raise error

    item_id = hooks.synced()
    monkeypatch.setattr(hooks.cluster, "patch", refuse)
    answer = rotate(hooks, item_id, {"key": CANARY})
    assert (answer.outcome, data(hooks.secret())) == (("True", "SecretRefused"), {"key": "one"})
    assert message(answer).endswith("denied request: weak key [redacted]")
    for _ in range(12):
        assert hooks.settle().outcome[1] == "SecretRefused"
    monkeypatch.undo()
    assert (hooks.settle().outcome[1], data(hooks.secret())) == ("Synced", {"key": CANARY})
