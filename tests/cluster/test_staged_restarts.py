"""Staged restarts with the real Deployment, ReplicaSet and StatefulSet controllers."""

import re

from ophooks.kube.workloads import Workload
from ophooks.restart import baselines
from ophooks.restart.baselines import RestartState, WaitReason
from tests.cluster.rollouts import Rollouts
from tests.cluster.strategies import dynamic_only
from tests.cluster.tenant import Tenant
from tests.support import kubelet, pods
from tests.support.waiting import eventually

READS = kubelet.probed(pods.env_from("db"))


def works(variables):
    return variables["password"] != "typo"


def baseline(rollouts, name):
    return baselines.read(Workload(rollouts.get(name)))


def said(tenant, name, reason):
    return [message for _, each, message in tenant.events(name) if each == reason]


def passwords(node, *tenants):
    """Return the password that each pod has started with."""
    listed = (pod for tenant in tenants for pod in tenant.api.list("Pod"))
    return sorted(
        node.variables.get(pod["metadata"]["uid"], {}).get("password", "") for pod in listed
    )


def kubectl(tenant, *arguments):
    tenant.stack.plane.kubectl("--namespace", tenant.namespace, *arguments)


@dynamic_only
def test_a_typo_stops_at_two_readers_an_undo_holds_and_the_next_value_reaches_all(tenant):
    other = Tenant(tenant.stack, f"{tenant.namespace}-other")
    item_id = tenant.synced("db", {"password": "first"})
    other.ask("db", "db", spec={"itemPath": tenant.path("db")})
    other.holds("db", {"password": "first"})
    here, there = Rollouts(tenant), Rollouts(other)
    with kubelet.Kubelet(tenant.api, tenant.namespace, works) as node:
        here.run("database", READS, kind="StatefulSet", replicas=1)
        there.run("worker", READS, replicas=1, strategy={"type": "Recreate"})
        here.run("web", READS, replicas=1)
        there.run("api", READS, replicas=1)
        readers = [(each, name) for each in (here, there) for name in each.kinds]
        eventually(
            lambda: all(each.get(name)["status"].get("readyReplicas") for each, name in readers)
        )

        tenant.account.edit(item_id, {"password": "typo"})
        eventually(lambda: said(tenant, "web", "RestartFailed"))
        eventually(lambda: said(other, "api", "RestartFailed"))
        for each, name in ((here, "database"), (there, "worker")):
            eventually(lambda each=each, name=name: baseline(each, name).hold)
            eventually(
                lambda each=each, name=name: baseline(each, name).hold.reason is WaitReason.FAILURE
            )
        assert passwords(node, tenant, other) == ["first"] * 4 + ["typo"] * 2
        assert '"api' not in " ".join(said(tenant, "database", "RestartWaiting"))

        kubectl(tenant, "rollout", "undo", "deployment/web")
        eventually(lambda: said(tenant, "web", "RestartFailed")[1:])
        assert baseline(here, "web").restart.state is RestartState.UNDONE
        tenant.stack.kill_service()
        tenant.stack.serve()
        here.stay(web=1)
        assert passwords(node, tenant, other) == ["first"] * 4 + ["typo"]

        tenant.account.edit(item_id, {"password": "second"})
        eventually(lambda: passwords(node, tenant, other) == ["second"] * 4)
        assert here.counts() | there.counts() == {"web": 2, "api": 2, "database": 1, "worker": 1}
        waited = baseline(here, "database").restart.at - min(
            baseline(here, "web").restart.at, baseline(there, "api").restart.at
        )
        assert waited.total_seconds() >= 10
    other.clear()


@dynamic_only
def test_a_stuck_stateful_set_gets_a_remedy_that_works_and_an_undo_holds(tenant):
    item_id, rollouts = tenant.synced("db", {"password": "first"}), Rollouts(tenant)
    with kubelet.Kubelet(tenant.api, tenant.namespace, works) as node:
        rollouts.run("database", READS, kind="StatefulSet", replicas=2)
        eventually(lambda: rollouts.get("database")["status"].get("readyReplicas") == 2)
        tenant.account.edit(item_id, {"password": "typo"})
        eventually(lambda: said(tenant, "database", "RestartFailed"))

        tenant.account.edit(item_id, {"password": "second"})
        (message,) = eventually(lambda: said(tenant, "database", "PodsNotReplaced"))
        assert passwords(node, tenant) == ["first", "typo"]
        tenant.stack.plane.kubectl(*re.search(r"`kubectl (.*?)`", message)[1].split())
        eventually(lambda: passwords(node, tenant) == ["second"] * 2)

        kubectl(tenant, "rollout", "undo", "statefulset/database", "--to-revision=1")
        rollouts.stay(database=2)
        assert not rollouts.get("database")["spec"]["template"]["metadata"].get("annotations")
