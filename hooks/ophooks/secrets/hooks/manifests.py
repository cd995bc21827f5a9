"""The sync hook for our custom resources: OnePasswordItems and the three generators."""

import logging
import math
from dataclasses import replace
from typing import Any

from msgspec import structs

from ophooks.base import problems
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import MERGES_INTO
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.objects import Secret
from ophooks.onepassword import lookup
from ophooks.resources import manifests, requests
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import Mode, SecretRequest, Updates
from ophooks.secrets import (
    backups,
    observe,
    ownership,
    plan_merged,
    plan_owned,
    reconcile,
    status,
)
from ophooks.secrets.hooks import plain_secrets
from ophooks.secrets.plans import Observed, Plan
from ophooks.secrets.records import MergedSecret
from ophooks.secrets.resolve import Generate
from ophooks.sync import protocol
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

_SOONEST_RENEWAL_SECONDS = 0.2


def sync(kind: Kind, context: Context, body: Any, generate: Generate | None = None) -> Json:
    parent, children = protocol.manifest_and_children(body, kind)
    if not context.settings.serves(parent.namespace):
        # Any answer would write a status, and the official operator may be serving this namespace.
        raise AskAgain("not in WATCH_NAMESPACE", context.settings.polling_interval)
    reconcile.drop_operator_finalizer(context, parent)
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)

    reported, target = requests.reported_status(parent), manifests.lifecycle(parent)
    is_owner = target.mode is Mode.OWN
    if not is_owner or MERGES_INTO in parent.labels:
        plain_secrets.label_manifest(context, parent, target)
    if generate:
        reported = observe.with_released_secret(context, parent, reported)
    mark = ownership.composite_mark(parent)
    observed = Observed(parent, context.keyring(), context.now(), mark, children, reported, target)
    parsed = _parse(kind, context, observed)
    request = None if isinstance(parsed, Problem) else parsed

    previous, readopted = _readopt_previous(context, observed, request)
    if isinstance(parsed, Problem):
        plan = Plan(problem=parsed, live=previous)
    else:
        plan = reconcile.requested(context, parsed, replace(observed, previous=previous), generate)
    if not is_owner and plan.problem and plan.problem.reason is Reason.CONFLICT:
        plain_secrets.free_abandoned_keys(context, parent.namespace, target.name)
    owned, is_in_place = [], _is_in_place(plan)
    if is_owner:
        owned.append(plan)
    elif generate:
        owned.append(backups.sync(context, observed, request, plan))
        plan = backups.with_outcome(plan, owned[0])

    # The Secrets of earlier names go once Metacontroller has seen the new one.
    is_seen = not is_owner or target.name in children
    children_left = reconcile.other_children(
        context, observed, owned, is_replaced=is_in_place and is_seen, successor=plan.live
    )
    others = [*readopted, *children_left]
    if isinstance(previous, MergedSecret):
        leave = plan_merged.unrequested(observed, previous, is_replaced=is_in_place)
        others.append(reconcile.apply(context, replace(observed, live=previous), leave))
    if refused := next((each for each in others if each.is_refused), None):
        plan = replace(plan, problem=plan.problem or refused.problem, backoff=refused.backoff)

    _report_change(context, observed, request, plan)
    at_most = _renews_in(context, request, plan)
    is_left_to_others = plan.paused is Updates.ONCE and not plan.live
    if request and (is_left_to_others or not is_owner):  # No child tells of its Secret's deletion.
        at_most = min(at_most, context.retries.poll(parent.uid))
    wait = reconcile.next_sync(context, parent, [plan, *readopted], at_most)
    if plan.desired and not is_seen:
        wait = min(wait, context.retries.until_seen(parent.uid))
    return {
        "status": status.build(parent, request, plan, context.now(), previous, bool(generate)),
        "children": plan_owned.children([*owned, *children_left], observed),
        "resyncAfterSeconds": wait,
    }


def _parse(kind: Kind, context: Context, observed: Observed) -> SecretRequest | Problem:
    try:
        request = kind.parse(observed.parent, context.settings.copying)
    except Problem as problem:
        return problem
    except Exception as error:
        log.exception("Reading a manifest met a bug", extra={"parent": observed.parent.address})
        return problems.internal(error)
    return replace(request, reported=observed.reported)


def _readopt_previous(
    context: Context, observed: Observed, request: SecretRequest | None
) -> tuple[Secret | None, list[Plan]]:
    """Give the Secrets of earlier names a lost owner or label back. Return the newest too."""
    secrets, plans = [], []
    for secret in observe.previous_secrets(context, observed, request):
        plan = plan_owned.renamed(observed, secret)
        plans.append(reconcile.apply(context, replace(observed, live=secret), plan))
        secrets.append(plans[-1].live or secret)
    return observe.newest(observed.parent, secrets), plans


def _is_in_place(plan: Plan) -> bool:
    is_sound = plan.problem is None or plan.problem.reason is Reason.IGNORED
    return is_sound and plan.is_written and plan.paused is not Updates.SUSPENDED


def _renews_in(context: Context, request: SecretRequest | None, plan: Plan) -> float:
    period = request.source.renews_every if request else None
    state = plan.record.generated if plan.record else None
    if not (period and state) or plan.problem or plan.paused:
        return math.inf
    now = context.now()
    return max((state.due_at(period, now) - now).total_seconds(), _SOONEST_RENEWAL_SECONDS)


def _report_change(
    context: Context, observed: Observed, request: SecretRequest | None, plan: Plan
) -> None:
    """Send an Event for a new failure or a duplicate title, or log that the Secret is synced."""
    synced, parent = status.synced(request, plan), observed.parent
    earlier = observed.reported.conditions.get("Synced")
    is_new = synced.status != "Unknown" and synced != (
        earlier and structs.replace(earlier, since=None)
    )
    if is_new and plan.problem:
        context.events.warn(parent, [plan.problem], occasion=(earlier and earlier.since) or "")
    elif is_new:
        where = {"kind": parent.kind, "parent": parent.address, "reason": synced.reason}
        log.info(synced.message, extra=where)
    if duplicates := [note for note in plan.notes if note.topic == lookup.DUPLICATE_TITLE]:
        context.events.warn(parent, duplicates)
