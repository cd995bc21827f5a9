"""Parse one object with the hooks' own parsers, and give each fault its line.

It also warns of what the API server stores and the hooks accept, but hardly as it was meant.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import accumulate

from ophooks.base import metadata_keys, schema
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import AUTO_RESTART, ITEM_NAME, ITEM_PATH, REFRESH, Copying
from ophooks.base.problems import Findings, Problem, invalid, located, quoted
from ophooks.commands.diagnostics import Diagnostic, Level, problem_of
from ophooks.commands.inputs.helm_kustomize import HELM, HELM_SYNTAX
from ophooks.commands.inputs.trees import Node
from ophooks.commands.validate import annotations, placeholders, samples
from ophooks.commands.validate.annotation_table import OWN_KINDS, own_kind, row_of
from ophooks.commands.validate.annotations import is_near, likeness
from ophooks.kube import secret_rules, workloads
from ophooks.kube.objects import Resource, Secret, encoded, section
from ophooks.onepassword.items import ItemPath
from ophooks.resources import kinds, manifests, mittwald_annotations, workload_spec
from ophooks.resources.generators import Generator
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest
from ophooks.secrets import ownership
from ophooks.templates import references
from ophooks.templates.placeholders import Template
from ophooks.templates.recipes import Recipe

_TEMPLATES = (("spec", "data"), ("spec", "registry"), ("spec", "templates"), ("spec", "vars"))
_MAPS_OF_TEXT = ("data", "templates", "vars", "secret.labels", "secret.annotations")
_NEVER_EMPTY = {  # The keys whose placeholder needs a value, and their Secret's type.
    ".dockerconfigjson": secret_rules.DOCKER_CONFIG,
    ".dockercfg": secret_rules.DOCKER_CFG,
    "ssh-privatekey": secret_rules.SSH_AUTH,
}
_PLACEHOLDER_NAME = re.compile(r"\{\{\s*+([^\s{}|]++)")


@dataclass(frozen=True)
class ParsedManifest:
    requests: list[SecretRequest] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)

    @property
    def has_error(self) -> bool:
        return any(diagnostic.level is Level.ERROR for diagnostic in self.diagnostics)


def parse(manifest: Node, copying: Copying) -> ParsedManifest | None:
    """Return an object's requests and diagnostics, or None if it is no concern of ours."""
    if kind := own_kind(manifest):
        return _parse_custom_resource(manifest, kind, copying)
    is_annotated = workloads.kind_of(manifest.typed) or manifest.is_core("Secret", "Namespace")
    if parsed := _parse_annotated(manifest) if is_annotated else _misspelt_type(manifest):
        return parsed
    return ParsedManifest() if annotations.has_any(manifest) else None


def is_cluster_item(manifest: Node) -> bool:
    return own_kind(manifest) is kinds.CLUSTER_ITEM


def item_body(manifest: Node) -> Node:
    """Return a ClusterOnePasswordItem's template, or for another kind the manifest itself."""
    return manifest.at("spec", "template") if is_cluster_item(manifest) else manifest


def in_namespace(request: SecretRequest, namespace: str) -> SecretRequest:
    metadata = request.parent.metadata | {"namespace": namespace}
    return replace(request, parent=Resource(request.parent.raw | {"metadata": metadata}))


def templates_of(request: SecretRequest) -> dict[tuple[str, str], Template]:
    """Return a request's templates, by their field of the spec and their key."""
    recipe = request.source.recipe or Recipe()
    data = "templates" if isinstance(request.source, GeneratedSource) else "data"
    fields = {"vars": recipe.variables, data: recipe.data, "registry": recipe.registry}
    return {(name, key): fields[name][key] for name in fields for key in fields[name]}


def line_of_item(manifest: Node, request: SecretRequest, path: ItemPath) -> int:
    """Return the line that names an item, or else that of the first template that uses it."""
    body, templates = item_body(manifest), templates_of(request).items()
    uses = (at for at, text in templates if path in (ref.path for ref in text.references))
    named = body.line_of(str(path)) or body.line_of(str(replace(path, vault=".")))
    return named or next((body.at("spec", *at).line for at in uses), body.line)


