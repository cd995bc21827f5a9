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
from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import kinds, manifests, requests
from ophooks.resources.requests import Mode, Target
from ophooks.secrets import ownership, plan_merged, plan_owned, reconcile, records
from ophooks.secrets.plans import Observed, Plan
from ophooks.secrets.resolve import Generate
from ophooks.sync import protocol
from ophooks.sync.context import Context

_KINDS = {kind.name: kind for kind in (kinds.ITEM, *kinds.GENERATORS)}

_AFTER_CONFLICT_SECONDS = 0.2


def sync_filled(context: Context, body: Any) -> Json:
    """Fill a Secret that names an item, or find a shared one a new controller."""
    secret = protocol.plain_secret(body)
    if secret.is_terminating or not context.settings.serves(secret.namespace):
        return {}
    observed = Observed(secret, context.keyring(), context.now(), live=secret)
    if RECORD in secret.annotations and records.read(secret):
        reconcile.apply(context, observed, plan_owned.controller_gone(secret))
        return {}
    try:
        if ITEM_PATH not in secret.annotations or not ownership.is_fillable(secret):
            return {}
        request = manifests.parse_filled(secret)
    except Problem as problem:
        plan = Plan(problem=problem)
    else:
        plan = reconcile.requested(context, request, observed)
    context.events.warn(secret, plan.warnings)
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan])}


def sync_merged(context: Context, body: Any, generate: Generate) -> Json:
    """Have the manifests that merge into a Secret synced, once for each version that needs it."""
    secret = protocol.plain_secret(body)
    if not context.settings.serves(secret.namespace):
        return {}
    manifests, answer = list(_manifests_of(context, secret)), {}
    version, keyring = secret.metadata["resourceVersion"], context.keyring()
    for manifest in manifests:
        is_nudged = manifest.annotations.get(NUDGE) == version
        try:
            is_due = not is_nudged and plan_merged.needs_sync(manifest, secret, keyring)
            if is_due and not _put_back(context, manifest, secret, generate):
                context.cluster.patch(manifest, {"metadata": {"annotations": {NUDGE: version}}})
        except AskAgain:
            answer = {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    if records.allows_merge(secret) and not secret.is_terminating:
        _mark_abandoned(context, secret, {manifest.reference for manifest in manifests})
    return answer


def label_manifest(context: Context, manifest: Resource, target: Target) -> None:
    """Label a manifest with the Secret that it merges into. Without that it is only polled."""
    label = plan_merged.label_of(target.name) if target.mode is Mode.MERGE else None
    if manifest.labels.get(MERGES_INTO) != label:
        with contextlib.suppress(Forbidden):
            context.cluster.patch(manifest, {"metadata": {"labels": {MERGES_INTO: label}}})


def free_abandoned_keys(context: Context, namespace: str, name: str) -> None:
    """Raise if a conflict may have been with a manifest that is gone, and is over now."""
    secret = context.live_secret(namespace, name)
    if secret and records.allows_merge(secret) and _mark_abandoned(context, secret):
        raise AskAgain("the keys of a deleted manifest are free now")


def _put_back(context: Context, manifest: Resource, secret: Secret, generate: Generate) -> bool:
    """Write a manifest's keys again if the Secret has just lost them. Return whether it has them.

    A tool that replaces the Secret replaces the manifest next, and a nudge would make that fail.
    """
    if not plan_merged.is_wiped(manifest, secret, context.keyring()):
        return False
    kind = _KINDS[manifest.kind]
    try:
        request = kind.parse(manifest, context.settings.copying)
    except Problem:
        return False
    reported, now = requests.reported_status(manifest), context.now()
    observed = Observed(
        manifest, context.keyring(), now, reported=reported, lifecycle=request.target
    )
    plan = reconcile.requested(
        context,
        replace(request, reported=reported),
        observed,
        None if kind is kinds.ITEM else generate,
    )
    # A new value needs the manifest's own sync, which backs it up.
    is_renewed = any(event.reason not in ("DataChanged", "EditUndone") for event in plan.events)
    return plan.is_written and not (plan.problem or plan.paused or is_renewed)


def _manifests_of(context: Context, secret: Secret) -> Iterator[Resource]:
    selector = f"{MERGES_INTO}={plan_merged.label_of(secret.name)}"
    for kind in _KINDS.values():
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden):  # The generators may not be installed.
            yield from map(Resource, context.cluster.labelled(address, selector))


def _mark_abandoned(context: Context, secret: Secret, existing: Collection[str] = ()) -> bool:
    """Mark the records of manifests that are gone, and return whether that changed the Secret.

    No hook is called when a manifest is deleted. `existing` has the references of some that exist.
    """
    written = secret
    for record_id in filter(None, map(records.id_of, records.views(secret))):
        live = records.view(written, record_id)
        record, patch = records.read(live), plan_merged.abandon(live, context.keyring())
        if (
            patch
            and record
            and record.parent not in existing
            and _is_gone(context, record.parent, live)
        ):
            written = Secret(context.cluster.patch(live, patch))
    return written is not secret


def _is_gone(context: Context, reference: str, secret: Secret) -> bool:
    kind_name, _, name = reference.partition("/")
    if not (name and (kind := _KINDS.get(kind_name))):
        return False
    try:
        raw = context.cluster.get(Address(kind.api_version, kind.name, secret.namespace, name))
    except Forbidden:
        return False
    return raw is None or not plan_merged.is_writer(Resource(raw), secret)
