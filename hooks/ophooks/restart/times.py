"""When sources and workloads changed, as managedFields and our records tell."""

from collections.abc import Iterable
from datetime import datetime, timedelta
from typing import Any

from ophooks.base import formats
from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTARTED_AT, is_record
from ophooks.kube import managed_fields
from ophooks.kube.managed_fields import ANNOTATIONS, SERVICE, FieldPath, ManagedFieldsEntry
from ophooks.kube.objects import Resource, section
from ophooks.secrets import records

LONG_AGO = formats.LONG_AGO

# Kubernetes notes whole seconds, and the kubelet's copy of a Secret lags a little.
PRECISION = timedelta(seconds=1)

# A server-side apply is noted under the field that it was written with.
_DATA_FIELDS = ("data", "binaryData", "stringData")


def parse(text: Any) -> datetime:
    """Return a time, or LONG_AGO where there is none."""
    try:
        moment = datetime.fromisoformat(text)
    except (TypeError, ValueError):
        return LONG_AGO
    return moment if moment.tzinfo else LONG_AGO


def created(resource: Resource) -> datetime:
    return parse(resource.metadata.get("creationTimestamp"))


def annotated(resource: Resource, key: str) -> datetime:
    """Return a time since which an object has had this annotation as it is, if it has it."""
    owners = managed_fields.owning(resource, (*ANNOTATIONS, key))
    return min((parse(entry.time) for entry in owners), default=LONG_AGO)


def written(resource: Resource, *paths: FieldPath) -> datetime:
    """Return the latest time at which any of these fields can have changed."""
    return _latest(managed_fields.owning(resource, *paths))


def keys_written(source: Resource, keys: list[str] | None) -> datetime:
    """Return the latest time at which these keys can have changed. None stands for all keys."""
    # A key that we removed has left no field, but our record changed with it.
    return written(source, *_data_paths(keys), *_record_paths(source))


def recorded(secret: Resource) -> datetime:
    """Return when a Secret last got a record, or else when it was created."""
    return max(created(secret), written(secret, *_record_paths(secret)))


def has_later_data(secret: Resource) -> bool:
    """Whether any key may have been written since the Secret last got a record."""
    return written(secret, *_data_paths(None)) - recorded(secret) > PRECISION


def shows_change_since_baseline(
    source: Resource, keys: list[str] | None, workload: Resource
) -> bool:
    """Whether any time tells of a change to these keys since we wrote the workload's baseline.

    A key that another writer removes leaves no time, so `keys_written` is then too early.
    """
    if workload.controller and BASELINE not in workload.annotations:
        return False  # Its operator has removed the annotation, and with it the time of our write.
    by_us = changed_by_us(source, keys, is_optional=False)
    latest = max(created(source), by_us, written_by_others(source, keys))
    owners = managed_fields.owning(workload, (*ANNOTATIONS, BASELINE))
    stored = _latest(entry for entry in owners if entry.manager == SERVICE)
    return stored == LONG_AGO or stored < latest


def written_by_others(source: Resource, keys: list[str] | None) -> datetime:
    """Return the latest time at which a writer other than us can have changed these keys."""
    ours = managed_fields.owning(source, *_record_paths(source))
    owners = managed_fields.owning(source, *_data_paths(keys))
    return _latest(entry for entry in owners if entry not in ours)


def changed_by_us(
    secret: Resource, keys: list[str] | None, *, is_optional: bool, only_rotations: bool = False
) -> datetime:
    """Return when we changed one of these keys, or made a Secret that pods can start without.

    The record tells only of the last change. A Secret that we adopted is older than its record.
    """
    ours = records.read_all(secret)
    changes = []
    for record in ours:
        if (change := record.changed) and (keys is None or not set(keys).isdisjoint(change.keys)):
            is_same_item = {old == new for old, new in change.versions.values()} == {True}
            if not (only_rotations and is_same_item and not record.generated):
                changes.append(change.at)
    if changes:
        return max(changes)
    has_keys = any(keys is None or key in keys for record in ours for key in record.keys)
    # An apply that changes nothing, as Metacontroller's after an adoption, is noted with no time.
    writers = managed_fields.owning(secret, *_record_paths(secret))
    noted = (parse(entry.time) for entry in writers if entry.time)
    is_made_by_us = min(noted, default=created(secret)) - created(secret) <= PRECISION
    return created(secret) if is_optional and has_keys and is_made_by_us else LONG_AGO


def rolled_out(workload: Resource) -> datetime:
    """Return the latest time at which a workload can have asked for new pods."""
    owners = managed_fields.owning(workload, ("spec", "template"))
    edited = _latest(entry for entry in owners if entry.manager != SERVICE)
    return max(created(workload), restarted(workload), edited)


def restarted(workload: Resource) -> datetime:
    """Return the time of the latest restart that a workload's spec asks for."""
    asked = parse(section(workload.raw, "spec").get("restartAt"))
    return max(asked, marked(workload), marked(workload, RESTARTED_AT))


def marked(workload: Resource, key: str = LAST_RESTARTED) -> datetime:
    """Return the time in an annotation of the pod template."""
    return parse(section(workload.raw, "spec", "template", *ANNOTATIONS).get(key))


def is_rolled_back(workload: Resource) -> bool:
    """Whether somebody put an earlier baseline back, as `kubectl rollout undo` does."""
    owners = managed_fields.owning(workload, (*ANNOTATIONS, BASELINE))
    return bool(owners) and all(entry.manager != SERVICE for entry in owners)


def _data_paths(keys: list[str] | None) -> list[FieldPath]:
    if keys is None:
        return [(group,) for group in _DATA_FIELDS]
    return [(group, key) for group in _DATA_FIELDS for key in keys]


def _record_paths(secret: Resource) -> list[FieldPath]:
    return [(*ANNOTATIONS, key) for key in secret.annotations if is_record(key)]


def _latest(entries: Iterable[ManagedFieldsEntry]) -> datetime:
    return max((parse(entry.time) for entry in entries), default=LONG_AGO)
