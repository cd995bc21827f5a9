"""secret.mode: Merge. Several writers, each with its own record."""

import itertools
import random
from unittest.mock import Mock

import pytest

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import ADOPT, ALLOW_MERGE
from ophooks.secrets import records
from tests.quick.helpers import watching
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.readers import ON, Reader
from tests.quick.secrets.lifecycle.steps import (
    ALLOWED,
    by_hand,
    delete,
    item,
    owners,
    password,
    settle,
)
from tests.support import pods
from tests.support.api import data

MERGE, THEIRS = {"name": "app", "mode": "Merge"}, {"theirs": "1"}
SYNCED, CONFLICT = ("True", "Synced"), ("False", "SecretConflict")


@pytest.fixture(autouse=True)
def items(hooks):
    hooks.put_secret(THEIRS, metadata=ALLOWED)
    return {title: hooks.store(title, {title: "one"}) for title in "ab"}


def merging(hooks, name, title=None, **spec):
    parent = item(hooks, name, title or name, secret=MERGE, **spec)
    settle(parent)
    return parent


def notified(hooks):
    """Call the Secret's hook, and return the manifests that it has synced."""
    hooks.cluster.patches.clear()
    assert hooks.metacontroller.sync(hooks.secret(), controller="ophooks-merges").json == {}
    return [address.name for address, _ in hooks.cluster.patches if address.kind != "Secret"]


def test_several_manifests_add_keys_and_none_owns_the_secret(hooks):
    a, b, generated = merging(hooks, "a"), merging(hooks, "b"), password(hooks, secret=MERGE)
    answers = [settle(one) for one in (generated, a, b)]
    assert [one.outcome for one in answers] == [SYNCED] * 3
    assert [len(one.children) for one in answers] == [1, 0, 0]  # The generator's backup.
    assert all(one.status.keys().isdisjoint({"secretUID", "secret"}) for one in answers)
    assert (data(hooks.secret()).keys(), owners(hooks)) == ({"theirs", "a", "b", "password"}, [])
    assert not [key for key in hooks.secret()["metadata"]["annotations"] if "1password" in key]
    assert ("Warning", "ValuesReplaced") not in a.events()
    assert notified(hooks) == []
    settle(a.edit(data={"renamed": "{{ a }}"}))
    assert data(hooks.secret()).keys() == {"theirs", "renamed", "b", "password"}


def test_a_rotation_and_a_hand_edit_reach_only_their_manifest_and_restart_once(hooks, items):
    parents = {name: merging(hooks, name) for name in "ab"}
    reader = Reader(hooks, pods.env_from("app"))
    assert (reader.settle(), watching.run(hooks, 40)) == (0, [])
    for name, parent in parents.items():
        hooks.account.edit(items[name], {name: "two"})
        assert watching.run(hooks, 4) == ["app"]
        assert notified(hooks) == [name]
        settle(parent)
        assert (data(hooks.secret())[name], reader.settle()) == ("two", 1)
        by_hand(hooks, **{name: "edited"})
        assert (notified(hooks), reader.settle()) == ([name], 0)
        settle(parent)
        assert (data(hooks.secret())[name], reader.settle()) == ("two", 0)


@pytest.mark.parametrize("count", [2, 40])
def test_a_rotation_for_many_writers_is_one_nudge_one_write_and_one_restart(
    hooks, items, count, monkeypatch
):
    names = [f"m{number}" for number in range(count)]
    paths = zip(names, itertools.cycle(["a", items["a"]]))  # By title and by ID.
    parents = [merging(hooks, name, path, data={name: "{{ a }}"}) for name, path in paths]
    merging(hooks, "b")
    reader = Reader(hooks, pods.env_from("app"))
    assert (reader.settle(), watching.run(hooks, 4)) == (0, [])
    hooks.account.edit(items["a"], {"a": "two"})
    assert watching.run(hooks, 2) == ["app"]
    parse = Mock(wraps=records._parse)
    monkeypatch.setattr(records, "_parse", parse)
    assert notified(hooks) == names
    assert sum(bool(records.id_of(*call.args)) for call in parse.mock_calls) <= 4 * (count + 1)
    assert [address.kind for address, _ in hooks.cluster.patches].count("Secret") == 1
    assert data(hooks.secret()) == THEIRS | {"b": "one"} | dict.fromkeys(names, "two")
    assert notified(hooks) == []
    assert [one.sync().status["itemVersion"] for one in parents] == [2] * count
    assert (len(hooks.cluster.patches), reader.settle()) == (0, 1)
    assert {event for event in parents[0].events() if event[0] == "Warning"} == set()


