"""Metacontroller's hook requests, version v2. A body is checked, and then used as it came."""

import re
from datetime import datetime
from typing import Annotated, Any, NotRequired, Required, TypedDict, TypeVar

import msgspec

from ophooks.base.formats import Json
from ophooks.kube import workloads
from ophooks.kube.objects import ConfigMap, OwnerReference, Resource, Secret, section
from ophooks.kube.workloads import Workload
from ophooks.resources import kinds

DATA_DROPPED = "ophooksDataDropped"  # Marks a related object that was read without its data.

R = TypeVar("R", bound=Resource)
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


class _BriefStatus(_Status, total=False):
    observedGeneration: int
    itemName: str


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


_Groups = TypedDict(
    "_Groups",
    {
        "Secret.v1": dict[str, _Secret] | None,
        "ConfigMap.v1": dict[str, _ConfigMap] | None,
        "Namespace.v1": dict[str, _Object] | None,
    },
    total=False,
)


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


def manifest_and_children(body: Any, kind: kinds.Kind) -> tuple[Resource, dict[str, Secret]]:
    """Return the parent of a CompositeController's request, and its Secrets by name."""
    _check(body, parent=_Object, children=_Groups)
    parent = Resource(body["parent"])
    if (parent.api_version, parent.kind) != (kind.api_version, kind.name) or not parent.namespace:
        raise MalformedRequest(f"parent must be a namespaced {kind.api_version} {kind.name}")
    if parent.finalizers and "resourceVersion" not in parent.metadata:
        raise MalformedRequest("parent needs a resourceVersion")
    return parent, {child.name: child for child in _group(Secret, body["children"])}


def manifest_and_related(body: Any, kind: kinds.Kind) -> tuple[Resource, dict[str, Secret]]:
    """Return the parent of such a request, and the related Secrets of its namespace by name."""
    parent, _ = manifest_and_children(body, kind)
    _check(body, related=_Groups)
    related = _group(Secret, body["related"])
    return parent, {each.name: each for each in related if each.namespace == parent.namespace}


class ClusterItemRequest:
    def __init__(self, body: ClusterItemBody) -> None:
        self.parent = Resource(dict(body["parent"]))
        if kinds.kind_of(self.parent.raw) is not kinds.CLUSTER_ITEM or self.parent.namespace:
            raise MalformedRequest(f"parent must be a {kinds.CLUSTER_ITEM.name}")
        self.children = _group(Resource, body["children"], kinds.ITEM.name, kinds.ITEM.api_version)
        self.namespaces = _group(Resource, body["related"], "Namespace")


class DecoratorRequest:
    def __init__(self, body: Any) -> None:
        # The object may be a workload, which has none of a Secret's own fields.
        _check(body, controller=_Object, object=_Secret, attachments=_Groups, related=_Groups)
        self.parent, self.controller = Resource(body["object"]), Resource(body["controller"])
        if self.parent.namespace and "resourceVersion" not in self.parent.metadata:
            raise MalformedRequest("object needs a resourceVersion")
        self.attachments = _group(Secret, body["attachments"])
        self.related_secrets = _group(Secret, body["related"])
        self.related_namespaces = _group(Resource, body["related"], "Namespace")
        self.related_config_maps = _group(ConfigMap, body["related"], "ConfigMap")


def plain_secret(body: Any) -> Secret:
    """Return the parent of a DecoratorController on Secrets."""
    secret = Secret(DecoratorRequest(body).parent.raw)
    if (secret.api_version, secret.kind) != ("v1", "Secret") or not secret.namespace:
        raise MalformedRequest("the object must be a Secret in a namespace")
    return secret


def customized_parent(body: Any) -> Json:
    _check(body, parent=_Object)
    return section(body, "parent")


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
        texts += workloads.read_by(workload.pod_spec)
        texts += workloads.read_by(workload.pod_spec, workloads.CONFIG_MAP)
        if all(isinstance(text, str) for text in texts):
            return workload
    except (AttributeError, TypeError):
        pass
    raise MalformedRequest("the workload needs a valid pod template")


def _group(view: type[R], groups: Json, kind: str = "Secret", version: str = "v1") -> list[R]:
    return list(map(view, section(groups, f"{kind}.{version}").values()))


def _check(body: Any, **shapes: type) -> None:
    for name, shape in shapes.items():
        try:
            msgspec.convert(body.get(name) if isinstance(body, dict) else None, shape)
        except msgspec.ValidationError as error:
            # Its text may quote a value. The path at its end has only the names of our own fields.
            path = re.search(r"`\$(\.[\w.\[\]]+)`$", str(error))
            raise MalformedRequest(f"{name}{path[1] if path else ''} is not valid") from None
