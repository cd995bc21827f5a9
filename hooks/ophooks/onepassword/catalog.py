"""Items by path. An item is fetched again only when its vault's list shows that it has changed."""

import math
from dataclasses import replace
from datetime import UTC, datetime

from ophooks.base import formats
from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason, quoted
from ophooks.onepassword import lookup
from ophooks.onepassword.fetcher import Fetched, Fetcher, Request
from ophooks.onepassword.freshness import KnownItem, Located, Refetches, Refreshes
from ophooks.onepassword.items import File, Item, ItemVersion, Summary, Vault, looks_like_id
from ophooks.onepassword.lists import ANY_TIME, Lists, Ttl, Ttls, VaultItems
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.source import VaultReader

# The memory that an item, and each of its entries, takes beyond its text.
_ITEM_BYTES = 1000
_ENTRY_BYTES = 200
_MAX_VERSIONS = 40_000
_MAX_DOUBTED = 200  # More than a sweep selects by item, so that a full set sweeps all Secrets.


class Catalog:
    def __init__(self, source: VaultReader, ttls: Ttls, fetcher: Fetcher) -> None:
        self._source = source
        self.ttls = ttls
        self._fetcher = fetcher
        self.lists = Lists(source, fetcher)
        self._clock = clock = fetcher.clock
        self.refetches = Refetches(clock, ttls.first.vaults)
        self._refetches_before_recreating = Refetches(clock, ttls.first.vaults)
        # For lists that have times and no versions. An entry outlives its item in the cache.
        self._versions = ExpiringCache[ItemVersion](clock, _MAX_VERSIONS)
        self.refreshes = Refreshes(clock, ttls.per_refresh)
        self.doubted: set[str] = set()  # Items whose nudge this replica's lists do not bear out.

    def get(
        self, known: KnownItem, lists_since: float = ANY_TIME, item_since: float = ANY_TIME
    ) -> Item:
        """Return the item at a path, requested after these times and as new as the cluster knows.

        Whatever suggests that the cache is stale gets one refetch. Each check applies to the
        result of the last.
        """
        path, held, secret = known.path, known.held, known.secret

        def read(lists: float, item: float = ANY_TIME, ttl: Ttl = self.ttls.first) -> Located:
            return self._read(known, ttl, max(lists, lists_since), max(item, item_since))

        since = ANY_TIME
        if secret.may_be_deleted:
            since = self._refetches_before_recreating.refetch_if_allowed((secret.name, path))
        try:
            located = read(since, ttl=self._ttl(known))
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            located = read(self.refetches.refetch_if_allowed(path))
        self.note_found(known)

        once = self.refetches.refetch_once
        if newer := known.newer_than(ref := located.item.ref):
            since = once((ref, newer))
            located = read(since, since)
        elif known.nudge and known.nudge.is_ahead_of(located.listed_ref):
            located = read(once(known.nudge))  # The item was not cached, but an older list was.
        if known.points_elsewhere(ref := located.item.ref) or located.is_behind(known):
            since = once((secret.name, secret.version, path, ref))
            if not known.was_nudged_elsewhere(ref):
                # The title has moved, one way or the other. A list newer than the Secret tells.
                since = min(since, self._clock() - secret.age)
            located = read(since)
        if located.lacks(held):
            # One list may be partial. A second confirms it for all Secrets.
            cause = located.vault.id, located.list_version(held)
            located = read(once(cause))
            if not located.lacks(held):
                self.refetches.forget(cause)
        return self._unless_behind(known, located)

    def _unless_behind(self, known: KnownItem, located: Located) -> Item:
        path, item, nudge = known.path, located.item, known.nudge
        if located.is_behind(known):
            raise Problem(
                Reason.SOURCE_BEHIND,
                f"1Password leads {quoted(str(path))} to another item, in a list that is no newer "
                "than the Secret. Wait for Connect to catch up. If the title has moved, save that "
                "item once more.",
            )
        # The watch does not nudge twice, so with nothing new to write this must be retried.
        # A nudge to another vault may come from a replica that has a newer policy.
        is_ahead = nudge and (nudge.is_ahead_of(item.ref) or nudge.vault_id != item.ref.vault_id)
        if nudge and is_ahead and item.ref == known.held:
            self.note_doubted(nudge.item_id)
            raise _behind(path.item)
        matches = located.listing.matching(path.item, item.ref)
        is_listed = (
            matches and matches[0].id == item.ref.item_id and _is_as_listed(item, matches[0])
        )
        listed = self._digest(located.vault, matches) if is_listed else None
        return replace(item, list_version=located.list_version(known.held), listed=listed)

    def vaults(self, known: KnownItem, since: float = ANY_TIME) -> list[Vault]:
        """Return the list in which `get` would seek the vault."""
        return self.lists.vaults(self._ttl(known), since).value

    def first_vaults(self) -> list[Vault]:
        """Return the list in which a new Secret would seek its vault."""
        return self.lists.vaults(self.ttls.first).value

    def latest_vaults(self) -> list[Vault]:
        return (self.lists.cached_vaults() or self.lists.vaults(self.ttls.watch)).value

    def latest_items(self, vault: Vault) -> Listing | None:
        items = self.lists.cached_items(vault)
        return items.value.listing if items else None

    def listed(self, known: KnownItem) -> int | None:
        """Return a hash of what the lists show at a path, or None if that would hide an edit."""
        ttl, path, held = self._ttl(known), known.path, known.held
        vault = lookup.find_vault(self.lists.vaults(ttl).value, path.vault, held)
        if vault is None or (held and held.vault_id != vault.id):
            return None
        matches = self.lists.items(vault, ttl).value.listing.matching(path.item, held)
        if not (matches and matches[0].shows_edits):
            return None
        # A blank item may be a garbled reply, which no list would show to have passed.
        cached = self._fetcher.peek(("item", vault.id, matches[0].id))
        is_blank = cached and cached.value and cached.value.is_blank
        return None if is_blank else self._digest(vault, matches)

    def listed_version(self, known: KnownItem, since: float = ANY_TIME) -> ItemVersion | None:
        """Return the version listed at a path: last, or else by lists requested after `since`.

        Where a list has no versions, that may cost a fetch.
        """
        ttl, is_any = replace(self.ttls.watch, vaults=math.inf, items=math.inf), since == ANY_TIME
        vaults = self.latest_vaults() if is_any else self.lists.vaults(ttl, since).value
        if (vault := lookup.find_vault(vaults, known.path.vault, known.held)) is None:
            return None
        items = (is_any and self.lists.cached_items(vault)) or self.lists.items(vault, ttl, since)
        if (summary := items.value.listing.find(known.path.item, known.held)) is None:
            return None
        if summary.version is not None:
            return ItemVersion(vault.id, summary.id, summary.version)
        ref = self._versions.get((vault.id, summary.id, summary.updated))
        if ref or known.is_listed_as_held(vault, items.value.listing, summary):
            return ref or known.held
        item = self._fetch(vault, items, summary.id, ANY_TIME)
        return item.ref if item else None

    def note_doubted(self, item_id: str) -> None:
        if len(self.doubted) < _MAX_DOUBTED:
            self.doubted.add(item_id)

    def take_doubted(self) -> set[str]:
        taken, self.doubted = self.doubted, set()
        return taken.copy()

    def file(self, item: Item, file: File) -> bytes:
        request = Request(
            key=("file", item.ref, file.id),
            lane=("files", item.ref.vault_id),
            load=lambda: self._source.file(item, file),
            size=lambda content: _ITEM_BYTES + len(content),
            backoff=self.ttls.after_item_failure,
        )
        return self._fetcher.get(request, lambda _: True).value

    def note_found(self, known: KnownItem) -> None:
        """Let the next miss of this path, and the next deletion of this Secret, refetch again."""
        self.refetches.forget(known.path)
        if known.held and not known.secret.may_be_deleted:
            self._refetches_before_recreating.forget((known.secret.name, known.path))

    def _digest(self, vault: Vault, matches: list[Summary]) -> int:
        """Return a number that is the same in every replica, and differs for another token."""
        shown = [(m.id, m.title, m.version, m.archived, str(m.updated)) for m in matches]
        return int(formats.digest(repr((self._fetcher.label, vault.id, shown))), 16)

    def _ttl(self, known: KnownItem) -> Ttl:
        is_held = known.held and not known.secret.may_be_deleted
        return self.ttls.resync if is_held else self.ttls.first

    def _read(self, known: KnownItem, ttl: Ttl, since: float, item_since: float) -> Located:
        path, held = known.path, known.held
        vaults = self.lists.vaults(ttl, since).value
        vault, items = self._vault(vaults, path.vault, held, ttl, since)
        listing = items.value.listing
        candidates = [summary.id] if (summary := listing.find(path.item, held)) else []
        if self._may_be_unlisted(path.item) and path.item not in listing.by_id:
            candidates.insert(0, path.item)
        for item_id in candidates:
            if item := self._fetch(vault, items, item_id, item_since):
                return Located(item, vaults, vault, listing)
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
            return vault, self.lists.items(vault, ttl, since)
        if self._may_be_unlisted(part):
            # The official operator tries an unlisted ID. It is mostly a typo, so ask rarely.
            vault = Vault(part, part, datetime.min.replace(tzinfo=UTC), None)
            try:
                return vault, self.lists.items(vault, replace(ttl, after_failure=ttl.items), since)
            except Problem as problem:
                if problem.reason not in (Reason.VAULT_NOT_FOUND, Reason.FORBIDDEN):
                    raise
        raise Problem(
            Reason.VAULT_NOT_FOUND,
            f"There is no vault {quoted(part)}. "
            "Check the title or ID, and that the token has access to the vault.",
        )

    def _fetch(
        self, vault: Vault, items: Fetched[VaultItems], item_id: str, since: float
    ) -> Item | None:
        summary = items.value.listing.by_id.get(item_id)

        def accept(cached: Fetched[Item | None]) -> bool:
            is_current = cached.started >= items.started or _is_as_listed(cached.value, summary)
            return is_current and cached.started >= since

        request = Request(
            key=("item", vault.id, item_id),
            lane=("item", vault.id),
            load=lambda: _checked(self._source.item(vault.id, item_id), summary),
            size=_size,
            backoff=self.ttls.after_item_failure,
        )
        item = self._fetcher.get(request, accept).value
        if item and item.updated and not item.is_blank:
            self._versions.put((vault.id, item_id, item.updated), item.ref)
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
    return (
        _ITEM_BYTES + sum(map(len, item.values)) + sum(_ENTRY_BYTES + len(text) for text in texts)
    )
