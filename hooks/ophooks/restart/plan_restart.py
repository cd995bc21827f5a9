"""Decide whether a workload must restart, and when."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import LAST_RESTARTED, RESTARTED_AT
from ophooks.base.problems import Event, Problem, Reason, quoted
from ophooks.kube.objects import MergePatch, timestamp
from ophooks.kube.workloads import Workload
from ophooks.resources import generators
from ophooks.restart import baselines, following, health, times, windows
from ophooks.restart.baselines import (
    Baseline,
    Hold,
    LastRestart,
    RestartState,
    WaitingChange,
    WaitReason,
)
from ophooks.restart.changes import Comparison, SourceChange, is_same_seal, old_seals_of
from ophooks.restart.health import PodState
from ophooks.restart.plan_stages import Decision, Group
from ophooks.restart.plan_timing import Staging, Timing

# Changes that never stop give a rollout after this time. It leaves room below 30 s for another
# replica, which may have seen the first change later.
MAX_WAIT_SECONDS = 20

# Whatever RESTART_DELAY says, a change that we are about to repair settles for this long.
_PROVISIONAL_SECONDS = 10
# Each replica counts from when it first sees a change that has no time, so all must see it soon.
_WHILE_UNDATED_SECONDS = 0.5
_WHILE_NEXT_SECONDS = 1.0


@dataclass(frozen=True)
class Debounce:
    """What earlier syncs saw of changes that settle. Without it, the restart only comes later."""

    since: datetime
    seen: Mapping[str, datetime]  # When each new seal was first seen.


@dataclass(frozen=True)
class RunningPods:
    first_start: datetime | None  # None if there is no pod to replace.
    has_newer_template: bool = False  # The pod template is known to have changed after the sources.
    starts: Collection[datetime] = ()  # Of every pod.


@dataclass(frozen=True)
class RestartPlan:
    is_opted_in: bool = False
    problems: tuple[Problem, ...] = ()
    debounce: Debounce | None = None  # To be given to the next plan for this baseline.
    group_writes: Mapping[str, Group] = field(default_factory=dict)  # They come before the patch.
    patch: MergePatch | None = None
    restarts_for: Set[str] = frozenset()  # The sources for which the patch restarts the pods.
    event: Event | None = None  # Tells of that restart, or of why there is none.
    wait: float | None = None  # Until changes have settled, or a restart that waits may come.
    is_waiting: bool = False  # The baseline notes a restart that waits.
    hold: WaitReason | None = None  # For what, unless it is the window.
    restart: LastRestart | None = None  # The last one, in its present state.
    next_check: float | None = None  # Until its pods should be looked at again.
    depends_on: Set[str] = frozenset()  # The sources that must be current for the patch.
    settled: Set[str] = frozenset()  # Those with new data, whether or not the pods have it.


def plan(
    workload: Workload,
    comparisons: Sequence[Comparison],
    namespace_annotations: Mapping[str, str],
    now: datetime,
    delay: float,
    debounce: Debounce | None = None,
    pods: RunningPods | None = None,
    staging: Staging | None = None,
) -> RestartPlan:
    """Return the restart or the new baseline that is due.

    Changes that follow each other within `delay` seconds give one rollout.
    Without `pods`, all pods are taken to have the old data. Without `staging`, none is ready.
    """
    stored, staging = baselines.read(workload), staging or Staging()
    # These maps are by the baseline's entries.
    compared = {comparison.followed.entry: comparison for comparison in comparisons}
    seals = {entry: each.seal for entry, each in compared.items() if each.seal is not None}
    changes = {entry: each.change for entry, each in compared.items() if each.change}
    sources = {entry: each.followed.source for entry, each in compared.items()}
    differing = {sources[entry] for entry in sources if seals.get(entry) != stored.seals.get(entry)}

    window = windows.for_workload(workload, namespace_annotations) if seals else None
    problems = [problem for comparison in comparisons for problem in comparison.problems]
    if window and window.problem:
        problems.append(window.problem)
    if seals:
        problems += following.staging_problems(f"this {workload.kind}", *workload.annotation_places)
        problems += following.staging_problems("the Namespace", namespace_annotations)
    restart, undone, next_check = _last_restart(workload, staging.pods, now)
    is_undo = undone is not None and baselines.is_rollout_undo(workload, undone)
    may_repeat = undone and not (undone.is_repeat or workload.controller or is_undo)
    if may_repeat and any(compared[entry].lacks_data for entry in seals):
        restart, undone = undone, None  # It is repeated when the data is back.
    repeats = _repeats(undone, seals)
    wait, debounce = _settle([*changes.values(), *repeats.values()], debounce, now, delay)
    if changes and times.restarted(workload) == now.replace(microsecond=0):
        # A second restart within one second would leave the spec as it is.
        wait = max(wait, 1 - now.microsecond / 1e6)
    planned = RestartPlan(bool(seals), tuple(problems), debounce, depends_on=differing)
    planned = replace(planned, restart=restart if seals else None, next_check=next_check)
    timing = Timing(workload, namespace_annotations, staging, restart or undone, now)
    opening = window.opening(now) if window and (changes or repeats) else now

    def look_again(wait: float, decision: Decision) -> RestartPlan:
        # A change from before the baseline is noted now, so that a later edit cannot hide it.
        old_seals = {**stored.seals, **old_seals_of(changes)}
        noted = replace(stored, seals=old_seals, restart=restart or undone)
        patch = None if noted == stored else baselines.patch(workload, noted, now)
        return replace(planned, group_writes=decision.writes, patch=patch, wait=wait)

    if wait > 0:
        is_open = changes and opening == now
        return look_again(wait, timing.decide(changes, is_due=False) if is_open else Decision())

    planned = replace(planned, settled={sources[entry] for entry in changes | repeats})
    due = {entry: change for entry, change in changes.items() if _predate(pods, change, workload)}
    for entry in changes.keys() & repeats.keys():
        if pods and _is_reverted(pods, changes[entry], repeats[entry], workload):
            del repeats[entry]
            due.pop(entry, None)
    is_repeat = not due
    if undone and repeats and (pods is None or (pods.first_start or now) < undone.at):
        if due or may_repeat:
            due = repeats | due
        else:  # Whoever undid this restart would undo the next.
            planned = replace(planned, problems=(*problems, _undone(workload, undone, is_undo)))
    if not due:
        return replace(planned, patch=baselines.patch(workload, Baseline(seals, {}, restart), now))

    old_seals = old_seals_of(due)
    if lost := _lost_value(compared, due, pods):
        patch = baselines.patch(workload, Baseline(seals | old_seals, {}, restart), now)
        return replace(planned, patch=patch, event=lost)

    def defer(message: str, wait: float | None, hold: Hold | None) -> RestartPlan:
        waiting = {
            entry: WaitingChange(each.at if each.is_dated else now, each.new_seal, each.groups)
            for entry, each in due.items()
        }
        patch = baselines.patch(workload, Baseline(seals | old_seals, waiting, restart, hold), now)
        occasion = " ".join(old_seals[entry] for entry in sorted(old_seals))
        event = Event("Normal", Reason.RESTART_WAITING, f"{cause(due)}. {message}", occasion)
        return replace(planned, patch=patch, event=event, wait=wait, is_waiting=True)

    if window and opening != now:
        until_open = (opening - now).total_seconds() if opening else None
        return defer(outlook(window, opening), until_open, stored.hold)

    decision = timing.decide(due, is_due=True)
    planned = replace(planned, group_writes=decision.writes, hold=decision.reason)
    if decision.reason:
        for entry, change in due.items():
            if change.mixed_seal and pods and _straddle(pods, change):
                old_seals[entry] = change.mixed_seal
        hold = Hold(decision.reason, stored.hold.since if stored.hold else now)
        return defer(decision.message, _WHILE_NEXT_SECONDS if decision.is_next else None, hold)
    if not decision.may_restart:
        return look_again(decision.gathers_for, decision)

    # The new pods get every source as it is now, also one that seems not to have changed.
    seals |= {entry: each.unfilled_seal for entry, each in compared.items() if each.unfilled_seal}
    restart = timing.restart(due, is_repeat)
    if patch := baselines.patch(workload, Baseline(seals, {}, restart), now):
        patch["spec"] = _trigger(workload, now)
    return replace(
        planned,
        patch=patch,
        restarts_for={sources[entry] for entry in due},
        event=_report(workload, restart, due),
        restart=restart,
        next_check=_WHILE_NEXT_SECONDS if health.is_watched(restart, now) else None,
        depends_on=differing | {sources[entry] for entry in seals},
    )


def _last_restart(
    workload: Workload, pods: Sequence[PodState], now: datetime
) -> tuple[LastRestart | None, LastRestart | None, float | None]:
    """Return the last restart as the first if it stands, or as the second if it has been removed.

    The third is the seconds until its pods should be checked again.
    """
    restart, undone = baselines.read(workload).restart, baselines.undone_restart(workload)
    if undone:
        is_undo = health.is_watched(undone, now) and baselines.is_rollout_undo(workload, undone)
        if not (is_undo or undone.state.is_failure):
            return None, undone, None
        restart = undone._replace(state=RestartState.UNDONE)
    if not (restart and health.is_watched(restart, now)):
        return restart, None, None
    restart, next_check = health.check(workload, restart, pods, now)
    # Nothing is left to repeat or to report, once new pods work in spite of a rollback.
    is_over = restart.state is RestartState.HEALTHY and times.restarted(workload) < restart.at
    return None if is_over else restart, None, next_check


def _lost_value(
    compared: Mapping[str, Comparison], due: Collection[str], pods: RunningPods | None
) -> Event | None:
    """Return a Warning if a restart, for whichever source, would destroy a value's last copy."""
    for entry, comparison in compared.items():
        at = comparison.replaced_at
        if at and ((pods.first_start and pods.first_start <= at) if pods else entry in due):
            message = generators.lost_value_warning(following.split(entry)[1])
            return Event("Warning", "ValuesReplaced", message, timestamp(at))
    return None


