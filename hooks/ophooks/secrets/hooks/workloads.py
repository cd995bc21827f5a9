"""The hook for workloads: the Secrets that their annotations ask for.

Every workload of the cluster comes here, because a selector cannot see a pod template. One that has
nothing to do with us is answered without any call.
"""

from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain
from ophooks.kube.workloads import Workload
from ophooks.resources import workload_spec
from ophooks.secrets import observe, ownership, plan_owned, reconcile
from ophooks.secrets.plans import Action, Observed, Plan
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest

# Two workloads that first ask at the same moment may both write, and only the second is told.
_AFTER_WRITE_SECONDS = 2.0
# A workload that only shares a Secret is not told when that is deleted and made again.
_WHILE_SHARING_SECONDS = 10.0


# Restarts a workload if that is due, and returns the seconds until it should be looked at again.
# Its last argument has the names of the Secrets that the workload asks for.
Restart = Callable[[Context, Workload, DecoratorRequest, Collection[str]], float | None]


def sync(context: Context, body: Any, restart: Restart) -> Json:
    call = DecoratorRequest.parse(body)
    workload = protocol.workload(call.parent.raw)
    mark = ownership.decorator_mark(call.controller)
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

    parsed = workload_spec.parse(workload)
    context.events.warn(workload, parsed.problems)
    waits = [restart(context, workload, call, parsed.requests)]

    observed = replace(observed, parent=workload)
    plans = [
        reconcile.requested(context, request, observed) for request in parsed.requests.values()
    ]
    for name, plan in zip(parsed.requests, plans, strict=True):
        context.events.warn(workload, plan.warnings, secret=name)
    is_replaced = not parsed.problems and all(plan.exists for plan in plans)
    others = reconcile.other_children(context, observed, plans, is_replaced=is_replaced)
    context.events.warn(workload, [plan.problem for plan in others if plan.problem])
    refused = [plan for plan in others if plan.is_refused]
    if outcomes := [*plans, *refused, *(Plan(problem=problem) for problem in parsed.problems)]:
        waits.append(_next_sync(context, workload, outcomes))
    if any(plan.desired and plan.desired.name not in children for plan in plans):
        waits.append(context.retries.until_seen(workload.uid))

    answer: Json = {"attachments": plan_owned.children([*plans, *others], observed)}
    if soonest := min(filter(None, waits), default=None):
        answer["resyncAfterSeconds"] = soonest
    return answer


def _transfer_secrets(context: Context, workload: Workload, observed: Observed) -> None:
    """Give others the Secrets of a workload that is being deleted, which Metacontroller skips."""
    names = dict.fromkeys(observed.children)
    if OPERATOR_FINALIZER in workload.finalizers:
        names |= dict.fromkeys(workload_spec.parse(workload).requests)
    for name in names:
        child = observe.live(context, observed, name)
        plan = reconcile.apply(context, child, plan_owned.parent_deleted(child))
        reconcile.check_not_refused(context, workload, plan)


def _next_sync(context: Context, workload: Workload, plans: list[Plan]) -> float:
    waits = [reconcile.next_sync(context, workload, plans)]
    if any(plan.action is Action.CREATE for plan in plans):
        waits.append(_AFTER_WRITE_SECONDS)
    if any(plan.action is Action.SHARE for plan in plans):
        waits.append(_WHILE_SHARING_SECONDS)
    # No event comes if another owner makes the Secret again while Metacontroller's watch is down.
    if any(plan.desired and plan.live and len(ownership.sharers(plan.live)) > 1 for plan in plans):
        waits.append(context.retries.poll(workload.uid))
    return min(waits)
