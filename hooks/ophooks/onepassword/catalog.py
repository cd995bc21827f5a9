"""One token's vaults and items. Only lists are polled, so more items cost no more requests."""

import contextlib
import math
from dataclasses import replace

from ophooks.base import formats
from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Problem, Reason, quoted
from ophooks.onepassword.fetcher import Fetched, Fetcher, Key, Request
from ophooks.onepassword.freshness import ANY_TIME, KnownItem, Located, Refetches, Ttl, Ttls
from ophooks.onepassword.items import Client, File, Item, ItemVersion, Summary, Vault, looks_like_id
from ophooks.onepassword.lookup import Listing, find_vault

# The memory that each takes beyond its text: a reply, an item's entry, and a list's with indexes.
_REPLY_BYTES, _ENTRY_BYTES, _LISTED_BYTES = 1000, 200, 500
_MAX_VERSIONS = 40_000
_MAX_DOUBTED = 200  # More than a sweep selects by item, so that a full set sweeps all Secrets.


class Catalog:
    """With `since`, a cached reply counts only if it was requested after that time."""

    def __init__(self, source: Client, ttls: Ttls, fetcher: Fetcher) -> None:
        self._source, self.ttls, self._fetcher, self.clock = source, ttls, fetcher, fetcher.clock
        self.refetches = Refetches(self.clock, ttls)
        # For lists that have times and no versions. An entry outlives its item in the cache.
        self._versions = ExpiringCache[ItemVersion](self.clock, _MAX_VERSIONS)
        self.doubted: set[str] = set()  # Items whose nudge this replica's lists do not bear out.

    def get(
        self, known: KnownItem, lists_since: float = ANY_TIME, item_since: float = ANY_TIME
    ) -> Item:
        """Return the item at a path. Each sign of a stale cache gets one refetch, in turn."""
        path, secret, nudge, refetches = known.path, known.secret, known.nudge, self.refetches

        def read(lists: float, item: float = ANY_TIME, ttl: Ttl = self.ttls.first) -> Located:
            return self._locate(known, ttl, max(lists, lists_since), max(item, item_since))

        since = ANY_TIME
        if secret.may_be_deleted:
            since = refetches.refetch_if_allowed((secret.name, path), is_deletion=True)
        try:
            located = read(since, ttl=self._ttl(known))
        except Problem as problem:
            if problem.reason not in NO_SUCH_ITEM:
                raise
            located = read(refetches.refetch_if_allowed(path))
        self.note_found(known)

        version = located.summary and located.summary.version
        if newer := known.newer_than(located.ref):
            since = refetches.refetch_once((located.ref, newer))
            located = read(since, since)
        elif nudge and version and nudge.is_ahead_of(replace(located.ref, version=version)):
            located = read(refetches.refetch_once(nudge))  # Only an older list was cached.
        is_nudged_elsewhere = known.was_nudged_elsewhere(located.ref)
        if is_nudged_elsewhere or located.has_moved or located.is_behind():
            since = refetches.refetch_once((secret.name, secret.version, path, located.ref))
            # If the title has moved, one way or the other, a list newer than the Secret tells.
            located = read(since if is_nudged_elsewhere else min(since, self.clock() - secret.age))
        if located.lacks_held():
            # One list may be partial. A second confirms it for all Secrets.
            cause = located.vault.id, located.list_version
            located = read(refetches.refetch_once(cause))
            if not located.lacks_held():
                refetches.forget(cause)

        item = located.item
        if located.is_behind():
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
        is_listed = matches[:1] == [located.summary] and _is_as_listed(item, located.summary)
        listed = self._digest(located.vault, matches) if is_listed else None
        return replace(item, list_version=located.list_version, listed=listed)

    def file(self, item: Item, file: File) -> bytes:
        key, backoff = ("file", item.ref.vault_id, item.ref, file.id), self.ttls.after_item_failure
        request = Request(key, lambda: self._source.file(item, file), _size, backoff)
        return self._fetcher.get(request, lambda _: True).value

    def listed(self, known: KnownItem) -> int | None:
        """Return a hash of what the lists show at a path, or None if that would hide an edit."""
        path, held = known.path, known.held
        vault = find_vault(self.vaults(known), path.vault, held)
        if vault is None or (held and held.vault_id != vault.id):
            return None
        matches = self.list_items(vault, self._ttl(known)).value.matching(path.item, held)
        if not (matches and matches[0].shows_edits):
            return None
        # A blank item may be a garbled reply, which no list would show to have passed.
        cached = self._fetcher.peek(("item", vault.id, matches[0].id))
        is_blank = cached and cached.value and cached.value.is_blank
        return None if is_blank else self._digest(vault, matches)

    def listed_version(self, known: KnownItem, since: float) -> ItemVersion | None:
        """Return the version last listed at a path. If lists have none, that may cost a fetch."""
        ttl, is_any = self.ttls.watch._replace(vaults=math.inf, items=math.inf), since == ANY_TIME
        vaults = self.latest_vaults() if is_any else self.list_vaults(ttl, since).value
        if (vault := find_vault(vaults, known.path.vault, known.held)) is None:
            return None
        items = (is_any and self.cached_items(vault)) or self.list_items(vault, ttl, since)
        if (summary := items.value.find(known.path.item, known.held)) is None:
            return None
        if summary.version is not None:
            return ItemVersion(vault.id, summary.id, summary.version)
        ref = self._versions.get((vault.id, summary.id, summary.updated))
        if ref or known.is_listed_as_held(vault, items.value, summary):
            return ref or known.held
        return item.ref if (item := self._fetch(vault, items, summary.id, ANY_TIME)) else None

    def note_doubted(self, item_id: str) -> None:
        if len(self.doubted) < _MAX_DOUBTED:
            self.doubted.add(item_id)

    def note_found(self, known: KnownItem) -> None:
        """Let the next miss of this path, and the next deletion of this Secret, refetch again."""
        self.refetches.forget(known.path)
        if known.held and not known.secret.may_be_deleted:
            self.refetches.forget((known.secret.name, known.path))

    def vaults(self, known: KnownItem | None = None, since: float = ANY_TIME) -> list[Vault]:
        """Return the list in which `get` would seek the vault, by default for a new Secret."""
        return self.list_vaults(self._ttl(known), since).value

    def latest_vaults(self) -> list[Vault]:
        return (self.cached_vaults() or self.list_vaults(self.ttls.watch)).value

    def latest_items(self, vault: Vault) -> Listing | None:
        return items.value if (items := self.cached_items(vault)) else None

    def cached_vaults(self) -> Fetched[list[Vault]] | None:
        return self._fetcher.peek(("vaults",))

    def cached_items(self, vault: Vault) -> Fetched[Listing] | None:
        return self._fetcher.peek(_items_key(vault))

    def list_vaults(
        self, ttl: Ttl, since: float = ANY_TIME, *, waits: bool = True
    ) -> Fetched[list[Vault]]:
        return self._fetcher.get(
            Request(("vaults",), self._source.vaults, _size, ttl.after_failure),
            lambda cached: cached.started >= since and ttl.accepts(cached, self.clock()),
            waits=waits,
        )

    def list_items(
        self, vault: Vault, ttl: Ttl, since: float = ANY_TIME, *, waits: bool = True
    ) -> Fetched[Listing]:
        def load() -> Listing:
            earlier = self.latest_items(vault)
            moved = earlier is not None and earlier.content_version != vault.content_version
            return Listing(self._source.summaries(vault.id), vault.content_version, moved)

        return self._fetcher.get(
            Request(_items_key(vault), load, _size, ttl.after_failure),
            lambda cached: cached.started >= since and ttl.accepts(cached, self.clock(), vault),
            waits=waits,
        )

    def health(self, max_age: float, *, waits: bool = True) -> dict[str, bool]:
        """Return whether each part of Connect is healthy. A wait in vain gives the last answer."""
        if not (ask := getattr(self._source, "health", None)):
            return {}  # A service account has no parts.
        request: Request[dict[str, bool]] = Request(("health",), ask, len, max_age)
        with contextlib.suppress(AskAgain, Problem) if waits else contextlib.nullcontext():
            return self._fetcher.get(
                request, lambda last: self.clock() - last.finished < max_age, waits=waits
            ).value
        return last.value if (last := self._fetcher.peek(request.key)) else {}

    def _digest(self, vault: Vault, matches: list[Summary]) -> int:
        """Return a number that is the same in every replica, and differs for another token."""
        shown = [(m.id, m.title, m.version, m.archived, str(m.updated)) for m in matches]
        return int(formats.digest(repr((self._fetcher.label, vault.id, shown))), 16)

    def _ttl(self, known: KnownItem | None) -> Ttl:
        is_held = known and known.held and not known.secret.may_be_deleted
        return self.ttls.resync if is_held else self.ttls.first

    def _locate(self, known: KnownItem, ttl: Ttl, since: float, item_since: float) -> Located:
        path, vaults, items = known.path, self.list_vaults(ttl, since).value, None
        if vault := find_vault(vaults, path.vault, known.held):
            items = self.list_items(vault, ttl, since)
        elif self._source.serves_unlisted and looks_like_id(path.vault):
            # The official operator tries an unlisted ID. It is mostly a typo, so ask rarely.
            vault = Vault(path.vault, path.vault, formats.LONG_AGO, None)
            try:
                items = self.list_items(vault, ttl._replace(after_failure=ttl.items), since)
            except Problem as problem:
                if problem.reason not in (Reason.VAULT_NOT_FOUND, Reason.FORBIDDEN):
                    raise
        if not (vault and items):
            advice = "Check the title or ID, and that the token has access to the vault."
            missing = f"There is no vault {quoted(path.vault)}."
            raise Problem(Reason.VAULT_NOT_FOUND, f"{missing} {advice}")
        candidates = [summary.id] if (summary := items.value.find(path.item, known.held)) else []
        is_unlisted_id = looks_like_id(path.item) and path.item not in items.value.by_id
        if is_unlisted_id and self._source.serves_unlisted:
            candidates.insert(0, path.item)
        for item_id in candidates:
            if item := self._fetch(vault, items, item_id, item_since):
                return Located(known, item, vaults, vault, items.value)
        missing = f"The vault {quoted(path.vault)} has no item {quoted(path.item)}."
        advice = "Check the title or ID, and that the item is not archived."
        raise Problem(Reason.ITEM_NOT_FOUND, f"{missing} {advice}")

    def _fetch(
        self, vault: Vault, items: Fetched[Listing], item_id: str, since: float
    ) -> Item | None:
        summary = items.value.by_id.get(item_id)

        def load() -> Item | None:
            item = self._source.item(vault.id, item_id)
            if summary and item is None:
                what = f"1Password lists the item {quoted(summary.title)} but does not serve it."
                raise Problem(Reason.ITEM_NOT_FOUND, f"{what} Check that it was not just deleted.")
            if summary and item and item.ref.version < (summary.version or 0):
                raise _behind(summary.title)
            return item

        def accept(cached: Fetched[Item | None]) -> bool:
            is_current = cached.started >= items.started or _is_as_listed(cached.value, summary)
            return is_current and cached.started >= since

        request = Request(("item", vault.id, item_id), load, _size, self.ttls.after_item_failure)
        item = self._fetcher.get(request, accept).value
        if item and item.updated and not item.is_blank:
            self._versions.put((vault.id, item_id, item.updated), item.ref)
        return item


