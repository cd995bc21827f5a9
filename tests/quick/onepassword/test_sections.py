"""One label in several sections: what a new Secret gets, and what an existing one keeps."""

import json
import random

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.kube.cluster import Address
from ophooks.onepassword import keys
from ophooks.onepassword.items import Field, Item, ItemPath, ItemVersion, Section
from ophooks.templates.fields import Fields
from ophooks.templates.references import Reference, Selection
from tests.quick.helpers.cluster_items import ClusterItem
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.fake_cluster import address_of
from tests.quick.helpers.harness import CONNECT_TOKEN, manifest
from tests.support import authoring
from tests.support.api import data

PATH = "vaults/Prod/items/App"
SPLIT = {"Live.password": "a", "Test.password": "b"}


def content(**by_section):
    """Return an item with `password` in each section, in this order. The section _ is none."""
    sections = [{"id": f"id-{name}", "label": name} for name in by_section if name != "_"]
    fields = [
        {"id": f"field-{name}", "label": "password", "value": value}
        | ({} if name == "_" else {"section": {"id": f"id-{name}"}})
        for name, value in by_section.items()
    ]
    return {"sections": sections, "fields": fields}


def edit(hooks, item_id, **by_section):
    hooks.account.edit(item_id, **content(**by_section))
    hooks.age_caches()


def clash(answer):
    return answer.conditions.get("KeyClash", {}).get("message", "")


def item_of(*places):
    """Return an item from each field's section title, section ID, label and value."""
    fields = (
        Field(label, value, section=Section(id_, title)) for title, id_, label, value in places
    )
    return Item(ItemVersion("vault", "item", 1), fields=tuple(fields))


def whole(item, held=keys.NEW_SECRET):
    return keys.item_data(item, bytes, allow_empty=False, spell=keys.normalise, held=held)


@pytest.mark.parametrize(
    ("by_section", "expected", "told"),
    [
        ({"_": "a", "Test": "b"}, {"password": "a"}, 'Several entries give "password"'),
        ({"Test": "b", "_": "a"}, {"password": "a"}, 'Several entries give "password"'),
        ({"Live": "a", "Test": "b"}, SPLIT, '"Live.password" from the section "Live"'),
        ({"Live": "a", "Test": "a"}, {"password": "a"}, ""),
        ({"Live": "a", "Test": ""}, {"password": "a"}, ""),
    ],
)
def test_a_new_secret_guesses_no_section(hooks, by_section, expected, told):
    hooks.store("App", **content(**by_section))
    hooks.ask()
    for _ in range(2):
        answer = hooks.settle()
        assert (answer.outcome, answer.data) == (("True", "Synced"), expected)
        assert told in clash(answer) if told else not clash(answer)
        hooks.restart()


@pytest.mark.parametrize(
    ("places", "expected"),
    [
        ([("DB (eu)", "x"), ("DB us", "y")], {"DB-eu.key", "DB-us.key"}),
        ([("Live", "x"), ("Live", "y")], {"x.key", "y.key"}),
        ([("Live", "x"), ("тест", "y")], {"Live.key", "y.key"}),
        ([("Live", "x"), ("Taken", "y")], {"Live.key", "y.key"}),
    ],
)
def test_a_section_whose_title_gives_no_key_of_its_own_goes_by_its_id(places, expected):
    item = item_of(
        *((title, id_, "key", id_.encode()) for title, id_ in places), ("", "", "Taken.key", b"own")
    )
    made = whole(item).data
    assert (made.keys() - {"Taken.key"}, made["Taken.key"]) == (expected, b"own")


def test_a_template_and_a_whole_item_agree_and_a_second_sync_changes_nothing():
    rng, ties = random.Random(24), 0
    for _ in range(500):
        names = rng.sample(["", "A", "B", "C"], rng.randint(1, 4))
        item = item_of(*((name, name, "key", rng.choice([b"1", b"2"])) for name in names))
        made, fields = (
            whole(item),
            Fields(Selection(ItemPath("v", "i")), item, bytes, allow_empty=False),
        )
        for key, value in made.data.items():
            assert fields.value_of(Reference(ItemPath("v", "i"), None, key)) == value
        if "key" not in made.data:
            ties += 1
            with pytest.raises(Problem, match="fits several"):
                fields.value_of(Reference(ItemPath("v", "i"), None, "key"))
        held = keys.HeldKeys(frozenset(made.key_sections), frozenset(made.data), made.data)
        assert whole(item, held) == made
    assert ties > 20


