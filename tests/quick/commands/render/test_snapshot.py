"""`ophooks snapshot`, and `validate` and `render` with what it writes."""

import json
import logging
import random
import subprocess
import sys

import pytest

from ophooks.commands.inputs import trees
from ophooks.onepassword import service_account
from tests.quick.helpers import harness
from tests.quick.helpers.fake_sdk import FakeSdk
from tests.quick.helpers.harness import CONNECT_TOKEN
from tests.support import authoring, convert_cases, sample_vault
from tests.support.authoring import SAMPLE_VAULT, findings, secrets
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault
from tests.support.files import ROOT
from tests.support.key_references import deployment, item, manifest, stream

APP = "vaults/Prod/items/App"
LABELS = ["a", "A", "a b", "a-b", "", "no", "010", "null", "<<", " é\n---\n", "🔑", "a: #", "\x85"]


def from_connect(hooks, *arguments, stdin=None):
    reaching = {"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": CONNECT_TOKEN}
    return authoring.run(*arguments, stdin=stdin, **reaching)


def from_service_account(*options):
    return authoring.run("snapshot", *options, OP_SERVICE_ACCOUNT_TOKEN="token")


@pytest.fixture
def sdk(hooks, monkeypatch):
    fake = FakeSdk(hooks.account)
    monkeypatch.setattr(service_account.sdk.Client, "authenticate", fake.authenticate)
    return fake


@pytest.fixture
def taken(hooks, tmp_path):
    def take():
        result = from_connect(hooks, "snapshot", "--output", tmp_path / "snapshot.yaml")
        assert (result.exit_code, result.output) == (0, "")
        return tmp_path / "snapshot.yaml"

    return take


def messages(snapshot, *manifests):
    reported = findings("-", "--vault-file", snapshot, stdin=stream(*manifests))
    return [finding["message"] for finding in reported]


def test_it_has_the_names_and_nothing_of_any_value(hooks, sdk):
    hooks.account.add_item(
        hooks.vault,
        "App",
        {"password": CANARY, "notesPlain": CANARY, "unset": "", "otp": f"otpauth://{CANARY}"},
        {"tls.key": CANARY.encode() * 999},
        urls=[{"label": label, "href": f"https://a:{CANARY}@b"} for label in ("site", "")],
        tags=[CANARY],
    )
    for result in (from_connect(hooks, "snapshot"), from_service_account()):
        assert (result.exit_code, result.stderr) == (0, "")
        assert not leaks(result.stdout)
        assert str(999 * len(CANARY)) not in result.stdout
        for words in ("title: App", "label: notesPlain", "label: site", "label: tls.key"):
            assert words in result.stdout
        assert result.stdout.count("empty: true") == result.stdout.count("unset, empty: true") == 1


def test_no_order_of_1password_and_no_rotation_changes_a_byte(hooks):
    account, ids = hooks.account, sample_vault.load(hooks.account)
    before = from_connect(hooks, "snapshot").stdout
    sample_vault.rotate(account, ids["Postgres"], "password", "another length")
    for stored in account.items.values():
        stored["fields"].reverse()
        stored["files"].reverse()
    account.items, account.vaults = (
        dict(reversed(entries.items())) for entries in (account.items, account.vaults)
    )
    assert from_connect(hooks, "snapshot").stdout == before
    sample_vault.rotate(account, ids["Postgres"], "password", "")
    assert from_connect(hooks, "snapshot").stdout != before


@pytest.mark.parametrize("seed", range(4))
def test_it_gives_the_keys_and_findings_of_the_vault_itself(hooks, taken, seed):
    """Titles, labels and sections repeat, and some are empty or hard to write in YAML."""
    rng, account, manifests = random.Random(seed), hooks.account, []
    vaults = [hooks.vault, account.add_vault("prod")]
    sections = [{"id": f"s{n}", "label": label} for n, label in enumerate(["x", "x", "y", ""])]
    for _ in range(12):
        fields = [
            {"id": f"f{n}", "label": rng.choice(LABELS), "value": rng.choice(["", "v", "v"])}
            | rng.choice([{}, {"section": {"id": rng.choice(sections)["id"]}}])
            for n in range(8)
        ]
        urls = [{"label": rng.choice(LABELS), "href": "u", "primary": n == 1} for n in range(2)]
        files = {rng.choice(LABELS): rng.choice([b"", b"c"])}
        title, vault = rng.choice(["App", "app", "App ", "1.10"]), rng.choice(vaults)
        raw = {"fields": fields, "sections": sections, "urls": urls}
        item_id = account.add_item(vault, title, attach=files, **raw)
        for path in (f"vaults/PROD/items/{title.upper()}", f"vaults/{vault}/items/{item_id}"):
            name = rng.choice(["a", "a-b", "x/a", "s1/a-b", "y/no", "f1", "010"])
            manifests += [item(itemPath=path), item(itemPath=path, data={"A": f"{{{{ {name} }}}}"})]
    for number, resource in enumerate(manifests):
        resource["metadata"]["name"] = f"item-{number}"
    real = from_connect(hooks, "render", stdin=stream(*manifests))
    offline = authoring.render(stream(*manifests), vault=taken())
    assert "kind: Secret" in real.stdout
    assert "error" in real.stderr
    assert offline.stdout == real.stdout
    assert sorted(
        offline.stderr.replace(" If it is new, renew the snapshot.", "").split("\n")
    ) == sorted(real.stderr.split("\n"))


