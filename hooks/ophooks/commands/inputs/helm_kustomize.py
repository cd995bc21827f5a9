"""Tell the sources of Helm and kustomize from whole manifests."""

import os
import re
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


def explain(document: Document, fault: Diagnostic) -> Diagnostic:
    """Name the cause of a document that is not YAML, where braces are to blame."""
    if found := HELM_SYNTAX.search(document.text):
        return Diagnostic(document.line_at(found.start()), HELM)
    line = document.text.split("\n")[(fault.line or 0) - document.first_line :][:1]
    return Diagnostic(fault.line, _QUOTE_BRACES) if _LEADING_BRACES.search("".join(line)) else fault


def is_in_chart(path: Path) -> bool:
    located = path.parent.resolve() / path.name  # A template may be a link to a file elsewhere.
    folders = (one for one in located.parents if one.name == "templates")
    return any((one.parent / "Chart.yaml").is_file() for one in folders)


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


class _Files(NamedTuple):
    resources: frozenset[Path]
    patches: frozenset[Path]


@lru_cache(maxsize=256)
def _files(folder: Path) -> _Files:
    roots = kustomization(folder)

    def listed(name: str, *where: str) -> frozenset[Path]:
        texts = (one.text(*where) for root in roots for one in root.at(name).children.values())
        return frozenset(Path(os.path.normpath(folder / text)) for text in texts if text)

    return _Files(listed("resources"), listed("patchesStrategicMerge") | listed("patches", "path"))
