"""How an item is named, what 1Password holds, and the calls that every client has for that."""

import re
from dataclasses import dataclass, field
from datetime import datetime
from typing import ClassVar, NamedTuple, Protocol

from ophooks.base.problems import Problem, Reason, invalid, quoted

MAX_PATH_LENGTH = 2048
# To one item, by one Secret or manifest. 1Password publishes no limit.
MAX_WRITTEN_FIELDS = 100
MAX_WRITTEN_BYTES = 512 * 1024
DEADLINE_SECONDS = 11.0  # A new Connect server holds requests for up to 10 s while it first syncs.

_PATH = re.compile(r"vaults/([^/].*?)/items/(.*[^/])", re.DOTALL)
_ID = re.compile(r"[a-z0-9]{26}")
# Wider than real IDs, and still safe in a URL, a selector and a label's value.
SAFE_ID = r"[A-Za-z0-9](?:[A-Za-z0-9_-]{0,61}[A-Za-z0-9])?"
_NUMBER = "[0-9]{1,18}"
_ITEM_VERSION = re.compile(rf"vaults/({SAFE_ID})/items/({SAFE_ID})@({_NUMBER})")
_LIST_VERSION = re.compile(
    rf"({_NUMBER})/({_NUMBER})(?:@({_NUMBER}))?(?:/({SAFE_ID})@({_NUMBER})?)?(?:~([-\w.]{{1,63}}))?"
)


@dataclass(frozen=True)
class ItemPath:
    vault: str  # Each is a title or an ID, exactly as written.
    item: str

    @classmethod
    def parse(cls, text: str) -> "ItemPath":
        if len(text) > MAX_PATH_LENGTH:
            limit = f"{MAX_PATH_LENGTH} characters"
            raise invalid(f"The item path is longer than {limit}. Use IDs for titles.")
        if match := _PATH.fullmatch(text):
            return cls(match[1], match[2])
        raise invalid(
            f"{quoted(text)} is not an item path. Write vaults/VAULT/items/ITEM, with a title or "
            "an ID in each place. Where a title starts or ends with a slash, use the ID."
        )

    def __str__(self) -> str:
        return f"vaults/{self.vault}/items/{self.item}"


@dataclass(frozen=True)
class ItemVersion:
    vault_id: str
    item_id: str
    version: int

    @classmethod
    def parse(cls, text: str) -> "ItemVersion | None":
        match = _ITEM_VERSION.fullmatch(text)
        return cls(match[1], match[2], int(match[3])) if match else None

    @property
    def path(self) -> ItemPath:
        return ItemPath(self.vault_id, self.item_id)

    def is_ahead_of(self, other: "ItemVersion") -> bool:
        return self.version > other.version and self.path == other.path

    def __str__(self) -> str:
        return f"{self.path}@{self.version}"


class ListVersion(NamedTuple):
    """How recent the list of a vault's items was, when a Secret found its item there."""

    content_version: int  # The vault's, or 0 if unknown. It may stand still, or move early.
    last_saved: int  # When any listed item was last saved, in seconds since 1970.
    attribute_version: int = 0  # The vault's, or 0 if unknown.
    left_vault: str = ""  # The ID of another vault that the path led to before.
    left_version: int | None = None  # That vault's attributeVersion, or None if gone or denied.
    token: str = ""  # The name of the team's token that listed it. Another may see other vaults.

    @classmethod
    def parse(cls, text: str) -> "ListVersion | None":
        if not (match := _LIST_VERSION.fullmatch(text)):
            return None
        left_version = int(match[5]) if match[5] else None
        numbers = int(match[1]), int(match[2]), int(match[3] or 0)
        return cls(*numbers, match[4] or "", left_version, match[6] or "")

    def is_before(self, other: "ListVersion") -> bool:
        return 0 < self.content_version < other.content_version

    def is_after(self, other: "ListVersion") -> bool:
        is_saved_later = self.last_saved > other.last_saved and not self.is_before(other)
        return other.is_before(self) or is_saved_later

    def __str__(self) -> str:
        left = f"/{self.left_vault}@{'' if self.left_version is None else self.left_version}"
        own = f"@{self.attribute_version}" if self.attribute_version else ""
        text = f"{self.content_version}/{self.last_saved}{own}{left if self.left_vault else ''}"
        return f"{text}~{self.token}" if self.token else text


