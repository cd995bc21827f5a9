"""Merged keys survive a tool that replaces or empties the Secret, and its manifests with it."""

import random

import pytest

from ophooks.base.metadata_keys import ADOPT, BACKUP_LABEL
from ophooks.kube.objects import Resource
from ophooks.resources import manifests
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.generators import AUTH, KEYS, PASSWORD, STRING
from tests.quick.secrets.lifecycle.steps import (
    ALLOWED,
    by_hand,
    delete,
    item,
    owners,
    password,
    settle,
    version,
)
from tests.support.api import data

MERGE, THEIRS = {"name": "app", "mode": "Merge"}, {"theirs": "1"}
SYNCED = ("True", "Synced")


@pytest.fixture(autouse=True)
def target(hooks):
    hooks.put_secret(THEIRS, metadata=ALLOWED)


def replaced(hooks):
    hooks.put_secret(THEIRS, metadata=ALLOWED)


def made_again(hooks):
    hooks.delete_secret()
    hooks.put_secret(THEIRS, metadata=ALLOWED | {"uid": "another"})


def emptied(hooks):
    hooks.edit_secret(data=dict.fromkeys(data(hooks.secret()).keys() - THEIRS.keys()))


def blanked(hooks):
    hooks.edit_secret(data=dict.fromkeys(data(hooks.secret()).keys() - THEIRS.keys(), ""))


WIPES = [replaced, made_again, emptied, blanked]


def backup_of(parent):
    return manifests.backup_name(Resource(parent.raw))


def merging(hooks, **spec):
    parent = password(hooks, "generator", secret=MERGE, **spec)
    assert settle(parent).outcome[0] == "True"
    return parent


def secret_hook(hooks):
    assert hooks.metacontroller.sync(hooks.secret(), controller="ophooks-merges").json == {}


@pytest.mark.parametrize("wipe", WIPES)
@pytest.mark.parametrize(
    ("kind", "spec"),
    [
        (STRING, PASSWORD | {"data": {"empty": ""}, "templates": {"url": "db:{{ password }}"}}),
        (STRING, PASSWORD | {"revision": "1", "forceRegenerate": True, "rotateEvery": "30d"}),
        (AUTH, {}),
        (KEYS, {"algorithm": "ed25519"}),
    ],
)
def test_generated_values_come_back_and_the_manifest_is_not_written(hooks, wipe, kind, spec):
    parent = Parent(hooks, spec | {"secret": MERGE}, kind, "generator")
    status, before = settle(parent).status, data(hooks.secret())
    unwritten = version(parent.raw)
    hooks.clock.advance(3600)
    wipe(hooks)
    hooks.restart()
    secret_hook(hooks)
    assert (data(hooks.secret()), version(parent.raw)) == (before, unwritten)
    answer = settle(parent)
    assert (answer.outcome, data(hooks.secret())) == (SYNCED, before)
    assert answer.status["generatedAt"] == status["generatedAt"]
    assert {reason for _, reason in parent.events()} <= {"DataChanged"}


@pytest.mark.parametrize("wipe", WIPES)
def test_the_keys_of_items_come_back_and_no_manifest_is_written(hooks, wipe):
    parents = []
    for name in "ab":
        hooks.store(name, {name: "one"})
        settle(parent := item(hooks, name, name, secret=MERGE))
        parents.append((parent, version(parent.raw)))
    wipe(hooks)
    secret_hook(hooks)
    assert data(hooks.secret()) == THEIRS | {"a": "one", "b": "one"}
    assert all(version(parent.raw) == before for parent, before in parents)


def test_a_manifest_whose_keys_cannot_come_back_is_synced_so_that_its_status_says_why(hooks):
    parent = merging(hooks)
    before = version(parent.raw)
    hooks.put_secret({"password": "from-git"}, metadata=ALLOWED)
    secret_hook(hooks)
    assert version(parent.raw) != before
    assert settle(parent).outcome == ("False", "SecretConflict")
    assert data(hooks.secret()) == {"password": "from-git"}