def _report(workload: Workload, restart: LastRestart, changed: Collection[str]) -> Event:
    """Return the Event of a restart."""
    version = workload.metadata.get("resourceVersion", "")
    if stuck := health.describe_failure(workload, restart):
        return Event("Warning", stuck.reason, stuck.message, timestamp(restart.at))
    if why := health.obstacle(workload):
        message = f"{cause(changed)}, and a restart is set, but {why}"
        return Event("Warning", Reason.PODS_NOT_REPLACED, message, version)
    return Event(
        "Normal", "Restarted", f"{cause(changed)}, so the pods are being replaced.", version
    )


def cause(sources: Collection[str]) -> str:
    """Return a clause that names the sources, or the baseline's entries, that have changed."""
    verb = "have" if len({following.split(source)[0] for source in sources}) > 1 else "has"
    return f"{following.describe(sources)} {verb} other data than the pods started with"


def outlook(window: windows.Window, opening: datetime | None) -> str:
    """Return a sentence on when a restart that waits will come."""
    if opening:
        return f"The restart waits for the window {quoted(window.text)}, at {timestamp(opening)}."
    why = "cannot be read" if window.problem else 'is "never"'
    return f"The restart window {why}, so the restart waits until you change it."


def _repeats(undone: LastRestart | None, seals: Mapping[str, str]) -> dict[str, SourceChange]:
    """Return the changes that caused a restart that is undone. No time tells when it was undone."""
    if not undone:
        return {}
    return {
        entry: SourceChange(old_seal, seals[entry], undone.at, False, is_provisional=True)
        for entry, old_seal in undone.old_seals.items()
        if entry in seals
    }


