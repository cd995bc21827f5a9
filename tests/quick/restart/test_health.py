"""How safe a workload is to restart first, and what its pods say of a restart."""

from datetime import UTC, datetime, timedelta

import pytest

from ophooks.base.formats import LONG_AGO
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.restart import health
from ophooks.restart.baselines import LastRestart, RestartState
from ophooks.restart.health import PodState, Risk
from tests.support import kubelet, pods

START = datetime(2025, 1, 1, tzinfo=UTC)
PROBED = kubelet.probed(pods.env_from("db"))


def at(second):
    return START + timedelta(seconds=second)


def workload(kind="Deployment", reads=PROBED, **spec):
    version = "argoproj.io/v1alpha1" if kind == "Rollout" else "apps/v1"
    raw = {"apiVersion": version, "kind": kind, "spec": pods.spec(kind, "web", reads=reads, **spec)}
    return Workload(raw | {"status": {"desiredNumberScheduled": 3}})


def rolling(**limits):
    return {"type": "RollingUpdate", "rollingUpdate": limits}


@pytest.mark.parametrize(
    ("options", "risk"),
    [
        ({}, Risk.SAFE),
        ({"replicas": 4, "strategy": rolling(maxUnavailable="75%")}, Risk.SAFE),
        ({"reads": pods.env_from("db")}, Risk.ROLLING),
        ({"kind": "DaemonSet"}, Risk.ROLLING),
        ({"kind": "Rollout", "replicas": 2}, Risk.ROLLING),
        ({"kind": "StatefulSet", "replicas": 3}, Risk.STATEFUL),
        ({"kind": "StatefulSet"}, Risk.DOWNTIME),
        ({"kind": "Rollout"}, Risk.DOWNTIME),
        ({"replicas": 3, "strategy": {"type": "Recreate"}}, Risk.DOWNTIME),
        ({"strategy": rolling(maxUnavailable=1)}, Risk.DOWNTIME),
        ({"strategy": rolling(maxSurge=0)}, Risk.DOWNTIME),
        ({"replicas": 4, "strategy": rolling(maxUnavailable="100%")}, Risk.DOWNTIME),
    ],
)
def test_the_risk_is_what_a_workload_would_lose(options, risk):
    assert health.risk(workload(**options)) is risk


@pytest.mark.parametrize(
    ("container", "has_crashed", "is_blocked"),
    [
        (None, False, True),
        ({"state": {"waiting": {"reason": "ErrImagePull"}}}, False, True),
        ({"state": {"waiting": {"reason": "ContainerCreating"}}}, False, False),
        ({"state": {"waiting": {"reason": "CreateContainerConfigError"}}}, True, False),
        ({"state": {"terminated": {"exitCode": 1}}}, True, False),
        ({"state": {"terminated": {"exitCode": 0}}}, False, False),
        ({"state": {"running": {}}, "restartCount": 1}, True, False),
    ],
)
@pytest.mark.parametrize("group", ["initContainerStatuses", "containerStatuses"])
def test_what_a_pods_status_says(group, container, has_crashed, is_blocked):
    status = {"phase": "Pending"} | ({group: [container]} if container else {})
    state = health.pod_state(Resource({"metadata": {"name": "web-1"}, "status": status}), (), True)
    assert (state.has_crashed, state.is_blocked) == (has_crashed, is_blocked)


def pod(ready=None, created=0, **flags):
    since = None if ready is None else at(ready)
    mark = START if created >= 0 else LONG_AGO
    return PodState("web-1", at(created), at(created), since, restart_mark=mark, **flags)


OLD, CRASHING = pod(-50, created=-60), pod(has_crashed=True)
# Of a Deployment of two: the state before, the pods, the seconds gone by, and the state after.
CHECKS = {
    "old pods prove nothing": ("starting", [OLD, OLD], 60, "starting"),
    "ready, but not for long": ("starting", [pod(2), pod(2)], 12, "starting"),
    "all stayed up": ("starting", [pod(2), pod(2)], 13, "healthy"),
    "one of two is up": ("starting", [pod(2), pod(created=2)], 60, "starting"),
    "a long rollout goes well": ("starting", [pod(2), pod(created=100)], 121, "healthy"),
    "the other has no node": ("starting", [pod(2), pod(is_blocked=True)], 13, "healthy"),
    "one crashes": ("starting", [pod(2), CRASHING], 13, "crashed"),
    "ready between crashes": ("starting", [pod(30, has_crashed=True)], 31, "crashed"),
    "slow": ("starting", [pod()], 120, "starting"),
    "too slow": ("starting", [pod()], 121, "notReady"),
    "no node for a moment": ("starting", [pod(is_blocked=True)], 5, "starting"),
    "no node": ("starting", [pod(is_blocked=True)], 500, "blocked"),
    "no new pod": ("starting", [OLD], 121, "blocked"),
    "it crashes once it has a node": ("blocked", [CRASHING], 500, "crashed"),
    "a failure outlasts its pod": ("crashed", [], 500, "crashed"),
    "and ends with recovery": ("crashed", [pod(40, has_crashed=True), pod(45)], 60, "healthy"),
    "an undo needs all pods to be new": ("undone", [OLD, pod(2)], 500, "undone"),
}


@pytest.mark.parametrize(("before", "states", "second", "after"), CHECKS.values(), ids=CHECKS)
def test_the_state_of_a_restart(before, states, second, after):
    restart = LastRestart(START, {"db": ""}, state=RestartState(before))
    restart, wait = health.check(workload(replicas=2), restart, states, at(second))
    assert (restart.state, wait is None) == (after, after == "healthy")


def test_a_rollouts_pod_from_the_second_of_the_restart_is_new():
    restart = LastRestart(START, {"db": ""}, state=RestartState.STARTING)
    unmarked = [CRASHING._replace(restart_mark=LONG_AGO)]
    assert health.check(workload("Rollout"), restart, unmarked, at(5))[0].state == "crashed"


@pytest.mark.parametrize(
    ("options", "stuck"), [({}, "web-1"), ({"podManagementPolicy": "Parallel"}, "")]
)
def test_only_an_ordered_stateful_set_is_stuck_on_a_failing_pod(options, stuck):
    assert health.stuck_pod(workload("StatefulSet", **options), [CRASHING], at(5)) == stuck
