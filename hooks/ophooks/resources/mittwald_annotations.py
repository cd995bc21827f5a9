"""Parse mittwald's annotations on a plain Secret into a request to merge generated values in."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ophooks.base import formats, metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTOGENERATE, GENERATOR_TYPE, MITTWALD
from ophooks.base.problems import Note, Problem, did_you_mean, invalid, located, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.keys import normalise
from ophooks.onepassword.values import GenerationState
from ophooks.resources import generators
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Target

REGENERATE, USERNAME = f"{MITTWALD}regenerate", f"{MITTWALD}basic-auth-username"
MAX_KEYS = 1000

_KINDS = {"string": "StringSecret", "basic-auth": "BasicAuth", "ssh-keypair": "SSHKeyPair"}
# From the fields of those kinds to the annotations.
_FIELDS = {"length": "length", "encoding": "encoding", "username": "basic-auth-username"}
STATED_NAMES = ("autogenerate", "type", "regenerate", *_FIELDS.values())
_NAMES = (*STATED_NAMES, "secure", "autogenerate-generated-at")
# The values of `regenerate` that mean all keys: yes, a number or a time, but not 2fa-seed.
_ALL_KEYS = re.compile(r"(?:yes|true|v?[0-9])[-0-9.:_+/ TZ]*", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class AnnotatedSource(GeneratedSource):
    """Generated values for the keys that a Secret lacks."""

    regenerate: str = ""  # The annotation's value, unless that means no.
    # The values that applying the Secret's manifest has just wiped.
    wiped: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    wiped_state: GenerationState | None = None  # A replace wipes the record too.

    removes_keys = False


def parse(
    secret: Secret, wiped: Mapping[str, bytes] | None = None, state: GenerationState | None = None
) -> SecretRequest:
    with located("type"):
        secret_rules.check_type_allowed(secret.type)
    # Without this mark, mittwald's generator would replace the values if it ran again.
    secure = {f"{MITTWALD}secure": "yes"}
    record_id = metadata_keys.GENERATED_RECORD_ID
    target = Target(secret.name, secret.type, {}, secure, Mode.MERGE, record_id=record_id)
    source = replace(source_of(secret), wiped=wiped or {}, wiped_state=state)
    return SecretRequest(secret, source, target)


def source_of(secret: Secret) -> AnnotatedSource:
    regenerate = secret.annotations.get(REGENERATE, "").strip()
    is_off = regenerate.lower() == "no" or metadata_keys.parse_switch(regenerate) is False
    return AnnotatedSource(generator=_generator(secret), regenerate="" if is_off else regenerate)


def keys_to_renew(source: AnnotatedSource) -> set[str]:
    """Return the keys that `regenerate` names. Raise for a typo, which must not renew them all."""
    keys, entries = set(source.generator.rules), _entries(source.regenerate)
    for entry in entries or filter(None, [source.regenerate]):
        if entry not in keys and not _ALL_KEYS.fullmatch(entry):
            hint = f'{did_you_mean(entry, keys)} For all keys, write "yes", a number or a date.'
            message = f"{quoted(entry)} is not a generated key, so nothing is renewed.{hint}"
            raise _invalid(REGENERATE, message)
    return keys.intersection(entries) or (keys if entries else set())


def misspelt(secret: Resource) -> dict[str, Note]:
    """Return a warning for each annotation that has mittwald's prefix, and that nothing reads."""
    notes = {}
    for key in secret.annotations:
        if key.startswith(MITTWALD) and (name := key.removeprefix(MITTWALD)) not in _NAMES:
            message = f"Nothing reads the annotation {quoted(key)}.{did_you_mean(name, _NAMES)}"
            notes[key] = Note("Annotation", "UnknownAnnotation", message)
    return notes


def last_applied(secret: Resource) -> Json:
    """Return the Secret's manifest, if a client-side apply has noted it."""
    return formats.load(secret.annotations.get(metadata_keys.KUBECTL_LAST_APPLIED, ""))


def applied_keys(secret: Resource) -> Json:
    parts = map(last_applied(secret).get, ("data", "stringData"))
    return {key: text for part in parts if isinstance(part, dict) for key, text in part.items()}


def placeholder_warning(key: str) -> Note:
    message = (
        f"The Secret's manifest has {quoted(key)} with no value, so each apply wipes the "
        "generated one, and a diff shows it. Remove that key from the manifest."
    )
    return Note("Placeholder", "EmptyPlaceholder", message)


def _generator(secret: Secret) -> generators.Generator:
    """Return the generator of the manifest that says the same as the annotations."""
    annotations = secret.annotations
    named = annotations.get(GENERATOR_TYPE) or "string"
    if named not in _KINDS:
        hint = f"{did_you_mean(named, _KINDS)} The types are {', '.join(_KINDS)}."
        raise _invalid(GENERATOR_TYPE, f"There is no type {quoted(named)}.{hint}")
    fields = {key: annotations.get(MITTWALD + name, "") for key, name in _FIELDS.items()}
    keys = _keys(secret) if named == "string" else []
    spec = {**fields, "fields": [fields | {"fieldName": key} for key in keys]}
    try:
        return generators.parse(_KINDS[named], spec)
    except Problem as problem:
        name = _FIELDS.get(str(problem.where[-1]), "length")
        raise _invalid(MITTWALD + name, re.sub(r"^Invalid \S+: ", "", problem.message)) from None


def _keys(secret: Secret) -> list[str]:
    keys = _entries(secret.annotations.get(AUTOGENERATE, ""))
    if not 0 < len(keys) <= MAX_KEYS:
        raise _invalid(AUTOGENERATE, f"List 1 to {MAX_KEYS} keys, with commas between them.")
    for key in keys:
        if normalise(key) != key:
            advice = 'Use Latin letters, digits, "-", "_" and ".", and commas between keys.'
            raise _invalid(AUTOGENERATE, f"{quoted(key)} is not valid for a Secret. {advice}")
    return keys


def _entries(text: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


def _invalid(annotation: str, message: str) -> Problem:
    return invalid(f"Invalid {annotation}: {message}", "metadata", "annotations", annotation)
