"""The labels of Namespaces, for the policy's selectors. No lock is held during a slow read."""

import math
import threading
from collections.abc import Callable, Mapping

from cachetools import LRUCache

from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.cluster import Address, Cluster, ClusterError
from ophooks.kube.objects import Resource

RELIST_SECONDS = 3.5  # So that the watch lists them at every second call.
_MAX_AGE_SECONDS = 5.0
_MAX_NAMESPACES = 50_000

_Labels = Mapping[str, str]


class NamespaceLabels:
    """A failed read raises, so it neither matches a rule nor passes for a denial."""

    def __init__(self, cluster: Cluster, clock: Callable[[], float]) -> None:
        self._cluster, self._clock = cluster, clock
        self._lock = threading.Lock()
        self._read: LRUCache[str, tuple[float, _Labels]] = LRUCache(_MAX_NAMESPACES)
        self._before: LRUCache[str, _Labels] = LRUCache(_MAX_NAMESPACES)

    def labels(self, name: str) -> _Labels:
        with self._lock:
            read_at, labels = self._read.get(name, (-math.inf, {}))
        if (now := self._clock()) - read_at < _MAX_AGE_SECONDS:
            return labels
        try:
            raw = self._cluster.get(Address("v1", "Namespace", name=name))
        except ClusterError as error:
            message = f"The policy needs the namespace's labels, which cannot be read. {error}"
            raise Problem(Reason.POLICY_UNREADABLE, message) from None
        if raw is None:
            raise AskAgain("the namespace does not exist")
        return self._store(Resource(raw), now)

    def relabelled(self) -> list[tuple[str, _Labels, _Labels]]:
        """List all, and return those that have changed since the last call: name, old and new."""
        now = self._clock()
        for raw in self._cluster.list(Address("v1", "Namespace"), only_metadata=True):
            self._store(Resource(raw), now)
        with self._lock:
            names = [name for name in self._before if name in self._read]
            return [(name, self._before.pop(name), self._read[name][1]) for name in names]

    def _store(self, namespace: Resource, read_at: float) -> _Labels:
        with self._lock:
            last_at, last = self._read.get(namespace.name, (read_at, namespace.labels))
            if read_at < last_at:
                return last
            if last != namespace.labels:
                self._before.setdefault(namespace.name, last)
            self._read[namespace.name] = read_at, namespace.labels
        return namespace.labels
