"""What the caches cost in requests, and that an old one never undoes a newer write."""

import threading

import pytest

from ophooks.base import metadata_keys
from ophooks.onepassword import fetcher
from ophooks.onepassword.connect import ConnectClient
from ophooks.watch import hook as watcher
from tests.quick.helpers import recordings
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.watching import many, run
from tests.support.api import data
from tests.support.connect import Fault
from tests.support.waiting import eventually


def test_items_that_do_not_fit_the_cache_are_still_not_fetched_again(hooks, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_CACHE_BYTES", 60_000)
    hooks.restart()
    names = [f"app-{number}" for number in range(12)]
    for name in names:
        hooks.store(name, {"key": "x" * 5000, "..bad": "x"}, {"file": b"x" * 5000})
        hooks.ask(name, name)
    first = [hooks.settle(name).body for name in names]
    hooks.connect.requests.clear()
    hooks.age_caches()
    assert [hooks.sync(name).body for name in names] == first
    assert hooks.connect.count("item") == hooks.connect.count("file") == 0

    hooks.edit_secret("app-0", data={"key": "ZWRpdGVk"})
    assert hooks.sync("app-0").data["key"] == "x" * 5000
    assert hooks.connect.count("item") == 1


def test_a_replaced_vault_costs_one_fetch_an_item(hooks):
    names = list(many(hooks, 20))
    hooks.account.vaults[hooks.vault]["name"] = "Retired"
    hooks.vault = hooks.account.add_vault("Prod")
    for name in names:
        hooks.store(name, {"key": "two"})
    assert sorted(run(hooks, 2)) == sorted(names)
    hooks.connect.requests.clear()
    assert [hooks.sync(name).data for name in names] == [{"key": "two"}] * 20
    assert hooks.connect.count() == 20


def test_an_unrelated_item_does_not_sweep_the_whole_vault(hooks):
    many(hooks, 3)
    hooks.cluster.selectors.clear()
    item_id = hooks.store("Unrelated", {"key": "one"})
    assert run(hooks, 4) == []
    assert set(hooks.cluster.selectors) == {
        f"{metadata_keys.ITEM_LABEL} in ({item_id},{metadata_keys.SEVERAL})"
    }


def test_vaults_that_swap_a_title_again_and_again_are_never_undone(hooks):
    hooks.synced({"key": "blue"})
    vaults = {"blue": hooks.vault, "green": hooks.account.add_vault("Standby")}
    hooks.account.add_item(vaults["green"], "App", {"key": "green"})
    old = hooks.client
    for live in ["green", "blue"] * 3:
        for colour, vault in vaults.items():
            hooks.account.vaults[vault]["name"] = "Prod" if colour == live else "Standby"
        hooks.restart()
        assert hooks.settle().data == {"key": live}
        hooks.client = old
        assert hooks.sync().data == {"key": live}


def test_a_deleted_secret_is_not_made_again_from_a_retired_item(hooks):
    item_id = hooks.synced()
    old = hooks.client
    hooks.account.edit(item_id, title="Retired")
    hooks.store("App", {"key": "two"})
    hooks.restart()
    hooks.settle()
    hooks.client = old
    hooks.delete_secret()
    assert hooks.sync().data == {"key": "two"}


@pytest.mark.parametrize("route", ["vaults", "items"])
def test_lists_that_always_come_too_late_are_used_all_the_same(hooks, route, monkeypatch):
    """Each list lands only after its caller has given up, and by then the vault has moved again."""
    hooks.restart(timeout=0.05)
    item_id = hooks.store("App", {"key": "one"})
    hooks.ask()
    eventually(lambda: hooks.post(hooks.request()).status_code == 200)
    hooks.settle()
    eventually(lambda: run(hooks, 2) == [] and hooks.cluster.selectors)
    hooks.account.edit(item_id, {"key": "two"})
    real_sleep = watcher.time.sleep
    monkeypatch.setattr(watcher, "_POLL_SECONDS", 0)
    monkeypatch.setattr(
        watcher.time, "sleep", lambda seconds: (real_sleep(seconds), hooks.clock.advance(0.2))
    )

    def slowly(call):
        hooks.connect.misbehave(Fault("hang", route))
        result = call()
        hooks.connect.behave()
        real_sleep(0.1)
        hooks.account.move_content_version(hooks.vault)
        return result

    assert any(slowly(lambda: run(hooks, 2)) == ["app"] for _ in range(30))
    answers = (slowly(lambda: hooks.post(hooks.request())) for _ in range(30))
    answer = next(answer for answer in answers if answer.status_code == 200)
    assert data(answer.json["children"][0]) == {"key": "two"}


def test_many_slowish_files_do_not_add_up_to_a_long_call(hooks):
    class Slowish(ConnectClient):
        def file(self, item, file):
            hooks.clock.advance(50)
            threading.Event().wait(0.02)
            return super().file(item, file)

    hooks.restart(source=Slowish, POLLING_INTERVAL=3600, WATCH_INTERVAL=3600)
    hooks.store("App", attach={f"file-{number}": b"x" for number in range(8)})
    hooks.ask()
    assert hooks.post(hooks.request()).status_code == 429
    assert hooks.connect.count("file") < 8


def test_a_workload_that_only_shares_a_secret_costs_no_lists_of_its_own(hooks):
    request = recordings.restore(hooks, "server-side-apply", "workload")
    sharer = merged(request["object"], {"metadata": {"name": "other", "uid": "other"}})
    sharer = hooks.cluster.put(sharer)
    for _ in range(5):
        assert hooks.metacontroller.sync(sharer).json["attachments"] == []
    assert len(hooks.secret("web")["metadata"]["ownerReferences"]) == 2
    assert (hooks.connect.count("vaults"), hooks.connect.count("items")) == (1, 1)
