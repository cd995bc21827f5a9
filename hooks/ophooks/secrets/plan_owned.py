"""Plan what happens to one Secret. `ownership` says who may write it, and `updates` what."""

from dataclasses import replace

from ophooks.base.metadata_keys import ADOPT
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube import workloads
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Source, Updates
from ophooks.secrets import (
    data_changes,
    desired_secrets,
    ownership,
    patches,
    pausing,
    plan_merged,
    records,
    updates,
    writers,
)
from ophooks.secrets.ownership import Claim
from ophooks.secrets.plans import Action, Handover, Intent, Observed, Plan, Requested, Unrequested


def plan(intent: Intent, observed: Observed, keyring: Keyring) -> Plan:
    """Return what to do with the observed Secret. It makes no call and changes nothing."""
    live = observed.live
    too_new = records.newer_format(live) if live else None
    if live and too_new and (observed.parent.controls(live) or isinstance(intent, Requested)):
        return retain(observed, keyring, too_new)
    if isinstance(intent, Requested):
        found = _requested(intent, observed, keyring)
        # A change that our patch writes is reported with it.
        if found.live and observed.now and intent.request.target.mode is Mode.OWN:
            written = data_changes.events(found.live, observed.reported, observed.now)
            return replace(found, events=written + found.events) if written else found
        return found
    if live is None:
        return Plan()
    if isinstance(intent, Unrequested):
        return _unrequested(intent, observed, live, keyring)
    return _handover(intent, observed, live)


def without_values(request: SecretRequest, observed: Observed, keyring: Keyring) -> Plan | None:
    """Return the plan for a request if it needs no values, so that none are fetched or made."""
    target, live = request.target, observed.live
    if target.writer and (refusal := plan_merged.precondition(request, observed)):
        return refusal
    if not pausing.applies(target, live):
        is_left = live and target.writer and plan_merged.is_left_to_others(request, live)
        return Plan(paused=target.updates) if is_left else None
    if live is None or (target.writer and not records.read(live)):
        return Plan(paused=target.updates)
    try:
        claim = Claim.OURS if target.writer else ownership.claim(request, live, ResolvedData({}))
    except Problem as problem:
        # Once asks only that the Secret exists. But two of our parents cannot both have it.
        is_free = ownership.is_ownable(live) and not records.read(live)
        is_fine = is_free or target.updates is Updates.SUSPENDED
        return Plan(paused=target.updates) if is_fine else Plan(problem=problem)
    found = pausing.plan(request, live, keyring)
    if target.writer or (claim is Claim.OURS and observed.mark.is_on(live)):
        return found
    patch = patches.take_control(live, found.patch, observed.parent, observed.mark)
    return replace(found, action=Action.ADOPT, patch=patch)


def retain(observed: Observed, keyring: Keyring, problem: Problem | None = None) -> Plan:
    """Return the plan that leaves a Secret exactly as it is, also for when planning has failed."""
    live = observed.live
    if live is None or not observed.parent.controls(live):
        return Plan(problem=problem)
    if paused := _paused(observed, live, keyring):
        return replace(paused, problem=problem)
    desired = desired_secrets.unchanged(observed.parent, live, keyring)
    return Plan(Action.RETAIN, desired, problem, live, records.read(live))


def without_write(found: Plan, observed: Observed) -> Plan:
    """Return a plan with the same status, that leaves what another writer made of the Secret."""
    live, desired, record = observed.live, found.desired, found.record
    found = replace(found, action=Action.NONE, desired=None, patch=None, events=())
    if not (
        live and desired and record and observed.parent.controls(live) and observed.mark.is_on(live)
    ):
        return found
    as_it_is = replace(
        desired,
        labels=only(live.labels, [*desired.labels, *record.labels]),
        annotations=only(live.annotations, [*desired.annotations, *record.annotations]),
        data=only(live.data, [*desired.data, *record.keys]),
    )
    return replace(found, action=Action.RETAIN, desired=as_it_is)


def _paused(observed: Observed, live: Secret, keyring: Keyring) -> Plan | None:
    """Return the plan that pauses a Secret, even under an invalid spec or an earlier name."""
    target = observed.lifecycle
    if not (target and pausing.applies(target, live)) or records.newer_format(live):
        return None
    target = replace(target, mode=Mode.MERGE if live.writer else Mode.OWN, writer=live.writer)
    return pausing.plan(SecretRequest(observed.parent, Source(), target), live, keyring)