def _misspelt_type(manifest: Node) -> ParsedManifest | None:
    """Return an error for a misspelt kind or apiVersion. Other projects have a BasicAuth too."""
    if not manifest.children.keys() & {"metadata", "spec"}:
        return None
    version, name = (str(manifest.at(key).value or "") for key in ("apiVersion", "kind"))
    group = version.partition("/")[0]
    ours = OWN_KINDS.values()
    in_group = [kind for kind in ours if is_near(group, kind.api_version.partition("/")[0])]
    named = [kind for kind in ours if is_near(name, kind.name)]
    is_ours_by_name = name in (kinds.ITEM.name, kinds.PUSH.name) or (named and "." not in version)
    is_ours_by_group = any(kind.api_version.startswith(f"{group}/") for kind in in_group)
    if not (is_ours_by_name or is_ours_by_group or (named and in_group)):
        return None
    meant = max(named or in_group, key=lambda kind: likeness(name, kind.name))
    key, wrong, right = ("kind", name, meant.name)
    if name == meant.name:
        key, wrong, right = ("apiVersion", version, meant.api_version)
    fault = f"ophooks serves no {key} {quoted(wrong)} here" if wrong else f"There is no {key}"
    return ParsedManifest([], [manifest.at(key).error(f"{fault}. Did you mean {quoted(right)}?")])


def _errors(root: Node, problem: Problem | None) -> Iterator[Diagnostic]:
    """Yield an error for each fault of a problem, at its line."""
    for fault in (problem, *problem.others) if problem else ():
        node, where = root.at(*fault.where), fault.where
        if is_cluster_item(root) and where[:2] == ("spec", "template"):
            where = where[2:]
        # A template may be meant for Alertmanager, say, and its parser has advice for both.
        is_text = isinstance(node.value, str) and where[:2] not in _TEMPLATES
        is_helm = is_text and HELM_SYNTAX.search(node.value)
        yield node.error(HELM if is_helm else fault.message + _field_hint(root, fault))


def _field_hint(manifest: Node, problem: Problem) -> str:
    """Return a hint on where a field belongs, if the schema has it elsewhere and not here."""
    kind = own_kind(manifest)
    if not (kind and len(problem.where) in (1, 2)):
        return ""
    top = schema.load(schema.file_name(kind.api_version, kind.name))["properties"]
    known = section(top, str(problem.where[0]), "properties") if problem.where[1:] else top
    if not known or problem.where[-1] in known:
        return ""
    for home in ("spec", "metadata"):
        if problem.where[-1] in top[home]["properties"]:
            return f" It belongs under {home}."
    return " It belongs at the top, with no indentation." if problem.where[-1] in top else ""


def _parse_custom_resource(manifest: Node, kind: kinds.Kind, copying: Copying) -> ParsedManifest:
    body = item_body(manifest)
    requests, diagnostics = [], [*manifest.all_diagnostics(), *_null_entries(body.at("spec"))]
    for metadata in (body.at("metadata"), body.at("spec", "secret")):
        diagnostics += annotations.check_keys(metadata)
    try:
        requests.append(_request(manifest.value, kind, copying))
    except Problem as problem:
        diagnostics += _errors(manifest, problem)
        if body is manifest and kind is not kinds.PUSH:
            diagnostics += _hidden_faults(manifest, kind, copying)
    parsed = _with_warnings(manifest, requests, diagnostics)
    return replace(parsed, requests=[]) if kind is kinds.PUSH else parsed  # It makes no Secret.


def _request(raw: Json, kind: kinds.Kind, copying: Copying) -> SecretRequest:
    name = schema.file_name(kind.api_version, kind.name)
    fields: Json = {"metadata": {}} | present(raw)
    # The kind is known and the parser checks the spec, so only a faulty one is checked twice.
    known = ("apiVersion", "kind", *(["spec"] if isinstance(raw.get("spec"), dict) else []))
    try:
        schema.check(name, fields | dict.fromkeys(known))
        return kind.parse(Resource(_as_stored(raw)), copying)
    except Problem as problem:
        raise problem_of(schema.check, name, fields) or problem from None


def _null_entries(spec: Node) -> Iterator[Diagnostic]:
    for path in _MAPS_OF_TEXT:
        for key, entry in spec.at(*path.split(".")).children.items():
            if isinstance(key, str) and entry.value is None:
                yield entry.warning(
                    f"{quoted(key)} has no value, so kubectl drops it, and server-side apply "
                    'refuses it. Write "" for an empty one, and quote text that starts with "#".'
                )


