"""What the commands report. A diagnostic may name objects, paths and keys, and never a value."""

import bisect
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from operator import itemgetter

import click

from ophooks.base.problems import printable


class Level(StrEnum):
    """From the most pressing to the least."""

    ERROR = auto()
    WARNING = auto()  # kubectl takes it, but hardly as it was meant.
    UNCHECKED = auto()  # A check of the cluster lacked a fact.
    NOTE = auto()


_GITHUB_COMMANDS = {Level.ERROR: "error", Level.WARNING: "warning", Level.NOTE: "notice"}
_IN_MESSAGE = str.maketrans({"%": "%25"})  # No line break is left after `printable`.
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({"\r": "%0D", "\n": "%0A", ":": "%3A", ",": "%2C"})


@dataclass(frozen=True)
class Diagnostic:
    """A fault or a note about a line of a file, or about objects in a cluster."""

    line: int | None
    message: str
    level: Level = Level.ERROR
    manifest: str = ""  # KIND/NAME or KIND/NAMESPACE/NAME. `Review.add` fills it in.
    code: str = ""  # Other code branches on this, and never on the message.
    remedy: str = ""
    objects: tuple[str, ...] = ()

    def as_text(self, file: str) -> str:
        """Return one line, whatever characters a name holds."""
        place = f"{file}:{self.line}" if self.line else file
        return printable(f"{place}: {self.level}: {self.message}")


class DiagnosticError(Exception):
    """Stops the work on one document. The message quotes no value."""

    def __init__(self, line: int | None, message: str, code: str = "") -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(line, message, code=code)


class CannotRun(click.ClickException):
    """The fault is in the command's arguments or settings, and not in a manifest."""

    exit_code = 2


@dataclass
class FileReport:
    """The remarks on one file. It keeps none of the file's content."""

    name: str
    remarks: list[Diagnostic] = field(default_factory=list)
    is_stream: bool = False  # Nobody can open it, so a line number alone says little.
    checked: int = 0  # How many manifests were checked.
    # The first line of each document, and the template that Helm made it from, if any.
    helm_sources: list[tuple[int, str]] = field(default_factory=list)

    def helm_source_at(self, line: int | None) -> str:
        index = bisect.bisect(self.helm_sources, line or 0, key=itemgetter(0))
        return self.helm_sources[index - 1][1] if index else ""

    def as_text(self, remark: Diagnostic) -> str:
        helm_source = self.helm_source_at(remark.line)
        origin = ", from ".join(filter(None, [remark.manifest, helm_source]))
        is_needed = origin and (self.is_stream or helm_source)
        return remark.as_text(self.name) + (f" [{printable(origin)}]" if is_needed else "")

    def as_github(self, remark: Diagnostic) -> str:
        """Return a workflow command, which GitHub shows beside the line in a pull request."""
        fields = {"title": f"ophooks: {printable(remark.manifest)}".removesuffix(": ")}
        if not self.is_stream:
            # A name that is not UTF-8 cannot be printed as it is.
            file = self.name.encode(errors="replace").decode()
            fields = {"file": file, "line": str(remark.line or "")} | fields
        stated = (f"{key}={text.translate(_IN_PROPERTY)}" for key, text in fields.items() if text)
        # The job's log shows only the message, so that has the place too.
        message = self.as_text(remark).translate(_IN_MESSAGE)
        return f"::{_GITHUB_COMMANDS[remark.level]} {','.join(stated)}::{message}"

    def as_json(self, remark: Diagnostic) -> dict[str, str | int | None]:
        return {
            "file": self.name,
            "line": remark.line,
            "level": remark.level,
            "message": remark.message,
            "manifest": remark.manifest or None,
            "source": self.helm_source_at(remark.line) or None,
        }


@dataclass
class Reporter:
    """Prints the remarks on all files for a person, a script or GitHub Actions."""

    restore: Callable[[str], str] = str  # Puts Flux's variables back into a text.
    policies: list[FileReport] = field(default_factory=list)
    files: list[FileReport] = field(default_factory=list)

    def count(self, level: Level) -> int:
        return sum(remark.level is level for _, remark in self._remarks())

    def lines(self, form: str) -> Iterator[str]:
        for file, remark in self._remarks():
            yield file.as_github(remark) if form == "github" else file.as_text(remark)

    def summary(self, *, has_paths: bool) -> str:
        manifests = _counted(sum(file.checked for file in self.files), "manifest")
        subjects = [f"{manifests} in {_counted(len(self.files), 'file')}"] if has_paths else []
        if self.policies:
            subjects.append(_counted(len(self.policies), "policy file"))
        levels = (_counted(self.count(level), level) for level in (Level.ERROR, Level.WARNING))
        return f"Checked {' and '.join(subjects)}: {', '.join(levels)}."

    def as_json(self) -> str:
        document = {
            "checked": {
                "manifests": sum(file.checked for file in self.files),
                "files": len(self.files),
                "policies": len(self.policies),
            },
            "errors": self.count(Level.ERROR),
            "warnings": self.count(Level.WARNING),
            "findings": [file.as_json(remark) for file, remark in self._remarks()],
        }
        return json.dumps(document, indent=2)

    def _remarks(self) -> Iterator[tuple[FileReport, Diagnostic]]:
        for file in (*self.policies, *self.files):
            for remark in sorted(dict.fromkeys(file.remarks), key=lambda remark: remark.line or 0):
                message, manifest = self.restore(remark.message), self.restore(remark.manifest)
                yield file, replace(remark, message=message, manifest=manifest)


def _counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
