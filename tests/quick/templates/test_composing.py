"""spec.from, spec.vars, the options of spec.include, and the filters that need a Secret."""

import base64
import itertools
import json
import random
import re

import bcrypt
import pytest
import yaml

from ophooks.templates import filters
from tests.quick.helpers import watching
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.generators import PASSWORD, STRING, htpasswd_accepts, made
from tests.support import authoring, files, sample_vault
from tests.support.canary import CANARY, leaks
from tests.support.connect import Fault

APP, DB = "vaults/Prod/items/App", "vaults/Prod/items/Db"
USERS = {"itemPath": APP, "data": {"auth": "ada:{{ password | bcrypt }}\n"}}


def db(**options):
    return {"itemPath": DB, **options}


def store_app_and_db(vault):
    app = {"password": "app", "user": "ada", "TOKEN": "upper", "API Key": "k", "Größe (m)": "2"}
    urls = [{"label": "site", "href": "https://db"}]
    fields = {"password": "db", "user": "", "token": "lower", "a  b": "YQ=="}
    return vault.store("App", app), vault.store("Db", fields, {"ca.crt": b"Y2E=\n"}, urls=urls)


@pytest.fixture
def items(hooks):
    """The IDs of App and Db."""
    return store_app_and_db(hooks)


@pytest.fixture
def hashed(monkeypatch):
    """The passwords that bcrypt is run on."""
    passwords, real = [], bcrypt.hashpw
    monkeypatch.setattr(
        bcrypt, "hashpw", lambda text, salt: passwords.append(text) or real(text, salt)
    )
    filters.bcrypt_hash.cache_clear()
    return passwords


@pytest.mark.parametrize(
    ("entries", "text", "expected"),
    [
        (None, "{{ API_Key }} {{ api_key }} {{ Größe__m_ }} {{ op://./Db/a__b }}", "k k 2 YQ=="),
        ([db(prefix="pg_")], "{{ password }} {{ pg_password }} {{ pg_ca.crt }}", "app db Y2E=\n"),
        ([db()], "{{ password }} {{ API_Key }} {{ site }}", "db k https://db"),
        ([db(), {"itemPath": "vaults/./items/App"}], "{{ password }}", "app"),
        ([db()], "{{ TOKEN }} {{ token }} {{ Token }}", "upper lower lower"),
        ([db()], "{{ user }}", "ada"),
        ([db(keepEmpty=True)], '[{{ user | trim }}]{{ user | default "x" }}', "[]x"),
        ([db(decode="Base64")], "{{ a__b }} {{ ca.crt }} {{ user }}", "a ca ada"),
        ([db(fields=False, urls=False)], '{{ password }} {{ site | default "-" }}', "app -"),
        (
            None,
            '{{ no | default "a" }}{{ op://./Db/user | default "b" }}{{ user | default "c" }}',
            "abada",
        ),
        ([db()], '{{ no/such | default "" }}.{{ no?ssh-format=openssh | default "k" }}', ".k"),
        (None, '{{ no | bcrypt | json | default "!" | base64 }}', "IQ=="),
    ],
)
def test_a_short_name_finds_its_value_and_nothing_else_is_written(
    composer, entries, text, expected
):
    store_app_and_db(composer)
    spec = {"itemPath": APP, "from": entries, "data": {"key": text}}
    assert composer.data(spec) == {"key": expected}


def test_a_label_that_fitted_before_still_wins_over_the_spelling_with_underscores(composer):
    composer.store("App", {"API Key": "spaced", "api_key": "exact", "a b": "spaced", "a_b!": "key"})
    spec = {"itemPath": APP, "data": {"key": "{{ API_Key }} {{ a_b }}"}}
    assert composer.data(spec) == {"key": "exact key"}


def test_a_name_that_no_item_has_lists_the_names_with_their_prefixes(composer):
    store_app_and_db(composer)
    problem = composer.problem({"from": [db(prefix="pg_")], "data": {"a": "{{ pg_pasword }}"}})
    assert problem.reason == "FieldNotFound"
    assert f'in "{DB}". Did you mean "pg_password"?' in problem.message


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, {"password", "token", "a-b", "site", "ca.crt"}),
        ({"urls": False, "files": False}, {"password", "token", "a-b"}),
        ({"fields": False, "urls": None}, {"site", "ca.crt"}),
        ({"exclude": ["PASSWORD", "a  b", "site", "absent"]}, {"token", "ca.crt"}),
        ({"prefix": "p_", "exclude": ["p_a-b", "token", "p_ca.crt"]}, {"p_password", "p_site"}),
        (
            {"rename": [{"from": "pass", "to": "my "}], "exclude": ["my-word", "site", "ca.crt"]},
            {"token", "a-b"},
        ),
        (
            {"urls": False, "files": False, "keepEmpty": True, "keySpelling": "Underscores"},
            {"password", "user", "token", "a__b"},
        ),
    ],
)
def test_include_writes_what_its_options_select_and_downloads_no_other_file(
    composer, options, expected
):
    store_app_and_db(composer)
    assert composer.data({"include": [db(**options)]}).keys() == expected
    assert len(composer.downloads) == ("ca.crt" in expected)


