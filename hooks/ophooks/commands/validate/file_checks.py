"""The checks that compare the manifests of a file: rival writers, merges, pushes and restarts.

Only the manifests of one file or stream are sure to meet in one cluster.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from ophooks.base import metadata_keys
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import ALLOW_MERGE, ALLOW_PUSH, PUSH_TO
from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.helm_kustomize import HELM_SYNTAX
from ophooks.commands.inputs.trees import Node
from ophooks.commands.validate import annotations, helm_values
from ophooks.commands.validate.annotations import Place
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret
from ophooks.kube.workloads import Workload
from ophooks.onepassword.items import ItemPath, looks_like_id
from ophooks.onepassword.lookup import folded
from ophooks.onepassword.policy import NamespaceRules
from ophooks.resources import kinds, push_spec
from ophooks.resources.requests import SecretRequest
from ophooks.restart import reloader

_PUSH_ANNOTATIONS = (PUSH_TO, metadata_keys.PUSH_KEYS, metadata_keys.PREFER)

Report = Callable[[Node, Iterable[Diagnostic]], None]  # Takes those about one manifest.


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


def check(manifests: Sequence[Node], report: Report) -> None:
    _check_lifecycles(manifests, report)
    common = {pair for manifest in manifests for pair in annotations.common(manifest)}
    for manifest in manifests:
        report(manifest, annotations.check_places(manifest, common))
        for metadata in annotations.stated_maps(manifest):
            report(manifest, annotations.check_own_keys(metadata))
        report(manifest, [*helm_values.check(manifest), *_check_restarts(manifest)])


def has_annotations(manifest: Node) -> bool:
    """Whether `check` has an annotation of the manifest to look at."""
    maps = (metadata.at("annotations") for metadata in annotations.stated_maps(manifest))
    keys = (str(key) for entries in maps for key in entries.children)
    is_followed = bool(_restart_holders(manifest))
    return any(helm_values.entries(manifest)) or any(
        is_followed if reloader.is_meant_for_it(key) else annotations.resembles_own(key)
        for key in keys
    )


def drop_rivals(asks: list[Ask], report: Report) -> Iterator[Ask]:
    """Yield the requests that would be met, and report each that an earlier one blocks."""
    # An object that is stated again replaces itself.
    parents = (ask.request.parent for ask in asks)
    last = {(parent.namespace, parent.reference): parent for parent in parents}
    first: dict[tuple[str, str | None], Ask] = {}
    for ask in asks:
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
                report(ask.manifest, [ask.manifest.error(message)])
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


def _check_lifecycles(manifests: Sequence[Node], report: Report) -> None:
    """Find lifecycle fields that cannot have the effect that was meant."""
    ours = [manifest for manifest in manifests if kinds.kind_of(manifest.typed)]
    secrets = (manifest for manifest in manifests if manifest.is_core("Secret"))
    makers = {_secret_address(maker): maker for maker in (*secrets, *ours) if not _merges(maker)}
    for manifest in ours:
        maker = makers.get(_secret_address(manifest)) if _merges(manifest) else None
        if maker and maker.text("metadata", "annotations", ALLOW_MERGE) != "true":
            message = (
                f"The Secret {quoted(_secret_address(manifest)[1])} does not allow merging. "
                f"Give the {maker.kind} of line {maker.line} the annotation "
                f'{ALLOW_MERGE}: "true".'
            )
            report(manifest, [manifest.at("spec", "secret", "mode").warning(message)])
        for name in ("rotateEvery", "forceRegenerate"):
            if manifest.text("spec", "updates") == "Once" and manifest.at("spec", name).value:
                message = f"With updates: Once nothing is renewed, so {name} has no effect."
                report(manifest, [manifest.at("spec", name).warning(message)])


def _merges(manifest: Node) -> bool:
    return manifest.text("spec", "secret", "mode") == "Merge"


def _secret_address(manifest: Node) -> tuple[str, str]:
    return manifest.namespace, manifest.text("spec", "secret", "name") or manifest.name


def pushes(manifests: Sequence[Node], report: Report) -> Iterator[StatedPush]:
    """Yield each push: of a OnePasswordPush, a Secret, or the Secret that cert-manager makes."""
    secrets = {
        (manifest.namespace, manifest.text("spec", "secretName") or manifest.name): manifest
        for manifest in manifests
        if _secret_annotations(manifest)
    }
    pushers: dict[tuple[ItemPath, str], Node] = {}  # The first to push to each field of an item.
    for manifest in manifests:
        secret, push, at = manifest, None, manifest.at("spec", "itemPath")
        is_allowed: bool | None = True
        if entries := _secret_annotations(manifest):
            push, diagnostics = _parse_push(manifest.text("type"), entries)
            at = entries.at(PUSH_TO)
            report(manifest, diagnostics)
        elif annotations.own_kind(manifest) is kinds.PUSH:
            with suppress(Problem):  # `parse_manifest` reports it.
                raw: Json = {**manifest.typed, "metadata": {}, "spec": manifest.at("spec").value}
                push = push_spec.parse(Resource(raw))
            secret = secrets.get(
                (manifest.namespace, manifest.text("spec", "secretName")), manifest
            )
            entries = _secret_annotations(secret)
            is_allowed = entries.text(ALLOW_PUSH) == "true" if entries else None
        if not push:
            continue
        yield StatedPush(manifest, at, push, is_allowed)
        keys = ["tls.crt", "tls.key"] if secret.kind == "Certificate" else secret.data_keys
        # Each namespace may have its own default vault.
        vault = f"./{manifest.namespace}" if push.path.vault == "." else folded(push.path.vault)
        path = ItemPath(vault, folded(push.path.item))
        for label in map(str, push.keys or keys):
            if (rival := pushers.setdefault((path, label), manifest).title) != manifest.title:
                fault = f"{rival} pushes {quoted(label)} to this item too."
                report(manifest, [at.error(f"{fault} Use another field or item.")])
                break


def _secret_annotations(manifest: Node) -> Node | None:
    if annotations.place_of(manifest) is Place.CERTIFICATE:
        return manifest.at("spec", "secretTemplate", "annotations")
    return manifest.at("metadata", "annotations") if manifest.is_core("Secret") else None


def _parse_push(secret_type: str, entries: Node) -> tuple[push_spec.Push | None, list[Diagnostic]]:
    """Return the push that a Secret's annotations ask for, or what is wrong with them."""
    stated = present({key: entries.at(key).value for key in _PUSH_ANNOTATIONS})
    if any(not isinstance(text, str) or HELM_SYNTAX.search(text) for text in stated.values()):
        return None, []  # `check_own_keys` reports that.
    if PUSH_TO not in stated:
        unread = {key: f"{key} does nothing without {PUSH_TO}." for key in stated}
        return None, [entries.at(key).warning(message) for key, message in unread.items()]
    raw = {"kind": "Secret", "type": secret_type, "metadata": {"annotations": stated}}
    try:
        return push_spec.parse(Secret(raw)), []
    except Problem as problem:
        return None, [
            entries.at(fault.where[-1] if fault.where[1:] else PUSH_TO).error(fault.message)
            for fault in (problem, *problem.others)
        ]


