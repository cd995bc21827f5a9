"""Plan a Secret that is the parent's child, which Metacontroller creates and deletes.

`ownership` says who may write it, and `updates` what it should hold.
"""

import json
from collections.abc import Iterable, Sequence
from dataclasses import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ADOPT, BACKUP_LABEL, LAST_APPLIED, OPERATOR_FINALIZER, RECORD
from ophooks.base.problems import Event, Problem, Remedy, listed, quoted
from ophooks.kube import managed_fields, workloads
from ophooks.kube.objects import MergePatch, Resource, Secret, combined, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import kinds
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Source, Target, Updates
from ophooks.secrets import ownership, records, seals, updates
from ophooks.secrets.ownership import Peer
from ophooks.secrets.plans import Action, DesiredSecret, Observed, Offer, Plan
from ophooks.secrets.records import MergedSecret, Record


def without_values(request: SecretRequest, observed: Observed) -> Plan | None:
    target, live = request.target, observed.live
    if live is None:
        return Plan(paused=target.updates) if target.updates is Updates.SUSPENDED else None
    if too_new := records.newer_format(live):
        return retain(observed, too_new)
    is_paused = updates.is_paused(target, live)
    if request.source.is_recoverable and not is_paused:
        return None
    try:
        # This comes before generating, since a conflict is retried often and RSA keys take seconds.
        ownership.claim(request, live, ResolvedData({}))
    except Problem as problem:
        # Once asks only that the Secret exists. But two of our parents cannot both have it.
        is_free = ownership.is_ownable(live) and not records.read(live)
        is_fine = is_paused and (is_free or target.updates is Updates.SUSPENDED)
        return Plan(paused=target.updates) if is_fine else Plan(problem=problem)
    if not is_paused:
        return None
    plan = updates.pause(request, live, observed.keyring)
    if not observed.is_child(live):
        patch = combined(plan.patch, ownership.control_patch(observed, live))
        plan = plan._replace(action=Action.ADOPT, patch=patch)
    return _finished(plan, observed)


def readable(request: SecretRequest, observed: Observed) -> tuple[Secret | None, Secret | None]:
    live, previous = observed.live, observed.previous
    if live is None and request.source.is_recoverable:
        # Metacontroller's copy of a deleted Secret tells which versions must not be undercut.
        live = observed.children.get(request.target.name)
    return live, records.with_own_keys(previous) if isinstance(previous, MergedSecret) else previous


def with_values(request: SecretRequest, values: ResolvedData | Problem, observed: Observed) -> Plan:
    parent, live = observed.parent, observed.live
    if live is None:
        return updates.decide(request, values, observed)
    values = ownership.sparing_generated(live, values)
    failure = values if isinstance(values, Problem) else None
    try:
        claim = ownership.claim(request, live, values)
    except Problem as problem:
        return Plan(problem=problem)
    if claim is Action.SHARE:
        # The garbage collector keeps a Secret while any of its owners exists.
        joined = ownership.owners_patch(live, *live.owners, parent.as_owner(controller=False))
        return Plan(Action.SHARE, patch=None if parent.owns(live) else joined, problem=failure)

    plan = updates.decide(request, values, observed)
    record, desired = plan.record, plan.desired
    if not (record and desired):
        return plan
    if not observed.is_child(live):
        patch = combined(desired.patch(live, record), ownership.control_patch(observed, live))
        plan = plan._replace(action=Action.ADOPT, patch=patch)
    elif plan.events or any(desired.dropped(live, record)):
        # A new random value needs a precondition, so that it cannot replace another new one. And
        # no apply removes a key that another field manager shares, as after a restore.
        plan = plan._replace(patch=desired.patch(live, record))
    if ownership.leaves_shared_item(request, live, values):
        plan = plan._replace(offer=Offer.AND_SHARE if failure else Offer.AND_LEAVE)
    return _finished(plan, observed)


