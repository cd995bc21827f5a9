"""The policy that lets each namespace read what its stores let it."""

import re

from ophooks.base.formats import Json
from ophooks.commands.convert import stores
from ophooks.commands.convert.parts import Part
from ophooks.commands.diagnostics import Diagnostic

_NAME = r"(?:[-a-z0-9]|\\-)"
_ADD = "Add its namespaces to the policy."


def rule(manifest: Part, remarks: list[Diagnostic]) -> Json | None:
    """Return a store's rule. What a policy cannot say is left out, with a warning."""
    vaults = list(stores.read(manifest).vaults)
    conditions = manifest["spec"]["conditions"].entries()
    namespaces = [] if conditions else ["*"]
    if manifest["kind"].text() == "SecretStore":
        namespace, conditions = manifest["metadata"]["namespace"], []
        namespaces = [namespace.text()] if namespace else []
        if not namespace:
            remarks.append(namespace.warning(f"This store states no namespace. {_ADD}"))
    for condition in conditions:
        namespaces += [one.required() for one in condition["namespaces"].entries()]
        for part in condition["namespaceRegexes"].entries():
            if patterns := _patterns(part.text()):
                namespaces += patterns
            else:
                remarks.append(part.warning(f'A policy has only "*", not this expression. {_ADD}'))
        if (selector := condition["namespaceSelector"]).is_set:
            if (names := _selected(selector)) is None:
                remarks.append(selector.warning(f"A policy cannot select by labels. {_ADD}"))
            namespaces += names or []
    return {"namespaces": list(dict.fromkeys(namespaces)), "vaults": vaults} if namespaces else None


def _patterns(expression: str) -> list[str]:
    """Return the patterns that fit the same names as an unanchored expression, or none."""
    patterns = []
    grouped = re.fullmatch(r"([^()|]*)\((?:\?:)?([^()]*)\)([^()|]*)", expression)
    before, choices, after = grouped.groups() if grouped else ("", expression, "")
    if after.startswith("*"):
        return []
    for choice in choices.split("|"):
        found = re.fullmatch(rf"(\^?)((?:{_NAME}|\.\*)*)(\$?)", before + choice + after)
        if not found:
            return []
        inner = found[2].replace(".*", "*").replace("\\", "")
        patterns.append(re.sub(r"\*+", "*", "*" * (not found[1]) + inner + "*" * (not found[3])))
    return patterns if all(patterns) else []


def _selected(selector: Part) -> list[str] | None:
    """Return the namespaces of a selector that goes only by their names."""
    match selector.whole():
        case {"matchLabels": {"kubernetes.io/metadata.name": str(name), **more}, **rest}:
            return None if more or rest else [name]
        case {
            "matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(names)}
            ],
            **rest,
        }:
            return None if rest else list(map(str, names))
        case whole:
            return None if any(dict(whole).values()) else ["*"]
