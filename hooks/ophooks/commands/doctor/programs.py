"""Find ophooks, Metacontroller and the operators among the workloads, and read their settings."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from ophooks import version
from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.kube.objects import Resource, section
from ophooks.resources import reported_status

# No other variable is read, since it could be a token.
SETTINGS = (
    "ALLOW_EMPTY_VALUES",
    "AUTO_RESTART",
    "ENABLE_ANNOTATIONS",
    "MANAGE_CONNECT",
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
        found = re.fullmatch(r"v?([0-9]+\.[0-9]+\.[0-9]+)", self.tag)
        return found[1] if found else str(self.workload.labels.get(version.LABEL, ""))

    @property
    def is_running(self) -> bool:
        wanted = section(self.workload.raw, "spec").get("replicas", 1)
        return bool(wanted or section(self.workload.raw, "status").get("replicas"))

    @property
    def is_ready(self) -> bool:
        return bool(section(self.workload.raw, "status").get("readyReplicas"))

    @property
    def available_since(self) -> datetime | None:
        found = reported_status.read(self.workload).conditions.get("Available")
        since = found.since if found and found.status == "True" else None
        return datetime.fromisoformat(since) if since else None

    @property
    def memory_limit(self) -> str:
        return str(section(self.container, "resources", "limits").get("memory", ""))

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


def find(
    workloads: Iterable[Resource],
    matches: Callable[[Program], bool],
    config_maps: Iterable[Resource] = (),
) -> list[Program]:
    data = {one.address: section(one.raw, "data") for one in config_maps}
    every = (
        Program(workload, container, data)
        for workload in workloads
        for container in section(workload.raw, "spec", "template", "spec").get("containers") or []
    )
    return list(filter(matches, every))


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


def is_secret_generator(program: Program) -> bool:
    return program.repository == "kubernetes-secret-generator"


def is_reloader(program: Program) -> bool:
    return program.repository == "reloader"


def config_maps(deployments: Iterable[Resource]) -> list[tuple[str, str]]:
    """Name the ConfigMaps that hold the settings of ophooks or of the official operator."""
    names = set()
    for program in find(deployments, lambda one: is_service(one) or is_operator(one)):
        references = [
            *(section(source, "configMapRef") for source in program.container.get("envFrom") or []),
            *(
                section(variable, "valueFrom", "configMapKeyRef")
                for variable in program.container.get("env") or []
                if variable["name"] in SETTINGS
            ),
        ]
        names |= {(program.workload.namespace, one["name"]) for one in references if "name" in one}
    return sorted(names)
