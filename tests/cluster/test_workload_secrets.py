"""Any workload gets a Secret by annotation."""

import re

import pytest

from ophooks.base import metadata_keys
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.cluster.test_ownership import operator_marks, owner
from tests.support import pods
from tests.support.api import data, encode
from tests.support.waiting import eventually

DROPPED = {metadata_keys.ITEM_PATH: None, metadata_keys.ITEM_NAME: None}


def owners(tenant, name):
    references = tenant.secret(name)["metadata"]["ownerReferences"]
    return {one["name"]: one.get("controller", False) for one in references}


def test_every_kind_asks_on_the_object_or_its_template(tenant):
    item_id = tenant.store("db", {"key": "1"})
    names = []
    for kind in pods.KINDS:
        name = kind.lower()
        tenant.run(kind, name, tenant.asking("db", name))
        names.append(name)
        if kind != "Pod":
            name += "-template"
            tenant.run(kind, name, template_annotations=tenant.asking("db", name))
            names.append(name)
    for name in names:
        tenant.holds(name, {"key": "1"})
    arguments = ("create", "job", "by-hand", "--from=cronjob/cronjob-template")
    tenant.stack.plane.kubectl(*arguments, f"--namespace={tenant.namespace}")

    tenant.account.edit(item_id, {"key": "2"})
    for name in names:
        tenant.holds(name, {"key": "2"})
    # Their ReplicaSets, Jobs and Pods have copies of the annotations, and have been synced too.
    copies = [
        call.parent for call in tenant.calls() if "ownerReferences" in call.parent["metadata"]
    ]
    assert {copy["kind"] for copy in copies} >= {"ReplicaSet", "Job", "Pod"}
    assert {name: owners(tenant, name) for name in names} == {name: {name: True} for name in names}
    assert [one for one in tenant.settled() if not re.search("/secrets|/events", one[2])] == []
    ours = [one for one in tenant.api.list("Event") if one["source"].get("component") == "ophooks"]
    told = sorted((one["involvedObject"]["name"], one["reason"]) for one in ours)
    assert told == [(name, "DataChanged") for name in sorted(names)]


def test_several_items_and_a_name_that_needs_normalising(tenant):
    tenant.store("db", {"key": "db"})
    tenant.store("mail", {"key": "mail"})
    annotations = tenant.asking("db", "DB_PASSWORD") | tenant.asking("mail", "mail", ".mail")
    tenant.run("Deployment", "web", annotations)
    secret = tenant.holds("db-password", {"key": "db"})
    assert secret["metadata"]["annotations"][metadata_keys.ITEM_NAME] == "DB_PASSWORD"
    tenant.holds("mail", {"key": "mail"})
    writes = tenant.settled()
    tenant.resynced("web")
    assert tenant.writes() == writes

    tenant.annotate("Deployment", "web", dict.fromkeys(tenant.asking("mail", "mail", ".mail")))
    tenant.gone("Secret", "mail")
    assert tenant.secret("db-password")["metadata"]["uid"] == secret["metadata"]["uid"]


@pytest.mark.settings(**NO_POLLING)
@pytest.mark.parametrize("kind", ["StatefulSet", "Pod"])
def test_the_old_secret_goes_with_a_rename_the_annotations_or_the_workload(tenant, kind):
    tenant.store("db", {"key": "1"})
    tenant.run(kind, "web", tenant.asking("db", "first"))
    tenant.holds("first", {"key": "1"})
    tenant.annotate(kind, "web", tenant.asking("db", "second"))
    tenant.holds("second", {"key": "1"})
    tenant.gone("Secret", "first")
    assert "finalizers" not in tenant.annotate(kind, "web", DROPPED)["metadata"]
    tenant.gone("Secret", "second")
    tenant.annotate(kind, "web", tenant.asking("db", "third"))
    tenant.holds("third", {"key": "1"})
    tenant.api.delete(kind, "web")
    tenant.gone("Secret", "third")


def test_each_problem_is_one_warning_and_costs_no_secret(tenant):
    tenant.store("db", {"key": "1"})
    tenant.run("Deployment", "web", tenant.asking("db", "db"))
    tenant.holds("db", {"key": "1"})
    tenant.settled()
    before = tenant.secret("db")
    steps = [
        (
            {metadata_keys.ITEM_NAME: None},
            "InvalidSpec",
            "Add the annotation operator.1password.io/item-name",
        ),
        ({metadata_keys.ITEM_NAME: "!!!"}, "InvalidSpec", "no valid Secret name"),
        (tenant.asking("typo", "db"), "ItemNotFound", '"typo"'),
        (tenant.asking("other typo", "renamed"), "ItemNotFound", '"other typo"'),
    ]
    for annotations, _, advice in steps:
        tenant.annotate("Deployment", "web", annotations)
        eventually(lambda text=advice: any(text in event[2] for event in tenant.events("web")))
    tenant.stack.kill_service()
    tenant.stack.serve()
    tenant.resynced("web", times=4)
    assert sorted(event[:2] for event in tenant.events("web")) == [
        ("Warning", step[1]) for step in steps
    ]
    assert tenant.secret("db") == before


