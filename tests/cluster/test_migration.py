"""The how-tos, followed from the official operator to ophooks, back, and there again."""

import pytest

from ophooks.base import metadata_keys
from tests.cluster import migration_guide, official_operator, own_cluster
from tests.cluster.sample_app import READERS, SampleApp
from tests.cluster.stack import NO_POLLING
from tests.cluster.strategies import STRATEGIES
from tests.cluster.tenant import ITEM, Tenant
from tests.support import files, pods
from tests.support.api import data
from tests.support.connect import Fault
from tests.support.waiting import eventually

ONCE = {"web": 1, "first": 1, "second": 1}


@pytest.fixture
def cluster(strategy, tmp_path):
    """A cluster that has only known the operator."""
    crd = files.documents(files.OPERATOR_CRD)
    with own_cluster.started(tmp_path, strategy) as stack:
        stack.plane.apply(crd)
        yield stack


def finalizers(tenant):
    parents = tenant.api.list(ITEM) + tenant.api.list("Deployment")
    return [name for parent in parents for name in parent["metadata"].get("finalizers", [])]


def stuck_namespace(stack):
    tenant = Tenant(stack)
    SampleApp(tenant)
    official_operator.reconcile(tenant)
    stack.plane.api.delete("Namespace", tenant.namespace)
    return tenant


def uninstall(stack):
    migration_guide.follow(stack.plane, "uninstall", "With kustomize")
    stack.kill_service()  # The replicas are no pods, so they do not go with their namespace.
    kinds = "namespaces,clusterroles,clusterrolebindings,compositecontrollers,decoratorcontrollers"
    assert "ophooks" not in stack.plane.kubectl("get", kinds, "--output=name").stdout


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_there_and_back_and_there_again(cluster):
    plane = cluster.plane
    stuck = stuck_namespace(cluster)
    name = "onepassword-connect-operator"
    plane.api.within("default").create("Deployment", name, spec=pods.spec("Deployment", name))
    tenant = Tenant(cluster)
    app = SampleApp(tenant)
    tenant.run("Deployment", "former", tenant.asking("tls", "left-behind"), replicas=0)
    official_operator.reconcile(tenant)
    tenant.annotate(
        "Deployment", "former", {metadata_keys.ITEM_PATH: None, metadata_keys.ITEM_NAME: None}
    )
    app.edit("db", password="2")
    official_operator.poll(tenant, restarts=["web"])
    app.rollouts.reach(web=1)
    eventually(lambda: len(app.uids("Pod")) == 4 and not stuck.api.list("Secret"))
    assert (len(finalizers(tenant)), len(finalizers(stuck))) == (6, 5)

    # There. The operator has not polled since these keys went.
    for title in READERS:
        app.edit(title, retired=None)
    before, running = app.secrets(), app.uids("Pod")
    assert "retired" in before["db"][1]
    migration_guide.follow(
        plane, "move-from-the-operator", "Steps", 2, OPERATOR_NAMESPACE="default"
    )
    assert plane.api.within("default").get("Deployment", name)["spec"]["replicas"] == 0
    cluster.install(**NO_POLLING)
    app.served()
    assert "ItemNotFound" in migration_guide.follow(plane, "move-from-the-operator", "Steps", 4)
    app.rollouts.stay(web=1)
    assert app.uids("Pod") == running
    assert app.secrets() == {
        name: (uid, app.values.get(name, values)) for name, (uid, values) in before.items()
    }
    assert "app.kubernetes.io/instance" not in tenant.secret("db")["metadata"]["labels"]
    assert finalizers(tenant) == []
    eventually(lambda: plane.api.get("Namespace", stuck.namespace) is None)

    # Back, with a Secret that the operator must not get.
    app.add_filled_secret()
    app.current()
    before = app.secrets()
    uninstall(cluster)
    assert app.secrets() == before
    migration_guide.follow(
        plane, "move-back-to-the-operator", "Steps", OPERATOR_CRD=files.OPERATOR_CRD
    )
    official_operator.reconcile(tenant)
    assert (app.secrets(), app.uids("Pod")) == (before, running)
    for title in app.values:
        app.edit(title, password="3")
    official_operator.poll(tenant, restarts=ONCE)
    assert app.secrets()["filled"] == before["filled"]
    counts = app.rollouts.reach(**ONCE | {"web": 2})

    # There again, with the hook token that sealed the old baselines.
    uids = app.uids("Secret")
    cluster.install(**NO_POLLING)
    app.served()
    app.rollouts.stay(**counts)
    assert app.uids("Secret") == uids
    assert finalizers(tenant) == []
    assert own_cluster.refused(cluster) == []


@pytest.mark.parametrize("strategy", ["server-side-apply"])
def test_the_crd_takes_the_items_secrets_with_it_unless_they_are_orphaned_or_kept(cluster):
    plane = cluster.plane
    cluster.install(**NO_POLLING)
    tenant = Tenant(cluster)
    app = SampleApp(tenant)
    app.served()
    before = app.secrets()
    uninstall(cluster)
    migration_guide.follow(plane, "uninstall", "Remove the CRDs too")
    assert plane.api.get("CustomResourceDefinition", "onepassworditems.onepassword.com") is None
    assert app.secrets() == before

    cluster.install(**NO_POLLING)
    app.ask()
    app.served()
    assert app.secrets() == before

    other = Tenant(cluster)
    other.synced("kept", {"key": "1"}, spec={"secret": {"onDelete": "Keep"}})
    # The Namespace goes first, and Kubernetes may empty it before kubectl comes to its objects.
    plane.shell("kubectl delete --kustomize metacontroller --wait=false --ignore-not-found")
    eventually(lambda: app.secrets() == {"mail": before["mail"]})
    eventually(lambda: len(other.secret("kept")["metadata"]["ownerReferences"]) == 1)
    assert other.secret("kept")["metadata"]["ownerReferences"][0]["kind"] == "Namespace"


def test_a_second_move_removes_a_stale_key_that_ophooks_once_added(tenant):
    item_id = tenant.synced("app", {"key": "1"})
    tenant.account.edit(item_id, {"later": "1"})
    tenant.holds("app", {"key": "1", "later": "1"})
    tenant.settled()
    tenant.stack.plane.stop("metacontroller")
    try:
        official_operator.reconcile(tenant)
        tenant.account.edit(item_id, {"key": "2"})
        official_operator.poll(tenant, restarts=[])
        tenant.account.edit(item_id, {"key": "3", "later": None})
    finally:
        tenant.stack.start_metacontroller()
    eventually(lambda: data(tenant.secret("app"))["key"] == "3")
    tenant.settled()
    assert data(tenant.secret("app")) == {"key": "3"}


def test_a_shared_secret_outlives_its_only_owner_that_is_deleted_during_the_move(tenant):
    tenant.stack.plane.stop("metacontroller")
    try:
        tenant.store("mail", {"key": "1"})
        for name in ("first", "second"):
            tenant.run("Deployment", name, tenant.asking("mail", "mail"), replicas=0)
        official_operator.reconcile(tenant)
        before = tenant.secret("mail")["metadata"]
        assert [owner["name"] for owner in before["ownerReferences"]] == ["first"]
        tenant.api.delete("Deployment", "first")
        tenant.connect.misbehave(Fault(500))
    finally:
        tenant.stack.start_metacontroller()
    tenant.gone("Deployment", "first")
    tenant.resynced("second")
    after = tenant.secret("mail")["metadata"]
    assert after["uid"] == before["uid"]
    assert [owner["name"] for owner in after["ownerReferences"]] == ["second"]