def test_a_poll_leaves_a_shared_rotation_to_the_secrets_hook_but_not_for_long(hooks, items):
    x, y, z = (merging(hooks, name, "a", data={name: "{{ a }}"}) for name in "xyz")
    hooks.account.edit(items["a"], {"a": "two"})
    hooks.age_caches()
    assert x.sync().outcome == SYNCED  # It is ahead of the watch, so it nudges the others.
    assert (y.call().status_code, z.call().status_code) == (429, 429)
    hooks.clock.advance(6)
    assert (y.sync().outcome, z.sync().outcome) == (SYNCED, SYNCED)
    assert data(hooks.secret()) == THEIRS | dict.fromkeys("xyz", "two")


def test_a_conflict_with_a_sibling_is_no_revert(hooks, items, monkeypatch):
    def too_late(target, patch, send=hooks.cluster.patch):
        hooks.edit_secret(metadata={"annotations": {"sibling": str(target.version)}})
        return send(target, patch)

    a = merging(hooks, "a")
    hooks.account.edit(items["a"], {"a": "two"})
    hooks.age_caches()
    monkeypatch.setattr(hooks.cluster, "patch", too_late)
    assert [a.call().status_code for _ in range(10)] == [429] * 10
    monkeypatch.undo()
    assert (a.sync().outcome, data(hooks.secret())["a"]) == (SYNCED, "two")


def test_a_writer_with_a_problem_holds_up_no_sibling(hooks, items):
    hooks.account.edit(items["a"], {"a": "one", "other": "one"})
    a, b = (
        merging(hooks, "a", data={"x": "{{ other }}"}),
        merging(hooks, "b", "a", data={"y": "{{ a }}"}),
    )
    watching.run(hooks, 4)
    hooks.account.edit(items["a"], {"a": "two", "other": ""})
    assert (watching.run(hooks, 2), notified(hooks)) == (["app"], ["a", "b"])
    assert data(hooks.secret()) == THEIRS | {"x": "one", "y": "two"}
    assert (settle(a).outcome[1], settle(b).outcome) == ("FieldNotFound", SYNCED)


def test_a_secret_that_is_missing_or_made_again_gets_the_keys_when_it_comes(hooks):
    a = merging(hooks, "a")
    a.delete_secret("app")
    hooks.restart()
    hooks.connect.requests.clear()
    assert (settle(a).outcome, a.secrets()) == (("False", "SecretNotFound"), {})
    assert not hooks.connect.requests
    hooks.put_secret(THEIRS, metadata=ALLOWED)
    assert (notified(hooks), settle(a).outcome) == (["a"], SYNCED)


@pytest.mark.parametrize(
    ("patch", "spec", "reason"),
    [
        ({"metadata": {"annotations": {ALLOW_MERGE: None}}}, {}, "SecretConflict"),
        ({"metadata": {"annotations": {ALLOW_MERGE: "yes"}}}, {}, "SecretConflict"),
        ({"type": "kubernetes.io/service-account-token"}, {}, "SecretConflict"),
        ({}, {"type": "example.com/other"}, "SecretConflict"),
        ({}, {"data": {"theirs": "{{ a }}"}}, "SecretConflict"),
        ({"immutable": True}, {}, "SecretImmutable"),
        ({}, {"secret": MERGE | {"labels": {"a": "b"}}}, "InvalidSpec"),
        ({}, {"secret": MERGE | {"annotations": {"a": "b"}}}, "InvalidSpec"),
    ],
)
def test_what_cannot_be_merged_changes_no_data(hooks, patch, spec, reason):
    hooks.edit_secret(**patch)
    assert settle(item(hooks, "a", "a", **{"secret": MERGE} | spec)).outcome == ("False", reason)
    assert data(hooks.secret()) == THEIRS


