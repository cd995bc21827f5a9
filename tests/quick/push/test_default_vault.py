"""The vault "." in every place that takes a path, and a policy that gives it another meaning."""

import json
import random

import pytest

from ophooks.base.metadata_keys import (
    ACCEPT_VAULT,
    ALLOW_MERGE,
    ALLOW_PUSH,
    ITEM_NAME,
    ITEM_PATH,
    PREFER,
    WRITTEN,
)
from ophooks.onepassword import receipts
from tests.quick.helpers.cluster_items import ClusterItem
from tests.quick.helpers.custom_resources import Parent, message
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.generators import STRING
from tests.quick.helpers.harness import CONNECT_TOKEN, Answer
from tests.quick.helpers.writing import WRITES, PushManifest, Stored, Writer, messages
from tests.support.account import Account
from tests.support.api import data
from tests.support.connect import ConnectStandIn, Fault

APP, BACKUP = "vaults/./items/App", "vaults/./items/Backup"
HELD = "DefaultVaultChanged"


class Install:
    """Two vaults with an item App each, and a policy that can be rewritten."""

    def __init__(self, hooks, folder):
        self.hooks, self.folder = hooks, folder
        self.ids = {"Prod": hooks.vault, "Staging": hooks.account.add_vault("Staging")}
        self.apps = {
            title: hooks.account.add_item(vault, "App", {"key": title})
            for title, vault in self.ids.items()
        }
        (folder / "tokens").mkdir()
        self.default("Staging")
        self.restart()

    def restart(self):
        policy, tokens = self.folder / "policy.yaml", self.folder / "tokens"
        self.hooks.restart(POLICY_FILE=policy, TEAM_TOKENS_DIR=tokens, **WRITES)

    def rules(self, *rules):
        usual = {"namespaces": ["*"], "vaults": ["*"], "write": True}
        (self.folder / "next").write_text(json.dumps({"rules": [usual | rule for rule in rules]}))
        (self.folder / "next").replace(self.folder / "policy.yaml")

    def default(self, title, **rule):
        self.rules({"defaultVault": title} | rule)

    def annotate(self, raw, annotations):
        current = self.hooks.cluster.get(address_of(raw))
        self.hooks.cluster.put(merged(current, {"metadata": {"annotations": annotations}}))

    def accept(self, raw, title):
        self.annotate(raw, {ACCEPT_VAULT: f"another, {self.ids[title]}"})

    def written(self, title):
        return written(self.hooks.account, self.ids[title])


def written(account, vault_id):
    """Return every value that a write has ever left in a vault."""
    saved = (item for item in account.writes if item["vault"]["id"] == vault_id)
    fields = (field for item in saved for field in item["fields"])
    return {field["value"] for field in fields if not field["label"].startswith(receipts.LABEL)}


@pytest.fixture
def install(hooks, tmp_path):
    return Install(hooks, tmp_path)


def filled(hooks):
    return hooks.put_secret({}, metadata={"annotations": {ITEM_PATH: APP}})


def merging(hooks):
    hooks.put_secret({"theirs": "stays"}, metadata={"annotations": {ALLOW_MERGE: "true"}})
    return Parent(hooks, {"itemPath": APP, "secret": {"mode": "Merge"}}).raw


READERS = {
    "itemPath": lambda hooks: Parent(hooks, {"itemPath": APP}).raw,
    "include": lambda hooks: Parent(hooks, {"include": [{"itemPath": APP}]}).raw,
    "from": lambda hooks: (
        Parent(hooks, {"from": [{"itemPath": APP}], "data": {"key": "{{ key }}"}}).raw
    ),
    "reference": lambda hooks: Parent(hooks, {"data": {"key": "op://./App/key"}}).raw,
    "generator": lambda hooks: Parent(hooks, {"templates": {"key": "op://./App/key"}}, STRING).raw,
    "workload": lambda hooks: hooks.put_deployment("web", {ITEM_PATH: APP, ITEM_NAME: "app"}),
    "filled": filled,
    "merging": merging,
}


def synced(hooks, raw):
    """Sync any parent until it rests, and return the Secret's value."""
    for _ in range(3):
        assert hooks.metacontroller.sync(hooks.cluster.get(address_of(raw))).status_code == 200
    return data(hooks.secret())["key"]


@pytest.mark.parametrize("way", READERS)
def test_a_secret_moves_to_another_default_vault_only_when_that_is_accepted(hooks, install, way):
    raw = READERS[way](hooks)
    assert synced(hooks, raw) == "Staging"
    for old, new in ("Staging", "Prod"), ("Prod", "Staging"):
        install.default(new)
        assert synced(hooks, raw) == old
        install.restart()
        assert synced(hooks, raw) == old
        assert any(f"{ACCEPT_VAULT}={install.ids[new]}." in text for text in messages(hooks, HELD))
        install.accept(raw, new)
        assert synced(hooks, raw) == new


