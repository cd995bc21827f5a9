"""Whatever fails, the answer keeps the Secret, and nothing shows a value."""

import json
import logging
import random

import pytest

from ophooks.base.metadata_keys import REFRESH
from ophooks.kube.cluster import ClusterError
from ophooks.onepassword import connect, keys
from ophooks.resources import manifests
from ophooks.secrets import status, updates
from ophooks.server.logs import JsonFormatter
from tests.quick.helpers.harness import CONNECT_TOKEN, HOOK_TOKEN
from tests.quick.helpers.mutations import mutated
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault


@pytest.fixture
def item_id(hooks, caplog):
    caplog.set_level(logging.INFO)
    caplog.handler.setFormatter(JsonFormatter())
    return hooks.synced({"key": CANARY}, {"file": CANARY.encode()})


def start_and_fetch(hooks):
    """Start a replica that fetches the item, which it does not if the Secret is current."""
    hooks.edit(metadata={"annotations": {REFRESH: "1"}})
    hooks.restart()


def assert_discreet(shown, caplog):
    text = json.dumps(shown) + caplog.text
    assert not leaks(text)
    assert HOOK_TOKEN not in text
    assert CONNECT_TOKEN not in text


def assert_kept(hooks, before, caplog):
    """Sync, and return the answer."""
    answer = hooks.sync()
    assert answer.child == before.child
    assert hooks.cluster.patches == []
    assert_discreet([answer.status, answer.child["metadata"]], caplog)
    return answer


def test_the_canary_is_seen_where_it_belongs_and_only_there(hooks, item_id, caplog):
    answer = hooks.sync()
    assert leaks(json.dumps(answer.child["data"]))
    assert_discreet([answer.status, answer.child["metadata"]], caplog)


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (Fault(401), "Unauthorized"),
        (Fault(403, "items"), "Forbidden"),
        (Fault(404), "BadReply"),
        (Fault(404, "items"), "VaultNotFound"),
        (Fault(404, "item"), "ItemNotFound"),
        (Fault(404, "file"), "FileUnavailable"),
        (Fault(500, "item"), "Unreachable"),
        (Fault("cut", "item"), "Unreachable"),
        (Fault(b"[]", "vaults"), "VaultNotFound"),
        (Fault(b"[]", "items"), "ItemNotFound"),
        (Fault(b"{}", "item"), "BadReply"),
        (Fault(b"", "file"), "FileUnavailable"),
        (Fault(f"<html>{CANARY}".encode()), "BadReply"),
        (Fault(json.dumps([{"id": "a", "createdAt": CANARY}]).encode()), "BadReply"),
    ],
)
def test_a_failure_is_named_keeps_the_secret_and_passes(hooks, item_id, caplog, fault, reason):
    before = hooks.sync()
    start_and_fetch(hooks)
    hooks.connect.misbehave(fault)
    answer = assert_kept(hooks, before, caplog)
    assert answer.outcome == ("True", reason)
    assert answer.resync < before.resync
    hooks.connect.behave()
    hooks.age_caches()
    assert hooks.sync().body == before.body


@pytest.mark.parametrize(
    "fields", [[], [{}], [{"label": "key"}]], ids=["none", "hollow", "no value"]
)
def test_an_item_served_blank_under_its_old_version_empties_nothing(hooks, item_id, caplog, fields):
    reply = json.dumps({"id": item_id, "version": 1, "fields": fields})
    before = hooks.sync()
    start_and_fetch(hooks)
    hooks.connect.misbehave(Fault(reply.encode(), "item"))
    assert assert_kept(hooks, before, caplog).outcome == ("True", "BadReply")
    hooks.connect.behave()
    hooks.age_caches()
    assert hooks.sync().outcome == ("True", "Synced")


def test_a_hanging_connect_gets_ask_again_and_then_a_condition(hooks, item_id, caplog):
    before = hooks.sync()
    hooks.restart(timeout=0)
    hooks.connect.misbehave(Fault("hang"))
    response = hooks.post(hooks.request())
    assert (response.status_code, response.headers["Retry-After"]) == (429, "1")
    # With a body, Metacontroller would need a new TLS connection after each one.
    assert (response.data, response.headers["Content-Length"]) == (b"", "0")
    assert response.headers["Ophooks-Reason"] == "1Password is slow to answer"
    hooks.clock.advance(20)
    assert assert_kept(hooks, before, caplog).outcome == ("True", "Unreachable")


