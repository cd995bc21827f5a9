"""Plan the keys that we patch into somebody else's Secret.

A manifest with `mode: Merge` asks for them, or the Secret itself does, by an item path or by
mittwald's annotations.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import timedelta

from msgspec import structs

from ophooks.base import metadata_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import ALLOW_MERGE, ITEM_LABEL, VAULT_LABEL
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.kube import managed_fields, secret_rules
from ophooks.kube.objects import Changes, MergePatch, Resource, Secret, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import kinds, manifests, requests
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Source, Target, Updates
from ophooks.secrets import nudges, ownership, records, seals, updates
from ophooks.secrets.ownership import conflict
from ophooks.secrets.plans import Action, Observed, Plan, is_synced

_HOOK_TAKES = timedelta(seconds=5)


def without_values(request: SecretRequest, observed: Observed) -> Plan | None:
    target, live = request.target, observed.live
    if live is None:
        message = (
            f"There is no Secret named {quoted(target.name)}, and mode: Merge never makes one. "
            f"Create it with the annotation {ALLOW_MERGE}=true, or set spec.secret.mode to Own."
        )
        return Plan(problem=Problem(Reason.SECRET_NOT_FOUND, message))
    if too_new := records.newer_format(live):
        return Plan(problem=too_new)
    if live.uid == request.parent.uid:
        return None  # The Secret itself asks for the keys.
    if patch := _stop_owning(request, observed, records.view(live, "")):
        return Plan(Action.RELEASE, patch=patch)
    if problem := _refusal(target, live):
        return Plan(problem=problem)
    if updates.is_paused(target, live) and records.read(live):
        return updates.pause(request, live, observed.keyring)
    is_left = target.updates is Updates.SUSPENDED or _is_left_to_others(request, live)
    return Plan(paused=target.updates) if is_left else None


def readable(request: SecretRequest, observed: Observed) -> tuple[Secret | None, Secret | None]:
    """Return the live and the previous Secret without others' values, which a template may show."""
    live, previous = observed.live, observed.previous
    if live and previous and not records.read(live):
        live = None
    if live and not _is_given(request, live):
        left = (other for other in records.read_all(live) if other.is_abandoned and other.generated)
        record = records.read_or_infer(live, request)
        keys = (*record.keys, *(key for other in left for key in other.keys))
        live = records.with_own_keys(live, structs.replace(record, keys=keys))
    return live, previous and records.with_own_keys(previous)


def with_values(request: SecretRequest, values: ResolvedData | Problem, observed: Observed) -> Plan:
    live = observed.live
    assert live, "a missing Secret needs no values"
    if not request.target.record_id:
        values = ownership.sparing_generated(live, values)
    else:
        if isinstance(values, ResolvedData):
            values = clash(request, live, values.data, observed.keyring) or values
        # The Secret keeps its type, and the annotations that others have set.
        target = request.target
        theirs = live.annotations.keys() - set(records.read_or_infer(live, request).annotations)
        annotations = only(target.annotations, target.annotations.keys() - theirs)
        request = replace(request, target=replace(target, type=live.type, annotations=annotations))
        # With no record here, the status goes on naming the Secret that has the keys.
        failure = values if isinstance(values, Problem) and not records.read(live) else None
        if failure and (failure.reason is Reason.CONFLICT or observed.previous):
            return Plan(problem=failure)
    plan = updates.decide(request, values, observed)
    # The Secret gets its record even in an outage. Pods may start without our keys meanwhile, and
    # the record is what lets them be restarted when the keys come.
    if plan.record and plan.desired and not plan.is_written:
        patch = plan.desired.patch(live, plan.record)
        if isinstance(values, ResolvedData):  # This sync may have seen a rotation before the watch.
            patch["metadata"]["annotations"] |= nudges.for_siblings(live, values.items.values())
        return plan._replace(patch=patch)
    return plan


