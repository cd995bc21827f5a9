"""Carry out the steps that `plan_write` decides on. This is the only writer to 1Password.

Each item that we write has a Lease, so that two objects cannot both create or change it. The Lease
names the last write. It is free once a read shows that write, or shows that it will never come.
"""

import hashlib
import itertools
import logging
import math
import secrets
import threading
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta

from cachetools import TTLCache
from msgspec.structs import replace

from ophooks.base.backoff import Backoff
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import REFRESH, TAKEN_AT, WRITTEN
from ophooks.base.problems import AskAgain, Problem, Reason, quoted
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import MergePatch, Resource, only, section
from ophooks.onepassword import policy
from ophooks.onepassword.items import ItemPath, Vault
from ophooks.onepassword.lookup import folded
from ophooks.onepassword.source import MayHaveWritten
from ophooks.push import plan_write, write_records
from ophooks.push.plan_write import LONG_AGO, DesiredFields, ObservedItem, ReadStep, WriteTask
from ophooks.push.write_records import SentWrite, WriteAttempt, WriteRecord
from ophooks.secrets.item_reader import ItemReader
from ophooks.settings import ServiceAccount, Settings
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

# Objects that write at the same time share the lists that they read.
_SHARED = timedelta(seconds=1)
_LONGEST_READ_SECONDS = 30
_MAX_READS = 10_000
_MAX_DELETED_LEASES = 10

_Complete = Callable[[DesiredFields], DesiredFields]


def write_timing(settings: Settings) -> plan_write.WriteTiming:
    # Each try costs a service account about seven requests of its daily quota.
    first = 60 if isinstance(settings.source, ServiceAccount) else 2
    lag = timedelta(seconds=settings.max_read_lag)
    return plan_write.WriteTiming(lag, Backoff(first, longest=128 * first))


