"""The hooks for generated values."""

from typing import Any

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import Problem, Reason
from ophooks.generate import resolve
from ophooks.generate.plan_annotated import is_before_wipe, wiped_keys, wiped_values
from ophooks.kube.objects import Secret
from ophooks.resources import mittwald_annotations
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import hook, observe, reconcile, records
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync import protocol
from ophooks.sync.context import Context


def sync(kind: Kind, context: Context, body: Any) -> Json:
    """Sync a StringSecret, BasicAuth or SSHKeyPair."""
    return hook.sync_manifest(kind, context, body, resolve.values)


def sync_merged(context: Context, body: Any) -> Json:
    """Sync a Secret that allows merging, into which generators may merge."""
    return hook.sync_merged(context, body, resolve.values)


def sync_annotated(context: Context, body: Any) -> Json:
    """Sync a plain Secret with mittwald's annotations, which is never owned or deleted."""
    secret = records.view(protocol.plain_secret(body), metadata_keys.GENERATED_RECORD_ID)
    is_asking = metadata_keys.asks_to_generate(secret.annotations)
    if secret.is_terminating or not (is_asking and context.settings.serves(secret.namespace)):
        return {}
    try:
        request = _request(context, secret)
    except Problem as problem:
        plan = Plan(problem=problem)
    else:
        observed = Observed(secret, context.keyring(), context.now(), live=secret)
        plan = reconcile.requested(context, request, observed, resolve.values)
    context.events.warn(secret, [*plan.warnings, *mittwald_annotations.misspelt(secret).values()])
    # The Secret may be the parent of another hook too, whose problems are its own.
    key = f"{secret.uid}/{metadata_keys.GENERATED_RECORD_ID}"
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan], key=key)}


def _request(context: Context, secret: Secret) -> SecretRequest:
    if records.is_copy(secret):
        raise Problem(
            Reason.CONFLICT,
            "This is a copy of a Secret with generated values, so it gets none of its own. To "
            f"change that, remove the annotation {records.key_of(secret)}. Its values stay.",
        )
    # The API server may have kept the version that had the missing values.
    for earlier in observe.earlier_versions(context, secret) if wiped_keys(secret) else ():
        if is_before_wipe(secret, earlier):
            wiped, state = wiped_values(secret, earlier), records.generation_state(earlier)
            return mittwald_annotations.parse(secret, wiped, state)
    return mittwald_annotations.parse(secret)
