"""When a cached reply is too old: by its age in seconds, or by what the cluster knows.

Another replica may have had newer lists. Versions order only the saves of one item, so a Secret
also records the list in which it found its item, and leaves that item only for a later list.
"""

import math
import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple

from cachetools import LRUCache

from ophooks.base.backoff import TokenBucket
from ophooks.onepassword.fetcher import Fetched
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, ListVersion, Summary, Vault
from ophooks.onepassword.lookup import Listing
from ophooks.settings import Settings

ANY_TIME = -math.inf
# The watch is called this often (resyncPeriodSeconds in metacontroller/controllers/watch.yaml).
TICK_SECONDS = 2.0

# Half a tick short of 30 s, so that the watch lists each vault in use at least that often.
_CONNECT_RELIST_SECONDS = 29.0
_SERVICE_ACCOUNT_RELIST_SECONDS = 6 * 3600.0
_SERVICE_ACCOUNT_BACKOFF_SECONDS = 900.0
_GRACE_SECONDS = 5.0
_MAX_CAUSES = 40_000
_MAX_SECRETS = 100_000


class Ttl(NamedTuple):
    vaults: float
    items: float  # For a vault whose contentVersion stands still, since that is only a hint.
    after_failure: float  # At most: the backoff starts short, and doubles.
    # Connect may move contentVersion before it stores the items, so a second list must confirm.
    confirms: bool = False
    # A list that came too late for its caller is good for this long, or it might never be used.
    grace: float = 0

    def accepts(self, cached: Fetched[Any], now: float, vault: Vault | None = None) -> bool:
        """Whether the list of vaults, or else that of this vault's items, is young enough."""
        max_age = self.items if vault else self.vaults
        if vault and cached.value.content_version != vault.content_version:
            max_age = 0
        elif vault and cached.value.follows_change and self.confirms:
            max_age = min(self.vaults, self.items)
        return now - cached.finished < max(max_age, self.grace if cached.was_late else 0)


