"""Which item a path leads to."""

import random
from datetime import timedelta

import pytest

from ophooks.base import metadata_keys
from ophooks.base.problems import Problem
from ophooks.onepassword import lookup
from ophooks.onepassword.items import ItemPath, Summary, Vault
from tests.quick.helpers.harness import START

LIKE_AN_ID = "abcdefghijklmnopqrstuvwxyz"


def read(hooks, item, vault="Prod"):
    """Return the value of the item's one field, or why there is none."""
    hooks.ask(item, vault=vault)
    answer = hooks.sync()
    return answer.data["is"] if answer.children else answer.outcome[1]


def listed(kind, *rows):
    """Return vaults or summaries with these IDs and titles. The first is the oldest."""
    return [kind(*row, START + timedelta(days=age), 1) for age, row in enumerate(rows)]


@pytest.mark.parametrize(
    "text",
    [
        "",
        "vaults/Prod",
        "vaults/Prod/items/",
        "vaults//items/App",
        "/vaults/Prod/items/App",
        "vaults/Prod/items/App/",
        "vaults/Prod/App/items",
        "Vaults/Prod/items/App",
        " vaults/Prod/items/App",
        "op://Prod/App/password",
    ],
)
def test_a_malformed_path_is_refused_with_the_right_form(text):
    with pytest.raises(Problem, match="vaults/VAULT/items/ITEM") as caught:
        ItemPath.parse(text)
    assert caught.value.reason == "InvalidSpec"


@pytest.mark.parametrize(
    "title",
    [
        "[Database] App",
        "Fold@Home",
        "SFTP - Server",
        'say "hi"',
        "'",
        "100% a%20b",
        "why?filter=x",
        "#1 & co + more",
        "back\\slash",
        " padded ",
        "..",
        "app1/token",
        "https://example.com/login",
        "пароль 🔑",
        LIKE_AN_ID,
    ],
)
def test_a_title_is_taken_as_written(title):
    path, rows = (
        ItemPath.parse(f"vaults/{title}/items/{title}"),
        [("decoy", "padded"), ("it", title)],
    )
    assert path == ItemPath(title, title)
    assert lookup.find_vault(listed(Vault, *rows), path.vault).id == "it"
    assert lookup.Listing(listed(Summary, *rows)).find(path.item).id == "it"


@pytest.mark.parametrize("title", [' "100%" a/b?filter=x & #1 🔑 ', "..", LIKE_AN_ID])
def test_an_odd_title_reaches_its_item_through_the_hook(hooks, title):
    hooks.account.add_item(hooks.account.add_vault(title), title, {"is": "it"})
    hooks.ask(title, vault=title)
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), {"is": "it"})


@pytest.mark.parametrize("vault_by_id", [True, False])
@pytest.mark.parametrize("item_by_id", [True, False])
def test_the_secret_names_its_item_by_ids_however_it_was_asked_for(hooks, vault_by_id, item_by_id):
    item_id = hooks.store("App", {"key": "one"}, version=12)
    hooks.ask(item_id if item_by_id else "aPP", vault=hooks.vault if vault_by_id else "pROD")
    annotations = hooks.sync().annotations
    assert annotations[metadata_keys.ITEM_PATH] == f"vaults/{hooks.vault}/items/{item_id}"
    assert annotations[metadata_keys.ITEM_VERSION] == "12"


@pytest.mark.parametrize(
    ("rows", "written", "vault", "item"),
    [
        pytest.param([("a", "Other"), ("b", "a")], "a", "b", "a", id="an ID and a younger title"),
        pytest.param([("b", "a"), ("a", "Other")], "a", "b", "a", id="an ID and an older title"),
        pytest.param([("z", "App"), ("a", "App")], "App", "z", "z", id="one title twice"),
        pytest.param([("a", "APP"), ("b", "App")], "App", "a", "b", id="another letter case"),
    ],
)
def test_which_of_two_matches_wins_for_a_vault_and_for_an_item(rows, written, vault, item):
    assert lookup.find_vault(listed(Vault, *rows), written).id == vault
    assert lookup.Listing(listed(Summary, *rows)).find(written).id == item


def test_duplicate_titles_are_ordered_by_age_across_time_zones(hooks):
    hooks.store("App", {"is": "newer"}, id="a" * 26, createdAt="2024-01-01T11:00:00Z")
    hooks.store("App", {"is": "older"}, id="z" * 26, createdAt="2024-01-01T12:00:00+02:00")
    assert read(hooks, "App") == "TitleAmbiguous"
    assert f'"{"z" * 26}", "{"a" * 26}"' in hooks.sync().conditions["Synced"]["message"]


def test_duplicates_of_one_age_are_told_apart_by_id_in_shuffled_lists(hooks):
    hooks.connect.shuffles = True
    for letter in "mazq":
        hooks.store("App", {"is": letter}, id=letter * 26, createdAt="2024-01-01T00:00:00Z")
    for _ in range(8):
        hooks.age_caches()
        assert read(hooks, "App") == "TitleAmbiguous"
        told = hooks.sync().conditions["Synced"]["message"]
        assert ", ".join(f'"{letter * 26}"' for letter in "amqz") in told
    assert hooks.connect.count("items") == 8


@pytest.mark.parametrize("seed", range(5))
def test_no_lookup_depends_on_the_order_of_a_list(seed):
    rng = random.Random(seed)
    titles = ["app", "App", "APP", "db", "id3"]
    rows = [
        (f"id{number}", rng.choice(titles), START + timedelta(days=rng.randrange(2)), 1)
        for number in range(30)
    ]

    def results():
        rng.shuffle(rows)
        vaults, listing = (
            [Vault(*row) for row in rows],
            lookup.Listing(Summary(*row) for row in rows),
        )
        return tuple(
            (lookup.find_vault(vaults, part).id, listing.find(part).id)
            for part in ("app", "aPp", "DB", "id3", "id7")
        )

    assert len({results() for _ in range(30)}) == 1


@pytest.mark.parametrize("listed", [True, False])
@pytest.mark.parametrize("served", [True, False])
def test_an_archived_item_is_found_only_by_id_and_only_if_served(hooks, listed, served):
    hooks.connect.lists_archived, hooks.connect.serves_archived = listed, served
    archived = hooks.store("App", {"is": "archived"}, state="ARCHIVED")
    assert read(hooks, "App") == "ItemNotFound"
    assert read(hooks, archived) == ("archived" if served else "ItemNotFound")
    hooks.store("App", {"is": "active"})
    hooks.age_caches()
    assert read(hooks, "App") == "active"


@pytest.mark.parametrize("mark", [{"state": "DELETED"}, {"trashed": True}])
def test_a_deleted_item_is_not_found_even_if_it_is_served(hooks, mark):
    item_id = hooks.store("App", {"is": "deleted"}, **mark)
    assert [read(hooks, "App"), read(hooks, item_id)] == ["ItemNotFound"] * 2


def test_an_item_of_another_vault_is_not_read(hooks):
    item_id = hooks.account.add_item(hooks.account.add_vault("Other"), "App", {"is": "other"})
    assert read(hooks, item_id, vault="Other") == "other"
    assert read(hooks, item_id) == "ItemNotFound"


@pytest.mark.parametrize("vault", ["Typo", LIKE_AN_ID])
def test_an_unknown_vault_is_not_read(hooks, vault):
    assert read(hooks, "App", vault=vault) == "VaultNotFound"
