"""The Secret in which a generator with `mode: Merge` keeps a copy of its generated values.

The Secret that it merges into is somebody else's, and replacing that wipes the values. The backup
is the generator's child, and is always kept. It follows the merged keys, and never overrides one.
"""

from dataclasses import replace

from ophooks.base.metadata_keys import BACKUP_LABEL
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
    held = {key: value for key, value in merged.data.items() if value} if merged else {}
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
    """Bring the backup up to date with a plan that has been applied, or leave it as it is."""
    parent, name = observed.parent, manifests.backup_name(observed.parent)
    target = Target(name, labels={BACKUP_LABEL: "true"}, on_delete=OnDelete.KEEP)
    child = observed.children.get(name)  # That copy will do, since no value is taken from it.
    reported = replace(observed.reported, secret_name=name, secret_uid=child.uid if child else None)
    observed = replace(observed, lifecycle=target, reported=reported, live=child)
    if request and merged.live and merged.record and (state := merged.record.generated):
        assert isinstance(request.source, GeneratedSource)
        # No template or item can give these again.
        keys = {*request.source.generator.keys, *state.keys, *state.carried}
        held = records.with_own_keys(merged.live).data
        values = ResolvedData(only(held, filter(held.get, keys)), generated=state)
        if values.data.keys() >= set(state.keys):
            spec = b"" if merged.is_outdated else request.source.spec
            source = replace(request.source, paths=(), recipe=None, spec=spec)
            request = SecretRequest(parent, source, target, reported)
            return reconcile.requested(context, request, observed, lambda *_: values)
    return plan_owned.retain(observe.live(context, observed, name)) if child else Plan()
