"""The hook for Secrets with ophooks/push-to. It changes nothing of a Secret but its own record."""

from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import PUSH_TO, WRITTEN
from ophooks.base.problems import Problem, Reason
from ophooks.kube.objects import Secret
from ophooks.onepassword.values import ResolvedData
from ophooks.push import plan_push, write_records
from ophooks.push.plan_write import DesiredFields, ObservedItem
from ophooks.push.write_records import WriteFailure, WriteRecord
from ophooks.push.writer import ItemWriter
from ophooks.resources import push_spec
from ophooks.resources.push_spec import Push
from ophooks.resources.requests import SecretRequest, Source, Target
from ophooks.secrets import observe
from ophooks.secrets.item_reader import ItemReader
from ophooks.sync import protocol
from ophooks.sync.context import Context

# Each patch brings another sync, so two replicas that disagree must not patch at every one.
_BETWEEN_PROBLEMS = timedelta(seconds=3)
_SOONEST_SECONDS = 0.2


def sync(context: Context, body: Any) -> Json:
    """Copy a Secret's keys to its item, and say when to look again."""
    secret = protocol.plain_secret(body)
    is_served = context.settings.serves(secret.namespace) and not secret.is_terminating
    if not (is_served and PUSH_TO in secret.annotations):
        return {}
    writer, problem = None, None
    try:
        push = push_spec.parse(secret)
        writer = ItemWriter(context, secret, push.path)
        if WRITTEN not in secret.annotations:
            # Replacing the Secret removes the record, without which a new value is a conflict.
            versions = observe.earlier_versions(context, secret)
            if earlier := next((each for each in versions if WRITTEN in each.annotations), None):
                writer.record = write_records.read(earlier, push.path)
        _push(context, secret, push, writer)
    except Problem as error:
        problem = error
    if writer:
        _save_outcome(context, writer, problem)
    if problem and problem.reason is not Reason.WRITE_PENDING:
        context.events.warn(secret, [problem])
    wait = context.retries.after(f"{secret.uid}/push", filter(None, [problem]))
    if writer and writer.wait is not None:
        # While a write is under way, only the replica that sent it learns of a refusal.
        soonest = max(writer.wait, _SOONEST_SECONDS)
        wait = min(soonest, wait if writer.record.sent else context.retries.regular)
    context.unpushed.record(secret, [problem], wait)
    return {"resyncAfterSeconds": wait}


def _push(context: Context, secret: Secret, push: Push, writer: ItemWriter) -> None:
    if denial := writer.denial():
        raise denial
    request = SecretRequest(secret, Source((push.path,)), Target(secret.name))
    reader = ItemReader(
        context.catalog, context.settings, context.policy, request, None, context.now()
    )

    def compare(observed: ObservedItem, record: WriteRecord) -> DesiredFields:
        # A denial is reported even if nothing differs, or it would show only at the next change.
        if denial := writer.denial(observed.vault):
            raise denial
        if observed.item:
            origins = reader.with_origins(ResolvedData({}, {push.path: observed.item.ref}))
            context.events.warn(secret, origins.notes)
        return plan_push.compare(push, secret, context.keyring(), observed, record)

    writer.run(reader, secret.data, compare)


def _save_outcome(context: Context, writer: ItemWriter, problem: Problem | None) -> None:
    """Save the record with the outcome, which is where `ophooks doctor` finds it."""
    failure = WriteFailure.from_problem(problem) if problem else None
    before, now = writer.saved, context.now()
    if failure != before.problem:
        since = now - before.problem_at if before.problem_at else _BETWEEN_PROBLEMS
        if writer.record == before and timedelta() <= since < _BETWEEN_PROBLEMS:
            left = (_BETWEEN_PROBLEMS - since).total_seconds()
            writer.wait = min(left, writer.wait or left)
        else:
            writer.record = replace(writer.record, problem=failure, problem_at=now)
    writer.save()
