"""The files that stand in for 1Password: a sample vault, and a snapshot.

A sample vault is written by hand and has values. A snapshot has only names and IDs, and no version,
time or size. So it changes only when a reference could notice, and a rotation leaves it as it is.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec
import yaml

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.base.problems import did_you_mean, printable, quoted
from ophooks.commands.diagnostics import CannotRun, Diagnostic, DiagnosticError, Level, problem_of
from ophooks.commands.inputs import documents, files
from ophooks.kube.objects import section
from ophooks.onepassword import items, keys, lookup
from ophooks.onepassword.items import Field, File, Item, ItemVersion, Section, Summary, Url, Vault

# What stands for each value. It passes the check of every Secret type.
STAND_IN = b"{}"

_HEADER = '# Written by "ophooks snapshot". It has names and IDs, and no values.\n'
_EPOCH = datetime(2024, 1, 1, tzinfo=UTC)


class VaultFile:
    """A sample vault or a snapshot, in place of 1Password. What comes first in it is the oldest."""

    serves_unlisted = False

    def __init__(self, titles: dict[str, str], *, is_snapshot: bool) -> None:
        self.is_snapshot, self._titles = is_snapshot, titles  # Each vault's, by its ID.
        self._items: dict[str, dict[str, tuple[str, Item]]] = {vault_id: {} for vault_id in titles}
        self._files: dict[ItemVersion, dict[File, bytes]] = {}

    def add(self, title: str, item: Item, contents: dict[File, bytes]) -> None:
        self._items[item.ref.vault_id][item.ref.item_id] = title, replace(item, files=(*contents,))
        self._files[item.ref] = contents

    def vaults(self) -> list[Vault]:
        return [Vault(*pair, _at(number), 1) for number, pair in enumerate(self._titles.items())]

    def summaries(self, vault_id: str) -> list[Summary]:
        held = enumerate(self._items[vault_id].items())
        return [Summary(item_id, title, _at(number), 1) for number, (item_id, (title, _)) in held]

    def item(self, vault_id: str, item_id: str) -> Item | None:
        return self._items[vault_id][item_id][1]

    def file(self, item: Item, file: File) -> bytes:
        return self._files[item.ref][file]


def _from_sample(vaults: Json) -> VaultFile:
    titles = {f"sample-vault-{number:09}": title for number, title in enumerate(vaults)}
    result = VaultFile(titles, is_snapshot=False)
    for vault_id, vault in titles.items():
        for number, title in enumerate(section(vaults, vault)):
            entries = section(vaults, vault, title)
            fields = [Field(*pair) for pair in _encoded(entries, "fields")]
            for label in section(entries, "sections"):
                in_section = _encoded(entries, "sections", label)
                fields += [Field(*pair, section=Section(label, label)) for pair in in_section]
            item = Item(
                ref=ItemVersion(vault_id, f"sample-item-{number:09}", 1),
                is_document=entries.get("category") == "Document",
                tags=frozenset(entries.get("tags") or ()),
                fields=tuple(fields),
                urls=tuple(Url(*pair) for pair in _encoded(entries, "urls")),
            )
            named = _encoded(entries, "files")
            result.add(title, item, {File(name, name, len(data)): data for name, data in named})
    return result


def _encoded(entries: Json, *names: str) -> Iterator[tuple[str, bytes]]:
    for label, text in section(entries, *names).items():
        yield label, (text or "").encode(errors="surrogateescape")


class _SnapshotStruct(
    msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True, rename="camel"
):
    pass


class _SnapshotEntry(_SnapshotStruct, order=True):
    """A field, a URL or a file."""

    label: str = ""
    section: str = ""
    empty: bool = False
    keeps_empty: bool = False
    primary: bool = False
    id: str = ""
    section_id: str = ""
    same: bool = False  # Other sections have its label, all with the same value.


class _SnapshotItem(_SnapshotStruct):
    title: str
    id: str
    fields: list[_SnapshotEntry] = []
    urls: list[_SnapshotEntry] = []
    files: list[_SnapshotEntry] = []
    document: bool = False


class _SnapshotVault(_SnapshotStruct):
    title: str
    id: str
    items: list[_SnapshotItem] = []


class _SnapshotFile(_SnapshotStruct):
    snapshot: list[_SnapshotVault]


def take_snapshot(source: items.VaultReader, wanted: Sequence[str], max_items: int | None) -> bytes:
    """Return the snapshot of some vaults, or of all. It costs a request for each vault and item."""
    vaults = _oldest_first(_chosen(source.vaults(), wanted))
    listed = {
        vault.id: [summary for summary in source.summaries(vault.id) if not summary.archived]
        for vault in vaults
    }
    count = sum(map(len, listed.values()))
    if max_items is not None and count > max_items:
        raise CannotRun(
            f"The vaults have {count} items, and each costs a request, of a quota that your "
            f"clusters may share. Choose vaults with --vault, or give --max-items {count}."
        )
    taken = []
    for vault in vaults:
        read = [_item(source, vault, summary) for summary in _oldest_first(listed[vault.id])]
        taken.append(_SnapshotVault(vault.title, vault.id, read))
    document = msgspec.to_builtins(_SnapshotFile(taken))
    style: Json = {"sort_keys": False, "default_flow_style": None, "allow_unicode": True}
    content = (_HEADER + yaml.dump(document, None, yaml.CSafeDumper, width=2**30, **style)).encode()
    with suppress(DiagnosticError):
        if len(content) <= files.MAX_BYTES and documents.roots(content):
            return content
    raise CannotRun("The snapshot is too large to be read again. Choose vaults with --vault.")


def _chosen(vaults: list[Vault], wanted: Sequence[str]) -> list[Vault]:
    if not vaults:
        raise CannotRun("1Password lists no vault. Check that the token has access to one.")
    chosen = set()
    for name in wanted:
        if not (matches := lookup.matching_vaults(vaults, name)):
            hint = did_you_mean(name, (vault.title for vault in vaults))
            raise CannotRun(printable(f"The token can read no vault {quoted(name)}.{hint}"))
        chosen.update(matches)
    return list(chosen) or vaults


def _oldest_first(listed: Iterable[lookup.T]) -> list[lookup.T]:
    """Sort by title. Of equal titles a path leads to the oldest, so that one comes first."""
    return sorted(listed, key=lambda entry: (lookup.folded(entry.title), entry.created, entry.id))


def _item(source: items.VaultReader, vault: Vault, summary: Summary) -> _SnapshotItem:
    item = source.item(vault.id, summary.id)
    if item is None:
        title = printable(quoted(summary.title))
        raise CannotRun(f"1Password lists the item {title} but does not serve it. Try again.")

    by_key: dict[str | None, list[keys.Entry]] = {}
    for field in item.fields:
        if field.value and field.section.label:
            by_key.setdefault(keys.normalise(field.label), []).append(field)

    def described(entry: Field | Url | File) -> _SnapshotEntry:
        if isinstance(entry, File):
            # Connect leaves a size of zero out, so only the content can tell empty from unknown.
            is_empty = not (source.file(item, entry) if entry.size is None else entry.size)
        else:
            is_empty = not entry.value
        twins = [] if is_empty else by_key.get(keys.normalise(entry.label), [])
        return _SnapshotEntry(
            label=entry.label,
            section=entry.section.label,
            empty=is_empty,
            keeps_empty=is_empty and isinstance(entry, Field) and entry.keeps_empty,
            primary=isinstance(entry, Url) and entry.primary,
            id=entry.id,
            section_id=entry.section.id,
            same=keys.is_tie(twins) and len(keys.preferred(twins)) == 1,
        )

    entries = (sorted(map(described, part)) for part in (item.fields, item.urls, item.files))
    fields, urls, files = entries
    return _SnapshotItem(summary.title, summary.id, fields, urls, files, item.is_document)


def _from_snapshot(vaults: list[_SnapshotVault]) -> VaultFile:
    """Return the snapshot's items. Each value that is not empty starts with `STAND_IN`."""
    result = VaultFile({vault.id: vault.title for vault in vaults}, is_snapshot=True)
    for vault_id, entries in ((vault.id, item) for vault in vaults for item in vault.items):
        item = Item(
            ref=ItemVersion(vault_id, entries.id, 1),
            is_document=entries.document,
            fields=tuple(
                Field(field.label, _value(field), field.id, _section(field), field.keeps_empty)
                for field in entries.fields
            ),
            urls=tuple(Url(url.label, _value(url), url.primary) for url in entries.urls),
        )
        files = (File(one.id, one.label, len(_value(one)), _section(one)) for one in entries.files)
        result.add(entries.title, item, {file: STAND_IN if file.size else b"" for file in files})
    return result


