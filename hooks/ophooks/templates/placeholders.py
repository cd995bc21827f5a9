"""Text with {{ placeholders }}. It is read once, so a value that is put in is never expanded.

A message may quote a reference. It never quotes the text around one, which may itself be secret.
"""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace

from ophooks.base.problems import Problem, Reason, invalid, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword.items import ItemPath
from ophooks.templates import references
from ophooks.templates.filters import NEEDS, QUOTED_TEXT, Filter, unquoted
from ophooks.templates.references import Reference, ShortNames

MAX_FILTERS = 8
MAX_PLACEHOLDERS = 2000
MAX_FILTERED_BYTES = 8 * secret_rules.MAX_DATA_BYTES

# Of three braces the first is text, as in {{{ name | json }}: 1}.
_OPENING = re.compile(r"\{\{(?!\{)")
_PLACEHOLDER = re.compile(
    r"\{\{\s*+(?:(?P<text>" + QUOTED_TEXT + r")\s*+|(?P<name>(?:[^|}\n]|\}(?!\}))*+)\s*+)"
    r"(?P<filters>\|(?:" + QUOTED_TEXT + r'|[^{}"])*+)?\}\}',
    re.DOTALL,
)
_FILTER = re.compile(rf'\|((?:{QUOTED_TEXT}|[^|"])*+)', re.DOTALL)
_VAR = re.compile(r"\$([A-Za-z_][A-Za-z0-9_]*+)")
_WHOLE_REFERENCE = re.compile(r"op://(?:(?!\{\{|://)[^|\n])*+", re.IGNORECASE)
# Not in desktop://, but after a flag as in -pop://, or an escape as in \nop:// and %3Aop://
BARE_REFERENCE = re.compile(r"(?:(?<![a-z])|(?<=[-\\][a-z])|(?<=%..))op://", re.IGNORECASE)
_HELM = re.compile(
    r"^(?:-\s|/\*|\$|\.[A-Z]\w*\.)|\s-$"
    r"|^(?:if|range|with|include|template|tpl|define|required|printf|default|index|quote|to[A-Z]\w+)"
    r'\s+(?:not\s+|\((?:\w+\s+)?)?[."$]'
    r"|\s\$?\.(?:Values|Release|Chart)\b"
)
_AS_TEXT = 'To keep braces as text, write {{ "{{" }}.'


@dataclass(frozen=True)
class Var:
    name: str


@dataclass(frozen=True)
class Placeholder:
    source: Reference | Var | bytes = field(repr=False)
    filters: tuple[Filter, ...] = ()
    is_plain: bool = False  # The text between two placeholders.

    @property
    def has_default(self) -> bool:
        return any(one.name == "default" for one in self.filters)


class Budget:
    """Limits the bytes that filters read and vars hold. The Secret's size bounds neither."""

    def __init__(self, spare: int = 0) -> None:
        self._left = MAX_FILTERED_BYTES + spare

    def spend(self, value: bytes) -> None:
        self._left -= len(value)
        if self._left < 0:
            message = (
                f"The filters and vars of one Secret may use {MAX_FILTERED_BYTES} bytes in all."
            )
            raise Problem(Reason.TOO_LARGE, message)


@dataclass(frozen=True)
class Template:
    parts: tuple[Placeholder, ...]

    @property
    def placeholders(self) -> int:
        return sum(not part.is_plain for part in self.parts)

    @property
    def references(self) -> list[Reference]:
        return [part.source for part in self.parts if isinstance(part.source, Reference)]

    @property
    def var_names(self) -> list[str]:
        return [part.source.name for part in self.parts if isinstance(part.source, Var)]

    @property
    def hashes(self) -> int:
        return sum(one.name == "bcrypt" for part in self.parts for one in part.filters)

    def render(
        self,
        resolve: Callable[[Reference], bytes],
        *,
        allow_empty: bool,
        budget: Budget | None = None,
        variables: Mapping[str, bytes] | None = None,
        place: str = "",
    ) -> bytes:
        """Return the text. `place` names the Secret and its key, for bcrypt's salt."""
        text, budget, hashes = bytearray(), budget or Budget(), 0
        for part in self.parts:
            given, what = _value(part, resolve, variables or {})
            # Equal passwords in one file must not show as equal.
            hashes += any(one.name == "bcrypt" for one in part.filters)
            value = _filtered(given, part, what, budget, f"{place}/{hashes}")
            may_be_empty = allow_empty or part.has_default or isinstance(part.source, bytes)
            if given and not (value or may_be_empty):
                raise Problem(Reason.INVALID_VALUE, f"The filters leave nothing of {what}.")
            text += value
            secret_rules.check_data_size(len(text))
        return bytes(text)


