"""The baseline: an annotation outside the pod template, with a seal of what the pods have read.

A restart and the new baseline are one patch, so a restart is neither lost nor doubled, wherever the
service is stopped. That patch also puts a copy into managedFields, because a replace removes the
annotation and keeps managedFields. The copy is the name of a field that does not exist, so no write
removes it or conflicts with it. ReplicaSets would keep a baseline after restarts are switched off,
and ControllerRevisions copy annotations only when they are created.
"""

import contextlib
import json
from collections.abc import Mapping
from datetime import datetime
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from ophooks.base import formats
from ophooks.base.formats import Json, Moment
from ophooks.base.metadata_keys import BASELINE
from ophooks.kube.managed_fields import ANNOTATIONS, entries, owned_names
from ophooks.kube.objects import MergePatch, MetadataPatch, Resource, only, parsed_once, timestamp
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, read_by
from ophooks.restart import times

# `secrets` has the seals under the switch, and `sources` those under Reloader's annotations.
# `reads` and `configMapReads` are fingerprints of the pods' references. No struct checks these,
# because one damaged seal must not void the others, and a damaged fingerprint must void them all.
_STRUCT_FIELDS = ("waiting", "restart", "hold")
_KNOWN_FIELDS = {"version", "reads", "secrets", "configMapReads", "sources", *_STRUCT_FIELDS}

COPY_MANAGER, _COPY_PREFIX = "ophooks-baseline", f"{BASELINE}="


class Versions(NamedTuple):
    """A range of an item's versions. For any other source, the range is of seconds since 1970."""

    first: int
    last: int


class WaitingChange(msgspec.Struct, frozen=True, omit_defaults=True):
    at: Moment
    seal: str  # Of the new data.
    groups: Mapping[str, Versions] = {}  # In each, the versions that the pods lack.


class WaitReason(StrEnum):
    TURN = "turn"
    FAILURE = "failure"  # Of another reader's restart.
    BACKOFF = "backoff"


class Hold(msgspec.Struct, frozen=True):
    """Why a restart waits, other than for its window."""

    reason: WaitReason
    since: Moment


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


class LastRestart(msgspec.Struct, frozen=True, omit_defaults=True):
    """Our last restart, which another writer may undo before it has replaced every pod."""

    at: Moment
    old_seals: Mapping[str, str] = msgspec.field(name="from")  # Of the entries that caused it.
    is_repeat: bool = msgspec.field(name="repeat", default=False)
    state: RestartState = RestartState.HEALTHY
    pod: str = ""  # The one that has failed, or is stuck.
    earlier: tuple[Moment, ...] = ()  # The last few restarts for the same entries.
    backoff: int = 0  # The seconds that must pass before the next one for them.


class Baseline(msgspec.Struct, frozen=True):
    """All maps are by `Followed.entry`."""

    seals: Mapping[str, str] = {}
    deferred: Mapping[str, WaitingChange] = msgspec.field(name="waiting", default={})
    restart: LastRestart | None = None
    hold: Hold | None = None


class _Stored:
    def __init__(self, workload: Resource) -> None:
        self.copy = _copy(workload)
        self.text = _valid_text(workload, self.copy)
        self.fields = fields = formats.load(self.text or "")
        self.too_new = formats.too_new(fields, BASELINE, f"this {workload.kind}")
        # If the pods refer to other sources by now, they are new, and the baseline counts as empty.
        self.is_outdated = any(
            name in fields and fields[name] != _fingerprint(workload, kind)
            for name, kind in (("reads", SECRET), ("configMapReads", CONFIG_MAP))
        )
        fields, baseline = {} if self.is_outdated else fields, Baseline()
        with contextlib.suppress(UnicodeError):
            baseline = formats.valid_fields(only(fields, _STRUCT_FIELDS), Baseline)
        seals = _map(fields.get("secrets")) | _map(fields.get("sources"))
        self.baseline = replace(baseline, seals={entry: str(seals[entry]) for entry in seals})


stored = parsed_once(_Stored)


def read(workload: Resource) -> Baseline:
    return stored(workload).baseline


def exists(workload: Workload) -> bool:
    return BASELINE in workload.annotations or _copy(workload) is not None


def undone_restart(workload: Workload) -> LastRestart | None:
    """Return our last restart, if another writer has just removed it from the workload's spec."""
    restart = read(workload).restart
    is_removed = restart and times.restarted(workload) < restart.at
    return restart if restart and is_removed and restart.state is not RestartState.UNDONE else None


