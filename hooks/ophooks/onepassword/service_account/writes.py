"""The SDK calls that write with a service account, and what their refusals mean."""

from typing import Any

import onepassword as sdk

from ophooks.base.problems import Problem, Reason
from ophooks.onepassword import receipts
from ophooks.onepassword.items import FieldChange, ItemChange, Summary

# What the SDK's errors say when nothing was written.
_REFUSALS = {
    "have the right permissions": Reason.READ_ONLY,
    "not sufficient permissions": Reason.READ_ONLY,
    "item is not up to date": Reason.SOURCE_BEHIND,
    "race condition when updating items": Reason.SOURCE_BEHIND,
    "a conflict occurred on the server": Reason.SOURCE_BEHIND,
    "item is too big": Reason.TOO_LARGE,
    "bad request body": Reason.WRITE_REFUSED,
    "invalid user input": Reason.WRITE_REFUSED,
    "Editing is not supported": Reason.WRITE_REFUSED,
}
_ADVICE = {
    Reason.READ_ONLY: "Use a service account that may write to the vault.",
    Reason.SOURCE_BEHIND: "The item or its vault has changed in the meantime.",
    Reason.TOO_LARGE: "The item would be too large. Write fewer or smaller values.",
    Reason.WRITE_REFUSED: "The item may have a field that its SDK cannot save. Name another item.",
}


async def write(client: Any, change: ItemChange) -> None:
    try:
        await (_update if change.item else _create)(client, change)
    except Problem:
        raise
    except Exception as error:
        if reason := next((_REFUSALS[one] for one in _REFUSALS if one in str(error)), None):
            raise _refusal(reason) from None
        raise


async def _create(client: Any, change: ItemChange) -> None:
    if change.is_generated:
        # The lists that are polled leave archived items out.
        states = sdk.ItemListFilterByStateInner(active=False, archived=True)
        listed = await client.items.list(change.vault_id, sdk.ItemListFilterByState(content=states))
        receipts.check_never_stored(change.title, map(_summary, listed))
    await client.items.create(
        sdk.ItemCreateParams(
            category=sdk.ItemCategory.SECURENOTE,
            vault_id=change.vault_id,
            title=change.title,
            tags=list(change.tags),
            fields=list(map(_new_field, change.fields)),
        )
    )


async def _update(client: Any, change: ItemChange) -> None:
    """Save the whole item, which is all that the SDK can do. The rest goes back as it came."""
    assert change.item
    item = await client.items.get(change.vault_id, change.item.item_id)
    if item.version != change.item.version:
        raise _refusal(Reason.SOURCE_BEHIND)
    texts = {one.id: one.text for one in change.fields if not one.is_new}
    item.notes = texts.get("notesPlain", item.notes)
    for field in item.fields:
        field.value = texts.get(field.id, field.value)
        field.section_id = field.section_id or None  # The SDK gives an empty ID, but refuses it.
    item.fields += [_new_field(one) for one in change.fields if one.is_new]
    await client.items.put(item)


def _summary(item: Any) -> Summary:
    is_archived, tags = item.state is sdk.ItemState.ARCHIVED, receipts.title_tags(item.tags)
    return Summary(item.id, item.title, item.created_at, None, is_archived, title_tags=tags)


def _new_field(field: FieldChange) -> Any:
    concealed = sdk.ItemFieldType.CONCEALED
    return sdk.ItemField(id=field.id, title=field.label, field_type=concealed, value=field.text)


def _refusal(reason: Reason) -> Problem:
    return Problem(reason, f"1Password refuses the write. {_ADVICE[reason]}")
