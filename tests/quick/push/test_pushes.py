"""A Secret with ophooks/push-to."""

import random

import pytest

from ophooks.base.metadata_keys import PREFER, PUSH_KEYS, PUSH_TO, WRITE_TAG, WRITTEN
from ophooks.base.work import WorkQueue
from ophooks.resources import push_spec
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.generators import plain_secret, refusal
from tests.quick.helpers.harness import HOOK_TOKEN
from tests.quick.helpers.writing import (
    PATH,
    WRITES,
    Pushed,
    Stored,
    edit_item,
    fields,
    items,
    messages,
)

ODD_VALUES = {
    "tls.crt": b"-----BEGIN X-----\nabc\n-----END X-----\n",
    "crlf": b"one\r\ntwo\r\n",
    "spaces": b"  a \t",
    "blank": b" \n",
    "empty": b"",
    "binary": bytes(range(256)),
    "lookalike": b"ophooks:base64:YQ==",
    "notesPlain": "é\u2028🔑".encode(),
    ".dockerconfigjson": b'{"writer":"x"}',
}


def pushed(hooks, values=None, **options):
    secret = Pushed(hooks, values or {"key": "one"}, **options)
    assert secret.settle() == "Pushed"
    return secret


def test_the_first_sync_writes_and_so_does_the_first_after_a_change(either):
    secret = Pushed(either, {"key": "one", "other": "same"})
    secret.sync()
    assert fields(either) == {"key": "one", "other": "same"}
    assert items(either)[0]["tags"] == [WRITE_TAG]
    assert secret.settle() == "Pushed"
    secret.edit({"key": "two"}).sync()
    assert fields(either) == {"key": "two", "other": "same"}
    assert secret.settle() == "Pushed"
    assert len(either.account.writes) == len(messages(either, "ItemWritten")) == 2


def test_a_reader_gets_the_same_keys_and_bytes(either):
    chance = random.Random(1)
    values = ODD_VALUES | {f"k{n}": chance.randbytes(n % 4) for n in range(60)}
    pushed(either, values)
    reader = Parent(either, {"itemPath": PATH}, name="copy")
    assert list(reader.settle().conditions) == ["Ready", "Synced"]
    assert reader.data() == values
    assert fields(either)["tls.crt"] == values["tls.crt"].decode()


def test_nothing_is_written_while_nothing_changes(hooks):
    secret = pushed(hooks)
    patches = len(hooks.cluster.patches)
    for _ in range(3):
        hooks.restart(**WRITES)
        hooks.age_caches()
        assert secret.sync() == "Pushed"
    assert len(hooks.cluster.patches) == patches
    assert secret.annotate({WRITTEN: None}).settle() == "Pushed"
    assert len(hooks.account.writes) == 1


def test_keys_are_chosen_and_renamed_and_no_field_is_deleted(hooks):
    values = {"a": "1", "b": "2", "c": "3"}
    secret = pushed(hooks, values, annotations={PUSH_KEYS: " a,\n b = two,"})
    assert fields(hooks) == {"a": "1", "two": "2"}
    assert secret.annotate({PUSH_KEYS: "c"}).settle() == "Pushed"
    assert fields(hooks) == {"a": "1", "two": "2", "c": "3"}
    assert secret.annotate({PUSH_KEYS: "c,d"}).settle() == "MissingKey"


@pytest.mark.parametrize(
    "annotations",
    [
        {PUSH_TO: "Backup"},
        {PUSH_KEYS: ""},
        {PUSH_KEYS: "a b"},
        {PUSH_KEYS: "key="},
        {PUSH_KEYS: "key=x,other=x"},
        {PREFER: "item@1"},
        {PREFER: "secret"},
    ],
)
def test_a_bad_annotation_is_named(annotations):
    problem = refusal(push_spec.parse, plain_secret({"key": "one"}, {PUSH_TO: PATH} | annotations))
    assert problem.reason == "InvalidSpec"
    assert next(iter(annotations)) in problem.message


def test_a_bad_annotation_gets_an_event_and_costs_no_request(hooks):
    Pushed(hooks, {"key": "one"}, annotations={PUSH_KEYS: "a b"}).sync()
    (message,) = messages(hooks, "InvalidSpec")
    assert PUSH_KEYS in message
    assert hooks.connect.count() == 0


@pytest.mark.parametrize(
    "kind", ["kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token"]
)
def test_a_token_is_refused(hooks, kind):
    Pushed(hooks, {"token": "x"}, type=kind).sync()
    assert messages(hooks, "TypeRefused")
    assert hooks.connect.count() == 0


def test_an_item_of_a_person_needs_the_tag_and_keeps_its_fields(either):
    sections = [{"id": "s", "label": "Mine"}]
    either.store("Backup", {"theirs": "x", "key": ""}, sections=sections, tags=["mine"])
    secret = Pushed(either, {"key": "one"})
    assert secret.settle() == "ItemNotWritable"
    edit_item(either, tags=["mine", WRITE_TAG])
    either.clock.advance(500)
    assert secret.settle() == "Pushed"
    assert fields(either) == {"theirs": "x", "key": "one"}
    assert items(either)[0]["tags"] == ["mine", WRITE_TAG]
    assert len(either.account.writes) == 1


def test_an_edit_in_1password_is_overwritten_only_when_asked_and_only_once(hooks):
    secret = pushed(hooks)
    edit_item(hooks, {"key": "edited"})
    assert secret.settle() == secret.edit({"key": "two"}).settle() == "WriteConflict"
    assert f"{PREFER}=secret@2" in secret.problem.message
    assert secret.annotate({PREFER: "secret@2"}).settle() == "Pushed"
    assert fields(hooks) == {"key": "two"}
    edit_item(hooks, {"key": "edited again"})
    assert secret.settle() == "WriteConflict"
    assert len(hooks.account.writes) == 2


