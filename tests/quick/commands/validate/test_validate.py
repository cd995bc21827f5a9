"""`ophooks validate`: what it says of a manifest, and where."""

import json
import random
import subprocess
import sys

import pytest
import yaml

from ophooks.base import metadata_keys
from ophooks.commands.inputs import files, trees
from tests.quick.helpers import mutations
from tests.support import authoring, pods, yaml_cases
from tests.support.api import VERSIONS
from tests.support.authoring import remarks, validate
from tests.support.canary import CANARY, leaks
from tests.support.manifest_cases import CASES, PATH
from tests.support.yaml_cases import HEAD

ITEM = f"{HEAD}  itemPath: {PATH}\n"
PREFIX = "operator.1password.io/"
PAIR = {metadata_keys.ITEM_PATH: PATH, metadata_keys.ITEM_NAME: "app"}
STRING = (
    f"apiVersion: {VERSIONS['StringSecret']}\nkind: StringSecret\nmetadata: {{name: a}}\n"
    "spec:\n  fields:\n  - fieldName: pin\n"
)
WEB = "apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\n"
SWITCH = f"{metadata_keys.AUTO_RESTART}: t"


def with_metadata(lines):
    return ITEM.replace("spec:", f"  {lines}\nspec:")


def workload(own=None, template=None, kind="Deployment", name="web"):
    metadata = {"name": name, "annotations": own}
    manifest = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata}
    return yaml.safe_dump(manifest | {"spec": pods.spec(kind, name, template)}, sort_keys=False)


def secret(annotations, **fields):
    metadata = {"name": "app", "annotations": annotations}
    return yaml.safe_dump({"apiVersion": "v1", "kind": "Secret", "metadata": metadata} | fields)


def only_remark(text, level, marker):
    """Check that there is one remark, on the last line that has the marker, and return it."""
    result = validate(text)
    (remark,) = remarks(result)
    line = max(number for number, row in enumerate(text.split("\n"), 1) if marker in row)
    assert remark.startswith(f"<stdin>:{line}: {level}: ")
    assert result.exit_code == (level == "error")
    return remark


