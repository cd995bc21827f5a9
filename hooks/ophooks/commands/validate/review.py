"""Go through one file: what is wrong in it, and which Secrets it asks for."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from ophooks.base.metadata_keys import Copying
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, FileReport, Level
from ophooks.commands.inputs import documents, helm_kustomize, trees
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.validate import file_checks, parse_manifest
from ophooks.commands.validate.annotations import NOT_TEXT
from ophooks.commands.validate.file_checks import Ask
from ophooks.commands.validate.parse_manifest import ParsedManifest
from ophooks.kube.objects import Resource
from ophooks.resources import cluster_item_spec, kinds
from ophooks.resources.requests import SecretRequest

# Loose enough for a misspelling. It only saves parsing, and comments do not count.
_MAY_BE_OURS = re.compile(
    r"(?:1|one)pas|secretgen|mittwald|stringsec|basicauth|sshkey|item-?(?:path|name)|auto-?restart"
    r"|reloader|stakater|restart.?window|ophook|/(?:adopt|allow-|prefer|push-|refresh|staged)"
)
# Strict enough to blame a document that cannot be parsed.
_IS_OURS = re.compile(
    r"operator\.1password\.io/(?:item-|auto-)|onepassword\.com/v|secretgenerator\.mittwald\.de/v"
    r"|kind\W{1,9}OnePassword(?:Item|Push)|ophooks/(?:push-|allow-)"
)
_COMMENT = re.compile(r"^[ \t]*+#.*", re.MULTILINE)
_SKIP = re.compile(r"^[ \t]*+#[ \t]*+ophooks:[ \t]*+skip\b", re.MULTILINE)
_CRD = re.compile(r"^kind: CustomResourceDefinition$", re.MULTILINE)
_HELM_SOURCE = re.compile(r"^# Source: (.{1,500})", re.MULTILINE)
_CLUSTER_SCOPED = re.compile(r"Namespace$|Cluster[A-Z]")


@dataclass
class Review:
    report: FileReport
    asks: list[Ask] = field(default_factory=list)
    pushes: list[file_checks.StatedPush] = field(default_factory=list)
    # Every object that may be ours or may deal with a Secret, faulty or not.
    manifests: list[Node] = field(default_factory=list)
    # The same for patches and encrypted objects, which are not checked.
    incomplete: list[Node] = field(default_factory=list)

    @property
    def requests(self) -> list[tuple[Node, SecretRequest]]:
        return [(ask.manifest, ask.request) for ask in self.asks]

    def add(self, manifest: Node, diagnostics: Iterable[Diagnostic]) -> None:
        self.report.diagnostics += (replace(each, manifest=manifest.title) for each in diagnostics)


def review_file(
    source: Input, copying: Copying, namespace: str = "", variables: Variables | None = None
) -> Review:
    """Review a file. The namespace is that of each manifest that states none.

    With `variables`, Flux's are hidden in the result. Without, they are plain text.
    """
    report = FileReport(
        source.name, folder=source.file and source.file.parent, is_stream=not source.file
    )
    review, builder = Review(report), Builder()
    if source.is_chosen and not source.content:
        message = "It is empty. See whether the command that wrote it failed."
        report.diagnostics.append(Diagnostic(None, message))
    is_patch = helm_kustomize.is_patch(source.file)
    is_resource = helm_kustomize.is_listed(source.file, "resources")
    for document in documents.split(source.content):
        helm_source = _HELM_SOURCE.search(document.text)
        report.helm_sources.append((document.first_line, helm_source[1] if helm_source else ""))
        text = _COMMENT.sub("", document.text)
        may_be_ours = _MAY_BE_OURS.search(text.lower())
        for stated in _manifests(source, document, text, builder, report.diagnostics):
            whole = _with_quoted_annotations(stated) if may_be_ours and is_resource else stated
            written = _in_namespace(whole, namespace)
            manifest = variables.hide_in(written) if variables and "${" in text else written
            why = helm_kustomize.PATCH if is_patch else None
            why = helm_kustomize.ENCRYPTED if manifest.at("sops", "mac").value else why
            (review.incomplete if why else review.manifests).append(manifest)
            parsed = parse_manifest.parse(manifest, copying) if may_be_ours else None
            if not parsed and may_be_ours and file_checks.has_annotations(manifest):
                parsed = ParsedManifest()  # It counts as checked, by `file_checks`.
            if parsed and why:
                review.add(manifest, [manifest.note(why)])
            elif parsed:
                report.checked += 1
                review.add(manifest, parsed.diagnostics)
                if not parsed.has_error:
                    if manifest is not written:
                        review.add(manifest, _needs_substitution(written, copying))
                    review.asks += _asks(manifest, parsed.requests, namespace)
    review.asks = list(file_checks.drop_rivals(review.asks, review.add))
    faulty = {entry.line for entry in report.diagnostics if entry.level is Level.ERROR}

    def add_unsaid(manifest: Node, found: Iterable[Diagnostic]) -> None:
        review.add(
            manifest, (each for each in found if each.code != NOT_TEXT or each.line not in faulty)
        )

    file_checks.check(review.manifests, add_unsaid)
    review.pushes += file_checks.pushes(review.manifests, review.add)
    return review


def _asks(manifest: Node, requests: list[SecretRequest], default: str) -> list[Ask]:
    """Repeat a ClusterOnePasswordItem's request for each namespace. A selector gets the default."""
    if not parse_manifest.is_cluster_item(manifest):
        return [Ask(manifest, request) for request in requests]
    names = dict.fromkeys(manifest.at("spec", "namespaces").value or [default])
    selection = cluster_item_spec.selection(Resource(manifest.value))
    selector = None if selection.names else selection.selector
    return [
        Ask(manifest, parse_manifest.in_namespace(request, name), selector)
        for request in requests
        for name in names
    ]


