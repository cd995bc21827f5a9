"""Turn Connect's JSON into vaults and items.

Unknown keys are fine, and an empty value may be null or left out. Anything of the wrong shape
raises one of `MALFORMED`, since a garbled reply that passed for an empty item would empty a Secret.
A field of the type `Any` is one whose shape must not spoil the rest of the reply.
"""

from datetime import UTC, datetime
from typing import Annotated, Any

from msgspec import Meta, Struct, ValidationError, convert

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

# The text of these errors may quote a value.
MALFORMED = (ValidationError, ValueError, RecursionError)

_Id = Annotated[str, Meta(pattern=rf"\A{SAFE_ID}\Z")]
_Number = Annotated[int, Meta(ge=0, lt=10**18)] | bool | None
_UNDATED = datetime.min.replace(tzinfo=UTC)


class _VaultJson(Struct, rename="camel"):
    id: _Id
    name: str | None = None
    created_at: str | None = None
    content_version: _Number = None
    attribute_version: _Number = None
    items: _Number = None


class _Deletion(Struct, gc=False):
    """The marks of a deleted item. They are read first, since the rest of it may have any shape."""

    state: str | None = None
    trashed: Any = None

    @property
    def is_deleted(self) -> bool:
        return self.state == "DELETED" or self.trashed is True


class _SummaryJson(Struct, rename="camel", gc=False):
    """An item in a list. A long list decodes faster when the garbage collector skips these."""

    id: _Id
    title: str | None = None
    created_at: str | None = None
    updated_at: Any = None
    version: _Number = None
    state: str | None = None
    tags: Any = None


class _SectionJson(Struct):
    id: str | None = None
    label: str | None = None


class _FieldJson(Struct):
    id: str | None = None
    label: str | None = None
    value: str | None = None
    section: Any = None


class _UrlJson(Struct):
    label: str | None = None
    href: str | None = None
    primary: Any = None


class _FileJson(Struct):
    id: _Id
    name: str | None = None
    size: _Number = None
    section: Any = None


class _ItemJson(Struct):
    version: _Number = None
    category: Any = None
    tags: list[str] | None = None
    sections: list[_SectionJson] | None = None
    fields: list[_FieldJson] | None = None
    urls: list[_UrlJson] | None = None
    files: list[_FileJson] | None = None


class _Dependency(Struct):
    service: str | None = None
    status: str | None = None


class _Health(Struct):
    dependencies: list[_Dependency]


def vaults(reply: Any) -> list[Vault]:
    return [
        Vault(
            id=vault.id,
            title=vault.name or "",
            created=_time(vault.created_at),
            content_version=_int(vault.content_version),
            attribute_version=_int(vault.attribute_version) or 0,
            item_count=_int(vault.items),
        )
        for vault in convert(reply, list[_VaultJson])
    ]


def summaries(reply: Any) -> list[Summary]:
    marks = convert(reply, list[_Deletion])
    kept = [raw for raw, mark in zip(reply, marks, strict=True) if not mark.is_deleted]
    return [
        Summary(
            entry.id,
            entry.title or "",
            _time(entry.created_at),
            _int(entry.version),
            archived=entry.state == "ARCHIVED",
            saved=_time(entry.updated_at) if entry.updated_at else None,
            title_tags=receipts.title_tags(entry.tags),
        )
        for entry in convert(kept, list[_SummaryJson])
    ]


def item(reply: Any, vault_id: str, item_id: str) -> Item | None:
    """Return the item that was asked for, or None if it is deleted."""
    is_deleted = convert(reply, _Deletion).is_deleted
    if convert(reply.get("id"), _Id) != item_id:
        raise ValueError("another item")
    if is_deleted:
        return None
    raw = convert(reply, _ItemJson)
    labels = {listed.id or "": listed.label for listed in raw.sections or ()}

    def section(entry: _FieldJson | _FileJson) -> Section:
        link = convert(entry.section or {}, dict[str, Any])
        section_id = convert(link.get("id"), str | None) or ""
        label = labels.get(section_id) or convert(link.get("label"), str | None)
        return Section(section_id, label or "")

    stored = Item(
        ref=ItemVersion(vault_id, item_id, _int(raw.version) or 0),
        tags=frozenset(raw.tags or ()),
        fields=tuple(
            Field(field.label or "", (field.value or "").encode(), field.id or "", section(field))
            for field in raw.fields or ()
        ),
        urls=tuple(
            Url(url.label or "", (url.href or "").encode(), url.primary is True)
            for url in raw.urls or ()
        ),
        files=tuple(
            File(file.id, file.name or "", _int(file.size) or None, section(file))
            for file in raw.files or ()
        ),
        is_document=raw.category == "DOCUMENT",
    )
    return receipts.decoded(stored)


def health(reply: Any) -> dict[str, str]:
    """Return the status of each part of Connect."""
    return {part.service or "": part.status or "" for part in convert(reply, _Health).dependencies}


def _int(number: int | None) -> int | None:
    """Return a number, with true and false as 1 and 0."""
    return None if number is None else int(number)


def _time(text: Any) -> datetime:
    if text and not isinstance(text, str):
        raise ValueError("not a time")
    moment = datetime.fromisoformat(text) if text else _UNDATED
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
