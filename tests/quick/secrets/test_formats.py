"""The record and the baseline across releases: their version, and unknown or missing fields."""

import json

import pytest

from ophooks.base import formats
from ophooks.base.metadata_keys import AUTO_RESTART, BASELINE, FILLED, ITEM_NAME, ITEM_PATH, RECORD
from ophooks.kube.cluster import Address
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import NAMESPACE
from tests.support import pods
from tests.support.api import data, encode
from tests.support.connect import Fault

PATH = "vaults/Prod/items/App"
NEWER = {"version": formats.VERSION + 1, "keys": {"a new": "layout"}, "items": None}
GENERATOR = {
    "fields": [{"fieldName": "password"}],
    "revision": "7",
    "forceRegenerate": True,
    "rotateEvery": "1h",
}


@pytest.fixture(params=["server-side-apply", "dynamic-apply"], autouse=True)
def _strategy(hooks, request):
    hooks.metacontroller.strategy = request.param


def stored(raw, key=RECORD):
    return json.loads(raw["metadata"]["annotations"][key])


def edit(hooks, raw, changes, key=RECORD):
    """Merge-patch the JSON of an annotation, as another release would have written it."""
    text = json.dumps(merged(stored(raw, key), changes), separators=(",", ":"), sort_keys=True)
    hooks.cluster.put(merged(raw, {"metadata": {"annotations": {key: text}}}), "metacontroller")


def rotate(hooks, item_id):
    hooks.account.edit(item_id, {"key": "two"})
    hooks.restart()


def reasons(hooks):
    return [one["reason"] for one in hooks.cluster.list(Address("v1", "Event", NAMESPACE))]


def test_a_record_gets_its_version_only_when_it_changes_anyway(hooks):
    item_id = hooks.synced()
    assert stored(hooks.secret())["version"] == 2
    edit(hooks, hooks.secret(), {"version": None})
    assert hooks.settle().outcome == ("True", "Synced")
    assert "version" not in stored(hooks.secret())
    rotate(hooks, item_id)
    hooks.settle()
    assert data(hooks.secret()) == {"key": "two"}
    assert stored(hooks.secret())["version"] == 2


def test_unknown_fields_outlive_a_rotation_and_an_outage(hooks):
    item_id, unknown = hooks.synced(), {"later": {"a": [1]}, "flag": False}
    edit(hooks, hooks.secret(), unknown)
    rotate(hooks, item_id)
    hooks.settle()
    assert data(hooks.secret()) == {"key": "two"}
    hooks.connect.misbehave(Fault(500))
    hooks.restart()
    hooks.edit(metadata={"labels": {"a": "b"}})
    hooks.settle()
    assert hooks.secret()["metadata"]["labels"]["a"] == "b"
    assert stored(hooks.secret()).items() >= unknown.items()


def test_an_unknown_field_of_generated_outlives_a_renewal(hooks):
    parent = Parent(hooks, GENERATOR, "StringSecret")
    parent.settle()
    before = parent.data()
    edit(hooks, hooks.secret(), {"generated": {"later": 1}})
    parent.edit(revision="8").settle()
    assert parent.data() != before
    assert stored(hooks.secret())["generated"]["later"] == 1


@pytest.mark.parametrize(
    "field", ["secret", "parent", "items", "keys", "labels", "annotations", "seal"]
)
def test_a_missing_field_leaves_the_rest_of_the_record_in_force(hooks, field):
    item_id = hooks.store("App", {"key": "one"})
    first = hooks.account.items[item_id]
    hooks.ask(metadata={"labels": {"a": "b"}})
    rotate(hooks, item_id)
    hooks.settle()
    hooks.edit_secret(data=encode({"theirs": "stays"}))
    edit(hooks, hooks.secret(), {field: None, "later": 1})

    hooks.account.items[item_id] = first
    hooks.restart()
    assert hooks.settle().outcome[1] == "SourceBehind"
    assert data(hooks.secret()) == {"key": "two", "theirs": "stays"}
    record = stored(hooks.secret())
    assert (record["keys"], record["labels"], record["later"]) == (["key"], ["a"], 1)


@pytest.mark.parametrize(
    "missing",
    [
        *({one: None} for one in ("secret", "parent", "items", "keys", "seal", "shape")),
        *(
            {"generated": {one: None}}
            for one in ("at", "uid", "generation", "revision", "keys", "authKey", "carried")
        ),
    ],
    ids=str,
)
def test_a_missing_field_renews_no_value_and_drops_no_key(hooks, missing):
    parent = Parent(hooks, GENERATOR | {"forceRegenerate": False}, "StringSecret")
    parent.settle()
    hooks.edit_secret(data=encode({"carried": "along"}))
    parent.edit(secret={"name": "new"}, forceRegenerate=True).settle()
    before = parent.data("new")
    assert before.keys() == {"password", "carried"}
    edit(hooks, hooks.secret("new"), missing | {"later": 1})
    hooks.clock.advance(600)
    assert parent.settle().outcome == ("True", "Synced")
    assert (parent.data("new"), stored(hooks.secret("new"))["later"]) == (before, 1)


