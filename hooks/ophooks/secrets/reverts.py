"""Warn of an edit or a deletion that we undo, and back off from a writer that keeps at it.

Each replica counts for itself. The other writer may remove anything that we store on the Secret.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass, replace

from cachetools import LRUCache

from ophooks.base.backoff import Backoff
from ophooks.base.formats import Verdict
from ophooks.base.metadata_keys import IGNORE_TAG, ITEM_NAME, RECORD
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.kube import managed_fields
from ophooks.kube.objects import Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import plan_owned, records
from ophooks.secrets.plans import Observed, Plan

MAX_WRITES = 5  # Of the same content in a row, before the first backoff.
QUIET_SECONDS = 15.0  # After this long with nothing to repair, the count starts again.

_BACKOFF = Backoff(first=2, longest=120)
# A Secret that is deleted before we see it looks like one that the API server refuses. But
# Metacontroller retries a refusal only 8 times before its waits grow past a second.
_MAX_QUICK_RETRIES = 15
_MAX_SECRETS = 20_000
_AFTER_A_WRITE = (Reason.SECRET_REFUSED, Reason.WRITE_REVERTED)


@dataclass
class _Writes:
    """The writes of one content. The first three fields are hashes of it."""

    spec: int
    items: int | None = None
    accepted: int | None = None  # Of live data that needed no repair, such as an added user.
    count: int = 0
    quick_retries: int = 0
    over: str | None = None  # The version of the Secret that the last write was for.
    last_needed: float = 0
    backoff: float = 0
    next_allowed: float = 0
    manager: str | None = None

    def problem(self, name: str) -> Problem | None:
        who = f"The field manager {quoted(self.manager)}" if self.manager else "Another writer"
        message = (
            f"{who} keeps undoing what ophooks writes to the Secret {quoted(name)}, so ophooks "
            "repairs it less and less often. Stop that writer, or give it a Secret of its own."
        )
        return Problem(Reason.WRITE_REVERTED, message) if self.count > MAX_WRITES else None


class Reverts:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # The UID of each workload's Secret, since a workload has no status to hold it.
        self._last_seen: LRUCache[int, str] = LRUCache(_MAX_SECRETS)
        self._lock = threading.Lock()
        self._writes: LRUCache[tuple[str, str], _Writes] = LRUCache(_MAX_SECRETS)

    def in_backoff(self, request: SecretRequest, observed: Observed) -> Problem | None:
        """Return the problem if the Secret lacks a key, and may not be repaired yet."""
        now = self._clock()
        with self._lock:
            writes = self._current(request, now)
        is_whole = observed.live and observed.live.data.keys() >= request.source.named_keys
        is_waiting = writes and now < writes.next_allowed and not is_whole
        return writes.problem(request.target.name) if writes and is_waiting else None

    def limit(
        self, request: SecretRequest, values: ResolvedData | Problem, observed: Observed, plan: Plan
    ) -> Plan:
        """Return the plan, without its write while the backoff after the last one lasts."""
        is_held = isinstance(values, Problem) and values.reason is Reason.WRITE_REVERTED
        if not (is_held or plan.writes):
            return plan
        live, now = observed.live, self._clock()
        with self._lock:
            writes = _same_content(self._current(request, now), request, values, observed)
            self._writes[_key(request)] = writes
            is_quick, writes.last_needed = now - writes.last_needed < 1, now
            if live and plan.desired:
                manager = managed_fields.other_writer(live, plan.desired.differences(live))
                writes.manager = manager or writes.manager
            if now < writes.next_allowed:
                return plan_owned.without_write(plan, observed)
            writes.quick_retries = writes.quick_retries + 1 if is_quick and not live else 0
        return plan

    def count(self, request: SecretRequest, observed: Observed, *, wrote: bool) -> Problem | None:
        """Count a write, and return the problem if the last ones were undone.

        This comes after the patch, since one that has met a conflict was never there to undo.
        """
        live, child = observed.live, observed.children.get(request.target.name)
        version = child.uid if child else observed.reported.secret_uid
        version, now = str(live.metadata.get("resourceVersion")) if live else version, self._clock()
        with self._lock:
            if not (writes := self._current(request, now)):
                return None
            # The same version again means that the write is still under way, or was refused.
            if wrote and (version != writes.over or writes.quick_retries > _MAX_QUICK_RETRIES):
                writes.over, writes.count = version, writes.count + 1
                writes.backoff = _BACKOFF.after(writes.backoff) if writes.count > MAX_WRITES else 0
            if wrote:
                writes.next_allowed = now + writes.backoff
            return writes.problem(request.target.name)

    def with_warning(self, request: SecretRequest, observed: Observed, plan: Plan) -> Plan:
        """Return the plan with a Warning, if it undoes a hand edit or a deletion."""
        parent, reported, name = request.parent, observed.reported, request.target.name
        if plan.paused or not plan.desired:
            return plan
        if reported.has_status:
            earlier = _earlier_secret(name, observed)
        else:
            # A workload that stopped asking for a while has had its Secret deleted by us.
            asked_at = managed_fields.last_annotated(parent, ITEM_NAME)
            key = hash((parent.uid, parent.generation, asked_at, name))
            secret = plan.live or observed.children.get(name)
            with self._lock:
                if secret:
                    self._last_seen[key] = secret.uid
                earlier = self._last_seen.get(key)
        if plan.is_written or any(event.reason != "DataChanged" for event in plan.events):
            return plan  # An Event of a generator tells more.
        if plan.live:
            event = _edit_undone(plan.live, plan, observed)
        else:
            message = f"The Secret {quoted(name)} was deleted, and is made again."
            event = Event("Warning", "SecretRecreated", message, earlier) if earlier else None
        return replace(plan, events=(event, *plan.events)) if event else plan

    def _current(self, request: SecretRequest, now: float) -> _Writes | None:
        writes = self._writes.get(_key(request))
        if writes and (writes.spec != _spec(request) or now > writes.last_needed + QUIET_SECONDS):
            del self._writes[_key(request)]
            return None
        return writes


def _earlier_secret(name: str, observed: Observed) -> str | None:
    """Return what stands for the Secret that a status tells of under this name, if there is one."""
    reported = observed.reported
    if observed.previous or reported.secret_name:
        return reported.secret_uid if reported.secret_name == name else None
    # It was deleted while its item could not be read, and the status has kept its origins.
    synced = reported.conditions.get("Synced")
    has_failed = synced and synced.status == "False" and synced.reason not in _AFTER_A_WRITE
    return str(reported.missing_since) if reported.held and has_failed else None


def _edit_undone(live: Secret, plan: Plan, observed: Observed) -> Event | None:
    """Return the Warning if the plan writes over keys that somebody has changed or removed."""
    record, desired, keyring = plan.record, plan.desired, observed.keyring
    if not (record and desired):
        return None
    keys = [key for key in desired.data if live.data.get(key) != desired.data[key]]
    if records.read(live):
        keys = [key for key in keys if key in record.keys]
        is_owned = records.key_of(live) == RECORD
        is_edit = is_owned and records.check_seal(live, keyring) is Verdict.CHANGED
        is_edit |= records.is_edited(live, keyring)
    else:
        is_edit = live.uid == observed.reported.secret_uid and bool(observed.reported.versions)
    editor = managed_fields.last_editor(live, keys)
    theirs = editor.names(managed_fields.DATA) if editor else set()
    keys = sorted(key for key in keys if key in theirs or key not in live.data)
    if not (is_edit and keys):
        return None
    who = f"The field manager {quoted(editor.manager)}" if editor else "Somebody"
    message = (
        f"{who} changed {listed(keys)} in the Secret {quoted(live.name)}, which ophooks undoes. "
        f"Change the source instead, or tag the item with {IGNORE_TAG} to keep an edit."
    )
    # The repair is a change too, so each edit follows another one.
    last_change = record.changed.at if record.changed else None
    return Event("Warning", "EditUndone", message, f"{live.uid} {last_change}")


def _key(request: SecretRequest) -> tuple[str, str]:
    return request.address, request.target.record_id


def _spec(request: SecretRequest) -> int:
    metadata = (*request.target.labels.items(), *request.target.annotations.items())
    return hash((request.parent.uid, request.parent.generation, metadata))


def _same_content(
    writes: _Writes | None,
    request: SecretRequest,
    values: ResolvedData | Problem,
    observed: Observed,
) -> _Writes:
    """Return the count so far, or a new one if this write is no repair of the last."""
    if isinstance(values, Problem):
        return writes or _Writes(_spec(request))
    items, accepted = hash(tuple(values.items.values())), writes.accepted if writes else None
    if observed.live and values.data.items() <= observed.live.data.items():
        accepted = hash(tuple(sorted(values.data.items())))
    is_renewal = any(event.reason == "Renewed" for event in values.events)
    if writes and not is_renewal and (writes.items, writes.accepted) == (items, accepted):
        return writes
    return _Writes(_spec(request), items, accepted)
