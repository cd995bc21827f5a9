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

from ophooks.base.problems import Problem, quoted
from ophooks.commands.diagnostics import Diagnostic, DiagnosticError, Level

MAX_DEPTH = 100
MAX_VALUES = 1_000_000  # Of one document, keys included.
MAX_REPEATED_BYTES = 8 * 1024 * 1024

_VALUE_BYTES = 16  # What a value counts for beside its text, so that empty ones add up too.
_TOO_DEEP = f"Maps and lists may be nested {MAX_DEPTH} deep at most."
_STANDARD = "tag:yaml.org,2002:"
_TYPED = tuple(_STANDARD + name for name in ("bool", "float", "int", "null"))

Events = Iterator[tuple[int, Any]]  # Each with its line.
Scalar = str | bool | int | float | None

_WORDS: dict[str, Scalar] = {
    **dict.fromkeys(("y", "yes", "true", "on"), True),
    **dict.fromkeys(("n", "no", "false", "off"), False),
    **dict.fromkeys(("", "~", "null"), None),
    **{sign + word: float(f"{sign}inf") for sign in ("", "+", "-") for word in (".inf", ".Inf")},
    **dict.fromkeys((".nan", ".NaN"), math.nan),
}
_WORDS |= {case(word): _WORDS[word] for word in _WORDS for case in (str.capitalize, str.upper)}
_INTEGER = re.compile(
    r"[-+]?(?:0[xX][0-9a-fA-F]{1,64}|0[oO]?[0-7]{1,64}|0[bB][01]{1,64}|0|[1-9][0-9]{0,19})"
)
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]++|[0-9]++(?:\.[0-9]*+)?)(?:[eE][-+]?[0-9]++)?")
_LARGEST_FLOAT32 = 3e38  # Nearly, so that no rounding overflows.


@dataclass(slots=True, repr=False, eq=False)
class Node:
    """A YAML value with its line. For an entry of a map, that is the line of its key."""

    value: Any
    line: int
    children: dict[Any, "Node"] = field(default_factory=dict)
    diagnostics: tuple[Diagnostic, ...] = ()
    size: int = _VALUE_BYTES
    is_block: bool = False  # Text written after "|", whose lines are those of the file.

    @property
    def typed(self) -> dict[str, str]:
        """A manifest's apiVersion and kind, as text whatever they are."""
        return {key: str(self.at(key).value) for key in ("apiVersion", "kind")}

    @property
    def title(self) -> str:
        """A manifest's KIND/NAMESPACE/NAME, as far as it states them."""
        return "/".join(part[:253] for part in (self.kind, self.namespace, self.name) if part)

    @property
    def name(self) -> str:
        return self.text("metadata", "name")

    @property
    def namespace(self) -> str:
        return self.text("metadata", "namespace")

    @property
    def kind(self) -> str:
        return self.text("kind")

    @property
    def data_keys(self) -> list[str]:
        """The keys that a Secret's manifest states."""
        return [*self.items("data"), *self.items("stringData")]

    @property
    def is_owned(self) -> bool:
        """Whether a controller has made the object, and so has copied its annotations."""
        return bool(self.at("metadata", "ownerReferences").value)

    def is_core(self, *kinds: str) -> bool:
        """Whether a manifest is of one of these kinds, with the apiVersion v1."""
        return self.text("apiVersion") == "v1" and self.kind in kinds

    def annotations(self, *holder: str) -> dict[str, "Node"]:
        """Return a manifest's annotations, or those of the template at this path."""
        return self.items(*holder, "metadata", "annotations")

    def error(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message)

    def warning(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message, Level.WARNING)

    def note(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message, Level.NOTE)

    def errors(self, problem: Problem) -> list[Diagnostic]:
        """Return an error for each fault of a problem, at its line."""
        return [self.at(*fault.where).error(fault.message) for fault in (problem, *problem.others)]

    def at(self, *where: str | int) -> "Node":
        """Return the node at a place. An absent one is null, on the line of what should hold it."""
        node = self
        for step in where:
            if step not in node.children:
                return Node(None, node.line)
            node = node.children[step]
        return node

    def text(self, *where: str | int) -> str:
        """Return the text at a place, or "" if there is anything else."""
        value = self.at(*where).value
        return value if isinstance(value, str) else ""

    def items(self, *where: str) -> dict[str, "Node"]:
        """Return the entries of the map at a place, or none if there is anything else."""
        node = self.at(*where)
        return node.children if isinstance(node.value, dict) else {}

    def entries(self, *where: str) -> list["Node"]:
        """Return the entries of the list or map at a place."""
        return list(self.at(*where).children.values())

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

    def walk(self) -> Iterator["Node"]:
        """Yield this node and all below it, in the order of the file."""
        yield self
        for child in self.children.values():
            yield from child.walk() if child.children else (child,)

    def line_of(self, text: str) -> int | None:
        """Return the first line that has exactly this value."""
        return next((node.line for node in self.walk() if node.value == text), None)

    def all_diagnostics(self) -> list[Diagnostic]:
        return [diagnostic for node in self.walk() for diagnostic in node.diagnostics]