@pytest.mark.parametrize("own", ["_", "Live"])
@pytest.mark.parametrize("other", ["Old", "Before"])
def test_a_later_tie_does_not_move_a_key_even_to_a_copy_of_its_value(hooks, own, other):
    item_id = hooks.store("App", **content(**{own: "one"}))
    hooks.ask()
    hooks.settle()
    later = {own: "two", other: "one"}
    edit(hooks, item_id, **(later if other == "Old" else dict(reversed(later.items()))))
    answer = hooks.settle()
    assert answer.data == {"password": "two"}
    assert ("A new one would get" in clash(answer)) == (own == "Live")


@pytest.mark.parametrize("mode", ["Own", "Merge", "include"])
def test_a_key_follows_its_field_through_a_deletion_a_rename_and_a_rotation(hooks, mode):
    item_id = hooks.store("App", **content(Live="one"))
    spec, key = {"itemPath": PATH}, "password"
    allowing = {"annotations": {metadata_keys.ALLOW_MERGE: "true"}}
    if mode == "include":
        spec, key = {"include": [{"itemPath": PATH, "prefix": "db_"}]}, "db_password"
    if mode == "Merge":
        spec["secret"] = {"mode": "Merge"}
        for name in ("app", "renamed"):
            hooks.put_secret({}, name, metadata=allowing)
    parent = Parent(hooks, spec)
    parent.settle()
    edit(hooks, item_id, Live="two", Test="b", _="c")
    assert 'A new one would get "password" from no section' in clash(parent.settle())
    parent.delete_secret()
    if mode == "Merge":
        hooks.put_secret({}, metadata=allowing)
    hooks.restart()
    parent.settle()
    assert parent.data() == {key: b"two"}
    parent.edit(secret={"name": "renamed"}).settle()
    edit(hooks, item_id, Live="three", Test="two")
    parent.settle()
    assert parent.data("renamed") == {key: b"three"}


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        ({"Live": "c", "Test": "c"}, {"Live.password": "c", "Test.password": "c"}),
        ({"Live": "c"}, {"Live.password": "c"}),
        ({"Live": "a", "Test": "b", "_": "c"}, SPLIT | {"password": "c"}),
    ],
)
def test_the_keys_of_a_tie_stay_when_the_tie_ends(hooks, later, expected):
    item_id = hooks.store("App", **content(Live="a", Test="b"))
    hooks.ask()
    hooks.settle()
    edit(hooks, item_id, **later)
    answer = hooks.settle()
    assert (answer.data, 'A new one would get "password"' in clash(answer)) == (expected, True)


@pytest.mark.parametrize("writer", ["operator", "stale operator", "earlier release"])
@pytest.mark.parametrize("first", ["_", "Live"])
def test_a_secret_from_before_goes_on_with_the_last_field(hooks, writer, first):
    item_id = hooks.store("App", **content(Test="b"))
    hooks.ask()
    if writer == "earlier release":
        record = json.loads(hooks.settle().annotations[metadata_keys.RECORD])
        del record["sections"]
        hooks.edit_secret(metadata={"annotations": {metadata_keys.RECORD: json.dumps(record)}})
        hooks.edit(status={"keySections": None})
    else:
        path = f"vaults/{hooks.vault}/items/{item_id}"
        marks = {metadata_keys.ITEM_PATH: path, metadata_keys.ITEM_VERSION: "1"}
        value = "b" if writer == "operator" else "stale"
        hooks.put_secret({"password": value}, metadata={"annotations": marks})
    edit(hooks, item_id, **{first: "a", "Test": "b"})
    answer = hooks.settle()
    assert answer.data == {"password": "b"}
    assert 'keeps "password" from the section "Test". A new one would get' in clash(answer)
    edit(hooks, item_id, **{"Test": "rotated", first: "b"})
    assert hooks.settle().data == {"password": "rotated"}


def test_a_filled_secret_is_new_until_it_has_been_filled(hooks):
    item_id = hooks.store("App", **content(Live="a"))
    asking = {"annotations": {metadata_keys.ITEM_PATH: PATH}}
    hooks.metacontroller.sync(hooks.put_secret({}, "early", metadata=asking))
    edit(hooks, item_id, Live="a", Test="b")
    for secret in (hooks.secret("early"), hooks.put_secret({}, "late", metadata=asking)):
        hooks.metacontroller.sync(secret)
    assert (data(hooks.secret("early")), data(hooks.secret("late"))) == ({"password": "a"}, SPLIT)


def test_exclude_takes_the_key_of_a_tie(hooks):
    hooks.store("App", **content(Live="a", Test="b"))
    spec = {"include": [{"itemPath": PATH, "exclude": ["Test.password"]}]}
    assert Parent(hooks, spec).settle().data == {"password": "a"}


