"""Decide the next step of a write to an item (read again, wait, write or nothing), and its fields.

Replicas share no memory, a write has no precondition, and reads lag behind writes. So a write is
recorded before it is sent, and no other follows until a read shows it, or was made so late that it
would have shown it.
"""

import dataclasses
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from ophooks.base.backoff import Backoff
from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.kube.objects import only
from ophooks.onepassword import items, keys, receipts
from ophooks.onepassword.items import Field, FieldChange, Item, ItemChange, ItemPath, Vault
from ophooks.onepassword.lookup import Listing, folded
from ophooks.onepassword.receipts import Receipt
from ophooks.push.write_records import SentWrite, WriteAttempt, WriteFailure, WriteRecord

LONG_AGO = datetime.min.replace(tzinfo=UTC)
# A write is sent this soon after it was recorded, or not at all. Its request then has 11 s.
SEND_WITHIN = timedelta(seconds=4)
ARRIVES_WITHIN = timedelta(seconds=15)

_SECOND = timedelta(seconds=1)
# A first read that is older than this says nothing of whether the second one can be believed.
_ABSENCE_EXPIRES = timedelta(seconds=60)
_LAGS_FOR_EMPTIED_VAULT = 6
_UNREPORTED_CONFLICTS = 4


@dataclass(frozen=True)
class WriteTiming:
    lag: timedelta  # The longest time for which a read may not show a write.
    backoff: Backoff


@dataclass(frozen=True)
class ObservedItem:
    """An item as it was read, or the list that lacks it."""

    path: ItemPath
    vault: Vault
    listing: Listing
    item: Item | None
    as_of: datetime  # No part of it was read before then.
    is_fresh: bool  # It was read just now, in order to write.

    @property
    def title(self) -> str:
        summary = self.listing.by_id.get(self.item.ref.item_id) if self.item else None
        return summary.title if summary else self.path.item

    @property
    def name(self) -> str:
        """The path, as messages give it."""
        return quoted(str(self.path))


@dataclass(frozen=True)
class DesiredFields:
    """What must change in the item, by label."""

    receipt: Receipt
    values: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)
    absent: tuple[str, ...] = ()  # To be generated, once the item is sure to lack them.
    renewed: tuple[str, ...] = ()  # To be generated in place of the item's.
    seals: Mapping[str, str] | None = None  # Of all values, if the record is to keep them.
    settled_at: datetime = LONG_AGO  # An earlier read may show values that do not last.
    is_base64: bool = False  # The values are in base64 already, so each is stored as it is.

    @property
    def labels(self) -> list[str]:
        return sorted({*self.values, *self.absent, *self.renewed})


@dataclass(frozen=True)
class WriteTask:
    """What a pushed Secret or a stored generator brings to the protocol."""

    compare: Callable[[ObservedItem, WriteRecord], DesiredFields]  # It raises for a conflict.
    seal: Callable[[str], str]  # Seals what is asked for, or returns the given seal if that fits.
    denial: Callable[[Vault], Problem | None]  # Why the settings or the policy forbid a write.
    timing: WriteTiming


@dataclass(frozen=True)
class ReadStep:
    since: datetime
    fresh: bool = False
    precedes_write: bool = False


@dataclass(frozen=True)
class WaitStep:
    problem: Problem
    until: datetime


@dataclass(frozen=True)
class WriteStep:
    desired: DesiredFields


# None means that the item has all that is desired.
NextStep = ReadStep | WaitStep | WriteStep | Problem | None


def next_step(
    task: WriteTask, observed: ObservedItem, record: WriteRecord, now: datetime
) -> tuple[NextStep, WriteRecord]:
    """Return what to do, and the record as it should be by then."""
    item, known = observed.item, record.known
    if sent := record.sent:
        if step := await_write(sent, observed, task.timing, now):
            failure = record.attempt and record.attempt.failure
            if failure and isinstance(step, WaitStep):
                step = WaitStep(failure.problem(), step.until)
            return step, record
        record = replace(record, sent=None)
        if item and shows_write(item, sent):
            # The attempt stays until the values show too, or a dropped field would make a loop.
            record = replace(record, item=str(item.ref), seals=record.seals | sent.seals)
    try:
        desired = task.compare(observed, record)
        if desired.labels:
            _check_may_write(task, observed, record.writer, desired)
    except Problem as problem:
        return problem, without_absence(record)
    if item and desired.seals is not None:
        # Until it is written, a value that differs keeps the seal of the last one that did not.
        kept = {label: record.seals[label] for label in desired.values if label in record.seals}
        equal = {key: seal for key, seal in desired.seals.items() if key not in desired.values}
        record = replace(record, item=str(item.ref), seals=kept | equal)
    if not desired.labels:
        record = replace(record, attempt=None)
        if observed.as_of >= desired.settled_at:
            return None, record
        why = "has just been written. Its values are used once no other write can win."
        return _read_at(desired.settled_at, now, f"{observed.name} {why}"), record
    attempt = record.attempt or WriteAttempt()
    if (seal := task.seal(attempt.seal)) != attempt.seal:
        attempt = WriteAttempt(seal)
    ahead, attempt = _before_write(observed, desired, attempt, bool(known), task.timing, now)
    return ahead or WriteStep(desired), replace(record, attempt=attempt)


