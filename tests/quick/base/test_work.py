"""Slow work is shared between namespaces. These tests count jobs and answers, and time nothing."""

import random
import secrets
import threading
from collections import Counter

import bcrypt
import pytest

from ophooks.base import work
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.base.work import WorkQueue
from ophooks.templates import filters
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import Answer, Clock
from tests.support.waiting import eventually


@pytest.fixture(autouse=True)
def _no_wait(monkeypatch, hooks):
    """It comes after `hooks`, which sets a long wait."""
    monkeypatch.setattr(work, "WAIT_SECONDS", 0)


@pytest.fixture
def gate():
    """Jobs wait for this event."""
    event = threading.Event()
    yield event
    event.set()


def ask(queue, namespace, secret, steps):
    """Return what the steps give, or the AskAgain that ends them."""
    try:
        with queue.attempt(namespace, (namespace, secret)):
            return steps()
    except AskAgain as error:
        return error


def finish(*arguments):
    (result,) = eventually(lambda: not isinstance(got := ask(*arguments), AskAgain) and [got])
    return result


def test_a_namespace_runs_one_job_at_a_time_and_holds_up_no_other(gate):
    queue, started = WorkQueue(Clock()), []

    def slow_key():
        return work.run("key", lambda: started.append(1) or (gate.wait() and secrets.token_bytes()))

    for _ in range(3):
        assert all(isinstance(ask(queue, "greedy", n, slow_key), AskAgain) for n in range(50))
    assert finish(queue, "other", 0, lambda: work.run("key", lambda: b"key")) == b"key"
    assert eventually(lambda: len(started)) == 1
    gate.set()
    assert len({finish(queue, "greedy", n, slow_key) for n in range(50)}) == len(started) == 50


def test_namespaces_take_turns_when_there_are_more_than_threads(gate, monkeypatch):
    monkeypatch.setattr(work, "MAX_THREADS", 1)
    queue, order = WorkQueue(Clock()), []
    for namespace in "aaabbbc":
        job = lambda namespace=namespace: gate.wait() and order.append(namespace)  # noqa: E731
        ask(queue, namespace, object(), lambda job=job: work.run("key", job))
    gate.set()
    eventually(lambda: len(order) == 7)
    assert "".join(order) == "abcabab"


def test_random_values_last_until_their_hash_is_made_and_are_never_used_again():
    queue, made = WorkQueue(Clock()), []

    def steps():
        values = [work.keep("rule", lambda: made.append(1) or secrets.token_bytes()) for _ in "ab"]
        return values, [work.run(value, lambda value=value: value[::-1]) for value in values]

    first, hashes = finish(queue, "shop", "app", steps)
    assert (len(made), hashes) == (2, [value[::-1] for value in first])
    assert len({*first, *finish(queue, "shop", "app", steps)[0]}) == 4


def test_a_failure_of_a_job_reaches_the_hook():
    def fail():
        raise Problem(Reason.TOO_LARGE, "Too much.")

    with pytest.raises(Problem, match="Too much"):
        finish(WorkQueue(Clock()), "shop", "app", lambda: work.run("key", fail))


@pytest.mark.parametrize(("namespaces", "rate"), [(1, 25), (40, 50)])
def test_retries_come_at_a_bounded_rate_however_many_wait(gate, namespaces, rate):
    clock, calls = Clock(), Counter()
    queue, due = WorkQueue(clock), dict.fromkeys(range(2000), 0)
    for second in range(200):
        for secret in [secret for secret, at in due.items() if at == second]:
            error = ask(queue, str(secret % namespaces), secret, lambda: work.run(0, gate.wait))
            due[secret], calls[second] = second + error.seconds, calls[second] + 1
        clock.advance(1)
    assert sum(calls[second] for second in range(100, 200)) <= 100 * rate * 1.1


