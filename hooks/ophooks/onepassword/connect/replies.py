"""Read Connect's JSON.

Unknown keys are fine, and an empty value may be left out. Anything of the wrong shape raises one of
`MALFORMED`, since a garbled reply that passed for an empty item would empty a Secret.
"""

import re
from datetime import UTC, datetime
from typing import Any, TypeVar

from ophooks.base.formats import Json
from ophooks.onepassword import receipts
from ophooks.onepassword.items import (
    SAFE_ID,
    Field,
    File,
    Item,
    ItemVersion,
    Section,
    Summary,
    Url,
    Vault,
)

T = TypeVar("T")

MALFORMED = (ValueError, TypeError, RecursionError)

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
        for raw in _objects(reply)
    ]


def summaries(reply: Any) -> list[Summary]:
    return [
        Summary(
            id=_id(raw),
            title=_text(raw, "title"),
            created=_time(raw, "createdAt"),
            version=_number(raw, "version"),
            archived=_text(raw, "state") == "ARCHIVED",
            saved=_time(raw, "updatedAt") if raw.get("updatedAt") else None,
            title_tags=receipts.title_tags(raw.get("tags")),
        )
        for raw in _objects(reply)
        if not _is_deleted(raw)
    ]


def item(reply: Any, vault_id: str, item_id: str) -> Item | None:
    raw = _typed(reply, dict)
    if _id(raw) != item_id:
        raise ValueError("another item")
    if _is_deleted(raw):
        return None
    labels = {_text(one, "id"): _text(one, "label") for one in _objects(_list(raw, "sections"))}

    def section(entry: Json) -> Section:
        found = _typed(entry.get("section") or {}, dict)
        section_id = _text(found, "id")
        return Section(section_id, labels.get(section_id) or _text(found, "label"))

    found = Item(
        ref=ItemVersion(vault_id, item_id, _number(raw, "version") or 0),
        tags=frozenset(_typed(tag, str) for tag in _list(raw, "tags")),
        fields=tuple(
            Field(_text(one, "label"), _text(one, "value").encode(), _text(one, "id"), section(one))
            for one in _objects(_list(raw, "fields"))
        ),
        urls=tuple(
            Url(_text(url, "label"), _text(url, "href").encode(), url.get("primary") is True)
            for url in _objects(_list(raw, "urls"))
        ),
        files=tuple(
            File(_id(file), _text(file, "name"), _number(file, "size") or None, section(file))
            for file in _objects(_list(raw, "files"))
        ),
        is_document=raw.get("category") == "DOCUMENT",
    )
    return receipts.decoded(found)


def health(reply: Any) -> dict[str, str]:
    """Return the status of each part of Connect."""
    parts = _objects(_typed(reply, dict).get("dependencies"))
    return {_text(part, "service"): _text(part, "status") for part in parts}


def _typed(value: Any, kind: type[T]) -> T:
    if not isinstance(value, kind):
        raise TypeError(f"not a {kind.__name__}")
    return value


def _objects(value: Any) -> list[Json]:
    return [_typed(entry, dict) for entry in _typed(value, list)]


def _list(raw: Json, key: str) -> list[Any]:
    return [] if raw.get(key) is None else _typed(raw[key], list)


def _text(raw: Json, key: str) -> str:
    return "" if raw.get(key) is None else _typed(raw[key], str)


def _number(raw: Json, key: str) -> int | None:
    if raw.get(key) is None:
        return None
    if not 0 <= _typed(raw[key], int) < 10**18:
        raise ValueError("out of range")
    return int(raw[key])


def _id(raw: Json) -> str:
    found = _text(raw, "id")
    if not re.fullmatch(SAFE_ID, found):
        raise ValueError("not an ID")
    return found


def _time(raw: Json, key: str) -> datetime:
    text = _text(raw, key)
    moment = datetime.fromisoformat(text) if text else _UNDATED
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _is_deleted(raw: Json) -> bool:
    return _text(raw, "state") == "DELETED" or raw.get("trashed") is True
