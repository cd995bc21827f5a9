"""Apply a plan. This is the only place where a sync writes to a Secret."""

import logging
from collections.abc import Iterable
from dataclasses import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import OPERATOR_FINALIZER
from ophooks.base.problems import AskAgain, Outdated
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import Resource, Secret
from ophooks.secrets import data_changes, deletion_policy, pausing, records
from ophooks.secrets.plans import Action, Observed, Plan
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

_LOGGED = {Action.ADOPT: "Adopting a Secret", Action.TRANSFER: "Transferring a Secret"}


class StaleChildren(Outdated):
    """The hook's request lists a child that has left the parent. Any answer would delete it."""


def apply(context: Context, observed: Observed, plan: Plan) -> Plan:
    """Send a plan's patch and Events, and return the plan with the Secret as it then is.

    The patch has the observed resourceVersion as its precondition. So a Namespace that is read
    after the Secret is still the Secret's when the patch succeeds, and its UID is not stale.
    """
    live, is_kept = plan.live, deletion_policy.is_wanted(observed, plan)
    if (
        live is None
        or is_kept is None
        or (is_kept and not deletion_policy.needs_namespace(observed, live))
    ):
        return _send(context, observed, plan)
    try:
        raw = (
            context.cluster.get(Address("v1", "Namespace", name=live.namespace))
            if is_kept
            else None
        )
        return _send(
            context,
            observed,
            deletion_policy.with_owner(plan, live, Resource(raw) if raw else None),
        )
    except Forbidden:
        if plan.action is Action.ADOPT or not is_kept:
            raise
    # An admission plugin may forbid a change of owners. That must not hold up a rotation.
    return _send(context, observed, replace(plan, notes=(*plan.notes, deletion_policy.NOT_KEPT)))


def _send(context: Context, observed: Observed, plan: Plan) -> Plan:
    parent, live = observed.parent, observed.live
    occasion = f"generation {parent.generation}"
    if plan.patch and live:
        if plan.action is Action.ADOPT:
            _check_still_there(context, parent)
            context.retries.note_adoption(parent.uid, live.uid)
        if plan.action in _LOGGED:
            log.info(_LOGGED[plan.action], extra={"secret": live.address})
        written = Secret(context.cluster.patch(live, plan.patch), live.writer)
        occasion = written.metadata["resourceVersion"]
        if plan.live:
            is_outdated = plan.is_outdated and bool(plan.problem or plan.paused)
            plan = replace(
                plan, live=written, record=records.read(written), is_outdated=is_outdated
            )
            # The status of this very answer will have the change, so no later sync reports it.
            changes = data_changes.events(written, observed.reported, context.now())
            plan = replace(plan, events=tuple(dict.fromkeys((*plan.events, *changes))))
    for event in plan.events:
        context.events.send(parent, *event._replace(occasion=event.occasion or occasion))
    if live and live.uid != parent.uid and plan.action in (Action.TRANSFER, Action.RELEASE):
        # A patch is progress, so the next sync need not back off.
        kind = AskAgain if plan.patch else StaleChildren
        raise kind(f"the Secret {live.name} is no longer this parent's")
    return plan


def children(plans: Iterable[Plan]) -> list[Json]:
    """Return the Secrets for Metacontroller to apply. It deletes a child that is left out."""
    return [
        pausing.child(plan.live) if plan.paused and plan.live else plan.desired.manifest(plan.live)
        for plan in plans
        if plan.desired
    ]


def drop_operator_finalizer(context: Context, parent: Resource) -> Resource:
    """Remove the official operator's finalizer, which would block a deletion for ever."""
    if OPERATOR_FINALIZER not in parent.finalizers:
        return parent
    others = [name for name in parent.finalizers if name != OPERATOR_FINALIZER]
    return Resource(context.cluster.patch(parent, {"metadata": {"finalizers": others}}))


def _check_still_there(context: Context, parent: Resource) -> None:
    """Raise if the parent is gone, since a Secret given to it would be collected as garbage."""
    raw = context.cluster.get(Address.of(parent))
    if raw is None or Resource(raw).uid != parent.uid or Resource(raw).is_terminating:
        raise Outdated("the parent has been deleted")
