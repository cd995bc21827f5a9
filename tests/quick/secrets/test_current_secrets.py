"""What a sync costs when the Secret is new or current, and what must still cost a fetch."""

import random
from datetime import timedelta
from unittest.mock import Mock

import pytest

from ophooks.base.metadata_keys import REFRESH
from ophooks.kube.objects import Secret, timestamp
from ophooks.secrets import records
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import HOOK_TOKEN
from tests.quick.secrets.lifecycle.steps import ALLOWED, by_hand, item, settle
from tests.support.api import data

SYNCED = ("True", "Synced")


def fetches_after_a_start(hooks, parent, **settings):
    hooks.restart(**settings)
    hooks.connect.requests.clear()
    assert settle(parent).outcome == SYNCED
    return sum("/items/" in str(request) for request in hooks.connect.requests)


def test_a_first_sync_reads_the_secret_once(hooks, monkeypatch):
    hooks.store("App", {"key": "one"})
    parent, read = item(hooks), Mock(wraps=hooks.context.live_secret)
    monkeypatch.setattr(hooks.context, "live_secret", read)
    assert (parent.sync().data, read.call_count) == ({"key": "one"}, 1)


@pytest.mark.parametrize(
    "spec", [{}, {"data": {"url": "db://{{ key }}"}}, {"secret": {"mode": "Merge"}}]
)
def test_a_new_replica_fetches_no_item_and_writes_nothing(hooks, spec, monkeypatch):
    item_id = hooks.store("App", {"key": "one", "expires": "2030-01-01"})
    if "secret" in spec:
        hooks.put_secret({}, metadata=ALLOWED)
    parent = item(hooks, **spec)
    for value in ("two", "three"):
        settle(parent)
        before = hooks.cluster.snapshot()
        with monkeypatch.context() as patched:
            patched.setattr(records.Record, "__str__", Mock(side_effect=AssertionError("encoded")))
            assert (fetches_after_a_start(hooks, parent), hooks.cluster.snapshot()) == (0, before)
        hooks.account.edit(item_id, {"key": value})
        assert fetches_after_a_start(hooks, parent) == 1
        assert value in str(data(hooks.secret()))


def test_a_new_hook_token_costs_no_fetch(hooks, tmp_path):
    hooks.store("App", {"key": "one"})
    settle(parent := item(hooks))
    (tokens := tmp_path / "tokens").write_text(f"{HOOK_TOKEN}\na-second-token-of-some-length\n")
    assert fetches_after_a_start(hooks, parent, HOOK_TOKEN="", HOOK_TOKEN_FILE=tokens) == 0
    assert records.read(Secret(hooks.secret())).inputs.count(":") == 2


@pytest.mark.parametrize(
    ("change", "settings", "wanted"),
    [
        (lambda hooks: by_hand(hooks, key="edited"), {}, {"key": "one"}),
        (lambda hooks: hooks.edit(spec={"data": {"new": "{{ key }}"}}), {}, {"new": "one"}),
        (lambda hooks: hooks.edit(metadata={"annotations": {REFRESH: "1"}}), {}, {"key": "one"}),
        (lambda _: None, {"ALLOW_EMPTY_VALUES": "true"}, {"key": "one", "empty": ""}),
    ],
    ids=["hand edit", "spec", "refresh", "setting"],
)
def test_a_new_replica_fetches_what_may_differ(hooks, change, settings, wanted):
    hooks.store("App", {"key": "one", "empty": ""})
    settle(parent := item(hooks))
    change(hooks)
    hooks.clock.advance(60)
    assert (fetches_after_a_start(hooks, parent, **settings), data(hooks.secret())) == (1, wanted)


@pytest.mark.parametrize("seed", range(2))
def test_after_any_changes_a_new_replica_gives_what_the_item_has(hooks, seed):
    dice, value, key, allows_empty = random.Random(seed), "0", "", False
    item_id, parent = hooks.store("App", {"key": value, "empty": ""}), item(hooks)
    settle(parent)
    for step in range(12):
        for change in dice.sample(["item", "edit", "spec", "setting", "delete"], dice.randrange(3)):
            if change == "item":
                hooks.account.edit(item_id, {"key": (value := str(step))})
            elif change == "spec":
                key = dice.choice(["", "a", "b"])
                parent.edit(data=None).edit(data={key: "{{ key }}"} if key else None)
            elif change == "setting":
                allows_empty = not allows_empty
            elif hooks.secret() and change == "edit":
                by_hand(hooks, **{max(data(hooks.secret())): "edited"})
            elif hooks.secret():
                hooks.delete_secret()
        hooks.clock.advance(20)
        fetches_after_a_start(hooks, parent, ALLOW_EMPTY_VALUES=allows_empty)
        empty = {"empty": ""} if allows_empty and not key else {}
        assert data(hooks.secret()) == {key or "key": value} | empty


def test_a_new_replica_still_tells_of_a_skipped_field(hooks):
    hooks.store("App", {"key": "one", "..": "no key"})
    settle(parent := Parent(hooks, {"itemPath": "vaults/Prod/items/App"}))
    assert fetches_after_a_start(hooks, parent) == 1
    assert "KeySkipped" in parent.sync().conditions


def test_a_change_in_the_future_counts_as_now_once(hooks):
    item_id = hooks.store("App", {"key": "one"})
    settle(parent := item(hooks))
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    hooks.context.now = lambda: hooks.clock.now() + timedelta(seconds=1000)
    settle(parent)
    hooks.restart()
    now = timestamp(hooks.clock.now())
    for _ in range(2):
        assert settle(parent).status["dataChangedAt"] == now
        times = records.read(Secret(hooks.secret())).changed.key_times
        assert {key: timestamp(at) for key, at in times.items()} == {"key": now}
        hooks.clock.advance(5)
    assert parent.events().count(("Normal", "DataChanged")) == 1
