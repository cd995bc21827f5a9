"""Tell the sources of Helm and kustomize from whole manifests, and which of them meet."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ophooks.commands.diagnostics import Diagnostic, DiagnosticError
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import read
from ophooks.commands.inputs.trees import Builder, Node

HELM = 'This is a Helm template. Check its output: "helm template CHART | ophooks validate -".'
PATCH = 'This is a patch. Check the result: "kustomize build FOLDER | ophooks validate -".'
ENCRYPTED = 'This is encrypted. Check the result: "sops decrypt FILE | ophooks validate -".'

HELM_SYNTAX = re.compile(
    r"\{\{(?:-\s|/\*|[^{}\n]{0,200}\.(?:Values|Release|Chart|Capabilities|Files)\b"
    r"|[^{}\n]{0,200}\|\s{0,9}(?:quote|nindent|toYaml)\b|\s{0,9}(?:end\s*\}|`|\$(?!\w++\s*+[|}])"
    r"|(?:if|range|with|define|include|template|toYaml|tpl|printf|required|default) +[\".$(`]))"
)

_QUOTE_BRACES = (
    'YAML reads a value that starts with "{{" as a map. Put it in quotes: "{{ password }}".'
)
_LEADING_BRACES = re.compile(r"(?:^|[-:,\[] )\s{0,99}\{\{")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")


class Folders:
    """Tells which folders end up in one build of kustomize, and remembers each answer."""

    def __init__(self) -> None:
        self._homes: dict[Path, Path | None] = {}
        self._included: dict[Path, set[Path | None]] = {}

    def are_apart(self, folder: Path, other: Path) -> bool:
        """Whether each is under a kustomization that leaves the other out, as two overlays are."""
        a, b = self.home(folder), self.home(other)
        return bool(a and b and a not in self._includes(b) and b not in self._includes(a))

    def home(self, folder: Path) -> Path | None:
        """Return the nearest folder at or above this one that has a kustomization."""
        if folder not in self._homes:
            if kustomization(folder):
                self._homes[folder] = folder
            else:
                self._homes[folder] = self.home(folder.parent) if folder.name else None
        return self._homes[folder]

    def _includes(self, home: Path) -> set[Path | None]:
        if home not in self._included:
            included: set[Path | None] = {home}
            pending = [home]
            while pending:
                for other in {
                    self.home(path) for path in _listed_folders(pending.pop())
                } - included:
                    included.add(other)
                    pending += filter(None, [other])
            self._included[home] = included
        return self._included[home]


def explain(document: Document, fault: Diagnostic) -> Diagnostic:
    """Name the cause of a document that is not YAML, where braces are to blame."""
    if match := HELM_SYNTAX.search(document.text):
        return Diagnostic(document.line_at(match.start()), HELM)
    line = document.text.split("\n")[(fault.line or 0) - document.first_line :][:1]
    return Diagnostic(fault.line, _QUOTE_BRACES) if _LEADING_BRACES.search("".join(line)) else fault


def is_in_chart(path: Path) -> bool:
    located = path.parent.resolve() / path.name  # A template may be a link to a file elsewhere.
    folders = (folder for folder in located.parents if folder.name == "templates")
    return any((folder.parent / "Chart.yaml").is_file() for folder in folders)


def is_patch(path: Path) -> bool:
    """Whether a kustomization lists the file as a patch. Only one at or above its folder can."""
    real = Path(os.path.realpath(path))
    return any(real in _files(folder).patches for folder in real.parents)


def is_resource(path: Path) -> bool:
    """Whether a kustomization at or above its folder lists the file as a resource."""
    real = Path(os.path.realpath(path))
    return any(real in _files(folder).resources for folder in real.parents)


def kustomization(folder: Path) -> list[Node]:
    """Return the documents of a folder's kustomization, if it has one that can be read."""
    files = filter(os.path.isfile, (folder / name for name in _KUSTOMIZATIONS))
    parts = (part for file in files for part in documents.split(read(file)))
    try:
        return [root for part in parts for root in part.nodes(Builder())]
    except DiagnosticError:
        return []


class _ListedFiles(NamedTuple):
    resources: frozenset[Path]
    patches: frozenset[Path]


@lru_cache(maxsize=256)
def _files(folder: Path) -> _ListedFiles:
    roots = kustomization(folder)

    def listed(name: str, *where: str) -> frozenset[Path]:
        texts = (node.text(*where) for root in roots for node in root.at(name).children.values())
        return frozenset(Path(os.path.normpath(folder / text)) for text in texts if text)

    return _ListedFiles(
        listed("resources"), listed("patchesStrategicMerge") | listed("patches", "path")
    )


def _listed_folders(folder: Path) -> Iterator[Path]:
    for root in kustomization(folder):
        for name in ("resources", "bases", "components"):
            for entry in root.at(name).children.values():
                path = Path(os.path.normpath(folder / entry.text()))
                if os.path.isdir(path):  # noqa: PTH112 - unlike Path's, it takes any text.
                    yield path
