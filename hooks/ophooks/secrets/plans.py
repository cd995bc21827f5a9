"""What goes into planning a Secret, and the plan that comes out."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from typing import NamedTuple

from ophooks.base import metadata_keys
from ophooks.base.formats import Json, Keyring
from ophooks.base.metadata_keys import ITEM_LABEL, ITEM_PATH, ITEM_VERSION, RECORD, VAULT_LABEL
from ophooks.base.problems import Event, Note, Problem, Reason
from ophooks.kube import managed_fields, secret_rules
from ophooks.kube.objects import Changes, MergePatch, Resource, Secret, encoded, only
from ophooks.resources.requests import ReportedStatus, Target, Updates
from ophooks.secrets.records import Record


class ChildMark(NamedTuple):
    """How Metacontroller knows a parent's children, besides the owner reference."""

    labels: Mapping[str, str] = {}
    annotations: Mapping[str, str] = {}


class Observed(NamedTuple):
    """What is known of a parent, and of one of its Secrets."""

    parent: Resource
    keyring: Keyring
    now: datetime
    mark: ChildMark = ChildMark()
    children: Mapping[str, Secret] = {}  # Metacontroller's copies.
    reported: ReportedStatus = ReportedStatus()
    lifecycle: Target | None = None  # What a custom resource states, even with an invalid spec.
    live: Secret | None = None
    previous: Secret | None = None  # The parent's newest Secret under an earlier name.
    is_assumed_absent: bool = False  # The Secret has yet to be read.

    def is_child(self, secret: Secret) -> bool:
        return self.parent.controls(secret) and secret.has(*self.mark)

    def digest(self) -> bytes:
        """Return what changes with the parent's spec and metadata, and with its Secrets."""
        parent, secrets = self.parent, (self.live, self.previous)
        versions = [secret and secret.metadata.get("resourceVersion") for secret in secrets]
        state = parent.uid, parent.generation, parent.labels, parent.annotations, versions
        return hashlib.sha256(repr(state).encode()).digest()


def is_synced(reported: ReportedStatus) -> bool:
    return "Synced" in reported.conditions and reported.conditions["Synced"].status == "True"


@dataclass(frozen=True)
class DesiredSecret:
    """Our fields only. Echoing a whole Secret would loop, and claim other writers' keys."""

    namespace: str
    name: str
    type: str
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    data: Mapping[str, bytes] = field(repr=False)

    @classmethod
    def as_written(cls, live: Secret) -> "DesiredSecret":
        """Return our fields of a Secret without relying on its record, which stays untouched."""
        ours = managed_fields.written_by_us(live)
        labels, annotations = (
            only(entries, [*names, *filter(metadata_keys.is_applied, entries)])
            for entries, names in ((live.labels, ours.labels), (live.annotations, ours.annotations))
        )
        data = only(live.data, ours.keys)
        return cls(live.namespace, live.name, live.type, labels, annotations, data)

    def is_met_by(self, live: Secret) -> bool:
        return live.has(self.labels, self.annotations) and self.data.items() <= live.data.items()

    def changed_data(self, live: Secret) -> dict[str, bytes]:
        return {key: value for key, value in self.data.items() if live.data.get(key) != value}

    def manifest(self, live: Secret | None) -> Json:
        """Return the child for Metacontroller to apply."""
        metadata: Json = {"name": self.name, "namespace": self.namespace}
        child: Json = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}
        child["type"] = self.type
        metadata["annotations"] = dict(self.annotations)
        # The default apply strategy rewrites an empty map for ever, and takes a map that is left
        # out for an order to delete all of it, other writers' entries too.
        if self.labels or (live and live.labels):
            metadata["labels"] = dict(self.labels)
        if self.data or (live and live.data):
            child["data"] = encoded(self.data)
        return child

    def fits_default_strategy(self) -> bool:
        """Whether the annotations still fit once Metacontroller adds its copy of the Secret."""
        copy = json.dumps(self.manifest(None), separators=(",", ":"))
        own = sum(len(key) + len(value.encode()) for key, value in self.annotations.items())
        engine_allowance = 256  # The annotation's own name, and the mark that Metacontroller adds.
        return len(copy) + own + engine_allowance <= secret_rules.MAX_ANNOTATION_BYTES

    def dropped(self, live: Secret, before: Record) -> tuple[Changes, ...]:
        """Return a null for each key, label and annotation that we wrote and no longer want."""
        labels, annotations = set(before.labels), set(before.annotations)
        if before.items and RECORD in self.annotations:
            labels |= {VAULT_LABEL, ITEM_LABEL}
            annotations |= {ITEM_PATH, ITEM_VERSION}
        return (
            dict.fromkeys((live.data.keys() & before.keys) - self.data.keys()),
            dict.fromkeys((live.labels.keys() & labels) - self.labels.keys()),
            dict.fromkeys((live.annotations.keys() & annotations) - self.annotations.keys()),
        )

    def patch(self, live: Secret, before: Record) -> MergePatch:
        """Write the whole Secret at once, so that nobody sees one that is half old."""
        keys, labels, annotations = self.dropped(live, before)
        labels, annotations = {**labels, **self.labels}, {**annotations, **self.annotations}
        patch: MergePatch = {"metadata": {"labels": labels, "annotations": annotations}}
        data = {**keys, **encoded(self.changed_data(live))}
        # To an immutable Secret with no data, even an empty map is a change.
        return patch | {"data": data} if data else patch


