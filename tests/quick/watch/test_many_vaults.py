"""What the watch costs with many vaults, within the cache of lists and past it."""

import pytest

from ophooks.onepassword import fetcher
from ophooks.watch import sweeps
from tests.quick.helpers.watching import run

VAULTS = 30
LIST_BYTES = 506  # For one item with the title App.


def start(hooks, monkeypatch, room_for):
    """Have one Secret from each vault, and return the items' IDs by the Secret's name."""
    monkeypatch.setattr(fetcher, "MAX_LISTS_BYTES", room_for * LIST_BYTES)
    hooks.restart()
    ids = {}
    for name in (f"app-{number}" for number in range(VAULTS)):
        ids[name] = hooks.account.add_item(hooks.account.add_vault(name), "App", {"key": "one"})
    for name in ids:
        hooks.ask("App", name, vault=name)
        hooks.save(hooks.sync(name))
    assert run(hooks, 60) == []
    hooks.connect.requests.clear()
    return ids


@pytest.mark.parametrize("room_for", [VAULTS, VAULTS - 1, 10])
def test_each_vault_is_listed_once_in_30_seconds_and_a_rotation_is_noticed_at_once(
    hooks, monkeypatch, room_for
):
    ids = start(hooks, monkeypatch, room_for)
    hooks.cluster.selectors.clear()
    counts = []
    for _ in range(15):
        assert run(hooks, 2) == []
        counts.append(hooks.connect.count("items") - sum(counts))
    listed = [path for route, path in hooks.connect.requests if route == "items"]
    assert len(listed) == len(set(listed)) == VAULTS
    assert max(counts) < VAULTS * 2 / 3
    assert len(hooks.cluster.selectors) <= 1

    for name in list(ids)[::5]:
        hooks.account.edit(ids[name], {"key": "two"})
        assert run(hooks, 2) == [name]
    hooks.account.moves_content_version = False
    for item_id in ids.values():
        hooks.account.edit(item_id, {"key": "three"})
    assert sorted(run(hooks, 30)) == sorted(ids)


@pytest.mark.parametrize(("room_for", "warnings"), [(VAULTS, 0), (VAULTS // 2, 1)])
def test_the_limit_shows_in_a_gauge_and_one_warning(hooks, monkeypatch, caplog, room_for, warnings):
    start(hooks, monkeypatch, room_for)
    assert caplog.text.count("of the cache of lists") == warnings
    assert (
        f"ophooks_list_cache_usage_ratio {VAULTS / room_for}" in hooks.client.get("/metrics").text
    )


def test_the_cache_holds_the_stated_number_of_items(hooks):
    hooks.store("x" * 40, {"key": "one"})
    hooks.ask("x" * 40)
    hooks.settle()
    run(hooks, 4)
    (vault,) = hooks.connection.catalog.latest_vaults()
    size = hooks.connection.catalog.cached_items(vault).size
    assert 100_000 * size <= fetcher.MAX_LISTS_BYTES


def test_a_start_does_not_sweep_once_for_each_vault(hooks, monkeypatch):
    start(hooks, monkeypatch, VAULTS)
    hooks.restart()
    hooks.cluster.selectors.clear()
    assert run(hooks, 60) == []
    wide = [selector for selector in hooks.cluster.selectors if "notin" not in selector]
    assert wide == [sweeps.GENERATED.selector, *[sweeps.EVERYTHING.selector] * 4]


def test_files_do_not_push_out_the_lists(hooks, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_CACHE_BYTES", 20_000)
    hooks.restart()
    hooks.synced(attach={f"file-{number}": b"x" * 5000 for number in range(6)})
    assert hooks.connect.count("items") == 1
