"""A wrong value stops at its first readers, and a right one reaches them all."""

import contextlib
import itertools
import json
import random

import pytest

from ophooks.base.metadata_keys import BASELINE, LAST_RESTARTED, RESTART_GROUP, STAGED_RESTART
from ophooks.base.problems import Outdated
from ophooks.kube.cluster import Address, ClusterError, Forbidden
from ophooks.kube.workloads import Workload
from ophooks.restart import health
from ophooks.restart.baselines import RestartState, WaitReason
from ophooks.settings import Settings
from tests.quick.helpers.fake_cluster import address_of
from tests.quick.helpers.fleet import RECREATE, Fleet
from tests.quick.helpers.generators import made
from tests.quick.helpers.readers import fields
from tests.quick.helpers.reloading import switch_component, write
from tests.support import pods
from tests.support.api import encode
from tests.support.reloader import AUTO, window

UNSTAGED = {STAGED_RESTART: "false"}
DUE = [Settings.restart_delay]


@pytest.fixture
def fleet(hooks):
    return Fleet(hooks, ("db", "mail"))


@pytest.fixture
def shop(fleet):
    """Five readers in three namespaces. The safest are synced last."""
    fleet.add("a/database", "StatefulSet")
    fleet.add("b/worker", **RECREATE)
    fleet.add("c/unprobed", probe=False)
    fleet.add("a/web")
    fleet.add("b/api")
    return {app.address.name: app for app in fleet.apps}


def once(outcome):
    """Return an outcome for the first pod that reads a new value."""
    return lambda values: "ready" if values["db"] == "first" else outcome


@contextlib.contextmanager
def refusing_to_restart(app, error):
    patch = app.cluster.patch

    def admit(target, change):
        if target.name == app.address.name and "spec" in change:
            raise error.with_traceback(None)
        return patch(target, change)

    with pytest.MonkeyPatch.context() as patched:
        patched.setattr(app.cluster, "patch", admit)
        yield


def leases(hooks):
    return [raw for address, raw in hooks.cluster.objects.items() if address.kind == "Lease"]


def test_the_safest_goes_first_and_the_rest_follow_once_it_has_stayed_up(fleet, shop):
    fleet.change(db="second")
    fleet.run(DUE[0] + 10)
    assert fleet.restarted() == {"web": DUE}
    assert 'until the Deployment "web" with' in shop["database"].events("RestartWaiting")[-1]
    fleet.run(6)
    assert {name: len(at) for name, at in fleet.restarted().items()} == dict.fromkeys(shop, 1)


def test_afterwards_a_sync_makes_no_request(hooks, fleet, shop, monkeypatch):
    fleet.change(db="second")
    fleet.run(40)
    for name in "abc":
        hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
    requests = [hooks.metacontroller.request(app.get()) for app in shop.values()]
    for method in ("get", "list", "patch", "create"):
        monkeypatch.setattr(hooks.cluster, method, None)
    waits = {hooks.metacontroller.send(each).json["resyncAfterSeconds"] for each in requests}
    assert waits == {hooks.context.retries.regular}


@pytest.mark.parametrize("options", [{}, RECREATE, {"kind": "StatefulSet"}])
def test_a_reader_that_is_alone_restarts_as_soon_as_the_change_has_settled(fleet, options):
    fleet.add("a/web", **options)
    fleet.change(db="second")
    fleet.run(20)
    assert fleet.restarted() == {"web": DUE}


def test_a_typo_stops_at_two_safe_readers_and_no_event_names_another_namespace(hooks, fleet, shop):
    fleet.add("a/site")
    fleet.change(db="typo")
    fleet.run(200)
    assert fleet.restarted().keys() == {"web", "api"}
    for name in ("web", "api"):
        (message,) = shop[name].events("RestartFailed")
        assert f'the new pod "{name}-' in message
        assert STAGED_RESTART in message
        assert health.failure(Workload(shop[name].get())).message == message
    for app in fleet.apps:
        said = (
            " ".join(app.events("RestartWaiting")) + app.get()["metadata"]["annotations"][BASELINE]
        )
        strangers = (each for each in fleet.apps if each.address.namespace != app.address.namespace)
        assert not any(f'"{each.address.name}' in said for each in strangers)
        assert app.restarts or app.baseline.hold.reason is WaitReason.FAILURE

    writes = len(hooks.cluster.patches)
    fleet.run(60)
    assert len(hooks.cluster.patches) == writes


