"""Refusals, lost replies, lag, kills and races. No item is doubled, and no value is taken back."""

import contextlib
import random

import pytest

from ophooks.base.metadata_keys import REFRESH, WRITTEN
from ophooks.onepassword.connections import Connection
from tests.quick.helpers.generators import PASSWORD
from tests.quick.helpers.writing import (
    WRITES,
    Pushed,
    Stored,
    another_cluster,
    fields,
    items,
    messages,
)
from tests.support.connect import Fault
from tests.support.waiting import eventually


def test_writing_is_off_by_default(hooks):
    hooks.restart()
    assert Pushed(hooks, {"key": "one"}, "plain").settle() == "WritesDisabled"
    answer = Stored(hooks).settle()
    assert (answer.outcome[1], answer.children) == ("WritesDisabled", [])
    assert hooks.connect.count("create") == 0


@pytest.mark.parametrize(
    ("rules", "is_allowed"),
    [
        ("{namespaces: [shop], vaults: [Prod], write: true}", True),
        ("{namespaces: [shop], vaults: [Prod]}", False),
        ("{namespaces: [shop], vaults: [Prod], write: false}", False),
        (
            "{namespaces: [shop], vaults: [Prod]}, {namespaces: [shop], vaults: [X], write: true}",
            False,
        ),
        (
            "{namespaces: [shop], vaults: [Prod]}, {namespaces: [x], vaults: ['*'], write: true}",
            False,
        ),
        ("", False),
    ],
)
def test_a_policy_needs_a_rule_that_writes(hooks, tmp_path, rules, is_allowed):
    (tmp_path / "policy").write_text(f"rules: [{rules}]")
    hooks.restart(POLICY_FILE=tmp_path / "policy", **WRITES)
    reasons = Pushed(hooks, {"key": "one"}, "plain").settle(), Stored(hooks).settle().outcome[1]
    assert reasons == (("Pushed", "Synced") if is_allowed else ("PolicyDenied", "PolicyDenied"))
    assert bool(hooks.account.writes) == is_allowed


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (400, "WriteRefused"),
        (401, "Unauthorized"),
        (403, "ReadOnlyToken"),
        (413, "TooLarge"),
        (429, "RateLimited"),
        (500, "Unreachable"),
    ],
)
def test_a_refusal_has_its_reason_backs_off_across_restarts_and_loses_nothing(
    hooks, status, reason
):
    hooks.connect.misbehave(Fault(status, "create"))
    secret = Pushed(hooks, {"key": "one"})
    for second in range(0, 120, 4):
        if second % 20 == 0:
            hooks.restart(**WRITES)
        assert secret.sync() == reason
        hooks.clock.advance(4)
    assert 3 <= hooks.connect.count("create") <= 6
    hooks.connect.behave()
    hooks.clock.advance(26)
    assert secret.annotate({REFRESH: "now"}).settle() == "Pushed"
    assert fields(hooks) == {"key": "one"}


def test_a_renewal_with_a_read_only_token_keeps_the_secret(hooks):
    parent = Stored(hooks)
    before = parent.settle().data
    hooks.connect.is_read_only = True
    answer = parent.edit(revision="2").settle()
    assert (answer.outcome[1], answer.data) == ("ReadOnlyToken", before)
    hooks.connect.is_read_only = False
    hooks.clock.advance(5)
    assert parent.settle().data == fields(hooks) != before


def test_a_value_that_is_too_large_is_not_sent(hooks):
    secret = Pushed(hooks, {"key": "x" * (512 * 1024 + 1)})
    assert secret.settle() == "TooLarge"
    assert hooks.connect.count("create") == 0
    hooks.connect.max_write_bytes = 1000
    assert secret.edit({"key": "x" * 1000}).settle() == "TooLarge"
    assert secret.edit({"key": "small"}).settle() == "Pushed"


