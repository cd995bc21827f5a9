"""An entry of spec.from or spec.include: an item, and which of its values are taken."""

from dataclasses import dataclass, replace

from ophooks.base.problems import Problem, Reason, quoted
from ophooks.onepassword import keys
from ophooks.onepassword.items import Item, ItemPath
from ophooks.onepassword.keys import Entry
from ophooks.onepassword.lookup import folded
from ophooks.templates.filters import base64_decoded

NOTES_ID = "notesPlain"  # 1Password's own resolver takes "notes" for the field with this ID.
_MAX_LABEL_LENGTH = 1024  # Without a limit, a few renames could make a label of gigabytes.


@dataclass(frozen=True)
class Selection:
    path: ItemPath
    prefix: str = ""
    fields: bool = True
    urls: bool = True
    files: bool = True
    exclude: frozenset[str] = frozenset()  # Folded.
    keeps_empty: bool = False
    underscores: bool = False
    decodes: bool = False
    renames: tuple[tuple[str, str], ...] = ()  # Each replaces a text in every label.
    is_exact: bool = False  # Only the fields, or a Document's files, and each only by its label.

    @property
    def is_strict(self) -> bool:
        """Whether a name must be spelled as the label is, after the renames."""
        return self.is_exact or bool(self.renames)

    def narrowed(self, item: Item) -> Item:
        """Return the item without what is left out, so that no such file is downloaded."""
        if self == Selection(self.path, self.prefix):  # It has no options.
            return item
        if self.is_exact:
            fields, files = ((), item.files) if item.is_document else (item.fields, ())
            labelled = tuple(field for field in fields if field.label)
            item = replace(item, fields=labelled, urls=(), files=files)
        return replace(
            item,
            fields=tuple(filter(self._is_wanted, item.fields)) if self.fields else (),
            urls=tuple(filter(self._is_wanted, item.urls)) if self.urls else (),
            files=tuple(filter(self._is_wanted, item.files)) if self.files else (),
        )

    def renamed(self, label: str) -> str:
        for old, new in self.renames:
            label = label.replace(old, new)[:_MAX_LABEL_LENGTH]
        return label

    def decoded(self, name: str, value: bytes) -> bytes:
        try:
            return base64_decoded(value) if self.decodes else value
        except ValueError:
            raise Problem(
                Reason.INVALID_VALUE,
                f"{quoted(name)} of {quoted(str(self.path))} is not base64, which decode asks for. "
                "Correct the value in 1Password, or leave it out.",
            ) from None

    def _is_wanted(self, entry: Entry) -> bool:
        """Whether to take an entry. Exclude matches any spelling, or a near miss would leak it."""
        labels = (entry.label, self.renamed(entry.label))
        names = {entry.id, *(name for label in labels for name in keys.spellings(label))} - {""}
        names |= {"notes"} if entry.id == NOTES_ID else set()
        sections = {entry.section.id, *keys.spellings(entry.section.label)} - {""}
        names |= {section + mark + name for section in sections for mark in "/." for name in names}
        return self.exclude.isdisjoint(
            folded(prefix + name) for name in names for prefix in ("", self.prefix)
        )
