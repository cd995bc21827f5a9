"""Check the place, spelling and value of the annotations that users write."""

from collections.abc import Callable, Container, Iterator
from contextlib import suppress
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache

from ophooks.base import metadata_keys as keys
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, MITTWALD
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level, problem_of
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.helm_kustomize import HELM, HELM_SYNTAX
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import has_variable
from ophooks.commands.validate.annotation_table import ANNOTATIONS, Place, place_of, row_of
from ophooks.kube import workloads
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath
from ophooks.resources import mittwald_annotations, workload_spec
from ophooks.restart import reloader

NOT_TEXT = "not-text"  # The code of an error that the schema may report too.

_Entries = Iterator[tuple[str, str, Node]]  # The name of an annotation's map, its key and its node.
_DEPLOYMENT = {"apiVersion": "apps/v1", "kind": "Deployment"}
_NEAR_RELOADER = Place.WORKLOAD | Place.CUSTOM_RESOURCE | Place.NAMESPACE

_OWN_KEYS = tuple(key for key in ANNOTATIONS if key.startswith("ophooks/"))
# With those that only we write, which an object from a cluster or from `render` has.
_ALL_OWN_KEYS = (
    *(key for key in vars(keys).values() if isinstance(key, str) and key.startswith("ophooks/")),
    "ophooks/sample-keys",
)
_OPERATOR_DOMAIN = "operator.1password.io"
_OPERATOR_KEYS = tuple(key for key in ANNOTATIONS if key.startswith(_OPERATOR_DOMAIN))
# 1Password's secrets injector has the same prefix.
_INJECTOR_KEYS = tuple(
    f"{_OPERATOR_DOMAIN}/{name}" for name in ("inject", "injector-init-first", "status", "version")
)
_IN_OPERATOR_DOMAIN = {
    key.partition("/")[2]: key
    for key in (*_OPERATOR_KEYS, keys.ITEM_VERSION, keys.LAST_RESTARTED, *_INJECTOR_KEYS)
}


def metadata_holders(manifest: Node) -> list[tuple[str, ...]]:
    """Return the paths at which an object has metadata: its top, and a workload's templates."""
    workload = workloads.kind_of(manifest.typed)
    return [(), *(workload.templates if workload else ())]


def check(manifest: Node, everywhere: Container[tuple[str, str]]) -> Iterator[Diagnostic]:
    """Find misplaced annotations, and check ours and Reloader's. `everywhere` is from `common`."""
    place, holders = place_of(manifest), metadata_holders(manifest)
    for holder in () if manifest.is_owned else holders:
        for key, entry in manifest.annotations(*holder).items():
            if _is_known(key) and (key, str(entry.value)) not in everywhere:
                for places, text in row_of(key).misplaced.items():
                    if place in places:
                        yield entry.warning(text.format(key=key, kind=manifest.kind))
    for metadata in _stated_maps(manifest, place, holders):
        yield from _check_own_keys(metadata)
    for holder in holders if _may_restart(manifest, place) else ():
        yield from _check_reloader_keys(manifest, manifest.at(*holder, "metadata"))
    yield from _check_helm_values(manifest)


def has_any(manifest: Node) -> bool:
    """Whether `check` has an annotation of ours or of Reloader's to look at."""
    place = place_of(manifest)
    return any(_in_helm_values(manifest)) or any(
        _may_restart(manifest, place) if reloader.is_meant_for_it(key) else _resembles_own(key)
        for metadata in _stated_maps(manifest, place, metadata_holders(manifest))
        for key in metadata.items("annotations")
    )


def _stated_maps(manifest: Node, place: Place, holders: list[tuple[str, ...]]) -> list[Node]:
    """Return an object's metadata and its templates'. An owned workload has only copies."""
    if place in Place.WORKLOAD and manifest.is_owned:
        return []
    paths = [(*holder, "metadata") for holder in holders]
    paths += [("spec", "secretTemplate")] if place is Place.CERTIFICATE else []
    paths += [("spec", "template", "metadata")] if place is Place.CUSTOM_RESOURCE else []
    return [manifest.at(*path) for path in paths]


def _may_restart(manifest: Node, place: Place) -> bool:
    """Whether to look for Reloader's annotations on an object."""
    is_read = place in _NEAR_RELOADER and not manifest.is_owned
    return is_read or manifest.is_core("Secret", "ConfigMap")


def _check_own_keys(metadata: Node) -> Iterator[Diagnostic]:
    """Check the spelling, type and value of each annotation that starts with "ophooks/"."""
    for key, entry in metadata.items("annotations").items():
        if not _resembles_own(key):
            continue
        yield from entry.diagnostics
        if key not in _OWN_KEYS:
            yield _misspelt(key, entry)
        elif not isinstance(entry.value, str | None):
            yield Diagnostic(entry.line, f"{key} must be text. Put it in quotes.", code=NOT_TEXT)
        elif HELM_SYNTAX.search(entry.text()):
            yield entry.error(HELM)
        elif entry.value is not None and (problem := problem_of(row_of(key).parse, entry.value)):
            subject = "" if key in problem.message else f"{key}: "
            yield entry.error(subject + problem.message)
    yield from _as_labels(metadata, lambda key: key in _OWN_KEYS, Level.ERROR)


