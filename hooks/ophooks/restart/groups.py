"""Read and write the Leases in which the readers of one change take turns to restart.

A Lease says who has a turn. How that restart went is read from the workload's own baseline, so a
kill between two writes loses no outcome, and a workload that is deleted holds nobody up.
"""

import logging
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta

import msgspec
from cachetools import TTLCache
from msgspec.structs import replace

from ophooks.base import formats
from ophooks.base.metadata_keys import RESTART_GROUP
from ophooks.kube import workloads
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Changes, Resource
from ophooks.kube.workloads import Workload
from ophooks.restart import following, plan_stages
from ophooks.restart.baselines import RestartState
from ophooks.restart.plan_stages import Group, Turn
from ophooks.sync import leases
from ophooks.sync.context import Context
from ophooks.sync.leases import Lease

log = logging.getLogger(__name__)

_API_VERSIONS = {kind.name: kind.api_version for kind in workloads.KINDS}
_KEEP_DAYS = 3
_MAX_REMEMBERED = 10_000
_TURNS_FRESH_SECONDS = 1.0
# The shortest wait between the syncs of a waiting reader, and the syncs a second that all share.
_PACE, _PACE_OF_LONG_WAITS = (1.0, 10), (3.0, 5)
_WAITS_FOR_SECONDS = 60


class GroupLeases:
    """The groups of one workload, during one hook call."""

    def __init__(self, context: Context, workload: Workload) -> None:
        self._context, self._workload = context, workload
        self._leases: dict[str, Lease] = {}
        self._groups: dict[str, Group] = {}
        self._outdated: set[str] = set()  # Those to write even if the plan changes nothing.

    def read(self, names: Iterable[str], *, again: bool) -> dict[str, Group]:
        """Return these groups, with the present state of each turn."""
        for name in names:
            if again or name not in self._groups:
                lease = self._leases[name] = Lease(self._context, f"ophooks-restart-{name}")
                text = lease.live.annotations.get(RESTART_GROUP, "") if lease.live else ""
                group = formats.valid_fields(formats.load(text), Group)
                turns = tuple(filter(None, map(self._current, group.turns)))
                self._groups[name] = replace(group, turns=turns)
                day = lease.live and lease.live.labels.get(RESTART_GROUP)
                is_old = day and day != _day(self._context.now())
                if is_old or any(t.state.is_failure and t not in group.turns for t in turns):
                    self._outdated.add(name)
        return self._groups

    def write(self, groups: Mapping[str, Group]) -> None:
        """Store the groups that have changed, show a new failure, or would soon count as unused.

        Every workload writes them in the same order, and stops at the first conflict.
        """
        now = self._context.now()
        for name, lease in sorted(self._leases.items()):
            if name in groups or name in self._outdated:
                text = msgspec.json.encode(groups.get(name, self._groups[name])).decode()
                labels: Changes = {RESTART_GROUP: _day(now)}
                lease.write({"metadata": {"labels": labels, "annotations": {RESTART_GROUP: text}}})
                if not lease.live:
                    days = (_day(now - timedelta(days=n)) for n in range(-1, _KEEP_DAYS))
                    leases.delete_unused(self._context, RESTART_GROUP, days)

    def _current(self, turn: Turn) -> Turn | None:
        context = self._context
        if turn.state is RestartState.HEALTHY or turn.kind not in _API_VERSIONS:
            return turn
        if turn.uid == self._workload.uid:
            return plan_stages.current(turn, self._workload, context.now())
        try:
            return context.singleton(GroupMemory, context.clock).turn(turn, self._read_turn)
        except ClusterError as error:
            # The error may name a workload of another namespace, so it must reach no Event.
            log.warning("The outcome of a restart is not known: %s", error)
            return None if isinstance(error, Forbidden) else turn

    def _read_turn(self, turn: Turn) -> Turn | None:
        cluster = self._context.cluster
        raw = cluster.get(Address(_API_VERSIONS[turn.kind], turn.kind, turn.namespace, turn.name))
        workload = Workload(raw) if raw else None
        current = plan_stages.current(turn, workload, self._context.now())
        if workload and current and current.state.is_failure:
            namespace = Resource(cluster.get(Address("v1", "Namespace", name=turn.namespace)) or {})
            if not following.is_staged(*workload.annotation_places, namespace.annotations):
                return None
        return current


class GroupMemory:
    """Keeps the requests of many waiting readers few: they share what is read, and a rate."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._lock = threading.Lock()
        self._turns: TTLCache[Turn, Turn | None] = TTLCache(
            _MAX_REMEMBERED, _TURNS_FRESH_SECONDS, clock
        )
        self._waiting: TTLCache[str, bool] = TTLCache(_MAX_REMEMBERED, _WAITS_FOR_SECONDS, clock)

    def turn(self, turn: Turn, read: Callable[[Turn], Turn | None]) -> Turn | None:
        with self._lock, self._turns.timer:  # The clock stands still, so it cannot expire midway.
            if turn in self._turns:
                return self._turns[turn]
        current = read(turn)
        with self._lock:
            self._turns[turn] = current
        return current

    def wait(self, uid: str, *, is_long: bool) -> float:
        """Return the seconds until a waiting reader should ask again."""
        shortest, rate = _PACE_OF_LONG_WAITS if is_long else _PACE
        with self._lock:
            self._waiting[uid] = True
            return max(shortest, len(self._waiting) / rate)

    def forget(self, uid: str) -> None:
        with self._lock:
            self._waiting.pop(uid, None)


def _day(moment: datetime) -> str:
    return moment.date().isoformat()
