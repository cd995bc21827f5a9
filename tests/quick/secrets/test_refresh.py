"""The annotation ophooks/refresh."""

import json

import pytest

from ophooks.base import metadata_keys
from ophooks.base.backoff import TokenBucket
from ophooks.base.metadata_keys import REFRESH
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.harness import manifest
from tests.support import authoring, pods
from tests.support.api import data

PATH = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App"}
ASKING = PATH | {metadata_keys.ITEM_NAME: "app", metadata_keys.AUTO_RESTART: "true"}
PARENTS = {
    "item": lambda hooks: hooks.ask(),
    "generator": lambda hooks: (
        Parent(hooks, {"templates": {"key": "op://Prod/App/key"}}, "StringSecret").raw
    ),
    "workload": lambda hooks: hooks.put_deployment(annotations=ASKING, reads=pods.env_from("app")),
    "filled Secret": lambda hooks: hooks.put_secret({}, metadata={"annotations": PATH}),
}


def annotate(hooks, parent, value, **metadata):
    patch = {"metadata": {"annotations": {REFRESH: value}, **metadata}}
    hooks.cluster.put(merged(hooks.cluster.get(address_of(parent)), patch))


def settle(hooks, parent):
    for _ in range(3):
        assert hooks.metacontroller.sync(hooks.cluster.get(address_of(parent))).status_code == 200


@pytest.mark.parametrize("kind", PARENTS)
def test_each_new_value_reads_past_the_cache_once_and_writes_only_what_changed(hooks, kind):
    hooks.restart(ENABLE_ANNOTATIONS="true")
    item_id, parent = hooks.store("App", {"key": "one"}), PARENTS[kind](hooks)
    settle(hooks, parent)
    for value in ("a", "b", "a"):
        annotate(hooks, parent, value)
        before = hooks.cluster.snapshot()
        hooks.connect.requests.clear()
        settle(hooks, parent)
        assert [route for route, _ in hooks.connect.requests] == ["vaults", "items", "item"]
        assert hooks.cluster.snapshot() == before

    # Not even the version shows this change.
    hooks.account.items[item_id]["fields"][0]["value"] = "two"
    settle(hooks, parent)
    assert data(hooks.secret()) == {"key": "one"}
    annotate(hooks, parent, "c")
    settle(hooks, parent)
    assert data(hooks.secret()) == {"key": "two"}
    assert (REFRESH in json.dumps(hooks.secret())) == (kind == "filled Secret")


def test_refreshes_are_rationed_and_one_that_must_wait_is_made_later(hooks):
    item_id = hooks.synced()
    hooks.connect.requests.clear()
    for number in range(30):
        annotate(hooks, hooks.parent(), str(number))
        answer = hooks.sync()
    assert hooks.connect.count() == 3 * TokenBucket.BURST
    assert (answer.outcome, answer.resync) == (("True", "Synced"), 1)
    hooks.account.edit(item_id, {"key": "two"})
    hooks.clock.advance(answer.resync)
    answer = hooks.settle()
    assert (answer.data, answer.resync) == ({"key": "two"}, hooks.context.retries.regular)


def test_a_value_from_before_the_replica_started_costs_nothing(hooks):
    hooks.synced()
    fields = {"f:metadata": {"f:annotations": {f"f:{REFRESH}": {}}}}
    written = [{"manager": "kubectl", "time": hooks.clock.now().isoformat(), "fieldsV1": fields}]
    annotate(hooks, hooks.parent(), "a", managedFields=written)
    hooks.age_caches()
    hooks.restart()
    hooks.ask(name="other")
    hooks.settle("other")
    hooks.connect.requests.clear()
    assert hooks.settle().outcome == ("True", "Synced")
    assert hooks.connect.count() == 0


@pytest.mark.parametrize(
    ("metadata", "told"),
    [
        ({"annotations": {"ophooks/refesh": "a"}}, f'Did you mean "{REFRESH}"?'),
        ({"annotations": {"operator.1password.io/refresh": "a"}}, f'Did you mean "{REFRESH}"?'),
        ({"annotations": {REFRESH: 1}}, "Put it in quotes"),
        ({"labels": {REFRESH: "a"}}, "Move it to annotations"),
    ],
)
def test_validate_finds_a_refresh_that_would_do_nothing(metadata, told):
    result = authoring.validate(json.dumps(merged(manifest(), {"metadata": metadata})))
    assert (result.exit_code, told in result.stdout) == (1, True)


def test_validate_takes_a_refresh_on_a_workload_and_warns_of_one_in_its_template(hooks):
    workload = hooks.put_deployment(annotations=ASKING | {REFRESH: "a"})
    assert authoring.validate(json.dumps(workload), "--strict").exit_code == 0
    workload["spec"]["template"]["metadata"]["annotations"] = {REFRESH: "a"}
    assert "replaces the pods" in authoring.validate(json.dumps(workload)).stdout
