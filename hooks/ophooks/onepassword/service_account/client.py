"""Read and write 1Password with a service account, through 1Password's own SDK.

Items come out as Connect would give them. Most of the SDK's errors are bare exceptions, so they are
told apart by their text. That text is not documented, so none of it is passed on.
"""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from importlib import metadata
from typing import Any, TypeVar

import onepassword as sdk

from ophooks import settings
from ophooks.base.problems import Problem, Reason
from ophooks.onepassword import receipts
from ophooks.onepassword.items import (
    NO_SECTION,
    Field,
    File,
    Item,
    ItemChange,
    ItemVersion,
    Section,
    Summary,
    Url,
    Vault,
)
from ophooks.onepassword.service_account import writes
from ophooks.onepassword.source import DEADLINE_SECONDS, MayHaveWritten, current_token

T = TypeVar("T")

Authenticate = Callable[..., Awaitable[Any]]

# The SDK does not say when a limit ends. The limits are by the hour and by the day.
FIRST_BACK_OFF_SECONDS = 15 * 60
LONGEST_BACK_OFF_SECONDS = 60 * 60

# Item times have whole seconds. The rest allows for a clock that is ahead of 1Password's.
RECENT_EDIT = timedelta(seconds=60)

# What the SDK's errors say, at sign-in or later. Any other error counts as an outage.
PHRASES = {
    "rate limit exceeded": Reason.RATE_LIMITED,
    "you are not authenticated": Reason.UNAUTHORIZED,
    "bad credentials": Reason.UNAUTHORIZED,
    "invalid service account token": Reason.UNAUTHORIZED,
    "bad service account token": Reason.UNAUTHORIZED,
    "have the right permissions": Reason.FORBIDDEN,
    "vault couldn't be found": Reason.VAULT_NOT_FOUND,
    "item couldn't be found": Reason.ITEM_NOT_FOUND,
    "item is not in an active state": Reason.ITEM_NOT_FOUND,
    "file couldn't be found": Reason.FILE_UNAVAILABLE,
}
_MESSAGES = {
    Reason.RATE_LIMITED: "The service account has reached a rate limit, so ophooks pauses its "
    "requests. Raise WATCH_INTERVAL, find what else uses the account's quota, or use Connect.",
    Reason.UNAUTHORIZED: "1Password refuses the token. Check OP_SERVICE_ACCOUNT_TOKEN; it may "
    "have expired or been revoked.",
    Reason.FORBIDDEN: "1Password denies access. Check that the service account may read the vault.",
    Reason.VAULT_NOT_FOUND: "1Password lists the vault but does not serve it. Check that it was "
    "not just deleted.",
    Reason.ITEM_NOT_FOUND: "1Password lists the item but does not serve it. Check that it was not "
    "just archived or deleted.",
    Reason.FILE_UNAVAILABLE: "1Password does not serve a file of the item, so nothing of the item "
    "is written. If this lasts, attach the file again.",
    Reason.UNREACHABLE: "A request to 1Password failed. Check the network, and 1Password's status.",
}


