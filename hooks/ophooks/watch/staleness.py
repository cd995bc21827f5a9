"""Check whether one Secret or OnePasswordPush is stale, and nudge it if it is.

A new version of an item is passed on at once. A failure to read an item may come from one wrong
reply, and would be written to every Secret, so it waits until later lists confirm it.
"""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import dataclass

from ophooks.base.problems import NO_SUCH_ITEM, Problem, Reason
from ophooks.kube.objects import MergePatch, Resource
from ophooks.onepassword import lookup
from ophooks.onepassword.freshness import KnownItem
from ophooks.onepassword.items import ItemPath, ItemVersion, Vault, looks_like_id
from ophooks.onepassword.lists import ANY_TIME
from ophooks.onepassword.policy import OWN_TOKEN
from ophooks.push import write_records
from ophooks.resources.kinds import PUSH
from ophooks.secrets import nudges, records, refusals
from ophooks.sync.context import Context

# By then the other replicas have listed the vaults again too, so any of them can answer the nudge.
CONFIRM_SECONDS = 10.0
# Unlike an outage, these answers say that the Secret cannot be kept up to date as things are.
REFUSALS = (Reason.UNAUTHORIZED, Reason.FORBIDDEN, *NO_SUCH_ITEM)

_HeldVersions = Mapping[ItemPath, ItemVersion]
_LatestVersions = Mapping[ItemPath, ItemVersion | None]


@dataclass
class UnconfirmedFailure:
    """The paths of a Secret that lead nowhere, or whose nudge no list bears out."""

    versions: _LatestVersions
    since: float
    # Each replica reports it once, or a replica whose token works would undo the other's nudges.
    is_reported: bool = False

    def seconds_left(self, now: float) -> float | None:
        """Return the wait until it can be confirmed, or None once it has been reported."""
        return None if self.is_reported else max(0, self.since + CONFIRM_SECONDS - now)


@dataclass(frozen=True)
class CheckResult:
    again_in: float | None = None  # Seconds until a failure can be confirmed.
    is_paced: bool = False  # The nudge says that an item can or cannot be read.
    nudged: Resource | None = None  # The Secret after a nudge.


class RecentVaults:
    """The vaults of the last few lists, since any one list may be empty or partial."""

    def __init__(self, seconds: float) -> None:
        self.by_id: dict[str, Vault] = {}
        self.is_complete = False  # Whether lists have been added for that many seconds.
        self._seconds = seconds
        self._first_added = math.inf
        self._missing_since: dict[str, float] = {}

    def add(self, listed: dict[str, Vault], now: float) -> None:
        self._first_added = min(self._first_added, now)
        self.is_complete = now - self._first_added >= self._seconds
        self._missing_since = {
            key: since
            for key in self.by_id.keys() - listed.keys()
            if now - (since := self._missing_since.get(key, now)) < self._seconds
        }
        self.by_id = {key: self.by_id[key] for key in self._missing_since} | listed


