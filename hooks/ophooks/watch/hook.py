"""One call of the watch: poll 1Password with every token at once, and sweep where it has changed.

A replica that remembers nothing sweeps every Secret, so no change is lost with one that is killed.
"""

import contextlib
import itertools
import logging
import math
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

from ophooks import metrics
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import ITEM_LABEL, VAULT_LABEL
from ophooks.base.problems import AskAgain, Problem
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.objects import Resource
from ophooks.onepassword import fetcher, namespaces, policy
from ophooks.onepassword.freshness import TICK_SECONDS
from ophooks.onepassword.policy import OWN_TOKEN, Credential, NamespaceRules
from ophooks.resources.kinds import PUSH
from ophooks.secrets import plan_owned, records
from ophooks.sync.context import Context
from ophooks.sync.protocol import DecoratorRequest
from ophooks.watch import sweeps
from ophooks.watch.polling import CONFIRM_SECONDS, DISCOVER_SECONDS, TokenWatch
from ophooks.watch.staleness import CheckResult, StalenessCheck
from ophooks.watch.sweeps import EVERYTHING, Schedule, SweepScope

log = logging.getLogger(__name__)

# A call ends before the next is due, however much is left to do.
BUDGET_SECONDS = 0.95 * TICK_SECONDS
START_OVER_SECONDS = 1800
# A refused token concerns every Secret, and each nudge is followed by a status and an Event.
MAX_PACED_WRITES_PER_CALL = 100
# Metacontroller has one queue, so a rotation waits behind all Secrets that were nudged before it.
NUDGES_PER_BATCH = 20

_POLL_SECONDS = 0.01
_SLICE_SECONDS = 0.05
_ANSWER_SECONDS = 1.5
_RETRY_SECONDS = 1.0
_REFUSED_RETRY_SECONDS = 60.0
_WARN_AGAIN_SECONDS = 3600

_Nudged = list[tuple[float, str, str, int]]  # The time, namespace, name and resourceVersion.


def sync(context: Context, body: Any) -> Json:
    """Run the watch once. The parent is one object of the install, and stays as it is."""
    DecoratorRequest(body)
    context.singleton(Watcher, context).tick()
    return {}


