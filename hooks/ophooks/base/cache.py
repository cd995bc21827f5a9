"""What a replica remembers between calls. It is bounded, and safe for several threads."""

import math
import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from cachetools import TLRUCache

T = TypeVar("T")


class ExpiringCache(Generic[T]):
    """Each entry has a lifetime of its own. Past the limit, the least recently used one goes."""

    def __init__(
        self,
        clock: Callable[[], float],
        limit: int = 100_000,
        size: Callable[[T], int] = lambda _: 1,
    ) -> None:
        self._lock = threading.Lock()
        self._entries: TLRUCache[Hashable, tuple[T, float]] = TLRUCache(
            limit, lambda _, entry, now: now + entry[1], clock, lambda entry: size(entry[0])
        )

    def get(self, key: Hashable) -> T | None:
        with self._lock, self._entries.timer:  # The clock stands still, so none expires midway.
            return self._entries[key][0] if key in self._entries else None

    def put(self, key: Hashable, value: T | None, seconds: float = math.inf) -> None:
        """Store a value, or remove the entry for None."""
        with self._lock:
            if value is not None:
                self._entries[key] = value, seconds
            elif key in self._entries:
                self._entries.pop(key, None)

    def values(self) -> list[T]:
        with self._lock, self._entries.timer:
            return [value for value, _ in self._entries.values()]

    def __len__(self) -> int:
        with self._lock:
            return len(self._entries)
