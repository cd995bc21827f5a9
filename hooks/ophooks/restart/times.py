"""When sources and workloads changed, as managedFields and our records tell."""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

from ophooks.base.formats import LONG_AGO
from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTARTED_AT, is_record
from ophooks.kube.managed_fields import ANNOTATIONS, SERVICE, FieldPath, ManagedFieldsEntry, owning
from ophooks.kube.objects import Resource, section
from ophooks.secrets import records

# Kubernetes notes whole seconds, and the kubelet's copy of a Secret lags a little.
PRECISION = timedelta(seconds=1)
TEMPLATE, BASELINE_FIELD = ("spec", "template"), (*ANNOTATIONS, BASELINE)
_DATA_FIELDS = ("data", "binaryData", "stringData")  # A server-side apply is noted as written.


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
    owners = owning(resource, (*ANNOTATIONS, key))
    return min((parse(entry.time) for entry in owners), default=LONG_AGO)


def written(
    resource: Resource, *paths: FieldPath, by: Callable[[ManagedFieldsEntry], bool] | None = None
) -> datetime:
    """Return the latest time at which any of these fields can have changed."""
    owners = filter(by, owning(resource, *paths))
    return max((parse(entry.time) for entry in owners), default=LONG_AGO)


def keys_written(source: Resource, keys: list[str] | None) -> datetime:
    """Return the latest time at which these keys can have changed. None stands for all keys."""
    # A key that we removed has left no field, but our record changed with it.
    return written(source, *_data_paths(keys), *_record_paths(source))


def recorded(secret: Resource) -> datetime:
    """Return when a Secret last got a record, or else when it was created."""
    return max(created(secret), written(secret, *_record_paths(secret)))


def written_by_others(source: Resource, keys: list[str] | None) -> datetime:
    """Return the latest time at which a writer other than us can have changed these keys."""
    ours = owning(source, *_record_paths(source))
    return written(source, *_data_paths(keys), by=lambda entry: entry not in ours)


def changed_by_us(secret: Resource, keys: list[str] | None, only_rotations: bool) -> datetime:
    """Return when we changed one of these keys. A record tells only of its last change."""
    changes = [LONG_AGO]
    for record in records.read_all(secret):
        if (change := record.changed) and (keys is None or not set(keys).isdisjoint(change.keys)):
            is_same_item = {old == new for old, new in change.versions.values()} == {True}
            if not (only_rotations and is_same_item and not record.generated):
                changes.append(change.at)
    return max(changes)


def is_made_by_us(secret: Resource, keys: list[str]) -> bool:
    """Whether we made a Secret with one of these keys. An adopted one is older than its record."""
    has_keys = any(key in keys for record in records.read_all(secret) for key in record.keys)
    # An apply that changes nothing, as Metacontroller's after an adoption, is noted with no time.
    noted = (parse(entry.time) for entry in owning(secret, *_record_paths(secret)) if entry.time)
    return has_keys and min(noted, default=created(secret)) - created(secret) <= PRECISION


def rolled_out(workload: Resource) -> datetime:
    """Return the latest time at which a workload can have asked for new pods."""
    edited = written(workload, TEMPLATE, by=lambda entry: entry.manager != SERVICE)
    return max(created(workload), restarted(workload), edited)


def restarted(workload: Resource) -> datetime:
    """Return the time of the latest restart that a workload's spec asks for."""
    asked = parse(section(workload.raw, "spec").get("restartAt"))
    return max(asked, marked(workload), marked(workload, RESTARTED_AT))


def marked(workload: Resource, key: str = LAST_RESTARTED) -> datetime:
    return parse(section(workload.raw, *TEMPLATE, *ANNOTATIONS).get(key))


def is_rolled_back(workload: Resource) -> bool:
    """Whether somebody put an earlier baseline back, as `kubectl rollout undo` does."""
    owners = owning(workload, BASELINE_FIELD)
    return bool(owners) and all(entry.manager != SERVICE for entry in owners)


def _data_paths(keys: list[str] | None) -> list[FieldPath]:
    below = [()] if keys is None else [(key,) for key in keys]
    return [(field, *key) for field in _DATA_FIELDS for key in below]


def _record_paths(secret: Resource) -> list[FieldPath]:
    return [(*ANNOTATIONS, key) for key in secret.annotations if is_record(key)]
