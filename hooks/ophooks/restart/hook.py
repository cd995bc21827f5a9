"""The hooks that restart workloads.

The component reloader has the controllers call these under other routes, `with_reloader`. A setting
would not do: Metacontroller would keep its cached rules, and replicas could disagree.

Carry out a workload's restart plan.

Notice that another controller keeps removing a workload's baseline, and back off.

Each of our writes would wake that controller, and each of its writes would wake us.

Remember since when each restart has been waiting, so that endless changes cannot put it off.

Keeping this on the workload would double the writes for each restart.
"""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from cachetools import LRUCache

from ophooks import metrics
from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube import workloads
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, Resource, Secret, section
from ophooks.kube.workloads import CONFIG_MAP, SECRET, Workload
from ophooks.resources import workload_spec
from ophooks.restart import following, plan_restart, reloader, times
from ophooks.restart.changes import Source
from ophooks.restart.following import Followed, FollowRule, RestartDefaults
from ophooks.restart.plan_restart import Debounce
from ophooks.secrets import writers
from ophooks.secrets.hooks import workloads as workload_secrets
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
# For what Metacontroller does not watch. It is less than changes take to settle, so adds no time.
_POLL_SECONDS = 5.0
_POLL_IF_ABSENT_SECONDS = 30.0

MAX_WRITES = 5  # In a row, each soon after the last, to a workload that has no baseline.

_SOON_SECONDS = 5.0
_BACKOFF_SECONDS = 60.0
_MAX_WORKLOADS = 10_000
# By then the wait has ended, even if it was another replica that saw it end.
_FORGET_AFTER = timedelta(minutes=1)


def customize(context: Context, body: Any, with_reloader: bool = False) -> Json:
    """Name the objects whose changes sync a workload. The answer is cached by generation."""
    workload = protocol.workload(protocol.customized_parent(body))
    namespace = workload.namespace
    if not (workload.traits.restarts and context.settings.serves(namespace)):
        return {"relatedResources": []}
    names = {"secrets": set(workloads.secrets_read_by(workload.pod_spec)), "configmaps": set()}
    for one in reloader.followed(workload) if with_reloader else ():
        names[f"{one.kind.lower()}s"].add(one.name)
    rules = [
        {"apiVersion": "v1", "resource": resource, "namespace": namespace, "names": sorted(some)}
        for resource, some in names.items()
        if some
    ]
    if rules or workload_spec.parse(workload).requests:
        rules.append({"apiVersion": "v1", "resource": "namespaces", "names": [namespace]})
    return {"relatedResources": rules}


def sync(context: Context, body: Any, with_reloader: bool = False) -> Json:
    return workload_secrets.sync(context, body, partial(_restart, with_reloader=with_reloader))


def _restart(
    context: Context,
    workload: Workload,
    request: DecoratorRequest,
    asked: Collection[str],
    with_reloader: bool,
) -> float | None:
    if with_reloader:
        context.events.warn(workload, reloader.problems(workload))
    if not workload.traits.restarts:
        return None
    return follow_secrets(context, workload, request, asked, with_reloader)


@dataclass(frozen=True)
class _Sources(Mapping[str, Source | None]):
    """A workload's sources. Those to be read live are fetched at each use, and are not kept."""

    context: Context
    namespace: str
    copies: Mapping[str, Source | None]
    read_live: frozenset[str]
    found_live: set[str] = field(default_factory=set)

    def __getitem__(self, source: str) -> Source | None:
        copy = self.copies.get(source)
        if source not in self.read_live and not (copy and DATA_DROPPED in copy.raw):
            return copy
        kind, name = following.split(source)
        raw = self.context.cluster.get(Address("v1", kind, self.namespace, name))
        if not raw:
            return None
        self.found_live.update(self.read_live & {source})
        return Secret(raw) if kind == SECRET else ConfigMap(raw)

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self.copies))

    def __len__(self) -> int:
        return len(self.copies)


