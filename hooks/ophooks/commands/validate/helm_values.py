"""Check our annotations and Reloader's in the Helm values of a HelmRelease or an Application.

The chart decides which object gets each map, so only spelling and values can be checked.
"""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base.metadata_keys import ITEM_PATH, MITTWALD, PUSH_TO
from ophooks.base.problems import Problem
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate import annotations
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import ItemPath
from ophooks.resources import mittwald_annotations
from ophooks.restart import reloader


def entries(manifest: Node) -> Iterator[tuple[str, str, Node]]:
    """Yield each annotation that concerns us, as the name of its map, its key and its entry."""
    for stated in _values(manifest):
        is_text = isinstance(stated.value, str)
        for values in _parsed(stated) if is_text else [stated]:
            for name, key, entry in _entries_in("", values, set()):
                # Only in a block are the lines of a text those of the file.
                line = stated.line if is_text and not stated.is_block else entry.line
                yield name, key, replace(entry, line=line)


def check(manifest: Node) -> Iterator[Diagnostic]:
    for map_name, key, entry in entries(manifest):
        is_read = key in annotations.ANNOTATIONS or annotations.is_known(key)
        if key.startswith(MITTWALD) and not is_read:
            holder = Resource({"metadata": {"annotations": {key: ""}}})
            notes = mittwald_annotations.misspelt(holder).values()
            yield from (entry.warning(note.message) for note in notes)
        elif not (is_read or reloader.is_meant_for_it(key)):
            yield annotations.misspelt(key, entry)
        elif not isinstance(entry.value, str):
            yield entry.warning(
                f"{key} must be text, unless the chart quotes it. Put it in quotes."
            )
        elif reloader.is_meant_for_it(key):
            text = entry.value if _is_final(entry.value) else ""
            metadata = {"name": manifest.name, "annotations": {key: text}}
            raw = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}
            problems = reloader.problems(Workload(raw))
            if key in reloader.ON_SOURCES and map_name != "podAnnotations":
                problems = reloader.source_problems(Resource(raw | manifest.typed))
            yield from (entry.warning(problem.message) for problem in problems)
        elif _is_final(entry.value) and (problem := _value_problem(key, entry)):
            yield entry.error(problem.message)


def _is_final(text: str) -> bool:
    """Whether neither the chart nor Flux may replace a part of the text."""
    return "{{" not in text and not has_variable(text)


def _value_problem(key: str, entry: Node) -> Problem | None:
    try:
        if key == PUSH_TO or (key.startswith(ITEM_PATH) and entry.value):
            ItemPath.parse(entry.value)
    except Problem as problem:
        return problem
    return annotations.value_problem(key, entry)


def _values(manifest: Node) -> Iterator[Node]:
    group, kind = manifest.text("apiVersion").partition("/")[0], manifest.kind
    if (group, kind) == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        yield manifest.at("spec", "values")
    elif group == "argoproj.io" and kind in ("Application", "ApplicationSet"):
        spec = manifest.at("spec", *(("template", "spec") if kind == "ApplicationSet" else ()))
        for source in (spec.at("source"), *spec.entries("sources")):
            yield from (source.at("helm", name) for name in ("valuesObject", "values"))


def _parsed(text: Node) -> list[Node]:
    try:
        return Document(text.value, text.line + 1).nodes(Builder())
    except DiagnosticError:
        return []  # An ApplicationSet's values are a template.


def _entries_in(
    name: str, node: Node, seen: set[tuple[str, int]]
) -> Iterator[tuple[str, str, Node]]:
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
