"""The hooks for plain Secrets that name an item, or allow merging. Neither owns or deletes one.

Metacontroller could connect a Secret and the manifests that merge into it with related objects, but
would then call a customize hook for every manifest, and go through all of them at each change of
any Secret. So the Secret has a hook of its own, which finds its manifests by a label, and has them
synced by an annotation.
"""

import contextlib
from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_PATH, MERGES_INTO, NUDGE, RECORD
from ophooks.base.problems import AskAgain, Outdated, Problem
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import MergePatch, Resource, Secret
from ophooks.resources import kinds, manifests, requests
from ophooks.resources.requests import Mode, Target
from ophooks.secrets import (
    nudges,
    observe,
    ownership,
    plan_merged,
    plan_owned,
    reconcile,
    records,
    refusals,
)
from ophooks.secrets.plans import Observed, Plan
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
        return _answer(context, secret, plan) if plan.problem else {}
    try:
        if ITEM_PATH not in secret.annotations or not ownership.is_fillable(secret):
            return {}
        request = manifests.parse_filled(secret)
    except Problem as problem:
        plan = Plan(problem=problem)
    else:
        plan = reconcile.requested(context, request, observed)
    return _answer(context, secret, plan)


def _answer(context: Context, secret: Secret, plan: Plan) -> Json:
    context.events.warn(secret, plan.warnings)
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan])}


def sync_merged(context: Context, body: Any, generate: Generate) -> Json:
    """Have the manifests that merge into a Secret synced, once for each version that needs it."""
    secret = protocol.plain_secret(body)
    if not context.settings.serves(secret.namespace):
        return {}
    manifests, answer = list(_manifests_of(context, secret)), {}
    version, keyring = secret.metadata["resourceVersion"], context.keyring()
    due = [
        manifest
        for manifest in manifests
        if manifest.annotations.get(NUDGE) != version
        and plan_merged.needs_sync(manifest, secret, keyring)
    ]
    try:
        secret, finished = _write_values(context, secret, due, generate)
    except Outdated:
        return {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    nudge = MergePatch(metadata={"annotations": {NUDGE: secret.metadata["resourceVersion"]}})
    for manifest in (each for each in due if each.uid not in finished):
        try:
            refusals.patch_or_warn(context, manifest, nudge)
        except AskAgain:
            answer = {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    if records.allows_merge(secret) and not secret.is_terminating:
        _mark_abandoned(context, secret, {manifest.reference for manifest in manifests})
    return answer


def label_manifest(context: Context, manifest: Resource, target: Target) -> None:
    """Label a manifest with the Secret that it merges into. Without that it is only polled."""
    label = plan_merged.label_of(target.name) if target.mode is Mode.MERGE else None
    if manifest.labels.get(MERGES_INTO) != label:
        refusals.patch_or_warn(context, manifest, {"metadata": {"labels": {MERGES_INTO: label}}})


def free_abandoned_keys(context: Context, namespace: str, name: str) -> None:
    """Raise if a conflict may have been with a manifest that is gone, and is over now."""
    secret = context.live_secret(namespace, name)
    if secret and records.allows_merge(secret) and _mark_abandoned(context, secret):
        raise AskAgain("the keys of a deleted manifest are free now")


def _write_values(
    context: Context, secret: Secret, due: list[Resource], generate: Generate
) -> tuple[Secret, set[str]]:
    """Write the lost or rotated keys of all manifests in one patch, so that readers restart once.

    Return the Secret as it then is, and the UIDs of the manifests that need no sync for their
    status. A tool that replaces the Secret replaces those next, and a nudge would make that fail.
    """
    writers, keyring = [], context.keyring()
    for manifest in (each for each in due if plan_merged.only_lacks_values(each, secret, keyring)):
        kind, reported = observe.MANIFEST_KINDS[manifest.kind], requests.reported_status(manifest)
        with contextlib.suppress(Problem):
            request = replace(kind.parse(manifest, context.settings.copying), reported=reported)
            writers.append((request, None if kind is kinds.ITEM else generate))
    written, plans = reconcile.merged_together(context, secret, writers)
    return written, {
        request.parent.uid
        for request, plan in plans
        if not nudges.is_pending(records.view(secret, request.target.record_id))
        # A new value needs the manifest's own sync, which backs it up.
        and all(event.reason in ("DataChanged", "EditUndone") for event in plan.events)
    }


def _manifests_of(context: Context, secret: Secret) -> Iterator[Resource]:
    selector = f"{MERGES_INTO}={plan_merged.label_of(secret.name)}"
    for kind in observe.MANIFEST_KINDS.values():
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden):  # The generators may not be installed.
            yield from map(Resource, context.cluster.labelled(address, selector))


def _mark_abandoned(context: Context, secret: Secret, existing: Collection[str] = ()) -> bool:
    """Mark the records of manifests that are gone, and return whether that changed the Secret.

    No hook is called when a manifest is deleted. `existing` has the references of some that exist.
    """
    written: Resource = secret
    for record_id in filter(None, map(records.id_of, records.views(secret))):
        live = records.view(written, record_id)
        record = records.read(live)
        if not record or record.parent in existing:
            continue
        patch = plan_merged.abandon(live, context.keyring())
        if patch and _is_gone(context, record.parent, live):
            written = refusals.patch_or_warn(context, live, patch)
    return written.metadata != secret.metadata


def _is_gone(context: Context, reference: str, secret: Secret) -> bool:
    if reference.partition("/")[0] not in observe.MANIFEST_KINDS:
        return False
    try:
        manifest = observe.manifest(context, secret.namespace, reference)
    except Forbidden:
        return False
    return not (manifest and plan_merged.is_writer(manifest, secret))
