"""Argo Rollouts, through the optional component. The tests before this one run without it."""

from datetime import datetime

import pytest

from tests.cluster.rollouts import ON, Rollouts
from tests.cluster.strategies import dynamic_only
from tests.support import install, pods
from tests.support.waiting import eventually


# The cluster is shared, so its roles must go on allowing what other tests have installed.
@dynamic_only
@pytest.mark.usefixtures("generators")
def test_a_rollout_gets_its_secret_and_restarts_by_restart_at(tenant):
    stack, rollouts = tenant.stack, Rollouts(tenant)
    overlay = "tests/cluster/with_rollouts_and_generators"
    install.apply(stack.plane, stack.balancer.url, stack.token, overlay)
    stack.start_metacontroller()
    item_id = tenant.store("db", {"key": "1"})
    rollouts.run("web", pods.env_from("db"), ON | tenant.asking("db", "db"), kind="Rollout")
    before = rollouts.get("web")["spec"]

    tenant.account.edit(item_id, {"key": "2"})
    eventually(lambda: tenant.events("web"))
    after = rollouts.get("web")["spec"]
    assert datetime.fromisoformat(after.pop("restartAt")).tzinfo
    assert after == before
    assert rollouts.writes() == {"web": 1}
    tenant.api.delete("Rollout", "web")
