"""What the catalog needs from a way into 1Password."""

from typing import Protocol

from ophooks.core.vaults import File, Item, Summary, Vault


class Source(Protocol):
    """Each call asks 1Password, and raises a Problem if it gets no usable answer."""

    def vaults(self) -> list[Vault]: ...

    def summaries(self, vault_id: str) -> list[Summary]: ...

    def item(self, vault_id: str, item_id: str) -> Item | None:
        """Return None if the vault has no such item."""

    def file(self, item: Item, file: File) -> bytes: ...