def follow_secrets(
    context: Context,
    workload: Workload,
    request: DecoratorRequest,
    asked: Iterable[str],
    with_reloader: bool = False,
) -> float | None:
    """Restart the workload if it is due. Return when to look again, if at all."""
    by_reloader = reloader.followed(workload) if with_reloader else []
    followed = [*following.by_switch(workload, asked), *by_reloader]
    sources = _sources(context, workload, request, followed)
    if not (by_reloader or sources.copies or metadata_keys.BASELINE in workload.annotations):
        return None
    # A failure here must not keep the workload from getting its Secrets.
    try:
        plan = _plan(context, workload, followed, sources, request)
        context.events.warn(workload, plan.problems)
        if plan.patch:
            backoff = context.singleton(RemovedBaselines).backoff(workload, context.now())
            if backoff and not plan.changed:
                context.events.warn(workload, [problem(workload)])
                return min(backoff, plan.wait or backoff)
            context.cluster.patch(workload, plan.patch)
            context.singleton(RemovedBaselines).note_write(workload, context.now())
    except AskAgain:
        return context.retries.after_conflict(workload.uid, workload.metadata["resourceVersion"])
    except ClusterError as error:
        message = f"Restarts are held up, and will be tried again. {error}"
        context.events.send(workload, "Warning", "RestartFailed", message)
        return _AFTER_REFUSAL_SECONDS
    if plan.changed:
        metrics.RESTARTS.inc()
        occasion = workload.metadata["resourceVersion"]
        context.events.send(workload, *plan_restart.report(workload, plan.changed), occasion)
    waits = [plan.wait, context.retries.regular if plan.is_opted_in else None]
    if sources.read_live:
        waits.append(_POLL_SECONDS if sources.found_live else _POLL_IF_ABSENT_SECONDS)
    waits.append(_report_deferral(context, workload, plan))
    return min(filter(None, waits), default=None)


def _plan(
    context: Context,
    workload: Workload,
    followed: Sequence[Followed],
    sources: _Sources,
    request: DecoratorRequest,
) -> plan_restart.RestartPlan:
    """Plan from Metacontroller's copies, and again from the API server if something is due."""
    keyring, waiting = (
        context.keyring(),
        context.singleton(WaitingRestarts).get(workload, context.now()),
    )
    plan_from = partial(plan_restart.plan, workload, waiting=waiting, followed=followed)
    defaults = _defaults(context, request, request.related_namespaces)
    plan = plan_from(sources, defaults, keyring, context.now())
    read_live, settled = sources.read_live, set[str]()
    while plan.patch or plan.deferred:
        settled.update(plan.settled)
        found = _pods(context, workload, sorted(settled))
        # The copies may lag, and a seal from one would cost a needless restart.
        read_live |= plan.rests_on if plan.patch else frozenset()
        live = replace(sources, read_live=read_live, found_live=set())
        if plan.changed:  # And a Namespace from before its window would let a restart through.
            defaults = _defaults(context, request, [])
        plan = plan_from(live, defaults, keyring, context.now(), pods=found)
        # Another turn follows only if one of the two sets grows, so the loop ends.
        if settled.issuperset(plan.settled) and (not plan.patch or plan.rests_on <= read_live):
            break
    context.singleton(WaitingRestarts).put(workload, plan.waiting)
    return plan


def _report_deferral(
    context: Context, workload: Workload, plan: plan_restart.RestartPlan
) -> float | None:
    """Send the Event and set the gauge of a restart that waits. Return when to look at it again."""
    if not plan.deferral:
        if not plan.wait:  # Or else a further change settles first.
            context.deferred_restarts.record(workload, [], 0)
        return None
    reason, message = plan.deferral.reason, plan.deferral.message
    context.events.send(workload, "Normal", reason.value, message, plan.occasion)
    paced = context.retries.after(f"{workload.uid} restart", [plan.deferral])
    # No sync tells of new pods, so look for those of somebody else's rollout while it is young.
    age = (context.now() - times.rolled_out(workload)).total_seconds()
    wait = min(paced, max(age, _POLL_SECONDS), plan.wait or paced)
    context.deferred_restarts.record(workload, [plan.deferral], wait)
    return wait


