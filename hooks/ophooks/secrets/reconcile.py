"""The way of every Secret, whatever its parent: observe, resolve, plan, apply.

A hook parses its parent first, and builds its answer from the plans afterwards. Besides `apply`,
only `merged_together`, the watch's nudges, the record of a push and the mark of a deleted manifest
patch a Secret.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from ophooks.base import problems
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain, Outdated, Problem
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import MergePatch, Resource, Secret, combined, section
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import Mode, SecretRequest, Target, Updates
from ophooks.secrets import (
    nudges,
    observe,
    ownership,
    plan_merged,
    plan_owned,
    records,
    refusals,
    resolve,
    updates,
)
from ophooks.secrets.plans import Action, Observed, Plan
from ophooks.secrets.resolve import Generate, Resolved, Result, Results
from ophooks.secrets.reverts import Reverts
from ophooks.secrets.status import NOT_KEPT
from ophooks.sync.context import Context
from ophooks.sync.expiries import Expiries

log = logging.getLogger(__name__)

# Nothing tells us when another workload is fixed, unless its sync reaches this replica.
NO_PEER_SECONDS = 60.0
_SOONEST_REFRESH_SECONDS = 1.0
_MERGE_RETRIES = 2
_LOGGED = {Action.ADOPT: "Adopting a Secret", Action.TRANSFER: "Transferring a Secret"}


class Planner(Protocol):
    """The functions that `plan_owned` and `plan_merged` both have."""

    without_values: Callable[[SecretRequest, Observed], Plan | None]
    readable: Callable[[SecretRequest, Observed], tuple[Secret | None, Secret | None]]
    with_values: Callable[[SecretRequest, ResolvedData | Problem, Observed], Plan]


def planner_for(target: Target) -> Planner:
    """Return the rules for an owned Secret, or those for a merged one."""
    return plan_owned if target.mode is Mode.OWN else plan_merged


def requested(
    context: Context, request: SecretRequest, observed: Observed, generate: Generate | None = None
) -> Plan:
    """Sync a Secret that the parent asks for. After a bug, the Secret stays as it is."""
    if _is_probably_new(request, observed):  # One read is then enough, after the fetch.
        with contextlib.suppress(Outdated):
            return _sync(context, request, replace(observed, is_assumed_absent=True), generate)
    # Another manifest may have patched the Secret first, and a 429 would cost a second.
    for _ in range(_MERGE_RETRIES if request.target.record_id and not observed.live else 0):
        with contextlib.suppress(Outdated):
            return _sync(context, request, observed, generate)
    return _sync(context, request, observed, generate)


def merged_together(
    context: Context, secret: Secret, writers: Sequence[tuple[SecretRequest, Generate | None]]
) -> tuple[Secret, list[tuple[SecretRequest, Plan]]]:
    """Write the keys of several manifests in one patch. Return the Secret, and the plans written.

    Each is planned on the Secret as the ones before it would leave it. One that has a problem, or
    has to wait, is left to its own sync, and so are all after a refusal.
    """
    if writers:
        observe.check_unchanged(context, secret, secret.namespace, secret.name)
    draft, patch, planned = secret, MergePatch(metadata={}), []
    for request, generate in writers:
        draft = records.view(draft, request.target.record_id)
        observed = Observed(request.parent, context.keyring(), context.now(), live=draft)
        observed = replace(observed, reported=request.reported, lifecycle=request.target)
        with contextlib.suppress(AskAgain):
            plan = _plan(context, request, observed, generate)
            if plan.patch and plan.action is Action.UPDATE and not plan.problem:
                draft, patch = _patched(draft, plan.patch), combined(patch, plan.patch)
                planned.append((request, observed, plan))
    try:
        written = Secret(context.cluster.patch(secret, patch)) if planned else secret
    except ClusterError as error:
        if not refusals.is_refusal(error):
            raise
        return secret, []
    for request, observed, plan in planned:
        _send_events(context, observed, plan, records.view(written, request.target.record_id))
        context.singleton(Reverts, context.clock).count(request, observed, wrote=True)
    return written, [(request, plan) for request, _, plan in planned]


def other_children(
    context: Context,
    observed: Observed,
    plans: Iterable[Plan],
    *,
    is_replaced: bool,
    successor: Secret | None = None,
) -> list[Plan]:
    """Sync the children that these plans would leave out of the answer."""
    desired, others = {plan.desired.name for plan in plans if plan.desired}, []
    for name in (name for name in observed.children if name not in desired):
        child = observe.live(context, observed, name)
        plan = plan_owned.unrequested(child, is_replaced=is_replaced, successor=successor)
        plan = apply(context, child, plan)
        if plan.is_refused and not plan.desired:
            # An answer without the child would delete it, and one with it would claim a copy.
            if child.live and records.read(child.live) and child.parent.controls(child.live):
                plan = replace(plan_owned.retain(child, plan.problem), backoff=plan.backoff)
            else:
                check_not_refused(context, child.parent, plan)
        others.append(plan)
    return others


def apply(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan's patch and Events, and return the plan with the Secret as it then is.

    If the API server refuses the patch, the plan has that problem and leaves the Secret as it is.
    """
    plan = plan_owned.with_own_write(_after_offer(context, observed, plan), observed)
    try:
        return _send_kept(context, observed, plan)
    except ClusterError as error:
        problem = refusals.problem(error, observed.live or observed.parent, plan.desired)
    plan = refusals.with_problem(context, observed, plan, problem)
    return plan_owned.without_write(plan, observed)


