"""What the watch does when 1Password lacks or refuses an item, or a nudge is ahead of it."""

import json

import pytest

from ophooks.base import metadata_keys
from ophooks.onepassword.items import ItemVersion
from ophooks.watch import hook, sweeps
from tests.quick.helpers.custom_resources import Parent
from tests.quick.helpers.harness import CONNECT_TOKEN
from tests.quick.helpers.watching import many, run
from tests.support.connect import Fault

PATH = "vaults/Prod/items/App"
ONE_WRONG_LIST = [Fault(b"[]", "vaults"), Fault(b"[]", "items"), Fault(401), Fault(403, "items")]


def nudge(hooks, name="app"):
    return hooks.secret(name)["metadata"]["annotations"].get(metadata_keys.NUDGE)


def delete_item(hooks, item_id):
    item = hooks.account.items[item_id]
    hooks.account.delete(item_id)
    return lambda: hooks.account.items.update({item_id: item})


def rename_item(hooks, item_id):
    hooks.account.edit(item_id, title="Other")
    return lambda: hooks.account.edit(item_id, title="App")


def delete_vault(hooks, _):
    vault = hooks.account.vaults.pop(hooks.vault)
    return lambda: hooks.account.vaults.update({hooks.vault: vault})


def rename_vault(hooks, _):
    hooks.account.vaults[hooks.vault]["name"] = "Other"
    return lambda: hooks.account.vaults[hooks.vault].update(name="Prod")


def revoke_token(hooks, _):
    hooks.connect.token = "another"
    return lambda: setattr(hooks.connect, "token", CONNECT_TOKEN)


def refuse_vault(hooks, _):
    hooks.connect.misbehave(Fault(403, about=hooks.vault))
    return hooks.connect.behave


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (delete_item, "ItemNotFound"),
        (rename_item, "ItemNotFound"),
        (delete_vault, "VaultNotFound"),
        (rename_vault, "VaultNotFound"),
        (revoke_token, "Unauthorized"),
        (refuse_vault, "Forbidden"),
    ],
)
def test_every_kind_of_parent_is_nudged_once_for_a_failure_and_once_for_its_end(
    hooks, spoil, reason
):
    item_id = hooks.synced()
    generator = Parent(hooks, {"templates": {"a": "op://Prod/App/key"}}, "StringSecret", "made")
    generator.settle()
    asking = {metadata_keys.ITEM_PATH: PATH}
    hooks.put_deployment("web", asking | {metadata_keys.ITEM_NAME: "web"})
    hooks.put_secret({}, "filled", metadata={"annotations": asking})
    hooks.metacontroller.sync(hooks.deployment())
    hooks.metacontroller.sync(hooks.secret("filled"))
    names = ["app", "filled", "made", "web"]
    assert run(hooks, 40) == []
    hooks.account.moves_content_version = False  # The slowest way to be noticed.

    for _ in range(2):
        repair = spoil(hooks, item_id)
        assert sorted(run(hooks, 44)) == names
        assert hooks.settle().outcome == generator.settle().outcome == ("True", reason)
        hooks.metacontroller.sync(hooks.deployment())
        hooks.metacontroller.sync(hooks.secret("filled"))
        events = [raw for address, raw in hooks.cluster.objects.items() if address.kind == "Event"]
        warned = {event["involvedObject"]["name"] for event in events if event["reason"] == reason}
        assert warned >= {"filled", "web"}
        assert run(hooks, 60) == []

        repair()
        assert sorted(run(hooks, 34)) == names
        assert hooks.settle().outcome == generator.settle().outcome == ("True", "Synced")
        assert hooks.sync().resync > 60


@pytest.mark.parametrize("fault", ONE_WRONG_LIST)
@pytest.mark.parametrize("is_first_list", [False, True])
def test_one_wrong_list_writes_nothing_and_denies_nothing(hooks, tmp_path, fault, is_first_list):
    policy = tmp_path / "policy.yaml"
    policy.write_text(json.dumps({"rules": [{"namespaces": ["shop"], "vaults": [hooks.vault]}]}))
    hooks.restart(POLICY_FILE=policy)
    many(hooks, 3)
    if is_first_list:
        hooks.restart(POLICY_FILE=policy)
    hooks.account.move_content_version(hooks.vault)
    hooks.connect.misbehave(fault)
    assert run(hooks, 2) == []
    hooks.connect.behave()
    assert run(hooks, 90) == []


def test_a_partial_list_that_stays_cached_is_not_its_own_confirmation(hooks):
    ids = many(hooks, 2)
    hooks.account.moves_content_version = False
    repair = delete_item(hooks, ids["app-0"])
    while not hooks.connect.count("items"):
        assert run(hooks, 2) == []
    repair()
    assert run(hooks, 90) == []


@pytest.mark.parametrize("fault", ONE_WRONG_LIST[:2])
def test_one_empty_list_does_not_widen_later_sweeps(hooks, fault):
    ids = many(hooks, 3)
    hooks.account.move_content_version(hooks.vault)
    hooks.connect.misbehave(fault)
    run(hooks, 2)
    hooks.connect.behave()
    run(hooks, 40)
    hooks.cluster.selectors.clear()
    hooks.account.edit(ids["app-1"], {"key": "two"})
    assert run(hooks, 2) == ["app-1"]
    assert hooks.cluster.selectors[-1] == sweeps.items_scope({ids["app-1"]}).selector


def test_nudges_for_a_refused_token_are_paced_both_ways(hooks, monkeypatch):
    monkeypatch.setattr(hook, "MAX_PACED_WRITES_PER_CALL", 4)
    names = many(hooks, 10)
    for token in ("another", CONNECT_TOKEN):
        hooks.connect.token = token
        calls = [run(hooks, 2) for _ in range(15)]
        assert [len(call) for call in calls if call] == [4, 4, 2]
        assert sorted(name for call in calls for name in call) == sorted(names)


