"""The hooks for Secrets with ophooks/push-to, and for OnePasswordPushes. They change no data."""

import random
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from msgspec.structs import replace

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import PUSH_TO, WRITTEN
from ophooks.base.problems import AskAgain, Note, Outdated, Problem, Reason
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.items import Vault
from ophooks.onepassword.policy import Grant
from ophooks.onepassword.values import ResolvedData
from ophooks.push import plan_manifest, plan_push, write_records
from ophooks.push.plan_fields import DesiredFields, ObservedItem
from ophooks.push.write_records import WriteFailure, WriteRecord
from ophooks.push.writer import ItemWriter
from ophooks.resources import kinds, push_spec
from ophooks.resources.push_spec import Push
from ophooks.secrets import nudges, observe
from ophooks.secrets.item_reader import ItemReader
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
    writer, problem, notes = None, None, list[Note]()
    try:
        push = push_spec.parse(secret)
        writer = ItemWriter(context, secret, push.path)
        if WRITTEN not in secret.annotations:
            # Replacing the Secret removes the record, without which a new value is a conflict.
            versions = observe.earlier_versions(context, secret)
            if earlier := next((each for each in versions if WRITTEN in each.annotations), None):
                writer.record = write_records.read(earlier, push.path)
        _push(context, push, secret, writer, notes)
    except Problem as error:
        problem = error
    if writer:
        _save_outcome(context, writer, problem)
    context.events.warn(secret, notes)
    if problem and problem.reason is not Reason.WRITE_PENDING:
        context.events.warn(secret, [problem])
    return {"resyncAfterSeconds": _next_sync(context, secret, writer, problem)}


def customize(context: Context, body: Any) -> Json:
    """Name the Secret of a OnePasswordPush, so that each change of it brings a sync."""
    parent = Resource(protocol.customized_parent(body))
    try:
        name = _parse_manifest(context, parent).secret_name
    except Problem:
        return {"relatedResources": []}
    rule = {"apiVersion": "v1", "resource": "secrets", "namespace": parent.namespace}
    return {"relatedResources": [rule | {"names": [name]}]}


def sync_manifest(context: Context, body: Any) -> Json:
    """Copy the Secret that a OnePasswordPush names, if it consents, and return the status."""
    parent, related = protocol.manifest_and_related(body, kinds.PUSH)
    if parent.is_terminating or not context.settings.serves(parent.namespace):
        raise AskAgain("this object is not served", context.settings.polling_interval)
    writer, problem, notes = None, None, list[Note]()
    try:
        push = _parse_manifest(context, parent)
        writer = ItemWriter(context, parent, push.path)
        _push_named(context, push, related.get(push.secret_name), writer, notes)
        # After a move to a service account, the watch no longer takes the nudge back.
        if nudges.is_cut_off(parent) and writer.connection.is_connect:
            problem = nudges.cut_off_problem()
    except Problem as error:
        problem = error
    if writer:
        writer.save()
    known = writer.record.known if writer else None
    return {
        "status": plan_manifest.status(parent, problem, notes, known, context.now()),
        "children": [],
        "resyncAfterSeconds": _next_sync(context, parent, writer, problem),
    }


def _parse_manifest(context: Context, parent: Resource) -> Push:
    if parent.namespace == context.settings.own_namespace:
        raise plan_manifest.in_own_namespace()
    return push_spec.parse(parent)


def _push_named(
    context: Context, push: Push, secret: Secret | None, writer: ItemWriter, notes: list[Note]
) -> None:
    """Push a Secret that another object names. Nothing that comes before consent depends on it."""
    if denial := writer.denial():
        raise denial
    path, grant = push.path, Grant(frozenset())
    if any(rule.lets_push(push.secret_name) for rule in writer.rules.rules):
        path, credential = writer.rules.resolved(path), writer.connection.credential
        grant = writer.rules.grant(credential, write=True, secret=push.secret_name)

    def vaults() -> list[Vault]:
        return writer.connection.catalog.latest_vaults()

    is_named = bool(grant.vaults) and grant.allows(path.vault, vaults())
    allowed = plan_manifest.consenting(push, secret, is_named_in_policy=is_named)

    def check_vault(vault: Vault) -> None:
        # A newer list may lead the title to another vault.
        is_named = grant.allows_id(vault.id, vaults())
        plan_manifest.consenting(push, allowed, is_named_in_policy=is_named)

    _push(context, push, allowed, writer, notes, check_vault)


def _push(
    context: Context,
    push: Push,
    secret: Secret,
    writer: ItemWriter,
    notes: list[Note],
    check_vault: Callable[[Vault], None] = lambda _: None,
) -> None:
    """Bring the item up to date, or raise a Problem. `notes` gets the warnings either way."""
    if denial := writer.denial():
        raise denial
    reader = ItemReader(context.connections, context.rules, push.request, None, context.now())

    def compare(observed: ObservedItem, record: WriteRecord) -> DesiredFields:
        # A denial is reported even if nothing differs, or it would show only at the next change.
        if denial := writer.denial(observed.vault):
            raise denial
        check_vault(observed.vault)
        if observed.item:
            notes[:] = reader.with_origins(ResolvedData({}, {push.path: observed.item.ref})).notes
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

    writer.run(reader, secret.data, compare, check_current)


def _next_sync(
    context: Context, parent: Resource, writer: ItemWriter | None, problem: Problem | None
) -> float:
    """Return the seconds until the next sync, and count a problem in the metrics until then."""
    wait = context.retries.after(f"{parent.uid}/push", filter(None, [problem]))
    if writer and writer.wait is not None:
        # While a write is under way, only the replica that sent it learns of a refusal.
        soonest = max(writer.wait, _SOONEST_SECONDS)
        wait = min(soonest, wait if writer.record.sent else context.retries.regular)
    elif writer and writer.is_queued:
        wait *= random.uniform(0.5, 1.5)  # Spread out, one of them asks soon after each write.
    context.unpushed.record(parent, [problem], wait)
    return wait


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
