"""Read certificates and private keys in PEM form, as Go's pem.Decode and tls.X509KeyPair do.

`cryptography` alone would accept spaces for line breaks, which most programs refuse. It is imported
late, since few installs need it. A fault is the end of a sentence that begins with a key's name,
and never quotes the value.
"""

import base64
import contextlib
import re
from datetime import datetime
from typing import Any, NamedTuple

_BEGIN = b"-----BEGIN "
_BLOCK = re.compile(
    rb"^-----BEGIN (?P<label>[^\n]{0,80})-----[ \t]*\r?\n"
    rb"(?P<headers>(?:(?!-----BEGIN )[^\n:]*+:[^\n]*+\n)*+)"
    rb"(?P<body>[A-Za-z0-9+/= \t\r\n]*+)"
    rb"^-----END (?P=label)-----[ \t]*(?:\r?\n|\Z)",
    re.MULTILINE,
)
_AS_A_FIELD = re.compile(rb"""[:=\[]\s*+(?:["']|\|[-+]?\s++)-----BEGIN """)
_TLS_CURVES = ("secp224r1", "secp256r1", "secp384r1", "secp521r1")


class Block(NamedTuple):
    label: str
    content: bytes
    has_headers: bool  # As a key with a passphrase has.

    @property
    def is_private_key(self) -> bool:
        return f" {self.label}".endswith(" PRIVATE KEY")


def blocks(value: bytes) -> list[Block]:
    """Return the blocks that can be decoded. Other text is skipped."""
    decoded = []
    for match in _BLOCK.finditer(value):
        text = b"".join(match["body"].split())
        if len(text) % 4 == 0 and re.fullmatch(rb"[^=]*={0,2}", text):
            label, has_headers = match["label"].decode(errors="replace"), bool(match["headers"])
            decoded.append(Block(label, base64.b64decode(text), has_headers))
    return decoded


def certificates(value: bytes) -> list[Any]:
    """Return the certificates that can be read, in their order."""
    contents = (block.content for block in blocks(value) if block.label == "CERTIFICATE")
    return list(filter(None, map(_certificate, contents)))


def expires_at(value: bytes) -> datetime | None:
    """Return when a chain's first certificate expires, or the last of a bundle of authorities."""
    chain = certificates(value)
    counted = chain if chain and _is_authority(chain[0]) else chain[:1]
    return max((certificate.not_valid_after_utc for certificate in counted), default=None)


def is_readable(value: bytes) -> bool:
    """Whether a value holds a certificate or a private key, and no damaged block."""
    has_any = any(block.label == "CERTIFICATE" or block.is_private_key for block in blocks(value))
    return has_any and not damage(value)


def is_embedded(value: bytes) -> bool:
    """Whether a value is a file such as JSON or YAML, with PEM in one of its fields."""
    return bool(_AS_A_FIELD.search(value))


def damage(value: bytes) -> str | None:
    """Return the fault if a block begins that cannot be read. Other text has none."""
    if _BEGIN not in value:
        return None
    decoded = blocks(value)
    if len(decoded) < value.count(_BEGIN):
        return "has a PEM block that is cut off, or has lost its line breaks"
    for block in decoded:
        if block.label == "CERTIFICATE" and not _certificate(block.content):
            return "has a damaged certificate"
        is_plain_key = re.fullmatch("(RSA |EC )?PRIVATE KEY", block.label) and not block.has_headers
        if is_plain_key and not _private_key(block.content):
            return "has a damaged private key"
    return None


def key_pair_fault(chain: bytes, private: bytes) -> str | None:
    """Return a sentence on why a server could not load these as "tls.crt" and "tls.key"."""
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

    first = next((block for block in blocks(chain) if block.label == "CERTIFICATE"), None)
    if not (first and (certificate := _certificate(first.content))):
        return '"tls.crt" is not a certificate in PEM form'
    first = next((block for block in blocks(private) if block.is_private_key), None)
    if not (first and (key := _private_key(first.content))):
        return '"tls.key" is not a private key in PEM form with no passphrase'
    is_ecdsa = isinstance(key, ec.EllipticCurvePrivateKey) and key.curve.name in _TLS_CURVES
    if not (is_ecdsa or isinstance(key, (rsa.RSAPrivateKey, ed25519.Ed25519PrivateKey))):
        return '"tls.key" is not an RSA, ECDSA or Ed25519 key'
    with contextlib.suppress(ValueError, UnsupportedAlgorithm):
        if key.public_key() == certificate.public_key():
            return None
    return '"tls.key" does not match the first certificate'


def _certificate(content: bytes) -> Any:
    from cryptography import x509

    try:
        return x509.load_der_x509_certificate(content)
    except (ValueError, x509.InvalidVersion):
        return None


def _private_key(content: bytes) -> Any:
    from cryptography.exceptions import UnsupportedAlgorithm
    from cryptography.hazmat.primitives.serialization import load_der_private_key

    try:
        # Testing an RSA key's primes takes up to seconds, and we never sign with it.
        return load_der_private_key(content, None, unsafe_skip_rsa_key_validation=True)
    except (ValueError, TypeError, UnsupportedAlgorithm):
        return None


def _is_authority(certificate: Any) -> bool:
    """Whether it is self-issued or a CA's. Damage to a name or an extension shows only now."""
    from cryptography import x509

    with contextlib.suppress(ValueError, TypeError, KeyError):
        if certificate.issuer == certificate.subject:
            return True
    damaged = ValueError, x509.DuplicateExtension, x509.UnsupportedGeneralNameType
    with contextlib.suppress(x509.ExtensionNotFound, *damaged):
        return bool(certificate.extensions.get_extension_for_class(x509.BasicConstraints).value.ca)
    return False
