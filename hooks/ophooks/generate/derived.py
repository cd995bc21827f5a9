"""The values that follow from generated ones: a password's hash, and a public key."""

import re
from collections.abc import Mapping

from ophooks.base import ssh_keys
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube.objects import Secret, only
from ophooks.resources import generators
from ophooks.resources.generators import PASSWORD, PRIVATE_KEY, USERNAME, RandomSource
from ophooks.secrets import records

# Checking a hash of a higher cost would hold a hook for seconds, so it is replaced.
AUTH_LINE = re.compile(rb"[^:\n]*:(\$2[aby]\$(?:0[4-9]|1[0-2])\$[./A-Za-z0-9]{53})")
_MAX_CHECKED_LINES = 4


def is_hash_checked(source: Secret, auth_key: str, keyring: Keyring) -> bool:
    """Whether the seal shows that we made or checked the hash. That saves 60 ms at each sync."""
    record = records.read(source)
    if not (record and record.generated and record.generated.auth_key == auth_key):
        return False
    ours = only(source.data, record.keys)
    return keyring.check(source.address, ours, record.seal) is Verdict.SAME


def auth(
    auth_key: str,
    data: Mapping[str, bytes],
    held: Mapping[str, bytes],
    randomness: RandomSource,
    is_checked: bool,
) -> bytes:
    password = data[PASSWORD]
    if len(password) > generators.MAX_PASSWORD_BYTES:
        raise Problem(
            Reason.INVALID_VALUE,
            f"The Secret's password is longer than the {generators.MAX_PASSWORD_BYTES} bytes that "
            "bcrypt reads. Shorten it, or change spec.revision to get a new one.",
        )
    # The file may have other users. A line of an earlier user name is ours if it has our password.
    user, earlier_user = data[USERNAME], held.get(USERNAME)
    lines = held.get(auth_key, b"").splitlines(keepends=True)
    named = [(i, line) for i, line in enumerate(lines) if _user(line) in (user, earlier_user)]
    if earlier_user is None and not named:
        named = [(i, line) for i, line in enumerate(lines) if AUTH_LINE.match(line)]
    hashes = {
        index: found[1]
        for index, line in named[:_MAX_CHECKED_LINES]
        if PASSWORD in held and (found := AUTH_LINE.match(line))
        if (is_checked and _user(line) == earlier_user)
        or randomness.is_hash_of(held[PASSWORD], found[1])
    }
    is_kept = hashes and password == held.get(PASSWORD)
    hashed = next(iter(hashes.values())) if is_kept else randomness.hash_password(password)
    ours = [index for index, line in enumerate(lines) if index in hashes or _user(line) == user]
    if earlier_user not in (None, user) and set(ours) - hashes.keys():
        raise Problem(
            Reason.INVALID_VALUE,
            f"{quoted(auth_key)} has a line for spec.username with another password. Choose "
            "another user name, or remove that line.",
        )
    if not ours:
        return _joined(b"".join(lines), user + b":" + hashed + b"\n" * bool(lines))
    first = lines[ours[0]]
    lines[ours[0]] = user + b":" + hashed + first[len(first.rstrip(b"\r\n")) :]
    return b"".join(line for index, line in enumerate(lines) if index not in ours[1:])


def merged_users(file: bytes, other: bytes) -> bytes:
    """Return an htpasswd file with the lines of another one whose users it lacks."""
    users = set(map(_user, file.splitlines()))
    added = (line for line in other.splitlines(keepends=True) if _user(line) not in users)
    return _joined(file, b"".join(added))


def has_user(file: bytes, user: bytes | None) -> bool:
    return any(_user(line) == user for line in file.splitlines())


def _user(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _joined(file: bytes, more: bytes) -> bytes:
    return file + b"\n" * bool(file and more and not file.endswith(b"\n")) + more


def public_key(private: bytes, held: bytes) -> bytes:
    try:
        public = ssh_keys.public_key(private)
    except ssh_keys.Unreadable:
        raise Problem(
            Reason.INVALID_VALUE,
            f"The Secret's {quoted(PRIVATE_KEY)} is not {ssh_keys.READABLE}. Put the key back, or "
            "change spec.revision to get a new one.",
        ) from None
    is_same_key = held.split()[:2] == public.split() and len(held.splitlines()) == 1
    return held if is_same_key else public
