"""The hook for workloads: the Secrets that their annotations ask for.

Every workload of the cluster comes here, because a selector cannot see a pod template. One that has
nothing to do with us is answered without any call.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import DECORATOR, OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain
from ophooks.kube.workloads import Workload
from ophooks.resources import workload_spec
from ophooks.secrets import observe, ownership, plan_owned, reconcile
from ophooks.secrets.plans import Action, ChildMark, Observed, Plan
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest

_SECONDS_AFTER = {
    Action.CREATE: 2.0,  # Two workloads that first ask at once may both write, and one is not told.
    Action.SHARE: 10.0,  # A sharer is not told when the Secret is deleted and made again.
}

# Restarts a workload if that is due, and returns the seconds until it should be looked at again.
# Its last argument has the names of the Secrets that the workload asks for.
Restart = Callable[[Context, Workload, DecoratorRequest, Collection[str]], float | None]


def sync(context: Context, body: Any, restart: Restart) -> Json:
    call = DecoratorRequest(body)
    workload = protocol.workload(call.parent.raw)
    mark = ChildMark(annotations={DECORATOR: call.controller.name})
    children = {child.name: child for child in call.attachments}
    observed = Observed(workload, context.keyring(), context.now(), mark, children)
    is_served = context.settings.serves(workload.namespace)
    if is_served and workload.is_terminating and "orphan" not in workload.finalizers:
        _transfer_secrets(context, workload, observed)
    if is_served:
        workload = Workload(reconcile.drop_operator_finalizer(context, workload).raw)
    if workload.is_terminating or not is_served:
        if children:
            raise AskAgain("its Secrets stay as they are", context.settings.polling_interval)
        return {"attachments": []}

    parsed, observed = workload_spec.parse(workload), replace(observed, parent=workload)
    context.events.warn(workload, parsed.problems)
    waits = [restart(context, workload, call, parsed.requests)]
    plans = [reconcile.requested(context, each, observed) for each in parsed.requests.values()]
    is_replaced = not parsed.problems  # All that it asks for exists, and goes on existing.
    for name, plan in zip(parsed.requests, plans, strict=True):
        context.events.warn(workload, plan.warnings, secret=name)
        is_shared = plan.action is Action.SHARE and not plan.problem
        is_replaced &= is_shared or bool(plan.live and plan.desired)
    others = reconcile.other_children(context, observed, plans, is_replaced=is_replaced)
    context.events.warn(workload, [plan.problem for plan in others if plan.problem])
    refused = [plan for plan in others if plan.is_refused]
    if outcomes := [*plans, *refused, *(Plan(problem=problem) for problem in parsed.problems)]:
        waits.append(reconcile.next_sync(context, workload, outcomes))
    for plan in outcomes:
        waits.append(_SECONDS_AFTER.get(plan.action))
        # No event comes if another owner makes it again while Metacontroller's watch is down.
        if plan.desired and plan.live and len(ownership.sharers(plan.live)) > 1:
            waits.append(context.retries.poll(workload.uid))
    if any(plan.desired and plan.desired.name not in children for plan in plans):
        waits.append(context.retries.until_seen(workload.uid))
    answer: Json = {"attachments": plan_owned.children([*plans, *others], observed)}
    if soonest := min(filter(None, waits), default=None):
        answer["resyncAfterSeconds"] = soonest
    return answer


def _transfer_secrets(context: Context, workload: Workload, observed: Observed) -> None:
    """Give others the Secrets of a workload that is being deleted, which Metacontroller skips."""
    was_operators = OPERATOR_FINALIZER in workload.finalizers
    asked = workload_spec.parse(workload).requests if was_operators else {}
    for name in {**observed.children, **asked}:
        child = observe.live(context, observed, name)
        plan = reconcile.apply(context, child, plan_owned.parent_deleted(child))
        reconcile.check_not_refused(context, workload, plan)
