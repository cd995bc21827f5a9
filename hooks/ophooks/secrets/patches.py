"""The merge patches for what Metacontroller cannot do to a Secret.

It never adopts a Secret without its mark. It also cannot remove a key that another field manager
shares, as is the case after the official operator, a restore or a change of apply strategy.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import (
    ITEM_LABEL,
    ITEM_PATH,
    ITEM_VERSION,
    NUDGE,
    RECORD,
    VAULT_LABEL,
)
from ophooks.kube import workloads
from ophooks.kube.objects import (
    CONTROLLING,
    Changes,
    MergePatch,
    OwnerReference,
    Resource,
    Secret,
    encoded,
)
from ophooks.resources import manifests
from ophooks.secrets import ownership
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.records import Record


@dataclass(frozen=True)
class ChildMark:
    """How Metacontroller knows a parent's children, besides the owner reference."""

    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)

    def is_on(self, live: Secret) -> bool:
        return live.has(self.labels, self.annotations)


def composite_mark(parent: Resource) -> ChildMark:
    return ChildMark(labels={metadata_keys.CONTROLLER_UID: parent.uid})


def decorator_mark(controller_name: str) -> ChildMark:
    return ChildMark(annotations={metadata_keys.DECORATOR: controller_name})


def drops_anything(live: Secret, before: Record, desired: DesiredSecret) -> bool:
    return any(_dropped(live, before, desired))


def rewrite(live: Secret, before: Record, desired: DesiredSecret) -> MergePatch:
    """Write the whole desired Secret at once, so that nobody sees one that is half old."""
    keys, labels, annotations = _dropped(live, before, desired)
    changed = {key: value for key, value in desired.data.items() if live.data.get(key) != value}
    labels, annotations = {**labels, **desired.labels}, {**annotations, **desired.annotations}
    patch: MergePatch = {"metadata": {"labels": labels, "annotations": annotations}}
    # To an immutable Secret with no data, even an empty map is a change.
    return patch | {"data": {**keys, **encoded(changed)}} if keys or changed else patch


def adopt(
    live: Secret, before: Record, desired: DesiredSecret, parent: Resource, mark: ChildMark
) -> MergePatch:
    return take_control(live, rewrite(live, before, desired), parent, mark)


def take_control(
    live: Secret, patch: MergePatch | None, parent: Resource, mark: ChildMark
) -> MergePatch:
    """Add to a patch what makes the Secret the parent's child."""
    patch = patch or {"metadata": {"annotations": {}}}
    others = [owner for owner in live.owners if not ownership.refers_to(owner, parent)]
    patch["metadata"]["ownerReferences"] = _with_namespace(
        live, parent.as_owner(controller=True), *others
    )
    # The watch has not looked after its nudge meanwhile. And the parent may have merged before.
    writer = manifests.record_id(parent)
    stale = (NUDGE, metadata_keys.nudge_of(writer), metadata_keys.MERGED + writer)
    patch["metadata"]["annotations"] |= dict.fromkeys(live.annotations.keys() & stale)
    patch["metadata"].setdefault("labels", {}).update(mark.labels)
    patch["metadata"]["annotations"] |= mark.annotations
    return patch


def readopt(parent: Resource, mark: ChildMark) -> MergePatch:
    """Make a Secret with no owner a child again, and leave the rest of it as it is."""
    owners = [parent.as_owner(controller=True)]
    return {"metadata": {"ownerReferences": owners, "labels": dict(mark.labels)}}


def relabel(mark: ChildMark) -> MergePatch:
    return {"metadata": {"labels": dict(mark.labels)}}


def share(live: Secret, parent: Resource) -> MergePatch:
    """Add an owner. The garbage collector keeps a Secret while any of its owners exists."""
    owners = _with_namespace(live, *live.owners, parent.as_owner(controller=False))
    return {"metadata": {"ownerReferences": owners}}


def transfer(live: Secret, owners: list[OwnerReference]) -> MergePatch:
    """Make these workloads the only ones that own a Secret, and the first its controller."""
    first, *rest = owners
    others = [owner for owner in live.owners if not workloads.kind_of(owner)]
    kind = workloads.kind_of(first)
    return {
        "metadata": {
            "ownerReferences": _with_namespace(live, {**first, **CONTROLLING}, *rest, *others),
            "annotations": {metadata_keys.DECORATOR: kind.decorator if kind else None},
        }
    }


def release(live: Secret, parent: Resource, mark: ChildMark) -> MergePatch:
    """Remove the parent from a Secret's owners, and leave the Secret in place."""
    others = (owner for owner in live.owners if owner["uid"] != parent.uid)
    return {
        "metadata": {
            "ownerReferences": _with_namespace(live, *others),
            "labels": dict.fromkeys(mark.labels),
            "annotations": dict.fromkeys(mark.annotations),
        }
    }


def release_for_good(live: Secret, parent: Resource, mark: ChildMark) -> MergePatch:
    """Release a Secret and remove our labels and annotations, by which it would be adopted."""
    patch = release(live, parent, mark)
    patch["metadata"]["ownerReferences"] = [
        one for one in live.owners if not ownership.refers_to(one, parent)
    ]
    labels = (VAULT_LABEL, ITEM_LABEL, metadata_keys.GENERATED_FOR)
    annotations = (RECORD, NUDGE, metadata_keys.ADOPT, ITEM_PATH, ITEM_VERSION)
    patch["metadata"]["labels"] |= dict.fromkeys(labels)
    patch["metadata"]["annotations"] |= dict.fromkeys(annotations)
    return patch


def _with_namespace(live: Secret, *owners: OwnerReference) -> list[OwnerReference]:
    """Return these owners, and the Namespace if it is one."""
    return [*owners, *filter(None, [live.namespace_owner])]


def _dropped(live: Secret, before: Record, desired: DesiredSecret) -> tuple[Changes, ...]:
    """Return a null for each key, label and annotation that we wrote and no longer want."""
    labels, annotations = set(before.labels), set(before.annotations)
    if before.items and RECORD in desired.annotations:
        labels |= {VAULT_LABEL, ITEM_LABEL}
        annotations |= {ITEM_PATH, ITEM_VERSION}
    return (
        dict.fromkeys((live.data.keys() & before.keys) - desired.data.keys()),
        dict.fromkeys((live.labels.keys() & labels) - desired.labels.keys()),
        dict.fromkeys((live.annotations.keys() & annotations) - desired.annotations.keys()),
    )
