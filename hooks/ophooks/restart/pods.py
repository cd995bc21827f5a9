"""Which pods a restart would replace, and when they read their Secrets and ConfigMaps."""

from collections.abc import Collection, Iterable
from datetime import datetime

from ophooks.base.formats import Json
from ophooks.kube import usage
from ophooks.kube.objects import Resource, section
from ophooks.kube.workloads import Workload
from ophooks.restart import following, times

WITH_REPLICA_SETS = ("Deployment", "Rollout")


def selector(workload: Workload) -> str:
    """Return a label selector for a workload's pods and ReplicaSets. It may match others too."""
    labels = section(workload.raw, "spec", "selector", "matchLabels")
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def owners(workload: Workload, replica_sets: Iterable[Resource]) -> set[str]:
    """Return the UIDs of the controllers of the pods that count.

    A Deployment's pods of an earlier template do not: they are being replaced already.
    """
    return {workload.uid} | {
        one.uid
        for one in replica_sets
        if workload.controls(one)
        and (workload.kind != "Deployment" or _template(one) == _template(workload))
    }


def first_start(
    pods: Iterable[Resource], owner_uids: set[str], sources: Collection[str]
) -> datetime | None:
    """Return when the first of these owners' pods read these, or None if they have none."""
    ours = (one for one in pods if one.controller and one.controller["uid"] in owner_uids)
    return min(filter(None, (started(one, sources) for one in ours)), default=None)


def started(pod: Resource, sources: Collection[str] = ()) -> datetime | None:
    """Return the earliest time at which a pod can have read its data. None if it has ended.

    Variables are read as a container starts. A volume is filled at an unknown time before that.
    """
    status = section(pod.raw, "status")
    if pod.is_terminating or status.get("phase") in ("Succeeded", "Failed"):
        return None
    starts = [
        times.parse(section(container, "state", state)["startedAt"])
        for group in ("initContainerStatuses", "containerStatuses")
        for container in status.get(group) or []
        for state in ("running", "terminated")
        if section(container, "state", state).get("startedAt")
    ]
    if starts and not _mounts(section(pod.raw, "spec"), sources):
        return min(starts)
    return times.created(pod)


def _mounts(pod_spec: Json, sources: Collection[str]) -> bool:
    """Whether it mounts a Secret, or one of these ConfigMaps. Nearly all mount the cluster's CA."""
    config_maps = {(usage.CONFIG_MAP, name) for name in usage.mounted(pod_spec, usage.CONFIG_MAP)}
    has_one = not config_maps.isdisjoint(map(following.split, sources))
    return has_one or bool(usage.mounted(pod_spec, usage.SECRET))


def _template(resource: Resource) -> tuple[Json, Json, Json]:
    template = section(resource.raw, "spec", "template")
    labels = section(template, "metadata", "labels") | {"pod-template-hash": ""}
    return labels, section(template, "metadata", "annotations"), section(template, "spec")