@pytest.mark.parametrize(("value", "others"), [("first", 0), ("corrected", 1)])
def test_those_that_waited_restart_only_for_a_new_value(fleet, shop, value, others):
    fleet.change(db="typo")
    fleet.run(30)
    fleet.change(db=value)
    fleet.run(60)
    assert shop.pop("web").restarts == shop.pop("api").restarts == DUE
    assert [len(app.restarts) for app in shop.values()] == [others] * 3
    for app in fleet.apps:
        assert (app.baseline.hold, health.failure(Workload(app.get()))) == (None, None)


def test_with_no_other_safe_reader_the_rest_wait(fleet, shop):
    fleet.delete(shop["api"])
    fleet.change(db="typo")
    fleet.run(60)
    assert fleet.restarted().keys() == {"web"}


@pytest.mark.parametrize(
    ("outcome", "is_failure", "earliest"),
    [
        ("crashing", True, 0),
        ("unready", True, 120),
        ("no image", False, 10),
        ("unschedulable", False, 10),
    ],
)
def test_a_first_reader_with_trouble_of_its_own_holds_nobody_up(
    fleet, shop, outcome, is_failure, earliest
):
    shop["web"].outcome = once(outcome)
    fleet.change(db="second")
    fleet.run(earliest + 40)
    assert fleet.restarted().keys() == shop.keys()
    assert earliest <= shop["api"].restarts[0] - DUE[0] <= earliest + 8
    assert shop["worker"].restarts[0] >= shop["api"].restarts[0] + 10
    assert len(shop["web"].events("RestartFailed")) == is_failure


def test_the_rest_follow_ten_at_a_time(fleet):
    fleet.add("a/database", "StatefulSet")
    fleet.add("a/first")
    slow = [fleet.add(f"b/slow-{n}", probe=False, outcome=once("unready")) for n in range(21)]
    fleet.change(db="second")
    for count in (11, 21):
        fleet.run(30)
        assert (len(fleet.restarted()), "database" in fleet.restarted()) == (count, False)
        for app in filter(lambda app: app.restarts, slow):
            app.become("ready")
    fleet.run(20)
    assert len(fleet.restarted()) == 23


def test_a_waiting_reader_restarts_once_none_of_its_old_pods_is_ready(fleet, shop):
    fleet.change(db="typo")
    fleet.run(30)
    shop["worker"].become("unready")
    fleet.run(4)
    assert fleet.restarted().keys() == {"web", "api", "worker"}


def test_a_reader_with_no_ready_pod_or_a_closed_window_holds_nobody_up(fleet):
    fleet.add("a/down", outcome=lambda _: "crashing")
    night = fleet.add("a/night", annotations=window("never"))
    fleet.add("a/database", "StatefulSet")
    fleet.change(db="typo")
    fleet.run(20)
    assert fleet.restarted() == {"down": DUE, "database": DUE}
    night.edit({"metadata": {"annotations": window("00:00-24:00")}})
    fleet.run(1)
    assert night.restarts


@pytest.mark.parametrize("where", ["workload", "Namespace", "manifest", "misspelt"])
def test_a_reader_can_leave_the_group(hooks, fleet, shop, where):
    own = {"workload": UNSTAGED, "misspelt": {STAGED_RESTART: "no"}}.get(where)
    fleet.ask("d", "db", UNSTAGED if where == "manifest" else None)
    if where == "Namespace":
        metadata = {"name": "d", "annotations": UNSTAGED}
        hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    redis = fleet.add("d/redis", "StatefulSet", own)
    fleet.change(db="typo")
    fleet.run(30)
    is_valid = where != "misspelt"
    assert (redis.restarts, len(redis.events("InvalidSpec"))) == (DUE * is_valid, not is_valid)


@pytest.mark.parametrize("how", ["recovers", "is deleted", "leaves the group", "is scaled to zero"])
def test_a_failure_holds_until_its_workload(fleet, how):
    web, database = fleet.add("a/web", outcome=once("crashing")), fleet.add("b/db", "StatefulSet")
    fleet.change(db="second")
    fleet.run(30)
    assert not database.restarts
    if how == "recovers":
        web.become("ready")
    elif how == "is deleted":
        fleet.delete(web)
    elif how == "leaves the group":
        web.edit({"metadata": {"annotations": UNSTAGED}})
    else:
        web.edit({"spec": {"replicas": 0}})
        for pod in list(web.pods):
            web.stop(pod)
    fleet.run(30)
    assert len(database.restarts) == (how != "is scaled to zero")


