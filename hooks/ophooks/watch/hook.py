"""One call of the watch: list the vaults, list the items where a vault changed, and sweep.

What it remembers only saves work. A replica that remembers nothing sweeps every Secret, so a change
is not lost with a replica that saw it and was killed.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from cachetools import TTLCache

from ophooks import metrics
from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem
from ophooks.onepassword import fetcher, policy
from ophooks.onepassword.connect import health
from ophooks.onepassword.fetcher import Fetched
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lists import TICK_SECONDS, VaultItems
from ophooks.onepassword.lookup import Listing
from ophooks.onepassword.watched import Watched
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest
from ophooks.watch import sweeps
from ophooks.watch.staleness import CONFIRM_SECONDS, REFUSALS, StalenessCheck

log = logging.getLogger(__name__)

# A call ends before the next is due, however much is left to do.
BUDGET_SECONDS = 0.8 * TICK_SECONDS
DISCOVER_SECONDS = 30
START_OVER_SECONDS = 1800
# An outage that lasts this long is written to every Secret, 50 a second. With the wait for
# Connect's health, that is within two minutes.
OUTAGE_SECONDS = 100
HEALTH_SECONDS = 13
# A vault's items are listed every 30 s, so their first failure can show that much later.
_ITEMS_OUTAGE_SECONDS = 88

_POLL_SECONDS = 0.01
_WARN_AGAIN_SECONDS = 3600
_MIN_LISTS_PER_CALL = 16
_MAX_DELAY_SECONDS = 14
_DROPPED = Listing(())
_VAULTS, _HEALTH = ("vaults",), ("health",)  # Unlike any vault's ID.


def sync(context: Context, body: Any) -> Json:
    """Run the watch once. The parent is one object of the install, and stays as it is."""
    DecoratorRequest.parse(body)
    context.singleton(Watcher, context).tick()
    return {}


class Watcher:
    """The state of the watch in one replica."""

    def __init__(self, context: Context) -> None:
        catalog = context.connections.get(policy.OWN_TOKEN).catalog
        self._watched, self._clock = catalog.watched, context.clock
        self._policy, self._rules = context.policy, context.policy.current()
        self._needs_rules = context.settings.source is not None
        self._log_missing_rules()
        self._staleness = StalenessCheck(context)
        self._sweeps = sweeps.Sweeps(context, self._staleness)
        self._sweeps.schedule(sweeps.GENERATED)
        self._item_lists = ItemListTracker(self._watched, self._clock)
        # Another replica may still write a Secret from its older cache, so a change is swept again:
        # once that replica must have listed the vaults, and once it must have listed the items.
        lag = 1.5 * catalog.ttls.interval
        self._repeats = (0, lag, 30 + lag)
        self._outages = Outages(self._clock)
        self._lock = threading.Lock()
        self._vaults: dict[str, Vault] = {}
        self._started_over = self._discovered = self._checked_doubted = self._last_good = -math.inf
        self._last_call = -math.inf
        self._has_failed = False  # Whether this call failed to list a vault in use.

    def age(self) -> float:
        """Return the seconds since the last call that saw every vault in use."""
        return self._clock() - self._last_good

    def tick(self) -> None:
        """Run the watch once, unless another call is doing that."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            until = self._clock() + BUDGET_SECONDS
            self._has_failed = False
            self._sweeps.begin_call()
            last_call, self._last_call = self._last_call, self._clock()
            if self._watched.ttl.confirms and self._last_call - last_call > CONFIRM_SECONDS:
                # Another replica had the calls, and may have left the nudges of a past failure.
                self._sweeps.schedule(sweeps.EVERYTHING)
            # A short outage shows in the watch's age, and in the status of whatever is synced.
            with contextlib.suppress(Problem, AskAgain):
                if not self._needs_rules:
                    self._sweeps.run(until, narrow_only=False)
                    self._last_good = self._clock()
                    return
                if (listed := self._list_vaults()) is None:
                    self._sweeps.run(until, narrow_only=False)
                    return
                self._follow_health()
                self._follow_vaults(listed)
                self._follow_items(until)
                if not (self._has_failed or self._sweeps.is_failing):
                    self._last_good = self._clock()
        finally:
            self._lock.release()

    def _list_vaults(self) -> list[Vault] | None:
        """Return the vaults, or None if Connect refuses the token or has been down for long."""
        try:
            listed = self._watched.vaults()
            self._outages.end(_VAULTS)
        except Problem as problem:
            if not self._is_lasting(_VAULTS, problem):
                raise
            listed = None
        if self._staleness.has_no_vault_list != (listed is None):
            self._staleness.has_no_vault_list = listed is None
            self._sweeps.schedule(sweeps.EVERYTHING)
        return listed

    def _is_lasting(self, subject: Hashable, problem: Problem) -> bool:
        """Whether to report a failed list. With a service account, the resync does that as soon."""
        limit = OUTAGE_SECONDS if subject == _VAULTS else _ITEMS_OUTAGE_SECONDS
        is_long = self._outages.note(subject) >= limit - CONFIRM_SECONDS
        return self._watched.ttl.confirms and (is_long or problem.reason in REFUSALS)

    def _follow_health(self) -> None:
        """Sweep when Connect has been cut off from 1Password.com for long, and when that ends."""
        was_cut_off = self._staleness.is_cut_off
        max_age = HEALTH_SECONDS if was_cut_off is False else 1.5 * TICK_SECONDS
        try:
            parts = self._watched.health(max(max_age, self._watched.ttl.vaults))
        except (Problem, AskAgain):
            return  # The answer is on its way.
        if (is_cut_off := health.is_cut_off(parts)) is None:
            is_cut_off = was_cut_off is True  # No answer is no news.
        elif not is_cut_off:
            self._outages.end(_HEALTH)
        elif self._outages.note(_HEALTH) < OUTAGE_SECONDS and not was_cut_off:
            is_cut_off = None  # Another replica may have known of it for longer.
        if is_cut_off != was_cut_off:
            self._staleness.set_cut_off(is_cut_off)
            if is_cut_off is not None:
                self._sweeps.schedule(sweeps.EVERYTHING)

    def _lacks_rules(self) -> bool:
        return self._needs_rules and self._policy.has_no_rules

    def _log_missing_rules(self) -> None:
        if self._lacks_rules():
            log.error("%s", policy.no_rules().message)

    def _follow_vaults(self, listed: list[Vault]) -> None:
        """Schedule the sweeps that a new list of vaults, a new policy or the time calls for."""
        before, self._vaults = self._vaults, {vault.id: vault for vault in listed}
        rules, self._rules = self._rules, self._policy.current()
        self._has_failed |= self._rules is None or self._lacks_rules()
        if rules != self._rules:
            self._log_missing_rules()
        now, in_use = self._clock(), self._staleness.vaults_in_use
        self._staleness.recent_vaults.add(self._vaults, now)
        if now - self._checked_doubted >= DISCOVER_SECONDS and (
            items := self._watched.take_doubted()
        ):
            self._checked_doubted = now
            self._sweeps.schedule(sweeps.items_scope(items))
        if now - self._started_over >= START_OVER_SECONDS:
            self._started_over = self._discovered = now
            self._sweeps.schedule(sweeps.EVERYTHING)
        elif _titles(before) != _titles(self._vaults) or rules != self._rules:
            self._sweep_repeatedly(sweeps.EVERYTHING)
        elif self._staleness.is_cut_off and now - self._discovered >= DISCOVER_SECONDS:
            self._discovered = now
            self._sweeps.schedule(sweeps.EVERYTHING)  # For the Secrets that are new since.
        elif now - self._discovered >= DISCOVER_SECONDS or any(
            vault != before[vault.id] for vault in listed if vault.id not in in_use
        ):
            # Another replica may have made the first Secret from a vault.
            self._discovered = now
            self._sweeps.schedule(sweeps.other_vaults_scope(in_use))

    def _follow_items(self, until: float) -> None:
        """Take each vault's list as it arrives, so that a slow one holds up no other."""
        staleness, done = self._staleness, set[str]()
        self._item_lists.begin_call(staleness.recent_vaults.by_id, staleness.vaults_in_use)
        staleness.unreadable_vaults &= staleness.vaults_in_use
        # Give the lists a head start, since a long sweep would use up the whole call.
        sweep_from = self._clock() + BUDGET_SECONDS / 2
        while True:
            wanted = staleness.vaults_in_use & self._vaults.keys()
            vaults = [self._vaults[vault_id] for vault_id in wanted - done]
            vaults.sort(key=self._item_lists.has_same_version)
            done |= {vault.id for vault in vaults if self._compare(vault)}
            is_waiting = not wanted <= done
            self._sweeps.run(until, narrow_only=is_waiting and self._clock() < sweep_from)
            if staleness.vaults_in_use & self._vaults.keys() <= done or self._clock() >= until:
                break
            time.sleep(_POLL_SECONDS)

    def _compare(self, vault: Vault) -> bool:
        """Schedule sweeps for what changed in a vault. False means its list is on its way."""
        try:
            changed, is_pending = self._item_lists.changed_items(vault)
        except Problem as problem:
            self._has_failed = True
            if (
                self._is_lasting(vault.id, problem)
                and vault.id not in self._staleness.unreadable_vaults
            ):
                self._staleness.unreadable_vaults.add(vault.id)
                self._sweeps.schedule(sweeps.vault_scope(vault.id))
            return True
        if not is_pending:
            self._outages.end(vault.id)
        if vault.id in self._staleness.unreadable_vaults and not is_pending:
            self._staleness.unreadable_vaults.remove(vault.id)
            changed = None
        if changed is None or changed:
            self._sweep_changes(vault, changed)
        return not is_pending

    def _sweep_changes(self, vault: Vault, changed: set[str] | None) -> None:
        """Sweep the Secrets of these items or of the whole vault, and the unresolved ones."""
        item_ids = self._staleness.unresolved_items()
        if changed is None or len(changed) > sweeps.MAX_SELECTED_ITEMS:
            self._sweep_repeatedly(sweeps.vault_scope(vault.id))
        elif len(changed | item_ids) > sweeps.MAX_SELECTED_ITEMS:
            self._sweep_repeatedly(sweeps.items_scope(changed))
        else:
            item_ids |= changed
        if item_ids:
            self._sweep_repeatedly(sweeps.items_scope(item_ids))

    def _sweep_repeatedly(self, scope: sweeps.SweepScope) -> None:
        for delay in self._repeats:
            self._sweeps.schedule(scope, delay)


