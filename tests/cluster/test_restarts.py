"""One rollout for one change of what a workload reads, and none for anything else."""

import hashlib
import json
import time

import pytest

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from ophooks.kube.workloads import Workload
from ophooks.restart import times
from ophooks.settings import Settings
from tests.cluster import sentinels
from tests.cluster.rollouts import OFF, ON, Rollouts
from tests.cluster.strategies import dynamic_only, server_side_only
from tests.support import install, pods
from tests.support.api import encode
from tests.support.canary import CANARY, leaks
from tests.support.waiting import eventually


@pytest.fixture
def rollouts(tenant):
    return Rollouts(tenant)


def test_each_way_of_reading_restarts_once_and_only_for_its_keys(tenant, rollouts):
    item_id = tenant.synced("db", {"key": "1", "other": "1"})
    whole = {
        "env-from": pods.env_from("db"),
        "volume": pods.volume("db"),
        "projected": pods.projected("db"),
    }
    by_key = {
        "env": pods.env("db", "key"),
        "init": pods.init(pods.env("db", "key")),
        "volume-key": pods.volume("db", "key"),
        "projected-key": pods.projected("db", "key"),
    }
    for name, reads in (whole | by_key).items():
        rollouts.run(name, reads, template_annotations={"keep": "me"})
    rollouts.run("other-key", pods.env("db", "other"))
    rollouts.run("pulls", {"imagePullSecrets": [{"name": "db"}]}, follows=False)
    for kind in ("StatefulSet", "DaemonSet"):
        rollouts.run(kind.lower(), pods.env("db", "key"), kind=kind)
    for kind in ("Job", "CronJob", "ReplicaSet", "Pod"):
        rollouts.run(kind.lower(), pods.env_from("db"), kind=kind, follows=False)

    tenant.account.edit(item_id, {"key": CANARY})
    once = dict.fromkeys([*whole, *by_key, "statefulset", "daemonset"], 1)
    assert rollouts.reach(**once) == rollouts.writes()
    assert len(tenant.api.list("Job")) == 1
    restarted = rollouts.get("env")
    annotations = restarted["spec"]["template"]["metadata"]["annotations"]
    assert annotations.keys() == {"keep", metadata_keys.LAST_RESTARTED}
    ((event_type, reason, message),) = tenant.events("env")
    assert (event_type, reason, '"db"' in message) == ("Normal", "Restarted", True)
    # One etcd numbers all writes, so the restart can be seen to follow the Secret.
    history = tenant.api.watch("Deployment", tenant.secret("db")["metadata"]["resourceVersion"])
    changes = [event["object"] for event in history if event["object"]["metadata"]["name"] == "env"]
    assert changes[0]["metadata"]["generation"] > changes[0]["status"]["observedGeneration"]

    outside = json.dumps([restarted, tenant.api.list("Event")]) + tenant.stack.logs()
    assert not leaks(outside)
    assert hashlib.sha256(CANARY.encode()).hexdigest()[:16] not in outside

    tenant.account.edit(item_id, {"added": "1"})
    assert rollouts.reach(**once | dict.fromkeys(whole, 2)) == rollouts.writes()


@dynamic_only
def test_the_switch_is_read_from_the_secret_the_workload_and_the_namespace(tenant, rollouts):
    item_id = tenant.store("db", {"key": "1"})
    for name, annotations in {"on": ON, "off": OFF, "unset": {}}.items():
        tenant.ask(name, "db", metadata={"annotations": annotations})
        tenant.holds(name, {"key": "1"})
    rollouts.run("item-on", pods.env_from("on"), {})
    rollouts.run("own-off", pods.env_from("on"), OFF, follows=False)
    rollouts.run("item-off", pods.env_from("off"), ON, follows=False)
    rollouts.run("template-on", pods.env_from("unset"), {}, template_annotations=ON)
    rollouts.run("object-off", pods.env_from("unset"), OFF, template_annotations=ON, follows=False)
    rollouts.run(
        "invalid", pods.env_from("unset"), {metadata_keys.AUTO_RESTART: "yes"}, follows=False
    )
    rollouts.run("by-namespace", pods.env_from("unset"), {}, follows=False)
    tenant.settled()
    assert rollouts.writes()["by-namespace"] == 0
    tenant.stack.plane.api.patch("Namespace", tenant.namespace, metadata={"annotations": ON})
    eventually(lambda: rollouts.writes()["by-namespace"] == 1)

    tenant.account.edit(item_id, {"key": "2"})
    for name in ("on", "off", "unset"):
        tenant.holds(name, {"key": "2"})
    rollouts.stay(**dict.fromkeys(["item-on", "template-on", "by-namespace"], 1))
    assert [event[:2] for event in tenant.events("invalid")] == [("Warning", "InvalidSpec")]


