"""A request for a Secret: where the values come from, where they go, and the last status.

Another controller may have written that status, so a field of the wrong type counts as absent.
"""

import contextlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum
from functools import wraps
from operator import itemgetter
from typing import ClassVar, TypeVar

import msgspec
from cachetools import RRCache, cached

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json, Moment
from ophooks.base.metadata_keys import ACCEPT_VAULT
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, parsed_once, section
from ophooks.onepassword.items import ItemPath, ItemVersion, ListVersion, Vault
from ophooks.resources.generators import AUTH, Generator
from ophooks.templates.recipes import Recipe

T = TypeVar("T")

MAX_PARSED_BYTES = 16 * 1024 * 1024  # For each parser.
_BYTES_PER_PART = 450
# What the API server shows as a new OnePasswordItem's status. Nobody has written it.
PENDING: Json = schema.load(schema.ITEM)["properties"]["status"]["default"]


def once_per_spec(parse: Callable[[Resource], T]) -> Callable[[Resource], T]:
    """Cache the results of a parser that reads no metadata and no status.

    The key is the spec itself, so equal manifests in many namespaces share one entry. Entries
    are evicted at random: resyncs go in a circle, in which the oldest is the next to be needed.
    """
    results: RRCache[str, tuple[T, int]] = RRCache(MAX_PARSED_BYTES, getsizeof=itemgetter(1))

    @cached(results, key=lambda _, text: text, lock=threading.Lock())
    def with_size(parent: Resource, text: str) -> tuple[T, int]:
        parts = text.count("{{") + text.count("': ") + 1  # Placeholders and fields.
        return parse(parent), 4 * len(text) + _BYTES_PER_PART * parts

    @wraps(parse)
    def parse_cached(parent: Resource) -> T:
        return with_size(parent, repr([*map(parent.raw.get, ("kind", "spec", "type"))]))[0]

    return parse_cached


