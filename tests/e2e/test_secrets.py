"""What a pod sees of a Secret."""

from tests.e2e.cluster import RESTARTS, deployment_spec, eventually


def test_a_pod_gets_a_first_secret_and_a_new_pod_sees_its_rotation(ophooks, tenant):
    path = tenant.add_item("Postgres", password="first")
    spec = deployment_spec("shop", tenant.image, "postgres")
    tenant.api.create("Deployment", "shop", metadata=RESTARTS, spec=spec)
    tenant.api.create("OnePasswordItem", "postgres", spec={"itemPath": path})
    eventually(lambda: tenant.variable("shop", "password") == ["first"])

    tenant.edit_item("Postgres", password="second")
    eventually(lambda: tenant.variable("shop", "password") == ["second"])
    assert len(tenant.api.list("ReplicaSet")) == 2
