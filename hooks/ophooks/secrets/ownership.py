"""Whose a Secret is, and the patches that change its owners.

Server-side apply would overwrite anybody's Secret, so we ask first. Metacontroller never adopts a
Secret without its mark, so a patch does that.
"""

from typing import NamedTuple

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import ADOPT, FILLED, ITEM_PATH, ITEM_VERSION, NUDGE, RECORD
from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, Remedy, listed, quoted
from ophooks.kube import secret_rules, workloads
from ophooks.kube.objects import CONTROLLING, MergePatch, OwnerReference, Resource, Secret, combined
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import manifests
from ophooks.resources.requests import ReportedStatus, SecretRequest
from ophooks.resources.workload_spec import SecretRequests
from ophooks.secrets import records
from ophooks.secrets.plans import Action, Observed

_Values = ResolvedData | Problem | None  # None where nothing has been fetched.


class Peer(NamedTuple):
    """Another workload that asks for a Secret, or may."""

    owner: OwnerReference
    can_write: bool  # False where a mistake or an outage leaves it open what it asks for.


def claim(request: SecretRequest, live: Secret, values: _Values) -> Action:
    """Return what the parent may do with a Secret that exists, or raise why it has no claim."""
    parent = request.parent
    if live.type in secret_rules.REFUSED_TYPES:
        raise conflict(live, "grants access to the cluster", "Use another name.")
    if FILLED in live.annotations:
        raise _taken(request, live, "asks for an item by itself")
    is_unmarked = live.annotations.keys().isdisjoint({RECORD, ITEM_PATH, metadata_keys.ITEM_NAME})
    if is_unmarked and metadata_keys.DECORATOR in live.annotations:
        raise _taken(request, live, "was made by another controller")
    if parent.controls(live):
        return Action.UPDATE

    others = [owner for owner in live.owners if not refers_to(owner, parent)]
    if not others:
        if was_made_for(parent, request.reported, live) or holds_same_item(request, live, values):
            return Action.ADOPT
        source = "item" if request.source.is_recoverable else "manifest"
        raise _taken(request, live, f"was not made from this {source}", may_adopt=True)

    is_taken = live.controller in others
    first = live.controller if live.controller and is_taken else others[0]
    holder = f"{first['kind']} {quoted(first['name'])}"
    if workloads.kind_of(parent.raw) and workloads.kind_of(first):
        # An outage leaves it open whether the item is the same. Sharing keeps the Secret meanwhile.
        if is_taken and isinstance(values, Problem) and values.reason.remedy is Remedy.TIME:
            return Action.SHARE
        if holds_same_item(request, live, values):
            return Action.SHARE if is_taken else Action.ADOPT
        raise _taken(request, live, f"holds another item for {holder}")
    if not is_taken and _names_parent(live, parent):
        return Action.ADOPT
    raise _taken(request, live, f"belongs to {holder}", may_adopt=not is_taken)


def is_fillable(secret: Secret) -> bool:
    """Whether a Secret with an item path asks to be filled. Raise if it seems to, but cannot be."""
    is_written = ITEM_VERSION in secret.annotations
    if RECORD in secret.annotations:
        return False
    if records.is_copy(secret):
        why = "This is a copy of a filled Secret, so it is not filled itself."
        advice = f"To have it filled, remove the annotations {FILLED} and {ITEM_VERSION}."
    elif FILLED in secret.annotations or not (secret.owners or is_written):
        return True
    elif secret.owners and is_written:
        return False  # The official operator's, which its parent is about to adopt.
    elif secret.owners:
        holder = f"{secret.owners[0]['kind']} {quoted(secret.owners[0]['name'])}"
        why = f"This Secret belongs to {holder}, so it is not filled."
        advice = "Use a Secret with no owner."
    else:
        why = f"This Secret has {ITEM_VERSION}, so it counts as another writer's and is not filled."
        advice = "Remove that annotation to have it filled."
    raise Problem(Reason.CONFLICT, f"{why} {advice}")


