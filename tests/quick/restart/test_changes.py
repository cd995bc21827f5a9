"""Real Secrets are compared with the baseline, and the plan is made from the result."""

import random
from datetime import timedelta

import pytest

from ophooks.base import metadata_keys
from ophooks.base.formats import Keyring
from ophooks.kube.objects import Secret, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import following, plan_restart
from ophooks.restart.changes import Comparer, compare_absent
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.harness import HOOK_TOKEN, NAMESPACE, START
from tests.support import pods
from tests.support.api import encode

# By then each write of a test has settled.
LATER = START + timedelta(days=1)


def deployment(reads):
    metadata = {"name": "web", "namespace": NAMESPACE, "uid": "web"}
    spec = pods.spec("Deployment", "web", reads=reads)
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}


def plan(raw, secret, switched_on=True, now=LATER):
    workload, defaults = Workload(raw), following.RestartDefaults({}, switched_on)
    (followed,) = following.by_switch(workload, [])
    keyring = Keyring([HOOK_TOKEN])
    comparison = (
        Comparer(workload, followed, Secret(secret), defaults, keyring, now).compare()
        if secret
        else compare_absent(workload, followed, keyring)
    )
    return plan_restart.Planner(workload, {followed.entry: comparison}, {}, now, 3).plan()


def rotated(hooks, item_id, values):
    hooks.account.edit(item_id, values)
    hooks.age_caches()
    hooks.settle()
    return hooks.secret()


@pytest.mark.parametrize("seed", range(3))
def test_a_restart_comes_exactly_when_the_pods_have_other_data(hooks, seed):
    """A seeded walk through what can happen to a Secret, against a model of the pods' data."""
    rng = random.Random(seed)
    item_id = hooks.synced({"read": "0", "unread": "0"})
    workload = deployment(pods.env("app", "read"))
    workload = merged(workload, plan(workload, hooks.secret()).patch)
    in_pods = in_item = "0"
    restarted = 0
    for hour in range(60):
        now = LATER + timedelta(hours=hour)
        step, value = rng.choice(["read", "unread", "edit", "absent"]), rng.choice("012")
        if step == "edit":
            secret = merged(hooks.secret(), {"data": encode({"read": "by hand"})})
        else:
            secret = None if step == "absent" else rotated(hooks, item_id, {step: value})
        in_item = value if step == "read" else in_item
        if rng.random() < 0.3:
            continue  # The service was down.
        planned = plan(workload, secret, now=now)
        is_due = step in ("read", "unread") and in_item != in_pods
        assert ("spec" in (planned.patch or {})) == is_due
        if is_due:
            workload, in_pods, restarted = merged(workload, planned.patch), in_item, restarted + 1
        assert plan(workload, secret, now=now).patch is None
    assert restarted > 2


@pytest.mark.parametrize(
    "change",
    [
        {"metadata": {"annotations": {metadata_keys.BASELINE: None}}},
        {"metadata": {"annotations": {metadata_keys.BASELINE: '{"secrets": []}'}}},
        {"metadata": {"uid": "restored"}},
        {"spec": {"template": {"spec": pods.env("app", "key")}}},
    ],
)
def test_a_missing_or_outdated_baseline_is_recorded_without_a_restart(hooks, change):
    item_id = hooks.synced()
    workload = deployment(pods.env_from("app"))
    workload = merged(workload, plan(workload, hooks.secret()).patch)
    secret = rotated(hooks, item_id, {"key": "two"})
    assert plan(workload, secret).restarts
    assert plan(merged(workload, change), secret).patch.keys() == {"metadata"}


def test_switching_off_removes_the_baseline(hooks):
    hooks.synced()
    workload = deployment(pods.env_from("app"))
    workload = merged(workload, plan(workload, hooks.secret()).patch)
    planned = plan(workload, hooks.secret(), switched_on=False)
    assert planned.patch == {"metadata": {"annotations": {metadata_keys.BASELINE: None}}}
    assert not planned.is_opted_in


@pytest.mark.parametrize(
    ("fields", "age", "wait"),
    [("f:data", 1, 3), ("f:data", 4, None), ("f:metadata", 1, None), ("f:data", -3600, 3)],
)
def test_a_restart_waits_until_the_data_has_settled(hooks, fields, age, wait):
    item_id = hooks.synced()
    workload = deployment(pods.env_from("app"))
    workload = merged(workload, plan(workload, hooks.secret()).patch)
    entry = {"time": timestamp(LATER - timedelta(seconds=age)), "fieldsV1": {fields: {}}}
    secret = merged(
        rotated(hooks, item_id, {"key": "two"}), {"metadata": {"managedFields": [entry]}}
    )
    planned = plan(workload, secret)
    assert (planned.wait, planned.patch is None) == (wait, wait is not None)
