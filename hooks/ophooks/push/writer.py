"""Carry out the steps of `core.write.protocol`. This is the only place that writes to 1Password.

Turn "read no earlier than this" into a time on the cache's clock.
"""

import math
import secrets
import threading
import time
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from cachetools import TTLCache
from msgspec.structs import replace

from ophooks.base.metadata_keys import REFRESH, WRITTEN
from ophooks.base.problems import AskAgain, Event, Problem, Reason, quoted
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Resource
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemChange, ItemPath, Vault
from ophooks.onepassword.source import MayHaveWritten
from ophooks.push import item_fields, leases, plan_write, write_records
from ophooks.push.plan_write import LONG_AGO, Job, Read, Seen, Step, Timing, Wait, Wanted, Write
from ophooks.push.write_records import Attempt, Sent, WriteRecord
from ophooks.secrets.item_reader import ItemReader
from ophooks.settings import ServiceAccount, Settings
from ophooks.sync.context import Context

# Objects that write at the same time share the lists that they read.
_SHARED = timedelta(seconds=1)
_LONGEST_READ_SECONDS = 30
_MAX_READS = 10_000


def timing(settings: Settings) -> Timing:
    # Each try costs a service account about seven requests of its daily quota.
    backoff = 60 if isinstance(settings.source, ServiceAccount) else 2
    return Timing(timedelta(seconds=settings.max_read_lag), timedelta(seconds=backoff))


