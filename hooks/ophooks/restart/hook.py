"""The hooks that restart workloads: observe the sources, plan, and apply the plan.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.
"""

import threading
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from cachetools import LRUCache

from ophooks import metrics
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import timestamp
from ophooks.kube.workloads import Workload, secrets_read_by
from ophooks.resources import workload_spec
from ophooks.restart import baselines, following, health, plan_restart, plan_timing, reloader, times
from ophooks.restart.baselines import WaitReason
from ophooks.restart.changes import Comparer, counts_in_seconds
from ophooks.restart.groups import GroupLeases, GroupMemory
from ophooks.restart.health import Risk
from ophooks.restart.observer import Observer
from ophooks.restart.plan_restart import Debounce, RestartPlan, RunningPods
from ophooks.restart.plan_stages import GATHER_SECONDS
from ophooks.restart.plan_timing import Staging
from ophooks.secrets.hooks import workloads
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
# For what Metacontroller does not watch.
_POLL_SECONDS = 5.0
_POLL_IF_ABSENT_SECONDS = 30.0

_MAX_WORKLOADS = 10_000
# By then a debounce has ended, even if it was another replica that saw it end.
_FORGET_DEBOUNCE_AFTER = timedelta(minutes=1)
# After this many writes of a missing baseline, each soon after the last, the next must wait.
MAX_WRITES = 5
_SOON_SECONDS = 5.0
_PAUSE_SECONDS = 60.0


def customize(context: Context, body: Any, with_reloader: bool = False) -> Json:
    """Name the objects whose changes sync a workload. The answer is cached by generation."""
    workload = protocol.workload(protocol.customized_parent(body))
    namespace = workload.namespace
    if not (workload.traits.restarts and context.settings.serves(namespace)):
        return {"relatedResources": []}
    related = {"secrets": set(secrets_read_by(workload.pod_spec)), "configmaps": set()}
    for followed in reloader.followed(workload) if with_reloader else ():
        related[f"{followed.kind.lower()}s"].add(followed.name)
    rules = [
        {"apiVersion": "v1", "resource": resource, "namespace": namespace, "names": sorted(names)}
        for resource, names in related.items()
        if names
    ]
    if rules or workload_spec.parse(workload).requests:
        rules.append({"apiVersion": "v1", "resource": "namespaces", "names": [namespace]})
    return {"relatedResources": rules}


def sync(context: Context, body: Any, with_reloader: bool = False) -> Json:
    """Restart a workload if that is due, and answer with the Secrets that it asks for."""
    return workloads.sync(context, body, partial(_restart, with_reloader=with_reloader))


def _restart(
    context: Context,
    workload: Workload,
    call: DecoratorRequest,
    asked: Collection[str],
    with_reloader: bool,
) -> float | None:
    """Restart the workload if it is due. Return when to look again, if at all."""
    if with_reloader:
        context.events.warn(workload, reloader.problems(workload))
    if not workload.traits.restarts:
        return None
    by_reloader = reloader.followed(workload) if with_reloader else []
    followed = [*following.by_switch(workload, asked), *by_reloader]
    observer = Observer(context, workload, call, followed)
    if not (by_reloader or observer.copies or baselines.exists(workload)):
        return None
    memory, version = context.singleton(_RestartMemory), workload.metadata["resourceVersion"]
    # A failure here must not keep the workload from getting its Secrets.
    try:
        leases = GroupLeases(context, workload)
        plan = _observe_and_plan(context, workload, observer, leases)
        context.events.warn(workload, plan.problems)
        leases.write(plan.group_writes)
        if plan.patch:
            if not plan.restarts_for and (pause := memory.pause(workload, context.now())):
                context.events.warn(workload, [_baseline_removed(workload)])
                return min(pause, plan.wait or pause)
            context.cluster.patch(workload, plan.patch)
            memory.note_write(workload, context.now())
    except AskAgain:
        return context.retries.backoff(workload.uid, version)
    except ClusterError as error:
        message = f"Restarts are held up, and will be tried again. {error}"
        context.events.send(workload, "Warning", Reason.RESTART_FAILED.value, message)
        return _AFTER_REFUSAL_SECONDS
    if plan.restarts_for:
        metrics.RESTARTS.inc()
    if event := plan.event:
        context.events.send(workload, event.type, str(event.reason), event.message, event.occasion)
    _report_failure(context, workload, plan)
    waits = [plan.wait, plan.next_check, context.retries.regular if plan.is_opted_in else None]
    if observer.unwatched:
        waits.append(_POLL_SECONDS if observer.unwatched_exists else _POLL_IF_ABSENT_SECONDS)
    waits.append(_report_waiting(context, workload, plan))
    return min(filter(None, waits), default=None)


