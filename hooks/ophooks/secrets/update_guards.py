"""Refuse an update that would replace working credentials with ones that cannot work.

The API server accepts such data. A first write is not held, since it breaks nothing that works.
"""

import json
from collections.abc import Mapping

from ophooks.base import ssh_keys
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube import secret_rules
from ophooks.onepassword.values import ResolvedData
from ophooks.secrets.records import Record

Data = Mapping[str, bytes]


def check_not_emptied(values: ResolvedData, before: Record, ours: Data) -> None:
    """Raise if an item that gave the Secret values now gives none."""
    held = {ref.path for ref in before.items.values()}
    for path, ref in values.items.items():
        was_in_use = (path in before.items or ref.path in held) and str(path) not in before.blank
        is_emptied = (was_in_use and path in values.blank) or not any(values.data.values())
        if is_emptied and any(ours.values()):
            raise Problem(
                Reason.ITEM_EMPTY,
                f"{quoted(str(path))} gives no value at version {ref.version}, so the Secret keeps "
                "its data. Restore the fields in 1Password, or delete the Secret to empty it.",
            )


def check_still_valid(secret_type: str, old: Data, new: Data) -> None:
    """Raise if the old data is valid for the Secret's type, and the new data is not."""
    if old != new and (fault := _fault(secret_type, new)) and not _fault(secret_type, old):
        raise Problem(
            Reason.INVALID_VALUE,
            f"The Secret keeps its data, which is valid for {secret_type}, because in the new data "
            f"{fault}. Fix the value in 1Password or in the spec.",
        )


def _fault(secret_type: str, data: Data) -> str | None:
    match secret_type:
        case secret_rules.TLS:
            return _tls_fault(data.get("tls.crt", b""), data.get("tls.key", b""))
        case secret_rules.SSH_AUTH:
            try:
                ssh_keys.public_key(data.get("ssh-privatekey", b""))
            except ssh_keys.Unreadable:
                return f'"ssh-privatekey" is not {ssh_keys.READABLE}'
        case secret_rules.DOCKER_CONFIG | secret_rules.DOCKER_CFG:
            key = f".{secret_type.partition('/')[2]}"
            if not _has_logins(
                data.get(key, b""), nested=secret_type == secret_rules.DOCKER_CONFIG
            ):
                return f"{quoted(key)} has no login for a registry"
    return None


def _tls_fault(certificates: bytes, private: bytes) -> str | None:
    # Imported late, since few installs need them.
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    unreadable = (ValueError, TypeError, exceptions.UnsupportedAlgorithm, x509.InvalidVersion)
    try:
        public = x509.load_pem_x509_certificates(certificates)[0].public_key()
    except unreadable:
        return '"tls.crt" is not a certificate in PEM form'
    try:
        key = load_pem_private_key(private, None, unsafe_skip_rsa_key_validation=True)
    except unreadable:
        return '"tls.key" is not a private key in PEM form with no passphrase'
    return None if key.public_key() == public else '"tls.key" does not match the first certificate'


def _has_logins(config: bytes, *, nested: bool) -> bool:
    try:
        logins = json.loads(config)["auths"] if nested else json.loads(config)
        return any(any(login.values()) for login in logins.values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
