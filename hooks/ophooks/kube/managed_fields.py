"""Read from an object's managedFields who wrote what, and when."""

import copy
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID, DECORATOR, FILLED, ITEM_LABEL, ITEM_VERSION
from ophooks.kube.objects import Resource, parsed_once, section

FieldPath = tuple[str, ...]

DATA = ("data",)
LABELS = ("metadata", "labels")
ANNOTATIONS = ("metadata", "annotations")

_ENGINE, SERVICE = _OUR_MANAGERS = ("metacontroller", "ophooks")
_MARKS = {CONTROLLER_UID, DECORATOR}  # Metacontroller adds one of them to each child.
# How the names begin of the field managers that apply manifests, and not server-side.
_TOOLS = (
    *("kubectl-client-side-apply", "kubectl-create", "kubectl-replace"),
    *("argocd", "helm", "kustomize-controller", "kapp", "terraform", "Terraform", "HashiCorp"),
)
EXTERNAL_SECRETS = "externalsecrets.external-secrets.io/"  # Then the ExternalSecret's name.


class ManagedFieldsEntry:
    """The fields that one manager owns. Only this class knows the layout of `fieldsV1`."""

    def __init__(self, raw: Json) -> None:
        self.raw = raw
        self.manager = str(raw.get("manager"))
        self.is_apply: bool = raw.get("operation") == "Apply"
        # Of the manager's last write. Each of its fields changed then or earlier.
        self.time: str | None = raw.get("time")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ManagedFieldsEntry) and self.raw == other.raw

    @property
    def is_tool(self) -> bool:
        """Whether it applies a manifest, unlike a person's edit or patch."""
        return self.is_apply or self.manager.startswith(_TOOLS)

    @property
    def metadata_names(self) -> set[str]:
        return self.names(LABELS) | self.names(ANNOTATIONS)

    def release(self, keys: Iterable[str]) -> None:
        """Give up these keys of `data`, and with the last one the map itself."""
        for key in keys:
            self._below(DATA).pop(f"f:{key}", None)
        if not self.names(DATA):
            self._below(()).pop("f:data", None)

    def owns(self, path: FieldPath) -> bool:
        return f"f:{path[-1]}" in self._below(path[:-1])

    def names(self, path: FieldPath) -> set[str]:
        """Return the keys that it owns in the map at this path."""
        return {name.removeprefix("f:") for name in self._below(path) if name != "."}

    def _below(self, path: FieldPath) -> Json:
        return section(self.raw, "fieldsV1", *(f"f:{name}" for name in path))


class Names(NamedTuple):
    keys: tuple[str, ...]
    labels: tuple[str, ...]
    annotations: tuple[str, ...]


def entries(resource: Resource, *managers: str, prefix: str = "") -> list[ManagedFieldsEntry]:
    """Return the entries of these managers, or else of all whose names start with the prefix."""
    every = map(ManagedFieldsEntry, resource.managed_fields)
    if managers:
        return [entry for entry in every if entry.manager in managers]
    return [entry for entry in every if entry.manager.startswith(prefix)]


def owning(resource: Resource, *paths: FieldPath) -> list[ManagedFieldsEntry]:
    """Return the entries that own any of these fields."""
    return [entry for entry in entries(resource) if any(map(entry.owns, paths))]


def owned_names(owners: Iterable[ManagedFieldsEntry], path: FieldPath) -> tuple[str, ...]:
    """Return the keys that any of these entries owns in the map at this path, sorted."""
    return tuple(sorted({name for entry in owners for name in entry.names(path)}))


def written_with_item(secret: Resource) -> Names:
    """Return what was written by whoever marked the Secret as an item's, such as the operator."""
    markers = {ITEM_VERSION, CONTROLLER_UID, ITEM_LABEL}
    marked = [entry for entry in entries(secret) if markers & entry.metadata_names]
    # What we wrote before the operator had the Secret back has lost these markers.
    keys = owned_names([*marked, *entries(secret, *_OUR_MANAGERS)], DATA)
    return _with_metadata(keys if marked else section(secret.raw, "data"), marked)


def written_by_us(secret: Resource) -> Names:
    """Return what ophooks and Metacontroller wrote, without relying on a record."""
    ours = entries(secret, *_OUR_MANAGERS)
    # The default apply strategy removes all that its copy has and an answer lacks.
    applied = formats.load(secret.annotations.get(metadata_keys.LAST_APPLIED, ""))
    keys = {*owned_names(ours, DATA), *section(applied, "data")}
    if not ours and FILLED not in secret.annotations:
        keys |= section(secret.raw, "data").keys()
    return _with_metadata(keys, ours)