def _observe_and_plan(
    context: Context, workload: Workload, observer: Observer, leases: GroupLeases
) -> RestartPlan:
    """Plan from Metacontroller's copies, and again from the API server if something is due."""
    if too_new := baselines.too_new(workload):
        return RestartPlan(problems=(too_new,))
    keyring, memory = context.keyring(), context.singleton(_RestartMemory)
    debounce = memory.debounce(workload, context.now())
    defaults = observer.defaults(live=False)
    read_live, settled = set(observer.unwatched), set[str]()

    def make_plan(pods: RunningPods | None, *, may_restart: bool = False) -> RestartPlan:
        now, namespace = context.now(), defaults.namespace
        comparisons = observer.compare(Comparer(workload, defaults, keyring, now), read_live)
        needs_states = plan_timing.needs_pod_states(workload, comparisons, now)
        states = observer.pod_states if needs_states else []
        names = plan_timing.needed_groups(workload, comparisons, namespace, states)
        # Other readers write the Leases too, so a late read makes for fewer conflicts.
        groups, delay = leases.read(names, again=may_restart), context.settings.restart_delay
        # Within a longer delay, other readers have had their time to queue anyway.
        may_be_alone = groups and delay < GATHER_SECONDS and health.risk(workload) is not Risk.SAFE
        is_alone = bool(may_be_alone) and (
            all(map(counts_in_seconds, groups))
            and all(each.uid == workload.uid for group in groups.values() for each in group.queue)
            and observer.read_by_others.isdisjoint(c.followed.name for c in comparisons if c.change)
        )
        staging = Staging(states, groups, is_alone)
        return plan_restart.plan(
            workload, comparisons, namespace, now, delay, debounce, pods, staging
        )

    plan = make_plan(None)
    while plan.patch or plan.settled:
        settled |= plan.settled
        pods = observer.pods(settled) if settled else None
        if plan.patch:  # The copies may lag, and a seal from one would cost a needless restart.
            read_live |= plan.depends_on
        if plan.restarts_for:  # A Namespace from before its window would let a restart through.
            defaults = observer.defaults(live=True)
        plan = make_plan(pods, may_restart=bool(plan.patch))
        # Another turn follows only if one of the two sets grows, so the loop ends.
        if plan.settled <= settled and (not plan.patch or plan.depends_on <= read_live):
            break
    memory.note_debounce(workload, plan.debounce)
    return plan


def _report_waiting(context: Context, workload: Workload, plan: RestartPlan) -> float | None:
    """Set the gauge of a restart that waits. Return when to look at it again."""
    if not (plan.is_waiting and plan.event):
        if not plan.wait:  # While a further change settles, the gauge stays as it is.
            context.deferred_restarts.record(workload, [], 0)
            context.singleton(GroupMemory, context.clock).forget(workload.uid)
        return None
    notice = Problem(Reason.RESTART_WAITING, plan.event.message)
    if plan.hold:
        memory = context.singleton(GroupMemory, context.clock)
        wait = memory.wait(workload.uid, is_long=plan.hold is not WaitReason.TURN)
    else:
        # No sync tells of new pods, so look for those of somebody else's rollout while it is young.
        age = (context.now() - times.rolled_out(workload)).total_seconds()
        paced = context.retries.after(f"{workload.uid} restart", [notice])
        wait = min(paced, max(age, _POLL_SECONDS))
    wait = min(wait, plan.wait or wait)
    context.deferred_restarts.record(workload, [notice], wait)
    return wait


def _report_failure(context: Context, workload: Workload, plan: RestartPlan) -> None:
    """Send the Warning and set the gauge of a restart that has failed."""
    problem = plan.restart and health.describe_failure(workload, plan.restart)
    if plan.restart and problem and not plan.restarts_for:
        context.events.warn(workload, [problem], occasion=timestamp(plan.restart.at))
    failed = [Problem(Reason.RESTART_FAILED, problem.message)] if problem else []
    context.deferred_restarts.record(
        workload, failed, plan.next_check or 0, f"{workload.uid} failed"
    )


def _baseline_removed(workload: Workload) -> Problem:
    return Problem(
        Reason.WRITE_REVERTED,
        f"Another writer keeps removing the annotation {BASELINE} from this {workload.kind}. "
        "Have that writer ignore the annotation.",
    )


class _RestartMemory:
    """What this replica remembers of each workload between syncs.

    The debounce keeps endless changes from putting a restart off. Storing it on the workload would
    double the writes for each restart. The count of writes shows that another controller keeps
    removing the baseline: each of our writes would wake it, and each of its writes would wake us.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._debounces: LRUCache[str, tuple[str | None, Debounce]] = LRUCache(_MAX_WORKLOADS)
        self._writes: LRUCache[str, tuple[int, float]] = LRUCache(_MAX_WORKLOADS)

    def debounce(self, workload: Workload, now: datetime) -> Debounce | None:
        """Return what was seen since the workload got its present baseline."""
        with self._lock:
            baseline, debounce = self._debounces.get(workload.uid, (None, None))
        if not debounce or baseline != baselines.stored_text(workload):
            return None
        return debounce if now - debounce.since < _FORGET_DEBOUNCE_AFTER else None

    def note_debounce(self, workload: Workload, debounce: Debounce | None) -> None:
        with self._lock:
            if debounce:
                self._debounces[workload.uid] = baselines.stored_text(workload), debounce
            else:
                self._debounces.pop(workload.uid, None)

    def pause(self, workload: Workload, now: datetime) -> float:
        """Return the seconds until a missing baseline may be written again, or 0."""
        with self._lock:
            count, last = self._writes.get(workload.uid, (0, 0))
        if count < MAX_WRITES or BASELINE in workload.annotations:
            return 0
        return max(0, last + _PAUSE_SECONDS - now.timestamp())

    def note_write(self, workload: Workload, now: datetime) -> None:
        """Count a patch to a workload that has no baseline. Any other patch resets the count."""
        with self._lock:
            count, last = self._writes.pop(workload.uid, (0, 0))
            if BASELINE not in workload.annotations:
                is_soon = now.timestamp() - last < _SOON_SECONDS
                self._writes[workload.uid] = count + 1 if is_soon else 1, now.timestamp()
