"""No stale cache and no lagging Connect server takes a Secret back to an earlier item."""

import copy

import pytest

from ophooks.base import metadata_keys
from tests.quick.helpers.watching import run
from tests.support.account import Account
from tests.support.api import data
from tests.support.connect import Fault

ONE, TWO = {"key": "one"}, {"key": "two"}
PATH = {metadata_keys.ITEM_PATH: "vaults/Prod/items/App"}


def frozen(hooks):
    """Return the account as a Connect server has it that stops syncing now."""
    behind = Account()
    behind.vaults, behind.items = copy.deepcopy((hooks.account.vaults, hooks.account.items))
    return behind


def recreate(hooks, item_id):
    hooks.account.delete(item_id)
    return hooks.store("App", TWO)


def retire(hooks, item_id):
    hooks.account.edit(item_id, title="Retired")
    hooks.store("App", TWO)


def recreate_without_content_version(hooks, item_id):
    hooks.account.moves_content_version = False
    recreate(hooks, item_id)


def replace_vault(hooks, _):
    del hooks.account.vaults[hooks.vault]
    hooks.account.add_item(hooks.account.add_vault("Prod"), "App", TWO)


CHANGES = [recreate, retire, recreate_without_content_version, replace_vault]


def ahead_of_connect(hooks, change=recreate):
    """Have the Secret hold a new item, and then meet a server that has only the first."""
    item_id = hooks.synced()
    behind = frozen(hooks)
    change(hooks, item_id)
    hooks.age_caches()
    assert hooks.settle().data == TWO
    hooks.connect.account = behind
    hooks.restart()


def test_a_refetch_spent_on_a_deleted_items_version_does_not_vouch_for_that_item(hooks):
    """The nudge still names the deleted item, so the cached list looked only a version behind."""
    item_id = hooks.synced()
    stale, behind = hooks.client, frozen(hooks)
    hooks.account.edit(item_id, {"key": "edited"})
    other = hooks.restart()
    assert run(hooks, 2) == ["app"]
    hooks.client, hooks.connect.account = stale, behind
    assert hooks.sync().outcome[1] == "SourceBehind"

    recreate(hooks, item_id)
    hooks.client, hooks.connect.account = other, hooks.account
    hooks.restart()
    assert hooks.settle().data == TWO
    hooks.client = stale
    answer = hooks.sync()
    assert (answer.outcome, answer.data) == (("True", "Synced"), TWO)


@pytest.mark.parametrize("change", CHANGES)
def test_a_lagging_server_does_not_bring_the_earlier_item_back(hooks, change):
    ahead_of_connect(hooks, change)
    for _ in range(2):
        answer = hooks.settle()
        assert (answer.outcome, answer.data) == (("True", "SourceBehind"), TWO)
        hooks.age_caches()
    hooks.connect.account = hooks.account
    assert hooks.settle().outcome == ("True", "Synced")


def test_waiting_for_a_lagging_server_costs_no_requests(hooks):
    ahead_of_connect(hooks)
    hooks.settle()
    hooks.connect.requests.clear()
    assert hooks.settle().outcome[1] == "SourceBehind"
    assert hooks.connect.count() == 0


def test_a_lagging_server_does_not_undo_a_swap_of_vault_titles(hooks):
    hooks.synced()
    standby = hooks.account.add_vault("Standby", attributeVersion=1)
    hooks.account.add_item(standby, "App", TWO)
    behind = frozen(hooks)
    hooks.account.vaults[hooks.vault] |= {"name": "Retired", "attributeVersion": 2}
    hooks.account.vaults[standby] |= {"name": "Prod", "attributeVersion": 2}
    hooks.age_caches()
    assert hooks.settle().data == TWO
    hooks.connect.account = behind
    hooks.age_caches()
    assert hooks.settle().data == TWO


def grant_by_title(hooks, tmp_path):
    policy = tmp_path / "policy.yaml"
    policy.write_text("rules: [{namespaces: [shop], vaults: [Prod]}]")
    hooks.restart(POLICY_FILE=policy)


def hand_title_to_standby(hooks, old_vault):
    """Have the Secret follow its title to a vault whose item was saved before the first's."""
    standby = hooks.account.add_vault("Standby", attributeVersion=1)
    hooks.account.add_item(standby, "App", TWO)
    hooks.synced()
    behind = frozen(hooks)
    hooks.account.vaults[hooks.vault] |= {"name": "Retired", "attributeVersion": 2}
    if old_vault == "deleted":
        del hooks.account.vaults[hooks.vault]
    hooks.account.vaults[standby] |= {"name": "Prod", "attributeVersion": 2}
    hooks.age_caches()
    assert hooks.settle().data == TWO
    return standby, behind


@pytest.mark.parametrize("has_policy", [False, True])
@pytest.mark.parametrize("old_vault", ["renamed", "deleted"])
def test_a_lagging_server_does_not_undo_a_move_to_a_standby(hooks, tmp_path, old_vault, has_policy):
    if has_policy:
        grant_by_title(hooks, tmp_path)
    _, hooks.connect.account = hand_title_to_standby(hooks, old_vault)
    hooks.age_caches()
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("True", "SourceBehind"), TWO)


