"""A failure is not computed again until the spec, the item or the Secret changes."""

import json
import threading

import pytest

from ophooks.base import work
from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.generate import randomness
from ophooks.kube.objects import Resource
from ophooks.onepassword import fetcher
from ophooks.resources.generators import KeyRule
from ophooks.secrets import reconcile
from tests.quick.helpers.custom_resources import Parent
from tests.support.connect import Fault
from tests.support.waiting import eventually

PAIR = {ITEM_PATH: "vaults/Prod/items/App", ITEM_NAME: "app"}


def retried(hooks, sync, times=10):
    answers = []
    for _ in range(times):
        hooks.clock.advance(10)
        answers.append(sync())
    return answers


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(
        owner, name, lambda *given, **named: calls.append(given) or real(*given, **named)
    )
    return calls


def test_items_that_do_not_fit_the_cache_are_not_downloaded_at_each_retry(hooks, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_CACHE_BYTES", 100_000)
    hooks.restart()
    ids = {name: hooks.store(name, {"!": "1"}, {"file": b"x" * 40_000}) for name in "abcd"}
    for name in ids:
        hooks.ask(name, name, type="kubernetes.io/tls")
    (first,) = retried(hooks, lambda: [hooks.settle(name).status for name in ids], 1)
    assert [one["conditions"][1]["reason"] for one in first] == ["MissingKey"] * 4
    hooks.connect.requests.clear()
    assert retried(hooks, lambda: [hooks.settle(name).status for name in ids]) == [first] * 10
    assert hooks.connect.count("item") + hooks.connect.count("file") == 0

    hooks.account.edit(ids["a"], {"tls.crt": "1", "tls.key": "1"})
    hooks.edit("b", type=None)
    hooks.clock.advance(3)
    assert [hooks.settle(name).outcome[1] for name in "abc"] == ["Synced", "Synced", "MissingKey"]


def test_a_failure_ends_with_a_change_to_the_secret(hooks):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({"theirs": "1"})
    hooks.ask()
    assert {one.outcome[1] for one in retried(hooks, hooks.settle)} == {"SecretConflict"}
    hooks.delete_secret()
    assert hooks.settle().outcome == ("True", "Synced")


def test_a_reply_that_has_lost_its_fields_is_not_remembered(hooks):
    item_id = hooks.store("App", {"password": "1"})
    hooks.ask(type="kubernetes.io/basic-auth")
    garbled = json.dumps(hooks.account.items[item_id] | {"fields": []}).encode()
    hooks.connect.misbehave(Fault(garbled, "item"))
    assert {one.outcome[1] for one in retried(hooks, hooks.settle)} == {"MissingKey"}
    hooks.connect.behave()
    hooks.age_caches()
    assert hooks.settle().outcome == ("True", "Synced")


def test_a_stored_generator_recovers_from_a_reply_that_had_lost_its_fields(hooks):
    item_id = hooks.store("App", {"password": "1"})
    garbled = json.dumps(hooks.account.items[item_id] | {"fields": []}).encode()
    hooks.connect.misbehave(Fault(garbled, "item"))
    spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": PAIR[ITEM_PATH]}}
    parent = Parent(hooks, spec, "StringSecret")
    assert retried(hooks, parent.sync, 5)[-1].outcome[1] == "WritesDisabled"
    hooks.connect.behave()
    hooks.age_caches()
    assert parent.settle().data == {"password": "1"}


def test_an_item_that_is_listed_and_not_served_gets_one_refetch_of_the_lists(hooks):
    hooks.account.edit(hooks.synced(), {"key": "two"})
    hooks.connect.misbehave(Fault(404, "item"))
    hooks.clock.advance(11)
    hooks.connect.requests.clear()
    for _ in range(120):
        assert hooks.settle().outcome[1] == "ItemNotFound"
        hooks.clock.advance(0.5)
    assert hooks.connect.count("items") == 3


def test_a_deleted_secret_costs_each_list_once(hooks):
    hooks.synced()
    hooks.age_caches()
    hooks.delete_secret()
    hooks.connect.requests.clear()
    assert hooks.sync().data == {"key": "one"}
    assert (hooks.connect.count("vaults"), hooks.connect.count("items")) == (1, 1)


def test_a_failure_is_cached_where_an_id_and_a_shared_title_name_one_item(hooks, monkeypatch):
    first = hooks.store("App", {"a": "1"})
    templates = {"both": f"{{{{ op://Prod/App/a }}}}{{{{ op://Prod/{first}/a }}}}"}
    parent = Parent(hooks, {"algorithm": "ed25519", "templates": templates}, "SSHKeyPair")
    parent.settle()
    hooks.store("App", {"a": "1"})
    hooks.age_caches()
    made = counted(monkeypatch, randomness, "_private_key")
    parent.edit(revision="2", templates={"fails": "{{ ssh-privatekey | base64decode }}"})
    assert {answer.outcome[1] for answer in retried(hooks, parent.sync)} == {"InvalidValue"}
    assert len(made) == 1


def test_a_template_that_fails_does_not_cost_a_key_at_each_retry(hooks, monkeypatch):
    made = counted(monkeypatch, randomness, "_private_key")
    spec = {"length": "2048", "templates": {"a": "{{ ssh-privatekey | base64decode }}"}}
    parent = Parent(hooks, spec, "SSHKeyPair")
    assert {one.outcome[1] for one in retried(hooks, parent.sync)} == {"InvalidValue"}
    assert len(made) == 1
    assert parent.edit(templates=None).settle().outcome == ("True", "Synced")


@pytest.mark.parametrize("path", ["no path", "vaults/Prod/items/Typo"])
def test_a_shared_secret_whose_item_is_missing_does_not_list_at_each_retry(
    hooks, monkeypatch, path
):
    def sync(name):
        return hooks.metacontroller.sync(hooks.deployment(name)).status_code

    hooks.store("App", {"key": "one"})
    for name in "ab":
        hooks.metacontroller.sync(hooks.put_deployment(name, PAIR))
    for name in "ab":
        hooks.put_deployment(name, PAIR | {ITEM_PATH: path})
    assert sync("a") == 200
    lists = counted(monkeypatch, hooks.cluster, "list")
    assert (retried(hooks, lambda: sync("a"), 5), lists) == ([200] * 5, [])
    hooks.clock.advance(reconcile.NO_PEER_SECONDS)
    assert (sync("a"), len(lists)) == (200, 8)

    hooks.put_deployment("b", PAIR)
    assert [sync("b"), sync("a")] == [200, 429]
    assert Resource(hooks.secret()).controller["name"] == "b"


def test_slow_keys_of_one_namespace_hold_up_no_other_and_none_is_used_twice(hooks, monkeypatch):
    may_finish, started, real = threading.Event(), [], randomness._private_key

    def make(rule):
        if rule.bits == 8192:
            started.append(rule)
            may_finish.wait()
        return real(KeyRule("ed25519", 256))

    def call(parent):
        return hooks.metacontroller.sync(parent.raw)

    def key(parent):
        eventually(lambda: call(parent).status_code == 200)
        return parent.settle().raw_data["ssh-privatekey"]

    monkeypatch.setattr(randomness, "_private_key", make)
    monkeypatch.setattr(work, "WAIT_SECONDS", 0)
    greedy = [Parent(hooks, {"length": "8192"}, "SSHKeyPair", f"key-{n}") for n in range(5)]
    try:
        assert {call(parent).headers["Retry-After"] for parent in greedy * 2} == {"5"}
        other = key(Parent(hooks, {}, "SSHKeyPair", namespace="other"))
        assert eventually(lambda: len(started)) == 1
    finally:
        may_finish.set()
    assert len({other, *map(key, greedy)}) == 6
    assert len(started) == 5
