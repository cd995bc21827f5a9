"""Decide whether a workload must restart, and when.

Changes settle first, and those that the pods already have are left out. The restart then waits for
its window, its backoff and its turn. Waiting must not become the outage, so a workload whose old
pods are not ready, or whose last restart has failed, waits for no other.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from ophooks.base.formats import LONG_AGO, Json, is_future, not_future
from ophooks.base.metadata_keys import LAST_RESTARTED, RESTARTED_AT
from ophooks.base.problems import Event, Problem, Reason, quoted
from ophooks.kube.objects import MergePatch, timestamp
from ophooks.kube.workloads import Workload
from ophooks.resources import generators
from ophooks.restart import baselines, following, health, plan_stages, times, windows
from ophooks.restart.baselines import Baseline, Hold, LastRestart, RestartState, WaitReason
from ophooks.restart.changes import Comparison, SourceChange, is_same_seal
from ophooks.restart.health import PodState
from ophooks.restart.plan_stages import Decision, Group, Member

Changes = Mapping[str, SourceChange]  # By the baseline's entry.

# Changes that never stop give a rollout after this time. It leaves room below 30 s for another
# replica, which may have seen the first change later.
MAX_WAIT_SECONDS = 20
# Whatever RESTART_DELAY says, a change that we are about to repair settles for this long.
PROVISIONAL_SECONDS = 10
# By then a debounce has ended, even if it was another replica that saw it end.
_DEBOUNCE_LASTS = timedelta(minutes=1)
# Each replica counts from when it first sees a change that has no time, so all must see it soon.
_WHILE_UNDATED_SECONDS = 0.5
_WHILE_NEXT_SECONDS = 1.0

# After three restarts for one source within the period, each further one waits twice as long.
_BACKOFF_PERIOD, _BACKOFF_AFTER = timedelta(minutes=10), 3
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 60, 600
# Through a backoff up to this long, a reader keeps its place, so that none less safe goes first.
# Without the limit, a source that never stops changing would never reach those.
_KEEPS_PLACE_SECONDS = 120


class Debounce(NamedTuple):
    """What earlier syncs saw of changes that settle. Without it, the restart only comes later."""

    since: datetime
    seen: Mapping[str, datetime]  # When each new seal was first seen.


@dataclass
class RestartPlan:
    is_opted_in: bool = False
    problems: list[Problem] = field(default_factory=list)
    debounce: Debounce | None = None  # To be given to the next plan for this baseline.
    decision: Decision = field(default_factory=Decision)  # Its writes come before the patch.
    patch: MergePatch | None = None
    restarts: bool = False  # The patch restarts the pods.
    event: Event | None = None  # Tells of that restart, or of why there is none.
    wait: float | None = None  # Until changes have settled, or a restart that waits may come.
    restart: LastRestart | None = None  # The last one, in its present state.
    next_check: float | None = None  # Until its pods should be looked at again.
    depends_on: Set[str] = frozenset()  # The sources that must be current for the patch.


@dataclass
class Planner:
    workload: Workload
    compared: Mapping[str, Comparison]  # By the baseline's entry.
    namespace: Mapping[str, str]  # Its annotations.
    now: datetime
    delay: float  # Changes that follow each other within these seconds give one rollout.
    debounce: Debounce | None = None
    pods: Sequence[PodState] | None = None  # If unknown, they have the old data and are not ready.
    has_newer_template: bool = False  # The pod template is known to have changed after the sources.
    groups: Mapping[str, Group] = field(default_factory=dict)  # Those of `needed_groups`.
    is_alone: bool = False  # No other workload can join them.
    groups_unknown: Problem | None = None  # Raised only if the workload would wait for its turn.

    def __post_init__(self) -> None:
        compared, undone = self.compared.items(), baselines.undone_restart(self.workload)
        self._stored, self._second = baselines.read(self.workload), self.now.replace(microsecond=0)
        self._plan, hold = RestartPlan(), self._stored.hold
        self._since = not_future(hold.since, self._second) if hold else self._second
        self._seals = {entry: each.seal for entry, each in compared if each.seal is not None}
        self._changes = {entry: each.change for entry, each in compared if each.change}
        entries = {*self._changes, *(undone.old_seals if undone else ())}
        self.changed_sources = sorted(set(map(following.source_of, entries)))

    @property
    def _starts(self) -> list[datetime]:
        return [pod.started for pod in self.pods or () if pod.is_current]

    @property
    def _has_ready_pod(self) -> bool:
        return any(pod.ready_since for pod in self.pods or ())

    def needed_groups(self) -> list[str]:
        """Return the names of the groups in which the workload may wait, or have a turn."""
        last = self._stored.restart
        was_watched = last and last.state is not RestartState.HEALTHY
        may_wait = was_watched or self._stored.hold or self._has_ready_pod
        is_staged = following.is_staged(*self.workload.annotation_places, self.namespace)
        if may_wait and is_staged and health.replaces_pods(self.workload):
            return sorted({name for change in self._changes.values() for name in change.groups})
        return []

    def plan(self) -> RestartPlan:
        """Return the restart or the new baseline that is due."""
        workload, now, seals, plan = self.workload, self.now, self._seals, self._plan
        plan.is_opted_in, stored = bool(seals), self._stored
        plan.problems = [problem for each in self.compared.values() for problem in each.problems]
        window = windows.for_workload(workload, self.namespace) if seals else None
        plan.problems += [window.problem] if window and window.problem else []
        if seals:
            plan.problems += following.staging_problems(*following.places(workload, self.namespace))
        differing = (each for each in self.compared if seals.get(each) != stored.seals.get(each))
        plan.depends_on = set(map(following.source_of, differing))

        restart, undone = self._last_restart()
        is_undo = undone is not None and baselines.is_rollout_undo(workload, undone)
        may_repeat = undone and not (undone.is_repeat or workload.controller or is_undo)
        if may_repeat and any(self.compared[entry].lacks_data for entry in seals):
            restart, undone = undone, None  # It is repeated when the data is back.
        plan.restart, last = restart if seals else None, restart or undone
        # The changes that caused a restart that is undone. No time tells when it was undone.
        repeats = {
            entry: SourceChange(old_seal, seals[entry], undone.at, False, is_provisional=True)
            for entry, old_seal in (undone.old_seals.items() if undone else ())
            if undone and entry in seals
        }
        wait = self._settle([*self._changes.values(), *repeats.values()])
        opening = window.opening(now) if window and (self._changes or repeats) else now
        if wait > 0:
            if self._changes and opening == now:
                plan.decision = self._decide(self._changes, last, due_for=None)
            return self._look_again(wait, last)

        due = {entry: each for entry, each in self._changes.items() if self._predate(each)}
        for entry in self._changes.keys() & repeats.keys():
            if self._is_reverted(self._changes[entry], repeats[entry]):
                del repeats[entry]
                due.pop(entry, None)
        is_repeat = not due
        if undone and repeats and (self.pods is None or min(self._starts, default=now) < undone.at):
            if due or may_repeat:
                due = repeats | due
            else:  # Whoever undid this restart would undo the next.
                plan.problems.append(_undone(workload, undone, is_undo))
        old_seals = _old_seals(due)
        plan.event = self._lost_value(due) if due else None
        if self._changes and not due:  # A source whose copy lags may need the restart all the same.
            plan.depends_on = set(map(following.source_of, self.compared))
        if plan.event or not due:
            return self._store(Baseline(seals | old_seals, {}, restart))

        if window and opening != now:
            plan.wait = (opening - now).total_seconds() if opening else None
            return self._defer(due, old_seals, window.outlook(opening), stored.hold)
        decision = plan.decision = self._decide(due, last, due_for=-wait)
        if decision.reason:
            for entry, change in due.items():
                is_later = {start - change.at > times.PRECISION for start in self._starts}
                if change.mixed_seal and is_later == {True, False}:
                    old_seals[entry] = change.mixed_seal
            plan.wait = _WHILE_NEXT_SECONDS if decision.is_next else None
            hold = Hold(decision.reason, self._since)
            return self._defer(due, old_seals, decision.message, hold)
        if decision.gathers_for:
            return self._look_again(decision.gathers_for, last)
        return self._restart(self._new_restart(due, last, is_repeat))

    def _store(self, baseline: Baseline) -> RestartPlan:
        plan, asked, last = self._plan, times.restarted(self.workload), self._stored.restart
        plan.patch = baselines.patch(self.workload, baseline, self.now)
        is_ours_ahead = last and last.at == asked and is_future(asked, self.now)
        if plan.patch and is_ours_ahead and self.workload.kind == "Rollout":
            plan.patch["spec"] = _trigger(self.workload, self.now)  # Or it waits for that time.
        return plan

    def _look_again(self, wait: float, last: LastRestart | None) -> RestartPlan:
        """Note a change from before the baseline now, so that a later edit cannot hide it."""
        self._plan.wait, seals = wait, {**self._stored.seals, **_old_seals(self._changes)}
        noted = replace(self._stored, seals=seals, restart=last)
        return self._plan if noted == self._stored else self._store(noted)

    def _defer(self, due: Changes, old: dict[str, str], why: str, hold: Hold | None) -> RestartPlan:
        plan, waiting = self._plan, {}
        for entry, change in due.items():
            at = change.at if change.is_dated else self._second
            waiting[entry] = baselines.WaitingChange(at, change.new_seal, change.groups)
        occasion = " ".join(old[entry] for entry in sorted(old))
        plan.event = Event("Normal", Reason.RESTART_WAITING, f"{cause(due)}. {why}", occasion)
        return self._store(Baseline(self._seals | old, waiting, plan.restart, hold))

    def _restart(self, restart: LastRestart) -> RestartPlan:
        workload, plan, compared = self.workload, self._plan, self.compared.items()
        # The new pods get every source as it is now, also one that seems not to have changed.
        seals = self._seals | {e: each.unfilled_seal for e, each in compared if each.unfilled_seal}
        plan.depends_on |= set(map(following.source_of, seals))
        plan.restarts, plan.restart = True, restart
        plan.next_check = _WHILE_NEXT_SECONDS if health.is_watched(restart, self.now) else None
        version, changed = workload.metadata.get("resourceVersion", ""), cause(restart.old_seals)
        if restart.state is not RestartState.STUCK:  # That gets the Warning of a failure instead.
            message = f"{changed}, so the pods are being replaced."
            plan.event = Event("Normal", "Restarted", message, version)
            if why := health.obstacle(workload):
                message = f"{changed}, and a restart is set, but {why}"
                plan.event = Event("Warning", Reason.PODS_NOT_REPLACED, message, version)
        if patch := self._store(Baseline(seals, {}, restart)).patch:
            patch["spec"] = _trigger(workload, self.now)
        return plan

    def _last_restart(self) -> tuple[LastRestart | None, LastRestart | None]:
        """Return the last restart as the first if it stands, or as the second if it was removed."""
        workload, now = self.workload, self.now
        if not (restart := self._stored.restart):
            return None, None
        restart = replace(restart, at=not_future(restart.at, self._second))
        if baselines.undone_restart(workload):
            is_watched = health.is_watched(restart, now)
            is_undo = is_watched and baselines.is_rollout_undo(workload, restart)
            if not (is_undo or restart.state.is_failure):
                return None, restart
            restart = replace(restart, state=RestartState.UNDONE)
        if not health.is_watched(restart, now):
            return restart, None
        restart, self._plan.next_check = health.check(workload, restart, self.pods or (), now)
        # Nothing is left to repeat or to report, once new pods work in spite of a rollback.
        is_over = restart.state is RestartState.HEALTHY and times.restarted(workload) < restart.at
        return None if is_over else restart, None

    def _settle(self, changes: Collection[SourceChange]) -> float:
        """Return the seconds until changes have settled. A write with the same seal adds none."""
        now, ends, fresh = self.now, [], [change for change in changes if not change.is_waiting]
        is_valid = self.debounce and timedelta() <= now - self.debounce.since < _DEBOUNCE_LASTS
        since, earlier = self.debounce if self.debounce and is_valid else (now, {})
        seen = {change.new_seal: earlier.get(change.new_seal, now) for change in fresh}
        self._plan.debounce = Debounce(since, seen) if seen else None
        for change in fresh:
            written = seen[change.new_seal]
            if not change.counts_from_sight:  # Its time is rounded down to a second.
                written = min(written, change.at + times.PRECISION)
            delay = max(self.delay, PROVISIONAL_SECONDS if change.is_provisional else 0)
            delay = MAX_WAIT_SECONDS if self._is_ahead_of_others(change) else delay
            ends.append(delay - (now - written).total_seconds())
        wait = min(max(ends, default=0), MAX_WAIT_SECONDS - (now - since).total_seconds())
        if any(change.counts_from_sight for change in changes):
            wait = min(wait, _WHILE_UNDATED_SECONDS)
        if changes and times.restarted(self.workload) == self._second:
            # A second restart within one second would leave the spec as it is.
            wait = max(wait, 1 - now.microsecond / 1e6)
        return wait

    def _is_ahead_of_others(self, change: SourceChange) -> bool:
        """Whether another source has yet to get the same rotation, which would restart again."""
        others = (each for each in self.compared.values() if each.seal)
        versions = (pair for each in others for pair in each.item_versions.items())
        return any(version < change.item_versions.get(name, 0) for name, version in versions)

    def _predate(self, change: SourceChange, first_start: datetime | None = None) -> bool:
        """Whether pods may have started before a change. Only a new template brings new ones."""
        if change.is_unfilled:
            return False
        if self.pods is None or not change.is_dated or change.at == LONG_AGO:
            return True
        first_start = first_start or min(self._starts, default=None)
        is_rolled_back = times.is_rolled_back(self.workload)
        if self.has_newer_template and not (is_rolled_back or health.obstacle(self.workload)):
            return first_start is not None and first_start < change.at
        return first_start - change.at <= times.PRECISION if first_start else not is_rolled_back

    def _is_reverted(self, change: SourceChange, undone: SourceChange) -> bool:
        """Whether a source is back at its data from before a restart, and no pod read the other."""
        if self.pods is None or not is_same_seal(change.new_seal, undone.old_seal):
            return False
        since = undone.at - timedelta(seconds=MAX_WAIT_SECONDS)
        first = min((start for start in self._starts if start >= since), default=None)
        return first is None or not self._predate(change, first)

    def _lost_value(self, due: Changes) -> Event | None:
        """Return a Warning if a restart, for whichever source, would destroy a lost value."""
        for entry, comparison in self.compared.items():
            at = comparison.replaced_at
            if at and (entry in due if self.pods is None else any(s <= at for s in self._starts)):
                message = generators.lost_value_warning(following.split(entry)[1])
                return Event("Warning", "ValuesReplaced", message, timestamp(at))
        return None

    def _decide(
        self, changes: Changes, last: LastRestart | None, due_for: float | None
    ) -> Decision:
        """Return whether to back off, wait for other readers or restart. If not due, only queue."""
        now, pods, last = self.now, self.pods or (), _if_caused_by(changes, last)
        changed = max(now if each.counts_from_sight else each.at for each in changes.values())
        names = dict.fromkeys(name for change in changes.values() for name in change.groups)
        join = partial(Member, self.workload, changes, now, changed, self._since)
        members = [join(name, self.groups[name]) for name in names if name in self.groups]
        has_failed = last is not None and (last.state.is_failure or bool(last.pod))
        is_down = any(pod.is_failing(now) for pod in pods) and not self._has_ready_pod
        if last and not (has_failed or is_down) and (now - last.at).total_seconds() < last.backoff:
            is_generated = any(change.is_generated for change in changes.values())
            if changes.keys() <= last.old_seals.keys() and not is_generated:
                kept = members if last.backoff <= _KEEPS_PLACE_SECONDS else []
                queued = plan_stages.plan(kept, self.is_alone, due_for=None)
                message = plan_stages.outlook(WaitReason.BACKOFF)
                return queued._replace(reason=WaitReason.BACKOFF, message=message)

        # If no pod is older than a change that is due, its time is unknown, and all count as old.
        old_pods = [pod for pod in pods if pod.started - changed <= times.PRECISION] or pods
        has_ready_pod = any(pod.ready_since for pod in old_pods)
        has_had_window = self._stored.deferred and not self._stored.hold
        is_due = due_for is not None
        if has_ready_pod and not (has_failed or has_had_window):
            if self.groups_unknown and is_due:
                raise self.groups_unknown
            return plan_stages.plan(members, self.is_alone, due_for)
        return plan_stages.skip_queue(members, has_ready_pod) if is_due else Decision()

    def _new_restart(self, due: Changes, last: LastRestart | None, is_repeat: bool) -> LastRestart:
        """Return the note of a restart at this moment, with the backoff that follows it."""
        now, restart = self.now, LastRestart(self._second, _old_seals(due), is_repeat)
        if health.replaces_pods(self.workload):
            if stuck := health.stuck_pod(self.workload, self.pods or (), now):
                restart = replace(restart, state=RestartState.STUCK, pod=stuck)
            elif self._has_ready_pod or (last and last.state is not RestartState.HEALTHY):
                restart = replace(restart, state=RestartState.STARTING)
        if not (last := _if_caused_by(due, last)):
            return restart
        if is_repeat:
            return replace(restart, earlier=last.earlier, backoff=last.backoff)
        earlier = (not_future(at, self._second) for at in (*last.earlier, last.at))
        recent = [at for at in earlier if now - at < _BACKOFF_PERIOD]
        backoff = _FIRST_BACKOFF_SECONDS if len(recent) + 1 >= _BACKOFF_AFTER else 0
        has_waited = (now - last.at).total_seconds() < last.backoff + _FIRST_BACKOFF_SECONDS
        if len(recent) >= _BACKOFF_AFTER or has_waited:
            backoff = min(max(backoff, 2 * last.backoff), _LONGEST_BACKOFF_SECONDS)
        return replace(restart, earlier=tuple(recent[-_BACKOFF_AFTER:]), backoff=backoff)


def cause(sources: Collection[str]) -> str:
    """Return a clause that names the sources, or the baseline's entries, that have changed."""
    verb = "have" if len({following.split(source)[0] for source in sources}) > 1 else "has"
    return f"{following.describe(sources)} {verb} other data than the pods started with"