def test_the_hold_has_its_reason_until_the_policy_is_put_back(hooks, install):
    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    hooks.account.delete(install.apps["Prod"])
    hooks.account.edit(install.apps["Staging"], {"key": "rotated"})
    hooks.age_caches()
    install.default("Prod", vaults=["Prod"])
    assert parent.settle().outcome == ("True", HELD)
    hooks.account.add_item(hooks.vault, "Other", {"key": "Prod"})
    hooks.age_caches()
    assert parent.edit(itemPath="vaults/./items/Other").settle().outcome[1] == HELD
    install.default("Staging")
    answer = parent.edit(itemPath=APP).settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), {"key": "rotated"})


def test_the_watch_notices_a_new_default_and_its_end_and_then_rests(hooks, install):
    def is_nudged():
        before = hooks.secret()
        for _ in range(20):
            hooks.clock.advance(2)
            hooks.tick()
        return hooks.secret() != before

    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    assert not is_nudged()
    for default, reason in ("Prod", HELD), ("Staging", "Synced"):
        install.default(default)
        assert is_nudged()
        answer = parent.settle()
        assert (answer.outcome[1], answer.data) == (reason, {"key": "Staging"})
        assert not is_nudged()


def test_a_new_title_or_an_id_for_the_same_vault_holds_nothing(hooks, install):
    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    hooks.account.vaults[install.ids["Staging"]]["name"] = "Testing"
    for name in "Testing", install.ids["Staging"]:
        hooks.age_caches()
        install.default(name)
        assert parent.settle().outcome == ("True", "Synced")


def test_a_vault_that_no_cached_list_shows_yet_is_held_too(hooks, install):
    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    hooks.account.add_item(hooks.account.add_vault("New"), "App", {"key": "New"})
    install.default("New")
    assert (parent.settle().outcome[1], parent.data()) == (HELD, {"key": b"Staging"})


def test_a_deleted_secret_is_made_from_the_present_default(hooks, install):
    for _ in range(3):
        hooks.account.edit(install.apps["Staging"], {"key": "Staging"})
    parent = Parent(hooks, {"itemPath": APP})
    parent.settle()
    install.default("Prod")
    parent.settle()
    parent.delete_secret()
    answer = parent.settle()
    assert (answer.outcome, answer.data) == (("True", "Synced"), {"key": "Prod"})


def test_the_vault_of_the_item_path_comes_before_the_default(hooks, install):
    parent = Parent(hooks, {"itemPath": "vaults/Prod/items/App", "data": {"a": "op://./App/key"}})
    assert parent.settle().data == {"a": "Prod"}


@pytest.mark.parametrize(
    ("rules", "why"),
    [
        ([{}], "no defaultVault"),
        ([{"defaultVault": "Prod"}, {"defaultVault": "Staging"}], "more than one"),
        ([{"defaultVault": "Prod"}, {"namespaces": ["other"]}], ""),
    ],
)
def test_a_namespace_needs_exactly_one_default(hooks, install, rules, why):
    install.rules(*rules)
    hooks.put_secret({"key": "one"}, metadata={"annotations": {ALLOW_PUSH: "true"}})
    stored = Stored(hooks, name="stored").edit(store={"itemPath": BACKUP + "2"})
    for parent in (
        Parent(hooks, {"itemPath": APP}, name="item"),
        PushManifest(hooks, itemPath=BACKUP),
        stored,
    ):
        answer = parent.settle()
        assert answer.outcome[1] == ("PolicyDenied" if why else "Synced")
        assert why in message(answer)


def test_a_cluster_item_reads_each_namespaces_own_vault(hooks, install):
    install.rules(
        *({"namespaces": [title.lower()], "defaultVault": title} for title in install.ids)
    )
    cluster_item = ClusterItem(hooks, template={"spec": {"itemPath": APP}})
    cluster_item.namespace("prod", "staging")

    def values():
        cluster_item.settle()
        secrets = (raw for raw in hooks.cluster.snapshot() if raw["kind"] == "Secret")
        return {raw["metadata"]["namespace"]: data(raw)["key"] for raw in secrets}

    assert values() == {"prod": "Prod", "staging": "Staging"}
    install.default("Prod")
    assert values() == {"prod": "Prod", "staging": "Staging"}
    assert Answer(hooks.metacontroller.sync(cluster_item.item("staging"))).outcome[1] == HELD
    cluster_item.edit(template={"metadata": {"annotations": {ACCEPT_VAULT: hooks.vault}}})
    assert values() == {"prod": "Prod", "staging": "Prod"}


every_writer = pytest.mark.parametrize("kind", ["Secret", "OnePasswordPush", STRING])


