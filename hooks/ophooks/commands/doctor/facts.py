"""The kinds that `doctor` reads, and views of Events, statuses, Secrets' metadata and programs."""

import re
from collections.abc import Mapping
from functools import cached_property
from pathlib import PurePosixPath
from typing import Any

from ophooks import version
from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import FILLED, ITEM_PATH, ITEM_VERSION, RECORD
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import Resource, Secret, plural, section
from ophooks.resources import kinds
from ophooks.resources.requests import Condition, reported_status
from ophooks.restart import times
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
# The last names of other programs' images.
ESO, MITTWALD, RELOADER = "external-secrets", "kubernetes-secret-generator", "reloader"


class ClusterEvent:
    def __init__(self, event: Resource) -> None:
        raw, involved = event.raw, section(event.raw, "involvedObject")
        self.subject = Resource({"kind": involved.get("kind", ""), "metadata": involved})
        self.source = str(section(raw, "source").get("component", ""))
        self.is_warning = raw.get("type") == "Warning"
        self.reason = str(raw.get("reason", ""))
        # Show only our messages, since Metacontroller's can quote a refused Secret.
        self.message = str(raw.get("message", ""))
        # The Secret that it concerns. Events of earlier releases name none.
        self.related_name: str | None = section(raw, "related").get("name")
        self.count = int(raw.get("count") or 1)
        self.time = times.parse(raw.get("lastTimestamp") or event.metadata["creationTimestamp"])
        # Times have whole seconds, so the resourceVersion orders the Events of one second.
        self.order = (self.time, event.version)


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


class Program(workloads.Workload):
    """A Deployment or StatefulSet, and one of its containers."""

    def __init__(self, raw: Json, container: Json, config_maps: Mapping[str, Json]) -> None:
        super().__init__(raw)
        self.container, self._config_maps = container, config_maps  # Their data, by address.
        # A mirror keeps the last name of an image.
        last_part = str(container.get("image", "")).partition("@")[0].rpartition("/")[2]
        self.image, _, self.tag = last_part.partition(":")
        # The tag counts before the label, since an overlay may pin it.
        match = re.fullmatch(r"v?([0-9]+\.[0-9]+\.[0-9]+)", self.tag)
        self.release = match[1] if match else self.labels.get(version.LABEL, "")
        status = section(raw, "status")
        self.is_running = bool(section(raw, "spec").get("replicas", 1) or status.get("replicas"))
        self.is_ready = bool(status.get("readyReplicas"))
        self.memory_limit = str(section(container, "resources", "limits").get("memory", ""))
        self.variables = {variable["name"]: variable for variable in container.get("env") or []}
        is_token = (name.startswith("OP_SERVICE_ACCOUNT_TOKEN") for name in self.variables)
        self.uses_service_account = any(is_token)
        is_named = (self.setting("OPERATOR_NAME") or "").startswith("onepassword")
        self.is_operator = is_named or self.image == "onepassword-operator"
        is_engine = "metacontroller" in (self.image, container.get("name"))
        self.may_be_our_engine = is_engine and self.serves_our_controllers() is not False

    @property
    def lacks_own_token(self) -> bool:
        """Whether it has no 1Password token but the teams'. No value is read to tell."""
        may_have = any("secretRef" in source for source in self.container.get("envFrom") or [])
        names = ("OP_CONNECT_TOKEN", "OP_CONNECT_TOKEN_FILE", "OP_SERVICE_ACCOUNT_TOKEN_FILE")
        has_token = any(name in self.variables or self.setting(name) != "" for name in names)
        return not (may_have or has_token or self.uses_service_account)

    def volume(self, variable: str, kind: str) -> tuple[Json, str]:
        """Return the `secret` or `configMap` volume that a variable's path is in, and the key."""
        path = PurePosixPath(self.setting(variable) or "")
        volumes = {each["name"]: each for each in self.pod_spec.get("volumes") or []}
        for mount in self.container.get("volumeMounts") or []:
            source = dig(volumes, mount["name"], kind)
            if source and "items" not in source and path.is_relative_to(mount["mountPath"]):
                return source, mount.get("subPath") or str(path.relative_to(mount["mountPath"]))
        return {}, ""

    def flag(self, name: str) -> str | None:
        """Read a flag as Go does: one dash or two, and the last one wins."""
        words = [*(self.container.get("command") or []), *(self.container.get("args") or [])]
        value = None
        for word, following in zip(words, [*words[1:], "-"], strict=False):
            key, equals, given = word.partition("=")
            if key in (f"-{name}", f"--{name}"):
                value = given if equals else "true" if following.startswith("-") else following
        return value

    def setting(self, name: str) -> str | None:
        """Return "" for a variable that is unset, and None for one that could not be read."""
        if (variable := self.variables.get(name)) is None:
            sources = reversed(self.container.get("envFrom") or [])
            maps = (source.get("configMapRef") for source in sources if not source.get("prefix"))
            values = (self._from_config_map(reference, name) for reference in filter(None, maps))
            return next((value for value in values if value != ""), "")
        source = section(variable, "valueFrom")
        if reference := source.get("configMapKeyRef"):
            return self._from_config_map(reference, reference["key"])
        if section(source, "fieldRef").get("fieldPath") == "metadata.namespace":
            return self.namespace
        return None if source else str(variable.get("value", ""))

    def switch(self, name: str) -> bool | None:
        text = self.setting(name)
        return None if text is None else bool(metadata_keys.parse_switch(text.strip()))

    @cached_property
    def namespaces(self) -> frozenset[str]:
        """The namespaces that it serves. Empty means all, or that they are not known."""
        names = (self.setting("WATCH_NAMESPACE") or "").split(",")
        return frozenset(filter(None, map(str.strip, names)))

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    def serves_our_controllers(self) -> bool | None:
        """Whether a Metacontroller does. None is a selector that does not name our label."""
        selector = (self.flag("target-label-selector") or "").replace(" ", "").replace("==", "=")
        if selector in ("", "app.kubernetes.io/part-of=ophooks"):
            return True
        return False if "app.kubernetes.io/part-of!=ophooks" in selector.split(",") else None

    def _from_config_map(self, reference: Json, key: str) -> str | None:
        data = self._config_maps.get(f"{self.namespace}/{reference.get('name')}")
        return None if data is None else str(data.get(key, ""))


class Controller(Resource):
    """A CompositeController or DecoratorController of ours."""

    def __init__(self, raw: Json) -> None:
        super().__init__(raw)
        spec = section(raw, "spec")
        self.webhooks = [dig(hook, "webhook") for hook in section(spec, "hooks").values()]
        self.token_refs = [dig(hook, "authorization", "secretRef") for hook in self.webhooks]
        routes = (str(hook.get("url") or hook.get("path")) for hook in self.webhooks)
        self.serves_reloader = any(route.endswith("/v1/reloader/sync") for route in routes)
        rules = spec.get("resources") or [section(spec, "parentResource")]
        served = {(rule.get("apiVersion"), rule.get("resource")) for rule in rules}
        self.kinds = [kind for kind, api in API_VERSIONS.items() if (api, plural(kind)) in served]
