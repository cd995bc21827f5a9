"""Poll 1Password with one token, and schedule a sweep for whatever has changed.

Nothing here waits for a reply, so a server that hangs holds up no other token or vault.
"""

import math
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import replace
from typing import TypeVar

from cachetools import TTLCache

from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Problem, Reason
from ophooks.onepassword.connections import Connection
from ophooks.onepassword.fetcher import Fetched, Pending
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lists import ANY_TIME, TICK_SECONDS, VaultItems
from ophooks.onepassword.lookup import Listing
from ophooks.watch import sweeps
from ophooks.watch.sweeps import Schedule, SweepScope

T = TypeVar("T")

# By then the other replicas have listed the vaults again too, so any of them can answer the nudge.
CONFIRM_SECONDS = 10.0
DISCOVER_SECONDS = 30
# An outage that lasts this long is written to every Secret, 50 a second. With the wait for
# Connect's health, that is within two minutes.
OUTAGE_SECONDS = 100
HEALTH_SECONDS = 13
# Unlike an outage, these answers say that the Secret cannot be kept up to date as things are.
REFUSALS = (Reason.UNAUTHORIZED, Reason.FORBIDDEN, Reason.NOT_CONFIGURED, *NO_SUCH_ITEM)

# A vault's items are listed every 30 s, so their first failure can show that much later.
_ITEMS_OUTAGE_SECONDS = 88
_MIN_LISTS_PER_CALL = 16
_MAX_DELAY_SECONDS = 14
_DROPPED = Listing(())
_VAULTS, _HEALTH = ("vaults",), ("health",)  # Unlike any vault's ID.


