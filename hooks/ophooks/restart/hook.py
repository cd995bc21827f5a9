"""The hooks that restart workloads: observe the sources, plan, and apply the plan.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.
"""

import contextlib
import threading
from collections.abc import Collection, Iterator, Set
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property, partial
from itertools import groupby
from operator import attrgetter
from typing import Any

from cachetools import LRUCache

from ophooks import metrics
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, BASELINE, LAST_RESTARTED, RECORD
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, Resource, Secret, section, timestamp
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload, secrets_read_by
from ophooks.resources import workload_spec
from ophooks.restart import baselines, following, health, plan_restart, reloader, times
from ophooks.restart.baselines import WaitReason
from ophooks.restart.changes import Comparer, Comparison, SecretOrConfigMap
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.restart.groups import GroupLeases, GroupMemory
from ophooks.restart.health import PodState
from ophooks.restart.plan_restart import Debounce, RestartPlan, RunningPods, Staging
from ophooks.secrets import records
from ophooks.secrets.hooks import workloads
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
# For what Metacontroller does not watch. It is less than changes take to settle, so adds no time.
_POLL_SECONDS = 5.0
_POLL_IF_ABSENT_SECONDS = 30.0

# Less than a restart and its undoing take to settle, so that one fill gives one restart at most.
_JUST_FILLED = timedelta(seconds=10)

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
    observer = _Observer(context, workload, call, followed)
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
    context: Context, workload: Workload, observer: "_Observer", leases: GroupLeases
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
        needs_states = plan_restart.needs_pod_states(workload, comparisons, now)
        states = observer.pod_states if needs_states else []
        names = plan_restart.needed_groups(workload, comparisons, namespace, states)
        # Other readers write the Leases too, so a late read makes for fewer conflicts.
        staging = Staging(states, leases.read(names, again=may_restart))
        return plan_restart.plan(workload, comparisons, namespace, now, debounce, pods, staging)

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


def _is_running(pod: Resource) -> bool:
    return section(pod.raw, "status").get("phase") == "Running" and not pod.is_terminating


def _baseline_removed(workload: Workload) -> Problem:
    return Problem(
        Reason.WRITE_REVERTED,
        f"Another writer keeps removing the annotation {BASELINE} from this {workload.kind}. "
        "Have that writer ignore the annotation.",
    )


