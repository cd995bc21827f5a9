"""Carry out the steps that `plan_write` decides on. This is the only writer to 1Password.

Replicas take turns through Leases. A vault's is held while a request is under way, since two writes
to one vault conflict. An item's names its last write, and is free once a read shows that write, or
that it will never come.
"""

import contextlib
import logging
import math
import secrets
from collections.abc import Callable, Mapping
from datetime import datetime, timedelta
from functools import cached_property, partial

from msgspec.structs import replace

from ophooks.base.backoff import Backoff
from ophooks.base.formats import LONG_AGO, digest, is_future
from ophooks.base.metadata_keys import CONFLICT_AT, PREFER, REFRESH, TAKEN_AT, WRITTEN
from ophooks.base.problems import AskAgain, Event, Problem, Reason, quoted
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import MergePatch, Resource, only, section
from ophooks.onepassword import policy
from ophooks.onepassword.connections import Connection
from ophooks.onepassword.items import Item, ItemPath, MayHaveWritten, Vault
from ophooks.onepassword.lookup import folded
from ophooks.push import plan_fields, plan_write, write_records
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.plan_write import ARRIVES_WITHIN, NextStep, ReadStep, WaitStep, WritePlanner
from ophooks.push.write_records import SentWrite, WriteAttempt, WriteRecord
from ophooks.resources.requests import SecretRequest, Source, Target, check_vault_accepted
from ophooks.secrets import refusals
from ophooks.secrets.item_reader import ItemReader
from ophooks.sync import leases
from ophooks.sync.context import Context
from ophooks.templates.references import SAME_VAULT

log = logging.getLogger(__name__)

_SHARED = timedelta(seconds=1)  # Objects that write together share the lists that they read.
_LONGEST_READ_SECONDS = 30
_REFUSED_SECONDS = 10.0
# Each try costs a service account about seven requests of its daily quota.
_CONNECT_BACKOFF, _SERVICE_ACCOUNT_BACKOFF = Backoff(2, 256), Backoff(60, 7680)
# A conflict can outlast the reply. So for a while after one, writes to its vault are spaced out.
_SECONDS_APART, _SPACED_FOR = 1, timedelta(minutes=5)
_FREE: MergePatch = {"metadata": {}, "spec": {"holderIdentity": None}}
_HOUR = "%Y-%m-%dT%H"

_Complete = Callable[[DesiredFields], DesiredFields]


class WriteLease(leases.Lease):
    """The Lease of a vault or an item, whose holder is a write."""

    def __init__(self, context: Context, kind: str, subject: str) -> None:
        self._context, self._name = context, f"ophooks-{kind}-{digest(subject, 32)}"
        super().__init__(context, self._name)
        self._spec = section(self.live.raw, "spec") if self.live else {}
        holder, since = self._spec.get("holderIdentity"), self._spec.get("acquireTime")
        self.holder = SentWrite(holder, datetime.fromisoformat(since)) if holder and since else None

    def is_held(self, now: datetime) -> bool:
        """Whether its duration still runs. A time far in the future is from a wrong clock."""
        duration = timedelta(seconds=self._spec.get("leaseDurationSeconds") or 0)
        return self.holder is not None and -ARRIVES_WITHIN < now - self.holder.at < duration

    def take(self, sent: SentWrite) -> bool:
        """Take the Lease. Return False if somebody else has since it was read."""
        spec = {
            "holderIdentity": sent.id,
            "acquireTime": sent.at.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "leaseDurationSeconds": ARRIVES_WITHIN.seconds,
        }
        try:
            self.write({"metadata": {"labels": {TAKEN_AT: sent.at.strftime(_HOUR)}}, "spec": spec})
        except AskAgain:
            return False
        except ClusterError as error:
            lease = Resource({"kind": "Lease", "metadata": {"name": self._name}})
            raise refusals.problem(error, lease) from None
        return True

    def release(self, sent: SentWrite, patch: MergePatch = _FREE) -> None:
        """Give up the Lease if this write still has it. It must be over, or sure not to arrive."""
        current = leases.Lease(self._context, self._name)
        if current.live and section(current.live.raw, "spec").get("holderIdentity") == sent.id:
            current.write(patch)

    def finish(self, sent: SentWrite, failure: Problem | None) -> None:
        """Let the next write to a vault follow one that has ended: at once, or after a pause."""
        # Connect answers some conflicts with 500.
        is_behind = failure and failure.reason is Reason.SOURCE_BEHIND
        is_conflict = is_behind or isinstance(failure, MayHaveWritten)
        patch: MergePatch = {"metadata": {}, "spec": {"leaseDurationSeconds": _SECONDS_APART}}
        if is_conflict:
            patch["metadata"]["annotations"] = {CONFLICT_AT: sent.at.isoformat()}
        try:
            self.release(sent, patch if is_conflict or self._had_conflict(sent.at) else _FREE)
        except (AskAgain, ClusterError) as error:
            log.warning("The next write to a vault must wait for its Lease to expire: %s", error)

    def _had_conflict(self, now: datetime) -> bool:
        text = self.live.annotations.get(CONFLICT_AT, "") if self.live else ""
        with contextlib.suppress(ValueError, TypeError):
            return abs(now - datetime.fromisoformat(text)) < _SPACED_FOR
        return False


