"""Which Secrets the watch goes through, and when. A sweep lists their metadata by label."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from ophooks.base.metadata_keys import GENERATED_FOR, ITEM_LABEL, SEVERAL, VAULT_LABEL
from ophooks.kube.objects import Resource

# More than this many items make a long selector, and are swept by their vault.
MAX_SELECTED_ITEMS = 100
# Each wide sweep has the API server go through all Secrets, so more than these are made as one.
_MAX_WIDE_SWEEPS = 3


class SweepScope(NamedTuple):
    selector: str
    is_narrow: bool = False  # It is expected to select only a few Secrets.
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


def retry_scope(secret: Resource, scope: SweepScope) -> SweepScope:
    """Return a scope that has this Secret, and few of the others that a sweep has passed."""
    if scope.item_ids:
        return items_scope({secret.labels.get(ITEM_LABEL, SEVERAL)} - {SEVERAL})
    return scope if scope.is_narrow else vault_scope(secret.labels.get(VAULT_LABEL, SEVERAL))


class Schedule:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._due: set[tuple[float, SweepScope]] = set()  # Those that have yet to start.
        self._new: set[SweepScope] = set()  # Due for the first time, and so listed alone.

    def add(self, scope: SweepScope, after: float = 0, slack: float = 1) -> None:
        """Schedule a sweep, unless it is due up to `slack` seconds earlier."""
        due = self._clock() + after
        if not after:
            self._new.add(scope)
        if not any(0 <= due - time < slack and other == scope for time, other in self._due):
            self._due.add((due, scope))

    def take_due(
        self, running: Collection[SweepScope], *, only_items: bool = False
    ) -> list[SweepScope]:
        """Return the sweeps to start now, the new ones last. Repeats of items become batches."""
        now, new, self._new = self._clock(), self._new, set()
        taken = {(at, s) for at, s in self._due if at <= now and (s.item_ids or not only_items)}
        self._due -= taken
        due = {scope for _, scope in taken}
        wide = {scope for scope in due if not scope.is_narrow}
        if wide and sum(not scope.is_narrow for scope in wide.union(running)) > _MAX_WIDE_SWEEPS:
            due = due - wide | {EVERYTHING}
        if len(repeats := {scope for scope in due - new if scope.item_ids}) > 1:
            ids = sorted({item_id for scope in repeats for item_id in scope.item_ids})
            starts = range(0, len(ids), MAX_SELECTED_ITEMS)
            batches = (set(ids[start : start + MAX_SELECTED_ITEMS]) for start in starts)
            due = due - repeats | set(map(items_scope, batches))
        # A sweep that is under way has passed Secrets that the news may concern. Its repeat waits.
        self._due |= {(now, scope) for scope in due.intersection(running)}
        return sorted(due.difference(running), key=lambda scope: scope in new)
