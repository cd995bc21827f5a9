"""Decide what a Secret that we may write should hold: the new values, or the last good ones.

An update is refused if it would replace working credentials with ones that cannot work, which the
API server accepts. A first write breaks nothing that works, so less is asked of it.
"""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ophooks.base import expiry, metadata_keys, pem, ssh_keys
from ophooks.base.formats import Keyring, Verdict
from ophooks.base.metadata_keys import BACKUP_LABEL, IGNORE_TAG
from ophooks.base.problems import Event, Problem, Reason, listed, quoted
from ophooks.kube import secret_rules
from ophooks.kube.objects import Changes, Secret, only, timestamp
from ophooks.onepassword.items import ItemPath
from ophooks.onepassword.values import ResolvedData
from ophooks.resources import generators
from ophooks.resources.requests import GeneratedSource, Mode, SecretRequest, Target, Updates
from ophooks.secrets import nudges, records, seals
from ophooks.secrets.plans import Action, DesiredSecret, Observed, Plan
from ophooks.secrets.records import DataChange, Record

# Shorter than the time between resyncs, so that a parent with no status does not report it again.
_REPORT_WITHIN = timedelta(minutes=5)
_MAX_NAMED_ITEMS = 10

_Data = Mapping[str, bytes]


def decide(request: SecretRequest, values: ResolvedData | Problem, observed: Observed) -> Plan:
    """Return the plan to create, update or retain a Secret."""
    live, previous, keyring = observed.live, observed.previous, observed.keyring
    before = _record_now(request, values, live, observed.now) if live else None
    is_outdated = bool(before and seals.is_for_another_spec(request, before, keyring))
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
            _check_may_follow(values, live, before, keyring)
            data = only(live.data, live.data.keys() - set(before.keys)) | dict(values.data)
            _check_usable(request, values, live.data, data, observed.now)
            if live.is_immutable and data != live.data:
                why = f"{quoted(live.name)} is immutable, so the new data cannot be written."
                advice = f"To get it, {_how_to_recreate(request)}."
                raise Problem(Reason.IMMUTABLE, f"The Secret {why} {advice}")
            if BACKUP_LABEL not in request.target.labels:  # The merged Secret tells of each change.
                before = _with_change(before, live, values, observed.now, is_new_spec=is_outdated)
            desired = from_values(request, values, before, keyring, live)
            return plan._replace(action=Action.UPDATE, desired=desired, events=values.events)
        first = _after_rename(previous, request, values, keyring) if previous else values
        _check_usable(request, first, previous.data if previous else {}, first.data, observed.now)
        desired = from_values(request, first, Record(request.address), keyring, None)
        return plan._replace(action=Action.CREATE, desired=desired, events=values.events)
    except Problem as problem:
        if not (live and before):
            return plan._replace(problem=problem)
        # Whatever went wrong, a Secret that exists stays desired, or Metacontroller deletes it.
        desired = last_good(request, live, before, keyring)
        plan = plan._replace(is_outdated=is_outdated or seals.has_lost_keys(live, keyring))
        return plan._replace(action=Action.RETAIN, desired=desired, problem=problem)


def is_paused(target: Target, live: Secret) -> bool:
    """Whether nothing is to be read or written. Once writes again when the writer has no key."""
    keys = record.keys if (record := records.read(live)) else ()
    has_keys = any(map(live.data.get, keys)) if records.id_of(live) else bool(live.data)
    is_written_once = target.updates is Updates.ONCE and has_keys and not live.is_terminating
    return is_written_once or target.updates is Updates.SUSPENDED


def pause(request: SecretRequest, live: Secret, keyring: Keyring) -> Plan:
    """Return the plan that notes a pause in the record, for the watch and for restarts."""
    target, before = request.target, records.read_or_infer(live, request)
    record = _written_for(request, before, only(live.data, before.keys))
    annotations: Changes = dict.fromkeys(live.annotations.keys() & {nudges.key_of(live)})
    # An apply that crosses a deletion brings the Secret back empty. With a record, that would
    # restart its readers.
    if record != records.read(live) and (live.data or records.read(live)):
        annotations[target.record_key] = str(record)
    no_fields = DesiredSecret(live.namespace, live.name, live.type, {}, {}, {})
    plan = Plan(Action.RETAIN, no_fields, live=live, record=before, paused=target.updates)
    plan = plan._replace(is_outdated=seals.is_for_another_spec(request, before, keyring))
    return plan._replace(patch={"metadata": {"annotations": annotations}}) if annotations else plan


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


