"""The sync hook for our custom resources: OnePasswordItems and the three generators."""

import logging
import math
from dataclasses import replace
from typing import Any

from msgspec import structs

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID, MERGES_INTO
from ophooks.base.problems import AskAgain, Note, Problem, Reason
from ophooks.onepassword.lookup import DUPLICATE_TITLE
from ophooks.resources import manifests, requests
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import Mode, SecretRequest, Updates
from ophooks.secrets import backups, observe, plan_merged, plan_owned, reconcile, records, status
from ophooks.secrets.hooks.plain_secrets import mark_abandoned
from ophooks.secrets.plans import ChildMark, Observed, Plan
from ophooks.secrets.refusals import patch_or_warn
from ophooks.secrets.resolve import Generate, or_problem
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
    label = None if is_owner else plan_merged.label_of(target.name)
    if parent.labels.get(MERGES_INTO) != label:  # Without it, the manifest is only polled.
        patch_or_warn(context, parent, {"metadata": {"labels": {MERGES_INTO: label}}})
    if generate:
        reported = observe.with_released_secret(context, parent, reported)
    mark = ChildMark(labels={CONTROLLER_UID: parent.uid})
    observed = Observed(parent, context.keyring(), context.now(), mark, children, reported, target)
    parsed = or_problem(
        lambda: replace(kind.parse(parent, context.settings.copying), reported=reported),
        parent.address,
    )
    request = None if isinstance(parsed, Problem) else parsed

    readopted, earlier = [], []
    for secret in observe.previous_secrets(context, observed, request):
        plan = plan_owned.renamed(observed, secret)
        readopted.append(reconcile.apply(context, replace(observed, live=secret), plan))
        earlier.append(readopted[-1].live or secret)
    previous = observe.newest(parent, earlier)
    if isinstance(parsed, Problem):
        plan = Plan(problem=parsed, live=previous)
    else:
        plan = reconcile.requested(context, parsed, replace(observed, previous=previous), generate)
    if not is_owner and plan.problem and plan.problem.reason is Reason.CONFLICT:
        shared = context.live_secret(parent.namespace, target.name)
        if shared and mark_abandoned(context, shared):
            raise AskAgain("the keys of a deleted manifest are free now")
    owned = [plan] if is_owner else []
    if generate and not is_owner:
        owned = [backups.sync(context, observed, request, plan)]
        notes = [Note("NotKept", str(each.reason), each.message) for each in owned[0].warnings[:1]]
        plan = replace(plan, notes=(*plan.notes, *notes))

    # The Secrets of earlier names go once the new one is in place, and Metacontroller has seen it.
    is_sound = plan.problem is None or plan.problem.reason is Reason.IGNORED
    is_in_place = is_sound and plan.is_written and plan.paused is not Updates.SUSPENDED
    is_seen = not is_owner or target.name in children
    children_left = reconcile.other_children(
        context, observed, owned, is_replaced=is_in_place and is_seen, successor=plan.live
    )
    others = [*readopted, *children_left]
    if previous and records.id_of(previous):
        leave = plan_merged.unrequested(observed, previous, is_replaced=is_in_place)
        others.append(reconcile.apply(context, replace(observed, live=previous), leave))
    if refused := next((each for each in others if each.is_refused), None):
        plan = replace(plan, problem=plan.problem or refused.problem, backoff=refused.backoff)

    _report_change(context, observed, request, plan)
    at_most = _wait_limit(context, request, plan) if request else math.inf
    wait = reconcile.next_sync(context, parent, [plan, *readopted], at_most)
    if plan.desired and not is_seen:
        wait = min(wait, context.retries.until_seen(parent.uid))
    return {
        "status": status.build(parent, request, plan, context.now(), previous, bool(generate)),
        "children": plan_owned.children([*owned, *children_left], observed),
        "resyncAfterSeconds": wait,
    }


def _wait_limit(context: Context, request: SecretRequest, plan: Plan) -> float:
    """Return the seconds until a renewal, or until a Secret that is no child is polled."""
    is_polled = request.target.mode is Mode.MERGE or (plan.paused is Updates.ONCE and not plan.live)
    limit = context.retries.poll(request.parent.uid) if is_polled else math.inf
    period, state = request.source.renews_every, plan.record.generated if plan.record else None
    if not (period and state) or plan.problem or plan.paused:
        return limit
    now = context.now()
    due_in = (state.due_at(period, now) - now).total_seconds()
    return min(limit, max(due_in, _SOONEST_RENEWAL_SECONDS))


def _report_change(
    context: Context, observed: Observed, request: SecretRequest | None, plan: Plan
) -> None:
    """Send an Event for a new failure or a duplicate title, or log that the Secret is synced."""
    synced, parent = status.synced(request, plan), observed.parent
    earlier = observed.reported.conditions.get("Synced") or requests.Condition()
    is_new = synced.status != "Unknown" and synced != structs.replace(earlier, since=None)
    if is_new and plan.problem:
        context.events.warn(parent, [plan.problem], occasion=earlier.since or "")
    elif is_new:
        where = {"kind": parent.kind, "parent": parent.address, "reason": synced.reason}
        log.info(synced.message, extra=where)
    context.events.warn(parent, [note for note in plan.notes if note.topic == DUPLICATE_TITLE])
