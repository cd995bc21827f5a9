"""Write YAML that kubectl reads back as it was meant, with the comments of an earlier document.

No emitter of PyYAML's writes comments, or a block scalar with a space at the end of a line.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

import yaml

from ophooks.base.formats import Json
from ophooks.commands.inputs import trees

_INDENT = "  "
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")


class Key(str):
    """A key of the output, with the line whose comments and anchor it takes over."""

    line: int

    def __new__(cls, text: str, line: int) -> "Key":
        key = super().__new__(cls, text)
        key.line = line
        return key


@dataclass
class Layout:
    """What a YAML document has beside its values: comments, anchors and block scalars, by line."""

    first: int = 0  # The lines of the file that hold the object, without the comments around it.
    last: int = 0
    lines: dict[int, str] = field(default_factory=dict)
    above: dict[int, list[str]] = field(default_factory=dict)
    beside: dict[int, str] = field(default_factory=dict)
    anchors: dict[int, str] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)
    blocks: set[int] = field(default_factory=set)


_NO_LAYOUT = Layout()


def as_yaml(
    manifest: Json, restore: Callable[[str], str] = str, layout: Layout = _NO_LAYOUT
) -> str:
    """Return the manifest. `restore` gives the final form of each text.

    The comments on lines that it no longer has come at its end.
    """
    # Each comment is taken out of this copy when it is written.
    layout = replace(layout, above={**layout.above}, beside={**layout.beside})
    lines = list(_Writer(layout, restore, _anchors(manifest, layout)).entries(manifest, ""))
    for number in sorted({*layout.above, *layout.beside}):
        lines += layout.above.get(number, [])
        lines += [f"# {layout.lines[number].strip()}"] if number in layout.beside else []
    return "".join(f"{line}\n" for line in lines)


@dataclass
class _Writer:
    layout: Layout
    restore: Callable[[str], str]
    anchors: dict[int, str]

    def entries(self, entries: Json, margin: str, dash: str = "") -> Iterator[str]:
        """Yield a map's lines. `dash` is the margin of the first key of a list's entry."""
        for key, value in entries.items():
            line = key.line if isinstance(key, Key) else 0
            above, beside = self.layout.above.pop(line, []), self.layout.beside.pop(line, "")
            yield from ((dash[:-2] if dash else margin) + comment for comment in above)
            first, *rest = self._value(value, margin + _INDENT, line, self.anchors.get(id(key), ""))
            name = _scalar(self.restore(key))
            yield " ".join(filter(None, [f"{dash or margin}{name}:", first, beside]))
            yield from rest
            dash = ""

    def _value(self, value: Any, margin: str, line: int, anchor: str) -> list[str]:
        """Return what follows the colon, and the lines below it."""
        if anchor.startswith("*"):
            return [anchor]
        if isinstance(value, str):
            first, *rest = _text(self.restore(value), margin, line in self.layout.blocks)
            return [f"{anchor} {first}".lstrip(), *rest]
        if not (value and isinstance(value, dict | list)):
            return [json.dumps(value)]
        if isinstance(value, dict):
            return ["", *self.entries(value, margin)]
        lines = [""]
        for entry in value:
            if entry and isinstance(entry, dict):
                lines += self.entries(entry, margin + _INDENT, f"{margin}- ")
            else:
                text = _scalar(self.restore(entry)) if isinstance(entry, str) else json.dumps(entry)
                lines.append(f"{margin}- {text}")
        return lines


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
    dumped = yaml.safe_dump(text, default_style=style, allow_unicode=True, width=math.inf)
    return dumped.removesuffix("...\n").removesuffix("\n")
