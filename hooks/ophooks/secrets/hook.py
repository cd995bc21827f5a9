"""The hooks of the objects that ask for a Secret: manifests, workloads and plain Secrets.

A Secret that manifests merge into has a hook of its own, which finds them by a label, and has them
synced by an annotation. With related objects, Metacontroller would call a customize hook for every
manifest, and go through all of them at each change of any Secret.
"""

import contextlib
import logging
import math
from collections.abc import Callable, Collection
from dataclasses import replace
from functools import partial
from typing import Any

from msgspec import structs

from ophooks.base import metadata_keys
from ophooks.base.formats import Json, digest
from ophooks.base.metadata_keys import ITEM_PATH, MERGES_INTO, NUDGE, OPERATOR_FINALIZER, RECORD
from ophooks.base.problems import AskAgain, Note, Outdated, Problem, Reason
from ophooks.kube.cluster import Address, Forbidden
from ophooks.kube.objects import MergePatch, Resource, Secret, only, section
from ophooks.kube.workloads import Workload
from ophooks.onepassword.lookup import DUPLICATE_TITLE
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import kinds, manifests, requests, workload_spec
from ophooks.resources.kinds import Kind
from ophooks.resources.requests import Mode, OnDelete, SecretRequest, Target, Updates
from ophooks.secrets import nudges, observe, plan_merged, plan_owned, reconcile, records, status
from ophooks.secrets.ownership import is_fillable, sharers
from ophooks.secrets.plans import Action, ChildMark, Observed, Plan, is_synced
from ophooks.secrets.refusals import NUDGE_REFUSED, patch_or_warn
from ophooks.secrets.resolve import Generate, or_problem
from ophooks.secrets.updates import change_events
from ophooks.sync import protocol
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest

log = logging.getLogger(__name__)

_SOONEST_RENEWAL_SECONDS = 0.2
_AFTER_CONFLICT_SECONDS = 0.2
_URGENT_STATUS = {"observedGeneration", "conditions", "secretName", "secretUID"}
_SECONDS_AFTER = {
    Action.CREATE: 2.0,  # Two workloads that first ask at once may both write, and one is not told.
    Action.SHARE: 10.0,  # A sharer is not told when the Secret is deleted and made again.
}

# Restarts a workload if that is due, and returns the seconds until it should be looked at again.
# Its last argument has the names of the Secrets that the workload asks for.
Restart = Callable[[Context, Workload, DecoratorRequest, Collection[str]], float | None]


def sync_manifest(kind: Kind, context: Context, body: Any, generate: Generate | None) -> Json:
    """Sync a OnePasswordItem or one of the three generators."""
    parent, children = protocol.manifest_and_children(body, kind)
    if not context.settings.serves(parent.namespace):
        # Any answer would write a status, and the official operator may be serving this namespace.
        raise AskAgain("not in WATCH_NAMESPACE", context.settings.polling_interval)
    reconcile.drop_operator_finalizer(context, parent)
    if parent.is_terminating:
        raise AskAgain("the garbage collector has it now", context.settings.polling_interval)

    reported, target = requests.reported_status(parent), manifests.lifecycle(parent)
    is_owner = target.mode is Mode.OWN
    label = None if is_owner else digest(target.name)  # A name can be too long for a label.
    if parent.labels.get(MERGES_INTO) != label:  # Without it, the manifest is only polled.
        patch_or_warn(context, parent, {"metadata": {"labels": {MERGES_INTO: label}}})
    if generate:
        reported = observe.with_released_secret(context, parent, reported)
    mark = ChildMark(labels={metadata_keys.CONTROLLER_UID: parent.uid})
    observed = Observed(parent, context.keyring(), context.now(), mark, children, reported, target)
    parsed = or_problem(lambda: kind.parse(parent, context.settings.copying), parent.address)
    request = None if isinstance(parsed, Problem) else replace(parsed, reported=reported)
    can_wait = partial(_can_wait, request, observed)
    if kind is kinds.ITEM and (seconds := context.retries.postponement(parent.uid, can_wait)):
        # Only the status waits. The Event would be lost if the Secret were deleted meanwhile.
        for event in change_events(children[target.name], observed):
            context.events.send(parent, event)
        raise AskAgain("changed Secrets go first", seconds)

    readopted, earlier = [], []
    for secret in observe.previous_secrets(context, observed, request):
        plan = plan_owned.renamed(observed, secret)
        readopted.append(reconcile.apply(context, observed._replace(live=secret), plan))
        earlier.append(readopted[-1].live or secret)
    previous = observe.newest(parent, earlier)
    with_previous = observed._replace(previous=previous)
    plan = Plan(problem=parsed if isinstance(parsed, Problem) else None, live=previous)
    if request:
        plan = reconcile.requested(context, request, with_previous, generate)
    if not is_owner and plan.problem and plan.problem.reason is Reason.CONFLICT:
        shared = context.live_secret(parent.namespace, target.name)
        if shared and _mark_abandoned(context, shared):
            raise AskAgain("the keys of a deleted manifest are free now")
    owned = [plan] if is_owner else []
    if generate and not is_owner:
        owned = [_backup(context, observed, request, plan)]
        notes = [Note("NotKept", str(each.reason), each.message) for each in owned[0].warnings[:1]]
        plan = plan._replace(notes=(*plan.notes, *notes))

    # The Secrets of earlier names go once the new one is in place, and Metacontroller has seen it.
    is_sound = plan.problem is None or plan.problem.reason is Reason.IGNORED
    is_in_place = is_sound and plan.is_written and plan.paused is not Updates.SUSPENDED
    is_seen = not is_owner or target.name in children
    children_left = reconcile.other_children(
        context, observed, owned, is_replaced=is_in_place and is_seen, successor=plan.live
    )
    others = [*readopted, *children_left]
    if previous and records.id_of(previous):
        leave = plan_merged.unrequested(observed, previous, is_replaced=is_in_place)
        others.append(reconcile.apply(context, observed._replace(live=previous), leave))
    if refused := next((each for each in others if each.is_refused), None):
        plan = plan._replace(problem=plan.problem or refused.problem, backoff=refused.backoff)

    if _is_first_try(context, with_previous, plan):
        plan = plan._replace(keeps_status=True)

    _report(context, parent, request, plan)
    at_most = _wait_limit(context, request, plan) if request else math.inf
    wait = reconcile.next_sync(context, parent, [plan, *readopted], at_most)
    if plan.desired and not is_seen:
        wait = min(wait, context.retries.until_seen(parent.uid))
    return {
        "status": status.build(with_previous, request, plan, context.now()),
        "children": plan_owned.children([*owned, *children_left], observed),
        "resyncAfterSeconds": wait,
    }


