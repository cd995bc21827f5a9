"""A restore from backup gives every object a new UID."""

import pytest

from ophooks.base import metadata_keys
from tests.cluster import own_cluster
from tests.cluster.sample_app import SampleApp
from tests.cluster.stack import NO_POLLING
from tests.cluster.tenant import ITEM, Tenant
from tests.support.api import encode
from tests.support.waiting import eventually

# Velero's order. Pods and ReplicaSets carry their Deployment's annotations, and come before it.
KINDS = ("Secret", "Pod", "ReplicaSet", "Deployment", ITEM)

# They share a cluster of their own, so whichever worker is free can take them.
pytestmark = pytest.mark.xdist_group("restore")


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with own_cluster.started(tmp_path_factory.mktemp("restore")) as stack:
        stack.install(**NO_POLLING)
        yield stack


@pytest.fixture
def app(cluster):
    app = SampleApp(Tenant(cluster))
    app.add_filled_secret()
    app.served()
    app.tenant.api.patch("Secret", "db", manager="argocd", data=encode({"theirs": "1"}))
    app.values["db"]["theirs"] = "1"
    app.owned()
    yield app
    assert own_cluster.refused(cluster) == []


def back_up(tenant):
    return {kind: tenant.api.list(kind) for kind in KINDS}


def lose_everything(tenant):
    def is_empty():
        tenant.clear()
        return not any(back_up(tenant).values())

    eventually(is_empty)
    tenant.settled()


def restore(tenant, backup, kinds=KINDS, keep=()):
    """Write as Velero does, and slowly enough for ophooks to act on each kind before the next."""
    for kind in kinds:
        for saved in backup[kind]:
            name, old = saved["metadata"]["name"], saved["metadata"]
            metadata = {key: old[key] for key in ("labels", "annotations", *keep) if key in old}
            fields = {key: saved[key] for key in ("spec", "type", "data") if key in saved}
            tenant.api.create(kind, name, manager="velero", metadata=metadata, **fields)
            if not keep:
                tenant.api.patch(kind, name, metadata={"managedFields": old["managedFields"]})
        tenant.settled()


def test_secrets_without_owners_are_adopted_even_in_an_outage(cluster, app):
    tenant = app.tenant
    backup = back_up(tenant)
    lose_everything(tenant)
    cluster.kill_service()
    cluster.connect.server.stop()
    try:
        cluster.serve(**NO_POLLING)
        restore(tenant, backup, KINDS[:1])
        restored = app.secrets()
        restore(tenant, backup, KINDS[1:])
        app.owned()
        tenant.status("db", "True", "Unreachable")
        assert app.secrets() == restored
    finally:
        cluster.connect.server.start()

    app.served()
    assert app.secrets() == restored
    app.edit("db", retired=None)
    assert app.rotate("2") == {"web": 1, "first": 1, "second": 1}


def test_secrets_with_their_old_owners_are_deleted_and_made_again_unless_kept(app):
    tenant = app.tenant
    backup = back_up(tenant)
    lose_everything(tenant)
    restore(tenant, backup, ["Secret"], keep=["ownerReferences"])
    eventually(lambda: app.secrets().keys() == {"filled", "db"})
    restore(tenant, backup, ["Deployment", ITEM])
    app.served()


def test_an_old_backup_in_another_namespace_is_brought_up_to_date(cluster, app):
    backup = back_up(app.tenant)
    for title in ("db", "mail", "filled"):
        app.edit(title, password="2", retired=None)
    app.current()
    tenant = app.tenant = app.rollouts.tenant = Tenant(cluster)
    restore(tenant, backup, ["Secret"])
    uids = app.uids("Secret")
    restore(tenant, backup, ["Deployment", ITEM])

    assert eventually(lambda: tenant.events("filled"))[0][1] == "SecretConflict"
    tenant.annotate(
        "Secret", "filled", {metadata_keys.FILLED: None, metadata_keys.ITEM_VERSION: None}
    )
    app.served()
    assert app.uids("Secret") == uids
