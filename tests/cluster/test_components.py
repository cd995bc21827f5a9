"""The components for Connect and for monitoring, as the API server sees them."""

import pytest

from tests.cluster.strategies import dynamic_only
from tests.support import overlays
from tests.support.api import ApiError

pytestmark = dynamic_only


def accepted(stack, objects):
    result = stack.plane.apply(list(objects.values()), "--dry-run=server", "--validate=strict")
    assert result.stderr == ""
    return result.stdout.count("created")


def test_connect_is_admitted_under_the_restricted_profile(stack, tmp_path):
    (snippet,) = overlays.snippets("install.md", "A Connect server")
    added = overlays.build(snippet, tmp_path, ("ConfigMap", "Deployment"))
    assert accepted(stack, added) == 3

    # Pod Security only warns about a Deployment. It refuses a Pod.
    ours = stack.plane.api.within("ophooks")
    spec = added["Deployment"]["spec"]["template"]["spec"]
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "connect"}, "spec": spec}
    assert ours.call("POST", ours.path("Pod") + "?dryRun=All", pod)["metadata"]["uid"]
    spec["securityContext"]["runAsUser"] = 0
    with pytest.raises(ApiError, match="restricted"):
        ours.call("POST", ours.path("Pod") + "?dryRun=All", pod)


def test_monitoring_for_plain_prometheus_needs_no_crd(stack, tmp_path):
    snippet = overlays.snippets("monitoring.md", "With plain Prometheus")[0]
    assert accepted(stack, overlays.build(snippet, tmp_path)) == 2
