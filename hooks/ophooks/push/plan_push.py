"""Decide whether a Secret may be pushed, what its item lacks, and what the status says."""

import base64
import contextlib
from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from ophooks.base import pem
from ophooks.base.formats import Json, Keyring, Verdict
from ophooks.base.metadata_keys import ALLOW_PUSH, PREFER
from ophooks.base.problems import Note, Problem, Reason, Remedy, listed, quoted
from ophooks.kube.objects import Resource, Secret, only
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Item
from ophooks.onepassword.receipts import Receipt
from ophooks.push import plan_fields
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.write_records import WriteRecord
from ophooks.resources import push_spec, requests
from ophooks.resources.push_spec import Push
from ophooks.resources.requests import Condition
from ophooks.secrets import records
from ophooks.secrets.status import dated


def consenting(push: Push, secret: Secret | None, *, is_named_in_policy: bool) -> Secret:
    """Return the Secret if it or the policy consents. A refusal does not show whether it exists."""
    name = quoted(push.secret_name)
    if not (is_named_in_policy or (secret and secret.annotations.get(ALLOW_PUSH) == "true")):
        raise Problem(
            Reason.PUSH_NOT_ALLOWED,
            f'No Secret {name} has the annotation {ALLOW_PUSH}: "true", and no rule of the policy '
            f"that lets this namespace write to {quoted(push.path.vault)} names it in pushSecrets. "
            "Add one of the two.",
        )
    if secret is None or secret.is_terminating:
        raise Problem(Reason.SECRET_NOT_FOUND, f"There is no Secret {name}, so nothing is pushed.")
    return secret


def compare(
    push: Push, secret: Secret, keyring: Keyring, observed: ObservedItem, record: WriteRecord
) -> DesiredFields:
    """Return the values that the item lacks. Raise if they would replace somebody else's."""
    item, values = observed.item, push_spec.values(push, secret)
    fields = plan_fields.fields_by_key(item)
    held = {label: field.value for label, field in fields.items() if plan_fields.has_value(field)}
    is_equal = {label: held.get(label) == value for label, value in values.items()}
    echoes = _labels_read_from(item, push, secret, keyring, is_equal) if item else set()
    own = [label for label in values if label not in echoes]
    plan_fields.check_no_other_writer(observed, record.writer, own)

    # A OnePasswordPush leaves an empty field for an empty value. Other tools cannot read our form.
    current = ({} if push.parent is secret else dict.fromkeys(fields, b"")) | held
    differing = {label: values[label] for label in own if current.get(label) != values[label]}
    if item and push_spec.preference(push.parent) != ("secret", item.ref.version):
        replaced = only(held, differing)
        others = [
            label
            for label in replaced
            if not _is_ours(label, held[label], item, record, keyring)
            and not receipts.is_mended_by(fields[label], values[label])
        ]
        worse = [label for label in replaced if _is_worse(push, values[label], held[label])]
        if others or worse:
            what = f"a newer certificate for {listed(worse)}, or a value where the Secret has none"
            what = f"a value for {listed(others)} that this Secret never had" if others else what
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"{observed.name} has {what}, so nothing is pushed. To overwrite it, annotate the "
                f"{push.parent.kind} with {PREFER}=secret@{item.ref.version}. To keep it, copy it "
                "to the Secret.",
            )
    seals = {
        label: keyring.seal(record.writer, {label: value}, record.seals.get(label, ""))
        for label, value in values.items()
        if label in differing or is_equal[label]
    }
    receipt = Receipt(record.writer, fields=tuple(sorted(own)))
    return DesiredFields(receipt, differing, seals=seals, is_base64=push.is_base64)


def warnings(observed: ObservedItem, desired: DesiredFields) -> Iterator[Note]:
    """Yield a warning if the item has the values, but could not take the next change."""
    if observed.item and desired.receipt.fields and not desired.labels:
        try:
            plan_fields.check_writable(observed.item, observed.name, desired.receipt.fields)
        except Problem as problem:
            message = f"The next change of the Secret cannot be pushed. {problem.message}"
            yield Note(Reason.ITEM_NOT_WRITABLE.value, problem.reason.value, message)


