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

import msgspec
from msgspec import UNSET

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import Problem
from ophooks.kube.objects import MergePatch, Resource, only, parsed_once, timestamp
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, read_by
from ophooks.restart import times


class WaitingForWindow(NamedTuple):
    """A change that waits for the restart window."""

    at: datetime
    seal: str  # Of the new data.


@dataclass(frozen=True)
class Baseline:
    """Both maps are by `Followed.entry`."""

    seals: Mapping[str, str] = field(default_factory=dict)
    deferred: Mapping[str, WaitingForWindow] = field(default_factory=dict)


class _StoredBaseline(msgspec.Struct, rename="camel"):
    """The annotation's JSON. It takes any type, so that one damaged seal voids no other."""

    reads: Any = UNSET  # The fingerprint of the pods' references to Secrets.
    secrets: Any = UNSET  # The seals under the switch.
    config_map_reads: Any = UNSET  # The fingerprint of their references to ConfigMaps.
    sources: Any = UNSET  # The seals under Reloader's annotations.
    waiting: Any = UNSET


_KNOWN_FIELDS = {"version", *_StoredBaseline.__struct_encode_fields__}


def too_new(workload: Workload) -> Problem | None:
    return formats.too_new(_fields(workload), BASELINE, f"this {workload.kind}")


@parsed_once
def read(workload: Resource) -> Baseline:
    """Return the baseline, or an empty one if the pods have been replaced since."""
    if _is_outdated(workload):
        return Baseline()
    stored = _stored(workload)
    seals = _map(stored.secrets) | _map(stored.sources)
    waiting = {
        entry: WaitingForWindow(times.parse(_map(change).get("at")), str(_map(change).get("seal")))
        for entry, change in _map(stored.waiting).items()
    }
    return Baseline({entry: str(seal) for entry, seal in seals.items()}, waiting)


def has_new_references(workload: Workload) -> bool:
    """Whether the pods refer to other sources than when Reloader's were last recorded."""
    return _stored(workload).sources is not UNSET and _is_outdated(workload)


def patch(workload: Workload, baseline: Baseline) -> MergePatch | None:
    """Return the patch that stores a baseline, unless it is stored already."""
    if baseline.seals and baseline == read(workload) and _stored(workload).reads is not UNSET:
        return None
    text = None
    if baseline.seals or _fields(workload).keys() - _KNOWN_FIELDS:
        sources = {entry: seal for entry, seal in baseline.seals.items() if "/" in entry}
        waiting = {
            entry: {"at": timestamp(change.at), "seal": change.seal}
            for entry, change in baseline.deferred.items()
        }
        stored = _StoredBaseline(
            reads=_fingerprint(workload, SECRET),
            secrets=only(baseline.seals, baseline.seals.keys() - sources),
            config_map_reads=_fingerprint(workload, CONFIG_MAP) if sources else None,
            sources=sources or None,
            waiting=waiting or None,
        )
        text = formats.dump(_fields(workload), msgspec.to_builtins(stored))
    if text == workload.annotations.get(BASELINE):
        return None
    return {"metadata": {"annotations": {BASELINE: text}}}


def _is_outdated(workload: Resource) -> bool:
    stored = _stored(workload)
    return any(
        fingerprint is not UNSET and fingerprint != _fingerprint(workload, kind)
        for kind, fingerprint in ((SECRET, stored.reads), (CONFIG_MAP, stored.config_map_reads))
    )


def _fingerprint(workload: Resource, kind: str) -> str:
    """Return a hash of the UID and the references. If either changes, the pods are new anyway."""
    reads = read_by(Workload(workload.raw).pod_spec, kind)
    text = json.dumps([workload.uid, reads], sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@parsed_once
def _fields(workload: Resource) -> Json:
    return formats.load(workload.annotations.get(BASELINE, ""))


def _stored(workload: Resource) -> _StoredBaseline:
    return msgspec.convert(only(_fields(workload), _KNOWN_FIELDS), _StoredBaseline)


def _map(value: Any) -> Json:
    return value if isinstance(value, dict) else {}