def test_another_namespace_holds_a_reader_up_for_three_days_at_most(hooks, fleet):
    fleet.add("a/web", outcome=once("crashing"))
    fleet.add("a/own", "StatefulSet")
    fleet.add("b/other", "StatefulSet", outcome=once("crashing"))
    fleet.change(db="second")
    for restarted in ({"web"}, {"web"}, {"web", "other"}):
        fleet.run(20)
        assert fleet.restarted().keys() == restarted
        hooks.clock.advance(36 * 3600)


def test_two_failures_in_one_namespace_do_not_stop_a_safe_reader_of_another(fleet):
    for address in ("a/one", "a/two"):
        fleet.add(address, outcome=once("crashing"))
    fleet.add("b/late")
    fleet.change("a", db="second")
    fleet.run(30)
    fleet.deliver()
    fleet.run(10)
    assert fleet.restarted().keys() == {"one", "two", "late"}


def test_a_secret_that_gets_the_typo_late_is_held_too(fleet, shop):
    fleet.change("a", db="typo")
    fleet.run(60)
    fleet.deliver()
    fleet.run(60)
    assert fleet.restarted().keys() == {"web", "api"}


def test_a_change_to_another_key_neither_waits_for_a_failure_nor_ends_it(fleet):
    fleet.change(user="one")
    fleet.add("a/web", pod=pods.env("db", "db"))
    fleet.add("a/whole", "StatefulSet")
    fleet.add("b/report", pod=pods.env("db", "user"), outcome=lambda _: "ready", **RECREATE)
    fleet.change(db="typo")
    fleet.run(30)
    fleet.change(user="two")
    fleet.run(90)
    assert fleet.restarted() == {"report": DUE}


@pytest.mark.parametrize("has_times", [True, False])
def test_readers_of_another_writers_secret_are_a_group_too(hooks, fleet, has_times):
    switch_component(hooks)
    write(hooks, "Secret", "theirs", {"key": "first"})
    fleet.add("shop/database", "StatefulSet", AUTO, reads=["theirs"])
    fleet.add("shop/web", annotations=AUTO, reads=["theirs"])
    fleet.run(3)
    for value, restarts in (("typo", [0, 1]), ("second", [1, 2]), ("typo again", [1, 3])):
        write(hooks, "Secret", "theirs", {"key": value})
        if not has_times:
            hooks.cluster.objects[address_of(hooks.secret("theirs"))]["metadata"].pop(
                "managedFields"
            )
        fleet.run(40)
        assert [len(app.restarts) for app in fleet.apps] == restarts


def test_generated_values_are_not_staged_and_do_not_back_off(hooks, fleet):
    generator = made(hooks)
    fleet.add("shop/database", "StatefulSet", reads=["app"])
    fleet.add("shop/web", reads=["app"])
    for revision in range(1, 6):
        fleet.run(20)
        generator.edit(revision=str(revision)).settle()
        fleet.run(DUE[0] + 1)
        assert [len(app.restarts) for app in fleet.apps] == [revision] * 2


def test_waiting_and_failed_restarts_are_counted(hooks, fleet, shop):
    fleet.replicas = [hooks.restart()]
    context = hooks.context
    for value, reasons in (("typo", ["RestartFailed"] * 2 + ["RestartWaiting"] * 3), ("good", [])):
        fleet.change(db=value)
        fleet.run(45)
        assert sorted(each.reason for each in context.deferred_restarts.counts()) == reasons


def test_a_repair_by_hand_frees_its_own_namespace_and_no_other(hooks, fleet):
    fleet.add("shop/web")
    fleet.add("shop/database", "StatefulSet")
    fleet.add("b/worker", **RECREATE)
    fleet.change(db="typo")
    fleet.run(30)
    hooks.edit("db", spec={"suspend": True})
    hooks.settle("db")
    hooks.edit_secret("db", data=encode({"db": "corrected"}))
    fleet.run(90)
    assert [len(app.restarts) for app in fleet.apps] == [2, 1, 0]

    hooks.edit("db", spec={"suspend": False})
    fleet.change(db="corrected")
    fleet.run(20)
    assert fleet.restarted().keys() == {"worker"}