class ItemWriter:
    """The writes of one Secret or manifest to the first path of its request, in one hook call."""

    def __init__(
        self, context: Context, request: SecretRequest, reader: ItemReader | None = None
    ) -> None:
        self._context, self._request, self._reader = context, request, reader
        self._object, self._path = request.parent, request.source.paths[0]
        self.record = self.saved = write_records.read(self._object, self._path)
        self.wait: float | None = None  # Seconds until there is something to do.
        self.is_queued = False  # Whether it waits for another write to the vault.
        self._planner: WritePlanner  # `run` makes it.

    @cached_property
    def reader(self) -> ItemReader:
        """It chooses the token, so that an item is written with the one that has read it."""
        return self._reader or self._new_reader(self._request)

    def _new_reader(self, request: SecretRequest) -> ItemReader:
        context = self._context
        return ItemReader(context.connections, context.rules, request, None, context.now())

    @property
    def connection(self) -> Connection:
        return self.reader.paths[self._path].connection

    def disabled(self) -> Problem | None:
        """Return the problem of an install that does not write."""
        if self._context.settings.allow_writes:
            return None
        why = "ophooks runs without ALLOW_WRITES=true, so it does not write to"
        message = f"{why} {quoted(str(self._path))}. Ask whoever runs it to set that."
        return Problem(Reason.WRITES_DISABLED, message)

    def may_write(self, vault: str, secret: str = "") -> bool:
        """Whether the policy allows a write to a vault. With `secret`, a rule must name that."""
        grant = self.reader.rules.grant(self.connection.credential, write=True, secret=secret)
        return bool(grant.vaults) and grant.allows(vault, self.connection.catalog.latest_vaults())

    def run(
        self,
        values: Mapping[str, bytes],
        compare: Callable[[ObservedItem, WriteRecord], DesiredFields],
        complete: _Complete,
    ) -> ObservedItem:
        """Return the item once it has all that is desired. Until then, raise a Problem.

        `values` are those that the Secret has. `complete` is called just before a write, and adds
        the ones that must be generated. The caller saves the record afterwards.
        """
        context, refresh = self._context, self._object.annotations.get(REFRESH)
        asked = f"{self.record.writer} {self._object.generation} {refresh}"

        def checked(observed: ObservedItem, record: WriteRecord) -> DesiredFields:
            desired = compare(observed, record)
            for other in self._items_at(plan_fields.may_be_elsewhere(observed, desired)):
                plan_fields.check_not_elsewhere(observed, desired, other)
            return desired

        self._planner = WritePlanner(
            compare=checked,
            seal=lambda earlier: context.keyring().seal(asked, values, earlier),
            lag=timedelta(seconds=context.settings.max_read_lag),
            backoff=_CONNECT_BACKOFF if self.connection.is_connect else _SERVICE_ACCOUNT_BACKOFF,
        )
        read = ReadStep(LONG_AGO)
        step: NextStep = read
        while isinstance(step, ReadStep):
            read = ReadStep(max(read.since, step.since), read.fresh or step.fresh)
            observed = self._read(read)
            self._record_send_failure(observed)
            step = self._take_step(observed, complete)
        if isinstance(step, WaitStep):
            self.wait = (step.until - context.now()).total_seconds() if step.until else None
            raise step.problem
        return observed

    def save(self) -> None:
        """Store the record, or raise AskAgain if the object is no longer as the request showed."""
        if self.record != self.saved:
            self._object, self.saved = self._patch(self.record), self.record

    def _patch(self, record: WriteRecord, *, dry_run: bool = False) -> Resource:
        text = write_records.annotation(self._object, record)
        patch: MergePatch = {"metadata": {"annotations": {WRITTEN: text}}}
        try:
            return Resource(self._context.cluster.patch(self._object, patch, dry_run=dry_run))
        except ClusterError as error:
            self.wait = _REFUSED_SECONDS
            raise refusals.problem(error, self._object) from None

    def _read(self, step: ReadStep) -> ObservedItem:
        # When each object began to read its item past the cache. That may take several hook calls.
        reads = self._context.cache("fresh reads", limit=100_000)
        subject, now, since = self._object.uid, self._context.now(), step.since
        if step.fresh:
            begun = reads.get(subject)
            if begun is None or begun > now:  # The clock may have been set back.
                reads.put(subject, begun := now - _SHARED, _LONGEST_READ_SECONDS)
            since = max(since, begun)
        try:
            age = math.inf if since == LONG_AGO else (now - since).total_seconds()
            not_before = self._context.clock() - age  # The cache has the monotonic clock.
            vault, listing, item = self.reader.for_write(self._path, self.record.known, not_before)
        except Problem:
            self.record = plan_write.without_absence(self.record)
            reads.put(subject, None)
            raise
        if step.fresh:
            reads.put(subject, None)
        self._follow_policy(vault)
        path, denial = self.reader.rules.resolved(self._path), self.disabled()
        if not (denial or self.may_write(vault.id)):
            denial = policy.write_denied(self._object.namespace, path.vault)
        return ObservedItem(path, vault, listing, item, since, step.fresh, denial)

    def _follow_policy(self, vault: Vault) -> None:
        """Record the token and the vault. Raise if a new default or token has moved the path."""
        record, token = self.record, self.connection.credential.token
        is_default, held = self._path.vault == SAME_VAULT, self.reader.paths[self._path].held
        earlier = record.vault or next((ref.vault_id for ref in (record.known, held) if ref), "")
        # A team's token may be replaced under the same name, so a recorded vault always counts.
        if earlier not in ("", vault.id) and (is_default or record.vault or token != record.token):
            effect = "write the Secret's values to"
            check_vault_accepted(self._object, self._path.vault, earlier, vault, effect)
            if PREFER in self._object.annotations:
                message = f"Remove {PREFER}, whose version is of an item in the earlier vault."
                raise Problem(Reason.DEFAULT_VAULT_CHANGED, message)
            record = WriteRecord(record.writer, record.path)
        if token != record.token:
            record = replace(record, token=token, attempt=None)  # The backoff was the other's.
        self.record = replace(record, vault=vault.id if is_default or token else "")

    def _items_at(self, paths: list[ItemPath]) -> list[Item]:
        """Read further items through the cache. ophooks/refresh does not apply to them."""
        bare = Resource({"metadata": only(self._object.metadata, ("name", "namespace", "uid"))})
        reader = self._new_reader(SecretRequest(bare, Source(tuple(paths)), Target("")))
        return reader.with_items(lambda read: list(read.items.values())) if paths else []

    def _take_step(self, observed: ObservedItem, complete: _Complete) -> NextStep:
        """Return the next step. If that is a write, send it and return the step after it."""
        context, sent = self._context, self.record.sent
        step, self.record = self._planner.next_step(observed, self.record, context.now())
        if sent and observed.item and plan_write.shows_write(observed.item, sent):
            message = f"Wrote version {observed.item.ref.version} of {observed.name}."
            context.events.send(self._object, Event("Normal", "ItemWritten", message, sent.id))
        if not (isinstance(step, DesiredFields) or (isinstance(step, ReadStep) and step.fresh)):
            return step
        # Both Leases are read before the item is, so that waiting costs no request to 1Password.
        vault_lease = WriteLease(context, "vault", observed.vault.id)
        is_next = isinstance(step, DesiredFields) or step.precedes_write
        if is_next and vault_lease.is_held(context.now()):
            return self._queued(observed)
        item_lease = self._item_lease(observed)
        holder = item_lease.holder
        busy = holder and self._planner.await_write(holder, observed, context.now())
        if holder and busy and is_future(holder.at, context.now()):
            item_lease.take(replace(holder, at=context.now()))
            return self._queued(observed)
        if busy:
            return busy
        if isinstance(step, ReadStep):
            # If the write cannot be recorded, no backoff can be. So that must show before a read.
            self._patch(replace(self.record, sent=SentWrite("", context.now())), dry_run=True)
            return step
        return self._send(observed, complete(step), vault_lease, item_lease)

    def _send(
        self,
        observed: ObservedItem,
        desired: DesiredFields,
        vault_lease: WriteLease,
        item_lease: WriteLease,
    ) -> NextStep:
        """Take the Leases, record the write, and only then send it."""
        context, planner, is_first = self._context, self._planner, item_lease.live is None
        self.connection.check_room()
        seals = only(desired.seals or {}, desired.values)
        sent = SentWrite(secrets.token_hex(8), context.now(), seals)
        attempt = planner.after_try(self.record.attempt or WriteAttempt(), sent.at)
        change = plan_fields.item_change(observed, desired, sent)
        try:
            if not vault_lease.take(sent):
                return self._queued(observed)
            if not item_lease.take(sent):
                raise AskAgain("another write to the item has just begun")
            self.record = replace(self.record, sent=sent, attempt=attempt)
            self.save()
            if context.now() - sent.at > plan_write.SEND_WITHIN:
                raise AskAgain("the Kubernetes API is slow")
        except (AskAgain, ClusterError, Problem) as error:
            item_lease.release(sent)
            vault_lease.release(sent)
            if isinstance(error, Problem):
                self.record = planner.after_failure(replace(self.record, attempt=attempt), error)
            raise
        self.connection.send(sent.id, change, on_end=partial(vault_lease.finish, sent))
        self._record_send_failure(observed)
        if is_first:
            _delete_unused_leases(context, planner.lag)
        step, _ = planner.next_step(observed, self.record, context.now())
        # A slow refusal can outlast its backoff. The next try is left to the next sync.
        return self._queued(observed) if isinstance(step, DesiredFields) else step

    def _item_lease(self, observed: ObservedItem) -> WriteLease:
        return WriteLease(self._context, "item", f"{observed.vault.id}/{folded(observed.title)}")

    def _queued(self, observed: ObservedItem) -> WaitStep:
        """Wait while another write has the vault. An earlier refusal still shows."""
        self.is_queued = True
        why = f"The write to {observed.name} waits for others to the same vault."
        return WaitStep(self.record.failure or plan_write.pending(why))

    def _record_send_failure(self, observed: ObservedItem) -> None:
        if (sent := self.record.sent) and (problem := self.connection.failed_writes.get(sent.id)):
            self.record = self._planner.after_failure(self.record, problem)
            if self.record.sent is None:
                self._item_lease(observed).release(sent)


def _delete_unused_leases(context: Context, lag: timedelta) -> None:
    """Delete a few that were not taken for an hour. The next hour is for a clock that is ahead."""
    now, hours = context.now(), range(-1, 2 + round(2 * lag / timedelta(hours=1)))
    recent = ((now - timedelta(hours=hour)).strftime(_HOUR) for hour in hours)
    leases.delete_unused(context, TAKEN_AT, recent)