def _can_wait(request: SecretRequest | None, observed: Observed) -> bool:
    """Whether Metacontroller's copies show that a sync would at most report a finished rotation."""
    parent, reported = observed.parent, observed.reported
    if not (request and is_synced(reported) and observed.children.keys() == {request.target.name}):
        return False
    secret = observed.children[request.target.name]
    is_asked = parent.annotations.keys() & {metadata_keys.REFRESH, NUDGE_REFUSED}
    if is_asked or nudges.is_pending(secret):
        return False
    if not (plan := plan_owned.if_in_place(request, observed._replace(live=secret))):
        return False
    expected, current = status.build(observed, request, plan, observed.now), parent.raw["status"]
    names = _URGENT_STATUS if plan.events else {*expected, *current}
    return only(expected, names) == only(current, names)


def _is_first_try(context: Context, observed: Observed, plan: Plan) -> bool:
    """Whether the status may stay as it is while Metacontroller writes a new Secret or version.

    That saves a write for each. Metacontroller writes the Secret before the status, and calls again
    at once if that fails. Then the status says `Writing`.
    """
    parent, live, tried = observed.parent, plan.live, context.cache("first tries")
    if live and nudges.has_news(live):
        # Only a new record is progress. Further nudges and others' edits are not.
        key = live.uid, hash(live.annotations[records.key_of(live)])
        status_fits = is_synced(observed.reported)
    elif plan.action is Action.CREATE and not (plan.problem or observed.previous):
        key, status_fits = (parent.uid, 0), parent.raw.get("status") == requests.PENDING
    else:
        return False
    is_first = not tried.get(key)
    tried.put(key, True, context.settings.polling_interval)
    observed_generation = section(parent.raw, "status").get("observedGeneration")
    return is_first and status_fits and observed_generation == parent.generation


def _backup(
    context: Context, observed: Observed, request: SecretRequest | None, plan: Plan
) -> Plan:
    """Copy a generator's merged values to a child that is always kept, and overrides none."""
    # The Secret that it merges into is somebody else's, and replacing that wipes the values.
    parent, name = observed.parent, manifests.backup_name(observed.parent)
    target = Target(name, labels={metadata_keys.BACKUP_LABEL: "true"}, on_delete=OnDelete.KEEP)
    child = observed.children.get(name)  # That copy will do, since no value is taken from it.
    reported = replace(observed.reported, secret_name=name, secret_uid=child.uid if child else None)
    observed = observed._replace(lifecycle=target, reported=reported, live=child)
    if request and plan.live and plan.record and (state := plan.record.generated):
        assert isinstance(request.source, requests.GeneratedSource)
        # No template or item can give these again.
        keys = {*request.source.generator.keys, *state.keys, *state.carried}
        held = records.with_own_keys(plan.live).data
        values = ResolvedData(only(held, filter(held.get, keys)), generated=state)
        if values.data.keys() >= set(state.keys):
            spec = b"" if plan.is_outdated else request.source.spec
            source = replace(request.source, paths=(), recipe=None, spec=spec)
            request = SecretRequest(parent, source, target, reported)
            return reconcile.requested(context, request, observed, lambda *_: values)
    return plan_owned.retain(observe.live(context, observed, name)) if child else Plan()