class _BackOff:
    """The pause after a rate limit."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._until = clock()
        self.seconds = 0.0

    def check(self) -> None:
        if self._clock() < self._until:
            raise _problem(Reason.RATE_LIMITED)

    def start(self) -> None:
        with self._lock:
            # Calls that were under way together meet the same limit, and count once.
            if self._clock() >= self._until:
                longer = max(FIRST_BACK_OFF_SECONDS, 2 * self.seconds)
                self.seconds = min(longer, LONGEST_BACK_OFF_SECONDS)
                self._until = self._clock() + self.seconds


class ServiceAccountClient:
    # The SDK serves no archived item, and a call that fails still counts against the quota.
    serves_unlisted = False

    def __init__(
        self,
        config: settings.ServiceAccount,
        authenticate: Authenticate | None = None,
        clock: Callable[[], float] = time.monotonic,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._config = config
        self._authenticate = authenticate or sdk.Client.authenticate
        self._now = now
        self._lock = threading.Lock()
        self._session: tuple[str, Any] | None = None
        # Writes have a lower limit of their own, which must not stop reads.
        self._reads, self._writes = _BackOff(clock), _BackOff(clock)

    def vaults(self) -> list[Vault]:
        return [
            Vault(
                vault.id,
                vault.title,
                _zoned(vault.created_at),
                vault.content_version,
                item_count=vault.active_item_count,
            )
            for vault in self._call(lambda client: client.vaults.list())
        ]

    def summaries(self, vault_id: str) -> list[Summary]:
        states = sdk.ItemListFilterByStateInner(active=True, archived=False)
        active, asked = sdk.ItemListFilterByState(content=states), self._now()
        return [
            Summary(
                id=item.id,
                title=item.title,
                created=_zoned(item.created_at),
                version=None,
                updated=_settled(item.updated_at, asked),
                title_tags=receipts.title_tags(item.tags),
            )
            for item in self._call(lambda client: client.items.list(vault_id, active))
        ]

    def item(self, vault_id: str, item_id: str) -> Item:
        asked = self._now()
        item = self._call(lambda client: client.items.get(vault_id, item_id))
        sections = {one.id: Section(one.id, one.title) for one in item.sections}
        files = [(one.attributes, sections.get(one.section_id, NO_SECTION)) for one in item.files]
        if item.document:
            files.append((item.document, NO_SECTION))
        found = Item(
            ref=ItemVersion(vault_id, item_id, item.version),
            tags=frozenset(item.tags),
            fields=tuple(_fields(item, sections)),
            urls=tuple(
                Url(site.label, site.url.encode(), primary=index == 0)
                for index, site in enumerate(item.websites)
            ),
            files=tuple(File(file.id, file.name, file.size, section) for file, section in files),
            updated=_settled(item.updated_at, asked),
            is_document=item.category is sdk.ItemCategory.DOCUMENT,
        )
        return receipts.decoded(found)

    def file(self, item: Item, file: File) -> bytes:
        attributes = sdk.FileAttributes(id=file.id, name=file.label, size=file.size or 0)
        where = item.ref.vault_id, item.ref.item_id, attributes
        return bytes(self._call(lambda client: client.items.files.read(*where)))

    def write(self, change: ItemChange) -> None:
        try:
            self._call(lambda client: writes.write(client, change), self._writes)
        except Problem as problem:
            if problem.reason is Reason.UNREACHABLE:
                raise MayHaveWritten(problem.reason, problem.message) from None
            raise

    def _call(self, request: Callable[[Any], Awaitable[Any]], limit: _BackOff | None = None) -> Any:
        limit = limit or self._reads
        limit.check()
        try:
            result = _run(request(self._client()))
        except Problem:
            raise
        except Exception as error:  # noqa: BLE001 - the SDK has no narrower type.
            reason = _reason(error)
            if reason is Reason.RATE_LIMITED:
                limit.start()
            raise _problem(reason) from None
        limit.seconds = 0
        return result

    def _client(self) -> Any:
        token = current_token(self._config.token)
        with self._lock:
            if self._session is None or self._session[0] != token:
                self._session = token, self._sign_in(token)
            return self._session[1]

    def _sign_in(self, token: str) -> Any:
        version = f"v{metadata.version('ophooks')}"
        integration = {"integration_name": "ophooks", "integration_version": version}
        return _run(self._authenticate(auth=token, **integration))


def _run(call: Awaitable[T]) -> T:
    return asyncio.run(asyncio.wait_for(call, DEADLINE_SECONDS))


def _fields(item: Any, sections: dict[str, Section]) -> Iterator[Field]:
    """Yield an item's fields. As in Connect, the notes and an SSH key's parts are among them."""
    yield Field("notesPlain", item.notes.encode(), "notesPlain")
    for field in item.fields:
        section = sections.get(field.section_id, NO_SECTION)
        yield Field(field.title, field.value.encode(), field.id, section)
        if isinstance(field.details, sdk.ItemFieldDetailsSshKey) and (key := field.details.content):
            for part in ("public_key", "fingerprint", "key_type"):
                yield Field(part.replace("_", " "), getattr(key, part).encode(), part, section)


def _settled(updated: datetime, asked: datetime) -> datetime | None:
    """Return the time of an item's last edit, or None if a further edit could get the same time.

    An item without a time counts as changed at the next list of its vault.
    """
    return _zoned(updated) if asked - _zoned(updated) > RECENT_EDIT else None


def _zoned(moment: datetime) -> datetime:
    """Return a time that can be compared with ours. The SDK drops the zone, which is UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _reason(error: Exception) -> Reason:
    if isinstance(error, sdk.RateLimitExceededException):
        return Reason.RATE_LIMITED
    text = str(error)
    return next((PHRASES[phrase] for phrase in PHRASES if phrase in text), Reason.UNREACHABLE)


def _problem(reason: Reason) -> Problem:
    return Problem(reason, _MESSAGES[reason])