class ItemLease:
    """The Lease of an item, which is read from the API server when this object is made."""

    def __init__(self, context: Context, observed: ObservedItem) -> None:
        digest = hashlib.sha256(f"{observed.vault.id}/{folded(observed.title)}".encode())
        self._address = _lease_address(context, f"ophooks-item-{digest.hexdigest()[:32]}")
        self._cluster = context.cluster
        raw = context.cluster.get(self._address)
        self.live = Resource(raw) if raw else None  # None until the first write creates it.

    @property
    def holder(self) -> SentWrite | None:
        spec = section(self.live.raw, "spec") if self.live else {}
        if not (spec.get("holderIdentity") and spec.get("acquireTime")):
            return None
        return SentWrite(spec["holderIdentity"], datetime.fromisoformat(spec["acquireTime"]))

    def take(self, sent: SentWrite) -> None:
        """Take the Lease, or raise AskAgain if somebody else has since it was read."""
        spec = {"holderIdentity": sent.id, "acquireTime": sent.at.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
        labels: Json = {TAKEN_AT: _hour(sent.at)}
        if self.live:
            self._cluster.patch(self.live, {"metadata": {"labels": labels}, "spec": spec})
            return
        api_version, kind, namespace, name = self._address
        metadata = {"name": name, "namespace": namespace, "labels": labels}
        raw: Json = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        if not self._cluster.create(raw):
            raise AskAgain("another write to the item has just begun")

    def release(self, sent: SentWrite) -> None:
        """Free the Lease of a write that is sure not to arrive."""
        if self.live and self.holder and self.holder.id == sent.id:
            self._cluster.patch(self.live, {"metadata": {}, "spec": {"holderIdentity": None}})


class ItemWriter:
    """The writes of one Secret or manifest, during one hook call."""

    def __init__(self, context: Context, source_object: Resource, path: ItemPath) -> None:
        self._context, self._object, self._path = context, source_object, path
        self.record = self.saved = write_records.read(source_object, path)
        self.wait: float | None = None  # Seconds until there is something to do.

    def denial(self, vault: Vault | None = None) -> Problem | None:
        """Return why the settings or the policy forbid a write, if they do."""
        context, namespace = self._context, self._object.namespace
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
        compare: Callable[[ObservedItem, WriteRecord], DesiredFields],
        complete: _Complete = lambda desired: desired,
    ) -> ObservedItem:
        """Return the item once it has all that is desired. Until then, raise a Problem.

        `values` are those that the Secret has. `complete` adds the ones that must be generated.
        The caller saves the record afterwards.
        """
        context, refresh = self._context, self._object.annotations.get(REFRESH)
        asked = f"{self.record.writer} {self._object.generation} {refresh}"
        task = WriteTask(
            compare=compare,
            seal=lambda earlier: context.keyring().seal(asked, values, earlier),
            denial=self.denial,
            timing=write_timing(context.settings),
        )
        read = ReadStep(LONG_AGO)
        step: plan_write.NextStep = read
        while isinstance(step, ReadStep):
            read = ReadStep(max(read.since, step.since), read.fresh or step.fresh)
            observed = self._read(reader, read)
            self._record_send_failure(observed)
            step = self._take_step(task, observed, complete)
        if isinstance(step, plan_write.WaitStep):
            self.wait = (step.until - context.now()).total_seconds()
            raise step.problem
        if isinstance(step, Problem):
            raise step
        return observed

    def save(self) -> None:
        """Store the record, or raise AskAgain if the object is no longer as the request showed."""
        if self.record != self.saved:
            text = write_records.annotation(self._object, self.record)
            patch: MergePatch = {"metadata": {"annotations": {WRITTEN: text}}}
            raw = self._context.cluster.patch(self._object, patch)
            self._object, self.saved = Resource(raw), self.record

    def _read(self, reader: ItemReader, step: ReadStep) -> ObservedItem:
        reads = self._context.singleton(FreshReads, self._context.clock)
        subject, now = self._object.uid, self._context.now()
        since = max(step.since, reads.begin(subject, now)) if step.fresh else step.since
        try:
            age = math.inf if since == LONG_AGO else (now - since).total_seconds()
            not_before = self._context.clock() - age  # The cache has the monotonic clock.
            vault, listing, item = reader.for_write(self._path, self.record.known, not_before)
        except Problem:
            self.record = plan_write.without_absence(self.record)
            reads.finish(subject)
            raise
        if step.fresh:
            reads.finish(subject)
        return ObservedItem(self._path, vault, listing, item, as_of=since, is_fresh=step.fresh)

    def _take_step(
        self, task: WriteTask, observed: ObservedItem, complete: _Complete
    ) -> plan_write.NextStep:
        """Return the next step. If that is a write, send it and return the step after it."""
        context, sent = self._context, self.record.sent
        step, self.record = plan_write.next_step(task, observed, self.record, context.now())
        if sent and observed.item and plan_write.shows_write(observed.item, sent):
            message = f"Wrote version {observed.item.ref.version} of {observed.name}."
            context.events.send(self._object, "Normal", "ItemWritten", message, sent.id)
        if not (
            isinstance(step, plan_write.WriteStep) or (isinstance(step, ReadStep) and step.fresh)
        ):
            return step
        lease = ItemLease(context, observed)
        holder = lease.holder
        busy = holder and plan_write.await_write(holder, observed, task.timing, context.now())
        if busy or isinstance(step, ReadStep):
            return busy or step
        self._send(task, observed, complete(step.desired), lease)
        return plan_write.next_step(task, observed, self.record, context.now())[0]

    def _send(
        self, task: WriteTask, observed: ObservedItem, desired: DesiredFields, lease: ItemLease
    ) -> None:
        """Take the Lease, record the write on the object, and only then send it."""
        context = self._context
        context.sender.check_room()
        seals = only(desired.seals or {}, desired.values)
        sent = SentWrite(secrets.token_hex(8), context.now(), seals)
        attempt = self.record.attempt or WriteAttempt()
        attempt = plan_write.after_try(attempt, task.timing.backoff, sent.at)
        lease.take(sent)
        try:
            self.record = replace(self.record, sent=sent, attempt=attempt)
            self.save()
            if context.now() - sent.at > plan_write.SEND_WITHIN:
                raise AskAgain("the Kubernetes API is slow")
        except (AskAgain, ClusterError):
            ItemLease(context, observed).release(sent)
            raise
        context.sender.send(sent.id, plan_write.item_change(observed, desired, sent))
        self._record_send_failure(observed)
        if lease.live is None:
            _delete_unused_leases(context)

    def _record_send_failure(self, observed: ObservedItem) -> None:
        sent, sender = self.record.sent, self._context.sender
        if sent and (problem := sender.failure(sent.id)):
            may_have_written = isinstance(problem, MayHaveWritten)
            self.record = plan_write.after_failure(
                self.record, problem, may_have_written=may_have_written
            )
            if not may_have_written:
                ItemLease(self._context, observed).release(sent)


class FreshReads:
    """Remembers when each object began to read its item past the cache."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._lock = threading.Lock()
        self._begun: TTLCache[str, datetime] = TTLCache(_MAX_READS, _LONGEST_READ_SECONDS, clock)

    def begin(self, subject: str, now: datetime) -> datetime:
        """Return since when a reply is fresh. A slow read goes on over several hook calls."""
        with self._lock:
            return self._begun.setdefault(subject, now - _SHARED)

    def finish(self, subject: str) -> None:
        with self._lock:
            self._begun.pop(subject, None)


def _delete_unused_leases(context: Context) -> None:
    """Delete a few Leases that nobody has taken for an hour. A failure only leaves them there."""
    now, lag = context.now(), timedelta(seconds=context.settings.max_read_lag)
    # The next hour is for a replica whose clock is ahead.
    hours = range(-1, 2 + round(2 * lag / timedelta(hours=1)))
    recent = ",".join(_hour(now - timedelta(hours=n)) for n in hours)
    selector = f"{TAKEN_AT},{TAKEN_AT} notin ({recent})"
    try:
        unused = context.cluster.labelled(_lease_address(context), selector)
        for raw in itertools.islice(unused, _MAX_DELETED_LEASES):
            context.cluster.remove(Resource(raw))
    except (AskAgain, ClusterError) as error:
        log.warning("Unused Leases were not deleted: %s", error)


def _lease_address(context: Context, name: str = "") -> Address:
    return Address("coordination.k8s.io/v1", "Lease", context.settings.own_namespace, name)


def _hour(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H")