def test_a_title_that_really_returns_to_a_vault_is_followed_under_a_policy(hooks, tmp_path):
    grant_by_title(hooks, tmp_path)
    standby, _ = hand_title_to_standby(hooks, "renamed")
    hooks.account.edit(hooks.account.add_item(standby, "Other"), title="Saved last")
    hooks.account.vaults[hooks.vault] |= {"name": "Prod", "attributeVersion": 3}
    hooks.account.vaults[standby] |= {"name": "Standby", "attributeVersion": 3}
    hooks.age_caches()
    assert hooks.settle().data == ONE


def test_a_policy_by_title_does_not_let_a_replaced_vault_come_back(hooks, tmp_path):
    grant_by_title(hooks, tmp_path)
    hooks.synced()
    behind = frozen(hooks)
    replace_vault(hooks, None)
    hooks.age_caches()
    assert hooks.settle().data == TWO
    hooks.connect.account = behind
    hooks.age_caches()
    assert hooks.settle().data == TWO


@pytest.mark.parametrize("event", [None, "deleted", "another path"])
def test_saving_the_item_again_ends_the_wait_for_a_server_that_went_back_for_good(hooks, event):
    ahead_of_connect(hooks)
    restored = hooks.connect.account
    (item_id,) = restored.items
    restored.moves_content_version = False  # As if it were many saves behind.
    if event == "deleted":
        hooks.delete_secret()
    elif event:
        hooks.edit(spec={"itemPath": f"vaults/Prod/items/{item_id}"})
    assert hooks.settle().outcome[1] == "SourceBehind"
    hooks.age_caches()
    restored.edit(item_id, updatedAt=hooks.clock.now().isoformat())
    hooks.age_caches()
    run(hooks, 2)
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), ONE)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("event", ["renamed", "deleted"])
def test_a_new_secret_is_not_made_from_the_earlier_item(hooks, event, change):
    ahead_of_connect(hooks, change)
    if event == "renamed":
        hooks.edit(spec={"secret": {"name": "new"}})
    else:
        hooks.delete_secret()
    answer = hooks.settle()
    assert answer.outcome == ("Unknown", "SourceBehind")
    assert ONE not in map(data, answer.children)
    hooks.connect.account = hooks.account
    hooks.age_caches()
    hooks.settle()
    assert data(hooks.secret("new" if event == "renamed" else "app")) == TWO


def test_another_spelling_of_the_path_does_not_bring_the_earlier_item_back(hooks):
    ahead_of_connect(hooks)
    hooks.edit(spec={"itemPath": "vaults/prod/items/app"})
    assert hooks.settle().data == TWO


def test_a_name_that_comes_back_does_not_bring_its_earlier_item_with_it(hooks):
    item_id = hooks.synced()
    stale = hooks.client
    recreate(hooks, item_id)
    hooks.restart()
    hooks.edit(spec={"secret": {"name": "new"}})
    hooks.save(hooks.sync())
    assert (data(hooks.secret()), data(hooks.secret("new"))) == (ONE, TWO)
    hooks.edit(spec={"secret": None})
    hooks.client = stale
    hooks.settle()
    assert data(hooks.secret()) == TWO


@pytest.mark.parametrize("kind", ["filled", "shared"])
def test_a_filled_or_shared_secret_keeps_the_later_item(hooks, kind):
    def sync():
        hooks.age_caches()
        for parent in [hooks.secret()] if kind == "filled" else map(hooks.deployment, "abab"):
            hooks.metacontroller.sync(parent)
        return data(hooks.secret())

    if kind == "filled":
        hooks.put_secret({}, metadata={"annotations": PATH})
    for name in "ab":
        hooks.put_deployment(name, PATH | {metadata_keys.ITEM_NAME: "app"})
    item_id = hooks.store("App", ONE)
    assert sync() == ONE
    behind = frozen(hooks)
    recreate(hooks, item_id)
    assert sync() == TWO
    hooks.connect.account = behind
    assert sync() == TWO


@pytest.mark.parametrize("how", ["restored", "renamed back", "renamed back, same contentVersion"])
def test_a_title_that_really_returns_to_the_older_item_is_followed(hooks, how):
    first = hooks.synced()
    saved = hooks.account.items[first]
    hooks.account.edit(first, title="Retired")
    second = hooks.store("App", TWO)
    hooks.age_caches()
    assert hooks.settle().data == TWO
    hooks.account.moves_content_version = "same" not in how
    hooks.account.delete(second)
    if how == "restored":
        hooks.account.items[first] = saved
    else:
        hooks.account.edit(first, title="App")
    hooks.age_caches()
    answer = hooks.settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), ONE)


def test_one_partial_list_does_not_move_a_secret_to_an_item_with_the_same_title(hooks):
    held = hooks.synced()
    hooks.store("App", TWO)
    summaries, lists = hooks.connection.client.summaries, []

    def every_other_is_partial(vault_id):
        lists.append(vault_id)
        return [one for one in summaries(vault_id) if one.id != held or len(lists) % 2 == 0]

    hooks.connection.client.summaries = every_other_is_partial
    hooks.settle()
    lists.clear()
    for _ in range(2):
        hooks.age_caches()
        assert hooks.sync().data == ONE
    assert len(lists) == 4


def test_a_move_that_cannot_be_confirmed_is_not_made(hooks):
    item_id = hooks.synced()
    stale = hooks.client
    recreate(hooks, item_id)
    hooks.restart()
    hooks.settle()
    hooks.client = stale
    hooks.connect.misbehave(Fault(500))
    assert hooks.settle().data == TWO
