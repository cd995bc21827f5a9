"""The templates that an ExternalSecret takes from ConfigMaps, or from kustomize's files for one."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ophooks.base.problems import listed, quoted
from ophooks.commands.convert.parts import Key, Part
from ophooks.commands.inputs import files
from ophooks.commands.inputs.files import Input
from ophooks.commands.inputs.trees import Node


@dataclass(frozen=True)
class ConfigMap:
    name: str
    namespace: str
    place: str
    node: Node  # The object, or an entry of configMapGenerator.
    folder: Path | None
    is_substituted: bool  # Nothing tells Flux to leave its variables alone.

    def text(self, key: str) -> str | None:
        if isinstance(stated := self.node.at("data", key).value, str):
            return stated
        for entry in self.node.at("files").children.values():
            name, _, file = entry.text().rpartition("=")
            if self.folder and key == (name or PurePosixPath(file).name) and "\0" not in file:
                path = (self.folder / file).resolve()
                # As for kustomize, no file outside the folder counts.
                if path.is_relative_to(self.folder.resolve()) and path.is_file():
                    text = files.read(path).decode(errors="replace")
                    return None if "\ufffd" in text else text
        return None


def within(source: Input, node: Node) -> Iterator[ConfigMap]:
    folder = source.path.parent if source.path else None
    entries = [(one, one) for one in node.at("configMapGenerator").children.values()]
    if node.typed == {"apiVersion": "v1", "kind": "ConfigMap"}:
        entries.append((node, node.at("metadata")))
    for entry, metadata in entries:
        options = (metadata.value, node.at("generatorOptions").value)
        is_substituted = "fluxcd.io/substitute" not in repr(options)
        name, namespace = metadata.text("name"), metadata.text("namespace")
        yield ConfigMap(
            name, namespace, f"{source.name}:{entry.line}", entry, folder, is_substituted
        )


def templates(entries: Part, known: list[ConfigMap], namespace: str) -> Iterator[tuple[Key, Part]]:
    """Yield each key of templateFrom, with its text as if it stood in the manifest."""
    restore = entries.variables.restore
    for entry in entries.entries():
        entry.only("configMap", "secret", "literal", "target", "valuesDecodingStrategy")
        for other in ("secret", "literal"):
            entry[other].refuse_if_set("has no equivalent. Move its text into template.data.")
        entry["target"].choice("Data")
        entry["valuesDecodingStrategy"].choice("None")
        reference = entry["configMap"].only("name", "items")
        name = restore(reference["name"].required())
        fitting = [one for one in known if one.name == name]
        fitting = [
            one for one in fitting if not namespace or one.namespace in ("", restore(namespace))
        ]
        for item in reference["items"].entries():
            item.only("key", "templateAs")["templateAs"].choice("Values")
            key = item["key"].required()
            texts = {one.text(restore(key)) for one in fitting}
            if len(texts) > 1:
                raise item.refused(f"differs between {listed(one.place for one in fitting)}.")
            if not texts or (text := texts.pop()) is None:
                raise item.refused(f"is in no ConfigMap {quoted(name)} of the input. Add its file.")
            if ("${" in text or "$$" in text) and not all(one.is_substituted for one in fitting):
                raise item.refused('has a "$" that Flux would replace once it is in the manifest.')
            yield Key.of(key, item.line), Part(Node(text, item.line), item.variables, item.path)
