"""Write what the chart shares with the kustomize install, and the version into both.

Helm reads no file outside a chart, and Flux drops symbolic links, so the chart holds copies.
`make generate` runs this, and a test fails when its output is not what is committed.
"""

import json
import re
import textwrap
from pathlib import Path

import yaml

from ophooks.version import VERSION

ROOT = Path(__file__).parents[1]
INSTALL, CHART = ROOT / "metacontroller", ROOT / "charts/ophooks"
HEADER = "# Made from metacontroller/ by `make generate`. Do not edit.\n"
OURS_ONLY = "--target-label-selector=app.kubernetes.io/part-of=ophooks"

_GROUPS = {
    "CustomResourceDefinition": "crds",
    "CompositeController": "controllers",
    "DecoratorController": "controllers",
}
_RULES = {"ophooks": "serviceRules", "ophooks-controllers": "metacontrollerRules"}
_MAY_BE_NULL = (
    "replicas",
    "resources",
    "topologySpreadConstraints",
    "pollingInterval",
    "maxReadLag",
    "restartDelay",
)
_TYPES = {bool: "boolean", int: "integer", str: "string", list: "array", dict: "object"}

_NAMESPACE = {"type": "string", "pattern": "^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$"}
_SECONDS = {"type": ["integer", "null"], "minimum": 1, "maximum": 365 * 24 * 3600}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_OBJECTS = {"type": "array", "items": {"type": "object"}}


def outputs():
    """Return the text of each generated file, by path."""
    monitoring = INSTALL / "components/monitoring"
    alerts = re.sub(r"(?m)^ *#.*\n", "", (monitoring / "alerts.yaml").read_text())
    connect = _resources(INSTALL / "components/connect")
    parts = {
        "base": _part(INSTALL, INSTALL / "narrow-role"),
        "connect": {resource["kind"]: resource for resource in connect},
        "alerts": yaml.safe_load(alerts),
        **{
            name: _part(INSTALL / "components" / name)
            for name in ("generators", "reloader", "rollouts")
        },
    }
    dependency = yaml.safe_dump(_dependency(), sort_keys=False)
    values = _with_tail(CHART / "values.yaml", "  # `make generate` writes", dependency)
    rule = monitoring / "prometheus-rule.yaml"
    return {
        **{CHART / f"files/{name}.yaml": HEADER + _dump(part) for name, part in parts.items()},
        CHART / "files/dashboard.json": (monitoring / "dashboard.json").read_text(),
        CHART / "values.yaml": values,
        CHART / "values.schema.json": json.dumps(_schema(yaml.safe_load(values)), indent=2) + "\n",
        rule: _with_tail(rule, "spec:", alerts),
        **_with_version(CHART / "Chart.yaml", r"^(version: |appVersion: )"),
        **_with_version(INSTALL / "kustomization.yaml", r"(app.kubernetes.io/version: )"),
        **_with_version(INSTALL / "service.yaml", r"(image: ophooks:)"),
    }


def _load(path):
    return yaml.safe_load(path.read_text())


def _dump(value):
    return yaml.safe_dump(value, sort_keys=False, width=100, default_flow_style=None)


def _resources(folder):
    names = _load(folder / "kustomization.yaml").get("resources", [])
    return [
        resource for name in names for resource in yaml.safe_load_all((folder / name).read_text())
    ]


def _part(*folders):
    """Return the CRDs, controllers, roles and RBAC rules that these kustomize folders add."""
    part = {name: [] for name in (*_GROUPS.values(), *_RULES.values(), "userRoles")}
    for folder in folders:
        for resource in _resources(folder):
            if resource["kind"] in _GROUPS:
                part[_GROUPS[resource["kind"]]].append(resource)
            elif "/aggregate-to-" in str(resource["metadata"].get("labels")):
                part["userRoles"].append(resource)
            elif resource["kind"] == "ClusterRole":
                part[_RULES[resource["metadata"]["name"]]] += resource["rules"]
        for patch in _load(folder / "kustomization.yaml").get("patches", []):
            if patch["target"]["kind"] == "ClusterRole":
                added = [step["value"] for step in yaml.safe_load(patch["patch"])]
                part[_RULES[patch["target"]["name"]]] += added
    return part


def _dependency():
    values = _load(INSTALL / "helm-values.yaml") | _load(INSTALL / "narrow-role/helm-values.yaml")
    return values | {
        "fullnameOverride": "ophooks-metacontroller",
        "commandArgs": [*values["commandArgs"], OURS_ONLY],
    }


def _with_tail(path, last_line, tail):
    """Return a file's text up to the line that starts so, and then the tail, indented."""
    head = re.match(rf"(?ms).*?^{re.escape(last_line)}.*?\n", path.read_text())[0]
    return head + textwrap.indent(tail, "  ")


def _with_version(path, before):
    return {path: re.sub(rf"(?m){before}\S+", rf"\g<1>{VERSION}", path.read_text())}


def _schema(values):
    """Return a schema that takes each value's type from its default, and refuses unknown keys."""
    policy = json.loads((ROOT / "schemas/ophooks/policy.json").read_text())
    exceptions = {
        "image.repository": {"type": "string", "pattern": r"^([^@\s]*/)?[^@:/\s]*$"},
        "image.digest": {"type": "string", "pattern": "^(sha256:[0-9a-f]{64})?$"},
        "image.pullPolicy": {"enum": ["Always", "IfNotPresent", "Never"]},
        "onepassword.source": {"enum": ["connect", "serviceAccount", "none"]},
        "onepassword.connectHost": {"type": "string", "pattern": r"^https?://[^\s@?#]+$"},
        "settings.watchNamespace": {"type": "array", "items": _NAMESPACE, "uniqueItems": True},
        "settings.trackingLabels": {"type": "array", "items": {"type": "string"}},
        "policy.rules": policy["properties"]["rules"] | {"type": ["array", "string"]},
        "settings.restartDelay": _SECONDS | {"minimum": 0, "maximum": 15},
        "replicas": {"type": "integer", "minimum": 0},
        "resources": {"type": "object"},
        "metacontroller": {"type": "object", "properties": {"enabled": {"type": "boolean"}}},
        "monitoring.namespace": _NAMESPACE,
        "existingMetacontroller.namespace": _NAMESPACE,
        **{
            f"settings.{name}": _SECONDS
            for name in ("pollingInterval", "watchInterval", "maxReadLag")
        },
    }

    def schema_for(value, path):
        if path in exceptions:
            return exceptions[path]
        if isinstance(value, list):
            return _OBJECTS
        if path.lower().endswith(("labels", "annotations", "selector")) and value == {}:
            return _TEXTS
        if isinstance(value, dict) and value:
            inner = {
                key: schema_for(default, f"{path}.{key}".lstrip("."))
                for key, default in value.items()
            }
            # Helm drops a key that is set to null, and its default with it.
            required = [
                key for key, default in value.items() if default and key not in _MAY_BE_NULL
            ]
            closed = {"type": "object", "additionalProperties": False}
            return closed | {"required": required, "properties": inner}
        return {"type": _TYPES[type(value)]}

    # A chart that has this one as a dependency passes `global`, and often `enabled`.
    # Helm adds a key for the placeholder.
    root = schema_for(values | {"global": {}, "enabled": False, "metacontroller-helm": {}}, "")
    return {"$schema": "http://json-schema.org/draft-07/schema#", "$comment": HEADER[2:-1], **root}


if __name__ == "__main__":
    for path, text in outputs().items():
        path.write_text(text)
