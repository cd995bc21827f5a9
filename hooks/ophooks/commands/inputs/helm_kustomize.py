"""Tell the sources of Helm and kustomize from whole manifests, and which of them meet."""

import os
import re
from collections.abc import Iterable
from functools import cache, lru_cache
from pathlib import Path

from ophooks.commands.diagnostics import Diagnostic, DiagnosticError
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import read
from ophooks.commands.inputs.trees import Node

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
_FOLDER_LISTS = ("resources", "bases", "components")


def explain(document: Document, fault: Diagnostic) -> Diagnostic:
    """Name the cause of a document that is not YAML, where braces are to blame."""
    if match := HELM_SYNTAX.search(document.text):
        return Diagnostic(document.line_at(match.start()), HELM)
    line = document.lines.get(fault.line or 0, "")
    return Diagnostic(fault.line, _QUOTE_BRACES) if _LEADING_BRACES.search(line) else fault


def is_template(document: Document, path: Path | None) -> bool:
    """Whether a document has braces and is in the templates of a Helm chart."""
    if not (path and "{{" in document.text):
        return False
    located = path.parent.resolve() / path.name  # A template may be a link to a file elsewhere.
    folders = (folder for folder in located.parents if folder.name == "templates")
    return any((folder.parent / "Chart.yaml").is_file() for folder in folders)


def is_patch(path: Path | None) -> bool:
    return is_listed(path, "patchesStrategicMerge") or is_listed(path, "patches", "path")


def is_listed(path: Path | None, *where: str) -> bool:
    """Whether a kustomization lists the file there. Only one at or above its folder can."""
    real = path and _real(path)
    return bool(real and any(real in _listed(folder, *where) for folder in real.parents))


def find_folder(file: Path, from_root: str) -> Path | None:
    """Return the folder that a path from the root of a file's repository names, if it exists."""
    roots = _real(file).parents if from_root.strip("./") else ()
    folders = (root / from_root.lstrip("/") for root in roots)
    return next(map(_real, filter(os.path.isdir, folders)), None)


def is_built(path: Path, folder: Path) -> bool:
    """Whether Flux applies a file for a folder. With no kustomization there, it takes all below."""
    real = _real(path)
    if _kustomization(folder):
        return any(real in _listed(included, "resources") for included in _included(folder))
    below = [parent for parent in real.parents if parent.is_relative_to(folder)]
    nested = next(filter(_kustomization, reversed(below)), None)
    return is_built(path, nested) if nested else bool(below)


def namespaces_of(path: Path, flux_objects: Iterable[tuple[Path, Node]] = ()) -> list[str]:
    """Return the namespaces that Flux, or else a kustomization at or above it, gives a file."""
    targets = [
        target
        for file, node in flux_objects
        if (target := node.text("spec", "targetNamespace"))
        and (folder := find_folder(file, node.text("spec", "path")))
        and is_built(path, folder)
    ]
    outermost_first = [
        root.text("namespace")
        for parent in reversed(_real(path).parents)
        for root in _kustomization(parent)
        if root.text("namespace") and is_built(path, parent)
    ]
    return list(dict.fromkeys(targets)) or outermost_first[:1]


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def are_apart(folder: Path | None, other: Path | None) -> bool:
    """Whether each is under a kustomization that leaves the other out, as two overlays are."""
    a, b = home(folder), home(other)
    return bool(a and b and a not in _included(b) and b not in _included(a))


@cache
def home(folder: Path | None) -> Path | None:
    """Return the nearest folder at or above this one with a kustomization. A stream has none."""
    return next(filter(_kustomization, (folder, *folder.parents)), None) if folder else None


@cache
def _included(start: Path) -> set[Path]:
    """Return the folders of all kustomizations that end up in the build of this one."""
    included, pending = {start}, [start]
    while pending:
        folder = pending.pop()
        paths = (path for name in _FOLDER_LISTS for path in _listed(folder, name))
        # Unlike Path.is_dir, os.path.isdir takes any text.
        homes = set(filter(None, map(home, filter(os.path.isdir, paths))))
        pending += homes - included
        included |= homes
    return included


@lru_cache(maxsize=1024)
def _listed(folder: Path, name: str, *where: str) -> set[Path]:
    """Return the paths in one list of a folder's kustomization. `where` leads into each entry."""
    texts = (entry.text(*where) for root in _kustomization(folder) for entry in root.entries(name))
    return {Path(os.path.normpath(folder / text)) for text in texts if text}


@lru_cache(maxsize=256)
def _kustomization(folder: Path) -> list[Node]:
    """Return the documents of a folder's kustomization, if it has one that can be read."""
    files = filter(os.path.isfile, (folder / name for name in _KUSTOMIZATIONS))
    try:
        return [root for file in files for root in documents.roots(read(file))]
    except DiagnosticError:
        return []
