"""When a restart comes, while a Secret keeps changing."""

import itertools

import pytest

from ophooks.settings import SettingError
from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.readers import Reader
from tests.quick.helpers.reloading import Follower, switch_component
from tests.support import pods
from tests.support.api import encode
from tests.support.reloader import AUTO


def touch(hooks, value):
    hooks.cluster.put(merged(hooks.secret(), {"data": encode({"theirs": str(value)})}), "other")


def seconds_of_restarts(hooks, web, each_second, replicas=1, seconds=60):
    """Sync once a second, at each replica in turn. Return when the restarts came."""
    clients, restarts = itertools.cycle([hooks.restart() for _ in range(replicas)]), []
    for second in range(seconds):
        each_second(second)
        hooks.client = next(clients)
        restarts += [second] if web.sync() else []
        hooks.clock.advance(1)
    return restarts


@pytest.fixture
def item_id(hooks):
    return hooks.synced({"read": "first", "unread": "first"})


def reader(hooks, reads):
    web = Reader(hooks, reads)
    assert not web.settle()
    return web


@pytest.mark.parametrize("replicas", [1, 3])
def test_another_writers_key_that_is_not_read_adds_no_time(hooks, item_id, replicas):
    web = reader(hooks, pods.env("app", "read"))
    web.rotate(item_id, read="second")
    assert seconds_of_restarts(hooks, web, lambda n: touch(hooks, n // 3), replicas) == [3]


def test_our_own_key_that_is_not_read_adds_no_time(hooks, item_id):
    web = reader(hooks, pods.env("app", "read"))

    def rotate(second):
        web.rotate(item_id, read="second", unread=str(second))

    assert seconds_of_restarts(hooks, web, rotate, seconds=30) == [3]


@pytest.mark.parametrize("replicas", [1, 2, 5])
@pytest.mark.parametrize("writer", ["ophooks", "other"])
def test_endless_changes_to_what_is_read_restart_within_30_seconds(
    hooks, item_id, writer, replicas
):
    web = reader(hooks, pods.env_from("app"))

    def change(second):
        web.rotate(item_id, read=str(second)) if writer == "ophooks" else touch(hooks, second // 3)

    restarts = seconds_of_restarts(hooks, web, change, replicas)
    assert len(restarts) == 2
    assert all(20 <= later - earlier <= 30 for earlier, later in itertools.pairwise([0, *restarts]))


def test_changes_that_follow_each_other_give_one_restart(hooks, item_id):
    web = reader(hooks, pods.env_from("app"))

    def change(second):
        if second in (0, 2, 4):
            web.rotate(item_id, read=str(second))

    # The replica that did not see the last change come counts from the end of its second.
    assert seconds_of_restarts(hooks, web, change, replicas=2) == [8]
    assert len(web.patches()) == 2  # The baseline and the restart.


@pytest.mark.parametrize(
    ("spec", "late_by", "restarts"),
    [({}, 10, [13]), ({}, 30, [20, 33]), ({"updates": "Once"}, 10, [3])],
)
def test_a_rotation_waits_for_the_other_secrets_of_its_item(
    hooks, item_id, spec, late_by, restarts
):
    hooks.ask("App", "late", spec=spec)
    hooks.settle("late")
    web = reader(hooks, pods.env_from("app", "late"))
    web.rotate(item_id, read="second")

    def sync_the_other(second):
        if second == late_by:
            hooks.tick()
            hooks.settle("late")

    assert seconds_of_restarts(hooks, web, sync_the_other) == restarts


def test_a_change_that_was_taken_back_does_not_hurry_the_next(hooks, item_id):
    web = reader(hooks, pods.env_from("app"))
    values = {0: "second", 2: "first", 30: "third"}

    def change(second):
        if second in values:
            web.rotate(item_id, read=values[second])

    assert seconds_of_restarts(hooks, web, change) == [33]


def test_a_restart_backs_off_while_metacontroller_sends_the_same_old_workload(hooks, item_id):
    def outdated_request():
        request = hooks.metacontroller.request(hooks.deployment("web"))
        hooks.cluster.put(merged(hooks.deployment("web"), {"status": {"replicas": next(counts)}}))
        return request

    def wait(request):
        return hooks.metacontroller.send(request).json["resyncAfterSeconds"]

    web, counts = reader(hooks, pods.env("app", "read")), itertools.count(1)
    web.rotate(item_id, read="second")
    assert not web.sync()
    hooks.let_data_settle()
    request = outdated_request()
    assert [wait(request) for _ in range(6)] == [0.5, 1, 2, 4, 5, 5]
    assert wait(outdated_request()) == 0.5
    assert web.sync()


def test_with_no_delay_a_change_restarts_at_once_and_a_second_in_that_second_is_not_lost(
    hooks, item_id
):
    web = reader(hooks, pods.env_from("app"))
    hooks.restart(RESTART_DELAY=0)
    web.rotate(item_id, read="second")
    assert web.sync()
    web.rotate(item_id, read="third")
    assert not web.sync()
    hooks.clock.advance(1)
    assert web.sync()


@pytest.mark.parametrize("delay", [0, 3])
def test_an_edit_that_we_repair_restarts_nothing_under_reloaders_annotation(hooks, item_id, delay):
    switch_component(hooks)
    web = Follower(hooks, pods.env_from("app"), AUTO)
    hooks.restart(RESTART_DELAY=delay)
    hooks.edit_secret(data=encode({"read": "by hand"}))
    assert not web.sync()
    hooks.clock.advance(5)
    assert not web.sync()
    hooks.settle()
    assert not web.settle()


@pytest.mark.parametrize("text", ["-1", "16", "0.5", "3s"])
def test_the_delay_is_whole_seconds_up_to_15(hooks, text):
    with pytest.raises(SettingError, match=r"RESTART_DELAY .* from 0 to 15"):
        hooks.restart(RESTART_DELAY=text)
