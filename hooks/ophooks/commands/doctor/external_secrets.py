"""Recognise the Secrets of External Secrets Operator (ESO), and hand one over to a manifest."""

from ophooks.base import metadata_keys
from ophooks.base.formats import Json, present
from ophooks.base.metadata_keys import Copying, is_tracking
from ophooks.kube import managed_fields
from ophooks.kube.managed_fields import EXTERNAL_SECRETS
from ophooks.kube.objects import Changes, OwnerReference, Resource, Secret, section
from ophooks.resources.requests import Mode, SecretRequest
from ophooks.secrets import records

MANAGED_LABEL = "reconcile.external-secrets.io/managed"


def has_written(secret: Resource) -> bool:
    return secret.labels.get(MANAGED_LABEL) == "true" or is_owner_of(secret)


def is_owner_of(secret: Resource) -> bool:
    return any(map(_is_external_secret, secret.owners))


def writers_of(secret: Resource) -> set[str]:
    """Return the names of the ExternalSecrets that own a Secret, or have written to it."""
    owners = {owner["name"] for owner in secret.owners if _is_external_secret(owner)}
    entries = managed_fields.entries_by_prefix(secret, EXTERNAL_SECRETS)
    return owners | {entry.manager.removeprefix(EXTERNAL_SECRETS) for entry in entries}


def keys_of(secret: Secret, request: SecretRequest) -> set[str]:
    """Return the keys that ESO keeps current, for the ExternalSecret that a manifest replaces."""
    if is_owner_of(secret) and request.target.mode is Mode.OWN:
        return set(secret.data)
    entries = managed_fields.entries(secret, EXTERNAL_SECRETS + request.parent.name)
    return secret.data.keys() & managed_fields.owned_names(entries, managed_fields.DATA)


def handover(secret: Secret, request: SecretRequest, copying: Copying) -> Json:
    """Return a strategic merge patch of metadata that gives ESO's Secret to a manifest.

    ESO's own label and hash stay. If it ran again without them, it would make new passwords.
    """
    if not has_written(secret):
        return {}
    labels, annotations = (_copied(secret, name, copying) for name in ("labels", "annotations"))
    if request.target.mode is Mode.MERGE:
        if not records.allows_merge(secret):
            annotations[metadata_keys.ALLOW_MERGE] = "true"
    elif not secret.annotations.keys() & {metadata_keys.RECORD, metadata_keys.ADOPT}:
        annotations[metadata_keys.ADOPT] = request.parent.reference
    patch: Json = {"labels": labels, "annotations": annotations}
    patch = {name: changes for name, changes in patch.items() if changes}
    # A Secret that is merged into is another ExternalSecret's, which may be staying.
    if request.target.mode is Mode.OWN and is_owner_of(secret):
        owners = filter(_is_external_secret, secret.owners)
        patch["ownerReferences"] = [{"$patch": "delete", "uid": ref["uid"]} for ref in owners]
    return patch


def patched(secret: Secret, patch: Json) -> Secret:
    """Return the Secret as it is after a handover."""
    gone = {ref["uid"] for ref in patch.get("ownerReferences", [])}
    owners = [ref for ref in secret.metadata.get("ownerReferences") or [] if ref["uid"] not in gone]
    metadata = secret.metadata | {"ownerReferences": owners}
    for name in ("labels", "annotations"):
        metadata[name] = present(section(secret.metadata, name) | section(patch, name))
    return Secret(secret.raw | {"metadata": metadata})


def _copied(secret: Secret, name: str, copying: Copying) -> Changes:
    """Return a null for each tracking label or annotation that ESO copied to the Secret.

    Once the Secret has no owner, Argo CD would take it for one that has left Git, and prune it.
    """
    keys = section(secret.metadata, name)
    tracking = {key for key in keys if is_tracking(key) or key in copying.also_tracking}
    if not is_owner_of(secret):
        # It may be in Git itself. A restore from backup loses managedFields, but not the owner.
        entries = managed_fields.entries_by_prefix(secret, EXTERNAL_SECRETS)
        tracking &= set(managed_fields.owned_names(entries, ("metadata", name)))
    return dict.fromkeys(sorted(tracking))


def _is_external_secret(owner: OwnerReference) -> bool:
    is_in_group = owner["apiVersion"].startswith("external-secrets.io/")
    return is_in_group and owner["kind"] == "ExternalSecret"
