"""A generator meets a Secret that exists already."""

import base64
import subprocess

import pytest

from ophooks.generate.randomness import SystemRandomSource
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import (
    AUTH,
    KEYS,
    PASSWORD,
    STRING,
    generated_secret,
    made,
    plain_secret,
    plan,
    taken_over,
    texts,
)
from tests.support import files, ssh


@pytest.mark.parametrize("owner", [None, "another StringSecret", "a OnePasswordItem"])
def test_a_strangers_secret_is_left_alone_and_costs_no_key(hooks, monkeypatch, owner):
    if owner:
        kind, spec = (STRING, PASSWORD) if "String" in owner else ("OnePasswordItem", {})
        Parent(hooks, spec | {"data": {"a": "b"}, "secret": {"name": "app"}}, kind, "x").settle()
        hooks.edit_secret(metadata={"ownerReferences": None})
    else:
        hooks.put_secret({"password": "theirs"})
    monkeypatch.delattr(SystemRandomSource, "make")
    parent = Parent(hooks, {}, KEYS)
    before = parent.secrets()
    assert parent.settle().outcome == ("False", "SecretConflict")
    assert parent.secrets() == before


def test_an_item_does_not_adopt_generated_values_that_draw_on_the_same_item(hooks):
    hooks.store("App", {"key": "1"})
    before = made(hooks, PASSWORD | {"templates": {"key": "op://Prod/App/key"}}).data()
    hooks.edit_secret(metadata={"ownerReferences": None})
    item = Parent(hooks, {"itemPath": "vaults/Prod/items/App"})
    assert (item.settle().outcome, item.data()) == (("False", "SecretConflict"), before)


def test_a_key_of_40_bits_is_taken_over_and_reported():
    p, q, e = 1048573, 1048571, 65537
    d = pow(e, -1, (p - 1) * (q - 1))
    numbers = (0, p * q, e, d, p, q, d % (p - 1), d % (q - 1), pow(q, -1, p))
    parts = (number.to_bytes(number.bit_length() // 8 + 1) for number in numbers)
    body = b"".join(bytes([2, len(part)]) + part for part in parts)
    text = base64.encodebytes(bytes([0x30, len(body)]) + body).decode()
    key = f"-----BEGIN RSA PRIVATE KEY-----\n{text}-----END RSA PRIVATE KEY-----\n"
    adopted = plan({}, KEYS, plain_secret({"ssh-privatekey": key}))
    assert texts(adopted)["ssh-privatekey"] == key
    (note,) = adopted.notes
    assert (note.topic, "40 bits" in note.message) == ("WeakKey", True)
    assert plan({"revision": "1"}, KEYS, generated_secret(adopted)).notes == ()


def test_a_take_over_keeps_a_hash_that_another_program_made(hooks):
    command = [files.program("htpasswd"), "-nbB", "ada", "old password"]
    line = subprocess.run(command, capture_output=True, text=True).stdout.strip()
    old = {"username": "ada", "password": "old password", "auth": line, "unnamed": "kept"}
    spec = {"username": "ada", "forceRegenerate": True, "revision": "9", "rotateEvery": "1h"}
    parent = taken_over(hooks, old, spec, AUTH)
    parent.settle()
    assert {key: value.decode() for key, value in parent.data().items()} == old


def test_a_revision_that_comes_while_a_take_over_is_held_up_counts(hooks):
    parent = taken_over(hooks, {"password": "old"}, PASSWORD | {"rotateEvery": "?"}, STRING)
    parent.settle()
    assert parent.edit(rotateEvery=None, revision="leak").settle().data["password"] != "old"
    assert "revisionAtTakeOver" not in parent.raw["status"]
    assert parent.events() == [("Warning", "InvalidSpec"), ("Normal", "Renewed")]


@pytest.mark.parametrize("state", ["no password", "long password", "no key", "another key"])
def test_a_take_over_that_would_cost_a_value_waits_for_a_revision(hooks, tmp_path, state):
    keys = [ssh.new_key(tmp_path / name, "-t", "ed25519").decode() for name in "ab"]
    kind, spec, old = {
        "no password": (AUTH, {}, {"auth": "admin:$2a$10$" + "." * 53}),
        "long password": (AUTH, {}, {"password": "x" * 80}),
        "no key": (KEYS, {"algorithm": "ed25519"}, {"ssh-privatekey": "?"}),
        "another key": (KEYS, {"privateKey": keys[0]}, {"ssh-privatekey": keys[1]}),
    }[state]
    parent = taken_over(hooks, old, spec, kind)
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("False", "InvalidValue"), old)
    assert "spec.revision" in message(answer)
    answer = parent.edit(revision="1").settle()
    assert answer.outcome == ("True", "Synced")
    assert old.items().isdisjoint(answer.data.items())


@pytest.mark.parametrize("name", ["app", "new"])
def test_a_take_over_with_another_auth_key_leaves_no_old_hash(hooks, name):
    old = {"username": "admin", "password": "old", "auth": "admin:x"}
    parent = taken_over(hooks, old, {"authKey": "users", "secret": {"name": name}}, AUTH)
    parent.settle()
    assert parent.data(name).keys() == {"username", "password", "users"}


def test_a_conflict_never_advises_deleting_generated_values(hooks):
    made(hooks)
    rival = Parent(hooks, {"secret": {"name": "app"}}, AUTH, "rival").sync()
    assert rival.outcome == ("False", "SecretConflict")
    assert "delete" not in message(rival).lower()
