"""A replica's clock ran ahead and was corrected. What it stored then stalls nothing."""

from datetime import timedelta

import pytest

from ophooks.kube.objects import timestamp
from ophooks.restart.baselines import RestartState
from tests.quick.helpers.fleet import RECREATE, Fleet
from tests.quick.helpers.reloading import switch_component, write
from tests.support.reloader import AUTO


@pytest.fixture
def fleet(hooks):
    """Its one replica is 1,000 s ahead until `correct` is called."""
    fleet = Fleet(hooks)
    fleet.replicas, context = [hooks.restart()], hooks.context
    context.now = lambda: hooks.clock.now() + timedelta(seconds=1000)
    fleet.correct = lambda: setattr(context, "now", hooks.clock.now)
    return fleet


def assert_at_rest(fleet):
    """One sync stores the corrected time, and the next ones write nothing."""
    writes = []
    for _ in range(3):
        for app in fleet.apps:
            app.next_sync = 0
        fleet.run(2)
        writes.append(len(fleet.hooks.cluster.patches))
    assert len(set(writes)) == 1
    assert all(app.baseline.restart.at <= fleet.hooks.clock.now() for app in fleet.apps)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "Rollout"])
def test_the_next_change_restarts_in_time(fleet, kind):
    web = fleet.add("a/web", kind)
    fleet.change(db="second")
    fleet.run(5)
    assert len(web.restarts) == 1
    fleet.correct()
    fleet.run(20)
    assert web.baseline.restart.state is RestartState.HEALTHY
    assert web.get()["spec"].get("restartAt", "") <= timestamp(fleet.hooks.clock.now())
    assert_at_rest(fleet)
    fleet.change(db="third")
    fleet.run(20)
    assert web.restarts == [3]


@pytest.mark.parametrize("seconds_ahead", [1, 2, 6])
@pytest.mark.parametrize(("value", "restarted"), [("second", {"web", "worker"}), ("typo", {"web"})])
def test_a_staged_restart_goes_on(fleet, seconds_ahead, value, restarted):
    fleet.add("a/web")
    fleet.add("b/worker", **RECREATE)
    fleet.change(db=value)
    fleet.run(seconds_ahead)
    fleet.correct()
    fleet.run(30)
    assert {name: len(at) for name, at in fleet.restarted().items()} == dict.fromkeys(restarted, 1)
    fleet.apps[:] = [app for app in fleet.apps if app.restarts]
    assert_at_rest(fleet)


def test_a_healthy_restart_from_the_future_clears_no_later_change_of_a_secret(hooks, fleet):
    switch_component(hooks)
    write(hooks, "Secret", "theirs", {"key": "first"})
    for name, options in (("web", {}), ("worker", RECREATE)):
        fleet.add(f"shop/{name}", annotations=AUTO, reads=["theirs"], **options)
    for value in ("first", "second", "typo"):
        write(hooks, "Secret", "theirs", {"key": value})
        fleet.run(45)
        if value == "second":
            fleet.correct()
    assert [len(app.restarts) for app in fleet.apps] == [2, 1]


def test_a_restart_that_a_user_has_scheduled_on_a_rollout_keeps_its_time(fleet):
    fleet.correct()
    web = fleet.add("a/web", "Rollout")
    fleet.change(db="second")
    fleet.run(5)
    web.mark = later = "2030-01-01T00:00:00Z"
    web.edit({"spec": {"restartAt": later}})
    fleet.run(20)
    assert web.baseline.restart.state is RestartState.HEALTHY
    assert web.get()["spec"]["restartAt"] == later
