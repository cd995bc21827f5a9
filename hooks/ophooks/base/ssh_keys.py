"""Read and convert private keys. The library is imported late, since few installs need it."""

import base64
import codecs
import contextlib
import hashlib
from typing import Any

from ophooks.base import pem

READABLE = "an RSA, ECDSA or Ed25519 private key with no passphrase, in PEM or OpenSSH form"

_OPENSSH_BEGIN = b"-----BEGIN OPENSSH PRIVATE KEY-----"
_OPENSSH_END = b"-----END OPENSSH PRIVATE KEY-----"
_LINE_LENGTH = 70
# The magic, the cipher and KDF "none", no KDF options, and the number of keys.
_HEADER_BYTES = 15 + 8 + 8 + 4 + 4


class Unreadable(Exception):
    """A key cannot be read. There is no text, since the library's could quote the key."""


def public_key(private: bytes) -> bytes:
    """Return a line for authorized_keys, with no comment."""
    _, public = _load(private)
    return public + b"\n"


def fault(private: bytes) -> str | None:
    """Return why OpenSSH would refuse a key, as the end of a sentence that begins with its name."""
    try:
        _load(private)
    except Unreadable:
        return f"is not {READABLE}"
    text = private.removeprefix(codecs.BOM_UTF8)
    if not any(block.is_private_key for block in pem.blocks(text)):
        return pem.damage(text)
    return damage(private)


def damage(value: bytes) -> str | None:
    """Return the fault of a key in OpenSSH form, of any type and with or without a passphrase."""
    if _OPENSSH_BEGIN not in value:
        return None
    if not (value.startswith(_OPENSSH_BEGIN + b"\n") and _OPENSSH_END + b"\n" in value):
        return "has text before its first line, Windows line ends, or no line break at its end"
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_ssh_private_key

    try:
        with contextlib.suppress(TypeError, UnsupportedAlgorithm):  # The first is a passphrase.
            load_ssh_private_key(value, None, unsafe_skip_rsa_key_validation=True)
    except ValueError:
        return "has a damaged private key"
    return None


def rsa_bits(private: bytes) -> int | None:
    key, public = _load(private)
    return int(key.key_size) if public.startswith(b"ssh-rsa ") else None


def as_openssh(private: bytes) -> bytes:
    """Return a key in OpenSSH form, always as the same bytes, or each sync would rotate it."""
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

    key, public = _load(private)
    if _OPENSSH_BEGIN in private:
        return b"\n".join(private.strip().splitlines()) + b"\n"  # OpenSSH is strict on line ends.
    armoured = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption())
    blob = bytearray(base64.b64decode(b"".join(armoured.splitlines()[1:-1])))
    # The private part opens with a random number, twice, which only serves to test a passphrase.
    public_length = int.from_bytes(blob[_HEADER_BYTES : _HEADER_BYTES + 4])
    start = _HEADER_BYTES + 4 + public_length + 4
    blob[start : start + 8] = 2 * hashlib.sha256(public).digest()[:4]
    text = base64.b64encode(blob)
    lines = (text[index : index + _LINE_LENGTH] for index in range(0, len(text), _LINE_LENGTH))
    return b"\n".join([_OPENSSH_BEGIN, *lines, _OPENSSH_END, b""])


def _load(private: bytes) -> tuple[Any, bytes]:
    """Return a key, and its public part in OpenSSH form."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization

    is_openssh = _OPENSSH_BEGIN in private
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    form = serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    try:
        # Testing an RSA key's primes takes up to seconds, and we never sign with it.
        key = load(private, None, unsafe_skip_rsa_key_validation=True)
        return key, key.public_key().public_bytes(*form)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise Unreadable from None
