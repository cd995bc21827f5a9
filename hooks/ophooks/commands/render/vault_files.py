"""A file that stands in for 1Password."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from ophooks.base import schema
from ophooks.base.formats import Json
from ophooks.base.problems import Problem
from ophooks.commands.authoring import snapshots
from ophooks.commands.authoring.snapshots import Snapshot
from ophooks.commands.diagnostics import CannotRun, Diagnostic, DiagnosticError, Level
from ophooks.commands.inputs import documents, files
from ophooks.commands.inputs.trees import Builder
from ophooks.kube.objects import section
from ophooks.onepassword.items import Field, File, Item, ItemVersion, Section, Summary, Url, Vault

_CREATED = datetime(2024, 1, 1, tzinfo=UTC)


class SampleVault:
    serves_unlisted = False

    def __init__(self, vaults: Json) -> None:
        self._vaults = [
            Vault(f"sample-vault-{number:09}", title, _CREATED, 1)
            for number, title in enumerate(vaults)
        ]
        self._items = {
            vault.id: {
                f"sample-item-{number:09}": (title, entries or {})
                for number, (title, entries) in enumerate(section(vaults, vault.title).items())
            }
            for vault in self._vaults
        }

    def vaults(self) -> list[Vault]:
        return self._vaults

    def summaries(self, vault_id: str) -> list[Summary]:
        items = self._items[vault_id].items()
        return [Summary(item_id, title, _CREATED, 1) for item_id, (title, _) in items]

    def item(self, vault_id: str, item_id: str) -> Item | None:
        _, entries = self._items[vault_id][item_id]
        fields = [Field(*one) for one in _encoded(entries, "fields")]
        for label in section(entries, "sections"):
            in_section = _encoded(entries, "sections", label)
            fields += [Field(*one, section=Section(label, label)) for one in in_section]
        return Item(
            ref=ItemVersion(vault_id, item_id, 1),
            is_document=entries.get("category") == "Document",
            tags=frozenset(entries.get("tags") or ()),
            fields=tuple(fields),
            urls=tuple(Url(*one) for one in _encoded(entries, "urls")),
            files=tuple(File(name, name, len(one)) for name, one in _encoded(entries, "files")),
        )

    def file(self, item: Item, file: File) -> bytes:
        _, entries = self._items[item.ref.vault_id][item.ref.item_id]
        return _bytes(entries["files"][file.label])


def load(path: Path) -> SampleVault | Snapshot:
    """Read a vault file. Every value is text as written, so the password 0123 keeps its zero."""
    builder = Builder(all_text=True)
    try:
        roots = [one for part in documents.split(files.read(path)) for one in part.nodes(builder)]
    except DiagnosticError as error:
        raise _refused(path, [error.diagnostic]) from None
    if len(roots) != 1 or not isinstance(roots[0].value, dict) or not roots[0].value:
        raise _refused(path, [Diagnostic(None, 'It must be one map, with the key "vaults".')])
    (root,) = roots
    if snapshots.KEY in root.value:
        try:
            return Snapshot(root.value)
        except msgspec.ValidationError as error:
            message = f'{error}. Take the snapshot again, with this version\'s "ophooks snapshot".'
            raise _refused(path, [Diagnostic(None, message)]) from None
    remarks = list(root.all_remarks())
    try:
        schema.check(schema.SAMPLE_VAULT, root.value)
    except Problem as problem:
        faults = (problem, *problem.others)
        remarks += [Diagnostic(root.at(*one.where).line, one.message) for one in faults]
    if remarks:
        raise _refused(path, remarks)
    return SampleVault(section(root.value, "vaults"))


def _refused(path: Path, remarks: list[Diagnostic]) -> CannotRun:
    lines = (replace(one, level=Level.ERROR).as_text(str(path)) for one in remarks)
    return CannotRun("\n".join(["The vault file cannot be used.", *lines]))


def _encoded(entries: Json, *names: str) -> Iterator[tuple[str, bytes]]:
    return ((label, _bytes(text)) for label, text in section(entries, *names).items())


def _bytes(text: str | None) -> bytes:
    return (text or "").encode(errors="surrogateescape")
