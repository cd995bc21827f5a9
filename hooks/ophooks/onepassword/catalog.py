"""Items by path. An item is fetched again only when its vault's list shows that it has changed."""

import time
from collections.abc import Callable, Hashable
from dataclasses import replace
from datetime import UTC, datetime

from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, quoted
from ophooks.onepassword import lookup
from ophooks.onepassword.digests import Digest, Digests
from ophooks.onepassword.fetcher import WAIT_TIMEOUT_SECONDS, Fetched, Fetcher, Request
from ophooks.onepassword.freshness import Found, FreshnessHints, Refetches, Refreshes, earlier_item
from ophooks.onepassword.items import (
    File,
    Item,
    ItemPath,
    ItemVersion,
    Summary,
    Vault,
    looks_like_id,
)
from ophooks.onepassword.lists import ANY_TIME, Lists, Ttl, Ttls, VaultItems
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.source import VaultReader
from ophooks.onepassword.watched import Watched

# The memory that an item, and each of its entries, takes beyond its text.
_ITEM_BYTES = 1000
_ENTRY_BYTES = 200
# The spec_digest of an entry that only tells the watch an item's version, where lists have none.
_VERSION_ONLY = b"version only"
_NO_HINTS = FreshnessHints("")


class Catalog:
    def __init__(
        self,
        source: VaultReader,
        ttls: Ttls,
        clock: Callable[[], float] = time.monotonic,
        timeout: float = WAIT_TIMEOUT_SECONDS,
    ) -> None:
        self._source = source
        self._ttls = ttls
        self._fetcher = Fetcher(clock, timeout)
        self._lists = Lists(source, self._fetcher, clock)
        self._clock = clock
        self._refetches = Refetches(clock, ttls.first.vaults)
        self._refetches_before_recreating = Refetches(clock, ttls.first.vaults)
        self.digests = Digests()
        self.refreshes = Refreshes(clock, ttls.per_refresh)
        self.ahead = self._fetcher.ahead
        self.watched = Watched(self._lists, ttls.watch, self._version_of)
        self.for_one_call = self._fetcher.for_one_call

    def item(self, path: ItemPath, hints: FreshnessHints) -> Item:
        """Return the item at a path, refetched where the hints show that the cache may be stale."""
        ttl = self._ttl(path, hints)
        since = ANY_TIME
        if hints.may_be_deleted:
            since = self._refetches_before_recreating.ration(hints.subject)
        elif hints.held:
            self._refetches_before_recreating.settle(hints.subject)
        try:
            found = self._read(path, hints, ttl, since)
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            found = self._read(path, hints, self._ttls.first, self._refetches.ration(path))
        self._refetches.settle(path)
        return self._verified(path, hints, found)

    def refetch_item(
        self, path: ItemPath, cause: Hashable, hints: FreshnessHints = _NO_HINTS
    ) -> Item:
        """Return an item that has just been read, refetched if this cause is granted a refetch."""
        found = self._read(path, hints, self._ttls.first, self._refetches.ration(cause))
        return self._verified(path, hints, found)

    def _verified(self, path: ItemPath, hints: FreshnessHints, found: Found) -> Item:
        """Return the found item, or a later one. Each check applies to the result of the last."""
        held, ttl, demand = hints.held.get(path), self._ttls.first, self._refetches.demand
        ref = found.item.ref
        if newer := hints.ahead_of(ref):
            found = self._read(path, hints, ttl, demand((ref, newer)), ref)
        ref = found.item.ref
        if hints.points_elsewhere(path, ref) or found.is_behind(path, hints):
            since = demand((hints.subject, hints.resource_version, ref))
            if not hints.was_nudged_elsewhere(ref):
                # The title has moved, one way or the other. A list newer than the Secret tells.
                since = min(since, self._clock() - hints.held_for)
            found = self._read(path, hints, ttl, since)
        if found.lacks(held):
            # One list may be partial. A second confirms it for all Secrets.
            cause = found.vault.id, found.list_version(held)
            found = self._read(path, hints, ttl, demand(cause))
            if not found.lacks(held):
                self._refetches.settle(cause)
        if found.is_behind(path, hints):
            raise earlier_item(path)
        # The watch does not nudge twice, so with nothing new to write this must be retried.
        if hints.nudge and hints.nudge.is_ahead_of(found.item.ref) and found.item.ref == held:
            self.watched.note_behind(hints.nudge.item_id)
            raise _behind(path.item)
        return replace(found.item, list_version=found.list_version(held))

    def vaults(self, path: ItemPath, hints: FreshnessHints) -> list[Vault]:
        """Return the list in which `item` would seek the vault."""
        return self._lists.vaults(self._ttl(path, hints)).value

    def refetch_vaults(self, path: ItemPath) -> list[Vault]:
        return self._lists.vaults(self._ttls.resync, self._refetches.ration(path.vault)).value

    def latest_vaults(self) -> list[Vault]:
        return self._lists.latest_vaults(self._ttls.watch).value

    def latest_items(self, vault: Vault) -> Listing | None:
        items = self._lists.cached_items(vault)
        return items.value.listing if items else None

    def recall(
        self, path: ItemPath, hints: FreshnessHints, spec_digest: bytes = b""
    ) -> Digest | None:
        """Return the digest of the item that a Secret holds, if the cache still lists that item."""
        held = hints.held.get(path)
        vault = lookup.find_vault(self._lists.vaults(self._ttls.resync).value, path.vault, held)
        if vault is None:
            return None
        summary = self._lists.items(vault, self._ttls.resync).value.listing.find(path.item, held)
        digest = self.digests.get(vault.id, summary, spec_digest) if summary else None
        if not digest or digest.ref != held or hints.contradict(path, digest.ref):
            return None
        self._refetches.settle(path)
        self._refetches_before_recreating.settle(hints.subject)
        return digest

    def listed(self, path: ItemPath, hints: FreshnessHints) -> Hashable:
        """Return what the lists show of the items that a path may lead to, or None if unsure."""
        ttl, held = self._ttl(path, hints), hints.held.get(path)
        vault = lookup.find_vault(self._lists.vaults(ttl).value, path.vault, held)
        if vault is None or (held and held.vault_id != vault.id):
            return None
        listing = self._lists.items(vault, ttl).value.listing
        found = listing.matching(path.item, held)
        if not found or (found[0].version is None and found[0].updated is None):
            return None
        # A blank item may be a garbled reply, which no list would show to have passed.
        cached = self._fetcher.peek(("item", vault.id, found[0].id))
        if cached and cached.value and cached.value.is_blank:
            return None
        return vault.id, tuple(found), listing.by_id.get(held.item_id) if held else None

    def file(self, item: Item, file: File) -> bytes:
        request = Request(
            key=("file", item.ref, file.id),
            lane=("files", item.ref.vault_id),
            load=lambda: self._source.file(item, file),
            size=lambda content: _ITEM_BYTES + len(content),
            backoff=self._ttls.after_item_failure,
        )
        return self._fetcher.get(request, lambda _: True).value

    def _version_of(
        self, vault: Vault, items: Fetched[VaultItems], summary: Summary
    ) -> ItemVersion | None:
        """Return the version of an item whose list has none. That may cost a fetch."""
        known = self.digests.get(vault.id, summary, _VERSION_ONLY)
        found = known or self._fetch(vault, items, summary.id)
        return found.ref if found else None

    def _ttl(self, path: ItemPath, hints: FreshnessHints) -> Ttl:
        is_held = path in hints.held and not hints.may_be_deleted
        return self._ttls.resync if is_held else self._ttls.first

    def _read(
        self,
        path: ItemPath,
        hints: FreshnessHints,
        ttl: Ttl,
        since: float,
        suspect: ItemVersion | None = None,
    ) -> Found:
        held, since = hints.held.get(path), max(since, hints.refreshed)
        vaults = self._lists.vaults(ttl, since).value
        vault, items = self._vault(vaults, path.vault, held, ttl, since)
        listing = items.value.listing
        candidates = [summary.id] if (summary := listing.find(path.item, held)) else []
        if self._may_be_unlisted(path.item) and path.item not in listing.by_id:
            candidates.insert(0, path.item)
        refreshed = max(hints.refreshed, hints.item_refreshed)
        for item_id in candidates:
            if item := self._fetch(vault, items, item_id, since, suspect, refreshed):
                return Found(item, vaults, vault, listing)
        raise Problem(
            Reason.ITEM_NOT_FOUND,
            f"The vault {quoted(path.vault)} has no item {quoted(path.item)}. "
            "Check the title or ID, and that the item is not archived.",
        )

    def _may_be_unlisted(self, part: str) -> bool:
        return self._source.serves_unlisted and looks_like_id(part)

    def _vault(
        self, vaults: list[Vault], part: str, held: ItemVersion | None, ttl: Ttl, since: float
    ) -> tuple[Vault, Fetched[VaultItems]]:
        if vault := lookup.find_vault(vaults, part, held):
            return vault, self._lists.items(vault, ttl, since)
        if self._may_be_unlisted(part):
            # The official operator tries an unlisted ID. It is mostly a typo, so ask rarely.
            vault = Vault(part, part, datetime.min.replace(tzinfo=UTC), None)
            try:
                return vault, self._lists.items(vault, replace(ttl, after_failure=ttl.items), since)
            except Problem as problem:
                if problem.reason not in (Reason.VAULT_NOT_FOUND, Reason.FORBIDDEN):
                    raise
        raise Problem(
            Reason.VAULT_NOT_FOUND,
            f"There is no vault {quoted(part)}. "
            "Check the title or ID, and that the token has access to the vault.",
        )

    def _fetch(
        self,
        vault: Vault,
        items: Fetched[VaultItems],
        item_id: str,
        since: float = ANY_TIME,
        suspect: ItemVersion | None = None,
        refreshed: float = ANY_TIME,
    ) -> Item | None:
        summary = items.value.listing.by_id.get(item_id)

        def accept(cached: Fetched[Item | None]) -> bool:
            item = cached.value
            if cached.started < (since if item and item.ref == suspect else refreshed):
                return False
            return cached.started >= items.started or _is_as_listed(item, summary)

        request = Request(
            key=("item", vault.id, item_id),
            lane=("item", vault.id),
            load=lambda: _checked(self._source.item(vault.id, item_id), summary),
            size=_size,
            backoff=self._ttls.after_item_failure,
        )
        item = self._fetcher.get(request, accept).value
        if item and item.updated:
            self.digests.put(item, Digest(item.ref, b"", False, ()), _VERSION_ONLY)
        return item


