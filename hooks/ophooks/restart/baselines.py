"""The baseline: an annotation outside the pod template, with a seal of what the pods have read.

A restart and the new baseline are one patch, so a restart is neither lost nor doubled, wherever the
service is stopped. That patch also puts a copy into managedFields, because a replace removes the
annotation and keeps managedFields. The copy is the name of a field that does not exist, so no write
removes it or conflicts with it.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec

from ophooks.base import formats
from ophooks.base.formats import Json, Moment
from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED
from ophooks.base.problems import Problem
from ophooks.kube import managed_fields
from ophooks.kube.managed_fields import ANNOTATIONS
from ophooks.kube.objects import MergePatch, MetadataPatch, Resource, only, parsed_once, timestamp
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, read_by
from ophooks.restart import times

# `secrets` has the seals under the switch, and `sources` those under Reloader's annotations.
# `reads` and `configMapReads` are fingerprints of the pods' references. No struct checks the types,
# because one damaged seal must not void the others, and a damaged fingerprint must void them all.
_KNOWN_FIELDS = {"version", "reads", "secrets", "configMapReads", "sources"}
_KNOWN_FIELDS |= {"waiting", "hold", "restart"}
_GROUP_NAME = re.compile(r"[a-z]+-[0-9a-f]{32}")  # It becomes part of a Lease's name.

COPY_MANAGER = "ophooks-baseline"
_COPY_PREFIX = f"{BASELINE}="


class Versions(NamedTuple):
    """A range of an item's versions. For any other source, the range is of seconds since 1970."""

    first: int
    last: int


class WaitingChange(NamedTuple):
    """A change whose restart waits."""

    at: datetime
    seal: str  # Of the new data.
    groups: Mapping[str, Versions] = {}  # In each, the versions that the pods lack.


class WaitReason(StrEnum):
    TURN = "turn"
    FAILURE = "failure"  # Of another reader's restart.
    BACKOFF = "backoff"


class Hold(NamedTuple):
    """Why a restart waits, other than for its window."""

    reason: WaitReason
    since: datetime


class RestartState(StrEnum):
    STARTING = "starting"
    HEALTHY = "healthy"  # Or not watched, since the workload had no ready pod to lose.
    CRASHED = "crashed"
    NOT_READY = "notReady"
    UNDONE = "undone"  # By `kubectl rollout undo`, before it was healthy.
    BLOCKED = "blocked"  # No new pod has got to run, so nothing is known of the data.
    STUCK = "stuck"  # The same, because a StatefulSet waits for an old pod.

    @property
    def is_failure(self) -> bool:
        return self in (RestartState.CRASHED, RestartState.NOT_READY, RestartState.UNDONE)


class LastRestart(NamedTuple):
    """Our last restart, which another writer may undo before it has replaced every pod."""

    at: datetime
    old_seals: Mapping[str, str]  # Of the entries that caused it.
    is_repeat: bool = False
    state: RestartState = RestartState.HEALTHY
    pod: str = ""  # The one that has failed, or is stuck.
    earlier: tuple[datetime, ...] = ()  # The last few restarts for the same entries.
    backoff: int = 0  # The seconds that must pass before the next one for them.


class _Progress(msgspec.Struct, frozen=True, omit_defaults=True):
    """The stored form of the last four fields of `LastRestart`."""

    state: RestartState = RestartState.HEALTHY
    pod: str = ""
    earlier: tuple[Moment, ...] = ()
    backoff: int = 0


class _Groups(msgspec.Struct):
    groups: dict[str, Versions] = {}


@dataclass(frozen=True)
class Baseline:
    """All maps are by `Followed.entry`."""

    seals: Mapping[str, str] = field(default_factory=dict)
    deferred: Mapping[str, WaitingChange] = field(default_factory=dict)
    restart: LastRestart | None = None
    hold: Hold | None = None


def exists(workload: Workload) -> bool:
    return BASELINE in workload.annotations or _copy(workload) is not None


def too_new(workload: Workload) -> Problem | None:
    return formats.too_new(_stored(workload), BASELINE, f"this {workload.kind}")


@parsed_once
def read(workload: Resource) -> Baseline:
    """Return the baseline, or an empty one if the pods have been replaced since."""
    if _is_outdated(workload):
        return Baseline()
    stored = _stored(workload)
    seals = _map(stored.get("secrets")) | _map(stored.get("sources"))
    waiting = {entry: _waiting(_map(each)) for entry, each in _map(stored.get("waiting")).items()}
    restart = hold = None
    if last := _map(stored.get("restart")):
        at, is_repeat = times.parse(last.get("at")), bool(last.get("repeat"))
        progress = msgspec.structs.astuple(formats.valid_fields(last, _Progress))
        restart = LastRestart(at, _texts(last.get("from")), is_repeat, *progress)
    if (held := _map(stored.get("hold"))).get("reason") in list(WaitReason):
        hold = Hold(WaitReason(held["reason"]), times.parse(held.get("since")))
    return Baseline(_texts(seals), waiting, restart, hold)


def _waiting(stored: Json) -> WaitingChange:
    groups = formats.valid_fields(stored, _Groups).groups
    valid = only(groups, filter(_GROUP_NAME.fullmatch, groups))
    return WaitingChange(times.parse(stored.get("at")), str(stored.get("seal")), valid)


def undone_restart(workload: Workload) -> LastRestart | None:
    """Return our last restart, if another writer has just removed it from the workload's spec."""
    restart = read(workload).restart
    if restart is None or restart.state is RestartState.UNDONE:
        return None
    return restart if times.restarted(workload) < restart.at else None


