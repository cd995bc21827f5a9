"""The path of every Secret, whatever its parent: resolve, observe, plan, apply."""

import functools
import logging
from collections.abc import Hashable
from dataclasses import replace
from typing import NamedTuple

from ophooks.base import problems
from ophooks.base.problems import AskAgain, Outdated, Problem
from ophooks.base.seals import Verdict
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Updates
from ophooks.secrets import (
    apply,
    desired_secrets,
    observe,
    ownership,
    plan_merged,
    plan_owned,
    records,
    resolve,
    status,
    writers,
)
from ophooks.secrets.failures import Failure, Failures
from ophooks.secrets.plans import Action, Intent, Observed, Plan, Requested, Unrequested
from ophooks.secrets.previous import source
from ophooks.secrets.resolve import Produce
from ophooks.secrets.reverts import Reverts
from ophooks.sync.context import Context

log = logging.getLogger(__name__)


class _Resolved(NamedTuple):
    values: ResolvedData | Problem
    listed: Hashable = None  # What the lists showed beforehand, if the last sync failed.
    remembered: Failure | None = None


_NOT_NEEDED = _Resolved(ResolvedData({}))


def reconcile(context: Context, intent: Intent, observed: Observed) -> Plan:
    """Plan the observed Secret, apply the plan, and return it."""
    return apply.apply(context, observed, _plan(context, intent, observed))


def requested(
    context: Context,
    request: SecretRequest,
    observed: Observed,
    produce: Produce = resolve.item_values,
) -> Plan:
    """Reconcile a Secret that the parent asks for. After a bug, the Secret stays as it is."""
    name, writer = request.target.name, request.target.writer
    live = observed.live and writers.view(observed.live, writer)
    observed = replace(observed, live=live, writer=writer)
    try:
        resolved, observed = _resolve_then_read(context, request, observed, produce)
        plan = _plan(context, Requested(request, resolved.values), observed)
        now = context.now().timestamp()
        if resolved.remembered:
            plan = replace(plan, notes=resolved.remembered.notes)
        else:
            context.singleton(Failures).note(name, observed, resolved.listed, plan, now)
        plan = context.singleton(Reverts).limit(request, resolved.values, observed, plan, now)
        _check_spec_before_repair(context, observed, plan)
        return apply.apply(context, observed, plan)
    except (AskAgain, ClusterError):
        raise
    except Exception as error:
        log.exception("Planning met a bug", extra={"secret": request.address})
        observed = observe.live(context, observed, name)
        return plan_owned.retain(observed, context.keyring(), problems.internal(error))


def other_children(
    context: Context, intent: Unrequested, observed: Observed, plans: list[Plan]
) -> list[Plan]:
    """Reconcile the children that these plans would leave out of the answer."""
    desired = {plan.desired.name for plan in plans if plan.desired}
    others = (name for name in observed.children if name not in desired)
    return [reconcile(context, intent, observe.live(context, observed, name)) for name in others]


def _plan(context: Context, intent: Intent, observed: Observed) -> Plan:
    keyring, live, now = context.keyring(), observed.live, context.now()
    observed = replace(observed, now=now)
    plan = plan_owned.plan(intent, observed, keyring)
    if live and plan.action is Action.FIND_PEERS:
        is_known = context.singleton(Failures).had_no_able_peer(
            live.address, observed, now.timestamp()
        )
        # Only a plan that deletes nothing may rest on what was found earlier.
        plan = plan_owned.plan(intent, replace(observed, peers=()), keyring)
        if not (is_known and plan.action is Action.RETAIN):
            peers = observe.peers(context, observed.parent, live)
            if observe.live(context, observed, live.name).live != live:
                raise Outdated(f"the Secret {live.name} changed in the meantime")
            plan = plan_owned.plan(intent, replace(observed, peers=peers), keyring)
            context.singleton(Failures).note_no_able_peer(live.address, observed, now.timestamp())
    if live and plan.action is Action.SHARE and not plan.problem:
        context.singleton(Failures).forget_peers(live.address)
    if plan.exposes_data:
        _warn_of_exposed_data()
    return plan


