"""Decide whether a workload must restart, and when."""

from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import LAST_RESTARTED, RESTARTED_AT
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.kube.objects import MergePatch, section, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, times, windows
from ophooks.restart.baselines import Baseline, LastRestart, WaitingForWindow
from ophooks.restart.changes import Comparison, SourceChange, is_same_seal

# Changes that follow each other within this time give one rollout.
SETTLE_SECONDS = 6
# Changes that never stop give one after this time. It leaves room below 30 s for another replica,
# which may have seen the first change later.
MAX_WAIT_SECONDS = 20

_MAX_CLOCK_SKEW_SECONDS = 60
# Each replica counts from when it first sees a change that has no time, so all must see it soon.
_WHILE_UNDATED_SECONDS = 0.5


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
    patch: MergePatch | None = None
    restarts_for: Set[str] = frozenset()  # The sources for which the patch restarts the pods.
    wait: float | None = None  # Until changes have settled, or the window opens.
    window_notice: Problem | None = None  # Says that a restart waits for the window.
    occasion: str = ""  # Identifies that notice for as long as the same restart waits.
    depends_on: Set[str] = frozenset()  # The sources that must be current for the patch.
    settled: Set[str] = frozenset()  # Those with new data, whether or not the pods have it.


def plan(
    workload: Workload,
    comparisons: Sequence[Comparison],
    namespace_annotations: Mapping[str, str],
    now: datetime,
    debounce: Debounce | None = None,
    pods: RunningPods | None = None,
) -> RestartPlan:
    """Return the restart or the new baseline that is due.

    Without `pods`, all pods are taken to have the old data.
    """
    stored = baselines.read(workload)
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
    undone = baselines.undone_restart(workload)
    may_repeat = undone and not (undone.is_repeat or workload.controller)
    if may_repeat and any(compared[entry].lacks_data for entry in seals):
        undone = None  # It stays in the baseline, to be repeated when the data is back.
    restart, repeats = None if undone else stored.restart, _repeats(undone, seals)
    wait, debounce = _settle([*changes.values(), *repeats.values()], debounce, now)
    planned = RestartPlan(bool(seals), tuple(problems), debounce, depends_on=differing)
    if wait > 0:
        # A change from before the baseline is noted now, so that a later edit cannot hide it.
        noted = replace(stored, seals={**stored.seals, **_old_seals(changes)})
        patch = None if noted == stored else baselines.patch(workload, noted, now)
        return replace(planned, patch=patch, wait=wait)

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
            planned = replace(planned, problems=(*problems, _undone(workload, undone)))
    if not due:
        return replace(planned, patch=baselines.patch(workload, Baseline(seals, {}, restart), now))

    if window and (opening := window.opening(now)) != now:
        waiting = {
            entry: WaitingForWindow(change.at if change.is_dated else now, change.new_seal)
            for entry, change in due.items()
        }
        old_seals = _old_seals(due)
        message = f"{cause(due)}. {outlook(window, opening)}"
        return replace(
            planned,
            patch=baselines.patch(workload, Baseline(seals | old_seals, waiting, restart), now),
            wait=(opening - now).total_seconds() if opening else None,
            window_notice=Problem(Reason.RESTART_WAITING, message),
            occasion=" ".join(old_seals[entry] for entry in sorted(old_seals)),
        )

    # The new pods get every source as it is now, also one that seems not to have changed.
    seals |= {entry: each.unfilled_seal for entry, each in compared.items() if each.unfilled_seal}
    restart = LastRestart(now, _old_seals(due), is_repeat)
    if patch := baselines.patch(workload, Baseline(seals, {}, restart), now):
        patch["spec"] = _trigger(workload, now)
    depends_on = differing | {sources[entry] for entry in seals}
    restarts_for = {sources[entry] for entry in due}
    return replace(planned, patch=patch, restarts_for=restarts_for, depends_on=depends_on)


def report(workload: Workload, changed: Collection[str]) -> tuple[str, str, str]:
    """Return the type, reason and message of a restart's Event."""
    if why := obstacle(workload):
        message = f"{cause(changed)}, and a restart is set, but {why}"
        return "Warning", Reason.PODS_NOT_REPLACED.value, message
    return "Normal", "Restarted", f"{cause(changed)}, so the pods are being replaced."


