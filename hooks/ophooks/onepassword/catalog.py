"""Items by path. An item is fetched again only when its vault's list shows another version."""

import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from ophooks.core import lookup
from ophooks.core.paths import ItemPath, Stamp, looks_like_id
from ophooks.core.problems import Problem, Reason, quoted
from ophooks.core.vaults import File, Item, Summary, Vault
from ophooks.onepassword.fetcher import PATIENCE_SECONDS, Fetched, Fetcher, Request
from ophooks.onepassword.lists import ANY_TIME, Lists, Pace, VaultItems
from ophooks.onepassword.second_looks import SecondLooks
from ophooks.onepassword.source import Source

_NOT_FOUND = (Reason.VAULT_NOT_FOUND, Reason.ITEM_NOT_FOUND)

# The memory that an item, and each of its entries, takes beyond its text.
_ITEM_BYTES = 1000
_ENTRY_BYTES = 200


class Catalog:
    def __init__(
        self,
        source: Source,
        pace: Pace,
        clock: Callable[[], float] = time.monotonic,
        patience: float = PATIENCE_SECONDS,
    ) -> None:
        self._source = source
        self._pace = pace
        self._fetcher = Fetcher(clock, patience)
        self._lists = Lists(source, self._fetcher, clock)
        self._looks = SecondLooks(clock, pace.vaults)

    def item(self, path: ItemPath, held: Mapping[ItemPath, Stamp]) -> Item:
        """Return the item at a path.

        `held` is what the Secret has. Another replica may have written that from newer lists than
        ours, and we must not undo it.
        """
        try:
            item = self._read(path)
        except Problem as problem:
            if problem.reason not in _NOT_FOUND:
                raise
            item = self._read(path, self._looks.ration(path))
        self._looks.settle(path)

        evidence = [stamp for stamp in held.values() if stamp.is_ahead_of(item.stamp)]
        if path in held and held[path].path != item.stamp.path:
            evidence.append(held[path])
        if not evidence:
            return item
        since = self._looks.demand((path, item.stamp, *evidence))
        return self._read(path, since, doubted=item.stamp)

    def file(self, item: Item, file: File) -> bytes:
        request = Request(
            key=("file", item.stamp, file.id),
            lane=("files", item.stamp.vault_id),
            load=lambda: self._source.file(item, file),
            size=lambda content: _ITEM_BYTES + len(content),
            pause=self._pace.after_failure,
        )
        return self._fetcher.get(request, lambda _: True).value

    def _read(self, path: ItemPath, since: float = ANY_TIME, doubted: Stamp | None = None) -> Item:
        vault, items = self._vault(path.vault, since)
        listing = items.value.listing

        def fetch(item_id: str) -> Item | None:
            summary = listing.by_id.get(item_id)

            def accept(cached: Fetched[Item | None]) -> bool:
                item = cached.value
                if item and item.stamp == doubted:
                    return cached.started >= since
                # A blank item may be a garbled reply, so it is not trusted for long.
                is_listed = item and summary and item.stamp.version == summary.version
                return cached.started >= items.started or bool(
                    is_listed and item and not item.is_blank
                )

            return self._fetcher.get(self._item_request(vault, item_id, summary), accept).value

        # Connect may serve an archived item that it does not list.
        if (
            looks_like_id(path.item)
            and path.item not in listing.by_id
            and (item := fetch(path.item))
        ):
            return item
        if (summary := listing.find(path.item)) and (item := fetch(summary.id)):
            return item
        raise Problem(
            Reason.ITEM_NOT_FOUND,
            f"The vault {quoted(path.vault)} has no item {quoted(path.item)}. "
            "Check the title or ID, and that the item is not archived.",
        )

    def _vault(self, part: str, since: float) -> tuple[Vault, Fetched[VaultItems]]:
        if vault := lookup.find_vault(self._lists.vaults(self._pace, since).value, part):
            return vault, self._lists.items(vault, self._pace, since)
        if looks_like_id(part):
            # The official operator takes an ID on trust. It is mostly a typo, so ask rarely.
            vault = Vault(part, part, datetime.min.replace(tzinfo=UTC), None)
            rarely = replace(self._pace, after_failure=self._pace.items)
            try:
                return vault, self._lists.items(vault, rarely, since)
            except Problem as problem:
                if problem.reason not in (Reason.VAULT_NOT_FOUND, Reason.FORBIDDEN):
                    raise
        raise Problem(
            Reason.VAULT_NOT_FOUND,
            f"There is no vault {quoted(part)}. "
            "Check the title or ID, and that the token has access to the vault.",
        )

    def _item_request(
        self, vault: Vault, item_id: str, summary: Summary | None
    ) -> Request[Item | None]:
        def load() -> Item | None:
            item = self._source.item(vault.id, item_id)
            if summary is None:
                return item
            if item is None:
                raise Problem(
                    Reason.ITEM_NOT_FOUND,
                    f"1Password lists the item {quoted(summary.title)} but does not serve it. "
                    "Check that it was not just deleted.",
                )
            if item.stamp.version < (summary.version or 0):
                raise Problem(
                    Reason.SOURCE_BEHIND,
                    f"1Password lists a newer version of {quoted(summary.title)} than it serves. "
                    "Wait for Connect to catch up.",
                )
            return item

        key, lane = ("item", vault.id, item_id), ("item", vault.id)
        return Request(key, lane, load, _size, self._pace.after_failure)


def _size(item: Item | None) -> int:
    if item is None:
        return _ITEM_BYTES
    values = [entry.value for entry in item.fields] + [entry.value for entry in item.urls]
    return _ITEM_BYTES + sum(map(len, values)) + _ENTRY_BYTES * (len(values) + len(item.files))
