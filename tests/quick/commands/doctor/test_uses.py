"""`ophooks uses`, on Secrets and statuses that the real hooks have written."""

import json
from types import SimpleNamespace

import pytest
from click.testing import CliRunner

from ophooks.base import metadata_keys
from ophooks.commands.doctor import gather
from ophooks.commands.doctor.facts import ITEM
from ophooks.commands.uses import command, usage
from ophooks.commands.uses.matching import Wanted
from ophooks.kube.cluster import Address
from ophooks.kube.objects import Resource, timestamp
from tests.quick.helpers.doctor_cluster import DoctorCluster, ago, asking, survey_of
from tests.quick.helpers.harness import NAMESPACE
from tests.support import pods
from tests.support.api import encode
from tests.support.canary import CANARY, leaks

KEY = "op://Prod/App/key"


class Shop:
    """A healthy install, the item App with the fields key and other, and its Secret app."""

    def __init__(self, hooks):
        self.hooks, self.cluster = hooks, DoctorCluster.healthy()
        self.item_id = hooks.synced({"key": CANARY, "other": "1", "API Token": "1"})
        hooks.clock.advance(60)

    def ask(self, name, **spec):
        self.hooks.ask(name=name, spec=spec)
        assert self.hooks.settle(name).outcome == ("True", "Synced")

    def rotate(self, **values):
        self.hooks.clock.advance(60)
        self.hooks.account.edit(self.item_id, values)
        self.hooks.restart()
        self.hooks.settle()
        self.hooks.clock.advance(10)

    def pod(self, name, reads, owner=None, **metadata):
        now = timestamp(self.hooks.clock.now())
        spec, status = pods.spec("Pod", name, reads=reads), {"phase": "Running"}
        for group, state in (("initContainer", "terminated"), ("container", "running")):
            status[f"{group}Statuses"] = [
                {"name": each["name"], "state": {state: {"startedAt": now}}}
                for each in spec.get(f"{group}s", [])
            ]
        metadata["creationTimestamp"] = now
        if owner:
            metadata["ownerReferences"] = [Resource(owner).as_owner(controller=True)]
        return self.cluster.add("Pod", name, NAMESPACE, metadata=metadata, spec=spec, status=status)

    def restart_container(self, pod):
        running = {"startedAt": timestamp(self.hooks.clock.now())}
        pod["status"]["containerStatuses"][0]["state"] = {"running": running}

    def survey(self):
        raws = list(self.cluster.objects)
        for version, kind in (("v1", "Secret"), ("onepassword.com/v1", ITEM)):
            raws += self.hooks.cluster.list(Address(version, kind, NAMESPACE))
        survey = survey_of(raws, self.hooks.clock.now())
        survey.gaps = self.cluster.gaps
        return survey

    def find(self, reference=KEY, version=None):
        found = usage.find(self.survey(), Wanted.parse(reference), version)
        assert not leaks(found.table())
        return found

    def states(self, reference=KEY):
        return {use.pod: use.state for use in self.find(reference).pods}

    def keys(self, reference):
        return {use.secret: use.keys for use in self.find(reference).secrets}


@pytest.fixture
def shop(hooks):
    return Shop(hooks)


def mounted(**mount):
    mounts = [{"name": "secret", "mountPath": "/s", **mount}]
    return pods.volume("app") | {"containers": [pods.container(volumeMounts=mounts)]}


def test_an_edit_of_another_field_gives_no_all_clear(shop):
    shop.pod("old", pods.env("app", "key"))
    shop.pod("unrelated", pods.env("app", "other"))
    assert (shop.states(), shop.find().state) == ({"old": "current"}, "current")
    shop.rotate(key="2")
    shop.pod("new", pods.env_from("app"))
    shop.rotate(other="2")
    assert shop.states() == {"old": "outdated", "new": "current"}
    assert set(shop.states("op://Prod/App").values()) == {"outdated"}

    shop.cluster.keep(shop.hooks.secret() | {"data": {}})
    outdated = [each.objects for each in shop.cluster.findings() if each.code == "pods-outdated"]
    assert ("Pod shop/old",) in outdated