def test_every_reference_and_key_is_checked_with_no_token(hooks, taken):
    hooks.store("App", {"PGPASSWORD": "a", "unset": ""})
    data = {"A": "{{ PG_PASWORD }}", "B": "{{ unset }}", "C": "op://Prod/Ap/a", "D": "op://Dev/a/b"}
    reported = messages(
        taken(),
        item(name="named", itemPath=APP, data=data | {"E": '{{ none | default "a" }}'}),
        item(name="tls", itemPath=APP, type="kubernetes.io/tls"),
        item(itemPath=APP),
        deployment("unset"),
    )
    expected = ['mean "PGPASSWORD"?', "is empty", 'no item "Ap"', "no vault", "tls.crt", "no key"]
    assert [words in message for words, message in zip(expected, reported, strict=True)] == [
        True
    ] * 6
    assert reported[0].endswith("If it is new, renew the snapshot.")


@pytest.mark.parametrize(
    "spec",
    [
        {"data": {"A": "{{ key | base64decode | json }}"}},
        {"data": {"A": "op://Prod/App/key?ssh-format=openssh"}},
        {
            "data": {
                "A": '{{ key | replace "{}" "" }}',
                "B": "{{ key | indent 64 | indent 64 | bcrypt }}",
            }
        },
        {"vars": {"a": "{{ key }}"}, "data": {"A": "{{ $a | base64decode }}"}},
        {"from": [{"itemPath": APP, "decode": "Base64"}], "data": {"A": "{{ key }}"}},
        {"include": [{"itemPath": APP, "decode": "Base64"}]},
        {"type": "kubernetes.io/tls", "data": dict.fromkeys(("tls.crt", "tls.key"), "{{ key }}")},
        {"type": "kubernetes.io/ssh-auth", "data": {"ssh-privatekey": "{{ key }}"}},
        {"type": "kubernetes.io/dockerconfigjson"},
        {
            "type": "kubernetes.io/dockercfg",
            "data": {".dockercfg": '{"a": {{ key | json }}, {{ key }}}'},
        },
        {"registry": dict.fromkeys(("server", "username", "password"), "{{ key | base64decode }}")},
    ],
    ids=json.dumps,
)
def test_a_missing_value_fails_no_filter_and_no_type(hooks, taken, spec):
    hooks.store("App", {"key": "a", ".dockerconfigjson": "a"})
    assert messages(taken(), item(itemPath=APP, **spec)) == []


def test_a_generator_is_checked_but_not_for_the_item_that_it_will_create(hooks, taken):
    hooks.store("App", {"key": "a"})
    spec = {"fields": [{"fieldName": "pin"}], "store": {"itemPath": "vaults/Prod/items/New"}}
    typed = "secretgenerator.mittwald.de/v1alpha1 StringSecret"

    def messages_for(field):
        templates = {"url": f"{{{{ pin }}}}@{{{{ op://Prod/App/{field} | base64decode }}}}"}
        return messages(taken(), manifest(typed, "a", spec=spec | {"templates": templates}))

    assert messages_for("key") == []
    (message,) = messages_for("kye")
    assert 'Did you mean "key"?' in message


def test_text_that_the_manifest_states_is_still_checked(hooks, taken):
    hooks.store("App", {"key": "a"})
    (message,) = messages(
        taken(), item(itemPath=APP, data={"A": '{{ key }}{{ "!" | base64decode }}'})
    )
    assert "needs base64" in message


def test_each_example_passes_with_a_snapshot_and_has_the_same_keys(hooks, taken):
    sample_vault.load(hooks.account)
    snapshot = taken()
    for example in sorted(set(ROOT.glob("examples/*.yaml")) - {SAMPLE_VAULT}):
        offline = authoring.render(example.read_text(), vault=snapshot)
        assert (offline.exit_code, offline.stdout) == (
            0,
            authoring.render(example.read_text()).stdout,
        )


def test_render_shows_no_value_of_a_snapshot(hooks, taken):
    hooks.store("App", {"key": "a"})
    text = stream(item(itemPath=APP))
    assert secrets(authoring.render(text, vault=taken()))["db"]["data"] == {"key": "<masked>"}
    refused = authoring.render(text, "--show-values", vault=taken())
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "A snapshot has no values" in refused.stderr