def _check_reloader_keys(manifest: Node, metadata: Node) -> Iterator[Diagnostic]:
    yield from _as_labels(metadata, reloader.is_meant_for_it, Level.WARNING)
    for key, entry in metadata.items("annotations").items():
        if entry.value is None or not reloader.is_meant_for_it(key):
            continue
        if not isinstance(entry.value, str):
            # Flux takes it even with no kustomization file, so it may work as it is.
            yield entry.warning(f"{key} must be text. Put its value in quotes.")
        elif place_of(manifest) not in Place.CUSTOM_RESOURCE | Place.NAMESPACE:
            faults = _reloader_faults(manifest.typed, manifest.name, key, entry.value)
            yield from map(entry.warning, faults)


def _reloader_faults(typed: dict[str, str], name: str, key: str, text: str) -> list[str]:
    """Return what the hooks would say of one of Reloader's annotations on such an object."""
    raw = {**typed, "metadata": {"name": name, "annotations": {key: text}}}
    if workloads.kind_of(raw):
        return [problem.message for problem in reloader.problems(workloads.Workload(raw))]
    return [problem.message for problem in reloader.source_problems(Resource(raw))]


def _check_helm_values(manifest: Node) -> Iterator[Diagnostic]:
    """The chart decides which object gets each map, so check only spelling and values."""
    for map_name, key, entry in _in_helm_values(manifest):
        is_read, text = key in ANNOTATIONS or _is_known(key), entry.text()
        is_final = "{{" not in text and not has_variable(text)  # For both the chart and Flux.
        if key.startswith(MITTWALD) and not is_read:
            holder = Resource({"metadata": {"annotations": {key: ""}}})
            notes = mittwald_annotations.misspelt(holder)
            yield from (entry.warning(note.message) for note in notes.values())
        elif not (is_read or reloader.is_meant_for_it(key)):
            yield _misspelt(key, entry)
        elif not isinstance(entry.value, str):
            message = f"{key} must be text, unless the chart quotes it. Put it in quotes."
            yield entry.warning(message)
        elif reloader.is_meant_for_it(key):
            is_source = key in reloader.ON_SOURCES and map_name != "podAnnotations"
            typed = manifest.typed if is_source else _DEPLOYMENT
            faults = _reloader_faults(typed, manifest.name, key, text if is_final else "")
            yield from map(entry.warning, faults)
        elif is_final:
            is_path = key == keys.PUSH_TO or (key.startswith(ITEM_PATH) and text)
            parse = ItemPath.parse if is_path else row_of(key).parse
            if problem := problem_of(parse, text):
                yield entry.error(problem.message)


def _in_helm_values(manifest: Node) -> _Entries:
    """Yield each annotation that concerns us in a HelmRelease or an Application."""
    for stated in _helm_values(manifest):
        if not isinstance(stated.value, str):
            yield from _entries_in("", stated, set())
            continue
        with suppress(DiagnosticError):  # An ApplicationSet's values are a template.
            for values in Document(stated.value, stated.line + 1).nodes(Builder()):
                for name, key, entry in _entries_in("", values, set()):
                    # Only in a block are the lines of a text those of the file.
                    yield name, key, entry if stated.is_block else replace(entry, line=stated.line)


def _helm_values(manifest: Node) -> Iterator[Node]:
    group, kind = manifest.text("apiVersion").partition("/")[0], manifest.kind
    if (group, kind) == ("helm.toolkit.fluxcd.io", "HelmRelease"):
        yield manifest.at("spec", "values")
    elif group == "argoproj.io" and kind in ("Application", "ApplicationSet"):
        spec = manifest.at("spec", *(("template", "spec") if kind == "ApplicationSet" else ()))
        for source in (spec.at("source"), *spec.entries("sources")):
            yield from (source.at("helm", name) for name in ("valuesObject", "values"))


def _entries_in(name: str, node: Node, seen: set[tuple[str, int]]) -> _Entries:
    """Search the values. `seen` has the maps and lists so far, which aliases may repeat."""
    if (name, id(node.children)) in seen:
        return
    seen.add((name, id(node.children)))
    is_annotations = name.lower().endswith("annotations") and isinstance(node.value, dict)
    for key, child in node.children.items():
        # Helm takes null as an order to remove the chart's default.
        if is_annotations and child.value is not None and _concerns_us(key):
            yield name, key, child
        yield from _entries_in(str(key), child, seen)


def common(manifest: Node) -> Iterator[tuple[str, str]]:
    """Yield what looks like kustomize's commonAnnotations, which it puts on every object."""
    if manifest.annotations() and place_of(manifest) is Place.RESTARTABLE:
        in_template = manifest.annotations(*metadata_holders(manifest)[-1])
        for key, entry in manifest.annotations().items():
            if key in in_template and in_template[key].value == entry.value:
                yield key, str(entry.value)


