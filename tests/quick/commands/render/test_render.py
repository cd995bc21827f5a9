"""`ophooks render` prints what the hooks would write."""

import base64
import subprocess
import sys

import bcrypt
import pytest
import yaml

from ophooks.base import metadata_keys, ssh_keys
from ophooks.resources import kinds
from tests.quick.helpers.harness import CONNECT_TOKEN, NAMESPACE
from tests.support import authoring, pods, sample_vault
from tests.support.api import raw_data
from tests.support.authoring import SAMPLE_VAULT, render, secrets, values
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault
from tests.support.files import ROOT
from tests.support.manifest_cases import CASES
from tests.support.yaml_cases import HEAD

EXAMPLES = sorted(set(ROOT.glob("examples/*.yaml")) - {SAMPLE_VAULT})
EXAMPLES += sorted(ROOT.glob("examples/generators/*.yaml"))
MAIL = "vaults/Demo/items/Mail"
MAIL_DATA = {"HOST": b"smtp.example.com", "PASSWORD": b"sample-mail-password"}
ITEM = f"{HEAD}  itemPath: {MAIL}\n"


def from_connect(hooks, *arguments, stdin=None, token=CONNECT_TOKEN):
    reaching = {"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": token}
    return authoring.run("render", *arguments, stdin=stdin, **reaching)


def written_by_hooks(hooks, manifest):
    metadata = manifest["metadata"] | {"namespace": NAMESPACE, "uid": "a", "generation": 1}
    return hooks.answer(hooks.metacontroller.request(manifest | {"metadata": metadata})).child


@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_each_example_gives_what_the_hooks_write_from_a_file_and_from_connect(hooks, example):
    sample_vault.load(hooks.account)
    result = render(example.read_text(), "--show-values")
    assert result.exit_code == 0, result.output
    assert from_connect(hooks, example, "--show-values").stdout == result.stdout

    manifests = filter(kinds.kind_of, yaml.safe_load_all(example.read_text()))
    children = [written_by_hooks(hooks, manifest) for manifest in manifests]
    assert children
    for child, printed in zip(children, secrets(result).values(), strict=True):
        sampled = printed["metadata"].get("annotations", {}).get("ophooks/sample-keys", "")
        samples = dict.fromkeys(filter(None, sampled.split(",")))
        assert values(printed).keys() == raw_data(child).keys()
        assert values(printed) | samples == raw_data(child) | samples
        assert printed["type"] == child["type"]
        assert printed["metadata"]["name"] == child["metadata"]["name"]
        labels = metadata_keys.inherited(child["metadata"].get("labels", {}), frozenset())
        assert printed["metadata"].get("labels", {}) == labels


def test_values_are_masked_and_no_seal_or_copy_gives_them_away(hooks):
    hooks.store("App", {"password": CANARY})
    path = "vaults/Prod/items/App"
    copies = ("kubectl.kubernetes.io/last-applied-configuration", "example.com/applied")
    annotations = {metadata_keys.ITEM_PATH: path} | dict.fromkeys(copies, CANARY)
    filled = {"apiVersion": "v1", "kind": "Secret", "stringData": {"own": CANARY}}
    filled["metadata"] = {"name": "filled", "annotations": annotations}
    text = f"{HEAD}  data: {{a: op://Prod/App/password, b: {CANARY}}}\n---\n{yaml.dump(filled)}"
    result = from_connect(hooks, stdin=text)
    assert not leaks(result.output)
    assert [(secret["metadata"], secret["data"]) for secret in secrets(result).values()] == [
        ({"name": "app"}, {"a": "<masked>", "b": "<masked>"}),
        (
            {"name": "filled", "annotations": annotations | dict.fromkeys(copies, "<masked>")},
            {"own": "<masked>", "password": "<masked>"},
        ),
    ]
    shown = secrets(from_connect(hooks, "--show-values", stdin=text))
    assert shown["filled"]["metadata"]["annotations"] == annotations


def test_workloads_that_share_a_secret_give_it_once_and_a_filled_one_keeps_its_own_keys():
    pair = {metadata_keys.ITEM_PATH: MAIL, metadata_keys.ITEM_NAME: "mail"}
    manifests = [
        {"apiVersion": "apps/v1", "kind": kind, "spec": pods.spec(kind, "web", pair)}
        | {"metadata": {"name": "web", "namespace": "shop"}}
        for kind in ("Deployment", "DaemonSet")
    ]
    own = {"data": {"raw": "/w==", "HOST": "b2xk"}, "stringData": {"text": "a"}}
    metadata = {"name": "own", "annotations": {metadata_keys.ITEM_PATH: MAIL}}
    manifests.append({"apiVersion": "v1", "kind": "Secret", "metadata": metadata} | own)
    mail, filled = yaml.safe_load_all(render(yaml.dump_all(manifests), "--show-values").stdout)
    assert (mail["metadata"]["namespace"], values(mail)) == ("shop", MAIL_DATA)
    assert values(filled) == MAIL_DATA | {"raw": b"\xff", "text": b"a"}