class _Observer:
    """Reads what one workload's plan needs, from the request or from the API server."""

    def __init__(
        self, context: Context, workload: Workload, call: DecoratorRequest, sources: list[Followed]
    ) -> None:
        self._context, self._workload, self._call = context, workload, call
        self._followed = sorted(sources, key=attrgetter("source"))
        # The sources that can restart the workload. Any other counts as absent.
        self.copies: dict[str, SecretOrConfigMap] = {}
        # The sources that the request may lack although they exist. They are always read live.
        self.unwatched: set[str] = set()
        self.unwatched_exists = False
        self._versions: dict[str, int] = {}  # The resourceVersion of each source, as last compared.

        related: dict[tuple[str, str], SecretOrConfigMap] = {
            **{(SECRET, copy.address): copy for copy in call.related_secrets},
            **{(CONFIG_MAP, copy.address): copy for copy in call.related_config_maps},
        }
        read_by_pods = secrets_read_by(workload.pod_spec)
        for followed in sources:
            copy = related.get((followed.kind, f"{workload.namespace}/{followed.name}"))
            if followed.rule is FollowRule.SWITCH:
                if followed.name not in read_by_pods:  # The pods read it through the API.
                    copy = context.live_secret(workload.namespace, followed.name)
                # If another's Secret has become ours, another sync is on its way.
                copy = copy if copy and records.read_all(copy) else None
            elif not copy and workload.kind != "Deployment":
                # On other kinds an annotation leaves the generation as it is, and so Metacontroller
                # may have the rules from before it for 20 minutes more.
                self.unwatched.add(followed.source)
            if copy:
                self.copies[followed.source] = copy

    def compare(self, comparer: Comparer, read_live: Set[str]) -> list[Comparison]:
        """Compare each source in turn. What is read live is not kept, since it may be large."""
        comparisons = []
        for name, ways in groupby(self._followed, attrgetter("source")):
            source = self.copies.get(name)
            if name in read_live or (source and DATA_DROPPED in source.raw):
                source = self._read_live(name)
            if source and name in self.unwatched:
                self.unwatched_exists = True
            if source:
                self._versions[name] = source.version
            as_read = self._as_read_unfilled(source, comparer.now) if source else None
            comparisons += [replace(comparer, as_read=as_read).compare(way, source) for way in ways]
        return comparisons

    def defaults(self, *, live: bool) -> RestartDefaults:
        name = self._workload.namespace
        copies = [] if live else self._call.related_namespaces
        namespace = next((copy for copy in copies if copy.name == name), None) or Resource(
            self._context.cluster.get(Address("v1", "Namespace", name=name)) or {}
        )
        return RestartDefaults(
            namespace.annotations,
            self._context.settings.auto_restart,
            times.annotated(namespace, AUTO_RESTART),
            times.hooks_written(Resource({"metadata": self._call.controller_metadata})),
        )

    def pods(self, changed: Collection[str]) -> RunningPods | None:
        """Return when the pods read the changed sources, or None if we may not list them."""
        workload, is_newer = self._workload, self._has_newer_template(changed)
        if section(workload.raw, "spec").get("replicas") == 0:
            return RunningPods(None, is_newer)
        config_maps = [name for kind, name in map(following.split, changed) if kind == CONFIG_MAP]
        try:
            starts = [at for pod in self._pods() if (at := times.pod_started(pod, config_maps))]
        except Forbidden:
            return None
        return RunningPods(min(starts, default=None), is_newer, starts)

    @cached_property
    def pod_states(self) -> list[PodState]:
        """The pods of every revision, or none if we may not list them."""
        config_maps = [each.name for each in self._followed if each.kind == CONFIG_MAP]
        try:
            pods = times.own_pods(self._workload, self._replica_sets, self._selected("v1", "Pod"))
            return list(filter(None, (health.pod_state(pod, config_maps) for pod in pods)))
        except Forbidden:
            return []

    @cached_property
    def _replica_sets(self) -> list[Resource]:
        has_some = self._workload.kind in ("Deployment", "Rollout")
        return list(self._selected("apps/v1", "ReplicaSet")) if has_some else []

    def _pods(self) -> Iterator[Resource]:
        """Return the workload's pods, without those that a rollout is replacing already."""
        workload, replica_sets = self._workload, self._replica_sets
        pods = self._selected("v1", "Pod")
        if workload.kind == "Deployment":
            template = times.template(workload)
            replica_sets = [each for each in replica_sets if times.template(each) == template]
        elif workload.kind != "Rollout" and not plan_restart.obstacle(workload):
            mark = workload.annotation_places[-1].get(LAST_RESTARTED)
            pods = (pod for pod in pods if pod.annotations.get(LAST_RESTARTED) == mark)
        return times.own_pods(workload, replica_sets, pods)

    def _has_newer_template(self, changed: Collection[str]) -> bool:
        """Whether the pod template has changed since the last write to any of these sources.

        A tool writes both within a second, so no time shows their order. The API server's history
        does, for five minutes or more.
        """
        workload, then = self._workload, None
        version = max(self._versions.get(name, workload.version) for name in changed)
        if version < workload.version:
            with contextlib.suppress(ClusterError):
                then = self._context.cluster.at_version(workload, version)
        return then is not None and times.template(Resource(then)) != times.template(workload)

    def _as_read_unfilled(self, source: SecretOrConfigMap, now: datetime) -> Secret | None:
        """Return a Secret that was just filled again as it was before, if a pod started with that.

        A replace that removes keys leaves no time. So this takes the running pod that changed last
        before the Secret did, and reads the Secret as it was then.
        """
        if RECORD in source.annotations or not records.read_all(source):
            return None
        written, restart = times.recorded(source), baselines.read(self._workload).restart
        if now - written > _JUST_FILLED or (restart and restart.at >= written):
            return None
        with contextlib.suppress(ClusterError):
            at_version = self._context.cluster.at_version
            running = (
                pod for pod in self._pods() if _is_running(pod) and pod.version < source.version
            )
            pod = max(running, key=lambda each: each.version, default=None)
            if (
                pod
                and (raw := at_version(source, pod.version))
                and records.awaits_values(Secret(raw))
            ):
                # A pod that ran before may only have had a change of status.
                before = at_version(pod, Secret(raw).version)
                return None if before and _is_running(Resource(before)) else Secret(raw)
        return None

    def _selected(self, api_version: str, kind: str) -> Iterator[Resource]:
        """Yield the objects with the labels of the workload's selector. Some may be another's."""
        labels = section(self._workload.raw, "spec", "selector", "matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
        address = Address(api_version, kind, self._workload.namespace)
        yield from map(Resource, self._context.cluster.labelled(address, selector))

    def _read_live(self, source: str) -> SecretOrConfigMap | None:
        kind, name = following.split(source)
        raw = self._context.cluster.get(Address("v1", kind, self._workload.namespace, name))
        return (Secret if kind == SECRET else ConfigMap)(raw) if raw else None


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
