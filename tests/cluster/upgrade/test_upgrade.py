"""This code takes over what a release left, and changes nothing until its inputs do."""

import json
from functools import partial

import pytest

from ophooks.base import metadata_keys
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource
from ophooks.restart.baselines import COPY_MANAGER
from tests.cluster import sentinels
from tests.cluster.tenant import GENERATORS, ITEM
from tests.cluster.upgrade import recording
from tests.cluster.upgrade.scenario import (
    CLUSTER_ITEM,
    DB_READERS,
    GENERATOR_READER,
    HOOK_TOKEN,
    KEEP,
    PASSWORD,
    REGENERATE,
    Format1,
    Format2,
)
from tests.support import files, install, pods
from tests.support.api import data, encode
from tests.support.control_plane import SERVICE_USER
from tests.support.waiting import eventually

MANIFESTS = (ITEM, CLUSTER_ITEM, *GENERATORS)
EACH_STRATEGY = pytest.mark.parametrize("strategy", ["server-side-apply", "dynamic-apply"])


@pytest.fixture
def scenarios(stack, generators):
    """Both releases' objects, which no hook has seen yet. The hook token stays for later tests."""
    stack.plane.stop("metacontroller")
    stack.kill_service()
    stack.balancer.calls.clear()
    stack.token = HOOK_TOKEN
    install.set_hook_token(stack.plane, HOOK_TOKEN)
    (reloader,) = files.documents(files.ROOT / "charts/ophooks/files/reloader.yaml")
    stack.plane.let_metacontroller("reloader", reloader["metacontrollerRules"])
    switch_install(stack, Format1.overlay, Format2.overlay)
    scenarios = Format1(stack), Format2(stack)
    for scenario in scenarios:
        scenario.restore()
    stack.serve(**Format2.settings)
    yield scenarios
    for scenario in scenarios:
        scenario.clear()
    # Later tests expect the generators, and no other component.
    switch_install(stack, Format2.overlay, Format1.overlay)
    if not stack.is_serving:
        stack.start_metacontroller()


def switch_install(stack, old_overlay, new_overlay):
    """Apply only the objects that differ, which is far quicker than `install.apply`."""
    old = files.kustomize(old_overlay)
    changed = [resource for resource in files.kustomize(new_overlay) if resource not in old]
    for resource in changed:
        for hook in resource.get("spec", {}).get("hooks", {}).values():
            hook["webhook"]["url"] = stack.balancer.url + hook["webhook"]["path"]
    stack.plane.apply(changed)


def test_the_objects_of_each_release_are_left_as_they_are_and_stay_current(stack, scenarios):
    """Each release has a namespace of its own. They are in one test to share the waits."""
    first, second = scenarios
    for scenario in scenarios:
        eventually(partial(assert_as_recorded, scenario))
    before = {scenario: scenario.tenant.api.list("Secret") for scenario in scenarios}
    item_writes = stack.connect.account.writes
    item_writes.clear()

    stack.start_metacontroller()
    for scenario in scenarios:
        eventually(partial(assert_all_synced, scenario))
    # A replica that has just started looks at every Secret, and might nudge it.
    for replica in stack.replicas:
        stack.balancer.targets = [replica.url]
        first.tenant.watched(times=2)
    stack.balancer.targets = [replica.url for replica in stack.replicas]
    sentinels.wait_for_restart(stack)
    for scenario in scenarios:
        scenario.rollouts.reach(**scenario.past_restarts)
        assert_untouched(scenario, before[scenario])
    assert item_writes == []

    expected = {scenario: rotate_and_renew(scenario) for scenario in scenarios}
    use_the_features_of_format_2(second, expected[second])
    for scenario in scenarios:
        eventually(partial(assert_secrets, scenario, expected[scenario]))
    sentinels.wait_for_restart(stack)
    restarts = dict.fromkeys([*DB_READERS, GENERATOR_READER], 1)
    first.rollouts.reach(**first.past_restarts, **restarts)
    restarts |= {"reloads-config-map": 1, "reloads-secret": 1}
    second.rollouts.reach(**second.past_restarts, **restarts)
    for scenario in scenarios:
        assert_secrets(scenario, expected[scenario])
        assert_backed_up(scenario)
        calls = scenario.tenant.calls()
        assert [call.answer for call in calls if call.status not in (200, 429)] == []
    assert sorted(item["title"] for item in item_writes) == ["pushed", "stored"]


def rotate_and_renew(scenario):
    """Rotate an item and renew a generator. Return the UID and data that each Secret must get.

    In format 2, the Secrets "merged", "kept" and "fanned-out" have the item's password too.
    """
    expected = scenario.rotate("sample-db-2")
    uid, values = expected["revised"]
    expected["revised"] = (uid, values | {"password": scenario.renew("revised", "3")})
    eventually(partial(assert_secrets, scenario, expected))
    return expected


