"""Make a kind's CustomResourceDefinition from its JSON Schema.

`make generate` writes these to metacontroller/, and `doctor` compares them with the cluster's.
"""

import re

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.resources import kinds
from ophooks.resources.kinds import Kind
from ophooks.version import LABEL, VERSION

# Deleting the CRD deletes every item, and so every Secret.
_NEVER_PRUNE = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kapp.k14s.io/delete-strategy": "orphan",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}

_CONDITION_COLUMNS = (
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    ("Synced", "string", '.status.conditions[?(@.type=="Synced")].status'),
    ("Reason", "string", '.status.conditions[?(@.type=="Synced")].reason'),
)
# kubectl shows a date as an age, which a time in the future does not have.
_EXPIRES_COLUMN = ("Expires", "string", ".status.expiresAt")
_GENERATOR_COLUMNS = [("Generated", "date", ".status.generatedAt"), _EXPIRES_COLUMN]
_OWN_COLUMNS = {
    kinds.ITEM: [("Version", "integer", ".status.itemVersion"), _EXPIRES_COLUMN],
    kinds.CLUSTER_ITEM: [
        ("Selected", "integer", ".status.selected"),
        ("Failed", "integer", ".status.failed"),
    ],
    kinds.PUSH: [("Secret", "string", ".spec.secretName")],
}
_SHORT_NAMES = {kinds.ITEM: "opi", kinds.CLUSTER_ITEM: "copi"}
_AGE_COLUMN = ("Age", "date", ".metadata.creationTimestamp")

RULES = "x-kubernetes-validations"
# Only editors read these. For the API server, CEL rules say the same as `allOf`.
_NOT_FOR_A_CRD = ("$schema", "$comment", "title", "examples", "patternErrorMessage", "allOf")


def crd(kind: Kind) -> Json:
    root = _structural(schema.load(schema.file_name(kind.api_version, kind.name)))
    # The API server describes and checks these itself.
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    del root["required"]
    if RULES in root:
        root[RULES] = list(map(_unless_already_broken, root[RULES]))
    group, _, version_name = kind.api_version.partition("/")
    columns = (*_CONDITION_COLUMNS, *_OWN_COLUMNS.get(kind, _GENERATOR_COLUMNS), _AGE_COLUMN)
    version = {
        "name": version_name,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": of_type, "jsonPath": path} for name, of_type, path in columns
        ],
        "schema": {"openAPIV3Schema": root},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{kind.plural}.{group}",
            "labels": {LABEL: VERSION},
            "annotations": dict(_NEVER_PRUNE),
        },
        "spec": {
            "group": group,
            "scope": "Cluster" if kind is kinds.CLUSTER_ITEM else "Namespaced",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
                **({"shortNames": [_SHORT_NAMES[kind]]} if kind in _SHORT_NAMES else {}),
            },
            "versions": [version],
        },
    }


def _structural(node: Json) -> Json:
    """Keep what a CRD allows. The API server drops unknown fields by itself."""
    result: Json = {}
    for keyword, value in node.items():
        match keyword, value:
            case "additionalProperties", False:
                pass
            case "type", [kind, "null"]:
                result[keyword] = kind
            case "properties", _:
                result[keyword] = {name: _field(name, child) for name, child in value.items()}
            case "items" | "additionalProperties", _:
                result[keyword] = _structural(value)
            case "propertyNames", _:
                result[RULES] = _key_rules(value)
            case "pattern", _:
                # For a pattern, the API server's refusal only quotes the regular expression.
                message = f"It {node['patternErrorMessage']}"
                result[RULES] = [{"rule": f"self.matches(r'{value}')", "message": message}]
            case "enum", [*choices, None]:
                # kubectl refuses a CRD with null in an enum, and without it a null is refused.
                message = f"Write {' or '.join(choices)}."
                result[RULES] = [{"rule": f"self in {choices}", "message": message}]
            case _ if keyword not in _NOT_FOR_A_CRD:
                result[keyword] = value
    return result


def _field(name: str, node: Json) -> Json:
    """Return a field's schema, nullable if it may be null, as a chart's `annotations:` often is.

    Server-side apply refuses a null otherwise. OpenAPI v2 hides what is below a nullable field, so
    `spec` and `status` are not.
    """
    takes_null = node.get("type", [])[-1:] == ["null"] and name not in ("spec", "status")
    return _structural(node) | ({"nullable": True} if takes_null else {})


def _key_rules(names: Json) -> list[Json]:
    test = f"size(key) <= {names['maxLength']} && key.matches(r'{names['pattern']}')"
    rules = [(test, names["patternErrorMessage"])]
    if refused := names.get("not"):
        rules.append((f"!key.matches(r'{refused['pattern']}')", refused["description"]))
    return [{"rule": f"self.all(key, {test})", "message": f"A key {why}"} for test, why in rules]


def _unless_already_broken(rule: Json) -> Json:
    """Return a root rule that also passes if the stored object already broke it.

    The API server does that only for unchanged fields, which the root never is. An object made
    under a looser CRD must still take a status, and lose its finalizer.
    """
    before = re.sub(r"\bself\b", "oldSelf.value()", rule["rule"])
    either = f"({rule['rule']}) || (oldSelf.hasValue() && !({before}))"
    return rule | {"rule": either, "optionalOldSelf": True}
