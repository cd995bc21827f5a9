"""Plan a ClusterOnePasswordItem's item in each namespace, and sum them up in its status."""

import json
from collections.abc import Iterable, Mapping, Set
from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum
from typing import NamedTuple, cast

from ophooks.base.formats import Json, load
from ophooks.base.metadata_keys import ADOPT, CONTROLLER_UID, LAST_APPLIED, TEMPLATE_FIELDS
from ophooks.base.problems import Outdated, Problem, Reason, Remedy, invalid, listed, quoted
from ophooks.kube.objects import MergePatch, MetadataPatch, Resource, only, section
from ophooks.resources.requests import Condition, reported_status
from ophooks.secrets import ownership, status

# Each request holds every item and its Namespace. Past the size that the server takes, not even a
# smaller selection could be answered.
_MAX_BYTES = 14 * 1024 * 1024
_BYTES_BESIDES_TEMPLATE = 4000
_COPIES_OF_TEMPLATE = 4  # The item, its managedFields, its status and the last applied one.

MAX_FAILURES, _MAX_MESSAGE = 20, 600
_REASONS = {reason.value: reason for reason in Reason}
_DELIBERATE = (Reason.IGNORED, status.SUSPENDED.reason)
_KNOWN_REASONS = {*_REASONS, *_DELIBERATE, "Writing", status.NOT_KEPT.reason}
_WRITING = "Metacontroller is writing the item. If this lasts, see this object's Events."
_Rank = IntEnum("_Rank", "UNUSABLE FAULT OUTAGE WRITING HELD SYNCED")  # The most pressing first.


@dataclass
class ItemPlan:
    desired: Json | None = None  # For Metacontroller, which deletes an item that is left out.
    current: Resource | None = None  # The item, if it is as the template says.
    problem: Problem | None = None
    patch: tuple[Resource, MergePatch] | None = None


def from_template(parent: Resource, template: Resource) -> Resource:
    """Return the item that each namespace gets, with the annotations by which it is known."""
    annotations = template.annotations | {ADOPT: parent.reference}
    annotations |= _as_annotation(_parts(template) | {"annotations": annotations})
    labels = template.labels | {CONTROLLER_UID: parent.uid}
    metadata = {"name": template.name, "labels": labels, "annotations": annotations}
    return Resource(template.raw | {"metadata": metadata})


def check(parent: Resource, item: Resource, children: Iterable[Resource], selected: int) -> None:
    """Raise if following the manifest would cost the Secrets, or make the request too large."""
    earlier = section(parent.raw, "status").get("itemName")
    if earlier != item.name and any(child.name == earlier for child in children):
        raise invalid(
            f"The items are named {quoted(str(earlier))}, and a new name would delete their "
            "Secrets. Restore spec.template.metadata.name. To rename the Secrets, set "
            "spec.template.spec.secret.name."
        )
    each = _BYTES_BESIDES_TEMPLATE + _COPIES_OF_TEMPLATE * len(json.dumps(item.raw))
    if selected > _MAX_BYTES // each:
        raise Problem(
            Reason.TOO_LARGE,
            f"{selected} namespaces are selected, and a template of this size can go to "
            f"{_MAX_BYTES // each}. Share them out among several ClusterOnePasswordItems.",
        )


def plan(
    parent: Resource, item: Resource, namespace: str, child: Resource | None, live: Resource | None
) -> ItemPlan:
    """Plan one namespace. `child` is Metacontroller's copy, and `live` has the metadata now."""
    if live and not parent.controls(live):
        if child:
            raise Outdated(f"the item {child.address} is no longer this manifest's")
        return _not_ours(parent, live)
    desired = item.raw | {"metadata": item.metadata | {"namespace": namespace}}
    if child is None or child.is_terminating:
        return ItemPlan(desired)
    if not (patch := changes(child, item)):
        return ItemPlan(desired, current=child)
    dropped = _dropped(child, item)
    if any(dropped.values()):
        # They stay listed as ours until they are gone, in case the apply leaves them.
        names = {part: ours | dropped[part] for part, ours in _listed(item).items()}
        desired["metadata"]["annotations"] = item.annotations | _as_annotation(names)
    # An apply removes no field that another manager has, and Metacontroller overlooks an edit of
    # the metadata alone. So what is left once it has had its turn needs a patch.
    was_answered = section(parent.raw, "status").get("observedGeneration") == parent.generation
    return ItemPlan(desired, patch=(child, patch) if was_answered else None)


