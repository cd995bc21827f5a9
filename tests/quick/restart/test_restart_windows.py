"""A change outside the restart window waits, and gives one rollout when the window opens."""

from datetime import datetime, timedelta

import pytest

from ophooks.base.metadata_keys import AUTO_RESTART, BASELINE, ITEM_NAME, ITEM_PATH
from tests.quick.helpers.fake_cluster import address_of
from tests.quick.helpers.fake_metacontroller import FakeMetacontroller
from tests.quick.helpers.harness import HOOK_TOKEN, NAMESPACE, START
from tests.quick.helpers.readers import ON
from tests.quick.helpers.reloading import Follower, events, switch_component, write
from tests.support import pods
from tests.support.reloader import AUTO, both, named, window

HOUR = 3600
NIGHT, ALWAYS, NEVER = window("02:00-04:00"), window("00:00-24:00"), window("never")
OFF = {AUTO_RESTART: "false"}
WHOLE = pods.env_from("app")


def annotate_namespace(hooks, annotations):
    metadata = {"name": NAMESPACE, "uid": NAMESPACE, "annotations": annotations}
    hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})


def reasons(hooks):
    return [reason for _, reason, _ in events(hooks)]


def waiting(hooks):
    lines = hooks.client.get("/metrics").text.splitlines()
    return [line for line in lines if line.startswith("ophooks_restarts_waiting{")]


@pytest.fixture
def web(hooks):
    """A Deployment whose ConfigMap has changed, two hours before its window."""
    switch_component(hooks)
    for kind in ("Secret", "ConfigMap"):
        write(hooks, kind, values={"key": "1"})
    web = Follower(hooks, both(), AUTO | NIGHT)
    write(hooks, "ConfigMap", values={"key": "2"})
    assert web.settle() == 0
    web.edit({}, "metadata", "annotations", BASELINE, manager="ophooks")
    return web


@pytest.mark.parametrize(
    ("text", "now", "opening"),
    [
        ("Thu 00:00-01:00", "2025-01-01 22:00Z", "2025-01-02 00:00Z"),
        ("Wed 23:30-00:30 Europe/Berlin", "2025-01-01 20:00Z", "2025-01-01 22:30Z"),
        ("02:30-04:00 Europe/Berlin", "2025-03-29 23:00Z", "2025-03-30 01:00Z"),
        ("04:00-05:00 Europe/Berlin", "2025-03-29 23:00Z", "2025-03-30 02:00Z"),
        ("02:00-04:00 Europe/Berlin", "2025-10-25 22:00Z", "2025-10-26 00:00Z"),
        ("03:00-04:00 Europe/Berlin", "2025-10-25 23:30Z", "2025-10-26 02:00Z"),
    ],
)
def test_one_rollout_comes_as_the_window_opens_without_the_component(hooks, text, now, opening):
    now, opening = map(datetime.fromisoformat, (now, opening))
    hooks.clock.advance((now - START).total_seconds())
    item_id = hooks.synced()
    web = Follower(hooks, WHOLE, ON | window(text))
    web.rotate(item_id, key="two")
    assert web.run_until_restart(600) is None
    hooks.restart()
    assert web.run_until_restart(600) is None
    assert waiting(hooks) == [
        'ophooks_restarts_waiting{kind="Deployment",namespace="shop",uid="web"} 1.0'
    ]
    assert timedelta() <= web.run_until_restart(4 * HOUR) - opening < timedelta(seconds=1)
    assert (waiting(hooks), web.run_until_restart(2 * HOUR)) == ([], None)
    (event_type, reason, message), restarted = events(hooks)
    assert (event_type, reason, restarted[1]) == ("Normal", "RestartWaiting", "Restarted")
    assert message.endswith(f'the window "{text}", at {opening:%FT%TZ}.')
    assert len(web.patches()) == 3  # The baseline, the note that it waits, and the restart.


def test_further_changes_join_the_restart_and_one_inside_the_window_does_not_wait(hooks, web):
    for kind in ("ConfigMap", "Secret"):
        write(hooks, kind, values={"key": "3"})
        assert (web.sync(), len(waiting(hooks)), web.settle()) == (False, 1, 0)
    assert reasons(hooks) == ["RestartWaiting"] * 2  # One for each source.
    assert web.run_until_restart(3 * HOUR).hour == 2
    assert web.settle() == 0
    write(hooks, "Secret", values={"key": "4"})
    assert web.settle() == 1


def test_a_change_that_is_undone_gives_no_rollout(hooks, web):
    write(hooks, "ConfigMap", values={"key": "1"})
    assert (web.sync(), waiting(hooks)) == (False, [])
    assert web.run_until_restart(3 * HOUR) is None
    assert "waiting" not in web.get()["metadata"]["annotations"][BASELINE]