def test_a_stuck_stateful_set_is_told_which_pod_to_delete(fleet):
    database = fleet.add("a/database", "StatefulSet")
    fleet.change(db="typo")
    fleet.run(20)
    command = f"kubectl delete pod {database.pods[0]['metadata']['name']} --namespace a"
    assert command in database.events("RestartFailed")[0]
    fleet.change(db="first")
    fleet.run(20)
    (message,) = database.events("PodsNotReplaced")
    assert command in message
    assert (
        len(database.events("Restarted")),
        health.failure(Workload(database.get())).message,
    ) == (1, message)


def undo(app, earlier):
    """Do what `kubectl rollout undo` does to the workload, whose old pod then stays."""
    workload = app.get() | {"spec": earlier["spec"]}
    if workload["kind"] == "Deployment":
        entry = {"manager": "kubectl", "fieldsV1": fields("metadata", "annotations", BASELINE)}
        workload["metadata"]["annotations"] = earlier["metadata"]["annotations"]
        workload["metadata"]["managedFields"].append(entry)
    app.cluster.put(workload)


@pytest.mark.parametrize("outcome", ["crashing", "unready"])
def test_an_undo_holds_for_the_whole_group_until_the_data_changes(fleet, outcome):
    web = fleet.add("a/web", outcome=lambda values: outcome if values["db"] == "bad" else "ready")
    fleet.add("b/database", "StatefulSet")
    web.edit({"metadata": {"managedFields": [{"manager": "helm", "fieldsV1": {}}]}})
    fleet.run(3)
    earlier = web.get()
    fleet.change(db="bad")
    fleet.run(15)
    undo(web, earlier)
    web.stop(web.pods[-1])
    web.mark = None
    fleet.run(200)
    assert (fleet.restarted(), web.baseline.restart.state) == ({"web": DUE}, RestartState.UNDONE)
    fleet.change(db="good")
    fleet.run(40)
    assert (web.restarts, len(fleet.restarted()["database"])) == (DUE, 1)


def test_an_undo_holds_on_a_stateful_set_whose_new_pods_look_healthy(fleet):
    database = fleet.add(
        "a/database", "StatefulSet", updateStrategy={"rollingUpdate": {"partition": 1}}
    )
    fleet.run(3)
    earlier, old_pod = database.get(), database.pods[0]
    fleet.change(db="wrong")
    fleet.run(30)
    database.cluster.restore(old_pod)
    undo(database, earlier)
    fleet.run(60)
    assert LAST_RESTARTED not in database.get()["spec"]["template"]["metadata"]["annotations"]


def test_a_source_that_keeps_changing_backs_off_up_to_ten_minutes(hooks, fleet):
    web, restarts = fleet.add("a/web"), []
    for number in range(80):
        fleet.change(db=str(number))
        for _ in range(3):
            fleet.run(1)
            restarts += [hooks.clock.seconds] * len(web.restarts)
            web.restarts.clear()
            hooks.clock.advance(9)
    gaps = [round(later - earlier) for earlier, later in itertools.pairwise(restarts)]
    wanted = [30, 30, 60, 120, 240, 480, 600, 600]
    assert all(least <= gap <= least + 30 for gap, least in zip(gaps, wanted, strict=True)), gaps
    assert any("keeps changing" in message for message in web.events("RestartWaiting"))

    hooks.clock.advance(600)
    fleet.run(1)
    hooks.clock.advance(700)
    for value in ("calm", "again"):
        fleet.change(db=value)
        fleet.run(20)
        assert web.restarts == DUE


def test_neither_a_failed_rollout_nor_another_source_is_delayed_by_the_backoff(fleet):
    web = fleet.add("a/web", reads=("db", "mail"))
    for title, value in [*(("db", text) for text in ("1", "2", "typo", "3")), ("mail", "1")]:
        fleet.change(title=title, **{title: value})
        fleet.run(20)
        assert web.restarts == DUE