def await_write(
    sent: SentWrite, observed: ObservedItem, timing: WriteTiming, now: datetime
) -> ReadStep | WaitStep | None:
    """Return None once a write shows or never will. Until then, read at growing intervals."""
    last = ARRIVES_WITHIN + timing.lag
    if (observed.item and shows_write(observed.item, sent)) or observed.as_of >= sent.at + last:
        return None
    delays = (*(_SECOND * 2**n for n in range(4)), timing.lag + _SECOND, last)
    due = [sent.at + delay for delay in delays if sent.at + delay > observed.as_of]
    moment = max((at for at in due if at <= now), default=min(due))
    return _read_at(moment, now, f"A write to {observed.name} is under way.")


def shows_write(item: Item, sent: SentWrite) -> bool:
    return any(receipt.write_id == sent.id for receipt in receipts.read(item).values())


def settled_at(receipt: Receipt | None, item: Item, timing: WriteTiming, now: datetime) -> datetime:
    """Return from when a read shows which of two clusters' writes has won.

    The older of two new items wins, and shows one lag later. Of two updates the later one wins: it
    may be sent for one lag after the first, and shows after another.
    """
    if receipt is None or receipt.at is None:
        return LONG_AGO
    span = timing.lag * (1 if item.ref.version <= 1 else 2) + 3 * _SECOND
    # A time in the future is from a wrong clock.
    return receipt.at + span if receipt.at < now + span else LONG_AGO


def after_try(attempt: WriteAttempt, backoff: Backoff, now: datetime) -> WriteAttempt:
    """Return the attempt after one more try. Each is counted before its outcome is known."""
    # The record has the number of tries, from which the last wait follows.
    last_wait = backoff.first * 2 ** min(attempt.tries - 1, 32) if attempt.tries else 0
    retry_at = now + timedelta(seconds=backoff.after(last_wait))
    return WriteAttempt(attempt.seal, tries=attempt.tries + 1, retry_at=retry_at)


def after_failure(
    record: WriteRecord, problem: Problem, backoff: Backoff, *, may_have_written: bool
) -> WriteRecord:
    """Return the record after its write has failed. A conflict is retried after about a second."""
    attempt, sent = record.attempt or WriteAttempt(), record.sent
    if sent and problem.reason is Reason.SOURCE_BEHIND:
        # The write's ID is random, so two clusters that conflict do not meet again.
        jitter = 0.5 + zlib.crc32(sent.id.encode()) / 2**32
        wait = min(2 ** min(attempt.tries - 1, 32), backoff.longest) * jitter
        attempt = replace(attempt, retry_at=sent.at + timedelta(seconds=wait))
        if attempt.tries <= _UNREPORTED_CONFLICTS:
            problem = _pending(f"{problem.message} ophooks tries again.")
    attempt = replace(attempt, failure=WriteFailure.from_problem(problem))
    return replace(record, attempt=attempt, sent=sent if may_have_written else None)


def while_queued(observed: ObservedItem, record: WriteRecord) -> Problem:
    """Return what to report while another write has the vault. An earlier refusal still shows."""
    failure = record.attempt and record.attempt.failure
    why = f"The write to {observed.name} waits for others to the same vault."
    return failure.problem() if failure else _pending(why)


def without_absence(record: WriteRecord) -> WriteRecord:
    """Forget a first read that lacked something. After an outage, lists may be empty again."""
    if record.attempt and record.attempt.absent_since:
        return replace(record, attempt=replace(record.attempt, absent_since=None))
    return record


