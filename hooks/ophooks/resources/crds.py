"""Make the CustomResourceDefinitions from the JSON Schemas. `make generate` runs this module.

ClusterOnePasswordItem's schema is made here too. It repeats OnePasswordItem's as its template,
since editors and kubeconform need a file that stands alone.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.kube.objects import only
from ophooks.resources import kinds
from ophooks.resources.cluster_item_spec import ONE_SELECTION
from ophooks.resources.kinds import Kind
from ophooks.version import LABEL, VERSION

_CRD_FILES = {
    "metacontroller/crd.yaml": (kinds.ITEM,),
    "metacontroller/components/generators/crds.yaml": kinds.GENERATORS,
    "metacontroller/cluster-item-crd.yaml": (kinds.CLUSTER_ITEM,),
}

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
_OWN_COLUMNS = {
    kinds.ITEM: [("Version", "integer", ".status.itemVersion")],
    kinds.CLUSTER_ITEM: [
        ("Selected", "integer", ".status.selected"),
        ("Failed", "integer", ".status.failed"),
    ],
    **{kind: [("Generated", "date", ".status.generatedAt")] for kind in kinds.GENERATORS},
}
_SHORT_NAMES = {kinds.ITEM: "opi", kinds.CLUSTER_ITEM: "copi"}
_AGE_COLUMN = ("Age", "date", ".metadata.creationTimestamp")

_MAX_NAMESPACES = 2000
_MAX_ENTRIES = 200

_RULES = "x-kubernetes-validations"
# Only editors read these. For the API server, CEL rules say the same as `allOf`.
_NOT_FOR_A_CRD = ("$schema", "$comment", "title", "examples", "patternErrorMessage", "allOf")


def generated_files() -> Iterator[tuple[str, str]]:
    """Yield each file's path and text. The schema comes first, as a CRD is made from its file."""
    cluster_item = _cluster_item_schema(schema.load(schema.ITEM))
    name = schema.file_name(kinds.CLUSTER_ITEM.api_version, kinds.CLUSTER_ITEM.name)
    yield f"schemas/{name}", json.dumps(cluster_item, indent=2) + "\n"
    header = "# Made from schemas/ by `make generate`. Do not edit.\n"
    for path, of_kinds in _CRD_FILES.items():
        yield path, header + yaml.safe_dump_all(map(crd, of_kinds), sort_keys=False, width=100)


def crd(kind: Kind) -> Json:
    root = _structural(schema.load(schema.file_name(kind.api_version, kind.name)))
    # The API server describes and checks these itself.
    root["properties"] |= {
        "apiVersion": {"type": "string"},
        "kind": {"type": "string"},
        "metadata": {"type": "object"},
    }
    del root["required"]
    if _RULES in root:
        root[_RULES] = list(map(_unless_already_broken, root[_RULES]))
    group, _, version_name = kind.api_version.partition("/")
    columns = (*_CONDITION_COLUMNS, *_OWN_COLUMNS[kind], _AGE_COLUMN)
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
                result[_RULES] = _key_rules(value)
            case "pattern", _:
                # For a pattern, the API server's refusal only quotes the regular expression.
                message = f"It {node['patternErrorMessage']}"
                result[_RULES] = [{"rule": f"self.matches(r'{value}')", "message": message}]
            case "enum", [*choices, None]:
                # kubectl refuses a CRD with null in an enum, and without it a null is refused.
                message = f"Write {' or '.join(choices)}."
                result[_RULES] = [{"rule": f"self in {choices}", "message": message}]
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


def _cluster_item_schema(item: Json) -> Json:
    """Return ClusterOnePasswordItem's JSON Schema, given OnePasswordItem's."""
    top = item["properties"]
    about = "Keeps a OnePasswordItem in each selected namespace. Deleting it deletes them."
    properties = {
        "apiVersion": top["apiVersion"],
        "kind": {"type": "string", "enum": ["ClusterOnePasswordItem"]},
        "metadata": top["metadata"],
        "spec": _cluster_item_spec(item),
        "status": _cluster_item_status(top["status"]),
    }
    return {
        "$schema": item["$schema"],
        "$comment": "Made from OnePasswordItem's schema by `make generate`. Do not edit.",
        "title": "ClusterOnePasswordItem",
        **_object(about, properties, *item["required"], "spec"),
    }


