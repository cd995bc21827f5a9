"""Decide whose turn it is to restart, among the workloads that read one change.

Those readers are a group. The safest goes first, as a trial. Once a trial is healthy, the rest
follow ten at a time. A group holds only its trials, the restarts that are under way and the next
few in line, so its size does not grow with its readers.
"""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from ophooks.base.formats import Moment
from ophooks.base.metadata_keys import STAGED_RESTART
from ophooks.base.problems import quoted
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, changes, health
from ophooks.restart.baselines import RestartState, Versions, WaitReason
from ophooks.restart.changes import SourceChange
from ophooks.restart.health import Risk

AT_A_TIME = 10

# A reader that may not be the safest gives others this long to join the queue.
GATHER_SECONDS = 3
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
    seals: tuple[tuple[str, str], ...]  # By the baseline's entry, of the data that it tries.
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


class Reader(NamedTuple):
    """A workload that wants to restart."""

    workload: Workload
    versions: Mapping[str, Versions]  # By group: those that its pods lack.
    changes: Mapping[str, SourceChange]  # By the baseline's entry.
    changed: datetime  # When what it reads last changed.
    waits_since: datetime
    is_alone: bool = False  # No other workload can join its groups.


@dataclass(frozen=True)
class Decision:
    writes: Mapping[str, Group] = field(default_factory=dict)  # They come before the restart.
    may_restart: bool = False
    reason: WaitReason | None = None  # None if the wait is too short to tell of.
    message: str = ""
    is_next: bool = False  # It has a place in a queue, and should ask again soon.
    gathers_for: float = 0  # The seconds that it still gives safer readers to join a queue.


class _Opening(NamedTuple):
    """What one group offers a reader."""

    free: int
    is_trial: bool
    trials: Sequence[Turn]  # Of other readers, with the versions that this one lacks.
    failure: Turn | None = None  # Holds the reader until something changes.
    follows_failure: bool = False


def plan(reader: Reader, groups: Mapping[str, Group], now: datetime, *, is_due: bool) -> Decision:
    """Give a reader its turn in all its groups, or else a place in their queues.

    It takes no turn while any group makes it wait, and has the same order in every queue. So
    readers of several groups never wait for each other in a circle. One that is not due yet only
    queues, so that the safest is known by the time that the change has settled.
    """
    workload = reader.workload
    openings = {name: _opening(reader, name, groups[name], now) for name in reader.versions}
    if failure := next((each.failure for each in openings.values() if each.failure), None):
        left = {name: _with_place(groups[name], workload.uid, None, now) for name in openings}
        message = outlook(WaitReason.FAILURE, _name(failure, workload))
        return Decision(_changed(left, groups), reason=WaitReason.FAILURE, message=message)

    trials = [trial for opening in openings.values() for trial in opening.trials]
    has_tried = any(trial.namespace == workload.namespace for trial in trials)
    place = Place(workload.uid, workload.namespace, (health.risk(workload), has_tried), now, now)
    queued = {name: _with_place(groups[name], workload.uid, place, now) for name in openings}
    message, gathers_for = "", 0.0
    for name, opening in openings.items():
        if opening.is_trial and _own_trial(workload, groups[name]):
            continue
        queue = [each for each in queued[name].queue if _counts(each.namespace, reader, now)]
        queue = [each for each in queue if opening.follows_failure or not each.has_lapsed(now)]
        if sum(each.order < place.order for each in queue) >= opening.free:
            message = _turn_message(opening, workload)
        elif opening.is_trial and place.order != (Risk.SAFE, False) and not reader.is_alone:
            ages = ((now - each.since).total_seconds() for each in queue)
            gathers_for = max(gathers_for, GATHER_SECONDS - min(ages, default=GATHER_SECONDS))
    if is_due and not (message or gathers_for):
        writes = {
            name: _with_turn(reader, name, groups[name], now, is_trial=opening.is_trial)
            for name, opening in openings.items()
        }
        return Decision(writes, may_restart=True)
    is_next = any(each.uid == workload.uid for group in queued.values() for each in group.queue)
    reason = WaitReason.TURN if message else None
    return Decision(_changed(queued, groups), False, reason, message, is_next, gathers_for)