@pytest.mark.parametrize(("status", "reason"), [(403, "ReadOnlyToken"), (429, "RateLimited")])
def test_a_service_account_spends_little_on_refusals_and_goes_on_reading(
    hooks, sdk, status, reason
):
    sdk.write_status = status
    secret = Pushed(hooks, {"key": "one"})
    for _ in range(60):
        assert secret.sync() == reason
        hooks.clock.advance(60)
    assert len(sdk.calls) < 40
    hooks.ask("Something else", "reader")
    assert hooks.settle("reader").outcome == ("True", "Synced")


def test_a_service_account_does_not_save_over_an_edit_that_it_has_not_seen(hooks, sdk):
    secret = Pushed(hooks, {"key": "one"})
    secret.settle()
    hooks.account.lag = 10
    item = items(hooks)[0]
    theirs = {"id": "theirs", "label": "theirs", "value": "x"}
    hooks.account.write(hooks.vault, item["id"], {"fields": [*item["fields"], theirs]})
    secret.edit({"key": "two"}).sync()
    assert fields(hooks) == {"key": "one", "theirs": "x"}
    hooks.clock.advance(10)
    assert secret.settle() == "Pushed"
    assert fields(hooks) == {"key": "two", "theirs": "x"}


@pytest.mark.parametrize("client", ["Connect", "service account"])
def test_a_lost_reply_and_a_lost_record_make_no_second_item(hooks, client, request):
    hooks.account.lag = 10
    if client == "Connect":
        hooks.connect.misbehave(Fault("cut", "create"))
    else:
        request.getfixturevalue("sdk").loses_replies = True
    secret = Pushed(hooks, {"key": "one"})
    assert secret.sync() == "Unreachable"
    hooks.clock.advance(3)
    assert secret.annotate({WRITTEN: None}).settle() == "Pushed"
    assert len(hooks.account.writes) == 1


def test_a_slow_write_holds_no_hook_and_is_not_repeated(hooks):
    hooks.restart(timeout=0.2, **WRITES)
    hooks.connect.misbehave(Fault("hang", "create"))
    secret = Pushed(hooks, {"key": "one"})
    eventually(lambda: secret.call() and hooks.connect.count("create"))
    hooks.restart(**WRITES)
    hooks.clock.advance(10)
    assert secret.sync() == "WritePending"
    hooks.connect.behave()
    eventually(lambda: hooks.account.writes)
    assert secret.settle() == "Pushed"
    assert hooks.connect.count("create") == 1


def test_an_old_copy_of_the_secret_is_not_pushed_and_blocks_nothing(hooks):
    secret = Pushed(hooks, {"key": "one"})
    old = hooks.secret()
    secret.edit({"key": "two"})
    assert secret.call(old).status_code == 429
    secret.sync()
    assert [fields(hooks)] == [{"key": "two"}] * len(hooks.account.writes)


def test_a_change_back_during_the_lag_arrives(hooks):
    secret = Pushed(hooks, {"key": "one"})
    secret.settle()
    hooks.account.lag = 10
    secret.edit({"key": "two"}).sync()
    assert secret.edit({"key": "one"}).settle() == "Pushed"
    assert fields(hooks) == {"key": "one"}


def test_two_clusters_that_push_at_once_settle_on_the_older_item_and_say_so(hooks):
    hooks.account.lag = 10
    other = another_cluster(hooks)
    first, second = Pushed(hooks, {"a": "1"}), Pushed(other, {"b": "2"}, "second")
    first.sync()
    second.sync()
    assert second.settle() == first.settle() == "Pushed"
    older, newer = items(hooks)
    assert {"a", "b"} <= {field["label"] for field in older["fields"]}
    assert newer["version"] == 1
    for cluster in hooks, other:
        assert f'uses "{older["id"]}"' in messages(cluster, "DuplicateTitle")[0]


def test_two_clusters_that_generate_at_once_get_one_password_and_say_so(either):
    either.account.lag = 10
    parents = [Stored(either), Stored(another_cluster(either))]
    seen = set()
    for _ in range(40):
        answers = [parent.sync() for parent in parents]
        seen |= {answer.data["password"] for answer in answers if answer.children}
        either.clock.advance(1)
    older, _ = items(either)
    assert seen == {older["fields"][0]["value"]}
    assert all(answer.outcome == ("True", "Synced") for answer in answers)
    assert all(older["id"] in answer.conditions["DuplicateTitle"]["message"] for answer in answers)


