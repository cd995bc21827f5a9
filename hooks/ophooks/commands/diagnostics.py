"""What the commands report. A diagnostic may name objects, paths and keys, and never a value."""

import bisect
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from operator import itemgetter
from pathlib import Path

import click

from ophooks.base.problems import Problem, printable


class Level(StrEnum):
    """From the most pressing to the least."""

    ERROR = auto()
    WARNING = auto()  # kubectl takes it, but hardly as it was meant.
    UNCHECKED = auto()  # A check of the cluster lacked a fact.
    NOTE = auto()


_GITHUB_COMMANDS = {Level.ERROR: "error", Level.WARNING: "warning", Level.NOTE: "notice"}
_COMMAND_START = re.compile(r"^:(?=:)|(?<=##)\[")
_IN_MESSAGE = str.maketrans({"%": "%25"})  # No line break is left after `printable`.
_IN_PROPERTY = _IN_MESSAGE | str.maketrans({"\r": "%0D", "\n": "%0A", ":": "%3A", ",": "%2C"})


def log_line(text: str) -> str:
    """Return the text as one line that GitHub Actions does not take for a command."""
    return _COMMAND_START.sub(lambda start: f"\\x{ord(start[0]):02x}", printable(text).lstrip())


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
        return log_line(f"{place}: {self.level}: {self.message}")


class DiagnosticError(Exception):
    """Stops the work on one document. The message quotes no value."""

    def __init__(self, line: int | None, message: str, code: str = "") -> None:
        super().__init__(message)
        self.diagnostic = Diagnostic(line, message, code=code)


def problem_of(check: Callable[..., object], *arguments: object) -> Problem | None:
    """Return the Problem that a call raises, if any."""
    try:
        check(*arguments)
    except Problem as problem:
        return problem
    return None


class CannotRun(click.ClickException):
    """The fault is in the command's arguments or settings, and not in a manifest."""

    exit_code = 2

    @classmethod
    def about(cls, path: object, rest: str) -> "CannotRun":
        """Return an error that starts with a path, which may hold any character."""
        return cls(log_line(f"{path} {rest}"))


@dataclass
class FileReport:
    """The diagnostics on one file. It keeps none of the file's content."""

    name: str
    diagnostics: list[Diagnostic] = field(default_factory=list)
    folder: Path | None = None
    is_stream: bool = False  # Nobody can open it, so a line number alone says little.
    checked: int = 0  # How many manifests were checked.
    # The first line of each document, and the template that Helm made it from, if any.
    helm_sources: list[tuple[int, str]] = field(default_factory=list)

    def helm_source_at(self, line: int | None) -> str:
        index = bisect.bisect(self.helm_sources, line or 0, key=itemgetter(0))
        return self.helm_sources[index - 1][1] if index else ""

    def as_text(self, diagnostic: Diagnostic) -> str:
        helm_source = self.helm_source_at(diagnostic.line)
        origin = ", from ".join(filter(None, [diagnostic.manifest, helm_source]))
        is_needed = origin and (self.is_stream or helm_source)
        return diagnostic.as_text(self.name) + (f" [{log_line(origin)}]" if is_needed else "")

    def as_github(self, diagnostic: Diagnostic) -> str:
        """Return a workflow command, which GitHub shows beside the line in a pull request."""
        fields = {"title": f"ophooks: {printable(diagnostic.manifest)}".removesuffix(": ")}
        if not self.is_stream:
            # A name that is not UTF-8 cannot be printed as it is.
            file = self.name.encode(errors="replace").decode()
            fields = {"file": file, "line": str(diagnostic.line or "")} | fields
        stated = (f"{key}={text.translate(_IN_PROPERTY)}" for key, text in fields.items() if text)
        # The job's log shows only the message, so that has the place too.
        message = self.as_text(diagnostic).translate(_IN_MESSAGE)
        return f"::{_GITHUB_COMMANDS[diagnostic.level]} {','.join(stated)}::{message}"

    def as_json(self, diagnostic: Diagnostic) -> dict[str, str | int | None]:
        return {
            "file": self.name,
            "line": diagnostic.line,
            "level": diagnostic.level,
            "message": diagnostic.message,
            "manifest": diagnostic.manifest or None,
            "source": self.helm_source_at(diagnostic.line) or None,
        }


@dataclass
class Reporter:
    """Prints the diagnostics on all files for a person, a script or GitHub Actions."""

    restore: Callable[[str], str] = str  # Puts Flux's variables back into a text.
    policies: list[FileReport] = field(default_factory=list)
    files: list[FileReport] = field(default_factory=list)

    def count(self, level: Level) -> int:
        reports = (*self.policies, *self.files)
        return sum(entry.level is level for file in reports for entry in set(file.diagnostics))

    def lines(self, form: str) -> Iterator[str]:
        for file, diagnostic in self._diagnostics():
            yield file.as_github(diagnostic) if form == "github" else file.as_text(diagnostic)

    def summary(self, *, has_paths: bool) -> str:
        manifests = counted(sum(file.checked for file in self.files), "manifest")
        subjects = [f"{manifests} in {counted(len(self.files), 'file')}"] if has_paths else []
        if self.policies:
            subjects.append(counted(len(self.policies), "policy file"))
        levels = (counted(self.count(level), level) for level in (Level.ERROR, Level.WARNING))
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
            "findings": [file.as_json(diagnostic) for file, diagnostic in self._diagnostics()],
        }
        return json.dumps(document, indent=2).replace("##[", "##\\u005b")

    def _diagnostics(self) -> Iterator[tuple[FileReport, Diagnostic]]:
        for file in (*self.policies, *self.files):
            for entry in sorted(dict.fromkeys(file.diagnostics), key=lambda entry: entry.line or 0):
                message, manifest = self.restore(entry.message), self.restore(entry.manifest)
                yield file, replace(entry, message=message, manifest=manifest)


def counted(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
