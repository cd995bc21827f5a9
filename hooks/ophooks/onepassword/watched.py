"""What the watch reads of the cache. It waits for as little as it can, to serve every vault."""

import math
from collections.abc import Callable
from dataclasses import replace

from ophooks.base.problems import AskAgain
from ophooks.onepassword import lookup
from ophooks.onepassword.fetcher import Fetched
from ophooks.onepassword.items import ItemPath, ItemVersion, Summary, Vault
from ophooks.onepassword.lists import ANY_TIME, Lists, Ttl, VaultItems

_Items = Fetched[VaultItems]
_VersionOf = Callable[[Vault, _Items, Summary], ItemVersion | None]

_MAX_DOUBTED = 200  # More than a sweep selects by item, so that a full set sweeps all Secrets.


class Watched:
    """`version_of` finds out an item's version where its list has none."""

    def __init__(self, lists: Lists, ttl: Ttl, version_of: _VersionOf) -> None:
        self.ttl = ttl
        self.cached_items = lists.cached_items
        self.health, self.latest_health = lists.health, lists.latest_health
        self._lists = lists
        self._any_age = replace(ttl, vaults=math.inf, items=math.inf)
        self._version_of = version_of
        self._doubted: set[str] = set()

    def vaults(self) -> list[Vault]:
        try:
            return self._lists.vaults(self.ttl).value
        except AskAgain:
            return self._lists.latest_vaults(self.ttl).value

    def items(self, vault: Vault) -> tuple[_Items | None, bool]:
        """Return the latest list of a vault at once, and whether a newer one is on its way."""
        try:
            return self._lists.items(vault, self.ttl, waits=False), False
        except AskAgain:
            return self._lists.cached_items(vault), True

    def is_current(self, items: _Items, vault: Vault) -> bool:
        return self._lists.is_current(items, vault, self.ttl, ANY_TIME)

    def version(
        self, path: ItemPath, held: ItemVersion | None, since: float = ANY_TIME
    ) -> ItemVersion | None:
        """Return the version listed at a path: last, or else by lists requested after `since`."""
        lists, ttl, is_any = self._lists, self._any_age, since == ANY_TIME
        vaults = lists.latest_vaults(ttl) if is_any else lists.vaults(ttl, since)
        vault = lookup.find_vault(vaults.value, path.vault, held)
        if vault is None:
            return None
        items = (lists.cached_items(vault) if is_any else None) or lists.items(vault, ttl, since)
        summary = items.value.listing.find(path.item, held)
        if summary is None:
            return None
        if summary.version is not None:
            return ItemVersion(vault.id, summary.id, summary.version)
        return self._version_of(vault, items, summary)

    def note_doubted(self, item_id: str) -> None:
        """Have the watch look into an item whose nudge this replica's lists do not bear out."""
        if len(self._doubted) < _MAX_DOUBTED:
            self._doubted.add(item_id)

    def take_doubted(self) -> set[str]:
        taken, self._doubted = self._doubted, set()
        return taken.copy()
