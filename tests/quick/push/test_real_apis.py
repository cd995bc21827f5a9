"""Writes, against what the real SDK and Connect's API description demand and answer."""

import pytest

from ophooks.base.metadata_keys import PREFER, WRITE_TAG
from tests.quick.helpers.writing import Pushed, fields


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("not sufficient permissions for the item update operation", "ReadOnlyToken"),
        ("item is too big", "TooLarge"),
        ("race condition when updating items in the same vault", "WritePending"),
        ("a conflict occurred on the server", "WritePending"),
        ("bad request body when updating items", "WriteRefused"),
        ("invalid user input: item contained duplicate field ids", "WriteConflict"),
        ("bad input passed by the user: invalid request", "WriteRefused"),
        ("resource not found", "VaultNotFound"),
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


def test_a_tag_that_the_sdk_refuses_is_named_as_the_cause(hooks, sdk):
    hooks.store("Backup", {"theirs": "x"}, tags=[WRITE_TAG, "Büro"])
    secret = Pushed(hooks, {"key": "one"})
    assert (secret.settle(), "not ASCII" in secret.problem.message) == ("ItemNotWritable", True)


@pytest.mark.parametrize(
    ("call", "text", "reason"),
    [
        ("list", "resource not found", "VaultNotFound"),
        ("get", "resource not found", "ItemNotFound"),
        ("files.read", "resource not found", "FileUnavailable"),
        ("get", "bad input passed by the user: invalid request", "BadReply"),
    ],
)
def test_a_read_that_the_sdk_refuses_is_not_taken_for_an_outage(hooks, sdk, call, text, reason):
    async def refuse(*_args):
        raise Exception(text)

    setattr(sdk.items.files if "." in call else sdk.items, call.rpartition(".")[2], refuse)
    hooks.store("App", {"key": "one"}, {"file": b"x"})
    hooks.ask()
    assert hooks.sync().outcome[1] == reason


def field(field_id, label, value="old"):
    return {"id": field_id, "label": label, "value": value}


@pytest.mark.parametrize("field_id", ["a b", "a/b", "a~b", "~1", "100%", "ü"])
def test_a_field_is_addressed_by_a_json_pointer(hooks, field_id):
    hooks.store("Backup", fields=[field("/", "other"), field(field_id, "key")], tags=[WRITE_TAG])
    assert Pushed(hooks, {"key": "new"}, annotations={PREFER: "secret@1"}).settle() == "Pushed"
    assert fields(hooks) == {"other": "old", "key": "new"}


@pytest.mark.parametrize("ids", [("a", ""), ("", ""), ("a", "a")], ids=str)
def test_a_field_with_no_id_of_its_own_is_a_conflict(either, ids):
    either.store("Backup", fields=list(map(field, ids, ["other", "key"])), tags=[WRITE_TAG])
    secret = Pushed(either, {"key": "new"}, annotations={PREFER: "secret@1"})
    assert (secret.settle(), either.account.writes) == ("WriteConflict", [])
    assert '"key"' in secret.problem.message


def test_such_fields_do_not_stop_a_write_to_another_through_connect(hooks):
    hooks.store("Backup", fields=[field("", "a"), field("", "b")], tags=[WRITE_TAG])
    assert Pushed(hooks, {"key": "new"}).settle() == "Pushed"
    assert fields(hooks) == {"a": "old", "b": "old", "key": "new"}
