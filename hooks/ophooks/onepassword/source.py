"""What the catalog and the sender need from a way into 1Password."""

from typing import Protocol

from ophooks.base.problems import Problem
from ophooks.onepassword.items import File, Item, ItemChange, Summary, Vault

# A new Connect server holds requests for up to 10 s while it first syncs.
DEADLINE_SECONDS = 11.0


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