def _before_write(
    observed: ObservedItem,
    desired: DesiredFields,
    attempt: WriteAttempt,
    was_there: bool,
    timing: WriteTiming,
    now: datetime,
) -> tuple[ReadStep | WaitStep | None, WriteAttempt]:
    """Return what must come before the write: a backoff, a fresh read, and proof of absence."""
    if attempt.retry_at and now < attempt.retry_at:
        lost = Problem(Reason.WRITE_REFUSED, f"A write to {observed.name} did not take effect.")
        problem = attempt.failure.problem() if attempt.failure else lost
        return WaitStep(problem, attempt.retry_at), attempt

    count = sum(not summary.archived for summary in observed.listing.by_id.values())
    expected = observed.vault.item_count
    is_unused = count == 0 and not expected and observed.vault.content_version == 1
    is_complete = is_unused or 0 < count == expected
    needs_second_read = desired.absent or (observed.item is None and (was_there or not is_complete))
    # A Connect that is still syncing may show a vault with nothing in it.
    is_emptied = count == 0 and (observed.vault.content_version or 0) > 1
    span = timing.lag * (_LAGS_FOR_EMPTIED_VAULT if is_emptied else 1) + _SECOND
    since = attempt.absent_since
    if not (needs_second_read and since and now < since + span + _ABSENCE_EXPIRES):
        since = None
    what = f"lacks {listed(desired.absent)}" if observed.item else "is absent"
    why = f"{observed.name} {what}. ophooks reads it a second time before it writes."
    if since and now < since + span:
        return WaitStep(_pending(why), since + span), attempt
    earliest = since + span if since else LONG_AGO
    if not observed.is_fresh or observed.as_of < earliest:
        precedes_write = bool(since) or not needs_second_read
        return ReadStep(earliest, fresh=True, precedes_write=precedes_write), attempt
    if observed.item is None and count < (expected or 0):
        partial = Problem(
            Reason.SOURCE_BEHIND,
            f"1Password lists fewer items than the vault has, so {observed.name} may exist, and is "
            "not created. Wait for Connect to catch up.",
        )
        failure = WriteFailure.from_problem(partial)
        attempt = replace(after_try(attempt, timing.backoff, now), failure=failure)
        return WaitStep(partial, attempt.retry_at or now), attempt
    if needs_second_read and since is None:
        return WaitStep(_pending(why), now + span), replace(attempt, absent_since=now)
    return None, attempt


def _read_at(moment: datetime, now: datetime, why: str) -> ReadStep | WaitStep:
    return ReadStep(moment) if moment <= now else WaitStep(_pending(why), moment)


def _pending(why: str) -> Problem:
    return Problem(Reason.WRITE_PENDING, why)


def fields_by_key(item: Item | None) -> dict[str, Field]:
    """Return the field behind each key."""
    return {key: field for field in _best_last(item) if (key := keys.normalise(field.label))}


def _best_last(item: Item | None) -> list[Field]:
    """Order the fields as readers do: a value wins, then being outside any section, then last."""
    fields = item.fields if item else ()
    return sorted(fields, key=lambda field: (has_value(field), not field.section.label))


def _fields_by_label(item: Item | None) -> dict[str, Field]:
    """Return the field that a write to each label or key would change."""
    existing = (*_best_last(item), *item.receipts) if item else ()
    return {field.label: field for field in existing} | fields_by_key(item)


def has_value(field: Field) -> bool:
    return bool(field.value) or field.keeps_empty


def may_be_elsewhere(observed: ObservedItem, desired: DesiredFields) -> list[ItemPath]:
    """Return the vault's other items that may hold the values that are about to be generated.

    An item that this writer has used, or that a person has made for it, settles where they belong.
    """
    writers = receipts.read(observed.item)
    if not desired.absent or (observed.item and (not writers or desired.receipt.writer in writers)):
        return []
    return [
        ItemPath(observed.vault.id, other.id)
        for other in observed.listing.by_id.values()
        if other.own_tags and not other.archived and folded(other.title) != folded(observed.title)
    ]


def check_not_elsewhere(observed: ObservedItem, desired: DesiredFields, other: Item) -> None:
    """Raise if another item has this writer's receipt for a value that would be generated."""
    receipt = receipts.read(other).get(desired.receipt.writer)
    stored = set(map(_folded_label, receipt.fields if receipt else ()))
    stored &= {_folded_label(field.label) for field in other.fields if field.value}
    if found := [label for label in desired.absent if _folded_label(label) in stored]:
        title = quoted(observed.listing.by_id[other.ref.item_id].title)
        way = f"create an empty item {quoted(observed.title)} with the tag {WRITE_TAG}"
        if observed.item:
            way = f"delete its field {quoted(receipts.LABEL + desired.receipt.writer)}"
        raise Problem(
            Reason.ITEM_NOT_FOUND,
            f"This manifest has stored {listed(found)} in the item {title}, so nothing is "
            f"generated for {observed.name}. Write that title in spec.store.itemPath. To get new "
            f"values, {way}.",
        )


def _check_may_write(
    task: WriteTask, observed: ObservedItem, writer: str, desired: DesiredFields
) -> None:
    """Raise if the settings, the policy, the item or the size of the values forbid the write."""
    item, name = observed.item, observed.name
    if item is None and items.looks_like_id(observed.path.item):
        message = f"There is no item {name}. To have one created, write a title for the ID."
        raise Problem(Reason.ITEM_NOT_FOUND, message)
    if denial := task.denial(observed.vault):
        raise denial
    if item is None and desired.absent:
        receipts.check_never_stored(observed.title, observed.listing.by_id.values())
    check_writable(observed, [*desired.labels, receipts.LABEL + writer])
    check_no_other_writer(observed, writer, desired.labels)
    if sum(map(len, desired.values.values())) > items.MAX_WRITTEN_BYTES:
        raise Problem(
            Reason.TOO_LARGE,
            f"The values are larger than the {items.MAX_WRITTEN_BYTES} bytes that ophooks writes "
            "to an item. Write fewer or smaller ones.",
        )


