"""Decide a generated Secret's values, and what follows from them: a hash, or a public key.

The Secret is the only copy of its values, so what it holds stays until it is due for renewal.
"""

import re
from collections.abc import Iterator, Mapping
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
from ophooks.secrets import records, seals

# Checking a hash of a higher cost would hold a hook for seconds, so it is replaced.
AUTH_LINE = re.compile(rb"[^:\n]*:(\$2[aby]\$(?:0[4-9]|1[0-2])\$[./A-Za-z0-9]{53})")
_MAX_CHECKED_LINES = 4
_SECRET_DELETED = (
    "The Secret was deleted, and is made anew. Its generated values are new, so whatever knows the "
    "old ones needs an update."
)

Data = Mapping[str, bytes]


@dataclass
class ObservedGenerator:
    """A generator and its Secret, as one sync finds them."""

    request: SecretRequest
    secret: Secret | None  # The live Secret, or the one before a rename.
    randomness: generators.RandomSource
    keyring: Keyring
    now: datetime

    def __post_init__(self) -> None:
        source, secret = self.request.source, self.secret
        assert isinstance(source, GeneratedSource)
        self.parent, self.second = self.request.parent, self.now.replace(microsecond=0)
        self.generator, self.rules = source.generator, source.generator.rules
        self.data = secret.data if secret else {}
        self.present = {key: value for key, value in self.data.items() if value}
        self.record = record = records.read(secret) if secret else None
        self.state = state = record.generated if record else None
        # The fields whose value came from the manifest, and must not pass for random.
        given = {*record.keys} - {*state.keys, *state.carried} if record and state else set()
        texts = (key for key, rule in self.rules.items() if isinstance(rule, generators.TextRule))
        self._literals = given.intersection(texts)
        self._renew = "remove it" if isinstance(source, AnnotatedSource) else "change spec.revision"

    def values(self) -> ResolvedData:
        rules, state = self.rules, self.state or self.first_state()
        cause = self.why_due(state)
        held = self.held_values(is_due=bool(cause))
        made = [key for key in rules if cause or key not in held]
        generated = held | {key: self.randomness.make(rules[key]) for key in made}
        after = structs.replace(self.up_to_date(state, renewed=bool(cause)), item="")
        unasked = () if cause else tuple(sorted(set(made) - self._literals))
        events = tuple(self._events(made, cause))
        return replace(self.derive(generated, after), unasked=unasked, events=events)

    def first_state(self, revision: str | None = None) -> GenerationState:
        """Return the state of values that are new or taken over. Only a revision renews those."""
        taken_over = self.request.reported.revision_at_takeover if self.secret else None
        revision = revision if taken_over is None else taken_over
        return GenerationState(self.second, self.parent.uid, self.parent.generation, revision)

    def why_due(self, state: GenerationState) -> str | None:
        """Return why the values must be made anew, if they must."""
        generator, parent, now = self.generator, self.parent, self.now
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
        at, revision = self.second if renewed else state.at, self.generator.revision
        asked = digest(revision) if revision else state.revision_digest or ""
        return GenerationState(at, self.parent.uid, self.parent.generation, asked, item=state.item)

    def held_values(self, *, is_due: bool = False) -> dict[str, bytes]:
        """Return the generated values that the Secret has. Raise if they must not be built on."""
        state, held = self.state, self._held()
        if state and state.uid == self.parent.uid and state.generation > self.parent.generation:
            raise Outdated("the Secret is from a newer spec than this request has")
        if not (state or is_due):
            _check_take_over(self.generator, held)
        return only(held, (key for key in self.rules if key not in self._literals))

    def derive(self, generated: Data, state: GenerationState, hashed: bytes = b"") -> ResolvedData:
        """Return the values with all that goes with them. A hash that is given stays if it fits."""
        generator, before, held, carried = self.generator, self.state, self._held(), self._carried()
        data, earlier_keys = {**generator.given, **generated}, before.previous if before else {}
        # Before any renewal a previousKey has the present value, so pods can always name it.
        for field, key in generator.previous_keys.items():
            old = held.get(field, generated[field])
            is_replaced = old != generated[field]
            data[key] = old if is_replaced else held.get(earlier_keys.get(field, key), old)
        if auth_key := generator.auth_key:
            # A seal that shows that we made or checked the hash saves 60 ms at each sync.
            was_checked = before is not None and before.auth_key == auth_key
            is_checked = was_checked and self.check_seal() is Verdict.SAME
            data[auth_key] = self.htpasswd(data[USERNAME], data[PASSWORD], held, is_checked, hashed)
        if generator.has_public_key:
            data[PUBLIC_KEY] = self.public_key(data[PRIVATE_KEY], held.get(PUBLIC_KEY, b""))
        state = structs.replace(
            state,
            keys=tuple(sorted(generator.rules)),
            auth_key=generator.auth_key or "",
            carried=tuple(sorted(carried)),
            previous=dict(generator.previous_keys),
        )
        return ResolvedData(carried | data, generated=state, notes=tuple(_notes(generator, data)))

    def check_seal(self) -> Verdict:
        return seals.check_seal(self.secret, self.keyring) if self.secret else Verdict.UNKNOWN

    def htpasswd(
        self, user: bytes, password: bytes, held: Data, is_checked: bool = False, known: bytes = b""
    ) -> bytes:
        """Return the htpasswd file of `held`, with one line for this user and password."""
        auth_key, earlier_user = self.generator.auth_key or "", held.get(USERNAME)
        if len(password) > generators.MAX_PASSWORD_BYTES:
            raise Problem(
                Reason.INVALID_VALUE,
                f"The Secret's password is longer than the {generators.MAX_PASSWORD_BYTES} bytes "
                f"that bcrypt reads. Shorten it, or {self._renew} to get a new one.",
            )
        # The file may have other users. An earlier user's line is ours if it has our password.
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
        hashed = kept_hash or self.password_hash(password, known)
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
                f"or {self._renew} to get a new one.",
            ) from None
        is_same_key = held.split()[:2] == public.split() and len(held.splitlines()) == 1
        return held if is_same_key else public

    def _held(self) -> dict[str, bytes]:
        """Return the present values. The htpasswd file gets the users of its earlier key too."""
        held, record, state = self.present, self.record, self.state
        if not (auth_key := self.generator.auth_key):
            return held
        earlier = {AUTH}
        if record and state:
            # The record forgets the key when it can no longer vouch for the hash.
            unnamed = () if auth_key in record.keys else {*record.keys} - {*state.carried, PASSWORD}
            earlier = {state.auth_key} if state.auth_key else set(unnamed)
        file = held.get(auth_key, b"")
        for key in sorted(earlier & held.keys() - self.request.source.named_keys):
            if any(map(AUTH_LINE.match, held[key].splitlines())) or not state:
                users = set(map(_user, held[key].splitlines()))
                more = (line for line in file.splitlines(keepends=True) if _user(line) not in users)
                file = _joined(held[key], b"".join(more))
        return held | {auth_key: file}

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

    def _events(self, made: list[str], cause: str | None) -> Iterator[Event]:
        reported = self.request.reported
        if self.request.target.record_id and not (self.state or reported.generated_at):
            return  # These are the first values that it merges.
        if self.secret is None:
            if made and (before := reported.generated_at or reported.secret_uid):
                yield Event("Warning", "ValuesReplaced", _SECRET_DELETED, before)
        elif made and cause:
            yield Event("Normal", "Renewed", f"{listed(made)} was made anew, because {cause}.")
        else:
            if literals := sorted(self._literals):
                message = f"{listed(literals)} was made, in place of the text that the spec gave."
                yield Event("Normal", "Renewed", message)
            # With no record, an added field cannot be told from a lost value.
            yield from events_for_lost([k for k in made if not self.state or k in self.state.keys])


def events_for_lost(keys: list[str]) -> tuple[Event, ...]:
    message = f"The Secret did not have {listed(keys)}, so its value is new."
    return (Event("Warning", "ValuesReplaced", message),) if keys else ()


def _check_take_over(generator: generators.Generator, held: Data) -> None:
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


def _notes(generator: generators.Generator, data: Data) -> Iterator[Note]:
    if generator.shadowed:
        message = f"{listed(generator.shadowed)} in spec.data is not used, because it is generated."
        yield Note("KeyClash", "DuplicateKeys", message)
    bits = ssh_keys.rsa_bits(data[PRIVATE_KEY]) if generator.has_public_key else None
    if bits and bits < generators.MIN_RSA_BITS:
        message = f"The RSA key has only {bits} bits. Change spec.revision to get a safe one."
        yield Note("WeakKey", "ShortRsaKey", message)


def _user(line: bytes) -> bytes:
    return line.partition(b":")[0]


def _joined(file: bytes, more: bytes) -> bytes:
    return file + b"\n" * bool(file and more and not file.endswith(b"\n")) + more
