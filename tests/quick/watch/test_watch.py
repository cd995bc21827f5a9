"""The watch, on a clock that the test moves. Each sync after a nudge is made by the test."""

from types import SimpleNamespace

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import AskAgain
from ophooks.onepassword.freshness import TICK_SECONDS
from ophooks.watch import hook as watcher
from tests.quick.helpers.harness import Clock
from tests.quick.helpers.watching import many, run
from tests.support import files
from tests.support.connect import Fault
from tests.support.waiting import eventually


def test_the_shipped_controller_ticks_as_the_code_assumes():
    (controller,) = files.documents(files.ROOT / "metacontroller/controllers/watch.yaml")
    assert controller["spec"]["resyncPeriodSeconds"] == TICK_SECONDS


@pytest.mark.parametrize("count", [1, 50])
def test_an_idle_minute_costs_the_same_for_any_number_of_items(hooks, count):
    unused = hooks.account.add_vault("Unused")
    many(hooks, count)
    assert run(hooks, 60) == []
    assert (hooks.connect.count("vaults"), hooks.connect.count("items")) == (30, 2)
    assert hooks.connect.count("item") == hooks.connect.count(about=unused) == 0


def test_a_longer_watch_interval_makes_fewer_requests(hooks):
    hooks.restart(WATCH_INTERVAL=10)
    many(hooks, 1)
    run(hooks, 60)
    assert hooks.connect.count("vaults") == 6


def test_only_the_stale_secret_is_nudged_once_and_at_the_next_tick(hooks):
    ids = many(hooks, 3)
    hooks.cluster.selectors.clear()
    hooks.account.edit(ids["app-1"], {"key": "two"})
    assert run(hooks, 2) == ["app-1"]
    assert hooks.cluster.selectors == [
        f"{metadata_keys.ITEM_LABEL} in ({ids['app-1']},{metadata_keys.SEVERAL})"
    ]
    assert run(hooks, 60) == []
    assert hooks.sync("app-1").data == {"key": "two"}


def test_a_replica_with_an_older_cache_follows_the_nudge_with_one_fetch(hooks):
    item_id = hooks.store("Shared", {"key": "one"})
    names = many(hooks, 5, "Shared")
    watching, other = hooks.client, hooks.restart()
    hooks.ask("Shared", "new")
    hooks.sync("new")  # A Secret that is current would not have the item fetched.
    hooks.account.edit(item_id, {"key": "two"})
    hooks.client = watching
    assert sorted(run(hooks, 2)) == list(names)
    hooks.client = other
    hooks.connect.requests.clear()
    assert [hooks.sync(name).data for name in names] == [{"key": "two"}] * 5
    assert (hooks.connect.count("item"), hooks.connect.count("items")) == (1, 1)


@pytest.mark.parametrize("change", ["edit", "title", "deleted Secret"])
def test_a_replica_with_an_older_cache_never_rolls_a_secret_back(hooks, change):
    item_id = hooks.synced()
    old = hooks.client
    stale_request = hooks.request()
    if change == "title":
        hooks.account.edit(item_id, title="Retired")
        hooks.store("App", {"key": "two"})
    else:
        hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    hooks.settle()
    hooks.client = old
    if change == "deleted Secret":
        hooks.delete_secret()
        assert hooks.sync().data == {"key": "two"}
    else:
        assert hooks.post(stale_request).json["children"][0]["data"] == hooks.secret()["data"]


def test_a_secret_written_from_an_older_cache_after_the_sweep_is_caught(hooks):
    item_id = hooks.synced()
    run(hooks, 40)
    hooks.ask(name="late")
    stale = hooks.sync("late")
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 2) == ["app"]
    hooks.save(stale)
    assert run(hooks, 4) == ["late"]


def test_a_change_is_not_lost_with_the_replica_that_saw_it(hooks, monkeypatch):
    ids = many(hooks, 2)
    hooks.account.edit(ids["app-0"], {"key": "two"})
    with monkeypatch.context() as dying:
        dying.setattr(hooks.cluster, "patch", lambda secret, _: secret.raw)
        assert run(hooks, 2) == []
    assert hooks.connect.count("items") == 1
    hooks.restart()
    assert run(hooks, 2) == ["app-0"]


def test_a_nudge_that_meets_a_conflict_is_made_at_the_next_tick(hooks, monkeypatch):
    def conflict(*_):
        raise AskAgain("it changed")

    ids = many(hooks, 1)
    hooks.account.edit(ids["app-0"], {"key": "two"})
    with monkeypatch.context() as busy:
        busy.setattr(hooks.cluster, "patch", conflict)
        assert run(hooks, 60) == []
    assert run(hooks, 2) == ["app-0"]


@pytest.mark.parametrize(("lead", "within"), [(None, 30), (2, 2), (10, 30)])
def test_a_change_is_noticed_though_the_content_version_moves_early_or_never(hooks, lead, within):
    ids = many(hooks, 1)
    hooks.account.moves_content_version = False
    if lead:
        hooks.account.move_content_version(hooks.vault)
        assert run(hooks, lead) == []
    hooks.account.edit(ids["app-0"], {"key": "two"})
    assert run(hooks, within) == ["app-0"]


