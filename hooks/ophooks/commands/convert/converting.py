"""Convert all files of one run. Stores and generators may be in any of them."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import Copying
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.convert import (
    external_secrets,
    layouts,
    policies,
    push_secrets,
    scanning,
    stores,
    writing,
)
from ophooks.commands.convert.layouts import Layout
from ophooks.commands.convert.parts import Part, Unconvertible
from ophooks.commands.convert.push_secrets import Push
from ophooks.commands.convert.rewriting import Edit
from ophooks.commands.convert.scanning import File, Found
from ophooks.commands.convert.stores import Known, Options
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.validate import parse_manifest

_CONVERTERS = {
    "ExternalSecret": external_secrets.external_secret,
    "ClusterExternalSecret": external_secrets.cluster_external_secret,
}
# An editor would check our manifest against ESO's schema.
_SCHEMA_COMMENT = re.compile(r"\s*#\s*yaml-language-server:.*externalsecret", re.IGNORECASE)


@dataclass
class Result:
    """Of one file."""

    file: File
    texts: list[str] = field(default_factory=list)  # Each manifest, as a document.
    edits: list[Edit] = field(default_factory=list)
    pushes: list[tuple[int, Push]] = field(default_factory=list)
    remarks: list[Diagnostic] = field(default_factory=list)
    rules: list[Json] = field(default_factory=list)
    converted: int = 0


class Run:
    def __init__(self, files: list[File], options: Options, *, in_place: bool) -> None:
        self.variables = Variables()
        self._known, self._in_place = Known(options), in_place
        self._patched: dict[str, str] = {}
        for file in files:
            name = file.source.name
            self._patched |= {key: f"{name}:{line}" for key, line in file.patched.items() if key}
            self._known.config_maps += file.config_maps
            for found in file.found:
                self._known.add(name, Part(found.node, self.variables))

    def convert(self, file: File) -> Result:
        result, told = Result(file, remarks=list(file.remarks)), len(self._known.assumed)
        for found in file.found:
            kind = found.node.text("kind")
            try:
                if kind in stores.KINDS:
                    self._add_rule(found, result)
                elif kind in scanning.TO_CONVERT:
                    self._convert(found, result)
                elif not found.node.text("apiVersion").startswith("generators."):
                    hint = did_you_mean(kind, (*scanning.TO_CONVERT, *stores.KINDS))
                    raise Unconvertible(f"ESO has no kind {quoted(kind)}.{hint}")
            except Unconvertible as error:
                message = f"{found.node.title} is left as it is: {error.message}"
                result.remarks.append(Diagnostic(error.line or found.node.line, message))
        for name, line in list(self._known.assumed.items())[told:]:
            message = f"The store {quoted(name)} is not in the input, so --vault stands in for it."
            result.remarks.append(Diagnostic(line, message, Level.NOTE))
        restore = self.variables.restore
        result.remarks = [replace(one, message=restore(one.message)) for one in result.remarks]
        return result

    def _add_rule(self, found: Found, result: Result) -> None:
        provider = found.node.at("spec", "provider").children
        try:
            if stores.CONNECT in provider or stores.SDK in provider:
                rule = policies.rule(Part(found.node, self.variables), result.remarks)
                result.rules += [rule] if rule else []
        except Unconvertible as error:
            message = f"The policy has no rule for this store: {error.message}"
            result.remarks.append(Diagnostic(error.line, message, Level.WARNING))

    def _convert(self, found: Found, result: Result) -> None:
        node, manifest = found.node, Part(found.node, self.variables)
        owners = node.at("metadata", "ownerReferences").children.values()
        if any(one.text("kind") == f"Cluster{node.text('kind')}" for one in owners):
            message = (
                f"{node.title} is skipped. Convert the Cluster{node.text('kind')} that made it."
            )
            result.remarks.append(Diagnostic(node.line, message, Level.NOTE))
            return
        if place := self._patched.get(node.text("metadata", "name")):
            raise Unconvertible(scanning.why_patched(place))
        if fault := next((one for one in node.all_remarks() if one.level is Level.ERROR), None):
            raise Unconvertible(fault.message, fault.line)
        if node.text("apiVersion").endswith("alpha1") and node.text("kind") in _CONVERTERS:
            raise manifest["apiVersion"].refused("has other defaults than v1. Upgrade it first.")
        if node.text("kind") == "ClusterPushSecret":
            raise Unconvertible("It has no equivalent. Annotate each Secret with ophooks/push-to.")
        if node.text("kind") == "PushSecret":
            result.pushes.append((node.line, push_secrets.read(manifest, self._known)))
        else:
            converted = _CONVERTERS[node.text("kind")](manifest, self._known)
            self._write(found, converted.manifests, result)
            result.remarks += [*node.all_remarks(), *converted.remarks]
        result.converted += 1

    def _write(self, found: Found, manifests: list[Json], result: Result) -> None:
        for manifest in manifests:
            _check(manifest)
        document, restore = found.document, self.variables.restore
        is_json = documents.is_json(document.text)
        if self._in_place and not (found.is_alone and (len(manifests) == 1 or not is_json)):
            raise Unconvertible("It cannot be replaced in a List or in JSON. Omit --in-place.")
        layout = layouts.of(document) if found.is_alone and not is_json else Layout()
        body = "---\n".join(writing.as_yaml(one, layout, restore) for one in manifests)
        expected = self.variables.restore_all(manifests)
        if _values(body) != expected:
            raise Unconvertible("It has text that convert cannot write as YAML.")

        lines = dict(enumerate(document.text.split("\n"), document.first_line))
        if is_json:
            filled = [number for number, line in lines.items() if line.strip()]
            text = json.dumps(expected[0], indent=2, ensure_ascii=False)
            result.edits.append(Edit(filled[0], filled[-1], f"{text}\n"))
        elif found.is_alone:
            # An indented comment would become part of a block scalar that now comes last.
            after = {n: line for n, line in lines.items() if n > layout.last}
            last = max((n for n, line in after.items() if line[:1].isspace()), default=layout.last)
            body += "".join(f"{line.strip()}\n" for n, line in after.items() if n <= last)
            if self._in_place and "\ufffd" in body:
                raise Unconvertible("It has a comment that is not UTF-8. Save the file as UTF-8.")
            result.edits += [Edit(layout.first, last, body), *_schema_comments(found, layout)]
            head = [line for n, line in lines.items() if n < layout.first and line.strip()]
            body = "".join(f"{one}\n" for one in head if not _SCHEMA_COMMENT.match(one)) + body
        result.texts.append(f"---\n{body}")


def _schema_comments(found: Found, layout: Layout) -> Iterator[Edit]:
    """Yield an edit that removes each comment that names ESO's schema for the object."""
    parts = [found.document]
    if found.before and not re.search(r"^[ \t]*+[^#\s]", found.before.text, re.MULTILINE):
        parts.append(found.before)
    for part in parts:
        for number, line in enumerate(part.text.split("\n"), part.first_line):
            if number < layout.first and _SCHEMA_COMMENT.match(line):
                yield Edit(number, number, "")


def _nodes(text: str) -> list[Node]:
    try:
        return [node for one in documents.split(text.encode()) for node in one.nodes(Builder())]
    except DiagnosticError as error:
        raise Unconvertible(f"The result could not be read: {error.diagnostic.message}") from None


def _values(text: str) -> list[Json]:
    return [node.value for node in _nodes(text)]


def _check(manifest: Json) -> None:
    """Raise what `validate --strict` would find, once Flux has replaced the variables."""
    (node,) = _nodes(json.dumps(manifest))
    asked = parse_manifest.parse(node, Copying())
    for remark in asked.remarks if asked else ():
        if remark.level is not Level.NOTE:
            raise Unconvertible(f"The result would not be valid. {remark.message}")