def test_keys_are_followed_through_templates(shop):
    shop.hooks.store("Second", {"key": "2"})
    data = {
        "url": "https://{{ $auth }}@host",
        "plain": "op://./App/KEY",
        "token": "{{ API-Token }}",
        "second": "op://Prod/Second/key",
        "literal": "text",
    }
    shop.ask("shaped", data=data, vars={"auth": "{{ other }}:{{ $inner }}", "inner": "{{ key }}"})
    shop.ask("login", registry={"server": "r", "username": "u", "password": "{{ key }}"})
    include = {"itemPath": "vaults/Prod/items/App", "prefix": "db_"}
    shop.ask("prefixed", itemPath="vaults/Prod/items/Second", include=[include])
    shop.ask("without", itemPath=None, include=[include | {"exclude": ["key"]}])
    assert shop.keys(KEY) == {
        "app": ["key"],
        "shaped": ["plain", "url"],
        "login": [".dockerconfigjson"],
        "prefixed": ["db_key"],
    }
    assert shop.keys("op://prod/app/api token") == {
        "app": ["API-Token"],
        "shaped": ["token"],
        "prefixed": ["db_API-Token"],
        "without": ["db_API-Token"],
    }
    assert shop.keys("op://Prod/Second")["shaped"] == ["second"]
    assert shop.keys(f"op://{shop.hooks.vault}")["shaped"] == ["plain", "second", "token", "url"]
    assert shop.keys(f"op://Prod/App/{'a' * 26}")["app"] == ["API-Token", "key", "other"]


def test_an_id_and_a_title_find_each_other(shop):
    ids = f"vaults/{shop.hooks.vault}/items/{shop.item_id}"
    shop.ask("by-id", itemPath=ids)
    for reference in (KEY, ids, f"op://Prod/{shop.item_id}/key"):
        assert shop.keys(reference).keys() == {"app", "by-id"}
    shop.hooks.delete_secret()
    shop.hooks.cluster.delete(Address("onepassword.com/v1", ITEM, NAMESPACE, "app"))
    assert (shop.find().state, "give that ID" in shop.find().unchecked[0]) == ("unknown", True)


def test_a_container_restart_renews_only_what_that_container_reads_again(shop):
    ways = {
        "env": pods.env_from("app"),
        "init": pods.init(pods.env_from("app")),
        "volume": mounted(),
        "subpath": mounted(subPath="key"),
        "other-subpath": mounted(subPath="other"),
    }
    made = [shop.pod(name, reads) for name, reads in ways.items()]
    shop.rotate(key="2")
    assert set(shop.states().values()) == {"outdated"}
    for renewed in ({"env"}, {"env", "volume"}):
        for pod in made:
            shop.restart_container(pod)
        states = shop.states()
        assert {name for name in states if states[name] == "current"} == renewed
        assert "other-subpath" not in states
        shop.hooks.clock.advance(200)


def test_pods_count_by_their_own_spec_and_until_they_have_ended(shop):
    cron = shop.cluster.add("CronJob", "cron", NAMESPACE, spec=pods.spec("CronJob", "cron"))
    owners = {"ownerReferences": [Resource(cron).as_owner(controller=True)]}
    job = shop.cluster.add("Job", "cron-1", NAMESPACE, metadata=owners)
    shop.pod("of-job", pods.env_from("app"), job)
    shop.pod("ending", pods.env_from("app"), deletionTimestamp=ago(1))
    shop.pod("ended", pods.env_from("app"))["status"]["phase"] = "Succeeded"
    shop.pod("pending", pods.env_from("app"))["status"] = {"phase": "Pending"}
    shop.rotate(key="2")
    assert [(use.pod, use.workload, use.state) for use in shop.find().pods] == [
        ("ending", "Pod/ending", "outdated"),
        ("of-job", "CronJob/cron", "outdated"),
    ]


def test_a_removed_field_is_still_in_the_pods(shop):
    shop.pod("old", pods.env_from("app"))
    shop.rotate(key="")
    assert shop.states() == {"old": "outdated"}


def test_a_field_that_was_renamed_at_its_rotation_gives_no_all_clear(shop):
    shop.pod("old", pods.env("app", "key"))
    shop.rotate(key="", renamed="2")
    assert shop.find("op://Prod/App/renamed").state == "unknown"


def test_a_secret_without_the_rotation_is_outdated(shop):
    shop.ask("late")
    shop.hooks.clock.advance(10)
    shop.pod("reader", pods.env_from("late"))
    assert (shop.find().state, shop.find(version=2).state) == ("current", "outdated")
    shop.rotate(key="2")
    assert shop.states() == {"reader": "outdated"}


def test_a_nudge_shows_a_version_that_no_secret_has(shop):
    nudge = {"vaults/Prod/items/App": f"vaults/{shop.hooks.vault}/items/{shop.item_id}@2"}
    shop.hooks.edit_secret(metadata={"annotations": {metadata_keys.NUDGE: json.dumps(nudge)}})
    assert shop.find().secrets[0].reason == "it has version 1 of 2"