class TokenWatch:
    """What the watch knows of one token's vaults, and of its server."""

    def __init__(self, connection: Connection, schedule: Schedule) -> None:
        self.connection, self.catalog, self._schedule = connection, connection.catalog, schedule
        self._lists, self._ttl = self.catalog.lists, self.catalog.ttls.watch
        self._clock = self._lists.clock
        self.vaults: dict[str, Vault] = {}
        self.has_vaults = False  # Whether the last request for them succeeded.
        self.is_down = False  # Connect refuses the token, or has been down for long.
        self.was_skipped = True  # Whether a sweep has met a Secret that it could not check.
        self.has_failed = False  # Whether this call failed to list the vaults, or one in use.
        self.has_unused_change = False  # Another replica may have made a vault's first Secret.
        self.last_good = -math.inf
        self.is_cut_off: bool | None = None  # From 1Password.com. None while that is uncertain.
        self.told_cut_off: set[str] = set()  # Record IDs. Each is told once, as with a failure.
        self.vaults_in_use: set[str] = set()
        self.unreadable_vaults: set[str] = set()
        # By record ID, the items whose path leads elsewhere or nowhere. Any change may fix that.
        self.unresolved: dict[str, set[str]] = {}
        self.item_lists = ItemListTracker(connection)
        # One that is not seen again may have ended while another replica had the calls.
        self._outages: TTLCache[Hashable, float] = TTLCache(
            math.inf, OUTAGE_SECONDS / 2, self._clock
        )
        self._has_listed, self._checked_doubted = False, -math.inf

    def poll(self, timeout: float) -> Iterator[bool]:
        """Make the requests of one call, and yield True for as long as a reply is awaited."""
        ends, self.has_failed = time.monotonic() + timeout, True
        listed: Fetched[list[Vault]] | None
        try:
            listed = yield from _awaited(lambda: self._lists.vaults(self._ttl, waits=False), ends)
        except AskAgain:
            listed = self._lists.cached_vaults()
        except Problem as problem:
            # A short outage shows in the watch's age, and in the status of whatever is synced.
            self.has_vaults = False
            if self._is_lasting(_VAULTS, problem) and not self.is_down:
                self.is_down = True
                self._schedule.add(sweeps.EVERYTHING)
            return
        if listed is None:
            return
        self.has_failed = False
        self._follow_vaults({vault.id: vault for vault in listed.value})
        yield from self._follow_items()
        yield from self._follow_health(ends)

    def sweep_repeatedly(self, scope: SweepScope) -> None:
        """Sweep now and twice more, since another replica may write a Secret from older lists.

        The repeats come once it must have listed the vaults, and then the items.
        """
        lag = 1.5 * self.catalog.ttls.interval
        for delay in (0, lag, 30 + lag):
            self._schedule.add(scope, delay)

    def _outage_seconds(self, subject: Hashable) -> float:
        """Note a failure, and return the seconds since the first of its row."""
        since = self._outages[subject] = self._outages.get(subject, self._clock())
        return self._clock() - since

    def _is_lasting(self, subject: Hashable, problem: Problem) -> bool:
        """Whether to report a failed list. With a service account, the resync does that as soon."""
        limit = OUTAGE_SECONDS if subject == _VAULTS else _ITEMS_OUTAGE_SECONDS
        is_long = self._outage_seconds(subject) >= limit - CONFIRM_SECONDS
        return self.connection.is_connect and (is_long or problem.reason in REFUSALS)

    def _follow_vaults(self, listed: dict[str, Vault]) -> None:
        """Schedule the sweeps that a new list of vaults calls for."""
        before, self.vaults, now = self.vaults, listed, self._clock()
        if self._has_listed and _titles(before) != _titles(listed):
            self.sweep_repeatedly(sweeps.EVERYTHING)
        elif self.is_down or self.was_skipped:
            self._schedule.add(sweeps.EVERYTHING)
        else:
            unused = listed.keys() - self.vaults_in_use
            self.has_unused_change = any(listed[key] != before[key] for key in unused)
        self.has_vaults = self._has_listed = True
        self.is_down = self.was_skipped = False
        self._outages.pop(_VAULTS, None)
        if now - self._checked_doubted >= DISCOVER_SECONDS and self.catalog.doubted:
            self._checked_doubted = now
            self._schedule.add(sweeps.items_scope(self.catalog.take_doubted()))

    def _follow_items(self) -> Iterator[bool]:
        """Take each vault's list as it arrives, so that a slow one holds up no other."""
        self.item_lists.begin_call(self.vaults, self.vaults_in_use)
        self.unreadable_vaults &= self.vaults_in_use
        vaults = [self.vaults[key] for key in self.vaults_in_use & self.vaults.keys()]
        vaults.sort(key=self.item_lists.has_same_version)
        while vaults := [vault for vault in vaults if not self._compare(vault)]:
            yield True

    def _compare(self, vault: Vault) -> bool:
        """Schedule sweeps for what changed in a vault. False means its list is on its way."""
        try:
            changed, is_pending = self.item_lists.changed_items(vault)
        except Problem as problem:
            self.has_failed = True
            if self._is_lasting(vault.id, problem) and vault.id not in self.unreadable_vaults:
                self.unreadable_vaults.add(vault.id)
                self._schedule.add(sweeps.vault_scope(vault.id))
            return True
        if not is_pending:
            self._outages.pop(vault.id, None)
            if vault.id in self.unreadable_vaults:
                self.unreadable_vaults.remove(vault.id)
                changed = None
        if changed is None or changed:
            self._sweep_changes(vault, changed)
        return not is_pending

    def _sweep_changes(self, vault: Vault, changed: set[str] | None) -> None:
        """Sweep the Secrets of these items or of the whole vault, and the unresolved ones."""
        item_ids = set[str]().union(*self.unresolved.values())
        if changed is None or len(changed) > sweeps.MAX_SELECTED_ITEMS:
            self.sweep_repeatedly(sweeps.vault_scope(vault.id))
        elif len(changed | item_ids) > sweeps.MAX_SELECTED_ITEMS:
            self.sweep_repeatedly(sweeps.items_scope(changed))
        else:
            item_ids |= changed
        if item_ids:
            self.sweep_repeatedly(sweeps.items_scope(item_ids))

    def _follow_health(self, ends: float) -> Iterator[bool]:
        """Sweep when Connect has been cut off from 1Password.com for long, and when that ends.

        Connect goes on serving its copy then, so no other reply shows it.
        """
        was_cut_off = self.is_cut_off
        max_age = max(
            HEALTH_SECONDS if was_cut_off is False else 1.5 * TICK_SECONDS, self._ttl.vaults
        )
        try:
            parts = yield from _awaited(lambda: self._lists.health(max_age, waits=False), ends)
        except (Problem, AskAgain):
            return  # The answer is on its way.
        is_cut_off: bool | None = not (parts.get("1Password", True) and parts.get("sync", True))
        if not parts.get("api"):
            is_cut_off = was_cut_off is True  # No answer is no news.
        elif not is_cut_off:
            self._outages.pop(_HEALTH, None)
        elif self._outage_seconds(_HEALTH) < OUTAGE_SECONDS and not was_cut_off:
            is_cut_off = None  # Another replica may have known of it for longer.
        if is_cut_off != was_cut_off:
            self.is_cut_off, self.told_cut_off = is_cut_off, set()
            if is_cut_off is not None:
                self._schedule.add(sweeps.EVERYTHING)


