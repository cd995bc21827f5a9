"""The labels of all Namespaces, for the policy's selectors. One list serves every sync."""

import math
import threading
from collections.abc import Callable, Mapping

from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Address, Cluster
from ophooks.kube.objects import Resource

_MAX_AGE_SECONDS = 3.0


class NamespaceLabels:
    """A failed read raises, so it neither matches a rule nor passes for a denial."""

    def __init__(self, cluster: Cluster, clock: Callable[[], float]) -> None:
        self._cluster, self._clock = cluster, clock
        self._lock = threading.Lock()
        self._labels: dict[str, Mapping[str, str]] = {}
        self._listed_at = -math.inf

    def of_all(self) -> dict[str, Mapping[str, str]]:
        with self._lock:
            if (now := self._clock()) - self._listed_at >= _MAX_AGE_SECONDS:
                listed = map(
                    Resource, self._cluster.labelled(Address("v1", "Namespace", "", ""), "")
                )
                self._labels = {namespace.name: namespace.labels for namespace in listed}
                self._listed_at = now
            return self._labels

    def labels(self, name: str) -> Mapping[str, str]:
        if (labels := self.of_all().get(name)) is None:  # It is newer than the list.
            if not (raw := self._cluster.get(Address("v1", "Namespace", "", name))):
                raise AskAgain("The namespace does not exist.")
            labels = Resource(raw).labels
            with self._lock:
                self._labels = self._labels | {name: labels}
        return labels
