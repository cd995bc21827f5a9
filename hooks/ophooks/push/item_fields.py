"""Which fields of an item we may write, and the one request that writes them."""

from collections.abc import Collection, Mapping

import msgspec

from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.onepassword import items, keys, receipts
from ophooks.onepassword.items import Field, FieldChange, Item, ItemPath
from ophooks.onepassword.receipts import Receipt


def fields_of(item: Item | None) -> dict[str, Field]:
    """Return the field behind each key. As for readers, the last one with a value wins."""
    ordered = sorted(item.fields if item else (), key=has_value)
    return {key: field for field in ordered if (key := keys.normalise(field.label))}


def has_value(field: Field | None) -> bool:
    return field is not None and (bool(field.value) or field.keeps_empty)


def check_may_write(
    path: ItemPath, item: Item | None, writer: str, labels: Collection[str]
) -> None:
    """Raise unless the item is new or has our tag, and nothing else in it has these labels."""
    if item is None:
        return
    if WRITE_TAG not in item.tags:
        raise Problem(
            Reason.ITEM_NOT_WRITABLE,
            f"{quoted(str(path))} does not have the tag {WRITE_TAG}, so ophooks does not change "
            "it. Add the tag in 1Password, or name another item.",
        )
    check_no_other_writer(path, item, writer, labels)
    others = {keys.normalise(one.label) for entries in (item.files, item.urls) for one in entries}
    if hidden := min((label for label in labels if label in others), default=None):
        raise Problem(
            Reason.WRITE_CONFLICT,
            f"{quoted(str(path))} has a file or URL {quoted(hidden)}, which a field would hide. "
            "Rename it in 1Password, or move its value to a field.",
        )


def check_no_other_writer(
    path: ItemPath, item: Item | None, writer: str, labels: Collection[str]
) -> None:
    """Raise if another object writes one of these fields, however its label is spelled."""
    wanted = set(map(_loosely, labels))
    for label, owner in sorted(receipts.owners(item).items()):
        if _loosely(label) in wanted and owner.writer != writer:
            raise Problem(
                Reason.WRITE_CONFLICT,
                f"The field {quoted(label)} of {quoted(str(path))} is written by "
                f"{quoted(owner.writer)}. Use another field or item. If that object no "
                f"longer writes it, delete the field {quoted(receipts.LABEL + owner.writer)}.",
            )


def _loosely(label: str) -> str:
    return (keys.normalise(label) or label).casefold()


def new_tags(title: str, receipt: Receipt) -> tuple[str, ...]:
    """Return the tags of a new item. Only a generator's must be found again after a rename."""
    return (WRITE_TAG, receipts.title_tag(title)) if receipt.generated_at else (WRITE_TAG,)


def check_size(values: Mapping[str, bytes]) -> None:
    if sum(map(len, values.values())) > items.MAX_WRITTEN_BYTES:
        raise Problem(
            Reason.TOO_LARGE,
            f"The values are larger than the {items.MAX_WRITTEN_BYTES} bytes that ophooks writes "
            "to an item. Write fewer or smaller ones.",
        )


def of(item: Item | None, values: Mapping[str, bytes], receipt: Receipt) -> tuple[FieldChange, ...]:
    """Return the changes that put these values and their receipt in an item."""
    existing = (*item.fields, *item.receipts) if item else ()
    by_label = {one.label: one for one in existing} | fields_of(item)
    taken = {one.id for one in existing}

    def change(label: str, text: str) -> FieldChange:
        if field := by_label.get(label):
            return FieldChange(field.id, label, text, is_new=False, was_empty=not has_value(field))
        new_id = receipts.field_id(label)
        while new_id in taken:  # By a field of ours that somebody has renamed.
            new_id = receipts.field_id(new_id)
        return FieldChange(new_id, label, text, is_new=True)

    return (
        *(change(label, receipts.encode(values[label])) for label in sorted(values)),
        change(receipts.LABEL + receipt.writer, msgspec.json.encode(receipt).decode()),
    )