def is_rollout_undo(workload: Workload, undone: LastRestart) -> bool:
    """Whether `kubectl rollout undo` removed a restart, and not a replace or an operator.

    On a Deployment that command puts an earlier baseline back, if the revision has one. On the
    other kinds it leaves the baseline, which a replace removes.
    """
    if workload.kind in ("StatefulSet", "DaemonSet"):
        return BASELINE in workload.annotations and not workload.controller
    return times.is_rolled_back(workload) or any(
        entry.manager == "kubectl" and not entry.is_apply and times.parse(entry.time) >= undone.at
        for entry in managed_fields.owning(workload, ("spec", "template"))
    )


def has_new_references(workload: Workload) -> bool:
    """Whether the pods refer to other sources than when Reloader's were last recorded."""
    return "sources" in _stored(workload) and _is_outdated(workload)


def patch(workload: Workload, baseline: Baseline, now: datetime) -> MergePatch | None:
    """Return the patch that stores a baseline and its copy, unless both are stored already."""
    text, copy = stored_text(workload), _copy(workload)
    if not (baseline.seals and baseline == read(workload) and "reads" in _stored(workload)):
        text = _dump(workload, baseline)
    metadata = MetadataPatch()
    # An operator would remove the annotation each time that we put it back.
    is_left_out = workload.controller and text == copy
    # Until a restart is repeated, the missing annotation shows that a replace has removed it.
    is_left_out = is_left_out or (baseline.restart and baseline.restart == undone_restart(workload))
    annotation = workload.annotations.get(BASELINE)
    if text != annotation and not (is_left_out and annotation is None and copy):
        metadata["annotations"] = {BASELINE: text}
    # If there are no managedFields, a webhook removes them, and would remove the copy too.
    if text != copy and workload.managed_fields:
        metadata["managedFields"] = _with_copy(workload, text, now)
    return {"metadata": metadata} if metadata else None


def _dump(workload: Workload, baseline: Baseline) -> str | None:
    if baseline.seals or _stored(workload).keys() - _KNOWN_FIELDS:
        sources = {entry: seal for entry, seal in baseline.seals.items() if "/" in entry}
        waiting = {
            entry: {"at": timestamp(change.at), "seal": change.seal}
            | ({"groups": change.groups} if change.groups else {})
            for entry, change in baseline.deferred.items()
        }
        restart, hold = None, baseline.hold
        if last := baseline.restart:
            restart = {"at": timestamp(last.at), "from": last.old_seals, "repeat": last.is_repeat}
            progress = _Progress(last.state, last.pod, last.earlier, last.backoff)
            restart |= msgspec.json.decode(msgspec.json.encode(progress))
        fields = {
            "reads": _fingerprint(workload, SECRET),
            "secrets": only(baseline.seals, baseline.seals.keys() - sources),
            "configMapReads": _fingerprint(workload, CONFIG_MAP) if sources else None,
            "sources": sources or None,
            "waiting": waiting or None,
            "hold": hold and {"reason": hold.reason, "since": timestamp(hold.since)},
            "restart": restart,
        }
        return formats.dump(_stored(workload), fields)
    return None


def _with_copy(workload: Workload, text: str | None, now: datetime) -> list[Json]:
    """Return the workload's managedFields with a new copy, or with none."""
    others = [entry for entry in workload.managed_fields if entry.get("manager") != COPY_MANAGER]
    entry = {
        "manager": COPY_MANAGER,
        "operation": "Apply",  # The API server merges Update entries once it has over ten.
        "apiVersion": workload.api_version,
        "time": timestamp(now),
        "fieldsType": "FieldsV1",
        "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{_COPY_PREFIX}{text}": {}}}},
    }
    return others if text is None else [*others, entry]


def _copy(workload: Resource) -> str | None:
    names = managed_fields.owned_names(managed_fields.entries(workload, COPY_MANAGER), ANNOTATIONS)
    return names[0].removeprefix(_COPY_PREFIX) if names else None


@parsed_once
def stored_text(workload: Resource) -> str | None:
    """Return the annotation, or else the copy, unless the official operator has restarted since.

    The copy also counts after `kubectl rollout undo` has taken our last restart back, since the
    annotation is then that of an earlier revision.
    """
    if BASELINE in workload.annotations and not _predates_restart(Workload(workload.raw)):
        return workload.annotations[BASELINE]
    text, entries = _copy(workload), managed_fields.entries(workload, COPY_MANAGER)
    if text is None or formats.too_new(formats.load(text), BASELINE, workload.kind):
        return None
    restarted = times.parse(Workload(workload.raw).annotation_places[-1].get(LAST_RESTARTED))
    return text if restarted <= times.parse(entries[0].time) else None


def _predates_restart(workload: Workload) -> bool:
    if not times.is_rolled_back(workload):
        return False
    texts = workload.annotations[BASELINE], _copy(workload) or ""
    annotation, copy = map(formats.load, texts)
    restarted = times.parse(_map(copy.get("restart")).get("at"))
    is_readable = not any(formats.too_new(each, BASELINE, "") for each in (annotation, copy))
    return is_readable and times.restarted(workload) < restarted


def _is_outdated(workload: Resource) -> bool:
    stored = _stored(workload)
    return any(
        name in stored and stored[name] != _fingerprint(workload, kind)
        for name, kind in (("reads", SECRET), ("configMapReads", CONFIG_MAP))
    )


def _fingerprint(workload: Resource, kind: str) -> str:
    """Return a hash of the UID and the references. If either changes, the pods are new anyway."""
    reads = read_by(Workload(workload.raw).pod_spec, kind)
    text = json.dumps([workload.uid, reads], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@parsed_once
def _stored(workload: Resource) -> Json:
    return formats.load(stored_text(workload) or "")


def _texts(value: Any) -> dict[str, str]:
    return {key: str(text) for key, text in _map(value).items()}


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