def _is_ours(label: str, value: bytes, item: Item, record: WriteRecord, keyring: Keyring) -> bool:
    """Whether a field still has the value that it last shared with the Secret."""
    if label not in record.seals:
        return False
    verdict = keyring.check(record.writer, {label: value}, record.seals[label])
    # After a new hook token, only the version can tell.
    return verdict is Verdict.SAME or (verdict is Verdict.UNKNOWN and item.ref == record.known)


def _labels_read_from(
    item: Item, push: Push, secret: Secret, keyring: Keyring, is_equal: Mapping[str, bool]
) -> set[str]:
    """Return the labels whose values ophooks took from this item. Writing them back could loop."""
    labels = set()
    for record in records.read_all(secret):
        versions = [ref for ref in record.items.values() if ref.path == item.ref.path]
        verdict = keyring.check(secret.address, only(secret.data, record.keys), record.seal)
        if not versions or record.is_paused or verdict is not Verdict.SAME:
            continue
        state, keys = record.generated, set(record.keys)
        if state:
            # All else of a generator is made in the cluster.
            keys = set(state.keys if state.item == item.ref.item_id else ())
        read_labels = {label for label in is_equal if (push.keys or {}).get(label, label) in keys}
        # At another version the item has been edited, and the Secret may be about to follow.
        made = sorted(label for label in read_labels if not is_equal[label])
        if made and item.ref in versions:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The Secret makes {listed(made)} from {quoted(str(push.path))}, so that is not "
                f"pushed back. Leave it out with {push.keys_setting}, or push to another item.",
            )
        labels |= read_labels
    return labels


def _is_worse(push: Push, new: bytes, old: bytes) -> bool:
    """Whether a value looks like a placeholder, or like a certificate from an old backup."""
    if push.is_base64:
        with contextlib.suppress(ValueError):
            new, old = base64.b64decode(new), base64.b64decode(old)
    if not new.strip():
        return bool(old.strip())
    before = _issued(old)
    return before is not None and ((after := _issued(new)) is None or after < before)


def _issued(value: bytes) -> datetime | None:
    """Return when the newest certificate of a chain or bundle became valid."""
    return max((cert.not_valid_before_utc for cert in pem.certificates(value)), default=None)


def status(parent: Resource, problem: Problem | None, notes: Iterable[Note], now: datetime) -> Json:
    synced = Condition("Synced", "True", "Synced", "The item has the Secret's values.")
    if problem:
        verdict = "Unknown" if problem.reason is Reason.WRITE_PENDING else "False"
        synced = Condition("Synced", verdict, problem.reason.value, problem.message)
    conditions = [_ready(parent, problem, synced), synced]
    if problem and problem.reason.remedy is Remedy.NEW_SPEC:
        conditions.append(replace(synced, type="Stalled", status="True"))
    conditions += (Condition(note.topic, "True", note.reason, note.message) for note in notes)
    entries = [dated(parent, condition, now) for condition in conditions]
    return {"observedGeneration": parent.generation, "conditions": entries}


def _ready(parent: Resource, problem: Problem | None, synced: Condition) -> Condition:
    """Return Ready, which lasts through an outage or a later write, so that no deployment waits."""
    is_cut_off = problem and problem.reason is Reason.CONNECT_CUT_OFF
    if not problem or not (problem.reason.remedy is Remedy.TIME or is_cut_off):
        return replace(synced, type="Ready")
    before = requests.reported_status(parent)
    ready = before.conditions.get("Ready")
    if ready and ready.status == "True" and before.observed_generation == parent.generation:
        message = f"The Secret was pushed, but the item may be stale. {problem.message}"
        return Condition("Ready", "True", "PushedEarlier", message)
    return replace(synced, type="Ready", status="Unknown")