def test_a_manifest_that_the_policy_denies_uses_nothing(shop):
    shop.hooks.ask(name="denied")
    assert shop.find().state == "unknown"
    synced = {"type": "Synced", "status": "False", "reason": "PolicyDenied", "message": ""}
    shop.hooks.edit("denied", status={"observedGeneration": 1, "conditions": [synced]})
    assert (shop.keys(KEY), shop.find().state) == ({"app": ["key"]}, "current")


def test_nobody_is_told_to_replace_pods_whose_restart_is_about_to_come(shop):
    baseline = {metadata_keys.BASELINE: json.dumps({"secrets": {"app": "a:b"}})}
    spec = pods.spec("StatefulSet", "web", reads=pods.env_from("app"))
    owner = shop.cluster.add("StatefulSet", "web", NAMESPACE, baseline, spec=spec)
    shop.pod("web-0", pods.env_from("app"), owner)
    shop.rotate(key="2")
    assert "Keep them while a restart is under way" in shop.find().remedies[0]
    shop.hooks.clock.advance(60)
    assert "Replace the pods" in shop.find().remedies[0]


def test_a_replicators_copy_counts(shop):
    shop.hooks.put_secret(
        {"key": "1"},
        "copy",
        metadata={"annotations": shop.hooks.secret()["metadata"]["annotations"]},
    )
    shop.rotate(key="2")
    assert {use.secret: use.state for use in shop.find().secrets} == {
        "app": "current",
        "copy": "outdated",
    }


def outage(shop):
    shop.hooks.connect.token = "another"
    shop.hooks.restart()
    shop.hooks.settle()


def suspended(shop):
    shop.hooks.edit(spec={"suspend": True})
    shop.hooks.settle()


def made_again(shop):
    shop.hooks.delete_secret()
    shop.rotate(key="2")


def by_an_earlier_release(shop):
    shop.rotate(other="2")
    record = json.loads(shop.hooks.secret()["metadata"]["annotations"][metadata_keys.RECORD])
    del record["changed"]["times"]
    annotations = {metadata_keys.RECORD: json.dumps(record)}
    shop.hooks.edit_secret(metadata={"annotations": annotations})


def edited_by_hand(shop):
    fields = {"manager": "kubectl", "time": timestamp(shop.hooks.clock.now())}
    secret = shop.hooks.secret() | {"data": encode({"key": "by hand"})}
    secret["metadata"]["managedFields"] = [fields | {"fieldsV1": {"f:data": {"f:key": {}}}}]
    shop.cluster.keep(secret)
    shop.hooks.delete_secret()


def turned_to_another_item(shop):
    shop.ask("stays")
    shop.hooks.store("New", {"key": "2"})
    shop.hooks.edit(spec={"itemPath": "vaults/Prod/items/New"})
    shop.hooks.restart()
    shop.hooks.settle()


def changed_again(shop):
    turned_to_another_item(shop)
    shop.hooks.clock.advance(60)
    shop.hooks.edit(spec={"data": {"key": "{{ key }}!"}})
    shop.hooks.settle()


def made_again_from_another_item(shop):
    shop.hooks.delete_secret()
    turned_to_another_item(shop)


def template_edited(shop):
    shop.ask("stays")
    shop.hooks.edit(spec={"data": {"key": "a literal", "other": "{{ other }}"}})
    shop.hooks.settle()


def another_item_by_an_earlier_release(shop):
    turned_to_another_item(shop)
    record = json.loads(shop.hooks.secret()["metadata"]["annotations"][metadata_keys.RECORD])
    del record["changed"]["times"], record["changed"]["itemDroppedAt"]
    shop.hooks.edit_secret(metadata={"annotations": {metadata_keys.RECORD: json.dumps(record)}})
    shop.hooks.edit(spec={"data": {"key": "{{ key }}!"}})
    shop.hooks.settle()


DOUBTS = {
    "another item, before the upgrade": another_item_by_an_earlier_release,
    "another item, and a later change": changed_again,
    "made again from another item": made_again_from_another_item,
    "a key that no longer takes the field": template_edited,
    "another item": turned_to_another_item,
    "a Secret that is gone": lambda shop: shop.pod("old", pods.env_from("earlier-name")),
    "outage": outage,
    "suspended": suspended,
    "new spec": lambda shop: shop.hooks.edit(spec={"data": {"a": "{{ other }}"}}),
    "deleted": lambda shop: shop.hooks.delete_secret(),
    "made again": made_again,
    "earlier release": by_an_earlier_release,
    "hand edit": edited_by_hand,
    "not written yet": lambda shop: shop.cluster.add(
        "Job", "j", NAMESPACE, asking("new", "vaults/Prod/items/App")
    ),
    "service down": lambda shop: shop.cluster.get("Deployment", "ophooks").update(status={}),
    "engine down": lambda shop: shop.cluster.get("StatefulSet", "engine").update(status={}),
    "not served": lambda shop: shop.cluster.settings(WATCH_NAMESPACE="app"),
    "no right to pods": lambda shop: shop.cluster.deny("Pod"),
}