def test_an_outage_keeps_the_secret(tenant):
    tenant.store("db", {"key": "1"})
    tenant.run("CronJob", "backup", tenant.asking("db", "db"))
    tenant.holds("db", {"key": "1"})
    tenant.settled()
    before = tenant.secret("db")
    tenant.connect.server.stop()
    eventually(lambda: tenant.events("backup"))
    tenant.resynced("backup")
    assert [event[:2] for event in tenant.events("backup")] == [("Warning", "Unreachable")]
    assert tenant.secret("db") == before


@server_side_only
def test_a_workload_takes_neither_a_strangers_secret_nor_an_items(tenant):
    tenant.synced("of-item", {"key": "1"})
    tenant.api.create("Secret", "plain", data=encode({"key": "theirs"}))
    tenant.settled()
    before = tenant.api.list("Secret")
    annotations = tenant.asking("of-item", "of-item") | tenant.asking("of-item", "plain", ".2")
    tenant.run("Deployment", "web", annotations)
    eventually(lambda: [event[1] for event in tenant.events("web")] == ["SecretConflict"] * 2)
    assert tenant.api.list("Secret") == before


def test_the_operators_deployment_is_taken_over(tenant):
    item_id = tenant.store("db", {"key": "new"})
    tenant.stack.kill_service()
    metadata = {
        "annotations": tenant.asking("db", "db"),
        "finalizers": [metadata_keys.OPERATOR_FINALIZER],
    }
    web = tenant.api.create(
        "Deployment", "web", metadata=metadata, spec=pods.spec("Deployment", "web")
    )
    metadata = {"annotations": operator_marks(tenant, item_id), "ownerReferences": [owner(web)]}
    values = encode({"key": "old", "stale": "x"})
    before = tenant.api.create("Secret", "db", manager="manager", metadata=metadata, data=values)
    tenant.stack.serve()
    assert tenant.holds("db", {"key": "new"})["metadata"]["uid"] == before["metadata"]["uid"]
    assert owners(tenant, "db") == {"web": True}
    assert "finalizers" not in tenant.api.get("Deployment", "web")["metadata"]


@dynamic_only
def test_a_workload_that_has_nothing_to_do_with_us_costs_nothing(tenant):
    tenant.api.create("Secret", "plain", data=encode({"key": "1"}))
    for kind in pods.KINDS:
        tenant.run(
            kind, kind.lower(), {metadata_keys.AUTO_RESTART: "true"}, reads=pods.env_from("plain")
        )
    tenant.api.patch("Secret", "plain", data=encode({"key": "2"}))
    eventually(lambda: all(tenant.calls(kind.lower()) for kind in pods.KINDS))
    assert tenant.settled() == []
    assert {str(call.answer) for call in tenant.calls()} == {"{'attachments': []}"}
    assert tenant.connect.count(about=tenant.vault) == 0


def test_wiping_the_annotations_costs_no_other_writers_key(tenant):
    tenant.store("db", {"key": "1"})
    tenant.run("CronJob", "backup", tenant.asking("db", "db"))
    tenant.holds("db", {"key": "1"})
    tenant.api.patch("Secret", "db", manager="argocd", data=encode({"theirs": "x"}))
    tenant.api.patch("Secret", "db", metadata={"annotations": None})
    eventually(
        lambda: metadata_keys.RECORD in tenant.secret("db")["metadata"].get("annotations", {})
    )
    tenant.resynced("backup")
    assert data(tenant.secret("db")) == {"key": "1", "theirs": "x"}


def test_a_workload_that_comes_during_an_outage_keeps_the_secret_alive(tenant):
    tenant.store("db", {"key": "1"})
    tenant.run("Deployment", "first", tenant.asking("db", "db"))
    uid = tenant.holds("db", {"key": "1"})["metadata"]["uid"]
    tenant.connect.server.stop()
    eventually(lambda: tenant.events("first"))
    tenant.run("CronJob", "second", tenant.asking("DB", "db"))
    eventually(lambda: [event[1] for event in tenant.events("second")] == ["Unreachable"])
    eventually(lambda: "second" in owners(tenant, "db"))
    tenant.api.delete("Deployment", "first")
    eventually(lambda: owners(tenant, "db") == {"second": True})
    assert tenant.secret("db")["metadata"]["uid"] == uid