def check_not_refused(context: Context, parent: Resource, plan: Plan) -> None:
    """Report a refused patch and raise, where no answer is safe without that patch."""
    if plan.problem and plan.is_refused:
        context.events.warn(parent, [plan.problem])
        context.unsynced.record(parent, [plan.problem], plan.backoff)
        raise AskAgain("the API server refuses a patch", math.ceil(plan.backoff))


def next_sync(
    context: Context,
    parent: Resource,
    plans: Sequence[Plan],
    at_most: float = math.inf,
    key: str = "",
) -> float:
    """Return the seconds until the parent's next sync, and report its problems and expiries.

    `key` tells apart two hooks that have the same parent.
    """
    retries, key = context.retries, key or parent.uid
    wait = retries.after(key, [problem for plan in plans for problem in plan.retry_for])
    for plan in plans:
        if plan.refresh_in:
            wait = min(wait, max(plan.refresh_in, _SOONEST_REFRESH_SECONDS))
    wait = min(max([wait, *(plan.backoff for plan in plans)]), retries.regular, at_most)
    context.unsynced.record(parent, [plan.problem for plan in plans], wait, key)
    expiries = [(plan.live, plan.expires) for plan in plans if plan.live and plan.expires]
    context.singleton(Expiries, context).report(parent, expiries, key)
    return wait


def drop_operator_finalizer(context: Context, parent: Resource) -> Resource:
    """Remove the official operator's finalizer, which would block a deletion for ever."""
    if OPERATOR_FINALIZER not in parent.finalizers:
        return parent
    others = [name for name in parent.finalizers if name != OPERATOR_FINALIZER]
    patched = refusals.patch_or_warn(context, parent, {"metadata": {"finalizers": others}})
    if patched is parent and parent.is_terminating:
        raise AskAgain("its finalizer stays", math.ceil(context.retries.poll(parent.uid)))
    return patched


def _cannot_write(context: Context, request: SecretRequest, observed: Observed) -> Problem | None:
    """Return why no values should be fetched or made, if it is clear that they would be lost."""
    if observed.previous and (too_new := records.newer_format(observed.previous)):
        return too_new
    if request.source.is_recoverable:
        return None
    return context.singleton(Reverts, context.clock).in_backoff(request, observed)


