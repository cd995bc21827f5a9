"""An update that cannot work does not replace data that does."""

import json
from datetime import UTC, datetime

import pytest
import trustme
import yaml

from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.plans import item, plan, reason, secret_of, values
from tests.support import certificates, ssh
from tests.support.api import data

TLS, DOCKER = "kubernetes.io/tls", "kubernetes.io/dockerconfigjson"
LOGIN = {"registry.example.com": {"auth": "YTpi"}}


def pair(**times):
    issued = trustme.CA().issue_cert("example.com", **times)
    certificate, key = issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()
    return {"tls.crt": certificate.decode(), "tls.key": key.decode()}


FIRST, SECOND = pair(), pair()


def after_edit(secret_type, first, edit):
    parent = item(type=secret_type)
    return plan(parent, secret_of(parent, resolved=values(first)), values(first | edit, version=2))


def updated(hooks, item_id, values, **raw):
    hooks.account.edit(item_id, values, **raw)
    hooks.age_caches()
    return hooks.settle()


@pytest.mark.parametrize(
    ("secret_type", "good", "bad", "cause"),
    [
        (TLS, FIRST, {"tls.key": SECOND["tls.key"]}, "does not match"),
        (TLS, FIRST, {"tls.crt": SECOND["tls.crt"] + FIRST["tls.crt"]}, "does not match"),
        (TLS, FIRST, {"tls.crt": "TODO"}, '"tls.crt" is not a certificate'),
        (TLS, FIRST, {"tls.key": FIRST["tls.key"][:-60]}, '"tls.key" has a PEM block that is cut'),
        *(
            (DOCKER, {".dockerconfigjson": json.dumps({"auths": LOGIN})}, bad, "has no login")
            for text in (
                "{}",
                '{"auths": {}}',
                '{"auths": {"a": {}}}',
                '{"auths": [1]}',
                json.dumps(LOGIN),
            )
            for bad in [{".dockerconfigjson": text}]
        ),
        (
            "kubernetes.io/dockercfg",
            {".dockercfg": json.dumps(LOGIN)},
            {".dockercfg": "{}"},
            "no login",
        ),
        (
            "kubernetes.io/ssh-auth",
            {"ssh-privatekey": FIRST["tls.key"]},
            {"ssh-privatekey": "x"},
            "is not",
        ),
    ],
    ids=range(11),
)
def test_valid_data_is_held_against_invalid_data(secret_type, good, bad, cause):
    planned = after_edit(secret_type, good, bad)
    assert (reason(planned), planned.desired.data) == ("InvalidValue", values(good).data)
    assert cause in planned.problem.message
    assert reason(after_edit(secret_type, good, {"more": "1"})) is None


def test_a_pair_that_is_replaced_in_two_edits_arrives_whole(hooks):
    item_id = hooks.synced(FIRST, type=TLS)
    answer = updated(hooks, item_id, {"tls.crt": SECOND["tls.crt"]})
    assert (answer.outcome, answer.data) == (("True", "InvalidValue"), FIRST)
    assert updated(hooks, item_id, {"tls.key": SECOND["tls.key"]}).data == SECOND


def test_a_key_in_openssh_form_replaces_one_in_pem_form(tmp_path):
    new = {"ssh-privatekey": ssh.new_key(tmp_path / "key", "-t", "ed25519").decode()}
    planned = after_edit("kubernetes.io/ssh-auth", {"ssh-privatekey": FIRST["tls.key"]}, new)
    assert planned.desired.data == values(new).data


@pytest.mark.parametrize(
    ("secret_type", "first"), [(TLS, dict.fromkeys(FIRST, "x")), ("Opaque", FIRST)]
)
def test_data_that_was_not_valid_or_has_no_type_is_not_held(secret_type, first):
    assert after_edit(secret_type, first, {"tls.key": "text"}).desired.data["tls.key"] == b"text"


@pytest.mark.parametrize("edit", [{"tls.key": "text"}, dict.fromkeys(FIRST)], ids=["text", "empty"])
def test_a_new_name_is_no_way_round_a_hold(hooks, edit):
    item_id = hooks.synced(FIRST, type=TLS)
    updated(hooks, item_id, edit)
    hooks.edit(spec={"secret": {"name": "new"}})
    hooks.settle()
    assert (hooks.secret("new"), data(hooks.secret())) == (None, FIRST)


@pytest.mark.parametrize("allow_empty", ["false", "true"])
@pytest.mark.parametrize("left", [{"key": None}, {"key": ""}, {"key": None, "пароль": "1"}])
def test_an_item_that_loses_every_value_does_not_empty_the_secret(hooks, left, allow_empty):
    item_id = hooks.synced()
    hooks.restart(ALLOW_EMPTY_VALUES=allow_empty)
    answer = updated(hooks, item_id, left)
    assert (answer.outcome, data(hooks.secret())) == (("True", "ItemEmpty"), {"key": "one"})
    hooks.delete_secret()
    assert not any(hooks.settle().data.values())
    assert updated(hooks, item_id, {"key": "two"}).data == {"key": "two"}


