"""Check Reloader's annotations, restart windows, and a switch that a Secret's would override."""

from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_PATH, RESTART_WINDOW
from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.kube import workloads
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.resources import kinds
from ophooks.restart import following, reloader, windows

_ANNOTATIONS = ("metadata", "annotations")
_SOURCES = (workloads.SECRET, workloads.CONFIG_MAP)


def check(manifests: Sequence[Node]) -> Iterator[tuple[Node, Diagnostic]]:
    namespaces = {
        one.text("metadata", "name"): _texts(one) for one in manifests if _is(one, "Namespace")
    }
    secrets = dict(filter(None, map(_secret_of, manifests)))
    for manifest in manifests:
        remarks = [one for place in _places(manifest) for one in _of_place(manifest, place)]
        problems: list[Problem] = []
        if workloads.kind_of(manifest.typed):
            workload = Workload(_outline(manifest))
            problems += reloader.problems(workload)
            namespace = namespaces.get(workload.namespace, {})
            remarks += _overridden(manifest, workload, secrets, namespace)
        elif _is(manifest, *_SOURCES):
            problems += reloader.source_problems(Resource(_outline(manifest)))
        for problem in problems:
            remarks.append(
                Diagnostic(manifest.at(*problem.where).line, problem.message, Level.WARNING)
            )
        yield from ((manifest, remark) for remark in remarks)


def is_concerned(manifest: Node) -> bool:
    """Whether a manifest has an annotation that is checked here."""
    places = (manifest.at(*place, *_ANNOTATIONS) for place in _places(manifest))
    return any(_is_checked(str(key)) for place in places for key in place.children)


def _of_place(manifest: Node, place: tuple[str, ...]) -> Iterator[Diagnostic]:
    for key, entry in manifest.at(*place, "metadata", "labels").children.items():
        if _is_checked(str(key)):
            message = f"{key} does nothing as a label. Move it to annotations."
            yield Diagnostic(entry.line, message, Level.WARNING)
    kind = workloads.kind_of(manifest.typed)
    for key, entry in manifest.at(*place, *_ANNOTATIONS).children.items():
        if not _is_checked(str(key)) or entry.value is None:
            continue
        if not isinstance(entry.value, str):
            # Flux takes it even with no kustomization file, so Reloader's may work as it is.
            level = Level.WARNING if reloader.is_meant_for_it(key) else Level.ERROR
            yield Diagnostic(entry.line, f"{key} must be text. Put its value in quotes.", level)
        elif key != RESTART_WINDOW:
            if not reloader.is_meant_for_it(key):
                message = f"ophooks reads no annotation {quoted(key)}."
                yield Diagnostic(entry.line, f"{message} Did you mean {quoted(RESTART_WINDOW)}?")
        elif not (kind or _is(manifest, "Namespace")):
            message = f"Nothing reads {key} here. Put it on the workload or its Namespace."
            yield Diagnostic(entry.line, message, Level.WARNING)
        elif entry.value.strip() and (problem := windows.parse(entry.value).problem):
            yield Diagnostic(entry.line, problem.message)


def _overridden(
    manifest: Node,
    workload: Workload,
    secrets: Mapping[tuple[str, str], Mapping[str, str]],
    namespace: Mapping[str, str],
) -> Iterator[Diagnostic]:
    entries = (manifest.at(*place, *_ANNOTATIONS, AUTO_RESTART) for place in _places(manifest))
    entry = next((one for one in entries if one.value), None)
    if not (entry and workload.traits.restarts):
        return
    try:
        names = sorted(workloads.secrets_read_by(Workload(manifest.value).pod_spec))
    except (AttributeError, TypeError):
        return  # The API server will refuse this pod template.
    for name in names:
        of_secret = secrets.get((workload.namespace, name), {})
        if problem := following.overridden(workload, name, of_secret, namespace):
            yield Diagnostic(entry.line, problem.message, Level.WARNING)


def _secret_of(manifest: Node) -> tuple[tuple[str, str], dict[str, str]] | None:
    """Return the namespace and name of the Secret that a manifest has us write, and its switch."""
    is_filled = _is(manifest, workloads.SECRET) and ITEM_PATH in _texts(manifest)
    if not (is_filled or kinds.kind_of(manifest.typed)):
        return None
    name = manifest.text("spec", "secret", "name") or manifest.text("metadata", "name")
    switch = manifest.text("spec", "secret", "annotations", AUTO_RESTART)
    switch = switch or manifest.text(*_ANNOTATIONS, AUTO_RESTART)
    return (manifest.text("metadata", "namespace"), name), {AUTO_RESTART: switch}


def _outline(manifest: Node) -> Json:
    """Return an object's names and annotations, without what the API server would refuse."""
    outline: Json = dict(manifest.typed)
    for place in _places(manifest):
        holder = outline
        for name in place:
            holder = holder.setdefault(name, {})
        holder["metadata"] = {"annotations": _texts(manifest, *place)}
    for name in ("name", "namespace"):
        outline.setdefault("metadata", {})[name] = manifest.text("metadata", name)
    return outline


def _places(manifest: Node) -> list[tuple[str, ...]]:
    """Return where a manifest has metadata that we look at. An owned one has only copies."""
    if manifest.at("metadata", "ownerReferences").value and not _is(manifest, *_SOURCES):
        return []
    if kind := workloads.kind_of(manifest.typed):
        return [(), *kind.templates]
    return [()] if _is(manifest, "Namespace", *_SOURCES) or kinds.kind_of(manifest.typed) else []


def _texts(manifest: Node, *place: str) -> dict[str, str]:
    entries = manifest.at(*place, *_ANNOTATIONS).children
    return {str(key): one.value for key, one in entries.items() if isinstance(one.value, str)}


def _is_checked(key: str) -> bool:
    is_like_window = get_close_matches(key[:120], [RESTART_WINDOW], 1, 0.85)
    return reloader.is_meant_for_it(key) or bool(is_like_window)


def _is(manifest: Node, *names: str) -> bool:
    return manifest.typed["apiVersion"] == "v1" and manifest.typed["kind"] in names
