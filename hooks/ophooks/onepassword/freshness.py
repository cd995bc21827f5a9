"""Tell a title that has moved to another item from a list that is older than the Secret.

Versions order only the saves of one item. So a Secret records the version of the list in which it
found its item, and leaves that item only for a later list.

Refetch a cached list that may be stale, once for each cause.

Read a Secret's items past the cache, once for each new value of the annotation `refresh`.
"""

import math
import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from cachetools import LRUCache

from ophooks.base.problems import Problem, Reason, quoted
from ophooks.onepassword.items import Item, ItemPath, ItemVersion, ListVersion, Vault
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.lookup import Listing

BURST = 5

_MAX_CAUSES = 20_000

_MAX_SECRETS = 100_000


@dataclass(frozen=True)
class FreshnessHints:
    subject: str  # Which parent's Secret, and which of its paths.
    resource_version: str = ""  # Of the Secret, so that each state of it gets its own refetch.
    held: Mapping[ItemPath, ItemVersion] = field(default_factory=dict)
    held_for: float = 0  # The Secret has not been written for at least this many seconds.
    nudge: ItemVersion | None = None
    reported_version: int = 0  # By the parent's status, which outlives a deleted Secret.
    may_be_deleted: bool = False
    list_versions: Mapping[ItemPath, ListVersion] = field(default_factory=dict)  # By IDs.
    refreshed: float = -math.inf  # On the cache's clock. No reply from before then may be used.
    item_refreshed: float = -math.inf  # The same for the item alone, and not its lists.
    taken_by: datetime | None = None  # The Secret found its items no later than this.

    def ahead_of(self, found: ItemVersion) -> frozenset[ItemVersion]:
        """Return the newer versions of the same item that the cluster knows."""
        known = [*self.held.values(), self.nudge, replace(found, version=self.reported_version)]
        return frozenset(ref for ref in known if ref and ref.is_ahead_of(found))

    def was_nudged_elsewhere(self, found: ItemVersion) -> bool:
        return self.nudge is not None and self.nudge.path != found.path

    def points_elsewhere(self, path: ItemPath, found: ItemVersion) -> bool:
        """Whether the Secret or its nudge has another item for this path."""
        holds_another = path in self.held and self.held[path].path != found.path
        return holds_another or self.was_nudged_elsewhere(found)

    def contradict(self, path: ItemPath, found: ItemVersion) -> bool:
        """Whether anything suggests that `found` is no longer the item at this path."""
        return self.points_elsewhere(path, found) or bool(self.ahead_of(found))


@dataclass(frozen=True)
class Refresh:
    """A parent's request to read the items of one Secret past the cache."""

    subject: str
    value: str
    age: float  # The annotation has had this value for at least so many seconds.


@dataclass(frozen=True)
class Found:
    """The item at a path, and the lists that led to it."""

    item: Item
    vaults: Sequence[Vault]
    vault: Vault
    listing: Listing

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

    def is_behind(self, path: ItemPath, hints: FreshnessHints) -> bool:
        """Whether the path leads to another item only because the lists are too old."""
        ref, held = self.item.ref, hints.held.get(path)
        if self._was_saved_after(hints.taken_by):
            return False
        if held is None:
            # The path is new to the Secret, and may be another spelling of one that it has.
            return ref.path not in hints.list_versions and any(
                one.vault == ref.vault_id and self.list_version().is_before(version)
                for one, version in hints.list_versions.items()
            )
        if held.path == ref.path:
            return False
        taken = hints.list_versions.get(held.path)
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
        return next((one for one in self.vaults if one.id == held.vault_id), None)


def earlier_item(path: ItemPath) -> Problem:
    return Problem(
        Reason.SOURCE_BEHIND,
        f"1Password leads {quoted(str(path))} to another item, in a list that is no newer than the "
        "Secret. Wait for Connect to catch up. If the title has moved, save that item once more.",
    )


class Refetches:
    """Each method returns the time after which a list must have been requested."""

    def __init__(self, clock: Callable[[], float], refill_seconds: float) -> None:
        self._clock = clock
        self._refill_seconds = refill_seconds
        self._lock = threading.Lock()
        self._first_seen: LRUCache[Hashable, float] = LRUCache(_MAX_CAUSES)
        self._spent_until = ANY_TIME

    def demand(self, cause: Hashable) -> float:
        with self._lock:
            return self._first_seen.setdefault(cause, self._clock())

    def ration(self, cause: Hashable) -> float:
        """Like `demand`, but grant only a few in a row, so that typos cannot use up a quota."""
        with self._lock:
            if cause not in self._first_seen:
                now = self._clock()
                spent_until = max(now, self._spent_until) + self._refill_seconds
                granted = spent_until <= now + (BURST + 0.5) * self._refill_seconds
                self._first_seen[cause] = now if granted else ANY_TIME
                if granted:
                    self._spent_until = spent_until
            return self._first_seen[cause]

    def settle(self, cause: Hashable) -> None:
        with self._lock:
            self._first_seen.pop(cause, None)


class Refreshes:
    """A few are granted in a row, and then one for each `seconds_per_item` that earlier ones cost.

    One that is not granted is not forgotten, so it is made when its parent is synced again.
    """

    def __init__(self, clock: Callable[[], float], seconds_per_item: float) -> None:
        self._clock = clock
        self._seconds_per_item = seconds_per_item
        self._started = clock()
        self._lock = threading.Lock()
        self._granted: LRUCache[Hashable, tuple[int, float]] = LRUCache(_MAX_SECRETS)
        self._spent_until = ANY_TIME

    def begin(self, refresh: Refresh, items: int) -> tuple[float, float]:
        """Return the time after which replies count, and how long to wait if none is granted."""
        with self._lock:
            value, since = self._granted.get(refresh.subject, (None, ANY_TIME))
            now = self._clock()
            if value == hash(refresh.value):
                return since, 0
            if now - refresh.age < self._started:
                return ANY_TIME, 0  # All that this replica has cached is newer.
            wait = self._spent_until - (BURST - 0.5) * self._seconds_per_item - now
            if wait > 0:
                return ANY_TIME, wait
            self._spent_until = max(now, self._spent_until) + items * self._seconds_per_item
            self._granted[refresh.subject] = hash(refresh.value), now
            return now, 0

    def finish(self, refresh: Refresh) -> None:
        with self._lock:
            self._granted[refresh.subject] = hash(refresh.value), ANY_TIME