def retain(observed: Observed, problem: Problem | None = None) -> Plan:
    """Return the plan that leaves a Secret exactly as it is, also for when planning has failed."""
    parent, live, target = observed.parent, observed.live, observed.lifecycle
    if live is None or not parent.controls(live):
        return Plan(problem=problem)
    if records.newer_format(live):
        return Plan(Action.RETAIN, DesiredSecret.as_written(live), problem, live)
    if target and updates.is_paused(target, live):  # Even under an invalid spec or an earlier name.
        request = SecretRequest(parent, Source(), replace(target, mode=Mode.OWN, record_id=""))
        return updates.pause(request, live, observed.keyring)._replace(problem=problem)
    before = records.read_or_infer(live, SecretRequest(parent, Source(), Target(live.name)))
    metadata = only(live.labels, before.labels), only(live.annotations, before.annotations)
    request = SecretRequest(parent, Source(), Target(live.name, live.type, *metadata))
    desired = updates.last_good(request, live, before, observed.keyring)
    return Plan(Action.RETAIN, desired, problem, live, records.read(live))


def if_in_place(request: SecretRequest, observed: Observed) -> Plan | None:
    """Return the plan for a Secret that needs no write, unless an item has changed."""
    live, keyring = observed.live, observed.keyring
    if not (live and (record := records.read(live))) or seals.is_changed(live, keyring):
        return None
    desired = updates.last_good(request, live, record, keyring)
    plan = _finished(Plan(Action.RETAIN, desired, live=live, record=record), observed)
    plan = with_own_write(plan, observed)
    return None if plan.writes or plan.needs_namespace else plan


def unrequested(observed: Observed, *, is_replaced: bool, successor: Secret | None = None) -> Plan:
    """Return the plan for a child that is no longer asked for. `successor` has its new name."""
    parent, live, reported = observed.parent, observed.live, observed.reported
    if live is None:
        return Plan()
    if parent.controls(live) and (too_new := records.newer_format(live)):
        return retain(observed, too_new)
    # A custom resource keeps one that has lost its record by its name, but never deletes it.
    has_last_name = live.name == (reported.secret_name or parent.name)
    is_known = records.read(live) or not reported.has_status or (has_last_name and not is_replaced)
    if not (is_known and parent.controls(live) and ownership.is_ownable(live)):
        # It is a copy with our owner reference, or it was given away.
        if live.uid != observed.children[live.name].uid:
            return Plan()
        patch = ownership.release_patch(observed, live)
        return Plan(Action.RELEASE, patch=patch if parent.controls(live) else None)
    if is_replaced:
        plan = _replaced(observed, live, successor)
    else:  # Until all that the parent now asks for exists, so that a typo costs pods no Secret.
        plan = _finished(retain(observed), observed)
    if workloads.kind_of(parent.raw) and (is_replaced or len(live.owners) > 1):
        return plan._replace(offer=Offer.AND_LEAVE if is_replaced else Offer.AND_SHARE)
    return plan


def renamed(observed: Observed, live: Secret) -> Plan:
    """Give the Secret of an earlier name its lost owner or label back, or nothing deletes it."""
    parent, target = observed.parent, observed.lifecycle
    is_kept = (target and target.on_delete is OnDelete.KEEP) or ADOPT in live.annotations
    is_lost = not live.owners or (parent.controls(live) and not live.has(*observed.mark))
    if (live.namespace_owner and is_kept) or records.id_of(live) or not is_lost:
        return Plan()
    is_own = live.uid == observed.reported.secret_uid or ownership.is_recorded_for(parent, live)
    patch = MergePatch(metadata={"labels": dict(observed.mark.labels)})
    if not live.owners:
        patch["metadata"]["ownerReferences"] = [parent.as_owner(controller=True)]
    return Plan(Action.ADOPT, live=live, patch=patch) if is_own and records.read(live) else Plan()


def parent_deleted(observed: Observed) -> Plan:
    """Return the plan for a Secret of a workload that is being deleted, which others may need."""
    parent, live = observed.parent, observed.live
    if live is None or (parent.controls(live) and records.newer_format(live)):
        return Plan()
    # The official operator made only the first of several workloads an owner.
    is_operators = parent.owns(live) and OPERATOR_FINALIZER in parent.finalizers
    may_have_peers = parent.controls(live) if len(live.owners) > 1 else is_operators
    return Plan(offer=Offer.AND_LEAVE if may_have_peers else None)


