"""The hooks for plain Secrets that name an item, or allow merging. Neither owns or deletes one.

With related objects, Metacontroller would call a customize hook for every manifest that merges, and
go through all of them at each change of any Secret. So the Secret has a hook of its own, which
finds its manifests by a label, and has them synced by an annotation.
"""

import contextlib
from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_PATH, MERGES_INTO, NUDGE, RECORD
from ophooks.base.problems import AskAgain, Outdated, Problem
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import MergePatch, Resource, Secret
from ophooks.resources import kinds, manifests, requests
from ophooks.secrets import nudges, observe, ownership, plan_merged, plan_owned, reconcile, records
from ophooks.secrets.plans import Observed, Plan
from ophooks.secrets.refusals import patch_or_warn
from ophooks.secrets.resolve import Generate
from ophooks.sync import protocol
from ophooks.sync.context import Context

_AFTER_CONFLICT_SECONDS = 0.2


def sync_filled(context: Context, body: Any) -> Json:
    """Fill a Secret that names an item, or find a shared one a new controller."""
    secret = protocol.plain_secret(body)
    if secret.is_terminating or not context.settings.serves(secret.namespace):
        return {}
    observed = Observed(secret, context.keyring(), context.now(), live=secret)
    if RECORD in secret.annotations and records.read(secret):
        plan = reconcile.apply(context, observed, plan_owned.controller_gone(secret))
        if not plan.problem:
            return {}
    else:
        try:
            if ITEM_PATH not in secret.annotations or not ownership.is_fillable(secret):
                return {}
            plan = reconcile.requested(context, manifests.parse_filled(secret), observed)
        except Problem as problem:
            plan = Plan(problem=problem)
    context.events.warn(secret, plan.warnings)
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan])}


def sync_merged(context: Context, body: Any, generate: Generate) -> Json:
    """Have the manifests that merge into a Secret synced, once for each version that needs it."""
    secret = protocol.plain_secret(body)
    if not context.settings.serves(secret.namespace):
        return {}
    selector = f"{MERGES_INTO}={plan_merged.label_of(secret.name)}"
    merging: list[Resource] = []
    for kind in observe.MANIFEST_KINDS.values():
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden):  # The generators may not be installed.
            merging += map(Resource, context.cluster.labelled(address, selector))
    keyring = context.keyring()
    due = [manifest for manifest in merging if plan_merged.needs_sync(manifest, secret, keyring)]
    try:
        secret, unfinished = _write_values(context, secret, due, generate)
    except Outdated:
        return {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    nudge = MergePatch(metadata={"annotations": {NUDGE: secret.metadata["resourceVersion"]}})
    answer = {}
    for manifest in unfinished:
        try:
            patch_or_warn(context, manifest, nudge)
        except AskAgain:
            answer = {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    if not secret.is_terminating:
        mark_abandoned(context, secret, {manifest.reference for manifest in merging})
    return answer


def _write_values(
    context: Context, secret: Secret, due: list[Resource], generate: Generate
) -> tuple[Secret, list[Resource]]:
    """Write the lost or rotated keys of all manifests in one patch, so that readers restart once.

    Return the Secret as it then is, and the manifests that still need a sync for their status. A
    tool that replaces the Secret replaces the others next, and a nudge would make that fail.
    """
    writers, keyring = [], context.keyring()
    for manifest in (each for each in due if plan_merged.only_lacks_values(each, secret, keyring)):
        kind, reported = observe.MANIFEST_KINDS[manifest.kind], requests.reported_status(manifest)
        with contextlib.suppress(Problem):
            request = replace(kind.parse(manifest, context.settings.copying), reported=reported)
            writers.append((request, None if kind is kinds.ITEM else generate))
    written, plans = reconcile.merged_together(context, secret, writers)
    finished = {
        request.parent.uid
        for request, _, plan in plans
        if not nudges.is_pending(records.view(secret, request.target.record_id))
        # A new value needs the manifest's own sync, which backs it up.
        and all(event.reason in ("DataChanged", "EditUndone") for event in plan.events)
    }
    return written, [manifest for manifest in due if manifest.uid not in finished]


def mark_abandoned(context: Context, secret: Secret, existing: Collection[str] = ()) -> bool:
    """Mark the records of deleted manifests, which no hook is told of. Return whether any was."""
    written: Resource = secret
    views = records.views(secret) if records.allows_merge(secret) else ()
    for record_id in filter(None, map(records.id_of, views)):
        live = records.view(written, record_id)
        if not (record := records.read(live)) or record.parent in existing:
            continue
        patch = plan_merged.abandon(live, record, context.keyring())
        if patch and _is_gone(context, record.parent, live):
            written = patch_or_warn(context, live, patch)
    return written.metadata != secret.metadata


def _is_gone(context: Context, reference: str, secret: Secret) -> bool:
    if reference.partition("/")[0] not in observe.MANIFEST_KINDS:
        return False
    try:
        manifest = observe.manifest(context, secret.namespace, reference)
    except Forbidden:
        return False
    return not (manifest and plan_merged.is_writer(manifest, secret))