@pytest.mark.settings(AUTO_RESTART="true")
def test_every_kind_of_secret_counts_and_close_changes_give_one_rollout(tenant, rollouts):
    ids = [tenant.synced("of-item", {"key": "1"})]
    ids += [tenant.store(title, {"key": "1"}) for title in ("of-workload", "filled")]
    tenant.api.create("Secret", "filled", metadata={"annotations": tenant.asking("filled", "")})
    rollouts.run("asks-only", {}, tenant.asking("of-workload", "of-workload"))
    tenant.holds("filled", {"key": "1"})
    names = ["of-item", "of-workload", "filled"]
    for name in names:
        rollouts.run(name, pods.env_from(name), {})
    rollouts.run("all", pods.env_from(*names), {})

    for item_id in ids:
        tenant.account.edit(item_id, {"key": "2"})
    for name in names:
        tenant.holds(name, {"key": "2"})
    assert rollouts.stay(**dict.fromkeys(rollouts.kinds, 1)) == rollouts.writes()
    ((_, _, message),) = tenant.events("all")
    assert all(f'"{name}"' in message for name in names)


def test_a_removed_key_waits_for_other_changes_and_a_late_first_fill_restarts(tenant, rollouts):
    first, second = (tenant.synced(name, {"key": "1", "old": "1"}) for name in ("first", "second"))
    tenant.api.create("Secret", "late", metadata={"annotations": tenant.asking("late", "")})
    rollouts.run("both", pods.env_from("first", "second"))
    rollouts.run("waits", pods.env_from("late"))
    rollouts.stay()

    tenant.store("late", {"key": "1"})
    tenant.account.edit(first, {"old": None})
    tenant.holds("first", {"key": "1"})
    tenant.account.edit(second, {"key": "2"})
    tenant.holds("second", {"key": "2", "old": "1"})
    tenant.holds("late", {"key": "1"})
    rollouts.stay(both=1, waits=1)


@server_side_only
def test_nothing_but_new_data_gives_a_rollout(tenant, rollouts):
    stack = tenant.stack
    ids = {
        name: tenant.synced(name, {"key": "1"}) for name in ("same", "edited", "ignored", "remade")
    }
    for name in ids:
        rollouts.run(name, pods.env_from(name))
    tenant.account.edit(ids["same"], tags=["new-version"])
    tenant.account.edit(ids["ignored"], {"key": "2"}, tags=[metadata_keys.IGNORE_TAG])
    tenant.api.delete("Secret", "remade")
    tenant.holds("remade", {"key": "1"})
    tenant.status("ignored", "True", "UpdatesIgnored")
    eventually(lambda: tenant.api.get("OnePasswordItem", "same")["status"]["itemVersion"] == 2)
    # In an outage the hand edit stays for longer than changes take to settle.
    tenant.connect.server.stop()
    tenant.status("edited", "True", "Unreachable")
    tenant.api.patch("Secret", "edited", data=encode({"key": "by hand"}))
    rollouts.stay()
    tenant.connect.server.start()
    tenant.holds("edited", {"key": "1"})
    stack.kill_service()
    stack.serve()
    stack.start_metacontroller()
    for name in ids:
        tenant.resynced(name)
    assert rollouts.stay() == rollouts.writes()

    tenant.account.edit(ids["ignored"], tags=[])
    rollouts.reach(ignored=1)