def _items_key(vault: Vault) -> Key:
    return "items", (vault.id, vault.content_version is None)  # If unlisted, it backs off alone.


def _is_as_listed(item: Item | None, summary: Summary | None) -> bool:
    # A blank item may be a garbled reply, so it is trusted only until the next list.
    if item is None or summary is None or item.is_blank:
        return False
    if summary.version is not None:
        return summary.version == item.ref.version
    return summary.updated is not None and summary.updated == item.updated


def _behind(name: str) -> Problem:
    message = f"1Password has listed a newer version of {quoted(name)} than it serves."
    return Problem(Reason.SOURCE_BEHIND, f"{message} Wait for it to catch up.")


def _size(reply: list[Vault] | Listing | Item | bytes | None) -> int:
    if isinstance(reply, list):
        return sum(_LISTED_BYTES + len(vault.title) for vault in reply)
    if isinstance(reply, Listing):
        return sum(_LISTED_BYTES + 2 * len(summary.title) for summary in reply.by_id.values())
    if not isinstance(reply, Item):
        return _REPLY_BYTES + len(reply or b"")
    labels = [entry.label for part in (reply.fields, reply.urls, reply.files) for entry in part]
    values = sum(len(entry.value) for part in (reply.fields, reply.urls) for entry in part)
    return _REPLY_BYTES + values + sum(_ENTRY_BYTES + len(text) for text in (*labels, *reply.tags))