def test_a_service_account_pays_one_call_for_each_list_and_item_of_the_chosen_vaults(hooks, sdk):
    sample_vault.load(hooks.account)
    hooks.account.add_item(hooks.vault, "App", {"key": "a"}, {"file": b"a", "none": b""})
    hooks.account.add_item(hooks.vault, "Old", state="ARCHIVED")
    result = from_service_account("--vault", "prod")
    assert sdk.calls == ["authenticate token", "vaults", "list", "get"]
    assert ("App" in result.stdout, "Old" in result.stdout, "Demo" in result.stdout) == (
        True,
        False,
        False,
    )
    assert 'Did you mean "Demo"?' in from_service_account("--vault", "Dmeo").stderr


def test_a_bug_in_the_sdk_ends_with_its_stack_and_quotes_no_value(sdk, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])  # As in a command, without pytest's own.
    sdk.error = KeyError(CANARY)
    result = from_service_account()
    assert (result.exit_code, result.stdout) == (2, "")
    logged, message = result.stderr.splitlines()
    assert json.loads(logged)["stack"]
    assert "met a bug (KeyError)" in message
    assert not leaks(result.stderr)


@pytest.mark.parametrize("arguments", [["snapshot"], ["render", "-"]])
def test_a_bug_in_a_command_is_reported_without_its_text(hooks, arguments):
    hooks.store("App", {"key": CANARY})
    program = (
        "from ophooks import cli; from ophooks.onepassword import receipts; "
        "receipts.decoded = lambda item: {}[item.fields[0].value]; cli.main()"
    )
    result = subprocess.run(
        [sys.executable, "-c", program, *arguments],
        env={"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": CONNECT_TOKEN},
        input=json.dumps(harness.manifest()),
        text=True,
        capture_output=True,
    )
    assert result.returncode
    assert json.loads(result.stderr.splitlines()[0])["exception"] == "KeyError"
    assert not leaks(result.stdout + result.stderr)


def test_a_service_account_reads_no_large_vault_unasked(hooks, sdk):
    for number in range(301):
        hooks.account.add_item(hooks.vault, str(number))
    refused = from_service_account()
    assert (refused.exit_code, refused.stdout, "get" in sdk.calls) == (2, "", False)
    assert "--max-items 301" in refused.stderr
    assert from_service_account("--max-items", 301).exit_code == 0


def test_a_failure_writes_nothing(hooks, sdk, taken, monkeypatch):
    hooks.store("App", {"key": "a"})
    path = taken()
    before = path.read_bytes()
    results = {"Create it first": from_connect(hooks, "snapshot", "-o", path.parent / "a/b")}
    with monkeypatch.context() as patch:
        patch.setattr(trees, "MAX_VALUES", 10)
        results["too large"] = from_connect(hooks, "snapshot", "-o", path)
    hooks.connect.misbehave(Fault(503))
    sdk.status = 429
    results["Connect answers 503"] = from_connect(hooks, "snapshot", "-o", path)
    results["rate limit"] = from_service_account("-o", path)
    results["Set OP_CONNECT_HOST"] = authoring.run("snapshot", "-o", path)
    for words, result in results.items():
        assert (result.exit_code, result.stdout, words in result.stderr) == (2, "", True)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "text",
    [
        "snapshot: a",
        "snapshot: [{title: a}]",
        "snapshot: []\nvaults: {}",
        f"snapshot: [{{title: a, id: a, items: [{{title: a, id: a, value: {CANARY}}}]}}]",
    ],
)
def test_a_damaged_snapshot_is_refused(text, tmp_path):
    (tmp_path / "snapshot.yaml").write_text(text)
    result = authoring.validate(stream(item("A")), "--vault-file", tmp_path / "snapshot.yaml")
    assert (result.exit_code, "Take the snapshot again" in result.stderr) == (2, True)
    assert not leaks(result.output)


def test_it_knows_a_document_and_serves_convert(hooks, taken):
    hooks.store("App", {"notesPlain": "x"}, {"config": b"x"}, category="DOCUMENT")
    hooks.account.add_vault("Empty")
    snapshot = taken()
    store = convert_cases.store(provider={"onepassword": {"vaults": {"Empty": 1, "Prod": 2}}})
    specs = [
        convert_cases.templated(f"{{{{ .{name} }}}}", convert_cases.extract("App"))
        for name in ("config", "notesPlain")
    ]
    options = ["--vault-file", snapshot]
    file, field = (
        convert_cases.converted(store, convert_cases.external(**spec), options=options)[0]
        for spec in specs
    )
    assert messages(snapshot, file) == []
    assert 'no value for "notesPlain"' in messages(snapshot, field)[0]
