"""A generator with spec.store."""

import pytest

from ophooks.base.formats import digest
from ophooks.base.metadata_keys import ALLOW_MERGE, IGNORE_TAG, PREFER, WRITE_TAG, WRITTEN
from ophooks.generate.randomness import SystemRandomSource
from ophooks.kube.objects import Secret
from ophooks.resources.generators import KeyRule
from ophooks.secrets import records
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import AUTH, KEYS, PASSWORD, STRING, htpasswd_accepts
from tests.quick.helpers.writing import (
    STORE,
    WRITES,
    Stored,
    another_cluster,
    edit_item,
    fields,
    items,
    messages,
)
from tests.support.api import encode
from tests.support.connect import Fault

SYNCED = ("True", "Synced")
SPECS = {
    STRING: {"fields": [{"fieldName": "password"}, {"fieldName": "raw", "encoding": "raw"}]},
    AUTH: {"username": "app"},
    KEYS: {"algorithm": "ed25519"},
}


def stored(hooks, spec=PASSWORD, kind=STRING):
    parent = Stored(hooks, spec, kind)
    assert parent.settle().outcome == SYNCED
    return parent


def running(hooks, spec=PASSWORD, kind=STRING):
    """Return a generator that has its Secret, and no spec.store yet."""
    parent = Stored(hooks, spec, kind).edit(store=None)
    assert parent.settle().outcome == SYNCED
    return parent


def password(parent):
    return parent.data()["password"].decode()


@pytest.mark.parametrize("kind", SPECS)
@pytest.mark.parametrize("start", ["stored", "added", "renewed"])
def test_another_cluster_gets_the_same_bytes(either, kind, start):
    spec = SPECS[kind] | {"revision": "1"}
    parent = (running if start == "added" else stored)(either, spec, kind)
    before = parent.data()
    spec |= STORE | ({"revision": "2"} if start == "renewed" else {})
    assert parent.edit(**spec).settle().outcome == SYNCED
    assert (parent.data() == before) == (start != "renewed")
    assert stored(another_cluster(either), spec, kind).data() == parent.data()
    assert len(either.account.writes) == 1 + (start == "renewed")
    assert len(messages(either, "Renewed")) == (start == "renewed")


def test_nothing_is_written_or_read_while_nothing_changes(hooks):
    parent = stored(hooks, SPECS[AUTH], AUTH)
    before = hooks.cluster.snapshot(), hooks.connect.count()
    assert parent.sync().outcome == SYNCED
    assert hooks.connect.count() == before[1]
    hooks.restart(**WRITES)
    hooks.age_caches()
    assert parent.sync().outcome == SYNCED
    assert hooks.cluster.snapshot() == before[0]
    assert len(hooks.account.writes) == 1


@pytest.mark.parametrize("label", ["password", "Password"])
def test_values_of_a_person_are_used_with_no_right_to_write(hooks, label):
    hooks.restart()
    hooks.store("Backup", {label: "theirs"})
    parent = Stored(hooks, PASSWORD | {"templates": {"url": "db:{{ password }}"}})
    assert parent.sync().data == {"password": "theirs", "url": "db:theirs"}
    assert parent.edit(revision="2").settle().outcome[1] == "WritesDisabled"
    assert WRITTEN not in parent.raw["metadata"].get("annotations", {})
    hooks.restart(**WRITES)
    assert parent.settle().outcome[1] == "ItemNotWritable"
    edit_item(hooks, tags=[WRITE_TAG, IGNORE_TAG])
    assert parent.settle().outcome[1] == "UpdatesIgnored"
    assert password(parent) == "theirs"
    edit_item(hooks, tags=[WRITE_TAG])
    assert parent.settle().outcome == SYNCED
    assert fields(hooks) == {label: password(parent)} != {label: "theirs"}


def test_only_what_is_missing_is_generated(either):
    either.store("Backup", {"password": "theirs", "note": "x"}, tags=[WRITE_TAG])
    parent = stored(either, {"fields": [{"fieldName": "password"}, {"fieldName": "salt"}]})
    assert fields(either) == {
        "password": "theirs",
        "note": "x",
        "salt": parent.data()["salt"].decode(),
    }
    assert password(parent) == "theirs"


def test_adding_store_renews_nothing_under_force_regenerate(hooks):
    parent = running(hooks, PASSWORD | {"forceRegenerate": True})
    before = password(parent)
    assert parent.edit(**STORE).settle().outcome == SYNCED
    assert fields(hooks)["password"] == password(parent) == before
    assert parent.edit(data={"user": "app"}).settle().outcome == SYNCED
    assert fields(hooks)["password"] == password(parent) != before
    assert len(hooks.account.writes) == 2


