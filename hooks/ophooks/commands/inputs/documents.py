"""Cut a file into documents as kubectl does, so that a broken one hides none of the others."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from ophooks.commands.diagnostics import DiagnosticError
from ophooks.commands.inputs.trees import Builder, Events, Node

_SEPARATOR = re.compile(r"^---[ \t]*+(?:#.*)?$\n?", re.MULTILINE)
_JSON_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[][{}\n]|[^][{}",:\s]++')
_NO_SPACE = re.compile(r"[^ \t\n]")

# What a paste leaves behind. The parser may fail only some lines later.
_PASTE_ERRORS = (
    (r"^ *+\t[ \t]*+\S", "has a tab. Indent with spaces."),
    (r"^ *+\xa0|:\xa0", "has a no-break space. Replace it with a plain one."),
    (r"^```", "is a Markdown fence. Remove it."),
    (r"^[ \t]*+//", 'has a "//" comment, which YAML and JSON do not allow. Remove it.'),
)


@dataclass(frozen=True)
class Document:
    text: str = field(repr=False)
    first_line: int

    def line_at(self, position: int) -> int:
        return self.first_line + self.text.count("\n", 0, position)

    @property
    def lines(self) -> dict[int, str]:
        """Each line, by its number in the file."""
        return dict(enumerate(self.text.split("\n"), self.first_line))

    def nodes(self, builder: Builder) -> list[Node]:
        """Return the root nodes: none for an empty document, and several for a run of JSON."""
        events = self._json_events() if is_json(self.text) else self._yaml_events()
        return [node for node in builder.documents(events) if node.value is not None]

    def _yaml_events(self) -> Events:
        # kubectl's parser is a port of libyaml. PyYAML's own refuses tabs that both take.
        parser: Any = yaml.CBaseLoader(self.text)
        try:
            for event in iter(parser.get_event, None):
                yield self.first_line + event.start_mark.line, event
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None
        except yaml.reader.ReaderError as error:
            line = self.first_line + self.text.encode()[: error.position].count(b"\n")
            raise DiagnosticError(line, "YAML allows no control character. Remove it.") from None

    def _syntax_error(self, error: yaml.MarkedYAMLError) -> DiagnosticError:
        """Describe the error in libyaml's fixed words. The exception's text may quote values."""
        lines = self.text.rstrip("\n").split("\n")
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        message = f"It is not YAML or JSON: {error.problem}"
        if error.context_mark and error.context_mark.line != index:
            message += f", {error.context} from line {self.first_line + error.context_mark.line}"
        for number in range(index, max(index - 3, -1), -1):
            for pattern, advice in _PASTE_ERRORS:
                if re.search(pattern, lines[number]):
                    message += f". Line {self.first_line + number} {advice}"
                    return DiagnosticError(self.first_line + index, message)
        return DiagnosticError(self.first_line + index, f"{message}.")

    def _json_events(self) -> Events:
        line = self.first_line
        for match in _JSON_TOKEN.finditer(self.text):
            match token := match[0]:
                case "\n":
                    line += 1
                case "{":
                    yield line, yaml.MappingStartEvent(None, None, True)
                case "[":
                    yield line, yaml.SequenceStartEvent(None, None, True)
                case "}" | "]":
                    yield line, yaml.CollectionEndEvent()
                case _ if token.startswith('"'):
                    text = re.sub(r"[\ud800-\udfff]", "\ufffd", json.loads(token))
                    yield line, yaml.ScalarEvent(None, None, (False, True), text, style='"')
                case _:
                    yield line, yaml.ScalarEvent(None, None, (True, False), token)


def split(content: bytes) -> Iterator[Document]:
    """Yield a file's documents. A byte that is not text becomes U+FFFD, harmless in a comment."""
    text = re.sub(r"\r\n?", "\n", content.decode(json.detect_encoding(content), "replace"))
    line = 1
    for part in _SEPARATOR.split(text):
        if part.strip():
            yield Document(part.removeprefix("\ufeff"), line)
        line += part.count("\n") + 1


def roots(content: bytes, *, all_text: bool = False) -> list[Node]:
    """Return the root of each document. Raise a DiagnosticError if any cannot be read."""
    builder = Builder(all_text=all_text)
    return [root for document in split(content) for root in document.nodes(builder)]


def unlisted(node: Node) -> Iterator[Node]:
    """Yield an object, or each entry of a List. An entry with no type takes the List's."""
    if not node.kind.endswith("List"):
        yield from [node] if isinstance(node.value, dict) else []
        return
    implied = {"apiVersion": node.at("apiVersion").value, "kind": node.kind.removesuffix("List")}
    typed = {key: Node(value, node.at(key).line) for key, value in implied.items()}
    for entry in node.entries("items"):
        if isinstance(entry.value, dict):
            is_typed = any(map(entry.value.get, typed))
            yield from unlisted(entry if is_typed else entry.with_entries(typed))


def is_json(text: str) -> bool:
    """Whether the text is JSON objects. YAML refuses a run of them, and an escaped emoji."""
    decoder, position = json.JSONDecoder(), len(text) - len(text.lstrip(" \t\n"))
    try:
        while text.startswith("{", position):
            end = decoder.raw_decode(text, position)[1]
            position = more.start() if (more := _NO_SPACE.search(text, end)) else len(text)
    except (ValueError, RecursionError):
        return False
    return position == len(text)
