"""Decide what a Secret that we may write should hold: the new values, or the last good ones.

An update is refused if it would replace working credentials with ones that cannot work, which the
API server accepts. A first write breaks nothing that works, so less is asked of it.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ophooks.base import pem, ssh_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import BACKUP_LABEL, IGNORE_TAG
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Changes, Secret, only, timestamp
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.generators import PRIVATE_KEY
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Updates
from ophooks.secrets import desired_secrets, nudges, records
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.plans import Action, Observed, Plan
from ophooks.secrets.records import DataChange, Record

# Shorter than the time between resyncs, so that a parent with no status does not report it again.
_REPORT_WITHIN = timedelta(minutes=5)
_MAX_NAMED_ITEMS = 10

_Data = Mapping[str, bytes]


def decide(request: SecretRequest, values: ResolvedData | Problem, observed: Observed) -> Plan:
    """Return the plan to create, update or retain a Secret.

    Whatever went wrong, a Secret that exists stays desired, or Metacontroller would delete it.
    """
    live, previous, keyring = observed.live, observed.previous, observed.keyring
    before = _record_now(request, values, live, observed.now) if live else None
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
            action, desired = Action.UPDATE, _updated(request, live, before, values, observed)
        else:
            action, desired = Action.CREATE, _created(request, values, observed)
        return replace(plan, action=action, desired=desired, events=values.events)
    except Problem as problem:
        if not (live and before):
            return replace(plan, problem=problem)
        desired = desired_secrets.last_good(request, live, before, keyring)
        plan = replace(plan, is_outdated=is_outdated or records.has_lost_keys(live, keyring))
        return replace(plan, action=Action.RETAIN, desired=desired, problem=problem)


def pause(request: SecretRequest, live: Secret, keyring: Keyring) -> Plan:
    """Return the plan that notes a pause in the record, for the watch and for restarts."""
    target, before = request.target, records.read_or_infer(live, request)
    record = structs.replace(
        before, parent=request.parent.reference, updates=target.updates, is_abandoned=False
    )
    record = desired_secrets.with_expiry(record, only(live.data, record.keys))
    annotations: Changes = {}
    # An apply that crosses a deletion brings the Secret back empty. With a record, that would
    # restart its readers.
    if record != records.read(live) and (live.data or records.read(live)):
        annotations[target.record_key] = str(record)
    if nudges.key_of(live) in live.annotations:
        annotations[nudges.key_of(live)] = None
    return Plan(
        Action.RETAIN,
        DesiredSecret(live.namespace, live.name, live.type, {}, {}, {}),
        live=live,
        record=before,
        is_outdated=desired_secrets.is_for_another_spec(request, before, keyring),
        patch={"metadata": {"annotations": annotations}} if annotations else None,
        paused=target.updates,
    )


def change_events(live: Secret, observed: Observed) -> tuple[Event, ...]:
    """Return the Event for the change in the live record, unless that has been reported."""
    change = record.changed if (record := records.read(live)) else None
    if change is None or change.has_event or observed.now - change.at > _REPORT_WITHIN:
        return ()
    at = timestamp(change.at)
    message = f"{listed(change.keys, 40)} changed in the Secret {quoted(live.name)}."
    for path, (old, new) in sorted(change.versions.items())[:_MAX_NAMED_ITEMS]:
        if old is None:
            message += f" {quoted(path)} is an item that it did not have, at version {new}."
        elif old == new:
            message += f" {quoted(path)} is still at version {new}."
        else:
            message += f" {quoted(path)} went from version {old} to {new}."
    event = Event("Normal", "DataChanged", message, f"{live.uid} {at}")
    return () if at == observed.reported.data_changed_at else (event,)


def _record_now(
    request: SecretRequest, values: ResolvedData | Problem, live: Secret, now: datetime
) -> Record:
    """Return the Secret's record, with what has changed though we have written nothing."""
    record, source = records.read_or_infer(live, request), request.source
    keys = records.own_keys(live, record)
    if not source.removes_keys:
        keys = tuple(key for key in keys if key in source.named_keys)
    if isinstance(values, Problem):
        is_ignored = record.is_ignored or values.reason is Reason.IGNORED
    else:
        is_ignored = bool(values.ignored)
    changed = record.changed and record.changed.corrected(
        now.astimezone(UTC).replace(microsecond=0)
    )
    if (keys, is_ignored, changed) == (record.keys, record.is_ignored, record.changed):
        return record  # Its paths are parsed already.
    return structs.replace(record, keys=keys, is_ignored=is_ignored, changed=changed)


def _created(request: SecretRequest, values: ResolvedData, observed: Observed) -> DesiredSecret:
    previous, keyring = observed.previous, observed.keyring
    if previous:
        values = _after_rename(previous, request, values, keyring)
    _check_usable(request, values, previous.data if previous else {}, values.data, observed.now)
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
        is_changed = keyring.check(previous.address, held, before.seal) is Verdict.CHANGED
        # In somebody else's Secret, an edit is their value.
        may_copy_edit = not records.id_of(previous) and records.is_edited(previous, keyring)
        under_old_name = replace(request, target=replace(request.target, name=previous.name))
        if (
            problem.reason is not Reason.IGNORED
            or before.items.keys() != values.items.keys()
            or desired_secrets.is_for_another_spec(under_old_name, before, keyring)
            or (is_changed and not may_copy_edit)
        ):
            raise
        return ResolvedData(
            held, before.items, values.ignored, generated=before.generated, expires=before.expires
        )
    return values