def test_a_field_that_1password_drops_is_retried_with_backoff(hooks, monkeypatch):
    write = hooks.account.write

    def dropping(vault_id, item_id, content):
        kept = [field for field in content["fields"] if field["label"] != "key"]
        return write(vault_id, item_id, content | {"fields": kept})

    monkeypatch.setattr(hooks.account, "write", dropping)
    secret = Pushed(hooks, {"key": "one"})
    for _ in range(100):
        reason = secret.sync()
        hooks.clock.advance(1)
    assert reason == "WriteRefused"
    assert len(hooks.account.writes) == 6


class Killed(BaseException):
    pass


@pytest.fixture
def killable_sender(monkeypatch):
    """Let a kill end the thread that sends a write, which leaves the vault's Lease taken."""
    run = Connection._write

    def until_killed(*args):
        with contextlib.suppress(Killed):
            run(*args)

    monkeypatch.setattr(Connection, "_write", until_killed)


def kill_at_random(hooks, chance):
    """Have a replica die before or after some of its calls to the API server."""

    def deadly(call):
        def wrapped(*args, **options):
            if chance.random() < 0.05:
                raise Killed
            result = call(*args, **options)
            if chance.random() < 0.05:
                raise Killed
            return result

        return wrapped

    hooks.cluster.patch, hooks.cluster.create = map(
        deadly, (hooks.cluster.patch, hooks.cluster.create)
    )


@pytest.mark.usefixtures("killable_sender")
@pytest.mark.parametrize("seed", range(8))
def test_one_value_for_each_revision_whatever_happens(hooks, seed):
    """Even seeds have two clusters. All have two replicas, kills, lost replies and changing lag."""
    chance = random.Random(seed)
    clusters = [hooks, *([] if seed % 2 else [another_cluster(hooks)])]
    replicas = {cluster: [cluster.client, cluster.restart(**WRITES)] for cluster in clusters}
    parents = [Stored(cluster, PASSWORD | {"revision": "0"}) for cluster in clusters]
    neighbour = Pushed(hooks, {"key": "0"}, "plain")
    seen = []
    for cluster in clusters:
        kill_at_random(cluster, chance)

    def step(cluster, act):
        index = chance.randrange(2)
        cluster.client = replicas[cluster][index]
        hooks.account.lag = chance.choice([0, 3, 10])
        hooks.connect.behave()
        if chance.random() < 0.3:
            hooks.connect.misbehave(
                Fault(chance.choice(["cut", 500]), chance.choice(["create", "update"]))
            )
        try:
            return act()
        except Killed:
            replicas[cluster][index] = cluster.restart(**WRITES)

    def is_synced(parent):
        response = step(parent.hooks, lambda: parent.metacontroller.sync(parent.raw))
        seen.extend([parent.data()["password"]] if "app" in parent.secrets() else [])
        conditions = (
            response.json["status"]["conditions"]
            if response and response.status_code == 200
            else []
        )
        return any(condition["reason"] == "Synced" for condition in conditions)

    for revision in range(3):
        neighbour.edit({"key": str(revision)})
        for parent in parents:
            parent.edit(revision=str(revision))
        for _ in range(300):
            step(hooks, neighbour.call)
            is_pushed = any(
                field["value"] == str(revision)
                for field in (items(hooks) or [{"fields": []}])[0]["fields"]
            )
            synced = [is_synced(parent) for parent in chance.sample(parents, len(parents))]
            if all(synced) and is_pushed:
                break
            hooks.clock.advance(chance.uniform(0, 6))
        else:
            raise AssertionError("it never settles")
        assert len(set(seen)) == revision + 1
        assert seen[-1].decode() in [field["value"] for field in items(hooks)[0]["fields"]]
    assert len(items(hooks)) <= len(clusters)
    if len(clusters) == 1:
        assert len(hooks.account.writes) == 6
