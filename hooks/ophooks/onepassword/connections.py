"""One connection to 1Password for each token, with its own client, cache, backoffs and quota.

Nothing that one token has read is served to another. A token whose file changes counts as another,
since it may see other vaults, and should not wait out the backoff of the one that it replaces.
"""

import logging
import threading
import time
from collections.abc import Callable, Collection
from copy import copy
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from ophooks import metrics
from ophooks.base import problems, work
from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.onepassword import policy
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.fetcher import WAIT_TIMEOUT_SECONDS, Fetcher, Limits
from ophooks.onepassword.freshness import Ttls
from ophooks.onepassword.items import Client, ItemChange, ItemVersion, MayHaveWritten, VaultReader
from ophooks.onepassword.policy import Credential, NamespaceRules
from ophooks.settings import Connect, ServiceAccount, SettingError, Settings, Source, Tokens

log = logging.getLogger(__name__)

_MAX_WRITES, _MAX_FAILED_WRITES = 16, 2000
_STAND_IN = Connect("", Tokens(""), None)

_OnEnd = Callable[[Problem | None], None]  # It is given the failure, if any.


@dataclass(frozen=True)
class NoToken:
    """Stands in for the client of a token that is missing or cannot be used."""

    reason: Reason
    message: str
    serves_unlisted = False

    def refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Problem(self.reason, self.message)

    vaults = summaries = item = file = write = refuse


class Connection:
    def __init__(
        self, credential: Credential, source: Source | NoToken, client: Client, owner: "Connections"
    ) -> None:
        self.credential, self.source, self.client = credential, source, client
        self.label = credential.token  # The metrics' label `token`. Empty for the install's own.
        self.is_connect = not isinstance(source, ServiceAccount)
        ttls = Ttls(owner.settings, is_connect=self.is_connect)
        self.catalog = Catalog(client, ttls, Fetcher(owner.limits, self.label))
        # By the write's ID, why it failed, if this replica sent it and knows by now.
        self.failed_writes = ExpiringCache[Problem](time.monotonic, _MAX_FAILED_WRITES)
        self._write_wait, self._writing = owner.limits.timeout / 2, set[str]()

    def check_room(self) -> None:
        """Raise if too many writes are under way. None is queued, since it could then come late."""
        if len(self._writing) >= _MAX_WRITES:
            raise AskAgain("too many writes to 1Password are under way")

    def send(self, write_id: str, change: ItemChange, on_end: _OnEnd) -> None:
        """Send a write once, in a thread, and wait briefly. Only a later read shows it worked."""
        self._writing.add(write_id)
        arguments = write_id, change, on_end, (done := threading.Event())
        threading.Thread(target=self._write, args=arguments, daemon=True).start()
        work.wait(done, self._write_wait)

    def _write(self, id_: str, change: ItemChange, on_end: _OnEnd, done: threading.Event) -> None:
        failure = None
        try:
            self.client.write(change)
        except Problem as problem:
            failure = copy(problem)  # Its traceback would keep the values in memory.
        except Exception as error:
            log.exception("A write to 1Password met a bug")
            failure = MayHaveWritten(Reason.INTERNAL_ERROR, problems.internal(error).message)
        kind = "update" if change.item else "create"
        metrics.REQUESTS.labels(kind, failure.reason.value if failure else "ok", self.label).inc()
        self.failed_writes.put(id_, failure)
        self._writing.discard(id_)
        on_end(failure)
        done.set()


def new_client(source: Source) -> Client:
    """Return a 1Password client. Only the kind in use is imported, to save memory."""
    if isinstance(source, Connect):
        from ophooks.onepassword.connect import ConnectClient

        return ConnectClient(source)
    from ophooks.onepassword.service_account import ServiceAccountClient

    return ServiceAccountClient(source)


class Connections:
    """`stand_in`, such as a vault file, is the client of every token, and is read at once."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        timeout: float = WAIT_TIMEOUT_SECONDS,
        stand_in: VaultReader | None = None,
        make_client: Callable[[Source], Client] = new_client,
    ) -> None:
        self.settings, self._has_stand_in = settings, stand_in is not None
        self._make_client = (lambda _: cast("Client", stand_in)) if stand_in else make_client
        self.limits = Limits(clock, timeout, threads=stand_in is None)
        self.for_one_call = self.limits.for_one_call
        # By Secret and path, the token under which this replica has seen it after a move.
        self.moved_to = ExpiringCache[str](clock)
        self._lock = threading.Lock()
        self._open: dict[Credential, Connection] = {}

    def get(self, credential: Credential) -> Connection:
        """Return a token's connection. If the token is missing, each request says so."""
        source = self._source(credential)
        if (last := self._open.get(credential)) and last.source == source:
            return last
        # Not under the lock: the SDK is slow to import.
        client = source if isinstance(source, NoToken) else self._make_client(source)
        made = Connection(credential, source, client, self)
        with self._lock:
            if self._open.get(credential) is last:
                self._open[credential] = made
            return self._open.get(credential, made)

    def for_vault(self, rules: NamespaceRules, vault: str, held: ItemVersion | None) -> Connection:
        """Return the connection that a path uses. The caller checks the grant of its token."""
        if chosen := rules.credential_for(vault, lambda by: self.get(by).catalog.vaults(), held):
            return self.get(chosen)
        if not rules.is_policy_empty:
            raise policy.denied(rules.namespace, vault)
        if isinstance(own := self._source(policy.OWN_TOKEN), NoToken):
            own.refuse()  # An install for generated secrets needs a token before it needs rules.
        raise policy.no_rules()

    def keep_only(self, credentials: Collection[Credential]) -> None:
        """Drop the tokens that the policy no longer names, and all that they have read."""
        with self._lock:
            self._open = {key: kept for key, kept in self._open.items() if key in credentials}

    def _source(self, credential: Credential) -> Source | NoToken:
        try:
            return _STAND_IN if self._has_stand_in else self.settings.source_for(*credential)
        except SettingError as error:
            was_set = self.settings.source and not credential.token
            return NoToken(Reason.UNAUTHORIZED if was_set else Reason.NOT_CONFIGURED, str(error))
