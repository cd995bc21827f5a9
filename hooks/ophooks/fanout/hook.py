"""The hooks for ClusterOnePasswordItems, whose children are OnePasswordItems."""

import time
from collections.abc import Iterable
from typing import Any

from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.fanout import plan_items, summary
from ophooks.fanout.plan_items import ItemPlan
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import Resource
from ophooks.resources import cluster_item_spec, kinds
from ophooks.resources.cluster_item_spec import NamespaceSelection
from ophooks.secrets import refusals
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import ClusterItemRequest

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
    call = ClusterItemRequest(body)
    parent, wait = call.parent, context.retries.regular
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)
    try:
        template = cluster_item_spec.parse(parent, context.settings.copying).parent
        item = plan_items.from_template(parent, template)
        selection = cluster_item_spec.selection(parent)
        selected = _selected(context, call, selection)
        plan_items.check(parent, item, call.children, len(selected))
    except Problem as problem:
        wait = min(wait, _STALLED_RETRY_SECONDS)
        context.unsynced.record(parent, [problem], wait)
        return {
            "status": summary.stalled(parent, problem, context.now()),
            "children": list(map(plan_items.unchanged, call.children)),
            "resyncAfterSeconds": wait,
        }

    plans = _plans(context, call, item, selected)
    _patch(context, parent, plans)
    if any(plan.desired is None or plan.patch for plan in plans.values()):
        wait = min(wait, _RETRY_SECONDS)
    context.unsynced.record(parent, [plan.problem for plan in plans.values()], wait)
    seen = {child.namespace for child in call.children if child.name == item.name}
    if any(plan.desired and name not in seen for name, plan in plans.items()):
        wait = min(wait, context.retries.until_seen(parent.uid))
    _pause(call, plans.values())
    missing = set(selection.names) - set(selected)
    return {
        "status": summary.build(parent, item.name, plans, missing, context.now()),
        "children": [plan.desired for plan in plans.values() if plan.desired],
        "resyncAfterSeconds": wait,
    }


def _selected(
    context: Context, call: ClusterItemRequest, selection: NamespaceSelection
) -> list[str]:
    """Return the selected namespaces. Before an item is dropped, they are listed live."""
    names = {each.name for each in call.namespaces if not each.is_terminating}
    if any(child.namespace not in names for child in call.children):
        live = map(Resource, context.cluster.labelled(Address("v1", "Namespace"), selection.query))
        names = {each.name for each in live if not each.is_terminating}
    return sorted(names.intersection(selection.names or names))


def _plans(
    context: Context, call: ClusterItemRequest, item: Resource, selected: list[str]
) -> dict[str, ItemPlan]:
    children = {child.namespace: child for child in call.children if child.name == item.name}
    live, serves = children, context.settings.serves
    served = filter(serves, selected)
    # Server-side apply would overwrite somebody else's item, so look before any is written.
    if any(name not in children or plan_items.changes(children[name], item) for name in served):
        address = Address(kinds.ITEM.api_version, kinds.ITEM.name)
        listed = context.cluster.select(address, f"metadata.name={item.name}", only_metadata=True)
        live = {namesake.namespace: namesake for namesake in map(Resource, listed)}
    return {
        name: plan_items.plan(call.parent, item, name, children.get(name), live.get(name))
        if serves(name)
        else plan_items.not_served(children.get(name))
        for name in selected
    }


def _pause(call: ClusterItemRequest, plans: Iterable[ItemPlan]) -> None:
    """Hold back a large answer that changes only the status, so that further changes gather.

    Each item's status brings another request with all items. During a rotation those would follow
    each other with no gap, and take the CPU from the items themselves. A 429 would not help.
    """
    seconds = min(len(call.children) * _PAUSE_SECONDS_AN_ITEM, _LONGEST_PAUSE)
    current = [plan.current for plan in plans if plan.desired]
    if seconds >= _SHORTEST_PAUSE and len(current) == len(call.children) and all(current):
        time.sleep(seconds)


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
