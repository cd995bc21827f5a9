"""Decide which fields of an item a write may change, and build that change."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.base.problems import Problem, Reason, listed, quoted
from ophooks.kube.objects import only
from ophooks.onepassword import items, keys, receipts
from ophooks.onepassword.items import Field, FieldChange, Item, ItemChange, ItemPath, Vault
from ophooks.onepassword.lookup import Listing, folded
from ophooks.onepassword.receipts import Receipt
from ophooks.push.write_records import SentWrite


@dataclass(frozen=True)
class ObservedItem:
    """An item as it was read, or the list that lacks it."""

    path: ItemPath
    vault: Vault
    listing: Listing
    item: Item | None
    as_of: datetime  # No part of it was read before then.
    is_fresh: bool  # It was read just now, in order to write.
    denial: Problem | None = None  # Why the settings or the policy forbid a write to it.

    @property
    def title(self) -> str:
        summary = self.listing.by_id.get(self.item.ref.item_id) if self.item else None
        return summary.title if summary else self.path.item

    @property
    def name(self) -> str:
        """The path, as messages give it."""
        return quoted(str(self.path))


@dataclass(frozen=True)
class DesiredFields:
    """What must change in the item, by label."""

    receipt: Receipt
    values: Mapping[str, bytes] = dataclasses.field(default_factory=dict, repr=False)
    absent: tuple[str, ...] = ()  # To be generated, once the item is sure to lack them.
    renewed: tuple[str, ...] = ()  # To be generated in place of the item's.
    seals: Mapping[str, str] | None = None  # Of all values, if the record is to keep them.
    written_at: datetime | None = None  # Of values to take, which another write may yet replace.
    is_base64: bool = False  # The values are in base64 already, so each is stored as it is.

    @property
    def labels(self) -> list[str]:
        return sorted({*self.values, *self.absent, *self.renewed})


def fields_by_key(item: Item | None) -> dict[str, Field]:
    """Return the field behind each key."""
    return {key: field for field in _best_last(item) if (key := keys.normalise(field.label))}


def _best_last(item: Item | None) -> list[Field]:
    """Order the fields as readers do: a value wins, then being outside any section, then last."""
    fields = item.fields if item else ()
    return sorted(fields, key=lambda field: (has_value(field), not field.section.label))


def _fields_by_label(item: Item | None) -> dict[str, Field]:
    """Return the field that a write to each label or key would change."""
    existing = (*_best_last(item), *item.receipts) if item else ()
    return {field.label: field for field in existing} | fields_by_key(item)


def has_value(field: Field) -> bool:
    return bool(field.value) or field.keeps_empty


def may_be_elsewhere(observed: ObservedItem, desired: DesiredFields) -> list[ItemPath]:
    """Return the vault's other items that may hold the values that are about to be generated.

    An item that this writer has used, or that a person has made for it, settles where they belong.
    """
    writers = receipts.read(observed.item)
    if not desired.absent or (observed.item and (not writers or desired.receipt.writer in writers)):
        return []
    return [
        ItemPath(observed.vault.id, other.id)
        for other in observed.listing.by_id.values()
        if other.own_tags and not other.archived and folded(other.title) != folded(observed.title)
    ]


def check_not_elsewhere(observed: ObservedItem, desired: DesiredFields, other: Item) -> None:
    """Raise if another item has this writer's receipt for a value that would be generated."""
    receipt = receipts.read(other).get(desired.receipt.writer)
    stored = set(map(_folded_label, receipt.fields if receipt else ()))
    stored &= {_folded_label(field.label) for field in other.fields if field.value}
    if found := [label for label in desired.absent if _folded_label(label) in stored]:
        title = quoted(observed.listing.by_id[other.ref.item_id].title)
        way = f"create an empty item {quoted(observed.title)} with the tag {WRITE_TAG}"
        if observed.item:
            way = f"delete its field {quoted(receipts.LABEL + desired.receipt.writer)}"
        raise Problem(
            Reason.ITEM_NOT_FOUND,
            f"This manifest has stored {listed(found)} in the item {title}, so nothing is "
            f"generated for {observed.name}. Write that title in spec.store.itemPath. To get new "
            f"values, {way}.",
        )