@pytest.mark.settings(**NO_POLLING)
class TestSharing:
    @pytest.mark.parametrize("mishap", ["typo", "stuck deletion"])
    def test_a_controller_that_can_no_longer_write_hands_over(self, tenant, mishap):
        item_id = tenant.store("db", {"key": "1"})
        tenant.run("Deployment", "first", tenant.asking("db", "db"))
        tenant.holds("db", {"key": "1"})
        tenant.run("CronJob", "second", tenant.asking("db", "db"))
        eventually(lambda: len(owners(tenant, "db")) == 2)
        if mishap == "typo":
            tenant.annotate("Deployment", "first", tenant.asking("typo", "db"))
        else:
            tenant.api.patch("Deployment", "first", metadata={"finalizers": ["example.com/hold"]})
            tenant.api.delete("Deployment", "first")
        still_needs_it = {"first": False} if mishap == "typo" else {}
        eventually(lambda: owners(tenant, "db") == {"second": True} | still_needs_it)
        tenant.account.edit(item_id, {"key": "2"})
        tenant.holds("db", {"key": "2"})

    def test_the_secret_lives_while_any_workload_asks(self, tenant):
        item_id = tenant.store("db", {"key": "1"})
        tenant.run("Deployment", "first", tenant.asking("db", "db"))
        created = tenant.holds("db", {"key": "1"})
        kinds = {"second": "CronJob", "third": "Pod", "fourth": "StatefulSet"}
        for name, kind in kinds.items():
            tenant.run(kind, name, tenant.asking(item_id, "db"))
        eventually(lambda: owners(tenant, "db") == {"first": True} | dict.fromkeys(kinds, False))

        def controller():
            return next((name for name, controls in owners(tenant, "db").items() if controls), None)

        tenant.api.delete("Deployment", "first", propagationPolicy="Foreground")
        name = eventually(lambda: controller() in kinds and controller())
        tenant.annotate(kinds.pop(name), name, DROPPED)
        name = eventually(lambda: controller() in kinds and controller())
        tenant.api.delete(kinds.pop(name), name, propagationPolicy="Background")
        ((last, kind),) = kinds.items()
        eventually(lambda: owners(tenant, "db") == {last: True})

        tenant.api.patch("Secret", "db", data=encode({"key": "edited"}))
        tenant.holds("db", {"key": "1"})
        history = tenant.api.watch("Secret", created["metadata"]["resourceVersion"])
        assert {event["type"] for event in history} == {"MODIFIED"}
        tenant.annotate(kind, last, DROPPED)
        tenant.gone("Secret", "db")

    def test_workloads_created_at_once_all_become_owners(self, tenant):
        tenant.store("db", {"key": "1"})
        tenant.stack.plane.stop("metacontroller")
        names = [f"web-{number}" for number in range(6)]
        for name in names:
            tenant.run("Deployment", name, tenant.asking("db", "db"), replicas=0)
        tenant.stack.start_metacontroller()
        tenant.holds("db", {"key": "1"})
        eventually(lambda: sorted(owners(tenant, "db")) == names)

    def test_a_workload_that_has_not_been_synced_yet_inherits(self, tenant):
        tenant.store("db", {"key": "1"})
        tenant.run("Deployment", "first", tenant.asking("db", "db"))
        uid = tenant.holds("db", {"key": "1"})["metadata"]["uid"]
        tenant.stack.plane.stop("metacontroller")
        tenant.annotate("Deployment", "first", DROPPED)
        tenant.run("CronJob", "second", tenant.asking("db", "db"))
        tenant.stack.start_metacontroller()
        eventually(lambda: owners(tenant, "db") == {"second": True})
        assert tenant.secret("db")["metadata"]["uid"] == uid

    def test_an_owner_that_stopped_asking_does_not_keep_the_secret(self, tenant):
        tenant.store("db", {"key": "1"})
        tenant.run("Deployment", "first", tenant.asking("db", "db"))
        tenant.holds("db", {"key": "1"})
        tenant.run("CronJob", "second", tenant.asking("db", "db"))
        eventually(lambda: len(owners(tenant, "db")) == 2)
        tenant.annotate("CronJob", "second", DROPPED)
        tenant.api.delete("Deployment", "first")
        tenant.gone("Secret", "db")

    def test_different_items_conflict_and_the_first_keeps_it(self, tenant):
        tenant.store("one", {"key": "1"})
        tenant.store("two", {"key": "2"})
        tenant.run("Deployment", "first", tenant.asking("one", "db"))
        tenant.holds("db", {"key": "1"})
        tenant.run("Deployment", "rival", tenant.asking("two", "db"))
        tenant.run("Deployment", "second", tenant.asking("one", "db"))
        eventually(lambda: [event[1] for event in tenant.events("rival")] == ["SecretConflict"])
        eventually(lambda: owners(tenant, "db") == {"first": True, "second": False})

        # The item cannot be swapped under a workload that still asks for it.
        tenant.annotate("Deployment", "first", tenant.asking("two", "db"))
        eventually(lambda: [event[1] for event in tenant.events("first")] == ["SecretConflict"])
        assert (owners(tenant, "db"), data(tenant.secret("db"))) == ({"second": True}, {"key": "1"})

        tenant.annotate("Deployment", "second", tenant.asking("two", "db"))
        tenant.holds("db", {"key": "2"})
        eventually(lambda: len(owners(tenant, "db")) == 3)