GENERATED = yaml.dump_all(CASES[name][0] for name in ("string", "auth", "key"))


def test_generated_values_are_marked_samples_that_fit_together():
    result = render(GENERATED, "--show-values")
    assert result.stdout.count("# Do not apply this") == 3
    string, auth, key = map(values, secrets(result).values())
    assert string == {"password": (b"SAMPLE" * 11)[:64]}
    assert (auth["username"], len(auth["password"])) == (b"me", 72)
    assert bcrypt.checkpw(auth["password"], auth["users"].removeprefix(b"me:"))
    assert key["ssh-publickey"] == ssh_keys.public_key(key["ssh-privatekey"])[:-1] + b" SAMPLE\n"


def test_only_what_is_made_from_a_sample_is_marked():
    manifest = CASES["string-template"][0]
    templates = {"url": "db://{{ password }}", "host": "op://Demo/Mail/HOST", "copy": "{{ user }}"}
    spec = manifest["spec"] | {"templates": templates, "data": {"user": "me"}}
    (printed,) = secrets(render(yaml.dump(manifest | {"spec": spec}))).values()
    assert printed["metadata"]["annotations"] == {"ophooks/sample-keys": "password,url"}
    marked = {key for key, text in printed["data"].items() if text == "<sample>"}
    assert (marked, len(printed["data"])) == ({"password", "url"}, 5)


