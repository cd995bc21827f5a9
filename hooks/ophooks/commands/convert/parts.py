"""Read a manifest of ESO's strictly: whatever is not understood stops its conversion."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ophooks.base.problems import did_you_mean, quoted
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.inputs.trees import Node
from ophooks.commands.inputs.variables import Variables


class Unconvertible(Exception):
    """Why a manifest is left as it is. It quotes names, and no text of a template."""

    def __init__(self, message: str, line: int | None = None) -> None:
        super().__init__(message)
        self.message, self.line = message, line


class Key(str):
    """A key of the output, with the line whose comments and anchor it takes over."""

    line: int

    @classmethod
    def of(cls, text: str, line: int) -> "Key":
        key = cls(text)
        key.line = line
        return key


@dataclass(frozen=True)
class Part:
    """A place in a manifest, which may be absent. Its texts have their variables hidden."""

    node: Node
    variables: Variables
    path: str = ""

    def __getitem__(self, key: str) -> "Part":
        self._expect(dict, "a map")
        return Part(self.node.at(key), self.variables, f"{self.path}.{key}".lstrip("."))

    def __bool__(self) -> bool:
        return self.node.value not in (None, "", [], {}, False)

    @property
    def line(self) -> int:
        return self.node.line

    @property
    def is_set(self) -> bool:
        return self.node.value is not None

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

    def choice(self, default: str, *others: str) -> str:
        text = self.text() or default
        if text not in (default, *others):
            known = ", ".join((default, *others))
            raise self.refused(f"is {quoted(text)}, which has no equivalent. These do: {known}.")
        return text

    def entries(self) -> list["Part"]:
        self._expect(list, "a list")
        children = self.node.children.items()
        return [Part(one, self.variables, f"{self.path}[{index}]") for index, one in children]

    def items(self) -> Iterator[tuple[Key, "Part"]]:
        self._expect(dict, "a map")
        for key, node in self.node.children.items():
            yield Key.of(self.variables.hide(key), node.line), self[key]

    def texts(self) -> dict[str, str]:
        return {key: one.text() for key, one in self.items() if one.is_set}

    def whole(self) -> Any:
        """Return the value, to be carried over as it is."""
        if isinstance(self.node.value, dict):
            return {key: one.whole() for key, one in self.items() if one.is_set}
        if isinstance(self.node.value, list):
            return [one.whole() for one in self.entries()]
        return self.text()

    def refused(self, rest: str) -> Unconvertible:
        return Unconvertible(f"{self.path} {rest}", self.line)

    def refuse_if_set(self, rest: str) -> None:
        if self:
            raise self.refused(rest)

    def warning(self, message: str) -> Diagnostic:
        return Diagnostic(self.line, message, Level.WARNING)

    def _expect(self, kind: type, in_words: str) -> None:
        if self.is_set and type(self.node.value) is not kind:
            raise self.refused(f"must be {in_words}.")
