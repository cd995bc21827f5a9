"""Go through one file: what is wrong in it, and which Secrets it asks for.

It compares the manifests too. Only those of one file or stream are sure to meet in one cluster.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import ALLOW_MERGE, ALLOW_PUSH, PREFER, PUSH_KEYS, PUSH_TO, Copying
from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, FileReport, Level
from ophooks.commands.inputs import documents, helm_kustomize, trees
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.validate import annotations, parse_manifest
from ophooks.commands.validate.annotation_table import own_kind
from ophooks.kube.objects import Resource, Secret
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.lookup import folded
from ophooks.onepassword.policy import NamespaceRules
from ophooks.resources import cluster_item_spec, kinds, push_spec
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
_NEEDS_FLUX = "This is valid only once Flux replaces each ${VARIABLE}. No value was checked."


@dataclass
class Ask:
    """A Secret that a manifest asks for."""

    manifest: Node
    request: SecretRequest
    selector: Json | None = None  # A ClusterOnePasswordItem's, in place of the namespace.
    rules: NamespaceRules | None = None  # Of its namespace, if a policy was given.
    is_allowed: bool = True  # Not if that policy denies it, or may.
    keys: frozenset[str] | None = None  # Those that a preview gave.


class StatedPush(NamedTuple):
    manifest: Node
    at: Node  # Its item's path.
    push: push_spec.Push
    is_allowed: bool | None  # By its Secret. None if that is not in the file.


@dataclass
class Review:
    report: FileReport
    asks: list[Ask] = field(default_factory=list)
    pushes: list[StatedPush] = field(default_factory=list)
    # Every object that may be ours or may deal with a Secret, faulty or not.
    manifests: list[Node] = field(default_factory=list)
    # The same for patches and encrypted objects, which are not checked.
    incomplete: list[Node] = field(default_factory=list)

    def add(self, manifest: Node, diagnostics: Iterable[Diagnostic]) -> None:
        self.report.diagnostics += (replace(each, manifest=manifest.title) for each in diagnostics)


def review_file(
    source: Input, copying: Copying, namespace: str = "", variables: Variables | None = None
) -> Review:
    """Review a file. The namespace is that of each manifest that states none.

    With `variables`, Flux's are hidden in the result. Without, they are plain text.
    """
    folder = source.file and source.file.parent
    review = Review(FileReport(source.name, folder=folder, is_stream=not source.file))
    is_patch = helm_kustomize.is_patch(source.file)
    for stated, may_be_ours, has_variables in _manifests(source, review.report):
        written = _in_namespace(stated, namespace)
        manifest = variables.hide_in(written) if variables and has_variables else written
        why = helm_kustomize.PATCH if is_patch else None
        why = helm_kustomize.ENCRYPTED if manifest.at("sops", "mac").value else why
        (review.incomplete if why else review.manifests).append(manifest)
        if not (may_be_ours and (parsed := parse_manifest.parse(manifest, copying))):
            continue
        if why:
            review.add(manifest, [manifest.note(why)])
            continue
        review.report.checked += 1
        review.add(manifest, parsed.diagnostics)
        if not parsed.has_error:
            review.asks += _asks(manifest, parsed.requests, namespace)
            as_written = parse_manifest.parse(written, copying) if manifest is not written else None
            if as_written and as_written.has_error:
                review.add(manifest, [manifest.note(_NEEDS_FLUX)])
    review.asks = list(_without_rivals(review))
    _check_lifecycles(review)
    _check_annotations(review)
    _check_pushes(review)
    return review


def _asks(manifest: Node, requests: list[SecretRequest], default: str) -> list[Ask]:
    """Repeat a ClusterOnePasswordItem's request for each namespace. A selector gets the default."""
    if not parse_manifest.is_cluster_item(manifest):
        return [Ask(manifest, request) for request in requests]
    names = dict.fromkeys(manifest.at("spec", "namespaces").value or [default])
    selection = cluster_item_spec.selection(Resource(manifest.value))
    selector = None if selection.names else selection.selector
    (request,) = requests
    return [Ask(manifest, parse_manifest.in_namespace(request, name), selector) for name in names]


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