def not_served(child: Resource | None) -> ItemPlan:
    message = "The namespace is not in WATCH_NAMESPACE. Add it there, or leave it out here."
    kept = unchanged(child) if child else None
    return ItemPlan(kept, problem=Problem(Reason.NOT_SERVED, message))


def unchanged(child: Resource) -> Json:
    """Return our fields of an item. Answering with the others too would make them ours."""
    parts = _parts(child)
    ours = {"labels": [CONTROLLER_UID], "annotations": [TEMPLATE_FIELDS], "spec": []}
    if fields := _listed(child):
        parts = {name: only(part, [*fields[name], *ours[name]]) for name, part in parts.items()}
    else:
        parts["annotations"] = {k: v for k, v in child.annotations.items() if k != LAST_APPLIED}
    spec = parts.pop("spec")
    metadata = {"name": child.name, "namespace": child.namespace, **parts}
    return only(child.raw, ("apiVersion", "kind", "type")) | {"metadata": metadata, "spec": spec}


def _parts(item: Resource) -> dict[str, Json]:
    spec = section(item.raw, "spec")
    return {"labels": item.labels, "annotations": item.annotations, "spec": spec}


def _as_annotation(names: Mapping[str, Iterable[str]]) -> dict[str, str]:
    fields = {part: sorted(names[part]) for part in names}
    return {TEMPLATE_FIELDS: json.dumps(fields, separators=(",", ":"))}


def _listed(item: Resource) -> dict[str, set[str]]:
    """Return the names that a template has set in each part, or nothing if that is not known."""
    fields = load(item.annotations.get(TEMPLATE_FIELDS, ""))
    try:
        return {part: set(fields[part]) for part in _parts(item)}
    except (LookupError, TypeError):
        return {}


def _dropped(child: Resource, item: Resource) -> dict[str, set[str]]:
    """Return the names in each part that an item still has from an earlier template."""
    ours, present, wanted = _listed(child), _parts(child), _parts(item)
    return {part: ours.get(part, set()) & (present[part].keys() - wanted[part]) for part in wanted}


def _not_ours(parent: Resource, live: Resource) -> ItemPlan:
    """Plan for an item that the parent does not control. Server-side apply would overwrite it."""
    holder = live.controller
    if holder and not ownership.refers_to(holder, parent):
        why = f"belongs to {holder['kind']} {quoted(holder['name'])}"
        advice = "Leave the namespace out of one of the two."
    elif live.is_terminating:
        return ItemPlan()
    elif live.annotations.get(ADOPT) != parent.reference:
        why = "was not made from this manifest"
        advice = f"Leave the namespace out, or annotate the item with {ADOPT}={parent.reference}."
    else:  # Metacontroller adopts what has the label and no controller.
        owners = [owner for owner in live.owners if owner != holder]
        adoption = MetadataPatch(labels={CONTROLLER_UID: parent.uid}, ownerReferences=owners)
        return ItemPlan(patch=(live, {"metadata": adoption}))
    text = f"A OnePasswordItem named {quoted(live.name)} exists and {why}, so it is left alone"
    return ItemPlan(problem=Problem(Reason.ITEM_CONFLICT, f"{text}. {advice}"))


def changes(child: Resource, item: Resource) -> MergePatch | None:
    """Return the patch that makes an item follow the template, if it does not."""
    spec, dropped = section(child.raw, "spec"), _dropped(child, item)
    # It may have further labels and annotations, and may be suspended in its namespace alone.
    wanted_spec = only(spec, {"suspend"} - dropped["spec"]) | item.raw["spec"]
    current = only(child.raw, ["type"]) | {"spec": spec}
    wanted = only(item.raw, ["type"]) | {"spec": wanted_spec}
    if current == wanted and child.has(item.labels, item.annotations):
        return None
    parts = ("labels", "annotations")
    metadata = {part: dict.fromkeys(dropped[part]) | item.metadata[part] for part in parts}
    return cast(MergePatch, _merge_patch(current, wanted) | {"metadata": metadata})


