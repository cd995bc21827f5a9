"""A vault file with names and no values: how it is taken, written and read.

It has no version, time or size either. So it changes only when a reference could notice, and a
rotation leaves it as it is.
"""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec
import yaml

from ophooks.base.problems import did_you_mean, printable, quoted
from ophooks.commands.diagnostics import CannotRun
from ophooks.commands.inputs import files, trees
from ophooks.onepassword import lookup
from ophooks.onepassword.items import Field, File, Item, ItemVersion, Section, Summary, Url, Vault
from ophooks.onepassword.source import VaultReader

KEY = "snapshot"
# What stands for each value. It passes the check of every Secret type.
STAND_IN = b"{}"

_HEADER = '# Written by "ophooks snapshot". It has names and IDs, and no values.\n'
_EPOCH = datetime(2024, 1, 1, tzinfo=UTC)


class _Struct(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, rename="camel"):
    pass


class _Entry(_Struct, order=True):
    """A field, a URL or a file."""

    label: str = ""
    section: str = ""
    empty: bool = False
    keeps_empty: bool = False
    primary: bool = False
    id: str = ""
    section_id: str = ""


class _Item(_Struct):
    title: str
    id: str
    fields: list[_Entry] = []
    urls: list[_Entry] = []
    files: list[_Entry] = []
    document: bool = False


class _Vault(_Struct):
    title: str
    id: str
    items: list[_Item] = []


class _Snapshot(_Struct):
    snapshot: list[_Vault]


def take(source: VaultReader, wanted: Sequence[str], max_items: int | None) -> bytes:
    """Return the snapshot of some vaults, or of all. It costs a request for each vault and item."""
    vaults = _oldest_first(_chosen(source.vaults(), wanted))
    listed = {
        vault.id: [one for one in source.summaries(vault.id) if not one.archived]
        for vault in vaults
    }
    count = sum(map(len, listed.values()))
    if max_items is not None and count > max_items:
        raise CannotRun(
            f"The vaults have {count} items, and each costs a request, of a quota that your "
            f"clusters may share. Choose vaults with --vault, or give --max-items {count}."
        )
    taken = [
        _Vault(
            vault.title,
            vault.id,
            [_item(source, vault, one) for one in _oldest_first(listed[vault.id])],
        )
        for vault in vaults
    ]
    document = msgspec.to_builtins(_Snapshot(taken))
    text = yaml.dump(
        document,
        Dumper=yaml.CSafeDumper,
        sort_keys=False,
        default_flow_style=None,
        allow_unicode=True,
        width=2**30,
    )
    content = (_HEADER + text).encode()
    if len(content) > files.MAX_BYTES or _values_in(document) > trees.MAX_VALUES:
        raise CannotRun("The snapshot is too large to be read again. Choose vaults with --vault.")
    return content


def _values_in(value: Any) -> int:
    """Count the keys and values, as reading does."""
    if isinstance(value, dict):
        return 1 + len(value) + sum(map(_values_in, value.values()))
    return 1 + sum(map(_values_in, value)) if isinstance(value, list) else 1


def _chosen(vaults: list[Vault], wanted: Sequence[str]) -> list[Vault]:
    if not vaults:
        raise CannotRun("1Password lists no vault. Check that the token has access to one.")
    chosen = set()
    for name in wanted:
        if not (found := lookup.matching_vaults(vaults, name)):
            hint = did_you_mean(name, (one.title for one in vaults))
            raise CannotRun(printable(f"The token can read no vault {quoted(name)}.{hint}"))
        chosen.update(found)
    return list(chosen) or vaults


def _oldest_first(listed: Iterable[lookup.T]) -> list[lookup.T]:
    """Sort by title. Of equal titles a path leads to the oldest, so that one comes first."""
    return sorted(listed, key=lambda one: (lookup.folded(one.title), one.created, one.id))


def _item(source: VaultReader, vault: Vault, summary: Summary) -> _Item:
    item = source.item(vault.id, summary.id)
    if item is None:
        title = printable(quoted(summary.title))
        raise CannotRun(f"1Password lists the item {title} but does not serve it. Try again.")

    def described(entry: Field | Url | File) -> _Entry:
        if isinstance(entry, File):
            # Connect leaves a size of zero out, so only the content can tell empty from unknown.
            is_empty = not (source.file(item, entry) if entry.size is None else entry.size)
        else:
            is_empty = not entry.value
        return _Entry(
            label=entry.label,
            section=entry.section.label,
            empty=is_empty,
            keeps_empty=is_empty and isinstance(entry, Field) and entry.keeps_empty,
            primary=isinstance(entry, Url) and entry.primary,
            id=entry.id,
            section_id=entry.section.id,
        )

    entries = (sorted(map(described, one)) for one in (item.fields, item.urls, item.files))
    fields, urls, files = entries
    return _Item(summary.title, summary.id, fields, urls, files, item.is_document)


class Snapshot:
    """A snapshot in place of 1Password. Each value that is not empty is `STAND_IN`."""

    serves_unlisted = False

    def __init__(self, document: Any) -> None:
        """Raise msgspec.ValidationError for any other document. Its scalars may all be text."""
        self._vaults = msgspec.convert(document, _Snapshot, strict=False).snapshot
        self._items = {one.id: {item.id: item for item in one.items} for one in self._vaults}

    def vaults(self) -> list[Vault]:
        return [Vault(one.id, one.title, _at(n), 1) for n, one in enumerate(self._vaults)]

    def summaries(self, vault_id: str) -> list[Summary]:
        items = enumerate(self._items[vault_id].values())
        return [Summary(one.id, one.title, _at(number), 1) for number, one in items]

    def item(self, vault_id: str, item_id: str) -> Item | None:
        item = self._items[vault_id][item_id]
        return Item(
            ref=ItemVersion(vault_id, item_id, 1),
            is_document=item.document,
            fields=tuple(
                Field(one.label, _value(one), one.id, _section(one), one.keeps_empty)
                for one in item.fields
            ),
            urls=tuple(Url(one.label, _value(one), one.primary) for one in item.urls),
            files=tuple(
                File(one.id, one.label, len(_value(one)), _section(one)) for one in item.files
            ),
        )

    def file(self, item: Item, file: File) -> bytes:
        return STAND_IN if file.size else b""


def _at(position: int) -> datetime:
    return _EPOCH + timedelta(seconds=position)


def _value(entry: _Entry) -> bytes:
    return b"" if entry.empty else STAND_IN


def _section(entry: _Entry) -> Section:
    return Section(entry.section_id, entry.section)
