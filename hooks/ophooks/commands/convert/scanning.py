"""Find ESO's objects in a file, and what else in it refers to them."""

import re
from dataclasses import dataclass, field

from ophooks.commands.convert import config_maps
from ophooks.commands.convert.config_maps import ConfigMap
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level
from ophooks.commands.inputs import documents, helm_kustomize
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.validate import review

TO_CONVERT = ("ExternalSecret", "ClusterExternalSecret", "PushSecret", "ClusterPushSecret")

_GROUP = re.compile(r"(?:generators\.)?external-secrets\.io/")
_KIND = r"""\bkind["']?:\s*+["']?((?:Cluster)?(?:External|Push)Secret)\b"""
_MAY_MATTER = re.compile(
    rf"external-secrets\.io/|{_KIND}|\bkind\W++(?:ConfigMap|\w*SecretStore)|configMapGenerator"
)
_MENTION = re.compile(rf"^[^#\n]{{0,200}}?{_KIND}", re.MULTILINE)
_OWN_KIND = re.compile(rf"""^\W{{0,4}}{_KIND}""", re.MULTILINE)
_PATCHED = re.compile(r"""^kind: (\w+)\nmetadata:\n(?:  .*\n)*?  name: ["']?([^\s"']+)""", re.M)
_HELM = 'This is a Helm template. Convert its output: "helm template CHART | ophooks convert -".'
_PATCH = 'Convert the result: "kustomize build FOLDER | ophooks convert -".'


@dataclass(frozen=True)
class Found:
    document: Document
    node: Node
    is_alone: bool  # It is all of its document.
    before: Document | None  # The document before it, which may be a comment about it.


@dataclass
class File:
    source: Input
    found: list[Found] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)
    config_maps: list[ConfigMap] = field(default_factory=list)
    patched: dict[str, int] = field(default_factory=dict)  # The line that patches each name.


def scan(source: Input) -> File:
    file, builder, before = File(source), Builder(), None
    for document in documents.split(source.content):
        if _MAY_MATTER.search(document.text):
            _scan_document(file, document, before, builder)
        before = document
    return file


def why_patched(place: str) -> str:
    return f"{place} patches it, and would not fit the result. {_PATCH}"


def _scan_document(
    file: File, document: Document, before: Document | None, builder: Builder
) -> None:
    path, own = file.source.path, _OWN_KIND.search(document.text)
    if "{{" in document.text and path and helm_kustomize.is_in_chart(path):
        file.remarks += [Diagnostic(document.line_at(own.end()), _HELM)] if own else []
        return
    try:
        roots = document.nodes(builder)
    except DiagnosticError as error:
        if own or re.search(r"^apiVersion:.*external-secrets\.io/", document.text, re.MULTILINE):
            file.remarks.append(
                Diagnostic(error.diagnostic.line, error.diagnostic.message, _level(bool(own)))
            )
        return
    nodes = [node for root in roots for node in review.unlisted(root)]
    file.config_maps += [one for node in nodes for one in config_maps.within(file.source, node)]
    theirs = [node for node in nodes if _GROUP.match(node.text("apiVersion"))]
    for node in theirs:
        is_wanted = node.text("kind") in TO_CONVERT
        if node.at("sops", "mac").value:
            message = "This is encrypted. Decrypt it first."
            file.remarks.append(Diagnostic(node.line, message, _level(is_wanted)))
        elif is_wanted and path and helm_kustomize.is_patch(path):
            file.remarks.append(Diagnostic(node.line, f"This is a patch. {_PATCH}"))
            file.patched[node.text("metadata", "name")] = node.line
        else:
            is_alone = len(roots) == 1 and node is roots[0]
            file.found.append(Found(document, node, is_alone, before))
    if not theirs and all(node.text("kind") != "CustomResourceDefinition" for node in nodes):
        for node in nodes:
            _note_patches(file, node)
        line, position = document.first_line, 0
        for mention in _MENTION.finditer(document.text):
            line, position = (
                line + document.text.count("\n", position, mention.end()),
                mention.end(),
            )
            message = f"This names the kind {mention[1]}. Change it by hand if that is converted."
            file.remarks.append(Diagnostic(line, message, Level.WARNING))


def _note_patches(file: File, kustomization: Node) -> None:
    """Note each ExternalSecret that kustomize or Flux patches by name, and warn of each store."""
    lists = ("patches",), ("patchesJson6902",), ("spec", "patches")
    for patch in (one for where in lists for one in kustomization.at(*where).children.values()):
        kind, name = patch.text("target", "kind"), patch.text("target", "name")
        if not patch.at("target").value and (found := _PATCHED.search(patch.text("patch"))):
            kind, name = found.groups()
        if kind in TO_CONVERT:
            file.patched[name] = patch.line
        elif kind.endswith("SecretStore"):
            message = "This patches a store, and convert reads it unpatched. Check the vaults."
            file.remarks.append(Diagnostic(patch.line, message, Level.WARNING))


def _level(is_error: bool) -> Level:
    return Level.ERROR if is_error else Level.WARNING