def test_exclude_takes_each_name_that_a_reference_takes(composer):
    item = composer.store("App", {"user": "ada"})
    composer.account.items[item]["sections"] = [{"id": "s", "label": "Live keys"}]
    composer.account.items[item]["fields"] += [
        {"id": "notesPlain", "label": "notesPlain", "value": "private"},
        {"id": "k", "label": "API key", "value": "private", "section": {"id": "s"}},
    ]
    names = ["notes", "Live-keys/API_key"]
    data = {"both": " ".join(f"{{{{ op://Prod/App/{name} }}}}" for name in names)}
    spec = {"include": [{"itemPath": APP, "exclude": names}], "data": data}
    assert composer.data(spec) == {"user": "ada", "both": "private private"}


def test_include_decodes_base64_and_holds_the_secret_when_a_value_is_none(hooks, items):
    entry = db(decode="Base64", urls=False, exclude=["password", "token"])
    parent = Parent(hooks, {"include": [entry]})
    assert parent.settle().data == {"a-b": "a", "ca.crt": "ca"}
    hooks.account.edit(items[1], {"new": CANARY + "!"})
    hooks.age_caches()
    answer = parent.settle()
    assert (answer.outcome, answer.data.keys()) == (("True", "InvalidValue"), {"a-b", "ca.crt"})
    assert f'"new" of "{DB}" is not base64' in message(answer)
    assert not leaks(str(answer.body))


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        (lambda hooks, item: hooks.account.delete(item), "ItemNotFound"),
        (lambda hooks, item: hooks.connect.misbehave(Fault(500, about=item)), "Unreachable"),
        (lambda hooks, item: hooks.connect.misbehave(Fault(403, about=item)), "Forbidden"),
        (lambda hooks, _: hooks.connect.misbehave(Fault(404, about="content")), "FileUnavailable"),
        (
            lambda hooks, item: hooks.account.items[item].update(fields=[], files=[], urls=[]),
            "ItemEmpty",
        ),
    ],
)
@pytest.mark.parametrize("name", ["ca.crt", "op://./Db/ca.crt"])
def test_default_hides_no_trouble_with_an_item(hooks, items, harm, reason, name):
    spec = {"itemPath": APP, "data": {"a": f'{{{{ {name} | default "x" }}}}'}}
    parent = Parent(hooks, spec | ({} if "op:" in name else {"from": [db()]}))
    parent.settle()
    hooks.account.edit(items[1], {})  # A new replica fetches only an item that has been saved.
    harm(hooks, items[1])
    hooks.restart()
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", reason), {"a": "Y2E=\n"})


@pytest.mark.parametrize("kind", ["OnePasswordItem", STRING])
def test_the_policy_covers_each_item_of_from_whether_used_or_not(hooks, items, tmp_path, kind):
    (tmp_path / "policy").write_text("rules: [{namespaces: [shop], vaults: [Prod]}]")
    hooks.restart(POLICY_FILE=tmp_path / "policy")
    hooks.account.add_item(hooks.account.add_vault("Closed"), "Db", {"key": "closed"})
    closed = {"itemPath": "vaults/Closed/items/Db", "prefix": "c_"}
    for number, text in enumerate(["{{ password }}", '{{ c_key | default "x" }}']):
        spec = {"from": [db(), closed], "templates" if kind == STRING else "data": {"a": text}}
        answer = Parent(hooks, spec, kind, name=f"app-{number}").sync()
        assert (answer.outcome, answer.children) == (("False", "PolicyDenied"), [])
    assert hooks.connect.count("item") == 0


def test_the_next_tick_nudges_for_an_item_of_from_and_a_new_field_replaces_the_default(
    hooks, items
):
    data = {"a": '{{ pg_password }} {{ pg_port | default "5432" }}'}
    parent = Parent(hooks, {"itemPath": APP, "from": [db(prefix="pg_")], "data": data})
    assert parent.settle().data == {"a": "db 5432"}
    assert watching.run(hooks, 50) == []
    hooks.account.edit(items[1], {"password": "new", "port": "1"})
    assert watching.run(hooks, 2) == ["app"]
    assert parent.settle().data == {"a": "new 1"}