@every_writer
def test_a_value_goes_to_another_default_vault_only_when_that_is_accepted(hooks, install, kind):
    writer = Writer(hooks, kind, BACKUP)
    assert writer.settle() == "Synced"
    value = writer.value
    install.default("Prod")
    assert writer.settle() == HELD
    writer.point_at("vaults/./items/Another")
    assert writer.settle() == HELD
    install.annotate(writer.raw, {PREFER: "secret@1"})
    install.accept(writer.raw, "Prod")
    assert (writer.settle(), install.written("Prod")) == (HELD, set())
    install.annotate(writer.raw, {PREFER: None})
    assert writer.settle() == "Synced"
    assert install.written("Staging") == install.written("Prod") == {value} == {writer.value}


@every_writer
def test_accepting_a_vault_replaces_no_value_on_either_side(hooks, install, kind):
    writer = Writer(hooks, kind, BACKUP)
    hooks.account.add_item(hooks.vault, "Backup", {"password": "Prod"}, tags=["ophooks:write"])
    writer.settle()
    value = writer.value
    install.default("Prod")
    install.accept(writer.raw, "Prod")
    assert writer.settle() == "WriteConflict"
    assert (writer.value, install.written("Prod")) == (value, set())


@every_writer
def test_a_write_that_never_succeeded_is_held_too(hooks, install, kind):
    hooks.connect.misbehave(Fault(400, "create"))
    writer = Writer(hooks, kind, BACKUP)
    assert writer.settle() == "WriteRefused"
    hooks.connect.behave()
    hooks.age_caches()
    install.default("Prod")
    assert (writer.settle(), install.written("Prod")) == (HELD, set())


@pytest.mark.parametrize("kind", ["OnePasswordPush", STRING])
def test_a_hold_survives_a_replace_of_the_manifest(hooks, install, kind):
    writer = Writer(hooks, kind, BACKUP)
    assert writer.settle() == "Synced"
    install.default("Prod")
    for _ in range(2):
        install.annotate(writer.raw, {WRITTEN: None})
        assert (writer.settle(), install.written("Prod")) == (HELD, set())
    install.annotate(writer.raw, {WRITTEN: None})
    writer.point_at("vaults/Prod/items/Backup")
    assert (writer.settle(), install.written("Prod")) == ("Synced", {writer.value})


@every_writer
def test_a_write_is_held_when_a_replaced_token_leads_to_another_vault(hooks, install, kind):
    account = Account()
    theirs = account.add_vault("Prod", id="t" * 26)
    account.add_item(theirs, "Something else", {"key": "value"})
    server = ConnectStandIn(account, "the-token-of-another-team")
    server.server.start()
    try:
        (install.folder / "tokens/shop").write_text(CONNECT_TOKEN)
        install.rules({"token": "shop"})
        writer = Writer(hooks, kind, "vaults/Prod/items/Backup")
        assert writer.settle() == "Synced"
        (install.folder / "tokens/shop").write_text(server.token)
        install.rules({"token": "shop", "connectHost": server.server.url})
        assert (writer.settle(), account.writes) == (HELD, [])
        install.annotate(writer.raw, {ACCEPT_VAULT: theirs})
        assert (writer.settle(), written(account, theirs)) == ("Synced", {writer.value})
    finally:
        server.server.stop()


@every_writer
def test_a_write_uses_its_rules_token_and_follows_it_only_to_the_same_vault(hooks, install, kind):
    account = Account()
    theirs = account.add_vault("Prod", id="t" * 26)
    account.add_item(theirs, "Something else", {"key": "value"})
    server = ConnectStandIn(account, "the-token-of-another-team")
    server.server.start()
    try:
        (install.folder / "tokens/same").write_text(CONNECT_TOKEN)
        (install.folder / "tokens/other").write_text(server.token)
        writer = Writer(hooks, kind, "vaults/Prod/items/Backup")
        assert writer.settle() == "Synced"
        install.rules({"token": "same"})
        assert writer.settle() == "Synced"
        install.rules({"token": "other", "connectHost": server.server.url})
        assert (writer.settle(), account.writes) == (HELD, [])
        hooks.connect.requests.clear()
        install.annotate(writer.raw, {ACCEPT_VAULT: theirs})
        assert writer.settle() == "Synced"
        assert (written(account, theirs), hooks.connect.requests) == ({writer.value}, [])
    finally:
        server.server.stop()


@every_writer
@pytest.mark.parametrize("seed", range(3))
def test_no_edit_of_the_policy_leaks_a_value_to_the_other_vault(hooks, install, kind, seed):
    choose, writer = random.Random(seed).choice, Writer(hooks, kind, BACKUP)
    writer.settle()
    for _ in range(8):
        default = choose(["Prod", "Staging"])
        install.default(default)
        choose([writer.change_value, hooks.age_caches, install.restart])()
        assert writer.settle() == (HELD if default == "Prod" else "Synced")
        assert default == "Prod" or writer.value in install.written("Staging")
    assert install.written("Prod") == set()