class Action(Enum):
    NONE = auto()  # The Secret is absent or not ours, and stays so.
    CREATE = auto()
    UPDATE = auto()  # Also where it is up to date already.
    ADOPT = auto()  # The parent becomes its controller.
    SHARE = auto()  # Another workload writes it, and the parent is one more owner.
    TRANSFER = auto()  # Another workload becomes its controller.
    RETAIN = auto()  # It keeps the last good data.
    RELEASE = auto()  # It stays in the cluster, and stops being a child.
    DELETE = auto()  # It is left out of the answer, so Metacontroller deletes it.


class Offer(Enum):
    """Other workloads that ask for the Secret get it, and the plan holds only if there are none."""

    AND_LEAVE = auto()
    AND_SHARE = auto()  # The parent stays an owner, and only a workload that can write it will do.


class Plan(NamedTuple):
    """`live` and `record` describe the Secret in the cluster, and only if it is ours."""

    action: Action = Action.NONE
    desired: DesiredSecret | None = None
    problem: Problem | None = None
    live: Secret | None = None
    record: Record | None = None
    notes: tuple[Note, ...] = ()
    is_outdated: bool = False  # An earlier spec made the live Secret, or it has lost keys.
    patch: MergePatch | None = None  # For the observed Secret, where Metacontroller cannot write.
    events: tuple[Event, ...] = ()  # To send after the patch.
    paused: Updates | None = None  # Why the Secret's data is left as it is, if the parent says so.
    offer: Offer | None = None
    needs_namespace: bool = False  # The patch must also make the Namespace an owner.
    refresh_in: float = 0  # Seconds until the rate limit allows a refresh that it has put off.
    backoff: float = 0  # Seconds that the next sync should wait at least.
    keeps_status: bool = False  # The status does not tell of this write.

    @property
    def warnings(self) -> list[Problem | Note]:
        return [*([self.problem] if self.problem else []), *self.notes]

    @property
    def keeps_edits(self) -> bool:
        """Whether the data is left to others, by a pause or by the ignore tag."""
        return bool(self.paused or (self.record and self.record.is_ignored))

    @property
    def is_written(self) -> bool:
        return bool(self.desired and self.live and self.desired.is_met_by(self.live))

    @property
    def writes(self) -> bool:
        return bool(self.desired and (self.patch or not self.is_written))

    @property
    def is_refused(self) -> bool:
        return bool(self.problem and self.problem.reason is Reason.SECRET_REFUSED)
