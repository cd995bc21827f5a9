"""Decide whose turn it is to restart, among the workloads that read one change.

Those readers are a group. The safest goes first, as a trial. Once a trial is healthy, the rest
follow ten at a time. A group holds only its trials, the restarts that are under way and the next
few in line, so its size does not grow with its readers.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ophooks.base.formats import Moment, digest, is_future
from ophooks.base.metadata_keys import STAGED_RESTART
from ophooks.base.problems import quoted
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, health
from ophooks.restart.baselines import RestartState, Versions, WaitReason
from ophooks.restart.changes import DATED_WITHIN_SECONDS, SOURCE_GROUP, SourceChange
from ophooks.restart.health import Risk

AT_A_TIME = 10
_TEN_AT_A_TIME = f"The restart waits for its turn, since {AT_A_TIME} workloads restart at a time."

# A reader that may not be the safest gives others this long to join the queue.
GATHER_SECONDS = 3
# If its own sync is later than this, as after an outage, those of others may be too. They get that
# time again, unless the change is older than the second figure.
_LATE_SECONDS, _GATHERS_AGAIN_FOR = 1.5, timedelta(seconds=30)
# A place in the queue lapses unless it is renewed, since its workload may be gone.
_RENEW_AFTER, _LAPSES_AFTER = timedelta(seconds=10), timedelta(seconds=20)
# For the try after a failure it counts longer, since its workload's syncs may only be late.
_KEPT_FOR, _MAX_LAPSED = timedelta(minutes=5), 3
# A turn is written before its restart, and the service may be stopped in between.
_RESTARTS_WITHIN = timedelta(seconds=30)
# A workload's own syncs end its turn sooner, unless its namespace is no longer served.
_LONGEST_TURN = timedelta(minutes=5)
# After a new value, those that failed have this long to restart before another reader tries it.
_FAILED_GO_FIRST_FOR = timedelta(seconds=30)
# After this a reader waits only for its own namespace, so no tenant holds up another for ever.
# It covers a weekend, since the value may well be wrong.
OTHER_NAMESPACES_HOLD_FOR = timedelta(days=3)
# These keep a group within the size of an annotation.
_MAX_TRIALS, _MAX_SEALS, _MAX_KEYS, _MAX_PAST_FAILURES = 30, 5, 20, 3
# After this many healthy trials, readers of keys that none of them has read follow too.
_ENOUGH_TRIALS = 3


class Turn(msgspec.Struct, frozen=True):
    """A restart that a group has allowed."""

    uid: str
    kind: str
    namespace: str
    name: str
    at: Moment
    versions: Versions  # Those that the restart brings to the pods.
    is_trial: bool = msgspec.field(name="trial")
    seals: tuple[tuple[str, str], ...]  # By the baseline's entry: a digest of the seal it tries.
    state: RestartState = RestartState.STARTING
    # It failed, and its workload has since got other data, as by a repair of its Secret by hand.
    is_superseded: bool = msgspec.field(name="superseded", default=False)
    keys: frozenset[str] = frozenset()  # Digests of the names of the keys that a trial tries.


class Place(msgspec.Struct, frozen=True):
    """A place in a group's queue. It only makes readers of a higher order wait."""

    uid: str
    namespace: str
    order: tuple[int, bool]  # The risk, and whether the namespace has had a trial.
    since: Moment
    renewed: Moment

    def has_lapsed(self, now: datetime) -> bool:
        return now - self.renewed >= _LAPSES_AFTER


class Group(msgspec.Struct, frozen=True):
    turns: tuple[Turn, ...] = ()
    queue: tuple[Place, ...] = ()
    # Failed trials whose workloads have restarted since. Other Secrets may still have that version.
    past_failures: tuple[Turn, ...] = msgspec.field(name="pastFailures", default=())


class Decision(NamedTuple):
    """With no reason to wait and no time to gather, a restart that is due comes now."""

    writes: Mapping[str, Group] = {}
    reason: WaitReason | None = None
    message: str = ""
    is_next: bool = False  # It has a place in a queue, and should ask again soon.
    gathers_for: float = 0  # The seconds that it still gives safer readers to join a queue.