class StalenessCheck:
    """Compares Secrets with the lists of 1Password, and remembers what needs another look."""

    def __init__(self, context: Context) -> None:
        self._context, self._clock = context, context.clock
        self._catalog = context.connections.get(OWN_TOKEN).catalog
        self.vaults_in_use: set[str] = set()
        self.has_no_vault_list = False  # Connect refuses the token, or has been down for long.
        self.is_cut_off: bool | None = None  # From 1Password.com. None while that is uncertain.
        self.unreadable_vaults: set[str] = set()
        self.recent_vaults = RecentVaults(CONFIRM_SECONDS + self._catalog.watched.ttl.vaults)
        self._failures: dict[str, UnconfirmedFailure] = {}  # By record ID.
        self._unresolved: dict[str, set[str]] = {}  # Item IDs, by record ID.
        self._told_cut_off: set[str] = set()  # Record IDs. Each is told once, as with a failure.
        self._swept: set[str] = set()  # The records and vaults that the last full sweep has met.

    def unresolved_items(self) -> set[str]:
        """Return the items whose path now leads elsewhere or nowhere. Any change may fix that."""
        return set().union(*self._unresolved.values())

    def set_cut_off(self, is_cut_off: bool | None) -> None:
        self.is_cut_off, self._told_cut_off = is_cut_off, set()

    def begin_full_sweep(self) -> None:
        self._swept = set()

    def end_full_sweep(self) -> None:
        """Forget the Secrets and the vaults that were not met since the sweep began."""
        self.vaults_in_use &= self._swept
        for record_id in {*self._failures, *self._unresolved} - self._swept:
            self._forget(record_id)

    def check(self, secret: Resource) -> CheckResult:
        """Nudge a Secret if it is stale, or if the policy no longer allows its items."""
        record_id, held = _record_id(secret), _held_versions(secret)
        if not held:
            self._forget(record_id)
            return CheckResult()
        if record_id in self._failures or record_id in self._unresolved:
            self._swept.add(record_id)
        if self.has_no_vault_list and nudges.is_denied(secret):
            return CheckResult()
        # Anybody who can write a Secret can forge a record, and a nudge tells what was seen.
        # A refused token or an outage is the same news for every path, even one that leads nowhere.
        if not self.has_no_vault_list:
            allowed = self._may_read(secret.namespace, held)
            if allowed is None and not nudges.is_denied(secret):
                return CheckResult(again_in=CONFIRM_SECONDS)
            if not allowed:
                self._forget(record_id)
                return CheckResult(nudged=self._nudge(secret, nudges.denial(secret)))
        for version in held.values():
            self._mark_in_use(version.vault_id)
        return self._compare_versions(secret, held)

    def _compare_versions(self, secret: Resource, held: _HeldVersions) -> CheckResult:
        """Nudge a Secret for a new version, a confirmed failure, or the end of a failure."""
        latest, now = self._latest_versions(held, ANY_TIME), self._clock()
        failure = self._track_failure(secret, held, latest)
        is_due = failure is not None and failure.seconds_left(now) == 0
        if is_due or nudges.has_recovered(secret, latest) or _may_be_unlisted(secret, failure):
            # A recovery needs a list that is newer than another replica's first sight of the fault.
            since = now - CONFIRM_SECONDS
            if failure and is_due:
                since = failure.since + CONFIRM_SECONDS / 2
            latest = self._latest_versions(held, since)
            earlier, failure = failure, self._track_failure(secret, held, latest)
            is_due &= failure is earlier
        cut_off = was_cut_off = nudges.is_cut_off(secret)
        if self.is_cut_off is not None and _record_id(secret) not in self._told_cut_off:
            cut_off = self.is_cut_off
        patch = nudges.patch(secret, held, latest, is_confirmed=is_due, cut_off=cut_off)
        nudged = self._nudge(secret, patch)
        if self.is_cut_off:
            self._told_cut_off.add(_record_id(secret))
        is_paced = bool(patch) and (
            is_due or cut_off != was_cut_off or nudges.has_recovered(secret, latest)
        )
        if failure and is_due:
            failure.is_reported = True
            if all(failure.versions.values()):  # Only a nudge was wrong, and that is gone now.
                del self._failures[_record_id(secret)]
        return CheckResult(failure.seconds_left(now) if failure else None, is_paced, nudged)

    def _track_failure(
        self, secret: Resource, held: _HeldVersions, latest: _LatestVersions
    ) -> UnconfirmedFailure | None:
        """Remember and return a Secret's failure. It is the same object until it changes."""
        record_id, failing = _record_id(secret), nudges.failing_paths(secret, held, latest)
        if not self._catalog.watched.ttl.confirms:
            # A service account's quota has no room for a second list after each deletion.
            failing = {path: ref for path, ref in failing.items() if ref}
        unresolved = {
            version.item_id
            for path, version in held.items()
            if (ref := latest[path]) is None or ref.path != version.path
        }
        failure = self._failures.get(record_id)
        self._forget(record_id)
        if unresolved:
            self._unresolved[record_id] = unresolved
        if failing:
            if failure is None or failure.versions != failing:
                failure = UnconfirmedFailure(failing, self._clock())
            self._failures[record_id] = failure
        if unresolved or failing:
            self._swept.add(record_id)
        return self._failures.get(record_id)

    def _latest_versions(self, held: _HeldVersions, since: float) -> _LatestVersions:
        """Return what each path leads to. None means that 1Password lacks or refuses it."""
        latest: dict[ItemPath, ItemVersion | None] = dict.fromkeys(held)
        for path, version in () if self.has_no_vault_list else held.items():
            if vault := lookup.find_vault(self._catalog.latest_vaults(), path.vault, version):
                self._mark_in_use(vault.id)
                if vault.id in self.unreadable_vaults:
                    continue
            try:
                latest[path] = self._catalog.watched.version(path, version, since)
                # Connect may serve by ID what it does not list.
                is_id = looks_like_id(path.item if vault else path.vault)
                if is_id and not latest[path] and since != ANY_TIME:
                    latest[path] = self._catalog.get(KnownItem(path, version)).ref
            except Problem as problem:
                if problem.reason not in REFUSALS:
                    raise
        return latest

    def _may_read(self, namespace: str, held: _HeldVersions) -> bool | None:
        """Return the policy's answer, or None if that may rest on one partial list of vaults.

        The wait is the same for a denied vault and for one that does not exist.
        """
        grant = self._context.rules(namespace).grant(OWN_TOKEN)
        if grant.allows_all:
            return True
        latest = self._catalog.latest_vaults()
        recent = list((self.recent_vaults.by_id | {vault.id: vault for vault in latest}).values())
        now, lately = (
            all(grant.allows(path.vault, vaults, version) for path, version in held.items())
            for vaults in (latest, recent)
        )
        # Just after a start, a vault that a rule names may have been missing from every list.
        is_complete = self.recent_vaults.is_complete or all(
            lookup.find_vault(recent, name) for name in grant.vaults
        )
        return now if now == lately and (now or is_complete) else None

    def _mark_in_use(self, vault_id: str) -> None:
        self.vaults_in_use.add(vault_id)
        self._swept.add(vault_id)

    def _forget(self, record_id: str) -> None:
        self._failures.pop(record_id, None)
        self._unresolved.pop(record_id, None)

    def _nudge(self, secret: Resource, patch: MergePatch | None) -> Resource | None:
        return refusals.nudge(self._context, secret, patch) if patch else None


def _held_versions(resource: Resource) -> _HeldVersions:
    """Return the versions that a Secret has, or the one that last had a push's values."""
    if resource.kind != PUSH.name:
        return nudges.followed(resource)
    record = write_records.stored(resource)
    with contextlib.suppress(Problem):  # Anybody who can write the manifest can garble the path.
        if record and record.known:
            return {ItemPath.parse(record.path): record.known}
    return {}


def _may_be_unlisted(secret: Resource, failure: UnconfirmedFailure | None) -> bool:
    """Whether an item that could not be read may be back, though no list would show it."""
    paths = failure.versions if failure else ()
    has_id = any(looks_like_id(path.vault) or looks_like_id(path.item) for path in paths)
    return has_id and nudges.is_unreadable(secret)


def _record_id(secret: Resource) -> str:
    """Return what tells one record from all others. A merged Secret may have several."""
    return secret.uid + records.id_of(secret)
