"""Build values from a parser's events as kubectl does, and remember the line of each.

PyYAML's own loader differs from kubectl on y, n, 1e3, 08, 0o7, 1:30 and dates.
"""

import base64
import math
import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from ophooks.base.problems import Where, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level

MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # Of one document, keys included.
MAX_REPEATED_BYTES = 8 * 1024 * 1024

_VALUE_BYTES = 16  # What a value counts for beside its text, so that empty ones add up too.
_STANDARD = "tag:yaml.org,2002:"
_TYPED = tuple(_STANDARD + name for name in ("bool", "float", "int", "null"))

Events = Iterator[tuple[int, Any]]  # Each with its line.

Scalar = str | bool | int | float | None

_SPELLINGS: dict[str, Scalar] = {
    **dict.fromkeys(["y", "yes", "true", "on"], True),
    **dict.fromkeys(["n", "no", "false", "off"], False),
    **dict.fromkeys(["", "~", "null"]),
    **dict.fromkeys([".inf", "+.inf", ".Inf", "+.Inf"], math.inf),
    **dict.fromkeys(["-.inf", "-.Inf"], -math.inf),
    **dict.fromkeys([".nan", ".NaN"], math.nan),
}
_WORDS = {
    spelling: value
    for word, value in _SPELLINGS.items()
    for spelling in (word, word.capitalize(), word.upper())
}
_INTEGERS = (
    (re.compile(r"[-+]?0[xX][0-9a-fA-F]{1,64}"), 16),
    (re.compile(r"[-+]?0[oO]?[0-7]{1,64}"), 8),
    (re.compile(r"[-+]?0[bB][01]{1,64}"), 2),
    (re.compile(r"[-+]?(?:0|[1-9][0-9]{0,19})"), 10),
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_LARGEST_FLOAT32 = 3e38  # Nearly, so that no rounding overflows.


@dataclass(frozen=True, slots=True, repr=False)
class Node:
    """A YAML value with its line. For an entry of a map, that is the line of its key."""

    value: Any
    line: int
    children: dict[Any, "Node"] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    size: int = _VALUE_BYTES
    height: int = 0
    is_block: bool = False  # Text written after "|", whose lines are those of the file.

    @property
    def typed(self) -> dict[str, str]:
        """A manifest's apiVersion and kind, as text whatever they are."""
        return {key: str(self.at(key).value) for key in ("apiVersion", "kind")}

    @property
    def title(self) -> str:
        """A manifest's KIND/NAMESPACE/NAME, as far as it states them."""
        parts = (self.text("kind"), self.namespace, self.name)
        return "/".join(part[:253] for part in parts if part)

    @property
    def name(self) -> str:
        return self.text("metadata", "name")

    @property
    def namespace(self) -> str:
        return self.text("metadata", "namespace")

    @property
    def data_keys(self) -> list[str]:
        """The keys that a Secret's manifest states."""
        return [str(key) for part in ("data", "stringData") for key in self.at(part).children]

    def is_core(self, *kinds: str) -> bool:
        """Whether a manifest is of one of these kinds, with the apiVersion v1."""
        return self.text("apiVersion") == "v1" and self.text("kind") in kinds

    def annotations(self, *holder: str) -> dict[str, "Node"]:
        """Return a manifest's annotations, or those of the template at this path."""
        entries = self.at(*holder, "metadata", "annotations").children
        return {str(key): entry for key, entry in entries.items()}

    def error(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message)

    def warning(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message, Level.WARNING)

    def text(self, *where: str | int) -> str:
        """Return the text at a place, or "" if there is anything else."""
        value = self.at(*where).value
        return value if isinstance(value, str) else ""

    def along(self, where: Where) -> list["Node"]:
        """Return this node and those on the way, as far as they exist."""
        nodes = [self]
        for step in where:
            if step not in nodes[-1].children:
                break
            nodes.append(nodes[-1].children[step])
        return nodes

    def at(self, *where: str | int) -> "Node":
        """Return the node at a place. An absent one is null, on the line of what should hold it."""
        *before, last = self.along(where)
        return last if len(before) == len(where) else Node(None, last.line)

    def with_children(self, children: dict[Any, "Node"]) -> "Node":
        """Return this map or list with other entries."""
        values = {key: child.value for key, child in children.items()}
        value = values if isinstance(self.value, dict) else list(values.values())
        return replace(self, value=value, children=children)

    def with_entries(self, entries: dict[str, "Node"], *where: str) -> "Node":
        """Return this map, with entries added to the map at a place in it."""
        if where:
            entries = {where[0]: self.at(where[0]).with_entries(entries, *where[1:])}
        return self.with_children(self.children | entries)

    def line_of(self, text: str) -> int | None:
        """Return the first line that has exactly this value."""
        if self.value == text:
            return self.line
        return next(filter(None, (node.line_of(text) for node in self.children.values())), None)

    def all_diagnostics(self) -> Iterator[Diagnostic]:
        yield from self.diagnostics
        for child in self.children.values():
            yield from child.all_diagnostics()


class Builder:
    """Builds the nodes of one file, whose documents share the allowance for aliases."""

    def __init__(self, *, all_text: bool = False) -> None:
        self._all_text = all_text
        self._repeated = self._values = 0
        self._anchors: dict[str, Node] = {}

    def documents(self, events: Events) -> Iterator[Node]:
        for line, event in events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors, self._values = {}, 0
                yield self._node(line, event, events, 0)

    def _node(self, line: int, event: Any, events: Events, depth: int) -> Node:
        _check_depth(line, depth)
        self._values += 1
        if self._values > MAX_VALUES:
            message = f"A document may have {MAX_VALUES} values at most. Split it."
            raise DiagnosticError(line, message)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(line, str(event.anchor), depth)
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(line, event)
        elif isinstance(event, yaml.MappingStartEvent):
            children = self._map(events, depth + 1)
            node = _holding({key: child.value for key, child in children.items()}, line, children)
        else:
            entries = [self._node(*entry, events, depth + 1) for entry in _entries(events)]
            node = _holding([entry.value for entry in entries], line, dict(enumerate(entries)))
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, line: int, anchor: str, depth: int) -> Node:
        if anchor not in self._anchors:
            message = 'An alias has no whole anchor before it. Quote text that starts with "*".'
            raise DiagnosticError(line, message)
        node = self._anchors[anchor]
        _check_depth(line, depth + node.height)
        self._repeated += node.size
        if self._repeated > MAX_REPEATED_BYTES:
            raise DiagnosticError(line, f"Aliases repeat more than {MAX_REPEATED_BYTES >> 20} MiB.")
        return node

    def _scalar(self, line: int, event: Any) -> Node:
        text, tag = event.value, event.tag
        value: Any = text
        diagnostics = []
        if tag == f"{_STANDARD}binary":
            value = self._binary(line, text)
        elif tag in _TYPED or not (tag or event.style):
            value = (text or None) if self._all_text else resolve_scalar(text)
        elif tag and not tag.startswith(_STANDARD):
            message = 'YAML drops the word that starts with "!", as a tag. To keep it, quote it.'
            diagnostics.append(Diagnostic(line, message, Level.WARNING))
        if isinstance(value, str) and "\ufffd" in value:
            diagnostics.append(Diagnostic(line, "This text is not UTF-8. Save the file as UTF-8."))
        size, is_block = _VALUE_BYTES + len(text), event.style == "|"
        return Node(value, line, {}, tuple(diagnostics), size, 0, is_block)

    def _binary(self, line: int, text: str) -> str:
        try:
            raw = base64.b64decode("".join(text.split()), validate=True)
        except ValueError:
            raise DiagnosticError(line, "A value with the tag !!binary must be base64.") from None
        return raw.decode(errors="surrogateescape" if self._all_text else "replace")

    def _map(self, events: Events, depth: int) -> dict[str, Node]:
        children: dict[str, Node] = {}
        stated: dict[str, int] = {}
        for line, event in _entries(events):
            key_node = self._node(line, event, events, depth)
            node = self._node(*next(events), events, depth)
            is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
            if is_plain and event.value == "<<":
                merged = _merged(line, node)
                for key in merged.keys() & stated.keys():
                    message = f'A later "<<" replaces {quoted(key)}. Put the "<<" first.'
                    warning = Diagnostic(stated[key], message, Level.WARNING)
                    child = merged[key]
                    merged[key] = replace(child, diagnostics=(*child.diagnostics, warning))
                children |= merged
                continue
            key = _key(key_node)
            if is_plain and ":" in key and node.value is None:
                # As in {password:text}, where a message that named the key would show the value.
                message = "A key has a colon and no value. Put a space after the colon."
                raise DiagnosticError(line, message)
            faults = [*key_node.diagnostics, *node.diagnostics]
            if is_plain and key != event.value:
                message = f"YAML reads the key {event.value[:60]} as {quoted(key)}."
                faults.append(Diagnostic(line, f"{message} Put it in quotes.", Level.WARNING))
            if key in stated:
                message = f"{quoted(key)} replaces the same key of line {stated[key]}. Remove one."
                faults.append(Diagnostic(line, message, Level.WARNING))
            stated[key] = line
            size = node.size + key_node.size
            children[key] = Node(
                node.value, line, node.children, tuple(faults), size, node.height, node.is_block
            )
        return children


