"""SSHKeyPair: each kind of key, and the public key that must fit it."""

import re

import pytest

from ophooks.generate.randomness import SystemRandomSource
from tests.quick.helpers.generators import (
    KEYS,
    events,
    generated_secret,
    made,
    parse,
    plan,
    refusal,
)
from tests.support import ssh
from tests.support.api import encode


@pytest.mark.parametrize(
    ("spec", "form", "size"),
    [
        ({}, "RSA", "3072 .*RSA"),
        ({"length": "2048B"}, "RSA", "2048 .*RSA"),
        ({"algorithm": "Ed25519"}, "OPENSSH", "256 .*ED25519"),
        ({"algorithm": "ecdsa"}, "OPENSSH", "256 .*ECDSA"),
        ({"algorithm": "ecdsa", "length": "521"}, "OPENSSH", "521 .*ECDSA"),
    ],
)
def test_ssh_keygen_accepts_each_kind_of_key(tmp_path, spec, form, size):
    pair = plan(spec, KEYS, randomness=SystemRandomSource()).data
    assert pair["ssh-privatekey"].startswith(f"-----BEGIN {form} PRIVATE KEY-----\n".encode())
    assert pair["ssh-publickey"] == ssh.public_of(pair["ssh-privatekey"], tmp_path)
    assert re.match(size, ssh.keygen("-l", "-f", tmp_path / "checked.pub").decode())


@pytest.mark.parametrize(
    "options",
    [("-t", "rsa", "-b", "2048", "-m", form) for form in ("PEM", "PKCS8", "RFC4716")]
    + [("-t", "ecdsa", "-m", "PKCS8"), ("-t", "ed25519")],
)
def test_a_given_key_is_stored_as_it_is_and_never_renewed(tmp_path, options):
    key = ssh.new_key(tmp_path / "key", *options)
    spec = {"privateKey": key.decode(), "forceRegenerate": True, "data": {"ssh-publickey": "no"}}
    first = plan(spec, KEYS)
    later = plan(spec | {"revision": "2"}, KEYS, generated_secret(first), generation=2)
    pair = {"ssh-privatekey": key, "ssh-publickey": ssh.public_of(key, tmp_path)}
    assert first.data == later.data == pair
    assert events(first) == events(later) == []
    assert parse(spec, KEYS).source.generator.shadowed == ("ssh-publickey",)


def test_the_length_40_of_mittwalds_readme_means_the_default():
    assert parse({"length": "40"}, KEYS).source.generator == parse({}, KEYS).source.generator


def test_the_comment_of_a_public_key_stays():
    first = plan({}, KEYS)
    commented = {"ssh-publickey": first.data["ssh-publickey"].strip() + b" deploy"}
    assert plan({}, KEYS, generated_secret(first, commented)).data == first.data | commented


def test_a_weak_or_locked_key_is_refused_as_input(tmp_path):
    weak = ssh.new_key(tmp_path / "weak", "-t", "rsa", "-b", "1024")
    locked = ssh.new_key(tmp_path / "locked", "-t", "ed25519", passphrase="passphrase")
    for key, advice in [(weak, "has 1024"), (locked, "no passphrase")]:
        assert advice in refusal(parse, {"privateKey": key.decode()}, KEYS).message


def test_the_public_key_always_fits_the_private_key(hooks, tmp_path):
    parent = made(hooks, {"algorithm": "ed25519"}, KEYS)
    first = parent.data()
    for change in (None, "ssh-ed25519 AAAA"):
        hooks.edit_secret(data=encode({"ssh-publickey": change}))
        assert parent.settle().raw_data == first
    hooks.edit_secret(data=encode({"ssh-privatekey": None}))
    pair = parent.settle().raw_data
    assert first != pair
    assert pair["ssh-publickey"] == ssh.public_of(pair["ssh-privatekey"], tmp_path)
    warnings = [reason for kind, reason in parent.events() if kind == "Warning"]
    assert warnings == ["EditUndone", "EditUndone", "ValuesReplaced"]