def _check_spec_before_repair(context: Context, observed: Observed, plan: Plan) -> None:
    """Raise if a hand edit is about to be undone for an old spec. The new one may suspend."""
    if not (observed.lifecycle and plan.live and plan.desired) or plan.is_written:
        return
    if writers.check(plan.live, context.keyring()) is Verdict.CHANGED:
        raw = context.cluster.get(Address.of(observed.parent))
        if raw and Resource(raw).generation > observed.parent.generation:
            raise Outdated("the manifest has changed in the meantime")


def _resolve_then_read(
    context: Context, request: SecretRequest, observed: Observed, produce: Produce
) -> tuple[_Resolved, Observed]:
    """Return the values and the live Secret. Any waiting comes first, so the read is the last."""
    name = request.target.name
    if request.target.mode is Mode.MERGE:
        # Only a patch writes to such a Secret, and that fails if this copy is old.
        observed = observed if observed.live else observe.live(context, observed, name)
        return _resolve(context, request, observed, produce), observed
    known = replace(observed, live=observed.children.get(name))
    # A shared Secret is no child either, and must not cost the refetch that a deleted one does.
    is_unseen = not known.live and request.reported.may_have_had_secret
    may_be_paused = request.target.updates is not Updates.ALWAYS
    if is_unseen or may_be_paused or not request.source.is_recoverable:
        known = observe.live(context, known, name)
    resolved = _resolve(context, request, known, produce)
    if resolved is _NOT_NEEDED:
        return resolved, known
    observed = observe.live(context, known, name)
    if observed.live and not (known.live and known.live.metadata == observed.live.metadata):
        resolved = _resolve(context, request, observed, produce)
    return resolved, observed


def _resolve(
    context: Context, request: SecretRequest, observed: Observed, produce: Produce
) -> _Resolved:
    """Check ownership before generating: a conflict is retried often, and RSA keys take seconds."""
    name, live, listed = request.target.name, observed.live, None
    for secret in filter(None, (live, observed.previous)):
        if problem := records.newer_format(secret):
            return _Resolved(problem)
    if plan_owned.without_values(request, observed, context.keyring()):
        return _NOT_NEEDED
    source, now = _source(request, observed), context.now().timestamp()
    if not request.source.is_recoverable and (
        held := context.singleton(Reverts).in_backoff(request, observed, now)
    ):
        return _Resolved(held)
    try:
        if live and request.target.mode is Mode.OWN and not request.source.is_recoverable:
            ownership.claim(request, live, None)
        if context.singleton(Failures).has(name, observed):
            listed = resolve.item_reader(context, request, source).listed()
    except Problem as problem:
        return _Resolved(problem)
    failure = context.singleton(Failures).last(name, observed, now)
    if failure and listed is not None and listed == failure.listed:
        return _Resolved(Problem(failure.reason, failure.message), remembered=failure)
    if source and _has_only_new_lifecycle(context, request, source):
        request = _without_force_regenerate(request)
    return _Resolved(resolve.resolve(context, request, source, produce), listed)


def _source(request: SecretRequest, observed: Observed) -> Secret | None:
    """Return the Secret that has the values in use."""
    live, previous = observed.live, observed.previous
    if live and live.writer:
        live = plan_merged.readable(request, live)
    if previous and (previous.writer or request.target.writer):
        previous = plan_merged.with_own_keys(previous)
        live = live if live and (records.read(live) or not live.writer) else None
    return source(request.parent, live, previous)


def _has_only_new_lifecycle(context: Context, request: SecretRequest, live: Secret) -> bool:
    """Whether a generator uses the lifecycle fields, and nothing else in its spec has changed."""
    target, record = request.target, records.read(live)
    if not (record and record.generated):
        return False
    has_metadata = live.has(target.labels, target.annotations)
    is_used = bool(record.is_paused or target.writer or (target.on_delete and has_metadata))
    return is_used and not desired_secrets.is_for_another_spec(request, record, context.keyring())


def _without_force_regenerate(request: SecretRequest) -> SecretRequest:
    if not isinstance(source := request.source, GeneratedSource):
        return request
    generator = replace(source.generator, renews_each_generation=False)
    return replace(request, source=replace(source, generator=generator))


@functools.cache
def _warn_of_exposed_data() -> None:
    log.warning("%s", status.EXPOSED.message)
