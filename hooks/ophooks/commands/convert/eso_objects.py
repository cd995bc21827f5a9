"""Find ESO's objects in a file, and read their fields strictly.

Whatever is not understood raises a DiagnosticError, and that object is left as it is. The message
quotes names, and no text of a template.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level
from ophooks.commands.inputs import documents, files, helm_kustomize
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.inputs.yaml_writer import Key

TO_CONVERT = ("ExternalSecret", "ClusterExternalSecret", "PushSecret", "ClusterPushSecret")
NEEDS_ESO = "needs-eso"  # The code of a warning about something that breaks without ESO.
GROUP = re.compile(r"(?:generators\.)?external-secrets\.io/")
PATCH_ADVICE = 'Convert the result: "kustomize build FOLDER | ophooks convert -".'

_MAX_BUDGET = 8 * 1024 * 1024
_IN_TEMPLATE = "in-template"
_KIND = r"""\bkind["']?\s*+:\s*+["']?((?:Cluster)?(?:External|Push)Secret)\b"""
_MAY_MATTER = re.compile(
    rf"external-secrets\.io/|{_KIND}|\bkind\W++(?:ConfigMap|\w*SecretStore)|configMapGenerator"
    r"|toolkit\.fluxcd\.io/"
)
_MENTION = re.compile(r"external-?secret|secretstore|pushsecret", re.IGNORECASE)
_OWN_KIND = re.compile(rf"""(?:^\W{{0,4}}|["']|[{{,]\s*+){_KIND}""", re.MULTILINE)
_OWN_GROUP = re.compile(rf"""\bapiVersion\W++{GROUP.pattern}""")
_PATCHED = re.compile(r"""^kind: (\w+)\nmetadata:\n(?:  .*\n)*?  name: ["']?([^\s"']+)""", re.M)
_HELM = 'This is a Helm template. Convert its output: "helm template CHART | ophooks convert -".'


def template_error(rest: str) -> DiagnosticError:
    """Return an error whose message lacks its subject, which `Part.as_subject` supplies."""
    return DiagnosticError(None, rest, code=_IN_TEMPLATE)


def filled(entries: Json) -> Json:
    """Return the fields of the output that have a value."""
    return {key: value for key, value in entries.items() if value}


class Budget:
    """Limits the bytes that one manifest's rewrites and templates read and build.

    It grows with the manifest, so that many small ones cannot exhaust the memory either.
    """

    def __init__(self, size: int) -> None:
        self.size = size  # Of the manifest, and of the templates that it reads from ConfigMaps.
        self._spent = 0

    def spend(self, size: int) -> None:
        self._spent += size
        if self._spent > (limit := min(2**16 + 16 * self.size, _MAX_BUDGET)):
            raise template_error(
                f"builds more text than the {limit >> 10} KiB that this manifest's rewrites and "
                "templates may have together."
            )


@dataclass(slots=True)
class Part:
    """A field of a manifest, which may be absent. In its texts, Flux's variables are hidden."""

    node: Node
    variables: Variables
    budget: Budget  # A manifest's parts share this and the warnings.
    warnings: list[Diagnostic] = field(default_factory=list)
    path: str = ""

    @classmethod
    def root(cls, manifest: Node, variables: Variables) -> "Part":
        return cls(manifest, variables, Budget(manifest.size))

    def __getitem__(self, key: str) -> "Part":
        self._expect(dict, "a map")
        return self.at(self.node.at(key), f"{self.path}.{key}".lstrip("."))

    def __bool__(self) -> bool:
        return self.node.value not in (None, "", [], {}, False)

    @property
    def line(self) -> int:
        return self.node.line

    @property
    def is_set(self) -> bool:
        return self.node.value is not None

    def at(self, node: Node, path: str) -> "Part":
        return Part(node, self.variables, self.budget, self.warnings, path)

    def only(self, *keys: str) -> "Part":
        """Return this map, after checking that it has no other key."""
        self._expect(dict, "a map")
        for key in self.node.children:
            if key not in keys:
                raise self[key].refused(f"is not known.{did_you_mean(key, keys)}")
        return self

    def text(self) -> str:
        self._expect(str, "text. Put it in quotes")
        return self.variables.hide(self.node.value or "")

    def required(self) -> str:
        if not self.text():
            raise self.refused("is missing.")
        return self.text()

    def number(self, default: int) -> int:
        self._expect(int, "a whole number")
        return int(self.node.value) if self.is_set else default

    def flag(self) -> bool:
        self._expect(bool, "true or false")
        return bool(self.node.value)

    def choice(self, default: str, *others: str) -> str:
        """Return the text or the default, and refuse any that is not among these."""
        text = self.text() or default
        if text not in (default, *others):
            known = ", ".join((default, *others))
            raise self.refused(f"is {quoted(text)}, which has no equivalent. These do: {known}.")
        return text

    def entries(self) -> list["Part"]:
        self._expect(list, "a list")
        return [self.at(node, f"{self.path}[{n}]") for n, node in self.node.children.items()]

    def items(self) -> Iterator[tuple[Key, "Part"]]:
        """Yield the entries of a map. Kubernetes drops one with no value, and so does this."""
        self._expect(dict, "a map")
        for key, node in self.node.children.items():
            if (part := self[key]).is_set:
                yield Key(self.variables.hide(key), node.line), part
            else:
                part.warn(
                    f'{part.path} has no value, so it is left out. For an empty one write "".'
                )

    def texts(self) -> dict[str, str]:
        return {key: part.text() for key, part in self.items()}

    def whole(self) -> Any:
        """Return the value, to be carried over as it is."""
        if isinstance(self.node.value, dict):
            return {key: part.whole() for key, part in self.items()}
        if isinstance(self.node.value, list):
            return [part.whole() for part in self.entries()]
        return self.text()

    def refused(self, rest: str) -> DiagnosticError:
        """Return the error to raise: a sentence that starts with this field's path."""
        return DiagnosticError(self.line, f"{self.path} {rest}")

    def refuse_if_set(self, rest: str) -> None:
        if self:
            raise self.refused(rest)

    @contextmanager
    def as_subject(self) -> Iterator[None]:
        """Put this field's path and line on a `template_error` that the block raises."""
        try:
            yield
        except DiagnosticError as error:
            if error.diagnostic.code == _IN_TEMPLATE:
                raise self.refused(error.diagnostic.message) from None
            raise

    def warn(self, message: str) -> None:
        self.warnings.append(Diagnostic(self.line, message, Level.WARNING))

    def _expect(self, kind: type, in_words: str) -> None:
        if self.is_set and type(self.node.value) is not kind:
            raise self.refused(f"must be {in_words}.")


@dataclass(frozen=True)
class InputConfigMap:
    """A ConfigMap, or kustomize's generator of one, from which templateFrom may read."""

    name: str
    namespace: str
    place: str
    node: Node  # The object, or an entry of configMapGenerator.
    folder: Path | None
    is_substituted: bool  # Nothing tells Flux to leave its variables alone.

    def text(self, key: str) -> str | None:
        if isinstance(stated := self.node.at("data", key).value, str):
            return stated
        for entry in self.node.entries("files"):
            name, _, file = entry.text().rpartition("=")
            if self.folder and key == (name or PurePosixPath(file).name) and "\0" not in file:
                path = (self.folder / file).resolve()
                # Like kustomize, read no file outside the folder.
                if path.is_relative_to(self.folder.resolve()) and path.is_file():
                    text = files.read(path).decode(errors="replace")
                    return None if "\ufffd" in text else text
        return None


@dataclass(frozen=True)
class EsoObject:
    document: Document
    node: Node
    is_alone: bool  # Its document holds nothing else, unlike a List.
    before: Document | None  # The document before it, which may be a comment about it.


@dataclass
class ScannedFile:
    source: Input
    objects: list[EsoObject] = field(default_factory=list)
    diagnostics: list[Diagnostic] = field(default_factory=list)
    config_maps: list[InputConfigMap] = field(default_factory=list)
    patched: dict[str, int] = field(default_factory=dict)  # The line that patches each name.
    flux_objects: list[Node] = field(default_factory=list)
    mentions: list[Document] = field(default_factory=list)  # Other documents that name ESO.

    @property
    def is_relevant(self) -> bool:
        parts = (self.objects, self.diagnostics, self.config_maps, self.flux_objects, self.mentions)
        return any(parts)

    @cached_property
    def is_editable(self) -> bool:
        """Whether the file can be decoded, and encoded again to the same bytes."""
        try:
            documents.decode_exactly(self.source.content)
        except UnicodeDecodeError:
            return False
        return True

    def report(
        self, line: int | None, message: str, level: Level = Level.ERROR, code: str = ""
    ) -> None:
        self.diagnostics.append(Diagnostic(line, message, level, code=code))


def scan(source: Input) -> ScannedFile:
    """Return ESO's objects and the ConfigMaps in a file, and what else may refer to ESO."""
    file, builder, before = ScannedFile(source), Builder(), None
    for document in documents.split(source.content):
        may_matter = not source.is_script and _MAY_MATTER.search(document.text)
        is_eso = may_matter and _scan_document(file, document, before, builder)
        if not is_eso and _MENTION.search(document.text):
            file.mentions.append(document)
        before = document
    return file


def _scan_document(
    file: ScannedFile, document: Document, before: Document | None, builder: Builder
) -> bool:
    """Add a document's objects to the file. Return whether it is one of ESO's own, or a CRD."""
    own_kind = _OWN_KIND.search(document.text)
    if helm_kustomize.is_template(document, file.source.path):
        if own_kind:
            file.report(document.line_at(own_kind.end()), _HELM)
        return bool(own_kind)
    try:
        roots = document.nodes(builder)
    except DiagnosticError as error:
        line, message = error.diagnostic.line, error.diagnostic.message
        if own_kind:
            file.report(line, message)
        elif _OWN_GROUP.search(document.text):
            file.report(line, message, Level.WARNING, NEEDS_ESO)
        return bool(own_kind)
    nodes = [node for root in roots for node in documents.unlisted(root)]
    for node in nodes:
        file.config_maps += _config_maps(file.source, node)
        is_wanted = node.kind in TO_CONVERT
        if not GROUP.match(node.text("apiVersion")):
            _note_patches(file, node)
            file.flux_objects += [node] if ".toolkit.fluxcd.io/" in node.text("apiVersion") else []
        elif node.at("sops", "mac").value:
            level = Level.ERROR if is_wanted else Level.WARNING
            file.report(node.line, "This is encrypted. Decrypt it first.", level)
        elif is_wanted and helm_kustomize.is_patch(file.source.file):
            file.report(node.line, f"This is a patch. {PATCH_ADVICE}")
            file.patched[node.name] = node.line
        else:
            is_alone = len(roots) == 1 and node is roots[0]
            file.objects.append(EsoObject(document, node, is_alone, before))
    return any(
        GROUP.match(node.text("apiVersion")) or node.kind == "CustomResourceDefinition"
        for node in nodes
    )


def _config_maps(source: Input, node: Node) -> Iterator[InputConfigMap]:
    folder = source.path.parent if source.path else None
    entries = [(entry, entry) for entry in node.entries("configMapGenerator")]
    if node.is_core("ConfigMap"):
        entries.append((node, node.at("metadata")))
    for entry, metadata in entries:
        options = (metadata.value, node.at("generatorOptions").value)
        is_substituted = "fluxcd.io/substitute" not in repr(options)
        name, namespace = metadata.text("name"), metadata.text("namespace")
        place = f"{source.name}:{entry.line}"
        yield InputConfigMap(name, namespace, place, entry, folder, is_substituted)


def _note_patches(file: ScannedFile, kustomization: Node) -> None:
    """Note each ExternalSecret that kustomize or Flux patches by name, and warn of each store."""
    lists = ("patches",), ("patchesJson6902",), ("spec", "patches")
    for patch in (entry for where in lists for entry in kustomization.entries(*where)):
        kind, name = patch.text("target", "kind"), patch.text("target", "name")
        if not patch.at("target").value and (match := _PATCHED.search(patch.text("patch"))):
            kind, name = match.groups()
        if kind in TO_CONVERT:
            file.patched[name] = patch.line
        elif kind.endswith("SecretStore"):
            message = "This patches a store, and convert reads it unpatched. Check the vaults."
            file.report(patch.line, message, Level.WARNING)
