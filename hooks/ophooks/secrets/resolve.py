"""Get the values that a request asks for. A failure comes back as data.

A Secret that is current has the values already, so no item is fetched for it. A digest of the data,
the spec and what the lists show tells that. The record has it as a seal, for a replica that has
just started. A cache has it for the other Secrets: those of an earlier release, or with notes.
Failures are cached too, since they are retried twice a second and must not download files.
"""

import hashlib
import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import NamedTuple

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
from ophooks.secrets import records
from ophooks.secrets.item_reader import ItemReader
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

# Gives a generator's values. It gets the Secret that has those in use, if there is one.
Generate = Callable[[Context, SecretRequest, Secret | None, ItemReader], ResolvedData]

MAX_RESULTS_BYTES = 24 * 1024 * 1024
_RESULT_BYTES = 600  # Besides its messages.
# In case an item has changed in a way that no list shows.
FAILURE_SECONDS = 3600.0
_MAX_ORIGINS = 20_000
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


@dataclass(frozen=True, slots=True)
class Result:
    inputs: bytes  # A digest of all that it depends on in the cluster.
    listed: int | None = None  # What the lists showed of its items, if that is known.
    failure: tuple[Reason, str] | None = None
    notes: tuple[Note, ...] = ()
    ignored: frozenset[ItemPath] = frozenset()
    expires: Expiry | None = None


class Results(ExpiringCache[Result]):
    def __init__(self, clock: Callable[[], float]) -> None:
        super().__init__(clock, MAX_RESULTS_BYTES, _size)


class _Origins(ExpiringCache[ReportedStatus]):
    """The items and sections of each Secret whose parent has no status to hold them.

    Without these, a Secret that is deleted or replaced counts as new. It would be refused for a
    title that is doubled by now, or get other keys for a label that is.
    """


class Resolved(NamedTuple):
    values: ResolvedData | Problem
    listed: int | None = None  # What the lists showed of the items, if that is known.
    cached: Result | None = None  # Set if a failure was taken from the cache.
    refresh_in: float = 0
    has_waited: bool = False  # For 1Password or for slow work, so the Secret may have changed.


def values(
    context: Context,
    request: SecretRequest,
    observed: Observed,
    source: Secret | None,
    generate: Generate | None = None,
) -> Resolved:
    """Return the request's values, or why there are none. `source` has the values in use."""
    results = context.singleton(Results, context.clock)
    request = _with_origins(context, request, source)
    reader: ItemReader | None = None
    cached: Result | None = None

    def read() -> ResolvedData:
        nonlocal reader, cached
        reader = ItemReader(context.connections, context.rules, request, source, context.now())
        last, record = results.get(_key(request)), source and records.read(source)
        # A deleted Secret has its lists fetched past the cache, so they are not asked for here.
        is_known = (last and (last.failure or source)) or (record and record.inputs)
        listed = reader.listed() if is_known else None
        last = last if last and listed is not None and listed == last.listed else None
        if last and last.failure and last.inputs == cluster_state(observed):
            cached = last
            raise Problem(*last.failure)
        if generate:
            return reader.with_origins(generate(context, request, source, reader))
        if source and (held := _held_values(context, request, source, last, reader)):
            reader.note_unchanged()
            return reader.with_origins(held)
        if source and records.is_edited(source, observed.keyring):
            reader.refetch_lists(source)  # The item may have got the ignore tag a moment ago.
        made = reader.values()
        inputs = _digest(context, request, made, reader)
        result = Result(inputs, reader.last_listed, None, made.notes, made.ignored, made.expires)
        results.put(_key(request), result)
        if not (made.notes or made.ignored or made.blank or reader.last_listed is None):
            made = replace(made, inputs=observed.keyring.seal(inputs.hex(), {}))
        return reader.with_origins(made)

    queue = context.singleton(WorkQueue, context.clock)
    try:
        with queue.attempt(request.parent.namespace, _until_renewal(request, source)) as attempt:
            outcome = or_problem(read, request)
    except Queued:
        # A 429 leaves the status as it is, so one that is no longer true is first replaced.
        synced = observed.reported.conditions.get("Synced")
        if not (synced and synced.status == "True" and reader and _is_behind(source, reader)):
            raise
        message = "The new values wait for their turn among this namespace's hashes and keys."
        return Resolved(Problem(Reason.WRITE_PENDING, message), has_waited=attempt.has_waited)
    if reader is None:
        return Resolved(outcome)
    return Resolved(outcome, reader.last_listed, cached, reader.refresh_in, attempt.has_waited)


