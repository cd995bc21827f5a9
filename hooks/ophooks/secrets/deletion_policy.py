"""Have a Secret outlive its manifest, by making its Namespace a second owner.

The reference is written by our patch, and is never in an answer to Metacontroller. So no apply can
drop it. The default strategy also merges owners by name, which a manifest and its Namespace may
share.
"""

from dataclasses import replace

from ophooks.base.metadata_keys import ADOPT
from ophooks.base.problems import Note
from ophooks.kube.objects import MergePatch, OwnerReference, Resource, Secret
from ophooks.resources.requests import OnDelete, Target
from ophooks.secrets.plans import Action, Observed, Plan

NOT_KEPT = Note(
    "NotKept",
    "OwnerChangeForbidden",
    "The Kubernetes API refuses to make the Namespace an owner of the Secret, so deleting this "
    "manifest would delete the Secret. Check the ClusterRole ophooks and any admission policy.",
)


def is_wanted(observed: Observed, plan: Plan) -> bool | None:
    """Whether the Secret should outlive the parent. None if that is not for this plan to say."""
    live, record, desired = plan.live, plan.record, plan.desired
    if not (observed.lifecycle and live and record and desired) or live.writer:
        return None
    if live.is_terminating or not (plan.action is Action.ADOPT or observed.parent.controls(live)):
        return None
    if observed.lifecycle.on_delete:
        return observed.lifecycle.on_delete is OnDelete.KEEP
    if observed.lifecycle.writer:
        return True  # The manifest has turned to Merge, but cannot let go of this Secret yet.
    carried = record.generated.carried if record.generated else ()
    ours = {*record.keys, *desired.data}.difference(carried)
    return ADOPT in live.annotations or not live.data.keys() <= ours


def is_overdue(target: Target, plan: Plan) -> bool:
    """Whether a plan that has been applied leaves a Secret without the Keep that was asked for."""
    live = plan.live if target.on_delete is OnDelete.KEEP and plan.record else None
    return bool(live and not (live.namespace_owner or live.writer or live.is_terminating))


def needs_namespace(observed: Observed, live: Secret) -> bool:
    """Whether the reference is missing, or may be from before a restore gave out new UIDs."""
    is_known = live.uid == observed.reported.secret_uid and observed.parent.controls(live)
    return not (live.namespace_owner and is_known)


def with_owner(plan: Plan, live: Secret, namespace: Resource | None) -> Plan:
    """Return the plan with a patch that makes this Namespace an owner, or none."""
    owner = namespace.as_owner(controller=False) if namespace else None
    if _uid(owner) == _uid(live.namespace_owner):
        return plan
    patch = plan.patch or MergePatch(metadata={})
    owners = patch["metadata"].get("ownerReferences", live.owners)
    metadata = patch["metadata"].copy()
    metadata["ownerReferences"] = [
        one for one in (*owners, owner) if one and one != live.namespace_owner
    ]
    return replace(plan, patch=patch | {"metadata": metadata})


def _uid(owner: OwnerReference | None) -> str | None:
    return owner["uid"] if owner else None
