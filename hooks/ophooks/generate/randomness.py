"""The only place where random values are made. The libraries are imported when first needed."""

import secrets
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from cachetools import TTLCache

from ophooks.base.problems import AskAgain
from ophooks.resources.generators import KeyRule, Rule

_BCRYPT_COST = 10
_PASSWORD_BYTES = bytes(range(256)).translate(None, b"\0\r\n")

PER_NAMESPACE = 2
MAX_THREADS = 16

# Metacontroller has 10 workers with our values, and 5 by default.
_MAX_LONG_WAITS = 3
_LONG_WAIT_SECONDS, _SHORT_WAIT_SECONDS = 10.0, 0.5
_SLOW_BITS, _SLOW_RETRY_SECONDS = 4096, 5


class RsaKeys:
    """Makes RSA keys so that one namespace cannot occupy all of Metacontroller's workers.

    The largest key takes most of a minute. So each is made in a thread of its own, two at a time
    for a namespace, and a hook that cannot wait is called again. A key is handed out once.
    """

    def __init__(self, wait: float = _LONG_WAIT_SECONDS) -> None:
        self._wait = wait
        self._changed = threading.Condition()
        self._running: Counter[str] = Counter()
        self._ready: TTLCache[tuple[str, int], list[bytes]] = TTLCache(1000, 600)
        self._waiting = 0

    def take(
        self, namespace: str, bits: int, make: Callable[[], bytes], *, only_ready: bool = False
    ) -> bytes:
        """Return a new key, or raise AskAgain while it is being made or must wait its turn.

        With `only_ready`, a key that this call had to wait for is left for the next call.
        """
        kind = namespace, bits
        with self._changed:
            may_take = not only_ready or bool(self._ready.get(kind))
            has_room = (
                self._running[namespace] < PER_NAMESPACE and self._running.total() < MAX_THREADS
            )
            if has_room and not self._ready.get(kind):
                self._running[namespace] += 1
                threading.Thread(target=self._make, args=(kind, make), daemon=True).start()
                self._waiting += 1
                seconds = self._wait if self._waiting <= _MAX_LONG_WAITS else _SHORT_WAIT_SECONDS
                self._changed.wait_for(lambda: self._ready.get(kind), seconds)
                self._waiting -= 1
            if may_take and (keys := self._ready.get(kind)):
                return keys.pop()
        raise AskAgain("RSA keys are being made", _SLOW_RETRY_SECONDS if bits > _SLOW_BITS else 1)

    def _make(self, kind: tuple[str, int], make: Callable[[], bytes]) -> None:
        made = []
        try:
            made.append(make())
        finally:
            with self._changed:
                self._ready[kind] = self._ready.get(kind, []) + made
                self._running -= Counter([kind[0]])
                self._changed.notify_all()


@dataclass(frozen=True)
class SystemRandomSource:
    rsa_keys: RsaKeys | None = None
    namespace: str = ""
    only_ready: bool = False

    def make(self, rule: Rule) -> bytes:
        if isinstance(rule, KeyRule) and rule.algorithm == "rsa" and self.rsa_keys:
            make = partial(_private_key, rule)
            return self.rsa_keys.take(self.namespace, rule.bits, make, only_ready=self.only_ready)
        if isinstance(rule, KeyRule):
            return _private_key(rule)
        if rule.characters:
            sets = [characters for characters, count in rule.must_contain for _ in range(count)]
            sets += [rule.characters] * (rule.length - len(sets))
            secrets.SystemRandom().shuffle(sets)
            return "".join(map(secrets.choice, sets)).encode()
        if rule.is_password and rule.encoding == "raw":
            return bytes(secrets.choice(_PASSWORD_BYTES) for _ in range(rule.length))
        return rule.encode(secrets.token_bytes(rule.length))

    def hash_password(self, password: bytes) -> bytes:
        import bcrypt

        # Of the equivalent prefixes, this is the one that every reader knows.
        return bcrypt.hashpw(password, bcrypt.gensalt(_BCRYPT_COST, prefix=b"2a"))

    def is_hash_of(self, password: bytes, hashed: bytes) -> bool:
        import bcrypt

        try:
            return bcrypt.checkpw(password, hashed)
        except ValueError:
            return False


def _private_key(rule: KeyRule) -> bytes:
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key: Any
    form = PrivateFormat.OpenSSH
    if rule.algorithm == "rsa":
        key, form = rsa.generate_private_key(65537, rule.bits), PrivateFormat.TraditionalOpenSSL
    elif rule.algorithm == "ecdsa":
        curves = {256: ec.SECP256R1(), 384: ec.SECP384R1(), 521: ec.SECP521R1()}
        key = ec.generate_private_key(curves[rule.bits])
    else:
        key = ed25519.Ed25519PrivateKey.generate()
    return bytes(key.private_bytes(Encoding.PEM, form, NoEncryption()))