def controller_gone(live: Secret) -> Plan:
    """Return the plan that gives a shared Secret a new controller, if it has none."""
    if live.controller or not (sharers := ownership.sharers(live)):
        return Plan()
    # An owner that no longer asks for the Secret will let it go, as any controller would.
    patch = ownership.transfer_patch(live, sharers[:1])
    return Plan(Action.TRANSFER, patch=patch, offer=Offer.AND_LEAVE)


def orphan_patch(secret: Resource) -> MergePatch | None:
    """Return the patch that removes the copy of the data from a Secret that no sync reaches."""
    if secret.owners or not (RECORD in secret.annotations and records.read(secret)):
        return None
    patch = MergePatch(metadata={"annotations": {LAST_APPLIED: None}})
    return patch if managed_fields.has_applied_copy(secret) else None


def transfer(observed: Observed, live: Secret, offer: Offer, peers: Sequence[Peer]) -> Plan | None:
    """Return the plan that gives a Secret to the other workloads that ask for it, if any do."""
    owners = [peer.owner for peer in peers]
    if offer is Offer.AND_SHARE:
        # Two workloads that cannot write it would pass it back and forth for ever.
        able = [peer.owner for peer in peers if peer.can_write]
        others = [owner for owner in owners if owner not in able]
        owners = [*able, *others, observed.parent.as_owner(controller=False)] if able else []
    return Plan(Action.TRANSFER, patch=ownership.transfer_patch(live, owners)) if owners else None


def without_write(plan: Plan, observed: Observed) -> Plan:
    """Return a plan with the same status, that leaves what another writer made of the Secret."""
    live, plan = observed.live, plan._replace(patch=None, events=())
    if live and plan.desired and observed.is_child(live):
        return plan._replace(action=Action.RETAIN, desired=DesiredSecret.as_written(live))
    return plan._replace(action=Action.NONE, desired=None, needs_namespace=False)


def with_own_write(plan: Plan, observed: Observed) -> Plan:
    """Return the plan with our patch in place of Metacontroller's apply, where that does harm.

    Its default strategy copies the answer into an annotation. Its server-side apply has no
    precondition, so it could undo an edit that is to stay.
    """
    live, desired = plan.live, plan.desired
    if not (live and desired) or records.id_of(live) or records.newer_format(live):
        return plan
    if not (plan.action is Action.ADOPT or observed.parent.controls(live)):
        return plan
    # After a switch to the default strategy, a large Secret would never show that switch.
    can_apply = plan.is_written or desired.fits_default_strategy()
    if managed_fields.is_applied_server_side(live) and can_apply and not plan.keeps_edits:
        return plan
    patch = plan.patch or MergePatch(metadata={})
    if not plan.is_written:
        patch = combined(desired.patch(live, plan.record or Record(live.address)), patch)
    if managed_fields.has_applied_copy(live):
        # This is what Metacontroller would store for the answer, so it need not write again.
        copy = json.dumps(_without_fields(live, observed), separators=(",", ":"), sort_keys=True)
        patch["metadata"].setdefault("annotations", {})[LAST_APPLIED] = copy
    if entries := managed_fields.taken_from_engine(live):
        patch["metadata"]["managedFields"] = entries  # So that an answer without them removes none.
    return plan._replace(patch=patch) if patch["metadata"] else plan


def children(plans: Iterable[Plan], observed: Observed) -> list[Json]:
    """Return the Secrets for Metacontroller to apply. It deletes a child that is left out."""
    return [_child(plan, plan.desired, observed) for plan in plans if plan.desired]


