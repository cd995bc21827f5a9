"""Writes, against what the real SDK and Connect's API description demand and answer."""

import json
import random

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from ophooks.base import ssh_keys
from ophooks.base.metadata_keys import PREFER, WRITE_TAG
from ophooks.onepassword import receipts
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import KEYS
from tests.quick.helpers.harness import connect_client
from tests.quick.helpers.writing import PATH, Pushed, Stored, edit_item, fields, items

SYNCED = ("True", "Synced")
ED25519 = {"algorithm": "ed25519"}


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


def store_ssh_key(hooks, field_type="SSHKEY", **more):
    """Store an SSH Key item as 1Password serves one, and return its key."""
    forms = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    key = ed25519.Ed25519PrivateKey.generate().private_bytes(*forms, serialization.NoEncryption())
    entries = [field("private_key", "private key", key.decode()) | {"type": field_type}]
    entries += [
        field(name, name.replace("_", " ")) for name in ("public_key", "fingerprint", "key_type")
    ]
    entries += [field(name, name, value) for name, value in more.items()]
    hooks.store("Backup", fields=entries, category="SSH_KEY", tags=[WRITE_TAG])
    return key


@pytest.mark.parametrize("field_type", ["SSHKEY", "STRING"])
def test_nothing_is_written_to_an_ssh_key_item_through_connect(hooks, field_type):
    store_ssh_key(hooks, field_type)
    secret = Pushed(hooks, {"key": "one"}, "plain")
    assert (secret.settle(), "SSH Key item" in secret.problem.message) == ("ItemNotWritable", True)
    assert Stored(hooks).settle().outcome[1] == "ItemNotWritable"
    assert hooks.connect.count("update") == 0


def test_the_sdk_adds_a_field_to_an_ssh_key_item_and_keeps_its_key(hooks, sdk):
    store_ssh_key(hooks)
    before = items(hooks)[0]["fields"][0]
    assert Pushed(hooks, {"key": "one"}).settle() == "Pushed"
    assert items(hooks)[0]["fields"][0] == before


def test_a_stored_key_pair_reads_the_key_of_an_ssh_key_item_and_never_replaces_it(either):
    key = store_ssh_key(either)
    parent = Stored(either, ED25519, KEYS)
    assert parent.settle().outcome == SYNCED
    data = parent.data()
    assert data["ssh-privatekey"].startswith(b"-----BEGIN OPENSSH")
    assert data["ssh-publickey"] == ssh_keys.public_key(key)
    assert parent.edit(revision="2").settle().outcome[1] == "ItemNotWritable"
    assert (parent.data(), either.account.writes) == (data, [])


def test_a_second_key_that_the_last_release_added_to_such_an_item_stays_in_use(hooks):
    second = ssh_keys.as_openssh(store_ssh_key(hooks))
    hooks.account.delete(items(hooks)[0]["id"])
    store_ssh_key(hooks, "STRING", **{"ssh-privatekey": second.decode()})
    assert Stored(hooks, ED25519, KEYS).settle().raw_data["ssh-privatekey"] == second


def strip(hooks, replacement=""):
    hooks.account.strip_line_breaks(items(hooks)[0]["id"], replacement)
    hooks.clock.advance(1000)


@pytest.mark.parametrize("replacement", ["", " "])
def test_a_value_that_lost_its_line_breaks_is_not_restored_and_the_push_mends_it(
    either, replacement
):
    values = {"config": "a: 1\nb: 2\n", "user": "app"}
    secret = Pushed(either, values, "plain")
    secret.settle()
    assert fields(either) == values
    strip(either, replacement)
    whole = Parent(either, {"itemPath": PATH}, name="whole")
    named = Parent(either, {"itemPath": PATH, "data": {"a": "{{ config }}"}}, name="named")
    for parent in whole, named:
        answer = parent.sync()
        assert (answer.outcome, answer.children) == (("False", "InvalidValue"), [])
        assert '"config" has lost line breaks' in message(answer)
    unharmed = Parent(either, {"itemPath": PATH, "data": {"a": "{{ user }}"}}, name="unharmed")
    assert unharmed.settle().data == {"a": "app"}
    assert secret.settle() == "Pushed"
    either.clock.advance(1000)
    assert whole.settle().data == fields(either) == values


