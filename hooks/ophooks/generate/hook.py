"""The hooks for generated values."""

from typing import Any

from ophooks.base import metadata_keys
from ophooks.base.formats import Json
from ophooks.base.problems import Problem, Reason
from ophooks.generate import plan_annotated, resolve
from ophooks.kube.objects import Secret
from ophooks.resources import mittwald_annotations
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import reconcile, records
from ophooks.secrets.hooks import manifests
from ophooks.secrets.plans import Observed, Plan
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest, MalformedRequest

_MAX_VERSIONS_BACK = 3


def sync(kind: Kind, context: Context, body: Any) -> Json:
    """Sync a StringSecret, BasicAuth or SSHKeyPair."""
    return manifests.sync(kind, resolve.values, context, body)


def sync_annotated(context: Context, body: Any) -> Json:
    """Sync a plain Secret with mittwald's annotations, which is never owned or deleted."""
    secret = Secret(DecoratorRequest.parse(body).parent.raw, metadata_keys.GENERATED_WRITER)
    if (secret.api_version, secret.kind) != ("v1", "Secret") or not secret.namespace:
        raise MalformedRequest("the object must be a Secret in a namespace")
    is_asking = metadata_keys.asks_to_generate(secret.annotations)
    if secret.is_terminating or not (is_asking and context.settings.serves(secret.namespace)):
        return {}
    try:
        request = _request(context, secret)
    except Problem as problem:
        plan = Plan(problem=problem)
    else:
        plan = reconcile.requested(context, request, Observed(secret, live=secret), resolve.values)
    context.events.warn(secret, [*plan.warnings, *mittwald_annotations.misspelt(secret).values()])
    # The Secret may be the parent of another hook too, whose problems are its own.
    key = f"{secret.uid}/{secret.writer}"
    wait = context.retries.after(key, plan.retry_for)
    context.unsynced.record(secret, [plan.problem], wait, key)
    return {"resyncAfterSeconds": wait}


def _request(context: Context, secret: Secret) -> SecretRequest:
    if records.is_copy(secret):
        raise Problem(
            Reason.CONFLICT,
            "This is a copy of a Secret with generated values, so it gets none of its own. To "
            f"change that, remove the annotation {records.key_of(secret)}. Its values stay.",
        )
    if not (earlier := _before_wipe(context, secret)):
        return mittwald_annotations.parse(secret)
    wiped = plan_annotated.wiped_values(secret, earlier)
    return mittwald_annotations.parse(secret, wiped, records.generation_state(earlier))


def _before_wipe(context: Context, secret: Secret) -> Secret | None:
    """Return the version that had the missing values, if the API server has kept one."""
    version = secret
    for _ in range(_MAX_VERSIONS_BACK if plan_annotated.wiped_keys(secret) else 0):
        if not (raw := context.cluster.previous_version(version)):
            break
        version = Secret(raw | {"apiVersion": "v1", "kind": "Secret"}, secret.writer)
        if version.uid == secret.uid and plan_annotated.is_before_wipe(secret, version):
            return version
    return None
