"""What a StringSecret, BasicAuth or SSHKeyPair asks to have made, and when it is made anew.

Read the length, encoding, characters and algorithm of a value that is to be generated.
"""

import base64
import hashlib
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, invalid, quoted
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.values import GenerationState

USERNAME, PASSWORD, AUTH = "username", "password", "auth"
PRIVATE_KEY, PUBLIC_KEY = "ssh-privatekey", "ssh-publickey"

MAX_PASSWORD_BYTES = 72  # All that bcrypt reads.
MIN_RSA_BITS = 2048

ENCODINGS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "base64url": base64.urlsafe_b64encode,
    "base32": base64.b32encode,
    "hex": lambda raw: raw.hex().encode(),
    "raw": bytes,
}

MAX_LENGTH = 65536
MAX_RSA_BITS = 8192

_DEFAULT_LENGTH = 40
_LENGTH = re.compile(r"\+?([0-9]{1,9})([Bb]?)")
# Only between letters of one case or between digits, so that "+-_" is three characters.
_RANGE = re.compile(r"[a-z]-[a-z]|[A-Z]-[A-Z]|[0-9]-[0-9]")

# For each algorithm: the default, all sizes, and those in words.
_BITS: dict[str, tuple[int, range | tuple[int, ...], str]] = {
    "rsa": (3072, range(MIN_RSA_BITS, MAX_RSA_BITS + 1), f"{MIN_RSA_BITS} to {MAX_RSA_BITS}"),
    "ecdsa": (256, (256, 384, 521), "256, 384 or 521"),
    "ed25519": (256, (256,), "256"),
}


@dataclass(frozen=True)
class TextRule:
    length: int
    encoding: str = "base64"
    counts_bytes: bool = False  # The length is that of the random bytes, not of their encoding.
    characters: str = ""  # In place of an encoding.
    is_password: bool = False  # No program could be given one with a NUL or a line break.

    def encode(self, raw: bytes) -> bytes:
        text = ENCODINGS[self.encoding](raw)
        return text if self.counts_bytes else text[: self.length]

    @property
    def size(self) -> int:
        return len(self.encode(bytes(self.length)))


@dataclass(frozen=True)
class KeyRule:
    algorithm: str
    bits: int


Rule = TextRule | KeyRule


class RandomSource(Protocol):
    def make(self, rule: Rule) -> bytes: ...

    def hash_password(self, password: bytes) -> bytes: ...

    def is_hash_of(self, password: bytes, hashed: bytes) -> bool: ...


@dataclass(frozen=True)
class Generator:
    rules: Mapping[str, Rule]
    given: Mapping[str, bytes] = field(repr=False)
    auth_key: str | None = None  # Where the hash of the password goes.
    has_public_key: bool = False
    shadowed: tuple[str, ...] = ()  # Keys of spec.data that give way to generated ones.
    revision: str = ""
    renews_each_generation: bool = False
    renews_every: timedelta | None = None
    store: ItemPath | None = None  # The item that keeps the generated values.

    @property
    def keys(self) -> set[str]:
        derived = (self.auth_key, PUBLIC_KEY if self.has_public_key else None)
        return {*self.rules, *self.given, *filter(None, derived)}


def tag_of(parent: Resource) -> str:
    """Return a label's value that is the same after a restore. A name can be too long for one."""
    return digest(f"{parent.namespace}/{parent.reference}")


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def why_due(
    generator: Generator,
    parent: Resource,
    state: GenerationState | None,
    revision_at_takeover: str | None,
    now: datetime,
) -> str | None:
    """Return why the values must be made anew, if they must. With no state it is a takeover."""
    earlier = state.revision_digest if state else revision_at_takeover
    if generator.revision and earlier not in (None, digest(generator.revision)):
        return "spec.revision has changed"
    if state is None:
        return None
    is_edited = state.uid == parent.uid and parent.generation > state.generation
    if generator.renews_each_generation and is_edited:
        return "the spec has changed while forceRegenerate is true"
    if generator.renews_every and now >= state.at + generator.renews_every:
        return "spec.rotateEvery has passed"
    return None


def revision_after(generator: Generator, state: GenerationState | None) -> str:
    """Return the digest to record. Removing spec.revision is a tidy-up, and renews nothing."""
    if generator.revision:
        return digest(generator.revision)
    return (state and state.revision_digest) or ""


def text_rule(fields: Json) -> TextRule:
    text = fields.get("length") or str(_DEFAULT_LENGTH)
    found = _LENGTH.fullmatch(text)
    if not (found and 1 <= int(found[1]) <= MAX_LENGTH):
        raise invalid(
            f"The length is {quoted(text)}. Write a number of characters from 1 to {MAX_LENGTH}, "
            'such as "40", or of random bytes, such as "32B".',
            "length",
        )
    encoding = fields.get("encoding") or "base64"
    _check_choice("encoding", encoding, ENCODINGS)
    if not fields.get("characters"):
        return TextRule(int(found[1]), encoding, counts_bytes=bool(found[2]))
    if fields.get("encoding") or found[2]:
        raise invalid("With characters, give no encoding and no length in bytes.", "characters")
    return TextRule(int(found[1]), characters=_characters(fields["characters"]))


def key_rule(fields: Json) -> KeyRule:
    algorithm = (fields.get("algorithm") or "rsa").lower()
    _check_choice("algorithm", algorithm, _BITS)
    default, sizes, in_words = _BITS[algorithm]
    text = fields.get("length") or str(default)
    found = _LENGTH.fullmatch(text)
    # mittwald's README gives keys the default length of strings, and manifests have copied it.
    if found and int(found[1]) == _DEFAULT_LENGTH:
        return KeyRule(algorithm, default)
    if not (found and int(found[1]) in sizes):
        raise invalid(f"The length is {quoted(text)}. For {algorithm}, write {in_words}.", "length")
    return KeyRule(algorithm, int(found[1]))


def _check_choice(field: str, text: str, choices: Collection[str]) -> None:
    if text not in choices:
        message = f"There is no {field} {quoted(text)}.{did_you_mean(text, choices)}"
        raise invalid(f"{message} The {field}s are {', '.join(choices)}.", field)


def _characters(text: str) -> str:
    def spell_out(found: re.Match[str]) -> str:
        first, last = ord(found[0][0]), ord(found[0][2])
        if first > last:
            raise invalid(f"The range {quoted(found[0])} runs backwards.", "characters")
        return "".join(map(chr, range(first, last + 1)))

    # A character that is named twice must not be drawn twice as often.
    characters = "".join(sorted(set(_RANGE.sub(spell_out, text))))
    if len(characters) < 2 or not re.fullmatch(r"[ -~]+", characters):
        raise invalid(
            'Give two or more printable ASCII characters, such as "a-zA-Z0-9_-".', "characters"
        )
    return characters