class Ttls:
    """`first` is for a Secret that lacks its item. With `resync`, a nudge tells of any news."""

    def __init__(self, settings: Settings, *, is_connect: bool) -> None:
        # A service account has a daily quota. Its watch runs just enough for POLLING_INTERVAL.
        polling = settings.polling_interval
        default = TICK_SECONDS if is_connect else max(TICK_SECONDS, polling * 4 // 5)
        self.interval = settings.watch_interval or default  # Of the watch.
        if settings.connect_host and not is_connect and settings.team_tokens:
            self.interval = max(self.interval, default)  # One for Connect would use up that quota.
        # A little under the interval, or a call that came a moment early would skip its turn.
        # The others are over it, so that they add no request while the watch runs on this replica.
        watched, fresh = self.interval - TICK_SECONDS / 4, self.interval + TICK_SECONDS / 10
        self.per_refresh = TICK_SECONDS / 20 if is_connect else 3 * self.interval  # For each item.
        if is_connect:
            # Without the watch, a list's age and the wait for a resync add up to POLLING_INTERVAL.
            oldest = min(polling / 5, _CONNECT_RELIST_SECONDS + TICK_SECONDS)
            self.after_item_failure = backoff = min(TICK_SECONDS, oldest)
            relist = max(_CONNECT_RELIST_SECONDS, watched)
            self.watch = Ttl(watched, relist, TICK_SECONDS, confirms=True)
            self.first = Ttl(min(fresh, oldest), oldest, backoff, True, _GRACE_SECONDS)
            self.resync = self.first._replace(vaults=min(5 * self.interval, oldest))
        else:
            self.after_item_failure = relist = _SERVICE_ACCOUNT_RELIST_SECONDS
            self.watch = Ttl(watched, relist, _SERVICE_ACCOUNT_BACKOFF_SECONDS)
            self.first = self.resync = self.watch._replace(vaults=fresh, grace=_GRACE_SECONDS)


class KnownSecret(NamedTuple):
    """What a Secret's record says, or else its parent's status, which outlives the Secret."""

    name: str = ""  # With its parent's UID.
    version: str = ""  # Each state of the Secret gets its own refetch.
    items: Collection[ItemVersion] = ()
    list_versions: Mapping[ItemPath, ListVersion] = {}  # By IDs.
    may_be_deleted: bool = False
    written_by: datetime | None = None  # It found its items no later than this.
    age: float = 0  # It has not been written for at least this many seconds.

    def for_token(self, name: str) -> "KnownSecret":
        """Leave out another token's lists, which cannot be compared with this one's."""
        lists = {ids: found for ids, found in self.list_versions.items() if found.token == name}
        return self._replace(list_versions=lists)


class KnownItem(NamedTuple):
    path: ItemPath  # One of a Secret's.
    held: ItemVersion | None = None  # What the Secret has, or had before it was deleted.
    secret: KnownSecret = KnownSecret()
    nudge: ItemVersion | None = None  # What the watch saw last.
    reported_version: int = 0  # Of a deleted Secret's item, by the parent's status.

    def newer_than(self, ref: ItemVersion) -> frozenset[ItemVersion]:
        """Return the newer versions of the same item that the cluster knows."""
        reported = ItemVersion(ref.vault_id, ref.item_id, self.reported_version)
        known = [*self.secret.items, self.held, self.nudge, reported]
        return frozenset(other for other in known if other and other.is_ahead_of(ref))

    def was_nudged_elsewhere(self, ref: ItemVersion) -> bool:
        return self.nudge is not None and self.nudge.path != ref.path

    def is_listed_as_held(self, vault: Vault, listing: Listing, summary: Summary) -> bool:
        """Whether a list shows, with no fetch, that the Secret has the item's latest version.

        A service account's list has only times. An edit after the list in which the Secret found
        its item would have a later time than that list's last save. The same time will do unless
        an item was created in that second, whose time the list may have had before it had settled.
        """
        held, found = self.held, self.held and self.secret.list_versions.get(self.held.path)
        if held is None or held.path != ItemPath(vault.id, summary.id):
            return False
        if summary.version is not None or not (found and summary.updated):
            return summary.version == held.version
        saved = int(summary.updated.timestamp())
        created = (int(other.created.timestamp()) for other in listing.by_id.values())
        return saved < found.last_saved or (saved == found.last_saved and saved not in created)

    @property
    def is_held_current(self) -> bool:
        """Whether nothing in the cluster suggests that the Secret's item has been superseded."""
        held = self.held
        return bool(held and not (self.was_nudged_elsewhere(held) or self.newer_than(held)))


class Located:
    """The item at a Secret's path, and the lists that led to it. `_left` is its former vault."""

    def __init__(
        self, known: KnownItem, item: Item, vaults: Sequence[Vault], vault: Vault, listing: Listing
    ) -> None:
        self.item, self.ref, self.vault, self.listing = item, item.ref, vault, listing
        self.summary, self._secret = listing.by_id.get(item.ref.item_id), known.secret
        self._held = held = known.held
        self.has_moved = held is not None and held.path != item.ref.path  # To another item.
        left = held.vault_id if held and held.vault_id != vault.id else ""
        self._left = next((other for other in vaults if other.id == left), None) if left else None
        left_version = self._left.attribute_version if self._left else None
        own = vault.content_version or 0, listing.last_saved, vault.attribute_version
        self.list_version = ListVersion(*own, left, left_version)  # For the Secret's record.

    def lacks_held(self) -> bool:
        """Whether the path leads elsewhere, and the lists do not show the held item at all."""
        if self.list_version.left_vault:
            return self._left is None
        return bool(self._held and self.has_moved and self._held.item_id not in self.listing.by_id)

    def is_behind(self) -> bool:
        """Whether the path leads to another item only because the lists are too old."""
        held, recorded, written_by = self._held, self._secret.list_versions, self._secret.written_by
        saved = self.summary and (self.summary.saved or self.summary.updated)
        if saved and written_by and saved > written_by:
            return False  # The item's own time shows that it is news, even if versions went back.
        if held is None:
            # The path is new to the Secret, and may be another spelling of one that it has.
            return self.ref.path not in recorded and any(
                ids.vault == self.vault.id and self.list_version.is_before(version)
                for ids, version in recorded.items()
            )
        if not self.has_moved:
            return False
        taken = recorded.get(held.path)
        if held.vault_id != self.vault.id:
            return taken is not None and self._shows_vaults_as_they_were(taken)
        if summary := self.listing.by_id.get(held.item_id):
            return summary.version is not None and summary.version < held.version
        return taken is not None and not self.list_version.is_after(taken)

    def _shows_vaults_as_they_were(self, taken: ListVersion) -> bool:
        """Whether the list is from before the title passed to the Secret's vault."""
        if self._left and 0 < self._left.attribute_version < taken.attribute_version:
            return True
        if self.vault.id != taken.left_vault:
            return False
        if taken.left_version is None:
            return self._left is None and self.listing.last_saved <= taken.last_saved
        return self.vault.attribute_version < taken.left_version


class Refetches:
    """Grants one read past the cache for each cause, as the time after which replies count."""

    def __init__(self, clock: Callable[[], float], ttls: Ttls) -> None:
        self._clock, self._started, self._lock = clock, clock(), threading.Lock()
        self._first_seen: LRUCache[Hashable, float] = LRUCache(_MAX_CAUSES)
        self._refreshed: LRUCache[str, tuple[int, float]] = LRUCache(_MAX_SECRETS)
        self._misses, self._deletions = (TokenBucket(ttls.first.vaults) for _ in range(2))
        self._refreshes = TokenBucket(ttls.per_refresh)

    def refetch_once(self, cause: Hashable) -> float:
        with self._lock:
            return self._first_seen.setdefault(cause, self._clock())

    def refetch_if_allowed(self, cause: Hashable, *, is_deletion: bool = False) -> float:
        """Grant only a few refetches in a row, so that typos cannot use up a quota."""
        with self._lock:
            if cause not in self._first_seen:
                bucket, now = self._deletions if is_deletion else self._misses, self._clock()
                self._first_seen[cause] = ANY_TIME if bucket.take(now) else now
            return self._first_seen[cause]

    def forget(self, cause: Hashable) -> None:
        with self._lock:
            self._first_seen.pop(cause, None)

    def begin_refresh(self, secret: str, value: str, age: float, items: int) -> tuple[float, float]:
        """For a value of `refresh` at least `age` old, return that time and any wait for it."""
        with self._lock:
            (granted, since), now = self._refreshed.get(secret, (None, ANY_TIME)), self._clock()
            if granted == hash(value):
                return since, 0
            if now - age < self._started:
                return ANY_TIME, 0  # All that this replica has cached is newer.
            if wait := self._refreshes.take(now, items):
                return ANY_TIME, wait  # It is not recorded, so a later sync asks again.
            self._refreshed[secret] = hash(value), now
            return now, 0

    def finish_refresh(self, secret: str, value: str) -> None:
        with self._lock:
            self._refreshed[secret] = hash(value), ANY_TIME
