"""Decide the values of a generator with spec.store.

New values go to the item first, and the Secret follows the item. So a value that pods have seen is
never replaced because a write failed, or because another cluster's write won.
"""

import contextlib
from dataclasses import replace

from msgspec import structs

from ophooks.base import ssh_keys
from ophooks.base.formats import LONG_AGO, Verdict, digest
from ophooks.base.metadata_keys import IGNORE_TAG, PREFER
from ophooks.base.problems import Event, Problem, Reason, listed
from ophooks.generate import plan_values
from ophooks.kube.objects import only
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Field, Item
from ophooks.onepassword.keys import normalise
from ophooks.onepassword.receipts import Receipt
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.push import plan_fields
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.write_records import WriteRecord, writer_of
from ophooks.resources import generators, push_spec
from ophooks.resources.generators import PASSWORD, PRIVATE_KEY, USERNAME

_MAX_REVISIONS = 50


class StoredGenerator(plan_values.ObservedGenerator):
    """A generator with spec.store, as one sync finds it."""

    def compare(self, observed: ObservedItem, record: WriteRecord) -> DesiredFields:
        """Return what the item lacks, or what is due for renewal. Raise if both sides differ."""
        item, rules = observed.item, self.generator.rules
        held, stored = self.held_values(), self._item_values(item)
        receipt, before = self._receipt(item), self.state
        state, cause = self._state_with(item)
        is_linked = bool(item and before and before.item == item.ref.item_id)
        uploads = {key: value for key, value in held.items() if key not in stored}
        if item and (differing := [key for key in held if stored.get(key, held[key]) != held[key]]):
            side, version = push_spec.preference(self.request.parent)
            if version == item.ref.version:
                uploads |= only(held, differing if side == "secret" else ())
            elif not (is_linked and self._may_follow(item, differing)):
                raise _conflict(observed, item, differing)
        absent = tuple(key for key in rules if key not in held and key not in stored)

        # The Secret takes the item's values before they are renewed, so none is skipped.
        renews = bool(cause and is_linked and before and before.at == state.at)
        served = state.revision_digest or ""
        if renews:
            uploads, absent, state = {}, (), self.up_to_date(state, renewed=True)
        fields = self._fields(item)
        labels = {key: fields[key].label if key in fields else key for key in rules}
        own = receipts.read(item).get(record.writer) or Receipt(record.writer)
        revisions = dict.fromkeys((*own.revisions, served, state.revision_digest or ""))
        from_scratch = len(absent) == len(rules) or (own.from_scratch and not (renews or uploads))
        desired = DesiredFields(
            structs.replace(
                own,
                generated_at=state.at,
                from_scratch=from_scratch,
                revisions=tuple(revisions)[-_MAX_REVISIONS:],
                spec=own.spec if cause and not renews else self._spec_digest,
            ),
            {labels[key]: value for key, value in uploads.items()},
            absent,
            tuple(labels.values()) if renews else (),
        )
        if item and desired.labels and IGNORE_TAG in item.tags:
            message = f"{observed.name} has the tag {IGNORE_TAG}, so nothing is written."
            raise Problem(Reason.IGNORED, f"{message} Remove the tag in 1Password.")
        is_taken = is_linked and held == stored
        return replace(desired, written_at=receipt.at if receipt and not is_taken else None)

    def completed(self, desired: DesiredFields) -> DesiredFields:
        """Generate the values. That comes last, since an RSA key takes seconds."""
        rules, receipt = self.generator.rules, desired.receipt
        made = {key: rules[key] for key in desired.absent}
        if desired.renewed:
            made = dict(zip(desired.renewed, rules.values(), strict=True))
        values = {**desired.values, **{key: self.randomness.make(made[key]) for key in made}}
        if self.generator.auth_key:
            (password,) = values.values()
            receipt = structs.replace(receipt, password_hash=self._receipt_hash(password))
        fields = tuple(sorted({*receipt.fields, *values}))
        return replace(desired, values=values, receipt=structs.replace(receipt, fields=fields))

    def events(self, desired: DesiredFields) -> tuple[Event, ...]:
        """Return the warning for values that neither side has any more."""
        state, was_made = self.state, self.request.reported.generated_at
        lost = [key for key in desired.absent if (key in state.keys if state else was_made)]
        message = (
            f"Neither the Secret nor the item has {listed(lost)}, so a new value is being stored."
        )
        return (Event("Warning", "ValuesReplaced", message),) if lost else ()

    def values_from(self, item: Item) -> ResolvedData:
        """Return the Secret's data, from an item that has every value."""
        receipt, before = self._receipt(item), self.state
        state = structs.replace(self._state_with(item)[0], item=item.ref.item_id)
        known_hash = receipt.password_hash.encode() if receipt else b""
        stored = self._item_values(item)
        try:
            made = self.with_derived(stored, state, known_hash)
        except Problem as problem:
            message = f"With the item's values, the Secret would be invalid. {problem.message}"
            raise Problem(problem.reason, message) from None
        if before and before.item and before.at != state.at and stored != self.held_values():
            message = f"{listed(sorted(stored))} was made anew, and is in 1Password."
            return replace(made, events=(Event("Normal", "Renewed", message),))
        return made

    def _state_with(self, item: Item | None) -> tuple[GenerationState, str | None]:
        """Return what the values are known to be for, and why they are due, if they are."""
        parent, receipt = self.request.parent, self._receipt(item)
        own = receipt.revisions if receipt and receipt.writer == writer_of(parent) else ()
        state = self.state or self.first_state(own[-1] if own else None)
        # forceRegenerate ignores the addition of spec.store, and a spec that the item has served.
        is_served = receipt is not None and receipt.spec == self._spec_digest
        if is_served or not state.item or state.uid != parent.uid:
            state = structs.replace(state, uid=parent.uid, generation=parent.generation)
        if receipt and receipt.generated_at:
            revision = self._revision_served(state, receipt)
            if state.at != receipt.generated_at:
                state = structs.replace(state, at=receipt.generated_at, seen_at=None)
            state = structs.replace(state, revision_digest=revision)
        cause = self.why_due(state)
        return (state if cause else self.up_to_date(state)), cause

    def _revision_served(self, state: GenerationState, receipt: Receipt) -> str | None:
        """Return the digest of the spec.revision that the item's values are for."""
        asked = self.up_to_date(state).revision_digest
        if self.generator.revision and asked in receipt.revisions:
            return asked
        # spec.revision may have changed again before the Secret took the last one's values.
        is_behind = state.at != receipt.generated_at and state.revision_digest in receipt.revisions
        is_due = asked != state.revision_digest
        return receipt.revisions[-1] if is_behind and is_due else state.revision_digest

    def _fields(self, item: Item | None) -> dict[str, Field]:
        """Return each key's field. A person's "Password" counts too, or a second would be made."""
        by_key = plan_fields.fields_by_key(item)
        fields = {key: field for key, field in by_key.items() if field.value}
        rules, writer = self.generator.rules, writer_of(self.request.parent)
        taken = {label for label, owner in receipts.owners(item).items() if owner.writer != writer}
        by_folded_key = {
            key.casefold(): field
            for key, field in fields.items()
            if key not in rules and field.label not in taken
        }
        matches = {key: fields.get(key) or by_folded_key.pop(key.casefold(), None) for key in rules}
        if self.request.parent.kind == "SSHKeyPair":
            own_key = next((field for field in fields.values() if field.is_ssh_key), None)
            matches[PRIVATE_KEY] = matches[PRIVATE_KEY] or own_key
        return {key: field for key, field in matches.items() if field}

    def _item_values(self, item: Item | None) -> dict[str, bytes]:
        """Return the item's values. A damaged copy of the Secret's counts as missing."""
        held = self.held_values()
        return {
            key: _ssh_key(field, held.get(key)) if field.is_ssh_key else field.checked_value()
            for key, field in self._fields(item).items()
            if not receipts.is_mended_by(field, held.get(key, b""))
        }

    def _receipt(self, item: Item | None) -> Receipt | None:
        """Return the latest receipt for these values. Another manifest may have made them."""
        owners = only(receipts.owners(item), (field.label for field in self._fields(item).values()))
        return max(owners.values(), key=lambda owner: owner.at or LONG_AGO, default=None)

    def _may_follow(self, item: Item, keys: list[str]) -> bool:
        """Whether the Secret has these values from us, and their fields have changed since.

        If a field of the label still has the Secret's value, another has only come to outrank it.
        """
        held, fields = self.held_values(), self._fields(item)
        present = {(normalise(field.label), field.value) for field in item.fields}
        if any((normalise(fields[key].label), held[key]) in present for key in keys):
            return False
        is_recorded = self.state is not None and set(keys) <= set(self.state.keys)
        return is_recorded and self.check_seal() is not Verdict.CHANGED

    def _receipt_hash(self, password: bytes) -> str:
        """Return the Secret's own hash of a password, or else a new one."""
        if len(password) > generators.MAX_PASSWORD_BYTES:
            return ""
        data, user = self.data, self.generator.given[USERNAME] + b":"
        lines = data.get(self.generator.auth_key or "", b"").splitlines()
        own_line = next((line for line in lines if line.startswith(user)), b"")
        own = plan_values.AUTH_LINE.match(own_line)
        known = own[1] if own and data.get(PASSWORD) == password else b""
        return self.password_hash(password, known).decode()

    @property
    def _spec_digest(self) -> str:
        return digest(self.request.source.spec.decode())


def _ssh_key(field: Field, held: bytes | None) -> bytes:
    """Return an SSH Key item's key in OpenSSH's form, or the Secret's own form of the same key."""
    with contextlib.suppress(ssh_keys.Unreadable):
        if held and ssh_keys.public_key(held) == ssh_keys.public_key(field.value):
            return held
    try:
        return ssh_keys.as_openssh(field.value)
    except ssh_keys.Unreadable:
        return field.value  # It is reported when the public key is derived.


def _conflict(observed: ObservedItem, item: Item, keys: list[str]) -> Problem:
    return Problem(
        Reason.WRITE_CONFLICT,
        f"The Secret and {observed.name} have different values for {listed(keys)}, so "
        f"neither is changed. To keep the item's, annotate this manifest with "
        f"{PREFER}=item@{item.ref.version}. To keep the Secret's, use secret@{item.ref.version}.",
    )