def _is_reverted(
    pods: RunningPods, change: SourceChange, undone: SourceChange, workload: Workload
) -> bool:
    """Whether a source is back at its data from before a restart, and no pod has read the other."""
    if not is_same_seal(change.new_seal, undone.old_seal or ""):
        return False
    since = undone.at - timedelta(seconds=MAX_WAIT_SECONDS)
    first = min((start for start in pods.starts if start >= since), default=None)
    return first is None or not _predate(replace(pods, first_start=first), change, workload)


def _undone(workload: Workload, restart: LastRestart, is_undo: bool) -> Problem:
    if is_undo:
        return Problem(
            Reason.PODS_NOT_REPLACED,
            f"{cause(restart.old_seals)}. The restart of {timestamp(restart.at)} was rolled back, "
            "and is not repeated until the data changes again.",
        )
    owner = workload.controller
    who = f"its {owner['kind']} {quoted(owner['name'])}" if owner else "the tool that writes it"
    return Problem(
        Reason.PODS_NOT_REPLACED,
        f"{cause(restart.old_seals)}, and another writer has removed the restart of "
        f"{timestamp(restart.at)} from this {workload.kind}. Some pods still have the old data. "
        f"Restart them through {who}, or delete them.",
    )


def _trigger(workload: Workload, now: datetime) -> Json:
    if workload.kind == "Rollout":
        # A change to the template would start a canary, and leave the stable pods as they are.
        return {"restartAt": timestamp(now)}
    # An operator that puts its pod template back often keeps what `kubectl rollout restart` sets.
    keys = (LAST_RESTARTED, RESTARTED_AT) if workload.controller else (LAST_RESTARTED,)
    return {"template": {"metadata": {"annotations": dict.fromkeys(keys, timestamp(now))}}}


