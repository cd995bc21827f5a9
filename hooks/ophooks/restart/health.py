"""What a restart does to a workload's pods: how safe it is to try, and how it has turned out."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from enum import IntEnum
from typing import NamedTuple

from msgspec.structs import replace

from ophooks.base.formats import LONG_AGO
from ophooks.base.metadata_keys import LAST_RESTARTED, STAGED_RESTART
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube.objects import Resource, section
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, mounted
from ophooks.restart import baselines, following, times
from ophooks.restart.baselines import LastRestart, RestartState

UP_SECONDS, READY_WITHIN_SECONDS = 10, 120

_UP_FOR = timedelta(seconds=UP_SECONDS) + times.PRECISION
_READY_WITHIN = timedelta(seconds=READY_WITHIN_SECONDS)
_BLOCKED_FOR = timedelta(seconds=10)  # A pod may be unschedulable while the one it replaces ends.
_WATCH_BLOCKED_FOR = timedelta(hours=1)

_NO_IMAGE = {"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}
_CRASHES = {"CrashLoopBackOff", "CreateContainerConfigError", "CreateContainerError"}


class Risk(IntEnum):
    """What a workload loses if its new pods do not work. The lowest restarts first."""

    SAFE = 0  # It keeps an old pod until a new one passes its readiness probe.
    ROLLING = 1
    STATEFUL = 2  # One of several pods stops before its successor starts.
    DOWNTIME = 3


class PodState(NamedTuple):
    name: str
    created: datetime
    started: datetime  # The earliest time at which it can have read its data.
    ready_since: datetime | None = None
    has_crashed: bool = False
    is_blocked: bool = False  # It has no node or no image, which says nothing about its data.
    restart_mark: datetime = LONG_AGO  # The restart that its pod template had.
    is_current: bool = True  # No rollout is replacing it already.

    def is_failing(self, now: datetime) -> bool:
        is_late = now - self.created > _READY_WITHIN and not self.is_blocked
        return not self.ready_since and (self.has_crashed or is_late)


def pod_state(pod: Resource, config_maps: Sequence[str], is_current: bool) -> PodState | None:
    """Return what a restart needs to know of a pod, or None if the pod has ended.

    Variables are read as a container starts. A volume is filled at an unknown time before that.
    Only the named ConfigMaps count, because nearly every pod mounts the cluster's CA.
    """
    spec, status, created = section(pod.raw, "spec"), section(pod.raw, "status"), times.created(pod)
    if pod.is_terminating or status.get("phase") in ("Succeeded", "Failed"):
        return None
    ready = section({each["type"]: each for each in status.get("conditions") or []}, "Ready")
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    states = [section(container, "state") for container in containers]
    reasons = {section(state, "waiting").get("reason") for state in states}
    runs = (state.get("running") or state.get("terminated") or {} for state in states)
    starts = [times.parse(run["startedAt"]) for run in runs if run.get("startedAt")]
    has_volume = mounted(spec, SECRET) or mounted(spec, CONFIG_MAP).intersection(config_maps)
    started = created if has_volume else min(starts, default=created)
    became_ready = max([times.parse(ready.get("lastTransitionTime")), *starts])
    ready_since = became_ready if ready.get("status") == "True" else None
    has_exited = any(section(state, "terminated").get("exitCode") for state in states)
    has_restarted = any(container.get("restartCount") for container in containers)
    has_crashed = has_exited or has_restarted or bool(reasons & _CRASHES)
    has_node = spec.get("nodeName") or status.get("phase") == "Running"
    is_blocked = bool(reasons & _NO_IMAGE) or not (has_node or containers or ready_since)
    revision = times.parse(pod.annotations.get(LAST_RESTARTED)), is_current
    return PodState(pod.name, created, started, ready_since, has_crashed, is_blocked, *revision)


def risk(workload: Workload) -> Risk:
    strategy, replicas = section(workload.raw, "spec", "strategy"), _replicas(workload)
    if workload.kind != "Deployment":
        with_several = Risk.STATEFUL if workload.kind == "StatefulSet" else Risk.ROLLING
        return with_several if replicas > 1 else Risk.DOWNTIME
    rolling = section(strategy, "rollingUpdate")
    unavailable = _pod_count(rolling.get("maxUnavailable", "25%"), replicas)
    if not _pod_count(rolling.get("maxSurge", "25%"), 100):
        unavailable = max(unavailable, 1)  # With no surge, Kubernetes stops at least one pod.
    if strategy.get("type") == "Recreate" or unavailable >= replicas:
        return Risk.DOWNTIME
    has_probe = any("readinessProbe" in each for each in workload.pod_spec.get("containers") or [])
    return Risk.SAFE if has_probe else Risk.ROLLING


def obstacle(workload: Workload) -> str | None:
    """Return why a new pod template does not replace every pod, if it does not."""
    strategy = section(workload.raw, "spec", "updateStrategy")
    if workload.kind == "Deployment" and section(workload.raw, "spec").get("paused"):
        return "the Deployment is paused. No pod is replaced until you resume it."
    if strategy.get("type") == "OnDelete":
        return "the update strategy is OnDelete. No pod is replaced until you delete it."
    if partition := section(strategy, "rollingUpdate").get("partition"):
        return f"pods below the partition ({partition}) keep the old data until you lower it."
    return None


def replaces_pods(workload: Workload) -> bool:
    """Whether a restart replaces any pod. With a partition it replaces some."""
    strategy = section(workload.raw, "spec", "updateStrategy")
    return not obstacle(workload) or bool(section(strategy, "rollingUpdate").get("partition"))


def is_rolled_out(workload: Workload) -> bool:
    """Whether the status says that all pods are new and ready. A Rollout's shows no restart."""
    status = section(workload.raw, "status")
    updated = status.get("updatedReplicas") or status.get("updatedNumberScheduled") or 0
    ready = status.get("readyReplicas") or status.get("numberReady") or 0
    counts = {updated, ready, status.get("replicas", updated), _replicas(workload)}
    # A Rollout's observedGeneration is text, so it never counts as rolled out.
    return status.get("observedGeneration") == workload.generation and len(counts) == 1