@pytest.mark.parametrize("value", ["one", "other"])
def test_two_secrets_with_one_key_are_a_conflict(hooks, value):
    first = pushed(hooks)
    second = Pushed(hooks, {"key": value}, "second", {PREFER: "secret@1"})
    assert second.settle() == "WriteConflict"
    assert "Secret shop/app" in second.problem.message
    assert first.settle() == "Pushed"
    assert len(hooks.account.writes) == 1
    hooks.clock.advance(1)
    gauge = (
        'ophooks_secrets_not_pushed{namespace="shop",reason="WriteConflict",uid="secret-second"} 1'
    )
    assert gauge in hooks.client.get("/metrics").text


@pytest.mark.parametrize("overlap", [True, False])
def test_a_new_hook_token_causes_no_conflict(hooks, overlap):
    secret = pushed(hooks)
    hooks.restart(HOOK_TOKEN=f"{HOOK_TOKEN}\nnew", **WRITES)
    if overlap:
        secret.settle()
        edit_item(hooks, {"theirs": "x"})
    hooks.restart(HOOK_TOKEN="new", **WRITES)
    hooks.metacontroller.post = lambda body, route: hooks.post(body, "new", route)
    assert secret.edit({"key": "two"}).settle() == "Pushed"
    assert fields(hooks)["key"] == "two"


def test_a_deleted_item_is_made_again_and_a_renamed_one_is_not(hooks):
    secret = pushed(hooks)
    hooks.account.delete(items(hooks)[0]["id"])
    hooks.age_caches()
    assert secret.sync() == "WritePending"
    assert not items(hooks)
    assert secret.settle() == "Pushed"
    edit_item(hooks, title="Renamed")
    assert secret.settle() == "ItemNotFound"
    assert "Renamed" in secret.problem.message
    assert not items(hooks)


def test_a_secret_that_reads_its_item_never_writes_it_back(hooks):
    hooks.store("Backup", {"key": "one", "gone": "x"}, tags=[WRITE_TAG])
    reader = Parent(hooks, {"itemPath": PATH})
    reader.settle()
    secret = Pushed(hooks)
    for change in ({"key": "two"}, {"gone": None}):
        edit_item(hooks, change)
        assert secret.settle() == "Pushed"
        reader.settle()
        assert secret.settle() == "Pushed"
    assert reader.data() == {"key": b"two"}
    reader.edit(data={"key": "{{ key }}!"}).settle()
    assert secret.settle() == "WriteConflict"
    assert not hooks.account.writes


def test_a_generator_may_store_and_push_to_one_item(hooks):
    generator = Stored(hooks, {"fields": [{"fieldName": "password"}], "data": {"user": "app"}})
    generator.settle()
    secret = Pushed(hooks)
    assert secret.settle() == "Pushed"
    generator.edit(revision="2").settle()
    assert secret.settle() == "Pushed"
    assert fields(hooks) == {key: value.decode() for key, value in generator.data().items()}
    assert len(hooks.account.writes) == 3


def test_a_restored_secret_pushes_what_its_next_writer_puts_in(hooks):
    pushed(hooks)
    hooks.delete_secret()
    restorer = Parent(hooks, {"itemPath": PATH, "updates": "Once"})
    restorer.settle()
    secret = Pushed(hooks)
    assert secret.settle() == "Pushed"
    for value in "two", "one":
        secret.edit({"key": value})
        restorer.settle()
        assert secret.settle() == "Pushed"
        assert fields(hooks) == {"key": value}


def test_a_change_costs_a_service_account_few_calls(hooks, sdk):
    secret = pushed(hooks)
    sdk.calls.clear()
    assert secret.edit({"key": "two"}).settle() == "Pushed"
    assert sdk.calls == ["get", "get", "put", "get"]


@pytest.mark.parametrize(("content_version", "writes"), [(1, 1), (0, 0), (7, 0)])
def test_an_empty_vault_is_believed_at_once_only_if_it_is_new(either, content_version, writes):
    either.account.add_vault("New", contentVersion=content_version)
    secret = Pushed(either, {"key": "one"}, annotations={PUSH_TO: "vaults/New/items/Backup"})
    secret.sync()
    assert len(either.account.writes) == writes
    assert secret.settle() == "Pushed"


@pytest.mark.parametrize(("in_item", "wanted"), [("one", "Pushed"), ("edited", "WriteConflict")])
def test_a_replace_that_brings_a_new_value_is_pushed_like_any_change(
    hooks, monkeypatch, in_item, wanted
):
    pushed = Pushed(hooks, {"key": "one"})
    assert pushed.settle() == "Pushed"
    edit_item(hooks, {"key": in_item})
    earlier = hooks.secret()
    monkeypatch.setattr(hooks.cluster, "at_version", lambda *_, **__: earlier)
    Pushed(hooks, {"key": "two"})
    assert pushed.settle() == wanted
    assert fields(hooks) == {"key": "two" if wanted == "Pushed" else "edited"}


def test_each_wait_for_a_vault_counts_against_the_namespaces_share(hooks, monkeypatch):
    waits = []

    def wait(_queue, namespace, done, seconds):
        is_done = done.wait(seconds)
        waits.append((namespace, hooks.connect.requests[-1][0]))
        return is_done

    monkeypatch.setattr(WorkQueue, "wait", wait)
    assert Pushed(hooks, {"key": "one"}).settle() == "Pushed"
    assert {("shop", "items"), ("shop", "create"), ("shop", "item")} <= set(waits)
