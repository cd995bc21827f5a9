"""A PushSecret becomes OnePasswordPushes that write the same values to the same fields."""

import base64

import pytest
import yaml

from ophooks.base.metadata_keys import WRITE_TAG
from ophooks.kube.objects import Resource, Secret, encoded
from ophooks.resources import push_spec
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import NAMESPACE
from tests.quick.helpers.writing import WRITES, PushManifest, edit_item, fields, items
from tests.support import authoring
from tests.support.certificates import certificate
from tests.support.convert_cases import convert, converted, external, extract, store, stream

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


def installed(hooks, folder, manifest):
    """Convert a PushSecret, start the hooks with its policy, and return its OnePasswordPush."""
    policy = folder / "policy.yaml"
    (raw,) = converted(store(), manifest, options=["--write-policy", policy])
    hooks.restart(POLICY_FILE=policy, **WRITES)
    return PushManifest(hooks, **raw["spec"])


def extracted_by_eso(hooks):
    """Return what ESO's extract with decodingStrategy: Base64 gives. It decodes every field."""
    (item,) = items(hooks)
    return {one["label"]: base64.b64decode(one["value"], validate=True) for one in item["fields"]}


def test_a_certificate_that_eso_backed_up_is_renewed_for_both_kinds_of_reader(hooks, tmp_path):
    old, new = certificate(day=1), certificate(day=2)
    hooks.store("Backup", encoded(old), category="SERVER")
    hooks.put_secret({}, "tls", data=encoded(old))
    template = {"data": {key: f'{{{{ index . "{key}" | b64enc }}}}' for key in old}}
    stated = push(*(entry(key, key) for key in old), namespace=NAMESPACE, template=template)
    pusher = installed(hooks, tmp_path, stated)
    (raw,) = converted(store(), external(dataFrom=[extract("Backup", decodingStrategy="Base64")]))
    reader = Parent(hooks, raw["spec"])

    answer = pusher.settle()
    assert (answer.outcome, hooks.account.writes) == (("True", "Synced"), [])
    assert WRITE_TAG in answer.conditions["ItemNotWritable"]["message"]
    assert reader.settle().raw_data == old
    hooks.edit_secret("tls", data=encoded(new))
    assert (pusher.settle().outcome, hooks.account.writes) == (("False", "ItemNotWritable"), [])

    edit_item(hooks, tags=[WRITE_TAG])
    assert pusher.settle().outcome == ("True", "Synced")
    hooks.age_caches()
    assert reader.settle().raw_data == new
    assert extracted_by_eso(hooks).items() >= new.items()
    assert (pusher.settle().outcome, len(hooks.account.writes)) == (("True", "Synced"), 1)
    # The receipt still keeps other writers out, and the policy allows no other Secret.
    rival = PushManifest(hooks, "rival", secretName="tls")
    assert "is written by" in rival.settle().conditions["Synced"]["message"]
    assert PushManifest(hooks, "other").settle().outcome == ("False", "PushNotAllowed")


def test_plain_fields_keep_their_labels_and_an_empty_one_stays_empty(hooks, tmp_path):
    before = {"API key": "one", "ca.crt": "", "unrelated": "x"}
    hooks.store("Backup", before, category="SERVER", tags=[WRITE_TAG])
    hooks.put_secret({"key": "one", "ca.crt": ""}, "tls")
    stated = push(entry("key", "API key"), entry("ca.crt", "ca.crt"), namespace=NAMESPACE)
    pusher = installed(hooks, tmp_path, stated)
    assert (pusher.settle().outcome, hooks.account.writes) == (("True", "Synced"), [])
    hooks.edit_secret("tls", data=encoded({"key": b"two"}))
    assert pusher.settle().outcome == ("True", "Synced")
    assert fields(hooks) == before | {"API key": "two"}


def applied_by_flux(target):
    typed = {"apiVersion": "kustomize.toolkit.fluxcd.io/v1", "kind": "Kustomization"}
    return typed | {"metadata": {"name": "a"}, "spec": {"path": "./app", "targetNamespace": target}}


@pytest.mark.parametrize(
    ("files", "namespaces"),
    [
        ({"app/kustomization.yaml": "{namespace: a, resources: [eso.yaml]}"}, ["a"]),
        (
            {
                "app/kustomization.yaml": "{namespace: a, resources: [eso.yaml]}",
                "kustomization.yaml": "{namespace: outer, resources: [app]}",
            },
            ["outer"],
        ),
        (
            {
                "app/kustomization.yaml": "{namespace: a, resources: [eso.yaml]}",
                "flux.yaml": stream(applied_by_flux("b"), applied_by_flux("c")),
            },
            ["b", "c"],
        ),
        ({"app/kustomization.yaml": "{namespace: a, resources: [other.yaml]}"}, None),
    ],
)
def test_the_rules_have_the_namespace_that_flux_or_kustomize_sets(tmp_path, files, namespaces):
    (tmp_path / "app").mkdir()
    stated = push(entry("a"), namespace=None, secretStoreRefs=[{"name": "op"}])
    for name, text in (files | {"app/eso.yaml": stream(store(kind="SecretStore"), stated)}).items():
        (tmp_path / name).write_text(text)
    result = authoring.run("convert", "--in-place", tmp_path)
    policy = yaml.safe_load("\n".join(line[1:] for line in result.stdout.splitlines()[1:]))
    rule = {"namespaces": namespaces, "vaults": ["Prod"]}
    expected = {"rules": [rule | {"write": True, "pushSecrets": ["tls"]}, rule]}
    assert policy == (expected if namespaces else None)
    assert result.stderr.count("states no namespace") == (0 if namespaces else 2)


def test_a_policy_with_a_variable_comes_with_advice():
    result = convert(store(), push(entry("a"), selector={"secret": {"name": "${DOMAIN}-tls"}}))
    assert "${DOMAIN}-tls" in result.stdout.partition("pushSecrets")[2]
    assert "Write the value of each ${VARIABLE}" in result.stderr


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
