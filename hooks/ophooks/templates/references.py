"""What a spec names in 1Password: a selection of an item's values, or a reference to one.

A reference is op://VAULT/ITEM/[SECTION/]FIELD, or the short form FIELD.
"""

import re
from dataclasses import dataclass, replace

from ophooks.base.problems import Problem, Reason, invalid, quoted
from ophooks.onepassword import keys
from ophooks.onepassword.items import MAX_PATH_LENGTH, Item, ItemPath
from ophooks.onepassword.keys import Entry
from ophooks.onepassword.lookup import folded
from ophooks.templates.filters import base64_decoded

SCHEME = "op://"
SAME_VAULT = "."
NOTES_ID = "notesPlain"  # 1Password's own resolver takes "notes" for the field with this ID.

_MAX_LABEL_LENGTH = 1024  # Without a limit, a few renames could make a label of gigabytes.
_VARIABLE = re.compile(r"\$[A-Za-z_{(]")
# These ask for what a reference gives anyway.
_PLAIN_QUERIES = {"attribute=value", "attribute=content", "attr=value", "attr=content"}
_OPENSSH = "ssh-format=openssh"


@dataclass(frozen=True)
class Selection:
    """An entry of spec.from or spec.include: an item, and which of its values are taken."""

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


@dataclass(frozen=True)
class Reference:
    path: ItemPath | None  # None in the short form, unless spec.itemPath is the only item.
    section: str | None
    field: str
    as_openssh: bool = False
    among: tuple[Selection, ...] = ()  # Where a short name is looked up. A later one wins.
    is_exact: bool = False  # The label as it is spelled comes first, and may be empty.
    is_optional: bool = False  # A default follows, so a missing field gives an empty value.

    @property
    def paths(self) -> list[ItemPath]:
        """The items that it may read. A generator's own key has none."""
        return [self.path] if self.path else [selection.path for selection in self.among]

    @property
    def label(self) -> str:
        return f"{self.section}/{self.field}" if self.section else self.field


@dataclass(frozen=True)
class Scope:
    """What short names and the vault "." stand for in a manifest."""

    own: ItemPath | None = None  # spec.itemPath
    items: tuple[Selection, ...] | None = None  # Only with spec.from or spec.lookup.
    keys: frozenset[str] = frozenset()  # A generator's own, which win.
    is_exact: bool = False


def is_full(text: str) -> bool:
    return text[: len(SCHEME)].lower() == SCHEME


def parse(text: str, scope: Scope) -> Reference:
    if len(text) > MAX_PATH_LENGTH:
        raise invalid(f"A reference is longer than {MAX_PATH_LENGTH} characters. Use IDs.")
    if _VARIABLE.search(text):
        raise invalid(
            f"{quoted(text)} has a variable, and ophooks expands none. Write the name or the ID. "
            "op://./ITEM/FIELD means the vault of spec.itemPath, which an overlay can change."
        )
    address, has_query, query = text.partition("?")
    as_openssh = bool(has_query) and _asks_for_openssh(text, query)
    path, parts = scope.own, address.split("/")
    if is_full(text):
        parts = parts[2:]
        if len(parts) not in (3, 4) or not all(parts):
            raise invalid(
                f"{quoted(text)} is not a secret reference. Write op://VAULT/ITEM/FIELD or "
                "op://VAULT/ITEM/SECTION/FIELD. Where a name has a slash, use the ID."
            )
        path, parts = in_own_vault(ItemPath(*parts[:2]), scope.own), parts[2:]
    elif len(parts) > 2 or not all(parts):
        forms = "FIELD, SECTION/FIELD or op://VAULT/ITEM/FIELD"
        raise invalid(f"{quoted(text)} names no field. Write {forms}.")
    section = parts[0] if len(parts) == 2 else None
    if scope.items is None or is_full(text):
        return Reference(path, section, parts[-1], as_openssh, is_exact=scope.is_exact)
    items = () if address in scope.keys else scope.items
    among = tuple(item for item in items if address.startswith(item.prefix))
    return Reference(None, section, parts[-1], as_openssh, among)


def in_own_vault(path: ItemPath, own: ItemPath | None) -> ItemPath:
    """Return the path with the vault of spec.itemPath for ".". Else the policy gives that."""
    return ItemPath(own.vault, path.item) if own and path.vault == SAME_VAULT else path


def _asks_for_openssh(text: str, query: str) -> bool:
    parameters = set(query.lower().split("&")) - _PLAIN_QUERIES
    if any(parameter.endswith(("=otp", "=totp")) for parameter in parameters):
        raise invalid(
            f"{quoted(text)} asks for a one-time code, which would be stale within 30 seconds. "
            "Without the query, the reference gives the stored seed."
        )
    if parameters - {_OPENSSH}:
        raise invalid(f"{quoted(text)} has a query other than ?{_OPENSSH}, the one that is served.")
    return bool(parameters)