def waits_for_siblings(observed: Observed) -> bool:
    """Whether the Secret's hook is about to write a rotation, which another patch would fail."""
    live, nudged_for = observed.live, observed.parent.annotations.get(metadata_keys.NUDGE)
    if not (live and records.id_of(live) and nudges.has_news(live)):
        return False
    # The wait ends when the hook nudges the manifest, and after a few seconds in any case.
    at = managed_fields.last_annotated(live, nudges.key_of(live))
    is_recent = at and abs(observed.now - at) < _HOOK_TAKES and nudged_for != str(live.version)
    return bool(is_recent) and sum(map(nudges.has_news, records.views(live))) > 1


def unrequested(observed: Observed, live: Secret, *, is_replaced: bool) -> Plan:
    """Return the plan that takes a manifest's keys out of a Secret that it merged into before."""
    target, record, keyring = observed.lifecycle, records.read(live), observed.keyring
    if not (target and record and records.is_active(live)):
        return Plan()
    if not is_replaced and updates.is_paused(target, live):
        target = replace(target, mode=Mode.MERGE, record_id=records.id_of(live))
        return updates.pause(SecretRequest(observed.parent, Source(), target), live, keyring)
    if not is_replaced or target.on_delete is OnDelete.KEEP or live.is_immutable:
        return Plan()
    patch = _unfollow(live, None)
    if record.is_paused and seals.is_changed(live, keyring):
        return Plan(Action.UPDATE, patch=patch)  # The values are somebody else's.
    keys = live.data.keys() & records.own_keys(live, record)
    if secret_rules.missing_keys(live.type, live.data.keys() - keys):
        return Plan()
    patch["metadata"]["annotations"] |= dict.fromkeys(record.annotations)
    return Plan(Action.UPDATE, patch=patch | {"data": dict.fromkeys(keys)} if keys else patch)


def clash(
    request: SecretRequest, live: Secret, data: Mapping[str, bytes | None], keyring: Keyring
) -> Problem | None:
    """Return the conflict if a key is somebody else's. None is a value that is yet to be made."""
    advice = "Give the key another name in this manifest, or "
    for other in records.others(live):
        if taken := sorted(data.keys() & other.keys):
            why = f"has {listed(taken)} from {other.parent}"
            return conflict(live, why, f"{advice}drop it from that one.")
    if _is_given(request, live) and request.target.updates is not Updates.ONCE:
        return None
    # Only synced keys are compared, or a status would tell whether a guess of a value is right.
    free = {key for key in managed_fields.synced_keys(live) if live.data.get(key) == data.get(key)}
    for view, record in zip(records.views(live), records.read_all(live), strict=True):
        if records.is_active(view) or not seals.is_changed(view, keyring):
            free.update(record.keys)  # Its own, or a former writer's that nobody has edited.
    if taken := sorted(filter(live.data.get, data.keys() - free)):
        why = f"has its own value for {listed(taken)}"
        return conflict(live, why, f"{advice}remove it from the Secret.")
    return None


def is_writer(manifest: Resource, secret: Secret) -> bool:
    """Whether a manifest merges into a Secret, or has yet to take its keys out after a rename."""
    target = manifests.lifecycle(manifest)
    is_asked = target.mode is Mode.MERGE and target.name == secret.name
    is_previous = requests.reported_status(manifest).secret_name == secret.name
    return is_asked or (is_previous and not manifest.controls(secret))


def abandon(live: Secret, record: records.Record, keyring: Keyring) -> MergePatch | None:
    """Return the patch for the record of a manifest that is gone. Its keys stay."""
    if not (keys := records.own_keys(live, record)) or seals.is_changed(live, keyring):
        patch = _unfollow(live, None)
    elif record.is_abandoned:
        return None
    else:  # They are as it wrote them, so the record lets a successor replace them.
        patch = _unfollow(live, str(structs.replace(record, is_abandoned=True)))
    if live.managed_fields and not record.is_abandoned:
        # Argo CD ignores the keys that ophooks manages, also when Git gives one a value.
        patch["metadata"]["managedFields"] = managed_fields.without_our_keys(live, keys)
    return patch


