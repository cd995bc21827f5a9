"""The checks that compare the manifests of a file: rival writers, merges, pushes and restarts.

Only the manifests of one file or stream are sure to meet in one cluster.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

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
from ophooks.resources import kinds, push_spec
from ophooks.resources.requests import SecretRequest
from ophooks.restart import reloader

_PUSH_ANNOTATIONS = (PUSH_TO, metadata_keys.PUSH_KEYS, metadata_keys.PREFER)

Requests = list[tuple[Node, SecretRequest]]  # Each with its manifest.
_Diagnostics = Iterator[tuple[Node, list[Diagnostic]]]


def check(manifests: Sequence[Node]) -> _Diagnostics:
    """Yield the diagnostics with the manifest that they are about."""
    yield from _check_lifecycles(manifests)
    yield from annotations.check_places(manifests)
    for manifest in manifests:
        for metadata in annotations.stated_maps(manifest):
            yield manifest, list(annotations.check_own_keys(metadata))
        yield manifest, list(helm_values.check(manifest))
    yield from _check_pushes(manifests)
    yield from _check_restarts(manifests)


def has_annotations(manifest: Node) -> bool:
    """Whether `check` has an annotation of the manifest to look at."""
    maps = (metadata.at("annotations") for metadata in annotations.stated_maps(manifest))
    keys = (str(key) for entries in maps for key in entries.children)
    is_followed = bool(_restart_holders(manifest))
    return any(helm_values.entries(manifest)) or any(
        is_followed if reloader.is_meant_for_it(key) else annotations.resembles_own(key)
        for key in keys
    )


def drop_rivals(requests: Requests) -> tuple[Requests, list[Diagnostic]]:
    """Return the requests that would be met, and an error for each that an earlier one blocks."""
    # An object that is stated again replaces itself.
    parents = (request.parent for _, request in requests)
    last = {(parent.namespace, parent.reference): parent for parent in parents}
    first: dict[tuple[str, str | None], tuple[Node, SecretRequest]] = {}
    met, diagnostics = [], []
    for manifest, request in requests:
        if request.parent is not last[request.parent.namespace, request.parent.reference]:
            continue
        # None is the whole Secret. Manifests that merge share the Secret, but no key.
        claims = [*([] if request.target.record_id else [None]), *sorted(request.source.named_keys)]
        holders = [first.setdefault((request.address, key), (manifest, request)) for key in claims]
        for key, (earlier, rival) in zip(claims, holders, strict=True):
            if rival is not request and not _may_share(request, rival):
                part = "" if key is None else f"the key {quoted(key)} of "
                message = (
                    f"{rival.parent.reference} of line {earlier.line} asks for {part}the Secret "
                    f"{quoted(request.target.name)} too, and only one can have it. "
                    "Use another name."
                )
                diagnostics.append(Diagnostic(manifest.line, message, manifest=manifest.title))
                break
        else:
            met.append((manifest, request))
    return met, diagnostics


def _may_share(request: SecretRequest, rival: SecretRequest) -> bool:
    """Whether both are workloads that may mean one item. An ID could stand for any title."""
    if not (isinstance(request.parent, Workload) and isinstance(rival.parent, Workload)):
        return False
    (ours,), (theirs,) = request.source.paths, rival.source.paths
    return all(
        left.casefold() == right.casefold() or looks_like_id(left) or looks_like_id(right)
        for left, right in ((ours.vault, theirs.vault), (ours.item, theirs.item))
    )


def _check_lifecycles(manifests: Sequence[Node]) -> _Diagnostics:
    """Find lifecycle fields that cannot have the effect that was meant."""
    ours = [manifest for manifest in manifests if kinds.kind_of(manifest.typed)]
    secrets = (manifest for manifest in manifests if manifest.is_core("Secret"))
    makers = {_secret_address(maker): maker for maker in (*secrets, *ours) if not _merges(maker)}
    for manifest in ours:
        maker = makers.get(_secret_address(manifest)) if _merges(manifest) else None
        if maker and maker.text("metadata", "annotations", ALLOW_MERGE) != "true":
            message = (
                f"The Secret {quoted(_secret_address(manifest)[1])} does not allow merging. "
                f"Give the {maker.text('kind')} of line {maker.line} the annotation "
                f'{ALLOW_MERGE}: "true".'
            )
            yield manifest, [manifest.at("spec", "secret", "mode").warning(message)]
        for name in ("rotateEvery", "forceRegenerate"):
            if manifest.text("spec", "updates") == "Once" and manifest.at("spec", name).value:
                message = f"With updates: Once nothing is renewed, so {name} has no effect."
                yield manifest, [manifest.at("spec", name).warning(message)]


def _merges(manifest: Node) -> bool:
    return manifest.text("spec", "secret", "mode") == "Merge"


def _secret_address(manifest: Node) -> tuple[str, str]:
    return manifest.namespace, manifest.text("spec", "secret", "name") or manifest.name


def _check_pushes(manifests: Sequence[Node]) -> _Diagnostics:
    """Check each push: of a OnePasswordPush, a Secret, or the Secret that cert-manager makes."""
    secrets = {
        (manifest.namespace, manifest.text("spec", "secretName") or manifest.name): manifest
        for manifest in manifests
        if _secret_annotations(manifest)
    }
    pushers: dict[tuple[ItemPath, str], Node] = {}  # The first to push to each field of an item.
    for manifest in manifests:
        secret, push, at = manifest, None, manifest.at("spec", "itemPath")
        if entries := _secret_annotations(manifest):
            push, diagnostics = _parse_push(manifest.text("type"), entries)
            at = entries.at(PUSH_TO)
            yield manifest, diagnostics
        elif annotations.own_kind(manifest) is kinds.PUSH:
            with suppress(Problem):  # `parse_manifest` reports it.
                raw: Json = {**manifest.typed, "metadata": {}, "spec": manifest.at("spec").value}
                push = push_spec.parse(Resource(raw))
            name = manifest.at("spec", "secretName")
            secret = secrets.get((manifest.namespace, name.text()), manifest)
            if (entries := _secret_annotations(secret)) and entries.text(ALLOW_PUSH) != "true":
                message = f'Its Secret needs {ALLOW_PUSH}: "true", or a policy rule\'s pushSecrets.'
                yield manifest, [Diagnostic(name.line, message, Level.NOTE)]
        if not push:
            continue
        keys = ["tls.crt", "tls.key"] if secret.kind == "Certificate" else secret.data_keys
        path = ItemPath(folded(push.path.vault), folded(push.path.item))
        for label in map(str, push.keys or keys):
            if (rival := pushers.setdefault((path, label), manifest).title) != manifest.title:
                fault = f"{rival} pushes {quoted(label)} to this item too."
                yield manifest, [at.error(f"{fault} Use another field or item.")]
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


def _check_restarts(manifests: Sequence[Node]) -> _Diagnostics:
    """Check Reloader's annotations and restart windows."""
    for manifest in manifests:
        yield manifest, list(_check_restart_keys(manifest))
        problems: Iterable[Problem] = ()
        if workloads.kind_of(manifest.typed):
            problems = reloader.problems(Workload(_outline(manifest)))
        elif manifest.is_core("Secret", "ConfigMap"):
            problems = reloader.source_problems(Resource(_outline(manifest)))
        yield manifest, [manifest.at(*fault.where).warning(fault.message) for fault in problems]