def or_problem(read: Callable[[], ResolvedData], request: SecretRequest) -> ResolvedData | Problem:
    """Return what a function gives, or its failure as data. A bug is logged, and is one too."""
    try:
        return read()
    except Problem as problem:
        return problem
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Fetching met a bug", extra={"secret": request.address})
        return problems.internal(error)


def note_failure(
    context: Context, request: SecretRequest, observed: Observed, resolved: Resolved, plan: Plan
) -> None:
    """Cache a plan's problem if only a change can end it, and else forget an earlier one."""
    results, problem = context.singleton(Results, context.clock), plan.problem
    if problem and problem.reason.remedy is not Remedy.TIME and problem.reason not in _NEVER_CACHED:
        inputs, failure = cluster_state(observed), (problem.reason, problem.message)
        result = Result(inputs, resolved.listed, failure, plan.notes)
        results.put(_key(request), result, FAILURE_SECONDS)
    elif (last := results.get(_key(request))) and last.failure:
        results.put(_key(request), None)


def cluster_state(observed: Observed) -> bytes:
    """Return a digest that changes with the parent's spec and metadata, and with its Secrets."""
    parent, secrets = observed.parent, (observed.live, observed.previous)
    versions = [secret and secret.metadata.get("resourceVersion") for secret in secrets]
    state = parent.uid, parent.generation, parent.labels, parent.annotations, versions
    return hashlib.sha256(repr(state).encode()).digest()


def _with_origins(context: Context, request: SecretRequest, live: Secret | None) -> SecretRequest:
    """Note the Secret's record. If that is gone, return the request with the last one seen."""
    if request.reported.has_status or not request.source.paths:
        return request
    origins = context.singleton(_Origins, context.clock, _MAX_ORIGINS)
    if live and (record := records.read(live)) and record.items:
        seen = ReportedStatus(held=record.items, key_sections=record.key_sections or ())
        origins.put(request.address, seen, _ORIGINS_RESYNCS * context.settings.polling_interval)
        return request
    return replace(request, reported=origins.get(request.address) or ReportedStatus())


def _held_values(
    context: Context,
    request: SecretRequest,
    source: Secret,
    last: Result | None,
    reader: ItemReader,
) -> ResolvedData | None:
    """Take the values from the Secret, if its record or the last result shows them current."""
    record = records.read(source)
    if record is None or reader.last_listed is None or not reader.is_held_current:
        return None
    items, data = only(record.items, request.source.paths), only(source.data, record.keys)
    held = ResolvedData(data, items, expires=record.expires, key_sections=record.key_sections)
    inputs, keyring = _digest(context, request, held, reader), context.keyring()
    # No replica may have seen the annotation `refresh` yet.
    may_trust = last or REFRESH not in request.parent.annotations
    if may_trust and keyring.check(inputs.hex(), {}, record.inputs) is Verdict.SAME:
        return replace(held, inputs=keyring.seal(inputs.hex(), {}, record.inputs))
    if last and last.inputs == inputs:
        return replace(held, ignored=last.ignored, notes=last.notes, expires=last.expires)
    return None


def _digest(
    context: Context, request: SecretRequest, values: ResolvedData, reader: ItemReader
) -> bytes:
    versions = sorted(records.as_texts(values.items).items())
    items = versions, values.key_sections or (), reader.last_listed
    subject = request.address, request.source.spec, context.settings.allow_empty_values, items
    return hashlib.sha256(formats.framed(repr(subject), values.data)).digest()


def _is_behind(source: Secret | None, reader: ItemReader) -> bool:
    """Whether a Secret is gone or has older items. After a restart it may just be hashed again."""
    if not (source and (record := records.read(source))):
        return True
    try:
        items = reader.with_items(lambda fetched: fetched.items)
    except Problem:
        return True
    return any(record.items.get(path) != item.ref for path, item in items.items())


def _key(request: SecretRequest) -> Hashable:
    # A Secret that is filled, and has mittwald's annotations too, is the parent of two requests.
    return request.parent.uid, request.target.name, request.target.record_id


def _until_renewal(request: SecretRequest, source: Secret | None) -> Hashable:
    """Return a key for a Secret that changes with its spec, and with each write of its values."""
    record = source.annotations.get(records.key_of(source)) if source else None
    return _key(request), request.parent.generation, request.reported.generated_at, hash(record)


def _size(result: Result) -> int:
    messages = [note.message for note in result.notes] + list(result.failure or ())
    return _RESULT_BYTES + sum(map(len, messages))