def _is_probably_new(request: SecretRequest, observed: Observed) -> bool:
    """Whether this is the first sync of a manifest whose values cost nothing if they go unused."""
    target, reported = request.target, observed.reported
    has_past = reported.conditions or observed.children or observed.previous
    is_plain = target.mode is Mode.OWN and target.updates is Updates.ALWAYS
    return reported.has_status and not has_past and is_plain and request.source.is_recoverable


def _sync(
    context: Context, request: SecretRequest, observed: Observed, generate: Generate | None
) -> Plan:
    target = request.target
    try:
        # A Secret that is its own parent is not read: only a patch writes to it, which fails if
        # the copy in the request is old.
        if observed.live is None and not observed.is_assumed_absent:
            observed = observe.live(context, observed, target.name, target.record_id)
        if plan_merged.waits_for_siblings(observed):
            raise AskAgain("the Secret's hook is writing the keys of several manifests")
        planned = _plan(context, request, observed, generate)
        plan = refusals.explained(context, observed, apply(context, observed, planned))
        reverts = context.singleton(Reverts, context.clock)
        problem = reverts.count(request, observed, wrote=planned.writes and not plan.is_refused)
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Planning met a bug", extra={"secret": request.address})
        if target.mode is Mode.MERGE:
            return Plan(problem=problems.internal(error))
        observed = observe.live(context, observed, target.name)
        return plan_owned.retain(observed, problems.internal(error))
    # Only a Secret that is in place says so, since Connect's copy still serves to write one.
    if plan.is_written and not plan.paused and plan.live and nudges.is_cut_off(plan.live):
        problem = problem or nudges.cut_off_problem()
    return replace(plan, problem=problem) if problem and not plan.problem else plan


def _plan(
    context: Context, request: SecretRequest, observed: Observed, generate: Generate | None
) -> Plan:
    """Get the values, and return the plan. It has no write while another controller undoes it."""
    target, planner = request.target, planner_for(request.target)
    resolved = Resolved(ResolvedData({}))
    plan = planner.without_values(request, observed)
    if plan is None:
        source = observe.in_use(request.parent, *planner.readable(request, observed))
        if problem := _cannot_write(context, request, observed):
            resolved = Resolved(problem)
        else:
            resolved = resolve.values(context, request, observed, source, generate)
        observed = replace(observed, now=context.now())
        plan = planner.with_values(request, resolved.values, observed)
    if plan.action is Action.CREATE:
        refusals.check_namespace(context, observed)

    # Metacontroller's apply has no precondition, so it must follow a read closely.
    is_slow = resolved.has_waited or not (request.source.is_recoverable or plan.is_written)
    if observed.is_assumed_absent or (target.mode is Mode.OWN and plan.desired and is_slow):
        observe.check_unchanged(context, observed.live, request.parent.namespace, target.name)

    # The offer comes first. A cached failure would keep it from being made again.
    plan = _after_offer(context, observed, plan)
    if resolved.cached:
        plan = replace(plan, notes=resolved.cached.notes)
    else:
        resolve.note_failure(context, request, observed, resolved, plan)
    if observed.live and plan.action is Action.SHARE and not plan.problem:
        context.singleton(Results, context.clock).put(observed.live.address, None)  # An able peer.
    reverts = context.singleton(Reverts, context.clock)
    plan = reverts.with_warning(request, observed, plan)
    plan = reverts.limit(request, resolved.values, observed, plan)
    live = plan.live if observed.lifecycle and plan.desired and not plan.is_written else None
    if live and records.is_changed(live, observed.keyring):
        # A hand edit must not be undone for an old spec, since the new one may suspend.
        raw = context.cluster.get(Address.from_resource(observed.parent))
        if raw and Resource(raw).generation > observed.parent.generation:
            raise Outdated("the manifest has changed in the meantime")
    return replace(plan, refresh_in=resolved.refresh_in) if resolved.refresh_in else plan


