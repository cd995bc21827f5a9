"""Write a manifest as a person would, with the comments and anchors of the one that it replaces.

No emitter of PyYAML's writes comments, or a block scalar with a space at the end of a line.
"""

import json
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import yaml

from ophooks.base.formats import Json
from ophooks.commands.convert.layouts import Layout
from ophooks.commands.convert.parts import Key
from ophooks.commands.inputs import trees

_INDENT = "  "
_WORD = re.compile(r"[A-Za-z][A-Za-z0-9_./-]*")


def as_yaml(manifest: Json, layout: Layout, restore: Callable[[str], str]) -> str:
    """Return the manifest. The comments on lines that it no longer has come at its end."""
    writer = _Writer(layout, restore, manifest)
    lines = list(writer.entries(manifest, ""))
    return "".join(f"{line}\n" for line in (*lines, *layout.comments_except(writer.commented)))


class _Writer:
    def __init__(self, layout: Layout, restore: Callable[[str], str], manifest: Json) -> None:
        self._layout, self._restore = layout, restore
        self.commented: set[int] = set()
        self._marks = self._shared_values(manifest)

    def entries(self, entries: Json, margin: str, dash: str = "") -> Iterator[str]:
        """Yield a map's lines. `dash` is the margin of the first key of a list's entry."""
        for key, value in entries.items():
            line = key.line if isinstance(key, Key) else 0
            is_new = line not in self.commented
            self.commented.add(line)
            comments = self._layout.above.get(line, []) if is_new else []
            yield from ((dash[:-2] if dash else margin) + one for one in comments)
            first, *rest = self._value(value, margin + _INDENT, line, self._marks.get(id(key), ""))
            beside = self._layout.beside.get(line) if is_new else None
            name = _scalar(self._restore(key))
            yield " ".join(filter(None, [f"{dash or margin}{name}:", first, beside]))
            yield from rest
            dash = ""

    def _value(self, value: Any, margin: str, line: int, mark: str) -> list[str]:
        """Return what follows the colon, and the lines below it."""
        if mark.startswith("*"):
            return [mark]
        if isinstance(value, str):
            first, *rest = _text(self._restore(value), margin, line in self._layout.blocks)
            return [f"{mark} {first}".lstrip(), *rest]
        if not (value and isinstance(value, dict | list)):
            return [json.dumps(value)]
        if isinstance(value, dict):
            return ["", *self.entries(value, margin)]
        lines = [""]
        for entry in value:
            if entry and isinstance(entry, dict):
                lines += self.entries(entry, margin + _INDENT, f"{margin}- ")
            else:
                text = (
                    _scalar(self._restore(entry)) if isinstance(entry, str) else json.dumps(entry)
                )
                lines.append(f"{margin}- {text}")
        return lines

    def _shared_values(self, manifest: Json) -> dict[int, str]:
        """Return each key's anchor or alias, where both are left and stand for one text."""
        marks: dict[int, str] = {}
        anchored: dict[str, tuple[Key, str]] = {}
        for key, text in _texts(manifest):
            name = self._layout.aliases.get(key.line, "")
            if name in anchored and anchored[name][1] == text:
                marks |= {id(anchored[name][0]): f"&{name}", id(key): f"*{name}"}
            elif name := self._layout.anchors.get(key.line, ""):
                anchored.setdefault(name, (key, text))
        return marks


def _texts(entries: Json) -> Iterator[tuple[Key, str]]:
    for key, value in entries.items():
        if isinstance(value, dict):
            yield from _texts(value)
        elif isinstance(key, Key) and isinstance(value, str):
            yield key, value


def _text(text: str, margin: str, was_block: bool) -> list[str]:
    body = text.removesuffix("\n")
    is_printable = body.replace("\n", "").replace("\t", "").isprintable()
    has_blank_end = not body.rpartition("\n")[2].strip()
    if not ("\n" in text or was_block) or has_blank_end or not is_printable:
        return [_scalar(text)]
    header = "|" + (str(len(_INDENT)) if body[0].isspace() else "") + ("-" if body == text else "")
    return [header, *(margin + line if line else "" for line in body.split("\n"))]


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