@dataclass
class Member:
    """A workload that wants to restart, in one of its groups, and what that group offers it."""

    workload: Workload
    changes: Mapping[str, SourceChange]  # By the baseline's entry.
    now: datetime
    changed: datetime  # When what it reads last changed.
    waits_since: datetime
    name: str
    group: Group

    def __post_init__(self) -> None:
        name = self.name
        self._changes = {entry: each for entry, each in self.changes.items() if name in each.groups}
        firsts, lasts = zip(*(each.groups[name] for each in self._changes.values()), strict=True)
        self._lacks = Versions(min(firsts), max(lasts))
        keys = {_digest(key) for change in self._changes.values() for key in change.keys}
        self._keys = frozenset(sorted(keys)[:_MAX_KEYS])
        own = next((turn for turn in self.group.turns if turn.uid == self.workload.uid), None)
        is_open = own and (own.state is RestartState.STARTING or own.state.is_failure)
        restart = baselines.read(self.workload).restart
        self._is_unused = own is not None and (restart is None or restart.at < own.at)
        if own and self._is_unused and own.versions.last < self._lacks.first:
            is_open = False  # Another reader may have become the trial of the later value.
        self._own, self.own_trial = own, own if own and own.is_trial and is_open else None

        self.free, self.is_trial = 0, True  # The turns that may start, and of which sort.
        self.trials: list[Turn] = []  # Of other readers, with the versions that this one lacks.
        self.failure: Turn | None = None  # Holds the reader until something changes.
        self.follows_failure, self.turn_message = False, _TEN_AT_A_TIME
        self._judge()

    def heeds(self, namespace: str) -> bool:
        """Whether a workload of this namespace may still make the reader wait."""
        is_patient = self.now - self.waits_since < OTHER_NAMESPACES_HOLD_FOR
        return is_patient or namespace == self.workload.namespace

    def _judge(self) -> None:
        """Conclude from the other readers' turns whether this one may try, follow or must wait."""
        workload, lacks = self.workload, self._lacks
        others = [
            turn
            for turn in self.group.turns
            if turn.uid != workload.uid
            and turn.versions.last >= (lacks.last if turn.is_superseded else lacks.first)
            and (turn.state is RestartState.HEALTHY or self.heeds(turn.namespace))
        ]
        trials = [turn for turn in others if turn.is_trial]
        starting = [turn for turn in others if turn.state is RestartState.STARTING]
        failed = [turn for turn in trials if turn.state.is_failure]
        running = [turn for turn in starting if turn.is_trial]
        past = [turn for turn in self.group.past_failures if self.heeds(turn.namespace)]
        # The failures with a version that a Secret of the reader has now.
        has = [each.item_versions.get(self.name, -1) for each in self.changes.values()]
        same = [
            turn
            for turn in (*past, *failed)
            if any(turn.versions.first <= version <= turn.versions.last for version in has)
        ]
        # A reader of only a later change, to another key, does not clear the value that failed. Nor
        # does the trial of a correction, for a Secret that has yet to get it.
        healthy = [
            trial
            for trial in trials
            if trial.state is RestartState.HEALTHY
            and trial.versions.last >= lacks.last
            and all(trial.versions.first <= other.versions.last for other in (*failed, *running))
            and all(trial.versions.last <= other.versions.last for other in same)
        ]
        if healthy:
            # A trial shows only that the keys which it reads are right.
            proven = {key for trial in healthy for key in trial.keys}
            failed = [turn for turn in failed if not turn.keys <= proven]
            if self._keys <= proven or (len(healthy) >= _ENOUGH_TRIALS and not failed):
                self.free, self.is_trial = AT_A_TIME - len(starting), False
                return
        self.trials, self.free, self.follows_failure = trials, 0 if running else 1, bool(failed)
        self.turn_message = outlook(WaitReason.TURN, workload, next(iter(running), None))

        is_recent = self.now - self.changed < _FAILED_GO_FIRST_FOR
        tried = lacks.last - (DATED_WITHIN_SECONDS if self.name.startswith(SOURCE_GROUP) else 0)
        # Once the latest version has failed too, it was no correction, so earlier failures count.
        is_tried = any(turn.versions.last >= tried for turn in failed)
        where = [turn.namespace for turn in failed if is_tried or is_recent]
        # Failures in one namespace alone do not stop a safe reader in another from trying.
        is_confirmed = len(where) > 1 and (len(set(where)) > 1 or workload.namespace in where)
        if not healthy and same and same[0] in past:
            self.failure = same[0]
        elif failed and (is_confirmed or health.risk(workload) is not Risk.SAFE):
            self.failure = max(failed, key=lambda turn: turn.namespace == workload.namespace)

    def with_turn(self, *, is_trial: bool) -> Group:
        workload, now, own, (first, last) = self.workload, self.now, self._own, self._lacks
        keys = self._keys if is_trial else frozenset()
        if earlier := self.own_trial:
            first = min(first, earlier.versions.first)
            keys = frozenset(sorted(keys | earlier.keys)[:_MAX_KEYS])
        if self.name.startswith(SOURCE_GROUP):
            last = max(last, int(now.timestamp()))
        at = now.replace(microsecond=0)
        # A restart that is refused again and again must not renew its turn for ever.
        if own and own.versions.last >= first and self._is_unused:
            at = own.at
        identity = workload.uid, workload.kind, workload.namespace, workload.name
        seals = tuple((entry, _digest(each.new_seal)) for entry, each in self._changes.items())
        turn = Turn(*identity, at, Versions(first, last), is_trial, seals[:_MAX_SEALS], keys=keys)
        group = self.left()
        others = [
            each
            for each in group.turns
            if not (is_trial and each.state is RestartState.HEALTHY and each.versions.last < first)
        ]
        # Trials that gave no evidence are the first to be forgotten, and then the oldest.
        others.sort(key=lambda other: (other.state is not RestartState.BLOCKED, other.at))
        return replace(group, turns=(*others[-(_MAX_TRIALS + AT_A_TIME) :], turn))

    def left(self) -> Group:
        """Return the group in which the reader has no turn or place. Its failure is remembered."""
        group, own = self.group, self._own
        past = (*group.past_failures, own) if own and own.state.is_failure else group.past_failures
        turns = tuple(turn for turn in group.turns if turn is not own)
        return Group(turns, self.with_place(None).queue, past[-_MAX_PAST_FAILURES:])

    def with_place(self, place: Place | None) -> Group:
        """Return the group in which the reader has this place, if it is among the first."""
        group, uid, now = self.group, self.workload.uid, self.now
        queue = {each.uid: each for each in group.queue}
        own = queue.get(uid)
        if own and now - own.renewed >= _KEPT_FOR:  # After an outage, all get their time anew.
            for each in group.queue:
                queue[each.uid] = replace(each, renewed=max(each.renewed, now - _LAPSES_AFTER))
        if place is None:
            queue.pop(uid, None)
        elif own is None or own.order != place.order or own.has_lapsed(now):
            queue[uid] = place
        elif now - own.renewed >= _RENEW_AFTER:
            queue[uid] = replace(own, renewed=now)
        kept = (each for each in queue.values() if now - each.renewed < _KEPT_FOR)
        ordered = sorted(kept, key=lambda each: each.order)
        first = [each for each in ordered if not each.has_lapsed(now)][:AT_A_TIME]
        lapsed = [each for each in ordered if each.has_lapsed(now)][:_MAX_LAPSED]
        return replace(group, queue=(*first, *lapsed))