class Writer:
    """The writes of one Secret or manifest, during one hook call."""

    def __init__(self, context: Context, asker: Resource, path: ItemPath) -> None:
        self._context, self._asker, self._path = context, asker, path
        self.record = self.saved = write_records.read(asker, path)
        self.wait: float | None = None  # Seconds until there is something to do.

    def denial(self, vault: Vault | None = None) -> Problem | None:
        """Return why the settings or the policy forbid a write, if they do."""
        context, namespace = self._context, self._asker.namespace
        if not context.settings.allow_writes:
            return Problem(
                Reason.WRITES_DISABLED,
                f"ophooks runs without ALLOW_WRITES=true, so it does not write to "
                f"{quoted(str(self._path))}. Ask whoever runs it to set that.",
            )
        grant = context.policy.grant(namespace, write=True)
        if grant and vault and not grant.allows_id(vault.id, context.catalog.latest_vaults()):
            return policy.write_denied(namespace, self._path.vault)
        return None

    def run(
        self,
        reader: ItemReader,
        values: Mapping[str, bytes],
        compare: Callable[[Seen, WriteRecord], Wanted],
        complete: Callable[[Wanted], Wanted] = lambda wanted: wanted,
    ) -> Seen:
        """Return the item once it has all that is wanted. Until then, raise a Problem.

        `values` are those that the Secret has. `complete` adds the ones that must be generated.
        The caller saves the record afterwards.
        """
        context, asker = self._context, self._asker
        asked = f"{self.record.writer} {asker.generation} {asker.annotations.get(REFRESH)}"
        job = Job(
            path=self._path,
            compare=compare,
            seal=lambda earlier: context.keyring().seal(asked, values, earlier),
            denial=self.denial,
            timing=timing(context.settings),
        )
        read = Read(plan_write.LONG_AGO)
        step: Step = read
        while isinstance(step, Read):
            read = Read(max(read.since, step.since), read.fresh or step.fresh)
            seen = self._read(reader, read)
            self._note_failure(seen)
            step = self._next(job, seen, complete)
        if isinstance(step, Wait):
            self.wait = (step.until - context.now()).total_seconds()
            raise step.problem
        if isinstance(step, Problem):
            raise step
        return seen

    def save(self) -> None:
        """Store the record, or raise AskAgain if the object is no longer as the request showed."""
        if self.record != self.saved:
            text = write_records.annotation(self._asker, self.record)
            raw = self._context.cluster.patch(
                self._asker, {"metadata": {"annotations": {WRITTEN: text}}}
            )
            self._asker, self.saved = Resource(raw), self.record

    def _read(self, reader: ItemReader, step: Read) -> Seen:
        reads = self._context.singleton(FreshReads, self._context.clock)
        subject, now = self._asker.uid, self._context.now()
        since = max(step.since, reads.begin(subject, now)) if step.fresh else step.since
        try:
            not_before = reads.on_cache_clock(since, now)
            vault, listing, item = reader.for_write(self._path, self.record.known, not_before)
        except Problem:
            self.record = plan_write.without_absence(self.record)
            reads.finish(subject)
            raise
        if step.fresh:
            reads.finish(subject)
        return Seen(self._path, vault, listing, item, as_of=since, is_fresh=step.fresh)

    def _next(self, job: Job, seen: Seen, complete: Callable[[Wanted], Wanted]) -> Step:
        context, sent = self._context, self.record.sent
        step, self.record = plan_write.next_step(job, seen, self.record, context.now())
        if sent and seen.item and plan_write.shows(seen.item, sent):
            message = f"Wrote version {seen.item.ref.version} of {quoted(str(self._path))}."
            context.events.send(self._asker, *Event("Normal", "ItemWritten", message, sent.id))
        if not (isinstance(step, Write) or (isinstance(step, Read) and step.fresh)):
            return step
        lock = leases.read(context, seen)
        busy = lock.holder and plan_write.await_write(lock.holder, seen, job.timing, context.now())
        if busy or isinstance(step, Read):
            return busy or step
        self._send(job, seen, complete(step.wanted), lock)
        return plan_write.next_step(job, seen, self.record, context.now())[0]

    def _send(self, job: Job, seen: Seen, wanted: Wanted, lock: leases.Lock) -> None:
        context, sender = self._context, self._context.sender
        sender.check_room()
        seals = {
            label: one for label, one in (wanted.seals or {}).items() if label in wanted.values
        }
        sent = Sent(secrets.token_hex(8), context.now(), seals)
        attempt = plan_write.tried(self.record.attempt or Attempt(), job.timing, sent.at, None)
        leases.take(context, lock, sent)
        try:
            self.record = replace(self.record, sent=sent, attempt=attempt)
            self.save()
            if context.now() - sent.at > plan_write.SEND_WITHIN:
                raise AskAgain("the Kubernetes API is slow")
        except (AskAgain, ClusterError):
            leases.release(context, seen, sent)
            raise
        receipt = replace(wanted.receipt, write_id=sent.id, at=sent.at)
        fields, ref = (
            item_fields.of(seen.item, wanted.values, receipt),
            seen.item.ref if seen.item else None,
        )
        tags = item_fields.new_tags(seen.title, receipt)
        change = ItemChange(seen.vault.id, seen.title, ref, fields, tags, bool(wanted.absent))
        sender.send(sent.id, change)
        self._note_failure(seen)
        if lock.lease is None:
            leases.delete_unused(context)

    def _note_failure(self, seen: Seen) -> None:
        sent, sender = self.record.sent, self._context.sender
        if sent and (problem := sender.failure(sent.id)):
            may_have_written = isinstance(problem, MayHaveWritten)
            self.record = plan_write.failed(self.record, problem, may_have_written=may_have_written)
            if not may_have_written:
                leases.release(self._context, seen, sent)


class FreshReads:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._begun: TTLCache[str, datetime] = TTLCache(_MAX_READS, _LONGEST_READ_SECONDS, clock)

    def begin(self, subject: str, now: datetime) -> datetime:
        """Return since when a reply is fresh. A slow read goes on over several hook calls."""
        with self._lock:
            return self._begun.setdefault(subject, now - _SHARED)

    def finish(self, subject: str) -> None:
        with self._lock:
            self._begun.pop(subject, None)

    def on_cache_clock(self, moment: datetime, now: datetime) -> float:
        return -math.inf if moment == LONG_AGO else self._clock() - (now - moment).total_seconds()