def test_a_replica_that_starts_with_a_refused_token_nudges_and_the_next_writes_nothing(hooks):
    hooks.synced()
    hooks.restart(OP_CONNECT_TOKEN="expired")
    assert run(hooks, 14) == ["app"]
    hooks.restart(OP_CONNECT_TOKEN="expired")
    assert run(hooks, 60) == []
    hooks.restart()
    assert run(hooks, 2) == ["app"]


def test_two_replicas_that_disagree_do_not_nudge_back_and_forth(hooks):
    hooks.synced()
    replicas = [hooks.client, hooks.restart(OP_CONNECT_TOKEN="expired")]
    nudged = []
    for _ in range(12):
        for hooks.client in replicas:
            hooks.account.edit(hooks.store("Unrelated"), title="Moved")
            nudged += run(hooks, 14)
        hooks.clock.advance(1800)
    assert nudged == ["app", "app"]


def test_a_replica_that_gets_the_calls_back_clears_what_the_other_left(hooks):
    hooks.synced()
    run(hooks, 40)
    first = hooks.client
    hooks.restart(OP_CONNECT_TOKEN="expired")
    assert run(hooks, 14) == ["app"]
    hooks.client = first
    assert run(hooks, 2) == ["app"]
    assert nudge(hooks) == "{}"


def test_a_replica_whose_list_still_has_the_item_looks_again_soon(hooks):
    item_id = hooks.synced()
    run(hooks, 22)
    watching, other = hooks.client, hooks.restart()
    hooks.sync()
    hooks.client = watching
    hooks.account.moves_content_version = False
    hooks.account.delete(item_id)
    assert run(hooks, 22) == ["app"]
    hooks.client = other
    assert hooks.sync().resync <= 1
    hooks.clock.advance(10)
    assert hooks.sync().outcome == ("True", "ItemNotFound")


def test_an_item_that_is_served_by_id_but_not_listed_is_no_failure(hooks):
    hooks.connect.lists_archived = False
    hooks.ask(hooks.store("App", {"key": "one"}, state="ARCHIVED"))
    assert hooks.settle().outcome == ("True", "Synced")
    assert run(hooks, 90) == []


@pytest.mark.parametrize("spoil", [revoke_token, refuse_vault])
def test_the_end_of_a_failure_is_noticed_for_an_item_that_is_not_listed(hooks, spoil):
    hooks.connect.lists_archived = False
    item_id = hooks.store("App", {"key": "one"}, state="ARCHIVED")
    hooks.ask(item_id)
    hooks.settle()
    run(hooks, 40)
    repair = spoil(hooks, item_id)
    assert run(hooks, 60) == ["app"]
    repair()
    assert run(hooks, 60) == ["app"]
    assert hooks.settle().resync > 60


@pytest.mark.parametrize("token", [CONNECT_TOKEN, "another"])
def test_a_forged_record_cannot_tell_a_denied_vault_or_item_from_none(hooks, tmp_path, token):
    policy = tmp_path / "policy.yaml"
    policy.write_text("rules: [{namespaces: [shop], vaults: [Prod]}]")
    hooks.account.add_item(hooks.account.add_vault("Closed"), "App", {"key": "one"})
    hooks.store("App", {"key": "one"})
    paths = {"a": "Closed/items/App", "b": "Closed/items/None", "c": "None/items/App"}
    for name, path in paths.items():
        hooks.ask(name=name)
        record = hooks.settle(name).annotations[metadata_keys.RECORD]
        forged = {metadata_keys.RECORD: record.replace("Prod/items/App", path)}
        hooks.edit_secret(name, metadata={"annotations": forged})
    hooks.restart(POLICY_FILE=policy, OP_CONNECT_TOKEN=token)
    calls = [sorted(run(hooks, 2)) for _ in range(30)]
    assert [call for call in calls if call] == [list(paths)]
    told = {nudge(hooks, name).replace(path, "") for name, path in paths.items()}
    assert told == {"denied" if token == CONNECT_TOKEN else '{"vaults/": "unreadable"}'}


def test_a_nudge_that_is_ahead_of_1password_clears(hooks):
    item_id = hooks.synced()
    run(hooks, 40)
    ahead = json.dumps({PATH: str(ItemVersion(hooks.vault, item_id, 9))})
    hooks.edit_secret(metadata={"annotations": {metadata_keys.NUDGE: ahead}})
    assert hooks.settle().outcome == ("True", "SourceBehind")
    assert run(hooks, 8) == []
    assert run(hooks, 52) == ["app"]
    assert hooks.settle().outcome == ("True", "Synced")
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 2) == ["app"]


def test_a_nudge_for_an_item_that_the_path_has_left_clears(hooks):
    """If it stayed, the path could return to that item with no nudge to tell of it."""
    first = hooks.synced()
    hooks.account.edit(first, {"key": "edited"})
    assert run(hooks, 40) == ["app"]
    restore = delete_item(hooks, first)
    second = hooks.store("App", {"key": "two"})
    hooks.age_caches()
    assert hooks.settle().data == {"key": "two"}
    run(hooks, 60)
    assert nudge(hooks) == "{}"
    hooks.account.delete(second)
    restore()
    assert run(hooks, 4) == ["app"]


def test_a_nudge_stays_while_the_lists_show_its_version(hooks):
    item_id = hooks.synced()
    hooks.account.edit(item_id, {"key": "two"})
    assert run(hooks, 90) == ["app"]
    assert json.loads(nudge(hooks)) == {PATH: str(ItemVersion(hooks.vault, item_id, 2))}