def _settle(
    changes: Collection[SourceChange], before: Debounce | None, now: datetime, delay: float
) -> tuple[float, Debounce | None]:
    """Return the seconds until changes have settled, and what to remember of them.

    A write that leaves the seal as it was, such as one to a key that is not read, adds no time.
    """
    if not (unsettled := [change for change in changes if not change.is_waiting]):
        return 0, None
    before = before or Debounce(now, {})
    seen = {change.new_seal: before.seen.get(change.new_seal, now) for change in unsettled}

    def left(change: SourceChange) -> float:
        written = seen[change.new_seal]
        if not change.counts_from_sight:  # Its time is rounded down to a second.
            written = min(written, change.at + times.PRECISION)
        seconds = max(delay, _PROVISIONAL_SECONDS) if change.is_provisional else delay
        return seconds - (now - written).total_seconds()

    wait = min(max(map(left, unsettled)), MAX_WAIT_SECONDS - (now - before.since).total_seconds())
    if any(change.counts_from_sight for change in changes):
        wait = min(wait, _WHILE_UNDATED_SECONDS)
    return wait, Debounce(before.since, seen)


def _straddle(pods: RunningPods, change: SourceChange) -> bool:
    """Whether some pods have started before a change, and some after it."""
    return len({start - change.at > times.PRECISION for start in pods.starts}) > 1


def _predate(pods: RunningPods | None, change: SourceChange, workload: Workload) -> bool:
    """Whether pods may have started before a change. Only a new template brings new ones."""
    if change.is_unfilled:
        return False
    if pods is None or not change.is_dated or change.at == times.LONG_AGO:
        return True
    is_rolled_back = times.is_rolled_back(workload)
    if pods.has_newer_template and not (is_rolled_back or health.obstacle(workload)):
        return pods.first_start is not None and pods.first_start < change.at
    if pods.first_start is None:
        return not is_rolled_back
    return pods.first_start - change.at <= times.PRECISION