@pytest.mark.parametrize("side", ["item", "secret"])
@pytest.mark.parametrize("cause", ["added", "edited by hand"])
def test_different_values_stay_until_a_side_is_chosen(hooks, side, cause):
    hooks.store("Backup", {"password": "the item's"}, tags=[WRITE_TAG])
    parent = (running if cause == "added" else stored)(hooks)
    hooks.edit_secret(data=encode({"password": "the Secret's"}))
    answer = parent.edit(**STORE).settle()
    assert answer.outcome[1] == "WriteConflict"
    assert f"{side}@1" in message(answer)
    assert parent.annotate({PREFER: f"{side}@7"}).settle().outcome[1] == "WriteConflict"
    assert (password(parent), hooks.account.writes) == ("the Secret's", [])
    assert parent.annotate({PREFER: f"{side}@1"}).settle().outcome == SYNCED
    chosen = "the item's" if side == "item" else "the Secret's"
    assert fields(hooks)["password"] == password(parent) == chosen


def test_an_edit_reaches_the_secret_by_the_watch_and_the_hash_follows(hooks, tmp_path):
    parent = stored(hooks, SPECS[AUTH], AUTH)
    hooks.tick()
    edit_item(hooks, {"password": "edited"})
    before = hooks.secret()
    hooks.tick()
    assert hooks.secret() != before
    assert parent.sync().data["password"] == "edited"
    assert htpasswd_accepts(parent.data(), tmp_path)
    assert len(hooks.account.writes) == 1


def test_the_public_key_follows_and_a_broken_key_does_not_arrive(hooks):
    parent = stored(hooks, SPECS[KEYS], KEYS)
    first = parent.data()
    edit_item(hooks, {"ssh-privatekey": SystemRandomSource().make(KeyRule("ed25519", 0)).decode()})
    assert parent.settle().outcome == SYNCED
    second = parent.data()
    assert second["ssh-publickey"] != first["ssh-publickey"]
    edit_item(hooks, {"ssh-privatekey": "broken"})
    assert parent.settle().outcome == ("True", "InvalidValue")
    assert parent.data() == second
    assert parent.edit(revision="2").settle().outcome == SYNCED


def test_a_key_with_spaces_for_line_breaks_reaches_no_cluster(hooks):
    parent = stored(hooks, SPECS[KEYS], KEYS)
    before = parent.data()
    pasted = SystemRandomSource().make(KeyRule("ed25519", 0)).decode().replace("\n", " ")
    edit_item(hooks, {"ssh-privatekey": pasted})
    assert (parent.settle().outcome, parent.data()) == (("True", "InvalidValue"), before)
    other = Stored(another_cluster(hooks), SPECS[KEYS], KEYS)
    assert (other.settle().outcome, other.secrets()) == (("False", "InvalidValue"), {})


@pytest.mark.parametrize("lost", ["secret", "item", "field", "both"])
def test_either_side_restores_the_other(hooks, lost):
    parent = stored(hooks)
    before = password(parent)
    if lost in ("secret", "both"):
        parent.delete_secret()
    if lost in ("item", "both"):
        hooks.account.delete(items(hooks)[0]["id"])
    if lost == "field":
        edit_item(hooks, {"password": None})
    hooks.age_caches()
    assert parent.settle().outcome == SYNCED
    assert fields(hooks)["password"] == password(parent)
    assert (
        (password(parent) != before) == bool(messages(hooks, "ValuesReplaced")) == (lost == "both")
    )


def test_each_revision_renews_once_for_two_clusters(hooks):
    spec = PASSWORD | {"revision": "1"}
    first, second = stored(hooks, spec), stored(another_cluster(hooks), spec)
    first.edit(revision="2").settle()
    first.edit(revision="3").settle()
    for revision in "1", "2", "3":
        assert second.edit(revision=revision).settle().outcome == SYNCED
        assert password(second) == password(first)
    assert len(hooks.account.writes) == 3
    assert password(stored(another_cluster(hooks), spec)) == password(first)
    rebuilt = stored(another_cluster(hooks), spec | {"revision": "4"})
    assert fields(hooks)["password"] == password(rebuilt) != password(first)


def test_values_that_arrive_after_a_further_revision_are_recorded_with_their_own(hooks):
    parent = stored(hooks, PASSWORD | {"revision": "1"})
    first = password(parent)
    parent.edit(revision="2")
    for _ in range(10):
        if fields(hooks)["password"] == first:
            hooks.clock.advance(1)
            parent.sync()
    second = fields(hooks)["password"]
    assert password(parent) == first != second
    parent.edit(revision="3")
    seen = set()
    for _ in range(120):
        hooks.clock.advance(1)
        parent.sync()
        state = records.generation_state(Secret(hooks.secret()))
        seen.add((state.revision_digest, password(parent)))
    assert seen | {(digest("1"), first)} == {
        (digest("1"), first),
        (digest("2"), second),
        (digest("3"), fields(hooks)["password"]),
    }
    assert len(hooks.account.writes) == 3


def test_the_period_counts_from_the_time_in_the_item(hooks):
    spec = PASSWORD | {"rotateEvery": "1h"}
    first = stored(hooks, spec)
    hooks.clock.advance(3000)
    second = stored(another_cluster(hooks), spec)
    before = password(first)
    hooks.clock.advance(600)
    assert second.settle().outcome == first.settle().outcome == SYNCED
    assert password(first) == password(second) != before
    assert len(hooks.account.writes) == 2


