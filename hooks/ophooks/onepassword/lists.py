"""The cached lists of vaults and of items, and how old each may be, in seconds.

One list answers for every item in it, so the cost of polling does not grow with the items.
"""

import math
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

from ophooks.base.problems import AskAgain, Problem
from ophooks.onepassword.fetcher import Fetched, Fetcher, Request
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.source import VaultReader
from ophooks.settings import Settings

# The watch is called this often (resyncPeriodSeconds in metacontroller/controllers/watch.yaml).
TICK_SECONDS = 2.0

# Half a tick short of 30 s, so that the watch lists each vault in use at least that often.
_CONNECT_RELIST_SECONDS = 29.0
_SERVICE_ACCOUNT_RELIST_SECONDS = 6 * 3600.0
_SERVICE_ACCOUNT_BACKOFF_SECONDS = 900.0
_GRACE_SECONDS = 5.0

ANY_TIME = -math.inf

# The memory that one entry takes with its indexes, less its title.
_ENTRY_BYTES = 500


@dataclass(frozen=True)
class Ttl:
    vaults: float
    items: float  # For a vault whose contentVersion stands still, since that is only a hint.
    after_failure: float  # At most: the backoff starts short, and doubles.
    # Connect may move contentVersion before it stores the items, so a second list must confirm.
    confirms: bool = False
    # A list that came too late for its caller is good for this long, or it might never be used.
    grace: float = 0


@dataclass(frozen=True)
class Ttls:
    interval: float  # Of the watch.
    watch: Ttl
    first: Ttl  # For a Secret that does not have its item yet.
    resync: Ttl  # For one that has. A nudge tells it of any news.
    after_item_failure: float
    per_refresh: float = TICK_SECONDS / 20  # The ration of `refresh` gains one item in this time.


def ttls_for(settings: Settings, *, is_connect: bool) -> Ttls:
    # A service account has a daily quota. Its watch runs just often enough for POLLING_INTERVAL.
    default = TICK_SECONDS if is_connect else max(TICK_SECONDS, settings.polling_interval * 4 // 5)
    interval = settings.watch_interval or default
    if settings.connect_host and not is_connect and settings.team_tokens:
        interval = max(interval, default)  # A WATCH_INTERVAL for Connect would use up that quota.
    # A little under the interval, or a call that came a moment early would skip its turn.
    # The others are over it, so that they add no request while the watch runs on this replica.
    watched, fresh = interval - TICK_SECONDS / 4, interval + TICK_SECONDS / 10
    if not is_connect:
        watch = Ttl(watched, _SERVICE_ACCOUNT_RELIST_SECONDS, _SERVICE_ACCOUNT_BACKOFF_SECONDS)
        first = replace(watch, vaults=fresh, grace=_GRACE_SECONDS)
        return Ttls(interval, watch, first, first, _SERVICE_ACCOUNT_RELIST_SECONDS, 3 * interval)

    watch = Ttl(watched, max(_CONNECT_RELIST_SECONDS, watched), TICK_SECONDS, confirms=True)
    # Without the watch, a list's age and the wait for a resync add up to POLLING_INTERVAL.
    oldest = min(settings.polling_interval / 5, _CONNECT_RELIST_SECONDS + TICK_SECONDS)
    backoff = min(TICK_SECONDS, oldest)
    first = Ttl(min(fresh, oldest), oldest, backoff, confirms=True, grace=_GRACE_SECONDS)
    return Ttls(interval, watch, first, replace(first, vaults=min(5 * interval, oldest)), backoff)


@dataclass(frozen=True)
class VaultItems:
    listing: Listing
    content_version: int | None
    follows_change: bool


class Lists:
    def __init__(self, source: VaultReader, fetcher: Fetcher) -> None:
        self._source = source
        self._fetcher = fetcher
        self.clock = fetcher.clock

    def vaults(
        self, ttl: Ttl, since: float = ANY_TIME, *, waits: bool = True
    ) -> Fetched[list[Vault]]:
        def size(vaults: list[Vault]) -> int:
            return sum(_ENTRY_BYTES + len(vault.title) for vault in vaults)

        def accept(cached: Fetched[list[Vault]]) -> bool:
            return cached.started >= since and self._is_young(cached, ttl.vaults, ttl)

        request = Request("vaults", "vaults", self._source.vaults, size, ttl.after_failure)
        return self._fetcher.get(request, accept, waits=waits)

    def health(self, max_age: float, *, waits: bool = True) -> dict[str, bool]:
        """Return whether each part of Connect is healthy. A service account has no parts."""
        if not (ask := getattr(self._source, "health", None)):
            return {}
        request: Request[dict[str, bool]] = Request("health", "health", ask, lambda _: 1, max_age)
        return self._fetcher.get(
            request, lambda last: self.clock() - last.finished < max_age, waits=waits
        ).value

    def latest_health(self, max_age: float) -> dict[str, bool]:
        """Return the same, or the last answer while Connect is slow to give a newer one."""
        try:
            return self.health(max_age)
        except (AskAgain, Problem):
            last = self._fetcher.peek("health")
            return last.value if last else {}

    def cached_vaults(self) -> Fetched[list[Vault]] | None:
        return self._fetcher.peek("vaults")

    def cached_items(self, vault: Vault) -> Fetched[VaultItems] | None:
        return self._fetcher.peek(_key(vault))

    def items(
        self, vault: Vault, ttl: Ttl, since: float = ANY_TIME, *, waits: bool = True
    ) -> Fetched[VaultItems]:
        key = _key(vault)

        def load() -> VaultItems:
            earlier = self._fetcher.peek(key)
            moved = earlier is not None and earlier.value.content_version != vault.content_version
            listing = Listing(self._source.summaries(vault.id))
            return VaultItems(listing, vault.content_version, moved)

        request = Request(key, key, load, _size, ttl.after_failure)
        return self._fetcher.get(
            request, lambda cached: self.is_current(cached, vault, ttl, since), waits=waits
        )

    def is_current(self, items: Fetched[VaultItems], vault: Vault, ttl: Ttl, since: float) -> bool:
        if items.value.content_version != vault.content_version:
            max_age = 0.0
        elif items.value.follows_change and ttl.confirms:
            max_age = min(ttl.vaults, ttl.items)
        else:
            max_age = ttl.items
        return items.started >= since and self._is_young(items, max_age, ttl)

    def _is_young(self, cached: Fetched[Any], max_age: float, ttl: Ttl) -> bool:
        grace = ttl.grace if cached.was_late else 0
        return self.clock() - cached.finished < max(max_age, grace)


def _key(vault: Vault) -> Hashable:
    """Return the cache key. An unlisted vault has its own, and so its own backoff."""
    return "items", vault.id, vault.content_version is None


def _size(items: VaultItems) -> int:
    return sum(_ENTRY_BYTES + 2 * len(summary.title) for summary in items.listing.by_id.values())