def _manifests(source: Input, report: FileReport) -> Iterator[tuple[Node, bool, bool]]:
    """Yield each object that may matter, whether it may be ours, and whether it has variables."""
    if source.is_chosen and not source.content:
        message = "It is empty. See whether the command that wrote it failed."
        report.diagnostics.append(Diagnostic(None, message))
    builder, is_resource = Builder(), helm_kustomize.is_listed(source.file, "resources")
    for document in documents.split(source.content):
        helm_source = _HELM_SOURCE.search(document.text)
        report.helm_sources.append((document.first_line, helm_source[1] if helm_source else ""))
        text = _COMMENT.sub("", document.text)
        may_be_ours, is_ours = bool(_MAY_BE_OURS.search(text.lower())), _IS_OURS.search(text)
        may_matter = may_be_ours or ("secret" in text.lower() and not _CRD.search(text))
        if _SKIP.search(document.text) or not (may_matter or source.is_chosen):
            continue
        if helm_kustomize.is_template(document, source.path):
            if is_ours:
                level = Level.ERROR if source.is_chosen else Level.NOTE
                line = document.line_at(document.text.index("{{"))
                report.diagnostics.append(Diagnostic(line, helm_kustomize.HELM, level))
            continue
        try:
            for root in document.nodes(builder):
                if is_ours and (fault := _not_an_object(root)):
                    report.diagnostics.append(fault)
                for node in documents.unlisted(root) if may_matter else ():
                    built = _with_quoted_annotations(node) if may_be_ours and is_resource else node
                    yield built, may_be_ours, "${" in text
        except DiagnosticError as error:
            if is_ours or (source.is_chosen and "{{" not in text):
                report.diagnostics.append(helm_kustomize.explain(document, error.diagnostic))


def _not_an_object(root: Node) -> Diagnostic | None:
    if isinstance(root.value, str):
        return root.error("This is text and not a map. Put a space after each key's colon.")
    entries = root.children.values() if isinstance(root.value, list) else ()
    if any(isinstance(entry.value, dict) and kinds.kind_of(entry.value) for entry in entries):
        return root.error('kubectl takes no bare list. Use "---", or the items of a List.')
    if root.kind.endswith("List") and isinstance(root.at("items").value, dict):
        return root.at("items").error('items must be a list. Start each entry with "- ".')
    return None


def _check_annotations(review: Review) -> None:
    faulty = {entry.line for entry in review.report.diagnostics if entry.level is Level.ERROR}
    common = {pair for manifest in review.manifests for pair in annotations.common(manifest)}
    for manifest in review.manifests:
        for fault in annotations.check(manifest, common):
            if fault.code != annotations.NOT_TEXT or fault.line not in faulty:
                review.add(manifest, [fault])


def _without_rivals(review: Review) -> Iterator[Ask]:
    """Yield the requests that would be met, and report each that an earlier one blocks."""
    # An object that is stated again replaces itself.
    parents = (ask.request.parent for ask in review.asks)
    last = {(parent.namespace, parent.reference): parent for parent in parents}
    first: dict[tuple[str, str | None], Ask] = {}
    for ask in review.asks:
        request = ask.request
        if request.parent is not last[request.parent.namespace, request.parent.reference]:
            continue
        # None is the whole Secret. Manifests that merge share the Secret, but no key.
        claims = [*([] if request.target.record_id else [None]), *sorted(request.source.named_keys)]
        for key, rival in [(key, first.setdefault((request.address, key), ask)) for key in claims]:
            if rival is not ask and not _may_share(request, rival.request):
                part = "" if key is None else f"the key {quoted(key)} of "
                message = (
                    f"{rival.request.parent.reference} of line {rival.manifest.line} asks for "
                    f"{part}the Secret {quoted(request.target.name)} too, and only one can have "
                    "it. Use another name."
                )
                review.add(ask.manifest, [ask.manifest.error(message)])
                break
        else:
            yield ask


def _may_share(request: SecretRequest, rival: SecretRequest) -> bool:
    """Whether both are workloads that may mean one item. An ID or "." could be any title."""
    if not (isinstance(request.parent, Workload) and isinstance(rival.parent, Workload)):
        return False
    (ours,), (theirs,) = request.source.paths, rival.source.paths
    return all(
        left.casefold() == right.casefold()
        or any(looks_like_id(part) or part == "." for part in (left, right))
        for left, right in ((ours.vault, theirs.vault), (ours.item, theirs.item))
    )