def parse(text: str, own: ItemPath | None, names: ShortNames | None = None) -> Template:
    if _WHOLE_REFERENCE.fullmatch(text.strip()):
        return Template((Placeholder(references.parse(text.strip(), own, names)),))
    parts = _parts(text, own, names)
    return Template(tuple(part for part in parts if part.source or not part.is_plain))


def _parts(text: str, own: ItemPath | None, names: ShortNames | None) -> Iterator[Placeholder]:
    position = 0
    for _ in range(MAX_PLACEHOLDERS + 1):
        opening = _OPENING.search(text, position)
        yield _plain(text[position : opening.start() if opening else None])
        if opening is None:
            return
        found = _PLACEHOLDER.match(text, opening.start())
        if found is None or "{{" in (found["name"] or ""):
            raise invalid(f'A "{{{{" has no "}}}}" to close it. {_AS_TEXT}')
        source = unquoted(found["text"]) if found["text"] else _source(found["name"], own, names)
        written = _FILTER.findall(found["filters"] or "")
        if len(written) > MAX_FILTERS:
            raise invalid(f"A placeholder may have {MAX_FILTERS} filters at most.")
        if written and references.is_full((found["text"] or "")[1:]):
            raise invalid("In quotes, a reference is only text. Remove the quotes.")
        part = Placeholder(source, tuple(Filter.parse(one.strip()) for one in written))
        if isinstance(source, Reference) and part.has_default:
            part = replace(part, source=replace(source, is_optional=True))
        yield part
        position = found.end()
    raise too_many_placeholders()


def too_many_placeholders() -> Problem:
    return invalid(f"A Secret may have {MAX_PLACEHOLDERS} placeholders at most.")


def _plain(text: str) -> Placeholder:
    if BARE_REFERENCE.search(text):
        raise invalid(
            "A reference with text or a filter beside it needs braces, since names may have "
            'spaces: {{ op://VAULT/ITEM/FIELD }}. To keep it as text, write {{ "op://" }}.'
        )
    return Placeholder(text.encode(), is_plain=True)


def _source(text: str, own: ItemPath | None, names: ShortNames | None) -> Reference | Var:
    text = text.strip()
    if not text:
        raise invalid(f"A placeholder is empty. Name a field in it. {_AS_TEXT}")
    if references.is_full(text):
        return references.parse(text, own, names)
    if found := _VAR.fullmatch(text):
        return Var(found[1])
    if _HELM.search(text):
        raise invalid(
            "A placeholder holds Helm's or Go's syntax. Render the chart first, as in "
            f'"helm template CHART | ophooks validate -". ophooks has no expressions. {_AS_TEXT}'
        )
    if text.startswith((".", "'", '"', "`")):
        name = quoted(text.lstrip("."), 60)[1:-1] if text.startswith(".") else "password"
        raise invalid(
            f"Write a field as {{{{ {name} }}}}, with no dot or quotes, and text as "
            '{{ "text" }}. A label that starts with a dot needs a full op:// reference.'
        )
    return references.parse(text, own, names)


def _value(
    part: Placeholder, resolve: Callable[[Reference], bytes], variables: Mapping[str, bytes]
) -> tuple[bytes, str]:
    """Return a placeholder's value before its filters, and what a message calls it."""
    if isinstance(part.source, bytes):
        return part.source, "a quoted text"
    if isinstance(part.source, Var):
        return variables[part.source.name], f"the value of ${part.source.name}"
    return resolve(part.source), f"the value of {quoted(part.source.label)}"


def _filtered(value: bytes, part: Placeholder, what: str, budget: Budget, place: str) -> bytes:
    for index, one in enumerate(part.filters):
        waits = one.name != "default" and any(to.name == "default" for to in part.filters[index:])
        if waits and not value:
            continue  # Or a missing password would become the hash of an empty one.
        budget.spend(value)
        try:
            value = one.apply(value, place)
        except ValueError:
            message = f"The filter {one.name} needs {NEEDS[one.name]}, which {what} is not."
            raise Problem(Reason.INVALID_VALUE, message) from None
        secret_rules.check_data_size(len(value))
    return value
