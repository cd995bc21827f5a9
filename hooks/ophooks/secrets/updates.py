"""Decide what a Secret that we may write should hold: the new values, or the last good ones.

An update is refused if it would replace working credentials with ones that cannot work, which the
API server accepts. A first write is not, since it breaks nothing that works.
"""

import json
from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ophooks.base import ssh_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import BACKUP_LABEL, IGNORE_TAG, LAST_APPLIED
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Changes, Secret, only, timestamp
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.requests import Mode, SecretRequest
from ophooks.secrets import desired_secrets, nudges, records
from ophooks.secrets.desired_secrets import DesiredSecret, fits_default_strategy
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
    before = records.read_or_infer(live, request) if live else None
    if live and before:
        keys, source = records.own_keys(live, before), request.source
        if not source.removes_keys:
            keys = tuple(key for key in keys if key in source.named_keys)
        before = before if keys == before.keys else structs.replace(before, keys=keys)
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
            action, desired = Action.CREATE, _created(request, values, keyring, previous)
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


def _created(
    request: SecretRequest, values: ResolvedData, keyring: Keyring, previous: Secret | None
) -> DesiredSecret:
    if previous:
        values = _after_rename(previous, request, values, keyring)
    _check_storable(request, dict(values.data))
    if previous:
        _check_still_valid(request.target.type, previous.data, values.data)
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
        return ResolvedData(held, before.items, generated=before.generated, expires=before.expires)
    return values


def _updated(
    request: SecretRequest,
    live: Secret,
    before: Record,
    values: ResolvedData,
    observed: Observed,
) -> DesiredSecret:
    keyring = observed.keyring
    _check_may_follow(values, live, before, keyring)
    others = {key: value for key, value in live.data.items() if key not in before.keys}
    data = others | dict(values.data)
    _check_storable(request, data)
    _check_still_valid(live.type, live.data, data)
    if live.is_immutable and data != live.data:
        raise Problem(
            Reason.IMMUTABLE,
            f"The Secret {quoted(live.name)} is immutable, so the new data cannot be written. "
            f"To get it, {_how_to_recreate(request)}.",
        )
    is_backup = BACKUP_LABEL in request.target.labels  # The merged Secret tells of each change.
    if not is_backup and (change := _data_change(live, before, values, observed.now)):
        before = structs.replace(before, changed=change.after(before.changed, values.data))
    desired = desired_secrets.from_values(request, values, before, keyring, live)
    if LAST_APPLIED in live.annotations and not fits_default_strategy(desired):
        message = "The Secret is too large for Metacontroller's default apply strategy."
        raise Problem(Reason.TOO_LARGE, f"{message} {secret_rules.USE_SERVER_SIDE_APPLY}")
    return desired


def _data_change(
    live: Secret, before: Record, values: ResolvedData, now: datetime
) -> DataChange | None:
    """Return the change that these values make, for the record."""
    keys = (
        key for key in {*before.keys, *values.data} if live.data.get(key) != values.data.get(key)
    )
    if not (changed := tuple(sorted(keys))):
        return None
    by_id = {ref.path: ref for ref in before.items.values()}
    versions: dict[str, tuple[int | None, int]] = {}
    for path, ref in values.items.items():
        earlier = by_id.get(ref.path)
        if earlier != ref or len(values.items) == 1:
            versions[str(path)] = earlier.version if earlier else None, ref.version
    # Each change gets a time of its own, by which a status tells it from the one before.
    at = max(now, before.changed.at + timedelta(seconds=1)) if before.changed else now
    return DataChange(
        at.astimezone(UTC).replace(microsecond=0), changed, versions, has_event=bool(values.events)
    )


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


def _check_storable(request: SecretRequest, data: dict[str, bytes]) -> None:
    secret_rules.check_data_size(sum(map(len, data.values())))
    secret_rules.check_data(request.target.type, data)


def _check_may_follow(values: ResolvedData, live: Secret, before: Record, keyring: Keyring) -> None:
    """Raise if the values are older than the Secret's, empty, or from an item that is ignored."""
    ours = only(live.data, before.keys)
    _check_plausible(values, before, has_values=any(ours.values()))
    _check_not_emptied(values, before, ours)
    if not values.ignored:
        return
    # Judged by the seal, so that a hand edit is put right even while updates are ignored.
    verdict = keyring.check(live.address, values.data, before.seal)
    if verdict is Verdict.CHANGED or (verdict is Verdict.UNKNOWN and ours != values.data):
        _check_not_ignored(values, before)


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


def _check_not_emptied(values: ResolvedData, before: Record, ours: _Data) -> None:
    """Raise if an item that gave the Secret values now gives none."""
    held = {ref.path for ref in before.items.values()}
    for path, ref in values.items.items():
        was_in_use = (path in before.items or ref.path in held) and str(path) not in before.blank
        is_emptied = (was_in_use and path in values.blank) or not any(values.data.values())
        if is_emptied and any(ours.values()):
            raise Problem(
                Reason.ITEM_EMPTY,
                f"{quoted(str(path))} gives no value at version {ref.version}, so the Secret keeps "
                "its data. Restore the fields in 1Password, or delete the Secret to empty it.",
            )


def _check_still_valid(secret_type: str, old: _Data, new: _Data) -> None:
    """Raise if the old data is valid for the Secret's type, and the new data is not."""
    if old != new and (fault := _fault(secret_type, new)) and not _fault(secret_type, old):
        raise Problem(
            Reason.INVALID_VALUE,
            f"The Secret keeps its data, which is valid for {secret_type}, because in the new data "
            f"{fault}. Fix the value in 1Password or in the spec.",
        )


def _fault(secret_type: str, data: _Data) -> str | None:
    match secret_type:
        case secret_rules.TLS:
            return _tls_fault(data.get("tls.crt", b""), data.get("tls.key", b""))
        case secret_rules.SSH_AUTH:
            try:
                ssh_keys.public_key(data.get("ssh-privatekey", b""))
            except ssh_keys.Unreadable:
                return f'"ssh-privatekey" is not {ssh_keys.READABLE}'
        case secret_rules.DOCKER_CONFIG | secret_rules.DOCKER_CFG:
            key = f".{secret_type.partition('/')[2]}"
            if not _has_logins(
                data.get(key, b""), nested=secret_type == secret_rules.DOCKER_CONFIG
            ):
                return f"{quoted(key)} has no login for a registry"
    return None


def _tls_fault(certificates: bytes, private: bytes) -> str | None:
    # Imported late, since few installs need them.
    from cryptography import exceptions, x509
    from cryptography.hazmat.primitives.serialization import load_pem_private_key

    unreadable = (ValueError, TypeError, exceptions.UnsupportedAlgorithm, x509.InvalidVersion)
    try:
        public = x509.load_pem_x509_certificates(certificates)[0].public_key()
    except unreadable:
        return '"tls.crt" is not a certificate in PEM form'
    try:
        key = load_pem_private_key(private, None, unsafe_skip_rsa_key_validation=True)
    except unreadable:
        return '"tls.key" is not a private key in PEM form with no passphrase'
    return None if key.public_key() == public else '"tls.key" does not match the first certificate'


def _has_logins(config: bytes, *, nested: bool) -> bool:
    try:
        logins = json.loads(config)["auths"] if nested else json.loads(config)
        return any(any(login.values()) for login in logins.values())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return False
