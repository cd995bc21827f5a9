"""A PushSecret becomes OnePasswordPushes that write the same values to the same fields."""

import pytest
import yaml

from ophooks.kube.objects import Resource, Secret, encoded
from ophooks.resources import push_spec
from tests.support import authoring
from tests.support.convert_cases import convert, converted, external, store, stream

DATA = {"tls.crt": b"certificate\n", "tls.key": b"key\n"}
IN_BASE64 = {"data": {"tls.crt": '{{ index . "tls.crt" | b64enc }}'}}


def entry(key, label=None, title="Backup"):
    remote = {"remoteKey": title} | ({"property": label} if label else {})
    return {"match": {"remoteRef": remote} | ({"secretKey": key} if key else {})}


def push(*data, namespace="web", **spec):
    stores = [{"kind": "ClusterSecretStore", "name": "op"}]
    stated = {"secretStoreRefs": stores, "selector": {"secret": {"name": "tls"}}, "data": [*data]}
    return external({"namespace": namespace}) | {"kind": "PushSecret", "spec": stated | spec}


def written(manifest):
    """Return the value of each field that the converted manifests write, by its item."""
    pushes = [push_spec.parse(Resource(raw)) for raw in converted(store(), manifest)]
    assert len({one.parent.name for one in pushes}) == len(pushes)
    secret = Secret({"kind": "Secret", "metadata": {"name": "tls"}, "data": encoded(DATA)})
    return {
        f"{one.path.item}/{label}": value
        for one in pushes
        for label, value in push_spec.values(one, secret).items()
    }


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (
            push(entry("tls.crt", "tls.crt"), entry("tls.key")),
            {"Backup/tls.crt": b"certificate\n", "Backup/password": b"key\n"},
        ),
        (push(entry(None, "ignored")), {f"Backup/{key}": value for key, value in DATA.items()}),
        (
            push(entry("tls.crt", "crt"), entry("tls.key", "key"), template=IN_BASE64),
            {"Backup/crt": b"Y2VydGlmaWNhdGUK", "Backup/key": b"key\n"},
        ),
        (
            push(entry("new", "a"), template={"data": {"new": '{{ index . "tls.key" }}'}}),
            {"Backup/a": b"key\n"},
        ),
        (
            push(entry("tls.key", "a", "A"), entry("tls.key", "api key", "B")),
            {"A/a": b"key\n", "B/api-key": b"key\n"},
        ),
    ],
)
def test_the_item_gets_the_values_that_eso_wrote(manifest, expected):
    assert written(manifest) == expected


def test_it_is_replaced_in_place_and_the_policy_lets_it_push_only_its_secret(tmp_path):
    (path := tmp_path / "push.yaml").write_text(stream(push(entry("tls.crt"), template=IN_BASE64)))
    (tmp_path / "store.yaml").write_text(stream(store(conditions=[{"namespaces": ["web"]}])))
    policy = tmp_path / "policy.yaml"
    result = authoring.run("convert", "--in-place", tmp_path, "--write-policy", policy)
    assert (result.exit_code, 'ophooks:write on the item "Backup"' in result.stderr) == (0, True)
    assert yaml.safe_load(path.read_text()) == {
        "apiVersion": "onepassword.com/v1",
        "kind": "OnePasswordPush",
        "metadata": {"name": "app", "namespace": "web"},
        "spec": {"secretName": "tls", "itemPath": "vaults/Prod/items/Backup"}
        | {"keys": ["tls.crt=password"], "encode": "Base64"},
    }
    rule = {"namespaces": ["web"], "vaults": ["Prod"]}
    assert yaml.safe_load(policy.read_text())["rules"] == [
        rule | {"write": True, "pushSecrets": ["tls"]},
        rule,
    ]
    assert authoring.run("validate", "--policy", policy).exit_code == 0


def test_with_no_namespace_the_policy_allows_no_write_and_a_warning_has_the_rule():
    result = convert(store(), push(entry("a"), namespace=None))
    assert "write" not in result.stdout
    assert 'write: true and pushSecrets: ["tls"]' in result.stderr


@pytest.mark.parametrize(
    ("manifest", "reason"),
    [
        (push(), "an entry in data"),
        (push(entry("a"), deletionPolicy="Delete"), "pruning would delete the fields"),
        (push(entry("a"), updatePolicy="IfNotExists"), "no equivalent"),
        (push(entry("a"), template={"data": {"a": "x{{ .a }}"}}), "pushed as it is"),
        (push(entry("a"), template={"data": {"a": '{{ "a" | b64enc }}'}}), "pushed as it is"),
        (push(entry(None), template=IN_BASE64), "Give each key a secretKey"),
        (push(entry("a"), entry("b")), "Two keys would go to the field"),
    ],
)
def test_a_push_secret_that_does_more_is_left(manifest, reason):
    result = convert(store(), manifest)
    assert (result.exit_code, "OnePasswordPush" in result.stdout) == (1, False)
    assert reason in result.stderr
