"""spec.lookup: Exact, and rename."""

import pytest

from tests.quick.helpers.custom_resources import Parent, message
from tests.support import authoring

APP = "vaults/Prod/items/App"
EXACT = {"itemPath": APP, "lookup": "Exact"}


@pytest.fixture(autouse=True)
def item(hooks):
    fields = [
        {"id": "token", "label": "user", "value": "outer"},
        {"id": "a", "label": "USER", "value": "inner", "section": {"id": "s"}},
        {"id": "b", "label": "db-host name", "value": "h"},
        {"id": "c", "label": "empty", "value": ""},
    ]
    urls, sections = [{"label": "site", "href": "https://app"}], [{"id": "s", "label": "More"}]
    hooks.store("App", None, {"ca-file": b"ca"}, fields=fields, sections=sections, urls=urls)


def test_a_whole_item_is_its_labelled_fields(hooks):
    expected = {"user": "outer", "USER": "inner", "db-host_name": "h", "empty": ""}
    assert Parent(hooks, EXACT).settle().data == expected


def test_an_entry_can_still_drop_empty_values_and_spell_with_dashes(hooks):
    entry = {"itemPath": APP, "keepEmpty": False, "keySpelling": "Dashes", "exclude": ["user"]}
    spec = {"lookup": "Exact", "include": [entry]}
    assert Parent(hooks, spec).settle().data == {"db-host-name": "h"}


def test_the_exact_label_comes_first_and_a_reference_falls_back(hooks):
    texts = ["USER", "More/USER", "empty", "op://./App/USER", "op://./App/empty"]
    texts += ["op://./App/SITE", "op://./App/token", "op://./App/ca-file"]
    data = {"a": ",".join(f"{{{{ {one} }}}}" for one in texts)}
    expected = "inner,inner,,inner,,https://app,outer,ca"
    assert Parent(hooks, EXACT | {"data": data}).settle().data == {"a": expected}


@pytest.mark.parametrize("name", ["User", "token", "site", "ca-file", "More/user"])
def test_a_short_name_finds_no_other_case_id_url_or_file(hooks, name):
    answer = Parent(hooks, EXACT | {"data": {"a": f"{{{{ {name} }}}}"}}).settle()
    assert answer.outcome == ("False", "FieldNotFound")
    assert '"db-host name"' in message(answer)


def test_rename_changes_keys_and_short_names_and_still_reads_files(hooks):
    entry = {"itemPath": APP, "prefix": "a-", "rename": [{"from": one, "to": "_"} for one in "- "]}
    spec = {"include": [entry], "from": [entry], "data": {"b": "{{ a-ca_file }}"}}
    data = Parent(hooks, spec).settle().data
    assert (data["a-db_host_name"], data["a-ca_file"], data["b"]) == ("h", "ca", "ca")


def test_asking_for_files_as_well_is_refused(hooks):
    spec = {"lookup": "Exact", "include": [{"itemPath": APP, "files": True}]}
    assert Parent(hooks, spec).settle().outcome == ("False", "InvalidSpec")


def test_a_sample_vault_can_have_a_document(tmp_path):
    item = "{category: Document, fields: {notesPlain: x}, files: {a b: c}}"
    (vault := tmp_path / "vault.yaml").write_text(f"vaults: {{Prod: {{App: {item}}}}}")
    manifest = "apiVersion: onepassword.com/v1\nkind: OnePasswordItem\nmetadata: {name: a}\n"
    result = authoring.render(f"{manifest}spec: {EXACT}", "--show-values", vault=vault)
    assert authoring.values(authoring.secrets(result)["a"]) == {"a_b": b"c"}
