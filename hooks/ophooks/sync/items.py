"""The sync hook for OnePasswordItems."""

import logging
from typing import Any

from ophooks.core import item_spec, patches, problems, status
from ophooks.core.decisions import Decision
from ophooks.core.objects import Json, Resource, section
from ophooks.core.problems import AskAgain, Problem
from ophooks.core.wishes import Wish
from ophooks.sync import provision
from ophooks.sync.context import Context
from ophooks.sync.protocol import CompositeRequest

log = logging.getLogger(__name__)


def sync(context: Context, body: Any) -> Json:
    request = CompositeRequest.parse(body, "onepassword.com/v1", "OnePasswordItem")
    parent = request.parent
    if not context.settings.serves(parent.namespace):
        # Any answer would write a status, and the official operator may be serving this namespace.
        raise AskAgain("not in WATCH_NAMESPACE", context.settings.polling_interval)
    provision.drop_operator_finalizer(context, parent)
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)

    mark = patches.composite_mark(parent)
    wish = _wish(context, parent)
    if isinstance(wish, Problem):
        decision = provision.keep(context, parent, parent.name, wish)
    else:
        decision = provision.provide(context, wish, request.children, mark)
    kept = decision.draft.name if decision.draft else None
    left_out = [child for child in request.children if child.name != kept]
    provision.spare(context, parent, left_out, mark)

    new_status = status.of(
        parent, wish if isinstance(wish, Wish) else None, decision, context.now()
    )
    _log_news(parent, new_status, decision)
    troubles = [decision.problem] if decision.problem else []
    return {
        "status": new_status,
        "children": provision.children([decision]),
        "resyncAfterSeconds": context.retries.after(parent.uid, troubles),
    }


def _wish(context: Context, parent: Resource) -> Wish | Problem:
    try:
        return item_spec.parse(parent, context.settings.copying)
    except Problem as problem:
        return problem
    except Exception as error:
        log.exception("Reading a manifest met a bug", extra={"parent": parent.address})
        return problems.internal(error)


def _log_news(parent: Resource, new_status: Json, decision: Decision) -> None:
    synced = new_status["conditions"][1]
    is_passing = synced["status"] == "Unknown"
    if not is_passing and synced not in (section(parent.raw, "status").get("conditions") or []):
        log.log(
            logging.WARNING if decision.problem else logging.INFO,
            synced["message"],
            extra={"parent": parent.address, "reason": synced["reason"]},
        )
