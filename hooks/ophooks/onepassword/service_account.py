"""Read and write 1Password with a service account, through 1Password's own SDK.

Items come out as Connect would give them. Most of the SDK's errors are bare exceptions, so they are
told apart by their text. That text is not documented, so none of it is passed on.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

import onepassword as sdk

from ophooks import settings
from ophooks.base import problems
from ophooks.base.backoff import Backoff
from ophooks.base.problems import Problem, Reason
from ophooks.onepassword import items, receipts
from ophooks.onepassword.items import Field, File, Item, ItemChange, Section, Summary, Vault
from ophooks.version import VERSION

log = logging.getLogger(__name__)

_Ask = Callable[[Any], Awaitable[Any]]  # It is given the SDK's client.
_INTEGRATION = {"integration_name": "ophooks", "integration_version": f"v{VERSION}"}
# The SDK does not say when a limit ends. The limits are by the hour and by the day.
_BACKOFF = Backoff(first=15 * 60, longest=60 * 60)
# Item times have whole seconds. The rest allows for a clock that is ahead of 1Password's.
RECENT_EDIT = timedelta(seconds=60)
# These come from a fault in the code or the install, so they must not pass for an outage.
_BUGS = (AssertionError, AttributeError, ImportError, LookupError, NameError, TypeError)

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
    "bad input passed by the user": Reason.BAD_REPLY,
}
_NOT_FOUND = "resource not found"  # It does not say what, so the request must.
_MESSAGES = {
    Reason.RATE_LIMITED: "The service account has reached a rate limit, so ophooks pauses its "
    "requests. Raise WATCH_INTERVAL, find what else uses the account's quota, or use Connect.",
    Reason.UNAUTHORIZED: "1Password refuses the token. Check {token}; it may have expired or been "
    "revoked.",
    Reason.FORBIDDEN: "1Password denies access. Check that the service account may read the vault.",
    Reason.VAULT_NOT_FOUND: "1Password lists the vault but does not serve it. Check that it was "
    "not just deleted.",
    Reason.ITEM_NOT_FOUND: "1Password lists the item but does not serve it. Check that it was not "
    "just archived or deleted.",
    Reason.FILE_UNAVAILABLE: "1Password does not serve a file of the item, so nothing of the item "
    "is written. If this lasts, attach the file again.",
    Reason.BAD_REPLY: "1Password refuses a request as invalid. Check that the 1Password app can "
    "open the item. If it can, ophooks may need a newer SDK.",
    Reason.UNREACHABLE: "A request to 1Password failed. Check the network, and 1Password's status.",
}

# What the SDK's errors say when nothing was written.
_WRITE_REFUSALS = {
    "have the right permissions": Reason.READ_ONLY,
    "not sufficient permissions": Reason.READ_ONLY,
    "item is not up to date": Reason.SOURCE_BEHIND,
    "race condition when updating items": Reason.SOURCE_BEHIND,
    "a conflict occurred on the server": Reason.SOURCE_BEHIND,
    "item is too big": Reason.TOO_LARGE,
    "tags list contains": Reason.ITEM_NOT_WRITABLE,
    "duplicate field ids": Reason.WRITE_CONFLICT,
    "bad request body": Reason.WRITE_REFUSED,
    "bad input passed by the user": Reason.WRITE_REFUSED,
    "invalid user input": Reason.WRITE_REFUSED,
    "Editing is not supported": Reason.WRITE_REFUSED,
}
_WRITE_ADVICE = {
    Reason.READ_ONLY: "Use a service account that may write to the vault.",
    Reason.SOURCE_BEHIND: "Another write to the item or its vault came first.",
    Reason.ITEM_NOT_WRITABLE: "Its SDK saves no item with a tag that is blank, repeated or not "
    "ASCII. Rename that tag in 1Password, or name another item.",
    Reason.WRITE_CONFLICT: "Its SDK saves no item in which two fields have one ID. Name another "
    "item, or add those fields anew in 1Password.",
    Reason.TOO_LARGE: "The item would be too large. Write fewer or smaller values.",
    Reason.WRITE_REFUSED: "It takes the item for invalid. The item may have a field that the SDK "
    "cannot save, or a title or value that is too long.",
}


class ServiceAccountClient:
    # The SDK serves no archived item, and a call that fails still counts against the quota.
    serves_unlisted = False

    def __init__(
        self,
        config: settings.ServiceAccount,
        authenticate: Callable[..., Awaitable[Any]] | None = None,
        clock: Callable[[], float] = time.monotonic,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._token, self._clock, self._now = config.token.one(), clock, now
        self._authenticate = authenticate or sdk.Client.authenticate
        self._session: Any = None
        self._sign_in_lock, self._pause_lock = threading.Lock(), threading.Lock()
        # After a rate limit. Writes have a lower one of their own, which must not stop reads.
        self._paused_until = {"read": clock(), "write": clock()}
        self._pause_seconds = {"read": 0.0, "write": 0.0}

    def vaults(self) -> list[Vault]:
        return [
            Vault(v.id, v.title, _zoned(v.created_at), v.content_version, 0, v.active_item_count)
            for v in self._call(lambda api: api.vaults.list())
        ]

    def summaries(self, vault_id: str) -> list[Summary]:
        asked, listed = self._now(), self._call(partial(_list, vault_id), Reason.VAULT_NOT_FOUND)
        return [_summary(item, _settled(item.updated_at, asked)) for item in listed]

    def item(self, vault_id: str, item_id: str) -> Item:
        asked = self._now()
        item = self._call(lambda api: api.items.get(vault_id, item_id), Reason.ITEM_NOT_FOUND)
        sections = {part.id: Section(part.id, part.title) for part in item.sections}
        files = [(f.attributes, sections.get(f.section_id, Section())) for f in item.files]
        if item.document:
            files.append((item.document, Section()))
        stored = Item(
            ref=items.ItemVersion(vault_id, item_id, item.version),
            tags=frozenset(item.tags),
            fields=tuple(_fields(item, sections)),
            urls=tuple(
                items.Url(site.label, site.url.encode(), primary=index == 0)
                for index, site in enumerate(item.websites)
            ),
            files=tuple(File(file.id, file.name, file.size, section) for file, section in files),
            updated=_settled(item.updated_at, asked),
            is_document=item.category is sdk.ItemCategory.DOCUMENT,
        )
        return receipts.decoded(stored)

    def file(self, item: Item, file: File) -> bytes:
        attributes = sdk.FileAttributes(id=file.id, name=file.label, size=file.size or 0)
        where = item.ref.vault_id, item.ref.item_id, attributes
        return bytes(self._call(lambda api: api.items.files.read(*where), Reason.FILE_UNAVAILABLE))

    def write(self, change: ItemChange) -> None:
        missing = Reason.ITEM_NOT_FOUND if change.item else Reason.VAULT_NOT_FOUND
        self._call(partial(_update if change.item else _create, change), missing, "write")

    def _call(self, ask: _Ask, missing: Reason = Reason.UNAUTHORIZED, kind: str = "read") -> Any:
        """Send a request. `missing` is the reason if what it is about does not exist."""
        if self._clock() < self._paused_until[kind]:
            raise Problem(Reason.RATE_LIMITED, _MESSAGES[Reason.RATE_LIMITED])
        unclear = items.MayHaveWritten if kind == "write" else Problem
        try:
            with self._sign_in_lock:
                if self._session is None:
                    sign_in = self._authenticate(auth=self._token.text, **_INTEGRATION)
                    self._session = asyncio.run(asyncio.wait_for(sign_in, items.DEADLINE_SECONDS))
            result = asyncio.run(asyncio.wait_for(ask(self._session), items.DEADLINE_SECONDS))
        except Problem:
            raise
        except _BUGS as error:
            log.exception("A request to 1Password met a bug")
            raise unclear(Reason.INTERNAL_ERROR, problems.internal(error).message) from None
        except Exception as error:  # noqa: BLE001 - the SDK has no narrower type.
            if kind == "write" and (refused := _reason_in(error, _WRITE_REFUSALS)):
                raise _refusal(refused) from None
            reason = _reason_in(error, PHRASES | {_NOT_FOUND: missing}) or Reason.UNREACHABLE
            if isinstance(error, sdk.RateLimitExceededException):
                reason = Reason.RATE_LIMITED
            with self._pause_lock:
                # Calls that were under way together meet the same limit, and count once.
                if reason is Reason.RATE_LIMITED and self._clock() >= self._paused_until[kind]:
                    self._pause_seconds[kind] = _BACKOFF.after(self._pause_seconds[kind])
                    self._paused_until[kind] = self._clock() + self._pause_seconds[kind]
            failure = unclear if reason is Reason.UNREACHABLE else Problem
            raise failure(reason, _MESSAGES[reason].format(token=self._token.name)) from None
        self._pause_seconds[kind] = 0
        return result


async def _list(vault_id: str, api: Any, *, archived: bool = False) -> Any:
    states = sdk.ItemListFilterByStateInner(active=not archived, archived=archived)
    return await api.items.list(vault_id, sdk.ItemListFilterByState(content=states))


def _summary(item: Any, updated: datetime | None = None) -> Summary:
    is_archived, tags = item.state is sdk.ItemState.ARCHIVED, receipts.own_tags(item.tags)
    created = _zoned(item.created_at)
    return Summary(item.id, item.title, created, None, is_archived, updated, own_tags=tags)


def _fields(item: Any, sections: dict[str, Section]) -> Iterator[Field]:
    """Yield an item's fields. As in Connect, the notes and an SSH key's parts are among them."""
    yield Field("notesPlain", item.notes.encode(), "notesPlain")
    for field in item.fields:
        section = sections.get(field.section_id, Section())
        is_key = field.field_type is sdk.ItemFieldType.SSHKEY
        yield Field(field.title, field.value.encode(), field.id, section, is_ssh_key=is_key)
        if isinstance(field.details, sdk.ItemFieldDetailsSshKey) and (key := field.details.content):
            for part in ("public_key", "fingerprint", "key_type"):
                yield Field(part.replace("_", " "), getattr(key, part).encode(), part, section)


def _settled(updated: datetime, asked: datetime) -> datetime | None:
    """Return None, which counts as a change, while a further edit could get the same time."""
    return _zoned(updated) if asked - _zoned(updated) > RECENT_EDIT else None


def _zoned(moment: datetime) -> datetime:
    """Return a time that can be compared with ours. The SDK drops the zone, which is UTC."""
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _reason_in(error: Exception, phrases: dict[str, Reason]) -> Reason | None:
    """Return the reason for the first of the phrases that an error's text has."""
    return next((reason for phrase, reason in phrases.items() if phrase in str(error)), None)


