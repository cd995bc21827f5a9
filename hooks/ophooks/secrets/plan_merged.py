"""The rules for a manifest that merges its keys into somebody else's Secret."""

from collections.abc import Mapping
from dataclasses import replace

from ophooks.base import metadata_keys
from ophooks.base.metadata_keys import ALLOW_MERGE, ITEM_LABEL, VAULT_LABEL
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube import managed_fields, secret_rules
from ophooks.kube.objects import Changes, MergePatch, Resource, Secret, encoded, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import generators, manifests, reported_status
from ophooks.resources.requests import SecretRequest, Updates
from ophooks.secrets import nudges, ownership, patches, records, writers
from ophooks.secrets.plans import Action, Observed, Plan


def label_of(secret_name: str) -> str:
    """Return the value of the label that finds a Secret's manifests. A name can be too long."""
    return generators.digest(secret_name)


def precondition(request: SecretRequest, observed: Observed) -> Plan | None:
    """Return the plan for a Secret that no key may be merged into yet, if it is one."""
    live, name = observed.live, request.target.name
    if live is None:
        message = (
            f"There is no Secret named {quoted(name)}, and mode: Merge never makes one. Create it "
            f"with the annotation {ALLOW_MERGE}=true, or set spec.secret.mode to Own."
        )
        return Plan(problem=Problem(Reason.SECRET_NOT_FOUND, message))
    if live.uid == request.parent.uid:
        return None  # The Secret itself asks for the keys.
    if patch := _stop_owning(request, observed, writers.view(live, "")):
        return Plan(Action.RELEASE, patch=patch)
    if live.type in secret_rules.REFUSED_TYPES:
        why, advice = "grants access to the cluster", "Use another Secret."
    elif not writers.allows_merge(live):
        why, advice = "does not allow merging", f"Annotate it with {ALLOW_MERGE}=true."
    elif request.target.type not in (live.type, secret_rules.OPAQUE):
        why, advice = f"has type {quoted(live.type)}", "Remove the type from the manifest."
    else:
        return None
    return Plan(problem=ownership.conflict(live, why, advice))


def fitted(request: SecretRequest, live: Secret) -> SecretRequest:
    """Return the request with the Secret's type, and without annotations that others have set."""
    record, target = records.read_or_infer(live, request), request.target
    theirs = live.annotations.keys() - set(record.annotations)
    annotations = only(target.annotations, target.annotations.keys() - theirs)
    return replace(request, target=replace(target, type=live.type, annotations=annotations))


def is_left_to_others(request: SecretRequest, live: Secret) -> bool:
    """Whether Once has nothing to write, since the Secret has every key and no manifest does."""
    keys, recipe = request.source.named_keys, request.source.recipe
    if request.target.updates is not Updates.ONCE or not keys or (recipe and recipe.includes):
        return False
    is_taken = any(keys.intersection(other.keys) for other in writers.others(live))
    return all(map(live.data.get, keys)) and not is_taken


def clash(
    request: SecretRequest, live: Secret, data: Mapping[str, bytes | None], keyring: Keyring
) -> Problem | None:
    """Return the conflict if a key is somebody else's. None is a value that is yet to be made.

    Values are compared only where the key was synced before. Otherwise the status would tell a
    manifest's author whether they have guessed the owner's value.
    """
    advice = "Give the key another name in this manifest, or "
    for other in writers.others(live):
        if taken := sorted(data.keys() & other.keys):
            why = f"has {listed(taken)} from {other.parent}"
            return ownership.conflict(live, why, f"{advice}drop it from that one.")
    if _is_given(request, live) and request.target.updates is not Updates.ONCE:
        return None
    same = {key for key in managed_fields.synced_keys(live) if live.data.get(key) == data.get(key)}
    if taken := sorted(filter(live.data.get, data.keys() - same - _free_keys(live, keyring))):
        why = f"has its own value for {listed(taken)}"
        return ownership.conflict(live, why, f"{advice}remove it from the Secret.")
    return None


def checked(
    request: SecretRequest, live: Secret, values: ResolvedData, keyring: Keyring
) -> ResolvedData | Problem:
    """Return the values, or the conflict if one of them would replace somebody else's."""
    if problem := clash(request, live, values.data, keyring):
        return problem
    if records.generation_state(live) or request.reported.generated_at:
        return values
    return replace(values, events=())  # No generated value was lost: these are the first.


def spares_generated(live: Secret, values: ResolvedData) -> ResolvedData | Problem:
    """Return an owner's values, or the conflict if one would replace a value of `autogenerate`."""
    if not metadata_keys.asks_to_generate(live.annotations):
        return values
    record = records.read(writers.view(live, metadata_keys.GENERATED_WRITER))
    if record and (taken := sorted(values.data.keys() & record.keys)):
        advice = "Rename the field, or drop the key from the annotation autogenerate."
        return ownership.conflict(live, f"has a generated value for {listed(taken)}", advice)
    return values


