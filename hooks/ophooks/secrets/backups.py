"""The Secret in which a generator with `mode: Merge` keeps a copy of its generated values.

The Secret that it merges into is somebody else's, and replacing that wipes the values. The backup
is the generator's child, and is always kept. It follows the merged keys, and never overrides one.
"""

from dataclasses import replace

from ophooks.base.metadata_keys import BACKUP_LABEL
from ophooks.base.problems import Note
from ophooks.kube.objects import Secret, encoded, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import manifests, requests
from ophooks.resources.requests import GeneratedSource, OnDelete, SecretRequest, Target
from ophooks.secrets import observe, ownership, plan_owned, reconcile, records
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context


def restored(context: Context, request: SecretRequest, merged: Secret | None) -> Secret | None:
    """Return the Secret to take a generator's values from: the backup, if it has a lost one."""
    assert isinstance(request.source, GeneratedSource)
    parent, keys = request.parent, request.source.generator.keys
    held = _with_values(merged)
    if held.keys() >= keys:
        return merged
    backup = context.live_secret(parent.namespace, manifests.backup_name(parent))
    is_ours = backup and ownership.was_made_for(parent, requests.ReportedStatus(), backup)
    if not (backup and is_ours and records.generation_state(backup)):
        return merged
    saved = records.with_own_keys(backup).data
    if saved.keys() <= held.keys():
        return merged
    return Secret(backup.raw | {"data": encoded(saved | only(held, {*saved, *keys}))})


def sync(context: Context, observed: Observed, request: SecretRequest | None, merged: Plan) -> Plan:
    """Bring the backup up to date with a plan that has been applied, or leave it as it is.

    Metacontroller's copy will do, since the values come from the merged Secret and not from it.
    """
    parent, name = observed.parent, manifests.backup_name(observed.parent)
    target = Target(name, labels={BACKUP_LABEL: "true"}, on_delete=OnDelete.KEEP)
    child = observed.children.get(name)
    reported = replace(observed.reported, secret_name=name, secret_uid=child.uid if child else None)
    observed = replace(observed, lifecycle=target, reported=reported, live=child)
    values = _values(request, merged) if request else None
    if not (request and values):
        return plan_owned.retain(observe.live(context, observed, target.name)) if child else Plan()
    spec = b"" if merged.is_outdated else request.source.spec
    source = replace(request.source, paths=(), recipe=None, spec=spec)
    request = SecretRequest(parent, source, target, reported)
    return reconcile.requested(context, request, observed, lambda *_: values)


def with_outcome(merged: Plan, backup: Plan) -> Plan:
    """Return the merged Secret's plan, with a condition if its backup cannot be written."""
    notes = [Note("NotKept", str(note.reason), note.message) for note in backup.warnings[:1]]
    return replace(merged, notes=(*merged.notes, *notes))


def _values(request: SecretRequest, merged: Plan) -> ResolvedData | None:
    """Return the merged values that no template or item can give again, if all are in place."""
    assert isinstance(request.source, GeneratedSource)
    live, record = merged.live, merged.record
    if not (live and record and (state := record.generated)):
        return None
    keys = {*request.source.generator.keys, *state.keys, *state.carried}
    data = only(_with_values(records.with_own_keys(live)), keys)
    return ResolvedData(data, generated=state) if data.keys() >= set(state.keys) else None


def _with_values(secret: Secret | None) -> dict[str, bytes]:
    return {key: value for key, value in secret.data.items() if value} if secret else {}
