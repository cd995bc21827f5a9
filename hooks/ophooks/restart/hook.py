"""The hooks that restart workloads: observe the sources, plan, and apply the plan.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.
"""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from ophooks import metrics
from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import MergePatch, timestamp
from ophooks.kube.workloads import Workload, secrets_read_by
from ophooks.resources import workload_spec
from ophooks.restart import baselines, following, health, reloader, times
from ophooks.restart.baselines import WaitReason
from ophooks.restart.changes import SOURCE_GROUP
from ophooks.restart.groups import GroupLease
from ophooks.restart.health import Risk
from ophooks.restart.observer import Observer
from ophooks.restart.plan_restart import Debounce, Planner, RestartPlan
from ophooks.restart.plan_stages import GATHER_SECONDS
from ophooks.secrets import refusals
from ophooks.secrets.hook import sync_workload
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
_POLL_SECONDS, _POLL_IF_ABSENT_SECONDS = 5.0, 30.0  # For what Metacontroller does not watch.
_MAX_WORKLOADS = 10_000
# The shortest wait between the syncs of a waiting reader, and the syncs a second in one scope.
_PACE, _PACE_OF_LONG_WAITS, _WAITS_FOR_SECONDS = (1.0, 10), (3.0, 5), 60
# After this many writes of a missing baseline, each soon after the last, the next must wait.
MAX_WRITES, _SOON_SECONDS, _PAUSE_SECONDS = 5, 5.0, 60.0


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
    return sync_workload(context, body, partial(_restart, with_reloader=with_reloader))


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
    return _Restarter(context, workload, observer).sync()


