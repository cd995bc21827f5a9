"""Get the values that a request asks for. A failure comes back as data.

A Secret that is current has the values already, so no item is fetched for it. A digest of the data,
the spec and what the lists show tells that. The record has it as a seal, for a replica that has
just started. A cache has it for the other Secrets: those of an earlier release, or with notes.
Failures are cached too, since they are retried twice a second and must not download files.
"""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, TypeVar

from ophooks.base import formats, problems
from ophooks.base.cache import ExpiringCache
from ophooks.base.expiry import Expiry
from ophooks.base.formats import Verdict
from ophooks.base.metadata_keys import REFRESH
from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Note, Problem, Reason, Remedy
from ophooks.base.work import Queued, WorkQueue
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import ReportedStatus, SecretRequest
from ophooks.secrets import records, seals
from ophooks.secrets.item_reader import ItemReader
from ophooks.secrets.plans import Observed, Plan, is_synced
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

T = TypeVar("T")
# Gives a generator's values. It gets the Secret that has those in use, if there is one.
Generate = Callable[[Context, SecretRequest, Secret | None, ItemReader], ResolvedData]

_MAX_RESULTS_BYTES = 24 * 1024 * 1024
_RESULT_BYTES = 600  # Besides its messages.
_FAILURE_SECONDS = 3600.0  # In case an item has changed in a way that no list shows.
_ORIGINS_RESYNCS = 6  # Enough for each of two replicas to get one.
# These are cheap to reach, and depend on more than the items.
_NEVER_CACHED = (
    *NO_SUCH_ITEM,
    Reason.TITLE_AMBIGUOUS,
    Reason.POLICY_DENIED,
    Reason.NOT_CONFIGURED,
    Reason.WRITE_REVERTED,
    Reason.SECRET_REFUSED,
)


class _Result(NamedTuple):
    inputs: bytes  # A digest of all that it depends on in the cluster.
    listed: int | None  # What the lists showed of its items, if that is known.
    notes: tuple[Note, ...]
    failure: tuple[Reason, str] | None = None
    ignored: frozenset[ItemPath] = frozenset()
    expires: Expiry | None = None

    def size(self) -> int:
        messages = [note.message for note in self.notes] + list(self.failure or ())
        return _RESULT_BYTES + sum(map(len, messages))


