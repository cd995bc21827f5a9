"""Check each key that a manifest reads against the Secrets that the same input makes.

One input may hold several overlays or clusters, each with a Secret of the same name. So a reader
goes by the makers in its own file, or else in its folder, or else under its kustomization, or else
by all. Of these, any one that has the key or may have it is enough.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, FileReport, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate import secret_references
from ophooks.commands.validate.review import Review
from ophooks.commands.validate.secret_references import MadeSecret, SecretUse, secret_uses
from ophooks.kube import workloads
from ophooks.resources import kinds

# How many makers of one name are looked at one by one, so that the time stays linear.
_MAX_COMPARED = 16
_MAX_PARTS = 6  # Of a prefix or a suffix, between dashes.
_OUR_KINDS = frozenset(kind.name for kind in kinds.ALL)

_Scope = tuple[str, str | Path]
_ALL = ("all", "")


class _FileScopes(NamedTuple):
    report: FileReport
    folder: Path | None  # None for a stream.
    scopes: list[_Scope]  # From the narrowest.


class _KeyRead(NamedTuple):
    file: _FileScopes
    use: SecretUse
    namespace: str
    kind: str
    name: str
    title: str
    is_workload: bool


@dataclass
class _Makers:
    """The manifests that make a Secret of one name in one scope."""

    first: list[tuple[_FileScopes, MadeSecret]] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    is_open: bool = False
    is_owned: bool = True

    def add(self, file: _FileScopes, made: MadeSecret, *, is_patched: bool) -> None:
        if len(self.first) < _MAX_COMPARED:
            self.first.append((file, made))
        self.keys |= made.keys or set()
        self.is_open |= made.keys is None or is_patched or any(map(has_variable, made.keys))
        self.is_owned &= made.is_owned

    def may_have(self, key: str) -> bool:
        return self.is_open or key in self.keys


class KeyCheck:
    """Gathers the Secrets and references of all files. To save memory it keeps no manifest."""

    def __init__(self) -> None:
        self._made: list[tuple[_FileScopes, MadeSecret]] = []
        self._reads: list[_KeyRead] = []
        # Each stands unless some file makes a Secret with that namespace and name.
        self._wrong_names: list[tuple[_FileScopes, str, str, Diagnostic]] = []
        self._patched: set[tuple[str, str]] = set()
        self._labels: dict[str, Json] = {}  # Of each Namespace.
        self._makers: defaultdict[tuple[_Scope, str | None, str], _Makers] = defaultdict(_Makers)

    def add(self, source: Input, review: Review, resolved: secret_references.ResolvedKeys) -> None:
        if not (review.manifests or review.incomplete):
            return
        file = _scopes(source, review)
        made = list(secret_references.made_secrets(review, resolved))
        uses = [(node, use) for node in review.manifests for use in secret_uses(node)]
        self._wrong_names += _wrong_names(file, made, uses)
        self._made += ((file, secret) for secret in made)
        self._patched.update(secret_references.patched_objects(review) if file.folder else ())
        for manifest, use in uses:
            if use.key and not (use.is_optional or has_variable(use.key)):
                reader = (manifest.namespace, manifest.kind, manifest.name, manifest.title)
                is_workload = workloads.kind_of(manifest.typed) is not None
                self._reads.append(_KeyRead(file, use, *reader, is_workload))
        for manifest in review.manifests:
            if manifest.is_core("Namespace"):
                labels = manifest.at("metadata", "labels").children.items()
                self._labels[manifest.name] = {key: label.value for key, label in labels}

    def finish(self) -> None:
        """Add a diagnostic on each missing key and wrong name to the review of its file."""
        merged = {(made.namespace, made.name) for _, made in self._made if made.is_merged}
        for file, made in self._made:
            namespace = made.namespace if made.selector is None else None
            is_patched = self._is_patched(file, made.kind, made.manifest_name)
            for scope in file.scopes:
                self._makers[scope, namespace, made.name].add(file, made, is_patched=is_patched)
        for file, namespace, secret, diagnostic in self._wrong_names:
            if not any((_ALL, space, secret) in self._makers for space in (namespace, "", None)):
                file.report.diagnostics.append(diagnostic)
        for read in self._reads:
            is_merged = merged & {(read.namespace, read.use.secret), ("", read.use.secret)}
            if not (is_merged or self._is_patched(read.file, read.kind, read.name)):
                read.file.report.diagnostics.extend(filter(None, [self._check(read)]))

    def _check(self, read: _KeyRead) -> Diagnostic | None:
        secret, key = read.use.secret, read.use.key
        for scope in read.file.scopes:
            if makers := self._makers.get((scope, read.namespace, secret)):
                break
        else:
            return self._check_selected(read)
        if makers.may_have(key):
            return None
        if scope[0] in ("file", "folder"):
            is_sure = makers.is_owned and read.is_workload
            return _missing(read, makers, *makers.first[0], is_sure=is_sure)
        others = (self._makers.get((scope, namespace, secret)) for namespace in ("", None))
        if any(other and other.may_have(key) for other in others):
            return None
        for file, made in makers.first:
            if read.namespace or not helm_kustomize.are_apart(read.file.folder, file.folder):
                return _missing(read, makers, file, made, is_sure=False)
        return None

    def _check_selected(self, read: _KeyRead) -> Diagnostic | None:
        """Check a key of a Secret that a ClusterOnePasswordItem makes where its selector fits."""
        makers = self._makers.get((_ALL, None, read.use.secret))
        if makers is None or makers.may_have(read.use.key):
            return None
        for file, made in makers.first:
            if _selects(made.selector or {}, read.namespace, self._labels.get(read.namespace)):
                return _missing(read, makers, file, made, is_sure=False)
        return None

    def _is_patched(self, file: _FileScopes, kind: str, name: str) -> bool:
        names = (name, secret_references.ANY_NAME)
        return file.folder is not None and any((kind, text) in self._patched for text in names)


def _scopes(source: Input, review: Review) -> _FileScopes:
    folder = source.folder
    places = {"file": source.name, "folder": folder, "kustomization": helm_kustomize.home(folder)}
    scopes: list[_Scope] = [(name, place) for name, place in places.items() if place]
    return _FileScopes(review.report, folder, [*scopes, _ALL])


def _selects(selector: Json, namespace: str, labels: Json | None) -> bool:
    """Whether a selector is known to fit. Without the Namespace, only an empty one is."""
    wanted = (selector.get("matchLabels") or {}).items()
    terms = [(key, "In", [value]) for key, value in wanted if value is not None]
    for term in selector.get("matchExpressions") or []:
        terms.append((term["key"], term["operator"], term.get("values")))
    if labels is None:
        return not terms
    labels = labels | {"kubernetes.io/metadata.name": namespace}
    return all(
        (labels.get(key) in values if values else key in labels) == (operator in ("In", "Exists"))
        for key, operator, values in terms
    )


def _missing(
    read: _KeyRead, makers: _Makers, file: _FileScopes, made: MadeSecret, *, is_sure: bool
) -> Diagnostic:
    # A filled Secret is there twice: with its own keys, and with the item's.
    same = (other for home, other in makers.first if home is file and other.line == made.line)
    keys = {key for secret in same for key in secret.keys or ()}
    place = f"line {made.line}" if file is read.file else f"{file.report.name}:{made.line}"
    message = (
        f"The Secret {quoted(made.name)} has no key {quoted(read.use.key)}."
        f"{did_you_mean(read.use.key, keys)} {made.kind}/{made.manifest_name} of {place} "
        f"makes it with {listed(sorted(keys)) or 'no keys'}."
    )
    return Diagnostic(read.use.line, message, Level.ERROR if is_sure else Level.WARNING, read.title)


def _wrong_names(
    file: _FileScopes, made: Sequence[MadeSecret], uses: Sequence[tuple[Node, SecretUse]]
) -> Iterator[tuple[_FileScopes, str, str, Diagnostic]]:
    """Yield a warning on each use that seems meant for one of our Secrets, but has another name.

    kustomize leaves no trace of a namePrefix. What shows is a Secret that nothing in the file uses,
    and a reference that nothing in it meets, whose names differ by how the reader's own name starts
    or ends.
    """
    names = {secret.name for secret in made}
    used = {use.secret for _, use in uses}
    unused = {
        (secret.namespace if secret.selector is None else None, secret.manifest_name): secret
        for secret in made
        if secret.is_owned and secret.kind in _OUR_KINDS and secret.name not in used
    }
    for manifest, use in uses:
        if not unused or use.key or use.is_optional or use.secret in names:
            continue
        for name in _renamed(use.secret, manifest.name):
            meant = unused.get((manifest.namespace, name)) or unused.get((None, name))
            if meant and (advice := _advice(use, meant)):
                message = (
                    f"Nothing here makes the Secret {quoted(use.secret)}, and nothing uses "
                    f"{quoted(meant.name)}, which {meant.kind}/{name} of line {meant.line} makes."
                )
                warning = Diagnostic(use.line, f"{message} {advice}", Level.WARNING, manifest.title)
                # A chart gives all its objects one prefix, with no kustomize to blame.
                if name == use.secret or not file.report.helm_source_at(use.line):
                    yield file, manifest.namespace, use.secret, warning
                break


def _advice(use: SecretUse, meant: MadeSecret) -> str | None:
    if meant.name == meant.manifest_name:
        return (
            "If kustomize has renamed that, give it the nameReference configuration in "
            "examples/kustomize/name-references of ophooks."
        )
    if meant.manifest_name == use.secret:
        return "Refer to its spec.secret.name, and not to the manifest's name."
    return None


def _renamed(secret: str, reader: str) -> Iterator[str]:
    """Yield a Secret's name with each prefix and suffix that the reader's name may have got."""
    dashes = [dash.start() for dash in re.finditer("-", reader)]
    for start in (0, *(dash + 1 for dash in dashes[:_MAX_PARTS])):
        for end in (len(reader), *dashes[-_MAX_PARTS:]):
            if start < end:
                yield reader[:start] + secret + reader[end:]
