"""Run a Go template on values that are not known yet. Only one with no branch or loop can be."""

import re
from collections.abc import Callable

from ophooks.base.problems import quoted
from ophooks.commands.convert import go_functions
from ophooks.commands.convert.expressions import Text, Vars, joined
from ophooks.commands.convert.go_functions import Value
from ophooks.commands.convert.parts import Unconvertible

MAX_DEPTH = 20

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

# Returns the value of a key. With True, one that is missing is empty, as with Go's index.
Lookup = Callable[[str, bool], Text]


class _Dot:
    """All keys at once, which only index can take."""


def run(template: str, lookup: Lookup, variables: Vars) -> Text:
    machine = _Machine(lookup, variables)
    pieces: list[Text] = []
    position, trims = 0, False
    while True:
        opening = _OPENING.search(template, position)
        text = template[position : opening.start() if opening else None]
        text = text.lstrip(_SPACE) if trims else text
        pieces.append((text.rstrip(_SPACE) if opening and opening[1] else text,))
        if not opening:
            return joined(pieces)
        comment = _COMMENT.match(template, opening.end())
        tokens, position = [], (comment or opening).end()
        while not (closing := _CLOSING.match(template, position)):
            if not (token := _TOKEN.match(template, position)):
                raise Unconvertible(_NOT_GO)
            if token[1] in _CONTROL:
                raise Unconvertible(f"uses {quoted(token[1])}. We have no conditions or loops.")
            tokens.append(token[1])
            position = token.end()
        position, trims = closing.end(), bool(closing[1])
        pieces.append(() if comment else machine.action(tokens))


class _Machine:
    def __init__(self, lookup: Lookup, variables: Vars) -> None:
        self._lookup, self._vars = lookup, variables
        self._defined: dict[str, Value | _Dot] = {".": _Dot(), "$": _Dot()}
        self._tokens: list[str] = []  # The next is the last.

    def action(self, tokens: list[str]) -> Text:
        is_assignment = tokens[1:2] in ([":="], ["="]) and re.fullmatch(r"\$\w+", tokens[0])
        self._tokens = tokens[2 if is_assignment else 0 :][::-1]
        value = self._pipeline(0)
        if self._tokens:
            raise Unconvertible(_NOT_GO)
        if is_assignment:
            self._defined[tokens[0]] = value
            return ()
        return go_functions.printed(_known(value))

    def _pipeline(self, depth: int) -> Value | _Dot:
        if depth > MAX_DEPTH:
            raise Unconvertible(f"has parentheses more than {MAX_DEPTH} deep.")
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
        if name:
            return self._call(name, [*arguments, *piped])
        if piped or len(arguments) != 1:
            raise Unconvertible(_NOT_GO)
        return arguments[0]

    def _call(self, name: str, arguments: list[Value | _Dot]) -> Value:
        match name, arguments:
            case "index", [_Dot(), key]:
                return self._lookup(go_functions.literal(_known(key)), True)
        return go_functions.call(name, list(map(_known, arguments)), self._vars)

    def _operand(self, depth: int) -> Value | _Dot:
        token = self._tokens.pop()
        if token == "(":
            value = self._pipeline(depth + 1)
            if not self._tokens:
                raise Unconvertible(_NOT_GO)
            self._tokens.pop()
            return value
        if token in self._defined:
            return self._defined[token]
        if token[0] in '"`':
            inner = token[1:-1]
            text = inner.replace("\r", "") if token[0] == "`" else _ESCAPE.sub(_unescaped, inner)
            return joined([(text,)])
        if found := re.fullmatch(r"\$?\.([^\W\d]\w*)", token):
            return self._lookup(found[1], False)
        if re.fullmatch(r"0|-?[1-9][0-9]{0,17}", token):
            return int(token)
        if token in ("true", "false"):
            return token == "true"
        if _is_function(token):
            return self._call(token, [])
        raise Unconvertible(f"has {quoted(token, 60)}, which is no key, text or whole number.")


def _is_function(token: str) -> bool:
    return token.isidentifier() and token not in ("true", "false")


def _known(value: Value | _Dot) -> Value:
    if isinstance(value, _Dot):
        raise Unconvertible('uses ".", all keys at once. Name each key.')
    return value


def _unescaped(found: re.Match[str]) -> str:
    if found[4] in _LETTERS:
        return _LETTERS[found[4]]
    code = -1 if found[4] else int(found[1] or found[2] or found[3], 16)
    if not (0 <= code < 0xD800 or 0xE000 <= code <= 0x10FFFF):
        raise Unconvertible("has a quoted text with an escape that gives no character.")
    return chr(code)