def use_the_features_of_format_2(scenario, expected):
    """Give each feature something to do, and add to `expected` what its Secret must become."""
    tenant, api = scenario.tenant, scenario.tenant.api

    def expect(name, **values):
        uid, before = expected[name]
        expected[name] = (uid, before | values)

    # Reloader's sources. The workload "reloads-both" reads neither.
    api.patch("ConfigMap", "changes", data={"key": "2"})
    api.patch("Secret", "changes", data=encode({"key": "2"}))
    expect("changes", key="2")

    # A kept Secret outlives its manifest, and one that was left over is adopted with its value.
    scenario.delete_manifest(ITEM, "kept")
    api.create("StringSecret", "left-over", spec=PASSWORD | KEEP)
    tenant.status("left-over", "True", "Synced", "StringSecret")

    # Both were behind their item. Only the one that is resumed catches up.
    assert expected["suspended"][1] == expected["once"][1] == {"key": "sample-before"}
    api.patch(ITEM, "suspended", spec={"suspend": False})
    expect("suspended", key="sample-after")

    # A renewal replaces the generator's own key, and no other.
    with scenario.new_password("merged"):
        api.patch("StringSecret", "merges-generator", spec={"revision": "2"})
    expect("merged", password=scenario.password_in("merged"))
    with scenario.new_password("mittwald"):
        tenant.annotate("Secret", "mittwald", {REGENERATE: "password,2"})
    expect("mittwald", password=scenario.password_in("mittwald"))

    # Both items are written. The release's receipt knows revision 1, so going back renews nothing.
    api.patch("Secret", "pushed", data=encode({"key": "sample-pushed-2"}))
    expect("pushed", key="sample-pushed-2")
    expect("stored", password=scenario.renew("stored", "3"))
    scenario.item_holds("pushed", "key", "sample-pushed-2")
    scenario.item_holds("stored", "password", scenario.password_in("stored"))
    api.patch("StringSecret", "stored", spec={"revision": "1"})
    tenant.status("stored", "True", "Synced", "StringSecret")

    # An edit of a stored value arrives, with a new hash.
    with scenario.new_password("stored-login"):
        tenant.account.edit(scenario.item("stored-login")["id"], {"password": "sample-edited"})
    auth = data(tenant.secret("stored-login"))["auth"]
    assert auth != expected["stored-login"][1]["auth"]
    expect("stored-login", password="sample-edited", auth=auth)

    # A ClusterOnePasswordItem still updates its item.
    template = {"spec": {"data": {"B": "sample"}}}
    tenant.stack.plane.api.patch(CLUSTER_ITEM, "fanned-out", spec={"template": template})
    expect("fanned-out", B="sample")


@EACH_STRATEGY
def test_the_recording_of_format_1_has_all_that_its_release_stores_and_no_version(strategy):
    """It would prove little if it had been made with newer code, or had lost a case."""
    objects = recording.load(1, strategy)
    records = stored(objects, metadata_keys.RECORD)
    common = {"secret", "parent", "items", "keys", "labels", "annotations", "seal"}
    assert set().union(*records) == common | {"shape", "blank", "generated"}
    assert set().union(*stored(objects, metadata_keys.FILLED)) == common
    assert set().union(*stored(objects, metadata_keys.BASELINE)) == {"reads", "secrets"}
    assert stored(objects, metadata_keys.NUDGE)
    for field in ("revision", "authKey", "carried"):
        assert any(record.get("generated", {}).get(field) for record in records)
    kinds = {record["parent"].partition("/")[0] for record in records}
    assert kinds == {ITEM, *GENERATORS, *pods.KINDS}


@EACH_STRATEGY
def test_the_recording_of_format_2_has_what_its_release_added(strategy):
    objects = recording.load(2, strategy)
    records, merged, baselines, written = (
        stored(objects, key)
        for key in (
            metadata_keys.RECORD,
            metadata_keys.MERGED,
            metadata_keys.BASELINE,
            metadata_keys.WRITTEN,
        )
    )
    assert {fields["version"] for fields in records + merged + baselines + written} == {2}
    assert {record.get("updates") for record in records} == {None, "Once", "Suspended"}
    assert set().union(*records) >= {"lists", "changed"}
    assert any(record.get("generated", {}).get("item") for record in records)
    assert any(record.get("abandoned") for record in merged)
    assert set().union(*baselines) >= {"secrets", "sources", "configMapReads"}
    assert {record["writer"].split()[0] for record in written} >= {"Secret", "StringSecret"}
    assert stored(objects, metadata_keys.TEMPLATE_FIELDS)


def assert_as_recorded(scenario):
    """Check every object but for its status, and so each of our annotations byte for byte."""
    copied = with_copy(scenario.recorded())
    now = comparable(scenario.objects(), scenario.newly_kept, copied)
    then = comparable(scenario.recorded(), scenario.newly_kept, copied)
    assert sorted(now.keys() ^ then.keys()) == []
    for key in then:
        assert now[key] == then[key]
    return True


def assert_all_synced(scenario):
    calls = list(scenario.tenant.stack.balancer.calls)
    syncs = (call for call in calls if call.route.endswith("/sync") and call.status == 200)
    synced = {call.parent["metadata"]["uid"] for call in syncs}
    assert [
        name_of(resource)
        for resource in scenario.recorded()
        if resource["kind"] in (*MANIFESTS, *pods.KINDS)
        or name_of(resource) in scenario.annotated_secrets
        if resource["metadata"]["uid"] not in synced
    ] == []
    return True


