"""Note each change to a Secret's data in its record, and report it once it has been written."""

from collections.abc import Mapping
from datetime import datetime, timedelta

from ophooks.base.problems import Event, listed, quoted
from ophooks.kube.objects import Secret, timestamp
from ophooks.onepassword.values import ResolvedData
from ophooks.resources.reported_status import ReportedStatus
from ophooks.secrets import records
from ophooks.secrets.records import DataChange, Record

# Shorter than the time between resyncs, so that a parent with no status does not report it again.
_REPORT_WITHIN = timedelta(minutes=5)
_MAX_NAMED_ITEMS = 10


def latest(live: Secret, before: Record, values: ResolvedData, now: datetime) -> DataChange | None:
    """Return the change that these values make, or else the one that the record has."""
    keys = (
        key for key in {*before.keys, *values.data} if live.data.get(key) != values.data.get(key)
    )
    if not (changed := tuple(sorted(keys))):
        return before.changed
    by_id = {ref.path: ref for ref in before.items.values()}
    versions: dict[str, tuple[int | None, int]] = {}
    for path, ref in values.items.items():
        earlier = by_id.get(ref.path)
        if earlier != ref or len(values.items) == 1:
            versions[str(path)] = earlier.version if earlier else None, ref.version
    # Each change gets a time of its own, by which a status tells it from the one before.
    at = max(now, before.changed.at + timedelta(seconds=1)) if before.changed else now
    return DataChange(at.replace(microsecond=0), changed, versions, has_event=bool(values.events))


def events(live: Secret, reported: ReportedStatus, now: datetime) -> tuple[Event, ...]:
    """Return the Event for the change in the live record, unless that has been reported."""
    change = record.changed if (record := records.read(live)) else None
    if change is None or change.has_event or now - change.at > _REPORT_WITHIN:
        return ()
    at = timestamp(change.at)
    message = f"{listed(change.keys, 40)} changed in the Secret {quoted(live.name)}."
    event = Event("Normal", "DataChanged", message + _versions(change.versions), f"{live.uid} {at}")
    return () if at == reported.data_changed_at else (event,)


def _versions(versions: Mapping[str, tuple[int | None, int]]) -> str:
    sentences = []
    for path, (old, new) in sorted(versions.items())[:_MAX_NAMED_ITEMS]:
        if old is None:
            sentences.append(f" {quoted(path)} is an item that it did not have, at version {new}.")
        elif old == new:
            sentences.append(f" {quoted(path)} is still at version {new}.")
        else:
            sentences.append(f" {quoted(path)} went from version {old} to {new}.")
    return "".join(sentences)
