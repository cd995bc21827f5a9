"""Decide whether a workload must restart, and when."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import LAST_RESTARTED
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.base.seals import Keyring
from ophooks.kube.objects import MergePatch, only, section, timestamp
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, times, windows
from ophooks.restart.baselines import Baseline, WaitingForWindow
from ophooks.restart.changes import Change, Comparison, Source
from ophooks.restart.following import Followed, RestartDefaults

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
class Pods:
    first_start: datetime | None  # None if there is no pod to replace.


@dataclass(frozen=True)
class RestartPlan:
    patch: MergePatch | None = None
    changed: tuple[str, ...] = ()  # The sources for which the patch restarts the workload.
    wait: float | None = None  # Until changes have settled, or the window opens.
    is_opted_in: bool = False
    problems: tuple[Problem, ...] = ()
    waiting: Debounce | None = None  # To be given to the next plan for this baseline.
    deferred: tuple[str, ...] = ()  # The sources whose restart waits for the window.
    deferral: Problem | None = None  # What to say of them.
    occasion: str = ""  # It stays the same for as long as they wait.
    rests_on: frozenset[str] = frozenset()  # The sources that must be current for the patch.
    settled: tuple[str, ...] = ()  # Those with new data, whether or not the pods have it.


def plan(
    workload: Workload,
    secrets: Mapping[str, Source | None],
    defaults: RestartDefaults,
    keyring: Keyring,
    now: datetime,
    *,
    waiting: Debounce | None = None,
    pods: Pods | None = None,
    followed: Sequence[Followed] | None = None,
) -> RestartPlan:
    """Return the restart or the new baseline that is due.

    `secrets` has each source that is followed, with None for an absent one, and may fetch them one
    by one. Without `pods`, all are taken to have the old data.
    """
    if too_new := baselines.too_new(workload):
        return RestartPlan(problems=(too_new,))
    if followed is None:
        followed = [one for one in following.by_switch(workload, secrets) if one.source in secrets]
    stored = baselines.read(workload)
    found = Comparison(workload, defaults, keyring, now, stored, dict(stored.seals))
    found.add_all(followed, secrets)
    window = windows.for_workload(workload, defaults.namespace) if found.seals else None
    problems = (*found.problems, *([window.problem] if window and window.problem else []))
    differing = frozenset(
        one.source for one in followed if found.seals.get(one.entry) != stored.seals.get(one.entry)
    )
    wait, waiting = _settle(_unsettled(found), waiting, now)
    planned = RestartPlan(None, (), None, bool(found.seals), problems, waiting, rests_on=differing)
    if wait > 0:
        is_recorded = found.earlier == stored.seals
        kept = Baseline(found.earlier, stored.deferred)
        patch = None if is_recorded else baselines.patch(workload, kept)
        if any(one.counts_from_sight for one in found.changes.values()):
            wait = min(wait, _WHILE_UNDATED_SECONDS)
        return replace(planned, patch=patch, wait=wait)

    planned = replace(planned, settled=_sources(found.changes))
    due = {entry: one for entry, one in found.changes.items() if _predate(pods, one, workload)}
    if due and window and (opening := window.opening(now)) != now:
        return _deferred(planned, found, due, window, opening)
    patch = baselines.patch(workload, Baseline(found.seals | (found.unfilled if due else {})))
    if patch and due:
        patch["spec"] = _trigger(workload, now)
        # The new pods get every source as it is now, also one that seems not to have changed.
        sealed = {one.source for one in followed if one.entry in found.seals}
        planned = replace(planned, rests_on=differing | sealed)
    return replace(planned, patch=patch, changed=_sources(due))


def report(workload: Workload, changed: tuple[str, ...]) -> tuple[str, str, str]:
    """Return the type, reason and message of a restart's Event."""
    if obstacle := _obstacle(workload):
        message = f"{cause(changed)}, and a restart is set, but {obstacle}"
        return "Warning", "PodsNotReplaced", message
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


def _deferred(
    planned: RestartPlan,
    found: Comparison,
    due: Mapping[str, Change],
    window: windows.Window,
    opening: datetime | None,
) -> RestartPlan:
    """Keep the old seals of these changes, and note them as waiting. All else is recorded."""
    deferred = {
        entry: WaitingForWindow(one.at if one.is_dated else found.now, found.seals[entry])
        for entry, one in due.items()
    }
    baseline = Baseline(found.seals | only(found.earlier, due), deferred)
    return replace(
        planned,
        patch=baselines.patch(found.workload, baseline),
        wait=(opening - found.now).total_seconds() if opening else None,
        deferred=_sources(due),
        deferral=Problem(Reason.RESTART_WAITING, f"{cause(due)}. {outlook(window, opening)}"),
        occasion=" ".join(only(found.earlier, sorted(due)).values()),
    )


def _sources(changes: Mapping[str, Change]) -> tuple[str, ...]:
    return tuple(sorted({one.source for one in changes.values()}))


def _obstacle(workload: Workload) -> str | None:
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
    annotations = {LAST_RESTARTED: timestamp(now)}
    return {"template": {"metadata": {"annotations": annotations}}}


def _unsettled(found: Comparison) -> dict[str, datetime]:
    """Return when each new seal's source was written, except for those that wait for a window."""
    return {
        found.seals[entry]: found.now if one.counts_from_sight else one.at
        for entry, one in found.changes.items()
        if not one.is_deferred
    }


def _settle(
    written: Mapping[str, datetime], before: Debounce | None, now: datetime
) -> tuple[float, Debounce | None]:
    """Return the seconds until a restart is due, from when each new seal's source was written.

    A write that leaves the seal as it was, such as one to a key that is not read, adds no time.
    """
    if not written:
        return 0, None
    before = before or Debounce(now, {})
    seen = {seal: before.seen.get(seal, now) for seal in written}
    latest = now + timedelta(seconds=_MAX_CLOCK_SKEW_SECONDS)
    last = max((min(at, seen[seal]) for seal, at in written.items() if at < latest), default=None)
    settled = SETTLE_SECONDS - (now - last).total_seconds() if last else 0
    overdue = MAX_WAIT_SECONDS - (now - before.since).total_seconds()
    return min(settled, overdue), Debounce(before.since, seen)


def _predate(pods: Pods | None, change: Change, workload: Workload) -> bool:
    """Whether pods may have started before a change. Only an undo is presumed to bring new ones."""
    if pods is None or not change.is_dated or change.at == times.LONG_AGO:
        return True
    if pods.first_start is None:
        return not times.is_rolled_back(workload)
    return pods.first_start - change.at <= times.PRECISION
