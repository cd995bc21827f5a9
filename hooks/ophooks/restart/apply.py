"""Carry out a workload's restart plan."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from ophooks import metrics
from ophooks.base import metadata_keys
from ophooks.base.problems import AskAgain
from ophooks.kube import usage
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import ConfigMap, Resource, Secret, section
from ophooks.kube.usage import CONFIG_MAP, SECRET
from ophooks.kube.workloads import Workload
from ophooks.restart import following, plan_restart, pods, reloader, removed_baselines, times
from ophooks.restart.changes import Source
from ophooks.restart.following import Followed, Rule
from ophooks.restart.removed_baselines import RemovedBaselines
from ophooks.restart.switches import Defaults
from ophooks.restart.waiting_restarts import WaitingRestarts
from ophooks.secrets import writers
from ophooks.sync.context import Context
from ophooks.sync.protocol import DATA_DROPPED, DecoratorRequest

_AFTER_REFUSAL_SECONDS = 5.0
# For what Metacontroller does not watch. It is less than changes take to settle, so adds no time.
_POLL_SECONDS = 5.0
_POLL_IF_ABSENT_SECONDS = 30.0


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
                context.events.warn(workload, [removed_baselines.problem(workload)])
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
) -> plan_restart.Plan:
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


def _report_deferral(context: Context, workload: Workload, plan: plan_restart.Plan) -> float | None:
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
        return map(Resource, context.cluster.labelled(address, pods.selector(workload)))

    if not changed:
        return None
    if section(workload.raw, "spec").get("replicas") == 0:
        return plan_restart.Pods(None)
    try:
        has_sets = workload.kind in pods.WITH_REPLICA_SETS
        owners = pods.owners(workload, listed("apps/v1", "ReplicaSet") if has_sets else ())
        return plan_restart.Pods(pods.first_start(listed("v1", "Pod"), owners, changed))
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
    read = usage.secrets_read_by(workload.pod_spec)
    copies: dict[str, Source] = {}
    unsent = set()
    for one in followed:
        copy = related.get((one.kind, f"{workload.namespace}/{one.name}"))
        if one.rule is Rule.SWITCH:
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


def _defaults(context: Context, request: DecoratorRequest, copies: list[Resource]) -> Defaults:
    name = request.parent.namespace
    namespace = next((one for one in copies if one.name == name), None)
    if namespace is None:
        namespace = Resource(context.cluster.get(Address("v1", "Namespace", name=name)) or {})
    return Defaults(
        namespace.annotations,
        context.settings.auto_restart,
        times.annotated(namespace, metadata_keys.AUTO_RESTART),
        times.hooks_written(Resource({"metadata": request.controller_metadata})),
    )
