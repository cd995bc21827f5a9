"""Parse text with {{ placeholders }}. A value that is later put in is never parsed itself.

A message may quote a reference. It never quotes the text around one, which may itself be secret.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from ophooks.base.problems import Problem, invalid, quoted
from ophooks.onepassword.items import ItemPath
from ophooks.templates import references
from ophooks.templates.filters import QUOTED_TEXT, Filter, unquoted
from ophooks.templates.references import Reference, ShortNames

MAX_FILTERS = 8
MAX_PLACEHOLDERS = 2000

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
        return any(step.name == "default" for step in self.filters)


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
        return sum(step.name == "bcrypt" for part in self.parts for step in part.filters)


def parse(text: str, own: ItemPath | None, names: ShortNames | None) -> Template:
    """Parse a template, which may be one bare reference. `own` is spec.itemPath."""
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
        match = _PLACEHOLDER.match(text, opening.start())
        if match is None or "{{" in (match["name"] or ""):
            raise invalid(f'A "{{{{" has no "}}}}" to close it. {_AS_TEXT}')
        source = unquoted(match["text"]) if match["text"] else _source(match["name"], own, names)
        written = _FILTER.findall(match["filters"] or "")
        if len(written) > MAX_FILTERS:
            raise invalid(f"A placeholder may have {MAX_FILTERS} filters at most.")
        if written and references.is_full((match["text"] or "")[1:]):
            raise invalid("In quotes, a reference is only text. Remove the quotes.")
        part = Placeholder(source, tuple(Filter.parse(step.strip()) for step in written))
        if isinstance(source, Reference) and part.has_default:
            part = replace(part, source=replace(source, is_optional=True))
        yield part
        position = match.end()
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
    if match := _VAR.fullmatch(text):
        return Var(match[1])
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
