"""Tell when a cached list is older than what the cluster knows, and limit its refetches.

Another replica may have written a Secret from newer lists. Versions order only the saves of one
item, so a Secret also records the version of the list in which it found its item, and leaves that
item only for a later list.
"""

import threading
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple

from cachetools import LRUCache

from ophooks.base.backoff import TokenBucket
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, ListVersion, Summary, Vault
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.lookup import Listing

_MAX_CAUSES = 20_000
_MAX_SECRETS = 100_000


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
    """What the cluster knows of the item at one path of one Secret."""

    path: ItemPath
    held: ItemVersion | None = None  # What the Secret has, or had before it was deleted.
    secret: KnownSecret = KnownSecret()
    nudge: ItemVersion | None = None  # What the watch saw last.
    reported_version: int = 0  # Of a deleted Secret's item, by the parent's status.

    def newer_than(self, ref: ItemVersion) -> frozenset[ItemVersion]:
        """Return the newer versions of the same item that the cluster knows."""
        reported = replace(ref, version=self.reported_version)
        known = [*self.secret.items, self.held, self.nudge, reported]
        return frozenset(other for other in known if other and other.is_ahead_of(ref))

    def was_nudged_elsewhere(self, ref: ItemVersion) -> bool:
        return self.nudge is not None and self.nudge.path != ref.path

    def points_elsewhere(self, ref: ItemVersion) -> bool:
        """Whether the Secret or its nudge has another item for this path."""
        return bool(self.held and self.held.path != ref.path) or self.was_nudged_elsewhere(ref)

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


@dataclass(frozen=True)
class Located:
    """The item at a path, and the lists that led to it."""

    item: Item
    vaults: Sequence[Vault]
    vault: Vault
    listing: Listing

    @property
    def listed_ref(self) -> ItemVersion:
        """The item at the version that the list shows, if it shows one."""
        ref, summary = self.item.ref, self.listing.by_id.get(self.item.ref.item_id)
        return replace(ref, version=summary.version) if summary and summary.version else ref

    def list_version(self, held: ItemVersion | None = None) -> ListVersion:
        """Return what a Secret records when it leaves the held item for this one."""
        vault, last_saved = self.vault, self.listing.last_saved
        version = ListVersion(vault.content_version or 0, last_saved, vault.attribute_version)
        if held is None or held.vault_id == vault.id:
            return version
        left = self._listed_vault(held)
        return version._replace(
            left_vault=held.vault_id, left_version=left.attribute_version if left else None
        )

    def lacks(self, held: ItemVersion | None) -> bool:
        """Whether the path leads elsewhere, and the lists do not show the held item at all."""
        if held is None or held.path == self.item.ref.path:
            return False
        if held.vault_id == self.vault.id:
            return held.item_id not in self.listing.by_id
        return self._listed_vault(held) is None

    def is_behind(self, known: KnownItem) -> bool:
        """Whether the path leads to another item only because the lists are too old."""
        ref, held = self.item.ref, known.held
        if self._was_saved_after(known.secret.written_by):
            return False
        if held is None:
            # The path is new to the Secret, and may be another spelling of one that it has.
            return ref.path not in known.secret.list_versions and any(
                ids.vault == ref.vault_id and self.list_version().is_before(version)
                for ids, version in known.secret.list_versions.items()
            )
        if held.path == ref.path:
            return False
        taken = known.secret.list_versions.get(held.path)
        if held.vault_id != ref.vault_id:
            return taken is not None and self._shows_vaults_as_they_were(held, taken)
        if summary := self.listing.by_id.get(held.item_id):
            return summary.version is not None and summary.version < held.version
        return taken is not None and not self.list_version().is_after(taken)

    def _was_saved_after(self, moment: datetime | None) -> bool:
        """Whether the item's own time shows that it is news, even if versions have gone back."""
        summary = self.listing.by_id.get(self.item.ref.item_id)
        saved = summary and (summary.saved or summary.updated)
        return bool(saved and moment and saved > moment)

    def _shows_vaults_as_they_were(self, held: ItemVersion, taken: ListVersion) -> bool:
        """Whether the list is from before the title passed to the Secret's vault."""
        own = self._listed_vault(held)
        if own and 0 < own.attribute_version < taken.attribute_version:
            return True
        if self.vault.id != taken.left_vault:
            return False
        if taken.left_version is None:
            return own is None and self.listing.last_saved <= taken.last_saved
        return self.vault.attribute_version < taken.left_version

    def _listed_vault(self, held: ItemVersion) -> Vault | None:
        return next((vault for vault in self.vaults if vault.id == held.vault_id), None)


class Refetches:
    """Grants one refetch for each cause, as the time after which a list must be requested."""

    def __init__(self, clock: Callable[[], float], seconds_per_refetch: float) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._first_seen: LRUCache[Hashable, float] = LRUCache(_MAX_CAUSES)
        self._bucket = TokenBucket(seconds_per_refetch)

    def refetch_once(self, cause: Hashable) -> float:
        with self._lock:
            return self._first_seen.setdefault(cause, self._clock())

    def refetch_if_allowed(self, cause: Hashable) -> float:
        """Grant only a few refetches in a row, so that typos cannot use up a quota."""
        with self._lock:
            if cause not in self._first_seen:
                now = self._clock()
                self._first_seen[cause] = ANY_TIME if self._bucket.take(now) else now
            return self._first_seen[cause]

    def forget(self, cause: Hashable) -> None:
        with self._lock:
            self._first_seen.pop(cause, None)


class Refreshes:
    """Grants a Secret one read past the cache for each new value of the annotation `refresh`.

    One that the rate limit refuses is not forgotten, so it is made at a later sync.
    """

    def __init__(self, clock: Callable[[], float], seconds_per_item: float) -> None:
        self._clock = clock
        self._started = clock()
        self._lock = threading.Lock()
        self._granted: LRUCache[str, tuple[int, float]] = LRUCache(_MAX_SECRETS)
        self._bucket = TokenBucket(seconds_per_item)

    def begin(self, secret: str, value: str, age: float, items: int) -> tuple[float, float]:
        """Return the time after which replies count, and how long to wait if none is granted.

        The annotation has had its value for at least `age` seconds.
        """
        with self._lock:
            granted, since = self._granted.get(secret, (None, ANY_TIME))
            now = self._clock()
            if granted == hash(value):
                return since, 0
            if now - age < self._started:
                return ANY_TIME, 0  # All that this replica has cached is newer.
            if wait := self._bucket.take(now, items):
                return ANY_TIME, wait
            self._granted[secret] = hash(value), now
            return now, 0

    def finish(self, secret: str, value: str) -> None:
        with self._lock:
            self._granted[secret] = hash(value), ANY_TIME
