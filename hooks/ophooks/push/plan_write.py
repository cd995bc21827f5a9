"""The next step towards an item that holds the wanted values: read again, wait, write or nothing.

Replicas share no memory, a write has no precondition, and reads lag behind writes. So a write is
recorded before it is sent, and no other follows until a read shows it, or was made so late that it
would have shown it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from msgspec.structs import replace

from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Item, ItemPath, Vault, looks_like_id
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.receipts import Receipt
from ophooks.push import item_fields
from ophooks.push.write_records import Attempt, Failure, Sent, WriteRecord

LONG_AGO = datetime.min.replace(tzinfo=UTC)
# A write is sent this soon after it was recorded, or not at all. Its request then has 11 s.
SEND_WITHIN = timedelta(seconds=4)
_ARRIVES_WITHIN = timedelta(seconds=15)

_SECOND = timedelta(seconds=1)
# A first read that is older than this says nothing of whether the second one can be believed.
_ABSENCE_EXPIRES = timedelta(seconds=60)
_LAGS_FOR_EMPTIED_VAULT = 6
_LONGEST_BACKOFF = 2**7  # Times the first.


@dataclass(frozen=True)
class Timing:
    lag: timedelta
    first_backoff: timedelta


@dataclass(frozen=True)
class Seen:
    """An item as it was read, or the list that lacks it."""

    path: ItemPath
    vault: Vault
    listing: Listing
    item: Item | None
    as_of: datetime = LONG_AGO  # No part of it was read before then.
    is_fresh: bool = False  # It was read just now, in order to write.

    @property
    def title(self) -> str:
        summary = self.listing.by_id.get(self.item.ref.item_id) if self.item else None
        return summary.title if summary else self.path.item


@dataclass(frozen=True)
class Wanted:
    """What must change in the item, by label."""

    receipt: Receipt
    values: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    absent: tuple[str, ...] = ()  # To be generated, once the item is sure to lack them.
    renewed: tuple[str, ...] = ()  # To be generated in place of the item's.
    seals: Mapping[str, str] | None = None  # Of all values, if the record is to keep them.
    settled_at: datetime = LONG_AGO  # An earlier read may show values that do not last.

    @property
    def labels(self) -> list[str]:
        return sorted({*self.values, *self.absent, *self.renewed})


@dataclass(frozen=True)
class Job:
    path: ItemPath
    compare: Callable[[Seen, WriteRecord], Wanted]  # It raises a Problem for a conflict.
    seal: Callable[[str], str]  # Of what is asked for. It returns a seal that still fits as it is.
    denial: Callable[[Vault], Problem | None]  # Why the settings or the policy forbid a write.
    timing: Timing


@dataclass(frozen=True)
class Read:
    since: datetime
    fresh: bool = False


@dataclass(frozen=True)
class Wait:
    problem: Problem
    until: datetime


@dataclass(frozen=True)
class Write:
    wanted: Wanted


# None means that the item has all that is wanted.
Step = Read | Wait | Write | Problem | None


def next_step(job: Job, seen: Seen, record: WriteRecord, now: datetime) -> tuple[Step, WriteRecord]:
    """Return what to do, and the record as it should be by then."""
    item, known = seen.item, record.known
    if sent := record.sent:
        if step := await_write(sent, seen, job.timing, now):
            failure = record.attempt and record.attempt.failure
            if failure and isinstance(step, Wait):
                step = Wait(failure.problem(), step.until)
            return step, record
        record = replace(record, sent=None)
        if item and shows(item, sent):
            # The attempt stays until the values show too, or a dropped field would make a loop.
            record = replace(record, item=str(item.ref), seals=record.seals | sent.seals)
    try:
        wanted = job.compare(seen, record)
        if wanted.labels:
            _check(job, seen, record, wanted)
    except Problem as problem:
        return problem, without_absence(record)
    if item and wanted.seals is not None:
        # Until it is written, a value that differs keeps the seal of the last one that did not.
        kept = {label: record.seals[label] for label in wanted.values if label in record.seals}
        equal = {label: one for label, one in wanted.seals.items() if label not in wanted.values}
        record = replace(record, item=str(item.ref), seals=kept | equal)
    if not wanted.labels:
        why = (
            f"{_name(seen)} has just been written. Its values are used once no other write can win."
        )
        step = _read_at(wanted.settled_at, now, why) if seen.as_of < wanted.settled_at else None
        return step, replace(record, attempt=None)
    attempt = record.attempt or Attempt()
    if (seal := job.seal(attempt.seal)) != attempt.seal:
        attempt = Attempt(seal)
    ahead, attempt = _before_write(seen, wanted, attempt, bool(known), job.timing, now)
    return ahead or Write(wanted), replace(record, attempt=attempt)


def await_write(sent: Sent, seen: Seen, timing: Timing, now: datetime) -> Read | Wait | None:
    """Return None once a write shows or never will. Until then, read at growing intervals."""
    last = _ARRIVES_WITHIN + timing.lag
    if (seen.item and shows(seen.item, sent)) or seen.as_of >= sent.at + last:
        return None
    delays = (*(_SECOND * 2**n for n in range(4)), timing.lag + _SECOND, last)
    due = [sent.at + delay for delay in delays if sent.at + delay > seen.as_of]
    moment = max((one for one in due if one <= now), default=min(due))
    return _read_at(moment, now, f"A write to {_name(seen)} is under way.")


def shows(item: Item, sent: Sent) -> bool:
    return any(one.write_id == sent.id for one in receipts.read(item).values())


def settled_at(receipt: Receipt | None, item: Item, timing: Timing, now: datetime) -> datetime:
    """Return from when a read shows which of two clusters' writes has won.

    The older of two new items wins, and shows one lag later. Of two updates the later one wins: it
    may be sent for one lag after the first, and shows after another.
    """
    if receipt is None or receipt.at is None:
        return LONG_AGO
    span = timing.lag * (1 if item.ref.version <= 1 else 2) + 3 * _SECOND
    # A time in the future is from a wrong clock.
    return receipt.at + span if receipt.at < now + span else LONG_AGO


def tried(attempt: Attempt, timing: Timing, now: datetime, failure: Problem | None) -> Attempt:
    """Return the attempt after one more try. Each is counted before its outcome is known."""
    wait = timing.first_backoff * min(2 ** min(attempt.tries, 32), _LONGEST_BACKOFF)
    return Attempt(
        attempt.seal, None, attempt.tries + 1, now + wait, Failure.of(failure) if failure else None
    )


def failed(record: WriteRecord, problem: Problem, *, may_have_written: bool) -> WriteRecord:
    attempt = replace(record.attempt or Attempt(), failure=Failure.of(problem))
    return replace(record, attempt=attempt, sent=record.sent if may_have_written else None)


def without_absence(record: WriteRecord) -> WriteRecord:
    """Forget a first read that lacked something. After an outage, lists may be empty again."""
    if record.attempt and record.attempt.absent_since:
        return replace(record, attempt=replace(record.attempt, absent_since=None))
    return record


def _check(job: Job, seen: Seen, record: WriteRecord, wanted: Wanted) -> None:
    if seen.item is None and looks_like_id(seen.path.item):
        message = f"There is no item {_name(seen)}. To have one created, write a title for the ID."
        raise Problem(Reason.ITEM_NOT_FOUND, message)
    if denial := job.denial(seen.vault):
        raise denial
    if seen.item is None and wanted.absent:
        receipts.check_never_stored(seen.title, seen.listing.by_id.values())
    item_fields.check_may_write(seen.path, seen.item, record.writer, wanted.labels)
    item_fields.check_size(wanted.values)


def _before_write(
    seen: Seen, wanted: Wanted, attempt: Attempt, was_there: bool, timing: Timing, now: datetime
) -> tuple[Read | Wait | None, Attempt]:
    """Return what must come before the write: a backoff, a fresh read, and proof of absence."""
    if attempt.retry_at and now < attempt.retry_at:
        lost = Failure(Reason.WRITE_REFUSED, f"A write to {_name(seen)} did not take effect.")
        return Wait((attempt.failure or lost).problem(), attempt.retry_at), attempt

    count, expected = (
        sum(not one.archived for one in seen.listing.by_id.values()),
        seen.vault.item_count,
    )
    is_unused = count == 0 and not expected and seen.vault.content_version == 1
    is_complete = is_unused or 0 < count == expected
    needs_second_read = wanted.absent or (seen.item is None and (was_there or not is_complete))
    # A Connect that is still syncing may show a vault with nothing in it.
    is_emptied = count == 0 and (seen.vault.content_version or 0) > 1
    span = timing.lag * (_LAGS_FOR_EMPTIED_VAULT if is_emptied else 1) + _SECOND
    since = attempt.absent_since
    if not (needs_second_read and since and now < since + span + _ABSENCE_EXPIRES):
        since = None
    what = (
        f"{_name(seen)} lacks {listed(wanted.absent)}" if seen.item else f"{_name(seen)} is absent"
    )
    confirming = _pending(f"{what}. ophooks reads it a second time before it writes.")
    if since and now < since + span:
        return Wait(confirming, since + span), attempt
    earliest = since + span if since else LONG_AGO
    if not seen.is_fresh or seen.as_of < earliest:
        return Read(earliest, fresh=True), attempt
    if seen.item is None and count < (expected or 0):
        partial = Problem(
            Reason.SOURCE_BEHIND,
            f"1Password lists fewer items than the vault has, so {_name(seen)} may exist, and is "
            "not created. Wait for Connect to catch up.",
        )
        attempt = tried(attempt, timing, now, partial)
        return Wait(partial, attempt.retry_at or now), attempt
    if needs_second_read and since is None:
        return Wait(confirming, now + span), replace(attempt, absent_since=now)
    return None, attempt


def _read_at(moment: datetime, now: datetime, why: str) -> Read | Wait:
    return Read(moment) if moment <= now else Wait(_pending(why), moment)


def _pending(why: str) -> Problem:
    return Problem(Reason.WRITE_PENDING, why)


def _name(seen: Seen) -> str:
    return quoted(str(seen.path))
