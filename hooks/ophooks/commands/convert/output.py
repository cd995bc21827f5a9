"""Put manifests in the place of an object, and keep every other byte of its file."""

import contextlib
import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import yaml

from ophooks.base.formats import Json
from ophooks.commands.convert.eso_objects import EsoObject
from ophooks.commands.diagnostics import CannotRun, DiagnosticError
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.documents import Document
from ophooks.commands.inputs.variables import Variables
from ophooks.commands.inputs.yaml_writer import Layout, as_yaml

_NO_CONTENT = re.compile(r"[ \t]*+(?:#.*)?|\.\.\.(?:[ \t].*)?")
# libyaml counts these as line breaks, and editors do not.
_OTHER_BREAKS = re.compile("[\x85\u2028\u2029]")
_GO_COMMENT = re.compile(r"\{\{(?:-\s)?/\*(.*?)(?:\*/|\Z)", re.DOTALL)
# An editor would check our manifest against ESO's schema.
_SCHEMA_COMMENT = re.compile(
    r"\s*#\s*yaml-language-server:.*(?:external|push)secret", re.IGNORECASE
)
_ENDING_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")  # Windows lacks some.
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")


@dataclass(frozen=True)
class Edit:
    """The text that replaces the lines from `first` to `last` of a file."""

    first: int
    last: int
    text: str


def replacement(
    old: EsoObject, manifests: list[Json], variables: Variables, *, in_place: bool
) -> tuple[str, list[Edit]]:
    """Return the manifests as text to print, and as edits that put them in the object's place."""
    is_json = documents.is_json(old.document.text)
    if in_place and not (old.is_alone and (len(manifests) == 1 or not is_json)):
        raise DiagnosticError(None, "It cannot be replaced in a List or in JSON. Omit --in-place.")
    layout = _read_layout(old.document) if old.is_alone and not is_json else Layout()
    body = "---\n".join(as_yaml(manifest, variables.restore, layout) for manifest in manifests)
    expected = variables.restore_all(manifests)
    written = None
    with contextlib.suppress(DiagnosticError):
        written = [node.value for node in documents.roots(body.encode())]
    if written != expected:
        raise DiagnosticError(None, "It has text that convert cannot write as YAML.")

    lines = old.document.lines
    if is_json:
        filled = [number for number, line in lines.items() if line.strip()]
        text = json.dumps(expected[0], indent=2, ensure_ascii=False)
        return body, [Edit(filled[0], filled[-1], f"{text}\n")]
    if not old.is_alone:
        return body, []
    # An indented comment would become part of a block scalar that now comes last.
    after = {n: line for n, line in lines.items() if n > layout.last}
    last = max((n for n, line in after.items() if line[:1].isspace()), default=layout.last)
    body += "".join(f"{line.strip()}\n" for n, line in after.items() if n <= last)
    if in_place and "\ufffd" in body:
        raise DiagnosticError(None, "It has a comment that is not UTF-8. Save the file as UTF-8.")

    above = {n: line for n, line in lines.items() if n < layout.first and line.strip()}
    head = "".join(f"{line}\n" for line in above.values() if not _SCHEMA_COMMENT.match(line))
    # The schema comment may also stand before the "---", in a document of only comments.
    if old.before and not re.search(r"^[ \t]*+[^#\s]", old.before.text, re.MULTILINE):
        above |= old.before.lines
    removals = [Edit(n, n, "") for n, line in above.items() if _SCHEMA_COMMENT.match(line)]
    return head + body, [Edit(layout.first, last, body), *removals]


def _read_layout(document: Document) -> Layout:
    layout = Layout(lines=document.lines)
    in_scalars: set[int] = set()
    token_ends: dict[int, int] = {}  # The column from which a "#" starts a comment.
    for token in yaml.scan(_OTHER_BREAKS.sub("x", document.text), yaml.CBaseLoader):
        if not isinstance(token, yaml.AliasToken | yaml.AnchorToken | yaml.ScalarToken):
            continue
        start, end = (document.first_line + at.line for at in (token.start_mark, token.end_mark))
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
            comments = (f"# {row.strip()}" for row in text.splitlines() if row.strip())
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


def _edited(content: bytes, edits: list[Edit]) -> bytes:
    """Return the content with the edits, each with the line ending of the line that it replaces."""
    text, encoding, errors = documents.decode_exactly(content)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = _LINE.findall(text.removeprefix(mark))
    for edit in edits:
        old = lines[edit.first - 1]
        ending = old[len(old.rstrip("\r\n")) :] or "\n"
        blanks = [""] * (edit.last - edit.first)
        lines[edit.first - 1 : edit.last] = [edit.text.replace("\n", ending), *blanks]
    return (mark + "".join(lines)).encode(encoding, errors)


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    """Let the block finish before a signal ends the process."""
    received: list[int] = []
    numbers = [number for number in signal.Signals if number.name in _ENDING_SIGNALS]
    handlers = [signal.signal(number, lambda got, _: received.append(got)) for number in numbers]
    try:
        yield
    finally:
        for number, handler in zip(numbers, handlers, strict=True):
            signal.signal(number, handler)
        if received:
            signal.raise_signal(received[0])


@_signals_deferred()
def edit_file(path: Path, before: bytes, edits: list[Edit]) -> None:
    """Replace a file in one step, with the same mode and owner. A link stays a link."""
    real, temporary = Path(os.path.realpath(path)), None
    try:
        with tempfile.NamedTemporaryFile(dir=real.parent, prefix=".ophooks-", delete=False) as file:
            temporary = Path(file.name)
            file.write(_edited(before, edits))
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(AttributeError, OSError):  # It needs root, and Unix.
            os.chown(temporary, real.stat().st_uid, real.stat().st_gid)
        shutil.copymode(real, temporary)
        if real.read_bytes() != before:
            raise CannotRun.about(path, "has changed since it was read. Run the command again.")
        temporary.replace(real)
    except OSError as error:
        raise CannotRun.about(path, f"cannot be written: {error.strerror}.") from None
    finally:
        if temporary:
            temporary.unlink(missing_ok=True)


def write_policy(path: Path, policy: str) -> None:
    if not policy:
        raise CannotRun("No store of the input gives a rule, so there is no policy to write.")
    try:
        if not (path.exists() and path.read_bytes() == policy.encode()):
            with path.open("xb") as file:
                file.write(policy.encode())
    except OSError as error:
        raise CannotRun.about(path, f"cannot be written: {error.strerror}.") from None