@pytest.mark.parametrize(
    ("text", "marker", "advice"),
    [
        (ITEM.replace("itemPath", "itempath"), "itempath", 'Did you mean "itemPath"?'),
        (ITEM.replace("spec:\n  ", "spec: {data: {a: b}}\n"), "itemPath", "belongs under spec."),
        (f"{ITEM}  namespace: a", "namespace", "It belongs under metadata."),
        (with_metadata("type: a"), "type", "It belongs under spec."),
        (with_metadata("spec: {}"), "  spec", "It belongs at the top"),
        (f"{ITEM}tpye: a\n", "tpye", 'Did you mean "type"?'),
        (with_metadata("label: {}"), "label", 'Did you mean "labels"?'),
        (ITEM.replace("  name: app\n", ""), "metadata", "Add name."),
        (ITEM.replace("name: app", "name: 12"), "name", "Put it in quotes"),
        (f'{ITEM}  data:\n    a: "{{{{ .password }}}}"', "a: ", "Write a field as {{ password }}"),
        (f"{ITEM}  data:\n    a: {{{{ password }}}}\n    b: c", " a: ", 'quotes: "{{ password }}"'),
        (f"{ITEM}  data:\n    a: {{{{ user }}}}:{{{{ password }}}}", " a: ", "Put it in quotes"),
        (f"{ITEM}  data:\n    a: {{{{ password | json }}}}@db", " a: ", "Put it in quotes"),
        (with_metadata("labels:\n    on-call: true"), "on-call", "YAML reads it as a boolean"),
        (f"{ITEM}  include:\n  - itemPath: {PATH}\n  - prefix: A", "prefix", "Add itemPath."),
        (ITEM.replace("app", "{{ .Release.Name }}"), "name", "helm template CHART"),
        (ITEM.replace("app", '"{{ .Release.Name }}"'), "name", "helm template CHART"),
        (ITEM.replace("Prod", "{{ .Values.vault }}"), "itemPath", "helm template CHART"),
        (f"{{{{- if .Values.on }}}}\n{ITEM}{{{{- end }}}}", " if ", "helm template CHART"),
        (f'{ITEM}  data:\n    a: {{{{ printf "%s" . }}}}', " a: ", "helm template CHART"),
        (f"{ITEM}  data:\n    a: {{{{ now | quote }}}}", " a: ", "helm template CHART"),
        (
            workload(PAIR | {metadata_keys.ITEM_NAME: "{{ .Values.a }}"}),
            "item-name",
            "helm template CHART",
        ),
        (f"{ITEM}  data:\n    a: '{{{{ $labels.job }}}}'", " a: ", "To keep braces as text"),
        (f"""{ITEM}  data:\n    a: '{{{{ "{{{{ end }}}}" | tirm }}}}'""", " a: ", 'mean "trim"?'),
        (f"{WEB}  annotations:\n  {SWITCH}", PREFIX, "a key of metadata.annotations"),
        (f"{WEB}  annotations:\n  - {SWITCH}", PREFIX, "a key of metadata.annotations"),
        (f"{WEB}annotations:\n  {SWITCH}", PREFIX, "a key of metadata.annotations"),
        (f"{WEB}spec:\n template:\n  annotations: {{{SWITCH}}}", PREFIX, "spec.template.metadata."),
        (ITEM.replace("dItem", "dItme"), "kind", 'Did you mean "OnePasswordItem"?'),
        (ITEM.replace("OnePasswordItem", "Item"), "kind", 'Did you mean "OnePasswordItem"?'),
        (ITEM.replace("kind", "Kind"), "apiVersion", "There is no kind."),
        (ITEM.replace("/v1", "/v1beta1"), "apiVersion", 'Did you mean "onepassword.com/v1"?'),
        (ITEM.replace("onepassword.com", "1password.com"), "apiV", '"onepassword.com/v1"?'),
        ("apiVersion: v1\nkind: BasicAuth\nspec: {}", "apiV", "mittwald.de/v1alpha1"),
        (
            f"apiVersion: {VERSIONS['BasicAuth']}\nkind: SshKeyPair\nspec: {{}}",
            "kind",
            "SSHKeyPair",
        ),
        (
            with_metadata(f"annotations: {{{PREFIX}autorestart: t}}"),
            PREFIX,
            metadata_keys.AUTO_RESTART,
        ),
        (
            with_metadata(f"labels: {{{metadata_keys.AUTO_RESTART}: t}}"),
            PREFIX,
            "Move it to annotations",
        ),
        (f"{ITEM}\tdata: {{}}", "data:", "Indent with spaces."),
        (ITEM.replace("kind: ", "kind:\xa0"), "metadata", "Line 2 has a no-break space"),
        (f"```yaml\n{ITEM}```", "```yaml", "Line 1 is a Markdown fence"),
        (f"// An item\n{ITEM}", "apiVersion", 'Line 1 has a "//" comment'),
        (f"{ITEM}  type: \x01", "type", "control character"),
        (f"- {json.dumps(yaml.safe_load(ITEM))}", "- ", "no bare list"),
        ("a: b\n---\nc: d: e", "c: ", "It is not YAML or JSON"),
        (
            workload({metadata_keys.ITEM_PATH: PATH}),
            "item-path",
            f"Add the annotation {metadata_keys.ITEM_NAME}",
        ),
        (
            workload(None, {f"{metadata_keys.ITEM_NAME}.b": "a"}),
            "item-name",
            f"{metadata_keys.ITEM_PATH}.b beside",
        ),
        (
            workload({metadata_keys.ITEM_PATH: PATH}, {metadata_keys.ITEM_NAME: "a"}),
            "item-path",
            "beside",
        ),
        (
            workload(None, PAIR | {metadata_keys.ITEM_PATH: "a/b"}, "CronJob"),
            "item-path",
            "not an item",
        ),
        (
            workload(PAIR | {metadata_keys.ITEM_NAME: "!"}, kind="Pod"),
            "item-name",
            "no valid Secret name",
        ),
        (
            workload(None, {metadata_keys.AUTO_RESTART: "yes"}),
            "auto-restart",
            'Write "true" or "false"',
        ),
        (workload(None, {metadata_keys.AUTO_RESTART: True}), "auto-restart", "Put it in quotes"),
        (workload({f"{PREFIX}itempath.db": PATH}), PREFIX, f'"{metadata_keys.ITEM_PATH}.db"?'),
        (
            workload({"operator.1pasword.io/item-name": "a"}),
            "item-name",
            f'"{metadata_keys.ITEM_NAME}"?',
        ),
        (
            workload({"onepassword.com/auto-restart": "t"}),
            "restart",
            f'"{metadata_keys.AUTO_RESTART}"?',
        ),
        (secret({metadata_keys.ITEM_PATH: "a/b"}), "item-path", "is not an item path"),
        (secret(PAIR, type="kubernetes.io/service-account-token"), "type", "grants access"),
        (secret(PAIR | {metadata_keys.ITEM_VERSION: "1"}), "item-path", "Remove that annotation"),
        (secret(PAIR, data={"key": "plain text"}), "key", "Plain text goes in stringData"),
        (
            secret({metadata_keys.AUTO_RESTART: "on"}).replace("Secret", "Namespace"),
            "auto",
            'Write "true"',
        ),
    ],
)
def test_an_error_has_its_line_and_says_what_to_do(text, marker, advice):
    assert advice in only_remark(text, "error", marker)


