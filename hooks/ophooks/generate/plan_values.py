"""Decide a generated Secret's values, and what follows from them: a hash, or a public key.

The Secret is the only copy of its values, so what it holds stays until it is due for renewal.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from msgspec import structs

from ophooks.base import ssh_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.problems import Event, Note, Outdated, Problem, Reason, listed, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.resources import generators
from ophooks.resources.generators import (
    AUTH,
    PASSWORD,
    PRIVATE_KEY,
    PUBLIC_KEY,
    USERNAME,
    Generator,
    RandomSource,
    TextRule,
)
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records

# Checking a hash of a higher cost would hold a hook for seconds, so it is replaced.
AUTH_LINE = re.compile(rb"[^:\n]*:(\$2[aby]\$(?:0[4-9]|1[0-2])\$[./A-Za-z0-9]{53})")
_MAX_CHECKED_LINES = 4


def values(
    request: SecretRequest,
    generator: Generator,
    source: Secret | None,
    randomness: RandomSource,
    keyring: Keyring,
    now: datetime,
) -> ResolvedData:
    """Return the values, kept or new. `source` is the live Secret, or the one before a rename."""
    parent, record = request.parent, records.read(source) if source else None
    state = record.generated if record else None
    revision_at_takeover = request.reported.revision_at_takeover if source else None
    cause = generators.why_due(generator, parent, state, revision_at_takeover, now)
    held = held_values(request, generator, source, is_due=bool(cause))
    made = [key for key in generator.rules if cause or key not in held]
    generated = held | {key: randomness.make(generator.rules[key]) for key in made}
    after = GenerationState(
        at=state.at if state and not cause else now.replace(microsecond=0),
        uid=parent.uid,
        generation=parent.generation,
        revision_digest=generators.revision_after(generator, state),
    )
    literals = _literals(generator, record)
    return replace(
        completed(request, generator, source, generated, after, randomness, keyring),
        events=_events(made, cause, state, literals) if source else _events_if_lost(request, made),
    )


def held_values(
    request: SecretRequest, generator: Generator, source: Secret | None, *, is_due: bool = False
) -> dict[str, bytes]:
    """Return the generated values that the Secret has. Raise if they must not be built on."""
    parent, record = request.parent, records.read(source) if source else None
    state, held = record.generated if record else None, _held(request, generator, source)
    if state and state.uid == parent.uid and state.generation > parent.generation:
        raise Outdated("the Secret is from a newer spec than this request has")
    if not (state or is_due):
        _check_take_over(generator, held)
    literals = _literals(generator, record)
    return only(held, (key for key in generator.rules if key not in literals))


def completed(
    request: SecretRequest,
    generator: Generator,
    source: Secret | None,
    generated: Mapping[str, bytes],
    state: GenerationState,
    randomness: RandomSource,
    keyring: Keyring,
    known_hash: bytes = b"",
) -> ResolvedData:
    """Return the generated values with all that goes with them, such as a hash or a public key."""
    held, data = _held(request, generator, source), {**generator.given, **generated}
    if key := generator.auth_key:
        is_checked = source is not None and _is_hash_checked(source, key, keyring)
        data[key] = htpasswd_with_login(key, data, held, randomness, is_checked, known_hash)
    if generator.has_public_key:
        data[PUBLIC_KEY] = public_key(data[PRIVATE_KEY], held.get(PUBLIC_KEY, b""))
    carried = _carried(request, generator, source) if source else {}
    state = structs.replace(
        state,
        keys=tuple(sorted(generator.rules)),
        auth_key=generator.auth_key or "",
        carried=tuple(sorted(carried)),
    )
    return ResolvedData(carried | data, generated=state, notes=_notes(generator, data))


def _held(request: SecretRequest, generator: Generator, source: Secret | None) -> dict[str, bytes]:
    """Return the Secret's values that are not empty."""
    held = {key: value for key, value in source.data.items() if value} if source else {}
    if source and generator.auth_key:
        held[generator.auth_key] = _htpasswd(
            request, generator.auth_key, held, records.read(source)
        )
    return held


def _htpasswd(
    request: SecretRequest, auth_key: str, held: Mapping[str, bytes], record: records.Record | None
) -> bytes:
    """Return the htpasswd file, with the users of the key that it was under before."""
    state = record.generated if record else None
    earlier = {AUTH}
    if record and state:
        # The record forgets the key when it can no longer vouch for the hash.
        unnamed = () if auth_key in record.keys else set(record.keys) - {*state.carried, PASSWORD}
        earlier = {state.auth_key} if state.auth_key else set(unnamed)
    file = held.get(auth_key, b"")
    for key in sorted(earlier & held.keys() - request.source.named_keys):
        if any(map(AUTH_LINE.match, held[key].splitlines())) or not state:
            file = _merged_users(held[key], file)
    return file


def _check_take_over(generator: Generator, held: Mapping[str, bytes]) -> None:
    """Raise if a takeover would replace a value that mittwald's generator leaves alone."""
    users = (generator.given.get(USERNAME), held.get(USERNAME))
    lines = held.get(generator.auth_key or "", b"").splitlines()
    if any(_user(line) in users for line in lines) and PASSWORD not in held:
        raise Problem(
            Reason.INVALID_VALUE,
            "The Secret has a hash, but not its password. Put the password back, or change "
            "spec.revision to get a new one.",
        )
    given = generator.given.get(PRIVATE_KEY, b"") if generator.has_public_key else b""
    if given and held.get(PRIVATE_KEY, given).split() != given.split():
        raise Problem(
            Reason.INVALID_VALUE,
            "The Secret has another key than spec.privateKey. Remove spec.privateKey to keep it, "
            "or change spec.revision to replace it.",
        )


