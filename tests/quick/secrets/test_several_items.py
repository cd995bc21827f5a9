"""A Secret that is made from more than one item or path."""

import logging

import pytest

from ophooks.base import metadata_keys
from ophooks.onepassword import fetcher
from ophooks.onepassword.catalog import Catalog
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.service_accounts import with_service_account
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault

APP = "vaults/Prod/items/App"
TWO_ITEMS = {"itemPath": APP, "data": {"a": "{{ key }}", "b": "op://Other/Mail/key"}}


@pytest.fixture
def two(hooks):
    """A Secret that draws on two vaults, and the two items' IDs."""
    other = hooks.account.add_vault("Other")
    ids = hooks.store("App", {"key": "a1"}), hooks.account.add_item(other, "Mail", {"key": "b1"})
    parent = Parent(hooks, TWO_ITEMS)
    assert parent.settle().data == {"a": "a1", "b": "b1"}
    return parent, *ids


def test_a_rotation_of_any_item_is_nudged_and_written(hooks, two):
    parent, app, mail = two
    for item_id, expected in [(mail, {"a": "a1", "b": "new"}), (app, {"a": "new", "b": "new"})]:
        for _ in range(25):
            hooks.clock.advance(2)
            hooks.tick()
        hooks.account.edit(item_id, {"key": "new"})
        hooks.clock.advance(2)
        hooks.tick()
        assert item_id in parent.secrets()["app"]["metadata"]["annotations"][metadata_keys.NUDGE]
        answer = parent.settle()
        assert answer.data == expected
    assert (answer.status["itemPath"], answer.status["itemVersion"]) == (APP, 2)
    assert answer.status["items"] == [
        {"path": "vaults/Other/items/Mail", "version": 2},
        {"path": APP, "version": 2},
    ]


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda hooks, item: hooks.account.delete(item), "ItemNotFound"),
        (lambda hooks, item: hooks.account.edit(item, {"key": None, "x": CANARY}), "FieldNotFound"),
        (
            lambda hooks, item: hooks.account.edit(item, tags=[metadata_keys.IGNORE_TAG]),
            "UpdatesIgnored",
        ),
        (lambda hooks, item: hooks.account.edit(item, version=0), "SourceBehind"),
        (lambda hooks, item: hooks.connect.misbehave(Fault(500, about=item)), "Unreachable"),
    ],
)
def test_trouble_with_one_item_holds_the_whole_secret(hooks, two, caplog, harm, reason):
    parent, app, mail = two
    caplog.set_level(logging.INFO)
    before = parent.secrets()
    hooks.account.edit(app, {"key": CANARY})
    harm(hooks, mail)
    hooks.restart()
    answer = parent.settle()
    assert answer.outcome == ("True", reason)
    # The record notes the ignore tag.
    part = (lambda raw: raw["data"]) if reason == "UpdatesIgnored" else (lambda raw: raw)
    assert part(parent.secrets()["app"]) == part(before["app"])
    assert not leaks(str(answer.body) + caplog.text)


def test_a_bad_spec_leaves_a_secret_of_several_items_as_it_is(two):
    parent = two[0]
    before = parent.secrets()
    assert parent.edit(data={"a": "{{"}).settle().outcome == ("False", "InvalidSpec")
    assert parent.secrets() == before


def test_ready_waits_for_the_secret_of_this_spec(hooks, two):
    parent = two[0]
    assert parent.edit(data={"c": "literal"}).sync().outcome == ("Unknown", "Writing")
    assert parent.sync().outcome == ("True", "Synced")
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    assert parent.edit(secret={"labels": {"a": "b"}}).settle().outcome == ("True", "Unreachable")
    assert parent.edit(data={"c": "other"}).settle().outcome == ("Unknown", "Unreachable")


def test_a_field_that_is_newer_than_the_cache_is_found_at_once(hooks, two):
    parent, app, _ = two
    hooks.account.edit(app, {"added": "1"})
    assert parent.edit(data={"c": "{{ added }}"}).sync().data["c"] == "1"
    parent.edit(data={"c": "{{ typo }}"}).sync()
    hooks.connect.requests.clear()
    assert [parent.sync().outcome[1] for _ in range(5)] == ["FieldNotFound"] * 5
    assert hooks.connect.count() == 0


def test_a_secret_whose_items_left_the_cache_costs_no_fetch(hooks, two, monkeypatch):
    parent = two[0]
    monkeypatch.setattr(fetcher, "MAX_CACHE_BYTES", 2)
    hooks.restart()
    parent.sync()
    hooks.connect.requests.clear()
    assert parent.sync().outcome == ("True", "Synced")
    assert hooks.connect.count("item") == 0


def test_a_secret_that_no_longer_uses_an_item_loses_the_metadata_that_names_it(two):
    parent = two[0]
    assert parent.edit(itemPath=None, data={"a": "text", "b": None}).settle().data == {"a": "text"}
    metadata = parent.secrets()["app"]["metadata"]
    assert [*metadata["labels"], *metadata["annotations"]] == [
        metadata_keys.CONTROLLER_UID,
        metadata_keys.RECORD,
    ]


def test_an_included_item_with_no_values_holds_nothing_back_unless_it_lost_them(hooks):
    app, extra = hooks.store("App", {"key": "1"}), hooks.store("Extra")
    parent = Parent(hooks, {"itemPath": APP, "include": [{"itemPath": "vaults/./items/Extra"}]})
    parent.settle()
    hooks.account.edit(app, {"key": "2"})
    hooks.age_caches()
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), {"key": "2"})

    hooks.account.edit(extra, {"more": "1"})
    hooks.age_caches()
    parent.settle()
    hooks.account.items[extra]["fields"] = []
    hooks.account.edit(app, {"key": "3"})
    hooks.restart()
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "BadReply"), {"key": "2", "more": "1"})


def test_two_spellings_of_an_item_never_give_two_versions(hooks, monkeypatch):
    item_id, read = hooks.store("App", {"user": "1", "password": "1"}), Catalog.get

    def rotate_after(catalog, *arguments):
        item = read(catalog, *arguments)
        if item.ref.version == 1:
            hooks.account.edit(item_id, {"user": "2", "password": "2"})
            hooks.clock.advance(3)  # Past the age of a list, and within the call's timeout.
        return item

    monkeypatch.setattr(Catalog, "get", rotate_after)
    data = {"user": "op://Prod/App/user", "password": "op://prod/app/password"}
    assert Parent(hooks, {"data": data}).sync().data == {"user": "2", "password": "2"}


def test_the_watch_spends_no_quota_on_an_item_that_left_the_cache(hooks, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_CACHE_BYTES", 8000)
    sdk = with_service_account(hooks)
    for name in "abcdefgh":
        hooks.store(name, {"key": "1"})
    for name in "abcdefgh":
        Parent(hooks, {"data": {"key": f"op://Prod/{name}/key"}}, name=name).settle()
    sdk.calls.clear()
    for _ in range(8):
        hooks.clock.advance(480)
        hooks.tick()
    assert "vaults" in sdk.calls
    assert "get" not in sdk.calls
