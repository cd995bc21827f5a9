"""ESO's dataFrom[].rewrite: applied to a known key, or translated to a prefix and replacements."""

import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import re2

from ophooks.commands.convert import go_templates
from ophooks.commands.convert.eso_objects import Budget, Part, template_error
from ophooks.commands.convert.go_templates import Slot, Text, Vars
from ophooks.commands.inputs.variables import has_variable
from ophooks.templates.filters import Filter

_MAX_PATTERN_BYTES = 2**19  # Of RE2's compiled form.
_CLASS = r"\[\^?(?:[^][\\]|\\[-.\\/wWsSdD])+\]"
_WHOLE_KEY = re.compile(r"\^?(?:\.[*+]|\((?:\?P<\w+>)?\.[*+]\))\$?")
_LITERAL = re.compile(r"(?:[^][\\(){}*+?|^$.]|\\[-./])+")
_ONE_LABEL = re.compile(r"\^(\w+)\$", re.ASCII)
_TEXT_AND_REST = re.compile(r"\((\w+)\.\*\)", re.ASCII)
_ONE_CHARACTER = re.compile(rf"{_CLASS}|\\[Ws]")
# A manifest that Flux substitutes in has "$${1}" for "${1}".
_GROUP = re.compile(r"\$\$?\{(\w+)\}|\$(\w+)|\$\$")
_ALPHANUMERIC = string.ascii_letters + string.digits
_KEY = Slot("value")
_NOT_PLAIN = (
    "does more to an item's labels than to add a prefix or replace a text. Name each key in "
    "spec.data instead."
)


@dataclass(frozen=True)
class Renaming:
    prefix: str = ""
    replacements: tuple[tuple[str, str], ...] = ()
    # Whether the replacements and the rewrite may give a key different values.
    is_inexact: Callable[[str], bool] | None = None

    def check(self, steps: Part, keys: Iterable[str] | None) -> None:
        """Raise unless it is exact for these keys, or with None for any key."""
        is_inexact = self.is_inexact
        if is_inexact and (keys is None or any(has_variable(k) or is_inexact(k) for k in keys)):
            raise steps.entries()[0].refused(_NOT_PLAIN)


def rewrite_key(steps: Part, key: str) -> str:
    for step in steps.entries():
        if has_variable(key):
            raise step.refused("rewrites a key that has a variable.")
        if _is_transform(step):
            key = "".join(_applied(part, key, step.budget) for part in _transformed(step))
        elif "\\B" in step["regexp"]["source"].text() and not key.isascii():
            # The library also matches it between the bytes of one character, and Go does not.
            raise step.refused("has \\B, which convert can follow only in ASCII.")
        else:
            key = _substituted(*_regexp(step), key, step.budget)
    return key


def as_renaming(steps: Part) -> Renaming:
    """Return the prefix and replacements that do to any key what the steps do."""
    if len(steps.entries()) == 1 and (narrow := _partial_renaming(*steps.entries())):
        return narrow
    prefix, so_far = "", []
    has_underscores = False  # A step put "_" for characters that a key cannot have.
    for step in steps.entries():
        added, replacements, is_class = _effect(step)
        if replacements and not is_class and has_underscores:
            raise step.refused(_NOT_PLAIN)
        for old, new in replacements:
            if prefix and (len(old) > 1 or has_variable(prefix)):
                raise step.refused(_NOT_PLAIN)
            step.budget.spend(len(prefix) + prefix.count(old) * len(new))
            prefix = prefix.replace(old, new)
            so_far.append((old, new))
        prefix = added + prefix
        has_underscores |= is_class
    if not re.fullmatch(r"[A-Za-z0-9._-]*", prefix):
        raise steps.refused("gives keys a prefix that no key may have.")
    return Renaming(prefix, tuple(so_far))


def _partial_renaming(step: Part) -> Renaming | None:
    """Return a replacement for "^label$" or "(text.*)", which differs from it only on some keys."""
    if _is_transform(step):
        return None
    pattern, target = _regexp(step)
    if has_variable(target):
        return None
    if match := _ONE_LABEL.fullmatch(pattern.pattern):
        old, new = match[1], _substituted(pattern, target, match[1], step.budget)

        def is_inexact(key: str) -> bool:
            # The replacement also changes a longer label that has the text.
            return old in key or new in key[1:] or new in key[:-1]

        return Renaming("", ((old, new),), is_inexact) if new else None
    if match := _TEXT_AND_REST.fullmatch(pattern.pattern):
        old = match[1]
        new, end, rest = _substituted(pattern, target, f"{old}\0", step.budget).partition("\0")
        if end and not rest and new.endswith(old):
            # The rewrite changes only the first place where a label has the text.
            return Renaming("", ((old, new),), lambda key: key.count(old) > 1)
    return None


