"""Find where a manifest refers to a Secret, or to a key of one."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from ophooks.commands.inputs.trees import Node

# Anything else is a placeholder, such as $(KEY).
_KEY = re.compile(r"[A-Za-z0-9._-]{1,253}")


class Use(NamedTuple):
    secret: str
    key: str  # Or "", where the whole Secret is used.
    line: int
    is_optional: bool


def of(manifest: Node) -> Iterator[Use]:
    """Yield the uses in any kind that spells them as a pod, ServiceAccount or Ingress does."""
    if manifest.at("spec").children.keys() & {"targetNamespace", "destination"}:
        return  # Flux and Argo CD apply what it holds in another namespace.
    for name, child in manifest.children.items():
        if name not in ("metadata", "status"):
            yield from _within(str(name), child)


def _within(name: str, node: Node) -> Iterator[Use]:
    if name == "secretKeyRef":
        yield from _uses(node, "name", [node])
    for key, child in node.children.items():
        match name:
            case "volumes" | "sources":
                source = child.at("secret")
                field = "secretName" if name == "volumes" else "name"
                yield from _uses(source, field, list(source.at("items").children.values()))
            case "envFrom":
                yield from _uses(child.at("secretRef"), "name", [])
            case "imagePullSecrets":
                yield from _uses(child, "name", [])
            case "tls":
                yield from _uses(child, "secretName", [])
        if child.children:
            yield from _within(str(key), child)


def _uses(source: Node, field: str, entries: list[Node]) -> Iterator[Use]:
    if not (secret := source.text(field)) or source.text("namespace"):
        return
    is_optional = source.at("optional").value is True
    yield Use(secret, "", source.at(field).line, is_optional)
    for entry in entries:
        if _KEY.fullmatch(key := entry.text("key")):
            yield Use(secret, key, entry.at("key").line, is_optional)
