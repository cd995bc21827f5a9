"""One write to a vault at a time, quick retries of a conflict, and Leases that do not pile up."""

import hashlib
import heapq
import random

import pytest

from ophooks import settings
from ophooks.base.metadata_keys import PUSH_TO
from ophooks.kube.cluster import Address, Forbidden
from tests.quick.helpers.generators import STRING
from tests.quick.helpers.writing import WRITES, Pushed, Stored, Writer, fields, messages
from tests.support.connect import Fault
from tests.support.waiting import eventually

LEASES = Address("coordination.k8s.io/v1", "Lease", "ophooks")


def push(hooks, name):
    secret = Pushed(hooks, {"key": "one"}, name, {PUSH_TO: f"vaults/Prod/items/{name}"})
    assert secret.settle() == "Pushed"
    return secret


def names(hooks):
    return {lease["metadata"]["name"] for lease in hooks.cluster.list(LEASES)}


def test_a_new_lease_deletes_only_ours_that_have_been_unused_for_an_hour(hooks):
    metadata = {"name": "leader", "namespace": "ophooks"}
    hooks.cluster.put({"apiVersion": LEASES.api_version, "kind": "Lease", "metadata": metadata})
    busy = push(hooks, "busy")
    kept = names(hooks)
    idle = push(hooks, "idle")
    (unused,) = names(hooks) - kept
    hooks.clock.advance(3600)
    busy.edit({"key": "two"}).settle()
    hooks.clock.advance(3600)
    push(hooks, "new")
    assert kept < names(hooks)
    assert unused not in names(hooks)
    assert idle.edit({"key": "two"}).settle() == "Pushed"
    assert fields(hooks, "idle") == {"key": "two"}


def test_a_write_does_not_need_the_right_to_delete_leases(hooks, caplog):
    def refuse(_target):
        raise Forbidden("403")

    push(hooks, "first")
    hooks.clock.advance(7200)
    hooks.cluster.remove = refuse
    push(hooks, "second")
    assert len(names(hooks)) == 3
    assert "Unused Leases were not deleted" in caplog.text


def run_until_pushed(hooks, secrets, replicas):
    """Sync each Secret when its last answer asks, on any replica. Return the time that passed."""
    began, due = hooks.clock(), [(0.0, number) for number in range(len(secrets))]
    while due:
        at, number = heapq.heappop(due)
        hooks.clock.advance(max(0, began + at - hooks.clock()))
        assert at < 600
        hooks.client = random.choice(replicas)
        wait = secrets[number].call().json["resyncAfterSeconds"]
        if secrets[number].problem:
            heapq.heappush(due, (hooks.clock() - began + wait, number))
    return hooks.clock() - began


@pytest.mark.parametrize("busy_for", [0.3, 0.9, 1.2])
def test_sixteen_pushes_to_one_vault_need_few_writes_and_little_waiting(
    either, monkeypatch, busy_for
):
    """The time is that of the test's own clock: the sum of the waits that the hook asks for.

    A write's ID decides its jitter, so it is seeded too. Where the vault stays busy for over a
    second, about one draw in ten has a push that meets five conflicts, and takes over a minute.
    """
    random.seed(1)
    monkeypatch.setattr("secrets.token_hex", lambda size: random.randbytes(size).hex())
    either.account.busy_for, either.account.lag = busy_for, 0.5
    secrets = [
        Pushed(either, {}, f"s{number}", {PUSH_TO: f"vaults/Prod/items/s{number}"})
        for number in range(16)
    ]
    is_connect = isinstance(either.context.settings.source, settings.Connect)
    replicas = [either.client, *([either.restart(**WRITES)] if is_connect else [])]
    for value in "one", "two":
        for secret in secrets:
            secret.edit({"key": value})
        either.account.conflicts, either.account.writes = 0, []
        waited = run_until_pushed(either, secrets, replicas)
        assert len(either.account.writes) == 16
        assert either.account.conflicts <= (16 if busy_for > 1 else 1)
        assert waited < (30 if busy_for < 1 else 45)
        assert all(fields(either, secret.name) == {"key": value} for secret in secrets)
    assert messages(either, "SourceBehind") == []


def test_writes_are_spaced_only_for_a_while_after_a_conflict(hooks):
    first, second = push(hooks, "first"), push(hooks, "second")

    def writes_at_once(value):
        hooks.clock.advance(30)
        hooks.account.writes = []
        for secret in first, second:
            secret.edit({"key": value}).sync()
        count = len(hooks.account.writes)
        assert first.settle() == second.settle() == "Pushed"
        return count

    assert writes_at_once("two") == 2
    hooks.account.busy_for = 0.5
    assert (writes_at_once("three"), hooks.account.conflicts) == (1, 1)
    hooks.restart(**WRITES)
    assert (writes_at_once("four"), hooks.account.conflicts) == (1, 1)
    hooks.account.busy_for = 0
    hooks.clock.advance(600)
    assert writes_at_once("five") == 2