class Watcher:
    def __init__(self, context: Context) -> None:
        self._context, self._clock = context, context.clock
        self._lock = threading.Lock()
        self._tokens: dict[Credential, TokenWatch] = {}
        self._schedule = Schedule(self._clock)
        self._schedule.add(sweeps.GENERATED)
        self._sweeper = Sweeper(context, self._schedule, StalenessCheck(context, self._tokens))
        self._policy: policy.Policy | None = None
        self._follow_policy()
        self._follow_tokens()  # A service account's SDK is imported now, and not in a call.
        self._has_labels, self._last_call = True, -math.inf
        self._last_done: dict[str, float] = {}

    def tick(self) -> None:
        """Run the watch once, unless another call is doing that."""
        if not self._lock.acquire(blocking=False):
            return
        try:
            last_call, self._last_call = self._last_call, self._clock()
            self._follow_tokens()
            self._follow_policy()
            # Another replica had the calls, and may have left the nudges of a past failure.
            has_connect = any(token.connection.is_connect for token in self._tokens.values())
            has_missed_calls = has_connect and self._last_call - last_call > CONFIRM_SECONDS
            if self._is_due("start over", START_OVER_SECONDS) or has_missed_calls:
                self._last_done["discover"] = self._clock()
                self._schedule.add(EVERYTHING)
            until = self._last_call + BUDGET_SECONDS
            self._poll_and_sweep(until)
            self._sweeper.run(until)
            self._follow_labels()  # Last, so that a slow list of Namespaces holds up no rotation.
            self._sweeper.run(until)
            self._report()
        finally:
            self._lock.release()

    def current_tokens(self) -> list[TokenWatch]:
        """Return the tokens that the policy names, also on a replica that gets no calls."""
        if self._lock.acquire(blocking=False):
            try:
                self._follow_tokens()
            finally:
                self._lock.release()
        return list(self._tokens.values())

    def _poll_and_sweep(self, until: float) -> None:
        timeout = self._context.connections.limits.timeout
        polls = [token.poll(timeout) for token in self._tokens.values()]
        self._sweeper.paced.clear()
        while True:
            polls = [poll for poll in polls if next(poll, False)]
            self._discover()
            if not polls or (now := self._clock()) >= until:
                return
            # Sweep a little between the replies. Wide sweeps give the lists a head start.
            is_early = now < until - BUDGET_SECONDS / 2
            self._sweeper.run(min(until, now + _SLICE_SECONDS), only_items=is_early)
            time.sleep(_POLL_SECONDS)

    def _is_due(self, task: str, seconds: float) -> bool:
        if is_due := self._clock() - self._last_done.get(task, -math.inf) >= seconds:
            self._last_done[task] = self._clock()
        return is_due

    def _follow_tokens(self) -> None:
        """Watch the tokens that the policy names. One that has changed starts afresh."""
        connections, current = self._context.connections, self._context.policy.current()
        credentials = {OWN_TOKEN, *(current.credentials if current else self._tokens)}
        connections.keep_only(credentials)
        for credential in self._tokens.keys() - credentials:
            del self._tokens[credential]
        for credential in credentials:
            connection, token = connections.get(credential), self._tokens.get(credential)
            if token is None or token.connection is not connection:
                self._tokens[credential] = TokenWatch(connection, self._schedule)

    def _follow_policy(self) -> None:
        current = self._context.policy.current()
        self._lacks_rules = self._context.settings.source and current and not current.rules
        if current != self._policy:
            self._policy = current
            self._sweep_for_new_rules()
            if self._lacks_rules:
                log.error("%s", policy.no_rules().message)

    def _follow_labels(self) -> None:
        """Sweep if a namespace's new labels give it other rules, or if labels can be read again."""
        current, had_labels = self._policy, self._has_labels
        if not (current and current.needs_labels):
            self._has_labels = True
        elif self._is_due("labels", namespaces.RELIST_SECONDS):
            try:
                changes, self._has_labels = self._context.namespaces.relabelled(), True
            except (ClusterError, AskAgain) as error:
                log.warning("The watch cannot list Namespaces: %s", error)
                self._has_labels = False
                return
            rules = current.matching
            if not had_labels or any(rules(at, old) != rules(at, new) for at, old, new in changes):
                self._sweep_for_new_rules()

    def _sweep_for_new_rules(self) -> None:
        for token in self._tokens.values():
            token.sweep_repeatedly(EVERYTHING)

    def _discover(self) -> None:
        """Look for a token's first Secrets from a vault, which another replica may have made."""
        tokens, is_due = self._tokens.values(), self._is_due("discover", DISCOVER_SECONDS)
        if is_due and any(token.is_cut_off for token in tokens):
            self._schedule.add(EVERYTHING)  # The new Secrets have yet to be told.
        elif is_due or any(token.has_unused_change for token in tokens):
            known = set[str]().union(*(token.vaults_in_use for token in tokens))
            rules = NamespaceRules("", self._policy.rules if self._policy else ())
            for credential, token in self._tokens.items():
                grant, listed = rules.grant(credential), list(token.vaults.values())
                unused = known & token.vaults.keys() - token.vaults_in_use
                known -= {vault_id for vault_id in unused if grant.allows_id(vault_id, listed)}
                token.has_unused_change = False
            others = f"{VAULT_LABEL},{VAULT_LABEL} notin ({','.join(sorted(known))})"
            self._schedule.add(SweepScope(others, is_narrow=True) if known else EVERYTHING)

    def _report(self) -> None:
        """Note what the gauges show: each token's last good call, and the memory for lists."""
        named, needed = self._policy.credentials if self._policy else (), 0
        is_good = self._has_labels and not (self._lacks_rules or self._sweeper.is_failing)
        for credential, token in self._tokens.items():
            needed += sum(last.size for last in token.last_lists.values())
            # An install may only generate, or have only teams' tokens. Its own may fail then.
            is_named = credential in named and named != (OWN_TOKEN,)
            has_failed = token.has_failed and (self._context.settings.source or is_named)
            if self._policy and is_good and not has_failed:
                token.last_good = self._clock()
        metrics.LIST_CACHE_USAGE.set(usage := needed / fetcher.MAX_LISTS_BYTES)
        if usage > 1 and self._is_due("warn", _WARN_AGAIN_SECONDS):
            log.warning(
                "The vaults in use need %.0f %% of the cache of lists, which holds about 100,000 "
                "items. Changes are still noticed, but a sync lists its vault again if that is not "
                "cached. Move the items that no Secret reads to other vaults.",
                100 * usage,
            )