def test_a_damaged_lease_holds_nobody_up_and_an_old_one_is_deleted(hooks, fleet, shop):
    fleet.change(db="second")
    fleet.run(30)
    (lease,) = leases(hooks)
    lease["metadata"]["annotations"][RESTART_GROUP] = json.dumps({"turns": [{"uid": 1}]})
    fleet.change(db="third")
    fleet.run(30)
    assert fleet.restarted().keys() == shop.keys()
    fleet.add("a/mailer", reads=("mail",))
    hooks.clock.advance(4 * 86400)
    fleet.run(3)
    fleet.change(title="mail", mail="second")
    fleet.run(10)
    assert [address_of(each) != address_of(lease) for each in leases(hooks)] == [True]


@pytest.mark.parametrize("seed", range(6))
def test_whatever_is_lost_a_typo_reaches_two_readers_and_a_good_value_each_once(
    hooks, fleet, monkeypatch, seed
):
    """Readers of one or both of two items, in any order, with lost writes and new replicas."""
    rng, patch = random.Random(seed), hooks.cluster.patch
    for number in range(rng.randint(4, 12)):
        options = rng.choice([{}, {}, RECREATE, {"probe": False}, {"kind": "StatefulSet"}])
        reads = rng.choice([("db",), ("mail",), ("db", "mail")])
        fleet.add(f"{rng.choice('abc')}/app-{number}", reads=reads, **options)
    fleet.add("a/safe")
    fleet.order = lambda apps: rng.sample(apps, len(apps))

    def unreliable(target, change):
        fate = rng.random()
        stored = patch(target, change) if fate > 0.1 else None
        if fate < 0.2:  # The request was lost, or its reply.
            fleet.replicas[0] = hooks.restart()
            raise Outdated("lost")
        return stored

    def run(seconds):
        with monkeypatch.context() as patched:
            patched.setattr(hooks.cluster, "patch", unreliable)
            fleet.run(seconds)

    fleet.change(db="typo")
    run(40)
    assert 1 <= len(fleet.restarted()) <= 2
    risks = {health.risk(Workload(app.get())) for app in fleet.apps if app.restarts}
    assert risks == {health.Risk.SAFE}

    hooks.account.edit(fleet.items["mail"], {"mail": "second"})
    fleet.change(db="second")
    run(90)
    assert [len(app.restarts) for app in fleet.apps] == [1] * len(fleet.apps)
    assert all(app.baseline.restart.state is RestartState.HEALTHY for app in fleet.apps)


@pytest.mark.parametrize("options", [{}, RECREATE])
@pytest.mark.parametrize(("value", "restarts"), [("first", 0), ("corrected", 1)])
def test_a_secret_that_gets_the_correction_late_keeps_its_readers_from_the_typo(
    fleet, options, value, restarts
):
    web = fleet.add("a/web", **options)
    database = fleet.add("b/database", "StatefulSet", outcome=lambda _: "ready")
    fleet.change(db="typo")
    fleet.run(20)
    assert fleet.restarted().keys() == {"web"}
    fleet.change("a", db=value)
    fleet.run(40)
    assert (fleet.restarted(), web.baseline.restart.state) == ({"web": DUE}, RestartState.HEALTHY)
    fleet.deliver()
    fleet.run(20)
    assert (len(database.restarts), database.baseline.hold) == (restarts, None)


def test_a_failure_that_another_key_mends_frees_the_readers_of_the_first(fleet):
    fleet.change(user="one")
    fleet.add("a/web", outcome=lambda values: "crashing" if values["user"] == "typo" else "ready")
    fleet.add("b/database", "StatefulSet", pod=pods.env("db", "db"), outcome=lambda _: "ready")
    fleet.change(db="second", user="typo")
    fleet.run(20)
    assert fleet.restarted().keys() == {"web"}
    fleet.change(user="two")
    fleet.run(30)
    assert fleet.restarted().keys() == {"web", "database"}


def test_a_safe_reader_that_backs_off_still_goes_first(fleet):
    fleet.add("a/web")
    fleet.add("b/worker", **RECREATE)
    for value in ("typo", "first", "second"):
        fleet.change(db=value)
        fleet.run(32)
    fleet.change(db="another typo")
    fleet.run(70)
    assert fleet.restarted().keys() == {"web"}


def test_a_source_that_never_stops_changing_reaches_the_least_safe_reader_too(fleet):
    fleet.add("a/web")
    worker = fleet.add("b/worker", **RECREATE)
    for number in range(40):
        fleet.change(db=str(number))
        fleet.run(10)
        if worker.restarts:
            break
    assert worker.restarts