@pytest.mark.parametrize(
    ("text", "marker", "advice"),
    [
        (f"{ITEM}  itemPath: {PATH}", "itemPath", "the same key of line 6"),
        (f"{ITEM}  data: {{on: a}}", "on:", 'the key on as "true"'),
        (f"{ITEM}  data:\n    b: c\n    a: #1", " a:", "has no value"),
        (f"{ITEM}  data:\n    a: !word", " a:", "as a tag"),
        (f"{ITEM}  data:\n    a: b\n    <<: {{a: c}}", "a: b", 'Put the "<<" first'),
        (f"{STRING}  data: {{pin: a}}", "data", "is generated, so this value is not used"),
        (f"{STRING}  data: {{a: 'b{{{{pin|json}}}}'}}", "data", "move it to spec.templates"),
        (f"{STRING}  data: {{a: op://a/b/c}}", "data", "move it to spec.templates"),
        (f"{STRING}  - fieldName: pin", "fieldName", "the same field of line 6"),
        (secret({metadata_keys.ITEM_PATH: PATH}, immutable=True), "immutable", "cannot be filled"),
        (workload({f"{PREFIX}colour": "red"}), PREFIX, "reads no annotation"),
        (workload(PAIR).replace("\nspec:", "\n  annotations: ~\nspec:"), "s: ~", "same key"),
    ],
)
def test_what_kubectl_takes_but_hardly_as_meant_is_a_warning(text, marker, advice):
    assert advice in only_remark(text, "warning", marker)
    assert validate(text, "--strict").exit_code == 1