class Sweeper:
    """Carries out the sweeps that are due. One that outlasts a call goes on in the next."""

    def __init__(self, context: Context, schedule: Schedule, staleness: StalenessCheck) -> None:
        self.is_failing = False  # Whether Secrets could not be listed, when that was last tried.
        self._context, self._clock = context, context.clock
        self._schedule, self._staleness = schedule, staleness
        self._running: dict[SweepScope, Iterator[bool]] = {}
        self.paced: list[SweepScope] = []  # The sweep of each paced write in this call.

    def run(self, until: float, *, only_items: bool = False) -> None:
        """Take the narrowest and newest first, so that a widely shared item holds up no other."""
        for scope in self._schedule.take_due(self._running, only_items=only_items):
            self._running[scope] = self._sweep(scope)
        scopes = [scope for scope in reversed(self._running) if scope.is_narrow or not only_items]
        scopes.sort(key=lambda scope: (not scope.item_ids, not scope.is_narrow))
        while scopes := [scope for scope in scopes if self._advance(scope, until)]:
            time.sleep(_SLICE_SECONDS)

    def _advance(self, scope: SweepScope, until: float) -> bool:
        """Go on with a sweep. Return whether it waits for syncs, which must not stop the others."""
        while self._clock() < until and scope not in self.paced[MAX_PACED_WRITES_PER_CALL - 1 :]:
            try:
                is_waiting, self.is_failing = next(self._running[scope], None), False
            except (ClusterError, AskAgain) as error:
                is_waiting, self.is_failing = None, True
                log.warning("The watch cannot list Secrets: %s", error)
                self._schedule.add(scope, _RETRY_SECONDS)
            if is_waiting is None:
                del self._running[scope]
            if is_waiting is not False:
                return bool(is_waiting)
        return False

    def _listed(self, scope: SweepScope) -> Iterator[Resource]:
        """List a scope's Secrets. A wide one has all pushes too, so that an outage reaches them."""
        cluster = self._context.cluster
        raws = cluster.list(
            Address("v1", "Secret"),
            labels=scope.selector,
            only_metadata=True,
            cached=scope.is_narrow,
        )
        secrets = map(Resource, raws)
        if scope.is_narrow:
            # Rare items come first. Among the rest, namespaces take turns.
            turns = defaultdict[str, Iterator[int]](itertools.count)
            listed = sorted(secrets, key=lambda secret: next(turns[secret.namespace]))
            sharing = Counter(secret.labels.get(ITEM_LABEL) for secret in listed)
            yield from sorted(listed, key=lambda secret: sharing[secret.labels.get(ITEM_LABEL)])
            return
        with self._staleness.full_sweep() if scope == EVERYTHING else contextlib.nullcontext():
            yield from secrets
            if self._context.settings.allow_writes:
                try:
                    pushes = Address(PUSH.api_version, PUSH.name)
                    yield from map(Resource, cluster.list(pushes, only_metadata=True))
                except Forbidden as error:
                    log.warning("The watch cannot list OnePasswordPushes: %s", error)

    def _sweep(self, scope: SweepScope) -> Iterator[bool]:
        """Check a scope's Secrets, and yield after each step whether it waits for syncs."""
        context, nudged = self._context, _Nudged()
        for secret in self._listed(scope):
            is_served = context.settings.serves(secret.namespace)
            if is_served and secret.kind == PUSH.name:
                self._check(secret, scope, nudged)
            elif is_served:
                if patch := plan_owned.orphan_patch(secret):
                    with contextlib.suppress(AskAgain, ClusterError):  # The next sweep tries again.
                        context.cluster.patch(secret, patch)
                for record_id in list(map(records.id_of, records.views(secret))):
                    secret = self._check(records.view(secret, record_id), scope, nudged) or secret
            yield False
            # Wait for the first of two batches. Not long: a failed sync leaves its Secret as it is.
            while len(nudged) >= 2 * NUDGES_PER_BATCH:
                at, namespace, name, version = nudged[NUDGES_PER_BATCH - 1]
                is_recent = time.monotonic() - at < _ANSWER_SECONDS
                live = is_recent and context.live_secret(namespace, name)
                if not (is_waiting := bool(live and live.version == version)):
                    del nudged[:NUDGES_PER_BATCH]
                yield is_waiting

    def _check(self, secret: Resource, scope: SweepScope, nudged: _Nudged) -> Resource | None:
        """Check one record of a Secret, and return the Secret if it was nudged."""
        try:
            with self._context.connections.for_one_call(timeouts=0.25):
                again_in, is_paced, written = self._staleness.check(secret)
        except AskAgain:
            again_in, is_paced, written = CheckResult(_RETRY_SECONDS)
        except (Problem, ClusterError) as error:
            if isinstance(error, ClusterError):
                log.warning("A nudge failed: %s", error)
            self._schedule.add(sweeps.retry_scope(secret, scope), _REFUSED_RETRY_SECONDS, math.inf)
            return None
        if again_in is not None:
            self._schedule.add(sweeps.retry_scope(secret, scope), again_in)
        if is_paced:
            self.paced.append(scope)
        elif written:
            nudged.append((time.monotonic(), written.namespace, written.name, written.version))
        return written