def _cluster_item_spec(item: Json) -> Json:
    metadata = item["properties"]["metadata"]["properties"]
    labels = item["properties"]["spec"]["properties"]["secret"]["properties"]["labels"]
    namespaces = {
        "description": "The namespaces, by name.",
        "type": "array",
        "minItems": 1,
        "maxItems": _MAX_NAMESPACES,
        "items": metadata["namespace"] | {"type": "string", "minLength": 1},
    }
    properties = {
        "namespaces": namespaces,
        "namespaceSelector": _selector(labels),
        "template": _template(item, metadata, labels),
    }
    rule = "has(self.namespaces) != has(self.namespaceSelector)"
    return _object("The namespaces, and the item that each gets.", properties, "template") | {
        "allOf": [{"oneOf": [{"required": ["namespaces"]}, {"required": ["namespaceSelector"]}]}],
        _RULES: [{"rule": rule, "message": ONE_SELECTION}],
    }


def _selector(labels: Json) -> Json:
    key = only(labels["propertyNames"], ("maxLength", "pattern", "patternErrorMessage"))
    value = labels["additionalProperties"] | {"type": "string"}
    fields = {
        "key": {"type": "string", **key},
        "operator": {"type": "string", "enum": ["In", "NotIn", "Exists", "DoesNotExist"]},
        "values": {"type": ["array", "null"], "maxItems": _MAX_ENTRIES, "items": value},
    }
    properties = {
        "matchLabels": {
            "description": "Labels that a namespace must have.",
            "type": "object",
            "maxProperties": _MAX_ENTRIES,
            "propertyNames": key,
            "additionalProperties": value,
        },
        "matchExpressions": {
            "description": "Requirements that a namespace must meet.",
            "type": "array",
            "maxItems": 20,
            "items": _object("In and NotIn need values.", fields, "key", "operator"),
        },
    }
    # The API server would drop a misspelt field, and leave a selector that matches all namespaces.
    kept = {"x-kubernetes-preserve-unknown-fields": True}
    return _object("The namespaces, by label. The selector {} matches all.", properties) | kept


def _template(item: Json, metadata: Json, labels: Json) -> Json:
    bounds = {
        "maxProperties": _MAX_ENTRIES,
        "additionalProperties": {"type": ["string", "null"], "maxLength": 65536},
    }
    fields = {
        "name": metadata["name"] | {"description": "The default is this object's. It is fixed."},
        "labels": labels | {"description": "Labels for each item, and so for its Secret."},
        "annotations": metadata["annotations"] | bounds,
    }
    properties = {
        "metadata": _object("Each item's metadata.", fields) | {"type": ["object", "null"]},
        **only(item["properties"], ("type", "spec")),
    }
    about = "The OnePasswordItem that each namespace gets."
    return _object(about, properties, "spec") | only(item, ("allOf", _RULES))


def _cluster_item_status(of_item: Json) -> Json:
    def count(about: str) -> Json:
        return {"description": about, "type": "integer", "format": "int64"}

    failure = {name: {"type": "string"} for name in ("namespace", "reason", "message")}
    conditions = (
        "Ready, always first, is True while each namespace has a Ready item for this spec. Synced "
        "is True while all are Synced. Stalled is present when the manifest cannot work. "
        "NamespaceMissing is a warning."
    )
    properties = {
        "observedGeneration": of_item["properties"]["observedGeneration"],
        "conditions": of_item["properties"]["conditions"] | {"description": conditions},
        "itemName": {"description": "The name of the items.", "type": "string"},
        "selected": count("The number of selected namespaces."),
        "ready": count("The number of those that have a Ready item for this spec."),
        "failed": count("The number of those that have a problem."),
        "failures": {
            "description": "The first of the namespaces that have a problem.",
            "type": "array",
            "items": _object("A namespace, and its problem.", failure),
        },
    }
    return of_item | {"properties": properties}


def _object(description: str, properties: Json, *required: str) -> Json:
    return {
        "description": description,
        "type": "object",
        **({"required": list(required)} if required else {}),
        "additionalProperties": False,
        "properties": properties,
    }


if __name__ == "__main__":
    for file_name, content in generated_files():
        Path(file_name).write_text(content)