class _Restarter:
    """One sync of one workload: plan, write, report, and say when to look again."""

    def __init__(self, context: Context, workload: Workload, observer: Observer) -> None:
        self._context, self._workload, self._observer = context, workload, observer
        self._memory = context.singleton(_Memory, context.clock)
        self._leases: dict[str, GroupLease] = {}

    def sync(self) -> float | None:
        context, workload, observer = self._context, self._workload, self._observer
        if too_new := baselines.too_new(workload):
            context.events.warn(workload, [too_new])
            return None
        # A failure here must not keep the workload from getting its Secrets.
        try:
            plan = self._plan()
            context.events.warn(workload, plan.problems)
            for name, lease in self._leases.items():  # In one order for all, up to a conflict.
                lease.write(plan.decision.writes.get(name))
            if plan.patch and (pause := self._patch(plan.patch, plan.restarts)):
                return min(pause, plan.wait or pause)
        except AskAgain:
            return context.retries.backoff(workload.uid, workload.metadata["resourceVersion"])
        except (ClusterError, Problem) as error:
            why = error.message if isinstance(error, Problem) else error
            message = f"Restarts are held up, and will be tried again. {why}"
            self._report_failure(Problem(Reason.RESTART_FAILED, message), _AFTER_REFUSAL_SECONDS)
            return _AFTER_REFUSAL_SECONDS
        if plan.restarts:
            metrics.RESTARTS.inc()
        if told := plan.event:
            context.events.send(workload, told._replace(reason=str(told.reason)))
        failure = health.failure(workload, plan.restart) if plan.restart else None
        occasion = timestamp(plan.restart.at) if plan.restart else ""
        self._report_failure(failure, plan.next_check or 0, occasion)
        waits = [plan.wait, plan.next_check, self._report_waiting(plan)]
        if plan.is_opted_in:
            waits.append(context.retries.regular)
        if observer.unwatched:
            exists = observer.unwatched & observer.versions.keys()
            waits.append(_POLL_SECONDS if exists else _POLL_IF_ABSENT_SECONDS)
        return min(filter(None, waits), default=None)

    def _plan(self) -> RestartPlan:
        """Plan from Metacontroller's copies, and again from the API server if a write is due.

        The copies may lag. A seal from one would cost a needless restart, and a Namespace from
        before its window would let a restart through.
        """
        key = self._workload.uid, hash(baselines.stored_text(self._workload))
        read_live, has_live_namespace = set(self._observer.unwatched), False
        while True:  # Each turn reads more live than the last, so the loop ends.
            planner = self._observer.planner(read_live, has_live_namespace)
            planner.debounce = self._memory.debounces.get(key)
            self._add_groups(planner)
            plan = planner.plan()
            is_current = plan.depends_on <= read_live and (has_live_namespace or not plan.restarts)
            if is_current or not plan.patch:
                self._memory.debounces.put(key, plan.debounce)
                return plan
            read_live |= plan.depends_on
            has_live_namespace |= plan.restarts

    def _add_groups(self, planner: Planner) -> None:
        workload, self._leases = self._workload, {}
        try:
            for name in planner.needed_groups():
                self._leases[name] = GroupLease(self._context, workload, name)
        except Problem as problem:
            planner.groups_unknown = problem
        planner.groups = {name: lease.group for name, lease in self._leases.items()}
        # Within a longer delay, other readers have had their time to queue anyway.
        if self._leases and planner.delay < GATHER_SECONDS and health.risk(workload) > Risk.SAFE:
            planner.is_alone = all(
                name.startswith(SOURCE_GROUP) and {p.uid for p in group.queue} <= {workload.uid}
                for name, group in planner.groups.items()
            ) and self._observer.read_by_others.isdisjoint(planner.changed_sources)

    def _patch(self, patch: MergePatch, restarts: bool) -> float:
        """Send a patch and return 0, or else return the seconds for which it must pause.

        Another controller may keep removing the baseline. Each of our writes would wake it, and
        each of its writes would wake us.
        """
        workload, writes, now = self._workload, self._memory.writes, self._context.clock()
        is_missing = BASELINE not in workload.annotations
        count, last = writes.get(workload.uid) or (0, now)
        if is_missing and count >= MAX_WRITES and not restarts:
            message = (
                f"Another writer keeps removing the annotation {BASELINE} from this "
                f"{workload.kind}. Have that writer ignore the annotation."
            )
            self._context.events.warn(workload, [Problem(Reason.WRITE_REVERTED, message)])
            return last + _PAUSE_SECONDS - now
        try:
            self._context.cluster.patch(workload, patch)
        except ClusterError as error:  # Unlike a Lease's, this refusal tells of no other namespace.
            raise Problem(Reason.RESTART_FAILED, refusals.cause(error)) from None
        count = count + 1 if now - last < _SOON_SECONDS else 1
        writes.put(workload.uid, (count, now) if is_missing else None, _PAUSE_SECONDS)
        return 0

    def _report_failure(self, problem: Problem | None, wait: float, occasion: str = "") -> None:
        """Send the Warning and set the gauge of a restart that has failed, or clear that gauge."""
        context, workload = self._context, self._workload
        context.events.warn(workload, [problem] if problem else [], occasion=occasion)
        failed = [problem and Problem(Reason.RESTART_FAILED, problem.message)]
        context.deferred_restarts.record(workload, failed, wait, f"{workload.uid} failed")

    def _report_waiting(self, plan: RestartPlan) -> float | None:
        """Set the gauge of a restart that waits. Return when to look at it again."""
        context, workload, waiting = self._context, self._workload, self._memory.waiting
        if not (plan.event and plan.event.reason is Reason.RESTART_WAITING):
            if not plan.wait:  # While a further change settles, the gauge stays as it is.
                context.deferred_restarts.record(workload, [], 0)
                waiting.put(workload.uid, None)
            return None
        notice = Problem(Reason.RESTART_WAITING, plan.event.message)
        if reason := plan.decision.reason:
            shortest, rate = _PACE if reason is WaitReason.TURN else _PACE_OF_LONG_WAITS
            scope = next((lease.scope for lease in self._leases.values()), workload.namespace)
            waiting.put(workload.uid, scope, _WAITS_FOR_SECONDS)
            wait = max(shortest, waiting.values().count(scope) / rate)
        else:
            # No sync tells of new pods, so look for those of another's rollout while it is young.
            age = (context.now() - times.rolled_out(workload)).total_seconds()
            paced = context.retries.after(f"{workload.uid} restart", [notice])
            wait = min(paced, max(age, _POLL_SECONDS))
        wait = min(wait, plan.wait or wait)
        context.deferred_restarts.record(workload, [notice], wait)
        return wait


class _Memory:
    """What this replica remembers of workloads between syncs."""

    def __init__(self, clock: Callable[[], float]) -> None:
        # Stored on the workload, a debounce would double the writes for each restart.
        self.debounces = ExpiringCache[Debounce](clock, _MAX_WORKLOADS)
        # How often a missing baseline was written, each soon after the last, and when last.
        self.writes = ExpiringCache[tuple[int, float]](clock, _MAX_WORKLOADS)
        self.waiting = ExpiringCache[str](clock, _MAX_WORKLOADS)  # The scope of each one's group.
