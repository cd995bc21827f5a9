"""The sync hook for our custom resources: OnePasswordItems and the three generators."""

import logging
from dataclasses import replace
from typing import Any

from ophooks.base import problems
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.objects import Secret
from ophooks.onepassword import lookup
from ophooks.resources import manifests, reported_status
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import SecretRequest, Updates
from ophooks.secrets import apply, observe, patches, previous, reconcile, status
from ophooks.secrets.hooks import merged
from ophooks.secrets.plans import Handover, Observed, Plan, Unrequested
from ophooks.secrets.resolve import Produce
from ophooks.sync.context import Context
from ophooks.sync.protocol import CompositeRequest

log = logging.getLogger(__name__)

_SOONEST_RENEWAL_SECONDS = 0.2


def sync(kind: Kind, produce: Produce, context: Context, body: Any) -> Json:
    call = CompositeRequest.parse(body, kind.api_version, kind.name)
    parent = call.parent
    if not context.settings.serves(parent.namespace):
        # Any answer would write a status, and the official operator may be serving this namespace.
        raise AskAgain("not in WATCH_NAMESPACE", context.settings.polling_interval)
    apply.drop_operator_finalizer(context, parent)
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)

    reported, target = reported_status.read(parent), manifests.lifecycle(parent)
    merged.label_manifest(context, parent, target)
    if kind.has_mittwald_status:
        reported = observe.with_released_secret(context, parent, reported)
    children = {child.name: child for child in call.children}
    observed = Observed(
        parent, patches.composite_mark(parent), children, reported, lifecycle=target
    )
    parsed = _parse(kind, context, observed)
    request = None if isinstance(parsed, Problem) else parsed
    previous = readopt_previous(context, observed, request)
    if isinstance(parsed, Problem):
        plan = Plan(problem=parsed, live=previous)
    else:
        plan = reconcile.requested(context, parsed, replace(observed, previous=previous), produce)
    if target.writer and plan.problem and plan.problem.reason is Reason.CONFLICT:
        merged.free_abandoned_keys(context, parent.namespace, target.name)
    owned = [] if target.writer else [plan]
    others = reconcile.other_children(context, replaced_by(plan, observed), observed, owned)
    if previous and previous.writer:
        intent = Unrequested(_is_in_place(plan))
        reconcile.reconcile(context, intent, replace(observed, live=previous))

    _report_change(context, observed, request, plan)
    context.events.warn(parent, [one for one in plan.notes if one.topic == lookup.DUPLICATE_TITLE])
    wait = _next_sync(context, parent.uid, request, plan)
    context.unsynced.record(parent, [plan.problem], wait)
    if any(one.desired and one.desired.name not in children for one in owned):
        wait = min(wait, context.retries.until_seen(parent.uid))
    return {
        "status": status.build(parent, request, plan, context.now(), previous),
        "children": apply.children([*owned, *others]),
        "resyncAfterSeconds": wait,
    }


def readopt_previous(
    context: Context, observed: Observed, request: SecretRequest | None
) -> Secret | None:
    """Give the Secrets of earlier names a lost owner or label back. Return the newest."""
    found = [
        reconcile.reconcile(context, Handover.RENAMED, replace(observed, live=one)).live or one
        for one in observe.previous_secrets(context, observed, request)
    ]
    return max(found, key=lambda one: previous.recency(observed.parent, one), default=None)


def replaced_by(plan: Plan, observed: Observed) -> Unrequested:
    """Return the intent for children of earlier names. They go once the new one has been seen."""
    is_seen = plan.desired is not None and plan.desired.name in observed.children
    is_merged = bool(plan.live and plan.live.writer)
    return Unrequested((is_seen or is_merged) and _is_in_place(plan), successor=plan.live)


def _is_in_place(plan: Plan) -> bool:
    is_sound = plan.problem is None or plan.problem.reason is Reason.IGNORED
    return is_sound and plan.is_written and plan.paused is not Updates.SUSPENDED


def _parse(kind: Kind, context: Context, observed: Observed) -> SecretRequest | Problem:
    try:
        request = kind.parse(observed.parent, context.settings.copying)
    except Problem as problem:
        return problem
    except Exception as error:
        log.exception("Reading a manifest met a bug", extra={"parent": observed.parent.address})
        return problems.internal(error)
    return replace(request, reported=observed.reported)


def _next_sync(context: Context, uid: str, request: SecretRequest | None, plan: Plan) -> float:
    wait = context.retries.after(uid, plan.retry_for)
    if request and (request.target.writer or (plan.paused is Updates.ONCE and not plan.live)):
        wait = min(wait, context.retries.poll(uid))
    period = request.source.renews_every if request else None
    state = plan.record.generated if plan.record else None
    if period and state and not (plan.problem or plan.paused):
        due_in = (state.at + period - context.now()).total_seconds()
        return min(wait, max(due_in, _SOONEST_RENEWAL_SECONDS))
    return wait


def _report_change(
    context: Context, observed: Observed, request: SecretRequest | None, plan: Plan
) -> None:
    """Send an Event for a new failure, or log that the Secret is synced again."""
    synced, parent = status.synced(request, plan), observed.parent
    earlier = observed.reported.conditions.get("Synced")
    if synced.status == "Unknown" or synced == earlier:
        return
    if plan.problem:
        context.events.warn(parent, [plan.problem], occasion=(earlier and earlier.since) or "")
    else:
        where = {"kind": parent.kind, "parent": parent.address, "reason": synced.reason}
        log.info(synced.message, extra=where)