class Builder:
    """Builds the nodes of one file, whose documents share the allowance for aliases."""

    def __init__(self, *, all_text: bool = False) -> None:
        self._all_text = all_text
        self._repeated = self._values = self._size = 0
        self._anchors: dict[str, Node] = {}

    def documents(self, events: Events) -> Iterator[Node]:
        for line, event in events:
            if isinstance(event, yaml.NodeEvent):
                self._anchors, self._values = {}, 0
                yield self._node(line, event, events, 0)

    def _node(self, line: int, event: Any, events: Events, depth: int) -> Node:
        self._values += 1
        if self._values > MAX_VALUES:
            message = f"A document may have {MAX_VALUES} values at most. Split it."
            raise DiagnosticError(line, message)
        if depth > MAX_DEPTH:
            raise DiagnosticError(line, _TOO_DEEP)
        if isinstance(event, yaml.AliasEvent):
            return self._alias(line, str(event.anchor), depth)
        size_before = self._size
        self._size += _VALUE_BYTES
        if isinstance(event, yaml.ScalarEvent):
            node = self._scalar(line, event)
        elif isinstance(event, yaml.MappingStartEvent):
            children = self._map(events, depth + 1)
            node = Node({key: child.value for key, child in children.items()}, line, children)
        else:
            entries = [self._node(*entry, events, depth + 1) for entry in _entries(events)]
            node = Node([entry.value for entry in entries], line, dict(enumerate(entries)))
        node.size = self._size - size_before
        if event.anchor:
            self._anchors[event.anchor] = replace(node)  # `_map` changes the one that it gets.
        return node

    def _alias(self, line: int, anchor: str, depth: int) -> Node:
        if not (node := self._anchors.get(anchor)):
            message = 'This alias has no anchor before it. Quote text that starts with "*".'
            raise DiagnosticError(line, message)
        self._size += node.size
        self._repeated += node.size
        if self._repeated > MAX_REPEATED_BYTES:
            raise DiagnosticError(line, f"Aliases repeat more than {MAX_REPEATED_BYTES >> 20} MiB.")
        if depth + _height(node) > MAX_DEPTH:
            raise DiagnosticError(line, _TOO_DEEP)
        return replace(node)

    def _scalar(self, line: int, event: Any) -> Node:
        text, tag = event.value, event.tag
        node = Node(text, line, is_block=event.style == "|")
        self._size += len(text)
        if not (tag or event.style) or tag in _TYPED:
            node.value = (text or None) if self._all_text else resolve_scalar(text)
        elif tag == f"{_STANDARD}binary":
            try:
                raw = base64.b64decode("".join(text.split()), validate=True)
            except ValueError:
                raise DiagnosticError(line, "A !!binary value must be base64.") from None
            errors = "surrogateescape" if self._all_text else "replace"
            text = node.value = raw.decode(errors=errors)
        elif tag and not tag.startswith(_STANDARD):
            message = 'YAML drops the word that starts with "!", as a tag. To keep it, quote it.'
            node.diagnostics += (node.warning(message),)
        if "\ufffd" in text:
            node.diagnostics += (node.error("This text is not UTF-8. Save the file as UTF-8."),)
        return node

    def _map(self, events: Events, depth: int) -> dict[str, Node]:
        children: dict[str, Node] = {}
        stated: dict[str, int] = {}
        for line, event in _entries(events):
            key_node = self._node(line, event, events, depth)
            node = self._node(*next(events), events, depth)
            node.line, node.diagnostics = line, key_node.diagnostics + node.diagnostics
            is_plain = isinstance(event, yaml.ScalarEvent) and not event.style
            if is_plain and event.value == "<<":
                children |= _merged(node, stated)
                continue
            key = key_node.value if isinstance(key_node.value, str) else _key(key_node)
            if is_plain and node.value is None and ":" in key:
                # As in {password:text}, where a message that named the key would show the value.
                message = "A key has a colon and no value. Put a space after the colon."
                raise DiagnosticError(line, message)
            if is_plain and key != event.value:
                message = f"YAML reads the key {event.value[:60]} as {quoted(key)}."
                node.diagnostics += (node.warning(f"{message} Put it in quotes."),)
            if key in stated:
                message = f"{quoted(key)} replaces the same key of line {stated[key]}. Remove one."
                node.diagnostics += (node.warning(message),)
            children[key], stated[key] = node, line
        return children


