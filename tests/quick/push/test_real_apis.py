"""Writes, against what the real SDK and Connect's API description demand and answer."""

import pytest

from ophooks.base.metadata_keys import WRITE_TAG
from tests.quick.helpers.writing import Pushed, fields


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("not sufficient permissions for the item update operation", "ReadOnlyToken"),
        ("item is too big", "TooLarge"),
        ("race condition when updating items in the same vault", "SourceBehind"),
        ("a conflict occurred on the server", "SourceBehind"),
        ("bad request body when updating items", "WriteRefused"),
        ("invalid user input: item contained duplicate field ids", "WriteRefused"),
        ("cannot update item x. Editing is not supported for unsupported fields", "WriteRefused"),
    ],
)
def test_a_refusal_of_the_sdk_is_not_taken_for_an_outage(hooks, sdk, text, reason):
    """The texts are in the library of the SDK 0.4.2."""

    async def refuse(_params):
        raise Exception(text)

    sdk.items.create = refuse
    assert Pushed(hooks, {"key": "one"}).sync() == reason


def test_an_empty_section_id_is_not_sent_back_to_the_sdk(hooks, sdk):
    hooks.store("Backup", {"theirs": "x"}, tags=[WRITE_TAG])
    get = sdk.items.get

    async def with_empty_ids(vault_id, item_id):
        item = await get(vault_id, item_id)
        for field in item.fields:
            field.section_id = ""
        return item

    sdk.items.get = with_empty_ids
    assert Pushed(hooks, {"key": "one"}).settle() == "Pushed"
    assert fields(hooks) == {"theirs": "x", "key": "one"}
