"""What the API server stores and the hooks accept, but hardly as it was meant."""

import re
from collections.abc import Iterator

from ophooks.base.metadata_keys import REFRESH
from ophooks.base.problems import quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.resources.generators import Generator
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.templates import references

_MAPS_OF_TEXT = (
    ("data",),
    ("templates",),
    ("vars",),
    ("secret", "labels"),
    ("secret", "annotations"),
)
_PLACEHOLDER_NAME = re.compile(r"\{\{\s*+([^\s{}|]++)")


def null_entries(spec: Node) -> Iterator[Diagnostic]:
    for where in _MAPS_OF_TEXT:
        for key, entry in spec.at(*where).children.items():
            if isinstance(key, str) and entry.value is None:
                yield _warning(
                    entry,
                    f"{quoted(key)} has no value, so kubectl drops it, and server-side apply "
                    'refuses it. Write "" for an empty one, and quote text that starts with "#".',
                )


def refresh_in_template(metadata: Node) -> Iterator[Diagnostic]:
    if entry := metadata.at("annotations").children.get(REFRESH):
        message = f"{REFRESH} is not read in a template, where each new value replaces the pods."
        yield _warning(entry, f"{message} Put it in the workload's own annotations.")


def of_request(manifest: Node, request: SecretRequest) -> Iterator[Diagnostic]:
    if isinstance(request.source, GeneratedSource):
        yield from _of_generator(manifest.at("spec"), request.source.generator)
    if request.target.mode is Mode.MERGE and manifest.at("immutable").value is True:
        message = "An immutable Secret cannot be filled. Remove immutable."
        yield _warning(manifest.at("immutable"), message)


def _of_generator(spec: Node, generator: Generator) -> Iterator[Diagnostic]:
    keys = generator.keys
    for key, entry in spec.at("data").children.items():
        if key in generator.shadowed:
            yield _warning(entry, f"{quoted(key)} is generated, so this value is not used.")
        elif entry.value and _is_template(entry.value, keys):
            message = f"spec.data is plain text. To have {quoted(key)} filled in, move it to "
            yield _warning(entry, f"{message}spec.templates.")
    lines: dict[str, int] = {}
    for entry in spec.at("fields").children.values():
        name = entry.at("fieldName")
        if name.value in lines:
            message = f"{quoted(name.value)} replaces the same field of line {lines[name.value]}."
            yield _warning(name, f"{message} Remove one.")
        lines[name.value] = name.line


def _is_template(text: str, keys: set[str]) -> bool:
    """Whether the text uses a reference or a key. Other braces may be for the Secret's reader."""
    names = _PLACEHOLDER_NAME.findall(text)
    return any(map(references.is_full, (text, *names))) or not keys.isdisjoint(names)


def _warning(node: Node, message: str) -> Diagnostic:
    return Diagnostic(node.line, message, Level.WARNING)
