"""Check each key that a manifest reads against the Secrets that the same input makes.

One input may hold several overlays or clusters, each with a Secret of the same name. So a reader
goes by the makers in its own file, or else in its folder, or else under its kustomization, or else
by all. Of these, any one that has the key or may have it is enough.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, listed, quoted
from ophooks.commands.authoring import kustomizations, made_secrets, renames, secret_uses
from ophooks.commands.authoring.made_secrets import Made, ResolvedKeys
from ophooks.commands.authoring.secret_uses import Use
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.review import Review
from ophooks.kube import workloads

# How many makers of one name are looked at one by one, so that the time stays linear.
_MAX_COMPARED = 16

_Scope = tuple[str, str | Path]
_ALL = ("all", "")


class _File(NamedTuple):
    name: str
    folder: Path | None  # None for a stream.
    scopes: list[_Scope]  # From the narrowest.
    remarks: list[Diagnostic]


class _Read(NamedTuple):
    file: _File
    use: Use
    namespace: str
    kind: str
    name: str
    title: str
    is_workload: bool


@dataclass
class _Makers:
    """All that make a Secret of one name in one scope."""

    first: list[tuple[_File, Made]] = field(default_factory=list)
    keys: set[str] = field(default_factory=set)
    is_open: bool = False
    is_owned: bool = True

    def add(self, file: _File, made: Made, *, is_patched: bool) -> None:
        if len(self.first) < _MAX_COMPARED:
            self.first.append((file, made))
        self.keys |= made.keys or set()
        self.is_open |= made.keys is None or is_patched or any(map(has_variable, made.keys))
        self.is_owned &= made.is_owned

    def may_have(self, key: str) -> bool:
        return self.is_open or key in self.keys


class KeyCheck:
    """It keeps a few words for each Secret and reference, and no manifest."""

    def __init__(self) -> None:
        self._made: list[tuple[_File, Made]] = []
        self._reads: list[_Read] = []
        self._suspects: list[tuple[_File, renames.Suspect]] = []
        self._patched: set[tuple[str, str]] = set()
        self._labels: dict[str, Json] = {}  # Of each Namespace.
        self._folders = kustomizations.Folders()
        self._makers: defaultdict[tuple[_Scope, str | None, str], _Makers] = defaultdict(_Makers)

    def add(self, source: Input, found: Review, resolved: ResolvedKeys) -> None:
        if not (found.manifests or found.incomplete):
            return
        file = self._file(source, found)
        made = list(made_secrets.of(found, resolved))
        uses = [(manifest, use) for manifest in found.manifests for use in secret_uses.of(manifest)]
        for suspect in renames.suspects(made, uses):
            # A chart gives all its objects one prefix, with no kustomize to blame.
            if not (suspect.is_renamed and found.helm_source_at(suspect.remark.line)):
                self._suspects.append((file, suspect))
        self._made += ((file, one) for one in made)
        self._patched.update(kustomizations.patched(found) if file.folder else ())
        for manifest, use in uses:
            if use.key and not (use.is_optional or has_variable(use.key)):
                namespace, name = (manifest.text("metadata", one) for one in ("namespace", "name"))
                reader = (namespace, manifest.text("kind"), name, manifest.title)
                is_workload = workloads.kind_of(manifest.typed) is not None
                self._reads.append(_Read(file, use, *reader, is_workload))
        for manifest in found.manifests:
            if manifest.typed == {"apiVersion": "v1", "kind": "Namespace"}:
                labels = manifest.at("metadata", "labels").children.items()
                self._labels[manifest.text("metadata", "name")] = {k: v.value for k, v in labels}

    def finish(self) -> None:
        """Add a remark on each missing key and wrong name to the review of its file."""
        merged = {(made.namespace, made.name) for _, made in self._made if made.is_merged}
        for file, made in self._made:
            namespace = made.namespace if made.selector is None else None
            is_patched = self._is_patched(file, made.kind, made.manifest)
            for scope in file.scopes:
                self._makers[scope, namespace, made.name].add(file, made, is_patched=is_patched)
        for file, (space, secret, remark, _) in self._suspects:
            if not any((_ALL, one, secret) in self._makers for one in (space, "", None)):
                file.remarks.append(remark)
        for read in self._reads:
            is_merged = not merged.isdisjoint(
                (one, read.use.secret) for one in (read.namespace, "")
            )
            if not (is_merged or self._is_patched(read.file, read.kind, read.name)):
                read.file.remarks.extend(filter(None, [self._check(read)]))

    def _file(self, source: Input, found: Review) -> _File:
        folder = source.path.resolve().parent if source.path and source.path.is_file() else None
        home = self._folders.home(folder) if folder else None
        places = {"file": source.name, "folder": folder, "kustomization": home}
        scopes: list[_Scope] = [(name, place) for name, place in places.items() if place]
        return _File(source.name, folder, [*scopes, _ALL], found.remarks)

    def _check(self, read: _Read) -> Diagnostic | None:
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
        if any(one and one.may_have(key) for one in others):
            return None
        near = (one for one in makers.first if read.namespace or self._meet(read.file, one[0]))
        return next((_missing(read, makers, *one, is_sure=False) for one in near), None)

    def _check_selected(self, read: _Read) -> Diagnostic | None:
        """Check a key of a Secret that a ClusterOnePasswordItem makes where its selector fits."""
        makers = self._makers.get((_ALL, None, read.use.secret))
        if makers is None or makers.may_have(read.use.key):
            return None
        for file, made in makers.first:
            if _selects(made.selector or {}, read.namespace, self._labels.get(read.namespace)):
                return _missing(read, makers, file, made, is_sure=False)
        return None

    def _meet(self, one: _File, other: _File) -> bool:
        return not (
            one.folder and other.folder and self._folders.are_apart(one.folder, other.folder)
        )

    def _is_patched(self, file: _File, kind: str, name: str) -> bool:
        names = (name, kustomizations.ANY_NAME)
        return file.folder is not None and any((kind, one) in self._patched for one in names)


def _selects(selector: Json, namespace: str, labels: Json | None) -> bool:
    """Whether a selector is known to fit. Without the Namespace, only an empty one is."""
    wanted = (selector.get("matchLabels") or {}).items()
    terms = [(key, "In", [value]) for key, value in wanted if value is not None]
    for one in selector.get("matchExpressions") or []:
        terms.append((one["key"], one["operator"], one.get("values")))
    if labels is None:
        return not terms
    labels = labels | {"kubernetes.io/metadata.name": namespace}
    return all(
        (labels.get(key) in values if values else key in labels) == (operator in ("In", "Exists"))
        for key, operator, values in terms
    )


def _missing(read: _Read, makers: _Makers, file: _File, made: Made, *, is_sure: bool) -> Diagnostic:
    # A filled Secret is there twice: with its own keys, and with the item's.
    same = (one for other, one in makers.first if other is file and one.line == made.line)
    keys = {key for one in same for key in one.keys or ()}
    place = f"line {made.line}" if file is read.file else f"{file.name}:{made.line}"
    message = (
        f"The Secret {quoted(made.name)} has no key {quoted(read.use.key)}."
        f"{did_you_mean(read.use.key, keys)} {made.kind}/{made.manifest} of {place} "
        f"makes it with {listed(sorted(keys)) or 'no keys'}."
    )
    return Diagnostic(read.use.line, message, Level.ERROR if is_sure else Level.WARNING, read.title)
