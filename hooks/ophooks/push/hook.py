"""The hooks for Secrets with ophooks/push-to, and for OnePasswordPushes. They change no data."""

import random
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import PUSH_TO, WRITTEN
from ophooks.base.problems import AskAgain, Note, Outdated, Problem, Reason
from ophooks.base.work import WorkQueue
from ophooks.kube.objects import Resource, Secret, section
from ophooks.onepassword.values import ResolvedData
from ophooks.push import plan_push, write_records
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.write_records import WriteFailure, WriteRecord
from ophooks.push.writer import ItemWriter
from ophooks.resources import kinds, push_spec
from ophooks.resources.push_spec import Push
from ophooks.secrets import nudges, observe
from ophooks.sync import protocol
from ophooks.sync.context import Context

# Each patch brings another sync, so two replicas that disagree must not patch at every one.
_BETWEEN_PROBLEMS = timedelta(seconds=3)
_SOONEST_SECONDS = 0.2


def sync(context: Context, body: Any) -> Json:
    """Copy an annotated Secret's keys to its item, and say when to look again."""
    secret = protocol.plain_secret(body)
    is_served = context.settings.serves(secret.namespace) and not secret.is_terminating
    if not (is_served and PUSH_TO in secret.annotations):
        return {}
    return _sync(context, secret, {secret.name: secret})


def customize(context: Context, body: Any) -> Json:
    """Name the Secret of a OnePasswordPush, so that each change of it brings a sync."""
    parent = Resource(protocol.customized_parent(body))
    rule = {"apiVersion": "v1", "resource": "secrets", "namespace": parent.namespace}
    try:
        return {"relatedResources": [rule | {"names": [_parse(context, parent).secret_name]}]}
    except Problem:
        return {"relatedResources": []}


def sync_manifest(context: Context, body: Any) -> Json:
    """Copy the Secret that a OnePasswordPush names, if it consents, and return the status."""
    parent, related = protocol.manifest_and_related(body, kinds.PUSH)
    if parent.is_terminating or not context.settings.serves(parent.namespace):
        raise AskAgain("this object is not served", context.settings.polling_interval)
    return _sync(context, parent, related)


def _parse(context: Context, parent: Resource) -> Push:
    if parent.namespace == context.settings.own_namespace and not isinstance(parent, Secret):
        why = "A OnePasswordPush copies no Secret of ophooks' own namespace, which has its tokens."
        raise Problem(Reason.PUSH_NOT_ALLOWED, why)
    return push_spec.parse(parent)


def _sync(context: Context, parent: Resource, secrets: Mapping[str, Secret]) -> Json:
    writer, problem, notes = None, None, list[Note]()
    vault = section(parent.raw, "status", "vault")
    try:
        push = _parse(context, parent)
        writer = ItemWriter(context, push.request)
        if isinstance(parent, Secret) and WRITTEN not in parent.annotations:
            # Replacing the Secret removes the record, without which a new value is a conflict.
            versions = observe.earlier_versions(context, parent)
            if earlier := next((each for each in versions if WRITTEN in each.annotations), None):
                writer.record = write_records.read(earlier, push.path)
        elif WRITTEN not in parent.annotations and vault.get("name") == push.path.vault:
            writer.record = replace(writer.record, vault=vault["id"])  # A replace keeps the status.
        # A slow vault gets no more of Metacontroller's workers than its namespace's share.
        with context.singleton(WorkQueue, context.clock).attempt(parent.namespace, parent.uid):
            _push(context, push, secrets.get(push.secret_name), writer, notes)
    except Problem as error:
        problem = error
    if writer:
        if isinstance(parent, Secret):
            _record_outcome(context, writer, problem)
        try:
            writer.save()
        except Problem as refusal:
            problem = refusal
    answer = {"resyncAfterSeconds": _next_sync(context, parent, writer, problem)}
    if not isinstance(parent, Secret):
        status = plan_push.status(parent, problem, notes, context.now())
        if writer and writer.record.known:
            status["itemVersion"] = writer.record.known.version  # The last with these values.
        if writer:
            vault = {"name": push.path.vault, "id": writer.record.vault}
        if vault.get("id"):
            status["vault"] = vault
        return {"status": status, "children": [], **answer}
    context.events.warn(parent, notes)
    if problem and problem.reason is not Reason.WRITE_PENDING:
        context.events.warn(parent, [problem])
    return answer


def _push(
    context: Context, push: Push, named: Secret | None, writer: ItemWriter, notes: list[Note]
) -> None:
    """Bring the item up to date, or raise a Problem. `notes` gets the warnings either way."""
    if disabled := writer.disabled():
        raise disabled

    def consenting(vault: str) -> Secret:
        if isinstance(push.parent, Secret):
            return push.parent
        is_named = writer.may_write(vault, push.secret_name)
        return plan_push.consenting(push, named, is_named_in_policy=is_named)

    # Nothing that comes before consent depends on the Secret.
    secret = consenting(writer.reader.rules.resolved(push.path).vault)

    def compare(observed: ObservedItem, record: WriteRecord) -> DesiredFields:
        # A denial is reported even if nothing differs, or it would show only at the next change.
        if observed.denial:
            raise observed.denial
        consenting(observed.vault.id)  # A newer list may lead the title to another vault.
        if observed.item:
            read = ResolvedData({}, {push.path: observed.item.ref})
            notes[:] = writer.reader.with_origins(read).notes
        desired = plan_push.compare(push, secret, context.keyring(), observed, record)
        notes.extend(plan_push.warnings(observed, desired))
        return desired

    def check_current(desired: DesiredFields) -> DesiredFields:
        # The record of a write is saved with a precondition, but only on the object that asks.
        if secret is not push.parent:
            live = context.live_secret(secret.namespace, secret.name)
            if live is None or live.version != secret.version:
                raise Outdated(f"the Secret {secret.name} changed in the meantime")
        return desired

    writer.run(secret.data, compare, check_current)
    # After a move to a service account, the watch no longer takes the nudge back.
    is_cut_off = secret is not push.parent and nudges.is_cut_off(push.parent)
    if is_cut_off and writer.connection.is_connect:
        raise nudges.cut_off_problem()


def _next_sync(
    context: Context, parent: Resource, writer: ItemWriter | None, problem: Problem | None
) -> float:
    """Return the seconds until the next sync, and count a problem in the metrics until then."""
    wait = context.retries.after(f"{parent.uid}/push", parent.namespace, filter(None, [problem]))
    if writer and writer.wait is not None:
        # While a write is under way, only the replica that sent it learns of a refusal.
        soonest = max(writer.wait, _SOONEST_SECONDS)
        wait = min(soonest, wait if writer.record.sent else context.retries.regular)
    elif writer and writer.is_queued:
        wait *= random.uniform(0.5, 1.5)  # Spread out, one of them asks soon after each write.
    context.unpushed.record(parent, [problem], wait)
    return wait


def _record_outcome(context: Context, writer: ItemWriter, problem: Problem | None) -> None:
    """Put the outcome in the record of a Secret, which is where `ophooks doctor` finds it."""
    failure = WriteFailure(problem.reason, problem.message) if problem else None
    before, now = writer.saved, context.now()
    if failure != before.problem:
        since = now - before.problem_at if before.problem_at else _BETWEEN_PROBLEMS
        if writer.record == before and timedelta() <= since < _BETWEEN_PROBLEMS:
            left = (_BETWEEN_PROBLEMS - since).total_seconds()
            writer.wait = min(left, writer.wait or left)
        else:
            writer.record = replace(writer.record, problem=failure, problem_at=now)