def _needs_substitution(manifest: Node, copying: Copying) -> Iterator[Diagnostic]:
    """Yield a note if a manifest is valid only once its variables are replaced."""
    parsed = parse_manifest.parse(manifest, copying)
    if parsed and parsed.has_error:
        message = "This is valid only once Flux replaces each ${VARIABLE}. No value was checked."
        yield manifest.note(message)


def _in_namespace(manifest: Node, namespace: str) -> Node:
    metadata = manifest.at("metadata")
    is_missing = isinstance(metadata.value, dict) and metadata.value.get("namespace") in (None, "")
    if not (namespace and is_missing) or _CLUSTER_SCOPED.match(manifest.kind):
        return manifest
    return manifest.with_entries({"namespace": Node(namespace, metadata.line)}, "metadata")


def _with_quoted_annotations(manifest: Node) -> Node:
    """Return the manifest as kustomize builds it, with text for a number or a boolean there."""
    quoted = {
        key: replace(entry, value=trees.as_key(entry.value))
        for key, entry in manifest.annotations().items()
        if isinstance(entry.value, int | float)
    }
    return manifest.with_entries(quoted, "metadata", "annotations") if quoted else manifest


def _manifests(
    source: Input, document: Document, text: str, builder: Builder, diagnostics: list[Diagnostic]
) -> Iterator[Node]:
    """Yield the objects of a document that may matter. The text is without its comments."""
    lower, is_ours = text.lower(), _IS_OURS.search(text)
    may_matter = _MAY_BE_OURS.search(lower) or ("secret" in lower and not _CRD.search(text))
    if _SKIP.search(document.text) or not (may_matter or source.is_chosen):
        return
    if helm_kustomize.is_template(document, source.path):
        if is_ours:
            level = Level.ERROR if source.is_chosen else Level.NOTE
            line = document.line_at(document.text.index("{{"))
            diagnostics.append(Diagnostic(line, helm_kustomize.HELM, level))
        return
    try:
        for root in document.nodes(builder):
            if is_ours and (fault := _not_an_object(root)):
                diagnostics.append(fault)
            if may_matter:
                yield from documents.unlisted(root)
    except DiagnosticError as error:
        if is_ours or (source.is_chosen and "{{" not in text):
            diagnostics.append(helm_kustomize.explain(document, error.diagnostic))


def _not_an_object(root: Node) -> Diagnostic | None:
    if isinstance(root.value, str):
        return root.error("This is text and not a map. Put a space after each key's colon.")
    entries = root.children.values() if isinstance(root.value, list) else ()
    if any(isinstance(entry.value, dict) and kinds.kind_of(entry.value) for entry in entries):
        return root.error('kubectl takes no bare list. Use "---", or the items of a List.')
    if root.kind.endswith("List") and isinstance(root.at("items").value, dict):
        return root.at("items").error('items must be a list. Start each entry with "- ".')
    return None
