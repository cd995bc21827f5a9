"""The lists of vaults and of items, and how old each may be.

One list answers for every item in it, so the cost of polling does not grow with the items.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ophooks.core.lookup import Listing
from ophooks.core.vaults import Vault
from ophooks.onepassword.fetcher import Fetched, Fetcher, Request
from ophooks.onepassword.pace import Pace
from ophooks.onepassword.source import Source

ANY_TIME = -math.inf

# The memory that one entry takes with its indexes, less its title.
_ENTRY_BYTES = 500


@dataclass(frozen=True)
class VaultItems:
    listing: Listing
    content_version: int | None
    # Connect may move contentVersion before it stores the items, so the next list confirms this.
    provisional: bool


class Lists:
    def __init__(self, source: Source, fetcher: Fetcher, clock: Callable[[], float]) -> None:
        self._source = source
        self._fetcher = fetcher
        self._clock = clock

    def vaults(self, pace: Pace, since: float = ANY_TIME) -> Fetched[list[Vault]]:
        request = Request(
            key="vaults",
            lane="vaults",
            load=self._source.vaults,
            size=lambda vaults: sum(_ENTRY_BYTES + len(vault.title) for vault in vaults),
            pause=pace.after_failure,
        )
        return self._fetcher.get(
            request, lambda cached: cached.started >= since and self._age(cached) < pace.vaults
        )

    def items(
        self, vault: Vault, pace: Pace, since: float = ANY_TIME, *, waits: bool = True
    ) -> Fetched[VaultItems]:
        key = ("items", vault.id, vault.content_version is None)

        def load() -> VaultItems:
            earlier = self._fetcher.peek(key)
            moved = earlier is not None and earlier.value.content_version != vault.content_version
            return VaultItems(
                Listing(self._source.summaries(vault.id)), vault.content_version, moved
            )

        def accept(cached: Fetched[VaultItems]) -> bool:
            max_age = min(pace.vaults, pace.items) if cached.value.provisional else pace.items
            return (
                cached.started >= since
                and cached.value.content_version == vault.content_version
                and self._age(cached) < max_age
            )

        return self._fetcher.get(
            Request(key, key, load, _size, pace.after_failure), accept, waits=waits
        )

    def _age(self, cached: Fetched[list[Vault]] | Fetched[VaultItems]) -> float:
        return self._clock() - cached.finished


def _size(items: VaultItems) -> int:
    return sum(_ENTRY_BYTES + 2 * len(summary.title) for summary in items.listing.by_id.values())