@dynamic_only
def test_a_new_hook_token_gives_no_rollout_and_loses_none(tenant, rollouts):
    stack = tenant.stack
    item_id = tenant.synced("db", {"key": "1"})
    rollouts.run("web", pods.env_from("db"))

    def switch_to(token, accepted):
        stack.plane.stop("metacontroller")
        install.set_hook_token(stack.plane, token)
        stack.token = token
        stack.serve(HOOK_TOKEN=accepted)
        stack.start_metacontroller()

    switch_to("second-token", "second-token")
    eventually(lambda: rollouts.writes()["web"] == 1)
    rollouts.stay()
    switch_to("third-token", "second-token\nthird-token")
    eventually(lambda: rollouts.writes()["web"] == 2)
    stack.kill_service()
    tenant.account.edit(item_id, {"key": "2"})
    stack.serve()
    rollouts.reach(web=1)


@server_side_only
def test_no_rollout_is_lost_or_doubled(tenant, rollouts):
    stack = tenant.stack
    item_id = tenant.synced("db", {"key": "1"})
    rollouts.run("web", pods.env_from("db"))

    stack.kill_service()
    tenant.account.edit(item_id, {"key": "2"})
    stack.serve()
    rollouts.reach(web=1)

    # The value goes back, and the service dies between the Secret's write and the restart.
    tenant.account.edit(item_id, {"key": "1"})
    tenant.holds("db", {"key": "1"})
    stack.kill_service()
    stack.serve()
    rollouts.reach(web=2)

    # Each sync of the workload is outrun by another writer, until one patch has met a conflict.
    def interfere(call):
        if call.get("object", {}).get("metadata", {}).get("name") == "web":
            tenant.api.call(
                "PATCH",
                tenant.api.path("Deployment", "web") + "/status",
                {"status": {"collisionCount": time.time_ns() // 10**6 % 10**9}},
                "application/merge-patch+json",
            )

    def patches():
        return [write for write in tenant.writes() if write[2].endswith("/deployments/web")]

    before = len(patches())
    stack.balancer.before_forwarding = interfere
    tenant.account.edit(item_id, {"key": "3"})
    eventually(lambda: len(patches()) > before)
    assert rollouts.writes() == {"web": 2}
    stack.balancer.before_forwarding = None
    eventually(lambda: rollouts.writes() == {"web": 3})
    assert [event[1] for event in eventually(lambda: tenant.events("web")[2:])] == ["Restarted"]


@dynamic_only
def test_a_patch_that_replaces_no_pod_says_so(tenant, rollouts):
    item_id = tenant.synced("db", {"key": "1"})
    reads = pods.env_from("db")
    rollouts.run("paused", reads, paused=True)
    rollouts.run("ondelete", reads, kind="DaemonSet", updateStrategy={"type": "OnDelete"})
    partitioned = {"rollingUpdate": {"partition": 2}}
    rollouts.run("partition", reads, kind="StatefulSet", updateStrategy=partitioned)
    tenant.account.edit(item_id, {"key": "2"})
    for name in rollouts.kinds:
        ((event_type, reason, message),) = eventually(lambda name=name: tenant.events(name))
        assert (event_type, reason) == ("Warning", "PodsNotReplaced")
        assert name in message.lower()
        assert '"db"' in message
    assert rollouts.get("paused")["spec"]["paused"]


@server_side_only
def test_twenty_workloads_rotate_together(tenant, rollouts):
    common = tenant.synced("common", {"key": "1"})
    names = [f"web-{number}" for number in range(20)]
    ids = [tenant.store(name, {"key": "1"}) for name in names]
    for name in names:
        tenant.ask(name, name)
    for name in names:
        tenant.holds(name, {"key": "1"})
        rollouts.run(name, pods.env_from(name, "common"))
    for item_id in [common, *ids]:
        tenant.account.edit(item_id, {"key": "2"})
    written = {
        name: times.keys_written(Resource(tenant.holds(name, {"key": "2"})), None).timestamp()
        for name in ["common", *names]
    }
    sentinels.wait_for_restart(tenant.stack)
    eventually(lambda: all(rollouts.counts().values()))
    tenant.settled()
    # On a slow machine the two Secrets may be written too far apart to settle together. The times
    # are whole seconds, and are taken before the write is stored.
    near = Settings.restart_delay - 1
    apart = [name for name in names if abs(written[name] - written["common"]) >= near]
    expected = {name: min(rollouts.writes()[name], 2) if name in apart else 1 for name in names}
    assert rollouts.reach(**expected) == rollouts.writes()
    for name in names:
        restarted = times.rolled_out(Workload(rollouts.get(name))).timestamp()
        assert restarted >= max(written[name], written["common"])