def _entries(events: Events) -> Events:
    while not isinstance((entry := next(events))[1], yaml.CollectionEndEvent):
        yield entry


def _holding(value: Any, line: int, children: dict[Any, Node]) -> Node:
    size = _VALUE_BYTES + sum(child.size for child in children.values())
    height = 1 + max((child.height for child in children.values()), default=0)
    return Node(value, line, children, (), size, height)


def _key(node: Node) -> str:
    if node.value is None:
        raise DiagnosticError(node.line, "YAML reads this key as null. Put it in quotes.")
    if isinstance(node.value, dict | list):
        raise DiagnosticError(node.line, "A key must be text, and this one is a map or a list.")
    return as_key(node.value)


def _merged(line: int, node: Node) -> dict[str, Node]:
    """Return the entries that a merge key brings in. Of several maps, the first wins."""
    maps = list(node.children.values()) if isinstance(node.value, list) else [node]
    if not all(isinstance(source.value, dict) for source in maps):
        raise DiagnosticError(line, '"<<" needs a map or a list of maps.')
    return {key: child for source in reversed(maps) for key, child in source.children.items()}


def _check_depth(line: int, depth: int) -> None:
    if depth > MAX_DEPTH:
        raise DiagnosticError(line, f"Maps and lists may be nested {MAX_DEPTH} deep at most.")


def resolve_scalar(text: str) -> Scalar:
    """Return what kubectl makes of unquoted text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    for pattern, base in _INTEGERS:
        if pattern.fullmatch(digits) and -(2**63) <= (number := int(digits, base)) < 2**64:
            return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def as_key(value: str | bool | int | float) -> str:
    """Return the text that kubectl makes of a key, since JSON has no other keys."""
    if isinstance(value, bool):
        return str(value).lower()
    return _short_float(value) if isinstance(value, float) else str(value)


def _short_float(value: float) -> str:
    """Format like Go's %g, with the fewest digits that tell 32-bit numbers apart."""
    if math.isnan(value):
        return ".nan"
    if abs(value) > _LARGEST_FLOAT32:
        return ".inf" if value > 0 else "-.inf"
    packed = struct.pack("f", value)
    texts = (f"{struct.unpack('f', packed)[0]:.{digits}e}" for digits in range(9))
    text = next(text for text in texts if struct.pack("f", float(text)) == packed)
    return repr(float(text)).removesuffix(".0") if -4 <= int(text.split("e")[1]) < 6 else text
