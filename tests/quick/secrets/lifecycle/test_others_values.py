"""What a merging manifest does about values that somebody else has put under its keys."""

import pytest

from ophooks.base.metadata_keys import ADOPT
from tests.quick.helpers import writing
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.fake_cluster import merged
from tests.quick.secrets.lifecycle.steps import ALLOWED, by_hand, delete, item, owners, settle
from tests.support.api import data, encode

MERGE = {"secret": {"name": "app", "mode": "Merge"}}
ONCE = MERGE | {"updates": "Once"}
NAMED = {"data": {"key": "{{ key }}"}}
STORED = MERGE | {"fields": [{"fieldName": "key"}]}
SYNCED, CONFLICT = ("True", "Synced"), ("False", "SecretConflict")
LEFT = ("True", "LeftToOthers")


@pytest.fixture(autouse=True)
def secret(hooks):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({}, metadata=ALLOWED)


@pytest.mark.parametrize("is_a_manifests", [False, True])
def test_a_generator_stores_no_value_for_a_key_that_it_cannot_have(hooks, is_a_manifests):
    writing.allow_writes(hooks)
    if is_a_manifests:
        settle(item(hooks, **MERGE))
    else:
        by_hand(hooks, key="one")
    generator = writing.Stored(hooks, STORED)
    assert (generator.settle().outcome, writing.items(hooks)) == (CONFLICT, [])
    if not is_a_manifests:
        hooks.edit_secret(metadata={"annotations": {ADOPT: "StringSecret/app"}})
        assert (generator.settle().outcome, writing.fields(hooks)) == (SYNCED, {"key": "one"})


def test_a_stored_value_is_taken_over_after_the_secret_has_lost_its_record(hooks):
    generator = writing.Stored(writing.allow_writes(hooks), STORED)
    assert generator.settle().outcome == SYNCED
    hooks.edit_secret(metadata={"annotations": None})
    hooks.edit_secret(metadata=ALLOWED)
    assert (generator.settle().outcome, data(hooks.secret())) == (SYNCED, writing.fields(hooks))


def test_an_edit_of_a_deleted_manifests_key_stands_before_the_secrets_hook_has_seen_it(hooks):
    first = item(hooks, "first", **MERGE)
    settle(first)
    delete(first)
    hooks.metacontroller.sync(hooks.secret(), controller="ophooks-merges")
    by_hand(hooks, key="the owner's")
    assert settle(item(hooks, "second", **MERGE)).outcome == CONFLICT
    assert data(hooks.secret()) == {"key": "the owner's"}


@pytest.mark.parametrize("given_to", [None, "OnePasswordItem/app"])
@pytest.mark.parametrize(
    ("spec", "outcome"),
    [(NAMED, LEFT), ({"data": {"key": "a", "missing": "b"}}, CONFLICT), ({}, CONFLICT)],
)
def test_once_replaces_no_value(hooks, spec, outcome, given_to):
    by_hand(hooks, key="renewed")
    hooks.edit_secret(metadata={"annotations": {ADOPT: given_to}})
    assert settle(item(hooks, **ONCE, **spec)).outcome == outcome
    assert data(hooks.secret()) == {"key": "renewed"}


def test_once_gains_no_key_by_leaving_it_and_is_in_conflict_with_another_manifest(hooks):
    by_hand(hooks, key="renewed")
    app = item(hooks, **ONCE, **NAMED)
    assert "no record of a write" in message(settle(app))
    assert settle(app.edit(updates="Always")).outcome == CONFLICT
    by_hand(hooks, key=None)
    assert settle(app).outcome == SYNCED
    assert settle(item(hooks, "second", **ONCE, **NAMED)).outcome == CONFLICT


@pytest.mark.parametrize("change", [{"data": {"a": "{{"}}, {"secret": {"mode": None}}])
def test_an_invalid_spec_or_a_pruned_mode_neither_owns_nor_deletes(hooks, change):
    by_hand(hooks, theirs="1")
    app = item(hooks, **MERGE)
    settle(app)
    answer = settle(app.edit(**change))
    assert (answer.outcome[0], answer.children, owners(hooks)) == ("False", [], [])
    delete(app)
    assert data(hooks.secret()) == {"theirs": "1", "key": "one"}


@pytest.mark.parametrize("spec", [MERGE, ONCE])
def test_a_right_guess_at_the_owners_value_gets_the_same_answer_as_a_wrong_one(hooks, spec):
    by_hand(hooks, key="right")
    before, app = hooks.secret(), item(hooks, **spec, data={"more": "1"})
    right, wrong = (settle(app.edit(data={"key": guess})) for guess in ("right", "wrong"))
    assert (right.outcome, right.conditions) == (CONFLICT, wrong.conditions)
    assert hooks.secret() == before


@pytest.mark.parametrize(("value", "outcome"), [("one", SYNCED), ("another", CONFLICT)])
def test_a_key_of_external_secrets_is_taken_over_if_it_is_equal(hooks, value, outcome):
    written = merged(hooks.secret(), {"data": encode({"key": value})})
    hooks.cluster.put(written, "externalsecrets.external-secrets.io/app")
    assert (settle(item(hooks, **MERGE)).outcome, data(hooks.secret())) == (outcome, {"key": value})


def test_a_value_that_comes_before_the_manifests_first_write_is_the_owners(hooks):
    app = item(hooks, title="Later", **MERGE)
    assert settle(app).outcome == ("False", "ItemNotFound")
    by_hand(hooks, key="the owner's")
    hooks.store("Later", {"key": "one"})
    hooks.age_caches()
    assert (settle(app).outcome[1], data(hooks.secret())) == (CONFLICT[1], {"key": "the owner's"})


@pytest.mark.parametrize("spec", [{"templates": {"url": "x{{ key }}"}}, {"data": {"url": "x"}}])
def test_a_generator_stores_nothing_while_another_of_its_keys_is_taken(hooks, spec):
    by_hand(hooks, url="the owner's")
    generator = writing.Stored(writing.allow_writes(hooks), STORED | spec)
    assert (generator.settle().outcome, writing.items(hooks)) == (CONFLICT, [])