def check_indentation(
    node: Node, holders: list[tuple[str, ...]], *where: str
) -> Iterator[Diagnostic]:
    """Find the annotations that wrong indentation has moved out of `annotations`."""
    # Any metadata may hold copies that kustomize has made. `check_keys` deals with labels.
    in_metadata = len(where) > 1 and where[-2].lower().endswith("metadata")
    if isinstance(node.value, dict) and in_metadata and where[-1] in ("annotations", "labels"):
        return
    for key, child in node.children.items():
        if not _is_known(str(key)):
            yield from check_indentation(child, holders, *where, str(key))
        elif "matchLabels" not in where:
            nearest = next(path for path in reversed(holders) if where[: len(path)] == path)
            place = ".".join((*nearest, "metadata", "annotations"))
            yield child.error(f"Nothing reads {key} here. Make it a key of {place}.")


def check_keys(metadata: Node) -> Iterator[Diagnostic]:
    """Find the operator's annotations that are misspelt, or are written as labels."""
    for key, entry in operator_entries(metadata.at("annotations")).items():
        if not (_is_operator_key(key) or key in _IN_OPERATOR_DOMAIN.values()):
            yield _misspelt(key, entry)
    yield from _as_labels(metadata, _is_operator_key, Level.ERROR)


def _as_labels(metadata: Node, is_key: Callable[[str], bool], level: Level) -> Iterator[Diagnostic]:
    for key in filter(is_key, metadata.items("labels")):
        message = f"{key} does nothing as a label. Move it to annotations."
        yield Diagnostic(metadata.at("labels", key).line, message, level)


def operator_entries(entries: Node) -> dict[str, Node]:
    """Return the labels or annotations that are, or look like, the operator's keys."""
    return {key: entry for key, entry in entries.children.items() if _resembles_operator(str(key))}


def _concerns_us(key: str) -> bool:
    """Whether it is, or looks like, one that users write for us, the operator or Reloader."""
    is_written_for_them = key in _IN_OPERATOR_DOMAIN.values() and not _is_operator_key(key)
    resembles = _resembles_own(key) or _resembles_operator(key) or reloader.is_meant_for_it(key)
    return (resembles or key.startswith(MITTWALD)) and not is_written_for_them


def _is_known(key: str) -> bool:
    return key in _OWN_KEYS or _is_operator_key(key)


def _is_operator_key(key: str) -> bool:
    return key == AUTO_RESTART or bool(workload_spec.ASKING_KEY.fullmatch(key))


@lru_cache(maxsize=4096)
def _resembles_own(key: str) -> bool:
    if key in _ALL_OWN_KEYS or key.startswith((keys.MERGED, keys.NUDGE)):
        return key in _OWN_KEYS
    return key.lower().startswith("ophook") or any(is_near(key, own) for own in _OWN_KEYS)


def _resembles_operator(key: str) -> bool:
    domain, _, name = key.rpartition("/")
    has_our_name = _IN_OPERATOR_DOMAIN.get(name.partition(".")[0]) in _OPERATOR_KEYS
    is_in_domain = is_near(domain, _OPERATOR_DOMAIN) or key.lower().startswith(_OPERATOR_DOMAIN)
    return key not in _INJECTOR_KEYS and (is_in_domain or (has_our_name and "password" in domain))


def _misspelt(key: str, entry: Node) -> Diagnostic:
    """Return an error that names the key that was meant, or a warning if none is near."""
    is_own = _resembles_own(key) or f"ophooks/{key.rpartition('/')[2]}" in _OWN_KEYS
    fault = f"ophooks reads no annotation {quoted(key)}."
    if meant := _nearest_own(key) if is_own else _nearest_of_operator(key):
        return entry.error(f"{fault} Did you mean {quoted(meant)}?")
    return entry.warning(f"{fault} It reads {', '.join(_OWN_KEYS if is_own else _OPERATOR_KEYS)}.")


def _nearest_own(key: str) -> str | None:
    name = key.rpartition("/")[2]
    if (of_operator := _IN_OPERATOR_DOMAIN.get(name)) in _OPERATOR_KEYS:
        return of_operator
    meant = max(_OWN_KEYS, key=lambda own: likeness(f"ophooks/{name}", own))
    return meant if is_near(key, meant) or is_near(f"ophooks/{name}", meant) else None


def _nearest_of_operator(key: str) -> str | None:
    last_part = key.removeprefix(_OPERATOR_DOMAIN).rpartition("/")[2]
    name, dot, suffix = last_part.lstrip(".:").partition(".")
    nearest = max(_IN_OPERATOR_DOMAIN, key=lambda known: likeness(name, known))
    meant = _IN_OPERATOR_DOMAIN[nearest] if did_you_mean(name, [nearest]) else None
    return f"{meant}{dot}{suffix}" if meant in (ITEM_PATH, ITEM_NAME) else meant


@lru_cache(maxsize=4096)  # difflib is slow, and most keys recur.
def is_near(text: str, known: str) -> bool:
    return abs(len(text) - len(known)) <= 4 and likeness(text, known) >= 0.85


def likeness(text: str, known: str) -> float:
    return SequenceMatcher(None, text[:120].casefold(), known.casefold()).ratio()
