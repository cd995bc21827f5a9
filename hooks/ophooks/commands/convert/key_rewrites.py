"""ESO's dataFrom[].rewrite: applied to a known key, or translated to a prefix and replacements."""

import re
import string
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import re2

from ophooks.commands.convert import go_templates
from ophooks.commands.convert.eso_objects import Part
from ophooks.commands.inputs.variables import has_variable
from ophooks.templates.filters import Filter

_MAX_PATTERN_BYTES = 2**19  # Of RE2's compiled form.
_WHOLE_KEY = re.compile(r"\^|\^?(?:\.[*+]|\((?:\?P<\w+>)?\.[*+]\))\$?")
_LITERAL = re.compile(r"(?:[^][\\(){}*+?|^$.]|\\[-./])+")
_ONE_LABEL = re.compile(r"\^(\w+)\$", re.ASCII)
_TEXT_AND_REST = re.compile(r"\((\w+)\.\*\)", re.ASCII)
_ONE_CHARACTER = re.compile(r"\[\^?(?:[^][\\]|\\[-.\\/wWsSdD])+\]|\\[Ws]")
# A manifest that Flux substitutes in has "$${1}" for "${1}".
_GROUP = re.compile(r"\$\$?\{(\w+)\}|\$(\w+)|\$\$")
_ALPHANUMERIC = string.ascii_letters + string.digits
_NOT_PLAIN = (
    "does more to an item's labels than to add a prefix or replace a text. Name each key in "
    "spec.data instead."
)


class Renaming(NamedTuple):
    prefix: str = ""
    replacements: tuple[tuple[str, str], ...] = ()
    # Whether the replacements and the rewrite may give a key different values.
    is_inexact: Callable[[str], bool] | None = None
    is_class: bool = False  # It puts "_" for characters that a key cannot have.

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
            literals, chains = _transform(step)
            values = (_applied(filters, key, step) for filters in chains)
            key = literals[0] + "".join(map(str.__add__, values, literals[1:]))
        elif "\\B" in step["regexp"]["source"].text() and not key.isascii():
            # The library also matches it between the bytes of one character, and Go does not.
            raise step.refused("has \\B, which convert can follow only in ASCII.")
        else:
            key = _substituted(*_regexp(step), key, step)
    return key


def as_renaming(steps: Part) -> Renaming:
    """Return the prefix and replacements that do to any key what the steps do."""
    prefix, so_far, has_underscores = "", [], False
    for step in (entries := steps.entries()):
        effect = _transform_effect(step) if _is_transform(step) else _regexp_effect(step)
        if effect and effect.is_inexact and len(entries) == 1:
            return effect
        if not effect or effect.is_inexact:
            raise step.refused(_NOT_PLAIN)
        for old, new in effect.replacements:
            may_match_prefix = prefix and (len(old) > 1 or has_variable(prefix))
            if may_match_prefix or (has_underscores and not effect.is_class):
                raise step.refused(_NOT_PLAIN)
            step.spend(len(prefix) + prefix.count(old) * len(new))
            prefix = prefix.replace(old, new)
            so_far.append((old, new))
        prefix = effect.prefix + prefix
        has_underscores |= effect.is_class
    if not re.fullmatch(r"[A-Za-z0-9._-]*", prefix):
        raise steps.refused("gives keys a prefix that no key may have.")
    return Renaming(prefix, tuple(so_far))


def _transform_effect(step: Part) -> Renaming | None:
    match _transform(step):
        case [prefix, ""], [filters] if all(call.name == "replace" for call in filters):
            pairs = ((call.texts[0].decode(), call.texts[1].decode()) for call in filters)
            return Renaming(prefix, tuple(pairs))
    return None


def _regexp_effect(step: Part) -> Renaming | None:
    pattern, target = _regexp(step)
    source = pattern.pattern
    if _WHOLE_KEY.fullmatch(source):
        prefix, has_key, rest = _substituted(pattern, target, "\0", step).partition("\0")
        return Renaming(prefix) if has_key and not rest else None
    if _LITERAL.fullmatch(source) and "$" not in target:
        return Renaming("", ((source.replace("\\", ""), target),))
    if _ONE_CHARACTER.fullmatch(source) and target == "_" and not pattern.search(_ALPHANUMERIC):
        return Renaming("", tuple((c, "_") for c in ".-" if pattern.match(c)), is_class=True)
    if (match := _ONE_LABEL.fullmatch(source)) and not has_variable(target):
        old, new = match[1], _substituted(pattern, target, match[1], step)

        def is_inexact(key: str) -> bool:
            # The replacement also changes a longer label that has the text.
            return old in key or new in key[1:] or new in key[:-1]

        return Renaming("", ((old, new),), is_inexact) if new else None
    if (match := _TEXT_AND_REST.fullmatch(source)) and not has_variable(target):
        old = match[1]
        new, end, rest = _substituted(pattern, target, f"{old}\0", step).partition("\0")
        if end and not rest and new.endswith(old):
            # The rewrite changes only the first place where a label has the text.
            return Renaming("", ((old, new),), lambda key: key.count(old) > 1)
    return None


def _is_transform(step: Part) -> bool:
    if step.only("regexp", "transform", "merge")["merge"].is_set:
        raise step["merge"].refused("has no equivalent.")
    if step["regexp"].is_set == step["transform"].is_set:
        raise step.refused("must have one of regexp and transform.")
    return step["transform"].is_set


def _transform(step: Part) -> tuple[list[str], list[list[Filter]]]:
    """Return a template's literals, and the filters of the key in each gap between them."""
    (template := step["transform"].only("template")["template"]).required()

    def lookup(name: str, _may_lack: bool) -> str:
        if name != "value":
            raise template.refused("may use only .value.")
        return go_templates.placeholder(name)

    literals, chains = go_templates.split(go_templates.GoTemplate(template, lookup).evaluate())
    for source, *filters in chains:
        is_plain = all(name.startswith(("replace", "upper", "lower")) for name in filters)
        if source != "value" or not is_plain:
            raise template.refused("does more than to replace text and change its letter case.")
    return literals, [list(map(Filter.parse, filters)) for _, *filters in chains]


def _applied(filters: list[Filter], key: str, step: Part) -> str:
    step.spend(len(value := key.encode()))
    for call in filters:
        # Filter.apply has a limit of its own, a Secret's size, which is not meant for a key.
        if call.name == "replace":
            old, new = call.texts
            step.spend(len(value) + value.count(old) * len(new))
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
    step.spend(pattern.programsize + len(target) * pattern.groups)
    for name in pattern.groupindex:
        target = target.replace(step.manifest.variables.hide(f"${{{name}}}"), f"${{{name}}}")
    if any(has_variable(group[0]) for group in _GROUP.finditer(target)):
        raise step.refused("has a variable right after a group's name.")
    return pattern, target


def _substituted(pattern: Any, target: str, key: str, step: Part) -> str:
    """Replace as Go does, which skips an empty match that follows another match."""

    def group(reference: re.Match[str]) -> str:
        name = reference[1] or reference[2]
        text = (groups.get(name) or "") if name else "$"
        step.spend(len(text))
        return text

    result, done, last_end = "", 0, -1
    # A search may run each of the pattern's instructions on each character.
    search_cost = len(key) * (1 + pattern.programsize // 64) + pattern.groups + len(target)
    step.spend(search_cost)
    for match in pattern.finditer(key):
        step.spend(search_cost)
        if match.end() != last_end:
            groups = {str(n): match[n] for n in range(pattern.groups + 1)} | match.groupdict()
            result += key[done : match.start()] + _GROUP.sub(group, target)
            done = last_end = match.end()
    return result + key[done:]
