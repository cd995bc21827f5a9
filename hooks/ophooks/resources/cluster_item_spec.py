"""Parse a ClusterOnePasswordItem: which namespaces it selects, and the item that each gets."""

from dataclasses import dataclass
from typing import Any

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ACCEPT_VAULT, ALLOW_MERGE, REFRESH, STAGED_RESTART, Copying
from ophooks.base.problems import Findings, Problem, invalid
from ophooks.kube.objects import Resource, only, section
from ophooks.resources import manifests
from ophooks.resources.requests import SecretRequest, once_per_spec

ONE_SELECTION = (
    "Set one of spec.namespaces and spec.namespaceSelector. The selector {} matches all namespaces."
)

_SCHEMA = "onepassword.com/clusteronepassworditem_v1.json"
_OPERATORS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}


@dataclass(frozen=True)
class NamespaceSelection:
    """Namespaces by name, or else by a label selector."""

    names: tuple[str, ...]
    selector: Json

    @property
    def query(self) -> str:
        """The selector as the API server takes it. With names it matches all."""
        terms = [f"{key}={value}" for key, value in section(self.selector, "matchLabels").items()]
        for term in self.selector.get("matchExpressions", []):
            values = ",".join(term.get("values", []))
            terms.append(_OPERATORS[term["operator"]].format(key=term["key"], values=values))
        return ",".join(terms)


@once_per_spec
def selection(parent: Resource) -> NamespaceSelection:
    """Return the selected namespaces, or raise why they are not known. It ignores the template."""
    spec = section(parent.raw, "spec")
    schema.check(_SCHEMA, {"spec": spec | {"template": {"spec": None}}})
    if ("namespaces" in spec) == ("namespaceSelector" in spec):
        raise invalid(ONE_SELECTION, "spec")
    selector, findings = _without_nulls(section(spec, "namespaceSelector")), Findings()
    for index, term in enumerate(selector.get("matchExpressions", [])):
        if bool(term.get("values")) != (term["operator"] in ("In", "NotIn")):
            message = "Give values with In and NotIn, and none with the other operators."
            findings.add(message, "spec", "namespaceSelector", "matchExpressions", index)
    findings.raise_any()
    return NamespaceSelection(tuple(sorted(set(spec.get("namespaces", ())))), selector)


def parse(parent: Resource, copying: Copying) -> SecretRequest:
    """Return the Secret that each namespace gets. Its parent is the item, with no namespace."""
    _check(parent)
    try:
        return manifests.parse(_item(parent, copying), copying)
    except Problem as problem:
        for fault in (problem, *problem.others):
            fault.where = ("spec", "template", *fault.where)
            fault.message = f"In spec.template: {fault.message}"
        raise


@once_per_spec
def _check(parent: Resource) -> None:
    schema.check(_SCHEMA, {"spec": section(parent.raw, "spec")})
    selection(parent)


def _item(parent: Resource, copying: Copying) -> Resource:
    """Return the template as a OnePasswordItem, less what would let a deployment tool prune it."""
    template = _without_nulls(section(parent.raw, "spec", "template"))
    stated = Resource(template)
    metadata = {
        "name": stated.metadata.get("name") or parent.name,
        "uid": parent.uid,
        "labels": metadata_keys.inherited(stated.labels, copying.also_tracking),
        "annotations": metadata_keys.inherited(stated.annotations, copying.also_tracking)
        | only(stated.annotations, (REFRESH, ALLOW_MERGE, STAGED_RESTART, ACCEPT_VAULT)),
    }
    typed = {"apiVersion": parent.api_version, "kind": "OnePasswordItem"}
    return Resource(template | typed | {"metadata": metadata})


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(child) for name, child in value.items() if child is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value
