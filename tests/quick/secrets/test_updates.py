"""When a Secret follows its item, and when it holds still."""

import random

import pytest

from ophooks.base import metadata_keys
from tests.support.api import data, encode
from tests.support.connect import Fault


def settled(hooks):
    """Return the same as `held` of the Secret itself. Under the ignore tag no answer has data."""
    reason, secret = hooks.settle().outcome[1], hooks.secret()
    return reason, data(secret), secret["metadata"]["annotations"][metadata_keys.ITEM_VERSION]


def held(answer):
    return answer.outcome[1], answer.data, answer.annotations[metadata_keys.ITEM_VERSION]


@pytest.mark.parametrize("interval", [1, 10, 600])
@pytest.mark.parametrize("hint", ["on time", "early", "never"])
def test_a_change_arrives_within_the_polling_interval(hooks, interval, hint):
    rng = random.Random(interval)
    hooks.restart(POLLING_INTERVAL=interval)
    hooks.account.moves_content_version = hint == "on time"
    item_id = hooks.synced()
    hooks.ask(name="neighbour")
    for number in range(6):
        # At worst a neighbour fills the cache just before the change, and we sync soon after it.
        hooks.age_caches()
        if hint == "early":
            hooks.account.move_content_version(hooks.vault)
        hooks.sync("neighbour")
        hooks.account.edit(item_id, {"key": str(number)})
        waited, wait = 0, rng.random() ** 2 * interval / 2
        while waited <= interval:
            hooks.clock.advance(wait)
            waited += wait
            answer = hooks.sync()
            if answer.data == {"key": str(number)}:
                break
            wait = answer.resync
        assert waited <= interval


def test_a_hand_edit_is_reverted(hooks):
    hooks.synced({"a": "1", "b": "2"})
    hooks.edit_secret(data=encode({"a": "edited", "b": None}))
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", "Writing"), {"a": "1", "b": "2"})


def test_the_ignore_tag_holds_data_and_version_until_it_is_removed(hooks):
    item_id = hooks.synced()
    hooks.account.edit(item_id, {"key": "two"}, tags=[metadata_keys.IGNORE_TAG])
    hooks.restart()
    hooks.edit(metadata={"labels": {"team": "a"}})
    assert settled(hooks) == ("UpdatesIgnored", {"key": "one"}, "1")
    assert hooks.secret()["metadata"]["labels"]["team"] == "a"

    hooks.account.edit(item_id, tags=["operator.1password.io/ignore-secret"])
    hooks.age_caches()
    assert held(hooks.settle()) == ("Synced", {"key": "two"}, "3")


def test_the_ignore_tag_still_holds_after_the_hook_token_is_replaced(hooks):
    hooks.account.edit(hooks.synced(), {"key": "two"}, tags=[metadata_keys.IGNORE_TAG])
    hooks.restart(HOOK_TOKEN="new")
    answer = hooks.post(hooks.request(), token="new").json
    assert (answer["status"]["itemVersion"], data(hooks.secret())) == (1, {"key": "one"})


def test_the_ignore_tag_stops_neither_a_first_secret_nor_a_new_path(hooks):
    for title in ("App", "Other"):
        hooks.store(title, {"key": title}, tags=[metadata_keys.IGNORE_TAG])
    hooks.ask()
    assert settled(hooks) == ("Synced", {"key": "App"}, "1")
    hooks.edit(spec={"itemPath": "vaults/Prod/items/Other"})
    assert settled(hooks) == ("Synced", {"key": "Other"}, "1")


def test_a_replica_with_an_older_cache_refetches_and_undoes_nothing(hooks):
    item_id = hooks.synced()
    behind = hooks.client
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()
    hooks.settle()
    hooks.client = behind
    assert held(hooks.sync()) == ("Synced", {"key": "two"}, "2")


def test_a_replica_with_an_older_cache_does_not_return_to_a_replaced_item(hooks):
    hooks.account.delete(hooks.synced())
    behind = hooks.client
    hooks.store("App", {"key": "successor"})
    hooks.restart()
    hooks.settle()
    hooks.client = behind
    assert held(hooks.sync()) == ("Synced", {"key": "successor"}, "1")


def test_a_connect_server_that_is_behind_never_lowers_the_version(hooks):
    item_id = hooks.synced()
    older = hooks.account.items[item_id]
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    hooks.settle()
    hooks.account.items[item_id] = older
    hooks.restart()
    assert held(hooks.settle()) == ("SourceBehind", {"key": "two"}, "2")
    requests = hooks.connect.count()
    hooks.sync()
    assert hooks.connect.count() == requests


def test_a_request_with_an_outdated_child_does_not_bring_old_data_back(hooks):
    item_id = hooks.synced()
    outdated = hooks.request()
    hooks.account.edit(item_id, {"key": "two"})
    hooks.age_caches()
    hooks.settle()
    hooks.connect.misbehave(Fault(500))
    hooks.age_caches()
    assert data(hooks.post(outdated).json["children"][0]) == {"key": "two"}


def test_a_version_whose_file_is_late_arrives_whole_or_not_at_all(hooks):
    hooks.account.edit(hooks.synced(), {"key": "two"}, {"file": b"new"})
    hooks.connect.misbehave(Fault(500, "file"))
    hooks.age_caches()
    answer = hooks.settle()
    assert held(answer) == ("FileUnavailable", {"key": "one"}, "1")
    hooks.connect.behave()
    hooks.clock.advance(3)
    assert held(hooks.settle()) == ("Synced", {"key": "two", "file": "new"}, "2")


def test_respelling_the_path_of_an_ignored_item_keeps_it_ready(hooks):
    item_id = hooks.synced()
    hooks.account.edit(item_id, {"key": "two"}, tags=[metadata_keys.IGNORE_TAG])
    hooks.edit(spec={"itemPath": f"vaults/Prod/items/{item_id}"})
    hooks.age_caches()
    answer = hooks.sync()
    assert (answer.outcome, data(hooks.secret())) == (("True", "UpdatesIgnored"), {"key": "one"})