def readable(request: SecretRequest, live: Secret) -> Secret:
    """Return the Secret with only the values that a generator may keep as its own.

    Its templates could otherwise show a manifest's author any value in there.
    """
    if _is_given(request, live):
        return live
    left = (one for one in writers.records_of(live) if one.is_abandoned and one.generated)
    record = records.read_or_infer(live, request)
    keys = (*record.keys, *(key for one in left for key in one.keys))
    return _with_keys(live, writers.own_keys(live, replace(record, keys=keys)))


def with_own_keys(secret: Secret) -> Secret:
    """Return a Secret without other writers' keys, so that a rename does not carry them along."""
    record = records.read(secret)
    return _with_keys(secret, writers.own_keys(secret, record)) if record else secret


def leave(live: Secret, keyring: Keyring) -> Plan:
    """Return the plan that takes a manifest's keys out of a Secret that it merged into before."""
    record = records.read(live)
    if not (record and writers.is_active(live)) or live.is_immutable:
        return Plan()
    if record.is_paused and writers.check(live, keyring) is Verdict.CHANGED:
        return Plan(Action.UPDATE, patch=_unfollow(live, None))  # The values are somebody else's.
    keys = live.data.keys() & writers.own_keys(live, record)
    if secret_rules.missing_keys(live.type, live.data.keys() - keys):
        return Plan()
    patch = _unfollow(live, None)
    patch["metadata"]["annotations"] |= dict.fromkeys(record.annotations)
    return Plan(Action.UPDATE, patch=patch | {"data": dict.fromkeys(keys)} if keys else patch)


def is_writer(manifest: Resource, secret: Secret) -> bool:
    """Whether a manifest merges into a Secret, or has yet to take its keys out after a rename."""
    target = manifests.lifecycle(manifest)
    is_asked = bool(target.writer) and target.name == secret.name
    is_previous = reported_status.read(manifest).secret_name == secret.name
    return is_asked or (is_previous and not manifest.controls(secret))


def abandon(live: Secret, keyring: Keyring) -> MergePatch | None:
    """Return the patch for the record of a manifest that is gone. Its keys stay.

    The record stays too while they are as it wrote them, so that a successor may replace them.
    """
    record = records.read(live)
    if record is None:
        return None
    if not writers.own_keys(live, record) or writers.check(live, keyring) is Verdict.CHANGED:
        return _unfollow(live, None)
    return None if record.is_abandoned else _unfollow(live, str(replace(record, is_abandoned=True)))


def needs_sync(manifest: Resource, secret: Secret, keyring: Keyring) -> bool:
    """Whether the Secret shows work for a manifest, or something that its status does not tell."""
    live = writers.view(secret, manifests.record_id(manifest))
    record = records.read(live)
    if not (record and writers.is_active(live) and live.data.keys() >= set(record.keys)):
        return True
    if record.is_paused:
        return False
    synced = reported_status.read(manifest).conditions.get("Synced")
    return not (
        synced
        and synced.status == "True"
        and writers.check(live, keyring) is Verdict.SAME
        and writers.own_keys(live, record) == record.keys
        and live.has(writers.watch_labels(record.items.values(), live), {})
        and not nudges.is_pending(live)
    )


def _free_keys(live: Secret, keyring: Keyring) -> set[str]:
    """Return this writer's keys, and those that a former writer left and nobody has edited."""
    return {
        key
        for one in writers.views(live)
        if (record := records.read(one))
        and (writers.is_active(one) or writers.check(one, keyring) is not Verdict.CHANGED)
        for key in record.keys
    }


def _is_given(request: SecretRequest, live: Secret) -> bool:
    """Whether the Secret's own keys are the parent's to take: it is the parent, or says so."""
    parent = request.parent
    return live.uid == parent.uid or live.annotations.get(metadata_keys.ADOPT) == parent.reference


def _with_keys(secret: Secret, keys: tuple[str, ...]) -> Secret:
    return replace(secret, raw=secret.raw | {"data": encoded(only(secret.data, keys))})


def _stop_owning(request: SecretRequest, observed: Observed, live: Secret) -> MergePatch | None:
    """Return the patch that makes the parent's own Secret one that it merges into, if it is one."""
    parent, record = request.parent, records.read(live)
    was_own = record and record.parent == parent.reference and not live.controller
    is_own = parent.controls(live) or was_own
    if not (is_own and ownership.is_ownable(live)) or records.newer_format(live):
        return None
    record = replace(records.read_or_infer(live, request), parent=parent.reference)
    patch = patches.release_for_good(live, parent, observed.mark)
    patch["metadata"]["annotations"] |= {
        request.target.record_key: str(replace(record, labels=(), annotations=())),
        metadata_keys.ADOPT: parent.reference,  # So that it can go back to owning it.
        metadata_keys.LAST_APPLIED: None,
    }
    return patch


def _unfollow(live: Secret, record: str | None) -> MergePatch:
    """Return the patch that replaces a writer's record, and has the watch forget its items."""
    labels: Changes = {VAULT_LABEL: None, ITEM_LABEL: None, **writers.watch_labels((), live)}
    annotations = {records.key_of(live): record, nudges.key_of(live): None}
    return {"metadata": {"labels": labels, "annotations": annotations}}
