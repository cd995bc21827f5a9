"""What we store in annotations: JSON with a format version, and seals of a Secret's data.

An annotation gets the current version only when its content changes anyway. So an upgrade writes
nothing, and an old and a new replica do not undo each other's writes.
"""

import contextlib
import hashlib
import hmac
import json
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime, timedelta
from enum import Enum, auto
from typing import Annotated, Any, TypeVar

import msgspec

from ophooks.base.problems import Problem, Reason

T = TypeVar("T")

VERSION = 2  # Version 1 has no field that says so.

Moment = Annotated[datetime, msgspec.Meta(tz=True)]
Json = dict[str, Any]

LONG_AGO = datetime.fromtimestamp(0, UTC)
# Replicas whose clocks differ by less do not correct each other's times.
_CLOCK_SKEW = timedelta(seconds=30)


def is_future(moment: datetime, now: datetime) -> bool:
    """Whether a stored time must be from a clock that ran ahead."""
    return moment > now + _CLOCK_SKEW


def not_future(moment: datetime, now: datetime) -> datetime:
    """Return a stored time, or now if it is in the future. Store that, or it moves on with now."""
    return now if is_future(moment, now) else moment


def digest(text: str, length: int = 16) -> str:
    """Return a hash for a name or a label. It has no key, so it must not be of a secret value."""
    return hashlib.sha256(text.encode()).hexdigest()[:length]


def present(entries: Json) -> Json:
    """Return the entries that are not null. The API server drops the others."""
    return {name: value for name, value in entries.items() if value is not None}


def load(text: str) -> Json:
    """Return the fields of an annotation, or none if it is not a JSON object."""
    with contextlib.suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def valid_fields(fields: Json, shape: type[T]) -> T:
    """Return a struct whose fields all have defaults. One of the wrong type counts as absent."""
    with contextlib.suppress(msgspec.ValidationError):
        return msgspec.convert(fields, shape)
    valid = {}
    for name, value in fields.items():
        with contextlib.suppress(msgspec.ValidationError):
            msgspec.convert({name: value}, shape)
            valid[name] = value
    return msgspec.convert(valid, shape)


def dump(stored: Json, changes: Json) -> str:
    """Return the stored fields with these changes, in which None removes. Unknown fields stay."""
    kept = {name: value for name, value in stored.items() if name not in changes}
    fields = kept | present(changes)
    if fields != stored:
        fields["version"] = VERSION
    return json.dumps(fields, ensure_ascii=False, separators=(",", ":"), sort_keys=True)


def too_new(fields: Json, annotation: str, subject: str) -> Problem | None:
    """Return the problem to report if the fields are of a format that this release cannot read."""
    if fields.get("version", 1) in range(1, VERSION + 1):
        return None
    why = f"A newer ophooks wrote the annotation {annotation}, so {subject} is left alone."
    advice = "Upgrade ophooks, or remove the annotation to have it written again."
    return Problem(Reason.NEWER_FORMAT, f"{why} {advice}")


class Verdict(Enum):
    SAME = auto()
    CHANGED = auto()
    UNKNOWN = auto()  # Not made with any token that we know.


class Keyring:
    """Makes seals, which are keyed digests. A plain hash would let a reader guess a weak password.

    A seal holds one digest for each hook token, named by the token's fingerprint. Replicas that
    know different tokens during a rotation then accept each other's seals, and rewrite none.
    """

    def __init__(self, tokens: Iterable[str]) -> None:
        keys = (hmac.digest(token.encode(), b"ophooks seal", "sha256") for token in tokens)
        self._keys = {hashlib.sha256(key).hexdigest()[:8]: key for key in keys}

    def seal(self, subject: str, data: Mapping[str, bytes], previous: str = "") -> str:
        """Seal data. `subject` keeps equal values in two places from showing as equal."""
        digests = self._digests(subject, data)
        if digests.items() <= _parse_seal(previous).items():
            return previous
        return ",".join(f"{name}:{text}" for name, text in sorted(digests.items()))

    def check(self, subject: str, data: Mapping[str, bytes], seal: str) -> Verdict:
        sealed, digests = _parse_seal(seal), self._digests(subject, data)
        if sealed.keys().isdisjoint(digests):
            return Verdict.UNKNOWN
        return Verdict.CHANGED if sealed.items().isdisjoint(digests.items()) else Verdict.SAME

    def _digests(self, subject: str, data: Mapping[str, bytes]) -> dict[str, str]:
        message = framed(subject, data)
        return {
            name: hmac.digest(key, message, "sha256").hex()[:32] for name, key in self._keys.items()
        }


def framed(subject: str, data: Mapping[str, bytes]) -> bytes:
    """Return bytes that no other subject and data give."""
    parts = [subject.encode()]
    for name in sorted(data):
        parts += [name.encode(), data[name]]
    return b"".join(len(part).to_bytes(8) + part for part in parts)


def _parse_seal(seal: str) -> dict[str, str]:
    return dict(part.partition(":")[::2] for part in seal.split(","))
