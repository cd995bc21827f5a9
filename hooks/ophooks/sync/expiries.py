"""Tell of Secrets that expire: by a Warning on their parent, and by a gauge."""

import heapq
from collections.abc import Sequence
from datetime import datetime, timedelta

from ophooks.base.cache import ExpiringCache
from ophooks.base.expiry import EXPIRING, WARN_BEFORE, Expiry
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, timestamp
from ophooks.resources import requests
from ophooks.sync.context import Context
from ophooks.sync.retries import MAX_UIDS

# Just under the hour for which the API server keeps an Event, and refuses a second one.
_SEND_FOR_SECONDS = 55 * 60

_Entry = tuple[datetime, tuple[str, str, str]]  # The time, and the UID, namespace and kind.


class Expiries:
    """The first expiry of each parent that this replica has synced within POLLING_INTERVAL."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._parents = ExpiringCache[_Entry](context.clock)

    def report(
        self, parent: Resource, secrets: Sequence[tuple[Resource, Expiry]], key: str
    ) -> None:
        """Note when a parent's Secrets expire, and send the Warnings that it has not had."""
        labels = parent.uid, parent.namespace, parent.kind
        first = min(((expiry.at, labels) for _, expiry in secrets), default=None)
        self._parents.put(key, first, self._context.settings.polling_interval + 30)
        for secret, expiry in secrets:
            note = expiry.note(secret.name, self._context.now())
            if note and self._is_news(parent, secret, expiry, note.message):
                self._context.events.warn(parent, [note], secret=secret.name)

    def _is_news(self, parent: Resource, secret: Resource, expiry: Expiry, message: str) -> bool:
        """Whether a status lacks the warning. With no status of ours, whether it has just begun."""
        conditions, now = requests.reported_status(parent).conditions, self._context.now()
        if "Synced" in conditions:
            return EXPIRING not in conditions or conditions[EXPIRING].message != message
        due = expiry.at if expiry.at <= now else expiry.at - WARN_BEFORE
        created = datetime.fromisoformat(parent.metadata.get("creationTimestamp") or timestamp(due))
        began = max(due, created, managed_fields.last_written(secret) or due)
        seconds = max(_SEND_FOR_SECONDS, 2 * self._context.settings.polling_interval)
        return now - began <= timedelta(seconds=seconds)

    def soonest(self) -> dict[tuple[str, str, str], datetime]:
        """Return the times of the parents that expire first, by their labels."""
        entries = heapq.nsmallest(MAX_UIDS, self._parents.values())
        return {labels: at for at, labels in reversed(entries)}
