"""What the commands have to say about a place in a file."""

from dataclasses import dataclass
from enum import StrEnum, auto

import click

from ophooks.base.problems import printable


class Level(StrEnum):
    ERROR = auto()
    WARNING = auto()  # kubectl takes it, but hardly as it was meant.
    NOTE = auto()  # Something was not checked.


@dataclass(frozen=True)
class Remark:
    line: int | None
    message: str
    level: Level = Level.ERROR
    manifest: str = ""  # KIND/NAME or KIND/NAMESPACE/NAME. `Review.add` fills it in.

    def about(self, file: str) -> str:
        """Return one line, whatever characters a name holds."""
        place = f"{file}:{self.line}" if self.line else file
        return printable(f"{place}: {self.level}: {self.message}")


class Unreadable(Exception):
    """A document gives no value. The message quotes nothing of it."""

    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.remark = Remark(line, message)


class CannotRun(click.ClickException):
    """The fault is in the command's arguments or settings, and not in a manifest."""

    exit_code = 2
