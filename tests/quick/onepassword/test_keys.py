"""How fields, URLs and files become a Secret's keys."""

import random
import re

import pytest

from ophooks.kube import secret_rules
from ophooks.onepassword import keys
from ophooks.onepassword.items import Field, File, Item, ItemVersion, Url


def fields(*pairs):
    return [{"label": label, "value": value} for label, value in pairs]


def url(href, label="key", primary=False):
    return {"label": label, "href": href, "primary": primary}


def keys_of(*entries):
    """Return the data of an item, and its notes by topic. A file's content is its ID."""
    fields, urls, files = (
        tuple(entry for entry in entries if isinstance(entry, kind)) for kind in (Field, Url, File)
    )
    item = Item(ItemVersion("vault", "item", 1), fields=fields, urls=urls, files=files)
    options = {"allow_empty": False, "spell": keys.normalise, "held": keys.NEW_SECRET}
    values = keys.item_data(item, lambda file: file.id.encode(), **options)
    return values.data, {note.topic: note.message for note in values.notes}


def answer_for(hooks, attach=None, **raw):
    hooks.store("App", None, attach, **raw)
    hooks.ask()
    return hooks.settle()


@pytest.mark.parametrize(
    ("label", "key"),
    [
        ("DB_PASSWORD", "DB_PASSWORD"),
        ("API Key", "API-Key"),
        ("  two   words  ", "two-words"),
        ("a - b", "a---b"),
        (".dockerconfigjson", ".dockerconfigjson"),
        ("_private_", "_private_"),
        ("$ecret!", "ecret"),
        ("(prod) token", "prod-token"),
        ("user@example.com", "user-example.com"),
        ("a/b:c-", "a-b-c-"),
        ("café", "caf"),
        ("naïve größe", "na-ve-gr-e"),
        ("🔑 key", "key"),
        ("İd", "d"),
        ("пароль", None),
        ("!!!", None),
        ("", None),
        ("a. b", "a.-b"),
        ("..data", None),
        (".", None),
        ("..", None),
        ("key\n", "key"),
        pytest.param("x" * 254, "x" * 253, id="too long"),
        pytest.param("x" * 252 + " y", "x" * 252 + "-", id="cut at a space"),
    ],
)
def test_a_label_gives_the_operators_key_or_none_where_that_is_invalid(label, key):
    assert keys.normalise(label) == key


def test_any_label_gives_a_valid_and_stable_key_or_none():
    rng = random.Random(1)
    labels = [
        "".join(rng.choices("aZ9._- /\né٣K🔑", k=rng.choice([1, 3, 9, 600]))) for _ in range(2000)
    ]
    usable = {key for label in labels if (key := keys.normalise(label)) is not None}
    assert len(usable) > 500
    for key in usable:
        assert re.fullmatch(r"(?!\.\.|\.\Z)[A-Za-z0-9._-]{1,253}", key)
        assert keys.normalise(key) == key


@pytest.mark.parametrize(
    ("entries", "winner"),
    [
        ([Field("key", b"field"), Url("key", b"url", primary=True)], b"field"),
        ([Field("key", b"field"), File("file", "key", 4)], b"field"),
        ([Url("key", b"url"), File("file", "key", 4)], b"url"),
        ([Field("key", b"first"), Field("key!", b"last")], b"last"),
        ([Url("key", b"first"), Url("key!", b"last")], b"last"),
        ([Url("key", b"a", primary=True), Url("key", b"b", primary=True), Url("key", b"c")], b"b"),
        ([File("first", "key!", 5), File("last", "key", 4)], b"first"),
    ],
)
def test_a_clash_has_the_operators_winner_and_is_reported(entries, winner):
    data, notes = keys_of(*entries)
    assert data == {"key": winner}
    assert '"key"' in notes["KeyClash"]


def test_a_clash_is_no_longer_reported_once_it_is_over(hooks):
    item_id = hooks.synced({"a b": "1", "a-b": "2"})
    assert "KeyClash" in hooks.sync().conditions
    hooks.account.edit(item_id, {"a b": None})
    hooks.age_caches()
    assert list(hooks.settle().conditions) == ["Ready", "Synced"]


