"""Read the settings of ophooks, Metacontroller and other operators, and of our controllers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

from ophooks import version
from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.commands.doctor.facts import dig, resource_name
from ophooks.kube.objects import Resource, section
from ophooks.kube.workloads import Workload

# The last names of other programs' images.
ESO, MITTWALD, RELOADER = "external-secrets", "kubernetes-secret-generator", "reloader"


@dataclass(frozen=True, repr=False)
class Program(Resource):
    """A Deployment or StatefulSet, and one of its containers."""

    container: Json
    config_maps: Mapping[str, Json]  # Their data, by namespace and name.

    @cached_property
    def image(self) -> tuple[str, str]:
        """The image's last name, which a mirror keeps, and its tag."""
        last_part = str(self.container.get("image", "")).partition("@")[0].rpartition("/")[2]
        return last_part.partition(":")[::2]

    @property
    def release(self) -> str:
        """The image's tag if that is a version, since an overlay may pin it. Else the label."""
        match = re.fullmatch(r"v?([0-9]+\.[0-9]+\.[0-9]+)", self.image[1])
        return match[1] if match else str(self.labels.get(version.LABEL, ""))

    @property
    def is_running(self) -> bool:
        wanted = section(self.raw, "spec").get("replicas", 1)
        return bool(wanted or section(self.raw, "status").get("replicas"))

    @property
    def is_ready(self) -> bool:
        return bool(section(self.raw, "status").get("readyReplicas"))

    @property
    def is_operator(self) -> bool:
        named = self.setting("OPERATOR_NAME") or ""
        return self.image[0] == "onepassword-operator" or named.startswith("onepassword")

    @property
    def memory_limit(self) -> str:
        return str(section(self.container, "resources", "limits").get("memory", ""))

    @cached_property
    def variables(self) -> dict[str, Json]:
        return {variable["name"]: variable for variable in self.container.get("env") or []}

    @property
    def uses_service_account(self) -> bool:
        return any(name.startswith("OP_SERVICE_ACCOUNT_TOKEN") for name in self.variables)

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
        volumes = {each["name"]: each for each in Workload(self.raw).pod_spec.get("volumes") or []}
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

    def seconds(self, name: str, default: int) -> int:
        text = (self.setting(name) or "").strip()
        return int(text) if text.isdecimal() else default

    def switch(self, name: str) -> bool | None:
        text = self.setting(name)
        return None if text is None else bool(metadata_keys.parse_switch(text.strip()))

    def setting_sources(self) -> set[str]:
        """Name the ConfigMaps that hold its settings. One that holds a token is left out."""
        references = [dig(source, "configMapRef") for source in self.container.get("envFrom") or []]
        others = (variable for name, variable in self.variables.items() if "TOKEN" not in name)
        references += [dig(variable, "valueFrom", "configMapKeyRef") for variable in others]
        return {reference["name"] for reference in references if "name" in reference}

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
        data = self.config_maps.get(f"{self.namespace}/{reference.get('name')}")
        return None if data is None else str(data.get(key, ""))


class Controller(Resource):
    """A CompositeController or DecoratorController of ours."""

    @property
    def serves_reloader(self) -> bool:
        """Whether the component reloader has changed its route."""
        webhook = dig(self.raw, "spec", "hooks", "sync", "webhook")
        return str(webhook.get("url") or webhook.get("path")).endswith("/v1/reloader/sync")

    def serves(self, kind: str) -> bool:
        spec = section(self.raw, "spec")
        rules = spec.get("resources") or [section(spec, "parentResource")]
        return resource_name(kind) in (
            f"{rule.get('resource')}.{rule.get('apiVersion', '').rpartition('/')[0]}".rstrip(".")
            for rule in rules
        )

    def webhooks(self) -> list[Json]:
        return [dig(hook, "webhook") for hook in section(self.raw, "spec", "hooks").values()]

    def token_keys(self) -> Iterator[tuple[str, ...]]:
        """Yield the namespace, Secret and key of each hook's token. What is not set is ""."""
        for reference in (dig(hook, "authorization", "secretRef") for hook in self.webhooks()):
            yield tuple(str(reference.get(field, "")) for field in ("namespace", "name", "key"))