@pytest.mark.parametrize("seed", range(3))
def test_vars_may_be_nested_to_any_depth_and_in_any_order(composer, seed):
    store_app_and_db(composer)
    names = [f"v{number}" for number in random.Random(seed).sample(range(1000), 1000)]
    chain = {name: f"{{{{ ${below} }}}}." for name, below in itertools.pairwise(names)}
    spec = {"vars": chain | {names[-1]: "{{ user }}"}, "data": {"a": f"{{{{ ${names[0]} }}}}"}}
    assert composer.data(spec | {"itemPath": APP}) == {"a": "ada" + "." * 999}


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ({f"v{n}": f"{{{{ $v{n + 1} }}}}" * 2 for n in range(60)} | {"v60": "x"}, "larger"),
        ({"v0": '{{ "x"' + f' | replace "x" "{"x" * 1000}"' * 8 + " }}"}, "larger"),
        ({f"v{n}": "{{ $big }}" for n in range(90)} | {"big": "x" * 100_000}, "in all"),
    ],
)
def test_what_would_grow_without_bound_is_too_large(composer, variables, words):
    problem = composer.problem({"vars": variables, "data": {"a": "{{ $v0 | sha256 }}"}})
    assert problem.reason == "TooLarge"
    assert words in problem.message


def test_a_generator_decodes_no_more_than_its_templates_could_use(hooks, monkeypatch):
    hooks.store("Db", {"password": "YWFh" * 250_000})
    spellings = map("".join, itertools.product(*zip("password", "PASSWORD", strict=True)))
    text = "".join(f"{{{{ db_{name} }}}}" for name in spellings)
    decoded, real = [], base64.b64decode
    monkeypatch.setattr(base64, "b64decode", lambda *a, **k: decoded.append(1) or real(*a, **k))
    spec = {"from": [db(prefix="db_", decode="Base64")], "templates": {"a": text}}
    assert Parent(hooks, PASSWORD | spec, STRING).sync().outcome == ("False", "TooLarge")
    assert len(decoded) < 20


def test_a_hash_is_made_once_and_is_the_same_on_any_replica_and_in_render(hooks, hashed, tmp_path):
    hooks.store("App", {"password": "é" * 36})
    parent = Parent(hooks, USERS)
    line = parent.settle().raw_data["auth"]
    hooks.age_caches()
    parent.settle()
    assert len(hashed) == 1
    login = {"auth": line, "username": b"ada", "password": "é".encode() * 36}
    assert htpasswd_accepts(login, tmp_path)
    assert not htpasswd_accepts(login | {"password": "é".encode() * 35 + b"e"}, tmp_path)
    # Pinned, since another salt would rewrite every Secret that has a hash at an upgrade.
    assert line == b"ada:$2a$10$qpg4XskUTp.7sZ969K.wzOG/vivd3dUO06b99R4Nl.ojQTzE5GSUC\n"

    filters.bcrypt_hash.cache_clear()
    vault = {"vaults": {"Prod": {"App": {"fields": {"password": "é" * 36}}}}}
    (tmp_path / "vault.yaml").write_text(yaml.safe_dump(vault))
    manifest = parent.raw | {"metadata": {"name": "app", "namespace": "shop"}, "status": None}
    result = authoring.render(json.dumps(manifest), "--show-values", vault=tmp_path / "vault.yaml")
    assert authoring.values(authoring.secrets(result)["app"]) == {"auth": line}


def test_one_password_has_another_hash_in_each_place(hooks, hashed):
    hooks.store("App", {"password": "one"})
    data = {"a": "{{ password | bcrypt }} {{ password | bcrypt }}", "b": "{{ password | bcrypt }}"}
    places = [("app", "shop"), ("other", "shop"), ("app", "bank")]
    parents = [Parent(hooks, USERS | {"data": data}, name=a, namespace=b) for a, b in places]
    texts = [text for parent in parents for text in parent.settle().data.values()]
    assert len(set(" ".join(texts).split())) == 9
    filters.bcrypt_hash.cache_clear()
    assert [parent.sync().outcome for parent in parents] == [("True", "Synced")] * 3
    assert len(hashed) == 9


@pytest.mark.parametrize("password", [CANARY.ljust(73, "x"), CANARY + "\0"])
def test_a_password_that_bcrypt_would_cut_short_is_refused(composer, password):
    composer.store("App", {"password": password})
    problem = composer.problem(USERS)
    assert problem.reason == "InvalidValue"
    assert "1 to 72 bytes" in problem.message
    assert not leaks(problem.message)


