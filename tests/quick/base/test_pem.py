"""Certificates and keys are read as strictly as Go and OpenSSH read them."""

import random
import subprocess
from datetime import UTC, datetime

import pytest
import trustme

from ophooks.base import pem, ssh_keys
from tests.support import ssh

AUTHORITY = trustme.CA()
END = datetime(2030, 1, 1, tzinfo=UTC)
ISSUED = AUTHORITY.issue_cert("example.com", not_after=END)
CERTIFICATE, KEY = ISSUED.cert_chain_pems[0].bytes(), ISSUED.private_key_pem.bytes()


def body_joined_by(separator):
    def edit(value):
        first, *body, last = value.splitlines()
        return b"\n".join([first, separator.join(body), last, b""])

    return edit


# Each edit, and whether tls.X509KeyPair of Go 1.26 loads a certificate or a key after it.
EDITS = {
    "none": (lambda value: value, True),
    "windows": (lambda value: value.replace(b"\n", b"\r\n"), True),
    "no-last-break": (bytes.strip, True),
    "text-around": (lambda value: b"Bag Attributes\n" + value + b"more", True),
    "trailing-spaces": (lambda value: value.replace(b"\n", b" \n"), True),
    "one-long-line": (body_joined_by(b""), True),
    "spaces-in-body": (body_joined_by(b" "), True),
    "spaces": (lambda value: value.replace(b"\n", b" "), False),
    "escaped": (lambda value: value.replace(b"\n", b"\\n"), False),
    "indented": (lambda value: value.replace(b"\n", b"\n  "), False),
    "leading-space": (lambda value: b" " + value, False),
    "byte-order-mark": (lambda value: b"\xef\xbb\xbf" + value, False),
    "more-padding": (lambda value: value.replace(b"\n-----END", b"=\n-----END"), False),
    "lost-line": (lambda value: value.replace(value.splitlines(keepends=True)[1], b""), False),
    "cut-off": (lambda value: value[:-40], False),
}


@pytest.mark.parametrize("name", EDITS)
def test_a_pair_loads_where_go_loads_it(name):
    edit, loads = EDITS[name]
    assert (pem.key_pair_fault(edit(CERTIFICATE), KEY) is None) == loads
    assert (pem.key_pair_fault(CERTIFICATE, edit(KEY)) is None) == loads
    assert pem.is_readable(edit(CERTIFICATE)) == pem.is_readable(edit(KEY)) == loads


@pytest.mark.parametrize("options", [("-t", "ed25519"), ("-t", "ecdsa", "-m", "PEM")])
def test_an_ssh_key_has_a_fault_where_openssh_refuses_it(tmp_path, options):
    key = ssh.new_key(path := tmp_path / "key", *options)
    for name, (edit, _) in EDITS.items():
        path.write_bytes(edit(key))
        try:
            loads = bool(ssh.keygen("-y", "-P", "", "-f", path))
        except subprocess.CalledProcessError:
            loads = False
        assert (ssh_keys.fault(edit(key)) is None) == loads, name


def test_a_chain_expires_with_its_first_certificate_and_a_bundle_with_its_last():
    root = AUTHORITY.cert_pem.bytes()
    assert pem.expires_at(CERTIFICATE + root) == END
    assert pem.expires_at(root + CERTIFICATE) == pem.certificates(root)[0].not_valid_after_utc > END
    assert pem.expires_at(KEY) is None


def test_a_chain_with_one_flattened_certificate_is_damaged():
    assert pem.damage(CERTIFICATE + AUTHORITY.cert_pem.bytes().replace(b"\n", b" "))
    assert pem.damage(b"a password") is None


def test_no_edit_raises():
    chance = random.Random(1)
    for _ in range(1000):
        value = bytearray(CERTIFICATE + KEY)
        value[chance.randrange(len(value))] = chance.choice(b"AZaz09+/= \n-:\xff")
        value = bytes(value)
        assert pem.damage(value) is None or not pem.is_readable(value)
        assert (pem.expires_at(value) is None) == (not pem.certificates(value))
        assert pem.key_pair_fault(value, value) or pem.certificates(value)
