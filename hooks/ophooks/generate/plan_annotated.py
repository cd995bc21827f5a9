"""Decide the values of a Secret with mittwald's annotations: only what it lacks is made."""

from collections.abc import Iterable

from ophooks.base.formats import digest
from ophooks.base.problems import Event, Note, Problem, Reason, listed, quoted
from ophooks.generate.plan_values import Data, ObservedGenerator, events_for_lost
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.resources import mittwald_annotations
from ophooks.resources.generators import AUTH, PASSWORD, PRIVATE_KEY, PUBLIC_KEY, USERNAME
from ophooks.resources.mittwald_annotations import AnnotatedSource
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records

MAX_REMEMBERED = 100  # Values of `regenerate`.


def request(secret: Secret, earlier_versions: Iterable[Secret]) -> SecretRequest:
    """Return a Secret's request, with the values that an apply, and not a person, has wiped.

    An empty key wipes its value. A client-side apply also removes a key, or all of `data`, that
    the manifest no longer has or has as null. A replace removes all, with our record.
    """
    if records.is_copy(secret):
        raise Problem(
            Reason.CONFLICT,
            "This is a copy of a Secret with generated values, so it gets none of its own. To "
            f"change that, remove the annotation {records.key_of(secret)}. Its values stay.",
        )
    record, keys = records.read(secret), _wiped_keys(secret)
    for earlier in earlier_versions if keys else ():
        is_whole = not record and records.is_active(earlier) and not _wiped_keys(earlier)
        if is_whole or (record and all(map(earlier.data.get, keys))):
            before, after = map(mittwald_annotations.last_applied, (earlier, secret))
            if record and before == after and after.get("data", {}) is not None:
                keys &= {*secret.data, *mittwald_annotations.applied_keys(secret)}
            state = records.generation_state(earlier)
            return mittwald_annotations.parse(secret, only(earlier.data, keys), state)
    return mittwald_annotations.parse(secret)


def values(observed: ObservedGenerator, source: AnnotatedSource, secret: Secret) -> ResolvedData:
    """Return the value of each key that the annotations name."""
    generator, state = source.generator, observed.state or source.wiped_state
    held = only({**source.wiped, **observed.present}, generator.keys)
    renewed, seen, notes = _renewal(source, state, has_values=bool(held.keys() & generator.rules))
    made = [key for key in generator.rules if key in renewed or key not in held]
    lost = [key for key in made if key not in renewed and state and key in state.keys]
    public = PUBLIC_KEY if generator.has_public_key else None
    for key, follower in ((PASSWORD, generator.auth_key), (PRIVATE_KEY, public)):
        if key in made and follower in held and not (renewed or lost):
            raise Problem(
                Reason.INVALID_VALUE,
                f"The Secret has {quoted(follower)}, but not the {quoted(key)} that goes with it. "
                f"Put that back, or remove {quoted(follower)} to get both anew.",
            )
    data = held | {key: observed.randomness.make(generator.rules[key]) for key in made}
    data |= _derived(observed, secret, data, held)

    stated = mittwald_annotations.applied_keys(secret)
    placeholders = (key for key in data if not stated.get(key, True) or secret.data.get(key) == b"")
    notes += map(mittwald_annotations.placeholder_warning, sorted(placeholders))
    at = state.at if state and not renewed else observed.second
    after = GenerationState(at, secret.uid, 0, " ".join(seen), tuple(sorted(generator.rules)))
    events = events_for_lost(lost)
    if renewed:
        message = f"{listed(sorted(renewed))} was made anew, because regenerate has a new value."
        events = (Event("Normal", "Renewed", message), *events)
    unasked = tuple(key for key in made if key not in renewed)
    return ResolvedData(data, generated=after, notes=tuple(notes), unasked=unasked, events=events)


def _wiped_keys(secret: Secret) -> set[str]:
    """Return the keys of our last write that have no value now. With no record, any key counts."""
    record = records.read(secret)
    keys = record.keys if record else mittwald_annotations.source_of(secret).generator.keys
    return {key for key in keys if not secret.data.get(key)}


def _renewal(
    source: AnnotatedSource, state: GenerationState | None, *, has_values: bool
) -> tuple[set[str], list[str], list[Note]]:
    """Return the keys to renew, a digest of each value of `regenerate` so far, and warnings."""
    seen = ((state and state.revision_digest) or "").split()
    if not source.regenerate:
        return set(), seen, []
    current = digest(source.regenerate)
    after = [*(earlier for earlier in seen if earlier != current), current][-MAX_REMEMBERED:]
    if current in seen:
        return set(), after, []
    if state is None:
        message = (
            "regenerate may be an old request, so the values stay. To renew them, give the "
            "annotation regenerate a new value."
        )
        return set(), after, [Note("Regenerate", "NotRenewed", message)] if has_values else []
    try:
        return mittwald_annotations.keys_to_renew(source), after, []
    except Problem as problem:
        return set(), seen, [Note("Regenerate", "NotRenewed", problem.message)]


def _derived(observed: ObservedGenerator, secret: Secret, data: Data, held: Data) -> Data:
    """Return the user name, hash or public key, where it is missing or follows a new value."""
    generator = observed.generator
    if generator.has_public_key:
        is_kept = PUBLIC_KEY in held and data[PRIVATE_KEY] == held.get(PRIVATE_KEY)
        return {} if is_kept else {PUBLIC_KEY: observed.public_key(data[PRIVATE_KEY])}
    if not generator.auth_key:
        return {}
    is_new = data[PASSWORD] != held.get(PASSWORD)
    user = held.get(USERNAME) or held.get(AUTH, b"").partition(b":")[0]
    names_user = mittwald_annotations.USERNAME in secret.annotations
    if not user or (is_new and PASSWORD in held and names_user):
        user = generator.given[USERNAME]
    if AUTH in held and not is_new:
        return {USERNAME: user}
    return {USERNAME: user, AUTH: observed.htpasswd(user, data[PASSWORD], held)}
