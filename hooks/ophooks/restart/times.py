"""When sources and workloads changed, by what the API server and our record have noted.

The time of an entry in managedFields is that of its manager's last write. So each of its fields
changed at that time or earlier.

Which pods a restart would replace, and when they read their Secrets and ConfigMaps.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, is_record
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, section
from ophooks.kube.workloads import Workload
from ophooks.restart import following
from ophooks.secrets import writers

LONG_AGO = datetime.fromtimestamp(0, UTC)

# Kubernetes notes whole seconds, and the kubelet's copy of a Secret lags a little.
PRECISION = timedelta(seconds=1)

_OUR_MANAGER = "ophooks"
# A server-side apply is noted under the field that it was written with.
_DATA_FIELDS = ("data", "binaryData", "stringData")

WITH_REPLICA_SETS = ("Deployment", "Rollout")


def parse(text: Any) -> datetime:
    """Return a time, or LONG_AGO where there is none."""
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return LONG_AGO
    return moment if moment.tzinfo else LONG_AGO


def created(resource: Resource) -> datetime:
    return parse(resource.metadata.get("creationTimestamp"))


def keys_written(secret: Resource, keys: list[str] | None) -> datetime:
    """Return the latest time at which these keys can have changed. None stands for all keys."""
    # A key that we removed has left no field, but our record changed with it.
    return max(_times(secret, *_data(keys), *_records(secret)), default=LONG_AGO)


def has_later_data(secret: Resource) -> bool:
    """Whether any key may have been written since the Secret was created."""
    return any(at - created(secret) > PRECISION for at in _times(secret, *_data(None)))


def shows_change_since_baseline(
    secret: Resource, keys: list[str] | None, workload: Workload
) -> bool:
    """Whether any time tells of a change to these keys since we wrote the workload's baseline.

    A key that another writer removes leaves none, so `keys_written` is then too early.
    """
    ours = list(_entries(secret, *_records(secret)))
    noted = [parse(one.get("time")) for one in _entries(secret, *_data(keys)) if one not in ours]
    latest = max(created(secret), changed_by_us(secret, keys, is_optional=False), *noted)
    written = baseline_written(workload)
    return written == LONG_AGO or written < latest


def baseline_written(workload: Workload) -> datetime:
    """Return when we last wrote the workload's baseline."""
    entries = _entries(workload, *_annotations(BASELINE))
    ours = (entry for entry in entries if entry.get("manager") == _OUR_MANAGER)
    return max((parse(entry.get("time")) for entry in ours), default=LONG_AGO)


def hooks_written(controller: Resource) -> datetime:
    """Return a time since which a controller has had its hooks as they are."""
    return max(_times(controller, ("spec", "hooks")), default=LONG_AGO)


def changed_by_us(
    secret: Resource, keys: list[str] | None, *, is_optional: bool, only_rotations: bool = False
) -> datetime:
    """Return when we changed one of these keys, or made a Secret that pods can start without.

    The record tells only of the last change. A Secret that we adopted is older than its record.
    """
    found = writers.records_of(secret)
    # An apply that changes nothing, as Metacontroller's after an adoption, is noted with no time.
    recorded = (at for at in _times(secret, *_records(secret)) if at != LONG_AGO)
    changes = []
    for record in found:
        if (change := record.changed) and (keys is None or not set(keys).isdisjoint(change.keys)):
            is_same_item = {old == new for old, new in change.versions.values()} == {True}
            if not (only_rotations and is_same_item and not record.generated):
                changes.append(change.at)
    if changes:
        return max(changes)
    has_keys = any(keys is None or key in keys for record in found for key in record.keys)
    is_made_by_us = min(recorded, default=created(secret)) - created(secret) <= PRECISION
    return created(secret) if is_optional and has_keys and is_made_by_us else LONG_AGO


def annotated(resource: Resource, key: str) -> datetime:
    """Return a time since which an object has had this annotation as it is, if it has it."""
    return min(_times(resource, *_annotations(key)), default=LONG_AGO)