def _check_restarts(manifest: Node) -> Iterator[Diagnostic]:
    """Check Reloader's annotations. Its parser gets only those that the API server would take."""
    outline: Json = dict(manifest.typed)
    for holder in _restart_holders(manifest):
        for key, entry in manifest.items(*holder, "metadata", "labels").items():
            if reloader.is_meant_for_it(key):
                yield annotations.written_as_label(key, entry, Level.WARNING)
        texts = {}
        for key, entry in manifest.annotations(*holder).items():
            if isinstance(entry.value, str):
                texts[key] = entry.value
            elif reloader.is_meant_for_it(key) and entry.value is not None:
                # Flux takes it even with no kustomization file, so it may work as it is.
                yield entry.warning(f"{key} must be text. Put its value in quotes.")
        part = outline
        for name in holder:
            part = part.setdefault(name, {})
        part["metadata"] = {"annotations": texts}
    outline.setdefault("metadata", {}).update(name=manifest.name, namespace=manifest.namespace)
    problems: Iterable[Problem] = ()
    if workloads.kind_of(outline):
        problems = reloader.problems(Workload(outline))
    elif manifest.is_core("Secret", "ConfigMap"):
        problems = reloader.source_problems(Resource(outline))
    yield from (manifest.at(*fault.where).warning(fault.message) for fault in problems)


def _restart_holders(manifest: Node) -> list[tuple[str, ...]]:
    """Return where to look for restart annotations."""
    place = annotations.place_of(manifest)
    is_read = place in Place.WORKLOAD | Place.CUSTOM_RESOURCE | Place.NAMESPACE
    is_checked = (is_read and not manifest.is_owned) or manifest.is_core("Secret", "ConfigMap")
    return annotations.metadata_holders(manifest) if is_checked else []
