"""What syncs cost in requests to Connect."""

from ophooks.base.backoff import TokenBucket
from tests.support.connect import Fault


def counts(hooks):
    """Return the requests by route since the last call."""
    counts = {route: hooks.connect.count(route) for route in ("vaults", "items", "item", "file")}
    hooks.connect.requests.clear()
    return {route: count for route, count in counts.items() if count}


def test_a_poll_costs_two_lists_and_one_fetch_for_each_changed_item(hooks):
    def poll():
        hooks.age_caches()
        for name in ids:
            hooks.settle(name)
        return counts(hooks)

    ids = {name: hooks.store(name, {"key": "one"}, {"file": b"x"}) for name in "abcdefghij"}
    for name in ids:
        hooks.ask(name, name)
    assert poll() == {"vaults": 1, "items": 1, "item": 10, "file": 10}
    assert poll() == {"vaults": 1, "items": 1}
    hooks.account.edit(ids["c"], {"key": "two"})
    assert poll() == {"vaults": 1, "items": 1, "item": 1, "file": 1}


def test_an_item_listed_without_a_version_is_fetched_at_each_poll(hooks):
    item_id = hooks.store("App", {"key": "one"}, version=None)
    hooks.ask()
    hooks.settle()
    hooks.account.items[item_id]["fields"][0]["value"] = "two"
    hooks.age_caches()
    assert hooks.settle().data == {"key": "two"}


def test_an_item_newer_than_the_cached_lists_is_found_at_once(hooks):
    hooks.synced()
    hooks.account.add_item(hooks.account.add_vault("New"), "New", {"key": "new"})
    hooks.ask("New", "new", vault="New")
    assert hooks.sync("new").data == {"key": "new"}


def test_a_typo_costs_one_refetch_of_the_lists(hooks):
    hooks.synced()
    hooks.ask("Typo", "typo")
    counts(hooks)
    for _ in range(10):
        assert hooks.sync("typo").outcome == ("False", "ItemNotFound")
    assert counts(hooks) == {"vaults": 1, "items": 1}


def test_many_typos_share_a_budget_of_refetches_that_refills_with_time(hooks):
    hooks.synced()
    for batch in "ab":
        hooks.age_caches()
        hooks.sync()
        counts(hooks)
        for name in (f"{batch}{number}" for number in range(30)):
            hooks.ask(name, name)
            assert hooks.sync(name).outcome == ("False", "ItemNotFound")
        assert counts(hooks) == {"vaults": TokenBucket.BURST, "items": TokenBucket.BURST}


def test_in_an_outage_many_items_share_one_request_and_slow_their_retries(hooks):
    hooks.connect.misbehave(Fault(500))
    waits = []
    for name in (f"item-{number}" for number in range(120)):
        hooks.ask(name, name)
        waits.append(hooks.sync(name).resync)
    assert counts(hooks) == {"vaults": 1}
    assert 0 < waits[0] < waits[-1] < 600
