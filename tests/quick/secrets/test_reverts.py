"""Another controller undoes each of our writes at once."""

import pytest

from ophooks.base.metadata_keys import CONTROLLER_UID, DECORATOR, ITEM_NAME, ITEM_PATH, RECORD
from ophooks.generate import randomness
from ophooks.kube.cluster import Address
from ophooks.secrets import reverts
from tests.quick.helpers.custom_resources import message
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.generators import AUTH, KEYS, PASSWORD, made
from tests.quick.helpers.harness import NAMESPACE
from tests.support.api import data, encode

PATH = "vaults/Prod/items/App"
THEIR_VALUE = {"data": encode({"key": "theirs"})}


@pytest.fixture(params=["server-side-apply", "dynamic-apply"], autouse=True)
def _strategy(hooks, request):
    hooks.metacontroller.strategy = request.param


def fight(hooks, parent, change, seconds=60):
    """Undo each repair at once, and sync twice a second. Return the number of repairs."""
    repairs = -1
    for _ in range(2 * seconds):
        if merged(hooks.secret(), change) != hooks.secret():
            repairs += 1
            hooks.cluster.put(merged(hooks.secret(), change), "rival")
        hooks.clock.advance(0.5)
        assert hooks.metacontroller.sync(parent()).status_code == 200
    return repairs


def warnings(hooks):
    found = hooks.cluster.list(Address("v1", "Event", NAMESPACE))
    return [one["message"] for one in found if one["reason"] == "WriteReverted"]


@pytest.mark.parametrize(
    ("change", "who"),
    [
        (THEIR_VALUE, 'The field manager "rival"'),
        ({"metadata": {"labels": {"tier": "theirs"}}}, 'The field manager "rival"'),
        ({"data": {"key": None}}, "Another writer"),
        ({"metadata": {"labels": {CONTROLLER_UID: None}}}, "Another writer"),
    ],
)
def test_repairs_slow_down_and_the_status_names_the_other_writer(hooks, change, who):
    hooks.synced({"key": "one", "other": "1"}, metadata={"labels": {"tier": "web"}})
    uid = hooks.secret()["metadata"]["uid"]
    # Five at once, and then after 0, 2, 4, 8 and 16 seconds.
    assert fight(hooks, hooks.parent, change) == 10
    answer = hooks.sync()
    assert (answer.outcome, message(answer).startswith(who)) == (("True", "WriteReverted"), True)
    assert (warnings(hooks), hooks.secret()["metadata"]["uid"]) == ([message(answer)], uid)

    for _ in range(5):
        hooks.clock.advance(5)
        answer = hooks.settle()
    assert (answer.outcome, data(hooks.secret())["key"]) == (("True", "Synced"), "one")


@pytest.mark.parametrize("kind", ["workload", "filled"])
def test_a_parent_with_no_status_backs_off_with_an_event(hooks, kind):
    hooks.store("App", {"key": "one"})
    if kind == "workload":
        hooks.put_deployment("web", {ITEM_PATH: PATH, ITEM_NAME: "app"})
    else:
        hooks.put_secret({}, metadata={"annotations": {ITEM_PATH: PATH}})
    parent = hooks.deployment if kind == "workload" else hooks.secret
    hooks.metacontroller.sync(parent())
    assert fight(hooks, parent, THEIR_VALUE) <= 10
    assert ['"rival"' in text for text in warnings(hooks)] == [True]


def test_a_rotation_is_written_during_a_backoff(hooks):
    item_id = hooks.synced()
    fight(hooks, hooks.parent, THEIR_VALUE, seconds=40)
    hooks.account.edit(item_id, {"key": "two"})
    hooks.clock.advance(11)
    hooks.settle()
    assert data(hooks.secret()) == {"key": "two"}


def test_rotations_slow_repairs_and_a_write_that_is_refused_are_no_fight(hooks):
    item_id = hooks.synced()
    for number in range(2 * reverts.MAX_WRITES):
        hooks.account.edit(item_id, {"key": str(number)})
        hooks.clock.advance(11)
        assert hooks.settle().outcome == ("True", "Synced")
    for _ in range(2 * reverts.MAX_WRITES):
        hooks.edit_secret(**THEIR_VALUE)
        hooks.clock.advance(reverts.QUIET_SECONDS + 1)
        assert hooks.settle().outcome == ("True", "Synced")
    hooks.edit_secret(**THEIR_VALUE)
    assert {hooks.sync().outcome[1] for _ in range(2 * reverts.MAX_WRITES)} <= {"Writing", "Synced"}


def test_a_backoff_never_deletes_a_child_that_a_lagging_cache_still_lists(hooks):
    hooks.store("App", {"key": "one"})
    hooks.metacontroller.sync(hooks.put_deployment("web", {ITEM_PATH: PATH, ITEM_NAME: "app"}))
    cache, uid = hooks.cluster.snapshot(), hooks.secret()["metadata"]["uid"]
    for _ in range(12):
        hooks.edit_secret(metadata={"annotations": {DECORATOR: None}})
        hooks.metacontroller.sync(hooks.deployment(), cache)
    assert (hooks.secret()["metadata"]["uid"], len(warnings(hooks))) == (uid, 1)


@pytest.mark.parametrize("is_generated", [False, True])
def test_a_secret_that_is_deleted_at_once_is_made_again_less_often(hooks, is_generated):
    parent, created = made(hooks).raw if is_generated else hooks.synced() and hooks.parent(), 0
    for _ in range(120):
        if hooks.secret():
            created += 1
            hooks.delete_secret()
        hooks.clock.advance(0.5)
        hooks.metacontroller.sync(hooks.cluster.get(address_of(parent)))
    assert (created < 30, len(warnings(hooks))) == (True, 1)


def test_a_record_that_is_stripped_from_generated_values_is_a_fight_too(hooks):
    parent = made(hooks, PASSWORD | {"secret": {"annotations": {"a": "b"}}})
    before = parent.data()
    assert fight(hooks, lambda: parent.raw, {"metadata": {"annotations": {RECORD: None}}}) <= 11
    assert (parent.data(), len(warnings(hooks))) == (before, 1)


def test_no_key_is_made_during_a_backoff(hooks, monkeypatch):
    parent, keys, real = made(hooks, {"algorithm": "ed25519"}, KEYS), [], randomness._private_key
    monkeypatch.setattr(randomness, "_private_key", lambda rule: keys.append(rule) or real(rule))
    repairs = fight(hooks, lambda: parent.raw, {"data": {"ssh-privatekey": None}})
    assert len(keys) == repairs <= 11


def test_users_that_are_added_and_values_that_are_renewed_are_no_fight(hooks):
    parent = made(hooks, {"rotateEvery": "10s"}, AUTH)
    for number in range(4 * reverts.MAX_WRITES):
        hooks.clock.advance(10 if number >= 2 * reverts.MAX_WRITES else 0.1)
        hooks.edit_secret(data=encode({"auth": data(hooks.secret())["auth"] + f"\nuser{number}:x"}))
        assert parent.settle().outcome == ("True", "Synced")