def _after_offer(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return the plan that gives an offered Secret to other workloads, or this one if none asks."""
    if not ((offer := plan.offer) and (live := observed.live)):
        return plan
    results, plan = context.singleton(Results, context.clock), replace(plan, offer=None)
    inputs, last = resolve.cluster_state(observed), results.get(live.address)
    # The search is costly. But only a plan that deletes nothing may rest on an earlier one.
    if last and last.inputs == inputs and plan.action is Action.RETAIN:
        return plan
    peers = observe.peers(context, observed, live)
    observe.check_unchanged(context, live, live.namespace, live.name)
    results.put(live.address, Result(inputs), NO_PEER_SECONDS)
    return plan_owned.transfer(observed, live, offer, peers) or plan


def _send_kept(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan, with the Namespace as an owner if the Secret is to be kept.

    The patch has the observed resourceVersion as its precondition. So a Namespace that is read
    after the Secret is still the Secret's when the patch succeeds, and its UID is not stale.
    """
    if not (plan.live and plan.needs_namespace):
        return _send(context, observed, plan)
    try:
        raw = context.cluster.get(Address("v1", "Namespace", name=plan.live.namespace))
        namespace = Resource(raw) if raw else None
        patch = ownership.with_namespace_owner(plan.live, plan.patch, namespace)
        return _send(context, observed, replace(plan, patch=patch))
    except ClusterError as error:
        if plan.action is Action.ADOPT or not refusals.is_refusal(error):
            raise
    # An admission plugin may forbid a change of owners. That must not hold up a rotation.
    return _send(context, observed, replace(plan, notes=(*plan.notes, NOT_KEPT)))


def _send(context: Context, observed: Observed, plan: Plan) -> Plan:
    parent, live, written = observed.parent, observed.live, None
    if (patch := plan.patch) and live:
        if plan.action is Action.ADOPT:
            _check_still_there(context, parent)
            # While its cache has a copy with no label, Metacontroller removes the owner before
            # each sync.
            plan = replace(plan, backoff=context.retries.backoff(parent.uid, "adopting", live.uid))
        if plan.action in _LOGGED:
            log.info(_LOGGED[plan.action], extra={"secret": live.address})
        written = replace(live, raw=context.cluster.patch(live, patch))
    _send_events(context, observed, plan, written)
    if written and plan.live:
        is_outdated = plan.is_outdated and bool(plan.problem or plan.paused)
        plan = replace(plan, live=written, record=records.read(written), is_outdated=is_outdated)
    if live and live.uid != parent.uid and plan.action in (Action.TRANSFER, Action.RELEASE):
        # The request lists the Secret as a child, so any answer would delete it. A patch is
        # progress, after which the next sync need not back off.
        kind = AskAgain if plan.patch else Outdated
        raise kind(f"the Secret {live.name} is no longer this parent's")
    return plan


def _send_events(context: Context, observed: Observed, plan: Plan, written: Secret | None) -> None:
    parent, events = observed.parent, plan.events
    occasion = str(written.version) if written else f"generation {parent.generation}"
    if written and plan.live:
        # The status of this very answer will have the change, so no later sync reports it.
        events += updates.change_events(written, observed)
    for event in dict.fromkeys(events):
        context.events.send(parent, *event._replace(occasion=event.occasion or occasion))


def _patched(secret: Secret, patch: MergePatch) -> Secret:
    """Return a Secret as a patch of its data, labels and annotations would leave it."""
    raw: Json = {**combined(secret.raw, patch)}
    maps = {name: present(raw["metadata"][name]) for name in ("labels", "annotations")}
    raw |= {"metadata": raw["metadata"] | maps, "data": present(section(raw, "data"))}
    return replace(secret, raw=raw)


def _check_still_there(context: Context, parent: Resource) -> None:
    """Raise if the parent is gone, since a Secret given to it would be collected as garbage."""
    raw = context.cluster.get(Address.from_resource(parent))
    if raw is None or Resource(raw).uid != parent.uid or Resource(raw).is_terminating:
        raise Outdated("the parent has been deleted")