def test_a_conflict_that_connect_answers_with_500_spaces_the_writes_too(hooks):
    random.seed(1)
    hooks.connect.conflict_status, hooks.account.busy_for = 500, 0.9
    secrets = [
        Pushed(hooks, {"key": "one"}, f"s{number}", {PUSH_TO: f"vaults/Prod/items/s{number}"})
        for number in range(16)
    ]
    assert run_until_pushed(hooks, secrets, [hooks.client]) < 30
    assert (len(hooks.account.writes), hooks.account.conflicts) == (16, 1)


def test_a_write_under_way_holds_its_vault_on_every_replica_and_no_other_vault(hooks):
    hooks.account.add_vault("Other")
    hooks.restart(timeout=0.2, **WRITES)
    hooks.connect.misbehave(Fault("hang", "create", hooks.vault))
    slow = Pushed(hooks, {"key": "one"})
    eventually(lambda: slow.call() and hooks.connect.count("create"))
    hooks.restart(**WRITES)
    second = Pushed(hooks, {"key": "one"}, "second", {PUSH_TO: "vaults/Prod/items/Second"})
    other = Pushed(hooks, {"key": "one"}, "other", {PUSH_TO: "vaults/Other/items/Other"})
    assert other.settle() == "Pushed"
    assert (second.sync(), hooks.connect.count("create", hooks.vault)) == ("WritePending", 1)
    assert "waits for others" in second.problem.message
    hooks.connect.behave()
    eventually(lambda: second.call() and hooks.connect.count("create", hooks.vault) == 2)


def test_waiting_for_the_vault_costs_no_quota_and_a_dead_replica_frees_it(hooks, sdk):
    first = push(hooks, "first")
    second = push(hooks, "second")
    hooks.clock.advance(1000)
    first.edit({"key": "two"}).sync()
    (lease,) = (one for one in hooks.cluster.list(LEASES) if "vault" in one["metadata"]["name"])
    hooks.cluster.put(lease | {"spec": lease["spec"] | {"holderIdentity": "dead"}})
    second.edit({"key": "two"}).sync()
    calls = len(sdk.calls)
    for _ in range(14):
        hooks.clock.advance(1)
        assert second.sync() == "WritePending"
    assert len(sdk.calls) == calls
    assert second.settle() == "Pushed"


def test_the_item_lease_of_the_last_release_is_respected(hooks):
    name = "ophooks-item-" + hashlib.sha256(f"{hooks.vault}/backup".encode()).hexdigest()[:32]
    spec = {"holderIdentity": "0123", "acquireTime": hooks.clock.now().isoformat()}
    metadata = {"name": name, "namespace": "ophooks"}
    typed = {"apiVersion": LEASES.api_version, "kind": "Lease"}
    hooks.cluster.put(typed | {"metadata": metadata, "spec": spec})
    assert Pushed(hooks, {"key": "one"}).settle() == "Pushed"
    assert hooks.clock() > 25


@pytest.mark.parametrize("status", [409, 500])
def test_a_conflict_with_somebody_elses_write_makes_one_item(hooks, status):
    hooks.connect.conflict_status, hooks.account.busy_for = status, 0.5
    secret = Pushed(hooks, {"key": "one"})
    hooks.account.write(hooks.vault, "", {"title": "Theirs"})
    # A 500 may also be a write that arrived, so only a 409 is retried at once.
    assert run_until_pushed(hooks, [secret], [hooks.client]) < (4 if status == 409 else 30)
    assert (fields(hooks), hooks.account.conflicts) == ({"key": "one"}, 1)


def test_conflicts_that_last_are_reported_and_spend_little_quota(hooks, sdk):
    sdk.write_status = 409
    parent = Stored(hooks)
    for _ in range(400):
        answer = parent.sync()
        hooks.clock.advance(9)
    assert answer.outcome[1] == "SourceBehind"
    assert sdk.calls.count("create") <= 13


@pytest.mark.parametrize("kind", ["Secret", "OnePasswordPush", STRING])
def test_a_conflict_that_is_answered_after_its_backoff_is_no_success(hooks, kind, monkeypatch):
    writer = Writer(hooks, kind)
    assert writer.settle() == "Synced"

    def conflict_slowly(_vault):
        monkeypatch.undo()
        hooks.clock.advance(2)
        return True

    monkeypatch.setattr(hooks.account, "meets_conflict", conflict_slowly)
    writer.change_value()
    hooks.clock.advance(30)
    outcome = writer.parent.sync()
    assert len(hooks.account.writes) == 1
    assert (outcome if kind == "Secret" else outcome.outcome[1]) == "WritePending"
    assert (writer.settle(), fields(hooks)) == ("Synced", {"password": writer.value})
