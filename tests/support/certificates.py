from datetime import UTC, datetime, timedelta
from functools import cache

import trustme
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from ophooks.commands import create_secrets


@cache
def of_the_service():
    """Return the data of the Secret ophooks-tls, as `ophooks create-secrets` makes it."""
    return create_secrets.certificate("ophooks", "ophooks")


def mount(folder):
    """Write that Secret's files, and return the settings that name them."""
    folder.mkdir(exist_ok=True)
    for name, text in of_the_service().items():
        (folder / name).write_text(text)
    return {"TLS_CERT_FILE": str(folder / "tls.crt"), "TLS_KEY_FILE": str(folder / "tls.key")}


def certificate(day, days=90):
    """Return a TLS Secret's data, with a certificate from that day of one month."""
    key, name = Ed25519PrivateKey.generate(), x509.Name([])
    start = datetime(2025, 1, day, tzinfo=UTC)
    builder = x509.CertificateBuilder(
        name, name, key.public_key(), 1, start, start + timedelta(days)
    )
    return {
        "tls.crt": builder.sign(key, None).public_bytes(Encoding.PEM),
        "tls.key": key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()),
    }


def minimal_authority():
    """Return a CA with no key usage, as `openssl req -x509` makes it."""
    full = trustme.CA()
    key = load_pem_private_key(full.private_key_pem.bytes(), None)
    one = x509.load_pem_x509_certificate(full.cert_pem.bytes())
    builder = x509.CertificateBuilder(
        *(one.issuer, one.subject, key.public_key(), 1),
        *(one.not_valid_before_utc, one.not_valid_after_utc),
        [extension for extension in one.extensions if extension.oid != x509.KeyUsage.oid],
    )
    pem = builder.sign(key, SHA256()).public_bytes(Encoding.PEM)
    return trustme.CA.from_pem(pem, full.private_key_pem.bytes())
