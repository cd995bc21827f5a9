"""Plan a ClusterOnePasswordItem's item in each namespace."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import cast

from ophooks.base import formats
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ADOPT, CONTROLLER_UID, LAST_APPLIED, TEMPLATE_FIELDS
from ophooks.base.problems import Outdated, Problem, Reason, invalid, quoted
from ophooks.kube.objects import MergePatch, Resource, only, section
from ophooks.secrets import ownership

# Each request holds every item and its Namespace. Past the size that the server takes, not even a
# smaller selection could be answered.
_MAX_BYTES = 14 * 1024 * 1024
_BYTES_BESIDES_TEMPLATE = 4000
_COPIES_OF_TEMPLATE = 4  # The item, its managedFields, its status and the last applied one.


@dataclass
class ItemPlan:
    desired: Json | None = None  # For Metacontroller, which deletes an item that is left out.
    current: Resource | None = None  # The item, if it is as the template says.
    problem: Problem | None = None
    patch: tuple[Resource, MergePatch] | None = None


def from_template(parent: Resource, template: Resource) -> Resource:
    """Return the item that each namespace gets, with the annotations by which it is known."""
    annotations = template.annotations | {ADOPT: parent.reference}
    fields = _as_annotation(_parts(template) | {"annotations": annotations})
    metadata = {
        "name": template.name,
        "labels": template.labels | {CONTROLLER_UID: parent.uid},
        "annotations": annotations | fields,
    }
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
        names = {part: listed | dropped[part] for part, listed in _listed(item).items()}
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
    fields = formats.load(item.annotations.get(TEMPLATE_FIELDS, ""))
    try:
        return {part: set(fields[part]) for part in _parts(item)}
    except (LookupError, TypeError):
        return {}


def _dropped(child: Resource, item: Resource) -> dict[str, set[str]]:
    """Return the names in each part that an item still has from an earlier template."""
    listed, wanted = _listed(child), _parts(item)
    return {
        part: (present.keys() - wanted[part].keys()) & listed.get(part, set())
        for part, present in _parts(child).items()
    }


def _not_ours(parent: Resource, live: Resource) -> ItemPlan:
    """Plan for an item that the parent does not control. Server-side apply would overwrite it."""
    holder, why = live.controller, ""
    if holder and not ownership.refers_to(holder, parent):
        why = f"belongs to {holder['kind']} {quoted(holder['name'])}"
        advice = "Leave the namespace out of one of the two."
    elif live.is_terminating:
        return ItemPlan()
    elif live.annotations.get(ADOPT) != parent.reference:
        why = "was not made from this manifest"
        advice = f"Leave the namespace out, or annotate the item with {ADOPT}={parent.reference}."
    if why:
        text = f"A OnePasswordItem named {quoted(live.name)} exists and {why}, so it is left alone"
        return ItemPlan(problem=Problem(Reason.ITEM_CONFLICT, f"{text}. {advice}"))
    # Metacontroller adopts what has the label and no controller.
    owners = [owner for owner in live.owners if owner != holder]
    labels: dict[str, str | None] = {CONTROLLER_UID: parent.uid}
    return ItemPlan(patch=(live, {"metadata": {"labels": labels, "ownerReferences": owners}}))


def changes(child: Resource, item: Resource) -> MergePatch | None:
    """Return the patch that makes an item follow the template, if it does not.

    It may have further labels and annotations, and may be suspended in its namespace alone.
    """
    spec, dropped = section(child.raw, "spec"), _dropped(child, item)
    current = {"metadata": {}, "spec": spec} | only(child.raw, ["type"])
    wanted = {"metadata": {}, "spec": only(spec, {"suspend"} - dropped["spec"]) | item.raw["spec"]}
    wanted |= only(item.raw, ["type"])
    if current == wanted and child.has(item.labels, item.annotations):
        return None
    metadata = {
        part: dict.fromkeys(dropped[part]) | item.metadata[part]
        for part in ("labels", "annotations")
    }
    return cast(MergePatch, _merge_patch(current, wanted) | {"metadata": metadata})


def _merge_patch(current: Json, wanted: Json) -> Json:
    patch: Json = dict.fromkeys(current.keys() - wanted.keys())
    for name, value in wanted.items():
        if value != (old := current.get(name)):
            is_nested = isinstance(old, dict) and isinstance(value, dict)
            patch[name] = _merge_patch(current[name], value) if is_nested else value
    return patch
