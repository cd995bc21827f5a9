"""Why a Secret is not what was asked for.

A message reaches statuses, Events and logs. It may name paths, titles, labels and keys. It never
holds a value, or the text of another program's error.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, StrEnum, auto


class Remedy(Enum):
    """What ends a problem. That decides the conditions, and how soon we look again."""

    TIME = auto()  # An outage: it may pass with nobody's help.
    OUTSIDE_CHANGE = auto()  # Somebody must act, in a place that we can only poll.
    WATCHED_CHANGE = auto()  # Somebody must act, and we will be told.
    NEW_SPEC = auto()  # The manifest cannot work as written.


class Reason(StrEnum):
    """Users match on these words, so they never change."""

    remedy: Remedy

    def __new__(cls, word: str, remedy: Remedy) -> "Reason":
        reason = str.__new__(cls, word)
        reason._value_ = word
        reason.remedy = remedy
        return reason

    UNREACHABLE = "Unreachable", Remedy.TIME
    UNAUTHORIZED = "Unauthorized", Remedy.TIME
    FORBIDDEN = "Forbidden", Remedy.TIME
    RATE_LIMITED = "RateLimited", Remedy.TIME
    BAD_REPLY = "BadReply", Remedy.TIME
    FILE_UNAVAILABLE = "FileUnavailable", Remedy.TIME
    SOURCE_BEHIND = "SourceBehind", Remedy.TIME
    INTERNAL_ERROR = "InternalError", Remedy.TIME
    VAULT_NOT_FOUND = "VaultNotFound", Remedy.OUTSIDE_CHANGE
    ITEM_NOT_FOUND = "ItemNotFound", Remedy.OUTSIDE_CHANGE
    MISSING_KEY = "MissingKey", Remedy.OUTSIDE_CHANGE
    INVALID_VALUE = "InvalidValue", Remedy.OUTSIDE_CHANGE
    TOO_LARGE = "TooLarge", Remedy.OUTSIDE_CHANGE
    CONFLICT = "SecretConflict", Remedy.OUTSIDE_CHANGE
    IMMUTABLE = "SecretImmutable", Remedy.WATCHED_CHANGE
    TERMINATING = "SecretTerminating", Remedy.WATCHED_CHANGE
    IGNORED = "UpdatesIgnored", Remedy.WATCHED_CHANGE
    INVALID_SPEC = "InvalidSpec", Remedy.NEW_SPEC
    TYPE_REFUSED = "TypeRefused", Remedy.NEW_SPEC
    TYPE_CHANGED = "TypeChanged", Remedy.NEW_SPEC


NO_SUCH_ITEM = (Reason.VAULT_NOT_FOUND, Reason.ITEM_NOT_FOUND)


class Problem(Exception):
    """Raised where it is found, and then carried as data to the status."""

    def __init__(self, reason: Reason, message: str) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message


class AskAgain(Exception):
    """There is no safe answer right now. Metacontroller is told to leave everything as it is."""

    def __init__(self, why: str, seconds: int = 1) -> None:
        super().__init__(why)
        self.seconds = seconds


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a Secret that is otherwise fine."""

    topic: str
    reason: str
    message: str


def internal(error: Exception) -> Problem:
    """Describe a bug by its type alone, since its text could hold a value."""
    return Problem(
        Reason.INTERNAL_ERROR,
        f"ophooks met a bug ({type(error).__name__}) and changed no data. "
        "Please report it, with the stack from the service's log.",
    )


def quoted(text: str, limit: int = 120) -> str:
    """Quote a user's text for a message, cut short so that a status stays small."""
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}..."'


def listed(texts: Iterable[str], limit: int = 10) -> str:
    """Quote the first few texts, and count the rest."""
    texts = list(texts)
    shown = ", ".join(quoted(text) for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit} more"
