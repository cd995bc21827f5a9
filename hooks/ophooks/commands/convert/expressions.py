"""Text whose values are not known yet, and how to write it as one of our templates."""

import itertools
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from ophooks.commands.convert.parts import Unconvertible
from ophooks.kube import secret_rules
from ophooks.templates import placeholders, references

_BRACES = re.compile(r'\{\{++(?:[^{}"\\\n]*+\}\})?')


@dataclass(frozen=True)
class Slot:
    """A placeholder, as it is written."""

    source: str
    filters: tuple[str, ...] = ()


Text = tuple[str | Slot, ...]


def joined(texts: Iterable[Text]) -> Text:
    parts: list[str | Slot] = []
    size = slots = 0
    for part in (part for text in texts for part in text if part):
        size += len(part if isinstance(part, str) else part.source)
        slots += isinstance(part, Slot)
        if size > secret_rules.MAX_DATA_BYTES or slots > placeholders.MAX_PLACEHOLDERS:
            raise Unconvertible("gives more text or placeholders than a Secret may have.")
        last = parts[-1] if parts else None
        is_open = isinstance(last, str) and (len(last) - len(last.rstrip("$"))) % 2
        if isinstance(last, str) and is_open and (isinstance(part, Slot) or part[0] in "{$"):
            # Side by side, the two would be a variable or an escape to Flux.
            parts[-1:] = filter(None, (last[:-1], Slot('"$"')))
        parts.append(part)
    merged: list[str | Slot] = []
    for is_text, run in itertools.groupby(parts, lambda part: isinstance(part, str)):
        same = list(run)
        merged += ["".join(map(str, same))] if is_text else same
    return tuple(merged)


def constant(text: Text) -> str | None:
    literals = [part for part in text if isinstance(part, str)]
    return "".join(literals) if len(literals) == len(text) else None


def in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def written(text: Text) -> str:
    match text:
        case (Slot(source, ()),) if references.is_full(source):
            return source
    return "".join(
        _escaped(part) if isinstance(part, str) else _braced(part.source, *part.filters)
        for part in text
    )


def _braced(*steps: str) -> str:
    return f"{{{{ {' | '.join(steps)} }}}}"


def _escaped(text: str) -> str:
    special = re.compile(f"{_BRACES.pattern}|{placeholders.BARE_REFERENCE.pattern}", re.IGNORECASE)
    return special.sub(lambda found: _braced(in_quotes(found[0])), text)


class Vars:
    """The spec.vars of one manifest. A filter takes one value, so a longer text becomes a var."""

    def __init__(self) -> None:
        self.texts: dict[str, Text] = {}
        self.key = ""  # The key that is being converted, after which its vars are named.

    def filtered(self, text: Text, *filters: str) -> Text:
        slot = self._as_slot(text)
        if filters[0].startswith("default") and slot.filters == ('default ""',):
            slot = Slot(slot.source)
        # Our default skips the filters before it for an empty value, and Go's does not.
        is_late = filters[0].startswith("default") and slot.filters
        if is_late or len(slot.filters) + len(filters) > placeholders.MAX_FILTERS:
            slot = self._define(text)
        return (Slot(slot.source, (*slot.filters, *filters)),)

    def _as_slot(self, text: Text) -> Slot:
        if (literal := constant(text)) is not None:
            return Slot(in_quotes(literal))
        return text[0] if len(text) == 1 and isinstance(text[0], Slot) else self._define(text)

    def _define(self, text: Text) -> Slot:
        if len(self.texts) >= placeholders.MAX_PLACEHOLDERS:
            raise Unconvertible("needs more vars than a Secret may have.")
        stem = "_".join(
            re.findall(r"(?!zzv[0-9])\b[a-z][a-z0-9]*", re.sub("_", " ", self.key.lower()))
        )
        name, number = stem or "text", 1
        while self.texts.setdefault(name, text) != text:
            number += 1
            name = f"{stem or 'text'}_{number}"
        return Slot(f"${name}")
