"""Leave a Secret's data to others, under `suspend` and `updates: Once`.

Metacontroller deletes a child that is left out of an answer, and its server-side apply has no
precondition, so repeating the data could undo an edit made a moment later. Instead one patch takes
the fields away from Metacontroller. From then on the child is answered with no data at all.
"""

from dataclasses import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import LAST_APPLIED
from ophooks.base.seals import Keyring
from ophooks.kube import managed_fields
from ophooks.kube.objects import Changes, MergePatch, Secret
from ophooks.resources.requests import SecretRequest, Target, Updates
from ophooks.secrets import desired_secrets, nudges, records
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.plans import Action, Plan


def applies(target: Target, live: Secret | None) -> bool:
    """Whether nothing is to be read or written for this Secret. An empty one counts as missing."""
    if target.updates is not Updates.ONCE:
        return target.updates is Updates.SUSPENDED
    if live is None or live.is_terminating:
        return False
    if not live.writer:
        return bool(live.data)
    record = records.read(live)
    return bool(record and live.data.keys() & record.keys)


def plan(request: SecretRequest, live: Secret, keyring: Keyring) -> Plan:
    """Return the plan that notes the pause in the record, for the watch and for restarts."""
    target, before = request.target, records.read_or_infer(live, request)
    record = replace(
        before, parent=request.parent.reference, updates=target.updates, is_abandoned=False
    )
    annotations: Changes = {}
    # An apply that crosses a deletion brings the Secret back empty. With a record, that would
    # restart its readers.
    if record != records.read(live) and (live.data or records.read(live)):
        annotations[target.record_key] = str(record)
    if nudges.key_of(live) in live.annotations:
        annotations[nudges.key_of(live)] = None
    if not live.writer and managed_fields.has_applied_copy(live):
        annotations[LAST_APPLIED] = None
    patch = MergePatch(metadata={"annotations": annotations})
    if not live.writer and (entries := managed_fields.taken_from_engine(live)):
        patch["metadata"]["managedFields"] = entries
    return Plan(
        Action.RETAIN,
        _without_data(live),
        live=live,
        record=before,
        is_outdated=desired_secrets.is_for_another_spec(request, before, keyring),
        patch=patch if annotations or "managedFields" in patch["metadata"] else None,
        paused=target.updates,
    )


def child(live: Secret) -> Json:
    """Return the child that changes nothing. It has data only if the patch had no effect."""
    if managed_fields.has_applied_copy(live) or managed_fields.taken_from_engine(live):
        return desired_secrets.as_written(live).manifest(live)
    return _without_data(live).manifest(None)


def _without_data(live: Secret) -> DesiredSecret:
    return DesiredSecret(live.namespace, live.name, live.type, {}, {}, {})
