"""spec.lookup: Exact, and rename."""

import pytest

from tests.quick.helpers.custom_resources import Parent
from tests.support import authoring

APP = "vaults/Prod/items/App"
EXACT = {"itemPath": APP, "lookup": "Exact"}


@pytest.fixture(autouse=True)
def item(composer):
    fields = [
        {"id": "token", "label": "user", "value": "outer"},
        {"id": "a", "label": "USER", "value": "inner", "section": {"id": "s"}},
        {"id": "b", "label": "db-host name", "value": "h"},
        {"id": "c", "label": "empty", "value": ""},
    ]
    urls, sections = [{"label": "site", "href": "https://app"}], [{"id": "s", "label": "More"}]
    composer.store("App", None, {"ca-file": b"ca"}, fields=fields, sections=sections, urls=urls)


def test_a_whole_item_is_its_labelled_fields(composer):
    expected = {"user": "outer", "USER": "inner", "db-host_name": "h", "empty": ""}
    assert composer.data(EXACT) == expected


def test_an_entry_can_still_drop_empty_values_and_spell_with_dashes(composer):
    entry = {"itemPath": APP, "keepEmpty": False, "keySpelling": "Dashes", "exclude": ["user"]}
    spec = {"lookup": "Exact", "include": [entry]}
    assert composer.data(spec) == {"db-host-name": "h"}


def test_the_exact_label_comes_first_and_a_reference_falls_back(composer):
    texts = ["USER", "More/USER", "empty", "op://./App/USER", "op://./App/empty"]
    texts += ["op://./App/SITE", "op://./App/token", "op://./App/ca-file"]
    data = {"a": ",".join(f"{{{{ {text} }}}}" for text in texts)}
    expected = "inner,inner,,inner,,https://app,outer,ca"
    assert composer.data(EXACT | {"data": data}) == {"a": expected}


@pytest.mark.parametrize("name", ["User", "token", "site", "ca-file", "More/user"])
def test_a_short_name_finds_no_other_case_id_url_or_file(composer, name):
    problem = composer.problem(EXACT | {"data": {"a": f"{{{{ {name} }}}}"}})
    assert problem.reason == "FieldNotFound"
    assert '"db-host name"' in problem.message


def test_rename_changes_keys_and_short_names_and_still_reads_files(composer):
    entry = {"itemPath": APP, "prefix": "a-", "rename": [{"from": old, "to": "_"} for old in "- "]}
    spec = {"include": [entry], "from": [entry], "data": {"b": "{{ a-ca_file }}"}}
    data = composer.data(spec)
    assert (data["a-db_host_name"], data["a-ca_file"], data["b"]) == ("h", "ca", "ca")


def test_asking_for_files_as_well_is_refused(composer):
    spec = {"lookup": "Exact", "include": [{"itemPath": APP, "files": True}]}
    assert composer.problem(spec).reason == "InvalidSpec"


def test_the_hook_writes_an_empty_value_under_exact_lookup(hooks):
    hooks.store("App", {"user name": "ada", "empty": ""})
    assert Parent(hooks, EXACT).settle().data == {"user_name": "ada", "empty": ""}


def test_a_sample_vault_can_have_a_document(tmp_path):
    item = "{category: Document, fields: {notesPlain: x}, files: {a b: c}}"
    (vault := tmp_path / "vault.yaml").write_text(f"vaults: {{Prod: {{App: {item}}}}}")
    manifest = "apiVersion: onepassword.com/v1\nkind: OnePasswordItem\nmetadata: {name: a}\n"
    result = authoring.render(f"{manifest}spec: {EXACT}", "--show-values", vault=vault)
    assert authoring.values(authoring.secrets(result)["a"]) == {"a_b": b"c"}