def _effect(step: Part) -> tuple[str, tuple[tuple[str, str], ...], bool]:
    """Return a step's prefix and replacements, and whether it replaces a class of characters."""
    if _is_transform(step):
        match ("", *_transformed(step))[-3:]:
            case ("", Slot("value", written)) | ("", str(), Slot("value", written)) as parts:
                filters = list(map(Filter.parse, written))
                if all(call.name == "replace" for call in filters):
                    pairs = [(call.texts[0].decode(), call.texts[1].decode()) for call in filters]
                    return "".join(map(str, parts[:-1])), tuple(pairs), False
        raise step.refused(_NOT_PLAIN)
    pattern, target = _regexp(step)
    source = pattern.pattern
    if source == "^" or _WHOLE_KEY.fullmatch(source):
        prefix, has_key, rest = _substituted(pattern, target, "\0", step.budget).partition("\0")
        if has_key and not rest:
            return prefix, (), False
    elif "$" in target:
        pass
    elif _LITERAL.fullmatch(source):
        return "", ((source.replace("\\", ""), target),), False
    elif _ONE_CHARACTER.fullmatch(source) and target == "_" and not pattern.search(_ALPHANUMERIC):
        return "", tuple((sign, "_") for sign in ".-" if pattern.match(sign)), True
    raise step.refused(_NOT_PLAIN)


def _is_transform(step: Part) -> bool:
    step.only("regexp", "transform", "merge")
    if step["merge"].is_set:
        raise step["merge"].refused("has no equivalent.")
    if step["regexp"].is_set == step["transform"].is_set:
        raise step.refused("must have one of regexp and transform.")
    return step["transform"].is_set


def _transformed(step: Part) -> Text:
    def lookup(name: str, _may_lack: bool) -> Text:
        if name != _KEY.source:
            raise template_error("may use only .value.")
        return (_KEY,)

    template = step["transform"].only("template")["template"]
    with template.as_subject():
        parts = go_templates.evaluate(template.required(), lookup, Vars(step.budget))
    for slot in (part for part in parts if isinstance(part, Slot)):
        is_plain = all(name.startswith(("replace", "upper", "lower")) for name in slot.filters)
        if slot.source != _KEY.source or not is_plain:
            raise template.refused("does more than to replace text and change its letter case.")
    return parts


def _applied(part: str | Slot, key: str, budget: Budget) -> str:
    value = (part if isinstance(part, str) else key).encode()
    budget.spend(len(value))
    for call in map(Filter.parse, part.filters if isinstance(part, Slot) else ()):
        # Filter.apply has a limit of its own, a Secret's size, which is not meant for a key.
        if call.name == "replace":
            old, new = call.texts
            budget.spend(len(value) + value.count(old) * len(new))
            value = value.replace(old, new)
        else:
            value = call.apply(value)
    return value.decode()


def _regexp(step: Part) -> tuple[Any, str]:
    """Return the pattern and its replacement, where ${name} is a group if it exists, or Flux's."""
    regexp = step["regexp"].only("source", "target")
    source, target = regexp["source"].required(), regexp["target"].text()
    if has_variable(source):
        raise regexp["source"].refused("has a variable, so convert cannot tell what it matches.")
    options = re2.Options()
    options.log_errors, options.max_mem = False, _MAX_PATTERN_BYTES
    try:
        pattern = re2.compile(source, options)
    except re2.error as error:
        why = error.args[0].decode(errors="replace").partition(":")[0]
        raise regexp["source"].refused(f"is no regular expression that RE2 takes: {why}.") from None
    step.budget.spend(pattern.programsize + len(target) * pattern.groups)
    for name in pattern.groupindex:
        target = target.replace(step.variables.hide(f"${{{name}}}"), f"${{{name}}}")
    if any(has_variable(group[0]) for group in _GROUP.finditer(target)):
        raise step.refused("has a variable right after a group's name.")
    return pattern, target


def _substituted(pattern: Any, target: str, key: str, budget: Budget) -> str:
    """Replace as Go does, which skips an empty match that follows another match."""
    result, done, last_end = "", 0, -1
    # A search may run each of the pattern's instructions on each character.
    search_cost = len(key) * (1 + pattern.programsize // 64) + pattern.groups + len(target)
    budget.spend(search_cost)
    for match in pattern.finditer(key):
        budget.spend(search_cost)
        if match.end() != last_end:
            result += key[done : match.start()] + _expanded(match, target, budget)
            done = last_end = match.end()
    return result + key[done:]


def _expanded(match: Any, target: str, budget: Budget) -> str:
    groups = {str(number): text for number, text in enumerate((match[0], *match.groups()))}
    groups |= match.groupdict()

    def group(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        text = (groups.get(name) or "") if name else "$"
        budget.spend(len(text))
        return text

    return _GROUP.sub(group, target)
