"""Remember an outcome that is costly to reach, while all that it depends on stays the same.

A parent with a problem is retried twice a second. Without this, each retry could download files,
generate a key or list every workload.
"""

import hashlib
import threading
from collections.abc import Hashable
from dataclasses import dataclass

from cachetools import LRUCache

from ophooks.base.problems import NO_SUCH_ITEM, Note, Reason, Remedy
from ophooks.secrets.plans import Observed, Plan

# In case an item has changed in a way that no list shows.
FAILURE_SECONDS = 3600.0
# Nothing tells us when another workload is fixed, unless its sync reaches this replica.
NO_PEER_SECONDS = 60.0

_MAX_ENTRIES = 20_000
# These are cheap to reach, and depend on more than the items.
_NEVER_KEPT = (*NO_SUCH_ITEM, Reason.POLICY_DENIED, Reason.NOT_CONFIGURED, Reason.WRITE_REVERTED)


@dataclass(frozen=True)
class Failure:
    inputs: bytes
    listed: Hashable  # What the lists showed of the items before they were read, if that is known.
    reason: Reason
    message: str
    notes: tuple[Note, ...]
    until: float


class Failures:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._failures: LRUCache[Hashable, Failure] = LRUCache(_MAX_ENTRIES)
        self._no_peers: LRUCache[str, tuple[bytes, float]] = LRUCache(_MAX_ENTRIES)

    def last(self, name: str, observed: Observed, now: float) -> Failure | None:
        """Return the last failure of a parent's Secret, unless either has changed since."""
        with self._lock:
            failure = self._failures.get((observed.parent.uid, name))
        is_current = failure and now < failure.until and failure.inputs == _inputs(observed)
        return failure if is_current else None

    def has(self, name: str, observed: Observed) -> bool:
        with self._lock:
            return (observed.parent.uid, name) in self._failures

    def note(self, name: str, observed: Observed, listed: Hashable, plan: Plan, now: float) -> None:
        problem, key = plan.problem, (observed.parent.uid, name)
        with self._lock:
            self._failures.pop(key, None)
            if (
                problem
                and problem.reason.remedy is not Remedy.TIME
                and problem.reason not in _NEVER_KEPT
            ):
                cause = problem.reason, problem.message, plan.notes
                self._failures[key] = Failure(
                    _inputs(observed), listed, *cause, now + FAILURE_SECONDS
                )

    def had_no_able_peer(self, address: str, observed: Observed, now: float) -> bool:
        with self._lock:
            inputs, until = self._no_peers.get(address, (b"", now))
        return now < until and inputs == _inputs(observed)

    def note_no_able_peer(self, address: str, observed: Observed, now: float) -> None:
        with self._lock:
            self._no_peers[address] = _inputs(observed), now + NO_PEER_SECONDS

    def forget_peers(self, address: str) -> None:
        with self._lock:
            self._no_peers.pop(address, None)


def _inputs(observed: Observed) -> bytes:
    parent, secrets = observed.parent, (observed.live, observed.previous)
    versions = [one and (one.uid, one.metadata.get("resourceVersion")) for one in secrets]
    state = parent.uid, parent.generation, parent.labels, parent.annotations, versions
    return hashlib.sha256(repr(state).encode()).digest()