@pytest.mark.parametrize("password", ["", " "])
def test_an_emptied_password_never_becomes_a_login_without_one(hooks, password):
    item = hooks.store("App", {"user": "ada", "password": "one"})
    data = {"auth": "{{ user }}:{{ password | trim | bcrypt }}"}
    parent = Parent(hooks, {"from": [{"itemPath": APP, "keepEmpty": True}], "data": data})
    before = parent.settle().data
    hooks.account.edit(item, {"password": password})
    hooks.age_caches()
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "InvalidValue"), before)


def test_a_generator_has_vars_and_from_and_its_own_keys_win(hooks, items, hashed, tmp_path):
    spec = PASSWORD | {
        "from": [{"itemPath": APP}],
        "vars": {"hash": "{{ password | bcrypt }}"},
        "templates": {"auth": "{{ user }}:{{ $hash }}", "username": '{{ no | default "ada" }}'},
    }
    parent = made(hooks, spec)
    assert parent.data().keys() == {"password", "auth", "username"}
    assert htpasswd_accepts(parent.data(), tmp_path)
    parent.settle()
    assert hashed == [parent.data()["password"]] != [b"app"]


def test_render_marks_what_a_var_makes_of_a_sample():
    variables = {"a": "{{ $b }}", "b": "{{ password }}"}
    spec = PASSWORD | {"vars": variables, "templates": {"c": "{{ $a }}", "d": "{{ HOST }}"}}
    spec["from"] = [{"itemPath": "vaults/Demo/items/Mail"}]
    manifest = {"apiVersion": "secretgenerator.mittwald.de/v1alpha1", "kind": STRING, "spec": spec}
    result = authoring.render(json.dumps(manifest | {"metadata": {"name": "app"}}))
    data = authoring.secrets(result)["app"]["data"]
    assert data == {"c": "<sample>", "d": "<masked>", "password": "<sample>"}


def test_render_tells_each_fault_with_its_line():
    result = authoring.render(
        """\
apiVersion: onepassword.com/v1
kind: OnePasswordItem
metadata: {name: app}
spec:
  from:
    - itemPath: vaults/Demo/items/Mail
    - {itemPath: vaults/Demo/items/Gone, prefix: gone_}
  vars:
    a: "{{ HOTS }}"
    b: "{{ HOST }}"
  data:
    c: '{{ $a }} {{ gone_key }} {{ no | default "x" }}'
    d: "{{ $b | base64decode }}"
"""
    )
    assert [line.split(":")[1] for line in result.stderr.splitlines()] == ["7", "9", "13"]


def test_render_says_that_a_hash_needs_the_namespace():
    text = (sample_vault.EXAMPLES / "templates/htpasswd.yaml").read_text()
    assert "Give --namespace." in authoring.render(text).stderr
    assert authoring.render(text, "--namespace=shop").stderr == ""


def test_an_unquoted_var_is_not_taken_for_helm():
    text = (sample_vault.EXAMPLES / "templates/tunnel-token.yaml").read_text()
    unquoted = text.replace('"{{ $token | base64 }}"', "{{ $token | base64 }}.x")
    assert "Put it in quotes" in authoring.validate(unquoted).stdout


def test_the_examples_give_what_their_readers_need(hooks, tmp_path):
    sample_vault.load(hooks.account)
    data = {}
    for name in ("tunnel-token", "htpasswd", "config-file"):
        spec = yaml.safe_load((sample_vault.EXAMPLES / f"templates/{name}.yaml").read_text())[
            "spec"
        ]
        data |= Parent(hooks, spec, name=name).settle().raw_data
    assert data.keys() == {"TUNNEL_TOKEN", "auth", "config.yaml"}
    token = json.loads(base64.b64decode(data["TUNNEL_TOKEN"]))
    assert token == {"a": "sample-account", "t": "sample-tunnel", "s": "sample-tunnel-secret"}
    for user, password in [(b"deploy", b"sample-git-token"), (b"robot", b"sample-registry-token")]:
        assert htpasswd_accepts(data | {"username": user, "password": password}, tmp_path)
    assert yaml.safe_load(data["config.yaml"]) == {
        "database": {"password": "sample/p@ss:word", "port": 5432},
        "mail": {"host": "smtp.example.com", "password": "sample-mail-password"},
        "tunnelCertificate": "sample line one\nsample line two\n",
    }


def test_the_how_to_shows_the_examples_and_what_they_give(monkeypatch):
    monkeypatch.chdir(files.ROOT)
    page = (files.ROOT / "docs/how-to/compose-a-value.md").read_text()
    shown = re.findall(r"```yaml\n(.*?)```\n\n```console\n\$ ophooks (.*?)\n(.*?)```", page, re.S)
    assert len(shown) == 3
    for manifest, command, output in shown:
        assert (files.ROOT / command.split()[1]).read_text().endswith(manifest)
        assert authoring.run(*command.split()).output == output
