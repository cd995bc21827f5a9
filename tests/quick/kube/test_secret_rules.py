"""A Secret's type, and what it demands of the item."""

import pytest

DOCKER = "kubernetes.io/dockerconfigjson"
TLS = "kubernetes.io/tls"


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, "Opaque"),
        ({"type": ""}, "Opaque"),
        ({"type": "corp/own"}, "corp/own"),
        ({"spec": {"type": "corp/own"}}, "corp/own"),
        ({"type": "corp/own", "spec": {"type": "corp/own"}}, "corp/own"),
    ],
)
def test_the_type_is_read_from_either_place(hooks, fields, expected):
    hooks.synced(**fields)
    assert hooks.secret()["type"] == expected


@pytest.mark.parametrize(
    ("secret_type", "values", "reason"),
    [
        (TLS, {"tls.crt": "c", "tls.key": "k"}, "Synced"),
        (TLS, {"tls.crt": "c"}, "MissingKey"),
        (TLS, {"tls.key": "k"}, "MissingKey"),
        (DOCKER, {".dockerconfigjson": "{}"}, "Synced"),
        (DOCKER, {"dockerconfigjson": "{}"}, "MissingKey"),
        (DOCKER, {".dockerconfigjson": "{"}, "InvalidValue"),
        (DOCKER, {".dockerconfigjson": "[]"}, "InvalidValue"),
        (DOCKER, {".dockerconfigjson": "[" * 50_000}, "InvalidValue"),
        (DOCKER, {".dockerconfigjson": '{"auths": NaN}'}, "InvalidValue"),
        ("kubernetes.io/dockercfg", {".dockercfg": "{}"}, "Synced"),
        ("kubernetes.io/dockercfg", {".dockercfg": "x"}, "InvalidValue"),
        ("kubernetes.io/basic-auth", {"password": "p"}, "Synced"),
        ("kubernetes.io/basic-auth", {"Password": "p"}, "MissingKey"),
        ("kubernetes.io/ssh-auth", {"ssh-privatekey": "k"}, "Synced"),
        ("kubernetes.io/ssh-auth", {"ssh-privatekey": ""}, "MissingKey"),
        ("kubernetes.io/service-account-token", {"token": "t"}, "TypeRefused"),
        ("bootstrap.kubernetes.io/token", {"token-id": "t"}, "TypeRefused"),
    ],
)
def test_a_secret_is_asked_for_only_if_its_type_is_satisfied(hooks, secret_type, values, reason):
    hooks.restart(ALLOW_EMPTY_VALUES="true")
    hooks.store("App", values)
    hooks.ask(spec={"type": secret_type})
    answer = hooks.settle()
    assert answer.outcome == (str(reason == "Synced"), reason)
    assert bool(answer.children) == (reason == "Synced")


def test_the_missing_key_is_named(hooks):
    hooks.store("App", {"tls.crt": "c"})
    hooks.ask(type=TLS)
    assert 'needs "tls.key".' in hooks.sync().conditions["Ready"]["message"]
