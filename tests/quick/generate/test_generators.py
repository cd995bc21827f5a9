"""The values that a generator's spec asks for, and the specs that are refused."""

import collections
import re

import pytest
import yaml

from ophooks.generate.randomness import SystemRandomSource
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import (
    AUTH,
    KEYS,
    PASSWORD,
    STRING,
    made,
    parse,
    plan,
    refusal,
)
from tests.support import files
from tests.support.canary import CANARY, leaks


def drawn(rule):
    spec = {"fields": [{"fieldName": "key", **rule}]}
    return plan(spec, randomness=SystemRandomSource()).data["key"]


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
def test_a_value_has_the_requested_length_and_encoding(rule, pattern):
    assert re.fullmatch(pattern.encode(), drawn(rule))


def test_each_chosen_character_is_drawn_equally_often():
    rule = {"length": "60000", "characters": "a-caaa+-_"}
    counts = collections.Counter(drawn(rule).decode())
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
        (STRING, {"fields": [{"fieldName": "a", "characters": "aa"}]}, "2 or more"),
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
def test_a_bad_spec_is_refused_with_advice_and_no_value(kind, spec, advice):
    problem = refusal(parse, (PASSWORD if kind == STRING else {}) | spec, kind)
    assert problem.reason == "InvalidSpec"
    assert advice in problem.message
    assert not leaks(problem.message)
    assert "123456789" not in problem.message


@pytest.mark.parametrize(
    ("kind", "good", "bad", "advice"),
    [
        (STRING, PASSWORD, {"data": {"pin": 123456789}}, "quotes"),
        (AUTH, {}, {"length": "73"}, "73 bytes"),
        (KEYS, {"algorithm": "ed25519"}, {"algorithm": None, "privateKey": CANARY}, "passphrase"),
    ],
    ids=[STRING, AUTH, KEYS],
)
def test_a_bad_spec_gets_a_clear_condition_and_changes_nothing(hooks, kind, good, bad, advice):
    parent = made(hooks, good, kind)
    before = parent.secrets()
    answer = parent.edit(**bad).settle()
    assert answer.outcome == ("False", "InvalidSpec")
    assert advice in answer.conditions["Stalled"]["message"]
    assert not leaks(str(answer.status))
    assert "123456789" not in message(answer)
    assert parent.secrets() == before


def test_the_examples_of_the_docs_work(hooks):
    page = (files.ROOT / "docs/generators.md").read_text()
    by_kind = {}
    for example in map(yaml.safe_load, re.findall(r"^```yaml\n(.*?)```", page, re.DOTALL | re.M)):
        parent = Parent(hooks, example["spec"], example["kind"], example["metadata"]["name"])
        by_kind[example["kind"]] = parent.settle().data
    assert re.fullmatch(r"postgres://app:[A-Za-z0-9%]+@db/app", by_kind[STRING]["url"])
    assert by_kind[AUTH]["users"].startswith("admin:")
    assert by_kind[KEYS]["ssh-publickey"].startswith("ssh-ed25519 ")
