"""Translate a Go template into one of ours, by running it on values that are not known yet.

The result is a `Text`: literal pieces, and a `Slot` for each value. A template can be translated
if it has no branch or loop, and our filters match its Go and Sprig functions byte for byte.
"""

import itertools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

from ophooks.base.problems import quoted
from ophooks.commands.convert.eso_objects import Budget, template_error
from ophooks.commands.inputs.variables import has_variable
from ophooks.templates import placeholders, references
from ophooks.templates.filters import Filter

_MAX_DEPTH = 20
_MAX_WIDTH = 999
_MAX_JSON_DEPTH = 50

_BRACES = r'\{\{++(?:[^{}"\\\n]*+\}\})?'
_NEEDS_ESCAPE = re.compile(f"{_BRACES}|{placeholders.BARE_REFERENCE.pattern}", re.IGNORECASE)
_SPACE = " \t\r\n"
_OPENING = re.compile(r"\{\{(-[ \t\r\n])?")
_COMMENT = re.compile(r"/\*.*?\*/(?=(?:[ \t\r\n]-)?\}\})", re.DOTALL)
_CLOSING = re.compile(r"[ \t\r\n]*?([ \t\r\n]-)?\}\}")
_TOKEN = re.compile(
    r"""[ \t\r\n]*+("(?:[^"\\\n]|\\.)*+"|`[^`]*+`|:?=|[|()]"""
    r"""|(?:[$.\w]++|-[0-9]++)(?=[ \t\r\n|()}:=,]))"""
)
_ESCAPE = re.compile(r"\\(?:x([0-7][0-9a-fA-F])|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))")
_LETTERS = dict(zip('abfnrtv\\"', '\a\b\f\n\r\t\v\\"', strict=True))
_CONTROL = ("if", "else", "end", "range", "with", "define", "template", "block")
_NOT_GO = "is not a valid Go template."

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
_OTHER_HASH = " Our filter bcrypt gives another hash of the same password."


@dataclass(frozen=True)
class Slot:
    """A placeholder of ours: the name or reference that it reads, and its filters."""

    source: str
    filters: tuple[str, ...] = ()


Text = tuple[str | Slot, ...]
# Returns the value of a key. With True, a missing key is empty, as with Go's index.
Lookup = Callable[[str, bool], Text]


@dataclass(frozen=True)
class TextOrNumber:
    """What `default 5` gives. Only the vault knows its type, so it can only be printed."""

    text: Text


Value: TypeAlias = Text | TextOrNumber | int | bool | list["Value"] | dict[str, "Value"]


def _size(value: object) -> int:
    """Return what it costs to read a value. The entries of a list or a map count once printed."""
    if isinstance(value, Slot):
        return _size((value.source, *value.filters))
    if isinstance(value, TextOrNumber):
        return _size(value.text)
    if isinstance(value, tuple):
        return 1 + sum(map(_size, value))
    return len(value) if isinstance(value, str | list | dict) else 1


def _joined(texts: Iterable[Text], budget: Budget) -> Text:
    """Concatenate texts, within the budget."""
    parts: list[str | Slot] = []
    for part in (part for text in texts for part in text if part):
        budget.spend(_size(part))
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
    """Return the text as a string, or None if it has a placeholder."""
    literals = [part for part in text if isinstance(part, str)]
    return "".join(literals) if len(literals) == len(text) else None


