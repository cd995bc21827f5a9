"""Titles that are doubled, missing, or not quite as written."""

import json
from datetime import timedelta

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import did_you_mean
from ophooks.onepassword import lookup
from ophooks.onepassword.items import Summary, Vault
from ophooks.onepassword.lookup import Listing
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.harness import CONNECT_TOKEN, START, manifest
from tests.quick.helpers.watching import run
from tests.support import authoring
from tests.support.api import data

ONE, TWO = {"key": "one"}, {"key": "two"}
LONG_AGO = "2020-01-01T00:00:00Z"
COMPOSED, DECOMPOSED = "Caf\u00e9", "Cafe\u0301"


def ask(hooks, vault="Prod", item="App", name="app"):
    return Parent(hooks, {"itemPath": f"vaults/{vault}/items/{item}"}, name=name)


def allow(hooks, tmp_path, *vaults):
    path = tmp_path / "policy.yaml"
    path.write_text(json.dumps({"rules": [{"namespaces": ["shop"], "vaults": vaults}]}))
    hooks.restart(POLICY_FILE=path)


def older_twin(hooks, kind):
    """Add an older item App, or an older vault Prod that has one. Return the ID that is doubled."""
    if kind == "item":
        return hooks.store("App", TWO, createdAt=LONG_AGO)
    vault = hooks.account.add_vault("Prod", createdAt=LONG_AGO)
    hooks.account.add_item(vault, "App", TWO)
    return vault


@pytest.mark.parametrize("kind", ["item", "vault"])
def test_a_secret_stays_when_an_older_twin_appears_and_a_new_one_is_refused(hooks, kind):
    item_id, parent = hooks.store("App", ONE), ask(hooks)
    assert "DuplicateTitle" not in parent.settle().conditions
    used, twin = item_id if kind == "item" else hooks.vault, older_twin(hooks, kind)
    assert run(hooks, 40) == []
    for _ in range(2):
        answer = parent.settle()
        assert (answer.outcome, answer.data) == (("True", "Synced"), ONE)
        told = answer.conditions["DuplicateTitle"]["message"]
        assert f'uses "{used}", and not "{twin}"' in told
        hooks.restart()
    assert parent.events().count(("Warning", "DuplicateTitle")) == 1
    parent.delete_secret()
    assert parent.settle().data == ONE
    parent.edit(secret={"name": "renamed"}).settle()
    assert parent.settle().data == ONE
    new = ask(hooks, name="new").settle()
    assert (new.outcome, new.children) == (("False", "TitleAmbiguous"), [])
    assert f'"{twin}", "{used}", oldest first' in message(new)


@pytest.mark.parametrize("kind", ["item", "vault"])
@pytest.mark.parametrize("granted", ["*", "Prod"])
def test_a_refused_secret_comes_once_the_title_is_unique(hooks, tmp_path, kind, granted):
    allow(hooks, tmp_path, granted)
    hooks.store("App", ONE)
    twin, parent = older_twin(hooks, kind), ask(hooks)
    assert parent.settle().outcome == ("False", "TitleAmbiguous")
    if kind == "item":
        hooks.account.edit(twin, title="Retired")
    else:
        hooks.account.vaults[twin]["name"] = "Retired"
    hooks.clock.advance(3)
    assert parent.settle().data == ONE


def test_a_rule_with_an_id_chooses_among_vaults_and_names_no_other(hooks, tmp_path):
    hooks.store("App", ONE)
    allow(hooks, tmp_path, older_twin(hooks, "vault"))
    answer = ask(hooks).settle()
    assert (answer.data, hooks.vault in json.dumps(answer.body)) == (TWO, False)


def test_a_secret_whose_item_is_gone_keeps_its_data_if_two_others_have_the_title(hooks):
    hooks.account.delete(hooks.synced())
    older_twin(hooks, "item"), older_twin(hooks, "item")
    hooks.age_caches()
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("True", "TitleAmbiguous"), ONE)


def test_an_adopted_secret_stays_with_the_operators_item(hooks):
    item_id = hooks.store("App", ONE)
    older_twin(hooks, "item")
    path = f"vaults/{hooks.vault}/items/{item_id}"
    marks = {metadata_keys.ITEM_PATH: path, metadata_keys.ITEM_VERSION: "1"}
    hooks.put_secret(ONE, metadata={"annotations": marks})
    answer = ask(hooks).settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), ONE)
    assert "DuplicateTitle" in answer.conditions


@pytest.mark.parametrize(
    ("kind", "field"), [("OnePasswordItem", "data"), ("StringSecret", "templates")]
)
def test_a_reference_to_a_doubled_title_is_refused_too(hooks, kind, field):
    hooks.store("App", ONE)
    older_twin(hooks, "item")
    answer = Parent(hooks, {field: {"key": "{{ op://Prod/App/key }}"}}, kind).settle()
    assert (answer.outcome, answer.children) == (("False", "TitleAmbiguous"), [])


