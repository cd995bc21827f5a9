"""What the commands report. A diagnostic may name objects, paths and keys, and never a value."""

from dataclasses import dataclass
from enum import StrEnum, auto

import click

from ophooks.base.problems import printable


class Level(StrEnum):
    """From the most pressing to the least."""

    ERROR = auto()
    WARNING = auto()  # kubectl takes it, but hardly as it was meant.
    UNCHECKED = auto()  # A check of the cluster lacked a fact.
    NOTE = auto()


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
