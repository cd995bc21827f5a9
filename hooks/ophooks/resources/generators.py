"""What a StringSecret, BasicAuth or SSHKeyPair asks to have generated, and when to renew it."""

import base64
import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Protocol

from ophooks.base.problems import quoted
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.values import GenerationState

USERNAME, PASSWORD, AUTH = "username", "password", "auth"
PRIVATE_KEY, PUBLIC_KEY = "ssh-privatekey", "ssh-publickey"

MAX_PASSWORD_BYTES = 72  # All that bcrypt reads.
MIN_RSA_BITS = 2048
MAX_LENGTH = 65536

LOST_VALUE_REMEDY = (
    "Put the old value back into the Secret, from a backup or from a running pod. Or tell "
    "whatever checks it the new one, and then run `kubectl rollout restart`."
)

ENCODINGS: dict[str, Callable[[bytes], bytes]] = {
    "base64": base64.b64encode,
    "base64url": base64.urlsafe_b64encode,
    "base32": base64.b32encode,
    "hex": lambda raw: raw.hex().encode(),
    "raw": bytes,
}


@dataclass(frozen=True)
class TextRule:
    length: int
    encoding: str = "base64"
    counts_bytes: bool = False  # The length is that of the random bytes, not of their encoding.
    characters: str = ""  # In place of an encoding.
    must_contain: tuple[tuple[str, int], ...] = ()  # More characters, and how many of each set.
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
    previous_keys: Mapping[str, str] = field(default_factory=dict)  # By the key that is renewed.
    shadowed: tuple[str, ...] = ()  # Keys of spec.data that give way to generated ones.
    revision: str = ""
    renews_each_generation: bool = False
    renews_every: timedelta | None = None
    store: ItemPath | None = None  # The item that keeps the generated values.

    @property
    def keys(self) -> set[str]:
        derived = (self.auth_key, PUBLIC_KEY if self.has_public_key else None)
        return {*self.rules, *self.given, *self.previous_keys.values(), *filter(None, derived)}


def lost_value_warning(secret_name: str) -> str:
    """Return the warning for a workload whose pods have a value that the Secret has lost."""
    return (
        f"The Secret {quoted(secret_name)} lost a generated value and got a new one. The pods "
        f"still have the old one, so they are not restarted. {LOST_VALUE_REMEDY}"
    )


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
    if generator.renews_every and now >= state.due_at(generator.renews_every, now):
        return "spec.rotateEvery has passed"
    return None


def revision_after(generator: Generator, state: GenerationState | None) -> str:
    """Return the digest to record. Removing spec.revision is a tidy-up, and renews nothing."""
    if generator.revision:
        return digest(generator.revision)
    return (state and state.revision_digest) or ""