def _check_lifecycles(review: Review) -> None:
    """Find lifecycle fields that cannot have the effect that was meant."""
    ours = [manifest for manifest in review.manifests if kinds.kind_of(manifest.typed)]
    secrets = (manifest for manifest in review.manifests if manifest.is_core("Secret"))
    makers = {_secret_address(maker): maker for maker in (*secrets, *ours) if not _merges(maker)}
    for manifest in ours:
        maker = makers.get(_secret_address(manifest)) if _merges(manifest) else None
        if maker and maker.text("metadata", "annotations", ALLOW_MERGE) != "true":
            message = (
                f"The Secret {quoted(_secret_address(manifest)[1])} does not allow merging. "
                f"Give the {maker.kind} of line {maker.line} the annotation "
                f'{ALLOW_MERGE}: "true".'
            )
            review.add(manifest, [manifest.at("spec", "secret", "mode").warning(message)])
        for name in ("rotateEvery", "forceRegenerate"):
            if manifest.text("spec", "updates") == "Once" and manifest.at("spec", name).value:
                message = f"With updates: Once nothing is renewed, so {name} has no effect."
                review.add(manifest, [manifest.at("spec", name).warning(message)])


def _merges(manifest: Node) -> bool:
    return manifest.text("spec", "secret", "mode") == "Merge"


def _secret_address(manifest: Node) -> tuple[str, str]:
    return manifest.namespace, manifest.text("spec", "secret", "name") or manifest.name


def _check_pushes(review: Review) -> None:
    """Gather each push: of a OnePasswordPush, a Secret, or the Secret that cert-manager makes."""
    secrets = {
        (manifest.namespace, manifest.text("spec", "secretName") or manifest.name): manifest
        for manifest in review.manifests
        if _secret_annotations(manifest)
    }
    pushers: dict[tuple[ItemPath, str], Node] = {}  # The first to push to each field of an item.
    for manifest in review.manifests:
        secret, push, at = manifest, None, manifest.at("spec", "itemPath")
        is_allowed: bool | None = True
        if entries := _secret_annotations(manifest):
            push, at = _annotated_push(review, manifest, entries), entries.at(PUSH_TO)
        elif own_kind(manifest) is kinds.PUSH:
            with suppress(Problem):  # `parse_manifest` reports it.
                raw: Json = {**manifest.typed, "metadata": {}, "spec": manifest.at("spec").value}
                push = push_spec.parse(Resource(raw))
                secret = secrets.get((manifest.namespace, push.secret_name), manifest)
            entries = _secret_annotations(secret)
            is_allowed = entries.text(ALLOW_PUSH) == "true" if entries else None
        if not push:
            continue
        review.pushes.append(StatedPush(manifest, at, push, is_allowed))
        keys = ["tls.crt", "tls.key"] if secret.kind == "Certificate" else secret.data_keys
        # Each namespace may have its own default vault.
        vault = f"./{manifest.namespace}" if push.path.vault == "." else folded(push.path.vault)
        path = ItemPath(vault, folded(push.path.item))
        for label in map(str, push.keys or keys):
            if (rival := pushers.setdefault((path, label), manifest).title) != manifest.title:
                fault = f"{rival} pushes {quoted(label)} to this item too."
                review.add(manifest, [at.error(f"{fault} Use another field or item.")])
                break


def _secret_annotations(manifest: Node) -> Node | None:
    if manifest.text("apiVersion").startswith("cert-manager.io/"):
        return manifest.at("spec", "secretTemplate", "annotations")
    return manifest.at("metadata", "annotations") if manifest.is_core("Secret") else None


def _annotated_push(review: Review, manifest: Node, entries: Node) -> push_spec.Push | None:
    """Return the push that a Secret's annotations ask for, or report what is wrong with them."""
    stated = present({key: entries.at(key).value for key in (PUSH_TO, PUSH_KEYS, PREFER)})
    is_helm = helm_kustomize.HELM_SYNTAX.search
    if any(not isinstance(text, str) or is_helm(text) for text in stated.values()):
        return None  # `annotations.check` reports that.
    if PUSH_TO not in stated:
        unread = f"does nothing without {PUSH_TO}."
        review.add(manifest, (entries.at(key).warning(f"{key} {unread}") for key in stated))
        return None
    raw = {"kind": "Secret", "type": manifest.text("type"), "metadata": {"annotations": stated}}
    try:
        return push_spec.parse(Secret(raw))
    except Problem as problem:
        for fault in (problem, *problem.others):
            entry = entries.at(fault.where[-1] if fault.where[1:] else PUSH_TO)
            review.add(manifest, [entry.error(fault.message)])
        return None
