"""The values that a generator's spec asks for, and the specs that are refused."""

import collections
import re

import pytest
import yaml

from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import (
    AUTH,
    KEYS,
    PASSWORD,
    STRING,
    htpasswd_accepts,
    made,
)
from tests.support import files
from tests.support.api import encode
from tests.support.canary import CANARY, leaks


@pytest.mark.parametrize(
    ("rule", "pattern"),
    [
        ({}, r"[A-Za-z0-9+/]{40}"),
        ({"length": "", "encoding": ""}, r"[A-Za-z0-9+/]{40}"),
        ({"length": "15"}, r"[A-Za-z0-9+/]{15}"),
        ({"length": "1"}, r"[A-Za-z0-9+/]"),
        ({"length": "16B"}, r"[A-Za-z0-9+/]{22}=="),
        ({"length": "32b", "encoding": "base64url"}, r"[A-Za-z0-9_-]{43}="),
        ({"length": "500", "encoding": "base64url"}, r"[A-Za-z0-9_-]{500}"),
        ({"length": "15", "encoding": "base32"}, r"[A-Z2-7]{15}"),
        ({"length": "16B", "encoding": "base32"}, r"[A-Z2-7]{26}======"),
        ({"length": "15", "encoding": "hex"}, r"[0-9a-f]{15}"),
        ({"length": "32B", "encoding": "hex"}, r"[0-9a-f]{64}"),
        ({"length": "15", "encoding": "raw"}, r"(?s).{15}"),
        ({"length": "16B", "encoding": "raw"}, r"(?s).{16}"),
        ({"length": "6", "characters": "0-9"}, r"[0-9]{6}"),
    ],
)
def test_a_value_has_the_requested_length_and_encoding(hooks, rule, pattern):
    parent = made(hooks, {"fields": [{"fieldName": "key", **rule}]})
    assert re.fullmatch(pattern.encode(), parent.data()["key"])


def test_each_chosen_character_is_drawn_equally_often(hooks):
    rule = {"fieldName": "key", "length": "60000", "characters": "a-caaa+-_"}
    counts = collections.Counter(made(hooks, {"fields": [rule]}).data()["key"].decode())
    assert counts.keys() == set("abc+-_")
    # Ten standard deviations.
    assert all(9000 < count < 11000 for count in counts.values())


@pytest.mark.parametrize(
    ("kind", "spec", "advice"),
    [
        *(
            (STRING, {"fields": [{"fieldName": "a", "length": length}]}, "fields[0].length")
            for length in ("0", "-1", "0B", "65537", "9" * 5000, "1KB", " 40", "٤٠")
        ),
        (STRING, {"fields": [{"fieldName": "a", "encoding": "Hex"}]}, 'Did you mean "hex"'),
        (STRING, {"fields": [{}]}, "Set fieldName"),
        (STRING, {"fields": [{"fieldName": "a", "characters": "aa"}]}, "two or more"),
        (STRING, {"fields": [{"fieldName": "a", "characters": "z-a"}]}, "backwards"),
        (STRING, {"fields": [{"fieldName": f"k{n}", "length": "65536"} for n in range(17)]}, "add"),
        (STRING, {"rotateEvery": "monthly"}, "720h"),
        (STRING, {"rotateEvery": "0s"}, "720h"),
        (STRING, {"rotateEvery": "999999999d"}, "720h"),
        (STRING, {"templates": {"url": "{{ pasword }}"}}, 'Did you mean "password"'),
        (STRING, {"templates": {"password": "x"}}, "has this key already"),
        (STRING, {"type": "kubernetes.io/tls"}, "tls.crt"),
        (STRING, {"data": {"pin": 123456789}}, "quotes"),
        (AUTH, {"length": "73"}, "73 bytes"),
        (AUTH, {"length": "37B", "encoding": "hex"}, "74 bytes"),
        (AUTH, {"username": "a:b"}, "colon"),
        (AUTH, {"authKey": "password"}, "taken"),
        (AUTH, {"characters": "ab", "encoding": "hex"}, "no encoding"),
        (KEYS, {"length": "1024"}, "2048 to 8192"),
        (KEYS, {"length": "100000"}, "2048 to 8192"),
        (KEYS, {"algorithm": "ecdsa", "length": "2048"}, "256, 384 or 521"),
        (KEYS, {"algorithm": "dsa"}, "rsa, ecdsa, ed25519"),
        (KEYS, {"privateKey": CANARY}, "private key with no passphrase"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_spec_gets_a_clear_condition_and_changes_nothing(hooks, kind, spec, advice):
    good = {STRING: PASSWORD, AUTH: {}, KEYS: {"algorithm": "ed25519"}}[kind]
    parent = made(hooks, good, kind)
    before = parent.secrets()
    answer = parent.edit(**dict.fromkeys(good if kind == KEYS else ()) | spec).settle()
    assert answer.outcome == ("False", "InvalidSpec")
    assert advice in answer.conditions["Stalled"]["message"]
    assert not leaks(str(answer.status))
    assert "123456789" not in message(answer)
    assert parent.secrets() == before


def test_the_examples_of_the_docs_work(hooks):
    page = (files.ROOT / "docs/generators.md").read_text()
    found = {}
    for one in map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)```", page, re.DOTALL | re.M)):
        parent = Parent(hooks, one["spec"], one["kind"], one["metadata"]["name"])
        found[one["kind"]] = parent.settle().data
    assert re.fullmatch(r"postgres://app:[A-Za-z0-9%]+@db/app", found[STRING]["url"])
    assert found[AUTH]["users"].startswith("admin:")
    assert found[KEYS]["ssh-publickey"].startswith("ssh-ed25519 ")


def test_other_users_and_a_keys_comment_stay(hooks, tmp_path):
    parent = made(hooks, {"username": "ada"}, AUTH)
    hooks.edit_secret(data=encode({"auth": f"bob:x\n{parent.data()['auth'].decode()}\n"}))
    for revision in (None, "2"):
        assert re.fullmatch(
            r"bob:x\nada:.{60}\n", parent.edit(revision=revision).settle().data["auth"]
        )
        assert htpasswd_accepts(parent.data(), tmp_path)

    pair = Parent(hooks, {"algorithm": "ed25519"}, KEYS, "pair")
    commented = pair.settle().data["ssh-publickey"].strip() + " deploy"
    hooks.edit_secret("pair", data=encode({"ssh-publickey": commented}))
    assert pair.settle().data["ssh-publickey"] == commented
