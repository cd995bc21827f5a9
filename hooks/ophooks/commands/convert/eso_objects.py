"""Find ESO's objects in the input, and read their fields strictly.

Whatever is not understood raises a DiagnosticError, and that object is left as it is. The message
quotes names, and no text of a template.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, listed, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level
from ophooks.commands.inputs import documents, files, helm_kustomize
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Builder, Node
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.inputs.yaml_writer import Key

T = TypeVar("T")

TO_CONVERT = ("ExternalSecret", "ClusterExternalSecret", "PushSecret", "ClusterPushSecret")
STORE_KINDS = ("SecretStore", "ClusterSecretStore")
NEEDS_ESO = "needs-eso"  # The code of a warning about something that breaks without ESO.
GROUP = re.compile(r"(?:generators\.)?external-secrets\.io/")
PATCH_ADVICE = 'Convert the result: "kustomize build FOLDER | ophooks convert -".'

_MAX_BUDGET = 8 * 1024 * 1024
_KIND = r"""\bkind["']?\s*+:\s*+["']?((?:Cluster)?(?:External|Push)Secret)\b"""
_OBJECT = re.compile(r"""^[^#\n]*\bkind["']?[ \t]*+:""", re.MULTILINE)
_MAY_MATTER = re.compile(
    rf"external-secrets\.io/|{_KIND}|\bkind\W++(?:ConfigMap|\w*SecretStore)|configMapGenerator"
    r"|toolkit\.fluxcd\.io/"
)
_MENTION = re.compile(r"external-?secret|secretstore|pushsecret", re.IGNORECASE)
_OWN_KIND = re.compile(rf"""(?:^\W{{0,4}}|["']|[{{,]\s*+){_KIND}""", re.MULTILINE)
_OWN_GROUP = re.compile(rf"""\bapiVersion\W++{GROUP.pattern}""")
_PATCHED = re.compile(r"""^kind: (\w+)\nmetadata:\n(?:  .*\n)*?  name: ["']?([^\s"']+)""", re.M)
_HELM = 'This is a Helm template. Convert its output: "helm template CHART | ophooks convert -".'


def filled(entries: Json) -> Json:
    """Return the fields of the output that have a value."""
    return {key: value for key, value in entries.items() if value}


class Part:
    """A field of a manifest, which may be absent. In its texts, Flux's variables are hidden."""

    def __init__(self, node: Node, manifest: "Manifest", path: str = "") -> None:
        self.node, self.manifest, self.path = node, manifest, path
        self.line, self.is_set = node.line, node.value is not None

    def __getitem__(self, key: str) -> "Part":
        self._value({}, "a map")
        return Part(self.node.at(key), self.manifest, f"{self.path}.{key}".lstrip("."))

    def __bool__(self) -> bool:
        return bool(self.node.value)

    def only(self, *keys: str) -> "Part":
        """Return this map, after checking that it has no other key."""
        for key in self._value(Json(), "a map"):
            if key not in keys:
                raise self[key].refused(f"is not known.{did_you_mean(key, keys)}")
        return self

    def text(self) -> str:
        return self.manifest.variables.hide(self._value("", "text. Put it in quotes"))

    def required(self) -> str:
        if not self.text():
            raise self.refused("is missing.")
        return self.text()

    def number(self, default: int) -> int:
        return self._value(default, "a whole number")

    def flag(self) -> bool:
        return self._value(False, "true or false")

    def choice(self, default: str, *others: str) -> str:
        """Return the text or the default, and refuse any that is not among these."""
        if (text := self.text() or default) not in (default, *others):
            known = ", ".join((default, *others))
            raise self.refused(f"is {quoted(text)}, which has no equivalent. These do: {known}.")
        return text

    def entries(self) -> list["Part"]:
        self._value([], "a list")
        children = self.node.children.items()
        return [Part(node, self.manifest, f"{self.path}[{index}]") for index, node in children]

    def items(self) -> Iterator[tuple[Key, "Part"]]:
        """Yield the entries of a map. Kubernetes drops one with no value, and so does this."""
        for key in self._value(Json(), "a map"):
            if (part := self[key]).is_set:
                yield Key(self.manifest.variables.hide(key), part.line), part
            else:
                message = 'has no value, so it is left out. For an empty one write "".'
                part.warn(f"{part.path} {message}")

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
        """Return the error to raise: a sentence that starts with this field's path, if any."""
        return DiagnosticError(self.line, f"{self.path} {rest}".lstrip())

    def refuse_if_set(self, rest: str) -> None:
        if self:
            raise self.refused(rest)

    def warn(self, message: str, level: Level = Level.WARNING) -> None:
        self.manifest.diagnostics.append(Diagnostic(self.line, message, level))

    def spend(self, size: int) -> None:
        """Count bytes that a rewrite or a template reads or builds, and refuse too many.

        The budget grows with the manifest, so that many small ones cannot exhaust the memory.
        """
        self.manifest.spent += size
        if self.manifest.spent > (limit := min(2**16 + 16 * self.manifest.size, _MAX_BUDGET)):
            raise self.refused(
                f"builds more text than the {limit >> 10} KiB that this manifest's rewrites and "
                "templates may have together."
            )

    def _value(self, default: T, type_in_words: str) -> T:
        """Return the value, which must have the type of the default."""
        if self.is_set and type(self.node.value) is not type(default):
            raise self.refused(f"must be {type_in_words}.")
        return self.node.value if self.is_set else default


class Place(NamedTuple):
    source: Input
    document: Document
    before: Document | None  # The document before it, which may be a comment about it.


class Manifest(Part):
    """One of ESO's objects, with what its fields share."""

    def __init__(self, node: Node, place: Place, is_alone: bool, repository: "Repository") -> None:
        super().__init__(node, self)
        self.source, self.document, self.before = place
        self.is_alone = is_alone  # Its document holds nothing else, unlike a List.
        self.kind, self.variables = node.kind, repository.variables
        self.diagnostics = repository.diagnostics[self.source.name]
        self.namespace = "" if "Cluster" in node.kind else self.variables.hide(node.namespace)
        self.size, self.spent = node.size, 0  # Templates from ConfigMaps add to the size.


class InputConfigMap(NamedTuple):
    """A ConfigMap, or kustomize's generator of one, from which templateFrom may read."""

    source: Input
    node: Node  # The object, or an entry of configMapGenerator.
    namespace: str
    is_substituted: bool  # Nothing tells Flux to leave its variables alone.

    def text(self, key: str) -> str | None:
        if isinstance(stated := self.node.at("data", key).value, str):
            return stated
        folder = self.source.path and self.source.path.parent.resolve()
        for entry in self.node.entries("files"):
            name, _, file = entry.text().rpartition("=")
            if not folder or key != (name or PurePosixPath(file).name) or "\0" in file:
                continue
            # Like kustomize, read no file outside the folder.
            if (path := (folder / file).resolve()).is_relative_to(folder) and path.is_file():
                text = files.read(path).decode(errors="replace")
                return None if "\ufffd" in text else text
        return None


class Repository:
    """ESO's objects and the ConfigMaps in the files of one run, and what else may refer to ESO."""

    def __init__(self, sources: Iterable[Input]) -> None:
        self.variables = Variables()
        self.diagnostics: dict[str, list[Diagnostic]] = {}  # By the name of the file.
        self.manifests: list[Manifest] = []
        self.config_maps: defaultdict[str, list[InputConfigMap]] = defaultdict(list)  # By name.
        self.patched: dict[str, str] = {}  # The file and line that patch each name.
        self.flux_objects: list[tuple[Input, Node]] = []
        self.mentions: list[tuple[Input, Document]] = []  # Other documents that name ESO.
        self.has_objects = False  # Of any kind.
        self._named: defaultdict[tuple[str, str], list[Manifest]] = defaultdict(list)
        self._found: dict[tuple[str, str, str], dict[str, tuple[Any, str]]] = {}
        self._targets: defaultdict[Path | None, list[str]] = defaultdict(list)  # Flux's, by file.
        for source in sources:
            self.diagnostics[source.name], builder, before = [], Builder(), None
            for document in documents.split(source.content):
                if not (self.has_objects or source.is_script):
                    self.has_objects = bool(_OBJECT.search(document.text))
                may_matter = not source.is_script and _MAY_MATTER.search(document.text)
                is_eso = may_matter and self._scan(Place(source, document, before), builder)
                if not is_eso and _MENTION.search(document.text):
                    self.mentions.append((source, document))
                before = document
        for manifest in self.manifests:
            self._named[manifest.kind, self.variables.hide(manifest.node.name)].append(manifest)

    def namespaces(self, manifest: Manifest) -> list[str]:
        """Return the namespaces in which an object ends up, as far as the input tells."""
        path, own = manifest.source.file, manifest.node.namespace
        names = self._targets[path] or [helm_kustomize.namespace_of(path) or own]
        return [self.variables.hide(name) for name in dict.fromkeys(names) if name]

    def find(self, reference: Part, kind: str, read: Callable[[Manifest], T]) -> T | None:
        """Return what `read` makes of the named object. All that fit must give the same repr.

        kustomize often sets the namespace, so an object or a reference without one fits any.
        """
        name = reference["name"].required()
        namespace = "" if kind.startswith("Cluster") else reference.manifest.namespace
        found: dict[str, tuple[T, str]] = self._found.get((kind, name, namespace), {})
        for manifest in () if found else self._named[kind, name]:
            file = manifest.source.name
            try:
                if not namespace or manifest.namespace in ("", namespace):
                    value = read(manifest)
                    found.setdefault(repr(value), (value, f"{file}:{manifest.line}"))
            except DiagnosticError as error:
                where = f"the {kind} {quoted(name)} ({file}:{error.diagnostic.line})"
                raise reference.refused(f"names {where}, whose {error}") from None
        self._found[kind, name, namespace] = found
        if len(found) > 1:
            raise reference.refused(
                f"matches several {kind}s that differ: {listed(at for _, at in found.values())}. "
                "Convert one cluster at a time, or leave the others out with --exclude."
            )
        return next((value for value, _ in found.values()), None)

    def _scan(self, place: Place, builder: Builder) -> bool:
        """Add a document's objects. Return whether it is one of ESO's own, or a CRD."""
        source, document, _ = place
        report, own_kind = self.diagnostics[source.name].append, _OWN_KIND.search(document.text)
        if helm_kustomize.is_template(document, source.path):
            if own_kind:
                report(Diagnostic(document.line_at(own_kind.end()), _HELM))
            return bool(own_kind)
        try:
            roots = document.nodes(builder)
        except DiagnosticError as error:
            if own_kind:
                report(error.diagnostic)
            elif _OWN_GROUP.search(document.text):
                report(replace(error.diagnostic, level=Level.WARNING, code=NEEDS_ESO))
            return bool(own_kind)
        is_eso = False
        for node in (node for root in roots for node in documents.unlisted(root)):
            is_own, is_wanted = GROUP.match(node.text("apiVersion")), node.kind in TO_CONVERT
            is_eso |= bool(is_own) or node.kind == "CustomResourceDefinition"
            if not is_own:
                self._add_other(source, node)
            elif node.at("sops", "mac").value:
                level = Level.ERROR if is_wanted else Level.WARNING
                report(Diagnostic(node.line, "This is encrypted. Decrypt it first.", level))
            elif is_wanted and helm_kustomize.is_patch(source.file):
                report(node.error(f"This is a patch. {PATCH_ADVICE}"))
                self.patched[node.name] = f"{source.name}:{node.line}"
            else:
                self.manifests.append(Manifest(node, place, roots == [node], self))
        return is_eso

    def _add_other(self, source: Input, node: Node) -> None:
        """Note a Flux object, any ConfigMaps, and what kustomize or Flux patches by name."""
        if ".toolkit.fluxcd.io/" in node.text("apiVersion"):
            self.flux_objects.append((source, node))
            target = node.text("spec", "targetNamespace")
            folder = target and helm_kustomize.flux_folder(source.file, node)
            for path in helm_kustomize.built_files(folder) if folder else ():
                self._targets[path].append(target)
        for entry in [node] if node.is_core("ConfigMap") else node.entries("configMapGenerator"):
            metadata = node.at("metadata") if entry is node else entry
            options = (metadata.value, node.at("generatorOptions").value)
            is_substituted = "fluxcd.io/substitute" not in repr(options)
            config_map = InputConfigMap(source, entry, metadata.text("namespace"), is_substituted)
            self.config_maps[metadata.text("name")].append(config_map)
        lists = ("patches",), ("patchesJson6902",), ("spec", "patches")
        for patch in (entry for where in lists for entry in node.entries(*where)):
            kind, name = patch.text("target", "kind"), patch.text("target", "name")
            if not patch.at("target").value and (match := _PATCHED.search(patch.text("patch"))):
                kind, name = match.groups()
            if kind in TO_CONVERT:
                self.patched[name] = f"{source.name}:{patch.line}"
            elif kind.endswith("SecretStore"):
                message = "This patches a store, and convert reads it unpatched. Check the vaults."
                self.diagnostics[source.name].append(patch.warning(message))
