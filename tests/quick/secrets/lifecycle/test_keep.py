"""secret.onDelete: the Namespace as a second owner."""

import pytest

from ophooks.base.metadata_keys import ADOPT
from ophooks.kube.cluster import Forbidden
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.readers import Reader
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
from tests.support import pods
from tests.support.api import data

KEEP, KEPT = {"onDelete": "Keep"}, ["OnePasswordItem", "Namespace"]


@pytest.fixture(autouse=True)
def item_id(hooks):
    return hooks.store("App", {"key": "one"})


def test_it_is_kept_before_it_is_ready_and_follows_the_spec(hooks):
    app = item(hooks, secret=KEEP)
    assert app.sync().outcome == ("Unknown", "Writing")
    assert (app.sync().outcome, owners(hooks)) == (("True", "Synced"), KEPT)
    for value, wanted in [("Delete", KEPT[:1]), ("Keep", KEPT), (None, KEPT[:1])]:
        settle(app.edit(secret={"onDelete": value}))
        assert owners(hooks) == wanted


def test_a_steady_sync_reads_no_namespace(hooks, monkeypatch):
    app = item(hooks, secret=KEEP)
    settle(app)
    request, kinds, get = hooks.request(), [], hooks.cluster.get
    monkeypatch.setattr(hooks.cluster, "get", lambda one: kinds.append(one.kind) or get(one))
    hooks.answer(request)
    assert kinds == ["Secret"]


@pytest.mark.parametrize(
    "change", [{"itemPath": "vaults/Prod/items/Typo"}, {"data": {"a": "{{"}}, {"suspend": True}]
)
def test_it_can_be_set_and_holds_while_nothing_else_is_written(hooks, change):
    app = item(hooks)
    settle(app)
    settle(app.edit(secret=KEEP, **change))
    delete(app)
    assert (data(hooks.secret()), owners(hooks)) == ({"key": "one"}, ["Namespace"])


@pytest.mark.parametrize("name", ["app", "other"])
def test_a_manifest_that_comes_back_adopts_the_same_values(hooks, name):
    first = password(hooks, secret=KEEP | {"name": name}, forceRegenerate=True)
    settle(first)
    values = first.data(name)
    delete(first)
    again = password(hooks, secret=KEEP | {"name": name}, forceRegenerate=True)
    assert settle(again).outcome == ("True", "Synced")
    assert (again.data(name), owners(hooks, name)) == (values, ["StringSecret", "Namespace"])
    assert again.events() == [("Normal", "ValuesReused")]


@pytest.mark.parametrize("is_controlled", [True, False])
def test_a_stale_uid_from_a_restore_is_no_conflict_and_is_replaced(hooks, is_controlled):
    app = item(hooks, secret=KEEP)
    settle(app)
    own, namespace = hooks.secret()["metadata"]["ownerReferences"]
    stale = [own] * is_controlled + [namespace | {"uid": "stale"}]
    labels = {} if is_controlled else {"controller-uid": None}
    hooks.edit_secret(metadata={"uid": "restored", "ownerReferences": stale, "labels": labels})
    assert app.sync().outcome == ("True", "Synced")
    assert hooks.secret()["metadata"]["ownerReferences"] == [own, namespace]


@pytest.mark.parametrize(("stated", "wanted"), [(None, KEPT), ("Delete", KEPT[:1])])
def test_a_given_secret_and_another_writers_keys_are_kept_by_default(hooks, stated, wanted):
    hooks.put_secret({"key": "old"}, metadata={"annotations": {ADOPT: "OnePasswordItem/app"}})
    item(hooks, secret={"onDelete": stated}).sync()
    assert (owners(hooks), len(hooks.cluster.patches)) == (wanted, 1)

    shared = item(hooks, "shared", secret={"onDelete": stated})
    settle(shared)
    by_hand(hooks, "shared", theirs="1")
    settle(shared)
    assert owners(hooks, "shared") == wanted
    by_hand(hooks, "shared", theirs=None)
    settle(shared)
    assert owners(hooks, "shared") == KEPT[:1]


def test_after_a_rename_both_secrets_are_kept_and_the_old_one_is_left_alone(hooks):
    app = password(hooks, secret=KEEP)
    settle(app)
    settle(app.edit(secret={"name": "new"}))
    assert app.data("new") == app.data("app")
    assert (owners(hooks), owners(hooks, "new")) == (["Namespace"], ["StringSecret", "Namespace"])
    assert app.events() == [("Normal", "OldSecretKept")]

    old = version(hooks.secret())
    settle(app.edit(revision="1").edit(revision="2"))
    assert (version(hooks.secret()), app.data("new") != app.data("app")) == (old, True)
    latest = app.data("new")
    settle(app.edit(secret={"name": "app"}))
    assert app.data("app") == latest


def test_a_refused_owner_is_reported_and_holds_up_no_rotation(hooks, item_id, monkeypatch):
    def refuse(target, patch, send=hooks.cluster.patch):
        if "ownerReferences" in patch["metadata"]:
            raise Forbidden("403")
        return send(target, patch)

    monkeypatch.setattr(hooks.cluster, "patch", refuse)
    app = item(hooks, secret=KEEP)
    settle(app)
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    answer = settle(app)
    assert (app.data(), answer.outcome[0]) == ({"key": b"two"}, "False")
    assert answer.conditions["Ready"]["reason"] == "OwnerChangeForbidden"


def test_a_conflict_offers_adoption_and_merging_and_not_deleting(hooks):
    hooks.put_secret({"theirs": "1"})
    text = message(settle(item(hooks)))
    assert "ophooks/adopt=OnePasswordItem/app" in text
    assert "ophooks/allow-merge=true" in text
    assert "delet" not in text.lower()


def test_an_edit_of_a_kept_secret_restarts_its_readers_since_nothing_will_undo_it(hooks):
    app = item(hooks, secret=KEEP)
    settle(app)
    reader = Reader(hooks, pods.env_from("app"))
    assert reader.settle() == 0
    delete(app)
    assert reader.settle() == 0
    by_hand(hooks, key="edited")
    assert reader.settle() == 1


def test_a_turn_to_merge_keeps_the_secret_even_if_the_spec_is_invalid(hooks):
    app = item(hooks, secret={"labels": {"team": "a"}})
    settle(app)
    assert settle(app.edit(secret={"mode": "Merge"})).outcome == ("False", "InvalidSpec")
    delete(app)
    assert data(hooks.secret() or {}) == {"key": "one"}


def test_keeping_and_merging_renew_nothing_under_force_regenerate(hooks):
    app = password(hooks, forceRegenerate=True)
    settle(app)
    first = app.data()
    hooks.edit_secret(metadata=ALLOWED)
    for secret in ({"onDelete": "Delete"}, KEEP, {"mode": "Merge"}, {"mode": "Own"}):
        assert (settle(app.edit(secret=secret)).outcome, app.data()) == (("True", "Synced"), first)
    for change in ({"secret": {"labels": {"a": "b"}}}, {"rotateEvery": "1d"}):
        before = app.data()
        settle(app.edit(**change))
        assert app.data() != before
