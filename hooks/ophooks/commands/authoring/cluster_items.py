"""Treat a ClusterOnePasswordItem as the OnePasswordItems that it stands for."""

from collections.abc import Iterable
from dataclasses import replace

from ophooks.base.problems import Where
from ophooks.commands.inputs.trees import Node
from ophooks.kube.objects import Resource
from ophooks.resources import kinds
from ophooks.resources.requests import SecretRequest

_TEMPLATE = ("spec", "template")


def body(manifest: Node) -> Node:
    """Return the template, or for another kind the manifest itself."""
    return manifest.at(*_TEMPLATE) if _is_one(manifest) else manifest


def in_body(manifest: Node, where: Where) -> Where:
    return where[2:] if _is_one(manifest) and where[:2] == _TEMPLATE else where


def in_each_namespace(
    manifest: Node, requests: Iterable[SecretRequest], default: str
) -> list[SecretRequest]:
    """Return a request for each named namespace. For a selector, the default one stands in."""
    if not _is_one(manifest):
        return list(requests)
    names = dict.fromkeys(manifest.at("spec", "namespaces").value or [default])
    return [_placed(request, name) for request in requests for name in names]


def _placed(request: SecretRequest, namespace: str) -> SecretRequest:
    metadata = request.parent.metadata | {"namespace": namespace}
    return replace(request, parent=Resource(request.parent.raw | {"metadata": metadata}))


def _is_one(manifest: Node) -> bool:
    return kinds.kind_of(manifest.typed) is kinds.CLUSTER_ITEM