def from_values(
    request: SecretRequest, values: ResolvedData, old: Record, keyring: Keyring, live: Secret | None
) -> DesiredSecret:
    has_spec, is_same = bool(request.source.spec), bool(old.stored) and old.items == values.items
    has_same_sections = is_same and (values.key_sections or ()) == (old.key_sections or ())
    record = structs.replace(
        old,
        item_texts=records.as_texts(values.items),
        # A record of an earlier release gets this field when it has to be written anyway.
        list_texts=records.as_texts((old if is_same else values).list_versions),
        keys=tuple(sorted(values.data)),
        seal=keyring.seal(request.address, values.data, old.seal),
        spec_seal=keyring.seal(*seals.sealed_spec(request), old.spec_seal) if has_spec else "",
        generated=values.generated,
        is_ignored=bool(values.ignored),
        expires=values.expires,
        key_sections=(old if has_same_sections else values).key_sections,
        blank=tuple(sorted(map(str, values.blank))) if has_spec else (),
    )
    return _desired(request, values.data, record, live, request.source.paths, values.inputs)


def last_good(request: SecretRequest, live: Secret, old: Record, keyring: Keyring) -> DesiredSecret:
    """Return the Secret with its data as it is, and the requested labels and annotations."""
    data, record = only(live.data, old.keys), old
    verdict = keyring.check(request.address, data, old.seal)
    if verdict is not Verdict.CHANGED:  # Sealing a hand edit would pass it off as ours.
        record = structs.replace(old, seal=keyring.seal(request.address, data, old.seal))
    if verdict is Verdict.UNKNOWN and old.generated:
        record = structs.replace(record, generated=structs.replace(old.generated, auth_key=""))
    return _desired(request, data, record, live, records.paths_in_order(live, old))


def _desired(
    request: SecretRequest,
    data: _Data,
    record: Record,
    live: Secret | None,
    order: tuple[ItemPath, ...],
    inputs: str | None = None,
) -> DesiredSecret:
    parent, target, refs = request.parent, request.target, [record.items[path] for path in order]
    record = structs.replace(
        _written_for(request, record, data),
        secret=request.address,
        labels=tuple(sorted(target.labels)),
        annotations=tuple(sorted(target.annotations)),
    )
    labels = {**target.labels, **records.watch_labels(refs, live)}
    is_same = live is not None and record == records.read(live)
    if not (is_same or inputs is None):  # This field alone is never worth a write.
        record = structs.replace(record, inputs=inputs)
    is_current = is_same and inputs and inputs == record.inputs  # Then it need not be encoded.
    text = (live and is_current and live.annotations.get(target.record_key)) or str(record)
    annotations = {**target.annotations, target.record_key: text}
    if record.generated and not target.record_id:
        labels[metadata_keys.GENERATED_FOR] = generators.tag_of(parent)
    # The official operator overwrites any Secret that has these two, and generated values with it.
    if refs and not (record.generated or target.record_id):
        annotations[metadata_keys.ITEM_VERSION] = str(refs[0].version)
        # The path on somebody else's Secret is theirs. Another spelling would be a diff.
        if target.mode is Mode.OWN:
            annotations[metadata_keys.ITEM_PATH] = str(refs[0].path)
    secret_type = (live or target).type
    return DesiredSecret(parent.namespace, target.name, secret_type, labels, annotations, data)


def _written_for(request: SecretRequest, record: Record, data: _Data) -> Record:
    """Return a record with what each write notes, even one that only pauses."""
    parent, expires = request.parent.reference, expiry.of_data(data, record.expires)
    return structs.replace(
        record, parent=parent, updates=request.target.updates, is_abandoned=False, expires=expires
    )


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
    changed = record.changed and record.changed.corrected(now)
    if (keys, is_ignored, changed) == (record.keys, record.is_ignored, record.changed):
        return record  # Its paths are parsed already.
    return structs.replace(record, keys=keys, is_ignored=is_ignored, changed=changed)