def test_a_title_is_followed_to_another_item_or_vault(hooks):
    ids = many(hooks, 2)
    hooks.account.delete(ids["app-0"])
    assert run(hooks, 60) == ["app-0"]
    hooks.store("app-0", {"key": "two"})
    assert run(hooks, 2) == ["app-0"]
    assert hooks.settle("app-0").data == {"key": "two"}

    hooks.account.vaults[hooks.vault]["name"] = "Retired"
    hooks.account.add_item(hooks.account.add_vault("Prod"), "app-1", {"key": "three"})
    assert run(hooks, 2) == ["app-1"]
    assert hooks.settle("app-1").data == {"key": "three"}


def test_a_vault_first_used_through_another_replica_is_watched(hooks):
    item_id = hooks.account.add_item(hooks.account.add_vault("Other"), "App", {"key": "one"})
    many(hooks, 1)
    watching = hooks.client
    hooks.restart()
    hooks.ask(vault="Other")
    hooks.settle()
    hooks.client = watching
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 2) == ["app"]


@pytest.mark.parametrize(
    ("fault", "nudges_each"), [(Fault(500), 0), (Fault(b"[]"), 1), (Fault(b"[]", "items"), 1)]
)
def test_an_outage_makes_no_storm(hooks, fault, nudges_each):
    """Lists that stay empty cannot be told from a deletion."""
    names = many(hooks, 20)
    hooks.connect.misbehave(fault)
    nudged = []
    for _ in range(30):
        nudged += run(hooks, 2)
        for name in names:
            hooks.sync(name)
    assert sorted(nudged) == sorted(list(names) * nudges_each)
    assert hooks.connect.count() - hooks.connect.count("health") <= 45
    assert hooks.sync("app-0").conditions["Synced"]["status"] == "False"
    assert hooks.sync("app-0").resync <= 2


def test_a_slow_vault_holds_up_no_other(hooks, monkeypatch):
    slow = hooks.account.add_vault("Slow")
    slow_item = hooks.account.add_item(slow, "App", {"key": "one"})
    hooks.ask(vault="Slow")
    hooks.settle()
    ids = many(hooks, 1)
    hooks.connect.misbehave(Fault("hang", about=slow))
    hooks.account.edit(slow_item, {"key": "two"})
    hooks.account.edit(ids["app-0"], {"key": "two"})
    real_sleep = watcher.time.sleep
    monkeypatch.setattr(
        watcher.time, "sleep", lambda seconds: (real_sleep(seconds), hooks.clock.advance(seconds))
    )
    assert run(hooks, 2) == ["app-0"]
    hooks.connect.behave()
    assert run(hooks, 2) == ["app"]


def test_a_burst_is_spread_over_calls_that_each_keep_their_budget(hooks, monkeypatch):
    ids = many(hooks, 120)
    patch = hooks.cluster.patch
    monkeypatch.setattr(
        hooks.cluster, "patch", lambda *args: hooks.clock.advance(0.1) or patch(*args)
    )
    for item_id in ids.values():
        hooks.account.edit(item_id, {"key": "two"})
    calls = [run(hooks, 2) for _ in range(12)]
    assert max(map(len, calls)) <= watcher.BUDGET_SECONDS / 0.1 + 1
    assert sorted(name for call in calls for name in call) == sorted(ids)


@pytest.mark.parametrize("is_answered", [True, False])
def test_a_widely_shared_item_keeps_metacontrollers_queue_short(hooks, monkeypatch, is_answered):
    monkeypatch.setattr(watcher, "NUDGES_PER_BATCH", 2)
    shared = hooks.store("Shared", {"key": "one"})
    names, queue, longest = many(hooks, 10, "Shared"), [], []
    patch, real_sleep, waits = hooks.cluster.patch, watcher.time.sleep, Clock()

    def sleep(_):
        real_sleep(0.001)
        waits.advance(0 if is_answered else 0.1)
        longest.append(len(queue))
        if queue and is_answered:
            hooks.save(hooks.sync(queue.pop(0)))

    def nudge(secret, body):
        queue.append(secret.name)
        return patch(secret, body)

    monkeypatch.setattr(watcher, "time", SimpleNamespace(sleep=sleep, monotonic=waits))
    monkeypatch.setattr(hooks.cluster, "patch", nudge)
    hooks.account.edit(shared, {"key": "two"})
    assert sorted(run(hooks, 2)) == sorted(names)
    assert max(longest) == 4 if is_answered else max(longest) > 4


def test_a_long_sweep_does_not_keep_the_next_rotation_from_being_seen(hooks, monkeypatch):
    shared = hooks.store("Shared", {"key": "one"})
    alone = hooks.synced()
    many(hooks, 20, "Shared")
    patch = hooks.cluster.patch

    def slowly(*args):
        eventually(lambda: not hooks.connection.catalog._fetcher._running)
        hooks.clock.advance(0.2)
        return patch(*args)

    monkeypatch.setattr(hooks.cluster, "patch", slowly)
    hooks.account.edit(shared, {"key": "two"})
    assert 0 < len(run(hooks, 2)) <= watcher.BUDGET_SECONDS / 0.2 + 1 < 20
    hooks.account.edit(alone, {"key": "two"})
    assert "app" in run(hooks, 2)[:4]


def test_the_secret_of_a_rare_item_is_nudged_before_those_of_a_shared_one(hooks):
    shared = hooks.store("Shared", {"key": "one"})
    many(hooks, 3, "Shared")
    alone = hooks.synced()
    for item_id in (shared, alone):
        hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 2)[0] == "app"


def test_secrets_outside_watch_namespace_are_not_nudged(hooks):
    item_id = hooks.synced()
    hooks.restart(WATCH_NAMESPACE="elsewhere")
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 4) == []
