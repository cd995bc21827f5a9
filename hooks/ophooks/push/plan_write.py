"""Decide the next step of a write to an item: read again, wait, write or nothing.

Replicas share no memory, a write has no precondition, and reads lag behind writes. So a write is
recorded before it is sent, and no other follows until a read shows it, or was made so late that it
would have shown it.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from ophooks.base.backoff import Backoff
from ophooks.base.formats import LONG_AGO, is_future, not_future
from ophooks.base.problems import Problem, Reason, listed
from ophooks.kube.objects import only
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Item, MayHaveWritten
from ophooks.push.plan_fields import DesiredFields, ObservedItem, check_may_write
from ophooks.push.write_records import SentWrite, WriteAttempt, WriteFailure, WriteRecord

# A write is sent this soon after it was recorded, or not at all. Its request then has 11 s.
SEND_WITHIN = timedelta(seconds=4)
ARRIVES_WITHIN = timedelta(seconds=15)

_SECOND = timedelta(seconds=1)
# A first read that is older than this says nothing of whether the second one can be believed.
_ABSENCE_EXPIRES = timedelta(seconds=60)
_LAGS_FOR_EMPTIED_VAULT = 6
_UNREPORTED_CONFLICTS = 4


class ReadStep(NamedTuple):
    since: datetime
    fresh: bool = False
    precedes_write: bool = False


class WaitStep(NamedTuple):
    problem: Problem
    until: datetime | None = None  # None if time alone does not end the problem.


Delay = ReadStep | WaitStep
# DesiredFields are to be written. None means that the item has all that is desired.
NextStep = Delay | DesiredFields | None


@dataclass(frozen=True)
class WritePlanner:
    """Decides the steps for the values of one pushed Secret or stored generator."""

    compare: Callable[[ObservedItem, WriteRecord], DesiredFields]  # It raises for a conflict.
    seal: Callable[[str], str]  # Seals what is asked for, or returns the given seal if that fits.
    lag: timedelta  # The longest time for which a read may not show a write.
    backoff: Backoff

    def next_step(
        self, observed: ObservedItem, record: WriteRecord, now: datetime
    ) -> tuple[NextStep, WriteRecord]:
        """Return what to do, and the record as it should be by then."""
        item, record = observed.item, self._without_future_times(record, now)
        if sent := record.sent:
            if step := self.await_write(sent, observed, now):
                if record.failure and isinstance(step, WaitStep):
                    step = WaitStep(record.failure, step.until)
                return step, record
            record = replace(record, sent=None)
            if item and shows_write(item, sent):
                # The attempt stays until the values show too, or a dropped field would make a loop.
                record = replace(record, item=str(item.ref), seals=record.seals | sent.seals)
        try:
            desired = self.compare(observed, record)
            if desired.labels:
                check_may_write(observed, desired)
        except Problem as problem:
            return WaitStep(problem), without_absence(record)
        if item and desired.seals is not None:
            # Until it is written, a value that differs keeps the seal of the last one that did not.
            kept = only(record.seals, desired.values)
            equal = {key: seal for key, seal in desired.seals.items() if key not in desired.values}
            record = replace(record, item=str(item.ref), seals=kept | equal)
        if desired.labels:
            return self._before_write(observed, desired, record, now)
        return self._await_winner(desired.written_at, observed, now), replace(record, attempt=None)

    def await_write(self, sent: SentWrite, observed: ObservedItem, now: datetime) -> Delay | None:
        """Return None once a write shows or never will. Until then, read at growing intervals."""
        last = ARRIVES_WITHIN + self.lag
        if shows_write(observed.item, sent) or observed.as_of >= sent.at + last:
            return None
        delays = (*(_SECOND * 2**n for n in range(4)), self.lag + _SECOND, last)
        due = [sent.at + delay for delay in delays if sent.at + delay > observed.as_of]
        moment = max((at for at in due if at <= now), default=min(due))
        return _read_at(moment, now, f"A write to {observed.name} is under way.")

    def after_try(self, attempt: WriteAttempt, now: datetime) -> WriteAttempt:
        """Return the attempt after one more try. Each is counted before its outcome is known."""
        wait = _wait_after(attempt.tries + 1, self.backoff)
        return WriteAttempt(attempt.seal, tries=attempt.tries + 1, retry_at=now + wait)

    def after_failure(self, record: WriteRecord, problem: Problem) -> WriteRecord:
        """Return the record after its write has failed. A conflict is retried in about a second."""
        attempt, sent = record.attempt or WriteAttempt(), record.sent
        may_have_written = isinstance(problem, MayHaveWritten)
        if sent and problem.reason is Reason.SOURCE_BEHIND:
            # The write's ID is random, so two clusters that conflict do not meet again.
            jitter = 0.5 + zlib.crc32(sent.id.encode()) / 2**32
            wait = _wait_after(attempt.tries, Backoff(1, self.backoff.longest)) * jitter
            attempt = replace(attempt, retry_at=sent.at + wait)
            if attempt.tries <= _UNREPORTED_CONFLICTS:
                problem = pending(f"{problem.message} ophooks tries again.")
        attempt = replace(attempt, failure=WriteFailure(problem.reason, problem.message))
        return replace(record, attempt=attempt, sent=sent if may_have_written else None)

    def _await_winner(
        self, written: datetime | None, observed: ObservedItem, now: datetime
    ) -> Delay | None:
        """Return None once a read shows which of two clusters' writes has won.

        The older of two new items wins, and shows one lag later. Of two updates the later one wins:
        it may be sent for one lag after the first, and shows after another.
        """
        if not (written and observed.item):
            return None
        span = self.lag * (1 if observed.item.ref.version <= 1 else 2) + 3 * _SECOND
        # A time far in the future is from a wrong clock.
        if written >= now + span or observed.as_of >= written + span:
            return None
        why = "has just been written. Its values are used once no other write can win."
        return _read_at(written + span, now, f"{observed.name} {why}")

    def _without_future_times(self, record: WriteRecord, now: datetime) -> WriteRecord:
        """Return the record as if whatever it dates in the future had happened now."""
        sent, attempt = record.sent, record.attempt
        if sent:
            sent = replace(sent, at=not_future(sent.at, now))
        if attempt and attempt.absent_since:
            attempt = replace(attempt, absent_since=not_future(attempt.absent_since, now))
        if attempt and attempt.retry_at:
            wait = _wait_after(attempt.tries, self.backoff)
            if is_future(attempt.retry_at, now + wait * 1.5):  # Jitter adds up to half.
                attempt = replace(attempt, retry_at=now + wait)
        return replace(record, sent=sent, attempt=attempt)

    def _before_write(
        self, observed: ObservedItem, desired: DesiredFields, record: WriteRecord, now: datetime
    ) -> tuple[NextStep, WriteRecord]:
        """Return the write, or what must come first: a backoff, a fresh read, proof of absence."""
        attempt = record.attempt or WriteAttempt()
        if (seal := self.seal(attempt.seal)) != attempt.seal:
            attempt = WriteAttempt(seal)
        record = replace(record, attempt=attempt)
        if attempt.retry_at and now < attempt.retry_at:
            lost = Problem(Reason.WRITE_REFUSED, f"A write to {observed.name} did not take effect.")
            return WaitStep(record.failure or lost, attempt.retry_at), record

        count = sum(not summary.archived for summary in observed.listing.by_id.values())
        expected = observed.vault.item_count
        is_unused = count == 0 and not expected and observed.vault.content_version == 1
        is_complete = is_unused or 0 < count == expected
        may_exist = observed.item is None and (record.known or not is_complete)
        needs_second_read = desired.absent or may_exist
        # A Connect that is still syncing may show a vault with nothing in it.
        is_emptied = count == 0 and (observed.vault.content_version or 0) > 1
        span = self.lag * (_LAGS_FOR_EMPTIED_VAULT if is_emptied else 1) + _SECOND
        since = attempt.absent_since
        if not (needs_second_read and since and now < since + span + _ABSENCE_EXPIRES):
            since = None
        what = f"lacks {listed(desired.absent)}" if observed.item else "is absent"
        why = f"{observed.name} {what}. ophooks reads it a second time before it writes."
        if since and now < since + span:
            return WaitStep(pending(why), since + span), record
        earliest = since + span if since else LONG_AGO
        if not observed.is_fresh or observed.as_of < earliest:
            precedes_write = bool(since) or not needs_second_read
            return ReadStep(earliest, fresh=True, precedes_write=precedes_write), record
        if observed.item is None and count < (expected or 0):
            message = (
                f"1Password lists fewer items than the vault has, so {observed.name} may exist, "
                "and is not created. Wait for Connect to catch up."
            )
            failure = WriteFailure(Reason.SOURCE_BEHIND, message)
            attempt = replace(self.after_try(attempt, now), failure=failure)
            step = WaitStep(Problem(failure.reason, message), attempt.retry_at)
        elif needs_second_read and since is None:
            step, attempt = WaitStep(pending(why), now + span), replace(attempt, absent_since=now)
        else:
            return desired, record
        return step, replace(record, attempt=attempt)


def shows_write(item: Item | None, sent: SentWrite) -> bool:
    return any(receipt.write_id == sent.id for receipt in receipts.read(item).values())


def without_absence(record: WriteRecord) -> WriteRecord:
    """Forget a first read that lacked something. After an outage, lists may be empty again."""
    if record.attempt and record.attempt.absent_since:
        return replace(record, attempt=replace(record.attempt, absent_since=None))
    return record


def _wait_after(tries: int, backoff: Backoff) -> timedelta:
    return timedelta(seconds=min(backoff.first * 2 ** min(tries - 1, 32), backoff.longest))


def _read_at(moment: datetime, now: datetime, why: str) -> Delay:
    return ReadStep(moment) if moment <= now else WaitStep(pending(why), moment)


def pending(why: str) -> Problem:
    return Problem(Reason.WRITE_PENDING, why)