class Condition(msgspec.Struct, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    since: str | None = msgspec.field(name="lastTransitionTime", default=None)

    @property
    def changed_at(self) -> datetime | None:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(self.since, Moment)
        return None


class _StatusEntry(msgspec.Struct):
    """An entry of `items` or of `origins`."""

    path: str = ""
    version: int | None = None
    item: str = ""
    list: str = ""


@dataclass(frozen=True)
class ReportedStatus:
    has_status: bool = False  # Whether the parent's kind has a status of ours.
    versions: Mapping[ItemPath, int] = field(default_factory=dict)
    secret_uid: str | None = None
    secret_name: str | None = None
    generated_at: str | None = None
    revision_at_takeover: str | None = None  # A digest of spec.revision, while a takeover waits.
    observed_generation: int | None = None
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    data_changed_at: str | None = None
    held: Mapping[ItemPath, ItemVersion] = field(default_factory=dict)  # As in the record.
    list_versions: Mapping[ItemPath, ListVersion] = field(default_factory=dict)
    key_sections: tuple[str, ...] = ()

    @property
    def may_have_had_secret(self) -> bool:
        """False only where a status says that there never was a Secret."""
        return bool(self.versions or self.held) or not self.has_status

    @property
    def missing_since(self) -> datetime | None:
        """When the status began to say that there is no Secret for the spec."""
        ready = self.conditions.get("Ready")
        return ready.changed_at if ready and ready.status != "True" else None


@parsed_once
def reported_status(parent: Resource) -> ReportedStatus:
    def read(name: str, shape: type[T]) -> T | None:
        with contextlib.suppress(msgspec.ValidationError):
            return msgspec.convert(status[name], shape) if name in status else None
        return None

    status, versions, held, list_versions = section(parent.raw, "status"), {}, {}, {}
    if status == PENDING:
        return ReportedStatus(has_status=True)
    own = _StatusEntry(read("itemPath", str) or "", read("itemVersion", int))
    items, origins = (read(name, list[_StatusEntry]) or [] for name in ("items", "origins"))
    for entry in (own, *items, *origins):
        ref, list_version = ItemVersion.parse(entry.item), ListVersion.parse(entry.list)
        with contextlib.suppress(Problem):
            if entry.version is not None:
                versions[ItemPath.parse(entry.path)] = entry.version
            if ref and list_version:
                held[ItemPath.parse(entry.path)], list_versions[ref.path] = ref, list_version
    secret = read("secret", dict[str, str]) or {}  # All that mittwald's generator writes.
    return ReportedStatus(
        has_status=True,
        versions=versions,
        secret_uid=read("secretUID", str) or secret.get("uid"),
        secret_name=read("secretName", str) or secret.get("name"),
        generated_at=read("generatedAt", str),
        revision_at_takeover=read("revisionAtTakeOver", str),
        observed_generation=read("observedGeneration", int),
        conditions={each.type: each for each in read("conditions", list[Condition]) or ()},
        data_changed_at=read("dataChangedAt", str),
        held=held,
        list_versions=list_versions,
        key_sections=read("keySections", tuple[str, ...]) or (),
    )


@dataclass(frozen=True)
class Source:
    """Values from 1Password items. Shared code reads these properties, and never the class."""

    paths: tuple[ItemPath, ...] = ()
    recipe: Recipe | None = None  # None asks for all keys of the one item.
    spec: bytes = field(default=b"", repr=False)  # The part of the manifest behind the recipe.

    is_recoverable: ClassVar[bool] = True  # Whether the values exist outside the Secret.
    removes_keys: ClassVar[bool] = True  # Whether a key goes once it is no longer asked for.

    @property
    def named_keys(self) -> set[str]:
        """The keys that are known without asking 1Password."""
        return self.recipe.named_keys if self.recipe else set()

    @property
    def adopted_keys(self) -> set[str] | None:
        """The keys that become ours in a Secret with no record. None leaves it to managedFields."""
        return None

    @property
    def renews_every(self) -> timedelta | None:
        return None


@dataclass(frozen=True, kw_only=True)
class GeneratedSource(Source):
    """Random values, and templates that may use them and items."""

    generator: Generator

    is_recoverable = False

    @property
    def named_keys(self) -> set[str]:
        return self.generator.keys | super().named_keys

    @property
    def adopted_keys(self) -> set[str]:
        # A key that the spec does not name may be the only copy of something.
        return self.named_keys | ({AUTH} if self.generator.auth_key else set())

    @property
    def renews_every(self) -> timedelta | None:
        return self.generator.renews_every


class Mode(StrEnum):
    """How a Secret is written. The value is the annotation that holds its record."""

    OWN = metadata_keys.RECORD  # It is the parent's child, and Metacontroller applies it.
    MERGE = metadata_keys.FILLED  # It is somebody else's, and we patch our keys into it.


class OnDelete(StrEnum):
    """What becomes of an owned Secret when its parent is deleted."""

    DELETE = "Delete"
    KEEP = "Keep"


class Updates(StrEnum):
    """When a Secret's data is written."""

    ALWAYS = "Always"
    ONCE = "Once"  # Only when it is missing.
    SUSPENDED = "Suspended"


@dataclass(frozen=True)
class Target:
    """A Secret in the parent's namespace."""

    name: str
    type: str = secret_rules.OPAQUE
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    mode: Mode = Mode.OWN
    on_delete: OnDelete | None = None  # None keeps only a Secret whose data exists nowhere else.
    updates: Updates = Updates.ALWAYS
    record_id: str = ""  # Set where others may merge too. Each writer has a record of its own.

    @property
    def record_key(self) -> str:
        return metadata_keys.MERGED + self.record_id if self.record_id else self.mode.value


@dataclass(frozen=True)
class SecretRequest:
    parent: Resource
    source: Source
    target: Target
    reported: ReportedStatus = field(default_factory=ReportedStatus)

    @property
    def address(self) -> str:
        return f"{self.parent.namespace}/{self.target.name}"


def check_vault_accepted(
    parent: Resource, name: str, earlier_id: str, vault: Vault, effect: str
) -> None:
    """Raise unless the parent accepts that the policy has given a vault's name another meaning.

    An edit of the policy or of a namespace's labels must not give production staging's values, or
    the reverse. The annotation has IDs, so one that is left in place accepts no later change.
    """
    if vault.id not in map(str.strip, parent.annotations.get(ACCEPT_VAULT, "").split(",")):
        raise Problem(
            Reason.DEFAULT_VAULT_CHANGED,
            f"The vault {quoted(name)} was {earlier_id}, and by the policy it is now "
            f"{quoted(vault.title)} ({vault.id}). If that is a mistake, have the policy or the "
            f"namespace's labels put back. To {effect} the new vault, annotate this {parent.kind} "
            f"with {ACCEPT_VAULT}={vault.id}.",
        )
