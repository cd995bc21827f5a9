"""Check mittwald's annotations on a plain Secret, and stand samples in for their values."""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.commands.authoring import samples
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.kube.objects import Secret, encoded
from ophooks.resources import mittwald_annotations
from ophooks.resources.requests import SecretRequest


def request_of(secret: Secret) -> SecretRequest | None:
    """Return a Secret's request, if it has one. Its parent has a sample for each missing value."""
    if not metadata_keys.asks_to_generate(secret.annotations):
        return None
    request = mittwald_annotations.parse(secret)
    own = {key: value for key, value in secret.data.items() if value}
    data = encoded(secret.data | samples.for_annotations(secret) | own)
    return replace(request, parent=Secret(secret.raw | {"data": data}, request.target.writer))


def remarks(manifest: Node, secret: Secret) -> Iterator[Diagnostic]:
    """Yield what the hook would warn of. Call it once the annotations are known to parse."""
    entries = manifest.at("metadata", "annotations")
    for key, note in mittwald_annotations.misspelt(secret).items():
        yield Diagnostic(entries.at(key).line, note.message, Level.WARNING)
    if not metadata_keys.asks_to_generate(secret.annotations):
        return
    source = mittwald_annotations.source_of(secret)
    try:
        mittwald_annotations.keys_to_renew(source)
    except Problem as problem:
        yield Diagnostic(manifest.at(*problem.where).line, problem.message, Level.WARNING)
    for part in ("data", "stringData"):
        for key, entry in manifest.at(part).children.items():
            if key in source.generator.keys and not entry.value:
                message = mittwald_annotations.placeholder_warning(key).message
                yield Diagnostic(entry.line, message, Level.WARNING)