@pytest.mark.parametrize(
    ("text", "count"),
    [
        (with_metadata("annotations:"), 1),
        (f"---\n# nothing\n---\n{ITEM}...\n--- # next\n{ITEM.replace('app', 'b')}---\n", 2),
        (json.dumps({"kind": "List", "items": [yaml.safe_load(ITEM), {"kind": "Service"}]}), 1),
        (
            "apiVersion: onepassword.com/v1\nkind: OnePasswordItemList\nitems:\n"
            f"- {{metadata: {{name: a}}, spec: {{itemPath: {PATH}}}}}\n"
            f"- {{metadata: {{name: b}}, spec: {{itemPath: {PATH}}}}}\n",
            2,
        ),
        (json.dumps(yaml.safe_load(ITEM), indent="\t") * 2, 2),
        (ITEM.replace("name: app", "generateName: app-"), 1),
        (
            workload(PAIR, {metadata_keys.AUTO_RESTART: "T", metadata_keys.LAST_RESTARTED: "then"}),
            1,
        ),
        (workload(None, {f"{PREFIX}inject": "app", f"{PREFIX}version": "2"}), 0),
        (f"{STRING}  data: {{a: '{{{{ level }}}}'}}", 1),
        (f"{WEB}spec: {{canary: {{canaryMetadata: {{annotations: {{{SWITCH}}}}}}}}}", 0),
        (workload({"example.com/auto-restart": "always"}), 0),
        ("apiVersion: example.com/v1\nkind: BasicAuth\nspec: {}", 0),
        ("apiVersion: v1\nkind: ConfigMap\ndata: {a: 1, a: !Ref OnePasswordItem}", 0),
        (f"# ophooks: skip\n{HEAD}---\n{ITEM}", 1),
    ],
)
def test_valid_input_passes_and_is_counted(text, count):
    result = validate(text, "--strict")
    assert (result.exit_code, remarks(result)) == (0, [])
    assert result.stdout.startswith(f"Checked {count} manifest")


def test_all_faults_are_told_at_once_and_a_broken_document_hides_no_other():
    text = f'{ITEM}  data:\n    a: "{{{{"\n    b: op://a\n---\n{ITEM}  ]\n---\n{HEAD}'
    assert [remark.split(":")[1] for remark in remarks(validate(text))] == ["8", "9", "17", "23"]


def test_bad_metadata_and_an_unquoted_value_hide_no_fault_of_a_template():
    text = with_metadata("labels: {a: true}") + "  secret: {name: A}\n  data:\n    port: 1\n"
    reported = remarks(validate(text + "    a: '{{ .password }}'"))
    assert [remark.split(":")[1] for remark in reported] == ["5", "8", "10", "11"]
    text = f"{STRING}  data: {{port: 1}}\n  templates: {{a: '{{{{ port }}}}'}}"
    assert "Put it in quotes" in only_remark(text, "error", "data:")


def test_a_fault_in_a_list_in_json_has_its_line():
    entry = {"metadata": {"name": "a"}, "spec": {"data": {"a": "\U0001f511\n", "b": 1}}}
    listed = {"apiVersion": "onepassword.com/v1", "kind": "OnePasswordItemList", "items": [entry]}
    assert "spec.data.b" in only_remark(json.dumps(listed, indent=1), "error", '"b"')


@pytest.mark.parametrize("data", yaml_cases.READINGS)
def test_yaml_is_read_as_kubectl_reads_it(data):
    result = authoring.render(yaml_cases.manifest(data), "--show-values")
    assert authoring.secrets(result)["app"]["stringData"] == yaml_cases.READINGS[data]


@pytest.mark.parametrize("data", yaml_cases.REFUSED)
def test_yaml_that_kubectl_or_the_api_server_refuses_is_an_error(data):
    assert "<stdin>:6: error: " in validate(yaml_cases.manifest(data)).stdout


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_file_saved_on_windows_gives_the_same_error_and_line(encoding, line_end):
    text = f"---\n{ITEM}---\n{ITEM}  typ: Caf\u00e9\n".replace("\n", line_end)
    (remark,) = remarks(validate(text.encode(encoding)))
    assert remark.startswith("<stdin>:15: error: Invalid spec.typ:")


def test_another_encoding_matters_in_a_value_and_not_in_a_comment():
    text = "# Caf\u00e9\n" + ITEM.replace("Prod", "Caf\u00e9")
    assert remarks(validate(text.encode("cp1252"))) == [
        "<stdin>:7: error: This text is not UTF-8. Save the file as UTF-8. [OnePasswordItem/app]"
    ]


