"""Look at one Secret, and nudge it if it needs that.

A new version is passed on at once. Bad news may come from one wrong reply, and would be written to
every Secret, so it waits until later lists confirm it.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason
from ophooks.kube.cluster import Cluster
from ophooks.kube.objects import MergePatch, Resource
from ophooks.onepassword import lookup
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.freshness import FreshnessHints
from ophooks.onepassword.items import ItemPath, ItemVersion, looks_like_id
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.policy import PolicyFile
from ophooks.secrets import nudges
from ophooks.watch.recent_vaults import RecentVaults

# By then the other replicas have listed the vaults again too, so any of them can answer the nudge.
CONFIRM_SECONDS = 10.0
# Unlike an outage, these answers say that the Secret cannot be kept up to date as things are.
REFUSALS = (Reason.UNAUTHORIZED, Reason.FORBIDDEN, *NO_SUCH_ITEM)

_Holds = Mapping[ItemPath, ItemVersion]
_Seen = Mapping[ItemPath, ItemVersion | None]


@dataclass
class _Doubt:
    """Bad news for one Secret, as `nudges.doubts` gives it."""

    seen: _Seen
    since: float
    # Each replica passes it on once, or one whose token works would undo the other's nudges.
    is_told: bool = False


@dataclass(frozen=True)
class Outcome:
    again_in: float | None = None  # Seconds until bad news can be confirmed.
    is_paced: bool = False  # It wrote that an item can or cannot be read.
    written: Resource | None = None  # The Secret after a nudge.


class Visits:
    def __init__(
        self, cluster: Cluster, catalog: Catalog, clock: Callable[[], float], policy: PolicyFile
    ) -> None:
        self.vaults_in_use: set[str] = set()
        self.is_token_refused = False
        self.refused_vaults: set[str] = set()
        self.recent = RecentVaults(CONFIRM_SECONDS + catalog.watched.ttl.vaults)
        self._cluster = cluster
        self._catalog = catalog
        self._clock = clock
        self._policy = policy
        # Both by `_id`.
        self._doubts: dict[str, _Doubt] = {}
        self._unresolved: dict[str, set[str]] = {}
        self._met: set[str] = set()

    @property
    def unresolved(self) -> set[str]:
        """The items of Secrets whose path leads elsewhere or nowhere. Any change may concern it."""
        return set().union(*self._unresolved.values())

    def begin_full_sweep(self) -> None:
        self._met = set()

    def end_full_sweep(self) -> None:
        """Forget the Secrets and the vaults that were not met since it began."""
        self.vaults_in_use &= self._met
        self._doubts = {uid: one for uid, one in self._doubts.items() if uid in self._met}
        self._unresolved = {uid: one for uid, one in self._unresolved.items() if uid in self._met}

    def visit(self, secret: Resource) -> Outcome:
        holds = nudges.followed(secret)
        if not holds:
            self._forget(secret)
            return Outcome()
        if _id(secret) in self._doubts or _id(secret) in self._unresolved:
            self._met.add(_id(secret))
        if self.is_token_refused and nudges.is_denied(secret):
            return Outcome()
        # Anybody who can write a Secret can forge a record, and a nudge tells what was seen.
        # A refused token is the same news for every path, whether or not its vault exists.
        if not self.is_token_refused:
            allowed = self._may_read(secret.namespace, holds)
            if allowed is None and not nudges.is_denied(secret):
                return Outcome(again_in=CONFIRM_SECONDS)
            if not allowed:
                self._forget(secret)
                return Outcome(written=self._write(secret, nudges.denial(secret)))
        self._use(ref.vault_id for ref in holds.values())
        return self._follow(secret, holds)

    def _follow(self, secret: Resource, holds: _Holds) -> Outcome:
        seen, now = self._look(holds, ANY_TIME), self._clock()
        doubt = self._note(secret, holds, seen)
        is_due = bool(doubt and not doubt.is_told and now >= doubt.since + CONFIRM_SECONDS)
        if is_due or nudges.has_recovered(secret, seen) or self._may_be_unlisted(secret, doubt):
            # A recovery needs a list that is newer than another replica's first sight of the fault.
            since = doubt.since + CONFIRM_SECONDS / 2 if doubt and is_due else now - CONFIRM_SECONDS
            seen = self._look(holds, since)
            earlier, doubt = doubt, self._note(secret, holds, seen)
            is_due &= doubt is earlier
        patch = nudges.patch(secret, holds, seen, is_confirmed=is_due)
        written = self._write(secret, patch)
        is_paced = bool(patch) and (is_due or nudges.has_recovered(secret, seen))
        if doubt and is_due:
            doubt.is_told = True
            if all(doubt.seen.values()):  # Only a nudge was in doubt, and that is gone now.
                del self._doubts[_id(secret)]
        if doubt is None or doubt.is_told:
            return Outcome(None, is_paced, written)
        return Outcome(max(0, doubt.since + CONFIRM_SECONDS - now), is_paced, written)

    def _may_be_unlisted(self, secret: Resource, doubt: _Doubt | None) -> bool:
        """Whether an item that could not be read may be back, though no list would show it."""
        parts = (part for path in (doubt.seen if doubt else ()) for part in (path.vault, path.item))
        return nudges.is_unreadable(secret) and any(map(looks_like_id, parts))

    def _note(self, secret: Resource, holds: _Holds, seen: _Seen) -> _Doubt | None:
        """Remember what was seen for a Secret, and return its doubt, which lasts while the same."""
        uid, doubts = _id(secret), nudges.doubts(secret, holds, seen)
        if not self._catalog.watched.ttl.confirms:
            # A service account's quota has no room for a second list after each deletion.
            doubts = {path: ref for path, ref in doubts.items() if ref}
        unresolved = {
            held.item_id
            for path, held in holds.items()
            if (ref := seen[path]) is None or ref.path != held.path
        }
        self._unresolved.pop(uid, None)
        earlier = self._doubts.pop(uid, None)
        if unresolved:
            self._unresolved[uid] = unresolved
        if doubts:
            is_same = earlier and earlier.seen == doubts
            self._doubts[uid] = earlier if earlier and is_same else _Doubt(doubts, self._clock())
        if unresolved or doubts:
            self._met.add(uid)
        return self._doubts.get(uid)

    def _look(self, holds: _Holds, since: float) -> _Seen:
        """Return what each path leads to. None means that 1Password lacks or refuses it."""
        seen: dict[ItemPath, ItemVersion | None] = dict.fromkeys(holds)
        for path, held in () if self.is_token_refused else holds.items():
            vault = lookup.find_vault(self._catalog.latest_vaults(), path.vault, held)
            self._use([vault.id] if vault else [])
            if vault and vault.id in self.refused_vaults:
                continue
            try:
                seen[path] = self._catalog.watched.version(path, held, since)
                # Connect may serve by ID what it does not list.
                is_id = looks_like_id(path.item if vault else path.vault)
                if is_id and not seen[path] and since != ANY_TIME:
                    hints = FreshnessHints("the watch", held={path: held})
                    seen[path] = self._catalog.item(path, hints).ref
            except Problem as problem:
                if problem.reason not in REFUSALS:
                    raise
        return seen

    def _may_read(self, namespace: str, holds: _Holds) -> bool | None:
        """Return the policy's answer, or None if that may rest on one partial list of vaults.

        The wait is the same for a denied vault and for one that does not exist.
        """
        grant = self._policy.grant(namespace)
        if grant is None:
            return True
        latest = self._catalog.latest_vaults()
        recent = list((self.recent.by_id | {vault.id: vault for vault in latest}).values())
        now, lately = (
            all(grant.allows(path.vault, vaults, held) for path, held in holds.items())
            for vaults in (latest, recent)
        )
        # Just after a start, a vault that a rule names may have been missing from every list.
        is_complete = self.recent.is_complete or all(
            lookup.find_vault(recent, name) for name in grant.vaults
        )
        return now if now == lately and (now or is_complete) else None

    def _use(self, vault_ids: Iterable[str]) -> None:
        for vault_id in vault_ids:
            self.vaults_in_use.add(vault_id)
            self._met.add(vault_id)

    def _forget(self, secret: Resource) -> None:
        self._doubts.pop(_id(secret), None)
        self._unresolved.pop(_id(secret), None)

    def _write(self, secret: Resource, patch: MergePatch | None) -> Resource | None:
        return Resource(self._cluster.patch(secret, patch)) if patch else None


def _id(secret: Resource) -> str:
    """Each writer of a Secret is followed by itself."""
    return secret.uid + secret.writer
