"""Decide a generated Secret's values. The Secret is their only copy, so what it holds stays."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from ophooks.base import ssh_keys
from ophooks.base.problems import Event, Note, Outdated, Problem, Reason, listed
from ophooks.base.seals import Keyring
from ophooks.generate import derived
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
) -> ResolvedData:
    """Return the generated values with all that goes with them, such as a hash or a public key."""
    held, data = _held(request, generator, source), {**generator.given, **generated}
    if generator.auth_key:
        is_checked = source is not None and derived.is_hash_checked(
            source, generator.auth_key, keyring
        )
        data[generator.auth_key] = derived.auth(
            generator.auth_key, data, held, randomness, is_checked
        )
    if generator.has_public_key:
        data[PUBLIC_KEY] = derived.public_key(data[PRIVATE_KEY], held.get(PUBLIC_KEY, b""))
    carried = _carried(request, generator, source, records.read(source) if source else None)
    state = replace(
        state,
        keys=tuple(sorted(generator.rules)),
        auth_key=generator.auth_key or "",
        carried=tuple(sorted(carried)),
    )
    return ResolvedData(carried | data, generated=state, notes=_notes(generator, data))


def _held(request: SecretRequest, generator: Generator, source: Secret | None) -> dict[str, bytes]:
    held = {key: value for key, value in source.data.items() if value} if source else {}
    if generator.auth_key:
        record = records.read(source) if source else None
        held[generator.auth_key] = _htpasswd(request, generator.auth_key, held, record)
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
        if any(map(derived.AUTH_LINE.match, held[key].splitlines())) or not state:
            file = derived.merged_users(held[key], file)
    return file


def _check_take_over(generator: Generator, held: Mapping[str, bytes]) -> None:
    """Raise if a takeover would replace a value that mittwald's generator leaves alone."""
    users = (generator.given.get(USERNAME), held.get(USERNAME))
    has_hash = any(derived.has_user(held.get(generator.auth_key or "", b""), one) for one in users)
    if has_hash and PASSWORD not in held:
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


def _carried(
    request: SecretRequest,
    generator: Generator,
    source: Secret | None,
    record: records.Record | None,
) -> dict[str, bytes]:
    """Return the keys that are not ours, and that a new name or an apply would lose."""
    if source is None:
        return {}
    if record and record.generated:
        names = set(record.generated.carried)
    else:
        names = set() if record else set(managed_fields.applied_keys(source))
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