def check_writable(observed: ObservedItem, labels: Collection[str]) -> None:
    """Raise if an existing item cannot take these fields."""
    item, name = observed.item, observed.name
    if item is None:
        return
    written = only(_fields_by_label(item), labels).values()
    if item.breaks_on_save or any(field.is_ssh_key for field in written):
        why = "a save through Connect would break" if item.breaks_on_save else "keeps its key"
        message = f"{name} is an SSH Key item, which {why}. Name another item to write to."
        raise Problem(Reason.ITEM_NOT_WRITABLE, message)
    if WRITE_TAG not in item.tags:
        raise Problem(
            Reason.ITEM_NOT_WRITABLE,
            f"{name} does not have the tag {WRITE_TAG}, so ophooks does not change it. Add the "
            "tag in 1Password, or name another item.",
        )
    others = {keys.normalise(entry.label) for entry in item.files + item.urls}
    if hidden := min((label for label in labels if label in others), default=None):
        raise Problem(
            Reason.WRITE_CONFLICT,
            f"{name} has a file or URL {quoted(hidden)}, which a field would hide. Rename it in "
            "1Password, or move its value to a field.",
        )
    ids = [field.id for field in item.fields + item.receipts]
    for field in written:
        if not field.id or ids.count(field.id) > 1:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The field {quoted(field.label)} of {name} has no ID of its own, so a write "
                "could change another. Delete it in 1Password and add it anew.",
            )


def check_no_other_writer(observed: ObservedItem, writer: str, labels: Collection[str]) -> None:
    """Raise if another object writes one of these fields, however its label is spelled."""
    ours = set(map(_folded_label, labels))
    for label, owner in sorted(receipts.owners(observed.item).items()):
        if _folded_label(label) in ours and owner.writer != writer:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The field {quoted(label)} of {observed.name} is written by "
                f"{quoted(owner.writer)}. Use another field or item. If that object no "
                f"longer writes it, delete the field {quoted(receipts.LABEL + owner.writer)}.",
            )


def _folded_label(label: str) -> str:
    return (keys.normalise(label) or label).casefold()


def item_change(observed: ObservedItem, desired: DesiredFields, sent: SentWrite) -> ItemChange:
    """Return the one request that puts the values and their receipt in the item."""
    item, values = observed.item, desired.values
    by_label = _fields_by_label(item)
    taken_ids = {field.id for field in item.fields + item.receipts} if item else set()

    def change(label: str, text: str) -> FieldChange:
        if field := by_label.get(label):
            is_empty = not has_value(field)
            return FieldChange(field.id, field.label, text, is_new=False, was_empty=is_empty)
        new_id = receipts.field_id(label)
        while new_id in taken_ids:  # Somebody has renamed a field of ours.
            new_id = receipts.field_id(new_id)
        return FieldChange(new_id, label, text, is_new=True)

    as_text = bytes.decode if desired.is_base64 else receipts.encode
    changed = {label: change(label, as_text(values[label])) for label in sorted(values)}
    kept = only(by_label, (label for label in desired.receipt.fields if label not in values))
    breaks = _line_breaks(receipts.read(item).get(desired.receipt.writer), changed, kept)
    receipt = replace(desired.receipt, write_id=sent.id, at=sent.at, line_breaks=breaks)
    text = receipts.as_text(receipt, in_base64=desired.is_base64)
    changes = (*changed.values(), change(receipts.LABEL + receipt.writer, text))
    # Only a generator's item must be found again after a rename.
    tags = (WRITE_TAG, receipts.title_tag(observed.title)) if receipt.generated_at else (WRITE_TAG,)
    ref = item.ref if item else None
    return ItemChange(observed.vault.id, observed.title, ref, changes, tags, bool(desired.absent))


def _line_breaks(
    before: Receipt | None, changed: Mapping[str, FieldChange], kept: Mapping[str, Field]
) -> dict[str, int]:
    """Count the line breaks of a writer's plain fields. One that has lost some keeps its count."""
    counts = {}
    for field in (field for field in kept.values() if not field.keeps_empty):
        digest = receipts.text_digest(field.label, field.value)
        counts[digest] = max(
            field.value.count(b"\n"), before.line_breaks.get(digest, 0) if before else 0
        )
    for change in changed.values():
        counts[receipts.text_digest(change.label, change.text.encode())] = change.text.count("\n")
    return {digest: count for digest, count in counts.items() if count}
