"""The hooks for ClusterOnePasswordItems, whose children are OnePasswordItems."""

import time
from typing import Any

from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.fanout import plan_items
from ophooks.fanout.plan_items import ItemPlan, changes
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import Resource
from ophooks.resources import cluster_item_spec, kinds
from ophooks.secrets import refusals
from ophooks.sync import protocol
from ophooks.sync.context import Context

_MAX_PATCHES = 50  # In one call. Each brings another sync.
# Nothing tells us when somebody else's item goes, or is given to us.
_RETRY_SECONDS = 10
_STALLED_RETRY_SECONDS = 60
_PAUSE_SECONDS_AN_ITEM, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1, 1.0


def customize(_context: Context, body: Any) -> Json:
    try:
        selection = cluster_item_spec.selection(Resource(protocol.customized_parent(body)))
    except Problem:
        return {"relatedResources": []}
    rule = {"names": selection.names} if selection.names else {"labelSelector": selection.selector}
    return {"relatedResources": [{"apiVersion": "v1", "resource": "namespaces", **rule}]}


def sync(context: Context, body: Any) -> Json:
    call = protocol.ClusterItemRequest(body)
    parent, wait = call.parent, context.retries.regular
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)
    try:
        template = cluster_item_spec.parse(parent, context.settings.copying).parent
        item = plan_items.from_template(parent, template)
        selection = cluster_item_spec.selection(parent)
        namespaces = {each.name for each in call.namespaces if not each.is_terminating}
        if any(child.namespace not in namespaces for child in call.children):
            # The copies may lag, so no item is dropped without a live list.
            live = context.cluster.list(Address("v1", "Namespace"), labels=selection.query)
            namespaces = {each.name for each in map(Resource, live) if not each.is_terminating}
        selected = sorted(namespaces.intersection(selection.names or namespaces))
        plan_items.check(parent, item, call.children, len(selected))
    except Problem as problem:
        wait = min(wait, _STALLED_RETRY_SECONDS)
        context.unsynced.record(parent, [problem], wait)
        status = plan_items.stalled(parent, problem, context.now())
        kept = list(map(plan_items.unchanged, call.children))
        return {"status": status, "children": kept, "resyncAfterSeconds": wait}

    children = {child.namespace: child for child in call.children if child.name == item.name}
    plans = _plans(context, parent, item, children, selected)
    _patch(context, parent, plans)
    desired = {name: plan.desired for name, plan in plans.items() if plan.desired}
    if len(desired) < len(plans) or any(plan.patch for plan in plans.values()):
        wait = min(wait, _RETRY_SECONDS)
    context.unsynced.record(parent, [plan.problem for plan in plans.values()], wait)
    if desired.keys() - children.keys():
        wait = min(wait, context.retries.until_seen(parent.uid))
    # Hold back a large answer that changes only the status, so that further changes gather. Each
    # item's status brings another request with all items. During a rotation those would follow
    # each other with no gap, and take the CPU from the items themselves. A 429 would not help.
    pause = min(len(call.children) * _PAUSE_SECONDS_AN_ITEM, _LONGEST_PAUSE)
    is_current = len(desired) == len(call.children) and all(plans[name].current for name in desired)
    if is_current and pause >= _SHORTEST_PAUSE:
        time.sleep(pause)
    missing = set(selection.names) - set(selected)
    status = plan_items.summary(parent, item.name, plans, missing, context.now())
    return {"status": status, "children": list(desired.values()), "resyncAfterSeconds": wait}


def _plans(
    context: Context, parent: Resource, item: Resource, ours: dict[str, Resource], names: list[str]
) -> dict[str, ItemPlan]:
    live, serves = ours, context.settings.serves
    # Server-side apply would overwrite somebody else's item, so look before any is written.
    if any(name not in ours or changes(ours[name], item) for name in filter(serves, names)):
        address = Address(kinds.ITEM.api_version, kinds.ITEM.name)
        named = f"metadata.name={item.name}"
        listed = context.cluster.list(address, fields=named, only_metadata=True)
        live = {namesake.namespace: namesake for namesake in map(Resource, listed)}
    return {
        name: plan_items.plan(parent, item, name, ours.get(name), live.get(name))
        if serves(name)
        else plan_items.not_served(ours.get(name))
        for name in names
    }


class _Refusals(ExpiringCache[Problem]):
    """Patches that were just refused, which would otherwise use up those of each call."""


def _patch(context: Context, parent: Resource, plans: dict[str, ItemPlan]) -> None:
    """Send the patches. A refusal becomes that namespace's problem, and holds up no other."""
    recent, left = context.singleton(_Refusals, context.clock), _MAX_PATCHES
    for plan in plans.values():
        key = plan.patch and (plan.patch[0].uid, parent.generation)
        plan.problem = plan.problem or recent.get(key)
        if plan.patch and left and not plan.problem:
            left -= 1
            try:
                context.cluster.patch(*plan.patch)
            except AskAgain:
                continue  # It has changed, which brings another sync.
            except ClusterError as error:
                message = f"The API server refuses to update the item: {refusals.cause(error)}"
                plan.problem = Problem(Reason.SECRET_REFUSED, message)
                recent.put(key, plan.problem, _STALLED_RETRY_SECONDS)