def test_two_runs_print_the_same_and_need_no_setting(tmp_path):
    (tmp_path / "generated.yaml").write_text(GENERATED)
    command = [sys.executable, "-m", "ophooks", "render", "--show-values", tmp_path]
    first, second = (
        subprocess.check_output(
            [*command, *EXAMPLES, "--vault-file", SAMPLE_VAULT], env={"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second
    assert first.startswith(subprocess.check_output(command, env={}) + b"---")


def test_a_manifest_that_fails_gives_no_secret_and_the_others_do():
    missing = ITEM.replace("app", "b") + "  data: {a: '{{ HOST }}', b: '{{ PASWORD }}'}\n"
    result = render(f"{ITEM}---\n{missing}---\n{HEAD.replace('app', 'c')}")
    assert (result.exit_code, list(secrets(result))) == (1, ["app"])
    assert "<stdin>:14: error: " in result.stderr
    assert 'Did you mean "PASSWORD"?' in result.stderr
    assert "<stdin>:20: error: Set spec.itemPath" in result.stderr


def test_each_missing_item_and_field_is_told_on_its_own_line(hooks):
    lines = {
        "  include:": None,
        "  - itemPath: vaults/./items/Gti": 'no item "Gti"',
        "  data:": None,
        "    a: '{{ HOST }}'": None,
        "    b: '{{ PASWORD }}'": 'Did you mean "PASSWORD"?',
        "    c: '{{ op://Dmeo/Git/token }} {{ HOST }}'": '"Dmeo"',
        "    d: '{{ HOST | base64decode }}'": "needs base64",
        "  registry:": None,
        "    server: a": None,
        "    username: b": None,
        "    password: op://Demo/Git/tokne": 'Did you mean "token"?',
        "---": None,
        "apiVersion: secretgenerator.mittwald.de/v1alpha1": None,
        "kind: BasicAuth": None,
        "metadata: {name: b}": None,
        "spec:": None,
        "  templates: {a: '{{ password }}@{{ op://Demo/Mail/HSOT }}'}": '"HSOT"',
        "--- # A workload": None,
        "apiVersion: v1": None,
        "kind: Pod": None,
        "metadata:": None,
        "  name: c": None,
        "  annotations:": None,
        f"    {metadata_keys.ITEM_NAME}: c": None,
        f"    {metadata_keys.ITEM_PATH}: {MAIL}s": 'no item "Mails"',
    }
    text = ITEM + "\n".join(lines)
    expected = [(number, words) for number, words in enumerate(lines.values(), 7) if words]
    sample_vault.load(hooks.account)
    for result in (render(text), from_connect(hooks, stdin=text)):
        assert (result.exit_code, result.stdout) == (1, "")
        for told, (number, words) in zip(result.stderr.splitlines(), expected, strict=True):
            assert told.startswith(f"<stdin>:{number}: error: ")
            assert words in told


def test_a_fault_of_the_whole_secret_is_on_the_manifests_line():
    result = render(f"{ITEM}type: kubernetes.io/tls")
    assert (result.exit_code, result.stderr[:30]) == (1, "<stdin>:1: error: A Secret of ")


@pytest.mark.parametrize(
    ("second", "code", "keys"),
    [
        (f"{ITEM}  data: {{a: b}}", 0, ["a"]),
        (ITEM.replace("app", "b") + "  data: {a: b}\n  secret: {name: app}", 1, list(MAIL_DATA)),
    ],
    ids=["stated again", "clashing"],
)
def test_one_name_gives_one_secret(second, code, keys):
    result = render(f"{ITEM}---\n{second}")
    (printed,) = yaml.safe_load_all(result.stdout)
    assert (result.exit_code, list(printed["data"])) == (code, keys)


def test_the_settings_that_shape_a_secret_apply(tmp_path):
    text = ITEM.replace("spec:", "  namespace: shop\n  annotations: {a: b}\nspec:")
    assert "annotations" not in secrets(render(text))["app"]["metadata"]
    assert "a: b" in render(text, ENABLE_ANNOTATIONS="true").stdout
    policy = tmp_path / "policy.yaml"
    policy.write_text("rules: [{namespaces: [shop], vaults: [Demo]}]")
    assert render(text, POLICY_FILE=str(policy)).exit_code == 0
    denied = render(text.replace("shop", "other"), POLICY_FILE=str(policy))
    assert (denied.exit_code, "The policy does not let" in denied.stderr) == (1, True)
    assert "Set metadata.namespace" in render(ITEM, POLICY_FILE=str(policy)).stderr


def test_trouble_with_1password_is_not_the_manifests_fault(hooks):
    results = [authoring.run("render", stdin=ITEM), from_connect(hooks, stdin=ITEM, token=CANARY)]
    hooks.connect.misbehave(Fault(503))
    results.append(from_connect(hooks, stdin=ITEM))
    assert [(result.exit_code, result.stdout) for result in results] == [(2, "")] * 3
    assert "Give --vault-file" in results[0].stderr
    assert not leaks(results[1].output)


def test_a_vault_file_is_all_text_as_written(tmp_path):
    vault = tmp_path / "vault.yaml"
    fields = "{a: 0123, b: no, c: 1.10, d: null, 010: x, empty: }"
    binary = base64.b64encode(b"\xff\x00").decode()
    text = (
        f"vaults:\n  2024:\n    No:\n      fields: {fields}\n      files: {{e: !!binary {binary}}}"
    )
    vault.write_bytes(f"{text}\n    Bare:\n  Empty:\n".replace("\n", "\r\n").encode("utf-8-sig"))
    result = render(f"{HEAD}  itemPath: vaults/2024/items/No", "--show-values", vault=vault)
    expected = {"a": b"0123", "b": b"no", "c": b"1.10", "d": b"null", "010": b"x"}
    assert values(secrets(result)["app"]) == expected | {"e": b"\xff\x00"}


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", 'one map, with the key "vaults"'),
        (
            "vault: {}",
            ':1: error: Invalid vault: There is no field "vault". Did you mean "vaults"?',
        ),
        (f"vaults:\n  A:\n    B:\n      password: {CANARY}", ":4: error: Invalid vaults.A.B.pass"),
        (
            f"vaults:\n  A:\n    B:\n      fields: [{CANARY}]",
            ":4: error: Invalid vaults.A.B.fields",
        ),
        ("vaults:\n  A: {}\n  A: {}", ':3: error: "A" replaces the same key'),
        (f'vaults: "{CANARY}', ":1: error: It is not YAML"),
    ],
)
def test_a_faulty_vault_file_is_refused(text, words, tmp_path):
    (tmp_path / "vault.yaml").write_text(text)
    result = render(ITEM, vault=tmp_path / "vault.yaml")
    assert (result.exit_code, result.stdout) == (2, "")
    assert words in result.stderr
    assert not leaks(result.stderr)


def test_the_manuals_sample_vault_works(tmp_path):
    section = (ROOT / "docs/authoring.md").read_text().partition("### The sample vault")[2]
    (tmp_path / "vault.yaml").write_text(section.split("```")[1].removeprefix("yaml"))
    text = ITEM.replace("Mail", "Postgres")
    data = values(secrets(render(text, "--show-values", vault=tmp_path / "vault.yaml"))["app"])
    assert data.keys() == {"username", "password", "host", "console", "ca.crt"}
    assert data["password"] == b"0123"


def test_an_immutable_secret_that_is_filled_is_not_said_to_come_back():
    metadata = {"name": "mail", "annotations": {metadata_keys.ITEM_PATH: MAIL}}
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "immutable": True}
    result = render(yaml.safe_dump(secret))
    assert result.exit_code == 1
    assert 'create the Secret again without "immutable"' in result.output


def test_a_policy_chooses_the_token_and_the_default_vault(hooks, tmp_path):
    hooks.store("Mail", {"password": "of the team"})
    rule = {"namespaces": ["*"], "vaults": ["Prod"], "defaultVault": "Prod", "token": "shop"}
    rule["connectHost"] = hooks.connect.server.url
    (path := tmp_path / "policy").write_text(yaml.dump({"rules": [rule]}))
    arguments = ("render", "-", "--policy", path, "--show-values")
    text, variables = ITEM.replace("Demo", "."), {"TEAM_TOKENS_DIR": str(tmp_path)}
    missing = authoring.run(*arguments, stdin=text, **variables)
    assert (missing.exit_code, "shop" in missing.stderr) == (2, True)
    (tmp_path / "shop").write_text(CONNECT_TOKEN)
    result = authoring.run(*arguments, stdin=text, **variables)
    assert values(secrets(result)["app"]) == {"password": b"of the team"}