def _in_quotes(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def as_template(text: Text) -> str:
    """Write the text as our template, or as a bare reference if that is all it is."""
    match text:
        case (Slot(source, ()),) if references.is_full(source):
            return source
    return "".join(map(_template_piece, text))


def _template_piece(part: str | Slot) -> str:
    if isinstance(part, Slot):
        return f"{{{{ {' | '.join((part.source, *part.filters))} }}}}"
    return _NEEDS_ESCAPE.sub(lambda match: f"{{{{ {_in_quotes(match[0])} }}}}", part)


class Vars:
    """The spec.vars of one manifest. A filter takes one value, so a longer text becomes a var."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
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
            return Slot(_in_quotes(literal))
        return text[0] if len(text) == 1 and isinstance(text[0], Slot) else self._define(text)

    def _define(self, text: Text) -> Slot:
        if len(self.texts) >= placeholders.MAX_PLACEHOLDERS:
            raise template_error("needs more vars than a Secret may have.")
        # The words of the key, without those that stand for Flux's variables.
        words = re.findall(r"(?!zzv[0-9])\b[a-z][a-z0-9]*", self.key.lower().replace("_", " "))
        stem = "_".join(words) or "text"
        name, number = stem, 1
        while self.texts.setdefault(name, text) != text:
            number += 1
            name = f"{stem}_{number}"
        return Slot(f"${name}")


class _Dot:
    """Go's ".": all keys at once, which only the function index can take."""


def evaluate(template: str, lookup: Lookup, spec_vars: Vars) -> Text:
    """Return what a Go template prints. `lookup` gives the value of each key that it reads."""
    evaluator = _Evaluator(lookup, spec_vars)
    pieces: list[Text] = []
    position, trims = 0, False
    while True:
        opening = _OPENING.search(template, position)
        text = template[position : opening.start() if opening else None]
        text = text.lstrip(_SPACE) if trims else text
        pieces.append((text.rstrip(_SPACE) if opening and opening[1] else text,))
        if not opening:
            return _joined(pieces, spec_vars.budget)
        comment = _COMMENT.match(template, opening.end())
        tokens, position = [], (comment or opening).end()
        while not (closing := _CLOSING.match(template, position)):
            if not (token := _TOKEN.match(template, position)):
                raise template_error(_NOT_GO)
            if token[1] in _CONTROL:
                raise template_error(f"uses {quoted(token[1])}. ophooks has no if or loop.")
            tokens.append(token[1])
            position = token.end()
        position, trims = closing.end(), bool(closing[1])
        pieces.append(() if comment else evaluator.action(tokens))


class _Evaluator:
    def __init__(self, lookup: Lookup, spec_vars: Vars) -> None:
        self._lookup, self._vars = lookup, spec_vars
        self._defined: dict[str, Value | _Dot] = {".": _Dot(), "$": _Dot()}
        self._tokens: list[str] = []  # In reverse order, so that pop() gives the next.

    def action(self, tokens: list[str]) -> Text:
        is_assignment = tokens[1:2] in ([":="], ["="]) and re.fullmatch(r"\$\w+", tokens[0])
        self._tokens = tokens[2 if is_assignment else 0 :][::-1]
        value = self._pipeline(0)
        if self._tokens:
            raise template_error(_NOT_GO)
        if is_assignment:
            self._defined[tokens[0]] = value
            return ()
        return _printed(_known(value))

    def _pipeline(self, depth: int) -> Value | _Dot:
        if depth > _MAX_DEPTH:
            raise template_error(f"has parentheses more than {_MAX_DEPTH} deep.")
        value = self._command([], depth)
        while self._tokens[-1:] == ["|"]:
            self._tokens.pop()
            value = self._command([value], depth)
        return value

    def _command(self, piped: list[Value | _Dot], depth: int) -> Value | _Dot:
        is_call = bool(self._tokens) and _is_function(self._tokens[-1])
        name = self._tokens.pop() if is_call else None
        arguments = []
        while self._tokens and self._tokens[-1] not in ("|", ")"):
            arguments.append(self._operand(depth))
        self._vars.budget.spend(sum(map(_size, (*arguments, *piped))))
        if name:
            return self._call(name, [*arguments, *piped])
        if piped or len(arguments) != 1:
            raise template_error(_NOT_GO)
        return arguments[0]

    def _call(self, name: str, arguments: list[Value | _Dot]) -> Value:
        match name, arguments:
            case "index", [_Dot(), key]:
                return self._lookup(_literal(_known(key)), True)
        result = _call_function(name, list(map(_known, arguments)), self._vars)
        return _joined(result, self._vars.budget) if isinstance(result, Iterator) else result

    def _operand(self, depth: int) -> Value | _Dot:
        token = self._tokens.pop()
        if token == "(":
            value = self._pipeline(depth + 1)
            if not self._tokens:
                raise template_error(_NOT_GO)
            self._tokens.pop()
            return value
        if token in self._defined:
            return self._defined[token]
        if token[0] in '"`':
            inner = token[1:-1]
            text = inner.replace("\r", "") if token[0] == "`" else _ESCAPE.sub(_unescaped, inner)
            return (text,) if text else ()
        if key := re.fullmatch(r"\$?\.([^\W\d]\w*)", token):
            return self._lookup(key[1], False)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", token):
            return int(token)
        if token in ("true", "false"):
            return token == "true"
        if _is_function(token):
            return self._call(token, [])
        raise template_error(f"has {quoted(token, 60)}, which is no key, text or whole number.")


def _is_function(token: str) -> bool:
    return token.isidentifier() and token not in ("true", "false")


def _known(value: Value | _Dot) -> Value:
    if isinstance(value, _Dot):
        raise template_error('uses ".", all keys at once. Name each key.')
    return value


def _unescaped(match: re.Match[str]) -> str:
    if match[4] in _LETTERS:
        return _LETTERS[match[4]]
    code = -1 if match[4] else int(match[1] or match[2] or match[3], 16)
    if not (0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF):
        raise template_error("has a quoted text with an escape that gives no character.")
    return chr(code)


def _call_function(name: str, arguments: list[Value], spec_vars: Vars) -> Value | Iterator[Text]:
    """Return a function's result, or the texts that it joins."""
    match name, arguments:
        case _, [tuple() as text] if name in _FILTERS:
            return spec_vars.filtered(text, *_FILTERS[name])
        case "quote", [TextOrNumber() | int() as value]:
            return spec_vars.filtered(_printed(value), "quote")
        case "toString", [value]:
            return _printed(value)
        case "squote", [value]:
            return iter([("'",), _printed(value), ("'",)])
        case "toJson" | "mustToJson", [value]:
            return _json(value, spec_vars, 0)
        case "default", [tuple() as fallback, ()]:
            return fallback
        case "default", [tuple() | int() as fallback, tuple() as text]:
            text = spec_vars.filtered(text, f"default {_in_quotes(_literal(_printed(fallback)))}")
            return text if isinstance(fallback, tuple) else TextOrNumber(text)
        case "replace", [tuple() as old, new, tuple() as text] if old:
            return spec_vars.filtered(text, _replace(_literal(old), _literal(new)))
        case "indent" | "nindent", [int() as width, tuple() as text] if 0 <= width <= _MAX_WIDTH:
            # Sprig also indents an empty text and what follows a last line break. Our indent won't.
            line = "\n" + " " * width
            lines = spec_vars.filtered(text, _replace("\n", line))
            return iter([(line if name == "nindent" else line[1:],), lines])
        case "printf", [pattern, *values]:
            return _formatted(_literal(pattern), values, spec_vars)
        case "print", _ if all(isinstance(argument, tuple) for argument in arguments):
            return map(_printed, arguments)
        case "cat", _:
            return _between((" ",), arguments)
        case "join", [tuple() as separator, list() as values]:
            return _between(separator, values)
        case "list", _:
            return arguments
        case "dict", _ if len(arguments) % 2 == 0:
            return dict(zip(map(_literal, arguments[::2]), arguments[1::2], strict=True))
    hint = _OTHER_HASH if name in ("bcrypt", "htpasswd") else ""
    raise template_error(f"calls {quoted(name, 60)} in a way that no filter matches exactly.{hint}")


def _printed(value: Value) -> Text:
    if isinstance(value, list | dict):
        raise template_error("prints a map or a list without toJson.")
    if isinstance(value, TextOrNumber):
        return value.text
    return value if isinstance(value, tuple) else (str(value).lower(),)


def _literal(value: Value) -> str:
    text = constant(value) if isinstance(value, tuple) else None
    if text is None:
        raise template_error("gives a function a value where our filter takes only a quoted text.")
    return text


def _replace(old: str, new: str) -> str:
    return f"replace {_in_quotes(old)} {_in_quotes(new)}"


def _between(separator: Text, values: list[Value]) -> Iterator[Text]:
    for index, value in enumerate(values):
        yield from (separator if index else (), _printed(value))


def _formatted(pattern: str, values: list[Value], spec_vars: Vars) -> Iterator[Text]:
    left = values[::-1]
    for index, piece in enumerate(re.split("(%.?)", pattern, flags=re.DOTALL)):
        if index % 2 == 0 or piece == "%%":
            yield (piece.replace("%%", "%"),)
            continue
        value = left.pop() if left else None
        if isinstance(value, tuple) and piece in ("%s", "%v", "%q"):
            yield spec_vars.filtered(value, "quote") if piece == "%q" else value
        elif type(value) is int and piece in ("%d", "%v"):
            yield _printed(value)
        else:
            message = "calls printf with more than a plain %s, %v, %q or %d for a value."
            raise template_error(message)
    if left:
        raise template_error("gives printf more values than its format takes.")


def _json(value: Value, spec_vars: Vars, depth: int) -> Iterator[Text]:
    """Yield JSON as Go writes it: compact, with sorted keys."""
    if depth > _MAX_JSON_DEPTH:
        raise template_error(f"nests maps and lists more than {_MAX_JSON_DEPTH} deep.")
    if isinstance(value, tuple):
        text = constant(value)
        if text is None or has_variable(text):
            yield spec_vars.filtered(value, "htmljson")
        else:
            yield (Filter("htmljson").apply(text.encode()).decode(),)
    elif isinstance(value, list):
        yield ("[",)
        for index, entry in enumerate(value):
            yield ("," if index else "",)
            yield from _json(entry, spec_vars, depth + 1)
        yield ("]",)
    elif isinstance(value, dict):
        if len(value) > 1 and any(map(has_variable, value)):
            raise template_error("has a variable in a key of toJson, which sorts its keys.")
        yield ("{",)
        for index, key in enumerate(sorted(value)):
            yield from (("," if index else "",), *_json((key,), spec_vars, depth), (":",))
            yield from _json(value[key], spec_vars, depth + 1)
        yield ("}",)
    elif isinstance(value, TextOrNumber):
        raise template_error("gives toJson a text with a number as its default. Quote the number.")
    else:
        yield _printed(value)
