"""Find what one object asks for. Every rule is the core's: this only adds the lines."""

import base64
from collections.abc import Iterator
from dataclasses import dataclass, field

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, Copying
from ophooks.base.problems import Findings, Problem, Where, invalid, located
from ophooks.commands.authoring import cluster_items, generated_secrets, near_misses, pitfalls
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs import helm_kustomize
from ophooks.commands.inputs.trees import Node
from ophooks.kube import workloads
from ophooks.kube.objects import Resource, Secret, encoded, section
from ophooks.kube.workloads import Workload
from ophooks.resources import item_spec, kinds, workload_spec
from ophooks.resources.manifests import present
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import ownership

_ANNOTATED = (("v1", "Secret"), ("v1", "Namespace"))
_TEMPLATES = (("spec", "data"), ("spec", "registry"), ("spec", "templates"), ("spec", "vars"))


@dataclass(frozen=True)
class Asked:
    requests: list[SecretRequest] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)

    @property
    def has_error(self) -> bool:
        return any(one.level is Level.ERROR for one in self.remarks)


def parse(manifest: Node, copying: Copying) -> Asked | None:
    """Return an object's requests and remarks, or None if it is no concern of ours."""
    typed = _typed(manifest)
    if kind := kinds.kind_of(typed):
        return _of_custom_resource(manifest, kind, copying)
    if workload := workloads.kind_of(typed):
        return _of_annotated(manifest, [(), *workload.templates])
    if (typed["apiVersion"], typed["kind"]) in _ANNOTATED:
        return _of_annotated(manifest, [()])
    miss = near_misses.of_type(manifest)
    return Asked(remarks=[miss]) if miss else None


def remarks_on(root: Node, problem: Problem) -> Iterator[Diagnostic]:
    for one in (problem, *problem.others):
        node = root.at(*one.where)
        # A template may be meant for Alertmanager, say, and its parser has advice for both.
        where = cluster_items.in_body(root, one.where)
        is_text = isinstance(node.value, str) and where[:2] not in _TEMPLATES
        is_helms = is_text and helm_kustomize.HELM_SYNTAX.search(node.value)
        yield Diagnostic(
            node.line, helm_kustomize.HELM if is_helms else one.message + _home_of(root, one)
        )


def _home_of(manifest: Node, problem: Problem) -> str:
    """Return a hint on where a field belongs, if the schema has it elsewhere and not here."""
    kind = kinds.kind_of(_typed(manifest))
    if not (kind and len(problem.where) in (1, 2)):
        return ""
    top = schema.load(schema.of_kind(kind.api_version, kind.name))["properties"]
    known = section(top, str(problem.where[0]), "properties") if problem.where[1:] else top
    if not known or problem.where[-1] in known:
        return ""
    for home in ("spec", "metadata"):
        if problem.where[-1] in top[home]["properties"]:
            return f" It belongs under {home}."
    return " It belongs at the top, with no indentation." if problem.where[-1] in top else ""


def _typed(manifest: Node) -> dict[str, str]:
    return {key: str(manifest.at(key).value) for key in ("apiVersion", "kind")}


def _of_custom_resource(manifest: Node, kind: kinds.Kind, copying: Copying) -> Asked:
    body = cluster_items.body(manifest)
    asked = Asked(remarks=[*manifest.all_remarks(), *pitfalls.null_entries(body.at("spec"))])
    for where in (("metadata",), ("spec", "secret")):
        asked.remarks.extend(_misplaced_keys(body.at(*where)))
    try:
        name = schema.of_kind(kind.api_version, kind.name)
        schema.check(name, {"metadata": {}} | present(manifest.value))
        asked.requests.append(kind.parse(Resource(_as_stored(manifest.value)), copying))
    except Problem as problem:
        asked.remarks.extend(remarks_on(manifest, problem))
        if body is manifest:
            asked.remarks.extend(_hidden_faults(manifest, kind, copying))
    return _finished(manifest, asked)


def _hidden_faults(manifest: Node, kind: kinds.Kind, copying: Copying) -> Iterator[Diagnostic]:
    """Yield the faults that show only once the metadata and the unquoted values are fixed."""
    if not isinstance(spec := manifest.at("spec").value, dict):
        return
    fixed = spec | {"secret": None}
    for _, name in _TEMPLATES:
        if isinstance(entries := spec.get(name), dict):
            unquoted = (key for key, one in entries.items() if not isinstance(one, str | None))
            fixed[name] = entries | dict.fromkeys(unquoted, "text")
    raw = manifest.value | {"metadata": {"name": "any"}, "spec": present(fixed)}
    try:
        kind.parse(Resource(_as_stored(raw)), copying)
    except Problem as problem:
        yield from remarks_on(manifest, problem)


def _of_annotated(manifest: Node, templates: list[tuple[str, ...]]) -> Asked | None:
    asked, is_ours = Asked(remarks=list(_stray_keys(manifest, templates))), False
    for template in templates:
        metadata = manifest.at(*template, "metadata")
        for name in ("annotations", "labels"):
            entries = _ours(metadata.at(name))
            is_ours |= bool(entries)
            asked.remarks.extend(one for entry in entries.values() for one in entry.remarks)
        # A second `annotations` replaces the first, and ours with it.
        way = manifest.along((*template, "metadata", "annotations"))
        asked.remarks.extend(one for node in way for one in node.remarks)
        asked.remarks.extend([*_misplaced_keys(metadata), *_bad_switch(metadata)])
        if template:
            asked.remarks.extend(pitfalls.refresh_in_template(metadata))
    annotations = manifest.at("metadata", "annotations").children
    if manifest.text("kind") == "Secret":
        is_ours |= any(str(key).startswith(metadata_keys.MITTWALD) for key in annotations)
    if not is_ours:
        return asked if asked.remarks else None
    try:
        _check_metadata(manifest, templates)
        raw = _as_stored(manifest.value)
        if workloads.kind_of(raw):
            asks = workload_spec.parse(Workload(raw))
            asked.requests.extend(asks.requests.values())
            for fault in asks.problems:
                asked.remarks.extend(remarks_on(manifest, fault))
        elif raw["kind"] == "Secret":
            asked.requests.extend(_filling(raw))
            asked.remarks.extend(generated_secrets.remarks(manifest, Secret(raw)))
    except Problem as problem:
        asked.remarks.extend(remarks_on(manifest, problem))
    return _finished(manifest, asked)


