"""Notice that another controller undoes our writes, and back off.

Each replica counts for itself. The other writer may remove anything that we store on the Secret.
"""

import threading
from dataclasses import dataclass, replace

from cachetools import LRUCache

from ophooks.base.backoff import Backoff
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.kube import managed_fields
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import plan_owned
from ophooks.secrets.plans import Observed, Plan

MAX_WRITES = 5  # Of the same content in a row, before the first backoff.
QUIET_SECONDS = 15.0  # After this long with nothing to repair, the count starts again.

_BACKOFF = Backoff(first=2, longest=120)
# A Secret that is deleted before we see it looks like one that the API server refuses. But
# Metacontroller retries a refusal only 8 times before its waits grow past a second.
_MAX_QUICK_RETRIES = 15
_MAX_SECRETS = 20_000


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
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: LRUCache[tuple[str, str], _Writes] = LRUCache(_MAX_SECRETS)

    def in_backoff(self, request: SecretRequest, observed: Observed) -> Problem | None:
        """Return the problem if the Secret lacks a key, and may not be repaired yet."""
        now = observed.now.timestamp()
        with self._lock:
            writes = self._current(request, now)
        is_whole = observed.live and observed.live.data.keys() >= request.source.named_keys
        is_waiting = writes and now < writes.next_allowed and not is_whole
        return writes.problem(request.target.name) if writes and is_waiting else None

    def limit(
        self, request: SecretRequest, values: ResolvedData | Problem, observed: Observed, plan: Plan
    ) -> Plan:
        """Return the plan, with a problem and perhaps no write if the last ones were undone."""
        now = observed.now.timestamp()
        is_held = isinstance(values, Problem) and values.reason is Reason.WRITE_REVERTED
        with self._lock:
            writes = self._current(request, now)
            if is_held or (plan.desired and (plan.patch or not plan.is_written)):
                writes = _same_content(writes, request, values, observed)
                self._writes[_key(request)] = writes
                if not _may_write(writes, request, observed, plan, now):
                    plan = plan_owned.without_write(plan, observed)
            problem = writes.problem(request.target.name) if writes else None
        return replace(plan, problem=problem) if problem and not plan.problem else plan

    def _current(self, request: SecretRequest, now: float) -> _Writes | None:
        writes = self._writes.get(_key(request))
        if writes and (writes.spec != _spec(request) or now > writes.last_needed + QUIET_SECONDS):
            del self._writes[_key(request)]
            return None
        return writes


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


def _may_write(
    writes: _Writes, request: SecretRequest, observed: Observed, plan: Plan, now: float
) -> bool:
    """Count a write that is due, and return whether its backoff has passed."""
    live, child = observed.live, observed.children.get(request.target.name)
    is_quick, writes.last_needed = now - writes.last_needed < 1, now
    if live and plan.desired:
        manager = managed_fields.other_writer(live, plan.desired.differences(live))
        writes.manager = manager or writes.manager
    if now < writes.next_allowed:
        return False
    version = child.uid if child else observed.reported.secret_uid
    version = str(live.metadata.get("resourceVersion")) if live else version
    writes.quick_retries = writes.quick_retries + 1 if is_quick and not live else 0
    # The same version again means that the write is still under way, or was refused.
    if version != writes.over or writes.quick_retries > _MAX_QUICK_RETRIES:
        writes.over, writes.count = version, writes.count + 1
        writes.backoff = _BACKOFF.after(writes.backoff) if writes.count > MAX_WRITES else 0
    writes.next_allowed = now + writes.backoff if writes.backoff else 0
    return True