def test_the_type_and_labels_stay_the_owners_and_the_restart_switch_gives_way(hooks):
    hooks.edit_secret(type="example.com/other")
    a = item(hooks, "a", "a", secret=MERGE)
    hooks.cluster.put(merged(a.raw, {"metadata": {"labels": {"team": "a"}, "annotations": ON}}))
    assert settle(a).outcome == SYNCED
    metadata = hooks.secret()["metadata"]
    assert ("team" in metadata["labels"], metadata["annotations"].items() >= ON.items()) == (0, 1)
    b = item(hooks, "b", "b", secret=MERGE)
    off = {"annotations": {metadata_keys.AUTO_RESTART: "false"}}
    hooks.cluster.put(merged(b.raw, {"metadata": off}))
    settle(b)
    assert hooks.secret()["metadata"]["annotations"].items() >= ON.items()


def test_an_empty_key_is_taken_over(hooks):
    by_hand(hooks, a="")
    assert (settle(merging(hooks, "a")).outcome, data(hooks.secret())["a"]) == (SYNCED, "one")


def test_a_generator_gets_the_owners_value_only_from_a_secret_that_is_given_to_it(hooks):
    spec = {"fields": [{"fieldName": "theirs"}], "templates": {"copy": "{{ theirs }}"}}
    parent = password(hooks, secret=MERGE, **spec)
    assert (settle(parent).outcome, parent.data()) == (CONFLICT, {"theirs": b"1"})
    hooks.edit_secret(metadata={"annotations": {ADOPT: "StringSecret/app"}})
    assert (settle(parent).outcome, data(hooks.secret())) == (SYNCED, THEIRS | {"copy": "1"})


def test_without_consent_the_keys_stay_and_nothing_more_is_written(hooks, items):
    a = merging(hooks, "a")
    hooks.edit_secret(metadata={"annotations": {ALLOW_MERGE: "false"}})
    before = hooks.secret()
    hooks.account.edit(items["a"], {"a": "two"})
    assert (watching.run(hooks, 40), notified(hooks), settle(a).outcome) == ([], ["a"], CONFLICT)
    assert hooks.secret() == before


def test_one_key_from_two_is_a_conflict_until_the_first_is_deleted(hooks, items):
    first, second = merging(hooks, "a"), merging(hooks, "second", "b", data={"a": "{{ b }}!"})
    answer = settle(second)
    assert (answer.outcome, "OnePasswordItem/a" in message(answer)) == (CONFLICT, True)
    delete(first)
    assert (settle(second).outcome, data(hooks.secret())) == (SYNCED, THEIRS | {"a": "one!"})
    notified(hooks)
    assert sum(map(metadata_keys.is_record, hooks.secret()["metadata"]["annotations"])) == 1
    assert settle(merging(hooks, "a")).outcome == CONFLICT


def test_a_deleted_manifests_keys_stay_and_block_neither_the_watch_nor_restarts(hooks, items):
    a, b = merging(hooks, "a"), merging(hooks, "b")
    reader = Reader(hooks, pods.env_from("app"))
    reader.settle()
    delete(a)
    notified(hooks)
    hooks.account.edit(items["a"], {"a": "two"})
    assert (watching.run(hooks, 40), data(hooks.secret())["a"]) == ([], "one")
    by_hand(hooks, a="the owner's now")
    assert (notified(hooks), settle(b).outcome, reader.settle()) == ([], SYNCED, 1)
    assert settle(merging(hooks, "a")).outcome == CONFLICT


@pytest.mark.parametrize("name", ["app", "successor"])
def test_a_generator_that_comes_back_has_the_same_value(hooks, name):
    first = password(hooks, secret=MERGE)
    settle(first)
    values = first.data()
    delete(first)
    assert (settle(password(hooks, name, secret=MERGE)).outcome, first.data()) == (SYNCED, values)


