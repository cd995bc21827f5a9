"""Decide whether a restart that is due comes now, backs off, or waits for other readers.

Waiting must not become the outage. So a workload whose old pods are not ready, or whose last
restart has failed, waits for nobody.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta

from ophooks.kube.objects import only
from ophooks.kube.workloads import Workload
from ophooks.restart import baselines, following, health, plan_stages, times
from ophooks.restart.baselines import LastRestart, RestartState, Versions, WaitReason
from ophooks.restart.changes import Comparison, SourceChange, old_seals_of
from ophooks.restart.health import PodState
from ophooks.restart.plan_stages import Decision, Group, Reader

# After three restarts for one source within the period, each further one waits twice as long.
_BACKOFF_PERIOD = timedelta(minutes=10)
_BACKOFF_AFTER = 3
_FIRST_BACKOFF_SECONDS, _LONGEST_BACKOFF_SECONDS = 60, 600
# Through a backoff up to this long, a reader keeps its place, so that none less safe goes first.
# Without the limit, a source that never stops changing would never reach those.
_KEEPS_PLACE_SECONDS = 120


@dataclass(frozen=True)
class Staging:
    """What `needs_pod_states` and `needed_groups` ask for."""

    pods: Sequence[PodState] = ()  # Of every revision.
    groups: Mapping[str, Group] = field(default_factory=dict)
    is_alone: bool = False  # No other workload can join those groups.


def needs_pod_states(workload: Workload, comparisons: Sequence[Comparison], now: datetime) -> bool:
    """Whether the plan depends on the health of the pods. That of a steady workload never does."""
    restart = baselines.read(workload).restart
    if health.is_watched(restart, now):
        return True
    may_matter = health.ready_count(workload) or workload.kind == "StatefulSet"
    has_change = any(comparison.change for comparison in comparisons)
    return has_change and bool(may_matter or (restart and restart.backoff))


def needed_groups(
    workload: Workload,
    comparisons: Sequence[Comparison],
    namespace_annotations: Mapping[str, str],
    pods: Sequence[PodState],
) -> set[str]:
    """Return the names of the groups in which the workload may wait, or have a turn."""
    stored = baselines.read(workload)
    has_failed = stored.restart and stored.restart.state is not RestartState.HEALTHY
    if not (has_failed or stored.hold or any(pod.ready_since for pod in pods)):
        return set()
    changes = (comparison.change for comparison in comparisons if comparison.change)
    return set(_versions(workload, changes, namespace_annotations))


@dataclass(frozen=True)
class Timing:
    """All that bears on when one workload restarts. `last` is its last restart."""

    workload: Workload
    namespace_annotations: Mapping[str, str]
    staging: Staging
    last: LastRestart | None
    now: datetime

    def decide(self, changes: Mapping[str, SourceChange], *, is_due: bool) -> Decision:
        """Return whether to restart now. While changes settle, the workload only queues."""
        workload, now = self.workload, self.now
        pods, groups = self.staging.pods, self.staging.groups
        stored, last = baselines.read(workload), self._last_for(changes)
        has_failed = last is not None and (last.state.is_failure or bool(last.pod))
        is_down = any(pod.is_failing(now) for pod in pods) and not any(p.ready_since for p in pods)
        versions = _versions(workload, changes.values(), self.namespace_annotations)
        changed = max(now if each.counts_from_sight else each.at for each in changes.values())
        since = stored.hold.since if stored.hold else now
        reader = Reader(
            workload, only(versions, groups), changes, changed, since, self.staging.is_alone
        )
        if last and not (has_failed or is_down) and self._backs_off(last, changes):
            queued = Decision()
            if last.backoff <= _KEEPS_PLACE_SECONDS:
                queued = plan_stages.plan(reader, groups, now, is_due=False)
            message = plan_stages.outlook(WaitReason.BACKOFF)
            return replace(queued, reason=WaitReason.BACKOFF, message=message)

        # If no pod is older than a change that is due, its time is unknown, and all count as old.
        old_pods = [pod for pod in pods if pod.started - changed <= times.PRECISION] or pods
        has_ready_pod = any(pod.ready_since for pod in old_pods)
        has_had_window = stored.deferred and not stored.hold
        if has_ready_pod and not (has_failed or has_had_window):
            return plan_stages.plan(reader, groups, now, is_due=is_due)
        if not is_due:
            return Decision()
        return plan_stages.without_waiting(reader, groups, now, has_ready_pod=has_ready_pod)

    def restart(self, due: Mapping[str, SourceChange], is_repeat: bool) -> LastRestart:
        """Return the note of a restart at this moment."""
        workload, now, pods = self.workload, self.now, self.staging.pods
        restart = LastRestart(now, old_seals_of(due), is_repeat)
        was_watched = self.last and self.last.state is not RestartState.HEALTHY
        if health.replaces_pods(workload):
            if stuck := health.stuck_pod(workload, pods, now):
                restart = restart._replace(state=RestartState.STUCK, pod=stuck)
            elif was_watched or any(pod.ready_since for pod in pods):
                restart = restart._replace(state=RestartState.STARTING)
        if not (last := self._last_for(due)):
            return restart
        if is_repeat:
            return restart._replace(earlier=last.earlier, backoff=last.backoff)
        recent = [at for at in (*last.earlier, last.at) if now - at < _BACKOFF_PERIOD]
        backoff = _FIRST_BACKOFF_SECONDS if len(recent) + 1 >= _BACKOFF_AFTER else 0
        has_waited = (now - last.at).total_seconds() < last.backoff + _FIRST_BACKOFF_SECONDS
        if len(recent) >= _BACKOFF_AFTER or has_waited:
            backoff = min(max(backoff, 2 * last.backoff), _LONGEST_BACKOFF_SECONDS)
        return restart._replace(earlier=tuple(recent[-_BACKOFF_AFTER:]), backoff=backoff)

    def _last_for(self, changes: Mapping[str, SourceChange]) -> LastRestart | None:
        """Return the last restart, if it was for any of these entries."""
        return self.last if self.last and changes.keys() & self.last.old_seals.keys() else None

    def _backs_off(self, last: LastRestart, changes: Mapping[str, SourceChange]) -> bool:
        """Whether it is too soon after the last restart, and only its sources have new data."""
        is_soon = (self.now - last.at).total_seconds() < last.backoff
        return is_soon and all(
            entry in last.old_seals and not change.is_generated for entry, change in changes.items()
        )


def _versions(
    workload: Workload, changes: Iterable[SourceChange], namespace_annotations: Mapping[str, str]
) -> dict[str, Versions]:
    """Return the workload's groups, each with the versions that its pods lack."""
    is_staged = following.is_staged(*workload.annotation_places, namespace_annotations)
    versions: dict[str, Versions] = {}
    for change in changes if is_staged and health.replaces_pods(workload) else ():
        for name, (first, last) in change.groups.items():
            other = versions.get(name, change.groups[name])
            versions[name] = Versions(min(first, other.first), max(last, other.last))
    return versions