def sparing_generated(live: Secret, values: ResolvedData | Problem) -> ResolvedData | Problem:
    """Return an owner's values, or the conflict if one would replace a value of `autogenerate`."""
    if isinstance(values, Problem) or not metadata_keys.asks_to_generate(live.annotations):
        return values
    record = records.read(records.view(live, metadata_keys.GENERATED_RECORD_ID))
    if record and (taken := sorted(values.data.keys() & record.keys)):
        advice = "Rename the field, or drop the key from the annotation autogenerate."
        return conflict(live, f"has a generated value for {listed(taken)}", advice)
    return values


def holds_same_item(request: SecretRequest, live: Secret, values: _Values) -> bool:
    """Whether a Secret holds the requested items. Raise a failed fetch that leaves it open."""
    record, paths = records.read(live), set(request.source.paths)
    # Generated values cannot be fetched again, so no item is a reason to write over them.
    is_recoverable = request.source.is_recoverable and not records.generation_state(live)
    if values is None or not (paths and is_recoverable):
        return False
    if record and record.items.keys() == paths:
        return True
    refs = record.items.values() if record else [records.annotated_version(live)]
    held = {ref.path for ref in refs if ref}
    if not held or held == paths:
        return bool(held)
    if isinstance(values, Problem):
        raise values
    return held == {ref.path for ref in values.items.values()}


def refers_to(owner: OwnerReference, parent: Resource) -> bool:
    """Whether an owner is the parent, or was before a restore or a re-creation gave a new UID."""
    same_group = owner["apiVersion"].rpartition("/")[0] == parent.api_version.rpartition("/")[0]
    return same_group and (owner["kind"], owner["name"]) == (parent.kind, parent.name)


def is_ownable(live: Secret) -> bool:
    is_refused = live.type in secret_rules.REFUSED_TYPES
    return not (is_refused or FILLED in live.annotations or records.is_copy(live))


def was_made_for(parent: Resource, reported: ReportedStatus, live: Secret) -> bool:
    """Whether a Secret is, or once was, this custom resource's."""
    if live.controller and not refers_to(live.controller, parent):
        return False
    was_owner = any(refers_to(owner, parent) for owner in live.owners)
    return was_owner or live.uid == reported.secret_uid or _names_parent(live, parent)


def is_recorded_for(parent: Resource, secret: Resource) -> bool:
    """Whether the record names this parent, and not an earlier manifest of the same name."""
    record = records.read(secret)
    made, born = (str(each.metadata.get("creationTimestamp", "")) for each in (secret, parent))
    is_adopted = bool(record and record.generated and record.generated.uid == parent.uid)
    return record is not None and record.parent == parent.reference and (made >= born or is_adopted)


def sharers(live: Secret) -> list[OwnerReference]:
    return [owner for owner in live.owners if workloads.kind_of(owner)]


def leaves_shared_item(request: SecretRequest, live: Secret, values: _Values) -> bool:
    """Whether the parent no longer asks for the item that other workloads rely on it to write."""
    is_shared = any(owner["uid"] != request.parent.uid for owner in sharers(live))
    try:
        return bool(is_shared and records.read(live)) and not holds_same_item(request, live, values)
    except Problem as problem:
        return problem.reason in NO_SUCH_ITEM


def peer(workload: Resource, parsed: SecretRequests, live: Secret, values: _Values) -> Peer | None:
    """Return a workload as the Secret's peer if it asks for the same item, or may."""
    is_owner, owner = workload.owns(live), workload.as_owner(controller=False)
    request = parsed.requests.get(live.name)
    if request is None:
        return Peer(owner, can_write=False) if is_owner and parsed.problems else None
    try:
        return Peer(owner, can_write=True) if holds_same_item(request, live, values) else None
    except Problem as problem:
        is_open = is_owner or problem.reason not in NO_SUCH_ITEM
        return Peer(owner, can_write=False) if is_open else None


def _names_parent(live: Secret, parent: Resource) -> bool:
    record = records.read(live)
    is_given = live.annotations.get(ADOPT) == parent.reference
    return is_given or (record is not None and record.parent == parent.reference)