async def _create(change: ItemChange, api: Any) -> None:
    if change.is_generated:
        listed = await _list(change.vault_id, api, archived=True)  # Polled lists leave those out.
        receipts.check_never_stored(change.title, map(_summary, listed))
    item = sdk.ItemCreateParams(
        category=sdk.ItemCategory.SECURENOTE,
        vault_id=change.vault_id,
        title=change.title,
        tags=list(change.tags),
        fields=list(map(_new_field, change.fields)),
    )
    await api.items.create(item)


async def _update(change: ItemChange, api: Any) -> None:
    """Save the whole item, which is all that the SDK can do. The rest goes back as it came."""
    assert change.item
    item = await api.items.get(change.vault_id, change.item.item_id)
    if item.version != change.item.version:
        raise _refusal(Reason.SOURCE_BEHIND)
    texts = {field.id: field.text for field in change.fields if not field.is_new}
    item.notes = texts.get("notesPlain", item.notes)
    for field in item.fields:
        field.value = texts.get(field.id, field.value)
        field.section_id = field.section_id or None  # The SDK gives an empty ID, but refuses it.
    item.fields += [_new_field(field) for field in change.fields if field.is_new]
    await api.items.put(item)


def _new_field(field: items.FieldChange) -> Any:
    concealed = sdk.ItemFieldType.CONCEALED
    return sdk.ItemField(id=field.id, title=field.label, field_type=concealed, value=field.text)


def _refusal(reason: Reason) -> Problem:
    return Problem(reason, f"1Password refuses the write. {_WRITE_ADVICE[reason]}")
