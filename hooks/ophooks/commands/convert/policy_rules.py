"""Make the policy that lets each namespace read what ESO's stores let it read."""

import re
from collections.abc import Callable

from ophooks.base.formats import Json
from ophooks.commands.convert.eso_objects import Part
from ophooks.commands.convert.output import Layout, as_yaml
from ophooks.commands.diagnostics import Diagnostic, Level, log_line

_NAME = r"(?:[-a-z0-9]|\\-)"
_ADD = "Add its namespaces to the policy."
_DENIED = "ophooks denies every vault that its policy does not allow."


def store_rule(manifest: Part, vaults: list[str], own_namespaces: list[str]) -> Json | None:
    """Return a store's rule. What a policy cannot say is left out, with a warning."""
    conditions = manifest["spec"]["conditions"].entries()
    namespaces = [] if conditions else ["*"]
    if manifest["kind"].text() == "SecretStore":
        namespaces, conditions = own_namespaces, []
        if not namespaces:
            manifest["metadata"].warn(f"This store states no namespace. {_ADD}")
    elif not conditions:
        message = "This store has no conditions, so its rule lets every namespace read its vaults."
        manifest.warnings.append(Diagnostic(manifest.line, message, Level.NOTE))
    for condition in conditions:
        namespaces += [name.required() for name in condition["namespaces"].entries()]
        for part in condition["namespaceRegexes"].entries():
            if patterns := _patterns(part.text()):
                namespaces += patterns
            else:
                part.warn(f'A policy has only "*", not this expression. {_ADD}')
        if (selector := condition["namespaceSelector"]).is_set:
            if (names := _selected(selector)) is None:
                selector.warn(f"A policy cannot select by labels. {_ADD}")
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
        match = re.fullmatch(rf"(\^?)((?:{_NAME}|\.\*)*)(\$?)", before + choice + after)
        if not match:
            return []
        inner = match[2].replace(".*", "*").replace("\\", "")
        patterns.append(re.sub(r"\*+", "*", "*" * (not match[1]) + inner + "*" * (not match[3])))
    return patterns if all(patterns) else []


def _selected(selector: Part) -> list[str] | None:
    """Return the namespaces of a selector that goes only by their names."""
    # A part of the wrong shape is refused. If it is empty, it would seem to select all namespaces.
    selector["matchLabels"].texts()
    for expression in selector["matchExpressions"].entries():
        for value in expression["values"].entries():
            value.text()
    match selector.whole():
        case {"matchLabels": {"kubernetes.io/metadata.name": str(name), **more}, **rest}:
            return None if more or rest else [name]
        case {
            "matchExpressions": [
                {"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(names)}
            ],
            **rest,
        }:
            return None if rest else names
        case whole:
            return None if any(whole.values()) else ["*"]


def as_policy(rules: list[Json], restore: Callable[[str], str]) -> str:
    """Return the policy's YAML, or "" if there is no rule."""
    distinct = list({repr(rule): rule for rule in rules}.values())
    return as_yaml({"rules": distinct}, Layout(), restore) if rules else ""


def as_comments(policy: str) -> str:
    """Return the policy as comments, which kubectl passes over."""
    lines = ["The stores amount to this policy:", *(f"  {line}" for line in policy.splitlines())]
    return "".join(f"{log_line(f'# {line}')}\n" for line in lines) if policy else ""


def advice(policy: str, place: str) -> str:
    """Say how to keep ESO's limits on namespaces. `place` is where the policy went."""
    if policy:
        variables = " Write the value of each ${VARIABLE} in it, unless Flux applies it."
        variables = variables if "${" in policy else ""
        return f"{_DENIED} To keep the stores' limits, install the policy {place}.{variables}"
    return f'{_DENIED} No store here gives a rule, so see "ophooks doctor --output policy".'
