"""Turn Connect's JSON into vaults and items.

Unknown keys are fine, and an empty value may be null or left out. Anything of the wrong shape
raises one of `MALFORMED`, since a garbled reply that passed for an empty item would empty a Secret.
"""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

from ophooks.base.formats import Json
from ophooks.onepassword import items, receipts
from ophooks.onepassword.items import Field, File, Item, ItemVersion, Section, Summary, Url, Vault

T = TypeVar("T")

# The text of these errors may quote a value.
MALFORMED = (ValueError, RecursionError)

_UP = ("ACTIVE", "AVAILABLE")
# Connect's text reaches no label or message, so any other part is left out. A healthy server,
# which has its data and serves it, can still say that it has not used 1Password yet.
_HEALTHY = {"1Password": (*_UP, "UNINITIALIZED"), "account_data": _UP, "sqlite": _UP, "sync": _UP}
_ID = re.compile(items.SAFE_ID)
_UNDATED = datetime.min.replace(tzinfo=UTC)


def vaults(reply: Any) -> list[Vault]:
    return [
        Vault(
            id=_id(raw),
            title=_text(raw, "name"),
            created=_time(raw, "createdAt"),
            content_version=_number(raw, "contentVersion"),
            attribute_version=_number(raw, "attributeVersion") or 0,
            item_count=_number(raw, "items"),
        )
        for raw in _list_of(dict, reply)
    ]


def summaries(reply: Any) -> list[Summary]:
    return [
        Summary(
            id=_id(raw),
            title=_text(raw, "title"),
            created=_time(raw, "createdAt"),
            version=_number(raw, "version"),
            archived=raw.get("state") == "ARCHIVED",
            saved=_time(raw, "updatedAt") if raw.get("updatedAt") else None,
            own_tags=receipts.own_tags(raw.get("tags")),
        )
        for raw in _list_of(dict, reply)
        if not _is_deleted(raw)
    ]


def item(reply: Any, vault_id: str, item_id: str) -> Item | None:
    """Return the item that was asked for, or None if it is deleted."""
    if _id(_typed(dict, reply)) != item_id:
        raise ValueError("another item")
    if _is_deleted(reply):
        return None

    def each(key: str, kind: type = dict) -> list[Any]:
        return [] if reply.get(key) is None else _list_of(kind, reply[key])

    labels = {_text(raw, "id"): _text(raw, "label") for raw in each("sections")}

    def section(entry: Json) -> Section:
        link = _typed(dict, entry.get("section") or {})
        return Section(_text(link, "id"), labels.get(_text(link, "id")) or _text(link, "label"))

    is_ssh_item = reply.get("category") == "SSH_KEY"

    def field(raw: Json) -> Field:
        label, value, field_id = _text(raw, "label"), _text(raw, "value"), _text(raw, "id")
        # After a save through Connect, only the ID shows which field is the key.
        is_key = raw.get("type") == "SSHKEY" or (is_ssh_item and field_id == "private_key")
        return Field(label, value.encode(), field_id, section(raw), is_ssh_key=is_key)

    fields = tuple(map(field, each("fields")))
    stored = Item(
        ref=ItemVersion(vault_id, item_id, _number(reply, "version") or 0),
        tags=frozenset(each("tags", str)),
        fields=fields,
        urls=tuple(
            Url(_text(raw, "label"), _text(raw, "href").encode(), raw.get("primary") is True)
            for raw in each("urls")
        ),
        files=tuple(
            File(_id(raw), _text(raw, "name"), _number(raw, "size") or None, section(raw))
            for raw in each("files")
        ),
        is_document=reply.get("category") == "DOCUMENT",
        breaks_on_save=is_ssh_item or any(entry.is_ssh_key for entry in fields),
    )
    return receipts.decoded(stored)


def health(reply: Any) -> dict[str, bool]:
    """Return whether each part of Connect is healthy."""
    listed = _list_of(dict, _typed(dict, reply).get("dependencies"))
    statuses = {_text(part, "service"): _text(part, "status") for part in listed}
    return {part: statuses[part] in good for part, good in _HEALTHY.items() if part in statuses}


def _typed(kind: type[T], value: Any) -> T:
    if isinstance(value, kind):
        return value
    raise ValueError(f"not a {kind.__name__}")  # A TypeError would be a bug of ours.


def _list_of(kind: type[T], value: Any) -> list[T]:
    return [_typed(kind, entry) for entry in _typed(list, value)]


def _text(raw: Json, key: str) -> str:
    return "" if raw.get(key) is None else _typed(str, raw[key])


def _number(raw: Json, key: str) -> int | None:
    if raw.get(key) is None:
        return None
    if not 0 <= _typed(int, raw[key]) < 10**18:
        raise ValueError("out of range")
    return int(raw[key])


def _id(raw: Json) -> str:
    if match := _ID.fullmatch(_text(raw, "id")):
        return match[0]
    raise ValueError("not an ID")


def _time(raw: Json, key: str) -> datetime:
    text = _text(raw, key)
    moment = datetime.fromisoformat(text) if text else _UNDATED
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_deleted(raw: Json) -> bool:
    return _text(raw, "state") == "DELETED" or raw.get("trashed") is True