@pytest.mark.parametrize("doubt", DOUBTS)
def test_what_cannot_be_told_is_no_all_clear(shop, doubt):
    shop.pod("reader", pods.env("app", "key"))
    shop.hooks.clock.advance(10)
    assert shop.find().state == "current"
    DOUBTS[doubt](shop)
    assert shop.find().state == "unknown"


@pytest.mark.parametrize("edit", [changed_again, made_again_from_another_item, template_edited])
def test_a_new_pod_ends_the_doubt(shop, edit):
    edit(shop)
    shop.hooks.clock.advance(10)
    shop.pod("reader", pods.env("app", "key"))
    assert shop.find().state == "current"


def test_a_template_may_name_the_field_by_its_id(shop):
    shop.hooks.account.edit(shop.item_id, {"Passwort": "1"})
    shop.rotate()
    shop.ask("by-id", data={"PASSWORD": "{{ key }}"})  # As if "key" were the ID of "Passwort".
    shop.hooks.clock.advance(10)
    pod, label = shop.pod("reader", pods.env_from("by-id")), "op://Prod/App/Passwort"
    assert shop.find(label).state == "current"
    shop.rotate(key="2")
    assert "by-id is outdated" in shop.find(label).unchecked[0]
    shop.hooks.settle("by-id")
    assert "shop/reader has old values" in shop.find(label).unchecked[0]
    shop.hooks.clock.advance(10)
    shop.restart_container(pod)
    assert shop.find(label).state == "current"


@pytest.fixture
def run(shop, monkeypatch):
    """Runs the command on the shop's clock. `meanwhile` has what happens at each of its pauses."""

    def run(*arguments, meanwhile=()):
        steps = iter(meanwhile)

        def sleep(seconds):
            shop.hooks.clock.advance(seconds)
            next(steps, lambda: None)()

        monkeypatch.setattr(
            command, "time", SimpleNamespace(sleep=sleep, monotonic=shop.hooks.clock)
        )
        return CliRunner().invoke(command.uses, arguments, catch_exceptions=False)

    monkeypatch.setattr(gather, "connect", lambda _: ("test", None))
    monkeypatch.setattr(gather.Reader, "read", lambda *_, **__: shop.survey())
    return run


def test_check_gives_the_service_time_to_notice_an_edit(shop, run):
    shop.pod("reader", pods.env_from("app"))
    assert run(KEY, "--check").exit_code == 0
    shop.cluster.settings(WATCH_INTERVAL="480")
    result = run(KEY, "--check")
    assert (result.exit_code, "can take 723 s" in result.stdout) == (3, True)
    assert run(KEY, "--check", "--item-version=1").exit_code == 0
    shop.cluster.settings()
    assert run(KEY, "--check", meanwhile=[lambda: shop.rotate(key="2")]).exit_code == 1
    assert run(KEY).exit_code == 0


def test_wait_shows_its_progress_apart_from_the_json(shop, run):
    shop.pod("reader", pods.env_from("app"))
    shop.rotate(key="2")
    assert run(KEY, "--wait", "--timeout=5").exit_code == 1
    steps = [lambda: None, lambda: None, lambda: shop.pod("reader", pods.env_from("app"))]
    result = run(KEY, "--wait", "-o", "json", meanwhile=steps)
    assert (result.exit_code, result.stderr.count("Pods: 1 outdated")) == (0, 1)
    document = json.loads(result.stdout)
    assert (document["state"], document["pods"][0]["pod"]) == ("current", "reader")
    assert document["secrets"][0]["changedAt"] == "2025-01-01T00:02:00Z"


def test_wait_says_at_once_that_a_mounted_secret_needs_a_restart(shop, run):
    shop.pod("reader", mounted())
    shop.rotate(key="2")
    progress = run(KEY, "--wait", "--timeout=5").stderr
    assert '"Pod shop/reader": Replace the pods' in progress
    assert "even if it rereads a mounted Secret" in progress


@pytest.mark.parametrize("text", ["Prod/App", "op://", "op://a//b", "op://a/b/c/d/e", "vaults/a"])
def test_a_wrong_reference_checks_nothing(run, text):
    result = run(text)
    assert (result.exit_code, result.stdout) == (2, "")
    assert "VAULT" in result.stderr
