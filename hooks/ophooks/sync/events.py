"""Events, for the parents that have no status of ours.

An Event's name is made from what it says, so replicas and resyncs cannot repeat it.
"""

import hashlib
import logging
from collections.abc import Callable, Iterable
from datetime import datetime

from ophooks import metrics
from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Event, Note, Problem, Reason
from ophooks.kube.cluster import Cluster, ClusterError
from ophooks.kube.objects import Resource, timestamp

log = logging.getLogger(__name__)

# The API server drops an Event after an hour, so a problem that lasts is offered again.
_OFFER_AGAIN_SECONDS = 15 * 60
_MAX_REMEMBERED = 20_000


class Events:
    def __init__(self, cluster: Cluster, now: Callable[[], datetime]) -> None:
        self._cluster = cluster
        self._now = now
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
        digest = hashlib.sha256(repr((about.uid, reason, message, occasion)).encode()).hexdigest()
        name = f"{about.name[:200].rstrip('-.')}.{digest[:16]}"
        if self._sent.get(name):
            return
        level = logging.INFO if event_type == "Normal" else logging.WARNING
        where = {"kind": about.kind, "parent": about.address}
        moment, namespace = timestamp(self._now()), {"namespace": about.namespace}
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
