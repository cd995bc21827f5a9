"""The baseline: an annotation outside the pod template, with a seal of what the pods have read.

A restart and the new baseline are one patch, so a restart is neither lost nor doubled, wherever the
service is stopped.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import Problem
from ophooks.kube import workloads
from ophooks.kube.objects import MergePatch, Resource, parsed_once, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import times

_FIELDS = {"version", "reads", "secrets", "configMapReads", "sources", "waiting"}


class WaitingForWindow(NamedTuple):
    """A change that waits for the restart window."""

    at: datetime
    seal: str  # Of the new data.


@dataclass(frozen=True)
class Baseline:
    """Both maps are by `Followed.entry`."""

    seals: Mapping[str, str] = field(default_factory=dict)
    deferred: Mapping[str, WaitingForWindow] = field(default_factory=dict)


def too_new(workload: Workload) -> Problem | None:
    return formats.too_new(_stored(workload), BASELINE, f"this {workload.kind}")


@parsed_once
def read(workload: Resource) -> Baseline:
    """Return the baseline, or an empty one if the pods have been replaced since."""
    stored = _stored(workload)
    if not stored or _is_outdated(workload):
        return Baseline()
    seals = _map(stored.get("secrets")) | _map(stored.get("sources"))
    deferred = {
        entry: WaitingForWindow(times.parse(_map(one).get("at")), str(_map(one).get("seal")))
        for entry, one in _map(stored.get("waiting")).items()
    }
    return Baseline({entry: str(seal) for entry, seal in seals.items()}, deferred)


def has_new_references(workload: Workload) -> bool:
    """Whether the pods refer to other sources than when Reloader's were last recorded."""
    return "sources" in _stored(workload) and _is_outdated(workload)


def patch(workload: Workload, baseline: Baseline) -> MergePatch | None:
    """Return the patch that stores a baseline, unless it is stored already."""
    if baseline.seals and baseline == read(workload) and "reads" in _stored(workload):
        return None
    stored, text = _stored(workload), None
    if baseline.seals or stored.keys() - _FIELDS:
        sources = {entry: seal for entry, seal in baseline.seals.items() if "/" in entry}
        waiting = {
            entry: {"at": timestamp(one.at), "seal": one.seal}
            for entry, one in baseline.deferred.items()
        }
        fields = {
            "reads": _fingerprint(workload, workloads.SECRET),
            "secrets": {entry: seal for entry, seal in baseline.seals.items() if "/" not in entry},
            "configMapReads": _fingerprint(workload, workloads.CONFIG_MAP) if sources else None,
            "sources": sources or None,
            "waiting": waiting or None,
        }
        text = formats.dump(stored, fields)
    if text == workload.annotations.get(BASELINE):
        return None
    return {"metadata": {"annotations": {BASELINE: text}}}


def _is_outdated(workload: Resource) -> bool:
    stored = _stored(workload)
    return any(
        name in stored and stored[name] != _fingerprint(workload, kind)
        for name, kind in (("reads", workloads.SECRET), ("configMapReads", workloads.CONFIG_MAP))
    )


def _fingerprint(workload: Resource, kind: str) -> str:
    """Return a hash of the UID and the references. With others, the pods are new anyway."""
    reads = workloads.read_by(Workload(workload.raw).pod_spec, kind)
    text = json.dumps([workload.uid, reads], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@parsed_once
def _stored(workload: Resource) -> Json:
    return formats.load(workload.annotations.get(BASELINE, ""))


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
