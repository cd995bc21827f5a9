"""Find the Secrets that a file makes, where its manifests use Secrets, and what it patches."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.parse_manifest import is_cluster_item
from ophooks.commands.validate.review import Review
from ophooks.kube.objects import Secret
from ophooks.resources import kinds
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Updates

ANY_NAME = "*"

# The keys that a vault gave, by the id() of the request.
ResolvedKeys = Mapping[int, frozenset[str]]

# Any other annotation on a plain Secret may ask a controller to add keys.
_ADDS_NO_KEYS = (
    *(metadata_keys.AUTO_RESTART, metadata_keys.STAGED_RESTART, metadata_keys.ALLOW_PUSH),
    *("ophooks/push-", "reloader.stakater.com/"),
)
_ADDS_OUR_KEYS = ("operator.1password.io/", "secret-generator.v1.mittwald.de/")
# Where our kinds, an ExternalSecret and cert-manager's Certificate name their Secret.
_NAME_PLACES = (("spec", "secret", "name"), ("spec", "target", "name"), ("spec", "secretName"))
# Anything else is a placeholder, such as $(KEY).
_KEY = re.compile(r"[A-Za-z0-9._-]{1,253}")

_MAKERS = frozenset({"Secret", *(kind.name for kind in kinds.ALL)})
_PATCH_LISTS = ("patches", "patchesJson6902", "patchesStrategicMerge")
_ABOUT_USES = re.compile(r"secretKeyRef|secretName|/env/|/volumes/")
_ABOUT_KEYS = re.compile(r"spec|[dD]ata\b(?<!metadata)|allow-merge")
_STATED = re.compile(r"""\b(kind|name)["']?: *["']?([\w.-]+)""")


@dataclass(frozen=True)
class MadeSecret:
    """A Secret that a manifest states or gives, with its keys as far as they can be known."""

    namespace: str
    name: str
    keys: frozenset[str] | None  # None if they are not known, or if others may add some.
    line: int
    kind: str
    manifest_name: str
    is_owned: bool = False  # By one of our manifests, which then decides its keys.
    is_merged: bool = False  # It adds to a Secret of that name, wherever that is made.
    selector: Json | None = None  # In place of the namespace.


@dataclass(frozen=True)
class SecretUse:
    secret: str
    key: str  # Or "", where the whole Secret is used.
    line: int
    is_optional: bool


def made_secrets(review: Review, resolved: ResolvedKeys) -> Iterator[MadeSecret]:
    requesting = {id(manifest) for manifest, _ in review.requests}
    for manifest, request in review.requests:
        yield _requested(manifest, request, resolved.get(id(request)))
    for manifest in review.manifests:
        if manifest.is_core("Secret"):
            keys = _own_keys(manifest, is_filled=id(manifest) in requesting)
            yield _stated(manifest, manifest.name, keys)
        elif id(manifest) not in requesting:
            yield from (_stated(manifest, name, None) for name in _other_names(manifest))
    for manifest in review.incomplete:
        yield from (_stated(manifest, name, None) for name in _other_names(manifest))


def _requested(manifest: Node, request: SecretRequest, keys: frozenset[str] | None) -> MadeSecret:
    source, target = request.source, request.target
    is_whole_item = source.recipe.includes if source.recipe else source.paths
    if keys is None and (isinstance(source, GeneratedSource) or not is_whole_item):
        keys = frozenset(source.named_keys)
    if keys is not None and isinstance(request.parent, Secret):
        keys = keys.union(request.parent.data)  # With those that mittwald's annotations generate.
    is_owned = target.mode is Mode.OWN
    is_merged = not (is_owned or isinstance(request.parent, Secret))
    takes_merges = metadata_keys.ALLOW_MERGE in {*request.parent.annotations, *target.annotations}
    if is_merged or takes_merges or target.updates is not Updates.ALWAYS:
        keys = None
    selector = manifest.at("spec", "namespaceSelector").value if is_cluster_item(manifest) else None
    made = replace(_stated(manifest, target.name, keys), namespace=request.parent.namespace)
    return replace(made, is_owned=is_owned, is_merged=is_merged, selector=selector)


def _stated(manifest: Node, name: str, keys: frozenset[str] | None) -> MadeSecret:
    kind = manifest.kind
    return MadeSecret(manifest.namespace, name, keys, manifest.line, kind, manifest.name)


def _own_keys(secret: Node, *, is_filled: bool) -> frozenset[str] | None:
    """Return the keys written out in a plain Secret, unless it looks as if it waits for more."""
    known = (*_ADDS_NO_KEYS, *(_ADDS_OUR_KEYS if is_filled else ()))
    annotations = secret.annotations()
    if not all(key.startswith(known) or metadata_keys.is_tracking(key) for key in annotations):
        return None
    keys = frozenset(secret.data_keys)
    return keys if keys or is_filled else None


def _other_names(manifest: Node) -> Iterator[str]:
    """Yield the Secrets that another tool makes of a manifest, or we would but for a fault."""
    for entry in manifest.entries("secretGenerator"):
        yield entry.text("name")
    kind = manifest.kind
    if kind.endswith(("Secret", "Certificate")) or kinds.kind_of(manifest.typed):
        names = (manifest.text(*where) for where in (*_NAME_PLACES, ("metadata", "name")))
        yield next(filter(None, names), "")


def secret_uses(manifest: Node) -> Iterator[SecretUse]:
    """Yield the uses in any kind that spells them as a pod, ServiceAccount or Ingress does."""
    if manifest.at("spec").children.keys() & {"targetNamespace", "destination"}:
        return  # Flux and Argo CD apply what it holds in another namespace.
    for name, child in manifest.children.items():
        if name not in ("metadata", "status"):
            yield from _within(str(name), child)


def _within(name: str, node: Node) -> Iterator[SecretUse]:
    if name == "secretKeyRef":
        yield from _uses(node, "name", [node])
    for key, child in node.children.items():
        match name:
            case "volumes" | "sources":
                source = child.at("secret")
                name_field = "secretName" if name == "volumes" else "name"
                yield from _uses(source, name_field, source.entries("items"))
            case "envFrom":
                yield from _uses(child.at("secretRef"), "name", [])
            case "imagePullSecrets":
                yield from _uses(child, "name", [])
            case "tls":
                yield from _uses(child, "secretName", [])
        if child.children:
            yield from _within(str(key), child)


def _uses(source: Node, name_field: str, entries: list[Node]) -> Iterator[SecretUse]:
    if not (secret := source.text(name_field)) or source.text("namespace"):
        return
    is_optional = source.at("optional").value is True
    yield SecretUse(secret, "", source.at(name_field).line, is_optional)
    for entry in entries:
        if _KEY.fullmatch(key := entry.text("key")):
            yield SecretUse(secret, key, entry.at("key").line, is_optional)


def patched_objects(review: Review) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each object whose keys, or use of keys, a patch may change."""
    for patch in review.incomplete:
        if _matters(patch.kind, repr(patch.value)):
            yield patch.kind, patch.name
    for manifest in review.manifests:
        # Flux's Kustomization has them in its spec.
        for holder in (manifest, manifest.at("spec")):
            for name in _PATCH_LISTS:
                for entry in holder.entries(name):
                    yield from _targets(entry)


def _targets(entry: Node) -> Iterator[tuple[str, str]]:
    text = entry.text() or entry.text("patch")
    stated = dict(reversed(_STATED.findall(text)))
    target = entry.at("target")
    kind = target.kind or stated.get("kind", "")
    name = target.text("name") if target.value else stated.get("name", "")
    if _matters(kind, text) or (kind in _MAKERS and not text):
        is_plain = re.fullmatch(r"[a-z0-9.-]+", name) and not has_variable(name)
        yield kind, name if is_plain else ANY_NAME


def _matters(kind: str, patch: str) -> bool:
    return (_ABOUT_KEYS if kind in _MAKERS else _ABOUT_USES).search(patch) is not None