def check_may_write(observed: ObservedItem, desired: DesiredFields) -> None:
    """Raise if the settings, the policy, the item or the size of the values forbid the write."""
    item, name, writer = observed.item, observed.name, desired.receipt.writer
    if item is None and items.looks_like_id(observed.path.item):
        message = f"There is no item {name}. To have one created, write a title for the ID."
        raise Problem(Reason.ITEM_NOT_FOUND, message)
    if observed.denial:
        raise observed.denial
    if item is None and desired.absent:
        receipts.check_never_stored(observed.title, observed.listing.by_id.values())
    if item:
        check_writable(item, name, [*desired.labels, receipts.LABEL + writer])
    check_no_other_writer(observed, writer, desired.labels)
    if sum(map(len, desired.values.values())) > items.MAX_WRITTEN_BYTES:
        limit = f"the {items.MAX_WRITTEN_BYTES} bytes that ophooks writes to an item"
        message = f"The values are larger than {limit}. Write fewer or smaller ones."
        raise Problem(Reason.TOO_LARGE, message)


def check_writable(item: Item, name: str, labels: Collection[str]) -> None:
    """Raise if an existing item cannot take these fields."""
    written = only(_fields_by_label(item), labels).values()
    if item.breaks_on_save or any(field.is_ssh_key for field in written):
        why = "a save through Connect would break" if item.breaks_on_save else "keeps its key"
        message = f"{name} is an SSH Key item, which {why}. Name another item to write to."
        raise Problem(Reason.ITEM_NOT_WRITABLE, message)
    if WRITE_TAG not in item.tags:
        why = f"{name} does not have the tag {WRITE_TAG}, so ophooks does not change it."
        message = f"{why} Add the tag in 1Password, or name another item."
        raise Problem(Reason.ITEM_NOT_WRITABLE, message)
    others = {keys.normalise(entry.label) for entry in item.files + item.urls}
    if hidden := [label for label in labels if label in others]:
        why = f"{name} has a file or URL {quoted(min(hidden))}, which a field would hide."
        message = f"{why} Rename it in 1Password, or move its value to a field."
        raise Problem(Reason.WRITE_CONFLICT, message)
    ids = [field.id for field in item.fields + item.receipts]
    for field in written:
        if not field.id or ids.count(field.id) > 1:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The field {quoted(field.label)} of {name} has no ID of its own, so a write "
                "could change another. Delete it in 1Password and add it anew.",
            )


def check_no_other_writer(observed: ObservedItem, writer: str, labels: Collection[str]) -> None:
    """Raise if another object writes one of these fields, however its label is spelled."""
    ours = set(map(_folded_label, labels))
    for label, owner in sorted(receipts.owners(observed.item).items()):
        if _folded_label(label) in ours and owner.writer != writer:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The field {quoted(label)} of {observed.name} is written by "
                f"{quoted(owner.writer)}. Use another field or item. If that object no "
                f"longer writes it, delete the field {quoted(receipts.LABEL + owner.writer)}.",
            )


def _folded_label(label: str) -> str:
    return (keys.normalise(label) or label).casefold()


def item_change(observed: ObservedItem, desired: DesiredFields, sent: SentWrite) -> ItemChange:
    """Return the one request that puts the values and their receipt in the item."""
    item, values = observed.item, desired.values
    by_label = _fields_by_label(item)
    taken_ids = {field.id for field in item.fields + item.receipts} if item else set()

    def change(label: str, text: str) -> FieldChange:
        if field := by_label.get(label):
            is_empty = not has_value(field)
            return FieldChange(field.id, field.label, text, is_new=False, was_empty=is_empty)
        new_id = receipts.field_id(label)
        while new_id in taken_ids:  # Somebody has renamed a field of ours.
            new_id = receipts.field_id(new_id)
        return FieldChange(new_id, label, text, is_new=True)

    as_text = bytes.decode if desired.is_base64 else receipts.encode
    changed = [change(label, as_text(values[label])) for label in sorted(values)]
    before = receipts.read(item).get(desired.receipt.writer) or Receipt("")
    breaks = {}  # Of each plain field. One that has lost some line breaks keeps its count.
    for label, field in only(by_label, desired.receipt.fields).items():
        if label not in values and not field.keeps_empty:
            digest = receipts.text_digest(field.label, field.value)
            breaks[digest] = max(field.value.count(b"\n"), before.line_breaks.get(digest, 0))
    for new in changed:
        breaks[receipts.text_digest(new.label, new.text.encode())] = new.text.count("\n")
    breaks = {digest: count for digest, count in breaks.items() if count}
    receipt = replace(desired.receipt, write_id=sent.id, at=sent.at, line_breaks=breaks)
    text = receipts.as_text(receipt, in_base64=desired.is_base64)
    changes = (*changed, change(receipts.LABEL + receipt.writer, text))
    # Only a generator's item must be found again after a rename.
    tags = (WRITE_TAG, receipts.title_tag(observed.title)) if receipt.generated_at else (WRITE_TAG,)
    ref = item.ref if item else None
    return ItemChange(observed.vault.id, observed.title, ref, changes, tags, bool(desired.absent))