@pytest.mark.parametrize("kind", ["item", "vault"])
@pytest.mark.parametrize("fate", ["renamed", "deleted"])
def test_the_watch_follows_the_held_twin_until_that_loses_the_title(hooks, kind, fate):
    item_id = hooks.synced()
    older_twin(hooks, kind)
    assert run(hooks, 40) == []
    hooks.account.edit(item_id, {"key": "edited"})
    assert run(hooks, 2) == ["app"]
    assert hooks.settle().data == {"key": "edited"}

    match kind, fate:
        case "item", "renamed":
            hooks.account.edit(item_id, title="Retired")
        case "item", "deleted":
            hooks.account.delete(item_id)
        case "vault", "renamed":
            hooks.account.vaults[hooks.vault]["name"] = "Retired"
        case "vault", "deleted":
            del hooks.account.vaults[hooks.vault]
    assert run(hooks, 40) == ["app"]
    answer = hooks.settle()
    assert (answer.data, "DuplicateTitle" in answer.conditions) == (TWO, False)


def test_a_title_that_fits_less_well_is_no_duplicate_and_takes_nothing_over(hooks):
    hooks.store("APP", ONE)
    first = ask(hooks)
    first.settle()
    hooks.store("App", TWO)
    hooks.age_caches()
    answers = first.settle(), ask(hooks, name="new").settle()
    results = [(answer.data, "DuplicateTitle" in answer.conditions) for answer in answers]
    assert results == [(ONE, True), (TWO, False)]


def test_a_workload_and_render_are_told_the_ids(hooks):
    ids = hooks.store("App", ONE), older_twin(hooks, "item")
    asking = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App", metadata_keys.ITEM_NAME: "app"}
    hooks.metacontroller.sync(hooks.put_deployment(annotations=asking))
    (event,) = (raw for raw in hooks.cluster.objects.values() if raw.get("type") == "Warning")
    reaching = {"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": CONNECT_TOKEN}
    rendered = authoring.run("render", "-", stdin=json.dumps(manifest()), **reaching)
    assert (event["reason"], rendered.exit_code) == ("TitleAmbiguous", 1)
    assert all(twin in event["message"] and twin in rendered.stderr for twin in ids)


@pytest.mark.parametrize(("granted", "reason"), [("title", "PolicyDenied"), ("ID", "Synced")])
def test_a_secret_stays_with_its_vault_only_as_far_as_the_policy_allows(
    hooks, tmp_path, granted, reason
):
    allow(hooks, tmp_path, "Prod" if granted == "title" else hooks.vault)
    item_id = hooks.synced()
    twin = older_twin(hooks, "vault")
    hooks.account.edit(item_id, {"key": "edited"})
    assert run(hooks, 40) == ["app"]
    answer = hooks.settle()
    assert answer.outcome == ("True", reason)
    assert answer.data == (ONE if granted == "title" else {"key": "edited"})
    assert twin not in json.dumps([answer.body, hooks.secret()])
    if granted == "title":
        hooks.delete_secret()
        assert hooks.settle().outcome == ("False", "TitleAmbiguous")


@pytest.mark.parametrize(
    ("title", "written"),
    [
        ("App ", "App"),
        ("App", " app "),
        ("App\u00a0", "App"),
        (COMPOSED, DECOMPOSED),
        (DECOMPOSED, COMPOSED),
    ],
)
def test_outer_spaces_and_normal_form_count_only_where_nothing_else_matches(title, written):
    loose, better = ("loose", title, START, 1), ("better", written.upper(), START + timedelta(1), 1)
    for rows, winner in [([loose], "loose"), ([loose, better], "better")]:
        assert lookup.find_vault([Vault(*row) for row in rows], written).id == winner
        assert Listing(Summary(*row) for row in rows).find(written).id == winner


def test_a_missing_item_or_vault_gets_the_nearest_title(hooks):
    hooks.store("Postgres", ONE)
    assert message(ask(hooks, item="Postgers").sync()).endswith(' Did you mean "Postgres"?')
    assert message(ask(hooks, vault="Prods").sync()).endswith(' Did you mean "Prod"?')
    assert "Did you mean" not in message(ask(hooks, item="Mail").sync())


@pytest.mark.parametrize("typo", ["xervice 1234 database", "service 1234 databaze"])
def test_the_nearest_title_is_found_among_few_of_thousands(typo):
    listing = Listing(Summary(str(n), f"Service {n} Database", START, 1) for n in range(5000))
    near = listing.titles_near(typo)
    assert len(near) <= 100
    assert did_you_mean(typo, near) == ' Did you mean "Service 1234 Database"?'


@pytest.mark.parametrize(
    ("change", "told"),
    [({"title": "Shop"}, 'now has the title "Shop".'), ({"state": "ARCHIVED"}, "is archived.")],
)
def test_the_message_says_what_became_of_the_item(hooks, change, told):
    hooks.account.edit(hooks.synced(), **change)
    hooks.age_caches()
    answer = hooks.settle()
    assert (answer.outcome, data(answer.child)) == (("True", "ItemNotFound"), ONE)
    assert message(answer).endswith(told)


@pytest.mark.parametrize("granted", [("Prod",), ("Prod", "Prod 2")])
def test_a_vaults_new_or_similar_title_is_told_only_if_the_policy_allows_it(
    hooks, tmp_path, granted
):
    allow(hooks, tmp_path, *granted)
    hooks.synced()
    hooks.account.vaults[hooks.vault]["name"] = "Prod 2"
    hooks.age_caches()
    renamed, new = hooks.settle(), ask(hooks, name="new").sync()
    assert renamed.outcome == ("True", "VaultNotFound")
    assert ["Prod 2" in message(told) for told in (renamed, new)] == ["Prod 2" in granted] * 2
    assert ("now has the title" in message(renamed)) == ("Prod 2" in granted)
