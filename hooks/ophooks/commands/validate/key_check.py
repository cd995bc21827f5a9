"""Check each key that a manifest reads against the Secrets that the same input makes.

One input may hold several overlays or clusters, each with a Secret of the same name. So a reader
goes by the makers in its own file, or else in its folder, or else under its kustomization, or else
by all. Of these, any one that has the key or may have it is enough.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from typing import NamedTuple

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, FileReport, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.policy_check import Namespaces
from ophooks.commands.validate.review import Ask, Review
from ophooks.kube import workloads
from ophooks.kube.objects import Secret
from ophooks.resources import kinds
from ophooks.resources.requests import GeneratedSource, Mode, Updates

# How many makers of one name are looked at one by one, so that the time stays linear.
_MAX_COMPARED = 16
_MAX_PARTS = 6  # Of a prefix or a suffix, between dashes.
_ANY_NAME = "*"

# Any other annotation on a plain Secret may ask a controller to add keys.
_ADDS_NO_KEYS = (
    *(metadata_keys.AUTO_RESTART, metadata_keys.STAGED_RESTART, metadata_keys.ALLOW_PUSH),
    *("ophooks/push-", "reloader.stakater.com/"),
)
_ADDS_OUR_KEYS = ("operator.1password.io/", "secret-generator.v1.mittwald.de/")
# Where our kinds, an ExternalSecret and cert-manager's Certificate name their Secret.
_NAME_PLACES = (("spec", "secret", "name"), ("spec", "target", "name"), ("spec", "secretName"))
# By the name of a list: where each of its entries names a Secret.
_IN_LISTS: dict[str | int, tuple[str, ...]] = {
    "volumes": ("secret", "secretName"),
    "sources": ("secret", "name"),
    "envFrom": ("secretRef", "name"),
    "imagePullSecrets": ("name",),
    "tls": ("secretName",),
}
_NAME_REFERENCE = (
    "If kustomize has renamed that, give it the nameReference configuration in "
    "examples/kustomize/name-references of ophooks."
)
# Anything else is a placeholder, such as $(KEY).
_KEY = re.compile(r"[A-Za-z0-9._-]{1,253}")

_MAKER_KINDS = frozenset({"Secret", *(kind.name for kind in kinds.ALL)})
_PATCH_LISTS = ("patches", "patchesJson6902", "patchesStrategicMerge")
_ABOUT_USES = re.compile(r"secretKeyRef|secretName|/env/|/volumes/")
_ABOUT_KEYS = re.compile(r"spec|[dD]ata\b(?<!metadata)|allow-merge")
_STATED = re.compile(r"""\b(kind|name)["']?: *["']?([\w.-]+)""")

_Scope = tuple[str, str]
_ALL = ("all", "")


class _Object:
    """What is kept of a manifest."""

    def __init__(self, report: FileReport, scopes: list[_Scope], node: Node) -> None:
        self.report, self.scopes, self.line, self.title = report, scopes, node.line, node.title
        self.kind, self.namespace, self.name = node.kind, node.namespace, node.name
        self.is_workload = bool(workloads.kind_of(node.typed))


def _scopes(report: FileReport) -> list[_Scope]:
    """Return the scopes that a file is in, from the narrowest."""
    home = helm_kustomize.home(report.folder)
    places = {"file": report.name, "folder": report.folder, "kustomization": home}
    return [*((name, str(place)) for name, place in places.items() if place), _ALL]


class _Made(NamedTuple):
    """A Secret that a manifest states or gives, with its keys as far as they can be known."""

    by: _Object
    namespace: str | None  # None with a selector.
    name: str
    keys: frozenset[str] | None = None  # None if they are not known, or if others may add some.
    is_owned: bool = False  # By one of our manifests, which then decides its keys.
    selector: Json | None = None


class _Use(NamedTuple):
    by: _Object
    secret: str
    key: str  # Or "", where the whole Secret is used.
    line: int
    is_optional: bool

    def report(self, message: str, level: Level = Level.WARNING) -> None:
        self.by.report.diagnostics.append(Diagnostic(self.line, message, level, self.by.title))


@dataclass
class _Makers:
    """The manifests that make a Secret of one name in one scope."""

    first: list[_Made] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    is_open: bool = False
    is_owned: bool = True

    def add(self, made: _Made, *, is_patched: bool) -> None:
        if len(self.first) < _MAX_COMPARED:
            self.first.append(made)
        self.keys |= made.keys or set()
        self.is_open |= made.keys is None or is_patched or any(map(has_variable, made.keys))
        self.is_owned &= made.is_owned

    def may_have(self, key: str) -> bool:
        return self.is_open or key in self.keys

    def lack(self, use: _Use, made: _Made) -> str:
        """Say that the Secret of one of these makers lacks a key."""
        # A filled Secret is there twice: with its own keys, and with the item's.
        keys = {key for other in self.first if other.by is made.by for key in other.keys or ()}
        place = "line " if made.by.report is use.by.report else f"{made.by.report.name}:"
        return (
            f"The Secret {quoted(made.name)} has no key {quoted(use.key)}."
            f"{did_you_mean(use.key, keys)} {made.by.kind}/{made.by.name} of {place}{made.by.line} "
            f"makes it with {listed(sorted(keys)) or 'no keys'}."
        )


class KeyCheck:
    """Gathers the Secrets and references of all files. To save memory it keeps no manifest."""

    def __init__(self, namespaces: Namespaces) -> None:
        self._namespaces = namespaces
        self._made: list[_Made] = []
        self._reads: list[_Use] = []
        self._wrong_names: list[tuple[_Use, str]] = []  # Unless another file makes that Secret.
        self._patched: set[tuple[str, str]] = set()
        self._merged: set[tuple[str, str]] = set()
        self._makers: defaultdict[tuple[_Scope, str | None, str], _Makers] = defaultdict(_Makers)

    def add(self, review: Review) -> None:
        scopes = _scopes(review.report)
        objects = {node: _Object(review.report, scopes, node) for node in review.manifests}
        uses = [use for node, user in objects.items() for use in _uses(user, node)]
        made = [self._requested(objects[ask.manifest], ask) for ask in review.asks]
        asking = {ask.manifest for ask in review.asks}
        for node in (*review.manifests, *review.incomplete):
            by = objects.get(node) or _Object(review.report, scopes, node)
            if node.is_core("Secret") and node in objects:
                made.append(_Made(by, by.namespace, by.name, _own_keys(node, node in asking)))
            elif node not in asking:
                made += (_Made(by, by.namespace, name) for name in _other_names(node))
        self._made += made
        self._wrong_names += _wrong_names(made, uses)
        self._patched.update(_patched_objects(review) if review.report.folder else ())
        self._reads += (use for use in uses if use.key and not has_variable(use.key))

    def _requested(self, maker: _Object, ask: Ask) -> _Made:
        parent, source, target = ask.request.parent, ask.request.source, ask.request.target
        keys, is_owned = ask.keys, target.mode is Mode.OWN
        is_whole_item = source.recipe.includes if source.recipe else source.paths
        if keys is None and (isinstance(source, GeneratedSource) or not is_whole_item):
            keys = frozenset(source.named_keys)
        if keys is not None and isinstance(parent, Secret):
            keys = keys.union(parent.data)  # With those that mittwald's annotations generate.
        if not (is_owned or isinstance(parent, Secret)):
            self._merged.add((parent.namespace, target.name))
            keys = None
        takes_merges = metadata_keys.ALLOW_MERGE in {*parent.annotations, *target.annotations}
        keys = None if takes_merges or target.updates is not Updates.ALWAYS else keys
        namespace = parent.namespace if ask.selector is None else None
        return _Made(maker, namespace, target.name, keys, is_owned, ask.selector)

    def finish(self) -> None:
        """Add a diagnostic on each missing key and wrong name to the report of its file."""
        for made in self._made:
            for scope in made.by.scopes:
                makers = self._makers[scope, made.namespace, made.name]
                makers.add(made, is_patched=self._is_patched(made.by))
        for use, message in self._wrong_names:
            namespaces = (use.by.namespace, "", None)
            if not any((_ALL, namespace, use.secret) in self._makers for namespace in namespaces):
                use.report(message)
        for use in self._reads:
            is_merged = self._merged & {(use.by.namespace, use.secret), ("", use.secret)}
            if not (is_merged or self._is_patched(use.by)):
                self._check(use)

    def _check(self, use: _Use) -> None:
        reader = use.by
        for scope in reader.scopes:
            if makers := self._makers.get((scope, reader.namespace, use.secret)):
                break
        else:  # A ClusterOnePasswordItem may make it, where its selector fits.
            makers = self._makers.get((_ALL, None, use.secret), _Makers())
        if makers.may_have(use.key):
            return
        level, suspects = Level.WARNING, iter(makers.first)
        if makers.first and makers.first[0].selector is not None:
            selects = self._namespaces.selects
            suspects = (made for made in suspects if selects(made.selector or {}, reader.namespace))
        elif scope[0] in ("file", "folder"):
            level = Level.ERROR if makers.is_owned and reader.is_workload else level
        else:
            others = (self._makers.get((scope, namespace, use.secret)) for namespace in ("", None))
            if any(other and other.may_have(use.key) for other in others):
                return
            suspects = (
                made
                for made in suspects
                if reader.namespace
                or not helm_kustomize.are_apart(reader.report.folder, made.by.report.folder)
            )
        if made := next(suspects, None):
            use.report(makers.lack(use, made), level)

    def _is_patched(self, manifest: _Object) -> bool:
        names = {(manifest.kind, manifest.name), (manifest.kind, _ANY_NAME)}
        return bool(manifest.report.folder and names & self._patched)


def _own_keys(secret: Node, is_filled: bool) -> frozenset[str] | None:
    """Return the keys written out in a plain Secret, unless it looks as if it waits for more."""
    known = (*_ADDS_NO_KEYS, *(_ADDS_OUR_KEYS if is_filled else ()))
    annotations = secret.annotations()
    if not all(key.startswith(known) or metadata_keys.is_tracking(key) for key in annotations):
        return None
    keys = frozenset(secret.data_keys)
    return keys if keys or is_filled else None


def _other_names(manifest: Node) -> Iterator[str]:
    """Yield the Secrets that another tool makes of a manifest, or we would but for a fault."""
    yield from (entry.text("name") for entry in manifest.entries("secretGenerator"))
    if manifest.kind.endswith(("Secret", "Certificate")) or kinds.kind_of(manifest.typed):
        names = (manifest.text(*where) for where in _NAME_PLACES)
        yield next(filter(None, names), manifest.name)


def _uses(user: _Object, manifest: Node) -> Iterator[_Use]:
    """Yield the uses in any kind that spells them as a pod, ServiceAccount or Ingress does."""
    if manifest.items("spec").keys() & {"targetNamespace", "destination"}:
        return  # Flux and Argo CD apply what it holds in another namespace.
    parts = (part for part in manifest.children.items() if part[0] not in ("metadata", "status"))
    for source, name_field, entries in (found for part in parts for found in _references(*part)):
        if (secret := source.text(name_field)) and not source.text("namespace"):
            is_optional = source.at("optional").value is True
            yield _Use(user, secret, "", source.at(name_field).line, is_optional)
            for entry in () if is_optional else entries:
                if _KEY.fullmatch(key := entry.text("key")):
                    yield _Use(user, secret, key, entry.at("key").line, is_optional)


def _references(name: str | int, node: Node) -> Iterator[tuple[Node, str, list[Node]]]:
    """Yield each map that may name a Secret, the field with that name, and the maps with keys."""
    if name == "secretKeyRef":
        yield node, "name", [node]
    for key, child in node.children.items():
        if name in _IN_LISTS:
            *where, name_field = _IN_LISTS[name]
            yield child.at(*where), name_field, child.entries("secret", "items")
        if child.children:
            yield from _references(key, child)


def _wrong_names(made: Sequence[_Made], uses: Sequence[_Use]) -> Iterator[tuple[_Use, str]]:
    """Yield a warning on each use that seems meant for one of our Secrets, but has another name.

    kustomize leaves no trace of a namePrefix. What shows is a Secret that nothing in the file uses,
    and a reference that nothing in it meets, whose names differ by how the reader's own name starts
    or ends.
    """
    names, used = {secret.name for secret in made}, {use.secret for use in uses}
    unused = {
        (secret.namespace, secret.by.name): secret
        for secret in made
        if secret.is_owned and not secret.by.is_workload and secret.name not in used
    }
    for use in uses:
        if not unused or use.key or use.is_optional or use.secret in names:
            continue
        for name in _renamed(use.secret, use.by.name):
            meant = unused.get((use.by.namespace, name)) or unused.get((None, name))
            if not meant or name not in (meant.name, use.secret):
                continue
            advice = "Refer to its spec.secret.name, and not to the manifest's name."
            # A chart gives all its objects one prefix, with no kustomize to blame.
            if name == use.secret or not use.by.report.helm_source_at(use.line):
                message = (
                    f"Nothing here makes the Secret {quoted(use.secret)}, and nothing uses "
                    f"{quoted(meant.name)}, which {meant.by.kind}/{name} of line {meant.by.line}"
                )
                yield use, f"{message} makes. {_NAME_REFERENCE if name == meant.name else advice}"
            break


def _renamed(secret: str, reader: str) -> Iterator[str]:
    """Yield a Secret's name with each prefix and suffix that the reader's name may have got."""
    dashes = [dash.start() for dash in re.finditer("-", reader)]
    for start in (0, *(dash + 1 for dash in dashes[:_MAX_PARTS])):
        for end in (len(reader), *dashes[-_MAX_PARTS:]):
            if start < end:
                yield reader[:start] + secret + reader[end:]


def _patched_objects(review: Review) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each object whose keys, or use of keys, a patch may change."""
    for patch in review.incomplete:
        if _matters(patch.kind, repr(patch.value)):
            yield patch.kind, patch.name
    for manifest, where in product(review.manifests, _PATCH_LISTS):
        # Flux's Kustomization has them in its spec.
        for entry in (*manifest.entries(where), *manifest.entries("spec", where)):
            text, target = entry.text() or entry.text("patch"), entry.at("target")
            stated = dict(reversed(_STATED.findall(text)))
            kind = target.kind or stated.get("kind", "")
            name = target.text("name") if target.value else stated.get("name", "")
            if _matters(kind, text) or (kind in _MAKER_KINDS and not text):
                is_plain = re.fullmatch(r"[a-z0-9.-]+", name) and not has_variable(name)
                yield kind, name if is_plain else _ANY_NAME


def _matters(kind: str, patch: str) -> bool:
    return (_ABOUT_KEYS if kind in _MAKER_KINDS else _ABOUT_USES).search(patch) is not None