class Outages:
    """For how long this replica has seen each list, or Connect's health, fail without a break."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        # One that is not seen again may have ended while another replica had the calls.
        self._since: TTLCache[Hashable, float] = TTLCache(math.inf, OUTAGE_SECONDS / 2, clock)

    def note(self, subject: Hashable) -> float:
        """Note a failure, and return the seconds since the first of its row."""
        since = self._since[subject] = self._since.get(subject, self._clock())
        return self._clock() - since

    def end(self, subject: Hashable) -> None:
        self._since.pop(subject, None)


def _titles(vaults: dict[str, Vault]) -> dict[str, str]:
    return {vault.id: vault.title for vault in vaults.values()}


@dataclass(frozen=True)
class _LastList:
    """A vault's last list. Once the cache has dropped that, a hash stands for its items."""

    items: Fetched[VaultItems]
    digest: int | None = None


class ItemListTracker:
    """Compares each vault's list of items with the one that the watch saw before."""

    def __init__(self, watched: Watched, clock: Callable[[], float]) -> None:
        self._watched = watched
        self._clock = clock
        self._lists: dict[str, _LastList] = {}
        self._delayed: set[str] = set()
        self._warned = -math.inf

    def begin_call(self, vaults: Mapping[str, Vault], in_use: Collection[str]) -> None:
        """Let go of the lists that the cache has dropped, and choose those that can wait."""
        self._lists = {
            key: last if self._watched.cached_items(vaults[key]) else _without_items(last)
            for key, last in self._lists.items()
            if key in vaults and key in in_use
        }
        # Many routine lists at once would hold up a rotation. Those that wait stay spread out.
        share = max(_MIN_LISTS_PER_CALL, int(len(self._lists) * TICK_SECONDS / _MAX_DELAY_SECONDS))
        due_at = self._clock() - self._watched.ttl.items
        due = sorted(
            (last.items.finished, key)
            for key, last in self._lists.items()
            if due_at - _MAX_DELAY_SECONDS < last.items.finished <= due_at
        )
        self._delayed = {key for _, key in due[share:] if self.has_same_version(vaults[key])}
        self._report_usage()

    def has_same_version(self, vault: Vault) -> bool:
        """Whether its contentVersion has not moved, so that its list is less urgent."""
        last = self._lists.get(vault.id)
        return last is None or last.items.value.content_version == vault.content_version

    def changed_items(self, vault: Vault) -> tuple[set[str] | None, bool]:
        """Return the changed items' IDs, or None if any may have, and whether a list is pending."""
        if vault.id in self._delayed:
            return set(), False
        before = self._lists.get(vault.id)
        is_dropped = before and not self._watched.cached_items(vault)
        if before and is_dropped and self._watched.is_current(before.items, vault):
            return set(), False
        items, is_pending = self._watched.items(vault)
        if items is None or (before and items is before.items):
            return set(), is_pending
        self._lists[vault.id] = _LastList(items)
        listing = items.value.listing
        if before is None:
            return None, is_pending
        if before.items.value.listing is not _DROPPED:
            return listing.changed_since(before.items.value.listing), is_pending
        is_same = before.digest is not None and before.digest == _digest(listing)
        return (set() if is_same else None), is_pending

    def _report_usage(self) -> None:
        usage = sum(last.items.size for last in self._lists.values()) / fetcher.MAX_LISTS_BYTES
        metrics.LIST_CACHE_USAGE.set(usage)
        if usage > 1 and self._clock() - self._warned >= _WARN_AGAIN_SECONDS:
            self._warned = self._clock()
            log.warning(
                "The vaults in use need %.0f %% of the cache of lists, which holds about 100,000 "
                "items. Changes are still noticed, but a sync lists its vault again if that is not "
                "cached. Move the items that no Secret reads to other vaults.",
                100 * usage,
            )


def _without_items(last: _LastList) -> _LastList:
    value = last.items.value
    if value.listing is _DROPPED:
        return last
    emptied = replace(last.items, value=replace(value, listing=_DROPPED))
    return _LastList(emptied, _digest(value.listing))


def _digest(listing: Listing) -> int | None:
    """Return a hash of a list, or None if it has items whose changes it would not show."""
    summaries = frozenset(listing.by_id.values())
    hides_changes = any(summary.version is None and not summary.updated for summary in summaries)
    return None if hides_changes else hash(summaries)
