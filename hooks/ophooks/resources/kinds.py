"""Our custom resources."""

from collections.abc import Callable
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import Copying
from ophooks.kube.objects import Resource, plural
from ophooks.resources import cluster_item_spec, generators, manifests, push_spec
from ophooks.resources.requests import SecretRequest

# Each CRD's annotations. Deleting one deletes every item, and so every Secret.
NEVER_PRUNE = {
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "helm.sh/resource-policy": "keep",
    "kapp.k14s.io/delete-strategy": "orphan",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str
    parse: Callable[[Resource, Copying], SecretRequest]

    @property
    def plural(self) -> str:
        return plural(self.name)


_OURS, _MITTWALD = "onepassword.com/v1", "secretgenerator.mittwald.de/v1alpha1"
ITEM = Kind(_OURS, "OnePasswordItem", manifests.parse)
GENERATORS = tuple(Kind(_MITTWALD, name, manifests.parse) for name in generators.READERS)
CLUSTER_ITEM = Kind(_OURS, "ClusterOnePasswordItem", cluster_item_spec.parse)
ALL = (ITEM, *GENERATORS, CLUSTER_ITEM)  # Those that make Secrets.
PUSH = Kind(_OURS, "OnePasswordPush", lambda parent, _: push_spec.parse(parent).request)


def kind_of(typed: Json) -> Kind | None:
    wanted = (typed.get("apiVersion"), typed.get("kind"))
    return next((kind for kind in ALL if (kind.api_version, kind.name) == wanted), None)
