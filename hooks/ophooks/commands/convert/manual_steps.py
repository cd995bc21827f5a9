"""What the user must add by hand: the annotations that replace a PushSecret, and the policy.

The policy lets each namespace read what its stores let it read.
"""

import re
from dataclasses import dataclass

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import printable, quoted
from ophooks.commands.convert.eso_objects import Part
from ophooks.commands.convert.inventory import Inventory, read_store
from ophooks.commands.convert.output import Layout, as_yaml
from ophooks.commands.inputs.variables import Variables
from ophooks.onepassword.items import ItemPath

_IN_BASE64 = re.compile(r'\{\{-?\s*(?:index \. "[^"]+"|\.\w+)\s*\|\s*b64enc\s*-?\}\}')
_KEY = re.compile(r"[A-Za-z0-9._-]+")
_NAME = r"(?:[-a-z0-9]|\\-)"
_ADD = "Add its namespaces to the policy."


@dataclass(frozen=True)
class PushSecret:
    place: str  # FILE:LINE
    namespace: str
    secret: str
    path: ItemPath
    keys: str


def read_push_secret(manifest: Part, inventory: Inventory, file: str) -> PushSecret:
    namespace = manifest["metadata"]["namespace"].text()
    spec = manifest["spec"].only(
        *("secretStoreRefs", "selector", "data", "dataTo", "template"),
        *("refreshInterval", "updatePolicy", "deletionPolicy"),
    )
    references = spec["secretStoreRefs"].entries()
    if len(references) != 1 or references[0]["labelSelector"].is_set:
        raise spec["secretStoreRefs"].refused("must name one store: a Secret goes to one item.")
    store = inventory.store(references[0], namespace)
    spec["selector"]["generatorRef"].refuse_if_set("needs a StringSecret with spec.store instead.")
    spec["selector"]["secret"]["selector"].refuse_if_set("has no equivalent. Annotate each Secret.")
    spec["dataTo"].refuse_if_set("has no equivalent. List the keys in data.")
    spec["updatePolicy"].choice("Replace")
    spec["deletionPolicy"].choice("None")

    titles, fields = set(), []
    for entry in spec["data"].entries():
        entry.only("match", "metadata", "conversionStrategy")["conversionStrategy"].choice("None")
        entry["metadata"].refuse_if_set("has no equivalent: ophooks sets no tags or field types.")
        match = entry["match"].only("secretKey", "remoteRef")
        remote = match["remoteRef"].only("remoteKey", "property")
        key, label = match["secretKey"].required(), remote["property"].text() or "password"
        if not _KEY.fullmatch(label):
            raise remote["property"].refused("must be a label that is also a valid key.")
        titles.add(remote["remoteKey"].required())
        fields.append(key if key == label else f"{key}={label}")
    if len(titles) != 1:
        raise spec["data"].refused("must name one item: a Secret goes to one.")
    path = inventory.item_path(store, titles.pop(), spec["data"].entries()[0]["match"]["remoteRef"])
    secret, keys = spec["selector"]["secret"]["name"].required(), ", ".join(fields)

    texts = spec["template"]["data"].texts().values()
    if texts and all(_IN_BASE64.fullmatch(text.strip()) for text in texts):
        raise spec["template"].refused(
            "stores base64, and ophooks stores the values as they are. Choose a new item, and give "
            f"the Secret {quoted(secret)} the annotations {metadata_keys.PUSH_TO}: "
            f"vaults/{path.vault}/items/NEW and {metadata_keys.PUSH_KEYS}: {quoted(keys)}. "
            "Read that item with no decoding."
        )
    if texts or spec["template"]["templateFrom"]:
        raise spec["template"].refused("has no equivalent: a key is pushed as it is.")
    return PushSecret(f"{file}:{manifest.line}", namespace, secret, path, keys)


def policy_rule(manifest: Part) -> Json | None:
    """Return a store's rule. What a policy cannot say is left out, with a warning."""
    vaults = list(read_store(manifest).vaults)
    conditions = manifest["spec"]["conditions"].entries()
    namespaces = [] if conditions else ["*"]
    if manifest["kind"].text() == "SecretStore":
        namespace, conditions = manifest["metadata"]["namespace"], []
        namespaces = [namespace.text()] if namespace else []
        if not namespace:
            namespace.warn(f"This store states no namespace. {_ADD}")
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


def policy_yaml(rules: list[Json], pushes: list[PushSecret], variables: Variables) -> str:
    """Return the policy of the stores and PushSecrets, or "" if the stores give no rule."""
    if not rules:
        return ""
    writes = [
        {"namespaces": [push.namespace], "vaults": [push.path.vault], "write": True}
        for push in pushes
        if push.namespace
    ]
    distinct = list({repr(rule): rule for rule in (*rules, *writes)}.values())
    return as_yaml({"rules": distinct}, Layout(), variables.restore)


def as_comments(pushes: list[PushSecret], policy: str, variables: Variables) -> str:
    """Return the annotations to add and the policy, as comments, which kubectl passes over."""
    lines = []
    for push in pushes:
        secret = variables.restore("/".join(filter(None, [push.namespace, push.secret])))
        rule = "" if push.namespace else ", and a policy rule with write: true"
        annotations = {metadata_keys.PUSH_TO: str(push.path), metadata_keys.PUSH_KEYS: push.keys}
        text = as_yaml(annotations, Layout(), variables.restore)
        lines += [
            f"In place of the PushSecret at {push.place}, give the Secret {secret} these "
            "annotations.",
            f"They need ALLOW_WRITES=true, the tag ophooks:write on an existing item{rule}.",
            *(f"  {line}" for line in text.splitlines()),
        ]
    if policy:
        lines.append("The stores amount to this policy:")
        lines += [f"  {line}" for line in policy.splitlines()]
    return "".join(f"# {printable(line)}\n" for line in lines)
