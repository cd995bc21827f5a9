"""Decide what a Secret that we may write should hold: the new values, or the last good ones."""

from dataclasses import replace
from datetime import datetime

from ophooks.base.metadata_keys import IGNORE_TAG, LAST_APPLIED
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.base.seals import Keyring, Verdict
from ophooks.kube import secret_rules
from ophooks.kube.objects import Secret, only
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import Mode, SecretRequest
from ophooks.secrets import data_changes, desired_secrets, records, update_guards, writers
from ophooks.secrets.desired_secrets import DesiredSecret, fits_default_strategy
from ophooks.secrets.plans import Action, Plan
from ophooks.secrets.records import Record


def decide(
    request: SecretRequest,
    live: Secret | None,
    values: ResolvedData | Problem,
    keyring: Keyring,
    previous: Secret | None = None,
    now: datetime | None = None,
) -> Plan:
    """Return the plan to create, update or retain a Secret. `previous` had its earlier name.

    Whatever went wrong, a Secret that exists stays desired, or Metacontroller would delete it.
    """
    before = records.read_or_infer(live, request) if live else None
    if live and before and live.writer:
        before = replace(before, keys=writers.own_keys(live, before))
    if before and not request.source.removes_keys:
        named = request.source.named_keys
        before = replace(before, keys=tuple(key for key in before.keys if key in named))
    is_outdated = bool(before and desired_secrets.is_for_another_spec(request, before, keyring))
    notes = () if isinstance(values, Problem) else values.notes
    plan = Plan(live=live, record=before, notes=notes, is_outdated=is_outdated)
    try:
        if live and previous and isinstance(values, ResolvedData):
            _check_plausible(values, records.read_or_infer(previous, request), has_values=False)
        if live:
            _check_writable(request, live)
        if isinstance(values, Problem):
            raise values
        if live and before:
            action, desired = Action.UPDATE, _updated(request, live, before, values, keyring, now)
        else:
            action, desired = Action.CREATE, _created(request, values, keyring, previous)
        return replace(plan, action=action, desired=desired, events=values.events)
    except Problem as problem:
        if not (live and before):
            return replace(plan, problem=problem)
        desired = desired_secrets.last_good(request, live, before, keyring)
        return replace(plan, action=Action.RETAIN, desired=desired, problem=problem)


def _created(
    request: SecretRequest, values: ResolvedData, keyring: Keyring, previous: Secret | None
) -> DesiredSecret:
    if previous:
        values = _after_rename(previous, request, values, keyring)
    _check_storable(request, dict(values.data))
    if previous:
        update_guards.check_still_valid(request.target.type, previous.data, values.data)
    return desired_secrets.from_values(request, values, None, keyring)


def _after_rename(
    previous: Secret, request: SecretRequest, values: ResolvedData, keyring: Keyring
) -> ResolvedData:
    """Return the values for a new name. Under the ignore tag these are the previous Secret's."""
    before = records.read_or_infer(previous, request)
    try:
        _check_may_follow(values, previous, before, keyring)
    except Problem as problem:
        held = only(previous.data, before.keys)
        under_old_name = replace(request, target=replace(request.target, name=previous.name))
        if (
            problem.reason is not Reason.IGNORED
            or before.items.keys() != values.items.keys()
            or desired_secrets.is_for_another_spec(under_old_name, before, keyring)
            or keyring.check(previous.address, held, before.seal) is Verdict.CHANGED
        ):
            raise
        return ResolvedData(held, before.items, generated=before.generated)
    return values


def _updated(
    request: SecretRequest,
    live: Secret,
    before: Record,
    values: ResolvedData,
    keyring: Keyring,
    now: datetime | None,
) -> DesiredSecret:
    _check_may_follow(values, live, before, keyring)
    others = {key: value for key, value in live.data.items() if key not in before.keys}
    data = others | dict(values.data)
    _check_storable(request, data)
    update_guards.check_still_valid(live.type, live.data, data)
    if live.is_immutable and data != live.data:
        raise Problem(
            Reason.IMMUTABLE,
            f"The Secret {quoted(live.name)} is immutable, so the new data cannot be written. "
            f"To get it, {_how_to_recreate(request)}.",
        )
    if now:
        before = replace(before, changed=data_changes.latest(live, before, values, now))
    desired = desired_secrets.from_values(request, values, before, keyring, live)
    if LAST_APPLIED in live.annotations and not fits_default_strategy(desired):
        message = "The Secret is too large for Metacontroller's default apply strategy."
        raise Problem(Reason.TOO_LARGE, f"{message} {secret_rules.USE_SERVER_SIDE_APPLY}")
    return desired


def _check_writable(request: SecretRequest, live: Secret) -> None:
    if live.is_terminating:
        raise Problem(
            Reason.TERMINATING,
            f"The Secret {quoted(live.name)} is being deleted. "
            "It is made again once its finalizers have been removed.",
        )
    if live.type != request.target.type:
        raise Problem(
            Reason.TYPE_CHANGED,
            f"The Secret has type {quoted(live.type)}, and Kubernetes cannot change that to "
            f"{quoted(request.target.type)}. Restore the type, or {_how_to_recreate(request)}.",
        )


def _how_to_recreate(request: SecretRequest) -> str:
    if request.target.mode is Mode.MERGE:
        return 'create the Secret again without "immutable"'
    if request.source.is_recoverable:
        return "delete the Secret to have it made again"
    return "set a new spec.secret.name, which keeps the values unless forceRegenerate is true"


def _check_may_follow(values: ResolvedData, live: Secret, before: Record, keyring: Keyring) -> None:
    ours = only(live.data, before.keys)
    _check_plausible(values, before, has_values=any(ours.values()))
    update_guards.check_not_emptied(values, before, ours)
    if not values.ignored:
        return
    # Judged by the seal, so that a hand edit is put right even while updates are ignored.
    verdict = keyring.check(live.address, values.data, before.seal)
    if verdict is Verdict.CHANGED or (verdict is Verdict.UNKNOWN and ours != values.data):
        _check_not_ignored(values, before)


def _check_plausible(values: ResolvedData, before: Record, *, has_values: bool) -> None:
    held = {ref.path: ref for ref in before.items.values()}
    for path, ref in values.items.items():
        earlier = held.get(ref.path)
        if earlier and earlier.is_ahead_of(ref):
            raise Problem(
                Reason.SOURCE_BEHIND,
                f"1Password serves version {ref.version} of {quoted(str(path))}, but the Secret "
                f"has version {earlier.version}. Wait for Connect to catch up, or delete the "
                "Secret to accept the older version.",
            )
        has_turned_blank = path in values.blank and str(path) not in before.blank
        if earlier == ref and has_turned_blank and has_values:
            raise Problem(
                Reason.BAD_REPLY,
                f"1Password serves {quoted(str(path))} with no values, though its version has not "
                "changed. Check Connect's logs.",
            )


def _check_not_ignored(values: ResolvedData, before: Record) -> None:
    """Raise if a tagged item would update the Secret. A manifest may still turn to a new item."""
    held = {ref.path for ref in before.items.values()}
    for path, ref in values.items.items():
        if path in values.ignored and (path in before.items or ref.path in held):
            raise Problem(
                Reason.IGNORED,
                f"{quoted(str(path))} has the tag {IGNORE_TAG}, so the Secret keeps its "
                "data. Remove the tag in 1Password to bring it up to date.",
            )


def _check_storable(request: SecretRequest, data: dict[str, bytes]) -> None:
    secret_rules.check_data_size(sum(map(len, data.values())))
    secret_rules.check_data(request.target.type, data)