def _wait_limit(context: Context, request: SecretRequest, plan: Plan) -> float:
    """Return the seconds until a renewal, or until a Secret that is no child is polled."""
    is_polled = request.target.mode is Mode.MERGE or (plan.paused is Updates.ONCE and not plan.live)
    limit = context.retries.poll(request.parent.uid) if is_polled else math.inf
    period, state = request.source.renews_every, plan.record.generated if plan.record else None
    if not (period and state) or plan.problem or plan.paused:
        return limit
    now = context.now()
    due_in = (state.due_at(period, now) - now).total_seconds()
    return min(limit, max(due_in, _SOONEST_RENEWAL_SECONDS))


def _report(context: Context, parent: Resource, request: SecretRequest | None, plan: Plan) -> None:
    """Send an Event for a new failure or a duplicate title, or log that the Secret is synced."""
    synced = status.synced(request, plan)
    earlier = requests.reported_status(parent).conditions.get("Synced") or requests.Condition()
    is_new = synced.status != "Unknown" and synced != structs.replace(earlier, since=None)
    if is_new and plan.problem:
        context.events.warn(parent, [plan.problem], occasion=earlier.since or "")
    elif is_new:
        where = {"kind": parent.kind, "parent": parent.address, "reason": synced.reason}
        log.info(synced.message, extra=where)
    context.events.warn(parent, [note for note in plan.notes if note.topic == DUPLICATE_TITLE])


def sync_workload(context: Context, body: Any, restart: Restart) -> Json:
    """Sync any workload, since no selector sees a pod template. Most are answered with no call."""
    call = DecoratorRequest(body)
    workload = protocol.workload(call.parent.raw)
    mark = ChildMark(annotations={metadata_keys.DECORATOR: call.controller.name})
    children = {child.name: child for child in call.attachments}
    observed = Observed(workload, context.keyring(), context.now(), mark, children)
    is_served = context.settings.serves(workload.namespace)
    if is_served and workload.is_terminating and "orphan" not in workload.finalizers:
        # Metacontroller skips a workload that is being deleted, but others may need its Secrets.
        was_operators = OPERATOR_FINALIZER in workload.finalizers
        asked = workload_spec.parse(workload).requests if was_operators else {}
        for name in {**children, **asked}:
            child = observe.live(context, observed, name)
            plan = reconcile.apply(context, child, plan_owned.parent_deleted(child))
            reconcile.check_not_refused(context, workload, plan)
    if is_served:
        workload = Workload(reconcile.drop_operator_finalizer(context, workload).raw)
    if workload.is_terminating or not is_served:
        if children:
            raise AskAgain("its Secrets stay as they are", context.settings.polling_interval)
        return {"attachments": []}

    parsed, observed = workload_spec.parse(workload), observed._replace(parent=workload)
    context.events.warn(workload, parsed.problems)
    waits = [restart(context, workload, call, parsed.requests)]
    plans = [reconcile.requested(context, each, observed) for each in parsed.requests.values()]
    is_replaced = not parsed.problems  # All that it asks for exists, and goes on existing.
    for name, plan in zip(parsed.requests, plans, strict=True):
        context.events.warn(workload, plan.warnings, secret=name)
        is_shared = plan.action is Action.SHARE and not plan.problem
        is_replaced &= is_shared or bool(plan.live and plan.desired)
    others = reconcile.other_children(context, observed, plans, is_replaced=is_replaced)
    context.events.warn(workload, [plan.problem for plan in others if plan.problem])
    refused = [plan for plan in others if plan.is_refused]
    if outcomes := [*plans, *refused, *(Plan(problem=problem) for problem in parsed.problems)]:
        waits.append(reconcile.next_sync(context, workload, outcomes))
    for plan in outcomes:
        waits.append(_SECONDS_AFTER.get(plan.action))
        # No event comes if another owner makes it again while Metacontroller's watch is down.
        if plan.desired and plan.live and len(sharers(plan.live)) > 1:
            waits.append(context.retries.poll(workload.uid))
    if any(plan.desired and plan.desired.name not in children for plan in plans):
        waits.append(context.retries.until_seen(workload.uid))
    answer: Json = {"attachments": plan_owned.children([*plans, *others], observed)}
    if soonest := min(filter(None, waits), default=None):
        answer["resyncAfterSeconds"] = soonest
    return answer


