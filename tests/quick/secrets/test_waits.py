"""A parent that waits says so, and does not wait for another team's problems."""

import threading

import bcrypt
import pytest

from ophooks.base import work
from ophooks.base.problems import Problem, Reason
from ophooks.sync.retries import Retries
from ophooks.templates import filters
from tests.quick.helpers.custom_resources import Parent
from tests.support.waiting import eventually


@pytest.mark.parametrize(("value", "ready"), [(None, "Unknown"), ("eA==", "True")])
def test_a_repair_that_waits_for_its_turn_is_pending(hooks, monkeypatch, value, ready):
    gate = threading.Event()
    monkeypatch.setattr(work, "WAIT_SECONDS", 0)
    monkeypatch.setattr(bcrypt, "hashpw", lambda password, salt: gate.wait() and salt + password)
    filters.bcrypt_hash.cache_clear()
    hooks.store("App", {"password": "one"})
    spec = {"itemPath": "vaults/Prod/items/App", "data": {"key": "{{ password | bcrypt }}"}}
    gate.set()
    parent = Parent(hooks, spec)
    eventually(lambda: parent.call().status_code == 200)
    assert parent.settle().outcome == ("True", "Synced")
    gate.clear()
    try:
        filters.bcrypt_hash.cache_clear()
        hooks.restart()
        hooks.edit_secret(data={"key": value})
        assert Parent(hooks, spec, name="ahead").call().status_code == 429
        assert parent.sync().outcome == (ready, "WritePending")
    finally:
        gate.set()
    eventually(lambda: parent.call().status_code == 200)
    assert parent.settle().outcome == ("True", "Synced")
    filters.bcrypt_hash.cache_clear()


@pytest.mark.parametrize(
    ("reason", "crowded", "alone"),
    [(Reason.NOT_CONFIGURED, 30, 0.5), (Reason.UNAUTHORIZED, 6, 1)],
)
def test_one_namespaces_problems_do_not_slow_anothers_retries(reason, crowded, alone):
    retries, problems = Retries(600, lambda: 0), [Problem(reason, "")]
    waits = [retries.after(str(uid), "shop", problems) for uid in range(300)]
    assert (waits[-1], retries.after("late", "data", problems)) == (crowded, alone)


def test_many_namespaces_still_share_the_rate():
    retries, problems = Retries(600, lambda: 0), [Problem(Reason.ITEM_NOT_FOUND, "")]
    assert [retries.after(str(uid), str(uid), problems) for uid in range(300)][-1] == 30