def _old_seals(changes: Changes) -> dict[str, str]:
    return {entry: change.old_seal for entry, change in changes.items()}


def _if_caused_by(changes: Changes, last: LastRestart | None) -> LastRestart | None:
    return last if last and changes.keys() & last.old_seals.keys() else None


def _undone(workload: Workload, restart: LastRestart, is_undo: bool) -> Problem:
    owner, which = workload.controller, f"restart of {timestamp(restart.at)}"
    who = f"its {owner['kind']} {quoted(owner['name'])}" if owner else "the tool that writes it"
    rest = (
        f". The {which} was rolled back, and is not repeated until the data changes again."
        if is_undo
        else f", and another writer has removed the {which} from this {workload.kind}. "
        f"Some pods still have the old data. Restart them through {who}, or delete them."
    )
    return Problem(Reason.PODS_NOT_REPLACED, cause(restart.old_seals) + rest)


def _trigger(workload: Workload, now: datetime) -> Json:
    if workload.kind == "Rollout":
        # A change to the template would start a canary, and leave the stable pods as they are.
        return {"restartAt": timestamp(now)}
    # An operator that puts its pod template back often keeps what `kubectl rollout restart` sets.
    keys = (LAST_RESTARTED, RESTARTED_AT) if workload.controller else (LAST_RESTARTED,)
    return {"template": {"metadata": {"annotations": dict.fromkeys(keys, timestamp(now))}}}