def is_rollout_undo(workload: Workload, undone: LastRestart) -> bool:
    """Whether `kubectl rollout undo` removed a restart, and not a replace or an operator.

    On a Deployment that command puts an earlier baseline back, if the revision has one. On the
    other kinds it leaves the baseline, which a replace removes.
    """
    if workload.kind in ("StatefulSet", "DaemonSet"):
        return BASELINE in workload.annotations and not workload.controller
    by_kubectl = times.written(
        workload, times.TEMPLATE, by=lambda entry: entry.manager == "kubectl" and not entry.is_apply
    )
    return times.is_rolled_back(workload) or by_kubectl >= undone.at


def patch(workload: Workload, baseline: Baseline, now: datetime) -> MergePatch | None:
    """Return the patch that stores a baseline and its copy, unless both are stored already."""
    text, copy, fields = stored(workload).text, stored(workload).copy, stored(workload).fields
    if not (baseline.seals or fields.keys() - _KNOWN_FIELDS):
        text = None
    elif not (baseline.seals and baseline == read(workload) and "reads" in fields):
        text = formats.dump(fields, _fields(workload, baseline))
    metadata = MetadataPatch()
    # An operator would remove the annotation each time that we put it back.
    is_left_out = workload.controller is not None and text == copy
    # Until a restart is repeated, the missing annotation shows that a replace has removed it.
    is_left_out |= baseline.restart is not None and baseline.restart == undone_restart(workload)
    annotation = workload.annotations.get(BASELINE)
    if text != annotation and not (is_left_out and annotation is None and copy):
        metadata["annotations"] = {BASELINE: text}
    # If there are no managedFields, a webhook removes them, and would remove the copy too.
    if text != copy and workload.managed_fields:
        others = [each for each in workload.managed_fields if each.get("manager") != COPY_MANAGER]
        entry = {
            "manager": COPY_MANAGER,
            "operation": "Apply",  # The API server merges Update entries once it has over ten.
            "apiVersion": workload.api_version,
            "time": timestamp(max(now, times.marked(workload))),  # Or it would count as outdated.
            "fieldsType": "FieldsV1",
            "fieldsV1": {"f:metadata": {"f:annotations": {f"f:{_COPY_PREFIX}{text}": {}}}},
        }
        metadata["managedFields"] = others if text is None else [*others, entry]
    return {"metadata": metadata} if metadata else None


def _fields(workload: Workload, baseline: Baseline) -> Json:
    sources = {entry: seal for entry, seal in baseline.seals.items() if "/" in entry}
    structs = json.loads(json.dumps(msgspec.to_builtins(baseline)))  # Tuples become lists.
    return {name: structs[name] or None for name in _STRUCT_FIELDS} | {
        "reads": _fingerprint(workload, SECRET),
        "secrets": only(baseline.seals, baseline.seals.keys() - sources),
        "configMapReads": _fingerprint(workload, CONFIG_MAP) if sources else None,
        "sources": sources or None,
    }


def _copy(workload: Resource) -> str | None:
    names = owned_names(entries(workload, COPY_MANAGER), ANNOTATIONS)
    return names[0].removeprefix(_COPY_PREFIX) if names else None


def _valid_text(workload: Resource, copy: str | None) -> str | None:
    """Return the annotation, or else the copy, unless the official operator has restarted since.

    The copy also counts after `kubectl rollout undo` has taken our last restart back, since the
    annotation is then that of an earlier revision.
    """
    annotation = workload.annotations.get(BASELINE)
    if copy is None or (annotation is not None and not times.is_rolled_back(workload)):
        return annotation
    copied, annotated = formats.load(copy), formats.load(annotation or "")
    restarted = times.parse(_map(copied.get("restart")).get("at"))
    is_too_new = any(formats.too_new(fields, BASELINE, "") for fields in (copied, annotated))
    if is_too_new or (annotation is not None and times.restarted(workload) >= restarted):
        return annotation
    written = times.parse(entries(workload, COPY_MANAGER)[0].time)
    return copy if times.marked(workload) <= written else None


def _fingerprint(workload: Resource, kind: str) -> str:
    """Return a hash of the UID and the references. If either changes, the pods are new anyway."""
    reads = read_by(Workload(workload.raw).pod_spec, kind)
    return formats.digest(json.dumps([workload.uid, reads], sort_keys=True))


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