def _child(plan: Plan, desired: DesiredSecret, observed: Observed) -> Json:
    if not (live := plan.live):
        return desired.manifest(None)
    # Without the patch of `with_own_write`, Metacontroller removes what an answer leaves out.
    if managed_fields.has_applied_copy(live) or managed_fields.taken_from_engine(live):
        return (DesiredSecret.as_written(live) if plan.paused else desired).manifest(live)
    # Metacontroller creates a child that it has not seen. After a deletion, that needs the data.
    is_applied = live.name not in observed.children or managed_fields.is_applied_server_side(live)
    needs_fields = is_applied and not plan.keeps_edits
    return desired.manifest(live) if needs_fields else _without_fields(live, observed)


def _without_fields(live: Secret, observed: Observed) -> Json:
    """Return a child that keeps the Secret in being, and says nothing of its content."""
    empty = DesiredSecret(live.namespace, live.name, live.type, *observed.mark, {})
    return empty.manifest(Secret(live.raw | {"data": None}))


def _finished(plan: Plan, observed: Observed) -> Plan:
    """Add the Event for a change that Metacontroller has written, and the deletion policy."""
    if plan.live and (written := updates.change_events(plan.live, observed)):
        plan = plan._replace(events=written + plan.events)
    return _with_deletion_policy(plan, observed)


def _with_deletion_policy(plan: Plan, observed: Observed) -> Plan:
    """Have the plan add or remove the Namespace as an owner, by which a Secret is kept."""
    target, live, record, desired = observed.lifecycle, plan.live, plan.record, plan.desired
    if not (target and live and record and desired) or live.is_terminating:
        return plan
    if not ((is_controller := observed.parent.controls(live)) or plan.action is Action.ADOPT):
        return plan
    if target.on_delete:
        is_kept = target.on_delete is OnDelete.KEEP
    else:
        carried = record.generated.carried if record.generated else ()
        ours = {*record.keys, *desired.data}.difference(carried)
        # With Merge, the manifest has turned to that mode, and cannot let go of this Secret yet.
        is_kept = target.mode is Mode.MERGE or ADOPT in live.annotations
        is_kept |= not live.data.keys() <= ours
        is_kept |= _is_only_copy(observed, live, plan.problem)
    if not is_kept:
        return plan._replace(patch=ownership.with_namespace_owner(live, plan.patch, None))
    # The reference may be from before a restore gave out new UIDs.
    is_known = live.namespace_owner and is_controller and live.uid == observed.reported.secret_uid
    return plan._replace(needs_namespace=not is_known)


def _is_only_copy(observed: Observed, live: Secret, problem: Problem | None) -> bool:
    """Whether a manifest's Secret may have a generated value that exists nowhere else."""
    if kinds.kind_of(observed.parent.raw) not in kinds.GENERATORS:
        return False
    if not (state := records.generation_state(live)):
        return True  # It is being taken over, so any key may be one.
    if not state.item:
        return bool(state.keys)
    # The item of spec.store has no previous value, no edit by hand, and nothing once it is gone.
    is_in_doubt = problem is not None and problem.reason.remedy is not Remedy.TIME
    return bool(state.previous) or is_in_doubt or seals.is_changed(live, observed.keyring)


def _replaced(observed: Observed, live: Secret, successor: Secret | None) -> Plan:
    """Return the plan that deletes a replaced child, unless it is kept or holds others' values."""
    target, record = observed.lifecycle, records.read(live) or Record(live.address)
    on_delete = target.on_delete if target else None
    is_kept = on_delete is OnDelete.KEEP or (target and not on_delete and ADOPT in live.annotations)
    others = sorted(live.data.keys() - {*successor.data, *record.keys}) if successor else []
    if record.is_paused and not on_delete and seals.is_changed(live, observed.keyring):
        others = sorted(live.data)
    # A backup that is kept could bring back values that have since changed.
    if BACKUP_LABEL in live.labels or not (is_kept or others):
        return Plan(Action.DELETE)
    why = "it is kept" if is_kept else f"somebody else has written {listed(others)} to it"
    message = f"The Secret {quoted(live.name)} is no longer updated, but stays, because {why}. "
    message += "Delete it when that is not needed."
    event = Event("Normal" if is_kept else "Warning", "OldSecretKept", message)
    patch = ownership.release_patch(observed, live, for_good=not is_kept)
    return Plan(Action.RELEASE, patch=patch, events=(event,))