def _with_change(
    before: Record, live: Secret, values: ResolvedData, now: datetime, *, is_new_spec: bool
) -> Record:
    """Return the record with the change that these values make, if any."""
    keys = sorted({*before.keys, *values.data})
    if not (changed := tuple(key for key in keys if live.data.get(key) != values.data.get(key))):
        return before
    by_id = {ref.path: ref for ref in before.items.values()}
    versions: dict[str, tuple[int | None, int]] = {}
    for path, ref in values.items.items():
        earlier = by_id.get(ref.path)
        if earlier != ref or len(values.items) == 1:
            versions[str(path)] = earlier.version if earlier else None, ref.version
    # Each change gets a time of its own, by which a status tells it from the one before.
    at = max(now, last.at + timedelta(seconds=1)) if (last := before.changed) else now
    at = at.astimezone(UTC).replace(microsecond=0)
    spec_at = at if is_new_spec else None
    dropped_at = at if by_id.keys() - {ref.path for ref in values.items.values()} else None
    change = DataChange(at, changed, versions, bool(values.events), {}, spec_at, dropped_at)
    return structs.replace(before, changed=change.after(last, values.data))


def _after_rename(
    previous: Secret, request: SecretRequest, values: ResolvedData, keyring: Keyring
) -> ResolvedData:
    """Return the values for a new name. Under the ignore tag these are the previous Secret's."""
    before = records.read_or_infer(previous, request)
    try:
        _check_may_follow(values, previous, before, keyring)
    except Problem as problem:
        if problem.reason is not Reason.IGNORED or before.items.keys() != values.items.keys():
            raise
        # In somebody else's Secret, an edit is their value.
        may_copy_edit = not records.id_of(previous) and seals.is_edited(previous, keyring)
        is_damaged = seals.is_changed(previous, keyring) and not may_copy_edit
        under_old_name = replace(request, target=replace(request.target, name=previous.name))
        if is_damaged or seals.is_for_another_spec(under_old_name, before, keyring):
            raise
        held = ResolvedData(only(previous.data, before.keys), before.items, values.ignored)
        return replace(held, generated=before.generated, expires=before.expires)
    return values


def _check_writable(request: SecretRequest, live: Secret) -> None:
    if live.is_terminating:
        why = "is being deleted. It is made again once its finalizers have been removed."
        raise Problem(Reason.TERMINATING, f"The Secret {quoted(live.name)} {why}")
    if live.type != request.target.type:
        why = f"The Secret has type {quoted(live.type)}, and Kubernetes cannot change that to"
        advice = f"Restore the type, or {_how_to_recreate(request)}."
        raise Problem(Reason.TYPE_CHANGED, f"{why} {quoted(request.target.type)}. {advice}")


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
    if not ignored or (not has_values and seals.has_lost_keys(live, keyring)):
        return
    # What a tool's apply has reset is put back, if the seal shows that the values are the same.
    verdict = keyring.check(live.address, values.data, before.seal)
    is_reset = verdict is Verdict.SAME and not seals.is_edited(live, keyring)
    if verdict is Verdict.CHANGED or (ours != values.data and not is_reset):
        why = f"{quoted(str(ignored[0]))} has the tag {IGNORE_TAG}, so the Secret keeps its data."
        raise Problem(Reason.IGNORED, f"{why} Remove the tag in 1Password to bring it up to date.")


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
            why = "with no values, though its version has not changed. Check Connect's logs."
            raise Problem(Reason.BAD_REPLY, f"1Password serves {quoted(str(path))} {why}")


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
        if is_stored_key and key == generators.PRIVATE_KEY:
            why = why or ssh_keys.fault(new[key])
        fault = f"{quoted(key)} {why}" if why else fault
    if fault:
        effect = "keeps its data" if any(old.values()) else "is not written"
        why = f"The Secret {effect}, because in the new data {fault}."
        raise Problem(Reason.INVALID_VALUE, f"{why} Fix the value in 1Password or in the spec.")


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
