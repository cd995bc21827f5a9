"""Turn a plan into a status. It tells what has been observed, never what was just asked for."""

from datetime import datetime

import msgspec

from ophooks.base.formats import Json, digest, not_future, present
from ophooks.base.problems import Note, Reason, Remedy
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource, timestamp
from ophooks.resources import kinds, manifests, requests
from ophooks.resources.requests import Condition, Mode, OnDelete, SecretRequest, Updates
from ophooks.secrets import records
from ophooks.secrets.plans import Observed, Plan

NOT_KEPT = Note(
    "NotKept",
    "OwnerChangeForbidden",
    "The Kubernetes API refuses to make the Namespace an owner of the Secret, so deleting this "
    "manifest would delete the Secret. Check the ClusterRole ophooks and any admission policy.",
)

_PAUSED = "spec.suspend is true, so nothing is read, updated or repaired. Remove it to resume."
SUSPENDED = Condition("Suspended", "True", "Suspended", _PAUSED)


def build(observed: Observed, request: SecretRequest | None, plan: Plan, now: datetime) -> Json:
    """Return a custom resource's status. While a new name has no Secret, it names the last."""
    parent, live = observed.parent, plan.live or observed.previous
    if plan.keeps_status and not live:
        return requests.PENDING
    reported = requests.reported_status(parent)
    record = plan.record or (records.read(live) if live else None)
    owned = live if live and not records.id_of(live) else None  # Its UID lets the parent adopt it.
    change, expires = (record.changed, record.expires) if record else (None, None)
    expiring = expires.note(live.name, now) if live and expires else None
    conditions = _conditions(parent, request, plan)
    for note in filter(None, (*plan.notes, expiring)):
        conditions.append(Condition(note.topic, "True", note.reason, note.message))
    # The status keeps the origins and the sections while the Secret is missing.
    held, lists = record.items if record else reported.held, (record or reported).list_versions
    origins = [
        {"path": str(path), "item": str(ref), "list": str(lists[ref.path])}
        for path, ref in sorted(held.items(), key=str)
        if ref.path in lists
    ]
    sections = (record if record and record.keys else reported).key_sections
    status: Json = {
        "observedGeneration": parent.generation,
        "conditions": [dated(parent, condition, now) for condition in conditions],
        "secretName": live and live.name,
        "secretUID": owned and owned.uid,
        "dataChangedAt": timestamp(change.at) if change else reported.data_changed_at or None,
        "expiresAt": expires and timestamp(expires.at),
        "origins": origins or None,
        "keySections": list(sections) if sections else None,
    }
    if live and record and (paths := records.paths_in_order(live, record)):
        requested = request.source.paths if request else ()
        main = requested[0] if set(requested) == set(paths) else paths[0]
        if not record.generated:
            status |= {"itemPath": str(main), "itemVersion": record.items[main].version}
        if record.spec_seal:
            versions = sorted((str(path), ref.version) for path, ref in record.items.items())
            status["items"] = [{"path": path, "version": version} for path, version in versions]
    if kinds.kind_of(parent.raw) in kinds.GENERATORS:
        # The time outlives a deleted Secret, so that the next one is known to replace values.
        state = record.generated if record else None
        status["generatedAt"] = timestamp(state.made_at) if state else reported.generated_at or None
        if live and not state:
            spec = parent.raw.get("spec")
            revision = str(spec.get("revision") or "") if isinstance(spec, dict) else ""
            status["revisionAtTakeOver"] = reported.revision_at_takeover or digest(revision)
        if owned:
            status["secret"] = {**owned.as_owner(controller=False), "namespace": owned.namespace}
            status["secret"]["resourceVersion"] = owned.metadata.get("resourceVersion")
    return present(status)


def dated(parent: Resource, condition: Condition, now: datetime) -> dict[str, str]:
    """Return a condition's fields, with the time since which it has had this status."""
    earlier = requests.reported_status(parent).conditions.get(condition.type)
    since = earlier.changed_at if earlier and earlier.status == condition.status else None
    changed_at = timestamp(not_future(since or now, now))
    return dict(msgspec.to_builtins(condition), lastTransitionTime=changed_at)


def _conditions(parent: Resource, request: SecretRequest | None, plan: Plan) -> list[Condition]:
    cause = synced(request, plan)
    remedy = plan.problem.reason.remedy if plan.problem else Remedy.TIME
    is_stalled = remedy is Remedy.NEW_SPEC
    target, live = manifests.lifecycle(parent), plan.live
    is_refused = NOT_KEPT in plan.notes and plan.record and plan.record.generated
    must_stay = (target.on_delete is OnDelete.KEEP or is_refused) and target.mode is Mode.OWN
    is_unkept = live and plan.record and not (live.namespace_owner or live.is_terminating)
    if request and not is_stalled and must_stay and is_unkept:
        ready = Condition("Ready", "False", NOT_KEPT.reason, NOT_KEPT.message)
    elif request and not is_stalled and _has_secret_for(request, plan):
        # Argo CD's own health check shows only this message.
        stale = f", but is stale. {cause.message}" if cause.status == "False" else "."
        ready = Condition("Ready", "True", "SecretAvailable", f"The Secret exists{stale}")
    else:
        # Argo CD fails a sync on False, so that is kept for when a person must act. On Unknown it
        # waits, and does not apply the commit that would resume a suspended manifest.
        is_pending = remedy is Remedy.TIME and plan.paused is not Updates.SUSPENDED
        verdict = "Unknown" if is_pending else "False"
        ready = Condition("Ready", verdict, cause.reason, cause.message)
    stalled = [Condition("Stalled", "True", cause.reason, cause.message)] if is_stalled else []
    suspended = [SUSPENDED] if target.updates is Updates.SUSPENDED else []
    return [ready, cause, *stalled, *suspended]


def _has_secret_for(request: SecretRequest, plan: Plan) -> bool:
    if plan.paused is Updates.ONCE:
        return True
    if plan.live is None or plan.record is None or plan.live.is_terminating or plan.is_outdated:
        return False
    # Updates are ignored only for the item that the Secret has, however its path is now spelled.
    is_ignored = plan.problem is not None and plan.problem.reason is Reason.IGNORED
    return is_ignored or plan.record.items.keys() == set(request.source.paths)


def synced(request: SecretRequest | None, plan: Plan) -> Condition:
    if plan.problem:
        verdict = "Unknown" if plan.problem.reason is Reason.WRITE_PENDING else "False"
        return Condition("Synced", verdict, plan.problem.reason.value, plan.problem.message)
    if plan.paused is Updates.SUSPENDED:
        return Condition("Synced", "Unknown", SUSPENDED.reason, SUSPENDED.message)
    if plan.paused:
        message = "The Secret exists, and is left to others, because spec.updates is Once."
        if not plan.live:
            message += " It has no record of a write by this manifest."
        return Condition("Synced", "True", "LeftToOthers", message)
    if plan.is_written or (plan.keeps_status and plan.live):
        source = "1Password" if request and request.source.paths else "the spec"
        return Condition("Synced", "True", "Synced", f"The Secret matches {source}.")
    message = "Metacontroller is writing the Secret. If this lasts, see this object's Events."
    if plan.desired and not plan.live and not plan.desired.fits_default_strategy():
        message += " The Secret is too large for its default apply strategy to create. "
        message += secret_rules.USE_SERVER_SIDE_APPLY
    return Condition("Synced", "Unknown", "Writing", message)