def test_the_backup_is_kept_and_has_no_value_of_an_item_or_of_the_secrets_owner(hooks):
    hooks.store("App", {"key": "one"})
    parent = merging(hooks, templates={"url": "{{ op://Prod/App/key }}:{{ password }}"})
    name, before = backup_of(parent), data(hooks.secret())
    assert data(hooks.secret(name)) == {"password": before["password"]}
    assert hooks.secret(name)["metadata"]["labels"][BACKUP_LABEL] == "true"
    assert owners(hooks, name) == ["StringSecret", "Namespace"]
    assert settle(parent).status["secretName"] == "app"
    delete(parent)
    replaced(hooks)
    merging(hooks, templates={"url": "{{ op://Prod/App/key }}:{{ password }}"})
    assert (data(hooks.secret()), owners(hooks, name)) == (before, ["StringSecret", "Namespace"])


@pytest.mark.parametrize(
    "spec",
    [{"rotateEvery": "soon"}, {"suspend": True}, {"templates": {"a": "{{ op://No/Such/x }}"}}],
)
def test_the_backup_outlasts_a_wipe_during_a_mistake_or_a_suspension(hooks, spec):
    parent = merging(hooks, forceRegenerate="suspend" in spec)
    before = data(hooks.secret())
    settle(parent.edit(**spec))
    replaced(hooks)
    settle(parent)
    assert data(hooks.secret()) == THEIRS
    settle(parent.edit(**dict.fromkeys(spec)))
    assert data(hooks.secret()) == before


def test_a_strangers_secret_of_the_backups_name_is_neither_read_nor_written(hooks):
    parent = password(hooks, "generator", secret=MERGE)
    stranger = hooks.put_secret({"password": "theirs"}, backup_of(parent))
    answer = settle(parent)
    assert answer.conditions["NotKept"]["reason"] == "SecretConflict"
    assert hooks.secret(backup_of(parent)) == stranger
    assert data(hooks.secret())["password"] != "theirs"


def test_the_backup_follows_an_edit_while_an_item_cannot_be_read(hooks):
    parent = merging(hooks)
    settle(parent.edit(templates={"a": "{{ op://No/Such/x }}"}))
    by_hand(hooks, password="edited")
    assert settle(parent).outcome == ("False", "VaultNotFound")
    replaced(hooks)
    settle(parent.edit(templates=None))
    assert data(hooks.secret())["password"] == "edited"


@pytest.mark.parametrize("wipe", WIPES)
def test_a_secret_that_has_lost_its_keys_in_an_outage_is_not_ready(hooks, wipe):
    hooks.store("a", {"a": "one"})
    settle(parent := item(hooks, "a", "a", secret=MERGE))
    hooks.restart(OP_CONNECT_TOKEN="refused")
    assert settle(parent).outcome == ("True", "Unauthorized")
    wipe(hooks)
    assert settle(parent).outcome == ("Unknown", "Unauthorized")


@pytest.mark.parametrize("on_delete", [None, "Keep"])
def test_the_backup_goes_when_the_generator_owns_its_secret(hooks, on_delete):
    parent = merging(hooks)
    before = data(hooks.secret())
    hooks.edit_secret(metadata={"annotations": {ADOPT: "StringSecret/generator"}})
    assert settle(parent.edit(secret={"mode": "Own", "onDelete": on_delete})).outcome == SYNCED
    assert (parent.secrets().keys(), data(hooks.secret())) == ({"app"}, before)


@pytest.mark.parametrize("seed", range(3))
def test_only_a_renewal_or_an_edit_changes_the_value(hooks, seed):
    chance, parent = random.Random(seed), merging(hooks, updates="Once" if seed == 0 else "Always")
    expected = data(hooks.secret())["password"]
    for step in range(25):
        hooks.clock.advance(20)
        match chance.choice(["wipe", "wipe", "edit", "renew", "replace", "lose", "restart"]):
            case "wipe":
                chance.choice(WIPES)(hooks)
            case "edit":
                by_hand(hooks, password=(expected := f"edit-{step}"))
            case "renew" if seed:
                settle(parent.edit(revision=str(step)))
                assert data(hooks.secret())["password"] != expected
                expected = data(hooks.secret())["password"]
            case "replace":
                parent.cluster.put(merged(parent.raw, {"metadata": {"labels": None}}))
                replaced(hooks)
            case "lose":
                hooks.delete_secret(backup_of(parent))
            case "restart":
                hooks.restart()
        if chance.random() < 0.5:
            secret_hook(hooks)
        settle(parent)
        assert data(hooks.secret()) == THEIRS | {"password": expected}
        assert data(hooks.secret(backup_of(parent))) == {"password": expected}
