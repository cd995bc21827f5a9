"""Go through Secrets by their metadata, and have each checked for staleness.

A sweep may outlast a call. It then goes on in the next, after any that are newer and narrower.
"""

import contextlib
import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import GENERATED_FOR, ITEM_LABEL, SEVERAL, VAULT_LABEL
from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource
from ophooks.onepassword.policy import OWN_TOKEN
from ophooks.resources.kinds import PUSH
from ophooks.secrets import plan_owned, records
from ophooks.sync.context import Context
from ophooks.watch.staleness import StalenessCheck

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
class SweepScope:
    """The Secrets that one sweep lists. A narrow scope is expected to select only a few."""

    selector: str
    is_narrow: bool = False
    item_ids: frozenset[str] = frozenset()  # If it selects by item.


EVERYTHING = SweepScope(VAULT_LABEL)
# These need no nudge, but one that has outlived its manifest may have a copy of its data.
GENERATED = SweepScope(GENERATED_FOR, is_narrow=True)


def vault_scope(vault_id: str) -> SweepScope:
    return SweepScope(f"{VAULT_LABEL} in ({vault_id},{SEVERAL})")


def items_scope(item_ids: set[str]) -> SweepScope:
    if len(item_ids) > MAX_SELECTED_ITEMS:
        return EVERYTHING
    values = ",".join([*sorted(item_ids), SEVERAL])
    return SweepScope(f"{ITEM_LABEL} in ({values})", is_narrow=True, item_ids=frozenset(item_ids))


def other_vaults_scope(vault_ids: Iterable[str]) -> SweepScope:
    known = ",".join(sorted(vault_ids))
    selector = f"{VAULT_LABEL},{VAULT_LABEL} notin ({known})"
    return SweepScope(selector, is_narrow=True) if known else EVERYTHING


class Sweeps:
    """The sweeps that are scheduled or under way."""

    def __init__(self, context: Context, staleness: StalenessCheck) -> None:
        self.is_failing = False  # Whether Secrets could not be listed, when that was last tried.
        self._context, self._clock, self._staleness = context, context.clock, staleness
        self._due: set[tuple[float, SweepScope]] = set()
        self._new: set[SweepScope] = set()  # Due for the first time, and so listed alone.
        self._running: dict[SweepScope, Iterator[Json]] = {}
        self._paced_writes = 0
        self._paused: set[SweepScope] = set()  # Those that have used up this call's paced writes.

    def begin_call(self) -> None:
        self._paced_writes = 0
        self._paused.clear()

    def schedule(self, scope: SweepScope, after: float = 0) -> None:
        due = self._clock() + after
        if not after:
            self._new.add(scope)
        if not any(other == scope and 0 <= due - time < 1 for time, other in self._due):
            self._due.add((due, scope))

    def run(self, until: float, *, narrow_only: bool) -> None:
        """Go on with the sweeps that are due until the time is up, the narrow ones first."""
        self._start_due()
        running = [scope for scope in self._running if scope not in self._paused]
        for scope in sorted(running, key=lambda scope: not scope.is_narrow):
            if self._clock() >= until or (narrow_only and not scope.is_narrow):
                return
            try:
                if self._advance(scope, until):
                    del self._running[scope]
                    if scope == EVERYTHING:
                        self._staleness.end_full_sweep()
                self.is_failing = False
            except (ClusterError, AskAgain) as error:
                self.is_failing = True
                log.warning("The watch cannot list Secrets: %s", error)
                del self._running[scope]
                self.schedule(scope, _RETRY_SECONDS)

    def _start_due(self) -> None:
        now = self._clock()
        self._merge_due(now)
        # A sweep that is under way has passed Secrets that the news may concern, so a repeat waits.
        ready = {(at, scope) for at, scope in self._due if at <= now and scope not in self._running}
        self._due -= ready
        for _, scope in ready:
            self._running[scope] = self._listed(scope)
            if scope == EVERYTHING:
                self._staleness.begin_full_sweep()

    def _listed(self, scope: SweepScope) -> Iterator[Json]:
        """List a scope's Secrets. A wide one has all pushes too, so that an outage reaches them."""
        context = self._context
        yield from context.cluster.secret_metadata(scope.selector, few=scope.is_narrow)
        is_connect = context.connections.get(OWN_TOKEN).is_connect
        if context.settings.allow_writes and is_connect and not scope.is_narrow:
            try:
                pushes = Address(PUSH.api_version, PUSH.name)
                yield from context.cluster.select(pushes, "", only_metadata=True)
            except Forbidden as error:
                log.warning("The watch cannot list OnePasswordPushes: %s", error)

    def _merge_due(self, now: float) -> None:
        """Replace many wide sweeps by a full one, and repeated sweeps of items by batches."""
        due = {(at, scope) for at, scope in self._due if at <= now}
        wide = {(at, scope) for at, scope in due if not scope.is_narrow}
        scopes = {scope for _, scope in wide}.union(self._running)
        if wide and sum(not scope.is_narrow for scope in scopes) > _MAX_WIDE_SWEEPS:
            self._due = self._due - wide | {(now, EVERYTHING)}
        repeats = {(at, scope) for at, scope in due if scope.item_ids and scope not in self._new}
        self._new.clear()
        if len(repeats) > 1:
            ids = sorted({item_id for _, scope in repeats for item_id in scope.item_ids})
            starts = range(0, len(ids), MAX_SELECTED_ITEMS)
            batches = (set(ids[start : start + MAX_SELECTED_ITEMS]) for start in starts)
            self._due = self._due - repeats | {(now, items_scope(batch)) for batch in batches}

    def _advance(self, scope: SweepScope, until: float) -> bool:
        """Check Secrets until the time is up, and return whether the sweep is done."""
        for raw in self._running[scope]:
            secret = Resource(raw)
            is_served = self._context.settings.serves(secret.namespace)
            if is_served and secret.kind == PUSH.name:
                self._check(secret, scope)
            elif is_served:
                if patch := plan_owned.orphan_patch(secret):
                    with contextlib.suppress(AskAgain, ClusterError):  # The next sweep tries again.
                        self._context.cluster.patch(secret, patch)
                for record_id in map(records.id_of, records.views(secret)):
                    secret = self._check(records.view(secret, record_id), scope) or secret
            if self._clock() >= until or scope in self._paused:
                return False
        return True

    def _check(self, secret: Resource, scope: SweepScope) -> Resource | None:
        """Check one record of a Secret, and return the Secret if it was nudged."""
        try:
            result = self._staleness.check(secret)
        except AskAgain:
            self.schedule(_retry_scope(secret, scope), _RETRY_SECONDS)
            return None
        except (Problem, ClusterError) as error:
            if isinstance(error, ClusterError):
                log.warning("A nudge failed: %s", error)
            retry = _retry_scope(secret, scope)
            if all(other != retry for _, other in self._due):
                self.schedule(retry, _REFUSED_RETRY_SECONDS)
            return None
        if result.again_in is not None:
            self.schedule(_retry_scope(secret, scope), result.again_in)
        self._paced_writes += result.is_paced
        if result.is_paced and self._paced_writes >= MAX_PACED_WRITES_PER_CALL:
            self._paused.add(scope)
        return result.nudged


def _retry_scope(secret: Resource, scope: SweepScope) -> SweepScope:
    """Return a scope without the other items, or a retry would grow with each sweep it joins."""
    own = {secret.labels.get(ITEM_LABEL, SEVERAL)} - {SEVERAL}
    return items_scope(own) if scope.item_ids else scope