def last_editor(secret: Resource, *names: Iterable[str]) -> ManagedFieldsEntry | None:
    """Return the last writer of these keys, labels or annotations, besides us and Metacontroller.

    A removal leaves no such trace.
    """
    maps = zip((DATA, LABELS, ANNOTATIONS), names, strict=False)
    theirs = (
        entry
        for entry in owning(secret, *((*path, name) for path, some in maps for name in some))
        if entry.manager not in _OUR_MANAGERS and not _is_engine_apply(entry)
    )
    return max(theirs, key=lambda entry: entry.time or "", default=None)


def is_applied_after_us(secret: Resource) -> bool:
    """Whether a tool has applied a manifest since ophooks last wrote to a Secret."""
    ours = max((entry.time or "" for entry in entries(secret, SERVICE)), default="")
    return any(entry.is_tool and (entry.time or "") > ours for entry in entries(secret))


def without_our_keys(secret: Resource, keys: Iterable[str]) -> list[Json]:
    """Return managedFields in which ophooks no longer owns these keys."""
    every = [ManagedFieldsEntry(copy.deepcopy(raw)) for raw in secret.managed_fields]
    for entry in every:
        if entry.manager == SERVICE:
            entry.release(keys)
    return [entry.raw for entry in every]


def synced_keys(secret: Resource) -> tuple[str, ...]:
    """Return the keys that ophooks merged, or that External Secrets Operator wrote."""
    external = entries(secret, prefix=EXTERNAL_SECRETS)
    return owned_names([*entries(secret, SERVICE), *external], DATA)


def applied_keys(secret: Resource) -> tuple[str, ...]:
    """Return the keys that Metacontroller would remove if an answer left them out."""
    return owned_names(entries(secret, _ENGINE), DATA)


def taken_from_engine(secret: Resource) -> list[Json] | None:
    """Return managedFields with all that Metacontroller has applied server-side made ours.

    None means that an apply with no data, labels or annotations would remove nothing already.
    """
    applied = next(filter(_is_engine_apply, entries(secret)), None)
    if applied is None or (not applied.names(DATA) and applied.metadata_names <= _MARKS):
        return None
    stale = [entry.raw for entry in entries(secret, applied.manager, SERVICE) if entry.is_apply]
    kept = (raw for raw in secret.managed_fields if raw not in stale)
    return [*kept, applied.raw | {"manager": SERVICE}]


def has_applied_copy(secret: Resource) -> bool:
    """Whether the default apply strategy would remove anything that an answer leaves out."""
    applied = formats.load(secret.annotations.get(metadata_keys.LAST_APPLIED, ""))
    return "data" in applied or not section(applied, *ANNOTATIONS).keys() <= _MARKS


def is_applied_server_side(secret: Resource) -> bool:
    """Whether Metacontroller last wrote a Secret by server-side apply. No request tells that."""
    has_copy = metadata_keys.LAST_APPLIED in secret.annotations
    return not has_copy and any(map(_is_engine_apply, entries(secret)))


@parsed_once
def last_written(secret: Resource) -> datetime | None:
    """Return when the data or our record last changed, as the API server noted it."""
    return _latest(
        entry
        for entry in entries(secret)
        if entry.owns(DATA) or any(map(metadata_keys.is_record, entry.names(ANNOTATIONS)))
    )


def last_annotated(resource: Resource, key: str) -> datetime | None:
    """Return when the writer of an annotation last changed anything. It was set no later."""
    return _latest(owning(resource, (*ANNOTATIONS, key)))


def _latest(owners: Iterable[ManagedFieldsEntry]) -> datetime | None:
    return max((datetime.fromisoformat(entry.time) for entry in owners if entry.time), default=None)


def _is_engine_apply(entry: ManagedFieldsEntry) -> bool:
    """Whether this is Metacontroller's entry. A flag can give it another name."""
    is_engine = entry.manager == _ENGINE or bool(_MARKS & entry.metadata_names)
    return entry.is_apply and entry.manager != SERVICE and is_engine


def _with_metadata(keys: Iterable[str], owners: list[ManagedFieldsEntry]) -> Names:
    labels, annotations = (
        tuple(name for name in owned_names(owners, path) if not metadata_keys.is_reserved(name))
        for path in (LABELS, ANNOTATIONS)
    )
    return Names(tuple(sorted(keys)), labels, annotations)