def _hidden_faults(manifest: Node, kind: kinds.Kind, copying: Copying) -> Iterator[Diagnostic]:
    """Yield the faults that show only once the metadata and the unquoted values are fixed."""
    if not isinstance(spec := manifest.at("spec").value, dict):
        return
    fixed = spec | {"secret": None}
    for _, name in _TEMPLATES:
        if isinstance(entries := spec.get(name), dict):
            unquoted = (key for key, value in entries.items() if not isinstance(value, str | None))
            fixed[name] = entries | dict.fromkeys(unquoted, "text")
    raw = manifest.value | {"metadata": {"name": "any"}, "spec": present(fixed)}
    yield from _errors(manifest, problem_of(kind.parse, Resource(_as_stored(raw)), copying))


def _parse_annotated(manifest: Node) -> ParsedManifest | None:
    """Parse a workload, a Secret or a Namespace."""
    holders, is_secret = annotations.metadata_holders(manifest), manifest.is_core("Secret")
    diagnostics = list(annotations.check_indentation(manifest, holders))
    has_mittwalds = any(key.startswith(metadata_keys.MITTWALD) for key in manifest.annotations())
    is_ours = is_secret and has_mittwalds
    for holder in holders:
        for name in ("annotations", "labels"):
            stated = manifest.at(*holder, "metadata", name)
            for entry in annotations.operator_entries(stated).values():
                is_ours = True
                diagnostics += entry.diagnostics
        diagnostics += _check_annotations(manifest, holder)
    requests: list[SecretRequest] = []
    try:
        for holder in holders if is_ours else ():
            _check_metadata(manifest, holder)
        if is_ours and is_secret:
            secret = Secret(_as_stored(manifest.value))
            requests += _parse_secret(secret)
            diagnostics += _mittwald_warnings(manifest, secret)
        elif is_ours and workloads.kind_of(manifest.typed):
            parsed = workload_spec.parse(workloads.Workload(_as_stored(manifest.value)))
            requests += parsed.requests.values()
            for fault in parsed.problems:
                diagnostics += _errors(manifest, fault)
        if is_secret:
            diagnostics += _placeholders(manifest, requests)
    except Problem as problem:
        diagnostics += _errors(manifest, problem)
    return _with_warnings(manifest, requests, diagnostics) if is_ours or diagnostics else None


def _check_annotations(manifest: Node, holder: tuple[str, ...]) -> Iterator[Diagnostic]:
    # A second `annotations` replaces the first, and ours with it.
    for node in accumulate((*holder, "metadata", "annotations"), Node.at, initial=manifest):
        yield from node.diagnostics
    yield from annotations.check_keys(manifest.at(*holder, "metadata"))
    switch = manifest.at(*holder, "metadata", "annotations", AUTO_RESTART)
    yield from _errors(switch, problem_of(row_of(AUTO_RESTART).parse, switch.text()))
    if holder and (refresh := manifest.annotations(*holder).get(REFRESH)):
        yield refresh.warning(
            f"{REFRESH} is not read in a template, where each new value replaces the pods. "
            "Put it in the workload's own annotations."
        )


def _check_metadata(manifest: Node, holder: tuple[str, ...]) -> None:
    where = (*holder, "metadata")
    for index, node in enumerate(accumulate(where, Node.at, initial=manifest)):
        if not isinstance(node.value, dict | None):
            raise invalid(f"{where[index - 1]} must be a map.", *where[:index])
    metadata = present(manifest.at(*where).value or {})
    if holder:
        metadata |= {"name": "none-needed", "namespace": None}
    schema.check(schema.ITEM, {"metadata": metadata}, *holder)


def _parse_secret(secret: Secret) -> list[SecretRequest]:
    """Return a Secret's request, if it has one. Its parent has samples for generated values."""
    with located("metadata", "annotations", ITEM_PATH):
        is_filled = ITEM_PATH in secret.annotations and ownership.is_fillable(secret)
    generates = metadata_keys.asks_to_generate(secret.annotations)
    if not (is_filled or generates):
        return []
    if not isinstance(secret.type, str):
        raise invalid("type must be text.", "type")
    secret = Secret(secret.raw | {"data": encoded(_stated_data(secret.raw))})
    if not generates:
        return [manifests.parse_filled(secret)]
    request = mittwald_annotations.parse(secret)
    stated = {key: value for key, value in secret.data.items() if value}
    data = secret.data | samples.for_annotations(secret) | stated
    secret = Secret(secret.raw | {"data": encoded(data)})
    return [manifests.parse_filled(secret) if is_filled else replace(request, parent=secret)]


