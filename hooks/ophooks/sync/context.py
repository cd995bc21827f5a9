"""All that a hook may use besides its request. A replica has one Context."""

import threading
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache
from typing import Any, ParamSpec, TypeVar

from ophooks.base.cache import ExpiringCache
from ophooks.base.formats import Keyring
from ophooks.kube.cluster import Address, Cluster
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.namespaces import NamespaceLabels
from ophooks.onepassword.policy import NamespaceRules, PolicyFile
from ophooks.settings import Settings
from ophooks.sync.events import Events, Expiries
from ophooks.sync.retries import Retries, Unsynced

P = ParamSpec("P")
T = TypeVar("T")

_keyring = lru_cache(maxsize=4)(Keyring)


@dataclass(eq=False, repr=False)
class Context:
    """`clock` is monotonic, and `now` is the time of day. Tests give their own."""

    settings: Settings
    connections: Connections
    cluster: Cluster
    clock: Callable[[], float]
    now: Callable[[], datetime]

    def __post_init__(self) -> None:
        self.policy = PolicyFile(self.settings.policy_file)
        self.policy.current()  # Logs a broken file at the start.
        self.namespaces = NamespaceLabels(self.cluster, self.clock)
        self.events = Events(self.cluster, self.now)
        self.retries = Retries(self.settings.polling_interval, self.clock)
        self.unsynced = Unsynced(self.clock)
        self.deferred_restarts = Unsynced(self.clock)
        self.unpushed = Unsynced(self.clock)
        self.expiries = Expiries(self.events, self.clock, self.settings.polling_interval)
        self._lock = threading.Lock()
        self._singletons: dict[object, Any] = {}
        self._caches: dict[str, ExpiringCache[Any]] = {}

    def singleton(self, kind: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Return this replica's one instance of a feature's class, which the first call makes."""
        with self._lock:
            if kind not in self._singletons:
                self._singletons[kind] = kind(*args, **kwargs)
            instance: T = self._singletons[kind]
        return instance

    def cache(
        self, name: str, limit: int = 20_000, size: Callable[[Any], int] = lambda _: 1
    ) -> ExpiringCache[Any]:
        """Return this replica's cache of that name, which the first call makes."""
        if name not in self._caches:
            self._caches.setdefault(name, ExpiringCache(self.clock, limit, size))
        return self._caches[name]

    def rules(self, namespace: str) -> NamespaceRules:
        """Return the policy's rules for a namespace. Raise if they cannot be known."""
        policy = self.policy.usable()
        labels = self.namespaces.labels(namespace) if policy.needs_labels else {}
        return policy.matching(namespace, labels)

    def keyring(self) -> Keyring:
        return _keyring(self.settings.hook_tokens.read())

    def read(self, address: Address) -> Resource | None:
        raw = self.cluster.get(address)
        return Resource(raw) if raw else None

    def live_secret(self, namespace: str, name: str) -> Secret | None:
        raw = self.cluster.get(Address("v1", "Secret", namespace, name))
        return Secret(raw) if raw else None
