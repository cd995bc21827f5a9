"""When Metacontroller should sync a parent again, and which parents have a problem."""

import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from cachetools import TLRUCache

from ophooks.base.backoff import Backoff
from ophooks.base.problems import Problem, Remedy
from ophooks.kube.objects import Resource

# For each kind of problem: the shortest wait, and the syncs a second that all such parents share.
# One typo is then retried at once, and a thousand do not crowd out the healthy parents.
_PACE = {
    Remedy.TIME: (1.0, 50),
    Remedy.OUTSIDE_CHANGE: (0.5, 10),
    # The fix brings a sync by itself. These only keep the count of unsynced parents current.
    Remedy.WATCHED_CHANGE: (60.0, 1),
    Remedy.NEW_SPEC: (60.0, 1),
}

_POLL_SECONDS, _POLLS_PER_SECOND = 10.0, 10
_BACKOFF = Backoff(first=0.5, longest=5)
_MAX_PARENTS = 100_000
# A parent is forgotten this long after its wait, which allows for Metacontroller's queue.
_KEEP_SECONDS = 30

MAX_UIDS = 1000
MAX_NAMESPACES = 200


class Retries:
    def __init__(self, polling_interval: int, clock: Callable[[], float]) -> None:
        # The rest of the interval is for the age of a cached list, and for the sync itself.
        self.regular = polling_interval - min(polling_interval / 4, 60)
        self._lock = threading.Lock()
        self._backoffs = _waits(clock)
        self._waiting = {remedy: _waits(clock) for remedy in _PACE}
        self._polled, self._unseen = _waits(clock), _waits(clock)

    def poll(self, parent_uid: str) -> float:
        """Return the wait of a parent that is not told when its Secret is deleted."""
        return self._paced(self._polled, parent_uid)

    def until_seen(self, parent_uid: str) -> float:
        """Return the wait of a parent whose answer has a child that Metacontroller has not seen.

        If that child comes and goes while Metacontroller's watch is down, no event brings a sync.
        """
        return self._paced(self._unseen, parent_uid)

    def _paced(self, waiting: TLRUCache[Hashable, float], parent_uid: str) -> float:
        with self._lock:
            wait = paced_wait(len(waiting))
            waiting[parent_uid] = wait
        return wait

    def backoff(self, *key: str) -> float:
        """Return a wait that doubles while the same thing keeps going wrong for a parent.

        Metacontroller sends the same request again and again while its watch is down.
        """
        with self._lock:
            wait = self._backoffs[key] = _BACKOFF.after(self._backoffs.get(key, 0))
        return wait

    def after(self, parent_uid: str, problems: Iterable[Problem]) -> float:
        """Return the wait of a parent that has these problems, or none."""
        remedies = {problem.reason.remedy for problem in problems}
        with self._lock:
            soonest = self.regular
            for remedy, (shortest, rate) in _PACE.items():
                waiting = self._waiting[remedy]
                waiting.pop(parent_uid, None)
                if remedy in remedies:
                    wait = min(self.regular, max(shortest, (len(waiting) + 1) / rate))
                    waiting[parent_uid] = wait
                    soonest = min(soonest, wait)
        return soonest


def paced_wait(parents: int) -> float:
    """Return the wait between syncs when this many parents share the polling rate."""
    return max(_POLL_SECONDS, parents / _POLLS_PER_SECOND)


def _waits(clock: Callable[[], float]) -> TLRUCache[Hashable, float]:
    return TLRUCache(_MAX_PARENTS, lambda _, wait, now: now + wait + _KEEP_SECONDS, clock)


class Labels(NamedTuple):
    uid: str
    namespace: str
    kind: str
    reason: str


class Unsynced:
    """The parents whose last sync on this replica met a problem, for /metrics.

    Another replica may see the fix, and no hook is called for a deletion. So a parent is forgotten
    soon after its next sync was due. Both replicas may hold the same parent, so each is reported
    with its UID, by which a query counts it once.
    """

    def __init__(self, clock: Callable[[], float]) -> None:
        self._lock = threading.Lock()
        self._parents: TLRUCache[str, tuple[Labels, float]] = TLRUCache(
            _MAX_PARENTS, lambda _, entry, now: now + entry[1] + _KEEP_SECONDS, clock
        )

    def record(
        self, parent: Resource, problems: Sequence[Problem | None], wait: float, key: str = ""
    ) -> None:
        """Note the first problem of a parent that is synced again after `wait`, or forget it."""
        problem = next(filter(None, problems), None)
        with self._lock:
            if problem:
                labels = Labels(parent.uid, parent.namespace, parent.kind, problem.reason.value)
                self._parents[key or parent.uid] = labels, wait
            else:
                self._parents.pop(key or parent.uid, None)

    def counts(self) -> Counter[Labels]:
        """Count the parents. Past the limits they lose their UID, and then their namespace."""
        with self._lock, self._parents.timer:  # The clock stands still, so none expires midway.
            parents = [labels for labels, _ in self._parents.values()]
        parents.sort()  # So that the replicas give their UIDs to the same parents.
        rest = parents[MAX_UIDS:]
        named = set(sorted({labels.namespace for labels in rest})[:MAX_NAMESPACES])
        return Counter(parents[:MAX_UIDS]) + Counter(
            labels._replace(uid="", namespace=labels.namespace if labels.namespace in named else "")
            for labels in rest
        )