def _pods(context: Context, workload: Workload, changed: Sequence[str]) -> plan_restart.Pods | None:
    """Return what the workload's pods show, or None if nothing changed or we may not list them."""

    def listed(api_version: str, kind: str) -> Iterator[Resource]:
        address = Address(api_version, kind, workload.namespace)
        return map(Resource, context.cluster.labelled(address, times.pod_selector(workload)))

    if not changed:
        return None
    if section(workload.raw, "spec").get("replicas") == 0:
        return plan_restart.Pods(None)
    try:
        has_sets = workload.kind in times.WITH_REPLICA_SETS
        owners = times.pod_owners(workload, listed("apps/v1", "ReplicaSet") if has_sets else ())
        return plan_restart.Pods(times.first_pod_start(listed("v1", "Pod"), owners, changed))
    except Forbidden:
        return None


def _sources(
    context: Context, workload: Workload, request: DecoratorRequest, followed: Sequence[Followed]
) -> _Sources:
    """Return the sources that can restart the workload. Any other counts as absent."""
    related: dict[tuple[str, str], Source] = {
        **{(SECRET, one.address): one for one in request.related_secrets},
        **{(CONFIG_MAP, one.address): one for one in request.related_config_maps},
    }
    read = workloads.secrets_read_by(workload.pod_spec)
    copies: dict[str, Source] = {}
    unsent = set()
    for one in followed:
        copy = related.get((one.kind, f"{workload.namespace}/{one.name}"))
        if one.rule is FollowRule.SWITCH:
            if one.name not in read:  # It is only asked for, and the pods read it by the API.
                copy = context.live_secret(workload.namespace, one.name)
            # If another's Secret has become ours, another sync is on its way.
            copy = copy if copy and writers.records_of(copy) else None
        elif not copy and workload.kind != "Deployment":
            # On other kinds an annotation leaves the generation as it is, and so Metacontroller
            # may have the rules from before it for 20 minutes more.
            unsent.add(one.source)
        if copy:
            copies[one.source] = copy
    return _Sources(context, workload.namespace, copies, frozenset(unsent))


def _defaults(
    context: Context, request: DecoratorRequest, copies: list[Resource]
) -> RestartDefaults:
    name = request.parent.namespace
    namespace = next((one for one in copies if one.name == name), None)
    if namespace is None:
        namespace = Resource(context.cluster.get(Address("v1", "Namespace", name=name)) or {})
    return RestartDefaults(
        namespace.annotations,
        context.settings.auto_restart,
        times.annotated(namespace, metadata_keys.AUTO_RESTART),
        times.hooks_written(Resource({"metadata": request.controller_metadata})),
    )


class RemovedBaselines:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: LRUCache[str, tuple[int, float]] = LRUCache(_MAX_WORKLOADS)

    def backoff(self, workload: Workload, now: datetime) -> float:
        """Return the seconds until a missing baseline may be written again, or 0."""
        with self._lock:
            count, last = self._writes.get(workload.uid, (0, 0))
        if count < MAX_WRITES or BASELINE in workload.annotations:
            return 0
        return max(0, last + _BACKOFF_SECONDS - now.timestamp())

    def note_write(self, workload: Workload, now: datetime) -> None:
        """Count a patch to the workload. One that finds a baseline there ends the row."""
        with self._lock:
            count, last = self._writes.pop(workload.uid, (0, 0))
            if BASELINE not in workload.annotations:
                is_soon = now.timestamp() - last < _SOON_SECONDS
                self._writes[workload.uid] = count + 1 if is_soon else 1, now.timestamp()


def problem(workload: Workload) -> Problem:
    return Problem(
        Reason.WRITE_REVERTED,
        f"Another writer keeps removing the annotation {BASELINE} from this {workload.kind}, so "
        "a change may restart nothing. Have that writer ignore the annotation.",
    )


class WaitingRestarts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: LRUCache[str, tuple[str | None, Debounce]] = LRUCache(_MAX_WORKLOADS)

    def get(self, workload: Workload, now: datetime) -> Debounce | None:
        """Return what was seen since the workload got its present baseline."""
        with self._lock:
            baseline, waiting = self._waiting.get(workload.uid, (None, None))
        is_same = baseline == workload.annotations.get(BASELINE)
        return waiting if waiting and is_same and now - waiting.since < _FORGET_AFTER else None

    def put(self, workload: Workload, waiting: Debounce | None) -> None:
        with self._lock:
            if waiting:
                self._waiting[workload.uid] = workload.annotations.get(BASELINE), waiting
            else:
                self._waiting.pop(workload.uid, None)
