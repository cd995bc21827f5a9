"""What we keep in an item: values in a form that a text field can hold, and receipts.

A receipt is a field that says which fields one Secret or manifest has written, and when. It is
saved in the same request as the values, so a read that shows it shows that write.
"""

import base64
import contextlib
import hashlib
import re
from collections.abc import Iterable
from dataclasses import replace

import msgspec

from ophooks.base.formats import Moment
from ophooks.base.metadata_keys import TITLE_TAG, WRITE_TAG
from ophooks.base.problems import Problem, Reason, quoted
from ophooks.onepassword.items import Field, Item, Summary
from ophooks.onepassword.lookup import folded

LABEL = "ophooks: "  # The writer follows. No key of a Secret has a colon.

_BASE64 = b"ophooks:base64:"
_RECEIPT_START = b'{"writer"'  # Nine bytes, so that its base64 does not depend on what follows.
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


class Receipt(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    writer: str  # Kind, namespace and name, which a rebuilt cluster has too.
    write_id: str = ""
    at: Moment | None = None
    fields: tuple[str, ...] = ()
    generated_at: Moment | None = None
    from_scratch: bool = False  # Neither side had the values. A renewal or an upload resets it.
    revisions: tuple[str, ...] = ()  # Digests of each spec.revision that has had its values.
    spec: str = ""  # A digest of the spec that the values were last written for.
    password_hash: str = ""  # Its salt is random, so a rebuilt cluster could not make it again.
    line_breaks: dict[str, int] = {}  # How many each value has, if any, by its `text_digest`.


def encode(value: bytes) -> str:
    """Return a field's text for a value. Plain text stays as it is, so that people can use it."""
    with contextlib.suppress(UnicodeDecodeError):
        text = value.decode()
        if text.strip() and not _CONTROL.search(text) and not value.startswith(_BASE64):
            return text
    return (_BASE64 + base64.b64encode(value)).decode()


def as_text(receipt: Receipt, *, in_base64: bool) -> str:
    """Return a receipt's text. Among values in base64, other tools decode every field."""
    text = msgspec.json.encode(receipt)
    return (base64.b64encode(text) if in_base64 else text).decode()


def decoded(item: Item) -> Item:
    """Return an item as readers get it: values decoded or marked as damaged, receipts set apart."""
    if not any(field.value.startswith(_BASE64) or _is_receipt(field) for field in item.fields):
        return item
    item = replace(item, receipts=tuple(filter(_is_receipt, item.fields)))
    counting = [receipt for receipt in read(item).values() if receipt.line_breaks]
    fields = (_decoded(field, counting) for field in item.fields if not _is_receipt(field))
    return replace(item, fields=tuple(fields))


def text_digest(label: str, text: bytes) -> str:
    """Return a digest of a field that stays the same if its line breaks go or become spaces."""
    return hashlib.sha256(label.encode() + b"\n" + b"".join(text.split())).hexdigest()[:16]


def is_mended_by(field: Field, value: bytes) -> bool:
    """Whether a field is a damaged copy of this value, so that replacing it loses nothing."""
    is_same_text = bool(field.damage) and b"".join(field.value.split()) == b"".join(value.split())
    return is_same_text and value.count(b"\n") > field.value.count(b"\n")


def read(item: Item | None) -> dict[str, Receipt]:
    """Return an item's receipts by writer. One that somebody has garbled claims nothing."""
    by_writer = {}
    for field in item.receipts if item else ():
        with contextlib.suppress(ValueError, RecursionError):
            is_plain = field.value.startswith(_RECEIPT_START)
            text = field.value if is_plain else base64.b64decode(field.value)
            receipt = msgspec.json.decode(text, type=Receipt)
            by_writer[receipt.writer] = receipt
    return by_writer


def owners(item: Item | None) -> dict[str, Receipt]:
    """Return the receipt for each label that has one. Of two claims, the first holds."""
    last_first = reversed(read(item).values())
    return {label: receipt for receipt in last_first for label in receipt.fields}


def field_id(seed: str) -> str:
    """Return an ID of 1Password's form. Two clusters that add one field give it the same ID."""
    digest = base64.b32encode(hashlib.sha256(seed.encode()).digest()).decode().lower()
    return f"ophooks{digest[:19]}"


def title_tag(title: str) -> str:
    """Return the tag by which a list shows an item's first title, also after a rename."""
    return TITLE_TAG + hashlib.sha256(folded(title).encode()).hexdigest()[:12]


def own_tags(tags: object) -> tuple[str, ...]:
    """Return our tags among those of a listed item. Garbled ones do not spoil the whole list."""
    texts = [tag for tag in tags if isinstance(tag, str)] if isinstance(tags, list) else []
    return tuple(tag for tag in texts if tag.startswith((TITLE_TAG, WRITE_TAG)))


def check_never_stored(title: str, others: Iterable[Summary]) -> None:
    """Raise if an archived or renamed item had this title. It may hold values that are in use."""
    tag = title_tag(title)
    for item in sorted(others, key=lambda item: item.id):
        has_title = folded(item.title) == folded(title)
        if item.archived and (has_title or tag in item.own_tags):
            raise Problem(
                Reason.ITEM_NOT_FOUND,
                f"The item {quoted(item.title)} is archived, so nothing is generated. Restore it "
                "in 1Password. To get new values, delete it there or name another item.",
            )
        if tag in item.own_tags and not has_title:
            raise Problem(
                Reason.ITEM_NOT_FOUND,
                f"The item {quoted(title)} has been renamed to {quoted(item.title)}, so nothing is "
                "generated. Write the new title in spec.store.itemPath. To get new values, create "
                f"an empty item {quoted(title)} with the tag {WRITE_TAG}.",
            )


def _decoded(field: Field, receipts: Iterable[Receipt]) -> Field:
    """Decode a field. Mark it if it has the text that a receipt counted, but fewer line breaks."""
    for receipt in receipts:
        written = receipt.line_breaks.get(text_digest(field.label, field.value), 0)
        if field.value.count(b"\n") < written:
            damage = (
                f"The field {quoted(field.label)} has lost line breaks since ophooks wrote it, as "
                "can happen when its item is saved in the 1Password app. Restore the item's "
                f"earlier version. To use it as it is, delete {quoted(LABEL + receipt.writer)}."
            )
            field = replace(field, damage=damage)
            break
    if field.value.startswith(_BASE64):
        with contextlib.suppress(ValueError):
            value = base64.b64decode(field.value.removeprefix(_BASE64), validate=True)
            return replace(field, value=value, keeps_empty=True)
    return field


def _is_receipt(field: Field) -> bool:
    starts = _RECEIPT_START, base64.b64encode(_RECEIPT_START)
    return field.label.startswith(LABEL) and field.value.startswith(starts)