def assert_untouched(scenario, secrets):
    """Check that nothing was written since `secrets` were listed, except to the newly kept.

    Each baseline also gets its copy in managedFields, and each Secret loses Metacontroller's copy
    of its data, by one patch.
    """
    tenant, newly_kept = scenario.tenant, scenario.newly_kept
    assert_as_recorded(scenario)
    changed = [secret for secret in tenant.api.list("Secret") if secret not in secrets]
    kept = {*newly_kept, *scenario.backups}
    assert set(map(name_of, changed)) == kept | with_copy(secrets)
    assert with_copy(tenant.api.list("Secret")) == set()
    assert_backed_up(scenario)
    assert all(Resource(tenant.secret(name)).namespace_owner for name in kept)
    assert verdicts(scenario.objects()) == verdicts(scenario.recorded())
    assert tenant.sync_errors() == []

    writes = [write for write in tenant.writes() if not write[2].endswith("/status")]
    # Metacontroller creates a backup, and a patch makes it kept.
    writes = [write for write in writes if not is_create_of_backup(scenario, write)]
    ours = [(SERVICE_USER, "patch", tenant.api.path("Secret", name_of(one))) for one in changed]
    for workload in map(Resource, scenario.objects()):
        if metadata_keys.BASELINE in workload.annotations and workload.kind != "ReplicaSet":
            assert managed_fields.entries(workload, COPY_MANAGER)
            # A sync from Metacontroller's older copy may send it again, and gets a conflict.
            patch = (SERVICE_USER, "patch", tenant.api.path(workload.kind, workload.name))
            ours += [patch] * max(1, min(writes.count(patch), 3))
    assert sorted(write for write in writes if write[0] == SERVICE_USER) == sorted(ours)
    # After its own start, Metacontroller repeats each server-side apply once. That stores nothing.
    # It may do so once more after a patch of ours.
    children = [tenant.api.path("Secret", name_of(secret)) for secret in secrets]
    children.append(tenant.api.path(ITEM, "fanned-out"))
    writes = [write for write in writes if write not in ours]
    repeats = {("metacontroller", "patch", path) for path in children}
    if tenant.stack.strategy == "dynamic-apply":
        # It tries to remove the data from its older copy, and gets a conflict.
        repeats = {("metacontroller", "update", path) for _, _, path in ours}
        for name in with_copy(secrets):
            copy = (*managed_fields.ANNOTATIONS, metadata_keys.LAST_APPLIED)
            writers = managed_fields.owning(Resource(tenant.secret(name)), copy)
            assert {writer.manager for writer in writers} <= {managed_fields.SERVICE}
    assert set(writes) <= repeats
    patched = {path for _, _, path in ours}
    assert all(writes.count(write) <= 1 + (write[2] in patched) for write in writes)


def is_create_of_backup(scenario, write):
    api, (user, verb, path) = scenario.tenant.api, write
    paths = [api.path("Secret", name if verb == "patch" else "") for name in scenario.backups]
    return user == "metacontroller" and verb in ("create", "patch") and path in paths


def assert_backed_up(scenario):
    for name, merged in scenario.backups.items():
        assert data(scenario.tenant.secret(name)) == {"password": scenario.password_in(merged)}


def assert_secrets(scenario, expected):
    assert scenario.secrets() == expected
    return True


def name_of(resource):
    return resource["metadata"]["name"]


def with_copy(objects):
    """Return the names of the Secrets whose data Metacontroller has copied into an annotation."""
    secrets = (
        Resource(resource) for resource in objects if resource.get("kind", "Secret") == "Secret"
    )
    return {secret.name for secret in secrets if managed_fields.has_applied_copy(secret)}


def comparable(objects, newly_kept, copied):
    """Return whole Secrets, and of all else what is not status."""
    result = {}
    for resource in objects:
        kind, name = resource["kind"], name_of(resource)
        is_kept = kind == "Secret" and name in newly_kept
        is_copied = kind == "Secret" and name in copied
        ignored = (
            "resourceVersion",
            *["managedFields"] * (kind != "Secret" or is_kept or is_copied),
        )
        metadata = {key: value for key, value in resource["metadata"].items() if key not in ignored}
        if is_copied:
            metadata["annotations"] = metadata["annotations"] | {metadata_keys.LAST_APPLIED: None}
        if is_kept:
            metadata["ownerReferences"] = Resource(resource).owners
        result[kind, name] = resource | {"metadata": metadata, "status": None}
    return result


def verdicts(objects):
    return {
        (resource["kind"], name_of(resource)): [
            (condition["type"], condition["status"], condition["reason"])
            for condition in resource["status"]["conditions"]
            if condition["type"] != "DataInAnnotation"
        ]
        for resource in objects
        if resource["kind"] in MANIFESTS
    }


def stored(objects, prefix):
    """Return the JSON in each annotation whose key starts so."""
    return [
        json.loads(text)
        for resource in objects
        for key, text in resource["metadata"].get("annotations", {}).items()
        if key.startswith(prefix)
    ]
