"""Make the CustomResourceDefinition from its JSON Schema. `make generate` prints it."""

from typing import Any

import yaml

from ophooks.core import schema
from ophooks.core.objects import Json

# Deleting the CRD deletes every item, and so every Secret.
_NEVER_PRUNE = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kapp.k14s.io/delete-strategy": "orphan",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}

_COLUMNS = (
    ("Ready", "string", '.status.conditions[?(@.type=="Ready")].status'),
    ("Synced", "string", '.status.conditions[?(@.type=="Synced")].status'),
    ("Reason", "string", '.status.conditions[?(@.type=="Synced")].reason'),
    ("Version", "integer", ".status.itemVersion"),
    ("Age", "date", ".metadata.creationTimestamp"),
)


def item_crd() -> Json:
    root = _structural(schema.load(schema.ITEM))
    # The API server describes and checks these itself.
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    del root["required"]
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [
            {"name": name, "type": kind, "jsonPath": path} for name, kind, path in _COLUMNS
        ],
        "schema": {"openAPIV3Schema": root},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "onepassworditems.onepassword.com", "annotations": _NEVER_PRUNE},
        "spec": {
            "group": "onepassword.com",
            "scope": "Namespaced",
            "names": {
                "kind": "OnePasswordItem",
                "listKind": "OnePasswordItemList",
                "plural": "onepassworditems",
                "singular": "onepassworditem",
                "shortNames": ["opi"],
            },
            "versions": [version],
        },
    }


def as_yaml() -> str:
    header = "# Made from schemas/ by `make generate`. Do not edit.\n"
    return header + yaml.safe_dump(item_crd(), sort_keys=False, width=100)


def _structural(node: Json) -> Json:
    """Keep what a CRD allows. The API server drops nulls and unknown fields by itself."""
    result: dict[str, Any] = {}
    for keyword, value in node.items():
        match keyword, value:
            case ("$schema" | "title" | "examples", _) | ("additionalProperties", False):
                pass
            case "type", [kind, "null"]:
                result[keyword] = kind
            case "properties", _:
                result[keyword] = {name: _structural(child) for name, child in value.items()}
            case "items" | "additionalProperties", _:
                result[keyword] = _structural(value)
            case _:
                result[keyword] = value
    return result
