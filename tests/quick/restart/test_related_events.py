"""A workload's Events name the Secret that they concern."""

from ophooks.kube.cluster import Address
from tests.quick.helpers.doctor_cluster import asking


def test_a_conflict_names_its_secret_as_related(hooks):
    hooks.store("App", {"key": "one"})
    hooks.put_secret({"key": "somebody's"}, name="taken")
    path = "vaults/Prod/items/App"
    hooks.put_deployment("web", asking("free", path) | asking("taken", path, ".b"))
    hooks.metacontroller.sync(hooks.deployment())
    namespace = hooks.deployment()["metadata"]["namespace"]
    (event,) = hooks.cluster.list(Address("v1", "Event", namespace))
    assert event["reason"] == "SecretConflict"
    expected = {"apiVersion": "v1", "kind": "Secret", "namespace": namespace, "name": "taken"}
    assert event["related"] == expected
