"""The hook for Secrets that name an item. It fills plain ones, and never owns or deletes them."""

from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_PATH, RECORD
from ophooks.base.problems import Problem
from ophooks.kube.objects import Secret
from ophooks.resources import item_spec
from ophooks.secrets import ownership, reconcile, records
from ophooks.secrets.plans import Handover, Observed, Plan
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest, MalformedRequest


def sync(context: Context, body: Any) -> Json:
    secret = Secret(DecoratorRequest.parse(body).parent.raw)
    if (secret.api_version, secret.kind) != ("v1", "Secret") or not secret.namespace:
        raise MalformedRequest("the object must be a Secret in a namespace")
    if secret.is_terminating or not context.settings.serves(secret.namespace):
        return {}
    observed = Observed(secret, live=secret)
    if RECORD in secret.annotations and records.read(secret):
        reconcile.reconcile(context, Handover.CONTROLLER_GONE, observed)
        return {}
    try:
        if ITEM_PATH not in secret.annotations or not ownership.is_fillable(secret):
            return {}
        request = item_spec.parse_filled(secret)
    except Problem as problem:
        context.events.warn(secret, [problem])
        return _answer(context, secret, Plan(problem=problem))

    plan = reconcile.requested(context, request, observed)
    context.events.warn(secret, plan.warnings)
    return _answer(context, secret, plan)


def _answer(context: Context, secret: Secret, plan: Plan) -> Json:
    wait = context.retries.after(secret.uid, plan.retry_for)
    context.unsynced.record(secret, [plan.problem], wait)
    return {"resyncAfterSeconds": wait}
