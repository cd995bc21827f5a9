"""With an hour between resyncs, every change here arrives through the watch or not at all."""

import pytest

from ophooks.base import metadata_keys
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.tenant import ITEM
from tests.support.api import data
from tests.support.connect import Fault
from tests.support.waiting import eventually

pytestmark = pytest.mark.settings(**NO_POLLING)


def test_a_rotation_reaches_every_kind_of_parent_with_one_fetch_a_replica(tenant):
    item_id = tenant.store("db", {"key": "1"})
    tenant.watched(times=3)  # Other tests' typos may have used up the refetches for a new vault.
    names = [f"item-{number}" for number in range(6)]
    for name in names:
        tenant.ask(name, "db")
    tenant.run("CronJob", "backup", tenant.asking("db", "of-workload"))
    tenant.api.create("Secret", "filled", metadata={"annotations": tenant.asking("db", "")})
    names += ["of-workload", "filled"]
    for name in names:
        tenant.holds(name, {"key": "1"})
    tenant.watched(times=2)
    writes, fetches = tenant.settled(), tenant.connect.count("item", item_id)
    tenant.watched(times=2)
    assert tenant.writes() == writes

    tenant.account.edit(item_id, {"key": "2"})
    for name in names:
        tenant.holds(name, {"key": "2"})
    assert tenant.connect.count("item", item_id) - fetches <= len(tenant.stack.replicas)
    written = {
        path.split("/")[-2]
        for _, _, path in tenant.settled()[len(writes) :]
        if not path.endswith(("/status", "/events"))
    }
    assert written == {"secrets"}
    for name in (*names[:6], "backup", "filled"):
        told = [event[2] for event in tenant.events(name, data_changes=True)]
        assert (len([text for text in told if "1 to 2" in text]), tenant.events(name)) == (1, [])


def test_two_replicas_never_roll_a_secret_back(tenant):
    item_id = tenant.synced("db", {"key": "0"})
    since = tenant.secret("db")["metadata"]["resourceVersion"]
    for number in range(1, 6):
        tenant.account.edit(item_id, {"key": str(number)})
        # Each poke is a sync, and they go to the replicas in turn.
        for poke in range(6):
            tenant.annotate(ITEM, "db", {"poke": f"{number}-{poke}"})
        tenant.holds("db", {"key": str(number)})
    tenant.account.edit(item_id, title="retired")
    tenant.store("db", {"key": "6"})
    tenant.holds("db", {"key": "6"})
    for poke in range(4):
        tenant.annotate(ITEM, "db", {"poke": str(poke)})
        tenant.settled()
    seen = [data(event["object"])["key"] for event in tenant.api.watch("Secret", since)]
    assert seen == sorted(seen)
    assert set(seen) >= set("123456")


@dynamic_only
def test_a_replica_killed_between_seeing_a_change_and_nudging(tenant):
    stack = tenant.stack
    item_id = tenant.synced("db", {"key": "1"})
    doomed, survivor = stack.replicas
    stack.balancer.targets = [doomed.url]
    tenant.watched(times=2)
    tenant.connect.misbehave(Fault("hang", "items", tenant.vault))
    lists = tenant.connect.count("items", tenant.vault)
    tenant.account.edit(item_id, {"key": "2"})
    eventually(lambda: tenant.connect.count("items", tenant.vault) > lists)
    stack.kill(doomed)
    stack.settings = None
    assert metadata_keys.NUDGE not in tenant.secret("db")["metadata"]["annotations"]
    tenant.connect.behave()
    stack.balancer.targets = [survivor.url]
    tenant.holds("db", {"key": "2"})


@dynamic_only
def test_a_content_version_that_moves_early_or_never(tenant):
    item_id = tenant.synced("db", {"key": "1"})
    tenant.watched(times=2)
    tenant.account.moves_content_version = False
    lists = tenant.connect.count("items", tenant.vault)
    tenant.account.move_content_version(tenant.vault)
    eventually(lambda: tenant.connect.count("items", tenant.vault) > lists)
    tenant.account.edit(item_id, {"key": "early"})
    tenant.holds("db", {"key": "early"})
    tenant.watched(times=4)
    tenant.account.edit(item_id, {"key": "never"})
    tenant.holds("db", {"key": "never"})


@dynamic_only
def test_a_late_item_and_the_end_of_an_outage_need_no_resync(tenant):
    tenant.ask("late", "late")
    tenant.status("late", "False", "ItemNotFound")
    item_id = tenant.store("late", {"key": "1"})
    tenant.status("late", "True", "Synced")

    tenant.connect.misbehave(Fault(500))
    tenant.watched(times=3)
    tenant.annotate(ITEM, "late", {"poke": "1"})
    tenant.status("late", "True", "Unreachable")
    tenant.account.edit(item_id, {"key": "2"})
    tenant.connect.behave()
    tenant.status("late", "True", "Synced")
    tenant.holds("late", {"key": "2"})


@dynamic_only
def test_a_slow_vault_or_file_holds_up_no_other(tenant):
    item_id = tenant.synced("db", {"key": "1"})
    slow_vault = tenant.account.add_vault(f"slow-{tenant.namespace}")
    slow_file = tenant.store("slow-file", attach={"file": b"1"})
    tenant.connect.misbehave(Fault("hang", about=slow_vault))
    tenant.connect.misbehave(Fault("hang", "file", slow_file))
    # Three times as many as Metacontroller has workers.
    for number in range(15):
        tenant.api.create(
            ITEM, f"vault-{number}", spec={"itemPath": f"vaults/{slow_vault}/items/x"}
        )
        tenant.ask(f"file-{number}", "slow-file")
    tenant.account.edit(item_id, {"key": "2"})
    tenant.holds("db", {"key": "2"})
    assert any(call.status == 429 for call in tenant.calls())
    assert tenant.secret("file-0") is None
    tenant.connect.behave()
    tenant.holds("file-14", {"file": "1"})


@server_side_only
def test_a_deleted_item_and_a_refused_token_show_without_a_resync(tenant):
    item_id = tenant.synced("gone", {"key": "1"})
    tenant.synced("db", {"key": "1"})
    tenant.run("CronJob", "backup", tenant.asking("gone", "of-workload"))
    tenant.api.create("Secret", "filled", metadata={"annotations": tenant.asking("gone", "")})
    for name in ("of-workload", "filled"):
        tenant.holds(name, {"key": "1"})
    tenant.settled()

    def warned():
        events = [one for one in tenant.api.list("Event") if one["reason"] == "ItemNotFound"]
        return {one["involvedObject"]["name"] for one in events}

    tenant.account.delete(item_id)
    tenant.status("gone", "True", "ItemNotFound")
    eventually(lambda: warned() >= {"backup", "filled"})
    tenant.connect.misbehave(Fault(401))
    tenant.status("db", "True", "Unauthorized")
    tenant.connect.behave()
    tenant.status("db", "True", "Synced")
    eventually(lambda: tenant.secret("db")["metadata"]["annotations"][metadata_keys.NUDGE] == "{}")
    tenant.holds("gone", {"key": "1"})
