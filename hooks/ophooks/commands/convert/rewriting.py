"""Replace some lines of a file, and keep every other byte."""

import codecs
import contextlib
import json
import os
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from ophooks.commands.diagnostics import CannotRun

_LINE = re.compile(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]++")
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
    codecs.BOM_UTF8: "utf-8",
}


@dataclass(frozen=True)
class Edit:
    first: int
    last: int
    text: str


def _edited(content: bytes, edits: list[Edit]) -> bytes:
    """Return the content with the edits, each with the line ending of the line that it replaces."""
    mark = next((one for one in _MARKS if content.startswith(one)), b"")
    encoding = _MARKS.get(mark) or json.detect_encoding(content)
    errors = "surrogateescape" if encoding == "utf-8" else "surrogatepass"
    lines = _LINE.findall(content.removeprefix(mark).decode(encoding, errors))
    for edit in edits:
        old = lines[edit.first - 1]
        ending = old[len(old.rstrip("\r\n")) :] or "\n"
        blanks = [""] * (edit.last - edit.first)
        lines[edit.first - 1 : edit.last] = [edit.text.replace("\n", ending), *blanks]
    return mark + "".join(lines).encode(encoding, errors)


def write(path: Path, before: bytes, edits: list[Edit]) -> None:
    """Replace a file in one step, with the same mode and owner. A link stays a link."""
    real, temporary = Path(os.path.realpath(path)), None
    try:
        with tempfile.NamedTemporaryFile(dir=real.parent, prefix=".ophooks-", delete=False) as file:
            temporary = Path(file.name)
            file.write(_edited(before, edits))
            file.flush()
            os.fsync(file.fileno())
        with contextlib.suppress(AttributeError, OSError):  # Only root can, and not on Windows.
            os.chown(temporary, real.stat().st_uid, real.stat().st_gid)
        shutil.copymode(real, temporary)
        if real.read_bytes() != before:
            raise CannotRun(f"{path} has changed since it was read. Run the command again.")
        temporary.replace(real)
    except OSError as error:
        raise CannotRun(f"{path} cannot be written: {error.strerror}.") from None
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
        raise CannotRun(f"{path} cannot be written: {error.strerror}.") from None
