"""The checks that compare the manifests of a file: rival writers, merges, pushes and restarts.

Only the manifests of one file or stream are sure to meet in one cluster.
"""

from collections.abc import Iterable, Iterator, Sequence
from difflib import get_close_matches

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ALLOW_MERGE, PUSH_TO, RESTART_WINDOW
from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.commands.validate import annotations
from ophooks.commands.validate.annotations import Place
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, only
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
    yield from annotations.check_operator_places(manifests)
    yield from _check_pushes(manifests)
    yield from _check_restarts(manifests)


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
    """Check the annotations that push a Secret, also where cert-manager is to copy them to one."""
    pushers: dict[tuple[ItemPath, str], str] = {}
    for manifest in manifests:
        if entry := manifest.annotations().get(PUSH_TO):
            yield manifest, annotations.check_place(manifest, PUSH_TO, entry)
        is_certificate = annotations.place_of(manifest) is Place.CERTIFICATE
        if is_certificate or manifest.is_core("Secret"):
            where = ("spec", "secretTemplate") if is_certificate else ("metadata",)
            yield manifest, _check_push(manifest, manifest.at(*where, "annotations"), pushers)


def _check_push(
    manifest: Node, entries: Node, pushers: dict[tuple[ItemPath, str], str]
) -> list[Diagnostic]:
    """Check one push. `pushers` has the first manifest that pushes to each field of an item."""
    diagnostics = list(_check_push_keys(entries))
    if diagnostics or PUSH_TO not in entries.children:
        return diagnostics
    metadata = {"annotations": only(entries.value, _PUSH_ANNOTATIONS)}
    secret = Secret({"kind": "Secret", "type": manifest.text("type"), "metadata": metadata})
    try:
        push = push_spec.parse(secret)
    except Problem as problem:
        return [
            entries.at(fault.where[-1] if fault.where[1:] else PUSH_TO).error(fault.message)
            for fault in (problem, *problem.others)
        ]
    keys = manifest.data_keys if manifest.text("kind") == "Secret" else ["tls.crt", "tls.key"]
    path = ItemPath(folded(push.path.vault), folded(push.path.item))
    for label in map(str, push.keys or keys):
        if (rival := pushers.setdefault((path, label), manifest.title)) != manifest.title:
            message = f"{rival} pushes {quoted(label)} to this item too. Use another field or item."
            return [entries.at(PUSH_TO).error(message)]
    return []


def _check_push_keys(entries: Node) -> Iterator[Diagnostic]:
    for key, entry in entries.children.items():
        if key not in _PUSH_ANNOTATIONS:
            if (lower := str(key)[:80].lower()).startswith("ophook"):
                for meant in get_close_matches(lower, _PUSH_ANNOTATIONS, 1, 0.88):
                    yield annotations.unknown_key(key, entry, meant)
        elif not isinstance(entry.value, str):
            yield entry.error(f"{key} must be text. Put it in quotes.")
        elif helm_kustomize.HELM_SYNTAX.search(entry.value):
            yield entry.error(helm_kustomize.HELM)
        elif PUSH_TO not in entries.children:
            yield entry.warning(f"{key} does nothing without {PUSH_TO}.")


def has_restart_annotation(manifest: Node) -> bool:
    holders = _restart_holders(manifest)
    return any(_is_restart_key(key) for holder in holders for key in manifest.annotations(*holder))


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
            if _is_restart_key(str(key)):
                yield annotations.written_as_label(key, entry, Level.WARNING)
        for key, entry in manifest.annotations(*holder).items():
            if not _is_restart_key(key) or entry.value is None:
                continue
            if not isinstance(entry.value, str):
                # Flux takes it even with no kustomization file, so Reloader's may work as it is.
                level = Level.WARNING if reloader.is_meant_for_it(key) else Level.ERROR
                yield Diagnostic(entry.line, f"{key} must be text. Put its value in quotes.", level)
            elif key != RESTART_WINDOW:
                if not reloader.is_meant_for_it(key):
                    yield annotations.unknown_key(key, entry, RESTART_WINDOW)
            elif misplaced := annotations.check_place(manifest, key, entry):
                yield from misplaced
            elif problem := annotations.value_problem(key, entry):
                yield entry.error(problem.message)


def _outline(manifest: Node) -> Json:
    """Return an object's names and annotations, without what the API server would refuse."""
    outline: Json = dict(manifest.typed)
    for holder in _restart_holders(manifest):
        part = outline
        for name in holder:
            part = part.setdefault(name, {})
        part["metadata"] = {"annotations": _texts(manifest, *holder)}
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


def _texts(manifest: Node, *holder: str) -> dict[str, str]:
    entries = manifest.annotations(*holder).items()
    return {key: entry.value for key, entry in entries if isinstance(entry.value, str)}


def _is_restart_key(key: str) -> bool:
    is_like_window = get_close_matches(key[:120], [RESTART_WINDOW], 1, 0.85)
    return reloader.is_meant_for_it(key) or bool(is_like_window)
