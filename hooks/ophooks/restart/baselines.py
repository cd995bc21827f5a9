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
from ophooks.kube.objects import MergePatch, Resource, only, parsed_once, timestamp
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, read_by
from ophooks.restart import times

# `secrets` has the seals under the switch, and `sources` those under Reloader's annotations.
# `reads` and `configMapReads` are fingerprints of the pods' references. No struct checks the types,
# because one damaged seal must not void the others, and a damaged fingerprint must void them all.
_KNOWN_FIELDS = {"version", "reads", "secrets", "configMapReads", "sources", "waiting"}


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
    if _is_outdated(workload):
        return Baseline()
    stored = _stored(workload)
    seals = _map(stored.get("secrets")) | _map(stored.get("sources"))
    waiting = {
        entry: WaitingForWindow(times.parse(_map(change).get("at")), str(_map(change).get("seal")))
        for entry, change in _map(stored.get("waiting")).items()
    }
    return Baseline({entry: str(seal) for entry, seal in seals.items()}, waiting)


def has_new_references(workload: Workload) -> bool:
    """Whether the pods refer to other sources than when Reloader's were last recorded."""
    return "sources" in _stored(workload) and _is_outdated(workload)


def patch(workload: Workload, baseline: Baseline) -> MergePatch | None:
    """Return the patch that stores a baseline, unless it is stored already."""
    if baseline.seals and baseline == read(workload) and "reads" in _stored(workload):
        return None
    text = None
    if baseline.seals or _stored(workload).keys() - _KNOWN_FIELDS:
        sources = {entry: seal for entry, seal in baseline.seals.items() if "/" in entry}
        waiting = {
            entry: {"at": timestamp(change.at), "seal": change.seal}
            for entry, change in baseline.deferred.items()
        }
        fields = {
            "reads": _fingerprint(workload, SECRET),
            "secrets": only(baseline.seals, baseline.seals.keys() - sources),
            "configMapReads": _fingerprint(workload, CONFIG_MAP) if sources else None,
            "sources": sources or None,
            "waiting": waiting or None,
        }
        text = formats.dump(_stored(workload), fields)
    if text == workload.annotations.get(BASELINE):
        return None
    return {"metadata": {"annotations": {BASELINE: text}}}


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
    return formats.load(workload.annotations.get(BASELINE, ""))


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