def sync_filled(context: Context, body: Any) -> Json:
    """Fill a Secret that names an item, or find a shared one a new controller."""
    secret = protocol.plain_secret(body)
    if secret.is_terminating or not context.settings.serves(secret.namespace):
        return {}
    observed = Observed(secret, context.keyring(), context.now(), live=secret)
    if RECORD in secret.annotations and records.read(secret):
        plan = reconcile.apply(context, observed, plan_owned.controller_gone(secret))
        if not plan.problem:
            return {}
    else:
        try:
            if ITEM_PATH not in secret.annotations or not is_fillable(secret):
                return {}
            plan = reconcile.requested(context, manifests.parse_filled(secret), observed)
        except Problem as problem:
            plan = Plan(problem=problem)
    context.events.warn(secret, plan.warnings)
    return {"resyncAfterSeconds": reconcile.next_sync(context, secret, [plan])}


def sync_merged(context: Context, body: Any, generate: Generate) -> Json:
    """Have the manifests that merge into a Secret synced, once for each version that needs it."""
    secret = protocol.plain_secret(body)
    if not context.settings.serves(secret.namespace):
        return {}
    selector = f"{MERGES_INTO}={digest(secret.name)}"
    merging: list[Resource] = []
    for kind in observe.MANIFEST_KINDS.values():
        address = Address(kind.api_version, kind.name, secret.namespace)
        with contextlib.suppress(Forbidden):  # The generators may not be installed.
            merging += map(Resource, context.cluster.list(address, labels=selector))
    keyring = context.keyring()
    due = [manifest for manifest in merging if plan_merged.needs_sync(manifest, secret, keyring)]
    try:
        secret, unfinished = _write_values(context, secret, due, generate)
    except Outdated:
        return {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    nudge = MergePatch(metadata={"annotations": {NUDGE: secret.metadata["resourceVersion"]}})
    answer = {}
    for manifest in unfinished:
        try:
            patch_or_warn(context, manifest, nudge)
        except AskAgain:
            answer = {"resyncAfterSeconds": _AFTER_CONFLICT_SECONDS}
    if not secret.is_terminating:
        _mark_abandoned(context, secret, {manifest.reference for manifest in merging})
    return answer


def _write_values(
    context: Context, secret: Secret, due: list[Resource], generate: Generate
) -> tuple[Secret, list[Resource]]:
    """Write the lost or rotated keys of all manifests in one patch, so that readers restart once.

    Return the Secret as it then is, and the manifests that still need a sync for their status. A
    tool that replaces the Secret replaces the others next, and a nudge would make that fail.
    """
    writers, keyring = [], context.keyring()
    for manifest in (each for each in due if plan_merged.only_lacks_values(each, secret, keyring)):
        kind, reported = observe.MANIFEST_KINDS[manifest.kind], requests.reported_status(manifest)
        with contextlib.suppress(Problem):
            request = replace(kind.parse(manifest, context.settings.copying), reported=reported)
            writers.append((request, None if kind is kinds.ITEM else generate))
    written, plans = reconcile.merged_together(context, secret, writers)
    finished = {
        request.parent.uid
        for request, _, plan in plans
        if not nudges.is_pending(records.view(secret, request.target.record_id))
        # A new value needs the manifest's own sync, which backs it up.
        and all(event.reason in ("DataChanged", "EditUndone") for event in plan.events)
    }
    return written, [manifest for manifest in due if manifest.uid not in finished]


def _mark_abandoned(context: Context, secret: Secret, existing: Collection[str] = ()) -> bool:
    """Mark the records of deleted manifests, which no hook is told of. Return whether any was."""
    written: Resource = secret
    views = records.views(secret) if records.allows_merge(secret) else ()
    for record_id in filter(None, map(records.id_of, views)):
        live = records.view(written, record_id)
        if not (record := records.read(live)) or record.parent in existing:
            continue
        is_manifest = record.parent.partition("/")[0] in observe.MANIFEST_KINDS
        if is_manifest and (patch := plan_merged.abandon(live, record, context.keyring())):
            with contextlib.suppress(Forbidden):
                manifest = observe.manifest(context, secret.namespace, record.parent)
                if not (manifest and plan_merged.is_writer(manifest, live)):
                    written = patch_or_warn(context, live, patch)
    return written.metadata != secret.metadata