@pytest.mark.parametrize("version", [3, "2", 2.5, [2]])
def test_a_secret_with_a_newer_record_is_left_alone(hooks, version):
    item_id = hooks.synced(metadata={"labels": {"a": "b"}})
    hooks.edit_secret(data=encode({"theirs": "stays"}))
    edit(hooks, hooks.secret(), NEWER | {"version": version})
    hooks.settle()
    before = hooks.secret()
    rotate(hooks, item_id)
    answer = hooks.settle()
    assert answer.outcome == ("Unknown", "NewerFormat")
    assert "Upgrade ophooks" in answer.conditions["Synced"]["message"]
    assert answer.status["secretName"] == answer.child["metadata"]["name"] == "app"
    assert (hooks.secret(), data(before)) == (before, {"key": "one", "theirs": "stays"})
    assert (stored(before)["version"], before["metadata"]["labels"]["a"]) == (version, "b")

    hooks.edit_secret(metadata={"annotations": {RECORD: None}})
    hooks.settle()
    assert data(hooks.secret()) == {"key": "two", "theirs": "stays"}


def test_a_newer_record_holds_up_a_renewal_and_a_rename(hooks):
    parent = Parent(hooks, GENERATOR, "StringSecret")
    parent.settle()
    before = parent.data()
    edit(hooks, hooks.secret(), NEWER)
    for change in ({"revision": "8"}, {"secret": {"name": "new"}}):
        assert parent.edit(**change).settle().outcome[1] == "NewerFormat"
        assert (parent.secrets().keys(), parent.data()) == ({"app"}, before)


def test_a_workload_keeps_a_secret_with_a_newer_record_that_it_no_longer_asks_for(hooks):
    hooks.store("App", {"key": "one"})
    hooks.metacontroller.sync(hooks.put_deployment("web", {ITEM_PATH: PATH, ITEM_NAME: "app"}))
    edit(hooks, hooks.secret(), NEWER)
    assert hooks.metacontroller.sync(hooks.put_deployment("web")).status_code == 200
    assert (data(hooks.secret()), reasons(hooks)) == ({"key": "one"}, ["NewerFormat"])


def test_a_filled_secret_with_a_newer_record_is_left_alone(hooks):
    item_id = hooks.store("App", {"key": "one"})
    hooks.metacontroller.sync(hooks.put_secret({}, metadata={"annotations": {ITEM_PATH: PATH}}))
    edit(hooks, hooks.secret(), NEWER, FILLED)
    before = hooks.secret()
    rotate(hooks, item_id)
    assert hooks.metacontroller.sync(before).status_code == 200
    assert (hooks.secret(), reasons(hooks)) == (before, ["DataChanged", "NewerFormat"])


def test_a_copy_is_a_copy_whatever_its_version(hooks):
    hooks.synced()
    edit(hooks, hooks.secret(), NEWER | {"secret": "other/app"})
    assert hooks.settle().outcome == ("True", "Synced")


@pytest.fixture
def reader(hooks):
    """Return a function that syncs a Deployment which reads the Secret app."""
    item_id = hooks.synced()
    hooks.put_deployment("web", {AUTO_RESTART: "true"}, pods.env_from("app"))

    def sync(rotated=False):
        if rotated:
            rotate(hooks, item_id)
            hooks.settle()
        hooks.let_data_settle()
        template = hooks.deployment()["spec"]["template"]
        assert hooks.metacontroller.sync(hooks.deployment()).status_code == 200
        return "restarted" if hooks.deployment()["spec"]["template"] != template else "as it was"

    assert sync() == "as it was"
    return sync


@pytest.mark.parametrize("changes", [{"version": None}, {"later": [1]}, {"reads": None}], ids=str)
def test_a_baseline_of_another_release_still_gives_one_restart(hooks, reader, changes):
    edit(hooks, hooks.deployment(), changes, BASELINE)
    assert [reader(rotated=True), reader()] == ["restarted", "as it was"]
    baseline = stored(hooks.deployment(), BASELINE)
    assert (baseline["version"], baseline.get("later")) == (2, changes.get("later"))


def test_a_baseline_is_not_written_just_to_give_it_a_version(hooks, reader):
    edit(hooks, hooks.deployment(), {"version": None}, BASELINE)
    before = hooks.deployment()
    reader()
    assert hooks.deployment() == before


def test_a_newer_baseline_is_left_alone(hooks, reader):
    edit(hooks, hooks.deployment(), {"version": 3}, BASELINE)
    before = hooks.deployment()
    reader(rotated=True)
    assert (hooks.deployment(), reasons(hooks)) == (before, ["DataChanged", "NewerFormat"])