@pytest.mark.parametrize("omits_empty", [True, False])
@pytest.mark.parametrize(
    ("allow", "expected"),
    [
        ("false", {"a": "earlier", "b": "file"}),
        ("true", {"a": "", "b": "", "c": "", "empty.txt": "", "site": ""}),
    ],
)
def test_empty_values_claim_a_key_only_when_allowed(hooks, omits_empty, allow, expected):
    hooks.restart(ALLOW_EMPTY_VALUES=allow)
    hooks.connect.omits_empty = omits_empty
    answer = answer_for(
        hooks,
        attach={"b": b"file", "empty.txt": b""},
        fields=fields(("a", "earlier"), ("a", ""), ("b", ""), ("c", "")),
        urls=[url("", "site")],
    )
    assert answer.data == expected
    assert ("KeyClash" in answer.conditions) == (allow == "true")


def test_an_unusable_label_is_reported_and_costs_no_other_key():
    data, notes = keys_of(Field("..data", b"1"), Field("пароль", b"2"), Field("good", b"3"))
    assert data == {"good": b"3"}
    assert '"..data", "пароль"' in notes["KeySkipped"]


def test_values_arrive_byte_for_byte(hooks):
    text, binary = " \tgröße\r\n\0 ", bytes(range(256))
    answer = answer_for(hooks, {"blob.bin": binary}, fields=fields(("text", text)))
    assert answer.raw_data == {"text": text.encode(), "blob.bin": binary}


def test_only_labels_and_stored_values_count(hooks):
    answer = answer_for(
        hooks,
        tags=["tag"],
        urls=[{"href": "https://unlabelled.example"}],
        fields=[
            {"label": "otp", "type": "OTP", "value": "otpauth://seed", "totp": "123456"},
            {"label": "notesPlain", "purpose": "NOTES", "value": "note"},
            {"id": "private_key", "label": "private key", "type": "SSHKEY", "value": "pem"},
            {"id": "credential", "value": "unlabelled"},
            {"label": "pin", "section": {"id": "s"}, "type": "NEW_KIND", "value": "1"},
        ],
    )
    expected = {"otp": "otpauth://seed", "notesPlain": "note", "private-key": "pem", "pin": "1"}
    assert answer.data == expected | {"credential": "unlabelled"}
    assert list(answer.conditions) == ["Ready", "Synced", "KeySkipped"]
    assert '"url (no label)"' in answer.conditions["KeySkipped"]["message"]


def test_an_item_without_keys_gives_an_empty_secret(hooks):
    answer = answer_for(hooks)
    assert (answer.outcome, answer.data) == (("True", "Synced"), {})


def test_data_of_exactly_the_limit_is_accepted(hooks):
    answer = answer_for(hooks, {"big": b"x" * secret_rules.MAX_DATA_BYTES})
    assert answer.outcome == ("True", "Synced")


def test_data_over_the_limit_is_refused_before_any_download(hooks):
    answer = answer_for(
        hooks, {"big": b"x" * secret_rules.MAX_DATA_BYTES}, fields=fields(("a", "1"))
    )
    assert (answer.outcome, answer.children) == (("False", "TooLarge"), [])
    assert hooks.connect.count("file") == 0


@pytest.mark.parametrize("label", ["", "凭据"])
def test_a_built_in_field_whose_label_gives_no_key_gets_its_id(label):
    entries = Field(label, b"token", "credential"), Field("", b"", "notesPlain")
    assert keys_of(*entries) == ({"credential": b"token"}, {})


def test_a_label_keeps_its_key_against_a_built_in_id():
    data, notes = keys_of(Field("password", b"1", "a" * 26), Field("", b"2", "password"))
    assert (data, list(notes)) == ({"password": b"1"}, ["KeyClash"])


@pytest.mark.parametrize("field_id", ["a" * 26, "A1" * 16, "", "../x"])
def test_any_other_value_without_a_label_is_named_as_skipped(field_id):
    data, notes = keys_of(Field("", b"1", field_id))
    assert data == {}
    assert f"field {field_id}".strip() in notes["KeySkipped"]
