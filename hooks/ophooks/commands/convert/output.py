"""Put manifests in the place of an object, and keep every other byte of its file."""

import contextlib
import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from ophooks.base.formats import Json
from ophooks.commands.convert.eso_objects import Manifest
from ophooks.commands.diagnostics import CannotRun, DiagnosticError
from ophooks.commands.inputs import documents
from ophooks.commands.inputs.yaml_writer import NO_LAYOUT, Layout, as_yaml

# An editor would check our manifest against ESO's schema.
_SCHEMA_COMMENT = re.compile(r"(?i)\s*#\s*yaml-language-server:.*(?:external|push)secret")
_ENDING_SIGNALS = ("SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM")  # Windows lacks some.
_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")

Edits = dict[int, str]  # The text that replaces each of these lines of a file.


def replacement(old: Manifest, manifests: list[Json], *, in_place: bool) -> tuple[str, Edits]:
    """Return the manifests as text to print, and as edits that put them in the object's place."""
    document, before, is_alone = old.document, old.before, old.is_alone
    is_json = documents.is_json(document.text)
    if in_place and not (is_alone and (len(manifests) == 1 or not is_json)):
        raise old.refused("It cannot be replaced in a List or in JSON. Omit --in-place.")
    layout = Layout(document) if is_alone and not is_json else NO_LAYOUT
    expected, written = old.variables.restore_all(manifests), None
    body = "---\n".join(as_yaml(manifest, layout) for manifest in expected)
    with contextlib.suppress(DiagnosticError):
        written = [node.value for node in documents.roots(body.encode())]
    if written != expected:
        raise old.refused("It has text that convert cannot write as YAML.")

    lines = document.lines
    if is_json:
        filled = [number for number, line in lines.items() if line.strip()]
        text = json.dumps(expected[0], indent=2, ensure_ascii=False)
        return body, dict.fromkeys(range(filled[0], filled[-1] + 1), "") | {filled[0]: f"{text}\n"}
    if not is_alone:
        return body, {}
    # An indented comment would become part of a block scalar that now comes last.
    after = {n: line for n, line in lines.items() if n > layout.last}
    last = max((n for n, line in after.items() if line[:1].isspace()), default=layout.last)
    body += "".join(f"{line.strip()}\n" for n, line in after.items() if n <= last)
    if in_place and "\ufffd" in body:
        raise old.refused("It has a comment that is not UTF-8. Save the file as UTF-8.")

    above = {n: line for n, line in lines.items() if n < layout.first and line.strip()}
    head = "".join(f"{line}\n" for line in above.values() if not _SCHEMA_COMMENT.match(line))
    # The schema comment may also stand before the "---", in a document of only comments.
    if before and not re.search(r"^[ \t]*+[^#\s]", before.text, re.MULTILINE):
        above |= before.lines
    schema_lines = (n for n, line in above.items() if _SCHEMA_COMMENT.match(line))
    removed = (*schema_lines, *range(layout.first, last + 1))
    return head + body, dict.fromkeys(removed, "") | {layout.first: body}


@lru_cache(maxsize=1)  # Each of a file's manifests asks.
def is_editable(content: bytes) -> bool:
    """Whether a file can be decoded, and encoded again to the same bytes."""
    try:
        return _edited(content, {}) == content
    except UnicodeDecodeError:
        return False


def _edited(content: bytes, edits: Edits) -> bytes:
    """Return the content with the edits, each with the line ending of the line that it replaces."""
    encoding = json.detect_encoding(content).removesuffix("-sig")
    if encoding in ("utf-16", "utf-32"):  # Keep the byte order, and its mark as a character.
        encoding += "-le" if content.startswith(b"\xff") else "-be"
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    text = content.decode(encoding, errors)
    mark = "\ufeff" if text.startswith("\ufeff") else ""
    lines = _LINE.findall(text.removeprefix(mark))
    for number, new in edits.items():
        old = lines[number - 1]
        lines[number - 1] = new.replace("\n", old[len(old.rstrip("\r\n")) :] or "\n")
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
def edit_file(path: Path, before: bytes, edits: Edits) -> None:
    """Replace a file in one step, with the same mode and owner. A link stays a link."""
    real = Path(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(dir=real.parent, prefix=".ophooks-") as folder:
            with (temporary := Path(folder, "new")).open("wb") as file:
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


def write_policy(path: Path, policy: str) -> None:
    if not policy:
        raise CannotRun("No store of the input gives a rule, so there is no policy to write.")
    try:
        if not (path.exists() and path.read_bytes() == policy.encode()):
            with path.open("xb") as file:
                file.write(policy.encode())
    except OSError as error:
        raise CannotRun.about(path, f"cannot be written: {error.strerror}.") from None
