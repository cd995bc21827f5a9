"""Go through Secrets by their metadata, and nudge those that are stale.

A sweep may outlast a call. It then goes on in the next, after any that are newer and narrower.
"""

import logging
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_LABEL, SEVERAL, VAULT_LABEL
from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.cluster import Cluster, ClusterError
from ophooks.kube.objects import Resource
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.policy import PolicyFile
from ophooks.secrets import writers
from ophooks.watch.visits import Visits

log = logging.getLogger(__name__)

# More than this many items make a long selector, and are swept by their vault.
MAX_SELECTED_ITEMS = 100

# A refused token concerns every Secret, and each nudge is followed by a status and an Event.
MAX_PACED_WRITES_PER_CALL = 100

# Each wide sweep has the API server go through all Secrets, so more than these are made as one.
_MAX_WIDE_SWEEPS = 3
_RETRY_SECONDS = 1.0
_REFUSED_RETRY_SECONDS = 60.0


@dataclass(frozen=True)
class Scope:
    selector: str
    is_narrow: bool = False
    item_ids: frozenset[str] = frozenset()  # If it selects by item.


EVERYTHING = Scope(VAULT_LABEL)


def of_vault(vault_id: str) -> Scope:
    return Scope(f"{VAULT_LABEL} in ({vault_id},{SEVERAL})")


def of_items(vault_id: str, item_ids: set[str]) -> Scope:
    return of_vault(vault_id) if len(item_ids) > MAX_SELECTED_ITEMS else of_any_items(item_ids)


def of_any_items(item_ids: set[str]) -> Scope:
    if len(item_ids) > MAX_SELECTED_ITEMS:
        return EVERYTHING
    values = ",".join([*sorted(item_ids), SEVERAL])
    return Scope(f"{ITEM_LABEL} in ({values})", is_narrow=True, item_ids=frozenset(item_ids))


def outside(vault_ids: Iterable[str]) -> Scope:
    known = ",".join(sorted(vault_ids))
    selector = f"{VAULT_LABEL},{VAULT_LABEL} notin ({known})"
    return Scope(selector, is_narrow=True) if known else EVERYTHING


class Sweeps:
    def __init__(
        self,
        cluster: Cluster,
        catalog: Catalog,
        serves: Callable[[str], bool],
        clock: Callable[[], float],
        policy: PolicyFile,
    ) -> None:
        self.is_failing = False  # Whether Secrets could not be listed, when that was last tried.
        self.visits = Visits(cluster, catalog, clock, policy)
        self._cluster = cluster
        self._serves = serves
        self._clock = clock
        self._due: set[tuple[float, Scope]] = set()
        self._new: set[Scope] = set()  # Due for the first time, and so listed alone.
        self._running: dict[Scope, Iterator[Json]] = {}
        self._paced_writes = 0
        self._paused: set[Scope] = set()

    def begin_call(self) -> None:
        self._paced_writes = 0
        self._paused.clear()

    @property
    def vaults_in_use(self) -> set[str]:
        return self.visits.vaults_in_use

    @property
    def unresolved(self) -> set[str]:
        return self.visits.unresolved

    def schedule(self, scope: Scope, after: float = 0) -> None:
        due = self._clock() + after
        if not after:
            self._new.add(scope)
        if not any(other == scope and 0 <= due - time < 1 for time, other in self._due):
            self._due.add((due, scope))

    def run(self, until: float, *, narrow_only: bool) -> None:
        self._start_due()
        running = [scope for scope in self._running if scope not in self._paused]
        for scope in sorted(running, key=lambda scope: not scope.is_narrow):
            if self._clock() >= until or (narrow_only and not scope.is_narrow):
                return
            try:
                if self._advance(scope, until):
                    del self._running[scope]
                    if scope == EVERYTHING:
                        self.visits.end_full_sweep()
                self.is_failing = False
            except (ClusterError, AskAgain) as error:
                self.is_failing = True
                log.warning("The watch cannot list Secrets: %s", error)
                del self._running[scope]
                self.schedule(scope, _RETRY_SECONDS)

    def _start_due(self) -> None:
        now = self._clock()
        wide = {entry for entry in self._due if entry[0] <= now and not entry[1].is_narrow}
        scopes = {scope for _, scope in wide}.union(self._running)
        if wide and sum(not scope.is_narrow for scope in scopes) > _MAX_WIDE_SWEEPS:
            self._due = self._due - wide | {(now, EVERYTHING)}
        by_item = {entry for entry in self._due if entry[0] <= now and entry[1].item_ids}
        by_item = {entry for entry in by_item if entry[1] not in self._new}
        self._new.clear()
        if len(by_item) > 1:
            ids = sorted({one for _, scope in by_item for one in scope.item_ids})
            starts = range(0, len(ids), MAX_SELECTED_ITEMS)
            batches = (set(ids[at : at + MAX_SELECTED_ITEMS]) for at in starts)
            self._due = self._due - by_item | {(now, of_any_items(one)) for one in batches}
        # A sweep that is under way has passed Secrets that the news may concern, so a repeat waits.
        ready = {entry for entry in self._due if entry[0] <= now and entry[1] not in self._running}
        self._due -= ready
        for _, scope in ready:
            secrets = self._cluster.secret_metadata(scope.selector, few=scope.is_narrow)
            self._running[scope] = secrets
            if scope == EVERYTHING:
                self.visits.begin_full_sweep()

    def _advance(self, scope: Scope, until: float) -> bool:
        """Visit Secrets until the time is up, and return whether the sweep is done."""
        for raw in self._running[scope]:
            secret = Resource(raw)
            if self._serves(secret.namespace):
                for writer in [one.writer for one in writers.views(secret)]:
                    secret = self._visit(writers.view(secret, writer), scope) or secret
            if self._clock() >= until or scope in self._paused:
                return False
        return True

    def _visit(self, secret: Resource, scope: Scope) -> Resource | None:
        """Visit one writer's record, and return the Secret if that has changed it."""
        # A retry leaves out the other items, or it would grow with each sweep that it joins.
        own = {secret.labels.get(ITEM_LABEL, SEVERAL)} - {SEVERAL}
        again = of_any_items(own) if scope.item_ids else scope
        try:
            outcome = self.visits.visit(secret)
            if outcome.again_in is not None:
                self.schedule(again, outcome.again_in)
            self._paced_writes += outcome.is_paced
            if outcome.is_paced and self._paced_writes >= MAX_PACED_WRITES_PER_CALL:
                self._paused.add(scope)
            return outcome.written
        except AskAgain:
            self.schedule(again, _RETRY_SECONDS)
        except (Problem, ClusterError) as error:
            if isinstance(error, ClusterError):
                log.warning("A nudge failed: %s", error)
            if all(other != again for _, other in self._due):
                self.schedule(again, _REFUSED_RETRY_SECONDS)
        return None
