"""What the API server demands of a Secret: its size, and the keys of its type.

It checks the same, but its refusal would reach only an Event, and can quote the value.
"""

import json
from collections.abc import Collection, Mapping

from ophooks.base import pem, ssh_keys
from ophooks.base.problems import Problem, Reason, listed, quoted

OPAQUE = "Opaque"
DOCKER_CONFIG = "kubernetes.io/dockerconfigjson"
DOCKER_CFG = "kubernetes.io/dockercfg"
SSH_AUTH = "kubernetes.io/ssh-auth"
TLS = "kubernetes.io/tls"

# Kubernetes grants access to whoever can make one of these.
REFUSED_TYPES = frozenset({"kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"})

_BASIC_AUTH = "kubernetes.io/basic-auth"
_JSON_KEYS = {DOCKER_CFG: ".dockercfg", DOCKER_CONFIG: ".dockerconfigjson"}
PEM_KEYS = {TLS: ("tls.crt", "tls.key"), SSH_AUTH: ("ssh-privatekey",)}
_REQUIRED_KEYS = PEM_KEYS | {secret_type: (key,) for secret_type, key in _JSON_KEYS.items()}

MAX_DATA_BYTES = 1024 * 1024
MAX_ANNOTATION_BYTES = 256 * 1024

USE_SERVER_SIDE_APPLY = "Start Metacontroller with --apply-strategy=server-side-apply."


def check_type_allowed(secret_type: str) -> None:
    if secret_type in REFUSED_TYPES:
        raise Problem(
            Reason.TYPE_REFUSED,
            f"A Secret of type {quoted(secret_type)} grants access to the cluster, so ophooks "
            "never writes one. Use another type.",
        )


def missing_keys(secret_type: str, keys: Collection[str]) -> str:
    """Name the keys that a type needs besides these, for a message."""
    if secret_type == _BASIC_AUTH and {"username", "password"}.isdisjoint(keys):
        return '"username" or "password"'
    return listed(key for key in _REQUIRED_KEYS.get(secret_type, ()) if key not in keys)


def check_data(secret_type: str, data: Mapping[str, bytes]) -> None:
    missing = missing_keys(secret_type, data)
    if not missing and secret_type == SSH_AUTH and not data["ssh-privatekey"]:
        missing = 'a value for "ssh-privatekey"'
    if missing:
        raise Problem(
            Reason.MISSING_KEY,
            f"A Secret of type {quoted(secret_type)} needs {missing}. "
            "Give a field or file of the item that name, or make the key in spec.data.",
        )
    if (key := _JSON_KEYS.get(secret_type)) and not _is_json_object(data[key]):
        raise Problem(
            Reason.INVALID_VALUE,
            f"A Secret of type {quoted(secret_type)} needs a JSON object in {quoted(key)}. "
            "Fix the value in 1Password or in the spec.",
        )


def fault(secret_type: str, data: Mapping[str, bytes]) -> str | None:
    """Return why data cannot work for its type, though the API server accepts it."""
    if secret_type == TLS:
        return pem.key_pair_fault(data.get("tls.crt", b""), data.get("tls.key", b""))
    if secret_type == SSH_AUTH and (why := ssh_keys.fault(data.get("ssh-privatekey", b""))):
        return f'"ssh-privatekey" {why}'
    key = _JSON_KEYS.get(secret_type)
    if key and not _has_logins(data.get(key, b""), nested=secret_type == DOCKER_CONFIG):
        return f"{quoted(key)} has no login for a registry"
    return None


def _has_logins(config: bytes, *, nested: bool) -> bool:
    try:
        logins = json.loads(config)["auths"] if nested else json.loads(config)
        return any(any(login.values()) for login in logins.values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False


def _is_json_object(value: bytes) -> bool:
    try:
        # int() refuses NaN and Infinity, which Python takes for JSON and Kubernetes does not.
        return isinstance(json.loads(value.decode(), parse_constant=int), dict)
    except (ValueError, RecursionError):
        return False


def check_data_size(size: int) -> None:
    if size > MAX_DATA_BYTES:
        raise Problem(
            Reason.TOO_LARGE,
            f"The data is larger than the {MAX_DATA_BYTES} bytes that a Secret can hold. "
            "Move large files to an item of their own.",
        )