def _stated_data(raw: Json) -> dict[str, bytes]:
    """Return a Secret's data with stringData folded in, as the API server stores it."""
    findings, data = Findings(), {}
    for name in ("data", "stringData"):
        if not isinstance(entries := section(raw, name), dict):
            raise invalid(f"{name} must be a map.", name)
        for key, text in present(entries).items():
            with findings.at(name, key):
                if not isinstance(text, str):
                    raise invalid("It must be text. Put it in quotes.")
                data[key] = _from_base64(text) if name == "data" else text.encode()
    findings.raise_any()
    return data


def _from_base64(text: str) -> bytes:
    try:
        return base64.b64decode(text.replace("\n", ""), validate=True)
    except ValueError:
        raise invalid("It must be base64. Plain text goes in stringData.") from None


def _mittwald_warnings(manifest: Node, secret: Secret) -> Iterator[Diagnostic]:
    """Yield what the hook would warn of. Call it once the annotations are known to parse."""
    for key, note in mittwald_annotations.misspelt(secret).items():
        yield manifest.at("metadata", "annotations", key).warning(note.message)
    if metadata_keys.asks_to_generate(secret.annotations):
        source = mittwald_annotations.source_of(secret)
        if problem := problem_of(mittwald_annotations.keys_to_renew, source):
            yield manifest.at(*problem.where).warning(problem.message)


def _placeholders(manifest: Node, requests: list[SecretRequest]) -> Iterator[Diagnostic]:
    """Yield the placeholders of a Secret that asks for keys, or allows merging."""
    is_filled = any(request.source.paths for request in requests)
    allows_merge = manifest.text("metadata", "annotations", metadata_keys.ALLOW_MERGE) == "true"
    if not (requests or allows_merge):
        return
    ours = None if is_filled or allows_merge else requests[0].source.named_keys
    replaced = _NEVER_EMPTY if is_filled and manifest.text("type") in _NEVER_EMPTY.values() else ()
    for where, level, message, remedy in placeholders.find(manifest.value, ours, replaced):
        yield Diagnostic(manifest.at(*where).line, f"{message} {remedy}", level)


def _as_stored(raw: Json) -> Json:
    """Return a new object as the API server would hand it to the hooks."""
    metadata = present(raw["metadata"] | {"managedFields": None})
    metadata |= {name: present(section(metadata, name)) for name in ("labels", "annotations")}
    name = metadata.get("name") or f"{metadata['generateName']}xxxxx"
    return raw | {"metadata": metadata | {"name": name, "uid": name}, "status": None}


def _with_warnings(
    manifest: Node, requests: list[SecretRequest], diagnostics: list[Diagnostic]
) -> ParsedManifest:
    """Add each request's warnings. Refuse Helm syntax, which the hooks would take for a title."""
    for request in requests:
        name = request.target.annotations.get(ITEM_NAME, "")
        for text in (*map(str, request.source.paths), name):
            if HELM_SYNTAX.search(text):
                line = manifest.line_of(text) or manifest.line
                return ParsedManifest(diagnostics=[*diagnostics, Diagnostic(line, HELM)])
        if isinstance(request.source, GeneratedSource):
            diagnostics += _generator_warnings(manifest.at("spec"), request.source.generator)
        if request.target.mode is Mode.MERGE and manifest.at("immutable").value is True:
            message = "An immutable Secret cannot be filled. Remove immutable."
            diagnostics.append(manifest.at("immutable").warning(message))
    return ParsedManifest(requests, diagnostics)


def _generator_warnings(spec: Node, generator: Generator) -> Iterator[Diagnostic]:
    keys = generator.keys
    for key, entry in spec.at("data").children.items():
        # Braces around anything but a reference or a key may be for the Secret's reader.
        names = _PLACEHOLDER_NAME.findall(entry.text())
        if key in generator.shadowed:
            yield entry.warning(f"{quoted(key)} is generated, so this value is not used.")
        elif any(map(references.is_full, (entry.text(), *names))) or not keys.isdisjoint(names):
            advice = f"To have {quoted(key)} filled in, move it to spec.templates."
            yield entry.warning(f"spec.data is plain text. {advice}")
    lines: dict[str, int] = {}
    for entry in spec.entries("fields"):
        name = entry.at("fieldName")
        if name.value in lines:
            message = f"{quoted(name.value)} replaces the same field of line {lines[name.value]}."
            yield name.warning(f"{message} Remove one.")
        lines[name.value] = name.line
