"""What must not give a generator with spec.store another password."""

import pytest

from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.generate import randomness
from ophooks.resources.generators import KeyRule
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.generators import KEYS, PASSWORD
from tests.quick.helpers.writing import (
    STORE,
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
@pytest.mark.parametrize("then", ["followed", "untagged"])
def test_a_renamed_item_stops_a_rebuilt_cluster_from_generating(either, made_by, then):
    first = Stored(either)
    if made_by == "uploading":
        first.edit(store=None).settle()
    before = first.edit(**STORE).settle().data
    (item,) = items(either)
    edit_item(either, title="Shop")
    either.clock.advance(1000)
    rebuilt = Stored(either, name="rebuilt")
    answer = rebuilt.settle()
    assert (answer.outcome[1], answer.children) == ("ItemNotFound", [])
    assert 'renamed to "Shop"' in message(answer)
    assert item["tags"][1] in message(answer)
    if then == "followed":
        rebuilt.edit(store={"itemPath": "vaults/Prod/items/Shop"})
    else:
        either.account.edit(item["id"], tags=[WRITE_TAG])
    either.clock.advance(1000)
    assert (rebuilt.settle().data == before) == (then == "followed")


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