def test_a_failed_reader_whose_window_has_closed_does_not_hold_up_the_correction(fleet):
    web = fleet.add("a/web")
    fleet.add("a/worker", **RECREATE)
    fleet.change(db="typo")
    fleet.run(20)
    web.edit({"metadata": {"annotations": window("never")}})
    fleet.change(db="corrected")
    fleet.run(20)
    assert fleet.restarted().keys() == {"worker"}


def test_a_first_reader_whose_restart_is_refused_holds_nobody_up(fleet):
    web = fleet.add("a/web")
    fleet.add("b/worker", **RECREATE)
    with refusing_to_restart(web, Forbidden("An admission policy has denied the request.")):
        fleet.change(db="second")
        fleet.run(60)
    assert fleet.restarted().keys() == {"worker"}
    fleet.run(10)
    assert len(web.restarts) == 1


@pytest.mark.parametrize(("error", "restarts"), [(Forbidden, 1), (ClusterError, 0)])
def test_a_first_reader_that_cannot_be_read_is_named_in_no_event(
    hooks, fleet, monkeypatch, error, restarts
):
    web, get = fleet.add("a/web"), hooks.cluster.get
    worker = fleet.add("b/worker", **RECREATE)
    fleet.change(db="second")
    fleet.run(DUE[0] + 2)
    fleet.apps.remove(web)

    def refuse(address):
        if address == web.address:
            raise error('The Deployment "web" cannot be read.')
        return get(address)

    monkeypatch.setattr(hooks.cluster, "get", refuse)
    fleet.run(20)
    assert not any("web" in message for message in worker.events("RestartFailed"))
    assert len(worker.restarts) == restarts


def test_a_lost_key_with_no_time_stops_at_two_readers_that_see_it_at_different_times(hooks, fleet):
    switch_component(hooks)
    write(hooks, "Secret", "theirs", {"db": "first", "user": "one"})
    for name in ("one", "two", "three", "four"):
        fleet.add(f"shop/{name}", annotations=AUTO, reads=["theirs"])
        fleet.apps[-1].outcome = lambda values: "ready" if "user" in values else "crashing"
    fleet.run(3)
    secret = hooks.cluster.get(Address("v1", "Secret", "shop", "theirs"))
    hooks.cluster.put(secret | {"data": encode({"db": "first"})})
    fleet.order = lambda apps: apps[:1]
    fleet.run(3)
    fleet.order = list
    fleet.run(70)
    assert len(fleet.restarted()) == 2


def test_a_change_to_a_second_item_of_a_secret_does_not_hide_a_typo_in_the_first(hooks, fleet):
    fleet.add("a/web")
    fleet.ask("shop", "db")
    hooks.edit("db", spec={"data": {"db": "{{ db }}", "mail": "op://./mail/mail"}})
    hooks.settle("db")
    worker = fleet.add("shop/worker", **RECREATE)
    fleet.change(db="typo")
    fleet.change(title="mail", mail="second")
    fleet.run(40)
    assert fleet.restarted().keys() == {"web"}
    fleet.change(db="corrected")
    fleet.run(40)
    assert len(worker.restarts) == 1


def test_a_pod_that_got_the_typo_while_it_waited_is_replaced_when_the_old_value_is_back(fleet):
    fleet.add("a/web")
    worker = fleet.add("b/worker", **RECREATE)
    fleet.change(db="typo")
    fleet.run(20)
    metadata = worker.pods[0]["metadata"]
    later = {"name": "later", **{key: metadata[key] for key in ("namespace", "labels")}}
    later["ownerReferences"] = metadata["ownerReferences"]
    worker.pods.append(worker.cluster.put(worker.pods[0] | {"metadata": later}))
    worker.become("unready")
    fleet.run(10)
    assert not worker.restarts
    fleet.change(db="first")
    fleet.run(40)
    assert len(worker.restarts) == 1


def test_a_pod_that_crashes_after_eight_ready_seconds_is_a_failure(fleet):
    web = fleet.add("a/web")
    fleet.add("b/worker", **RECREATE)
    fleet.change(db="second")
    fleet.run(DUE[0] + 8)
    web.become("crashing")
    fleet.run(30)
    assert (fleet.restarted(), len(web.events("RestartFailed"))) == ({"web": DUE}, 1)


def test_a_second_typo_reaches_the_same_two_readers(fleet, shop):
    fleet.add("c/site")
    for value in ("typo", "another typo"):
        fleet.change(db=value)
        fleet.run(45)
        assert fleet.restarted().keys() == {"web", "api"}


