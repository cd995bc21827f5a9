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
from ophooks.generate.plan_values import AUTH_LINE, ObservedGenerator
from ophooks.kube.objects import only, timestamp
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Field, Item
from ophooks.onepassword.keys import normalise
from ophooks.onepassword.values import GenerationState, ResolvedData
from ophooks.push.plan_fields import DesiredFields, ObservedItem, fields_by_key
from ophooks.push.write_records import WriteRecord, writer_of
from ophooks.resources import generators, push_spec
from ophooks.resources.generators import PASSWORD, PRIVATE_KEY, USERNAME

_MAX_REVISIONS = 50


class StoredGenerator(ObservedGenerator):
    def __post_init__(self) -> None:
        super().__post_init__()
        self._spec_digest = digest(self.request.source.spec.decode())

    def compare(self, observed: ObservedItem, record: WriteRecord) -> DesiredFields:
        """Return what the item lacks, or what is due for renewal. Raise if both sides differ."""
        item, rules, before = observed.item, self.rules, self.state
        held, (stored, receipt) = self.held_values(), self._in_item(item)
        state, cause = self._state_with(receipt)
        is_linked = bool(item and before and before.item == item.ref.item_id)
        uploads = {key: value for key, value in held.items() if key not in stored}
        if item and (differing := [key for key in held if stored.get(key, held[key]) != held[key]]):
            side, version = push_spec.preference(self.parent)
            if version == item.ref.version:
                uploads |= only(held, differing if side == "secret" else ())
            elif not (is_linked and self._may_follow(item, differing)):
                raise Problem(
                    Reason.WRITE_CONFLICT,
                    f"The Secret and {observed.name} have different values for "
                    f"{listed(differing)}, so neither is changed. To keep the item's, annotate "
                    f"this manifest with {PREFER}=item@{item.ref.version}. To keep the Secret's, "
                    f"use secret@{item.ref.version}.",
                )
        absent = tuple(key for key in rules if key not in held and key not in stored)

        # The Secret takes the item's values before they are renewed, so none is skipped.
        renews = bool(cause and is_linked and before and before.at == state.at)
        served = state.revision_digest or ""
        if renews:
            uploads, absent, state = {}, (), self.up_to_date(state, renewed=True)
        fields = self._fields(item)
        labels = {key: fields[key].label if key in fields else key for key in rules}
        own = receipts.read(item).get(record.writer) or receipts.Receipt(record.writer)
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
        made, receipt = only(self.rules, desired.absent), desired.receipt
        if desired.renewed:
            made = dict(zip(desired.renewed, self.rules.values(), strict=True))
        values = {**desired.values, **{key: self.randomness.make(made[key]) for key in made}}
        if self.generator.auth_key:
            (password,) = values.values()
            receipt = structs.replace(receipt, password_hash=self._receipt_hash(password))
        fields = tuple(sorted({*receipt.fields, *values}))
        return replace(desired, values=values, receipt=structs.replace(receipt, fields=fields))

    def loss_warning(self, desired: DesiredFields) -> Event | None:
        state, was_made = self.state, self.request.reported.generated_at
        lost = [key for key in desired.absent if (key in state.keys if state else was_made)]
        what = f"Neither the Secret nor the item has {listed(lost)}, so a new value is being stored"
        return Event("Warning", "ValuesReplaced", f"{what}.") if lost else None

    def values_from(self, item: Item) -> ResolvedData:
        """Return the Secret's data, from an item that has every value."""
        store, reported_at = self.generator.store, self.request.reported.generated_at
        before, (stored, receipt) = self.state, self._in_item(item)
        state = structs.replace(self._state_with(receipt)[0], item=item.ref.item_id)
        try:
            made = self.derive(stored, state, receipt.password_hash.encode() if receipt else b"")
        except Problem as problem:
            message = f"With the item's values, the Secret would be invalid. {problem.message}"
            raise Problem(problem.reason, message) from None
        if before and before.item and before.at != state.at and stored != self.held_values():
            message = f"{listed(sorted(stored))} was made anew, and is in 1Password."
            made = replace(made, events=(Event("Normal", "Renewed", message),))
        # A key that the Secret lacks is new, unless the item is known to give the same value. The
        # sync that stores a new value is often not the one that takes it from the item.
        if self.record and before:
            is_new = item.ref not in self.record.items.values() and before.at == state.at
        else:  # Pods can be older than a value that was adopted or renewed, and have lost nothing.
            made_at = (r.generated_at for r in receipts.read(item).values() if r.from_scratch)
            is_new = state.at in made_at and reported_at != timestamp(state.at)
        unasked = tuple(key for key in self.rules if is_new and key not in self.present)
        return replace(made, items={store: item.ref} if store else {}, unasked=unasked)

    def _state_with(self, receipt: receipts.Receipt | None) -> tuple[GenerationState, str | None]:
        """Return what the values are known to be for, and why they are due, if they are."""
        parent = self.parent
        own = receipt.revisions if receipt and receipt.writer == writer_of(parent) else ()
        state = self.state or self.first_state(own[-1] if own else None)
        # forceRegenerate ignores the addition of spec.store, and a spec that the item has served.
        is_served = receipt is not None and receipt.spec == self._spec_digest
        if is_served or not state.item or state.uid != parent.uid:
            state = structs.replace(state, uid=parent.uid, generation=parent.generation)
        if receipt and receipt.generated_at:
            asked, served = self.up_to_date(state).revision_digest, state.revision_digest
            is_behind = state.at != receipt.generated_at
            if self.generator.revision and asked in receipt.revisions:
                served = asked
            # spec.revision may have changed again before the Secret took the last one's values.
            elif is_behind and served in receipt.revisions and asked != served:
                served = receipt.revisions[-1]
            if is_behind:
                state = structs.replace(state, at=receipt.generated_at, seen_at=None)
            state = structs.replace(state, revision_digest=served)
        cause = self.why_due(state)
        return (state if cause else self.up_to_date(state)), cause

    def _fields(self, item: Item | None) -> dict[str, Field]:
        """Return each key's field. A person's "Password" counts too, or a second would be made."""
        fields = {key: field for key, field in fields_by_key(item).items() if field.value}
        rules, writer = self.rules, writer_of(self.parent)
        taken = {label for label, owner in receipts.owners(item).items() if owner.writer != writer}
        by_folded_key = {
            key.casefold(): field
            for key, field in fields.items()
            if key not in rules and field.label not in taken
        }
        matches = {key: fields.get(key) or by_folded_key.pop(key.casefold(), None) for key in rules}
        if self.parent.kind == "SSHKeyPair":
            own_key = next((field for field in fields.values() if field.is_ssh_key), None)
            matches[PRIVATE_KEY] = matches[PRIVATE_KEY] or own_key
        return {key: field for key, field in matches.items() if field}

    def _in_item(self, item: Item | None) -> tuple[dict[str, bytes], receipts.Receipt | None]:
        """Return the item's values and their latest receipt, which may be another manifest's."""
        held, fields = self.held_values(), self._fields(item)
        values = {
            key: _ssh_key(field, held.get(key)) if field.is_ssh_key else field.checked_value()
            for key, field in fields.items()
            if not receipts.is_mended_by(field, held.get(key, b""))  # A damaged copy is missing.
        }
        owners = only(receipts.owners(item), (field.label for field in fields.values()))
        return values, max(owners.values(), key=lambda owner: owner.at or LONG_AGO, default=None)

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
        own = AUTH_LINE.match(next((line for line in lines if line.startswith(user)), b""))
        known = own[1] if own and data.get(PASSWORD) == password else b""
        return self.password_hash(password, known).decode()


def _ssh_key(field: Field, held: bytes | None) -> bytes:
    """Return an SSH Key item's key in OpenSSH's form, or the Secret's own form of the same key."""
    with contextlib.suppress(ssh_keys.Unreadable):
        if held and ssh_keys.public_key(held) == ssh_keys.public_key(field.value):
            return held
    with contextlib.suppress(ssh_keys.Unreadable):  # That is reported with the public key.
        return ssh_keys.as_openssh(field.value)
    return field.value
