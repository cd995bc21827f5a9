"""Typed views of the Kubernetes objects that the hooks are given."""

import base64
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property, wraps
from typing import Any, NotRequired, TypedDict, TypeVar, cast

from ophooks.base.formats import Json
from ophooks.kube import secret_rules

K = TypeVar("K")
T = TypeVar("T")
Changes = dict[str, str | None]  # In a merge patch, None removes an entry.


class _Control(TypedDict):
    controller: NotRequired[bool]
    blockOwnerDeletion: NotRequired[bool]


class OwnerReference(_Control):
    apiVersion: str
    kind: str
    name: str
    uid: str


class MetadataPatch(TypedDict, total=False):
    labels: Changes
    annotations: Changes
    ownerReferences: list[OwnerReference]
    finalizers: list[str]
    managedFields: list[Json]


class MergePatch(TypedDict):
    metadata: MetadataPatch
    data: NotRequired[Changes]
    spec: NotRequired[Json]


CONTROLLING = _Control(controller=True, blockOwnerDeletion=True)


def _metadata(key: str, kind: Callable[..., T]) -> cached_property[T]:
    """Return a property for a field of the metadata. One that is absent or null is empty."""

    def read(resource: "Resource") -> T:
        value: Any = resource.metadata.get(key) or kind()
        # YAML may give a number for a name, or the other way round.
        return cast(T, kind(value) if kind in (str, int) else value)

    return cached_property(read)


@dataclass(frozen=True, repr=False)
class Resource:
    """Any object. It has no repr, because it may be a Secret."""

    raw: Json

    name = _metadata("name", str)
    namespace = _metadata("namespace", str)
    uid = _metadata("uid", str)
    generation = _metadata("generation", int)
    labels = _metadata("labels", dict[str, str])
    annotations = _metadata("annotations", dict[str, str])
    finalizers = _metadata("finalizers", list[str])
    managed_fields = _metadata("managedFields", list[Json])
    _owner_references = _metadata("ownerReferences", list[OwnerReference])

    @property
    def api_version(self) -> str:
        return str(self.raw["apiVersion"])

    @property
    def kind(self) -> str:
        return str(self.raw["kind"])

    @property
    def metadata(self) -> Json:
        return self.raw.get("metadata") or {}

    @property
    def address(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def reference(self) -> str:
        return f"{self.kind}/{self.name}"

    @property
    def version(self) -> int:
        return int(self.metadata["resourceVersion"])

    @property
    def owners(self) -> list[OwnerReference]:
        """The owners that have a claim to it. The Namespace has none: it only keeps it alive."""
        return [owner for owner in self._owner_references if not _is_namespace(owner)]

    @property
    def namespace_owner(self) -> OwnerReference | None:
        """The reference by which a Secret outlives its manifest. Its UID may be stale."""
        return next(filter(_is_namespace, self._owner_references), None)

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owners if owner.get("controller")), None)

    @property
    def is_terminating(self) -> bool:
        return bool(self.metadata.get("deletionTimestamp"))

    def controls(self, other: "Resource") -> bool:
        return other.controller is not None and other.controller["uid"] == self.uid

    def owns(self, other: "Resource") -> bool:
        return any(owner["uid"] == self.uid for owner in other.owners)

    def has(self, labels: Mapping[str, str], annotations: Mapping[str, str]) -> bool:
        return (
            labels.items() <= self.labels.items()
            and annotations.items() <= self.annotations.items()
        )

    def as_owner(self, *, controller: bool) -> OwnerReference:
        """Return an owner reference to this object, as Metacontroller would make it."""
        owner = OwnerReference(
            apiVersion=self.api_version, kind=self.kind, name=self.name, uid=self.uid
        )
        return {**owner, **CONTROLLING} if controller else owner


class Secret(Resource):
    @property
    def type(self) -> str:
        return self.raw.get("type") or secret_rules.OPAQUE

    @property
    def is_immutable(self) -> bool:
        return bool(self.raw.get("immutable"))

    @cached_property
    def data(self) -> dict[str, bytes]:
        encoded = section(self.raw, "data")
        return {key: base64.b64decode(value or "") for key, value in encoded.items()}


class ConfigMap(Resource):
    @cached_property
    def data(self) -> dict[str, bytes]:
        """Its `data` and its `binaryData`, which share no key."""
        texts, binary = section(self.raw, "data"), section(self.raw, "binaryData")
        return {key: (text or "").encode(errors="replace") for key, text in texts.items()} | {
            key: base64.b64decode(value or "") for key, value in binary.items()
        }


def _is_namespace(owner: OwnerReference) -> bool:
    is_namespace = (owner.get("apiVersion"), owner.get("kind")) == ("v1", "Namespace")
    return is_namespace and not owner.get("controller")


def plural(kind: str) -> str:
    """Return the name of a kind's resource in the API."""
    return kind.lower() + ("es" if kind.endswith("sh") else "s")


def section(parent: Json, *names: str) -> Json:
    """Return a nested object, or an empty one where it is absent or null."""
    for name in names:
        parent = parent.get(name) or {}
    return parent


def parsed_once(parse: Callable[[Resource], T]) -> Callable[[Resource], T]:
    """Keep a function's result on the object that it was given, like cached_property."""
    name = f"{parse.__module__}.{parse.__name__}"

    @wraps(parse)
    def cached(resource: Resource) -> T:
        results: dict[str, T] = vars(resource)
        if name not in results:
            results[name] = parse(resource)
        return results[name]

    return cached


def only(mapping: Mapping[K, T], names: Iterable[K]) -> dict[K, T]:
    return {name: mapping[name] for name in names if name in mapping}


def combined(first: MergePatch | Json | None, second: MergePatch) -> MergePatch:
    """Return one merge patch that does what these two do in turn."""

    def merge(old: Any, new: Any) -> Any:
        if not (isinstance(old, dict) and isinstance(new, dict)):
            return new
        return old | {key: merge(old.get(key), value) for key, value in new.items()}

    return cast(MergePatch, merge(first, second))


def encoded(data: Mapping[str, bytes]) -> dict[str, str]:
    return {key: base64.b64encode(value).decode() for key, value in data.items()}


def timestamp(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
