"""All that a hook may use besides its request. A replica has one Context."""

import threading
from collections.abc import Callable
from datetime import datetime
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar

from ophooks.base.formats import Keyring
from ophooks.kube.cluster import Address, Cluster
from ophooks.kube.objects import Secret
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.namespaces import NamespaceLabels
from ophooks.onepassword.policy import NamespaceRules, PolicyFile
from ophooks.settings import Settings
from ophooks.sync.events import Events
from ophooks.sync.retries import Retries, Unsynced

P = ParamSpec("P")
T = TypeVar("T")

_keyring = lru_cache(maxsize=4)(Keyring)


class Context:
    """`clock` is monotonic, and `now` is the time of day. Tests give their own."""

    def __init__(
        self,
        settings: Settings,
        connections: Connections,
        cluster: Cluster,
        clock: Callable[[], float],
        now: Callable[[], datetime],
    ) -> None:
        self.settings = settings
        self.connections = connections
        self.cluster = cluster
        self.clock = clock
        self.now = now
        self.policy = PolicyFile(settings.policy_file)
        self.policy.current()  # Logs a broken file at the start.
        self.namespaces = NamespaceLabels(cluster, clock)
        self.events = Events(cluster, now)
        self.retries = Retries(settings.polling_interval, clock)
        self.unsynced = Unsynced(clock)
        self.deferred_restarts = Unsynced(clock)
        self.unpushed = Unsynced(clock)
        self._lock = threading.Lock()
        self._singletons: dict[object, Any] = {}

    def singleton(self, kind: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return this replica's one instance of a class, which the first call makes.

        A feature keeps its caches here, so that the Context need not import the features.
        """
        with self._lock:
            if kind not in self._singletons:
                self._singletons[kind] = kind(*args, **kwargs)
            instance: T = self._singletons[kind]
        return instance

    def rules(self, namespace: str) -> NamespaceRules:
        """Return the policy's rules for a namespace. Raise if they cannot be known."""
        policy = self.policy.usable()
        labels = self.namespaces.labels(namespace) if policy.needs_labels else {}
        return policy.matching(namespace, labels)

    def keyring(self) -> Keyring:
        return _keyring(self.settings.hook_tokens.read())

    def live_secret(self, namespace: str, name: str) -> Secret | None:
        raw = self.cluster.get(Address("v1", "Secret", namespace, name))
        return Secret(raw) if raw else None
