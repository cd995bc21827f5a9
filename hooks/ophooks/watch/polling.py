"""Poll one token and schedule sweeps. Nothing here waits, so a hang delays no other list."""

import math
import time
from collections.abc import Callable, Generator, Hashable, Iterator
from dataclasses import replace
from typing import TypeVar

from cachetools import TTLCache

from ophooks.base.problems import NO_SUCH_ITEM, AskAgain, Problem, Reason
from ophooks.onepassword.connections import Connection
from ophooks.onepassword.fetcher import Fetched, Pending
from ophooks.onepassword.freshness import TICK_SECONDS
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lookup import Listing
from ophooks.watch import sweeps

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
_VAULTS, _HEALTH = ("vaults",), ("health",)  # Unlike any vault's ID.


class TokenWatch:
    def __init__(self, connection: Connection, schedule: sweeps.Schedule) -> None:
        self.connection, self.catalog, self._schedule = connection, connection.catalog, schedule
        self._ttl, self._clock = self.catalog.ttls.watch, self.catalog.clock
        self.vaults: dict[str, Vault] = {}
        self._has_listed = False
        self.has_vaults = False  # Whether the last request for them succeeded.
        self.is_down = False  # Connect refuses the token, or has been down for long.
        self.was_skipped = True  # Whether a sweep has met a Secret that it could not check.
        self.has_failed = False  # Whether this call failed to list the vaults, or one in use.
        self.has_unused_change = False  # Another replica may have made a vault's first Secret.
        self.last_good = self._checked_doubted = -math.inf
        self.is_cut_off: bool | None = None  # From 1Password.com. None while that is uncertain.
        self.told_cut_off: set[str] = set()  # Record IDs. Each is told once, as with a failure.
        self.vaults_in_use: set[str] = set()
        self.unreadable_vaults: set[str] = set()
        # By record ID, the items whose path leads elsewhere or nowhere. Any change may fix that.
        self.unresolved: dict[str, set[str]] = {}
        self.last_lists: dict[str, Fetched[Listing]] = {}  # Of the vaults in use.
        self._digests: dict[str, int | None] = {}  # Of those that the cache has dropped.
        # One that is not seen again may have ended while another replica had the calls.
        self._outages = TTLCache[Hashable, float](math.inf, OUTAGE_SECONDS / 2, self._clock)

    def poll(self, timeout: float) -> Iterator[bool]:
        """Make the requests of one call, and yield True for as long as a reply is awaited."""
        ends, self.has_failed = time.monotonic() + timeout, True
        listed: Fetched[list[Vault]] | None
        try:
            listed = yield from _awaited(self.catalog.list_vaults, self._ttl, ends)
        except AskAgain:
            listed = self.catalog.cached_vaults()
        except Problem as problem:
            # A short outage shows in the watch's age, and in the status of whatever is synced.
            listed, self.has_vaults = None, False
            if self._is_lasting(_VAULTS, problem, OUTAGE_SECONDS) and not self.is_down:
                self.is_down = True
                self._schedule.add(sweeps.EVERYTHING)
        if listed:
            self.has_failed = False
            self._follow_vaults({vault.id: vault for vault in listed.value})
            yield from self._follow_items()
            yield from self._follow_health(ends)

    def sweep_repeatedly(self, scope: sweeps.SweepScope) -> None:
        """Sweep now and twice more, since another replica may write a Secret from older lists."""
        lag = 1.5 * self.catalog.ttls.interval
        for delay in (0, lag, 30 + lag):  # When it must have listed the vaults, and the items.
            self._schedule.add(scope, delay)

    def _outage_seconds(self, subject: Hashable) -> float:
        """Note a failure, and return the seconds since the first of its row."""
        since = self._outages[subject] = self._outages.get(subject, self._clock())
        return self._clock() - since

    def _is_lasting(self, subject: Hashable, problem: Problem, limit: float) -> bool:
        """Whether to report a failed list. With a service account, the resync does that as soon."""
        is_long = self._outage_seconds(subject) >= limit - CONFIRM_SECONDS
        return self.connection.is_connect and (is_long or problem.reason in REFUSALS)

    def _follow_vaults(self, listed: dict[str, Vault]) -> None:
        before, self.vaults, now = self.vaults, listed, self._clock()
        old_titles, titles = ({v.id: v.title for v in each.values()} for each in (before, listed))
        if self._has_listed and old_titles != titles:
            self.sweep_repeatedly(sweeps.EVERYTHING)
        elif self.is_down or self.was_skipped:
            self._schedule.add(sweeps.EVERYTHING)
        else:
            unused = listed.keys() - self.vaults_in_use
            self.has_unused_change = any(listed[key] != before[key] for key in unused)
        self.has_vaults = self._has_listed = True
        self.is_down = self.was_skipped = False
        self._outages.pop(_VAULTS, None)
        if now - self._checked_doubted >= DISCOVER_SECONDS and (doubted := self.catalog.doubted):
            self._checked_doubted, self.catalog.doubted = now, set()
            self._schedule.add(sweeps.items_scope(doubted.copy()))

    def _follow_items(self) -> Iterator[bool]:
        """Take each vault's list as it arrives, so that a slow one holds up no other."""
        in_use, lists = self.vaults_in_use & self.vaults.keys(), self.last_lists
        self.unreadable_vaults &= self.vaults_in_use
        for key, last in list(lists.items()):
            if key not in in_use:
                del lists[key]
                self._digests.pop(key, None)
            elif key not in self._digests and not self.catalog.cached_items(self.vaults[key]):
                self._digests[key] = last.value.digest()
                emptied = Listing((), last.value.content_version, last.value.follows_change)
                lists[key] = replace(last, value=emptied)
        # Many routine lists at once would hold up a rotation. Those that wait stay spread out.
        share = max(_MIN_LISTS_PER_CALL, int(len(lists) * TICK_SECONDS / _MAX_DELAY_SECONDS))
        due_at = self._clock() - self._ttl.items
        oldest_first = sorted((last.finished, key) for key, last in lists.items())
        due = [key for at, key in oldest_first if due_at - _MAX_DELAY_SECONDS < at <= due_at]
        listed_at = {key: last.value.content_version for key, last in lists.items()}
        moved = {key for key in lists if listed_at[key] != self.vaults[key].content_version}
        waiting, delayed = [*moved, *(in_use - moved)], set(due[share:]) - moved
        while waiting := [key for key in waiting if self._is_awaited(key, key in delayed)]:
            yield True

    def _is_awaited(self, key: str, is_delayed: bool) -> bool:
        """Schedule sweeps for what changed in a vault. Return whether its list is on its way."""
        try:
            changed, is_pending = (set(), False) if is_delayed else self._changes(self.vaults[key])
        except Problem as problem:
            self.has_failed = True
            is_lasting = self._is_lasting(key, problem, _ITEMS_OUTAGE_SECONDS)
            if is_lasting and key not in self.unreadable_vaults:
                self.unreadable_vaults.add(key)
                self._schedule.add(sweeps.vault_scope(key))
            return False
        if not is_pending:
            self._outages.pop(key, None)
            if key in self.unreadable_vaults:
                self.unreadable_vaults.remove(key)
                changed = None
        if changed == set():
            return is_pending
        item_ids = set[str]().union(*self.unresolved.values())
        if changed is None or len(changed) > sweeps.MAX_SELECTED_ITEMS:
            self.sweep_repeatedly(sweeps.vault_scope(key))
        elif len(changed | item_ids) > sweeps.MAX_SELECTED_ITEMS:
            self.sweep_repeatedly(sweeps.items_scope(changed))
        else:
            item_ids |= changed
        if item_ids:
            self.sweep_repeatedly(sweeps.items_scope(item_ids))
        return is_pending

    def _changes(self, vault: Vault) -> tuple[set[str] | None, bool]:
        """Return the changed items' IDs, or None if any may have, and whether a list is pending."""
        before, items = self.last_lists.get(vault.id), self.catalog.cached_items(vault)
        if before and not items and self._ttl.accepts(before, self._clock(), vault):
            return set(), False
        try:
            items, is_pending = self.catalog.list_items(vault, self._ttl, waits=False), False
        except Pending as pending:
            if pending.is_slow and pending.last_failure:
                raise pending.last_failure from None
            is_pending = True
        if items is None or items is before:
            return set(), is_pending
        self.last_lists[vault.id] = items
        if before and vault.id not in self._digests:
            return items.value.changed_since(before.value), is_pending
        digest = self._digests.pop(vault.id, None)
        return (set() if digest and digest == items.value.digest() else None), is_pending

    def _follow_health(self, ends: float) -> Iterator[bool]:
        """Sweep when Connect's long loss of 1Password.com starts or ends. Only /health shows it."""
        was_cut_off = self.is_cut_off
        max_age = HEALTH_SECONDS if was_cut_off is False else 1.5 * TICK_SECONDS
        try:
            parts = yield from _awaited(self.catalog.health, max(max_age, self._ttl.vaults), ends)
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


def _awaited(ask: Callable[..., T], max_age: object, ends: float) -> Generator[bool, None, T]:
    """Ask again after each yield, while a recent request is under way and there is time."""
    while True:
        try:
            return ask(max_age, waits=False)
        except Pending as pending:
            if pending.is_slow or time.monotonic() > ends:
                raise pending.last_failure or AskAgain("1Password has yet to answer") from None
        yield True
