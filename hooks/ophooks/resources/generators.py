"""What a StringSecret, BasicAuth or SSHKeyPair asks to have generated."""

import base64
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Protocol

from ophooks.base.formats import digest
from ophooks.base.problems import quoted
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath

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