def plan(members: Sequence[Member], is_alone: bool, due_for: float | None) -> Decision:
    """Give a reader its turn in all its groups, or else a place in their queues.

    It takes no turn while any group makes it wait, and has the same order in every queue. So
    readers of several groups never wait for each other in a circle. `due_for` is the seconds since
    the change has settled. Until then a reader only queues, so that the safest is known in time.
    """
    if not members:
        return Decision()
    workload, now = members[0].workload, members[0].now
    if failure := next((each.failure for each in members if each.failure), None):
        left = {each.name: each.with_place(None) for each in members}
        return Decision(left, WaitReason.FAILURE, outlook(WaitReason.FAILURE, workload, failure))

    has_tried = any(t.namespace == workload.namespace for each in members for t in each.trials)
    place = Place(workload.uid, workload.namespace, (health.risk(workload), has_tried), now, now)
    queued = {each.name: each.with_place(place) for each in members}
    message, gathers_for = "", 0.0
    for member in (each for each in members if not (each.is_trial and each.own_trial)):
        queue = [each for each in queued[member.name].queue if member.heeds(each.namespace)]
        queue = [each for each in queue if member.follows_failure or not each.has_lapsed(now)]
        if sum(each.order < place.order for each in queue) >= member.free:
            message = member.turn_message
        elif member.is_trial and place.order != (Risk.SAFE, False) and not is_alone:
            ages = ((now - each.since).total_seconds() for each in queue)
            wait = GATHER_SECONDS - min(ages, default=GATHER_SECONDS)
            is_first = not member.trials and now - member.changed < _GATHERS_AGAIN_FOR
            if is_first and min(-wait, due_for or 0) > _LATE_SECONDS:
                without, wait = member.with_place(None), GATHER_SECONDS
                queued[member.name] = replace(without, queue=(*without.queue, place))
            gathers_for = max(gathers_for, wait)
    if due_for is not None and not (message or gathers_for):
        return Decision({each.name: each.with_turn(is_trial=each.is_trial) for each in members})
    is_next = any(each.uid == workload.uid for group in queued.values() for each in group.queue)
    return Decision(queued, WaitReason.TURN if message else None, message, is_next, gathers_for)


