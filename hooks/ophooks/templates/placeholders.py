"""Parse text with {{ placeholders }}. A value that is later put in is never parsed itself.

A message may quote a reference. It never quotes the text around one, which may itself be secret.
"""

import re
from dataclasses import dataclass, field, replace

from ophooks.base.problems import invalid, quoted
from ophooks.templates import references
from ophooks.templates.filters import QUOTED_TEXT, Filter, unquoted
from ophooks.templates.references import Reference, Scope

MAX_FILTERS = 8
MAX_PLACEHOLDERS = 2000
TOO_MANY = f"A Secret may have {MAX_PLACEHOLDERS} placeholders at most."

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

    @property
    def has_default(self) -> bool:
        return any(step.name == "default" for step in self.filters)


@dataclass(frozen=True)
class Template:
    parts: tuple[Placeholder, ...]  # The text between two placeholders is one too.
    placeholders: int = 1  # How many were written.

    @property
    def references(self) -> list[Reference]:
        return [part.source for part in self.parts if isinstance(part.source, Reference)]

    @property
    def var_names(self) -> list[str]:
        return [part.source.name for part in self.parts if isinstance(part.source, Var)]


def parse(text: str, scope: Scope) -> Template:
    """Parse a template, which may be one bare reference."""
    if _WHOLE_REFERENCE.fullmatch(text.strip()):
        return Template((Placeholder(references.parse(text.strip(), scope)),))
    parts, position = [], 0
    for count in range(MAX_PLACEHOLDERS + 1):
        opening = _OPENING.search(text, position)
        plain = text[position : opening.start() if opening else None]
        if BARE_REFERENCE.search(plain):
            raise invalid(
                "A reference with text or a filter beside it needs braces, since names may have "
                'spaces: {{ op://VAULT/ITEM/FIELD }}. To keep it as text, write {{ "op://" }}.'
            )
        if plain:
            parts.append(Placeholder(plain.encode()))
        if opening is None:
            return Template(tuple(parts), count)
        match = _PLACEHOLDER.match(text, opening.start())
        if match is None or "{{" in (match["name"] or ""):
            raise invalid(f'A "{{{{" has no "}}}}" to close it. {_AS_TEXT}')
        source = unquoted(match["text"]) if match["text"] else _source(match["name"].strip(), scope)
        written = _FILTER.findall(match["filters"] or "")
        if len(written) > MAX_FILTERS:
            raise invalid(f"A placeholder may have {MAX_FILTERS} filters at most.")
        if written and references.is_full((match["text"] or "")[1:]):
            raise invalid("In quotes, a reference is only text. Remove the quotes.")
        part = Placeholder(source, tuple(Filter.parse(step.strip()) for step in written))
        if isinstance(source, Reference) and part.has_default:
            part = replace(part, source=replace(source, is_optional=True))
        parts.append(part)
        position = match.end()
    raise invalid(TOO_MANY)


def _source(text: str, scope: Scope) -> Reference | Var:
    if not text:
        raise invalid(f"A placeholder is empty. Name a field in it. {_AS_TEXT}")
    if match := _VAR.fullmatch(text):
        return Var(match[1])
    if _HELM.search(text) and not references.is_full(text):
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
    return references.parse(text, scope)
