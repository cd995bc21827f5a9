"""A new spec.secret.name: the old Secret goes only once the new one exists."""

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged
from tests.support.api import encode
from tests.support.connect import Fault

APP = "vaults/Prod/items/App"


@pytest.fixture
def item_id(hooks):
    return hooks.store("App", {"key": "one"})


@pytest.fixture
def parent(hooks, item_id):
    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    return parent.edit(secret={"name": "new"})


def test_the_old_secret_stays_until_metacontroller_has_seen_the_new(parent):
    old = parent.children()
    answer = parent.sync()
    assert (answer.outcome, answer.status["secretName"]) == (("Unknown", "Writing"), "app")
    parent.sync(cache=old.values())
    assert parent.secrets().keys() == {"app", "new"}
    assert parent.secrets()["app"] == old["app"]
    answer = parent.sync()
    assert (answer.outcome, answer.status["secretName"]) == (("True", "Synced"), "new")
    assert parent.secrets().keys() == {"new"}


@pytest.mark.parametrize("reason", ["Unreachable", "SecretConflict", "InvalidSpec", "SourceBehind"])
def test_the_old_secret_stays_while_the_new_cannot_be_made(hooks, parent, item_id, reason):
    match reason:
        case "Unreachable":
            hooks.connect.misbehave(Fault(500))
        case "SecretConflict":
            hooks.put_secret({"key": "a stranger's"}, "new")
        case "InvalidSpec":
            parent.edit(data={"a": "{{"})
        case "SourceBehind":
            hooks.account.edit(item_id, {"key": "older"}, version=0)
    hooks.restart()
    before = parent.secrets()
    answer = parent.settle()
    assert answer.outcome[0] != "True"
    assert (answer.outcome[1], answer.status["secretName"]) == (reason, "app")
    assert parent.secrets() == before


def test_a_copy_that_somebody_made_is_released_and_not_deleted(hooks, parent):
    parent.settle()
    hooks.cluster.put(merged(parent.secrets()["new"], {"metadata": {"name": "copy", "uid": "c"}}))
    assert parent.call().status_code == 429
    parent.settle()
    assert (parent.secrets().keys(), parent.children().keys()) == ({"new", "copy"}, {"new"})


def test_two_manifests_cannot_share_a_secret(hooks, parent):
    parent.settle()
    before = parent.secrets()
    rival = Parent(hooks, {"itemPath": APP, "secret": {"name": "new"}}, name="rival")
    assert rival.settle().outcome == ("False", "SecretConflict")
    assert parent.secrets() == before


def test_data_that_is_held_back_stays_so_under_a_new_name(hooks, parent, item_id):
    hooks.account.edit(item_id, {"key": "held back"}, tags=[metadata_keys.IGNORE_TAG])
    hooks.restart()
    assert parent.settle().outcome == ("True", "UpdatesIgnored")
    assert (parent.secrets().keys(), parent.data("new")) == ({"new"}, {"key": b"one"})
    answer = parent.edit(secret={"name": "third"}, data={"other": "{{ key }}"}).settle()
    assert (answer.outcome, parent.secrets().keys()) == (("False", "UpdatesIgnored"), {"new"})


def test_the_old_secret_stays_while_the_new_cannot_be_written(hooks, parent):
    parent.sync()
    hooks.edit_secret("new", type="another/type")
    assert parent.settle().outcome[1] == "TypeChanged"
    assert parent.secrets().keys() == {"app", "new"}


def test_an_old_secret_with_another_writers_key_is_released_and_not_deleted(hooks, parent):
    hooks.edit_secret(data=encode({"theirs": "the only copy"}))
    parent.sync()
    assert parent.call().status_code == 429
    assert parent.settle().outcome == ("True", "Synced")
    assert (parent.children().keys(), parent.data("app")["theirs"]) == ({"new"}, b"the only copy")
    assert parent.events() == [("Warning", "OldSecretKept")]
