"""What a YAML document has beside its values: comments, anchors and block scalars, by line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

import yaml

from ophooks.commands.inputs.documents import Document

_NO_CONTENT = re.compile(r"[ \t]*+(?:#.*)?|\.\.\.(?:[ \t].*)?")
# libyaml counts these as line breaks, and editors do not.
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")
_GO_COMMENT = re.compile(r"\{\{(?:-\s)?/\*(.*?)(?:\*/|\Z)", re.DOTALL)


@dataclass
class Layout:
    first: int = 0  # The lines of the file that hold the object, without the comments around it.
    last: int = 0
    lines: dict[int, str] = field(default_factory=dict)
    above: dict[int, list[str]] = field(default_factory=dict)
    beside: dict[int, str] = field(default_factory=dict)
    anchors: dict[int, str] = field(default_factory=dict)
    aliases: dict[int, str] = field(default_factory=dict)
    blocks: set[int] = field(default_factory=set)

    def comments_except(self, placed: set[int]) -> Iterator[str]:
        """Yield the comments on all other lines. One at the end of a line comes with that line."""
        for number in sorted({*self.above, *self.beside} - placed):
            yield from self.above.get(number, [])
            if number in self.beside:
                yield f"# {self.lines[number].strip()}"


def of(document: Document) -> Layout:
    layout = Layout(lines=dict(enumerate(document.text.split("\n"), document.first_line)))
    in_scalars: set[int] = set()
    token_ends: dict[int, int] = {}  # The column from which a "#" starts a comment.
    for token in yaml.scan(_OTHER_BREAKS.sub("x", document.text), yaml.CBaseLoader):
        if not isinstance(token, yaml.AliasToken | yaml.AnchorToken | yaml.ScalarToken):
            continue
        start, end = (document.first_line + one.line for one in (token.start_mark, token.end_mark))
        token_ends[end] = token.end_mark.column
        if not isinstance(token, yaml.ScalarToken):
            names = layout.aliases if isinstance(token, yaml.AliasToken) else layout.anchors
            names[start] = token.value
            continue
        in_scalars.update(range(start + 1, end + bool(token.end_mark.column)))
        token_ends |= {number: len(layout.lines[number]) for number in range(start, end)}
        if token.style in ("|", ">"):
            layout.blocks.add(start)
            token_ends[start] = token.start_mark.column
        for text in _GO_COMMENT.findall(token.value):
            comments = (f"# {one.strip()}" for one in text.splitlines() if one.strip())
            layout.above.setdefault(start, []).extend(comments)

    waiting: list[str] = []
    for number, line in layout.lines.items():
        if not _NO_CONTENT.fullmatch(line) or (number in in_scalars and line.strip()):
            if layout.first and waiting:
                layout.above[number] = waiting + layout.above.get(number, [])
            if (column := line.find("#", token_ends.get(number, 0))) >= 0:
                layout.beside[number] = line[column:]
            layout.first, layout.last, waiting = layout.first or number, number, []
        elif line.strip().startswith("#"):
            waiting.append(line.strip())
    return layout
