"""Check our annotations and Reloader's in the Helm values of a HelmRelease or an Application.

The chart decides which object gets each map, so only spelling and values can be checked.
"""

from collections.abc import Iterator
from dataclasses import replace

from ophooks.base.metadata_keys import ITEM_PATH, PUSH_TO
from ophooks.base.problems import Problem
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate import annotations
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import ItemPath
from ophooks.restart import reloader


def entries(manifest: Node) -> Iterator[tuple[str, str, Node]]:
    """Yield each annotation that concerns us, as the name of its map, its key and its entry."""
    for values in _values(manifest):
        yield from _entries_in("", values)


def check(manifest: Node) -> Iterator[Diagnostic]:
    for map_name, key, entry in entries(manifest):
        if not (reloader.is_meant_for_it(key) or annotations.is_known(key)):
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
    group, kind = manifest.text("apiVersion").partition("/")[0], manifest.text("kind")
    if (group, kind) == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        yield manifest.at("spec", "values")
    elif group == "argoproj.io" and kind in ("Application", "ApplicationSet"):
        spec = manifest.at("spec", *(("template", "spec") if kind == "ApplicationSet" else ()))
        for source in (spec.at("source"), *spec.at("sources").children.values()):
            yield source.at("helm", "valuesObject")
            yield from _parsed(source.at("helm", "values"))


def _parsed(text: Node) -> list[Node]:
    """Parse values that are given as text. Only in a block are its lines those of the file."""
    try:
        roots = Document(text.text(), text.line + 1).nodes(Builder())
    except DiagnosticError:
        return []  # An ApplicationSet's are a template.
    return roots if text.is_block else [_on_line(root, text.line) for root in roots]


def _on_line(node: Node, line: int) -> Node:
    children = {key: _on_line(child, line) for key, child in node.children.items()}
    return replace(node, line=line, children=children)


def _entries_in(name: str, node: Node) -> Iterator[tuple[str, str, Node]]:
    is_annotations = name.lower().endswith("annotations") and isinstance(node.value, dict)
    for key, child in node.children.items():
        # Helm takes null as an order to remove the chart's default.
        if is_annotations and child.value is not None and annotations.concerns_us(key):
            yield name, key, child
        yield from _entries_in(str(key), child)
