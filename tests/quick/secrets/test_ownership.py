"""Whose Secret it is, where a real cluster cannot be made to show the case at will."""

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.support.api import data, encode
from tests.support.connect import Fault


def left_by_the_operator(hooks, **metadata):
    item_id = hooks.store("App", {"key": "new"})
    hooks.ask()
    ref = {
        metadata_keys.ITEM_PATH: f"vaults/{hooks.vault}/items/{item_id}",
        metadata_keys.ITEM_VERSION: "1",
    }
    return hooks.put_secret({"key": "old"}, metadata={"annotations": ref, **metadata})


def test_an_outage_leaves_open_whose_an_ownerless_secret_is(hooks):
    before = left_by_the_operator(hooks)
    hooks.connect.misbehave(Fault(500))
    answer = hooks.sync()
    assert (answer.outcome, answer.children) == (("Unknown", "Unreachable"), [])
    assert hooks.secret() == before


def test_a_secret_is_not_given_to_a_parent_that_was_just_replaced(hooks):
    before = left_by_the_operator(hooks)
    request = hooks.request()
    hooks.edit(metadata={"uid": "successor"})
    assert hooks.post(request).status_code == 429
    assert hooks.secret() == before


def test_a_secret_that_changes_during_its_adoption_is_read_again(hooks, monkeypatch):
    def overtaken(target, patch, real=hooks.cluster.patch):
        hooks.put_secret({"key": "theirs"})
        return real(target, patch)

    left_by_the_operator(hooks)
    monkeypatch.setattr(hooks.cluster, "patch", overtaken)
    assert hooks.post(hooks.request()).status_code == 429
    assert hooks.sync().outcome == ("False", "SecretConflict")
    assert data(hooks.secret()) == {"key": "theirs"}


def test_a_restored_secret_is_adopted_by_the_restored_item(hooks):
    hooks.synced()
    hooks.edit(metadata={"uid": "restored"})
    assert hooks.sync().outcome == ("True", "Synced")
    secret = Resource(hooks.secret())
    assert [owner["uid"] for owner in secret.owners] == ["restored"]
    assert secret.labels[metadata_keys.CONTROLLER_UID] == "restored"


def test_only_the_operators_finalizer_is_removed(hooks):
    hooks.synced(metadata={"finalizers": ["a/b", metadata_keys.OPERATOR_FINALIZER, "c/d"]})
    assert hooks.parent()["metadata"]["finalizers"] == ["a/b", "c/d"]


@pytest.mark.parametrize(
    "record",
    [None, "", "{", "[]", "null", '{"secret":"shop/app"}', pytest.param("[" * 50_000, id="deep")],
)
def test_a_damaged_record_loses_no_data_in_an_outage(hooks, record):
    hooks.synced()
    hooks.edit_secret(metadata={"annotations": {metadata_keys.RECORD: record}})
    hooks.restart()
    hooks.connect.misbehave(Fault(500))
    answer = hooks.settle()
    assert answer.outcome == ("True", "Unreachable")
    assert answer.child["data"] == encode({"key": "one"})