def _updated(
    request: SecretRequest, live: Secret, before: Record, values: ResolvedData, observed: Observed
) -> DesiredSecret:
    keyring = observed.keyring
    _check_may_follow(values, live, before, keyring)
    others = {key: value for key, value in live.data.items() if key not in before.keys}
    data = others | dict(values.data)
    _check_usable(request, values, live.data, data, observed.now)
    if live.is_immutable and data != live.data:
        raise Problem(
            Reason.IMMUTABLE,
            f"The Secret {quoted(live.name)} is immutable, so the new data cannot be written. "
            f"To get it, {_how_to_recreate(request)}.",
        )
    is_backup = BACKUP_LABEL in request.target.labels  # The merged Secret tells of each change.
    if not is_backup and (change := _data_change(live, before, values, observed.now)):
        if desired_secrets.is_for_another_spec(request, before, keyring):
            change = structs.replace(change, spec_changed_at=change.at)
        before = structs.replace(before, changed=change.after(before.changed, values.data))
    return desired_secrets.from_values(request, values, before, keyring, live)


def _data_change(
    live: Secret, before: Record, values: ResolvedData, now: datetime
) -> DataChange | None:
    """Return the change that these values make, for the record."""
    keys = sorted({*before.keys, *values.data})
    if not (changed := tuple(key for key in keys if live.data.get(key) != values.data.get(key))):
        return None
    by_id = {ref.path: ref for ref in before.items.values()}
    versions: dict[str, tuple[int | None, int]] = {}
    for path, ref in values.items.items():
        earlier = by_id.get(ref.path)
        if earlier != ref or len(values.items) == 1:
            versions[str(path)] = earlier.version if earlier else None, ref.version
    # Each change gets a time of its own, by which a status tells it from the one before.
    at = max(now, before.changed.at + timedelta(seconds=1)) if before.changed else now
    at = at.astimezone(UTC).replace(microsecond=0)
    dropped_at = at if by_id.keys() - {ref.path for ref in values.items.values()} else None
    return DataChange(at, changed, versions, bool(values.events), item_dropped_at=dropped_at)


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
    """Raise if the values are older than the Secret's, empty, or from an item that is ignored."""
    ours = only(live.data, before.keys)
    has_values, held = any(ours.values()), {ref.path for ref in before.items.values()}
    _check_plausible(values, before, has_values=has_values)
    # A manifest may always turn to a new item, even one that is blank or has the ignore tag.
    in_use = [at for at, ref in values.items.items() if at in before.items or ref.path in held]
    for path, ref in values.items.items() if has_values else ():
        has_turned_blank = path in in_use and path in values.blank and str(path) not in before.blank
        if has_turned_blank or not any(values.data.values()):
            raise Problem(
                Reason.ITEM_EMPTY,
                f"{quoted(str(path))} gives no value at version {ref.version}, so the Secret keeps "
                "its data. Restore the fields in 1Password, or delete the Secret to empty it.",
            )
    # A Secret that has lost all its values is filled again, as a deleted one would be.
    ignored = [path for path in in_use if path in values.ignored]
    if not ignored or (not has_values and records.has_lost_keys(live, keyring)):
        return
    # What a tool's apply has reset is put back, if the seal shows that the values are the same.
    verdict = keyring.check(live.address, values.data, before.seal)
    is_reset = verdict is Verdict.SAME and not records.is_edited(live, keyring)
    if verdict is Verdict.CHANGED or (ours != values.data and not is_reset):
        raise Problem(
            Reason.IGNORED,
            f"{quoted(str(ignored[0]))} has the tag {IGNORE_TAG}, so the Secret keeps its "
            "data. Remove the tag in 1Password to bring it up to date.",
        )


def _check_plausible(values: ResolvedData, before: Record, *, has_values: bool) -> None:
    """Raise if an item has gone back a version, or has lost its values without a new one."""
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


def _check_usable(
    request: SecretRequest, values: ResolvedData, old: _Data, new: _Data, now: datetime
) -> None:
    """Raise if the new data cannot be stored, or cannot work where the old data does."""
    secret_type, source = request.target.type, request.source
    secret_rules.check_data_size(sum(map(len, new.values())))
    secret_rules.check_data(secret_type, new)
    if old == new:
        return
    # Nothing would correct a restored certificate later. An empty one is a placeholder.
    is_restore = request.target.updates is Updates.ONCE and source.paths and new.get("tls.crt")
    fault = secret_rules.fault(secret_type, new)
    if not is_restore and fault and secret_rules.fault(secret_type, old):
        fault = None
    is_stored_key = isinstance(source, GeneratedSource) and source.generator.has_public_key
    is_stored_key &= bool(values.generated and values.generated.item)
    for key in sorted(key for key in new if new[key] != old.get(key)):
        why = _worse_than(old.get(key, b""), new[key], now)
        if key in secret_rules.PEM_KEYS.get(secret_type, ()):
            why = why or pem.damage(new[key]) or (_expired(new[key], now) if is_restore else None)
        if is_stored_key and key == PRIVATE_KEY:
            why = why or ssh_keys.fault(new[key])
        fault = f"{quoted(key)} {why}" if why else fault
    if fault:
        effect = "keeps its data" if any(old.values()) else "is not written"
        raise Problem(
            Reason.INVALID_VALUE,
            f"The Secret {effect}, because in the new data {fault}. "
            "Fix the value in 1Password or in the spec.",
        )


def _worse_than(old: bytes, new: bytes, now: datetime) -> str | None:
    """Return the fault of a certificate or a key, if the one that it replaces does not have it."""
    if not pem.is_readable(old) or pem.is_embedded(new):
        return None
    return (
        pem.damage(new)
        or (None if ssh_keys.fault(old) else ssh_keys.damage(new))
        or (None if _expired(old, now) else _expired(new, now))
    )


def _expired(value: bytes, now: datetime) -> str | None:
    at = pem.expires_at(value)
    return f"has a certificate that expired at {timestamp(at)}" if at and at < now else None