@pytest.mark.parametrize("seed", range(3))
def test_memory_is_bounded_and_all_work_finishes_on_two_replicas(gate, seed):
    chance, replicas = random.Random(seed), [WorkQueue(Clock()), WorkQueue(Clock())]
    megabyte, waiting = bytes(1024 * 1024), {(str(n % 12), n) for n in range(200)}

    def sync_all():
        for secret in sorted(waiting):
            queue = chance.choice(replicas)
            job = lambda: work.run(0, lambda: gate.wait() and megabyte, len(megabyte))  # noqa: E731
            if ask(queue, *secret, job) is megabyte:
                waiting.remove(secret)
            with queue._lock:
                queued = sum(map(len, queue._jobs.values()))
            assert queued * len(megabyte) <= work.MAX_QUEUED_BYTES
        return not waiting

    assert not sync_all()
    gate.set()
    eventually(sync_all)


def test_a_namespace_holds_two_workers_for_a_slow_vault_and_no_more(gate, monkeypatch):
    monkeypatch.setattr(work, "SHORT_WAIT_SECONDS", 0)
    queue, gave_up = WorkQueue(Clock()), []

    def hook(namespace):
        if not ask(queue, namespace, 0, lambda: work.wait(gate, 600)):
            gave_up.append(namespace)

    for namespace, expected in ("a", 8), ("b", 16), ("c", 26):
        for _ in range(10):
            threading.Thread(target=hook, args=(namespace,)).start()
        eventually(lambda expected=expected: len(gave_up) == expected)
    assert Counter(gave_up) == {"a": 8, "b": 8, "c": 10}


@pytest.mark.parametrize("template", ["{{ password | bcrypt }}", "{{ large | sha256 }}"])
def test_slow_templates_get_429_while_another_namespace_is_served(
    hooks, gate, monkeypatch, template
):
    apply, applied = filters.Filter.apply, []

    def held_up(*arguments):
        applied.append(gate.wait())
        return apply(*arguments)

    filters.bcrypt_hash.cache_clear()
    monkeypatch.setattr(bcrypt, "hashpw", lambda password, salt: salt + password)
    monkeypatch.setattr(filters.Filter, "apply", held_up)
    hooks.store("App", {"password": "one", "large": "x" * 200_000})
    spec = {"itemPath": "vaults/Prod/items/App", "data": {"key": template}}
    greedy = [Parent(hooks, spec, name=f"app-{n}", namespace="greedy") for n in range(20)]
    assert {hooks.metacontroller.sync(parent.raw).status_code for parent in greedy} == {429}
    hooks.ask()
    assert hooks.settle().outcome == ("True", "Synced")
    gate.set()
    for parent in greedy:
        eventually(lambda parent=parent: hooks.metacontroller.sync(parent.raw).status_code == 200)
        assert parent.settle().outcome == ("True", "Synced")


@pytest.mark.parametrize("change", ["rotation", "deletion", "restart"])
def test_a_status_is_not_green_while_a_change_waits_for_its_turn(hooks, gate, monkeypatch, change):
    monkeypatch.setattr(bcrypt, "hashpw", lambda password, salt: gate.wait() and salt + password)
    filters.bcrypt_hash.cache_clear()
    item_id = hooks.store("App", {"password": "one"})
    spec = {"itemPath": "vaults/Prod/items/App", "data": {"key": "{{ password | bcrypt }}"}}
    gate.set()
    parent = Parent(hooks, spec)
    eventually(lambda: parent.call().status_code == 200)
    assert parent.settle().outcome == ("True", "Synced")
    before = parent.data()

    gate.clear()
    filters.bcrypt_hash.cache_clear()
    if change == "rotation":
        hooks.account.edit(item_id, {"password": "two"})
    if change == "deletion":
        parent.delete_secret()
    hooks.restart()
    assert Parent(hooks, spec, name="ahead").call().status_code == 429
    if change == "restart":
        response = parent.call()
        assert response.status_code == 429 or Answer(response).outcome == ("True", "Synced")
    else:
        answer = parent.sync()
        synced = answer.conditions["Synced"]
        assert (synced["status"], synced["reason"]) == ("Unknown", "WritePending")
        assert answer.conditions["Ready"]["status"] == (
            "True" if change == "rotation" else "Unknown"
        )
        assert parent.call().status_code == 429
    assert change == "deletion" or parent.data() == before

    gate.set()
    eventually(lambda: parent.call().status_code == 200)
    assert parent.settle().outcome == ("True", "Synced")
    assert parent.data()["key"].endswith(b"two" if change == "rotation" else b"one")
