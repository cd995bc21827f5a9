"""What kustomize would do with a repository's files: which it joins, and which it patches."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.review import Review
from ophooks.resources import kinds

ANY_NAME = "*"

_MAKERS = frozenset({"Secret", *(kind.name for kind in kinds.ALL)})
_PATCH_LISTS = ("patches", "patchesJson6902", "patchesStrategicMerge")
_ABOUT_USES = re.compile(r"secretKeyRef|secretName|/env/|/volumes/")
_ABOUT_KEYS = re.compile(r"spec|[dD]ata\b(?<!metadata)|allow-merge")
_STATED = re.compile(r"""\b(kind|name)["']?: *["']?([\w.-]+)""")


class Folders:
    """Which folders end up in one build. Each answer is kept."""

    def __init__(self) -> None:
        self._homes: dict[Path, Path | None] = {}
        self._included: dict[Path, set[Path | None]] = {}

    def are_apart(self, one: Path, other: Path) -> bool:
        """Whether each is under a kustomization that leaves the other out, as two overlays are."""
        a, b = self.home(one), self.home(other)
        return bool(a and b and a not in self._includes(b) and b not in self._includes(a))

    def home(self, folder: Path) -> Path | None:
        """Return the nearest folder at or above this one that has a kustomization."""
        if folder not in self._homes:
            if helm_kustomize.kustomization(folder):
                self._homes[folder] = folder
            else:
                self._homes[folder] = self.home(folder.parent) if folder.name else None
        return self._homes[folder]

    def _includes(self, home: Path) -> set[Path | None]:
        if home not in self._included:
            found: set[Path | None] = {home}
            pending = [home]
            while pending:
                for one in {self.home(path) for path in _listed(pending.pop())} - found:
                    found.add(one)
                    pending += filter(None, [one])
            self._included[home] = found
        return self._included[home]


def _listed(folder: Path) -> Iterator[Path]:
    for root in helm_kustomize.kustomization(folder):
        for name in ("resources", "bases", "components"):
            for entry in root.at(name).children.values():
                path = Path(os.path.normpath(folder / entry.text()))
                if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it takes any text.
                    yield path


def patched(found: Review) -> Iterator[tuple[str, str]]:
    """Yield the kind and name of each object whose keys, or use of keys, a patch may change."""
    for patch in found.incomplete:
        if _matters(patch.text("kind"), repr(patch.value)):
            yield patch.text("kind"), patch.text("metadata", "name")
    for manifest in found.manifests:
        # Flux's Kustomization has them in its spec.
        lists = (one.at(name) for one in (manifest, manifest.at("spec")) for name in _PATCH_LISTS)
        for entry in (entry for one in lists for entry in one.children.values()):
            yield from _targets(entry)


def _targets(entry: Node) -> Iterator[tuple[str, str]]:
    text = entry.text() or entry.text("patch")
    stated = dict(reversed(_STATED.findall(text)))
    target = entry.at("target")
    kind = target.text("kind") or stated.get("kind", "")
    name = target.text("name") if target.value else stated.get("name", "")
    if _matters(kind, text) or (kind in _MAKERS and not text):
        is_plain = re.fullmatch(r"[a-z0-9.-]+", name) and not has_variable(name)
        yield kind, name if is_plain else ANY_NAME


def _matters(kind: str, patch: str) -> bool:
    return (_ABOUT_KEYS if kind in _MAKERS else _ABOUT_USES).search(patch) is not None
