"""Sum up the items of a ClusterOnePasswordItem in its status."""

from collections.abc import Collection, Mapping
from datetime import datetime
from enum import IntEnum, auto
from typing import NamedTuple

from ophooks.base.formats import Json
from ophooks.base.problems import Problem, Reason, Remedy, listed, quoted
from ophooks.fanout.plan_items import ItemPlan
from ophooks.kube.objects import Resource, only, section
from ophooks.resources import requests
from ophooks.resources.requests import Condition
from ophooks.secrets import status

MAX_FAILURES = 20
_MAX_MESSAGE = 600
_REASONS = {reason.value: reason for reason in Reason}
_DELIBERATE = (Reason.IGNORED, status.SUSPENDED.reason)
_KNOWN_REASONS = {*_REASONS, *_DELIBERATE, "Writing", status.NOT_KEPT.reason}
_WRITING = "Metacontroller is writing the item. If this lasts, see this object's Events."


class _Rank(IntEnum):
    """From the most pressing to the least."""

    UNUSABLE = auto()
    FAULT = auto()
    OUTAGE = auto()
    WRITING = auto()
    HELD = auto()
    SYNCED = auto()


class _ItemState(NamedTuple):
    rank: _Rank
    namespace: str
    ready: str
    reason: str
    message: str


def build(
    parent: Resource,
    name: str,
    plans: Mapping[str, ItemPlan],
    missing: Collection[str],
    now: datetime,
) -> Json:
    """Return the status. `missing` are the namespaces that are named, and do not exist."""
    states = sorted(_state(namespace, plan) for namespace, plan in plans.items())
    not_ready = [state for state in states if state.ready != "True"]
    not_synced = [state for state in states if state.rank is not _Rank.SYNCED]
    failed = [state for state in states if state.rank < _Rank.WRITING]

    def condition(kind: str, reason: str, behind: list[_ItemState], verdict: str) -> Condition:
        if not behind:
            message = f"The item is {kind} in all selected namespaces ({len(states)})."
            return Condition(kind, "True", reason, message)
        count = f"The item is not {kind} in {len(behind)} of {len(states)} namespaces."
        message = f"{count} In {quoted(behind[0].namespace)}: {behind[0].message}"
        return Condition(kind, verdict, behind[0].reason, message)

    ready = condition("Ready", "ItemsReady", not_ready, not_ready[0].ready if not_ready else "")
    is_pending = not_synced and not failed and not_synced[0].reason in ("Writing", "Suspended")
    synced = condition("Synced", "Synced", not_synced, "Unknown" if is_pending else "False")
    conditions = [ready, synced]
    if is_pending and synced.reason == status.SUSPENDED.reason:
        conditions.append(Condition(status.SUSPENDED.type, "True", synced.reason, synced.message))
    if missing:
        message = f"There is no namespace {listed(sorted(missing))}. Check spec.namespaces."
        conditions.append(Condition("NamespaceMissing", "True", "NamespaceMissing", message))
    failures = [only(state._asdict(), ("namespace", "reason", "message")) for state in failed]
    return {
        "conditions": [status.dated(parent, each, now) for each in conditions],
        "itemName": name,
        "selected": len(states),
        "ready": len(states) - len(not_ready),
        "failed": len(failed),
        **({"failures": failures[:MAX_FAILURES]} if failures else {}),
    }


def stalled(parent: Resource, problem: Problem, now: datetime) -> Json:
    """Return the status of a manifest that cannot work. Its items are as they were."""
    verdicts = {"Ready": "False", "Synced": "False", "Stalled": "True"}
    reason, message = problem.reason.value, problem.message
    conditions = (Condition(kind, verdict, reason, message) for kind, verdict in verdicts.items())
    kept = only(section(parent.raw, "status"), ["itemName"])
    dated = [status.dated(parent, condition, now) for condition in conditions]
    return kept | {"conditions": dated}


def _state(namespace: str, plan: ItemPlan) -> _ItemState:
    if problem := plan.problem:
        return _ItemState(_Rank.UNUSABLE, namespace, "False", problem.reason.value, problem.message)
    writing = _ItemState(_Rank.WRITING, namespace, "Unknown", "Writing", _WRITING)
    if plan.current is None:
        return writing
    reported = requests.reported_status(plan.current)
    ready, synced = map(reported.conditions.get, ("Ready", "Synced"))
    if not (ready and synced and reported.observed_generation == plan.current.generation):
        return writing._replace(message="The item has no status for this spec yet.")
    reason = _REASONS.get(synced.reason)
    if ready.status == "False":
        rank, synced = _Rank.UNUSABLE, ready
    elif synced.reason in _DELIBERATE:
        rank = _Rank.HELD
    elif reason:
        rank = _Rank.OUTAGE if reason.remedy is Remedy.TIME else _Rank.FAULT
    else:
        rank = {"True": _Rank.SYNCED, "False": _Rank.FAULT}.get(synced.status, _Rank.WRITING)
    # Whoever may write the item's status could put any text there.
    verdict = ready.status if ready.status in ("True", "False") else "Unknown"
    known = synced.reason if synced.reason in _KNOWN_REASONS else "NotSynced"
    return _ItemState(rank, namespace, verdict, known, synced.message[:_MAX_MESSAGE])
