"""Decide a generated Secret's values, and what follows from them: a hash, or a public key.

The Secret is the only copy of its values, so what it holds stays until it is due for renewal.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from msgspec import structs

from ophooks.base import ssh_keys
from ophooks.base.formats import Keyring, Verdict, digest
from ophooks.base.problems import Event, Note, Outdated, Problem, Reason, listed, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.resources import generators
from ophooks.resources.generators import AUTH, PASSWORD, PRIVATE_KEY, PUBLIC_KEY, USERNAME
from ophooks.resources.mittwald_annotations import AnnotatedSource
from ophooks.resources.requests import GeneratedSource, SecretRequest
from ophooks.secrets import records

# Checking a hash of a higher cost would hold a hook for seconds, so it is replaced.
AUTH_LINE = re.compile(rb"[^:\n]*:(\$2[aby]\$(?:0[4-9]|1[0-2])\$[./A-Za-z0-9]{53})")
_MAX_CHECKED_LINES = 4

_Data = Mapping[str, bytes]


@dataclass(frozen=True)
class ObservedGenerator:
    """A generator and its Secret, as one sync finds them."""

    request: SecretRequest
    secret: Secret | None  # The live Secret, or the one before a rename.
    randomness: generators.RandomSource
    keyring: Keyring
    now: datetime

    @property
    def generator(self) -> generators.Generator:
        assert isinstance(self.request.source, GeneratedSource)
        return self.request.source.generator

    @property
    def data(self) -> _Data:
        return self.secret.data if self.secret else {}

    @property
    def record(self) -> records.Record | None:
        return records.read(self.secret) if self.secret else None

    @property
    def state(self) -> GenerationState | None:
        """When and for which spec the Secret's values were generated, if they were."""
        return self.record.generated if self.record else None

    def values(self) -> ResolvedData:
        """Return the values, kept or new."""
        rules, state = self.generator.rules, self.state or self.first_state()
        cause = self.why_due(state)
        held = self.held_values(is_due=bool(cause))
        made = [key for key in rules if cause or key not in held]
        generated = held | {key: self.randomness.make(rules[key]) for key in made}
        after = structs.replace(self.up_to_date(state, renewed=bool(cause)), item="")
        unasked = () if cause else tuple(sorted(set(made) - self._literals()))
        events = self._events(made, cause)
        return replace(self.with_derived(generated, after), unasked=unasked, events=events)

    def first_state(self, revision: str | None = None) -> GenerationState:
        """Return the state of values that are new or taken over. Only a revision renews those."""
        parent, now = self.request.parent, self.now.replace(microsecond=0)
        taken_over = self.request.reported.revision_at_takeover if self.secret else None
        revision = revision if taken_over is None else taken_over
        return GenerationState(now, parent.uid, parent.generation, revision)

    def why_due(self, state: GenerationState) -> str | None:
        """Return why the values must be made anew, if they must."""
        generator, parent, now = self.generator, self.request.parent, self.now
        if generator.revision and state.revision_digest not in (None, digest(generator.revision)):
            return "spec.revision has changed"
        is_edited = state.uid == parent.uid and parent.generation > state.generation
        if generator.renews_each_generation and is_edited:
            return "the spec has changed while forceRegenerate is true"
        if generator.renews_every and now >= state.due_at(generator.renews_every, now):
            return "spec.rotateEvery has passed"
        return None

    def up_to_date(self, state: GenerationState, *, renewed: bool = False) -> GenerationState:
        """Return the state for the spec as it is. Removing spec.revision renews nothing."""
        parent, revision = self.request.parent, self.generator.revision
        at = self.now.replace(microsecond=0) if renewed else state.at
        asked = digest(revision) if revision else state.revision_digest or ""
        return GenerationState(at, parent.uid, parent.generation, asked, item=state.item)

    def held_values(self, *, is_due: bool = False) -> dict[str, bytes]:
        """Return the generated values that the Secret has. Raise if they must not be built on."""
        parent, state = self.request.parent, self.state
        held, literals = self._held(), self._literals()
        if state and state.uid == parent.uid and state.generation > parent.generation:
            raise Outdated("the Secret is from a newer spec than this request has")
        if not (state or is_due):
            _check_take_over(self.generator, held)
        return only(held, (key for key in self.generator.rules if key not in literals))

    def with_derived(
        self, generated: _Data, state: GenerationState, known_hash: bytes = b""
    ) -> ResolvedData:
        """Return the generated values with all that goes with them, such as a public key."""
        generator, held, carried = self.generator, self._held(), self._carried()
        data = {**generator.given, **generated, **self._previous_values(generated, held)}
        if key := generator.auth_key:
            # A seal that shows that we made or checked the hash saves 60 ms at each sync.
            has_same_key = self.state is not None and self.state.auth_key == key
            is_checked = has_same_key and self.check_seal() is Verdict.SAME
            data[key] = self.htpasswd(data, held, is_checked, known_hash)
        if generator.has_public_key:
            data[PUBLIC_KEY] = self.public_key(data[PRIVATE_KEY], held.get(PUBLIC_KEY, b""))
        state = structs.replace(
            state,
            keys=tuple(sorted(generator.rules)),
            auth_key=generator.auth_key or "",
            carried=tuple(sorted(carried)),
            previous=dict(generator.previous_keys),
        )
        return ResolvedData(carried | data, generated=state, notes=_notes(generator, data))

    def check_seal(self) -> Verdict:
        """Return whether the Secret still has the values that we wrote."""
        if not (self.secret and self.record):
            return Verdict.UNKNOWN
        ours = only(self.secret.data, self.record.keys)
        return self.keyring.check(self.secret.address, ours, self.record.seal)

    def htpasswd(
        self, data: _Data, held: _Data, is_checked: bool = False, known_hash: bytes = b""
    ) -> bytes:
        """Return the htpasswd file of `held`, with one line for the user and password of `data`."""
        auth_key, password = self.generator.auth_key or "", data[PASSWORD]
        if len(password) > generators.MAX_PASSWORD_BYTES:
            raise Problem(
                Reason.INVALID_VALUE,
                f"The Secret's password is longer than the {generators.MAX_PASSWORD_BYTES} bytes "
                f"that bcrypt reads. Shorten it, or {self._how_to_renew} to get a new one.",
            )
        # The file may have other users. An earlier user's line is ours if it has our password.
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
            or self.randomness.is_hash_of(held[PASSWORD], match[1])
        }
        kept_hash = next(iter(hashes.values()), None) if password == held.get(PASSWORD) else None
        hashed = kept_hash or self.password_hash(password, known_hash)
        ours = [index for index, line in enumerate(lines) if index in hashes or _user(line) == user]
        if earlier_user not in (None, user) and set(ours) - hashes.keys():
            raise Problem(
                Reason.INVALID_VALUE,
                f"{quoted(auth_key)} has a line for the new user name with another password. "
                "Choose another name, or remove that line.",
            )
        if not ours:
            return _joined(b"".join(lines), user + b":" + hashed + b"\n" * bool(lines))
        first = lines[ours[0]]
        lines[ours[0]] = user + b":" + hashed + first[len(first.rstrip(b"\r\n")) :]
        return b"".join(line for index, line in enumerate(lines) if index not in ours[1:])

    def password_hash(self, password: bytes, known: bytes) -> bytes:
        """Return a known hash if it fits the password, or else a new one."""
        fits = AUTH_LINE.fullmatch(b":" + known) and self.randomness.is_hash_of(password, known)
        return known if fits else self.randomness.hash_password(password)

    def public_key(self, private: bytes, held: bytes = b"") -> bytes:
        """Return the public key. The held one stays if it fits, since it may have a comment."""
        try:
            public = ssh_keys.public_key(private)
        except ssh_keys.Unreadable:
            raise Problem(
                Reason.INVALID_VALUE,
                f"The Secret's {quoted(PRIVATE_KEY)} is not {ssh_keys.READABLE}. Put the key back, "
                f"or {self._how_to_renew} to get a new one.",
            ) from None
        is_same_key = held.split()[:2] == public.split() and len(held.splitlines()) == 1
        return held if is_same_key else public

    @property
    def _how_to_renew(self) -> str:
        is_annotated = isinstance(self.request.source, AnnotatedSource)
        return "remove it" if is_annotated else "change spec.revision"

    def _held(self) -> dict[str, bytes]:
        """Return the Secret's values that are not empty.

        The htpasswd file also gets the users of the key that it was under before.
        """
        held = {key: value for key, value in self.data.items() if value}
        auth_key, record, state = self.generator.auth_key, self.record, self.state
        if not auth_key:
            return held
        earlier = {AUTH}
        if record and state:
            # The record forgets the key when it can no longer vouch for the hash.
            unnamed = () if auth_key in record.keys else {*record.keys} - {*state.carried, PASSWORD}
            earlier = {state.auth_key} if state.auth_key else set(unnamed)
        file = held.get(auth_key, b"")
        for key in sorted(earlier & held.keys() - self.request.source.named_keys):
            if any(map(AUTH_LINE.match, held[key].splitlines())) or not state:
                file = _merged_users(held[key], file)
        return held | {auth_key: file}

    def _previous_values(self, generated: _Data, held: _Data) -> dict[str, bytes]:
        """Return the value of each previousKey. Before any renewal it is the present one.

        So the key always exists, for the pods and templates that name it.
        """
        earlier_keys, values = self.state.previous if self.state else {}, {}
        for field, key in self.generator.previous_keys.items():
            old = held.get(field, generated[field])
            is_replaced = old != generated[field]
            values[key] = old if is_replaced else held.get(earlier_keys.get(field, key), old)
        return values

    def _literals(self) -> set[str]:
        """Return the fields whose value came from the manifest, and must not pass for random."""
        if not (self.record and self.state):
            return set()
        rules = self.generator.rules
        texts = {key for key in rules if isinstance(rules[key], generators.TextRule)}
        return texts & set(self.record.keys) - {*self.state.keys, *self.state.carried}

    def _carried(self) -> dict[str, bytes]:
        """Return the keys that are not ours, and that a new name or an apply would lose."""
        secret, record, state = self.secret, self.record, self.state
        if secret is None:
            return {}
        names = set(state.carried if state else ())
        if not (record or isinstance(secret, records.MergedSecret)):
            names = set(managed_fields.applied_keys(secret))
        if secret.name != self.request.target.name:
            names |= secret.data.keys() - set(record.keys if record else ())
        if self.generator.auth_key and not state:
            names -= {AUTH}  # It would be wrong after the next renewal.
        return only(secret.data, names - self.request.source.named_keys)

    def _events(self, made: list[str], cause: str | None) -> tuple[Event, ...]:
        if self.request.target.record_id and not (self.state or self.request.reported.generated_at):
            return ()  # These are the first values that it merges.
        if self.secret is None:
            message = (
                "The Secret was deleted, and is made anew. Its generated values are new, so "
                "whatever knows the old ones needs an update."
            )
            before = self.request.reported.generated_at or self.request.reported.secret_uid
            return (Event("Warning", "ValuesReplaced", message, before),) if before and made else ()
        if made and cause:
            return (Event("Normal", "Renewed", f"{listed(made)} was made anew, because {cause}."),)
        events = []
        if literals := sorted(self._literals()):
            message = f"{listed(literals)} was made, in place of the text that the spec gave."
            events.append(Event("Normal", "Renewed", message))
        # With no record, an added field cannot be told from a lost value.
        lost = [key for key in made if self.state is None or key in self.state.keys]
        return (*events, *events_for_lost(lost))