def _literals(generator: Generator, record: records.Record | None) -> set[str]:
    """Return the fields whose value came from the manifest, and must not pass for a random one."""
    if not (record and record.generated):
        return set()
    texts = {key for key, rule in generator.rules.items() if isinstance(rule, TextRule)}
    return texts & set(record.keys) - {*record.generated.keys, *record.generated.carried}


def _carried(request: SecretRequest, generator: Generator, source: Secret) -> dict[str, bytes]:
    """Return the keys that are not ours, and that a new name or an apply would lose."""
    record = records.read(source)
    if record and record.generated:
        names = set(record.generated.carried)
    else:
        is_child = not (record or isinstance(source, records.MergedSecret))
        names = set(managed_fields.applied_keys(source) if is_child else ())
    if source.name != request.target.name:
        names |= source.data.keys() - set(record.keys if record else ())
    if generator.auth_key and not (record and record.generated):
        names -= {AUTH}  # It would be wrong after the next renewal.
    return only(source.data, names - request.source.named_keys)


def _notes(generator: Generator, data: Mapping[str, bytes]) -> tuple[Note, ...]:
    notes = []
    if generator.shadowed:
        message = f"{listed(generator.shadowed)} in spec.data is not used, because it is generated."
        notes.append(Note("KeyClash", "DuplicateKeys", message))
    bits = ssh_keys.rsa_bits(data[PRIVATE_KEY]) if generator.has_public_key else None
    if bits and bits < generators.MIN_RSA_BITS:
        message = f"The RSA key has only {bits} bits. Change spec.revision to get a safe one."
        notes.append(Note("WeakKey", "ShortRsaKey", message))
    return tuple(notes)


def _events(
    made: list[str], cause: str | None, state: GenerationState | None, literals: set[str]
) -> tuple[Event, ...]:
    if made and cause:
        return (Event("Normal", "Renewed", f"{listed(made)} was made anew, because {cause}."),)
    events = []
    if literals:
        message = f"{listed(sorted(literals))} was made, in place of the text that the spec gave."
        events.append(Event("Normal", "Renewed", message))
    # With no record, an added field cannot be told from a lost value.
    if lost := [key for key in made if state is None or key in state.keys]:
        message = f"The Secret did not have {listed(lost)}, so its value is new."
        events.append(Event("Warning", "ValuesReplaced", message))
    return tuple(events)


def _events_if_lost(request: SecretRequest, made: list[str]) -> tuple[Event, ...]:
    message = (
        "The Secret was deleted, and is made anew. Its generated values are new, so whatever "
        "knows the old ones needs an update."
    )
    lost = request.reported.generated_at or request.reported.secret_uid
    return (Event("Warning", "ValuesReplaced", message, lost),) if lost and made else ()


def htpasswd_with_login(
    auth_key: str,
    data: Mapping[str, bytes],
    held: Mapping[str, bytes],
    randomness: RandomSource,
    is_checked: bool = False,
    known_hash: bytes = b"",
) -> bytes:
    """Return the htpasswd file of `held`, with one line for the user and password of `data`."""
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
        index: match[1]
        for index, line in named[:_MAX_CHECKED_LINES]
        if PASSWORD in held and (match := AUTH_LINE.match(line))
        if (is_checked and _user(line) == earlier_user)
        or randomness.is_hash_of(held[PASSWORD], match[1])
    }
    kept_hash = next(iter(hashes.values()), None) if password == held.get(PASSWORD) else None
    hashed = kept_hash or password_hash(password, known_hash, randomness)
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


def password_hash(password: bytes, known: bytes, randomness: RandomSource) -> bytes:
    """Return a known hash if it fits the password, or else a new one."""
    fits = AUTH_LINE.fullmatch(b":" + known) and randomness.is_hash_of(password, known)
    return known if fits else randomness.hash_password(password)


def _is_hash_checked(source: Secret, auth_key: str, keyring: Keyring) -> bool:
    """Whether the seal shows that we made or checked the hash. That saves 60 ms at each sync."""
    record = records.read(source)
    if not (record and record.generated and record.generated.auth_key == auth_key):
        return False
    ours = only(source.data, record.keys)
    return keyring.check(source.address, ours, record.seal) is Verdict.SAME


def _merged_users(file: bytes, other: bytes) -> bytes:
    """Return an htpasswd file with the lines of another one whose users it lacks."""
    users = set(map(_user, file.splitlines()))
    added = (line for line in other.splitlines(keepends=True) if _user(line) not in users)
    return _joined(file, b"".join(added))


def _user(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _joined(file: bytes, more: bytes) -> bytes:
    return file + b"\n" * bool(file and more and not file.endswith(b"\n")) + more


def public_key(private: bytes, held: bytes = b"") -> bytes:
    """Return the public key. The held one stays if it fits, since it may have a comment."""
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