def _awaited(ask: Callable[[], T], ends: float) -> Generator[bool, None, T]:
    """Ask again after each yield, while a recent request is under way and there is time."""
    while True:
        try:
            return ask()
        except Pending as pending:
            if pending.is_slow or time.monotonic() > ends:
                raise pending.last_failure or pending from None
        yield True


def _titles(vaults: dict[str, Vault]) -> dict[str, str]:
    return {vault.id: vault.title for vault in vaults.values()}


class ItemListTracker:
    """Compares each vault's list of items with the one that the watch saw before."""

    def __init__(self, connection: Connection) -> None:
        self._lists, self._ttl = connection.catalog.lists, connection.catalog.ttls.watch
        self._last: dict[str, Fetched[VaultItems]] = {}
        self._digests: dict[str, int | None] = {}  # Of the lists that the cache has dropped.
        self._delayed: set[str] = set()

    @property
    def size(self) -> int:
        """The bytes that the cache needs for the lists in use."""
        return sum(last.size for last in self._last.values())

    def begin_call(self, vaults: dict[str, Vault], in_use: set[str]) -> None:
        """Let go of the lists that the cache has dropped, and choose those that can wait."""
        for key, last in list(self._last.items()):
            if key not in vaults or key not in in_use:
                del self._last[key]
                self._digests.pop(key, None)
            elif key not in self._digests and not self._lists.cached_items(vaults[key]):
                self._digests[key] = _digest(last.value.listing)
                self._last[key] = replace(last, value=replace(last.value, listing=_DROPPED))
        # Many routine lists at once would hold up a rotation. Those that wait stay spread out.
        share = max(_MIN_LISTS_PER_CALL, int(len(self._last) * TICK_SECONDS / _MAX_DELAY_SECONDS))
        due_at = self._lists.clock() - self._ttl.items
        due = sorted(
            (last.finished, key)
            for key, last in self._last.items()
            if due_at - _MAX_DELAY_SECONDS < last.finished <= due_at
        )
        self._delayed = {key for _, key in due[share:] if self.has_same_version(vaults[key])}

    def has_same_version(self, vault: Vault) -> bool:
        """Whether its contentVersion has not moved, so that its list is less urgent."""
        last = self._last.get(vault.id)
        return last is None or last.value.content_version == vault.content_version

    def changed_items(self, vault: Vault) -> tuple[set[str] | None, bool]:
        """Return the changed items' IDs, or None if any may have, and whether a list is pending."""
        lists, before = self._lists, self._last.get(vault.id)
        items, is_pending = lists.cached_items(vault), False
        is_current = before and not items and lists.is_current(before, vault, self._ttl, ANY_TIME)
        if is_current or vault.id in self._delayed:
            return set(), False
        try:
            items = lists.items(vault, self._ttl, waits=False)
        except Pending as pending:
            if pending.is_slow and pending.last_failure:
                raise pending.last_failure from None
            is_pending = True
        if items is None or items is before:
            return set(), is_pending
        self._last[vault.id], listing = items, items.value.listing
        if before and vault.id not in self._digests:
            return listing.changed_since(before.value.listing), is_pending
        digest = self._digests.pop(vault.id, None)
        return (set() if digest is not None and digest == _digest(listing) else None), is_pending


def _digest(listing: Listing) -> int | None:
    """Return a hash of a list, or None if it has items whose changes it would not show."""
    summaries = frozenset(listing.by_id.values())
    return hash(summaries) if all(summary.shows_edits for summary in summaries) else None
