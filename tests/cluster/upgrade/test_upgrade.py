"""This code takes over what the release left, and changes nothing until 1Password does."""

import json

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.cluster.stack import NO_POLLING
from tests.cluster.tenant import GENERATORS, ITEM
from tests.cluster.upgrade import recording
from tests.cluster.upgrade.scenario import DB_READERS, GENERATOR_READER, HOOK_TOKEN, Scenario
from tests.support import install, pods
from tests.support.control_plane import SERVICE_USER
from tests.support.waiting import eventually

RESTARTED_BY_THE_RELEASE = {"reads-nudged": 1}
# They hold another writer's keys, so the upgrade makes the Namespace their second owner.
KEPT = ("moved-to", "plain", "revised")


@pytest.fixture
def scenario(stack, generators):
    """The release's objects, which no hook has seen yet. The hook token stays for later tests."""
    stack.plane.stop("metacontroller")
    stack.kill_service()
    stack.balancer.calls.clear()
    stack.token = HOOK_TOKEN
    install.set_hook_token(stack.plane, HOOK_TOKEN)
    scenario = Scenario(stack)
    scenario.edit_nudged_item()
    recording.restore(stack.plane, recording.load(stack.strategy))
    stack.serve(**NO_POLLING)
    yield scenario
    scenario.tenant.clear()
    if not stack.is_serving:
        stack.start_metacontroller()


def name_of(one):
    return one["metadata"]["name"]


def comparable(objects):
    """Return whole Secrets, and of all else what is not status."""
    result = {}
    for one in objects:
        is_kept = one["kind"] == "Secret" and name_of(one) in KEPT
        ignored = ("resourceVersion", *["managedFields"] * (one["kind"] != "Secret" or is_kept))
        metadata = {key: value for key, value in one["metadata"].items() if key not in ignored}
        if is_kept:
            metadata["ownerReferences"] = Resource(one).owners
        result[one["kind"], name_of(one)] = one | {"metadata": metadata, "status": None}
    return result


def verdicts(objects):
    return {
        name_of(one): [(c["type"], c["status"], c["reason"]) for c in one["status"]["conditions"]]
        for one in objects
        if one["kind"] in (ITEM, *GENERATORS)
    }


def test_the_objects_of_the_release_are_left_as_they_are_and_stay_current(stack, scenario):
    tenant, rollouts = scenario.tenant, scenario.rollouts
    recorded = recording.load(stack.strategy)

    def are_as_recorded():
        now, then = comparable(scenario.objects()), comparable(recorded)
        assert sorted(now.keys() ^ then.keys()) == []
        for key in then:
            assert now[key] == then[key]
        return True

    eventually(are_as_recorded)
    parents = [
        one
        for one in recorded
        if one["kind"] in (ITEM, *GENERATORS, *pods.KINDS) or name_of(one) == "filled"
    ]
    workloads = [one for one in parents if "ownerReferences" not in one["metadata"]]
    rollouts.kinds = {name_of(one): one["kind"] for one in workloads if one["kind"] in pods.KINDS}
    secrets = tenant.api.list("Secret")

    def are_all_answered():
        answered = {call.parent["metadata"]["uid"] for call in tenant.calls() if call.status == 200}
        assert [name_of(one) for one in parents if one["metadata"]["uid"] not in answered] == []
        return True

    stack.start_metacontroller()
    eventually(are_all_answered)
    # A replica that has just started looks at every Secret, and might nudge it.
    for replica in stack.replicas:
        stack.balancer.targets = [replica.url]
        tenant.watched(times=2)
    stack.balancer.targets = [replica.url for replica in stack.replicas]
    rollouts.stay(**RESTARTED_BY_THE_RELEASE)
    changed = [one for one in tenant.api.list("Secret") if one not in secrets]
    assert [name_of(one) for one in changed] == list(KEPT)
    assert all(Resource(one).namespace_owner for one in changed)
    assert are_as_recorded()
    assert verdicts(scenario.objects()) == verdicts(recorded)
    assert tenant.sync_errors() == []
    writes = [write for write in tenant.writes() if not write[2].endswith("/status")]
    path = tenant.api.path("Secret") + "/"
    ours = [(SERVICE_USER, "patch", path + name) for name in KEPT]
    assert sorted(write for write in writes if write[0] == SERVICE_USER) == ours
    # After its own start, Metacontroller repeats each server-side apply once. That stores nothing.
    # It may do so once more after a patch of ours.
    writes = [write for write in writes if write not in ours]
    repeats = {("metacontroller", "patch", path + name_of(one)) for one in secrets}
    assert set(writes) <= (repeats if stack.strategy == "server-side-apply" else set())
    assert all(writes.count(one) <= 1 + (one[2].removeprefix(path) in KEPT) for one in writes)

    expected = scenario.rotate("sample-db-2")
    uid, values = expected["revised"]
    renewed = scenario.renew("3")[1]["password"]
    assert renewed != values["password"]
    expected["revised"] = (uid, values | {"password": renewed})
    eventually(lambda: scenario.secrets() == expected)
    rollouts.stay(**RESTARTED_BY_THE_RELEASE, **dict.fromkeys([*DB_READERS, GENERATOR_READER], 1))
    assert scenario.secrets() == expected
    assert [call.answer for call in tenant.calls() if call.status not in (200, 429)] == []


@pytest.mark.parametrize("strategy", ["server-side-apply", "dynamic-apply"])
def test_the_recording_has_all_that_the_release_stores_and_no_version(strategy):
    """It would prove little if it had been made with newer code, or had lost a case."""
    marks = [one["metadata"].get("annotations", {}) for one in recording.load(strategy)]

    def stored(key):
        return [json.loads(one[key]) for one in marks if key in one]

    records = stored(metadata_keys.RECORD)
    common = {"secret", "parent", "items", "keys", "labels", "annotations", "seal"}
    assert set().union(*records) == common | {"shape", "blank", "generated"}
    assert set().union(*stored(metadata_keys.FILLED)) == common
    assert set().union(*stored(metadata_keys.BASELINE)) == {"reads", "secrets"}
    assert stored(metadata_keys.NUDGE)
    for field in ("revision", "authKey", "carried"):
        assert any(record.get("generated", {}).get(field) for record in records)
    kinds = {record["parent"].partition("/")[0] for record in records}
    assert kinds == {ITEM, *GENERATORS, *pods.KINDS}
