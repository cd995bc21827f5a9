"""The only place where random values are made. The libraries are imported when first needed.

RSA keys and hashes are slow, so each namespace gets only its share of them.
"""

import secrets
from dataclasses import dataclass
from functools import partial
from typing import Any

from ophooks.base import work
from ophooks.base.problems import AskAgain
from ophooks.resources.generators import KeyRule, Rule, TextRule

_BCRYPT_COST = 10
_PASSWORD_BYTES = bytes(range(256)).translate(None, b"\0\r\n")
# The largest key takes most of a minute, and with spec.store each retry reads 1Password.
_SLOW_BITS, _SLOW_RETRY_SECONDS = 4096, 5


@dataclass(frozen=True)
class SystemRandomSource:
    waits: bool = True  # If not, an RSA key is always left for a later hook call.

    def make(self, rule: Rule) -> bytes:
        if isinstance(rule, TextRule):
            return work.keep(rule, partial(_text, rule))
        if rule.algorithm != "rsa":
            return work.keep(rule, partial(_private_key, rule))
        try:
            return work.run(rule, partial(_private_key, rule), waits=self.waits)
        except AskAgain as error:
            error.seconds = _SLOW_RETRY_SECONDS if rule.bits > _SLOW_BITS else error.seconds
            raise

    def hash_password(self, password: bytes) -> bytes:
        import bcrypt

        # Of the equivalent prefixes, this is the one that every reader knows.
        salt = bcrypt.gensalt(_BCRYPT_COST, prefix=b"2a")
        return work.run(("hash", password), partial(bcrypt.hashpw, password, salt))

    def is_hash_of(self, password: bytes, hashed: bytes) -> bool:
        import bcrypt

        try:
            return work.run(("check", password, hashed), partial(bcrypt.checkpw, password, hashed))
        except ValueError:
            return False


def _text(rule: TextRule) -> bytes:
    if rule.characters:
        sets = [characters for characters, count in rule.must_contain for _ in range(count)]
        sets += [rule.characters] * (rule.length - len(sets))
        secrets.SystemRandom().shuffle(sets)
        return "".join(map(secrets.choice, sets)).encode()
    if rule.is_password and rule.encoding == "raw":
        return bytes(secrets.choice(_PASSWORD_BYTES) for _ in range(rule.length))
    return rule.encode(secrets.token_bytes(rule.length))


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