def _requested(intent: Requested, observed: Observed, keyring: Keyring) -> Plan:
    request, values, parent, live = intent.request, intent.values, observed.parent, observed.live
    if found := without_values(request, observed, keyring):
        return found
    is_child = request.target.mode is Mode.OWN
    if live and live.writer:
        request = plan_merged.fitted(request, live)
        if not isinstance(values, Problem):
            values = plan_merged.checked(request, live, values, keyring)
        # With no record here, the status goes on naming the Secret that has the keys.
        if (
            isinstance(values, Problem)
            and not records.read(live)
            and (values.reason is Reason.CONFLICT or observed.previous)
        ):
            return Plan(problem=values)
    elif live and not isinstance(values, Problem):
        values = plan_merged.spares_generated(live, values)
    failure = values if isinstance(values, Problem) else None
    try:
        claim = ownership.claim(request, live, values) if live and is_child else Claim.OURS
    except Problem as problem:
        return Plan(problem=problem)
    if live and claim is Claim.SHARED:
        patch = None if parent.owns(live) else patches.share(live, parent)
        return Plan(Action.SHARE, patch=patch, problem=failure)
    is_leaving = live and is_child and ownership.leaves_shared_item(request, live, values)
    if live and is_leaving and (moved := transfer(observed, live, keeps_share=bool(failure))):
        return moved

    found = updates.decide(request, live, values, keyring, observed.previous, observed.now)
    record, desired = found.record, found.desired
    if not (live and record and desired):
        return found
    if is_child and (claim is Claim.ADOPTABLE or not observed.mark.is_on(live)):
        patch = patches.adopt(live, record, desired, parent, observed.mark)
        return replace(found, action=Action.ADOPT, patch=patch)
    # A new random value is written with a precondition, so that it cannot replace another new one.
    if is_child and not (found.events or patches.drops_anything(live, record, desired)):
        return found
    # Somebody else's Secret gets its record even in an outage. Pods may start without our keys
    # meanwhile, and the record is what lets them be restarted when the keys come.
    is_due = is_child or not found.is_written
    return replace(found, patch=patches.rewrite(live, record, desired)) if is_due else found


def _unrequested(intent: Unrequested, observed: Observed, live: Secret, keyring: Keyring) -> Plan:
    """Keep a child until it is replaced, so that a typo costs no Secret that pods still need."""
    parent = observed.parent
    on_delete = observed.lifecycle.on_delete if observed.lifecycle else None
    if live.writer:
        if not intent.is_replaced:
            return (writers.is_active(live) and _paused(observed, live, keyring)) or Plan()
        return Plan() if on_delete is OnDelete.KEEP else plan_merged.leave(live, keyring)
    if not ownership.is_own_child(parent, observed.reported, live, to_delete=intent.is_replaced):
        return release(observed)
    may_be_shared = workloads.kind_of(parent.raw) and (intent.is_replaced or len(live.owners) > 1)
    if may_be_shared and (moved := transfer(observed, live, keeps_share=not intent.is_replaced)):
        return moved
    if not intent.is_replaced:
        return retain(observed, keyring)

    stays = f"The Secret {quoted(live.name)} is no longer updated, but stays"
    advice = "Delete it when that is not needed."
    is_given = observed.lifecycle and not on_delete and ADOPT in live.annotations
    if on_delete is OnDelete.KEEP or is_given:
        event = Event("Normal", "OldSecretKept", f"{stays}, because it is kept. {advice}")
        patch = patches.release(live, parent, observed.mark)
        return Plan(Action.RELEASE, patch=patch, events=(event,))
    others = ownership.keys_only_in(live, intent.successor) if intent.successor else []
    if (record := records.read(live)) and record.is_paused and not on_delete:
        is_renewed = writers.check(live, keyring) is Verdict.CHANGED
        others = sorted(live.data) if is_renewed else others
    if others:
        message = f"{stays}, because somebody else has written {listed(others)} to it. {advice}"
        patch = patches.release_for_good(live, parent, observed.mark)
        event = Event("Warning", "OldSecretKept", message)
        return Plan(Action.RELEASE, patch=patch, events=(event,))
    return Plan(Action.DELETE)


def _handover(intent: Handover, observed: Observed, live: Secret) -> Plan:
    parent = observed.parent
    match intent:
        case Handover.RENAMED if ownership.was_released(parent, observed.reported, live):
            return Plan(Action.ADOPT, live=live, patch=patches.readopt(parent, observed.mark))
        case Handover.RENAMED if ownership.will_be_released(parent, observed.reported, live):
            # By the time it is released, the status may no longer name it.
            return Plan(Action.ADOPT, live=live, patch=patches.relabel(observed.mark))
        case Handover.PARENT_DELETED if ownership.may_have_peers(parent, live):
            return transfer(observed, live, keeps_share=False) or Plan()
        case Handover.CONTROLLER_GONE if live.controller is None and ownership.sharers(live):
            # An owner that no longer asks for the Secret will let it go, as any controller would.
            patch = patches.transfer(live, ownership.sharers(live)[:1])
            return transfer(observed, live, keeps_share=False) or Plan(Action.TRANSFER, patch=patch)
    return Plan()


def release(observed: Observed) -> Plan:
    """Return the plan for a child that is a copy with our owner reference, or was given away."""
    parent, live = observed.parent, observed.live
    if live is None or live.uid != observed.children[live.name].uid:
        return Plan()
    patch = patches.release(live, parent, observed.mark) if parent.controls(live) else None
    return Plan(Action.RELEASE, patch=patch)


def transfer(observed: Observed, live: Secret, keeps_share: bool) -> Plan | None:
    """Return the plan that gives a Secret to the other workloads that ask for it, if any do."""
    if observed.peers is None:
        return Plan(Action.FIND_PEERS)
    owners = [peer.owner for peer in observed.peers]
    if keeps_share:
        # Two workloads that cannot write it would pass it back and forth for ever.
        able = [peer.owner for peer in observed.peers if peer.can_write]
        others = [owner for owner in owners if owner not in able]
        owners = [*able, *others, observed.parent.as_owner(controller=False)] if able else []
    return Plan(Action.TRANSFER, patch=patches.transfer(live, owners)) if owners else None
