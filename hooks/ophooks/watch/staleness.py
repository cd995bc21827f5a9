"""Check whether one Secret or OnePasswordPush is stale, and nudge it if it is.

A new version is passed on at once. A failure may come from one wrong reply and would touch every
Secret, so later lists must confirm it. A nudge tells only what the token of its path has seen.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.objects import Resource
from ophooks.onepassword import lookup
from ophooks.onepassword.freshness import ANY_TIME, KnownItem, KnownSecret
from ophooks.onepassword.items import ItemPath, ItemVersion, Vault, looks_like_id
from ophooks.onepassword.policy import Credential, NamespaceRules
from ophooks.push import write_records
from ophooks.resources.kinds import PUSH
from ophooks.secrets import nudges, records, refusals
from ophooks.sync.context import Context
from ophooks.watch.polling import CONFIRM_SECONDS, REFUSALS, TokenWatch

_Held = Mapping[ItemPath, ItemVersion]
_Latest = Mapping[ItemPath, ItemVersion | None]
_Paths = Mapping[ItemPath, tuple[TokenWatch, KnownItem]]  # By the path as written.


@dataclass
class UnconfirmedFailure:
    versions: _Latest  # Paths that lead nowhere or not to their nudge. Empty for a denial.
    since: float
    # Each replica reports it once, or a replica whose token works would undo the other's nudges.
    is_reported: bool = False

    def seconds_left(self, now: float) -> float | None:
        """Return the wait until it can be confirmed, or None once it has been reported."""
        return None if self.is_reported else max(0, self.since + CONFIRM_SECONDS - now)


class CheckResult(NamedTuple):
    again_in: float | None = None  # Seconds until a failure can be confirmed.
    is_paced: bool = False  # The nudge says that an item can or cannot be read.
    nudged: Resource | None = None  # The Secret after a nudge.


@dataclass
class _NoVaultList(AskAgain):
    credential: Credential


class StalenessCheck:
    def __init__(self, context: Context, tokens: Mapping[Credential, TokenWatch]) -> None:
        self._context, self._clock, self._tokens = context, context.clock, tokens
        self._failures: dict[str, UnconfirmedFailure] = {}  # By record ID.
        # The records, and each token's vaults, that have been met since the last full sweep began.
        self._swept, self._swept_vaults = set[str](), defaultdict[Credential, set[str]](set)

    @contextlib.contextmanager
    def full_sweep(self) -> Iterator[None]:
        """Forget the Secrets and the vaults that a sweep of everything does not meet."""
        self._swept, self._swept_vaults = set(), defaultdict(set)
        yield
        for credential, token in self._tokens.items():
            token.vaults_in_use &= self._swept_vaults[credential]
        unresolved = (token.unresolved for token in self._tokens.values())
        for record_id in set(self._failures).union(*unresolved) - self._swept:
            self._forget(record_id)

    def check(self, secret: Resource) -> CheckResult:
        """Nudge a Secret if it is stale, or if the policy no longer allows its items."""
        record_id = secret.uid + records.id_of(secret)  # A merged Secret may have several records.
        if not (held := _held_versions(secret)):
            self._forget(record_id)
            return CheckResult()
        self._swept.add(record_id)
        # Anybody who can write a Secret can forge a record, and a nudge tells what was seen. So the
        # policy comes first, and the wait is the same for a denied vault and for a missing one.
        rules = self._context.rules(secret.namespace)
        if not (paths := self._paths(secret, held, rules)):
            return self._deny(secret, record_id, rules)
        tokens = {token for token, _ in paths.values()}
        if secret.kind == PUSH.name and not all(token.connection.is_connect for token in tokens):
            return CheckResult()  # A service account's quota has no room for this.
        for path, (token, _) in paths.items():
            self._mark_in_use(token, held[path].vault_id)
        # A refused token or an outage is the same news for every path, even one that leads nowhere.
        unlisted = [token for token in tokens if not token.has_vaults]
        if unlisted and (nudges.is_denied(secret) or not all(token.is_down for token in unlisted)):
            for token in unlisted:
                token.was_skipped = True
            return CheckResult()
        return self._compare(secret, record_id, held, paths)

    def _paths(self, secret: Resource, held: _Held, rules: NamespaceRules) -> _Paths | None:
        """Return each path's token, or None if the policy denies one."""
        record, paths = None if secret.kind == PUSH.name else records.read(secret), {}
        known = KnownSecret(list_versions=record.list_versions if record else {})
        for written, version in held.items():
            try:
                path = rules.resolved(written)
            except Problem:
                return None
            try:
                chosen = rules.credential_for(path.vault, self._listed, version)
                listed = self._listed(chosen) if chosen else []
                if not (chosen and rules.grant(chosen).allows(path.vault, listed, version)):
                    return None
            except _NoVaultList as error:
                chosen = error.credential  # Its list is needed to tell.
            token = self._tokens[chosen]
            paths[written] = token, KnownItem(path, version, known.for_token(chosen.token))
        return paths

    def _listed(self, credential: Credential) -> list[Vault]:
        if (token := self._tokens.get(credential)) is None:
            raise AskAgain("the policy has just changed")
        if not token.has_vaults:
            raise _NoVaultList(credential)
        return token.catalog.latest_vaults()

    def _deny(self, secret: Resource, record_id: str, rules: NamespaceRules) -> CheckResult:
        """Report a denial. If a list lacks a rule's vault, a later one must confirm that."""
        now, wait, patch = self._clock(), 0.0, nudges.denial(secret)
        for rule in rules.rules if patch else ():
            if (token := self._tokens.get(rule.credential)) and token.has_vaults:
                listed = token.catalog.latest_vaults()
                if not all(lookup.find_vault(listed, name) for name in set(rule.vaults) - {"*"}):
                    wait = max(wait, CONFIRM_SECONDS + token.catalog.ttls.watch.vaults)
        failure = self._forget(record_id)
        since = failure.since if failure and not failure.versions else now
        if now < since + wait:
            self._failures[record_id] = UnconfirmedFailure({}, since)
            return CheckResult(again_in=since + wait - now)
        return CheckResult(nudged=refusals.nudge(self._context, secret, patch) if patch else None)

    def _compare(self, secret: Resource, record_id: str, held: _Held, paths: _Paths) -> CheckResult:
        """Nudge a Secret for a new version, a confirmed failure, or the end of a failure."""
        latest, now = self._latest_versions(paths, ANY_TIME), self._clock()
        failure = self._track_failure(secret, record_id, held, paths, latest)
        is_due = failure is not None and failure.seconds_left(now) == 0
        # An item that could not be read by its ID may be back, though no list would show it.
        parts = [part for at in failure.versions for part in (at.vault, at.item)] if failure else []
        may_be_unlisted = any(map(looks_like_id, parts)) and nudges.is_unreadable(secret)
        if is_due or may_be_unlisted or nudges.has_recovered(secret, latest):
            # A recovery needs a list that is newer than another replica's first sight of the fault.
            since = now - CONFIRM_SECONDS
            if failure and is_due:
                since = failure.since + CONFIRM_SECONDS / 2
            latest = self._latest_versions(paths, since)
            earlier, failure = failure, self._track_failure(secret, record_id, held, paths, latest)
            is_due &= failure is earlier
        tokens, was_cut_off = [token for token, _ in paths.values()], nudges.is_cut_off(secret)
        untold = [t for t in tokens if t.is_cut_off and record_id not in t.told_cut_off]
        is_connected = all(token.is_cut_off is False for token in tokens)
        cut_off = bool(untold) or (was_cut_off and not is_connected)
        patch = nudges.patch(secret, held, latest, is_confirmed=is_due, cut_off=cut_off)
        nudged = refusals.nudge(self._context, secret, patch) if patch else None
        for token in untold:
            token.told_cut_off.add(record_id)
        is_paced = bool(patch) and (
            is_due or cut_off != was_cut_off or nudges.has_recovered(secret, latest)
        )
        if failure and is_due:
            failure.is_reported = True
            if all(failure.versions.values()):  # Only a nudge was wrong, and that is gone now.
                del self._failures[record_id]
        return CheckResult(failure.seconds_left(now) if failure else None, is_paced, nudged)

    def _track_failure(
        self, secret: Resource, record_id: str, held: _Held, paths: _Paths, latest: _Latest
    ) -> UnconfirmedFailure | None:
        """Remember and return a Secret's failure. It is the same object until it changes."""
        failure = self._forget(record_id)
        for path, version in held.items():
            if (ref := latest[path]) is None or ref.path != version.path:
                paths[path][0].unresolved.setdefault(record_id, set()).add(version.item_id)
        # A service account's quota has no room for a second list after each deletion.
        seen = nudges.failing_paths(secret, held, latest).items()
        failing = {path: ref for path, ref in seen if ref or paths[path][0].connection.is_connect}
        if not failing:
            return None
        if failure is None or failure.versions != failing:
            failure = UnconfirmedFailure(failing, self._clock())
        self._failures[record_id] = failure
        return failure

    def _latest_versions(self, paths: _Paths, since: float) -> _Latest:
        """Return what each path leads to. None means that 1Password lacks or refuses it."""
        latest: dict[ItemPath, ItemVersion | None] = dict.fromkeys(paths)
        for written, (token, known) in paths.items():
            if token.is_down:
                continue
            catalog, path = token.catalog, known.path
            if vault := lookup.find_vault(catalog.latest_vaults(), path.vault, known.held):
                self._mark_in_use(token, vault.id)
                if vault.id in token.unreadable_vaults:
                    continue
            try:
                latest[written] = catalog.listed_version(known, since)
                # Connect may serve by ID what it does not list.
                is_id = looks_like_id(path.item if vault else path.vault)
                if is_id and not latest[written] and since != ANY_TIME:
                    latest[written] = catalog.get(KnownItem(path, known.held)).ref
            except Problem as problem:
                if problem.reason not in REFUSALS:
                    raise
        return latest

    def _mark_in_use(self, token: TokenWatch, vault_id: str) -> None:
        token.vaults_in_use.add(vault_id)
        self._swept_vaults[token.connection.credential].add(vault_id)

    def _forget(self, record_id: str) -> UnconfirmedFailure | None:
        for token in self._tokens.values():
            token.unresolved.pop(record_id, None)
        return self._failures.pop(record_id, None)


def _held_versions(resource: Resource) -> _Held:
    """Return the versions that a Secret has, or the one that last had a push's values."""
    if resource.kind != PUSH.name:
        return nudges.followed(resource)
    record = write_records.stored(resource)
    with contextlib.suppress(Problem):  # Anybody who can write the manifest can garble the path.
        if record and record.known:
            return {ItemPath.parse(record.path): record.known}
    return {}