def test_a_damaged_value_is_not_replaced_by_another_and_can_be_accepted(hooks):
    Pushed(hooks, {"config": "a\nb"}, "plain").settle()
    strip(hooks)
    hooks.cluster.objects.clear()
    assert Pushed(hooks, {"config": "c\nd"}, "plain").settle() == "WriteConflict"
    edit_item(hooks, {f"{receipts.LABEL}Secret shop/plain": None})
    assert Parent(hooks, {"itemPath": PATH}).settle().data == {"config": "ab"}


@pytest.mark.parametrize("has_secret", [True, False])
def test_a_stored_value_that_lost_its_line_breaks_is_mended_or_held(either, has_secret):
    parent = Stored(either, ED25519, KEYS)
    before = parent.settle().data
    strip(either, " ")
    if has_secret:
        assert parent.settle().data == before
        assert fields(either)["ssh-privatekey"] == before["ssh-privatekey"]
    else:
        parent.delete_secret()
        answer = parent.settle()
        assert (answer.children, "lost line breaks" in message(answer)) == ([], True)
    assert len(either.account.writes) == 1 + has_secret


def test_an_item_of_the_last_release_reads_the_same_and_is_guarded_from_its_next_write(hooks):
    values = {"config": "a\nb", "key": "one"}
    receipt = {"writer": "Secret shop/plain", "writeId": "0123", "fields": sorted(values)}
    text = json.dumps(receipt, separators=(",", ":"))
    hooks.store("Backup", values | {"ophooks: Secret shop/plain": text}, tags=[WRITE_TAG])
    secret, reader = Pushed(hooks, values, "plain"), Parent(hooks, {"itemPath": PATH})
    assert (secret.settle(), reader.settle().data, hooks.account.writes) == ("Pushed", values, [])
    assert secret.edit({"key": "two"}).settle() == "Pushed"
    strip(hooks)
    assert reader.settle().outcome == ("True", "InvalidValue")


def test_only_lost_line_breaks_count_as_damage(hooks):
    chance = random.Random(0)
    texts = {f"k{n}": "x" + "".join(chance.choices("ab \n\t\u00e9", k=n)) for n in range(100)}
    Pushed(hooks, texts).settle()

    def damaged():
        item = connect_client(hooks.connect.server.url).item(hooks.vault, items(hooks)[0]["id"])
        return {field.label for field in item.fields if field.damage}

    assert damaged() == set()
    strip(hooks, " ")
    assert damaged() == {label for label, text in texts.items() if "\n" in text}
    edit_item(hooks, {label: f"{text}, edited".replace("\n", "") for label, text in texts.items()})
    assert damaged() == set()


def twice(outside, inside):
    """Return two fields with one label. The one in a section comes last."""
    section = {"section": {"id": "s", "label": "Staging"}}
    return [field("a", "password", outside), field("b", "password", inside) | section]


def store_twice(hooks, outside, inside):
    sections = [{"id": "s", "label": "Staging"}]
    hooks.store("Backup", fields=twice(outside, inside), sections=sections, tags=[WRITE_TAG])


def test_a_push_writes_the_field_that_importers_read(either):
    store_twice(either, "old", "new")
    secret = Pushed(either, {"password": "new"}, "plain")
    assert secret.settle() == "WriteConflict"
    assert secret.annotate({PREFER: "secret@1"}).settle() == "Pushed"
    assert secret.edit({"password": "newer"}).settle() == "Pushed"
    assert [each["value"] for each in items(either)[0]["fields"][:2]] == ["newer", "new"]
    either.clock.advance(1000)
    assert Parent(either, {"itemPath": PATH}).settle().data == {"password": "newer"}


def test_a_stored_generator_takes_the_field_that_importers_read(either):
    store_twice(either, "outside", "inside")
    assert Stored(either).settle().data == {"password": "outside"}


def test_a_stored_value_from_a_section_is_not_replaced_unasked_by_one_outside(hooks):
    store_twice(hooks, "", "inside")
    parent = Stored(hooks)
    assert parent.settle().data == {"password": "inside"}
    edit_item(hooks, fields=twice("outside", "inside"))
    assert parent.settle().outcome == ("True", "WriteConflict")
    assert parent.data() == {"password": b"inside"}
    assert parent.annotate({PREFER: "item@2"}).settle().data == {"password": "outside"}
