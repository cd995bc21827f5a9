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

from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain, Outdated, Problem, Reason, internal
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
    seals,
)
from ophooks.secrets.plans import Action, Observed, Plan
from ophooks.secrets.resolve import Generate, Resolver
from ophooks.secrets.reverts import Reverts
from ophooks.secrets.status import NOT_KEPT
from ophooks.secrets.updates import change_events
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

# Nothing tells us when another workload is fixed, unless its sync reaches this replica.
NO_PEER_SECONDS = 60.0
_SOONEST_REFRESH = 1.0  # Seconds.
_MERGE_RETRIES = 2
_LOGGED = {Action.ADOPT: "Adopting a Secret", Action.TRANSFER: "Transferring a Secret"}


class Planner(Protocol):
    """`plan_owned` or `plan_merged`. With a plan `without_values`, none are fetched or made."""

    without_values: Callable[[SecretRequest, Observed], Plan | None]
    # The live Secret and the previous one, with the values that the parent may keep.
    readable: Callable[[SecretRequest, Observed], tuple[Secret | None, Secret | None]]
    with_values: Callable[[SecretRequest, ResolvedData | Problem, Observed], Plan]


def planner_for(target: Target) -> Planner:
    return plan_owned if target.mode is Mode.OWN else plan_merged


def requested(
    context: Context, request: SecretRequest, observed: Observed, generate: Generate | None = None
) -> Plan:
    """Sync a Secret that the parent asks for. After a bug, the Secret stays as it is."""
    target, reported = request.target, observed.reported
    has_past = reported.conditions or observed.children or observed.previous
    is_plain = target.mode is Mode.OWN and target.updates is Updates.ALWAYS
    # In a first sync whose values cost nothing if they go unused, one read after the fetch will do.
    if reported.has_status and not has_past and is_plain and request.source.is_recoverable:
        with contextlib.suppress(Outdated):
            return _sync(context, request, observed._replace(is_assumed_absent=True), generate)
    # Another manifest may have patched the Secret first, and a 429 would cost a second.
    for _ in range(_MERGE_RETRIES if target.record_id and not observed.live else 0):
        with contextlib.suppress(Outdated):
            return _sync(context, request, observed, generate)
    return _sync(context, request, observed, generate)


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
        wrote = planned.writes and not plan.is_refused
        problem = Reverts(context, request, observed).count(wrote=wrote)
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Planning met a bug", extra={"secret": request.address})
        if target.mode is Mode.MERGE:
            return Plan(problem=internal(error))
        return plan_owned.retain(observe.live(context, observed, target.name), internal(error))
    # Only a Secret that is in place says so, since Connect's copy still serves to write one.
    if plan.is_written and not plan.paused and plan.live and nudges.is_cut_off(plan.live):
        problem = problem or nudges.cut_off_problem()
    return plan._replace(problem=problem) if problem and not plan.problem else plan


def _plan(
    context: Context, request: SecretRequest, observed: Observed, generate: Generate | None
) -> Plan:
    """Get the values, and return the plan. It has no write while another controller undoes it."""
    parent, target, planner = request.parent, request.target, planner_for(request.target)
    resolver, reverts = Resolver(context, request, observed), Reverts(context, request, observed)
    values: ResolvedData | Problem = ResolvedData({})
    if not (plan := planner.without_values(request, observed)):
        source = observe.in_use(parent, *planner.readable(request, observed))
        # No values are fetched or made if it is clear that they would be lost.
        too_new = records.newer_format(observed.previous) if observed.previous else None
        values = too_new or reverts.in_backoff() or resolver.values(source, generate)
        observed = observed._replace(now=context.now())
        plan = planner.with_values(request, values, observed)
    if plan.action is Action.CREATE:
        refusals.check_namespace(context, observed)

    # Metacontroller's apply has no precondition, so it must follow a read closely.
    is_slow = resolver.has_waited or not (request.source.is_recoverable or plan.is_written)
    if observed.is_assumed_absent or (target.mode is Mode.OWN and plan.desired and is_slow):
        observe.check_unchanged(context, observed.live, parent.namespace, target.name)

    # The offer comes first. A cached failure would keep it from being made again.
    plan = resolver.finish(_after_offer(context, observed, plan))
    if observed.live and plan.action is Action.SHARE and not plan.problem:
        context.cache("no peers").put(observed.live.address, None)  # This one is an able peer.
    plan = reverts.limit(values, reverts.with_warning(plan))
    live = plan.live if observed.lifecycle and plan.desired and not plan.is_written else None
    if live and seals.is_changed(live, observed.keyring):
        # A hand edit must not be undone for an old spec, since the new one may suspend.
        latest = context.read(Address.from_resource(parent))
        if latest and latest.generation > parent.generation:
            raise Outdated("the manifest has changed in the meantime")
    return plan


