"""The kinds that `doctor` reads, and readers for Events, statuses, CRDs and Secrets' metadata."""

from datetime import datetime
from typing import Any

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import FILLED, ITEM_PATH, ITEM_VERSION, RECORD
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, plural, section
from ophooks.resources import kinds
from ophooks.resources.requests import Condition, reported_status
from ophooks.secrets import records

CRD = "CustomResourceDefinition"
CONTROLLERS = ("CompositeController", "DecoratorController")
ITEM, CLUSTER_ITEM, PUSH = kinds.ITEM.name, kinds.CLUSTER_ITEM.name, kinds.PUSH.name
GENERATORS = tuple(kind.name for kind in kinds.GENERATORS)
PARENTS = (ITEM, *GENERATORS)
WORKLOADS = tuple(kind.name for kind in workloads.KINDS)
ASKING = (*PARENTS, *WORKLOADS, "Secret")
CUSTOM_KINDS = (*CONTROLLERS, *PARENTS, CLUSTER_ITEM, PUSH, "Rollout")
API_VERSIONS = {
    CRD: "apiextensions.k8s.io/v1",
    **dict.fromkeys(CONTROLLERS, "metacontroller.k8s.io/v1alpha1"),
    **{kind.name: kind.api_version for kind in (*kinds.ALL, kinds.PUSH)},
    **{kind.name: kind.api_version for kind in workloads.KINDS},
    **dict.fromkeys(("ConfigMap", "Event", "Namespace", "Secret"), "v1"),
}

# What could not be read is called a gap. It is named by its kind, or by one of these.
HOOK_TOKEN, VERSION, SIZES = "hook token", "version", "sizes"
POLICY, TEAM_TOKENS = "policy", "team tokens"
# The install can be in any namespace, so these kinds are read in all of them.
EVERYWHERE = {kind: f"{kind} everywhere" for kind in ("Deployment", "StatefulSet", "Event")}
ALL_DEPLOYMENTS = EVERYWHERE["Deployment"]
ALL_PROGRAMS = (ALL_DEPLOYMENTS, EVERYWHERE["StatefulSet"])


class ClusterEvent:
    def __init__(self, event: Resource) -> None:
        raw, involved = event.raw, section(event.raw, "involvedObject")
        self.source = str(section(raw, "source").get("component", ""))
        self.is_warning = raw.get("type") == "Warning"
        self.reason = str(raw.get("reason", ""))
        # Show only our messages, since Metacontroller's can quote a refused Secret.
        self.message = str(raw.get("message", ""))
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


def resource_name(kind: str) -> str:
    """Return a kind's name in RBAC, which is also that of its CRD."""
    return f"{plural(kind)}.{API_VERSIONS[kind].rpartition('/')[0]}".rstrip(".")


def full_name(resource: Resource) -> str:
    return f"{resource.kind} {resource.address.lstrip('/')}"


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


def is_by_operator(secret: Secret) -> bool:
    is_ours = RECORD in secret.annotations or FILLED in secret.annotations
    return not is_ours and all(map(secret.annotations.get, (ITEM_PATH, ITEM_VERSION)))


def holds_items(secret: Secret) -> bool:
    record = records.read(secret)
    return bool(record and record.items)


def key_names(secret: Secret) -> set[str]:
    """Return a Secret's keys as its records and managedFields show them. No data was read."""
    recorded = (record.keys for record in records.read_all(secret) if not record.is_paused)
    entries = managed_fields.entries(secret)
    written = (managed_fields.owned_names(entries, (group,)) for group in ("data", "stringData"))
    return {key for keys in (*recorded, *written) for key in keys}


def dig(value: Any, *names: str) -> Json:
    """Return a nested object of a document that no schema has checked, or an empty one."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def last_applied(resource: Resource) -> Json:
    """Return an object's manifest, which kubectl and Argo CD note unless they apply server-side."""
    return formats.load(resource.annotations.get(metadata_keys.KUBECTL_LAST_APPLIED, ""))
