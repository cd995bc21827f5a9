"""What must not give a generator with spec.store another password."""

import pytest

from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.generate import randomness
from ophooks.resources.generators import KeyRule
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.generators import KEYS, PASSWORD
from tests.quick.helpers.writing import (
    STORE,
    Pushed,
    Stored,
    another_cluster,
    edit_item,
    fields,
    items,
)

SYNCED = ("True", "Synced")


@pytest.mark.parametrize("then", ["restored", "deleted"])
def test_an_archived_item_stops_a_rebuilt_cluster_from_generating(either, then):
    before = Stored(either).settle().data
    active = dict(items(either)[0])
    edit_item(either, state="ARCHIVED")
    rebuilt = Stored(either, name="rebuilt")
    either.clock.advance(1000)
    answer = rebuilt.settle()
    assert (answer.outcome[1], answer.children) == ("ItemNotFound", [])
    assert "is archived" in message(answer)
    either.account.delete(active["id"])
    if then == "restored":
        either.account.items[active["id"]] = active
    either.clock.advance(1000)
    assert rebuilt.settle().data == fields(either)
    assert (fields(either) == before) == (then == "restored")


@pytest.mark.parametrize("made_by", ["generating", "uploading"])
@pytest.mark.parametrize("then", ["followed", "made anew"])
def test_a_renamed_item_stops_a_rebuilt_cluster_from_generating(either, made_by, then):
    first = Stored(either)
    if made_by == "uploading":
        first.edit(store=None).settle()
    before = first.edit(**STORE).settle().data
    edit_item(either, title="Shop")
    either.clock.advance(1000)
    rebuilt = Stored(either, name="rebuilt")
    answer = rebuilt.settle()
    assert (answer.outcome[1], answer.children) == ("ItemNotFound", [])
    assert 'renamed to "Shop"' in message(answer)
    assert 'create an empty item "Backup"' in message(answer)
    if then == "followed":
        rebuilt.edit(store={"itemPath": "vaults/Prod/items/Shop"})
    else:
        either.store("Backup", tags=[WRITE_TAG])
    either.clock.advance(1000)
    assert (rebuilt.settle().data == before) == (then == "followed")


def rebuild(hooks, spec=PASSWORD):
    """Lose the cluster, and apply the same manifest again."""
    hooks.cluster.objects.clear()
    hooks.clock.advance(1000)
    return Stored(hooks, spec)


@pytest.mark.parametrize("made_by", ["a person", "a push", "the manifest, under another path"])
@pytest.mark.parametrize("then", ["followed", "made anew"])
def test_its_receipt_under_another_title_stops_a_rebuilt_cluster(either, made_by, then):
    first = Stored(either)
    if made_by == "a person":
        either.store("Backup", {"user": "app"}, tags=[WRITE_TAG])
    elif made_by == "a push":
        Pushed(either, {"key": "one"}, "plain").settle()
    else:
        first.edit(store={"itemPath": "vaults/Prod/items/Shop"})
    before = first.settle().data
    if items(either):
        edit_item(either, title="Shop")
    rebuilt, writes = rebuild(either), len(either.account.writes)
    answer = rebuilt.settle()
    assert (answer.outcome, answer.children) == (("False", "ItemNotFound"), [])
    assert 'has stored "password" in the item "Shop"' in message(answer)
    assert len(either.account.writes) == writes
    if then == "followed":
        rebuilt.edit(store={"itemPath": "vaults/Prod/items/Shop"})
    else:
        assert f'create an empty item "Backup" with the tag {WRITE_TAG}' in message(answer)
        either.store("Backup", tags=[WRITE_TAG])
    either.clock.advance(1000)
    answer = rebuilt.settle()
    assert (answer.outcome, answer.data == before) == (SYNCED, then == "followed")
    assert fields(either, "Shop")["password"] == before["password"]


def test_a_push_that_takes_the_old_title_first_does_not_hide_the_receipt(hooks):
    Stored(hooks).settle()
    edit_item(hooks, title="Shop")
    rebuilt = rebuild(hooks)
    assert Pushed(hooks, {"key": "one"}, "plain").settle() == "Pushed"
    assert 'delete its field "ophooks: StringSecret shop/app"' in message(rebuilt.settle())
    hooks.account.edit(items(hooks, "Shop")[0]["id"], {"ophooks: StringSecret shop/app": None})
    hooks.age_caches()
    assert rebuilt.settle().outcome == SYNCED


def test_a_receipt_of_another_manifest_or_for_other_values_stops_nothing(hooks):
    Stored(hooks, name="other").edit(store={"itemPath": "vaults/Prod/items/Other"}).settle()
    salt = {"fields": [{"fieldName": "salt"}]}
    Stored(hooks, salt).edit(store={"itemPath": "vaults/Prod/items/Salt"}).settle()
    assert rebuild(hooks).settle().outcome == SYNCED


def test_the_search_for_a_receipt_reads_only_our_items_and_each_once(hooks, sdk):
    for number in range(5):
        hooks.store(f"Theirs {number}", {"key": "value"})
    hooks.store("Backup", {"user": "app"}, tags=[WRITE_TAG])
    Stored(hooks).settle()
    edit_item(hooks, title="Shop")
    rebuilt = rebuild(hooks)
    sdk.calls.clear()
    for _ in range(60):
        assert rebuilt.sync().outcome[1] == "ItemNotFound"
        hooks.clock.advance(1)
    assert (sdk.calls.count("get"), len(sdk.calls) < 8) == (1, True), sdk.calls


def test_an_item_that_is_renamed_and_archived_stops_generating_too(either):
    Stored(either).settle()
    edit_item(either, title="Old", state="ARCHIVED")
    either.clock.advance(1000)
    assert '"Old" is archived' in message(Stored(either, name="rebuilt").settle())


def test_a_slow_rsa_key_does_not_replace_the_renewal_of_another_cluster(hooks, monkeypatch):
    def quick_key(_rule, make=randomness._private_key):
        return make(KeyRule("ed25519", 256))

    monkeypatch.setattr(randomness, "_private_key", quick_key)
    spec = {"algorithm": "rsa", "length": "2048"}
    slow, quick = (Stored(cluster, spec, KEYS) for cluster in (hooks, another_cluster(hooks)))
    assert slow.settle().data == quick.settle().data
    renewed = []

    def while_the_other_renews(rule):
        monkeypatch.setattr(randomness, "_private_key", quick_key)
        renewed.append(quick.edit(revision="2").settle().data)
        return quick_key(rule)

    monkeypatch.setattr(randomness, "_private_key", while_the_other_renews)
    assert [slow.edit(revision="2").settle().data] == renewed
    assert len(hooks.account.writes) == 2


def test_a_secret_that_has_its_values_replaces_an_archived_item(either):
    parent = Stored(either)
    before = parent.settle().data
    edit_item(either, state="ARCHIVED")
    either.clock.advance(1000)
    assert parent.settle().outcome == SYNCED
    assert items(either)[1]["fields"][0]["value"] == before["password"]


def test_the_revision_of_values_that_were_only_read_renews_nothing_later(hooks):
    hooks.store("Backup", {"password": "theirs"}, tags=[WRITE_TAG])
    parent = Stored(hooks, PASSWORD | {"revision": "1"})
    parent.settle()
    renewed = parent.edit(revision="2").settle().data
    assert Stored(another_cluster(hooks), PASSWORD | {"revision": "1"}).settle().data == renewed