def rolled_out(workload: Workload) -> datetime:
    """Return the latest time at which a workload can have asked for new pods."""
    edits = (
        parse(entry.get("time"))
        for entry in _entries(workload, ("spec", "template"))
        if entry.get("manager") != _OUR_MANAGER
    )
    restarts = (
        workload.annotation_places[-1].get(LAST_RESTARTED),
        section(workload.raw, "spec").get("restartAt"),
    )
    return max(created(workload), *edits, *map(parse, restarts))


def is_rolled_back(workload: Workload) -> bool:
    """Whether somebody put an earlier baseline back, as `kubectl rollout undo` does."""
    managers = {entry.get("manager") for entry in _entries(workload, *_annotations(BASELINE))}
    return bool(managers) and _OUR_MANAGER not in managers


def _data(keys: list[str] | None) -> list[tuple[str, ...]]:
    if keys is None:
        return [(group,) for group in _DATA_FIELDS]
    return [(group, key) for group in _DATA_FIELDS for key in keys]


def _annotations(*keys: str) -> list[tuple[str, ...]]:
    return [("metadata", "annotations", key) for key in keys]


def _records(secret: Resource) -> list[tuple[str, ...]]:
    return _annotations(*filter(is_record, secret.annotations))


def _times(resource: Resource, *fields: tuple[str, ...]) -> Iterator[datetime]:
    return (parse(entry.get("time")) for entry in _entries(resource, *fields))


def _entries(resource: Resource, *fields: tuple[str, ...]) -> Iterator[Json]:
    """Yield the entries of managedFields that hold any of these fields."""
    for entry in resource.managed_fields:
        for *parents, name in fields:
            if f"f:{name}" in section(entry, "fieldsV1", *(f"f:{one}" for one in parents)):
                yield entry
                break


def pod_selector(workload: Workload) -> str:
    """Return a label selector for a workload's pods and ReplicaSets. It may match others too."""
    labels = section(workload.raw, "spec", "selector", "matchLabels")
    return ",".join(f"{key}={value}" for key, value in sorted(labels.items()))


def pod_owners(workload: Workload, replica_sets: Iterable[Resource]) -> set[str]:
    """Return the UIDs of the controllers of the pods that count.

    A Deployment's pods of an earlier template do not: they are being replaced already.
    """
    return {workload.uid} | {
        one.uid
        for one in replica_sets
        if workload.controls(one)
        and (workload.kind != "Deployment" or _template(one) == _template(workload))
    }


def first_pod_start(
    pods: Iterable[Resource], owner_uids: set[str], sources: Collection[str]
) -> datetime | None:
    """Return when the first of these owners' pods read these, or None if they have none."""
    ours = (one for one in pods if one.controller and one.controller["uid"] in owner_uids)
    return min(filter(None, (pod_started(one, sources) for one in ours)), default=None)


def pod_started(pod: Resource, sources: Collection[str] = ()) -> datetime | None:
    """Return the earliest time at which a pod can have read its data. None if it has ended.

    Variables are read as a container starts. A volume is filled at an unknown time before that.
    """
    status = section(pod.raw, "status")
    if pod.is_terminating or status.get("phase") in ("Succeeded", "Failed"):
        return None
    starts = [
        parse(section(container, "state", state)["startedAt"])
        for group in ("initContainerStatuses", "containerStatuses")
        for container in status.get(group) or []
        for state in ("running", "terminated")
        if section(container, "state", state).get("startedAt")
    ]
    if starts and not _mounts(section(pod.raw, "spec"), sources):
        return min(starts)
    return created(pod)


def _mounts(pod_spec: Json, sources: Collection[str]) -> bool:
    """Whether it mounts a Secret, or one of these ConfigMaps. Nearly all mount the cluster's CA."""
    config_maps = {
        (workloads.CONFIG_MAP, name) for name in workloads.mounted(pod_spec, workloads.CONFIG_MAP)
    }
    has_one = not config_maps.isdisjoint(map(following.split, sources))
    return has_one or bool(workloads.mounted(pod_spec, workloads.SECRET))


def _template(resource: Resource) -> tuple[Json, Json, Json]:
    template = section(resource.raw, "spec", "template")
    labels = section(template, "metadata", "labels") | {"pod-template-hash": ""}
    return labels, section(template, "metadata", "annotations"), section(template, "spec")
