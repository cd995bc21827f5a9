"""What was read of a cluster and what could not be, and readers for Events, statuses and CRDs."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import Problem
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, plural, section
from ophooks.resources import kinds
from ophooks.resources.requests import Condition, reported_status

CRD = "CustomResourceDefinition"
CONTROLLERS = ("CompositeController", "DecoratorController")
ITEM = kinds.ITEM.name
CLUSTER_ITEM = kinds.CLUSTER_ITEM.name
PUSH = kinds.PUSH.name
GENERATORS = tuple(kind.name for kind in kinds.GENERATORS)
PARENTS = (ITEM, *GENERATORS)
WORKLOADS = tuple(kind.name for kind in workloads.KINDS)
ASKING = (*PARENTS, *WORKLOADS, "Secret")
# A gap in the facts is named by a kind, or by one of these.
HOOK_TOKEN = "hook token"
VERSION = "version"
SIZES = "sizes"

API_VERSIONS = {
    CRD: "apiextensions.k8s.io/v1",
    **dict.fromkeys(CONTROLLERS, "metacontroller.k8s.io/v1alpha1"),
    **{kind.name: kind.api_version for kind in (*kinds.ALL, kinds.PUSH)},
    **{kind.name: kind.api_version for kind in workloads.KINDS},
    **dict.fromkeys(("ConfigMap", "Event", "Namespace", "Secret"), "v1"),
}
CUSTOM_KINDS = (*CONTROLLERS, *PARENTS, CLUSTER_ITEM, PUSH, "Rollout")


def resource_name(kind: str) -> str:
    """Return a kind's name in RBAC, which is also that of its CRD."""
    group = API_VERSIONS[kind].rpartition("/")[0]
    return f"{plural(kind)}.{group}".rstrip(".")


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


@dataclass
class Facts:
    now: datetime
    namespace: str = ""  # Empty means all.
    objects: dict[str, list[Resource]] = field(default_factory=dict)  # By kind.
    # The only Secrets with their data, by namespace and name. None is one that does not exist.
    hook_tokens: dict[str, Secret | None] = field(default_factory=dict)
    gaps: dict[str, str] = field(default_factory=dict)  # Why each subject was not read.
    probe: Probe | None = None
    version: str = ""  # Of Kubernetes.
    sizes: Counter[str] = field(default_factory=Counter)  # Bytes of JSON, by kind.
    previews: list[Preview] | None = None  # None if no manifests were given.

    def knows(self, *subjects: str) -> bool:
        """Whether these were read in full, so that an absent object does not exist."""
        return self.gaps.keys().isdisjoint(subjects)

    def why_not(self, *subjects: str) -> list[str]:
        """Return why any of these was not read in full."""
        return list(dict.fromkeys(self.gaps[name] for name in subjects if name in self.gaps))

    def is_needed(self, subject: str) -> bool:
        """Whether a gap matters. A role from before a kind will do while nothing shows its use."""
        if subject == PUSH:
            return any(
                metadata_keys.ALLOW_PUSH in each.annotations for each in self.in_scope("Secret")
            )
        owners = (owner.get("kind") for item in self.in_scope(ITEM) for owner in item.owners)
        return subject != CLUSTER_ITEM or CLUSTER_ITEM in owners

    def anywhere(self, *kinds: str) -> list[Resource]:
        return [resource for kind in kinds for resource in self.objects.get(kind, ())]

    def in_scope(self, *kinds: str) -> list[Resource]:
        """Return the objects of these kinds, or with --namespace only those that are in it."""
        resources = self.anywhere(*kinds)
        return [resource for resource in resources if self.namespace in ("", resource.namespace)]

    def crd(self, kind: str) -> Resource | None:
        return next((crd for crd in self.anywhere(CRD) if crd.name == resource_name(kind)), None)

    def lacks_crd(self, kind: str) -> bool:
        return self.knows(CRD) and self.crd(kind) is None


class ClusterEvent:
    """An Event that was read from the cluster."""

    def __init__(self, event: Resource) -> None:
        raw, involved = event.raw, section(event.raw, "involvedObject")
        self.source = str(section(raw, "source").get("component", ""))
        self.is_warning = raw.get("type") == "Warning"
        self.reason = str(raw.get("reason", ""))
        # Show only our messages, since Metacontroller's can quote a refused Secret.
        self.message = str(raw.get("message", ""))
        self.summary = f"{self.reason}: {self.message}"
        metadata = {"name": "", "uid": "", **involved}
        self.subject = Resource({"kind": involved.get("kind", ""), "metadata": metadata})
        # The Secret that it concerns. Events of earlier releases name none.
        self.related_name: str | None = section(raw, "related").get("name")
        self.count = int(raw.get("count") or 1)
        written = raw.get("lastTimestamp") or event.metadata["creationTimestamp"]
        self.time = datetime.fromisoformat(written)
        # Times have whole seconds, so the resourceVersion orders the Events of one second.
        version = str(event.metadata.get("resourceVersion", ""))
        self.order = (self.time, len(version), version)


def condition(parent: Resource, name: str) -> Condition:
    """Return one condition of a status, or a blank one if it is absent."""
    return reported_status(parent).conditions.get(name) or Condition(name)


def has_our_status(parent: Resource) -> bool:
    return "Synced" in reported_status(parent).conditions


def is_answered(parent: Resource) -> bool:
    """Whether a hook has written a status for the present spec."""
    observed = reported_status(parent).observed_generation
    return has_our_status(parent) and observed == parent.generation


def is_synced(parent: Resource) -> bool:
    return is_answered(parent) and condition(parent, "Synced").status == "True"


def dig(value: Any, *names: str) -> Json:
    """Return a nested object of a document that no schema has checked, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def last_applied(resource: Resource) -> Json:
    """Return an object's manifest, which kubectl and Argo CD note unless they apply server-side."""
    return formats.load(resource.annotations.get(metadata_keys.KUBECTL_LAST_APPLIED, ""))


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
