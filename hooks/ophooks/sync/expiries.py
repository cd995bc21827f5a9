"""Tell of Secrets that expire: by a Warning on their parent, and by a gauge."""

import heapq
import threading
from collections.abc import Mapping
from datetime import datetime

from cachetools import TTLCache

from ophooks.base.expiry import EXPIRING, Expiry
from ophooks.kube.objects import Resource
from ophooks.resources import requests
from ophooks.sync.context import Context
from ophooks.sync.retries import MAX_UIDS

_MAX_PARENTS = 100_000

_Entry = tuple[datetime, tuple[str, str, str]]  # The time, and the UID, namespace and kind.


class Expiries:
    """The first expiry of each parent that this replica has synced within POLLING_INTERVAL."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._parents: TTLCache[str, _Entry] = TTLCache(
            _MAX_PARENTS, context.settings.polling_interval + 30, context.clock
        )

    def report(self, parent: Resource, by_secret: Mapping[str, Expiry], key: str) -> None:
        """Note when a parent's Secrets expire, and send the Warnings that its status lacks."""
        with self._lock:
            if by_secret:
                labels = (parent.uid, parent.namespace, parent.kind)
                self._parents[key] = min(by_secret.values()).at, labels
            else:
                self._parents.pop(key, None)
        for name, expiry in by_secret.items():
            if note := expiry.note(name, self._context.now()):
                reported = requests.reported_status(parent).conditions.get(EXPIRING)
                if not (reported and reported.message == note.message):
                    self._context.events.warn(parent, [note], secret=name)

    def soonest(self) -> dict[tuple[str, str, str], datetime]:
        """Return the times of the parents that expire first, by their labels."""
        with self._lock, self._parents.timer:  # The clock stands still, so none expires midway.
            entries = heapq.nsmallest(MAX_UIDS, self._parents.values())
        return {labels: at for at, labels in reversed(entries)}