def without_waiting(
    reader: Reader, groups: Mapping[str, Group], now: datetime, *, has_ready_pod: bool
) -> Decision:
    """Let a reader restart at once, whose last restart has failed or that has no ready pod.

    If it was a trial, it is the trial of the new value. With no ready pod, it holds nobody up.
    """
    uid, writes = reader.workload.uid, {}
    for name in reader.versions.keys() & groups.keys():
        group = groups[name]
        if has_ready_pod and _own_trial(reader.workload, group):
            writes[name] = _with_turn(reader, name, group, now, is_trial=True)
        else:
            writes[name] = _without(uid, group, now)
    return Decision(_changed(writes, groups), may_restart=True)


def current(turn: Turn, workload: Workload | None, now: datetime) -> Turn | None:
    """Return a turn with the state that its workload has noted, or None if it is over."""
    if workload is None or workload.uid != turn.uid:
        return None
    baseline = baselines.read(workload)
    restart = baseline.restart
    if restart is None or restart.at < turn.at:
        is_overdue = now - turn.at >= _RESTARTS_WITHIN
        return replace(turn, state=RestartState.BLOCKED) if is_overdue else turn
    # A workload that waits for its window cannot try the new data for the others.
    seals = {
        **baseline.seals,
        **{e: w.seal for e, w in baseline.deferred.items() if not baseline.hold},
    }
    if any(seals.get(entry) != seal for entry, seal in turn.seals):
        # Pods that work with other data say nothing of the data that the group waits to get.
        return replace(turn, is_superseded=True) if turn.state.is_failure else None
    state = restart.state
    if state is RestartState.STARTING and now - restart.at > _LONGEST_TURN:
        state = RestartState.BLOCKED
    if turn.is_trial:
        return replace(turn, state=state, is_superseded=False)
    is_under_way = state is RestartState.STARTING and not health.is_rolled_out(workload)
    return replace(turn, state=state) if is_under_way else None


def outlook(reason: WaitReason, other: str = "another workload") -> str:
    """Return a sentence on what a restart waits for."""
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


def _opening(reader: Reader, name: str, group: Group, now: datetime) -> _Opening:
    workload, lacks = reader.workload, reader.versions[name]
    others = [
        turn
        for turn in group.turns
        if turn.uid != workload.uid
        and turn.versions.last >= (lacks.last if turn.is_superseded else lacks.first)
        and (turn.state is RestartState.HEALTHY or _counts(turn.namespace, reader, now))
    ]
    trials = [turn for turn in others if turn.is_trial]
    starting = [turn for turn in others if turn.state is RestartState.STARTING]
    failed = [turn for turn in trials if turn.state.is_failure]
    running = [turn for turn in starting if turn.is_trial]
    past = [turn for turn in group.past_failures if _counts(turn.namespace, reader, now)]
    same = [turn for turn in (*past, *failed) if _has_version_of(turn, reader, name)]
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
        if _keys(reader, name) <= proven or (len(healthy) >= _ENOUGH_TRIALS and not failed):
            return _Opening(AT_A_TIME - len(starting), False, ())
    elif failure := next((turn for turn in same if turn in past), None):
        return _Opening(0, True, trials, failure)

    is_recent = now - reader.changed < _FAILED_GO_FIRST_FOR
    # Readers may give one change of a Secret or ConfigMap different times.
    tried = lacks.last - (changes.DATED_WITHIN_SECONDS if changes.counts_in_seconds(name) else 0)
    where = [turn.namespace for turn in failed if turn.versions.last >= tried or is_recent]
    # Failures in one namespace alone do not stop a safe reader in another from trying.
    is_confirmed = len(where) > 1 and (len(set(where)) > 1 or workload.namespace in where)
    if failed and (is_confirmed or health.risk(workload) is not Risk.SAFE):
        nearest = max(failed, key=lambda turn: turn.namespace == workload.namespace)
        return _Opening(0, True, trials, nearest)
    return _Opening(0 if running else 1, True, trials, follows_failure=bool(failed))


def _keys(reader: Reader, name: str) -> frozenset[str]:
    """Return short digests of the names of the keys that the reader lacks in a group."""
    keys = {key for each in reader.changes.values() if name in each.groups for key in each.keys}
    digests = sorted(hashlib.sha256(key.encode()).hexdigest()[:8] for key in keys)
    return frozenset(digests[:_MAX_KEYS])