def _entries(events: Events) -> Events:
    while not isinstance((entry := next(events))[1], yaml.CollectionEndEvent):
        yield entry


def _height(node: Node) -> int:
    return 1 + max(map(_height, node.children.values())) if node.children else 0


def _key(node: Node) -> str:
    if node.value is None:
        raise DiagnosticError(node.line, "YAML reads this key as null. Put it in quotes.")
    if isinstance(node.value, dict | list):
        raise DiagnosticError(node.line, "A key must be text, and this one is a map or a list.")
    return as_key(node.value)


def _merged(node: Node, stated: dict[str, int]) -> dict[str, Node]:
    """Return the entries that "<<" brings in. Of several maps, the first wins."""
    maps = node.entries() if isinstance(node.value, list) else [node]
    if not all(isinstance(source.value, dict) for source in maps):
        raise DiagnosticError(node.line, '"<<" needs a map or a list of maps.')
    merged = {key: child for source in reversed(maps) for key, child in source.children.items()}
    for key in merged.keys() & stated.keys():
        message = f'A later "<<" replaces {quoted(key)}. Put the "<<" first.'
        warning = Diagnostic(stated[key], message, Level.WARNING)
        merged[key] = replace(merged[key], diagnostics=(*merged[key].diagnostics, warning))
    return merged


def resolve_scalar(text: str) -> Scalar:
    """Return what kubectl makes of unquoted text."""
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    base = 8 if re.match("[-+]?0[0-7]", digits) else 0  # Python's own rules need "0o" for octal.
    if _INTEGER.fullmatch(digits) and -(2**63) <= (number := int(digits, base)) < 2**64:
        return number
    return float(digits) if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)) else text


def as_key(value: str | bool | int | float) -> str:
    """Return the text that kubectl makes of a key, since JSON has no other keys."""
    if not isinstance(value, float):
        return str(value).lower() if isinstance(value, bool) else str(value)
    if math.isnan(value):
        return ".nan"
    if abs(value) > _LARGEST_FLOAT32:
        return ".inf" if value > 0 else "-.inf"
    # Like Go's %g, with the fewest digits that tell 32-bit numbers apart.
    packed = struct.pack("f", value)
    texts = (f"{struct.unpack('f', packed)[0]:.{digits}e}" for digits in range(9))
    text = next(text for text in texts if struct.pack("f", float(text)) == packed)
    return repr(float(text)).removesuffix(".0") if -4 <= int(text.split("e")[1]) < 6 else text
