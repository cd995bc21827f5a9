"""Write YAML that kubectl reads back as it was meant, with the comments of an earlier document.

No emitter of PyYAML's writes comments, or a block scalar with a space at the end of a line.
"""

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import yaml

from ophooks.base.formats import Json
from ophooks.commands.inputs import trees
from ophooks.commands.inputs.documents import Document

_INDENT = "  "
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")
_NO_CONTENT = re.compile(r"[ \t]*+(?:#.*)?|\.\.\.(?:[ \t].*)?")
# libyaml counts these as line breaks, and editors do not.
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")
_GO_COMMENT = re.compile(r"\{\{(?:-\s)?/\*(.*?)(?:\*/|\Z)", re.DOTALL)


class Key(str):
    """A key of the output, with the line whose comments and anchor it takes over."""

    line: int

    def __new__(cls, text: str, line: int) -> "Key":
        key = super().__new__(cls, text)
        key.line = line
        return key


class Layout:
    """What a YAML document has beside its values: comments, anchors and block scalars, by line."""

    def __init__(self, document: Document) -> None:
        self.lines, offset = document.lines, document.first_line
        self.first = self.last = 0  # The lines that hold the object, without the comments around.
        self.above: dict[int, list[str]] = {}
        self.beside: dict[int, str] = {}
        self.anchors: dict[int, str] = {}
        self.aliases: dict[int, str] = {}
        self.blocks: set[int] = set()
        in_scalars: set[int] = set()
        token_ends: dict[int, int] = {}  # The column from which a "#" starts a comment.
        for token in yaml.scan(_OTHER_BREAKS.sub("x", document.text), yaml.CBaseLoader):
            if not isinstance(token, yaml.AliasToken | yaml.AnchorToken | yaml.ScalarToken):
                continue
            start, end = (offset + mark.line for mark in (token.start_mark, token.end_mark))
            token_ends[end] = token.end_mark.column
            if not isinstance(token, yaml.ScalarToken):
                names = self.aliases if isinstance(token, yaml.AliasToken) else self.anchors
                names[start] = token.value
                continue
            in_scalars.update(range(start + 1, end + bool(token.end_mark.column)))
            token_ends |= {number: len(self.lines[number]) for number in range(start, end)}
            if token.style in ("|", ">"):
                self.blocks.add(start)
                token_ends[start] = token.start_mark.column
            for text in _GO_COMMENT.findall(token.value):
                comments = (f"# {row.strip()}" for row in text.splitlines() if row.strip())
                self.above.setdefault(start, []).extend(comments)

        waiting: list[str] = []
        for number, line in self.lines.items():
            if not _NO_CONTENT.fullmatch(line) or (number in in_scalars and line.strip()):
                if self.first and waiting:
                    self.above[number] = waiting + self.above.get(number, [])
                if (column := line.find("#", token_ends.get(number, 0))) >= 0:
                    self.beside[number] = line[column:]
                self.first, self.last, waiting = self.first or number, number, []
            elif line.strip().startswith("#"):
                waiting.append(line.strip())


NO_LAYOUT = Layout(Document("", 0))


def as_yaml(manifest: Json, layout: Layout = NO_LAYOUT) -> str:
    """Return the manifest. The comments on lines that it no longer has come at its end."""
    anchors = _anchors(manifest, layout)
    above, beside = dict(layout.above), dict(layout.beside)  # The comments that are still to write.

    def map_lines(entries: Json, margin: str, dash: str = "") -> Iterator[str]:
        """Yield a map's lines. `dash` is the margin of the first key of a list's entry."""
        for key, value in entries.items():
            line, anchor = key.line if isinstance(key, Key) else 0, anchors.get(id(key), "")
            yield from ((dash[:-2] if dash else margin) + text for text in above.pop(line, []))
            comment = beside.pop(line, "")
            first, *rest = [""] if anchor.startswith("*") else value_lines(value, margin, line)
            name = f"{dash or margin}{_scalar(key)}:"
            yield " ".join(filter(None, [name, anchor, first, comment]))
            yield from rest
            dash = ""

    def value_lines(value: Any, outer: str, line: int) -> list[str]:
        """Return what follows the colon, and the lines below it."""
        margin = outer + _INDENT
        if isinstance(value, str):
            return _text(value, margin, line in layout.blocks)
        if not (value and isinstance(value, dict | list)):
            return [json.dumps(value)]
        if isinstance(value, dict):
            return ["", *map_lines(value, margin)]
        lines = [""]
        for entry in value:
            if entry and isinstance(entry, dict):
                lines += map_lines(entry, margin + _INDENT, f"{margin}- ")
            else:
                text = _scalar(entry) if isinstance(entry, str) else json.dumps(entry)
                lines.append(f"{margin}- {text}")
        return lines

    lines = list(map_lines(manifest, ""))
    for number in sorted({*above, *beside}):
        lines += above.get(number, [])
        lines += [f"# {layout.lines[number].strip()}"] if number in beside else []
    return "".join(f"{line}\n" for line in lines)


def _anchors(manifest: Json, layout: Layout) -> dict[int, str]:
    """Return each key's anchor or alias by its id(), where both are left and stand for one text."""
    marks: dict[int, str] = {}
    anchored: dict[str, tuple[Key, str]] = {}
    for key, text in _texts(manifest):
        name = layout.aliases.get(key.line, "")
        if name in anchored and anchored[name][1] == text:
            marks |= {id(anchored[name][0]): f"&{name}", id(key): f"*{name}"}
        elif name := layout.anchors.get(key.line, ""):
            anchored.setdefault(name, (key, text))
    return marks


def _texts(entries: Json) -> Iterator[tuple[Key, str]]:
    for key, value in entries.items():
        if isinstance(value, dict):
            yield from _texts(value)
        elif isinstance(key, Key) and isinstance(value, str):
            yield key, value


def _text(text: str, margin: str, was_block: bool) -> list[str]:
    """Return a string's lines: a block scalar if it was one or has several lines, and can be."""
    body = text.removesuffix("\n")
    is_printable = body.replace("\n", "").replace("\t", "").isprintable()
    has_blank_end = not body.rpartition("\n")[2].strip()
    if not ("\n" in text or was_block) or has_blank_end or not is_printable:
        return [_scalar(text)]
    header = "|" + (str(len(_INDENT)) if body[0].isspace() else "") + ("-" if body == text else "")
    return [header, *(margin + line if line else "" for line in body.split("\n"))]


@lru_cache(maxsize=1024)  # PyYAML is slow, and most texts recur.
def _scalar(text: str) -> str:
    # Whatever a variable at the start gives, the value must stay text.
    may_be_plain = "{{" not in text and not re.match(r"[^A-Za-z].*\$\{|\$", text)
    is_text = text.isprintable() and isinstance(trees.resolve_scalar(text), str)
    if may_be_plain and is_text and (_WORD.fullmatch(text) or _dumped(text, None) == text):
        return text
    has_escapes = '"' in text or "\\" in text
    if has_escapes and "'" not in text and text.isprintable():
        return f"'{text}'"
    return _dumped(text, '"')


def _dumped(text: str, style: str | None) -> str:
    dumped = yaml.safe_dump(str(text), default_style=style, allow_unicode=True, width=math.inf)
    return dumped.removesuffix("...\n").removesuffix("\n")
