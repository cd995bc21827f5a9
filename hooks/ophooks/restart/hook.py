"""The hooks that restart workloads: read the sources and the pods, plan, and apply the plan.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator, Set
from datetime import datetime, timedelta
from functools import cached_property
from itertools import groupby
from operator import attrgetter
from typing import Any

from ophooks import metrics
from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, BASELINE, LAST_RESTARTED, RECORD
from ophooks.base.problems import AskAgain, Outdated, Problem, Reason
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, MergePatch, Resource, Secret, section, timestamp
from ophooks.kube.workloads import CONFIG_MAP, KINDS, SECRET, Workload, read_by
from ophooks.resources import workload_spec
from ophooks.restart import baselines, following, health, reloader, times
from ophooks.restart.changes import SOURCE_GROUP, Comparer, Comparison, compare_absent
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.restart.groups import GroupLease, live_namespace
from ophooks.restart.health import PodState, Risk
from ophooks.restart.plan_restart import PROVISIONAL_SECONDS, Debounce, Planner, RestartPlan
from ophooks.restart.plan_stages import GATHER_SECONDS
from ophooks.secrets import records, refusals
from ophooks.secrets.hook import sync_workload
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
_POLL_SECONDS, _POLL_IF_ABSENT_SECONDS = 5.0, 30.0  # For what Metacontroller does not watch.
_MAX_WORKLOADS = 10_000
# The shortest wait between the syncs of a waiting reader, and the syncs a second in one scope.
_PACE, _PACE_OF_LONG_WAITS, _WAITS_FOR_SECONDS = (1.0, 10), (3.0, 5), 60
# After this many writes of a missing baseline, each soon after the last, the next must wait.
MAX_WRITES, _SOON_SECONDS, _PAUSE_SECONDS = 5, 5.0, 60.0
# A repeated request is planned again after this, since a place in a queue lapses after 20 s.
_SKIP_OUTDATED_SECONDS = 15
# No longer than the undoing of a restart takes to settle, so one fill gives one restart at most.
_JUST_FILLED = timedelta(seconds=PROVISIONAL_SECONDS)


def customize(context: Context, body: Any, with_reloader: bool = False) -> Json:
    """Name the objects whose changes sync a workload. The answer is cached by generation."""
    workload = protocol.workload(protocol.customized_parent(body))
    if not (workload.traits.restarts and context.settings.serves(namespace := workload.namespace)):
        return {"relatedResources": []}
    related = {"secrets": set(read_by(workload.pod_spec)), "configmaps": set()}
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
    return sync_workload(context, body, lambda *args: _Restarter(*args).sync(with_reloader))


class _Restarter:
    """One sync of one workload: read, plan, write, report, and say when to look again."""

    def __init__(
        self, context: Context, workload: Workload, call: DecoratorRequest, asked: Collection[str]
    ) -> None:
        self._context, self._workload, self._call, self._asked = context, workload, call, asked
        self._cluster, self._memory = context.cluster, context.singleton(_Memory, context.clock)
        # The sources that can restart the workload. Any other counts as absent.
        self._copies: dict[str, Secret | ConfigMap] = {}
        # The sources that the request may lack although they exist. They are always read live.
        self._unwatched: set[str] = set()
        self._versions: dict[str, int] = {}  # The resourceVersion of each source, as last compared.
        self._pod_states: dict[tuple[str, ...], list[PodState]] = {}
        self._templates: dict[int, Json | None] = {}
        self._leases: dict[str, GroupLease] = {}

    @cached_property
    def _request(self) -> int:
        """A hash of the versions of all objects in the request."""
        call = self._call
        related = *call.related_secrets, *call.related_config_maps, *call.related_namespaces
        sent = self._workload, *related
        return hash(frozenset((each.uid, each.metadata.get("resourceVersion")) for each in sent))

    def sync(self, with_reloader: bool) -> float | None:
        context, workload = self._context, self._workload
        context.events.warn(workload, reloader.problems(workload) if with_reloader else ())
        if not workload.traits.restarts:
            return None
        by_reloader = reloader.followed(workload) if with_reloader else []
        sources = [*following.by_switch(workload, self._asked), *by_reloader]
        self._find_copies(sources)
        if not (by_reloader or self._copies or baselines.exists(workload)):
            return None
        if too_new := baselines.stored(workload).too_new:
            context.events.warn(workload, [too_new])
            return None
        if self._memory.outdated.get(self._request):  # No patch can succeed until a newer copy.
            return context.retries.backoff(workload.uid, workload.metadata["resourceVersion"])
        # A failure here must not keep the workload from getting its Secrets.
        try:
            plan = self._plan(sources)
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
        regular = context.retries.regular if plan.is_opted_in else None
        waits = [plan.wait, plan.next_check, self._report_waiting(plan), regular]
        if self._unwatched:
            exists = self._unwatched & self._versions.keys()
            waits.append(_POLL_SECONDS if exists else _POLL_IF_ABSENT_SECONDS)
        return min(filter(None, waits), default=None)

    def _find_copies(self, sources: list[Followed]) -> None:
        workload, call = self._workload, self._call
        sent: list[Secret | ConfigMap] = [*call.related_secrets, *call.related_config_maps]
        related = {(copy.kind, copy.address): copy for copy in sent}
        read_by_pods = read_by(workload.pod_spec)
        for followed in sources:
            copy = related.get((followed.kind, f"{workload.namespace}/{followed.name}"))
            if followed.rule is FollowRule.SWITCH:
                if followed.name not in read_by_pods:  # The pods read it through the API.
                    copy = self._read_live(followed.source)
                # If another's Secret has become ours, another sync is on its way.
                copy = copy if copy and records.read_all(copy) else None
            elif not copy and workload.kind != "Deployment":
                # On other kinds an annotation leaves the generation as it is, and so Metacontroller
                # may have the rules from before it for 20 minutes more.
                self._unwatched.add(followed.source)
            if copy:
                self._copies[followed.source] = copy

    def _plan(self, sources: list[Followed]) -> RestartPlan:
        """Plan from Metacontroller's copies, and again from the API server if a write is due.

        The copies may lag. A seal from one would cost a needless restart, and a Namespace from
        before its window would let a restart through. For a steady workload, no pod is read.
        """
        context, workload, name = self._context, self._workload, self._workload.namespace
        key = workload.uid, hash(baselines.stored(workload).text)
        copy = next((each for each in self._call.related_namespaces if each.name == name), None)
        hooks_since = times.written(self._call.controller, ("spec", "hooks"))
        read_live, has_live_namespace = set(self._unwatched), False
        while True:  # Each turn reads more live than the last, so the loop ends.
            now, settings = context.now(), context.settings
            namespace = copy if copy and not has_live_namespace else live_namespace(context, name)
            since = times.annotated(namespace, AUTO_RESTART), hooks_since
            defaults = RestartDefaults(namespace.annotations, settings.auto_restart, *since)
            compared = dict(self._compare(sources, defaults, now, read_live))
            planner = Planner(workload, compared, defaults.namespace, now, settings.restart_delay)
            planner.debounce, changed = self._memory.debounces.get(key), planner.changed_sources
            if changed or health.is_watched(baselines.read(workload).restart, now):
                planner.pods = self._states(changed)
            planner.has_newer_template = bool(changed) and self._has_newer_template(changed)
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
            ) and self._read_by_others.isdisjoint(planner.changed_sources)

    def _compare(
        self, sources: list[Followed], defaults: RestartDefaults, now: datetime, live: Set[str]
    ) -> Iterator[tuple[str, Comparison]]:
        """Compare each source in turn. What is read live is not kept, since it may be large."""
        workload, keyring, by_source = self._workload, self._context.keyring(), attrgetter("source")
        for name, ways in groupby(sorted(sources, key=by_source), by_source):
            source = self._copies.get(name)
            if name in live or (source and DATA_DROPPED in source.raw):
                source = self._read_live(name)
            if source is None:
                yield from ((way.entry, compare_absent(workload, way, keyring)) for way in ways)
                continue
            self._versions[name], as_read = source.version, self._as_read_unfilled(source, now)
            for way in ways:
                comparer = Comparer(workload, way, source, defaults, keyring, now, as_read)
                yield way.entry, comparer.compare()

    def _states(self, changed: Collection[str]) -> list[PodState] | None:
        """Return the pods as readers of these sources, or None if we may not list them."""
        maps = tuple(name for kind, name in map(following.split, changed) if kind == CONFIG_MAP)
        with contextlib.suppress(Forbidden):
            if maps not in self._pod_states:
                states = (health.pod_state(pod, maps, current) for pod, current in self._pods())
                self._pod_states[maps] = list(filter(None, states))
        return self._pod_states.get(maps)

    def _has_newer_template(self, changed: Collection[str]) -> bool:
        """Whether the pod template has changed since the last write to any of these sources.

        A tool writes both within a second, so no time shows their order. The API server's history
        does, for five minutes or more.
        """
        workload = self._workload
        version = max(self._versions.get(name, workload.version) for name in changed)
        if version < workload.version and version not in self._templates:
            with contextlib.suppress(ClusterError):
                self._templates[version] = self._cluster.at_version(workload, version)
        then = self._templates.get(version)
        return then is not None and _template(Resource(then)) != _template(workload)

    @cached_property
    def _read_by_others(self) -> set[str]:
        """The sources that restart other workloads of the namespace."""
        entries: set[str] = set()
        for kind in (kind for kind in KINDS if kind.restarts):
            address = Address(kind.api_version, kind.name, self._workload.namespace)
            with contextlib.suppress(Forbidden):  # We do not serve that kind.
                for other in map(Workload, self._cluster.list(address)):
                    if other.uid != self._workload.uid:
                        entries.update(baselines.read(other).seals)
        return set(map(following.source_of, entries))

    def _pods(self) -> Iterator[tuple[Resource, bool]]:
        """Yield the workload's pods, each with whether no rollout is replacing it already."""
        workload, kind, find = self._workload, self._workload.kind, self._cluster.list
        if section(workload.raw, "spec").get("replicas") == 0:
            return
        labels = section(workload.raw, "spec", "selector", "matchLabels")
        selector = ",".join(f"{key}={value}" for key, value in sorted(labels.items()))
        is_current = {workload.uid: True}  # By owner. Some with these labels may be another's.
        if kind in ("Deployment", "Rollout"):
            address = Address("apps/v1", "ReplicaSet", workload.namespace)
            for each in filter(workload.controls, map(Resource, find(address, labels=selector))):
                is_current[each.uid] = kind == "Rollout" or _template(each) == _template(workload)
        goes_by_mark = kind in ("StatefulSet", "DaemonSet") and not health.obstacle(workload)
        mark = workload.annotation_places[-1].get(LAST_RESTARTED)
        for pod in map(Resource, find(Address("v1", "Pod", workload.namespace), labels=selector)):
            if pod.controller and (owner := pod.controller["uid"]) in is_current:
                is_replaced = goes_by_mark and pod.annotations.get(LAST_RESTARTED) != mark
                yield pod, is_current[owner] and not is_replaced

    def _as_read_unfilled(self, source: Secret | ConfigMap, now: datetime) -> Secret | None:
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
            running = (pod for pod, is_current in self._pods() if is_current and _is_running(pod))
            earlier = (pod for pod in running if pod.version < source.version)
            pod = max(earlier, key=attrgetter("version"), default=None)
            raw = self._cluster.at_version(source, pod.version) if pod else None
            if pod and raw and records.awaits_values(Secret(raw)):
                # A pod that ran before may only have had a change of status.
                before = self._cluster.at_version(pod, Secret(raw).version)
                return None if before and _is_running(Resource(before)) else Secret(raw)
        return None

    def _read_live(self, source: str) -> Secret | ConfigMap | None:
        kind, name = following.split(source)
        raw = self._cluster.get(Address("v1", kind, self._workload.namespace, name))
        return (Secret if kind == SECRET else ConfigMap)(raw) if raw else None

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
            patched = Resource(self._cluster.patch(workload, patch))
        except Outdated:
            self._memory.outdated.put(self._request, True, _SKIP_OUTDATED_SECONDS)
            raise
        except ClusterError as error:  # Unlike a Lease's, this refusal tells of no other namespace.
            raise Problem(Reason.RESTART_FAILED, refusals.cause(error)) from None
        if patched.version != workload.version:  # A webhook may have undone all of the patch.
            self._memory.outdated.put(self._request, True, _SKIP_OUTDATED_SECONDS)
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
            shortest, rate = _PACE if reason is baselines.WaitReason.TURN else _PACE_OF_LONG_WAITS
            scope = next((lease.scope for lease in self._leases.values()), workload.namespace)
            waiting.put(workload.uid, scope, _WAITS_FOR_SECONDS)
            wait = max(shortest, waiting.values().count(scope) / rate)
        else:
            # No sync tells of new pods, so look for those of another's rollout while it is young.
            age = (context.now() - times.rolled_out(workload)).total_seconds()
            paced = context.retries.after(f"{workload.uid} restart", workload.namespace, [notice])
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
        # The requests that have led to a patch. Metacontroller repeats them while its cache lags.
        self.outdated = ExpiringCache[bool](clock, _MAX_WORKLOADS)


def _is_running(pod: Resource) -> bool:
    return section(pod.raw, "status").get("phase") == "Running" and not pod.is_terminating


def _template(resource: Resource) -> tuple[Json, Json, Json]:
    """Return the pod template, in a form that is equal for a Deployment and its ReplicaSet."""
    pod = Resource(section(resource.raw, "spec", "template"))
    return pod.labels | {"pod-template-hash": ""}, pod.annotations, section(pod.raw, "spec")
