"""A generator with spec.store. New values go to the item first, and the Secret follows the item.

So a value that pods have seen is never replaced because a write failed, or another cluster's won.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from msgspec import structs

from ophooks.base.metadata_keys import IGNORE_TAG, PREFER
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.base.seals import Keyring, Verdict
from ophooks.generate import derived, plan_values
from ophooks.kube.objects import Secret, only
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Field, Item
from ophooks.onepassword.receipts import Receipt
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.push import item_fields, plan_write, write_records
from ophooks.push.plan_write import Seen, Timing, Wanted
from ophooks.push.write_records import WriteRecord
from ophooks.resources import generators, push_spec
from ophooks.resources.generators import PASSWORD, USERNAME, Generator, RandomSource, Rule
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import records

_MAX_REVISIONS = 50


@dataclass(frozen=True)
class Stored:
    request: SecretRequest
    generator: Generator
    source: Secret | None  # The live Secret, or the one before a rename.
    randomness: RandomSource
    keyring: Keyring
    timing: Timing
    now: datetime

    def compare(self, seen: Seen, record: WriteRecord) -> Wanted:
        """Return what the item lacks, or what is due for renewal. Raise if both sides differ."""
        item, rules = seen.item, self.generator.rules
        held, kept = self._held(), self._kept(item)
        receipt, before = self._receipt(item), self._recorded()
        state, cause = self._state(item)
        is_linked = bool(item and before and before.item == item.ref.item_id)
        uploads = {key: value for key, value in held.items() if key not in kept}
        if item and (differing := [key for key in held if kept.get(key, held[key]) != held[key]]):
            side, version = push_spec.preference(self.request.parent)
            if version == item.ref.version:
                uploads |= only(held, differing if side == "secret" else ())
            elif not (is_linked and self._were_written_by_us(differing)):
                raise _conflict(seen, item, differing)
        absent = tuple(key for key in rules if key not in held and key not in kept)

        # The Secret takes the item's values before they are renewed, so none is skipped.
        renews = bool(cause and is_linked and before and before.at == state.at)
        served = state.revision_digest or ""
        if renews:
            uploads, absent, state = {}, (), self._current(state, renewed=True)
        fields = self._fields(item)
        labels = {key: fields[key].label if key in kept else key for key in rules}
        own = receipts.read(item).get(record.writer) or Receipt(record.writer)
        revisions = dict.fromkeys((*own.revisions, served, state.revision_digest or ""))
        wanted = Wanted(
            structs.replace(
                own,
                generated_at=state.at,
                revisions=tuple(revisions)[-_MAX_REVISIONS:],
                spec=own.spec if cause and not renews else self._spec_digest,
            ),
            {labels[key]: value for key, value in uploads.items()},
            absent,
            tuple(labels.values()) if renews else (),
        )
        if item and wanted.labels and IGNORE_TAG in item.tags:
            message = f"{quoted(str(seen.path))} has the tag {IGNORE_TAG}, so nothing is written."
            raise Problem(Reason.IGNORED, f"{message} Remove the tag in 1Password.")
        if item and not (is_linked and held == kept):
            settled_at = plan_write.settled_at(receipt, item, self.timing, self.now)
            return replace(wanted, settled_at=settled_at)
        return wanted

    def completed(self, wanted: Wanted) -> Wanted:
        """Generate the values. That comes last, since an RSA key takes seconds."""
        rules, receipt = self.generator.rules, wanted.receipt
        made = {key: rules[key] for key in wanted.absent}
        if wanted.renewed:
            made = dict(zip(wanted.renewed, rules.values(), strict=True))
        values = {**wanted.values, **{key: self.randomness.make(made[key]) for key in made}}
        if self.generator.auth_key:
            (password,) = values.values()
            receipt = structs.replace(receipt, password_hash=self._hash_of(password))
        fields = tuple(sorted({*receipt.fields, *values}))
        return replace(wanted, values=values, receipt=structs.replace(receipt, fields=fields))

    def events(self, wanted: Wanted) -> tuple[Event, ...]:
        """Return the warning for values that neither side has any more."""
        state, was_made = self._recorded(), self.request.reported.generated_at
        lost = [key for key in wanted.absent if (key in state.keys if state else was_made)]
        message = (
            f"Neither the Secret nor the item has {listed(lost)}, so a new value is being stored."
        )
        return (Event("Warning", "ValuesReplaced", message),) if lost else ()

    def values(self, item: Item) -> ResolvedData:
        """Return the Secret's data, from an item that has every value."""
        receipt, before = self._receipt(item), self._recorded()
        state, cause = self._state(item)
        state = replace(state if cause else self._current(state), item=item.ref.item_id)
        randomness = _KnownHash(self.randomness, receipt.password_hash if receipt else "")
        kept = self._kept(item)
        try:
            made = plan_values.completed(
                self.request, self.generator, self.source, kept, state, randomness, self.keyring
            )
        except Problem as problem:
            message = f"With the item's values, the Secret would be invalid. {problem.message}"
            raise Problem(problem.reason, message) from None
        if before and before.item and before.at != state.at and kept != self._held():
            message = f"{listed(sorted(kept))} was made anew, and is in 1Password."
            return replace(made, events=(Event("Normal", "Renewed", message),))
        return made

    def _state(self, item: Item | None) -> tuple[GenerationState, str | None]:
        """Return what the values are known to be for, and why they are due, if they are."""
        parent, generator, receipt = self.request.parent, self.generator, self._receipt(item)
        state = self._recorded()
        if state is None:
            taken_over = self.request.reported.revision_at_takeover if self.source else None
            is_own = receipt and receipt.writer == write_records.writer_of(parent)
            last = receipt.revisions[-1] if receipt and is_own and receipt.revisions else None
            now = self.now.replace(microsecond=0)
            state = GenerationState(now, parent.uid, parent.generation, taken_over or last)
        # Adding spec.store is no change for forceRegenerate, and nor is one that has been served.
        is_served = receipt is not None and receipt.spec == self._spec_digest
        if is_served or not state.item or state.uid != parent.uid:
            state = replace(state, uid=parent.uid, generation=parent.generation)
        if receipt and receipt.generated_at:
            revision = self._revision_served(state, receipt)
            state = replace(state, at=receipt.generated_at, revision_digest=revision)
        cause = generators.why_due(generator, parent, state, None, self.now)
        return (state if cause else self._current(state)), cause

    def _revision_served(self, state: GenerationState, receipt: Receipt) -> str | None:
        """Return the digest of the spec.revision that the item's values are for."""
        asked = generators.revision_after(self.generator, state)
        if self.generator.revision and asked in receipt.revisions:
            return asked
        # spec.revision may have changed again before the Secret took the last one's values.
        is_behind = state.at != receipt.generated_at and state.revision_digest in receipt.revisions
        is_due = asked != state.revision_digest
        return receipt.revisions[-1] if is_behind and is_due else state.revision_digest

    def _current(self, state: GenerationState, *, renewed: bool = False) -> GenerationState:
        return replace(
            state,
            at=self.now.replace(microsecond=0) if renewed else state.at,
            generation=self.request.parent.generation,
            revision_digest=generators.revision_after(self.generator, state),
        )

    def _recorded(self) -> GenerationState | None:
        return records.generation_state(self.source) if self.source else None

    def _held(self) -> dict[str, bytes]:
        return plan_values.held_values(self.request, self.generator, self.source)

    def _fields(self, item: Item | None) -> dict[str, Field]:
        """Return each key's field. A person's "Password" counts too, or a second would be made."""
        fields = {key: one for key, one in item_fields.fields_of(item).items() if one.value}
        rules, owned = self.generator.rules, receipts.owners(item)
        writer = write_records.writer_of(self.request.parent)
        loose = {
            key.casefold(): one
            for key, one in fields.items()
            if key not in rules and (one.label not in owned or owned[one.label].writer == writer)
        }
        return {
            key: one for key in rules if (one := fields.get(key) or loose.pop(key.casefold(), None))
        }

    def _kept(self, item: Item | None) -> dict[str, bytes]:
        return {key: field.value for key, field in self._fields(item).items()}

    def _receipt(self, item: Item | None) -> Receipt | None:
        """Return the latest receipt for these values. Another manifest may have made them."""
        found = only(receipts.owners(item), (one.label for one in self._fields(item).values()))
        return max(found.values(), key=lambda one: one.at or plan_write.LONG_AGO, default=None)

    def _were_written_by_us(self, keys: list[str]) -> bool:
        record = records.read(self.source) if self.source else None
        if not (self.source and record and record.generated):
            return False
        ours = only(self.source.data, record.keys)
        is_edited = self.keyring.check(self.source.address, ours, record.seal) is Verdict.CHANGED
        return not is_edited and set(keys) <= set(record.generated.keys)

    def _hash_of(self, password: bytes) -> str:
        """Return the Secret's own hash of a password, or else a new one."""
        if len(password) > generators.MAX_PASSWORD_BYTES:
            return ""
        data: Mapping[str, bytes] = self.source.data if self.source else {}
        user = self.generator.given[USERNAME] + b":"
        lines = data.get(self.generator.auth_key or "", b"").splitlines()
        own = next((derived.AUTH_LINE.match(one) for one in lines if one.startswith(user)), None)
        known = own[1].decode() if own and data.get(PASSWORD) == password else ""
        return _KnownHash(self.randomness, known).hash_password(password).decode()

    @property
    def _spec_digest(self) -> str:
        return generators.digest(self.request.source.spec.decode())


@dataclass(frozen=True)
class _KnownHash:
    """A source of randomness that gives a known hash, where that fits the password."""

    other: RandomSource
    known: str

    def make(self, rule: Rule) -> bytes:
        return self.other.make(rule)

    def is_hash_of(self, password: bytes, hashed: bytes) -> bool:
        return self.other.is_hash_of(password, hashed)

    def hash_password(self, password: bytes) -> bytes:
        known = self.known.encode()
        fits = derived.AUTH_LINE.fullmatch(b":" + known) and self.is_hash_of(password, known)
        return known if fits else self.other.hash_password(password)


def _conflict(seen: Seen, item: Item, keys: list[str]) -> Problem:
    return Problem(
        Reason.WRITE_CONFLICT,
        f"The Secret and {quoted(str(seen.path))} have different values for {listed(keys)}, so "
        f"neither is changed. To keep the item's, annotate this manifest with "
        f"{PREFER}=item@{item.ref.version}. To keep the Secret's, use secret@{item.ref.version}.",
    )