def _after_offer(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Return the plan that gives an offered Secret to other workloads, or this one if none asks."""
    if not ((offer := plan.offer) and (live := observed.live)):
        return plan
    searched: ExpiringCache[bytes] = context.cache("no peers")
    plan = plan._replace(offer=None)
    # The search is costly. But only a plan that deletes nothing may rest on an earlier one.
    if searched.get(live.address) == observed.digest() and plan.action is Action.RETAIN:
        return plan
    peers = observe.peers(context, observed, live)
    observe.check_unchanged(context, live, live.namespace, live.name)
    searched.put(live.address, observed.digest(), NO_PEER_SECONDS)
    return plan_owned.transfer(observed, live, offer, peers) or plan


def apply(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan's patch and Events. Return it with the Secret as it then is, or the refusal."""
    plan = plan_owned.with_own_write(_after_offer(context, observed, plan), observed)
    try:
        return _send_kept(context, observed, plan)
    except ClusterError as error:
        problem = refusals.problem(error, observed.live or observed.parent, plan.desired)
    plan = refusals.with_problem(context, observed, plan, problem)
    return plan_owned.without_write(plan, observed)


def _send_kept(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan, with the Namespace as an owner if the Secret is to be kept."""
    if not (plan.live and plan.needs_namespace):
        return _send(context, observed, plan)
    try:
        # It is read after the Secret. So if the patch's precondition holds, its UID is not stale.
        namespace = context.read(Address("v1", "Namespace", name=plan.live.namespace))
        patch = ownership.with_namespace_owner(plan.live, plan.patch, namespace)
        return _send(context, observed, plan._replace(patch=patch))
    except ClusterError as error:
        if plan.action is Action.ADOPT or not refusals.is_refusal(error):
            raise
    # An admission plugin may forbid a change of owners. That must not hold up a rotation.
    return _send(context, observed, plan._replace(notes=(*plan.notes, NOT_KEPT)))


def _send(context: Context, observed: Observed, plan: Plan) -> Plan:
    parent, live, written = observed.parent, observed.live, None
    if (patch := plan.patch) and live:
        if plan.action is Action.ADOPT:
            latest = context.read(Address.from_resource(parent))
            if latest is None or latest.uid != parent.uid or latest.is_terminating:
                raise Outdated("the parent has been deleted")  # Its Secret would be garbage.
            # While its cache has a copy with no label, Metacontroller removes the owner before
            # each sync.
            plan = plan._replace(backoff=context.retries.backoff(parent.uid, "adopting", live.uid))
        if plan.action in _LOGGED:
            log.info(_LOGGED[plan.action], extra={"secret": live.address})
        written = replace(live, raw=context.cluster.patch(live, patch))
    _send_events(context, observed, plan, written)
    if written and plan.live:
        is_outdated = plan.is_outdated and bool(plan.problem or plan.paused)
        plan = plan._replace(live=written, record=records.read(written), is_outdated=is_outdated)
    if live and live.uid != parent.uid and plan.action in (Action.TRANSFER, Action.RELEASE):
        # The request lists the Secret as a child, so any answer would delete it. A patch is
        # progress, after which the next sync need not back off.
        kind = AskAgain if plan.patch else Outdated
        raise kind(f"the Secret {live.name} is no longer this parent's")
    return plan


def _send_events(context: Context, observed: Observed, plan: Plan, written: Secret | None) -> None:
    occasion = str(written.version) if written else f"generation {observed.parent.generation}"
    # The status of this very answer will have the change, so no later sync reports it.
    changes = change_events(written, observed) if written and plan.live else ()
    for event in dict.fromkeys(plan.events + changes):
        context.events.send(observed.parent, event._replace(occasion=event.occasion or occasion))


def merged_together(
    context: Context, secret: Secret, writers: Sequence[tuple[SecretRequest, Generate | None]]
) -> tuple[Secret, list[tuple[SecretRequest, Observed, Plan]]]:
    """Write the keys of several manifests in one patch. Return the Secret, and what was written.

    Each is planned on the Secret as the ones before it would leave it. One that has a problem, or
    has to wait, is left to its own sync, and so are all after a refusal.
    """
    if writers:
        observe.check_unchanged(context, secret, secret.namespace, secret.name)
    draft, patch, planned = secret, MergePatch(metadata={}), []
    for request, generate in writers:
        draft = records.view(draft, request.target.record_id)
        observed = Observed(request.parent, context.keyring(), context.now(), live=draft)
        observed = observed._replace(reported=request.reported, lifecycle=request.target)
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
        Reverts(context, request, observed).count(wrote=True)
    return written, planned


def _patched(secret: Secret, patch: MergePatch) -> Secret:
    """Return a Secret as a patch of its data, labels and annotations would leave it."""
    raw: Json = {**combined(secret.raw, patch)}
    maps = {name: present(raw["metadata"][name]) for name in ("labels", "annotations")}
    raw |= {"metadata": raw["metadata"] | maps, "data": present(section(raw, "data"))}
    return replace(secret, raw=raw)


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
            if not (child.live and records.read(child.live) and child.parent.controls(child.live)):
                check_not_refused(context, child.parent, plan)
            plan = plan_owned.retain(child, plan.problem)._replace(backoff=plan.backoff)
        others.append(plan)
    return others


def check_not_refused(context: Context, parent: Resource, plan: Plan) -> None:
    """Report a refused patch and raise, where no answer is safe without that patch."""
    if plan.problem and plan.is_refused:
        context.events.warn(parent, [plan.problem])
        context.unsynced.record(parent, [plan.problem], plan.backoff)
        raise AskAgain("the API server refuses a patch", math.ceil(plan.backoff))


def drop_operator_finalizer(context: Context, parent: Resource) -> Resource:
    """Remove the official operator's finalizer, which would block a deletion for ever."""
    if OPERATOR_FINALIZER not in parent.finalizers:
        return parent
    others = [name for name in parent.finalizers if name != OPERATOR_FINALIZER]
    patched = refusals.patch_or_warn(context, parent, {"metadata": {"finalizers": others}})
    if patched is parent and parent.is_terminating:
        raise AskAgain("its finalizer stays", math.ceil(context.retries.poll(parent.uid)))
    return patched


def next_sync(
    context: Context, parent: Resource, plans: list[Plan], at_most: float = math.inf, key: str = ""
) -> float:
    """Return the seconds until the parent's next sync, and report its problems and expiries."""
    key = key or parent.uid  # Two hooks may have the same parent.
    refreshes = [max(plan.refresh_in, _SOONEST_REFRESH) for plan in plans if plan.refresh_in]
    wait = context.retries.after(key, parent.namespace, filter(None, map(_reason_to_retry, plans)))
    wait = max([min([wait, *refreshes]), *(plan.backoff for plan in plans)])
    wait = min(wait, context.retries.regular, at_most)
    context.unsynced.record(parent, [plan.problem for plan in plans], wait, key)
    ends = [(plan.live, plan.record.expires) for plan in plans if plan.live and plan.record]
    context.expiries.report(parent, [(secret, end) for secret, end in ends if end], key)
    return wait


def _reason_to_retry(plan: Plan) -> Problem | None:
    if plan.problem or plan.paused or not plan.live:
        return plan.problem
    # Another replica may have a newer policy than this one, or newer lists.
    if nudges.is_denied(plan.live) or nudges.is_unreadable(plan.live):
        return Problem(Reason.ITEM_NOT_FOUND, "The watch may not or cannot read an item.")
    return None