def _check_restart_keys(manifest: Node) -> Iterator[Diagnostic]:
    for holder in _restart_holders(manifest):
        for key, entry in manifest.at(*holder, "metadata", "labels").children.items():
            if reloader.is_meant_for_it(str(key)):
                yield annotations.written_as_label(key, entry, Level.WARNING)
        for key, entry in manifest.annotations(*holder).items():
            if reloader.is_meant_for_it(key) and not isinstance(entry.value, str | None):
                # Flux takes it even with no kustomization file, so it may work as it is.
                yield entry.warning(f"{key} must be text. Put its value in quotes.")


def _outline(manifest: Node) -> Json:
    """Return an object's names and annotations, without what the API server would refuse."""
    outline: Json = dict(manifest.typed)
    for holder in _restart_holders(manifest):
        part = outline
        for name in holder:
            part = part.setdefault(name, {})
        entries = manifest.annotations(*holder).items()
        texts = {key: entry.value for key, entry in entries if isinstance(entry.value, str)}
        part["metadata"] = {"annotations": texts}
    outline.setdefault("metadata", {}).update(name=manifest.name, namespace=manifest.namespace)
    return outline


def _restart_holders(manifest: Node) -> list[tuple[str, ...]]:
    """Return where to look for restart annotations. An owned workload has only copies."""
    if manifest.is_core("Secret", "ConfigMap"):
        return [()]
    is_ours = annotations.place_of(manifest) in Place.WORKLOAD | Place.CUSTOM_RESOURCE
    is_owned = manifest.at("metadata", "ownerReferences").value
    is_checked = (is_ours or manifest.is_core("Namespace")) and not is_owned
    return annotations.metadata_holders(manifest) if is_checked else []
