"""Write the JSON Schemas of ClusterOnePasswordItem and OnePasswordPush, and all the CRDs.

Those schemas repeat parts of OnePasswordItem's, since editors and kubeconform need a file that
stands alone. `make generate` runs this, and a test fails when its output is not what is
committed.
"""

import json
from collections.abc import Iterator
from pathlib import Path

import yaml

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.kube.objects import only
from ophooks.onepassword.items import MAX_WRITTEN_FIELDS
from ophooks.resources import crds, kinds
from ophooks.resources.cluster_item_spec import ONE_SELECTION

ROOT = Path(__file__).parents[1]

_CRD_FILES = {
    "metacontroller/crd.yaml": (kinds.ITEM,),
    "metacontroller/components/generators/crds.yaml": kinds.GENERATORS,
    "metacontroller/cluster-item-crd.yaml": (kinds.CLUSTER_ITEM,),
    "metacontroller/push-crd.yaml": (kinds.PUSH,),
}

_MAX_NAMESPACES = 2000
_MAX_ENTRIES = 200


def generated_files() -> Iterator[tuple[str, str]]:
    """Yield each file's path and text. Schemas come first, as a CRD is made from its file."""
    item = schema.load(schema.ITEM)
    for kind, make in (kinds.CLUSTER_ITEM, _cluster_item_schema), (kinds.PUSH, _push_schema):
        name = schema.file_name(kind.api_version, kind.name)
        yield f"schemas/{name}", json.dumps(make(item), indent=2) + "\n"
    header = "# Made from schemas/ by `make generate`. Do not edit.\n"
    for path, of_kinds in _CRD_FILES.items():
        text = yaml.safe_dump_all(map(crds.crd, of_kinds), sort_keys=False, width=100)
        yield path, header + text


def _schema(item: Json, kind: kinds.Kind, about: str, **parts: Json) -> Json:
    """Return a kind's JSON Schema, given OnePasswordItem's and the parts that differ."""
    properties = {
        "apiVersion": item["properties"]["apiVersion"],
        "kind": {"type": "string", "enum": [kind.name]},
        "metadata": item["properties"]["metadata"],
        **parts,
    }
    return {
        "$schema": item["$schema"],
        "$comment": "Made from OnePasswordItem's schema by `make generate`. Do not edit.",
        "title": kind.name,
        **_object(about, properties, *item["required"], "spec"),
    }


def _push_schema(item: Json) -> Json:
    top = item["properties"]
    about = "Copies a Secret of the same namespace to an item in 1Password. Deleting it keeps both."
    conditions = (
        "Ready, always first, is True once the item has had the values for this spec, also during "
        "an outage. Synced is True while it has the Secret's current values. Stalled is present "
        "when the manifest cannot work. DuplicateTitle and ItemNotWritable are warnings."
    )
    status = only(top["status"]["properties"], ["observedGeneration"]) | {
        "itemVersion": {
            "description": "The version of the item that last had the Secret's values.",
            "type": "integer",
            "format": "int64",
        },
        "conditions": top["status"]["properties"]["conditions"] | {"description": conditions},
    }
    return _schema(
        item,
        kinds.PUSH,
        about,
        metadata=top["metadata"] | {"description": "The namespace is that of the Secret."},
        spec=_push_spec(top["spec"]["properties"]),
        status=top["status"] | {"properties": status},
    )


def _push_spec(of_item: Json) -> Json:
    name = r"\.?[-_a-zA-Z0-9][-._a-zA-Z0-9]*"
    properties = {
        "secretName": of_item["secret"]["properties"]["name"]
        | {
            "description": 'The Secret. It needs the annotation ophooks/allow-push: "true", or a '
            "rule of the policy that names it in pushSecrets.",
            "type": "string",
            "minLength": 1,
        },
        "itemPath": of_item["from"]["items"]["properties"]["itemPath"]
        | {
            "description": "The item, as vaults/VAULT/items/ITEM. A missing one is created. The "
            "vault . is the namespace's defaultVault."
        },
        "keys": {
            "description": "The keys to copy, each as KEY or KEY=FIELD. The default is all keys.",
            "type": ["array", "null"],
            "examples": [["tls.crt", "tls.key=private-key"]],
            "minItems": 1,
            "maxItems": MAX_WRITTEN_FIELDS,
            "items": {
                "type": "string",
                "maxLength": 507,
                "pattern": f"^{name}(={name})?$",
                "patternErrorMessage": 'is not KEY or KEY=FIELD. Use Latin letters, digits, "-", '
                '"_" and "." in both names.',
            },
        },
        "encode": {
            "description": "Base64 stores each value in base64, for readers that decode it.",
            "type": ["string", "null"],
            "enum": ["Base64", None],
        },
    }
    return _object("The Secret, and where its keys go.", properties, "secretName", "itemPath")


def _cluster_item_schema(item: Json) -> Json:
    about = "Keeps a OnePasswordItem in each selected namespace. Deleting it deletes them."
    status = _cluster_item_status(item["properties"]["status"])
    return _schema(item, kinds.CLUSTER_ITEM, about, spec=_cluster_item_spec(item), status=status)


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
        crds.RULES: [{"rule": rule, "message": ONE_SELECTION}],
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
    return _object(about, properties, "spec") | only(item, ("allOf", crds.RULES))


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
        (ROOT / file_name).write_text(content)
