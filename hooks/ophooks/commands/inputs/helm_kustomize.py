"""Tell the sources of Helm and kustomize from whole manifests, and which of them meet.

A `file` here is a real path, with no link in it.
"""

import os
import re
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
    return path is not None and "{{" in document.text and _is_in_chart(path.absolute())


@lru_cache(maxsize=1)
def _is_in_chart(path: Path) -> bool:
    located = path.parent.resolve() / path.name  # A template may be a link to a file elsewhere.
    folders = (folder for folder in located.parents if folder.name == "templates")
    return any((folder.parent / "Chart.yaml").is_file() for folder in folders)


def is_patch(file: Path | None) -> bool:
    return is_listed(file, "patchesStrategicMerge") or is_listed(file, "patches", "path")


def is_listed(file: Path | None, *where: str) -> bool:
    """Whether a kustomization lists the file there. Only one at or above its folder can."""
    return bool(file and any(file in _listed(folder, *where) for folder in _homes(file.parent)))


def flux_folder(file: Path | None, kustomization: Node) -> Path | None:
    """Return the folder of a Flux Kustomization, if it exists. Its path starts at the root."""
    path = kustomization.text("spec", "path")
    roots = file.parents if file and path.strip("./") else ()
    folders = (root / path.lstrip("/") for root in roots)
    return next((folder.resolve() for folder in filter(os.path.isdir, folders)), None)


@cache
def built_files(folder: Path) -> set[Path]:
    """Return the files that Flux applies for a folder. With no kustomization it takes all below."""
    files: set[Path] = set()
    for name, folders, names in os.walk(folder):
        if _kustomization(current := Path(name)):
            files.update(*(_listed(included, "resources") for included in _included(current)))
            folders.clear()
        else:
            files.update(current / file for file in names)
    return files


def namespace_of(file: Path | None) -> str:
    """Return the namespace that the outermost kustomization at or above a file gives it, if any."""
    for folder in reversed(_homes(file.parent)) if file else ():
        for root in _kustomization(folder):
            if root.text("namespace") and file in built_files(folder):
                return root.text("namespace")
    return ""


def are_apart(folder: Path | None, other: Path | None) -> bool:
    """Whether each is under a kustomization that leaves the other out, as two overlays are."""
    a, b = home(folder), home(other)
    return bool(a and b and a not in _included(b) and b not in _included(a))


def home(folder: Path | None) -> Path | None:
    """Return the nearest folder at or above this one with a kustomization. A stream has none."""
    return next(iter(_homes(folder)), None) if folder else None


@cache
def _homes(folder: Path) -> list[Path]:
    return list(filter(_kustomization, (folder, *folder.parents)))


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