@pytest.mark.parametrize(("test", "expected"), [("b", list(SPLIT)), ("a", ["password"])])
def test_render_and_a_snapshot_give_the_services_keys(hooks, tmp_path, test, expected):
    hooks.store("App", **content(Live="a", Test=test))
    access = {"OP_CONNECT_HOST": hooks.connect.server.url, "OP_CONNECT_TOKEN": CONNECT_TOKEN}
    rendered = authoring.run("render", "-", stdin=json.dumps(manifest()), **access)
    assert all(f" {key}:" in rendered.stdout for key in expected)
    snapshot = tmp_path / "snapshot.yaml"
    assert authoring.run("snapshot", "-o", snapshot, **access).exit_code == 0
    templated = manifest() | {"spec": {"itemPath": PATH, "data": {"a": "{{ password }}"}}}
    checked = authoring.run("validate", "--vault-file", snapshot, "-", stdin=json.dumps(templated))
    assert checked.exit_code == (expected != ["password"])


@pytest.mark.parametrize("by_section", [{"Live": "a"}, {"Live": "a", "Test": "b"}])
def test_a_key_of_spec_data_that_looks_like_a_ties_costs_an_upgrade_no_key(hooks, by_section):
    item_id = hooks.store("App", **content(Live="a"))
    spec = {"include": [{"itemPath": PATH}], "data": {"Live.password": "text"}}
    parent = Parent(hooks, spec)
    record = json.loads(parent.settle().annotations[metadata_keys.RECORD])
    del record["sections"]
    hooks.edit_secret(metadata={"annotations": {metadata_keys.RECORD: json.dumps(record)}})
    hooks.edit(status={"keySections": None})
    edit(hooks, item_id, **by_section)
    assert parent.settle().data == {"password": "a", "Live.password": "text"}


def test_a_prefix_that_looks_like_a_section_costs_no_key(hooks):
    item_id = hooks.store("App", **content(Live="a"))
    parent = Parent(hooks, {"include": [{"itemPath": PATH}, {"itemPath": PATH, "prefix": "Live."}]})
    parent.settle()
    edit(hooks, item_id, Live="b")
    assert parent.settle().data == {"password": "b", "Live.password": "b"}


@pytest.mark.parametrize("kind", ["workload", "filled", "merged"])
@pytest.mark.parametrize("doubled", ["label", "title"])
def test_a_secret_that_is_made_again_keeps_its_item_and_its_field(hooks, kind, doubled):
    item_id = hooks.store("App", **content(Live="a"))
    path = {metadata_keys.ITEM_PATH: PATH}
    marks = {"filled": path, "merged": {metadata_keys.ALLOW_MERGE: "true"}}.get(kind)
    if kind == "workload":
        parent = hooks.put_deployment(annotations=path | {metadata_keys.ITEM_NAME: "app"})
    elif kind == "merged":
        parent = hooks.ask(spec={"secret": {"mode": "Merge"}})

    def make(uid):
        secret = marks and hooks.put_secret({}, metadata={"annotations": marks, "uid": uid})
        for _ in range(2):
            asker = secret if kind == "filled" else parent
            hooks.metacontroller.sync(hooks.cluster.get(address_of(asker)))
        return data(hooks.secret() or {})

    assert make("first") == {"password": "a"}
    if doubled == "title":
        hooks.store("App", {"password": "b"}, createdAt="2020-01-01T00:00:00Z")
    edit(hooks, item_id, Live="a", **({"Test": "b"} if doubled == "label" else {}))
    hooks.delete_secret()
    assert make("second") == {"password": "a"}


def test_in_a_fan_out_only_a_new_namespace_gets_the_keys_of_a_tie(hooks):
    item_id, fanout = hooks.store("App", **content(Live="a")), ClusterItem(hooks)
    fanout.namespace("early")
    fanout.settle()
    edit(hooks, item_id, Live="a", Test="b")
    fanout.namespace("late")
    assert fanout.settle().outcome == ("True", "Synced")
    for namespace, expected in (("early", {"password": "a"}), ("late", SPLIT)):
        assert data(hooks.cluster.get(Address("v1", "Secret", namespace, "app"))) == expected
        assert "KeyClash" in str(fanout.item(namespace)["status"])
    hooks.store("App", {"password": "twin"})
    hooks.age_caches()
    fanout.namespace("last")
    status = fanout.settle().status
    assert (status["ready"], status["failed"], "TitleAmbiguous" in str(status)) == (2, 1, True)
