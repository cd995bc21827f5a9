"""Tell whether a running pod has the present values of a Secret, from times alone.

A container reads its variables at each start. The kubelet updates a mounted file a little after the
Secret, but not one with a subPath, and nothing shows whether the program reads the file again.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

from ophooks.base.formats import LONG_AGO, Json
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, only, section, timestamp
from ophooks.restart import times
from ophooks.restart.times import PRECISION
from ophooks.secrets import records

# The kubelet syncs a pod's volumes every 60 to 90 seconds.
_KUBELET_DELAY = timedelta(minutes=2)
_INIT = "initContainers"
_STATUSES = {
    _INIT: "initContainerStatuses",
    "containers": "containerStatuses",
    "ephemeralContainers": "ephemeralContainerStatuses",
}


class State(StrEnum):
    """The worst comes first."""

    OUTDATED = "outdated"
    UNKNOWN = "unknown"
    CURRENT = "current"


class Verdict(NamedTuple):
    state: State
    reason: str = ""


class _Reading(NamedTuple):
    keys: list[str]  # No keys stand for all of them.
    started: datetime  # Of the container.
    as_of: datetime  # What it read was no older than this.


class PodReader(NamedTuple):
    """A running pod, and each way in which it has read one Secret."""

    pod: Resource
    readings: list[_Reading]
    is_optional: bool  # The pod can have started without the Secret.
    is_running: bool  # By its phase.

    def judge(self, secret: Secret, keys: Collection[str] | None = None) -> Verdict | None:
        """Return the pod's state, or None if it reads none of these keys. None is all of ours."""
        keys = keys_ever(*records.read_all(secret)) if keys is None else keys
        verdicts = [
            self._judge(reading, secret, read)
            for reading in self.readings
            if (read := set(keys).intersection(reading.keys or keys))
        ]
        return worst(verdicts) if verdicts else None

    def is_behind(self, secret: Secret, keys: Collection[str] | None = None) -> bool:
        verdict = self.judge(secret, keys)
        return verdict is not None and verdict.state is not State.CURRENT

    def predates(self, secret: Secret, at: datetime | None) -> bool:
        """Whether it can have read the Secret before this time, and a key has changed since."""
        is_older = at and any(reading.as_of <= at + PRECISION for reading in self.readings)
        return bool(is_older) and self.is_behind(secret)

    def has_lost_value(self, secret: Secret) -> bool:
        """Whether the Secret has replaced a lost generated value, which the pod still has."""
        pairs = ((it.as_of, records.replaced_at(secret, it.keys or None)) for it in self.readings)
        return any(at and as_of <= at for as_of, at in pairs)

    def _judge(self, reading: _Reading, secret: Secret, keys: set[str]) -> Verdict:
        created = times.created(secret)
        changed = max(changed_at(secret, keys), created if self.is_optional else LONG_AGO)
        if reading.as_of < changed:
            return Verdict(State.OUTDATED, f"it has values from before {timestamp(changed)}")
        if reading.started < created:
            return Verdict(State.UNKNOWN, f"it is older than the Secret, of {timestamp(created)}")
        if reading.as_of <= (latest := max(changed + PRECISION, _unrecorded_until(secret, keys))):
            return Verdict(State.UNKNOWN, f"the data can have changed until {timestamp(latest)}")
        return Verdict(State.CURRENT)


def outline(made: Resource) -> Resource:
    """Return only what tells whose an object is, since a cluster has many pods."""
    kept = only(made.metadata, ["name", "namespace", "uid", "deletionTimestamp", "ownerReferences"])
    return Resource(only(made.raw, ["apiVersion", "kind"]) | {"metadata": kept})


def readers(pod: Resource, now: datetime) -> dict[str, PodReader]:
    """Return a pod's readings by the Secret's name. A pod that does not run has none."""
    spec, created, starts = section(pod.raw, "spec"), times.created(pod), list(_starts(pod, now))
    volumes = {volume.get("name"): volume for volume in spec.get("volumes") or []}
    mounted = {mount["name"] for each, _ in starts for mount in each.get("volumeMounts") or []}
    by_name: dict[str, list[_Reading]] = defaultdict(list)
    for container, started in starts:
        for name, keys, _ in workloads.references({"containers": [container]}):
            by_name[name].append(_Reading(keys, started, started))
        others = [{"name": name} for name in volumes.keys() - mounted]
        for mount in [*(container.get("volumeMounts") or []), *others]:
            is_fixed = mount.get("subPath") or mount.get("subPathExpr")
            as_of = created if is_fixed else max(created, started - _KUBELET_DELAY)
            only_key = [mount["subPath"]] if mount.get("subPath") else []
            volume = volumes.get(mount["name"], {})
            for name, keys, _ in workloads.references({"volumes": [volume]}):
                by_name[name].append(_Reading(keys or only_key, started, as_of))
    optional = workloads.optional_sources(spec)
    kept, runs = outline(pod), section(pod.raw, "status").get("phase") == "Running"
    return {name: PodReader(kept, read, name in optional, runs) for name, read in by_name.items()}


def worst(verdicts: Collection[Verdict]) -> Verdict:
    return min(verdicts, key=lambda verdict: list(State).index(verdict.state))


def keys_ever(*recorded: records.Record) -> set[str]:
    """Return the records' keys, and those that they have removed, which pods may still have."""
    changed = {key for record in recorded if record.changed for key in record.changed.key_times}
    return changed.union(*(record.keys for record in recorded)) - {records.ANY_KEY}


def changed_at(secret: Secret, keys: Collection[str]) -> datetime:
    """Return when we last changed any of these keys, or LONG_AGO."""
    changes = (record.changed.key_times for record in records.read_all(secret) if record.changed)
    return max((each[key] for each in changes for key in keys if key in each), default=LONG_AGO)


def _unrecorded_until(secret: Secret, keys: set[str]) -> datetime:
    """Return the latest time at which these keys can have changed with no trace in a record."""
    ours = records.read_all(secret)
    gaps = [each.changed.key_times.get(records.ANY_KEY, LONG_AGO) for each in ours if each.changed]
    # Format 1 notes no change at all, and a copy has no record of its own.
    is_recorded = bool(ours) and all("version" in record.stored for record in ours)
    recorders = ("metacontroller", managed_fields.SERVICE) if is_recorded else ()
    paths = ((group, key) for group in ("data", "stringData") for key in keys)
    written = times.written(secret, *paths, by=lambda entry: entry.manager not in recorders)
    return max([*gaps, written if written > times.created(secret) else LONG_AGO])


def _starts(pod: Resource, now: datetime) -> Iterator[tuple[Json, datetime]]:
    """Yield each container of a running pod with its last start, or `now` if it does not run.

    An init container that has ended counts, since it may have passed on what it read.
    """
    spec, status = section(pod.raw, "spec"), section(pod.raw, "status")
    is_unstarted = status.get("phase") == "Pending" and not status.keys() & _STATUSES.values()
    if is_unstarted or status.get("phase") in ("Succeeded", "Failed"):
        return
    for group, field in _STATUSES.items():
        states = {each.get("name"): section(each, "state") for each in status.get(field) or []}
        for container in spec.get(group) or []:
            if (state := states.get(container.get("name"))) is None:
                yield container, times.created(pod)
            elif run := state.get("running") or (group == _INIT and state.get("terminated")):
                yield container, times.parse(run.get("startedAt"))
            else:
                yield container, now