def looks_like_id(part: str) -> bool:
    return _ID.fullmatch(part) is not None


@dataclass(frozen=True, slots=True)
class Vault:
    id: str
    title: str
    created: datetime
    content_version: int | None
    attribute_version: int = 0  # It moves when the title changes.
    item_count: int | None = field(default=None, compare=False)  # Of those that are not archived.


@dataclass(frozen=True, slots=True)
class Summary:
    """An item as a list shows it."""

    id: str
    title: str
    created: datetime
    version: int | None
    archived: bool = False
    updated: datetime | None = None  # Stands in for the version in lists that never have one.
    saved: datetime | None = field(default=None, compare=False)  # In lists that do have one.
    own_tags: tuple[str, ...] = field(default=(), compare=False)  # Those that ophooks sets.

    @property
    def shows_edits(self) -> bool:
        """Whether a later list will differ if the item is saved."""
        return self.version is not None or self.updated is not None


class Section(NamedTuple):
    id: str = ""
    label: str = ""  # 1Password does not show a section that has none.


NO_SECTION = Section()


@dataclass(frozen=True, slots=True)
class Field:
    label: str
    value: bytes = field(repr=False)
    id: str = ""
    section: Section = NO_SECTION
    keeps_empty: bool = False  # We wrote it, so an empty value is a value.
    is_ssh_key: bool = False  # The private key of an SSH Key item.
    damage: str = ""  # Why a value that we wrote must not be used.

    def checked_value(self) -> bytes:
        if self.damage:
            raise Problem(Reason.INVALID_VALUE, self.damage)
        return self.value


@dataclass(frozen=True, slots=True)
class Url:
    label: str
    value: bytes = field(repr=False)
    primary: bool = False
    id: ClassVar[str] = ""
    section: ClassVar[Section] = NO_SECTION


class File(NamedTuple):
    id: str  # Its content is read only if a key needs it.
    label: str
    size: int | None
    section: Section = NO_SECTION


@dataclass(frozen=True, slots=True)
class Item:
    ref: ItemVersion
    tags: frozenset[str] = frozenset()
    fields: tuple[Field, ...] = ()
    urls: tuple[Url, ...] = ()
    files: tuple[File, ...] = ()
    updated: datetime | None = None
    # The catalog sets these two. The second is what `Catalog.listed` gives while the item lasts.
    list_version: ListVersion | None = field(default=None, compare=False)
    listed: int | None = field(default=None, compare=False)
    is_document: bool = False  # Of that category, whose content is a file.
    breaks_on_save: bool = False  # An SSH Key item, as read through Connect.
    receipts: tuple[Field, ...] = ()  # Our own notes, which are no keys.

    @property
    def is_blank(self) -> bool:
        entries: tuple[Field | Url, ...] = (*self.fields, *self.urls)
        return not (self.files or any(entry.value for entry in entries))


@dataclass(frozen=True, slots=True)
class FieldChange:
    id: str
    label: str
    text: str = field(repr=False)
    is_new: bool
    was_empty: bool = False


class ItemChange(NamedTuple):
    """One write. It can create an item, add fields and set values, and it can delete nothing."""

    vault_id: str
    title: str
    item: ItemVersion | None  # As it was read. None creates one.
    fields: tuple[FieldChange, ...]
    tags: tuple[str, ...] = ()  # Of a new item.
    is_generated: bool = False  # Whether a value was made because no item had it.


class VaultReader(Protocol):
    """Each call asks 1Password, and raises a Problem if it gets no usable answer."""

    serves_unlisted: bool  # Whether an ID that no list shows is still worth asking for.

    def vaults(self) -> list[Vault]: ...

    def summaries(self, vault_id: str) -> list[Summary]: ...

    def item(self, vault_id: str, item_id: str) -> Item | None:
        """Return None if the vault has no such item."""

    def file(self, item: Item, file: File) -> bytes: ...


class Client(VaultReader, Protocol):
    def write(self, change: ItemChange) -> None:
        """Send a write once. Any Problem but MayHaveWritten means that nothing was written."""


class MayHaveWritten(Problem):
    """A write got no clear answer, so only a later read can tell what became of it."""
