"""The way of every Secret, whatever its parent: observe, resolve, plan, apply.

A hook parses its parent first, and builds its answer from the plans afterwards. Besides `apply`,
only the watch's nudges, the record of a push and the mark of a deleted manifest patch a Secret.
"""

import logging
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Protocol

from ophooks.base import problems
from ophooks.base.formats import Verdict
from ophooks.base.metadata_keys import OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain, Outdated, Problem
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import Mode, SecretRequest, Target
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
    target, is_owned = request.target, request.target.mode is Mode.OWN
    planner = planner_for(target)
    try:
        # A Secret that is its own parent is not read: only a patch writes to it, which fails if
        # the copy in the request is old.
        if observed.live is None:
            observed = observe.live(context, observed, target.name, target.record_id)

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
        if (
            is_owned
            and plan.desired
            and (resolved.has_waited or _may_have_been_slow(request, plan))
        ):
            observe.check_unchanged(context, observed, target.name)
        return _apply_requested(context, request, observed, resolved, plan)
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Planning met a bug", extra={"secret": request.address})
        if not is_owned:
            return Plan(problem=problems.internal(error))
        observed = observe.live(context, observed, target.name)
        return plan_owned.retain(observed, problems.internal(error))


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
        others.append(apply(context, child, plan))
    return others


def apply(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan's patch and Events, and return the plan with the Secret as it then is.

    The patch has the observed resourceVersion as its precondition. So a Namespace that is read
    after the Secret is still the Secret's when the patch succeeds, and its UID is not stale.
    """
    plan = plan_owned.with_own_write(_after_offer(context, observed, plan), observed)
    if not (plan.live and plan.needs_namespace):
        return _send(context, observed, plan)
    try:
        raw = context.cluster.get(Address("v1", "Namespace", name=plan.live.namespace))
        namespace = Resource(raw) if raw else None
        patch = ownership.with_namespace_owner(plan.live, plan.patch, namespace)
        return _send(context, observed, replace(plan, patch=patch))
    except Forbidden:
        if plan.action is Action.ADOPT:
            raise
    # An admission plugin may forbid a change of owners. That must not hold up a rotation.
    return _send(context, observed, replace(plan, notes=(*plan.notes, NOT_KEPT)))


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
    return Resource(context.cluster.patch(parent, {"metadata": {"finalizers": others}}))


def _cannot_write(context: Context, request: SecretRequest, observed: Observed) -> Problem | None:
    """Return why no values should be fetched or made, if it is clear that they would be lost."""
    if observed.previous and (too_new := records.newer_format(observed.previous)):
        return too_new
    if request.source.is_recoverable:
        return None
    return context.singleton(Reverts).in_backoff(request, observed)


def _may_have_been_slow(request: SecretRequest, plan: Plan) -> bool:
    """Whether the values may have taken a bcrypt hash or a new key."""
    recipe, is_generated = request.source.recipe, not request.source.is_recoverable
    return bool(recipe and recipe.hashes) or (is_generated and not plan.is_written)


def _apply_requested(
    context: Context, request: SecretRequest, observed: Observed, resolved: Resolved, plan: Plan
) -> Plan:
    """Apply a plan, unless another controller keeps undoing its write, or the spec has changed."""
    # The offer comes first. A cached failure would keep it from being made again.
    plan = _after_offer(context, observed, plan)
    if resolved.cached:
        plan = replace(plan, notes=resolved.cached.notes)
    else:
        resolve.note_failure(context, request, observed, resolved, plan)
    if observed.live and plan.action is Action.SHARE and not plan.problem:
        context.singleton(Results).put(observed.live.address, None)  # It has an able peer now.
    reverts = context.singleton(Reverts)
    plan = reverts.with_warning(request, observed, plan)
    plan = reverts.limit(request, resolved.values, observed, plan)
    live = plan.live if observed.lifecycle and plan.desired and not plan.is_written else None
    if live and records.check_seal(live, observed.keyring) is Verdict.CHANGED:
        # A hand edit must not be undone for an old spec, since the new one may suspend.
        raw = context.cluster.get(Address.from_resource(observed.parent))
        if raw and Resource(raw).generation > observed.parent.generation:
            raise Outdated("the manifest has changed in the meantime")
    try:
        plan = apply(context, observed, plan)
    except ClusterError as error:
        if not (error.refusal and plan.desired) or plan.action is Action.ADOPT:
            raise
        refused = refusals.refused(context, observed, plan, error.refusal)
        plan = plan_owned.without_write(refused, observed)
    # Only a Secret that is in place says so, since Connect's copy still serves to write one.
    is_fine = plan.is_written and not (plan.problem or plan.paused)
    if is_fine and plan.live and nudges.is_cut_off(plan.live):
        plan = replace(plan, problem=nudges.cut_off_problem())
    return replace(plan, refresh_in=resolved.refresh_in) if resolved.refresh_in else plan


def _after_offer(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return the plan that gives an offered Secret to other workloads, or this one if none asks."""
    if not ((offer := plan.offer) and (live := observed.live)):
        return plan
    results, now, plan = context.singleton(Results), context.clock(), replace(plan, offer=None)
    inputs, last = resolve.cluster_state(observed), results.get(live.address, now)
    # The search is costly. But only a plan that deletes nothing may rest on an earlier one.
    if last and last.inputs == inputs and plan.action is Action.RETAIN:
        return plan
    peers = observe.peers(context, observed, live)
    observe.check_unchanged(context, observed, live.name)
    results.put(live.address, Result(inputs, until=now + NO_PEER_SECONDS))
    return plan_owned.transfer(observed, live, offer, peers) or plan


def _send(context: Context, observed: Observed, plan: Plan) -> Plan:
    parent, live = observed.parent, observed.live
    occasion = f"generation {parent.generation}"
    if (patch := plan.patch) and live:
        if plan.action is Action.ADOPT:
            _check_still_there(context, parent)
            # While its cache has a copy with no label, Metacontroller removes the owner before
            # each sync.
            plan = replace(plan, backoff=context.retries.backoff(parent.uid, "adopting", live.uid))
        if plan.action in _LOGGED:
            log.info(_LOGGED[plan.action], extra={"secret": live.address})
        written = replace(live, raw=context.cluster.patch(live, patch))
        occasion = written.metadata["resourceVersion"]
        if plan.live:
            # The status of this very answer will have the change, so no later sync reports it.
            events = (*plan.events, *updates.change_events(written, observed))
            plan = replace(
                plan,
                live=written,
                record=records.read(written),
                is_outdated=plan.is_outdated and bool(plan.problem or plan.paused),
                events=tuple(dict.fromkeys(events)),
            )
    for event in plan.events:
        context.events.send(parent, *event._replace(occasion=event.occasion or occasion))
    if live and live.uid != parent.uid and plan.action in (Action.TRANSFER, Action.RELEASE):
        # The request lists the Secret as a child, so any answer would delete it. A patch is
        # progress, after which the next sync need not back off.
        kind = AskAgain if plan.patch else Outdated
        raise kind(f"the Secret {live.name} is no longer this parent's")
    return plan


def _check_still_there(context: Context, parent: Resource) -> None:
    """Raise if the parent is gone, since a Secret given to it would be collected as garbage."""
    raw = context.cluster.get(Address.from_resource(parent))
    if raw is None or Resource(raw).uid != parent.uid or Resource(raw).is_terminating:
        raise Outdated("the parent has been deleted")
