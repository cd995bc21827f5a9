"""One call of the watch: list the vaults, list the items where a vault moved, and sweep.

What it remembers only saves work. A replica that remembers nothing sweeps every Secret, so a change
is not lost with a replica that saw it and was killed.
"""

import contextlib
import math
import threading
import time
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.problems import AskAgain, Problem
from ophooks.onepassword.items import Vault
from ophooks.onepassword.lists import TICK_SECONDS
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest
from ophooks.watch import sweeps
from ophooks.watch.changes import Changes
from ophooks.watch.sweeps import Sweeps
from ophooks.watch.visits import CONFIRM_SECONDS, REFUSALS

# A call ends before the next is due, however much is left to do.
BUDGET_SECONDS = 0.8 * TICK_SECONDS
DISCOVER_SECONDS = 30
START_OVER_SECONDS = 1800

_POLL_SECONDS = 0.01


class Watcher:
    def __init__(self, context: Context) -> None:
        settings, catalog, clock = context.settings, context.catalog, context.clock
        self._policy = context.policy
        self._rules = self._policy.current()
        self._watched = catalog.watched
        self._clock = clock
        self._sweeps = Sweeps(context.cluster, catalog, settings.serves, clock, self._policy)
        self._visits = self._sweeps.visits
        self._changes = Changes(catalog.watched, clock)
        # Another replica may still write a Secret from its older cache, so news is swept again:
        # once that replica must have listed the vaults, and once it must have listed the items.
        self._repeats = (0, 1.5 * settings.watch_interval, 30 + 1.5 * settings.watch_interval)
        self._lock = threading.Lock()
        self._vaults: dict[str, Vault] = {}
        self._started_over = self._discovered = self._asked_behind = self._last_good = -math.inf
        self._last_call = -math.inf
        self._has_failed = False  # Whether this call failed to list a vault in use.

    def age(self) -> float:
        """Return the seconds since the last call that saw every vault in use."""
        return self._clock() - self._last_good

    def tick(self) -> None:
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
            # An outage shows in the watch's age, and in each parent's status at its resync.
            with contextlib.suppress(Problem, AskAgain):
                if (listed := self._list_vaults()) is None:
                    self._sweeps.run(until, narrow_only=False)
                    return
                self._note_vaults(listed)
                self._follow_items(until)
                if not (self._has_failed or self._sweeps.is_failing):
                    self._last_good = self._clock()
        finally:
            self._lock.release()

    def _list_vaults(self) -> list[Vault] | None:
        """Return the vaults, or None if Connect refuses the token."""
        try:
            listed = self._watched.vaults()
        except Problem as problem:
            if not self._is_refusal(problem):
                raise
            listed = None
        if self._visits.is_token_refused != (listed is None):
            self._visits.is_token_refused = listed is None
            self._sweeps.schedule(sweeps.EVERYTHING)
        return listed

    def _is_refusal(self, problem: Problem) -> bool:
        """A service account's refusals are left to the resync, which is as quick as its watch."""
        return self._watched.ttl.confirms and problem.reason in REFUSALS

    def _note_vaults(self, listed: list[Vault]) -> None:
        before, self._vaults = self._vaults, {vault.id: vault for vault in listed}
        rules, self._rules = self._rules, self._policy.current()
        self._has_failed |= self._policy.is_set and self._rules is None
        now, in_use = self._clock(), self._sweeps.vaults_in_use
        self._visits.recent.note(self._vaults, now)
        if now - self._asked_behind >= DISCOVER_SECONDS and (items := self._watched.take_behind()):
            self._asked_behind = now
            self._sweeps.schedule(sweeps.of_any_items(items))
        if now - self._started_over >= START_OVER_SECONDS:
            self._started_over = self._discovered = now
            self._sweeps.schedule(sweeps.EVERYTHING)
        elif _titles(before) != _titles(self._vaults) or rules != self._rules:
            self._sweep_repeatedly(sweeps.EVERYTHING)
        elif now - self._discovered >= DISCOVER_SECONDS or any(
            vault != before[vault.id] for vault in listed if vault.id not in in_use
        ):
            # Another replica may have made the first Secret from a vault.
            self._discovered = now
            self._sweeps.schedule(sweeps.outside(in_use))

    def _follow_items(self, until: float) -> None:
        """Take each vault's list as it arrives, so that a slow one holds up no other."""
        done: set[str] = set()
        self._changes.begin_call(self._visits.recent.by_id, self._sweeps.vaults_in_use)
        self._visits.refused_vaults &= self._sweeps.vaults_in_use
        # Give the lists a head start, since a long sweep would use up the whole call.
        sweep_from = self._clock() + BUDGET_SECONDS / 2
        while True:
            wanted = self._sweeps.vaults_in_use & self._vaults.keys()
            vaults = sorted(
                (self._vaults[one] for one in wanted - done), key=self._changes.is_still
            )
            done |= {vault.id for vault in vaults if self._compare(vault)}
            is_waiting = not wanted <= done
            self._sweeps.run(until, narrow_only=is_waiting and self._clock() < sweep_from)
            if self._sweeps.vaults_in_use & self._vaults.keys() <= done or self._clock() >= until:
                break
            time.sleep(_POLL_SECONDS)

    def _compare(self, vault: Vault) -> bool:
        """Schedule sweeps for what changed in a vault. False means its list is on its way."""
        try:
            changed, is_pending = self._changes.of(vault)
        except Problem as problem:
            self._has_failed = True
            if self._is_refusal(problem) and vault.id not in self._visits.refused_vaults:
                self._visits.refused_vaults.add(vault.id)
                self._sweeps.schedule(sweeps.of_vault(vault.id))
            return True
        if vault.id in self._visits.refused_vaults and not is_pending:
            self._visits.refused_vaults.remove(vault.id)
            changed = None
        if changed is None or changed:
            self._sweep_changes(vault, changed)
        return not is_pending

    def _sweep_changes(self, vault: Vault, changed: set[str] | None) -> None:
        """Sweep the Secrets of these items or of the whole vault, and the unresolved ones."""
        unresolved = self._sweeps.unresolved
        if changed is None or len(changed) > sweeps.MAX_SELECTED_ITEMS:
            self._sweep_repeatedly(sweeps.of_vault(vault.id))
            changed = set()
        elif len(changed | unresolved) > sweeps.MAX_SELECTED_ITEMS:
            self._sweep_repeatedly(sweeps.of_items(vault.id, changed))
            changed = set()
        if changed or unresolved:
            self._sweep_repeatedly(sweeps.of_any_items(changed | unresolved))

    def _sweep_repeatedly(self, scope: sweeps.Scope) -> None:
        for delay in self._repeats:
            self._sweeps.schedule(scope, delay)


def _titles(vaults: dict[str, Vault]) -> dict[str, str]:
    return {vault.id: vault.title for vault in vaults.values()}


def sync(context: Context, body: Any) -> Json:
    """Run the watch once. The parent is one object of the install, and stays as it is."""
    DecoratorRequest.parse(body)
    context.singleton(Watcher, context).tick()
    return {}
