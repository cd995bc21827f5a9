"""Why a Secret is not what was asked for.

A message reaches statuses, Events and logs. It may name paths, titles, labels and keys. It never
holds a value, or the text of another program's error.
"""

import contextlib
import difflib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from typing import NamedTuple

Where = tuple[str | int, ...]  # The keys and indexes that lead to a place in a manifest.

_MAX_FINDINGS = 100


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
    POLICY_UNREADABLE = "PolicyUnreadable", Remedy.TIME
    NEWER_FORMAT = "NewerFormat", Remedy.TIME
    WRITE_PENDING = "WritePending", Remedy.TIME
    WRITE_REFUSED = "WriteRefused", Remedy.TIME
    READ_ONLY = "ReadOnlyToken", Remedy.TIME
    WRITES_DISABLED = "WritesDisabled", Remedy.OUTSIDE_CHANGE
    WRITE_CONFLICT = "WriteConflict", Remedy.OUTSIDE_CHANGE
    ITEM_NOT_WRITABLE = "ItemNotWritable", Remedy.OUTSIDE_CHANGE
    PUSH_NOT_ALLOWED = "PushNotAllowed", Remedy.OUTSIDE_CHANGE
    POLICY_DENIED = "PolicyDenied", Remedy.OUTSIDE_CHANGE
    DEFAULT_VAULT_CHANGED = "DefaultVaultChanged", Remedy.OUTSIDE_CHANGE
    NOT_CONFIGURED = "NotConfigured", Remedy.OUTSIDE_CHANGE
    VAULT_NOT_FOUND = "VaultNotFound", Remedy.OUTSIDE_CHANGE
    ITEM_NOT_FOUND = "ItemNotFound", Remedy.OUTSIDE_CHANGE
    FIELD_NOT_FOUND = "FieldNotFound", Remedy.OUTSIDE_CHANGE
    TITLE_AMBIGUOUS = "TitleAmbiguous", Remedy.OUTSIDE_CHANGE
    FIELD_AMBIGUOUS = "FieldAmbiguous", Remedy.OUTSIDE_CHANGE
    MISSING_KEY = "MissingKey", Remedy.OUTSIDE_CHANGE
    INVALID_VALUE = "InvalidValue", Remedy.OUTSIDE_CHANGE
    TOO_LARGE = "TooLarge", Remedy.OUTSIDE_CHANGE
    CONFLICT = "SecretConflict", Remedy.OUTSIDE_CHANGE
    SECRET_REFUSED = "SecretRefused", Remedy.OUTSIDE_CHANGE
    SECRET_NOT_FOUND = "SecretNotFound", Remedy.OUTSIDE_CHANGE
    ITEM_CONFLICT = "ItemConflict", Remedy.OUTSIDE_CHANGE
    NOT_SERVED = "NotServed", Remedy.OUTSIDE_CHANGE
    WRITE_REVERTED = "WriteReverted", Remedy.OUTSIDE_CHANGE
    ITEM_EMPTY = "ItemEmpty", Remedy.OUTSIDE_CHANGE
    IMMUTABLE = "SecretImmutable", Remedy.WATCHED_CHANGE
    TERMINATING = "SecretTerminating", Remedy.WATCHED_CHANGE
    CONNECT_CUT_OFF = "ConnectCutOff", Remedy.WATCHED_CHANGE
    IGNORED = "UpdatesIgnored", Remedy.WATCHED_CHANGE
    RESTART_WAITING = "RestartWaiting", Remedy.WATCHED_CHANGE
    PODS_NOT_REPLACED = "PodsNotReplaced", Remedy.WATCHED_CHANGE
    RESTART_FAILED = "RestartFailed", Remedy.OUTSIDE_CHANGE
    ANNOTATION_IGNORED = "AnnotationIgnored", Remedy.NEW_SPEC
    INVALID_SPEC = "InvalidSpec", Remedy.NEW_SPEC
    TYPE_REFUSED = "TypeRefused", Remedy.NEW_SPEC
    TYPE_CHANGED = "TypeChanged", Remedy.NEW_SPEC


NO_SUCH_ITEM = (Reason.VAULT_NOT_FOUND, Reason.ITEM_NOT_FOUND)


class Problem(Exception):
    """Raised where it is found, and then carried as data to the status."""

    def __init__(self, reason: Reason, message: str, where: Where = ()) -> None:
        super().__init__(reason, message)
        self.reason = reason
        self.message = message
        self.where = where
        self.others: tuple[Problem, ...] = ()  # Further faults of the same manifest.


def invalid(message: str, *where: str | int) -> Problem:
    return Problem(Reason.INVALID_SPEC, message, where)


@contextlib.contextmanager
def located(*where: str | int) -> Iterator[None]:
    """Say where in a manifest a problem lies, whose message names the place already."""
    try:
        yield
    except Problem as problem:
        problem.where = (*where, *problem.where)
        raise


class Findings:
    """Gathers the faults of a manifest, so that its author learns of them all at once."""

    def __init__(self) -> None:
        self._problems: list[Problem] = []

    @contextlib.contextmanager
    def at(self, *where: str | int) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            self.add(problem.message, *where, *problem.where, reason=problem.reason)

    def add(self, message: str, *where: str | int, reason: Reason = Reason.INVALID_SPEC) -> None:
        place = "".join(f"[{key}]" if isinstance(key, int) else f".{key[:80]}" for key in where)
        message = f"Invalid {place[1:]}: {message}" if where else message
        self._problems.append(Problem(reason, message, where))
        if len(self._problems) >= _MAX_FINDINGS:
            self.raise_any()

    def raise_any(self) -> None:
        if self._problems:
            first, *others = self._problems
            first.others = tuple(others)
            raise first from None


class AskAgain(Exception):
    """There is no safe answer right now. Metacontroller is told to leave everything as it is."""

    def __init__(self, why: str, seconds: int = 1) -> None:
        super().__init__(why)
        self.seconds = seconds


class Outdated(AskAgain):
    """An object has changed since it was read. This recurs while Metacontroller's cache lags."""


@dataclass(frozen=True)
class Note:
    """Something that the user should know about a Secret that is otherwise fine."""

    topic: str
    reason: str
    message: str


class Event(NamedTuple):
    type: str
    reason: str
    message: str
    occasion: str = ""  # An Event is sent once for each.


def internal(error: Exception) -> Problem:
    """Describe a bug by its type alone, since its text could hold a value."""
    what = f"ophooks met a bug ({type(error).__name__}) and changed no Secret's data."
    return Problem(Reason.INTERNAL_ERROR, f"{what} Please report it, with the stack from its log.")


def quoted(text: str, limit: int = 120) -> str:
    """Quote a user's text for a message, cut short so that a status stays small."""
    return f'"{text}"' if len(text) <= limit else f'"{text[:limit]}..."'


def listed(texts: Iterable[str], limit: int = 10) -> str:
    """Quote the first few texts, and count the rest."""
    texts = list(texts)
    shown = ", ".join(quoted(text) for text in texts[:limit])
    return shown if len(texts) <= limit else f"{shown} and {len(texts) - limit} more"


def printable(text: str) -> str:
    """Escape control characters, so that a title cannot forge a line or steer the terminal."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def did_you_mean(text: str, choices: Iterable[str]) -> str:
    """Return a space and a sentence that names the nearest choice, if any is near."""
    by_folded = {choice.casefold(): choice for choice in sorted(choices)}
    near = difflib.get_close_matches(text[:120].casefold(), by_folded, n=1)
    return f" Did you mean {quoted(by_folded[near[0]])}?" if near else ""