def test_nesting_aliases_and_size_are_bounded(monkeypatch):
    assert "nested 100 deep" in validate(f"{ITEM}  data: {'[' * 101}{']' * 101}").stdout
    assert " nest" in validate(f"{ITEM}  data: {'[' * 100_000}").stdout
    assert " nest" in validate('{"kind": "OnePasswordItem", "a": ' + "[" * 9999).stdout
    chain = "".join(f"  a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
    assert "nested 100 deep" in validate(f"{ITEM}  a0: &a0 x\n{chain}").stdout
    bomb = "".join(f"  a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(30))
    assert "Aliases repeat more than 8 MiB" in validate(f"{ITEM}  a0: &a0 x\n{bomb}").stdout
    result = validate(b"#" * (files.MAX_BYTES + 1))
    assert (result.exit_code, "larger than 32 MiB" in result.stderr) == (2, True)
    monkeypatch.setattr(trees, "MAX_VALUES", 15)
    assert validate(f"{ITEM}---\n{ITEM}").exit_code == 0
    assert "15 values at most" in validate(f"{ITEM}  data: {{a: b}}").stdout


@pytest.mark.parametrize(
    "value",
    [
        *(f'"{CANARY}', f"*{CANARY}", f"!{CANARY}", f"@{CANARY}", f"{CANARY}: a: b"),
        *(f"[{CANARY}]", f"{{{CANARY}}}", f"{{{{ {CANARY} }}}}", f"{{key:{CANARY}}}"),
        *(f'"{CANARY} {{{{"', f"{CANARY}op://a/b/c|", f"!!binary {CANARY}", f'"{CANARY}\\q"'),
    ],
)
def test_no_message_quotes_a_value(value):
    key_pair = f"apiVersion: {VERSIONS['SSHKeyPair']}\nkind: SSHKeyPair\nmetadata: {{name: a}}\n"
    texts = [
        f"{ITEM}  data:\n    a: {value}\n    b: 1",
        f"{ITEM}  registry:\n    password: {value}",
        f"{key_pair}spec:\n  privateKey: {value}",
        f"{secret(PAIR)}data:\n  b: 1\n  a: {value}",
    ]
    for text in texts:
        result = validate(text)
        assert remarks(result)
        assert not leaks(result.output)


def test_a_name_cannot_break_the_line_or_steer_the_terminal():
    (remark,) = remarks(validate(f'{ITEM}  "a\\n\\e[2J": b'))
    assert r'"a\n\x1b[2J"' in remark


@pytest.mark.parametrize(
    ("texts", "clashes"),
    [
        ([ITEM, ITEM.replace("app", "b") + "  secret: {name: app}\n"], True),
        ([ITEM, workload(PAIR)], True),
        ([secret({metadata_keys.ITEM_PATH: PATH}), ITEM], True),
        ([workload(PAIR), workload(PAIR | {metadata_keys.ITEM_PATH: f"{PATH}2"}, name="b")], True),
        (
            [workload(PAIR), workload(PAIR | {metadata_keys.ITEM_PATH: PATH.lower()}, name="b")],
            False,
        ),
        ([workload(PAIR), workload(PAIR, name="b").replace("App", "a" * 26)], False),
        ([with_metadata("namespace: a"), workload(PAIR)], False),
        ([ITEM, ITEM], False),
        ([ITEM, workload(PAIR), f"{ITEM}  secret: {{name: other}}\n"], False),
    ],
)
def test_two_manifests_for_one_secret_are_told_only_where_that_is_sure(texts, clashes, tmp_path):
    reported = remarks(validate("---\n".join(texts)))
    assert ["of line 1 asks for the Secret" in remark for remark in reported] == [True] * clashes
    for number, text in enumerate(texts):
        (tmp_path / f"cluster-{number}.yaml").write_text(text)
    assert authoring.run("validate", tmp_path).exit_code == 0


def test_junk_in_any_place_gives_a_verdict_and_no_crash():
    owner = {
        "apiVersion": "batch/v1",
        "kind": "CronJob",
        "name": "a",
        "uid": "a",
        "controller": True,
    }
    owned = yaml.safe_load(workload(PAIR, kind="Job"))
    owned["metadata"] |= {"ownerReferences": [owner], "labels": {"a": "b"}}
    filled = secret(
        {metadata_keys.ITEM_PATH: PATH}, type="Opaque", data={"a": "YQ=="}, stringData={"b": "c"}
    )
    manifests = [
        *(CASES[name][0] for name in ("secret", "registry", "string-template", "include-alone")),
        *(owned, yaml.safe_load(workload(PAIR, PAIR, "CronJob")), yaml.safe_load(filled)),
        {"apiVersion": "v1", "kind": "List", "items": [CASES["auth-empty"][0]]},
    ]
    for manifest in manifests:
        for place in mutations.places(manifest):
            for junk in mutations.JUNK:
                text = json.dumps(mutations.replaced(manifest, place, junk))
                assert validate(text).exit_code in (0, 1)


def test_damaged_text_gives_a_verdict_and_no_crash():
    rng = random.Random(6)
    texts = [f"{ITEM}  data: {data}\n---\n{workload(PAIR)}" for data in yaml_cases.READINGS]
    for _ in range(1500):
        text = list(rng.choice([*texts, json.dumps(yaml.safe_load(ITEM), indent=1)]))
        for _ in range(rng.randint(1, 4)):
            text[rng.randrange(len(text))] = rng.choice([*"{}[]:,&*!|>'\"%?-# \n\t\\\x85", ""])
        assert validate("".join(text)).exit_code in (0, 1)


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("rules:\n- namespaces: [a]\n  vaults: [b]\n  vault: [b]\n", ":4", 'mean "vaults"?'),
        ("rules: []\n---\nrules:\n- vaults: [b]\n  namespaces:\n  - A\n", ":6", "not a namespace"),
        ("rules:\n- namespaces: [a]\n  vaults:\n  - *\n", ":4", "not YAML"),
        ("rules: []\nrules: []\n", "", "Line 2 repeats a key."),
        ("# nothing\n", "", "It is empty."),
        ("#" * 2**20 + "\nrules: []", "", "larger than"),
    ],
    ids=["typo", "second document", "star", "twice", "empty", "large"],
)
def test_a_policy_is_checked(text, line, words, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text(text)
    result = authoring.run("validate", "--policy", policy)
    (remark,) = remarks(result)
    assert (result.exit_code, remark.partition(": error: ")[0]) == (1, f"{policy}{line}")
    assert words in remark

    policy.write_text("rules:\n- {namespaces: ['*', 1], vaults: [No, 2024]}\n")
    result = authoring.run("validate", "--policy", policy)
    assert (result.exit_code, result.stdout) == (
        0,
        "Checked 1 policy file: 0 errors, 0 warnings.\n",
    )


def test_what_cannot_be_read_has_an_exit_code_of_its_own(tmp_path):
    for arguments in ([tmp_path / "none.yaml"], ["--policy", tmp_path / "none.yaml"]):
        result = authoring.run("validate", *arguments)
        assert (result.exit_code, "none.yaml cannot be read" in result.stderr) == (2, True)
    assert authoring.run("validate", "a" * 300).exit_code == 2
    result = validate("")
    assert (result.exit_code, "Standard input is empty" in result.stderr) == (2, True)
    closed = ["sh", "-c", '"$0" -m ophooks validate <&-', sys.executable]
    assert subprocess.run(closed, capture_output=True).returncode == 2


def test_an_empty_file_is_an_error_only_if_it_is_named(tmp_path):
    (tmp_path / "output.yaml").touch()
    assert "error: It is empty." in authoring.run("validate", tmp_path / "output.yaml").stdout
    assert authoring.run("validate", tmp_path).exit_code == 0


def test_validate_loads_no_client_and_no_server():
    script = (
        "import sys; from ophooks import cli; assert 'yaml' not in sys.modules;"
        "import ophooks.commands.validate.review; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"flask", "kubernetes", "requests", "cryptography"}.isdisjoint(loaded)
