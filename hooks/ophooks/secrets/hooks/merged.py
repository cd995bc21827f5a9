"""Connect a Secret and the manifests that merge into it.

Metacontroller could do that with related objects, but would then call a customize hook for every
manifest, and go through all of them at each change of any Secret. So the Secret has a hook of its
own, which finds its manifests by a label, and has them synced by an annotation.

The hook for Secrets that allow merging. It has their manifests synced when they change.
"""

import contextlib
from collections.abc import Collection, Iterator
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import MERGES_INTO, NUDGE
from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import kinds
from ophooks.resources.requests import Target
from ophooks.secrets import plan_merged, records, writers
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest, MalformedRequest

_KINDS = {kind.name: kind for kind in (kinds.ITEM, *kinds.GENERATORS)}

_AFTER_CONFLICT_SECONDS = 0.2


def label_manifest(context: Context, manifest: Resource, target: Target) -> None:
    """Label a manifest with the Secret that it merges into. Without that it is only polled."""
    label = plan_merged.label_of(target.name) if target.writer else None
    if manifest.labels.get(MERGES_INTO) != label:
        with contextlib.suppress(Forbidden):
            context.cluster.patch(manifest, {"metadata": {"labels": {MERGES_INTO: label}}})


def manifests_of(context: Context, secret: Secret) -> Iterator[Resource]:
    selector = f"{MERGES_INTO}={plan_merged.label_of(secret.name)}"
    for kind in _KINDS.values():
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden):  # The generators may not be installed.
            yield from map(Resource, context.cluster.labelled(address, selector))


def nudge(context: Context, manifest: Resource, secret: Secret) -> None:
    """Have a manifest synced, once for each version of the Secret."""
    version = secret.metadata["resourceVersion"]
    if manifest.annotations.get(NUDGE) != version:
        context.cluster.patch(manifest, {"metadata": {"annotations": {NUDGE: version}}})


def note_abandoned(context: Context, secret: Secret, known: Collection[str] = ()) -> bool:
    """Mark the records of manifests that are gone, and return whether that changed the Secret.

    No hook is called when a manifest is deleted. `known` has the references of some that exist.
    """
    written = secret
    for writer in (one.writer for one in writers.views(secret) if one.writer):
        live = writers.view(written, writer)
        record, patch = records.read(live), plan_merged.abandon(live, context.keyring())
        if (
            patch
            and record
            and record.parent not in known
            and _is_gone(context, record.parent, live)
        ):
            written = Secret(context.cluster.patch(live, patch))
    return written is not secret


def free_abandoned_keys(context: Context, namespace: str, name: str) -> None:
    """Raise if a conflict may have been with a manifest that is gone, and is over now."""
    secret = context.live_secret(namespace, name)
    if secret and writers.allows_merge(secret) and note_abandoned(context, secret):
        raise AskAgain("the keys of a deleted manifest are free now")


def _is_gone(context: Context, reference: str, secret: Secret) -> bool:
    kind_name, _, name = reference.partition("/")
    if not (name and (kind := _KINDS.get(kind_name))):
        return False
    try:
        raw = context.cluster.get(Address(kind.api_version, kind.name, secret.namespace, name))
    except Forbidden:
        return False
    return raw is None or not plan_merged.is_writer(Resource(raw), secret)


def sync(context: Context, body: Any) -> Json:
    secret = Secret(DecoratorRequest.parse(body).parent.raw)
    if (secret.api_version, secret.kind) != ("v1", "Secret") or not secret.namespace:
        raise MalformedRequest("the object must be a Secret in a namespace")
    if not context.settings.serves(secret.namespace):
        return {}
    manifests, answer = list(manifests_of(context, secret)), {}
    for manifest in manifests:
        try:
            if plan_merged.needs_sync(manifest, secret, context.keyring()):
                nudge(context, manifest, secret)
        except AskAgain:
            answer = {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    if writers.allows_merge(secret) and not secret.is_terminating:
        note_abandoned(context, secret, {manifest.reference for manifest in manifests})
    return answer
