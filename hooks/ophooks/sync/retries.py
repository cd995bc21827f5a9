"""When Metacontroller should sync a parent again, and which parents have a problem."""

import math
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from ophooks.base.backoff import Backoff
from ophooks.base.cache import ExpiringCache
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
# So many syncs in so short a time mean a queue, in which a rotation would wait behind them.
BUSY_SYNCS, _BUSY_SECONDS = 100, 2.5
# Those that can wait come back at this rate, within these seconds.
_POSTPONED_PER_SECOND, _SHORTEST_POSTPONEMENT, LONGEST_POSTPONEMENT = 50, 10, 30
_REMEMBER_POSTPONED_SECONDS = 3600  # Longer than any queue, or it would never get shorter.
_BACKOFF = Backoff(first=0.5, longest=5)
# A parent is forgotten this long after its wait, which allows for Metacontroller's queue.
_KEEP_SECONDS = 30

MAX_UIDS = 1000
MAX_NAMESPACES = 200


class _Waits(ExpiringCache[float]):
    def note(self, key: Hashable, wait: float) -> float:
        self.put(key, wait, wait + _KEEP_SECONDS)
        return wait


class Retries:
    def __init__(self, polling_interval: int, clock: Callable[[], float]) -> None:
        # The rest of the interval is for the age of a cached list, and for the sync itself.
        self.regular = polling_interval - min(polling_interval / 4, 60)
        # The other replica may postpone a sync too, and both must fit into that rest.
        self._max_postponement = (polling_interval - self.regular) / 2
        self._backoffs, self._polled, self._unseen = (_Waits(clock) for _ in range(3))
        self._postponed = ExpiringCache[bool](clock)
        self._last_syncs = deque([-math.inf], BUSY_SYNCS)
        self._waiting, self._clock = {remedy: _Waits(clock) for remedy in _PACE}, clock
        self._by_namespace = {remedy: ExpiringCache[_Waits](clock) for remedy in _PACE}

    def poll(self, parent_uid: str) -> float:
        """Return the wait of a parent that is not told when its Secret is deleted."""
        return self._polled.note(parent_uid, paced_wait(len(self._polled)))

    def until_seen(self, parent_uid: str) -> float:
        """Return the wait for a child that Metacontroller has not seen, and may never tell of."""
        return self._unseen.note(parent_uid, paced_wait(len(self._unseen)))

    def postponement(self, parent_uid: str, can_wait: Callable[[], bool]) -> int:
        """Count a sync, and return the seconds to postpone it by. Its next call is served."""
        if self._postponed.get(parent_uid):
            self._postponed.put(parent_uid, None)
            return 0
        self._last_syncs.append(now := self._clock())
        if now - self._last_syncs[0] > _BUSY_SECONDS or not can_wait():
            return 0
        spread = LONGEST_POSTPONEMENT - _SHORTEST_POSTPONEMENT
        wait = _SHORTEST_POSTPONEMENT + len(self._postponed) / _POSTPONED_PER_SECOND % spread
        if seconds := int(min(wait, self._max_postponement)):
            self._postponed.put(parent_uid, True, _REMEMBER_POSTPONED_SECONDS)
        return seconds

    def backoff(self, *key: str) -> float:
        """Return a wait that doubles. With its watch down, Metacontroller repeats a request."""
        return self._backoffs.note(key, _BACKOFF.after(self._backoffs.get(key) or 0))

    def after(self, key: str, namespace: str, problems: Iterable[Problem]) -> float:
        """Return the wait of a parent that has these problems, or none."""
        remedies, soonest = {problem.reason.remedy for problem in problems}, self.regular
        for remedy, (shortest, rate) in _PACE.items():
            waiting, namespaces = self._waiting[remedy], self._by_namespace[remedy]
            waiting.put(key, None)
            if remedy in remedies:
                # Each namespace has a share of its own, so one team's fault slows no other team.
                (own := namespaces.get(namespace) or _Waits(self._clock)).put(key, None)
                parents = min(len(waiting) + 1, (len(own) + 1) * (len(namespaces) + 1))
                wait = own.note(key, min(self.regular, max(shortest, parents / rate)))
                namespaces.put(namespace, own, wait + _KEEP_SECONDS)
                soonest = min(soonest, waiting.note(key, wait))
        return soonest


def paced_wait(parents: int) -> float:
    """Return the wait between syncs when this many parents share the polling rate."""
    return max(_POLL_SECONDS, parents / _POLLS_PER_SECOND)


class Labels(NamedTuple):
    uid: str
    namespace: str
    kind: str
    reason: str


class Unsynced(ExpiringCache[Labels]):
    """The parents whose last sync on this replica met a problem, for /metrics.

    Another replica may see the fix, and no hook is called for a deletion. So a parent is forgotten
    soon after its next sync was due. Both replicas may hold the same parent, so each is reported
    with its UID, by which a query counts it once.
    """

    def record(
        self, parent: Resource, problems: Sequence[Problem | None], wait: float, key: str = ""
    ) -> None:
        """Note the first problem of a parent that is synced again after `wait`, or forget it."""
        problem = next(filter(None, problems), None)
        names = parent.uid, parent.namespace, parent.kind
        labels = Labels(*names, problem.reason.value) if problem else None
        self.put(key or parent.uid, labels, wait + _KEEP_SECONDS)

    def counts(self) -> Counter[Labels]:
        """Count the parents. Past the limits they lose their UID, and then their namespace."""
        parents = sorted(self.values())  # So that the replicas give their UIDs to the same parents.
        rest = parents[MAX_UIDS:]
        named = set(sorted({labels.namespace for labels in rest})[:MAX_NAMESPACES])
        return Counter(parents[:MAX_UIDS]) + Counter(
            labels._replace(uid="", namespace=labels.namespace if labels.namespace in named else "")
            for labels in rest
        )
