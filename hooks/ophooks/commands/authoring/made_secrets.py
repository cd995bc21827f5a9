"""The Secrets that one file makes, and their keys as far as those can be known."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.commands.inputs.trees import Node
from ophooks.commands.validate.review import Review
from ophooks.kube.objects import Secret
from ophooks.resources import kinds
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Updates

# The keys that a vault gave, by the id() of the request.
ResolvedKeys = Mapping[int, frozenset[str]]

# Any other annotation on a plain Secret may ask a controller to add keys.
_ADDS_NO_KEYS = (metadata_keys.AUTO_RESTART, "ophooks/push-", "reloader.stakater.com/")
_ADDS_OUR_KEYS = ("operator.1password.io/", "secret-generator.v1.mittwald.de/")
# Where our kinds, an ExternalSecret and cert-manager's Certificate name their Secret.
_NAME_PLACES = (("spec", "secret", "name"), ("spec", "target", "name"), ("spec", "secretName"))


@dataclass(frozen=True)
class Made:
    namespace: str
    name: str
    keys: frozenset[str] | None  # None if they are not known, or if others may add some.
    line: int
    kind: str
    manifest: str  # Its name.
    is_owned: bool = False  # By one of our manifests, which then decides its keys.
    is_merged: bool = False  # It adds to a Secret of that name, wherever that is made.
    selector: Json | None = field(default=None, compare=False)  # In place of the namespace.


def of(found: Review, resolved: ResolvedKeys) -> Iterator[Made]:
    requests: defaultdict[int, list[SecretRequest]] = defaultdict(list)
    for manifest, request in found.requests:
        requests[id(manifest)].append(request)
        yield _requested(manifest, request, resolved.get(id(request)))
    for manifest in found.manifests:
        if manifest.typed == {"apiVersion": "v1", "kind": "Secret"}:
            keys = _own_keys(manifest, is_filled=id(manifest) in requests)
            yield _stated(manifest, manifest.text("metadata", "name"), keys)
        elif id(manifest) not in requests:
            yield from (_stated(manifest, name, None) for name in _other_names(manifest))
    for manifest in found.incomplete:
        yield from (_stated(manifest, name, None) for name in _other_names(manifest))


def _requested(manifest: Node, request: SecretRequest, keys: frozenset[str] | None) -> Made:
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
    is_fanned_out = kinds.kind_of(manifest.typed) is kinds.CLUSTER_ITEM
    return Made(
        namespace=request.parent.namespace,
        name=target.name,
        keys=keys,
        line=manifest.line,
        kind=manifest.text("kind"),
        manifest=manifest.text("metadata", "name"),
        is_owned=is_owned,
        is_merged=is_merged,
        selector=manifest.at("spec", "namespaceSelector").value if is_fanned_out else None,
    )


def _stated(manifest: Node, name: str, keys: frozenset[str] | None) -> Made:
    namespace, own_name = (manifest.text("metadata", one) for one in ("namespace", "name"))
    return Made(namespace, name, keys, manifest.line, manifest.text("kind"), own_name)


def _own_keys(secret: Node, *, is_filled: bool) -> frozenset[str] | None:
    """Return the keys written out in a plain Secret, unless it looks as if it waits for more."""
    known = (*_ADDS_NO_KEYS, *(_ADDS_OUR_KEYS if is_filled else ()))
    annotations = map(str, secret.at("metadata", "annotations").children)
    if not all(one.startswith(known) or metadata_keys.is_tracking(one) for one in annotations):
        return None
    keys = frozenset(map(str, [*secret.at("data").children, *secret.at("stringData").children]))
    return keys if keys or is_filled else None


def _other_names(manifest: Node) -> Iterator[str]:
    """Yield the Secrets that another tool makes of a manifest, or we would but for a fault."""
    for entry in manifest.at("secretGenerator").children.values():
        yield entry.text("name")
    kind = manifest.text("kind")
    if kind.endswith(("Secret", "Certificate")) or kinds.kind_of(manifest.typed):
        names = (manifest.text(*where) for where in (*_NAME_PLACES, ("metadata", "name")))
        yield next(filter(None, names), "")
