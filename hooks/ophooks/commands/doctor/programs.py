"""Find ophooks, Metacontroller and other operators, and read their settings and our controllers."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from ophooks import version
from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.commands.doctor.facts import Facts, dig
from ophooks.kube.objects import Resource, section

# The last names of other programs' images.
ESO = "external-secrets"
MITTWALD = "kubernetes-secret-generator"
RELOADER = "reloader"

# No other variable is read, since it could be a token.
_SETTINGS = (
    "ALLOW_EMPTY_VALUES",
    "AUTO_RESTART",
    "ENABLE_ANNOTATIONS",
    "MANAGE_CONNECT",
    "OP_CONNECT_HOST",
    "POLICY_FILE",
    "POLLING_INTERVAL",
    "WATCH_INTERVAL",
    "WATCH_NAMESPACE",
)


@dataclass(frozen=True, repr=False)
class Program:
    """One container of a Deployment or StatefulSet."""

    workload: Resource
    container: Json
    config_maps: Mapping[str, Json]  # Their data, by namespace and name.

    @property
    def repository(self) -> str:
        """The image's last name, which a mirror keeps."""
        return self._image.partition(":")[0]

    @property
    def tag(self) -> str:
        return self._image.partition(":")[2]

    @property
    def version(self) -> str:
        """The image's tag if that is a version, since an overlay may pin it. Else the label."""
        match = re.fullmatch(r"v?([0-9]+\.[0-9]+\.[0-9]+)", self.tag)
        return match[1] if match else str(self.workload.labels.get(version.LABEL, ""))

    @property
    def is_running(self) -> bool:
        wanted = section(self.workload.raw, "spec").get("replicas", 1)
        return bool(wanted or section(self.workload.raw, "status").get("replicas"))

    @property
    def is_ready(self) -> bool:
        return bool(section(self.workload.raw, "status").get("readyReplicas"))

    @property
    def memory_limit(self) -> str:
        return str(section(self.container, "resources", "limits").get("memory", ""))

    @property
    def uses_service_account(self) -> bool:
        return self.has_variable("OP_SERVICE_ACCOUNT_TOKEN", "OP_SERVICE_ACCOUNT_TOKEN_FILE")

    def has_variable(self, *names: str) -> bool:
        """Whether `env` names one of these. The value is not read."""
        return any(variable["name"] in names for variable in self.container.get("env") or [])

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
        for variable in reversed(self.container.get("env") or []):
            if variable["name"] == name:
                return self._value(variable)
        for source in reversed(self.container.get("envFrom") or []):
            if (reference := source.get("configMapRef")) and not source.get("prefix"):
                value = self._from_config_map(reference, name)
                if value != "":
                    return value
        return ""

    def seconds(self, name: str, default: int) -> int:
        text = (self.setting(name) or "").strip()
        return int(text) if text.isdecimal() else default

    def switch(self, name: str) -> bool | None:
        text = self.setting(name)
        return None if text is None else bool(metadata_keys.parse_switch(text.strip()))

    @property
    def namespaces(self) -> frozenset[str]:
        """The namespaces that it serves. Empty means all, or that they are not known."""
        names = (self.setting("WATCH_NAMESPACE") or "").split(",")
        return frozenset(filter(None, map(str.strip, names)))

    def serves(self, namespace: str) -> bool:
        return not self.namespaces or namespace in self.namespaces

    @property
    def _image(self) -> str:
        return str(self.container.get("image", "")).partition("@")[0].rpartition("/")[2]

    def _value(self, variable: Json) -> str | None:
        source = section(variable, "valueFrom")
        if reference := source.get("configMapKeyRef"):
            return self._from_config_map(reference, reference["key"])
        if section(source, "fieldRef").get("fieldPath") == "metadata.namespace":
            return self.workload.namespace
        return None if source else str(variable.get("value", ""))

    def _from_config_map(self, reference: Json, key: str) -> str | None:
        data = self.config_maps.get(f"{self.workload.namespace}/{reference.get('name')}")
        return None if data is None else str(data.get(key, ""))


def find(facts: Facts) -> list[Program]:
    """Return a Program for each container of a Deployment or StatefulSet."""
    data = {source.address: section(source.raw, "data") for source in facts.anywhere("ConfigMap")}
    return [
        Program(workload, container, data)
        for workload in facts.anywhere("Deployment", "StatefulSet")
        for container in section(workload.raw, "spec", "template", "spec").get("containers") or []
    ]


def is_service(program: Program) -> bool:
    return program.container.get("name") == "ophooks"


def is_metacontroller(program: Program) -> bool:
    return "metacontroller" in (program.repository, program.container.get("name"))


def serves_our_controllers(program: Program) -> bool | None:
    """Whether a Metacontroller does. None is a selector that does not name our label."""
    selector = (program.flag("target-label-selector") or "").replace(" ", "").replace("==", "=")
    if selector in ("", "app.kubernetes.io/part-of=ophooks"):
        return True
    return False if "app.kubernetes.io/part-of!=ophooks" in selector.split(",") else None


def is_operator(program: Program) -> bool:
    named = program.setting("OPERATOR_NAME") or ""
    return program.repository == "onepassword-operator" or named.startswith("onepassword")


def config_maps(facts: Facts) -> list[tuple[str, str]]:
    """Name the ConfigMaps that hold the settings of ophooks or of the official operator."""
    names = set()
    for program in find(facts):
        if program.workload.kind == "Deployment" and (is_service(program) or is_operator(program)):
            sources = program.container.get("envFrom") or []
            references = [section(source, "configMapRef") for source in sources]
            for variable in program.container.get("env") or []:
                if variable["name"] in _SETTINGS:
                    references.append(section(variable, "valueFrom", "configMapKeyRef"))
            namespace = program.workload.namespace
            names |= {(namespace, ref["name"]) for ref in references if "name" in ref}
    return sorted(names)


def serves_reloader(controller: Resource) -> bool:
    """Whether the component reloader has changed a controller's route."""
    webhook = dig(controller.raw, "spec", "hooks", "sync", "webhook")
    return str(webhook.get("url") or webhook.get("path")).endswith("/v1/reloader/sync")


def calls_in_plain_text(controller: Resource) -> bool:
    """Whether any hook is called without TLS, other than on loopback."""
    for hook in section(controller.raw, "spec", "hooks").values():
        webhook = dig(hook, "webhook")
        url = str(webhook.get("url") or f"{dig(webhook, 'service').get('protocol')}://")
        if not re.match(r"https://|http://(localhost|127\.0\.0\.1|\[::1\])[:/]", url):
            return True
    return False


def token_keys(controller: Resource) -> set[tuple[str, ...]]:
    """Return the namespace, Secret and key of each hook's token. What is not set is ""."""
    hooks = section(controller.raw, "spec", "hooks").values()
    references = (dig(hook, "webhook", "authorization", "secretRef") for hook in hooks)
    fields = ("namespace", "name", "key")
    return {tuple(str(reference.get(field, "")) for field in fields) for reference in references}


def parent_resources(controller: Resource) -> set[str]:
    """Return the kinds that a controller serves, named as their CRDs would be."""
    spec = section(controller.raw, "spec")
    rules = spec.get("resources") or [section(spec, "parentResource")]
    return {
        f"{rule.get('resource')}.{rule.get('apiVersion', '').rpartition('/')[0]}".rstrip(".")
        for rule in rules
    }
