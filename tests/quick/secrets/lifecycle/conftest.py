import pytest

from tests.quick.helpers.harness import NAMESPACE


@pytest.fixture(params=["server-side-apply", "dynamic-apply"])
def hooks(hooks, request):
    hooks.metacontroller.strategy = request.param
    metadata = {"name": NAMESPACE, "uid": "namespace"}
    hooks.cluster.put({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    return hooks
