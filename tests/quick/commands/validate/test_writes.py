"""validate and render, on manifests that write to 1Password."""

import pytest
import yaml

from ophooks.base.metadata_keys import PREFER, PUSH_KEYS, PUSH_TO
from tests.support import authoring
from tests.support.files import ROOT

PATH = "vaults/Prod/items/Backup"


def secret(annotations, name="app", **fields):
    metadata = {"name": name, "annotations": annotations}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, **fields}


def certificate(annotations, own=None):
    spec = {"secretName": "tls", "secretTemplate": {"annotations": annotations}}
    return secret(own or {}, apiVersion="cert-manager.io/v1", kind="Certificate", spec=spec)


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        ([secret({PUSH_TO: PATH, PUSH_KEYS: "a, b=c", PREFER: "secret@3"})], None),
        ([secret({PUSH_TO: PATH, PUSH_KEYS: "a"}), certificate({PUSH_TO: PATH})], None),
        ([secret({PUSH_TO: "Backup"})], ":5: error: Invalid metadata.annotations.ophooks/push-to"),
        ([certificate({PUSH_TO: PATH, PUSH_KEYS: "a b"})], "is not KEY or KEY=FIELD"),
        ([secret({PUSH_TO: PATH, PUSH_KEYS: ["a"]})], "must be text"),
        ([secret({PUSH_TO: PATH, PREFER: "item@1"})], "Write secret@VERSION"),
        ([secret({"ophooks/push_to": PATH})], 'Did you mean "ophooks/push-to"'),
        ([secret({PUSH_KEYS: "a"})], "warning: ophooks/push-keys does nothing"),
        ([certificate({}, {PUSH_TO: PATH})], "warning: Only a Secret's"),
        ([secret({PUSH_TO: PATH}, type="kubernetes.io/service-account-token")], "grants access"),
        (
            [secret({PUSH_TO: PATH}, data={"tls.key": ""}), certificate({PUSH_TO: PATH.lower()})],
            'Secret/app pushes "tls.key" to this item too',
        ),
    ],
)
def test_validate_checks_a_push(manifests, expected):
    remarks = authoring.remarks(authoring.validate(yaml.safe_dump_all(manifests)))
    assert [expected in remark for remark in remarks] == ([True] if expected else [])


def push(kind="OnePasswordPush", annotations=None, **spec):
    stated = {"secretName": "app", "itemPath": PATH} | spec
    return secret(annotations or {}, apiVersion="onepassword.com/v1", kind=kind, spec=stated)


@pytest.mark.parametrize(
    ("manifest", "expected"),
    [
        (push(keys=["a", "b=c"], encode="Base64", annotations={PREFER: "secret@1"}), None),
        (push(keys=["a b"]), "is not KEY or KEY=FIELD"),
        (push(encode="base64"), "spec.encode"),
        (push(itemPath="Backup"), "spec.itemPath"),
        (push("OnePasswordPsuh"), 'Did you mean "OnePasswordPush"'),
        (push(annotations={"ophooks/allow-push": "true"}), "Put it on the Secret"),
    ],
)
def test_validate_checks_a_one_password_push_which_makes_no_secret(manifest, expected):
    text = yaml.safe_dump(manifest)
    result = authoring.validate(text)
    remarks = authoring.remarks(result)
    assert [expected in remark for remark in remarks] == ([True] if expected else [])
    assert ("Checked 1 manifest" in result.stdout, authoring.render(text).stdout) == (True, "")


@pytest.mark.parametrize(
    ("manifests", "expected"),
    [
        ([secret({"ophooks/allow-push": "true"}, data={"a": ""}), push()], None),
        ([secret({}), push()], "note: Its Secret needs ophooks/allow-push"),
        ([certificate({}), push(secretName="tls")], "note: Its Secret needs"),
        ([secret({PUSH_TO: PATH, PUSH_KEYS: "a"}, "b"), push(keys=["c=a"])], 'Secret/b pushes "a"'),
    ],
)
def test_validate_compares_a_one_password_push_with_the_secrets(manifests, expected):
    remarks = authoring.remarks(authoring.validate(yaml.safe_dump_all(manifests)))
    assert [expected in remark for remark in remarks] == ([True] if expected else [])


def test_render_shows_samples_and_never_writes(hooks):
    hooks.account.add_vault("Production")
    access = {"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": hooks.connect.token}
    manifest = (ROOT / "examples/writing/stored-password.yaml").read_text()
    text = f"{manifest}---\n{yaml.safe_dump(secret({PUSH_TO: PATH}, stringData={'a': 'b'}))}"
    result = authoring.run(
        "render", "-", "--show-values", stdin=text, ALLOW_WRITES="true", **access
    )
    assert result.exit_code == 0, result.output
    assert authoring.values(authoring.secrets(result)["shop-database"])["password"][:6] == b"SAMPLE"
    assert hooks.connect.count() == 0