@pytest.mark.parametrize("mode", ["Merge", "Own"])
def test_a_new_name_moves_its_own_keys_and_no_others(hooks, mode):
    parent = password(hooks, "generated", secret=MERGE)
    settle(parent)
    value = data(hooks.secret())["password"]
    parent.edit(secret={"name": "new", "mode": mode})
    if mode == "Merge":
        assert settle(parent).outcome == ("False", "SecretNotFound")
        assert "password" in data(hooks.secret())
        hooks.put_secret({}, "new", metadata=ALLOWED)
    assert settle(parent).outcome == SYNCED
    assert (data(hooks.secret()), data(hooks.secret("new"))) == (THEIRS, {"password": value})
    assert (hooks.secret()["metadata"]["annotations"], owners(hooks)) == (
        ALLOWED["annotations"],
        [],
    )


@pytest.mark.parametrize("kind", [password, lambda hooks, **spec: item(hooks, title="a", **spec)])
def test_own_to_merge_and_back_keeps_the_very_secret(hooks, kind):
    hooks.delete_secret()
    parent = kind(hooks, secret={"mode": "Own"})
    settle(parent)
    first, cache = hooks.secret(), hooks.cluster.snapshot()
    assert (settle(parent.edit(secret=MERGE)).outcome, owners(hooks)) == (CONFLICT, [])
    assert hooks.metacontroller.sync(parent.raw, cache).status_code == 429
    hooks.edit_secret(metadata=ALLOWED)
    assert settle(parent).outcome == SYNCED
    assert settle(parent.edit(secret={"mode": "Own"})).outcome == SYNCED
    last = hooks.secret()
    assert (last["metadata"]["uid"], last["data"]) == (first["metadata"]["uid"], first["data"])
    assert sum(map(metadata_keys.is_record, last["metadata"]["annotations"])) == 1
    assert metadata_keys.MERGES_INTO not in parent.raw["metadata"]["labels"]


@pytest.mark.parametrize("kind", [password, lambda hooks, **spec: item(hooks, title="a", **spec)])
def test_merging_gives_no_right_to_own(hooks, kind):
    parent = kind(hooks, secret=MERGE)
    settle(parent)
    assert (settle(parent.edit(secret={"mode": "Own"})).outcome, owners(hooks)) == (CONFLICT, [])
    hooks.edit_secret(metadata={"annotations": {ADOPT: f"{parent.raw['kind']}/app"}})
    assert (settle(parent).outcome, "theirs" in parent.data()) == (SYNCED, True)


def test_another_manifests_secret_takes_keys_and_its_owner_wins_a_clash(hooks, items):
    hooks.delete_secret()
    owner = item(hooks, title="a")
    hooks.cluster.put(merged(owner.raw, {"metadata": ALLOWED}))
    settle(owner)
    b, generated = merging(hooks, "b"), password(hooks, "generated", secret=MERGE)
    assert [settle(one).outcome for one in (generated, owner, b, owner)] == [SYNCED] * 4
    assert (owners(hooks), notified(hooks)) == (["OnePasswordItem", "Namespace"], [])
    watching.run(hooks, 40)
    hooks.account.edit(items["b"], {"b": "two"})
    assert (watching.run(hooks, 4), notified(hooks)) == (["app"], ["b"])

    settle(owner.edit(data={"b": "the owner's"}))
    assert settle(b).outcome[1] == "SecretConflict"
    assert settle(b.edit(data={"c": "{{ b }}"})).outcome == SYNCED
    assert data(hooks.secret()).items() >= {"b": "the owner's", "c": "two"}.items()


@pytest.mark.parametrize("seed", range(3))
def test_in_any_order_a_key_has_one_writer_and_the_owners_keys_stay(hooks, seed):
    rng, parents = random.Random(seed), {}
    for _ in range(25):
        name = rng.choice("xyz")
        wanted = dict.fromkeys(rng.sample(["k1", "k2", "k3", "k4", "theirs"], 2), name)
        if name in parents and rng.random() < 0.3:
            delete(parents.pop(name))
        elif name in parents:
            parents[name].edit(data=dict.fromkeys(parents[name].raw["spec"]["data"]) | wanted)
        else:
            parents[name] = item(hooks, name, "a", secret=MERGE, data=wanted)
        if rng.random() < 0.5:
            notified(hooks)
        synced = [one for one in parents.values() if settle(one).outcome == SYNCED]
        for values in (THEIRS, *(one.raw["spec"]["data"] for one in synced)):
            assert data(hooks.secret()).items() >= values.items()
