"""One connection to 1Password for each token, with its own client, cache, backoffs and quota.

Nothing that one token has read is served to another. A token whose file changes counts as another,
since it may see other vaults, and should not wait out the backoff of the one that it replaces.
"""

import threading
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NoReturn, cast

from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import Problem, Reason
from ophooks.onepassword import lists, policy
from ophooks.onepassword.catalog import Catalog
from ophooks.onepassword.fetcher import WAIT_TIMEOUT_SECONDS, Fetcher, Limits
from ophooks.onepassword.items import ItemVersion, Vault
from ophooks.onepassword.policy import Credential, NamespaceRules
from ophooks.onepassword.sender import Sender
from ophooks.onepassword.source import Client, VaultReader
from ophooks.settings import Connect, ServiceAccount, SettingError, Settings, Source, Tokens

_STAND_IN = Connect("", Tokens(""), None)


@dataclass(frozen=True)
class NoToken:
    """Stands in for the client of a token that is missing or cannot be used."""

    reason: Reason
    message: str
    serves_unlisted = False

    def refuse(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Problem(self.reason, self.message)

    vaults = summaries = item = file = write = refuse


@dataclass(frozen=True, eq=False)
class Connection:
    credential: Credential
    source: Source | NoToken
    client: Client
    catalog: Catalog
    sender: Sender

    @property
    def is_connect(self) -> bool:
        return not isinstance(self.source, ServiceAccount)

    @property
    def label(self) -> str:
        """The metrics' label `token`. It is empty for the install's own token."""
        return self.credential.token


def new_client(source: Source) -> Client:
    """Return a 1Password client. Only the kind in use is imported, to save memory."""
    if isinstance(source, Connect):
        from ophooks.onepassword.connect.client import ConnectClient

        return ConnectClient(source)
    from ophooks.onepassword.service_account.client import ServiceAccountClient

    return ServiceAccountClient(source)


class Connections:
    """`stand_in`, such as a vault file, is the client of every token. None is read then."""

    def __init__(
        self,
        settings: Settings,
        clock: Callable[[], float] = time.monotonic,
        timeout: float = WAIT_TIMEOUT_SECONDS,
        stand_in: VaultReader | None = None,
        make_client: Callable[[Source], Client] = new_client,
    ) -> None:
        self.settings, self._stand_in, self._make_client = settings, stand_in, make_client
        self.limits = Limits(clock, timeout)
        self.limits.has_threads = stand_in is None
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
        made = self._connect(credential, source)  # Not under the lock: the SDK is slow to import.
        with self._lock:
            if self._open.get(credential) is last:
                self._open[credential] = made
            return self._open.get(credential, made)

    def for_vault(
        self, rules: NamespaceRules, vault: str, held: ItemVersion | None = None
    ) -> Connection:
        """Return the connection that a path uses. The caller checks the grant of its token."""

        def listed(credential: Credential) -> list[Vault]:
            return self.get(credential).catalog.first_vaults()

        if credential := rules.credential_for(vault, listed, held):
            return self.get(credential)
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
        if self._stand_in:
            return _STAND_IN
        try:
            return self.settings.source_for(*credential)
        except SettingError as error:
            was_set = self.settings.source and not credential.token
            return NoToken(Reason.UNAUTHORIZED if was_set else Reason.NOT_CONFIGURED, str(error))

    def _connect(self, credential: Credential, source: Source | NoToken) -> Connection:
        client = cast("Client | None", self._stand_in) or (
            source if isinstance(source, NoToken) else self._make_client(source)
        )
        ttls = lists.ttls_for(self.settings, is_connect=not isinstance(source, ServiceAccount))
        catalog = Catalog(client, ttls, Fetcher(self.limits, credential.token))
        sender = Sender(client, credential.token, self.limits.timeout / 2)
        return Connection(credential, source, client, catalog, sender)
