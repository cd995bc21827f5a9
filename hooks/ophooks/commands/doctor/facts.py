"""What was read of a cluster and what could not be, and readers for Events, manifests and CRDs."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.problems import Problem
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, section
from ophooks.resources import kinds

CRD = "CustomResourceDefinition"
CONTROLLERS = ("CompositeController", "DecoratorController")
ITEM = kinds.ITEM.name
CLUSTER_ITEM = kinds.CLUSTER_ITEM.name
GENERATORS = tuple(kind.name for kind in kinds.GENERATORS)
PARENTS = (ITEM, *GENERATORS)
WORKLOADS = tuple(kind.name for kind in workloads.KINDS)
# A gap in the facts is named by a kind, or by one of these.
HOOK_TOKEN = "hook token"
VERSION = "version"
SIZES = "sizes"
# The values of an Event's source.component.
FROM_OPHOOKS = "ophooks"
FROM_METACONTROLLER = "metacontroller"
KUBECTL_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

API_VERSIONS = {
    CRD: "apiextensions.k8s.io/v1",
    **dict.fromkeys(CONTROLLERS, "metacontroller.k8s.io/v1alpha1"),
    **{kind.name: kind.api_version for kind in kinds.ALL},
    **{kind.name: kind.api_version for kind in workloads.KINDS},
    **dict.fromkeys(("ConfigMap", "Event", "Namespace", "Secret"), "v1"),
}
CUSTOM_KINDS = (*CONTROLLERS, *PARENTS, CLUSTER_ITEM, "Rollout")


def resource_name(kind: str) -> str:
    """Return a kind's name in RBAC, which is also that of its CRD."""
    group = API_VERSIONS[kind].rpartition("/")[0]
    return f"{kind.lower()}s.{group}".rstrip(".")


def everywhere(kind: str) -> str:
    """Name the gap that is left where a kind could not be read in all namespaces."""
    return f"{kind} everywhere"


ALL_DEPLOYMENTS = everywhere("Deployment")
ALL_PROGRAMS = (ALL_DEPLOYMENTS, everywhere("StatefulSet"))


@dataclass(frozen=True)
class Probe:
    """The answer to one request for the vaults, made with the OP_* variables."""

    through: str = ""
    vaults: int = 0
    problem: Problem | None = None
    bad_setting: str = ""  # Why the request could not be made.
    unhealthy: tuple[str, ...] = ()  # The parts of Connect that its /health does not show as good.


@dataclass(frozen=True)
class Preview:
    """What a manifest from a file would do to its Secret. Of the data it has only keys' names."""

    subject: str  # The Secret, or the file and line where that is not known.
    address: str = ""
    kind: str = ""  # The manifest's.
    is_owner: bool = True
    handover: Json | None = None  # The patch that takes the Secret from External Secrets.
    unknown: str = ""  # Why the keys could not be compared.
    problem: str = ""  # Why the manifest would not work.
    is_new: bool = False
    changed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    stale: tuple[str, ...] = ()  # External Secrets writes these, and the manifest does not.


@dataclass(frozen=True)
class Facts:
    now: datetime
    namespace: str = ""  # Empty means all.
    objects: Mapping[str, Sequence[Resource]] = field(default_factory=dict)  # By kind.
    # The only Secrets with their data, by namespace and name. None is one that does not exist.
    hook_tokens: Mapping[str, Secret | None] = field(default_factory=dict)
    gaps: Mapping[str, str] = field(default_factory=dict)  # Why each subject was not read.
    probe: Probe | None = None
    version: str = ""  # Of Kubernetes.
    sizes: Mapping[str, int] = field(default_factory=dict)  # Bytes of JSON, by kind.
    previews: Sequence[Preview] | None = None  # None if no manifests were given.

    def knows(self, *subjects: str) -> bool:
        """Whether these were read in full, so that an absent object does not exist."""
        return self.gaps.keys().isdisjoint(subjects)

    def anywhere(self, *kinds: str) -> list[Resource]:
        return [resource for kind in kinds for resource in self.objects.get(kind, ())]

    def in_scope(self, *kinds: str) -> list[Resource]:
        """Return the objects of these kinds, or with --namespace only those that are in it."""
        resources = self.anywhere(*kinds)
        return [resource for resource in resources if self.namespace in ("", resource.namespace)]


class ClusterEvent(Resource):
    """An Event that was read from the cluster."""

    @property
    def source(self) -> str:
        return str(section(self.raw, "source").get("component", ""))

    @property
    def reason(self) -> str:
        return str(self.raw.get("reason", ""))

    @property
    def message(self) -> str:
        """The text. Show only ours, since Metacontroller's can quote a refused Secret."""
        return str(self.raw.get("message", ""))

    @property
    def summary(self) -> str:
        return f"{self.reason}: {self.message}"

    @property
    def is_warning(self) -> bool:
        return self.raw.get("type") == "Warning"

    @property
    def subject(self) -> Resource:
        involved = section(self.raw, "involvedObject")
        return Resource({"kind": involved.get("kind", ""), "metadata": {"name": "", **involved}})

    @property
    def subject_uid(self) -> str:
        return str(section(self.raw, "involvedObject").get("uid", ""))

    @property
    def related_name(self) -> str | None:
        """The Secret that it concerns. Events of earlier releases name none."""
        return section(self.raw, "related").get("name")

    @property
    def time(self) -> datetime:
        written = self.raw.get("lastTimestamp") or self.metadata["creationTimestamp"]
        return datetime.fromisoformat(written)

    @property
    def order(self) -> tuple[datetime, int, str]:
        """A sort key: the time, which has whole seconds, and then the resourceVersion."""
        version = str(self.metadata.get("resourceVersion", ""))
        return self.time, len(version), version


def dig(value: Any, *names: str) -> Json:
    """Return a nested object of a document that no schema has checked, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def last_applied(resource: Resource) -> Json:
    """Return an object's manifest, which kubectl and Argo CD note unless they apply server-side."""
    try:
        return dig(json.loads(resource.annotations.get(KUBECTL_LAST_APPLIED, "")))
    except (ValueError, RecursionError):
        return {}


def crd_fields(crd: Json) -> set[str]:
    """Return the dotted name of every field in the schema of a CRD's stored version."""
    versions = section(crd, "spec").get("versions") or []
    stored: Json = next((version for version in versions if version.get("storage")), {})
    return _fields(section(stored, "schema", "openAPIV3Schema"))


def _fields(schema: Json) -> set[str]:
    names = _fields(schema["items"]) if "items" in schema else set()
    for name, child in section(schema, "properties").items():
        names |= {name, *(f"{name}.{inner}" for inner in _fields(child))}
    return names
