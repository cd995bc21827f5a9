"""Tell of Secrets that expire: by a Warning on their parent, and by a gauge."""

from collections.abc import Sequence
from datetime import datetime

from ophooks.base.expiry import EXPIRING, WARN_BEFORE, Expiry
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, timestamp
from ophooks.resources import requests
from ophooks.sync.context import Context

# Just under the hour for which the API server keeps an Event, and refuses a second one.
_SEND_FOR_SECONDS = 55 * 60


def report(
    context: Context, parent: Resource, secrets: Sequence[tuple[Resource, Expiry]], key: str
) -> None:
    """Note when a parent's Secrets expire, and send the Warnings that it has not had."""
    labels = parent.uid, parent.namespace, parent.kind
    first = min(((expiry.at, labels) for _, expiry in secrets), default=None)
    interval = context.settings.polling_interval
    context.expiries.put(key, first, interval + 30)
    for secret, expiry in secrets:
        if not (note := expiry.note(secret.name, now := context.now())):
            continue
        conditions = requests.reported_status(parent).conditions
        if "Synced" in conditions:
            is_news = EXPIRING not in conditions or conditions[EXPIRING].message != note.message
        else:  # With no status of ours, it is news if it has just begun.
            due = expiry.at if expiry.at <= now else expiry.at - WARN_BEFORE
            created = parent.metadata.get("creationTimestamp") or timestamp(due)
            written = managed_fields.last_written(secret) or due
            age = now - max(due, datetime.fromisoformat(created), written)
            is_news = age.total_seconds() <= max(_SEND_FOR_SECONDS, 2 * interval)
        if is_news:
            context.events.warn(parent, [note], secret=secret.name)