def _is_as_listed(item: Item | None, summary: Summary | None) -> bool:
    # A blank item may be a garbled reply, so it is trusted only until the next list.
    if item is None or summary is None or item.is_blank:
        return False
    if summary.version is not None:
        return summary.version == item.ref.version
    return summary.updated is not None and summary.updated == item.updated


def _checked(item: Item | None, summary: Summary | None) -> Item | None:
    if summary and item is None:
        raise Problem(
            Reason.ITEM_NOT_FOUND,
            f"1Password lists the item {quoted(summary.title)} but does not serve it. "
            "Check that it was not just deleted.",
        )
    if summary and item and item.ref.version < (summary.version or 0):
        raise _behind(summary.title)
    return item


def _behind(name: str) -> Problem:
    return Problem(
        Reason.SOURCE_BEHIND,
        f"1Password has listed a newer version of {quoted(name)} than it serves. "
        "Wait for it to catch up.",
    )


def _size(item: Item | None) -> int:
    if item is None:
        return _ITEM_BYTES
    labels = [entry.label for entries in (item.fields, item.urls, item.files) for entry in entries]
    texts = [*labels, *item.tags]
    return _ITEM_BYTES + sum(map(len, item.values)) + sum(_ENTRY_BYTES + len(one) for one in texts)