def test_one_of_several_items_that_loses_every_value_holds_the_secret(hooks):
    ids = [hooks.store(name, {name: "1"}) for name in "ab"]
    hooks.store("always-empty")
    paths = [{"itemPath": f"vaults/Prod/items/{name}"} for name in ("a", "b", "always-empty")]
    Parent(hooks, {"include": paths}).settle()
    assert updated(hooks, ids[0], {"a": "2"}).data == {"a": "2", "b": "1"}
    answer = updated(hooks, ids[1], {"b": None})
    assert (answer.outcome[1], answer.data) == ("ItemEmpty", {"a": "2", "b": "1"})
    assert "items/b" in message(answer)


def flattened(text):
    return text.replace("\n", " ")


EXPIRED = pair(
    not_before=datetime(2023, 1, 1, tzinfo=UTC), not_after=datetime(2024, 1, 1, tzinfo=UTC)
)


@pytest.mark.parametrize("secret_type", [TLS, "Opaque"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (SECOND | {"tls.crt": flattened(SECOND["tls.crt"])}, '"tls.crt" has a PEM block'),
        (SECOND | {"tls.key": flattened(SECOND["tls.key"])}, '"tls.key" has a PEM block'),
        ({"tls.crt": FIRST["tls.crt"] + flattened(SECOND["tls.crt"])}, "lost its line breaks"),
        (EXPIRED, "expired at 2024-01-01T00:00:00Z"),
    ],
    ids=["certificate", "key", "chain", "expired"],
)
def test_a_flattened_or_expired_certificate_replaces_no_good_one(secret_type, bad, cause):
    planned = after_edit(secret_type, FIRST, bad)
    assert (reason(planned), planned.desired.data) == ("InvalidValue", values(FIRST).data)
    assert cause in planned.problem.message
    assert reason(after_edit(secret_type, FIRST, SECOND)) is None


@pytest.mark.parametrize(
    "new",
    [
        json.dumps({"private_key": SECOND["tls.key"]}),
        json.dumps([SECOND["tls.crt"]], indent=2),
        yaml.safe_dump({"tls": SECOND}, default_style="|"),
        f'PRIVATE_KEY="{SECOND["tls.key"]}"',
        SECOND["tls.crt"] + EXPIRED["tls.crt"],
        "a token",
    ],
    ids=["JSON", "JSON list", "YAML", "dotenv", "bundle", "text"],
)
def test_an_opaque_key_may_turn_from_pem_into_a_file_with_pem_inside(new):
    assert reason(after_edit("Opaque", {"key": FIRST["tls.key"]}, {"key": new})) is None


def test_a_bundle_of_self_signed_certificates_may_begin_with_an_expired_one(hooks):
    expired, good = (certificates.certificate(1, days)["tls.crt"].decode() for days in (1, 9000))
    item_id = hooks.synced({"ca": good})
    hooks.clock.advance(3 * 86400)
    assert updated(hooks, item_id, {"ca": expired}).outcome == ("True", "InvalidValue")
    assert updated(hooks, item_id, {"ca": expired + good}).data == {"ca": expired + good}


def test_an_expired_certificate_may_replace_another():
    other = pair(
        not_before=datetime(2023, 1, 1, tzinfo=UTC), not_after=datetime(2024, 6, 1, tzinfo=UTC)
    )
    assert reason(after_edit(TLS, EXPIRED, other)) is None


@pytest.mark.parametrize("secret_type", ["kubernetes.io/ssh-auth", "Opaque"])
@pytest.mark.parametrize("spoil", [flattened, str.strip, lambda key: key.replace("\n", "\r\n")])
def test_a_key_that_openssh_refuses_replaces_no_good_one(tmp_path, secret_type, spoil):
    old, new = (ssh.new_key(tmp_path / name, "-t", "ed25519").decode() for name in "ab")
    planned = after_edit(secret_type, {"ssh-privatekey": old}, {"ssh-privatekey": spoil(new)})
    assert reason(planned) == "InvalidValue"


def test_an_opaque_secret_takes_a_key_with_a_passphrase(tmp_path):
    old = ssh.new_key(tmp_path / "a", "-t", "ed25519").decode()
    new = ssh.new_key(tmp_path / "b", "-t", "ed25519", passphrase="sample").decode()
    assert reason(after_edit("Opaque", {"key": old}, {"key": new})) is None


@pytest.mark.parametrize(
    ("first", "restore", "other"),
    [
        (FIRST, None, None),
        (dict.fromkeys(FIRST, ""), None, None),
        (EXPIRED, "InvalidValue", None),
        (FIRST | {"tls.key": SECOND["tls.key"]}, "InvalidValue", None),
        (FIRST | {"tls.crt": flattened(FIRST["tls.crt"])}, "InvalidValue", "InvalidValue"),
    ],
    ids=["good", "placeholder", "expired", "mismatched", "flattened"],
)
def test_a_restore_is_checked_more_than_another_first_write(first, restore, other):
    for updates, expected in (("Once", restore), ("Always", other)):
        planned = plan(item(spec={"type": TLS, "updates": updates}), None, values(first))
        assert (reason(planned), planned.desired is None) == (expected, bool(expected))
