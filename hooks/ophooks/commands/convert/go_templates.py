"""Translate a Go template into one of ours, by running it on values that are not known yet.

Each such value is a `placeholder` inside an ordinary string, which `as_template` writes out. A
template can be translated if it has no branch or loop, and our filters match its Go and Sprig
functions byte for byte.
"""

import itertools
import json
import re
from collections import UserString, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from dataclasses import dataclass, field
from typing import TypeAlias

from ophooks.base.problems import quoted
from ophooks.commands.convert.eso_objects import Part
from ophooks.commands.inputs.variables import has_variable
from ophooks.templates import placeholders, references
from ophooks.templates.filters import Filter

_MAX_DEPTH = 20
_MAX_WIDTH = 999
_MAX_JSON_DEPTH = 50

# These enclose a placeholder and part its filters. They are surrogates, which no manifest can hold.
_EDGE, _PIPE = "\ud800", "\ud801"

_BRACES = r'\{\{++(?:[^{}"\\\n]*+\}\})?'
_NEEDS_ESCAPE = re.compile(f"{_BRACES}|{placeholders.BARE_REFERENCE.pattern}", re.IGNORECASE)
_SPACE = " \t\r\n"
_OPENING = re.compile(r"\{\{(-[ \t\r\n])?")
_COMMENT = re.compile(r"/\*.*?\*/(?=(?:[ \t\r\n]-)?\}\})", re.DOTALL)
_CLOSING = re.compile(r"[ \t\r\n]*?(?:[ \t\r\n]-\}\}[ \t\r\n]*+|\}\})")
_TOKEN = re.compile(
    r"""[ \t\r\n]*+("(?:[^"\\\n]|\\.)*+"|`[^`]*+`|:?=|[|()]"""
    r"""|(?:[$.\w]++|-[0-9]++)(?=[ \t\r\n|()}:=,]))"""
)
_ESCAPE = re.compile(r"\\(?:x([0-7][0-9a-fA-F])|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_LETTERS = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_CONTROL = ("if", "else", "end", "range", "with", "define", "template", "block")
_NOT_GO = "is not a valid Go template."
_ALL_KEYS = 'uses ".", all keys at once. Name each key.'
_OTHER_HASH = " Our filter bcrypt gives another hash of the same password."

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


class TextOrNumber(UserString):
    """What `default 5` gives. Only the vault knows its type, so it can only be printed."""


# None is Go's ".": all keys at once, which only the function index can take.
Value: TypeAlias = str | TextOrNumber | int | bool | list["Value"] | dict[str, "Value"] | None
_PREDEFINED: dict[str, Value] = {".": None, "$": None, "true": True, "false": False}


def placeholder(source: str, *filters: str) -> str:
    """Return the text that stands for a name or a reference with its filters."""
    return _EDGE + _PIPE.join((source, *filters)) + _EDGE


def is_constant(text: str) -> bool:
    return _EDGE not in text


def split(text: str) -> tuple[list[str], list[list[str]]]:
    """Return the literals around the placeholders, and the source and filters of each of those."""
    pieces = text.split(_EDGE)
    return pieces[::2], [piece.split(_PIPE) for piece in pieces[1::2]]


def as_template(text: str, names: Mapping[str, str] = {}) -> str:
    """Write our template, or a bare reference if that is all it is. `names` renames sources."""
    match split(text):
        case ["", ""], [[source]] if references.is_full(source):
            return source
    pieces = text.split(_EDGE)
    for index, piece in enumerate(pieces):
        if index % 2:
            source, *filters = piece.split(_PIPE)
            pieces[index] = f"{{{{ {' | '.join((names.get(source, source), *filters))} }}}}"
        else:
            pieces[index] = _NEEDS_ESCAPE.sub(lambda hit: f"{{{{ {_in_quotes(hit[0])} }}}}", piece)
    return "".join(pieces)


def _in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _replace(old: str, new: str) -> str:
    return f"replace {_in_quotes(old)} {_in_quotes(new)}"


@dataclass
class GoTemplate:
    part: Part  # The field that holds it.
    # Returns the value of a key. With True, a missing key is empty, as with Go's index.
    lookup: Callable[[str, bool], str]
    # The manifest's spec.vars. A filter takes one value, so a longer text becomes a var.
    spec_vars: dict[str, str] = field(default_factory=dict)
    key: str = ""  # The key of the Secret that it gives, after which its vars are named.
    _defined: dict[str, Value] = field(default_factory=_PREDEFINED.copy)

    def evaluate(self) -> str:
        """Return what the template prints."""
        template, position, pieces = self.part.text(), 0, []
        while opening := _OPENING.search(template, position):
            text = template[position : opening.start()]
            pieces.append(text.rstrip(_SPACE) if opening[1] else text)
            comment = _COMMENT.match(template, opening.end())
            tokens, position = [], (comment or opening).end()
            while not (closing := _CLOSING.match(template, position)):
                if not (token := _TOKEN.match(template, position)):
                    raise self.part.refused(_NOT_GO)
                if token[1] in _CONTROL:
                    raise self.part.refused(f"uses {quoted(token[1])}. ophooks has no if or loop.")
                tokens.append(token[1])
                position = token.end()
            position = closing.end()
            if tokens[1:2] in ([":="], ["="]) and re.fullmatch(r"\$\w+", tokens[0]):
                self._defined[tokens[0]] = self._pipeline(deque([*tokens[2:], "}}"]), 0)
            elif not comment:
                pieces.append(self._printed(self._pipeline(deque([*tokens, "}}"]), 0)))
        return self._joined([*pieces, template[position:]])

    def _pipeline(self, tokens: deque[str], depth: int) -> Value:
        """Consume the tokens to the end of the action, or at a depth to the closing parenthesis."""
        if depth > _MAX_DEPTH:
            raise self.part.refused(f"has parentheses more than {_MAX_DEPTH} deep.")
        piped: list[Value] = []
        end = "|"
        while end == "|":
            is_call = tokens[0].isidentifier() and tokens[0] not in self._defined
            name, arguments = tokens.popleft() if is_call else "", []
            while tokens[0] not in ("|", ")", "}}"):
                arguments.append(self._operand(tokens, depth))
            # The entries of a list or a map are counted once they are printed.
            for value in (*arguments, *piped):
                self.part.spend(len(value) if isinstance(value, Sized) else 1)
            if not name and (piped or len(arguments) != 1):
                raise self.part.refused(_NOT_GO)
            piped = [self._call(name, arguments + piped)] if name else arguments
            end = tokens.popleft()
        if end != (")" if depth else "}}"):
            raise self.part.refused(_NOT_GO)
        return piped[0]

    def _operand(self, tokens: deque[str], depth: int) -> Value:
        if (token := tokens.popleft()) == "(":
            return self._pipeline(tokens, depth + 1)
        if token in self._defined:
            return self._defined[token]
        if token[0] == "`":
            return token[1:-1].replace("\r", "")
        if token[0] == '"':
            return _ESCAPE.sub(self._unescaped, token[1:-1])
        if key := re.fullmatch(r"\$?\.([^\W\d]\w*)", token):
            return self.lookup(key[1], False)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", token):
            return int(token)
        if token.isidentifier():
            return self._call(token, [])
        raise self.part.refused(f"has {quoted(token, 60)}, which is no key, text or whole number.")

    def _unescaped(self, match: re.Match[str]) -> str:
        if match[4] in _LETTERS:
            return _LETTERS[match[4]]
        code = -1 if match[4] else int(match[1] or match[2] or match[3], 16)
        if not (0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF):
            raise self.part.refused("has a quoted text with an escape that gives no character.")
        return chr(code)

    def _call(self, name: str, arguments: list[Value]) -> Value:
        match name, arguments:
            case "index", [None, key] if key is not None:
                return self.lookup(self._literal(key), True)
            case _ if None in arguments:
                raise self.part.refused(_ALL_KEYS)
            case _, [str() as text] if name in _FILTERS:
                return self._filtered(text, *_FILTERS[name])
            case "quote", [TextOrNumber() | int() as value]:
                return self._filtered(self._printed(value), "quote")
            case "toString", [value]:
                return self._printed(value)
            case "squote", [value]:
                return self._joined(["'", self._printed(value), "'"])
            case "toJson" | "mustToJson", [value]:
                return self._joined(self._json(value, 0))
            case "default", [str() as fallback, ""]:
                return fallback
            case "default", [str() | int() as fallback, str() as text]:
                literal = self._literal(self._printed(fallback))
                text = self._filtered(text, f"default {_in_quotes(literal)}")
                return text if isinstance(fallback, str) else TextOrNumber(text)
            case "replace", [str() as old, new, str() as text] if old:
                return self._filtered(text, _replace(self._literal(old), self._literal(new)))
            case "indent" | "nindent", [int() as width, str() as text] if 0 <= width <= _MAX_WIDTH:
                # Unlike our indent, Sprig's also indents an empty text and an empty last line.
                line = "\n" + " " * width
                lines = self._filtered(text, _replace("\n", line))
                return self._joined([line if name == "nindent" else line[1:], lines])
            case "printf", [pattern, *values]:
                return self._joined(self._formatted(self._literal(pattern), values))
            case "print", _ if all(isinstance(argument, str) for argument in arguments):
                return self._joined(map(self._printed, arguments))
            case "cat", _:
                return self._call("join", [" ", arguments])
            case "join", [str() as separator, list() as values]:
                texts = [text for value in values for text in (separator, self._printed(value))]
                return self._joined(texts[1:])
            case "list", _:
                return arguments
            case "dict", _ if len(arguments) % 2 == 0:
                return dict(zip(map(self._literal, arguments[::2]), arguments[1::2], strict=True))
        hint = _OTHER_HASH if name in ("bcrypt", "htpasswd") else ""
        message = f"calls {quoted(name, 60)} in a way that no filter matches exactly.{hint}"
        raise self.part.refused(message)

    def _printed(self, value: Value) -> str:
        if value is None:
            raise self.part.refused(_ALL_KEYS)
        if isinstance(value, list | dict):
            raise self.part.refused("prints a map or a list without toJson.")
        return json.dumps(value) if isinstance(value, int) else str(value)

    def _literal(self, value: Value) -> str:
        if isinstance(value, str) and is_constant(value):
            return value
        message = "gives a function a value where our filter takes only a quoted text."
        raise self.part.refused(message)

    def _joined(self, texts: Iterable[str]) -> str:
        """Concatenate texts, within the budget."""
        parts = [""]
        for text in filter(None, texts):
            self.part.spend(len(text))
            dollars = len(parts[-1]) - len(parts[-1].rstrip("$"))
            if dollars % 2 and text.startswith(("{", "$", _EDGE)):
                # Side by side, the two would be a variable or an escape to Flux.
                parts[-1] = parts[-1][:-1] + placeholder('"$"')
            parts.append(text)
        return "".join(parts)

    def _filtered(self, text: str, *added: str) -> str:
        is_default = added[0].startswith("default")
        match split(text):
            case _, []:
                return placeholder(_in_quotes(text), *added)
            case ["", ""], [[source, 'default ""']] if is_default:
                return placeholder(source, *added)
            # Our default skips the filters before it for an empty value, and Go's does not.
            case ["", ""], [[source, *filters]] if not (is_default and filters):
                if len(filters) + len(added) <= placeholders.MAX_FILTERS:
                    return placeholder(source, *filters, *added)
        if len(self.spec_vars) >= placeholders.MAX_PLACEHOLDERS:
            raise self.part.refused("needs more vars than a Secret may have.")
        # The words of the key, without those that stand for Flux's variables.
        words = re.findall(r"(?!zzv[0-9])\b[a-z][a-z0-9]*", self.key.lower().replace("_", " "))
        name = stem = "_".join(words) or "text"
        numbers = itertools.count(2)
        while self.spec_vars.setdefault(name, text) != text:
            name = f"{stem}_{next(numbers)}"
        return placeholder(f"${name}", *added)

    def _formatted(self, pattern: str, values: list[Value]) -> Iterator[str]:
        left = values[::-1]
        for index, piece in enumerate(re.split("(%.?)", pattern, flags=re.DOTALL)):
            if index % 2 == 0 or piece == "%%":
                yield piece.replace("%%", "%")
            elif isinstance(value := left.pop() if left else None, str) and piece == "%q":
                yield self._filtered(value, "quote")
            elif (type(value), piece) in ((str, "%s"), (str, "%v"), (int, "%d"), (int, "%v")):
                yield str(value)
            else:
                message = "calls printf with more than a plain %s, %v, %q or %d for a value."
                raise self.part.refused(message)
        if left:
            raise self.part.refused("gives printf more values than its format takes.")

    def _json(self, value: Value, depth: int) -> Iterator[str]:
        """Yield JSON as Go writes it: compact, with sorted keys."""
        if depth > _MAX_JSON_DEPTH:
            raise self.part.refused(f"nests maps and lists more than {_MAX_JSON_DEPTH} deep.")
        match value:
            case str() if is_constant(value) and not has_variable(value):
                yield Filter("htmljson").apply(value.encode()).decode()
            case str():
                yield self._filtered(value, "htmljson")
            case list():
                yield "["
                for index, entry in enumerate(value):
                    yield "," if index else ""
                    yield from self._json(entry, depth + 1)
                yield "]"
            case dict() if len(value) > 1 and any(map(has_variable, value)):
                raise self.part.refused("has a variable in a key of toJson, which sorts its keys.")
            case dict():
                yield "{"
                for index, key in enumerate(sorted(value)):
                    yield from ("," if index else "", *self._json(key, depth), ":")
                    yield from self._json(value[key], depth + 1)
                yield "}"
            case TextOrNumber():
                message = "gives toJson a text with a number as its default. Quote the number."
                raise self.part.refused(message)
            case _:
                yield self._printed(value)