def cause(sources: Iterable[str]) -> str:
    """Return a clause that names the sources, or the baseline's entries, that have changed."""
    by_kind: dict[str, list[str]] = {}
    for kind, name in sorted(set(map(following.split, sources))):
        by_kind.setdefault(kind, []).append(name)
    names = " and ".join(f"{kind} {listed(names)}" for kind, names in by_kind.items())
    return f"{names} {'have' if len(by_kind) > 1 else 'has'} other data than the pods started with"


def outlook(window: windows.Window, opening: datetime | None) -> str:
    """Return a sentence on when a restart that waits will come."""
    if opening:
        return f"The restart waits for the window {quoted(window.text)}, at {timestamp(opening)}."
    why = "cannot be read" if window.problem else 'is "never"'
    return f"The restart window {why}, so the restart waits until you change it."


def _old_seals(changes: Mapping[str, SourceChange]) -> dict[str, str]:
    return {
        entry: change.old_seal for entry, change in changes.items() if change.old_seal is not None
    }


def _repeats(undone: LastRestart | None, seals: Mapping[str, str]) -> dict[str, SourceChange]:
    """Return the changes that caused a restart that is undone. No time tells when it was undone."""
    if not undone:
        return {}
    return {
        entry: SourceChange(old_seal, seals[entry], undone.at, is_dated=False)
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


def _undone(workload: Workload, restart: LastRestart) -> Problem:
    owner = workload.controller
    who = f"its {owner['kind']} {quoted(owner['name'])}" if owner else "the tool that writes it"
    return Problem(
        Reason.PODS_NOT_REPLACED,
        f"{cause(restart.old_seals)}, and another writer has removed the restart of "
        f"{timestamp(restart.at)} from this {workload.kind}. Some pods still have the old data. "
        f"Restart them through {who}, or delete them.",
    )


def obstacle(workload: Workload) -> str | None:
    """Return why a new pod template does not replace every pod, if it does not."""
    spec = section(workload.raw, "spec")
    strategy = section(spec, "updateStrategy")
    if workload.kind == "Deployment" and spec.get("paused"):
        return "the Deployment is paused. No pod is replaced until you resume it."
    if strategy.get("type") == "OnDelete":
        return "the update strategy is OnDelete. No pod is replaced until you delete it."
    if partition := section(strategy, "rollingUpdate").get("partition"):
        return f"pods below the partition ({partition}) keep the old data until you lower it."
    return None


def _trigger(workload: Workload, now: datetime) -> Json:
    if workload.kind == "Rollout":
        # A change to the template would start a canary, and leave the stable pods as they are.
        return {"restartAt": timestamp(now)}
    # An operator that puts its pod template back often keeps what `kubectl rollout restart` sets.
    keys = (LAST_RESTARTED, RESTARTED_AT) if workload.controller else (LAST_RESTARTED,)
    return {"template": {"metadata": {"annotations": dict.fromkeys(keys, timestamp(now))}}}


def _settle(
    changes: Collection[SourceChange], before: Debounce | None, now: datetime
) -> tuple[float, Debounce | None]:
    """Return the seconds until changes have settled, and what to remember of them.

    A write that leaves the seal as it was, such as one to a key that is not read, adds no time.
    """
    written = {
        change.new_seal: now if change.counts_from_sight else change.at
        for change in changes
        if not change.is_waiting
    }
    if not written:
        return 0, None
    before = before or Debounce(now, {})
    seen = {seal: before.seen.get(seal, now) for seal in written}
    latest = now + timedelta(seconds=_MAX_CLOCK_SKEW_SECONDS)
    last = max((min(at, seen[seal]) for seal, at in written.items() if at < latest), default=None)
    until_settled = SETTLE_SECONDS - (now - last).total_seconds() if last else 0
    wait = min(until_settled, MAX_WAIT_SECONDS - (now - before.since).total_seconds())
    if any(change.counts_from_sight for change in changes):
        wait = min(wait, _WHILE_UNDATED_SECONDS)
    return wait, Debounce(before.since, seen)


def _predate(pods: RunningPods | None, change: SourceChange, workload: Workload) -> bool:
    """Whether pods may have started before a change. Only a new template brings new ones."""
    if change.is_unfilled:
        return False
    if pods is None or not change.is_dated or change.at == times.LONG_AGO:
        return True
    is_rolled_back = times.is_rolled_back(workload)
    if pods.has_newer_template and not (is_rolled_back or obstacle(workload)):
        return pods.first_start is not None and pods.first_start < change.at
    if pods.first_start is None:
        return not is_rolled_back
    return pods.first_start - change.at <= times.PRECISION
