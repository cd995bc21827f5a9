"""Events, for the parents that have no status of ours, and for Secrets that expire.

An Event's name is made from what it says, so replicas and resyncs cannot repeat it.
"""

import heapq
import logging
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from ophooks import metrics
from ophooks.base.cache import ExpiringCache
from ophooks.base.expiry import EXPIRING, WARN_BEFORE, Expiry
from ophooks.base.formats import Json, digest
from ophooks.base.problems import AskAgain, Event, Note, Problem, Reason
from ophooks.kube import managed_fields
from ophooks.kube.cluster import Cluster, ClusterError
from ophooks.kube.objects import Resource, timestamp
from ophooks.resources import requests
from ophooks.sync.retries import MAX_UIDS

log = logging.getLogger(__name__)

# The API server drops an Event after an hour, so a problem that lasts is offered again.
_OFFER_AGAIN_SECONDS = 15 * 60
_MAX_REMEMBERED = 20_000
# Just under the hour for which the API server keeps an Event, and refuses a second one.
_SEND_FOR_SECONDS = 55 * 60


class Events:
    def __init__(self, cluster: Cluster, now: Callable[[], datetime]) -> None:
        self._cluster, self.now = cluster, now
        self._sent = ExpiringCache[bool](lambda: now().timestamp(), _MAX_REMEMBERED)

    def warn(
        self, about: Resource, notes: Iterable[Problem | Note], secret: str = "", occasion: str = ""
    ) -> None:
        for note in notes:
            event_type = "Normal" if note.reason == Reason.IGNORED else "Warning"
            self.send(about, Event(event_type, str(note.reason), note.message, occasion), secret)

    def send(self, about: Resource, event: Event, secret: str = "") -> None:
        """Send an Event once for each occasion. A failure to do so never fails the sync."""
        event_type, reason, message, occasion = event
        if event_type == "Warning":
            # Counted even if sent before, so that a problem that lasts keeps its alert up.
            metrics.WARNINGS.labels(reason).inc()
        content = repr((about.uid, reason, message, occasion))
        name = f"{about.name[:200].rstrip('-.')}.{digest(content)}"
        if self._sent.get(name):
            return
        level = logging.INFO if event_type == "Normal" else logging.WARNING
        where = {"kind": about.kind, "parent": about.address}
        moment, namespace = timestamp(self.now()), {"namespace": about.namespace}
        raw: Json = {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {"name": name, **namespace},
            "involvedObject": {**about.as_owner(controller=False), **namespace},
            "type": event_type,
            "reason": reason,
            "message": message,
            "source": {"component": "ophooks"},
            "firstTimestamp": moment,
            "lastTimestamp": moment,
            "count": 1,
        }
        if secret:  # So that the doctor need not read the message.
            raw["related"] = {"apiVersion": "v1", "kind": "Secret", "name": secret, **namespace}
        was_there = False
        try:
            was_there = self._cluster.create(raw) is False
            self._sent.put(name, True, _OFFER_AGAIN_SECONDS)
        except (ClusterError, AskAgain) as error:
            log.warning("An Event was not sent: %s", error, extra=where)
        # What happened once is logged by one replica, and a problem that lasts by each.
        if not (was_there and occasion):
            log.log(level, "%s", message, extra=where | {"reason": reason})


class Expiries:
    """The first expiry of each parent that this replica has synced within POLLING_INTERVAL."""

    def __init__(self, events: Events, clock: Callable[[], float], polling_interval: int) -> None:
        self._events, self._interval = events, polling_interval
        self._parents = ExpiringCache[tuple[datetime, tuple[str, str, str]]](clock)

    def report(self, parent: Resource, ends: Sequence[tuple[Resource, Expiry]], key: str) -> None:
        """Note when a parent's Secrets expire, and send the Warnings that it has not had."""
        labels = parent.uid, parent.namespace, parent.kind
        first = min(((expiry.at, labels) for _, expiry in ends), default=None)
        self._parents.put(key, first, self._interval + 30)
        for secret, expiry in ends:
            if not (note := expiry.note(secret.name, now := self._events.now())):
                continue
            conditions = requests.reported_status(parent).conditions
            if "Synced" in conditions:
                is_news = EXPIRING not in conditions or conditions[EXPIRING].message != note.message
            else:  # With no status of ours, it is news if it has just begun.
                due = expiry.at if expiry.at <= now else expiry.at - WARN_BEFORE
                created = parent.metadata.get("creationTimestamp") or timestamp(due)
                written = managed_fields.last_written(secret) or due
                age = now - max(due, datetime.fromisoformat(created), written)
                is_news = age.total_seconds() <= max(_SEND_FOR_SECONDS, 2 * self._interval)
            if is_news:
                self._events.warn(parent, [note], secret=secret.name)

    def soonest(self) -> dict[tuple[str, str, str], datetime]:
        """Return the times of the parents that expire first, by UID, namespace and kind."""
        entries = heapq.nsmallest(MAX_UIDS, self._parents.values())
        return {labels: at for at, labels in reversed(entries)}