def _at(position: int) -> datetime:
    return _EPOCH + timedelta(seconds=position)


def _value(entry: _SnapshotEntry) -> bytes:
    return b"" if entry.empty else STAND_IN + (b"" if entry.same else entry.section.encode())


def _section(entry: _SnapshotEntry) -> Section:
    return Section(entry.section_id, entry.section)


def load(path: Path) -> VaultFile:
    """Read a vault file. Every value is text as written, so the password 0123 keeps its zero."""
    try:
        roots = documents.roots(files.read(path), all_text=True)
    except DiagnosticError as error:
        raise _refused(path, [error.diagnostic]) from None
    if len(roots) != 1 or not isinstance(roots[0].value, dict) or not roots[0].value:
        raise _refused(path, [Diagnostic(None, 'It must be one map, with the key "vaults".')])
    (root,) = roots
    if "snapshot" in root.value:
        try:
            return _from_snapshot(msgspec.convert(root.value, _SnapshotFile, strict=False).snapshot)
        except msgspec.ValidationError as error:
            message = f'{error}. Take the snapshot again, with this version\'s "ophooks snapshot".'
            raise _refused(path, [Diagnostic(None, message)]) from None
    diagnostics = root.all_diagnostics()
    if problem := problem_of(schema.check, schema.SAMPLE_VAULT, root.value):
        diagnostics += root.errors(problem)
    if diagnostics:
        raise _refused(path, diagnostics)
    return _from_sample(section(root.value, "vaults"))


def _refused(path: Path, diagnostics: list[Diagnostic]) -> CannotRun:
    lines = (replace(fault, level=Level.ERROR).as_text(str(path)) for fault in diagnostics)
    return CannotRun("\n".join(["The vault file cannot be used.", *lines]))