def test_readers_of_a_config_map_are_a_group_too(hooks, fleet):
    switch_component(hooks)
    write(hooks, "ConfigMap", "theirs", {"key": "first"})
    pod = {"containers": [{"name": "app", "envFrom": [{"configMapRef": {"name": "theirs"}}]}]}
    for name, options in (("worker", RECREATE), ("web", {})):
        fleet.add(f"shop/{name}", annotations=AUTO, reads=(), pod=pod, **options)
    fleet.run(3)
    for value, outcome, restarts in (("typo", "crashing", [0, 1]), ("second", "ready", [1, 2])):
        write(hooks, "ConfigMap", "theirs", {"key": value})
        for app in fleet.apps:
            app.next_sync, app.outcome = 0, lambda _, outcome=outcome: outcome
        fleet.run(40)
        assert [len(app.restarts) for app in fleet.apps] == restarts


@pytest.mark.parametrize(("value", "others"), [("typo", set()), ("second", {"site", "database"})])
def test_a_first_reader_of_one_changed_key_does_not_clear_another(fleet, value, others):
    fleet.change(user="one")
    fleet.add("a/report", pod=pods.env("db", "user"), outcome=lambda _: "ready")
    for address in ("b/web", "c/api", "c/site"):
        fleet.add(address, pod=pods.env("db", "db"))
    fleet.add("a/database", "StatefulSet")
    fleet.change(db=value, user="two")
    fleet.run(60)
    assert fleet.restarted().keys() == {"report", "web", "api"} | others


def test_readers_of_many_different_keys_follow_after_three_trials(fleet):
    keys = [f"key{number}" for number in range(8)]
    fleet.change(**dict.fromkeys(keys, "first"))
    for key in keys:
        fleet.add(f"a/{key}", pod=pods.env("db", key))
    fleet.change(**dict.fromkeys(keys, "second"))
    fleet.run(55)
    starts = sorted(at for (at,) in fleet.restarted().values())
    gaps = [later - earlier >= 10 for earlier, later in itertools.pairwise(starts)]
    assert gaps == [True] * 3 + [False] * 4


def test_a_failure_with_a_key_that_works_elsewhere_holds_no_reader_of_another_key(fleet):
    fleet.change(user="one")
    fleet.add("a/web", pod=pods.env("db", "db"), outcome=once("crashing"))
    fleet.add("b/api", pod=pods.env("db", "db"))
    database = fleet.add("a/database", "StatefulSet")
    fleet.change(db="second", user="two")
    fleet.run(40)
    assert len(database.restarts) == 1


@pytest.mark.parametrize("outage", [0, 3600])
@pytest.mark.parametrize(("returns", "second"), [(True, "api"), (False, "site")])
def test_the_second_try_waits_some_minutes_for_a_namespace_whose_syncs_lag(
    hooks, fleet, outage, returns, second
):
    web = fleet.add("a/web", outcome=once("unready"))
    fleet.add("a/site")
    fleet.add("b/api")
    fleet.change(db="typo")
    fleet.run(DUE[0] + 2)
    fleet.order = lambda apps: apps[:2]
    web.become("crashing")
    hooks.clock.advance(outage or 30)
    fleet.run(30)
    assert fleet.restarted().keys() == {"web"}
    if returns:
        fleet.order = list
    fleet.run(15 if returns else 300)
    assert fleet.restarted().keys() == {"web", second}


@pytest.mark.parametrize("outage", [6, 15])
def test_an_outage_does_not_use_up_the_time_for_safer_readers_to_queue(fleet, outage):
    fleet.add("a/database", "StatefulSet")
    fleet.add("b/web")
    fleet.change(db="typo")
    for synced, seconds in ((1, 1), (0, outage), (2, 30)):
        fleet.order = lambda apps, synced=synced: apps[:synced]
        fleet.run(seconds)
    assert fleet.restarted().keys() == {"web"}


def test_an_unused_turn_for_an_earlier_value_gives_no_second_trial(fleet):
    web, api = fleet.add("a/web"), fleet.add("b/api")
    with refusing_to_restart(web, Outdated("The Deployment has changed.")):
        fleet.change("a", db="second")
        fleet.run(7)
        fleet.deliver("b")
        fleet.order = lambda _: [api]
        fleet.change(db="third")
        fleet.run(5)
    fleet.order = list
    fleet.run(30)
    assert web.restarts[0] >= api.restarts[0] + health.UP_SECONDS