def skip_queue(members: Sequence[Member], has_ready_pod: bool) -> Decision:
    """Let a reader restart at once, whose last restart has failed or that has no ready pod.

    If it was a trial, it is the trial of the new value. With no ready pod, it holds nobody up.
    """
    writes = {}
    for member in members:
        is_trial = has_ready_pod and member.own_trial
        writes[member.name] = member.with_turn(is_trial=True) if is_trial else member.left()
    return Decision(writes)


def current(turn: Turn, workload: Workload, now: datetime) -> Turn | None:
    """Return a turn with the state that its workload has noted, or None if it is over."""
    if workload.uid != turn.uid:
        return None
    baseline = baselines.read(workload)
    restart = baseline.restart
    if is_future(turn.at, now):  # Then only the seals tell whether its restart has come.
        turn = replace(turn, at=min(now, restart.at if restart else now).replace(microsecond=0))
    if restart is None or restart.at < turn.at:
        is_overdue = now - turn.at >= _RESTARTS_WITHIN
        return replace(turn, state=RestartState.BLOCKED) if is_overdue else turn
    # A workload that waits for its window cannot try the new data for the others.
    closed = {} if baseline.hold else baseline.deferred
    seals = {**baseline.seals, **{entry: change.seal for entry, change in closed.items()}}
    if any(_digest(seals.get(entry, "")) != seal for entry, seal in turn.seals):
        # Pods that work with other data say nothing of the data that the group waits to get.
        return replace(turn, is_superseded=True) if turn.state.is_failure else None
    state = restart.state
    if state is RestartState.STARTING and now - turn.at > _LONGEST_TURN:
        state = RestartState.BLOCKED
    if turn.is_trial:
        return replace(turn, state=state, is_superseded=False)
    is_under_way = state is RestartState.STARTING and not health.is_rolled_out(workload)
    return replace(turn, state=state) if is_under_way else None


def outlook(reason: WaitReason, about: Workload | None = None, turn: Turn | None = None) -> str:
    """Return a sentence on what a restart waits for. It names no workload of another namespace."""
    other = "another workload"
    if about and turn and turn.namespace == about.namespace:
        other = f"the {turn.kind} {quoted(turn.name)}"
    if reason is WaitReason.BACKOFF:
        return "The data keeps changing, so the restart waits for up to ten minutes."
    if reason is WaitReason.TURN:
        return (
            f"The restart waits until {other} with the same change has restarted and stayed up "
            f"for {health.UP_SECONDS} s."
        )
    return (
        f"The restart waits, because that of {other} with the same change has failed. Keep the "
        "running pods, and correct the value or restore the old one. If the value is right, set "
        f'the annotation {STAGED_RESTART}: "false" to restart now.'
    )


def _digest(text: str) -> str:
    """Return a short hash, so that no text that a tenant chooses can fill the Lease."""
    return digest(ascii(text), 12)