@pytest.mark.parametrize(("is_undone", "restarts"), [(False, 0), (True, 1)])
def test_somebody_elses_rollout_ends_the_wait(hooks, web, is_undone, restarts):
    web.change_template(metadata={"annotations": {"kubectl.kubernetes.io/restartedAt": "now"}})
    hooks.clock.advance(web.wait())
    web.add_pod("new")
    assert (web.run_until_restart(10), waiting(hooks)) == (None, [])
    if is_undone:
        write(hooks, "ConfigMap", values={"key": "1"})
    assert bool(web.run_until_restart(3 * HOUR)) == restarts


def test_a_later_write_to_metadata_does_not_outdate_new_pods(hooks, web):
    hooks.cluster.delete(address_of(web.first_pod))
    web.add_pod("new")
    hooks.let_data_settle()
    write(hooks, "ConfigMap", annotations={"note": "new"})
    assert web.run_until_restart(3 * HOUR) is None


def test_a_wait_outlasts_the_hook_token(hooks, web):
    hooks.metacontroller = FakeMetacontroller(
        hooks.cluster,
        lambda body, route: hooks.post(body, "new", route.replace("workloads", "reloader")),
    )
    for tokens in (f"{HOOK_TOKEN}\nnew", "new"):
        hooks.restart(HOOK_TOKEN=tokens)
        assert web.settle() == 0
    assert web.run_until_restart(3 * HOUR).hour == 2
    assert reasons(hooks) == ["RestartWaiting", "Restarted"]


def test_a_source_that_is_named_meanwhile_is_followed_at_once(hooks, web):
    write(hooks, "Secret", "other", {"key": "1"})
    web.annotate(named("Secret", "other"))
    assert web.settle() == 0
    write(hooks, "Secret", "other", {"key": "2"})
    write(hooks, "ConfigMap", values={"key": "1"})
    assert web.run_until_restart(3 * HOUR).hour == 2


def test_a_window_that_passed_while_we_were_down_is_not_made_up_for(hooks, web):
    hooks.clock.advance(5 * HOUR)
    hooks.restart()
    assert web.settle() == 0
    hooks.clock.advance(21 * HOUR)
    assert web.sync()


@pytest.mark.parametrize(("of_namespace", "restarts"), [(NEVER, 0), (ALWAYS, 1)])
def test_a_window_wins_over_every_switch(hooks, of_namespace, restarts):
    item_id = hooks.synced(metadata={"annotations": ON})
    annotate_namespace(hooks, of_namespace)
    web = Follower(hooks, WHOLE, {})
    web.rotate(item_id, key="two")
    assert web.settle() == restarts
    assert reasons(hooks) == ["Restarted" if restarts else "RestartWaiting"]


def test_a_window_that_cannot_be_read_says_so_and_loses_no_restart(hooks):
    item_id = hooks.synced()
    annotate_namespace(hooks, window("Mon-Fri 2-4"))
    web = Follower(hooks, WHOLE, ON)
    ((event_type, reason, message),) = events(hooks)
    assert (event_type, reason) == ("Warning", "InvalidSpec")
    assert "on the Namespace cannot be read, so nothing is restarted" in message
    web.rotate(item_id, key="two")
    assert web.run_until_restart(HOUR) is None
    annotate_namespace(hooks, {})
    assert web.sync()


def test_a_copy_of_the_namespace_from_before_its_window_lets_no_restart_through(hooks):
    item_id = hooks.synced()
    annotate_namespace(hooks, {})
    web = Follower(hooks, WHOLE, ON)
    web.rotate(item_id, key="two")
    hooks.let_data_settle()
    lagging = hooks.cluster.snapshot()
    annotate_namespace(hooks, NEVER)
    hooks.metacontroller.sync(web.get(), lagging)
    assert reasons(hooks) == ["RestartWaiting"]


def test_a_workload_that_only_asks_for_a_secret_is_told_of_its_namespace(hooks):
    annotate_namespace(hooks, NEVER)
    web = Follower(hooks, {}, {ITEM_PATH: "vaults/Prod/items/App", ITEM_NAME: "app"})
    assert list(hooks.metacontroller.request(web.get())["related"]) == ["Namespace.v1"]


@pytest.mark.parametrize("on_template", [False, True])
def test_a_workloads_no_beats_the_secrets_yes(hooks, on_template):
    item_id = hooks.synced(metadata={"annotations": ON})
    web = Follower(hooks, WHOLE, {} if on_template else OFF, "StatefulSet")
    if on_template:
        web.edit({"spec": {"template": {"metadata": {"annotations": OFF}}}}, "spec", "template")
    web.rotate(item_id, key="two")
    assert (web.settle(), events(hooks)) == (0, [])