@pytest.mark.parametrize(("has_other", "wanted"), [(False, {"worker": [0]}), (True, {"web": [0]})])
def test_with_no_delay_only_a_reader_that_is_alone_skips_the_wait_for_a_safer_one(
    hooks, fleet, has_other, wanted
):
    switch_component(hooks)
    for name in ("theirs", "unchanged"):
        write(hooks, "Secret", name, {name: "first"})
    fleet.replicas = [hooks.restart(RESTART_DELAY=0)]
    fleet.add("shop/worker", annotations=AUTO, reads=["theirs", "unchanged"], **RECREATE)
    fleet.add("shop/web", annotations=AUTO, reads=["theirs" if has_other else "unchanged"])
    fleet.run(3)
    fleet.second = 0
    write(hooks, "Secret", "theirs", {"theirs": "typo"})
    fleet.run(20)
    assert fleet.restarted() == wanted


OTHER_KINDS = pytest.mark.parametrize("kind", ["DaemonSet", "Rollout"])


@OTHER_KINDS
@pytest.mark.parametrize(("value", "restarts"), [("second", 1), ("typo", 0)])
def test_a_daemon_set_or_rollout_waits_for_a_safer_reader(fleet, kind, value, restarts):
    agent, web = fleet.add("a/agent", kind), fleet.add("b/web")
    fleet.change(db=value)
    fleet.run(DUE[0] + 10)
    assert fleet.restarted() == {"web": DUE}
    fleet.run(30)
    assert (len(agent.restarts), len(web.restarts)) == (restarts, 1)
    assert ("restartAt" in agent.get()["spec"]) == (kind == "Rollout" and restarts == 1)


@OTHER_KINDS
@pytest.mark.parametrize(("value", "others"), [("first", 0), ("corrected", 1)])
def test_a_daemon_set_or_rollout_that_fails_first_stops_the_rest(fleet, kind, value, others):
    database = fleet.add("b/database", "StatefulSet", replicas=2)
    agent = fleet.add("a/agent", kind, replicas=2)
    fleet.change(db="typo")
    fleet.run(40)
    assert fleet.restarted().keys() == {"agent"}
    (message,) = agent.events("RestartFailed")
    assert 'the new pod "agent-' in message
    fleet.change(db=value)
    fleet.run(140)  # Only one of its two pods is played, and counts once it has been up for 120 s.
    assert (agent.restarts, len(database.restarts)) == (DUE, others)
    assert agent.baseline.restart.state is RestartState.HEALTHY


def test_a_rollout_keeps_its_turn_until_its_new_pod_is_up_whatever_its_status_says(fleet):
    fleet.add("a/first")
    for number in range(11):
        fleet.add(f"b/rollout-{number}", "Rollout", outcome=once("unready"))
    fleet.change(db="second")
    fleet.run(20)
    for app in fleet.apps[1:]:
        app.edit({"status": dict.fromkeys(("replicas", "updatedReplicas", "readyReplicas"), 1)})
    fleet.run(10)
    assert len(fleet.restarted()) == 11


def test_a_daemon_set_that_replaces_no_pod_is_no_first_reader(fleet):
    agent = fleet.add("a/agent", "DaemonSet", updateStrategy={"type": "OnDelete"})
    fleet.add("b/worker", **RECREATE)
    fleet.change(db="second")
    fleet.run(10)
    assert fleet.restarted().keys() == {"agent", "worker"}
    assert "OnDelete" in agent.events("PodsNotReplaced")[0]


@pytest.mark.parametrize("late_for", [1, 5])
def test_a_secret_that_skips_the_wrong_version_gives_no_third_try(hooks, late_for):
    """The item is saved again with the same typo, before the namespace `b` has got it."""
    fleet = Fleet(hooks)
    for address in ("a/first", "a/waits", "b/second", "b/third"):
        fleet.add(address)
    fleet.change(only="a", db="typo")
    fleet.run(late_for - 1)
    hooks.account.edit(fleet.items["db"], {})
    fleet.deliver()
    fleet.run(120)
    tried = fleet.restarted().keys()
    assert (len(tried & {"second", "third"}), "first" in tried) == (1, True)
