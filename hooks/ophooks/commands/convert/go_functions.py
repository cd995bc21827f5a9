"""The functions of Go and Sprig that our filters can match byte for byte."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ophooks.base.problems import quoted
from ophooks.commands.convert.expressions import Text, Vars, constant, in_quotes, joined
from ophooks.commands.convert.parts import Unconvertible
from ophooks.commands.inputs.variables import has_variable
from ophooks.templates.filters import Filter


@dataclass(frozen=True)
class TextOrNumber:
    """What `default 5` gives. Only the vault knows its type, so it can only be printed."""

    text: Text


Value: TypeAlias = Text | TextOrNumber | int | bool | list["Value"] | dict[str, "Value"]

_MAX_WIDTH = 999
_MAX_JSON_DEPTH = 50
_FILTERS = {
    "b64dec": ("base64decode",),
    "b64enc": ("base64",),
    "lower": ("lower",),
    "quote": ("quote",),
    "sha256sum": ("sha256",),
    "trim": ("trimspace",),
    "upper": ("upper",),
    "urlquery": ("urlencode", 'replace "%20" "+"'),
}
_ADVICE = dict.fromkeys(
    ("bcrypt", "htpasswd"), " Our filter bcrypt gives another hash of the same password."
)


def call(name: str, arguments: list[Value], variables: Vars) -> Value:
    match name, arguments:
        case _, [tuple() as text] if name in _FILTERS:
            return variables.filtered(text, *_FILTERS[name])
        case "quote", [TextOrNumber() | int() as value]:
            return variables.filtered(printed(value), "quote")
        case "toString", [value]:
            return printed(value)
        case "squote", [value]:
            return joined([("'",), printed(value), ("'",)])
        case "toJson" | "mustToJson", [value]:
            return joined(_json(value, variables, 0))
        case "default", [tuple() as fallback, ()]:
            return fallback
        case "default", [tuple() | int() as fallback, tuple() as text]:
            text = variables.filtered(text, f"default {in_quotes(literal(printed(fallback)))}")
            return text if isinstance(fallback, tuple) else TextOrNumber(text)
        case "replace", [tuple() as old, new, tuple() as text] if old:
            return variables.filtered(text, _replace(literal(old), literal(new)))
        case "indent" | "nindent", [int() as width, tuple() as text] if 0 <= width <= _MAX_WIDTH:
            # Sprig also indents an empty text and what follows a last line break. Our indent won't.
            line = "\n" + " " * width
            lines = variables.filtered(text, _replace("\n", line))
            return joined([(line if name == "nindent" else line[1:],), lines])
        case "printf", [pattern, *values]:
            return joined(_formatted(literal(pattern), values, variables))
        case "print", _ if all(isinstance(one, tuple) for one in arguments):
            return joined(map(printed, arguments))
        case "cat", _:
            return joined(_between((" ",), arguments))
        case "join", [tuple() as separator, list() as values]:
            return joined(_between(separator, values))
        case "list", _:
            return arguments
        case "dict", _ if len(arguments) % 2 == 0:
            return dict(zip(map(literal, arguments[::2]), arguments[1::2], strict=True))
    raise Unconvertible(
        f"calls {quoted(name, 60)} in a way that no filter matches exactly.{_ADVICE.get(name, '')}"
    )


def printed(value: Value) -> Text:
    if isinstance(value, list | dict):
        raise Unconvertible("prints a map or a list without toJson.")
    if isinstance(value, TextOrNumber):
        return value.text
    return value if isinstance(value, tuple) else (str(value).lower(),)


def literal(value: Value) -> str:
    text = constant(value) if isinstance(value, tuple) else None
    if text is None:
        raise Unconvertible("gives a function a value where our filter takes only a quoted text.")
    return text


def _replace(old: str, new: str) -> str:
    return f"replace {in_quotes(old)} {in_quotes(new)}"


def _between(separator: Text, values: list[Value]) -> Iterator[Text]:
    for index, value in enumerate(values):
        yield from (separator if index else (), printed(value))


def _formatted(pattern: str, values: list[Value], variables: Vars) -> Iterator[Text]:
    left = values[::-1]
    for index, piece in enumerate(re.split("(%.?)", pattern, flags=re.DOTALL)):
        if index % 2 == 0 or piece == "%%":
            yield (piece.replace("%%", "%"),)
            continue
        value = left.pop() if left else None
        if isinstance(value, tuple) and piece in ("%s", "%v", "%q"):
            yield variables.filtered(value, "quote") if piece == "%q" else value
        elif type(value) is int and piece in ("%d", "%v"):
            yield printed(value)
        else:
            raise Unconvertible("calls printf with more than a plain %s, %v, %q or %d for a value.")
    if left:
        raise Unconvertible("gives printf more values than its format takes.")


def _json(value: Value, variables: Vars, depth: int) -> Iterator[Text]:
    """Yield JSON as Go writes it: compact, with sorted keys."""
    if depth > _MAX_JSON_DEPTH:
        raise Unconvertible(f"nests maps and lists more than {_MAX_JSON_DEPTH} deep.")
    if isinstance(value, tuple):
        text = constant(value)
        if text is None or has_variable(text):
            yield variables.filtered(value, "htmljson")
        else:
            yield (Filter("htmljson").apply(text.encode()).decode(),)
    elif isinstance(value, list):
        yield ("[",)
        for index, one in enumerate(value):
            yield ("," if index else "",)
            yield from _json(one, variables, depth + 1)
        yield ("]",)
    elif isinstance(value, dict):
        if len(value) > 1 and any(map(has_variable, value)):
            raise Unconvertible("has a variable in a key of toJson, which sorts its keys.")
        yield ("{",)
        for index, key in enumerate(sorted(value)):
            yield from (("," if index else "",), *_json((key,), variables, depth), (":",))
            yield from _json(value[key], variables, depth + 1)
        yield ("}",)
    elif isinstance(value, TextOrNumber):
        raise Unconvertible("gives toJson a text with a number as its default. Quote the number.")
    else:
        yield printed(value)
