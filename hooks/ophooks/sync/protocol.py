"""Metacontroller's hook requests, version v2."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Annotated, Any, NotRequired, Required, TypedDict

import msgspec

from ophooks.base.formats import Json
from ophooks.kube import workloads
from ophooks.kube.objects import ConfigMap, OwnerReference, Resource, Secret, section
from ophooks.kube.workloads import Workload
from ophooks.resources import kinds

# A field that marks a related object whose data was dropped as the request was read.
DATA_DROPPED = "ophooksDataDropped"

_Name = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9.:_-]{0,252}\Z")]


class _ManagedFields(TypedDict, total=False):
    time: Annotated[datetime, msgspec.Meta(tz=True)] | None
    fieldsV1: dict[str, dict[str, Json]] | None


class _BriefMetadata(TypedDict, total=False):
    name: Required[_Name]
    uid: Required[str]
    namespace: _Name
    generation: int
    resourceVersion: str
    labels: dict[str, str] | None
    annotations: dict[str, str] | None
    finalizers: list[str] | None
    ownerReferences: list[OwnerReference] | None
    deletionTimestamp: str | None


class _Metadata(_BriefMetadata, total=False):
    managedFields: list[_ManagedFields] | None


class _Status(TypedDict, total=False):
    conditions: list[Json] | None


class _Object(TypedDict):
    apiVersion: str
    kind: str
    metadata: _Metadata
    status: NotRequired[_Status | None]


class _Secret(_Object, total=False):
    type: str | None
    data: dict[str, bytes | None] | None


class _ConfigMap(_Object, total=False):
    data: dict[str, str | None] | None
    binaryData: dict[str, bytes | None] | None


_TYPES: dict[str, type[_Object]] = {"Secret": _Secret, "ConfigMap": _ConfigMap}


class _BriefStatus(_Status, total=False):
    observedGeneration: int
    itemName: str


class _Brief(TypedDict):
    apiVersion: str
    kind: str
    metadata: _BriefMetadata
    type: NotRequired[Any]
    spec: NotRequired[Json | None]
    status: NotRequired[_BriefStatus | None]


class ClusterItemBody(TypedDict):
    """All that is decoded of a request with hundreds of items. Most of it is managedFields."""

    parent: _Brief
    children: dict[str, dict[str, _Brief]]
    related: dict[str, dict[str, _Brief]]


class MalformedRequest(Exception):
    """The message names the field, and quotes nothing of the request."""


@dataclass(frozen=True)
class CompositeRequest:
    parent: Resource
    children: list[Secret]

    @classmethod
    def parse(cls, body: Any, api_version: str, kind: str) -> "CompositeRequest":
        request = _object(body, "the request")
        parent = Resource(_resource(request.get("parent"), "parent"))
        if (parent.api_version, parent.kind) != (api_version, kind) or not parent.namespace:
            raise MalformedRequest(f"parent must be a namespaced {api_version} {kind}")
        return cls(parent, _secrets(request, "children"))


@dataclass(frozen=True)
class ClusterItemRequest:
    parent: Resource
    children: list[Resource]
    namespaces: list[Resource]

    @classmethod
    def parse(cls, body: ClusterItemBody) -> "ClusterItemRequest":
        parent = Resource(dict(body["parent"]))
        if kinds.kind_of(parent.raw) is not kinds.CLUSTER_ITEM or parent.namespace:
            raise MalformedRequest(f"parent must be a {kinds.CLUSTER_ITEM.name}")
        children = body["children"].get(f"{kinds.ITEM.name}.{kinds.ITEM.api_version}", {})
        groups = children, body["related"].get("Namespace.v1", {})
        return cls(parent, *([Resource(dict(raw)) for raw in one.values()] for one in groups))


@dataclass(frozen=True)
class DecoratorRequest:
    controller: str
    parent: Resource
    attachments: list[Secret]
    related_secrets: list[Secret]
    related_namespaces: list[Resource]
    related_config_maps: list[ConfigMap] = field(default_factory=list)
    controller_metadata: Json = field(default_factory=dict)

    @classmethod
    def parse(cls, body: Any) -> "DecoratorRequest":
        request = _object(body, "the request")
        parent = Resource(_resource(request.get("object"), "object"))
        if parent.namespace and "resourceVersion" not in parent.metadata:
            raise MalformedRequest("object needs a resourceVersion")
        controller = Resource(_resource(request.get("controller"), "controller"))
        return cls(
            controller=controller.name,
            parent=parent,
            attachments=_secrets(request, "attachments"),
            related_secrets=_secrets(request, "related"),
            related_namespaces=list(map(Resource, _group(request, "related", "Namespace.v1"))),
            related_config_maps=list(map(ConfigMap, _group(request, "related", "ConfigMap.v1"))),
            controller_metadata=controller.metadata,
        )


def customized_parent(body: Any) -> Json:
    return _resource(_object(body, "the request").get("parent"), "parent")


def parent_version(body: Json) -> tuple[str, str]:
    """Return the UID and resourceVersion of the parent in a request that has been parsed."""
    metadata = section(body, "parent", "metadata") or section(body, "object", "metadata")
    return metadata["uid"], metadata.get("resourceVersion", "")


def workload(raw: Json) -> Workload:
    """Return a request's parent as a workload, once its pod template is known to be valid."""
    workload = Workload(raw)
    if not (workloads.kind_of(raw) and workload.namespace):
        raise MalformedRequest("the object must be a workload in a namespace")
    try:
        texts = [text for place in workload.annotation_places for text in place.values()]
        texts += section(workload.raw, "spec", "selector", "matchLabels").values()
        texts += workloads.secrets_read_by(workload.pod_spec)
        texts += workloads.read_by(workload.pod_spec, workloads.CONFIG_MAP)
        if all(isinstance(text, str) for text in texts):
            return workload
    except (AttributeError, TypeError):
        pass
    raise MalformedRequest("the workload needs a valid pod template")


def _secrets(request: Json, field: str) -> list[Secret]:
    return list(map(Secret, _group(request, field, "Secret.v1")))


def _group(request: Json, field: str, kind: str) -> list[Json]:
    group = _object(request.get(field), field).get(kind) or {}
    return [_resource(raw, f"each of {field}") for raw in _object(group, field).values()]


def _object(value: Any, where: str) -> Json:
    if not isinstance(value, dict):
        raise MalformedRequest(f"{where} must be a JSON object")
    return value


def _resource(value: Any, where: str) -> Json:
    raw = _object(value, where)
    try:
        metadata = msgspec.convert(raw, _TYPES.get(str(raw.get("kind")), _Object))["metadata"]
    except msgspec.ValidationError:  # Its text may quote a value.
        raise MalformedRequest(f"{where} must be a valid Kubernetes object") from None
    if metadata.get("finalizers") and "resourceVersion" not in metadata:
        raise MalformedRequest(f"{where} needs a resourceVersion")
    return raw
