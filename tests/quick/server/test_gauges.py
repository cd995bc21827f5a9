"""The gauges of objects that are not synced, and of Connect's health."""

import pytest

from ophooks.base.metadata_keys import ITEM_NAME, ITEM_PATH
from ophooks.base.problems import invalid
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource
from ophooks.sync import retries
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.service_accounts import with_service_account
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault

MISSING = "vaults/Prod/items/Missing"
HEALTHY = {"api": 1, "1Password": 1, "account_data": 1, "sqlite": 1, "sync": 1}


def series(hooks, name):
    return [sample for sample in hooks.scrape().samples if sample.name == f"ophooks_{name}"]


def not_synced(hooks):
    samples = series(hooks, "objects_not_synced")
    assert all((sample.labels["namespace"], sample.value) == (NAMESPACE, 1) for sample in samples)
    return sorted((sample.labels["kind"], sample.labels["reason"]) for sample in samples)


def health(hooks):
    return {sample.labels["part"]: sample.value for sample in series(hooks, "connect_healthy")}


def sync(hooks, parent):
    return hooks.metacontroller.sync(
        hooks.cluster.get(Address.from_resource(Resource(parent)))
    ).json


def parents(hooks, path):
    """One of each kind. The workload asks for two Secrets."""
    asks = {ITEM_PATH: path, ITEM_NAME: "a", f"{ITEM_PATH}.b": path, f"{ITEM_NAME}.b": "b"}
    reference = "op://Prod/Missing/key" if path == MISSING else "op://"
    generated = {"fields": [{"fieldName": "password"}], "templates": {"url": reference}}
    return [
        hooks.put_deployment(annotations=asks),
        Parent(hooks, {"itemPath": path}).raw,
        hooks.put_secret({}, "plain", metadata={"annotations": {ITEM_PATH: path}}),
        Parent(hooks, generated, "StringSecret", "generated").raw,
    ]


@pytest.mark.parametrize(("path", "reason"), [(MISSING, "ItemNotFound"), ("x", "InvalidSpec")])
def test_each_kind_counts_once_while_it_is_retried_and_90_s_longer_at_most(hooks, path, reason):
    failing = parents(hooks, path)
    for _ in range(3):
        waits = [sync(hooks, parent)["resyncAfterSeconds"] for parent in failing]
        hooks.clock.advance(min(waits) + 1)
        assert not_synced(hooks) == [(parent["kind"], reason) for parent in failing]
    # No further sync comes here: the parents were deleted, or another replica saw them fixed.
    hooks.clock.advance(30)
    assert max(waits) <= 60
    assert not_synced(hooks) == []


def test_a_fix_leaves_the_gauge_at_once(hooks):
    failing = parents(hooks, MISSING)
    for parent in failing:
        sync(hooks, parent)
    hooks.store("Missing", {"key": "one"})
    hooks.clock.advance(10)
    assert len(not_synced(hooks)) == 4
    for parent in failing:
        sync(hooks, parent)
    assert not_synced(hooks) == []


def test_a_new_reason_replaces_the_old_one(hooks):
    hooks.ask("Missing")
    hooks.sync()
    hooks.edit(spec={"itemPath": "vaults/Missing/items/App"})
    hooks.sync()
    assert not_synced(hooks) == [("OnePasswordItem", "VaultNotFound")]


def test_the_series_are_bounded_and_still_add_up(hooks):
    for number in range(3000):
        metadata = {"name": "app", "namespace": f"team-{number}", "uid": f"uid-{number}"}
        parent = Resource({"kind": "Job", "metadata": metadata})
        hooks.context.unsynced.record(parent, [invalid("Wrong.")], 60)
    samples = series(hooks, "objects_not_synced")
    assert len(samples) == retries.MAX_UIDS + retries.MAX_NAMESPACES + 1
    assert sum(sample.value for sample in samples) == 3000


def test_a_connect_that_is_cut_off_shows_in_its_health_while_synced_stays_true(hooks):
    hooks.synced()
    assert health(hooks) == HEALTHY
    hooks.connect.health |= {"sync": "TOKEN_NEEDED", "1Password": CANARY, CANARY: "ACTIVE"}
    hooks.clock.advance(60)
    assert hooks.sync().outcome == ("True", "Synced")
    assert health(hooks) == HEALTHY | {"sync": 0, "1Password": 0}
    assert not leaks(hooks.scrape().text)


def test_a_connect_that_has_not_needed_1password_yet_is_healthy(hooks):
    hooks.connect.health["1Password"] = "UNINITIALIZED"
    assert health(hooks) == HEALTHY


@pytest.mark.parametrize("act", [404, 500, b"<html>", b"{}", b'{"dependencies": [1]}', "cut"])
def test_a_health_that_cannot_be_read_is_not_healthy(hooks, act):
    assert health(hooks) == HEALTHY
    hooks.connect.misbehave(Fault(act, "health"))
    hooks.clock.advance(60)
    assert health(hooks) == {"api": 0}


def test_scrapes_cost_one_request_a_minute(hooks):
    hooks.synced()
    assert hooks.connect.count("health") == 0
    hooks.connect.requests.clear()
    for _ in range(0, 120, 2):
        hooks.clock.advance(2)
        hooks.scrape()
    assert hooks.connect.count("health") == hooks.connect.count() == 2


def test_a_service_account_has_no_health(hooks):
    with_service_account(hooks)
    assert health(hooks) == {}


@pytest.mark.parametrize("name", ["ophooks_restarts_total", "ophooks_connect_healthy"])
def test_a_scrape_can_ask_for_one_metric_by_name(hooks, name):
    lines = hooks.client.get("/metrics", query_string={"name[]": name}).text.splitlines()
    samples = [line for line in lines if not line.startswith("#")]
    assert samples
    assert all(line.startswith(name) for line in samples)