def _check_metadata(manifest: Node, templates: list[tuple[str, ...]]) -> None:
    for template in templates:
        where: Where = (*template, "metadata")
        for index, node in enumerate(manifest.along(where)):
            if not isinstance(node.value, dict | None):
                raise invalid(f"{where[index - 1]} must be a map.", *where[:index])
        metadata = present(manifest.at(*where).value or {})
        if template:
            metadata |= {"name": "none-needed", "namespace": None}
        schema.check(schema.ITEM, {"metadata": metadata}, *template)


def _filling(raw: Json) -> Iterator[SecretRequest]:
    """Yield one request for a Secret. That of an item path starts from the generated values."""
    secret = Secret(raw)
    with located("metadata", "annotations", ITEM_PATH):
        is_filled = ITEM_PATH in secret.annotations and ownership.is_fillable(secret)
    if not (is_filled or metadata_keys.asks_to_generate(secret.annotations)):
        return
    if not isinstance(secret.type, str):
        raise invalid("type must be text.", "type")
    secret = Secret(raw | {"data": encoded(_own_data(raw))})
    generated = generated_secrets.request_of(secret)
    if is_filled:
        yield item_spec.parse_filled(Secret(generated.parent.raw) if generated else secret)
    elif generated:
        yield generated


def _own_data(raw: Json) -> dict[str, bytes]:
    """Return a Secret's data with stringData folded in, as the API server stores it."""
    findings, data = Findings(), {}
    for name in ("data", "stringData"):
        if not isinstance(entries := section(raw, name), dict):
            raise invalid(f"{name} must be a map.", name)
        for key, text in present(entries).items():
            with findings.at(name, key):
                if not isinstance(text, str):
                    raise invalid("It must be text. Put it in quotes.")
                data[key] = _decoded(text) if name == "data" else text.encode()
    findings.raise_any()
    return data


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", ""), validate=True)
    except ValueError:
        raise invalid("It must be base64. Plain text goes in stringData.") from None


def _as_stored(raw: Json) -> Json:
    """Return a new object as the API server would hand it to the hooks."""
    metadata = present(raw["metadata"] | {"managedFields": None})
    metadata |= {name: present(section(metadata, name)) for name in ("labels", "annotations")}
    name = metadata.get("name") or f"{metadata['generateName']}xxxxx"
    return raw | {"metadata": metadata | {"name": name, "uid": name}, "status": None}


def _ours(entries: Node) -> dict[str, Node]:
    found = entries.children.items()
    return {key: entry for key, entry in found if near_misses.is_meant_for_us(str(key))}


def _misplaced_keys(metadata: Node) -> Iterator[Diagnostic]:
    for key, entry in _ours(metadata.at("annotations")).items():
        if miss := near_misses.of_annotation(key, entry.line):
            yield miss
    for key, entry in _ours(metadata.at("labels")).items():
        if _is_read(key):
            yield Diagnostic(entry.line, f"{key} does nothing as a label. Move it to annotations.")


def _stray_keys(node: Node, templates: list[tuple[str, ...]], *where: str) -> Iterator[Diagnostic]:
    """Find annotations that wrong indentation has moved."""
    # Those of any metadata may be copies, as kustomize makes them. Labels have a remark already.
    in_metadata = len(where) > 1 and where[-2].lower().endswith("metadata")
    if isinstance(node.value, dict) and in_metadata and where[-1] in ("annotations", "labels"):
        return
    for key, child in node.children.items():
        if not _is_read(str(key)):
            yield from _stray_keys(child, templates, *where, str(key))
        elif "matchLabels" not in where:
            nearest = next(one for one in reversed(templates) if where[: len(one)] == one)
            place = ".".join((*nearest, "metadata", "annotations"))
            yield Diagnostic(child.line, f"Nothing reads {key} here. Make it a key of {place}.")


def _is_read(key: str) -> bool:
    return (
        key in (AUTO_RESTART, metadata_keys.REFRESH)
        or workload_spec.ASKING_KEY.fullmatch(key) is not None
    )


def _bad_switch(metadata: Node) -> Iterator[Diagnostic]:
    entry = metadata.at("annotations", AUTO_RESTART)
    try:
        if isinstance(entry.value, str):
            metadata_keys.auto_restart({AUTO_RESTART: entry.value}, AUTO_RESTART)
    except Problem as problem:
        yield from remarks_on(entry, problem)


def _finished(manifest: Node, asked: Asked) -> Asked:
    """Add each request's pitfalls. Refuse Helm syntax, which the hooks would take for a title."""
    for request in asked.requests:
        name = request.target.annotations.get(ITEM_NAME, "")
        for text in (*map(str, request.source.paths), name):
            if helm_kustomize.HELM_SYNTAX.search(text):
                line = manifest.line_of(text) or manifest.line
                return Asked(remarks=[*asked.remarks, Diagnostic(line, helm_kustomize.HELM)])
        asked.remarks.extend(pitfalls.of_request(manifest, request))
    return asked