def _has_version_of(turn: Turn, reader: Reader, name: str) -> bool:
    """Whether a Secret of the reader has a version of the group's item that this turn tried."""
    versions = (each.item_versions.get(name, -1) for each in reader.changes.values())
    return any(turn.versions.first <= version <= turn.versions.last for version in versions)


def _counts(namespace: str, reader: Reader, now: datetime) -> bool:
    """Whether a workload of this namespace may still make the reader wait."""
    is_patient = now - reader.waits_since < OTHER_NAMESPACES_HOLD_FOR
    return is_patient or namespace == reader.workload.namespace


def _own_trial(workload: Workload, group: Group) -> Turn | None:
    """Return the workload's trial, if that is under way or has failed."""
    own = (turn for turn in group.turns if turn.uid == workload.uid and turn.is_trial)
    return next((t for t in own if t.state is RestartState.STARTING or t.state.is_failure), None)


def _with_turn(reader: Reader, name: str, group: Group, now: datetime, *, is_trial: bool) -> Group:
    workload, (first, last) = reader.workload, reader.versions[name]
    keys = _keys(reader, name) if is_trial else frozenset()
    if earlier := _own_trial(workload, group):
        first = min(first, earlier.versions.first)
        keys = frozenset(sorted(keys | earlier.keys)[:_MAX_KEYS])
    if changes.counts_in_seconds(name):
        last = max(last, int(now.timestamp()))
    identity = workload.uid, workload.kind, workload.namespace, workload.name
    seals = [
        (entry, each.new_seal) for entry, each in reader.changes.items() if name in each.groups
    ]
    at, versions = now.replace(microsecond=0), Versions(first, last)
    restart = baselines.read(workload).restart
    for own in (each for each in group.turns if each.uid == workload.uid):
        # A restart that is refused again and again must not renew its turn for ever.
        if own.versions.last >= first and (restart is None or restart.at < own.at):
            at = own.at
    turn = Turn(*identity, at, versions, is_trial, tuple(seals[:_MAX_SEALS]), keys=keys)
    group = _without(workload.uid, group, now)
    others = [
        other
        for other in group.turns
        if not (is_trial and other.state is RestartState.HEALTHY and other.versions.last < first)
    ]
    # Trials that gave no evidence are the first to be forgotten, and then the oldest.
    others.sort(key=lambda other: (other.state is not RestartState.BLOCKED, other.at))
    return replace(group, turns=(*others[-(_MAX_TRIALS + AT_A_TIME) :], turn))


def _without(uid: str, group: Group, now: datetime) -> Group:
    """Return a group in which a workload has no turn and no place. Its failure is remembered."""
    failed = (turn for turn in group.turns if turn.uid == uid and turn.state.is_failure)
    past = (*group.past_failures, *failed)[-_MAX_PAST_FAILURES:]
    turns = tuple(turn for turn in group.turns if turn.uid != uid)
    return _with_place(replace(group, turns=turns, past_failures=past), uid, None, now)


def _with_place(group: Group, uid: str, place: Place | None, now: datetime) -> Group:
    """Return a group in which a workload has this place, if that is among the first, or none."""
    queue = {each.uid: each for each in group.queue}
    own = queue.get(uid)
    if own and now - own.renewed >= _KEPT_FOR:  # After an outage, the others get their time anew.
        lapsed_now = now - _LAPSES_AFTER
        for each in group.queue:
            queue[each.uid] = replace(each, renewed=max(each.renewed, lapsed_now))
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


def _changed(new: Mapping[str, Group], old: Mapping[str, Group]) -> dict[str, Group]:
    return {name: group for name, group in new.items() if group != old[name]}


def _turn_message(opening: _Opening, workload: Workload) -> str:
    if not opening.is_trial:
        return f"The restart waits for its turn, since {AT_A_TIME} workloads restart at a time."
    running = (trial for trial in opening.trials if trial.state is RestartState.STARTING)
    return outlook(WaitReason.TURN, _name(next(running, None), workload))


def _name(turn: Turn | None, about: Workload) -> str:
    """Name a workload in an Event about another, without revealing one of another namespace."""
    if turn and turn.namespace == about.namespace:
        return f"the {turn.kind} {quoted(turn.name)}"
    return "another workload"
