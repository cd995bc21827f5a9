import pytest

from tests.cluster.stack import Stack
from tests.cluster.strategies import STRATEGIES, shared_clusters
from tests.cluster.tenant import Tenant
from tests.support import install
from tests.support.control_plane import ControlPlane


@pytest.fixture(scope="package", params=shared_clusters(*STRATEGIES))
def stack(request, tmp_path_factory):
    stack = Stack(ControlPlane(tmp_path_factory.mktemp("cluster")), request.param)
    try:
        stack.start()
        yield stack
        refused = [line for line in stack.logs().splitlines() if "is forbidden: User" in line]
        assert refused == [], "Metacontroller lacks a right."
    finally:
        stack.stop()


@pytest.fixture(scope="package")
def generators(stack):
    """Add the component. It stays, as it would in a cluster."""
    install.apply(stack.plane, stack.balancer.url, stack.token, "tests/cluster/with_generators")
    stack.start_metacontroller()


@pytest.fixture
def tenant(stack, request):
    """A test may change the service's settings with the marker `settings`."""
    marker = request.node.get_closest_marker("settings")
    stack.serve(**(marker.kwargs if marker else {}))
    stack.balancer.calls.clear()
    tenant = Tenant(stack)
    yield tenant
    stack.balancer.before_forwarding = None
    stack.connect.behave()
    if not stack.connect.server.is_running:
        # The replicas would remember the outage into the next test.
        stack.kill_service()
        stack.connect.server.start()
    stack.connect.account.moves_content_version = True
    tenant.clear()
    assert [call.answer for call in tenant.calls() if call.status not in (200, 429)] == []
