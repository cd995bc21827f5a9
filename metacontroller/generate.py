"""Write the JSON Schemas of ClusterOnePasswordItem and OnePasswordPush, and all the CRDs.

Those schemas repeat parts of OnePasswordItem's, since editors and kubeconform need a file that
stands alone. `make generate` runs this, and a test fails when its output is not what is
committed.
"""

import json
import re
from collections.abc import Iterator
from pathlib import Path

import yaml

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.kube.objects import only
from ophooks.onepassword.items import MAX_WRITTEN_FIELDS
from ophooks.resources import kinds
from ophooks.resources.cluster_item_spec import ONE_SELECTION
from ophooks.version import LABEL, VERSION

ROOT = Path(__file__).parents[1]

_CRD_FILES = {
    "metacontroller/crd.yaml": (kinds.ITEM,),
    "metacontroller/components/generators/crds.yaml": kinds.GENERATORS,
    "metacontroller/cluster-item-crd.yaml": (kinds.CLUSTER_ITEM,),
    "metacontroller/push-crd.yaml": (kinds.PUSH,),
}

_MAX_NAMESPACES = 2000
_MAX_ENTRIES = 200
_NO_STATUS = {"default": {"observedGeneration": -1}}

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

_RULES = "x-kubernetes-validations"
# Only editors read these. For the API server, CEL rules say the same as `allOf`.
_NOT_FOR_A_CRD = ("$schema", "$comment", "title", "examples", "patternErrorMessage", "allOf")


def generated_files() -> Iterator[tuple[str, str]]:
    """Yield each file's path and text. Schemas come first, as a CRD is made from its file."""
    item = schema.load(schema.ITEM)
    for kind, make in (kinds.CLUSTER_ITEM, _cluster_item_schema), (kinds.PUSH, _push_schema):
        name = schema.file_name(kind.api_version, kind.name)
        yield f"schemas/{name}", json.dumps(make(item), indent=2) + "\n"
    header = "# Made from schemas/ by `make generate`. Do not edit.\n"
    for path, of_kinds in _CRD_FILES.items():
        text = yaml.safe_dump_all(map(_crd, of_kinds), sort_keys=False, width=100)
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
        "vault": _object(
            "The vault that the path last led to, if it has the vault . or a team's token.",
            {
                "name": {"description": "As spec.itemPath has it.", "type": "string"},
                "id": {"description": "Its ID in 1Password.", "type": "string"},
            },
            "name",
            "id",
        ),
        "conditions": top["status"]["properties"]["conditions"] | {"description": conditions},
    }
    return _schema(
        item,
        kinds.PUSH,
        about,
        metadata=top["metadata"] | {"description": "The namespace is that of the Secret."},
        spec=_push_spec(top["spec"]["properties"]),
        status=top["status"] | _NO_STATUS | {"properties": status},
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
    return of_item | _NO_STATUS | {"properties": properties}


def _object(description: str, properties: Json, *required: str) -> Json:
    return {
        "description": description,
        "type": "object",
        **({"required": list(required)} if required else {}),
        "additionalProperties": False,
        "properties": properties,
    }


def _crd(kind: kinds.Kind) -> Json:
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
            "annotations": dict(kinds.NEVER_PRUNE),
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


if __name__ == "__main__":
    for file_name, content in generated_files():
        (ROOT / file_name).write_text(content)