def test_a_second_manifest_shares_the_values_and_cannot_renew_them(hooks):
    first, second = stored(hooks), Stored(hooks, name="second")
    assert second.settle().data["password"] == password(first)
    assert second.edit(revision="2").settle().outcome[1] == "WriteConflict"
    assert len(hooks.account.writes) == 1


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        (Fault(500), 200),
        (Fault(403, "items"), 200),
        (Fault(404, "item"), 200),
        (Fault(b"[]", "vaults"), 200),
        (Fault(b"[]", "items"), 200),
        ("emptied vault", 55),
        ("no fields", 9),
        ("lag", 9),
    ],
    ids=str,
)
def test_what_only_looks_absent_is_not_generated(hooks, fault, seconds):
    hooks.account.lag = 10 if fault == "lag" else 0
    field = {"id": "password", "label": "password", "value": "in use"}
    content = {"title": "Backup", "tags": [WRITE_TAG], "fields": [field]}
    hooks.account.write(hooks.vault, "", content)
    whole = dict(hooks.account.items)
    if fault == "emptied vault":
        hooks.account.items.clear()
    elif fault == "no fields":
        hooks.account.items |= {item["id"]: item | {"fields": []} for item in items(hooks)}
    elif fault != "lag":
        hooks.connect.misbehave(fault)
    parent = Stored(hooks)
    for _ in range(9):
        assert parent.sync().children == []
        hooks.clock.advance(seconds / 9)
    hooks.connect.behave()
    hooks.account.items |= whole
    hooks.clock.advance(2 if seconds < 200 else 300)
    assert parent.settle().data == {"password": "in use"}
    assert len(hooks.account.writes) == 1


def test_an_outage_between_two_reads_starts_the_proof_again(hooks):
    parent = Stored(hooks)
    parent.sync()
    hooks.connect.misbehave(Fault(500))
    hooks.clock.advance(12)
    assert parent.sync().outcome[1] == "Unreachable"
    hooks.connect.behave()
    hooks.clock.advance(5)
    assert parent.sync().outcome[1] == "WritePending"
    assert not hooks.account.writes


def test_a_new_vault_with_no_items_works(hooks):
    hooks.account.add_vault("New")
    parent = Stored(hooks).edit(store={"itemPath": "vaults/New/items/Backup"})
    assert parent.settle().data == fields(hooks)
    assert hooks.clock() < 30


@pytest.mark.parametrize(
    ("spec", "kind", "reason"),
    [
        ({"data": {"a": "b"}} | STORE, STRING, "InvalidSpec"),
        (PASSWORD | {"store": {"itemPath": "Backup"}}, STRING, "InvalidSpec"),
        (PASSWORD | {"store": {}}, STRING, "InvalidSpec"),
        ({"fields": [{"fieldName": f"k{n}"} for n in range(101)]} | STORE, STRING, "InvalidSpec"),
        (
            PASSWORD | {"store": {"itemPath": f"vaults/Prod/items/{'a' * 26}"}},
            STRING,
            "ItemNotFound",
        ),
        (PASSWORD | {"store": {"itemPath": "vaults/Typo/items/x"}}, STRING, "VaultNotFound"),
    ],
)
def test_a_store_that_cannot_work_makes_nothing(hooks, spec, kind, reason):
    answer = Parent(hooks, spec, kind).sync()
    assert (answer.outcome[1], answer.children, hooks.account.writes) == (reason, [], [])


def test_a_merging_generator_stores_its_own_keys_and_no_others(hooks):
    hooks.put_secret({"theirs": "x"}, metadata={"annotations": {ALLOW_MERGE: "true"}})
    parent = running(hooks, PASSWORD | {"secret": {"mode": "Merge"}})
    assert parent.edit(**STORE).settle().outcome == SYNCED
    assert parent.edit(revision="2").settle().outcome == SYNCED
    parent.edit(store=None, fields=[{"fieldName": "theirs"}, {"fieldName": "password"}]).settle()
    assert parent.edit(**STORE).settle().outcome[1] == "SecretConflict"
    assert fields(hooks)["password"] == password(parent)
    assert "x" not in fields(hooks).values()


def test_a_suspended_generator_writes_nothing(hooks):
    parent = stored(hooks)
    before = password(parent)
    assert parent.edit(suspend=True, revision="2").settle().outcome[1] == "Suspended"
    assert len(hooks.account.writes) == 1
    assert parent.edit(suspend=None).settle().outcome == SYNCED
    assert fields(hooks)["password"] == password(parent) != before


def test_a_pending_write_is_no_warning(hooks):
    assert Stored(hooks).sync().conditions["Synced"]["status"] == "Unknown"
    assert not messages(hooks, "WritePending")


def test_a_new_name_for_the_secret_keeps_the_value_and_the_right_to_renew(hooks):
    parent = stored(hooks)
    before = password(parent)
    assert parent.edit(secret={"name": "other"}).settle().data == {"password": before}
    assert parent.edit(revision="2").settle().data == fields(hooks) != {"password": before}
