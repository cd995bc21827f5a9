"""Compare each vault's list of items with the one that the watch saw before."""

import logging
import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace

from ophooks import metrics
from ophooks.onepassword import fetcher
from ophooks.onepassword.fetcher import Fetched
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lists import TICK_SECONDS, VaultItems
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.watched import Watched

log = logging.getLogger(__name__)

_WARN_AGAIN_SECONDS = 3600
_MIN_LISTS_PER_CALL = 16
_MAX_DELAY_SECONDS = 14
_DROPPED = Listing(())


@dataclass(frozen=True)
class _Seen:
    """A vault's last list. Once the cache has dropped that, a hash stands for its items."""

    items: Fetched[VaultItems]
    digest: int | None = None


class Changes:
    def __init__(self, watched: Watched, clock: Callable[[], float]) -> None:
        self._watched = watched
        self._clock = clock
        self._seen: dict[str, _Seen] = {}
        self._delayed: set[str] = set()
        self._warned = -math.inf

    def begin_call(self, vaults: Mapping[str, Vault], in_use: Collection[str]) -> None:
        """Let go of the lists that the cache has dropped, and choose those that can wait."""
        self._seen = {
            key: seen if self._watched.cached_items(vaults[key]) else _without_items(seen)
            for key, seen in self._seen.items()
            if key in vaults and key in in_use
        }
        # Many routine lists at once would hold up a rotation. Those that wait stay spread out.
        share = max(_MIN_LISTS_PER_CALL, int(len(self._seen) * TICK_SECONDS / _MAX_DELAY_SECONDS))
        due_at = self._clock() - self._watched.ttl.items
        due = sorted(
            (seen.items.finished, key)
            for key, seen in self._seen.items()
            if due_at - _MAX_DELAY_SECONDS < seen.items.finished <= due_at
        )
        self._delayed = {key for _, key in due[share:] if self.is_still(vaults[key])}
        self._report_usage()

    def is_still(self, vault: Vault) -> bool:
        """Whether its contentVersion has not moved, so that its list is less urgent."""
        seen = self._seen.get(vault.id)
        return seen is None or seen.items.value.content_version == vault.content_version

    def of(self, vault: Vault) -> tuple[set[str] | None, bool]:
        """Return the changed items' IDs, or None if any may have, and whether a list is pending."""
        if vault.id in self._delayed:
            return set(), False
        before = self._seen.get(vault.id)
        is_dropped = before and not self._watched.cached_items(vault)
        if before and is_dropped and self._watched.is_current(before.items, vault):
            return set(), False
        items, is_pending = self._watched.items(vault)
        if items is None or (before and items is before.items):
            return set(), is_pending
        self._seen[vault.id] = _Seen(items)
        listing = items.value.listing
        if before is None:
            return None, is_pending
        if before.items.value.listing is not _DROPPED:
            return listing.changed_since(before.items.value.listing), is_pending
        is_same = before.digest is not None and before.digest == _digest(listing)
        return (set() if is_same else None), is_pending

    def _report_usage(self) -> None:
        usage = sum(seen.items.size for seen in self._seen.values()) / fetcher.MAX_LISTS_BYTES
        metrics.LIST_CACHE_USAGE.set(usage)
        if usage > 1 and self._clock() - self._warned >= _WARN_AGAIN_SECONDS:
            self._warned = self._clock()
            log.warning(
                "The vaults in use need %.0f %% of the cache of lists, which holds about 100,000 "
                "items. Changes are still noticed, but a sync lists its vault again if that is not "
                "cached. Move the items that no Secret reads to other vaults.",
                100 * usage,
            )


def _without_items(seen: _Seen) -> _Seen:
    value = seen.items.value
    if value.listing is _DROPPED:
        return seen
    return _Seen(
        replace(seen.items, value=replace(value, listing=_DROPPED)), _digest(value.listing)
    )


def _digest(listing: Listing) -> int | None:
    """Return a hash of a list, or None if it has items whose changes it would not show."""
    summaries = frozenset(listing.by_id.values())
    return (
        None
        if any(one.version is None and not one.updated for one in summaries)
        else hash(summaries)
    )