def conflict(live: Secret, why: str, advice: str) -> Problem:
    message = f"A Secret named {quoted(live.name)} exists and {why}, so it is left alone."
    return Problem(Reason.CONFLICT, f"{message} {advice}")


def _taken(request: SecretRequest, live: Secret, why: str, *, may_adopt: bool = False) -> Problem:
    """Return the conflict, with each way out that loses no data."""
    advice = "Use another name"
    if records.generation_state(live) and request.source.is_recoverable:
        advice += ", since it is the only copy of generated values"
    elif may_adopt:
        advice += f", or have it adopted by annotating it with {ADOPT}={request.parent.reference}"
    if not workloads.kind_of(request.parent.raw):
        advice += f". To add keys to it, annotate it with {metadata_keys.ALLOW_MERGE}=true "
        advice += "and set spec.secret.mode to Merge"
    return conflict(live, why, f"{advice}.")


def control_patch(observed: Observed, live: Secret) -> MergePatch:
    """Make a Secret the parent's child."""
    # The watch has not looked after its nudge meanwhile. And the parent may have merged before.
    parent, mark, record_id = observed.parent, observed.mark, manifests.record_id(observed.parent)
    stale = (NUDGE, metadata_keys.nudge_of(record_id), metadata_keys.MERGED + record_id)
    annotations = {**dict.fromkeys(live.annotations.keys() & stale), **mark.annotations}
    others = (owner for owner in live.owners if not refers_to(owner, parent))
    owners = owners_patch(live, parent.as_owner(controller=True), *others)
    return combined(owners, {"metadata": {"labels": dict(mark.labels), "annotations": annotations}})


def transfer_patch(live: Secret, owners: list[OwnerReference]) -> MergePatch:
    """Make these workloads the only ones that own a Secret, and the first its controller."""
    first, *rest = owners
    others = (owner for owner in live.owners if not workloads.kind_of(owner))
    kind = workloads.kind_of(first)
    patch = owners_patch(live, {**first, **CONTROLLING}, *rest, *others)
    patch["metadata"]["annotations"] = {metadata_keys.DECORATOR: kind.decorator if kind else None}
    return patch


def release_patch(observed: Observed, live: Secret, *, for_good: bool = False) -> MergePatch:
    """Remove the parent from a Secret's owners, and `for_good` all by which it would be adopted."""
    parent, mark = observed.parent, observed.mark
    labels, annotations = [*mark.labels], [*mark.annotations, metadata_keys.LAST_APPLIED]
    owners = [owner for owner in live.owners if owner["uid"] != parent.uid]
    patch = owners_patch(live, *owners)
    if for_good:
        labels += [metadata_keys.VAULT_LABEL, metadata_keys.ITEM_LABEL, metadata_keys.GENERATED_FOR]
        annotations += [RECORD, NUDGE, ADOPT, ITEM_PATH, ITEM_VERSION]
        patch["metadata"]["ownerReferences"] = [o for o in owners if not refers_to(o, parent)]
    patch["metadata"]["labels"] = dict.fromkeys(labels)
    patch["metadata"]["annotations"] = dict.fromkeys(annotations)
    return patch


def owners_patch(live: Secret, *owners: OwnerReference) -> MergePatch:
    """Give a Secret these owners. The Namespace stays one, if it is one."""
    return {"metadata": {"ownerReferences": [*owners, *filter(None, [live.namespace_owner])]}}


def with_namespace_owner(
    live: Secret, patch: MergePatch | None, namespace: Resource | None
) -> MergePatch | None:
    """Add to a patch what makes this Namespace an owner, or none, so that the Secret is kept."""
    # The reference is never in an answer, so no apply can drop it. The default strategy would also
    # merge owners by name, which a manifest and its Namespace may share.
    kept_by = live.namespace_owner
    if (namespace and namespace.uid) == (kept_by and kept_by["uid"]):
        return patch
    owners = patch["metadata"].get("ownerReferences", live.owners) if patch else live.owners
    owners = [owner for owner in owners if owner != kept_by]
    owners += [namespace.as_owner(controller=False)] if namespace else []
    return combined(patch, {"metadata": {"ownerReferences": owners}})
