"""Keyed digests of Secret data, safe to keep in an annotation.

A plain hash would let any reader guess a weak password. A seal holds one digest for each hook
token, named by the token's fingerprint. Replicas that know different tokens during a rotation then
accept each other's seals, and none rewrites what another wrote.
"""

import hashlib
import hmac
from collections.abc import Iterable, Mapping
from enum import Enum, auto


class Verdict(Enum):
    SAME = auto()
    CHANGED = auto()
    UNKNOWN = auto()  # Not made with any token that we know.


class Keyring:
    def __init__(self, tokens: Iterable[str]) -> None:
        keys = (hmac.digest(token.encode(), b"ophooks seal", "sha256") for token in tokens)
        self._keys = {hashlib.sha256(key).hexdigest()[:8]: key for key in keys}

    def seal(self, subject: str, data: Mapping[str, bytes], previous: str = "") -> str:
        """Seal data. `subject` keeps equal values in two places from showing as equal."""
        digests = self._digests(subject, data)
        if digests.items() <= _parse(previous).items():
            return previous
        return ",".join(f"{name}:{digest}" for name, digest in sorted(digests.items()))

    def check(self, subject: str, data: Mapping[str, bytes], seal: str) -> Verdict:
        found, digests = _parse(seal), self._digests(subject, data)
        if found.keys().isdisjoint(digests):
            return Verdict.UNKNOWN
        return Verdict.CHANGED if found.items().isdisjoint(digests.items()) else Verdict.SAME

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


def _parse(seal: str) -> dict[str, str]:
    return dict(part.partition(":")[::2] for part in seal.split(","))
