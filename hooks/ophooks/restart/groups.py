"""Read and write the Leases in which the readers of one change take turns to restart.

A Lease says who has a turn. How that restart went is read from the workload's own baseline, so a
kill between two writes loses no outcome, and a workload that is deleted holds nobody up.
"""

import logging
from datetime import timedelta

import msgspec
from msgspec.structs import replace

from ophooks.base import formats
from ophooks.base.cache import ExpiringCache
from ophooks.base.metadata_keys import RESTART_GROUP
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import MetadataPatch, Resource
from ophooks.kube.workloads import KINDS, Workload
from ophooks.restart import following, plan_stages
from ophooks.restart.baselines import RestartState, Versions
from ophooks.restart.changes import DATED_WITHIN_SECONDS, SOURCE_GROUP
from ophooks.restart.plan_stages import Group, Turn
from ophooks.sync import leases
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

_API_VERSIONS = {kind.name: kind.api_version for kind in KINDS}
_KEEP_DAYS, _TURN_FRESH_SECONDS, _FAILURE_FRESH_SECONDS = 3, 1.0, 3.0


class GroupLease:
    """A group as it is now, with the present state of each turn."""

    def __init__(self, context: Context, workload: Workload, name: str) -> None:
        self._context, self._workload, self._name, now = context, workload, name, context.now()
        self.scope = _scope(context, workload.namespace, name)
        digest = formats.digest(ascii((self.scope, name)), 32)
        self._lease = leases.Lease(context, f"ophooks-restart-{digest}")
        live = self._lease.live or Resource({})
        stored = formats.valid_fields(formats.load(live.annotations.get(RESTART_GROUP, "")), Group)
        turns = filter(None, map(self._current, stored.turns))
        queue = (place for place in stored.queue if not formats.is_future(place.renewed, now))
        self.group = Group(tuple(turns), tuple(queue), stored.past_failures)
        self._days = [str(now.date() - timedelta(days=n)) for n in range(-1, _KEEP_DAYS)]
        # A new failure or a corrected time must be stored, and an old label would have it deleted.
        self._is_outdated = (
            live.labels.get(RESTART_GROUP, self._days[1]) != self._days[1]
            or any(turn.state.is_failure and turn not in stored.turns for turn in self.group.turns)
            or any(formats.is_future(turn.at, now) for turn in stored.turns)
        )

    def write(self, group: Group | None) -> None:
        """Store the group that a plan has made, if any, unless the Lease would stay as it is."""
        if self._is_outdated or group not in (None, self.group):
            text = msgspec.json.encode(group or self.group).decode()
            day = MetadataPatch(labels={RESTART_GROUP: self._days[1]})
            self._lease.write({"metadata": {**day, "annotations": {RESTART_GROUP: text}}})
            if not self._lease.live:
                leases.delete_unused(self._context, RESTART_GROUP, self._days)

    def _current(self, turn: Turn) -> Turn | None:
        context, now = self._context, self._context.now()
        ahead = turn.versions.last - int(now.timestamp())
        if self._name.startswith(SOURCE_GROUP) and ahead > DATED_WITHIN_SECONDS:  # By a clock.
            turn = replace(turn, versions=Versions(0, int(now.timestamp())))
        if turn.state is RestartState.HEALTHY or turn.kind not in _API_VERSIONS:
            return replace(turn, at=formats.not_future(turn.at, now))
        if turn.uid == self._workload.uid:
            return plan_stages.current(turn, self._workload, now)
        # Many waiting readers share what was just read of a turn.
        recent: ExpiringCache[tuple[Turn | None]] = context.cache("turns", 100_000)
        try:
            if not (known := recent.get(turn)):
                fresh = _FAILURE_FRESH_SECONDS if turn.state.is_failure else _TURN_FRESH_SECONDS
                recent.put(turn, known := (self._read(turn),), fresh)
        except ClusterError as error:
            # The error may name a workload of another namespace, so it must reach no Event.
            log.warning("The outcome of a restart is not known: %s", error)
            return None if isinstance(error, Forbidden) else turn
        return known[0]

    def _read(self, turn: Turn) -> Turn | None:
        context = self._context
        address = Address(_API_VERSIONS[turn.kind], turn.kind, turn.namespace, turn.name)
        workload = Workload(context.cluster.get(address) or {})
        current = plan_stages.current(turn, workload, context.now()) if workload.raw else None
        if not (current and current.state.is_failure):
            return current
        places = workload.annotation_places
        if turn.namespace != self._workload.namespace:  # Ours is staged, or no Lease would be read.
            places.append(live_namespace(context, turn.namespace).annotations)
        return current if following.is_staged(*places) else None


def live_namespace(context: Context, name: str) -> Resource:
    return Resource(context.cluster.get(Address("v1", "Namespace", name=name)) or {})


def _scope(context: Context, namespace: str, name: str) -> str:
    """Return who shares a group with this namespace.

    A tenant can write any name into its baselines and records, and can make its pods look healthy
    or crash. So only the policy decides whom it can reach: the namespaces of its own team, which is
    the first token that its rules name, and only for a vault that it may read.
    """
    if name.startswith("vaults/"):
        rules, connect = context.rules(namespace), context.connections.get
        if rules.rule_for(name.split("/")[1], lambda c: connect(c).catalog.latest_vaults()):
            tokens = (rule.credential.token for rule in rules.rules)
            return f"team {next(filter(None, tokens), '')}"
    return f"namespace {namespace}"