def is_watched(restart: LastRestart | None, now: datetime) -> bool:
    """Whether the pods can still change the state of a restart."""
    if restart and restart.state is RestartState.BLOCKED:
        return now - restart.at < _WATCH_BLOCKED_FOR
    return restart is not None and restart.state is not RestartState.HEALTHY


def check(
    workload: Workload, restart: LastRestart, pods: Sequence[PodState], now: datetime
) -> tuple[LastRestart, float | None]:
    """Return a restart with the state that the pods show, and the seconds until the next check.

    A failure ends only when new pods work, so scaling to zero lets no bad value through.
    """
    # The mark is the later one if the time was corrected, after a clock had run ahead.
    mark, age = max(restart.at, times.marked(workload)), now - restart.at
    # A Rollout's pods have no mark, and the first may be made within the second of the restart.
    after = restart.at - times.PRECISION if workload.kind == "Rollout" else restart.at
    new = [pod for pod in pods if pod.restart_mark == mark or pod.created > after]
    ready = [pod.ready_since for pod in new if pod.ready_since]
    not_up = [pod for pod in new if not pod.ready_since or now - pod.ready_since < _UP_FOR]
    bad = next((pod for pod in not_up if pod.has_crashed or pod.is_failing(now)), None)
    is_blocked = not_up and all(p.is_blocked and now - p.created > _BLOCKED_FOR for p in not_up)
    # A rollout of many pods may take longer, and those that are up by then are proof enough.
    is_late = age > _READY_WITHIN and restart.state is not RestartState.UNDONE
    up = len(new) - len(not_up)
    if up and not bad and (up >= _replicas(workload) or is_blocked or is_late):
        return replace(restart, state=RestartState.HEALTHY, pod=""), None
    if not restart.state.is_failure:
        if bad:
            state = RestartState.CRASHED if bad.has_crashed else RestartState.NOT_READY
            restart = replace(restart, state=state, pod=bad.name)
        elif stuck := stuck_pod(workload, (pod for pod in pods if pod not in new), now):
            restart = replace(restart, state=RestartState.STUCK, pod=stuck)
        elif is_blocked or (is_late and not new) or restart.state is RestartState.STUCK:
            restart = replace(restart, state=RestartState.BLOCKED, pod="")
    if len(ready) >= max(1, _replicas(workload)):
        return restart, max(1, (max(ready) + _UP_FOR - now).total_seconds())
    longest = 5 if restart.state is RestartState.STARTING else 30
    return restart, min(max(1, age.total_seconds() / 5), longest)


def stuck_pod(workload: Workload, old_pods: Iterable[PodState], now: datetime) -> str:
    """Return the name of a pod that keeps a StatefulSet from replacing any, or ""."""
    policy = section(workload.raw, "spec").get("podManagementPolicy")
    if workload.kind != "StatefulSet" or policy == "Parallel":
        return ""
    return next((pod.name for pod in old_pods if pod.is_failing(now)), "")


def failure(workload: Workload, restart: LastRestart | None = None) -> Problem | None:
    """Return what went wrong with a restart, by default the last one, and what to do about it."""
    restart = restart or baselines.read(workload).restart
    if not restart or not (restart.state.is_failure or restart.state is RestartState.STUCK):
        return None
    pod, state, seconds = quoted(restart.pod), restart.state, READY_WITHIN_SECONDS
    what = f"The restart for {following.describe(restart.old_seals)}"
    delete = f"`kubectl delete pod {restart.pod} --namespace {workload.namespace}`"
    if state is RestartState.STUCK:
        message = f"{what} is set, but a StatefulSet replaces no pod while {pod} is not ready."
        return Problem(Reason.PODS_NOT_REPLACED, f"{message} Run {delete}.")
    how = {
        RestartState.CRASHED: f"has failed: the new pod {pod} crashes",
        RestartState.NOT_READY: f"has failed: the new pod {pod} is not ready after {seconds} s",
        RestartState.UNDONE: "was rolled back, and is not repeated until the data changes again",
    }[state]
    then = f", then run {delete}" if workload.kind == "StatefulSet" and restart.pod else ""
    return Problem(
        Reason.RESTART_FAILED,
        f"{what} {how}. Keep the pods that still work. If the new value is wrong, correct it or "
        f"restore the old one{then}. If it is right, and a server that reads it too must restart "
        f'first, give that server the annotation {STAGED_RESTART}: "false".',
    )


def _replicas(workload: Workload) -> int:
    if workload.kind == "DaemonSet":
        return int(section(workload.raw, "status").get("desiredNumberScheduled", 0))
    return int(section(workload.raw, "spec").get("replicas", 1))


def _pod_count(amount: int | str, replicas: int) -> int:
    """Return a number of pods, or a percentage of the replicas rounded down."""
    return int(amount.rstrip("%")) * replicas // 100 if isinstance(amount, str) else amount
