"""Check our annotations and Reloader's in the Helm values of a HelmRelease or an Application.

The chart decides which object gets each map, so only spelling and values can be checked.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ophooks.base.metadata_keys import ITEM_PATH, MITTWALD, PUSH_TO
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, problem_of
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate import annotations
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath
from ophooks.resources import mittwald_annotations
from ophooks.restart import reloader

_Entries = Iterator[tuple[str, str, Node]]  # The name of an annotation's map, its key and its node.
_DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment"}


def check(manifest: Node) -> Iterator[Diagnostic]:
    for map_name, key, entry in entries(manifest):
        is_read, text = key in annotations.ANNOTATIONS or annotations.is_known(key), entry.text()
        is_final = "{{" not in text and not has_variable(text)  # For both the chart and Flux.
        if key.startswith(MITTWALD) and not is_read:
            notes = mittwald_annotations.misspelt(
                Resource({"metadata": {"annotations": {key: ""}}})
            )
            yield from (entry.warning(note.message) for note in notes.values())
        elif not (is_read or reloader.is_meant_for_it(key)):
            yield annotations.misspelt(key, entry)
        elif not isinstance(entry.value, str):
            message = f"{key} must be text, unless the chart quotes it. Put it in quotes."
            yield entry.warning(message)
        elif reloader.is_meant_for_it(key):
            is_source = key in reloader.ON_SOURCES and map_name != "podAnnotations"
            typed = manifest.typed if is_source else _DEPLOYMENT
            faults = annotations.reloader_faults(
                typed, manifest.name, key, text if is_final else ""
            )
            yield from map(entry.warning, faults)
        elif is_final:
            is_path = key == PUSH_TO or (key.startswith(ITEM_PATH) and text)
            parse = ItemPath.parse if is_path else annotations.row_of(key).parse
            if problem := problem_of(parse, text):
                yield entry.error(problem.message)


def entries(manifest: Node) -> _Entries:
    """Yield each annotation that concerns us."""
    for stated in _values(manifest):
        if not isinstance(stated.value, str):
            yield from _entries_in("", stated, set())
            continue
        with suppress(DiagnosticError):  # An ApplicationSet's values are a template.
            for values in Document(stated.value, stated.line + 1).nodes(Builder()):
                for name, key, entry in _entries_in("", values, set()):
                    # Only in a block are the lines of a text those of the file.
                    yield name, key, entry if stated.is_block else replace(entry, line=stated.line)


def _values(manifest: Node) -> Iterator[Node]:
    group, kind = manifest.text("apiVersion").partition("/")[0], manifest.kind
    if (group, kind) == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        yield manifest.at("spec", "values")
    elif group == "argoproj.io" and kind in ("Application", "ApplicationSet"):
        spec = manifest.at("spec", *(("template", "spec") if kind == "ApplicationSet" else ()))
        for source in (spec.at("source"), *spec.entries("sources")):
            yield from (source.at("helm", name) for name in ("valuesObject", "values"))


def _entries_in(name: str, node: Node, seen: set[tuple[str, int]]) -> _Entries:
    """Search the values. `seen` has the maps and lists so far, which aliases may repeat."""
    if (name, id(node.children)) in seen:
        return
    seen.add((name, id(node.children)))
    is_annotations = name.lower().endswith("annotations") and isinstance(node.value, dict)
    for key, child in node.children.items():
        # Helm takes null as an order to remove the chart's default.
        if is_annotations and child.value is not None and annotations.concerns_us(key):
            yield name, key, child
        yield from _entries_in(str(key), child, seen)
