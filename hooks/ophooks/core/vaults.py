"""What 1Password holds, in the same shape whichever way it was read."""

from dataclasses import dataclass, field
from datetime import datetime

from ophooks.core.paths import Stamp


@dataclass(frozen=True, slots=True)
class Vault:
    id: str
    title: str
    created: datetime
    content_version: int | None


@dataclass(frozen=True, slots=True)
class Summary:
    """An item as a list shows it."""

    id: str
    title: str
    created: datetime
    version: int | None
    archived: bool = False
    updated: datetime | None = None  # Stands in for the version in lists that never have one.


@dataclass(frozen=True, slots=True)
class Field:
    label: str
    value: bytes = field(repr=False)


@dataclass(frozen=True, slots=True)
class Url:
    label: str
    value: bytes = field(repr=False)
    primary: bool = False


@dataclass(frozen=True, slots=True)
class File:
    """An attachment. Its content is read only if a key needs it."""

    id: str
    label: str
    size: int | None


@dataclass(frozen=True, slots=True)
class Item:
    stamp: Stamp
    tags: frozenset[str] = frozenset()
    fields: tuple[Field, ...] = ()
    urls: tuple[Url, ...] = ()
    files: tuple[File, ...] = ()
    updated: datetime | None = None

    @property
    def is_blank(self) -> bool:
        values = [entry.value for entry in self.fields] + [entry.value for entry in self.urls]
        return not (self.files or any(values))