def _merge_patch(current: Json, wanted: Json) -> Json:
    patch: Json = dict.fromkeys(current.keys() - wanted.keys())
    for name, value in wanted.items():
        if value != (old := current.get(name)):
            is_nested = isinstance(old, dict) and isinstance(value, dict)
            patch[name] = _merge_patch(current[name], value) if is_nested else value
    return patch


class _ItemState(NamedTuple):
    rank: _Rank
    namespace: str
    ready: str
    reason: str
    message: str


def summary(
    parent: Resource, name: str, plans: Mapping[str, ItemPlan], missing: Set[str], now: datetime
) -> Json:
    """Return the status. `missing` are the namespaces that are named, and do not exist."""
    states = sorted(_state(namespace, plan) for namespace, plan in plans.items())
    not_ready = [state for state in states if state.ready != "True"]
    not_synced = [state for state in states if state.rank is not _Rank.SYNCED]
    failed = [state for state in states if state.rank < _Rank.WRITING]

    def condition(kind: str, reason: str, behind: list[_ItemState], verdict: str) -> Condition:
        if not behind:
            message = f"The item is {kind} in all selected namespaces ({len(states)})."
            return Condition(kind, "True", reason, message)
        count = f"The item is not {kind} in {len(behind)} of {len(states)} namespaces."
        message = f"{count} In {quoted(behind[0].namespace)}: {behind[0].message}"
        return Condition(kind, verdict, behind[0].reason, message)

    ready = condition("Ready", "ItemsReady", not_ready, not_ready[0].ready if not_ready else "")
    is_pending = not_synced and not failed and not_synced[0].reason in ("Writing", "Suspended")
    synced = condition("Synced", "Synced", not_synced, "Unknown" if is_pending else "False")
    conditions = [ready, synced]
    if is_pending and synced.reason == status.SUSPENDED.reason:
        conditions.append(Condition(status.SUSPENDED.type, "True", synced.reason, synced.message))
    if missing:
        message = f"There is no namespace {listed(sorted(missing))}. Check spec.namespaces."
        conditions.append(Condition("NamespaceMissing", "True", "NamespaceMissing", message))
    failures = [only(state._asdict(), ("namespace", "reason", "message")) for state in failed]
    return {
        "conditions": [status.dated(parent, each, now) for each in conditions],
        "itemName": name,
        "selected": len(states),
        "ready": len(states) - len(not_ready),
        "failed": len(failed),
        **({"failures": failures[:MAX_FAILURES]} if failures else {}),
    }


def stalled(parent: Resource, problem: Problem, now: datetime) -> Json:
    """Return the status of a manifest that cannot work. Its items are as they were."""
    verdicts = {"Ready": "False", "Synced": "False", "Stalled": "True"}.items()
    conditions = (Condition(*verdict, str(problem.reason), problem.message) for verdict in verdicts)
    dated = [status.dated(parent, condition, now) for condition in conditions]
    return only(section(parent.raw, "status"), ["itemName"]) | {"conditions": dated}


def _state(namespace: str, plan: ItemPlan) -> _ItemState:
    if problem := plan.problem:
        return _ItemState(_Rank.UNUSABLE, namespace, "False", problem.reason.value, problem.message)
    writing = _ItemState(_Rank.WRITING, namespace, "Unknown", "Writing", _WRITING)
    if plan.current is None:
        return writing
    reported = reported_status(plan.current)
    ready, synced = map(reported.conditions.get, ("Ready", "Synced"))
    if not (ready and synced and reported.observed_generation == plan.current.generation):
        return writing._replace(message="The item has no status for this spec yet.")
    if ready.status == "False":
        rank, synced = _Rank.UNUSABLE, ready
    elif synced.reason in _DELIBERATE:
        rank = _Rank.HELD
    elif reason := _REASONS.get(synced.reason):
        rank = _Rank.OUTAGE if reason.remedy is Remedy.TIME else _Rank.FAULT
    else:
        rank = {"True": _Rank.SYNCED, "False": _Rank.FAULT}.get(synced.status, _Rank.WRITING)
    # Whoever may write the item's status could put any text there.
    verdict = ready.status if ready.status in ("True", "False") else "Unknown"
    known = synced.reason if synced.reason in _KNOWN_REASONS else "NotSynced"
    return _ItemState(rank, namespace, verdict, known, synced.message[:_MAX_MESSAGE])