@pytest.mark.parametrize("seed", range(3))
def test_no_run_of_failures_changes_the_secret(hooks, item_id, caplog, seed):
    rng, before = random.Random(seed), hooks.sync()
    acts = [400, 401, 403, 404, 429, 500, 503, "cut", b"", b"[]", b"{}", b"null", b"[{}]", b"\xff"]
    reasons = set()
    for _ in range(40):
        hooks.connect.behave()
        for route in rng.sample([None, "vaults", "items", "item", "file"], rng.randrange(3)):
            hooks.connect.misbehave(Fault(rng.choice(acts), route))
        hooks.clock.advance(rng.choice([0, 1, 3, 100]))
        if rng.random() < 0.3:
            start_and_fetch(hooks)
        answer = assert_kept(hooks, before, caplog)
        hooks.save(answer)
        reasons.add(answer.outcome)
    assert {ready for ready, _ in reasons} == {"True"}
    assert len(reasons) > 3


def test_no_damage_to_a_reply_is_taken_for_a_bug_or_drops_the_secret(hooks, item_id, caplog):
    rng, item, reasons = random.Random(1), hooks.account.items[item_id], set()
    replies = {"vaults": list(hooks.account.vaults.values()), "items": [item], "item": item}
    for route in list(replies) * 40:
        hooks.connect.behave()
        hooks.connect.misbehave(Fault(json.dumps(mutated(replies[route], rng)).encode(), route))
        start_and_fetch(hooks)
        answer = hooks.sync()
        assert answer.child["metadata"]["name"] == "app"
        reasons.add(answer.outcome[1])
    assert "BadReply" in reasons
    assert "InternalError" not in reasons


def break_function(monkeypatch, module, name):
    def bug(*_, **__):
        raise ValueError(CANARY) from KeyError(CANARY)

    monkeypatch.setattr(module, name, bug)


@pytest.mark.parametrize(
    ("module", "name"),
    [
        (manifests, "_annotations"),
        (keys, "item_data"),
        (updates, "decide"),
        (updates, "from_values"),
    ],
)
def test_a_bug_keeps_the_secret_and_is_named(hooks, item_id, caplog, monkeypatch, module, name):
    before = hooks.sync()
    start_and_fetch(hooks)
    break_function(monkeypatch, module, name)
    answer = assert_kept(hooks, before, caplog)
    assert answer.outcome[1] == "InternalError"
    assert '"exception": "ValueError"' in caplog.text


@pytest.mark.parametrize(("module", "name"), [(manifests, "_annotations"), (updates, "decide")])
def test_a_bug_does_not_make_an_item_degraded(hooks, item_id, monkeypatch, module, name):
    break_function(monkeypatch, module, name)
    answer = hooks.sync()
    assert answer.outcome[0] != "False"
    assert "Stalled" not in answer.conditions


def test_a_bug_in_a_requests_thread_keeps_the_secret(hooks, item_id, caplog, monkeypatch):
    def bug(*_, **__):
        raise KeyError(CANARY)

    before = hooks.sync()
    start_and_fetch(hooks)
    monkeypatch.setattr(connect, "parse_item", bug)
    assert assert_kept(hooks, before, caplog).outcome == ("True", "InternalError")
    assert '"exception": "KeyError"' in caplog.text


def test_a_bug_that_leaves_no_answer_is_an_error_with_a_stack(hooks, item_id, caplog, monkeypatch):
    break_function(monkeypatch, status, "build")
    response = hooks.post(hooks.request())
    assert response.status_code == 500
    assert json.loads(caplog.text.splitlines()[-1])["stack"][-1].endswith("in bug")
    assert_discreet(response.json, caplog)


def test_a_failing_kubernetes_api_is_an_error_and_not_an_empty_answer(hooks, item_id, monkeypatch):
    def fail(_):
        raise ClusterError("No answer.")

    request = hooks.request()
    monkeypatch.setattr(hooks.cluster, "get", fail)
    response = hooks.post(request)
    assert (response.status_code, response.json) == (503, {"error": "No answer."})


def test_no_warning_or_refusal_quotes_a_value(hooks, item_id, caplog):
    hooks.store("Bad", dict.fromkeys([".dockerconfigjson", "a b", "a-b", "!"], CANARY))
    hooks.ask("Bad", "bad", type="kubernetes.io/dockerconfigjson")
    answer = hooks.sync("bad")
    assert answer.outcome == ("False", "InvalidValue")
    assert answer.conditions.keys() >= {"KeyClash", "KeySkipped"}
    assert_discreet(answer.body, caplog)