class Resolver:
    """Gets the values for one sync of a request, and caches how that went."""

    def __init__(self, context: Context, request: SecretRequest, observed: Observed) -> None:
        self.has_waited = False  # For 1Password or for slow work, so the Secret may have changed.
        self._context, self._request, self._observed = context, request, observed
        self._results = context.cache("results", _MAX_RESULTS_BYTES, _Result.size)
        # A filled Secret that has mittwald's annotations too is the parent of two requests.
        self._key = request.parent.uid, request.target.name, request.target.record_id
        self._reader: ItemReader | None = None
        self._cached_failure: _Result | None = None

    def values(self, source: Secret | None, generate: Generate | None) -> ResolvedData | Problem:
        """Return the values, or why there are none. `source` has the values in use."""
        request, parent = self._with_origins(source), self._request.parent
        # Slow work is kept for one spec, and until the next write of the values.
        record = source.annotations.get(records.key_of(source)) if source else None
        work = self._key, parent.generation, request.reported.generated_at, hash(record)
        queue = self._context.singleton(WorkQueue, self._context.clock)
        try:
            with queue.attempt(parent.namespace, work) as attempt:
                return or_problem(lambda: self._read(request, source, generate), request.address)
        except Queued:
            # A 429 leaves the status as it is, so one that is no longer true is first replaced.
            if not (is_synced(self._observed.reported) and self._is_behind(source)):
                raise
            message = "The new values wait for their turn among this namespace's hashes and keys."
            return Problem(Reason.WRITE_PENDING, message)
        finally:
            self.has_waited = attempt.has_waited

    def finish(self, plan: Plan) -> Plan:
        """Cache a plan's problem if only a change can end it, and else forget an earlier one."""
        problem, reader = plan.problem, self._reader
        is_lasting = problem and problem.reason.remedy is not Remedy.TIME
        if self._cached_failure:
            plan = plan._replace(notes=self._cached_failure.notes)
        elif problem and is_lasting and problem.reason not in _NEVER_CACHED:
            inputs, listed = self._observed.digest(), reader.last_listed if reader else None
            result = _Result(inputs, listed, plan.notes, (problem.reason, problem.message))
            self._results.put(self._key, result, _FAILURE_SECONDS)
        elif (last := self._results.get(self._key)) and last.failure:
            self._results.put(self._key, None)
        return plan._replace(refresh_in=reader.refresh_in) if reader and reader.refresh_in else plan

    def _with_origins(self, live: Secret | None) -> SecretRequest:
        """Remember the record where the parent has no status, and recall it once it is gone.

        Otherwise a Secret that is deleted or replaced counts as new. It would be refused for a
        title that is doubled by now, or get other keys for a label that is.
        """
        context, request = self._context, self._request
        if request.reported.has_status or not request.source.paths:
            return request
        origins: ExpiringCache[ReportedStatus] = context.cache("origins")
        if live and (record := records.read(live)) and record.items:
            seen = ReportedStatus(held=record.items, key_sections=record.key_sections or ())
            origins.put(request.address, seen, _ORIGINS_RESYNCS * context.settings.polling_interval)
            return request
        return replace(request, reported=origins.get(request.address) or ReportedStatus())

    def _read(
        self, request: SecretRequest, source: Secret | None, generate: Generate | None
    ) -> ResolvedData:
        context, keyring = self._context, self._observed.keyring
        reader = ItemReader(context.connections, context.rules, request, source, context.now())
        self._reader = reader
        last, record = self._results.get(self._key), records.read(source) if source else None
        # A deleted Secret has its lists fetched past the cache, so they are not asked for here.
        is_known = (last and (last.failure or source)) or (record and record.inputs)
        listed = reader.listed() if is_known else None
        last = last if last and listed is not None and listed == last.listed else None
        if last and last.failure and last.inputs == self._observed.digest():
            self._cached_failure = last
            raise Problem(*last.failure)
        if generate:
            return reader.with_origins(generate(context, request, source, reader))
        if source and listed is not None and (held := self._held(source, last, reader)):
            for path in reader.paths.values():
                path.catalog.note_found(path.known)  # It is where it was, though not fetched.
            return reader.with_origins(held)
        if source and record and not record.is_ignored and seals.is_edited(source, keyring):
            reader.refetch_lists((source.uid, source.version))  # The ignore tag may be new.
        made = reader.values()
        inputs = self._digest(made, reader)
        result = _Result(inputs, reader.last_listed, made.notes, None, made.ignored, made.expires)
        self._results.put(self._key, result)
        if not (made.notes or made.ignored or made.blank or reader.last_listed is None):
            made = replace(made, inputs=keyring.seal(inputs.hex(), {}))
        return reader.with_origins(made)

    def _held(self, live: Secret, last: _Result | None, reader: ItemReader) -> ResolvedData | None:
        """Take the values from the Secret, if its record or the last result shows them current."""
        is_current = all(path.known.is_held_current for path in reader.paths.values())
        if not (is_current and (record := records.read(live))):
            return None
        items, data = only(record.items, self._request.source.paths), only(live.data, record.keys)
        held = ResolvedData(data, items, expires=record.expires, key_sections=record.key_sections)
        inputs, keyring = self._digest(held, reader), self._observed.keyring
        # No replica may have seen the annotation `refresh` yet.
        may_trust = last or REFRESH not in self._request.parent.annotations
        if may_trust and keyring.check(inputs.hex(), {}, record.inputs) is Verdict.SAME:
            return replace(held, inputs=keyring.seal(inputs.hex(), {}, record.inputs))
        if last and last.inputs == inputs:
            return replace(held, ignored=last.ignored, notes=last.notes, expires=last.expires)
        return None

    def _digest(self, values: ResolvedData, reader: ItemReader) -> bytes:
        request, settings = self._request, self._context.settings
        versions = sorted(records.as_texts(values.items).items())
        items = versions, values.key_sections or (), reader.last_listed
        subject = request.address, request.source.spec, settings.allow_empty_values, items
        return hashlib.sha256(formats.framed(repr(subject), values.data)).digest()

    def _is_behind(self, source: Secret | None) -> bool:
        """Whether a Secret is gone, edited or older. After a restart it may just need a hash."""
        if not (self._reader and source and (record := records.read(source))):
            return True
        try:
            items = self._reader.with_items(lambda fetched: fetched.items)
        except Problem:
            return True
        is_older = any(record.items.get(path) != item.ref for path, item in items.items())
        return is_older or seals.is_changed(source, self._observed.keyring)


def or_problem(step: Callable[[], T], address: str) -> T | Problem:
    """Return what a step of a sync gives, or its failure as data. A bug is logged, and is one."""
    try:
        return step()
    except Problem as problem:
        return problem
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("A sync met a bug", extra={"secret": address})
        return problems.internal(error)
