"""When a restart comes, while a Secret keeps changing."""

import itertools

import pytest

from tests.quick.helpers.fake_cluster import merged
from tests.quick.helpers.readers import Reader
from tests.support import pods
from tests.support.api import encode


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
    assert seconds_of_restarts(hooks, web, lambda n: touch(hooks, n // 3), replicas) == [6]


def test_our_own_key_that_is_not_read_adds_no_time(hooks, item_id):
    web = reader(hooks, pods.env("app", "read"))

    def rotate(second):
        web.rotate(item_id, read="second", unread=str(second))

    assert seconds_of_restarts(hooks, web, rotate, seconds=30) == [6]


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
        if second in (0, 5, 10):
            web.rotate(item_id, read=str(second))

    assert seconds_of_restarts(hooks, web, change, replicas=2) == [16]
    assert len(web.patches()) == 2  # The baseline and the restart.


def test_a_change_that_was_taken_back_does_not_hurry_the_next(hooks, item_id):
    web = reader(hooks, pods.env_from("app"))
    values = {0: "second", 2: "first", 30: "third"}

    def change(second):
        if second in values:
            web.rotate(item_id, read=values[second])

    assert seconds_of_restarts(hooks, web, change) == [36]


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
