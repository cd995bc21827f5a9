"""Restarts that rest on what the API server notes of pods and writes. No pod ever runs here."""

import time

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from ophooks.restart import baselines, times
from tests.cluster import official_operator
from tests.cluster.rollouts import ON, Rollouts, manifest, replace
from tests.cluster.strategies import dynamic_only
from tests.support import pods
from tests.support.api import data, encode
from tests.support.waiting import eventually


def next_second():
    """Go on to a time that Kubernetes, which notes whole seconds, can tell from this one."""
    time.sleep(times.PRECISION.total_seconds())


def test_an_optional_secret_and_a_rotation_before_the_adoption_restart_once(tenant):
    rollouts = Rollouts(tenant)
    ids = {name: tenant.store(name, {"key": "1"}) for name in ("rotated", "same")}
    tenant.stack.kill_service()
    for name in ids:
        tenant.ask(name, name)
    official_operator.reconcile(tenant)
    readers = {name: pods.env_from(name) for name in ids}
    readers |= {"blocked": pods.env_from("late"), "optional": pods.optional(pods.env_from("late"))}
    for name, reads in readers.items():
        rollouts.run(name, reads, follows=False, replicas=1)
    eventually(lambda: len(tenant.api.list("Pod")) == len(readers))
    next_second()
    tenant.account.edit(ids["rotated"], {"key": "2"})
    tenant.stack.serve()
    tenant.synced("late", {"key": "1"})
    rollouts.reach(rotated=1, optional=1)
    rollouts.stay(rotated=1, optional=1)


@dynamic_only
def test_an_undo_holds_whatever_data_the_pods_have(tenant):
    rollouts = Rollouts(tenant)
    item_id = tenant.synced("db", {"key": "1"})
    # With no pod ever ready, a rolling update leaves the pod of the second template in place.
    options = {
        "replaced": {"replicas": 1, "strategy": {"type": "Recreate"}},
        "rolling": {"replicas": 1},
        "stuck": {"replicas": 1},
        "empty": {"replicas": 0},
    }

    def kubectl(*arguments):
        tenant.stack.plane.kubectl("--namespace", tenant.namespace, *arguments)

    def baseline(name):
        return baselines.read(Resource(rollouts.get(name))).seals

    def have_pods(*expected):
        """Wait until each Deployment with pods has exactly these images, as the next step needs."""

        def images(name):
            own = (
                one for one in tenant.api.list("Pod") if one["metadata"]["labels"]["app"] == name
            )
            return sorted(one["spec"]["containers"][0]["image"] for one in own)

        eventually(
            lambda: [images(name) for name in ("replaced", "rolling", "stuck")] == [*expected]
        )

    for name, spec in options.items():
        rollouts.run(name, pods.env_from("db"), **spec)
    rollouts.reach()
    have_pods(["none"], ["none"], ["none"])
    kubectl("set", "image", "deployments", "--all", "main=bad")
    rollouts.reach(**dict.fromkeys(options, 1))
    have_pods(["bad"], ["bad", "none"], ["bad", "none"])
    tenant.account.edit(item_id, {"key": "2"})
    rollouts.reach(**dict.fromkeys(options, 2))
    have_pods(["bad"], ["bad", "bad"], ["bad", "bad"])

    # A restart in the same second would give the same template, and so no new ReplicaSet.
    next_second()
    current = {name: baseline(name) for name in options}
    for name in options:
        kubectl("rollout", "undo", f"deployment/{name}", f"--to-revision={1 + (name == 'stuck')}")
    eventually(lambda: {name: baseline(name) for name in options} == current)
    rollouts.stay(**dict.fromkeys(options, 2))


@dynamic_only
@pytest.mark.usefixtures("generators")
def test_a_filled_or_generated_secret_that_is_replaced_restarts_no_reader(tenant):
    rollouts = Rollouts(tenant)
    tenant.store("db", {"key": "1"})
    asks = {metadata_keys.ITEM_PATH: tenant.path("db")} | ON
    tenant.api.create("Secret", "db", metadata={"annotations": asks})
    tenant.holds("db", {"key": "1"})
    generates = {metadata_keys.AUTOGENERATE: "password"} | ON
    tenant.api.create("Secret", "login", metadata={"annotations": generates})
    password = eventually(lambda: data(tenant.secret("login")))
    reads = pods.env_from("db", "login")
    for name in ("first", "last", "alone"):
        rollouts.run(name, reads, {}, replicas=1)
    first, last = (
        manifest("Deployment", name, spec=pods.spec("Deployment", name, reads=reads, replicas=1))
        for name in ("first", "last")
    )
    next_second()
    replace(
        tenant, first, manifest("Secret", "db", asks), manifest("Secret", "login", generates), last
    )
    tenant.holds("login", password)
    tenant.holds("db", {"key": "1"})
    tenant.settled()

    # One pod starts while the keys are away.
    tenant.stack.kill_service()
    replace(tenant, manifest("Secret", "db", asks))
    (pod,) = (each for each in map(Resource, tenant.api.list("Pod")) if "alone" in each.name)
    tenant.api.patch("Pod", f"{pod.name}/status", status={"phase": "Running"})
    tenant.stack.serve()
    rollouts.reach(alone=1)

    # This time the keys stay away for longer than a change takes to settle.
    missing = {metadata_keys.ITEM_PATH: tenant.path("missing")} | ON
    replace(tenant, manifest("Secret", "db", missing))
    eventually(lambda: metadata_keys.FILLED in tenant.secret("db")["metadata"]["annotations"])
    rollouts.stay(alone=1)


@dynamic_only
def test_large_secrets_of_others_do_not_stop_a_workloads_own(tenant):
    theirs = [f"theirs-{number}" for number in range(15)]
    for name in theirs:
        tenant.api.create("Secret", name, data=encode({"file": "x" * 900_000}))
    tenant.store("own", {"key": "1"})
    reads = pods.env_from("own", *theirs)
    tenant.run("Deployment", "web", tenant.asking("own", "own"), reads=reads, replicas=0)
    tenant.holds("own", {"key": "1"})