def needs_sync(manifest: Resource, secret: Secret, keyring: Keyring) -> bool:
    """Whether the Secret shows work for a manifest, or something that its status does not tell."""
    if manifest.annotations.get(metadata_keys.NUDGE) == secret.metadata["resourceVersion"]:
        return False
    live = records.view(secret, manifests.record_id(manifest))
    record = records.read(live)
    if not (record and records.is_active(live) and live.data.keys() >= set(record.keys)):
        return True
    return not record.is_paused and not (
        is_synced(requests.reported_status(manifest))
        and seals.check_seal(live, keyring) is Verdict.SAME
        and records.own_keys(live, record) == record.keys
        and live.has(records.watch_labels(record.items.values(), live), {})
        and not nudges.is_pending(live)
    )


def only_lacks_values(manifest: Resource, secret: Secret, keyring: Keyring) -> bool:
    """Whether a manifest's status says Synced, but the Secret has lost keys or been nudged."""
    live = records.view(secret, manifests.record_id(manifest))
    reported = requests.reported_status(manifest)
    was_synced = is_synced(reported) and reported.secret_name == secret.name
    is_current = reported.observed_generation == manifest.generation and not manifest.is_terminating
    if nudges.is_pending(live):
        # A generator is nudged in any case, so that no two syncs make or store its values at once.
        lacks = nudges.has_news(live) and manifest.kind == kinds.ITEM.name
    else:
        lacks = not records.read(live) or seals.has_lost_keys(live, keyring)
    return was_synced and is_current and lacks


def _refusal(target: Target, live: Secret) -> Problem | None:
    if live.type in secret_rules.REFUSED_TYPES:
        return conflict(live, "grants access to the cluster", "Use another Secret.")
    if not records.allows_merge(live):
        return conflict(live, "does not allow merging", f"Annotate it with {ALLOW_MERGE}=true.")
    if target.type not in (live.type, secret_rules.OPAQUE):
        return conflict(live, f"has type {quoted(live.type)}", "Remove the type from the manifest.")
    return None


def _is_left_to_others(request: SecretRequest, live: Secret) -> bool:
    """Whether Once has nothing to write, since the Secret has every key and no manifest does."""
    keys, recipe = request.source.named_keys, request.source.recipe
    if request.target.updates is not Updates.ONCE or not keys or (recipe and recipe.includes):
        return False
    is_taken = any(keys.intersection(other.keys) for other in records.others(live))
    return all(map(live.data.get, keys)) and not is_taken


def _is_given(request: SecretRequest, live: Secret) -> bool:
    """Whether the Secret's own keys are the parent's to take: it is the parent, or says so."""
    parent = request.parent
    return live.uid == parent.uid or live.annotations.get(metadata_keys.ADOPT) == parent.reference


def _stop_owning(request: SecretRequest, observed: Observed, live: Secret) -> MergePatch | None:
    """Return the patch that makes the parent's own Secret one that it merges into, if it is one."""
    parent, record = request.parent, records.read(live)
    was_own = record and record.parent == parent.reference and not live.controller
    is_own = parent.controls(live) or was_own
    if not (is_own and ownership.is_ownable(live)) or records.newer_format(live):
        return None
    record = records.read_or_infer(live, request)
    record = structs.replace(record, parent=parent.reference, labels=(), annotations=())
    patch = ownership.release_patch(observed, live, for_good=True)
    patch["metadata"]["annotations"][request.target.record_key] = str(record)
    patch["metadata"]["annotations"][metadata_keys.ADOPT] = parent.reference  # For the way back.
    return patch


def _unfollow(live: Secret, record: str | None) -> MergePatch:
    """Return the patch that replaces a writer's record, and has the watch forget its items."""
    labels: Changes = {VAULT_LABEL: None, ITEM_LABEL: None, **records.watch_labels((), live)}
    annotations = {records.key_of(live): record, nudges.key_of(live): None}
    return {"metadata": {"labels": labels, "annotations": annotations}}