def events_for_lost(keys: list[str]) -> tuple[Event, ...]:
    message = f"The Secret did not have {listed(keys)}, so its value is new."
    return (Event("Warning", "ValuesReplaced", message),) if keys else ()


def _check_take_over(generator: generators.Generator, held: _Data) -> None:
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


def _notes(generator: generators.Generator, data: _Data) -> tuple[Note, ...]:
    notes = []
    if generator.shadowed:
        message = f"{listed(generator.shadowed)} in spec.data is not used, because it is generated."
        notes.append(Note("KeyClash", "DuplicateKeys", message))
    bits = ssh_keys.rsa_bits(data[PRIVATE_KEY]) if generator.has_public_key else None
    if bits and bits < generators.MIN_RSA_BITS:
        message = f"The RSA key has only {bits} bits. Change spec.revision to get a safe one."
        notes.append(Note("WeakKey", "ShortRsaKey", message))
    return tuple(notes)


def _merged_users(file: bytes, other: bytes) -> bytes:
    """Return an htpasswd file with the lines of another one whose users it lacks."""
    users = set(map(_user, file.splitlines()))
    added = (line for line in other.splitlines(keepends=True) if _user(line) not in users)
    return _joined(file, b"".join(added))


def _user(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _joined(file: bytes, more: bytes) -> bytes:
    return file + b"\n" * bool(file and more and not file.endswith(b"\n")) + more
