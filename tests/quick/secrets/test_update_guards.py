"""An update that cannot work does not replace data that does."""

import json

import pytest
import trustme

from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.plans import item, plan, reason, secret_of, values
from tests.support import ssh
from tests.support.api import data

TLS, DOCKER = "kubernetes.io/tls", "kubernetes.io/dockerconfigjson"
LOGIN = {"registry.example.com": {"auth": "YTpi"}}


def pair():
    issued = trustme.CA().issue_cert("example.com")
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
        (TLS, FIRST, {"tls.key": FIRST["tls.key"][:-60]}, '"tls.key" is not a private key'),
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
