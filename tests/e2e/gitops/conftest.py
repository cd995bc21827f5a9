"""A Git server in the cluster. Argo CD and Flux must run there already."""

from pathlib import Path

import pytest

from tests.e2e.cluster import CONNECT_NAMESPACE, deployment_spec, eventually
from tests.e2e.gitops.manifests import manifest
from tests.support.api import ApiError

pytest.register_assert_rewrite("tests.e2e.gitops.features")


class Repository:
    def __init__(self, api, name):
        self._api = api
        self._path = f"{api.path('Service', 'git:8080')}/proxy/{name}"
        self.url = f"http://{api.get('Service', 'git')['spec']['clusterIP']}:8080/{name}"

    def commit(self, files):
        """Replace all files, and return the revision. A folder is a dict."""
        return self._api.call("PUT", self._path, files)


@pytest.fixture(scope="session")
def git_server(cluster, connect, image):
    spec = deployment_spec("git", image) | {"strategy": {"type": "Recreate"}}
    spec["template"]["spec"]["containers"][0] |= {
        "command": ["python", "-c", (Path(__file__).parent / "git_pod.py").read_text()],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 2},
    }
    service = {"selector": {"app": "git"}, "ports": [{"port": 8080}]}
    objects = [manifest("Deployment", "git", spec=spec), manifest("Service", "git", spec=service)]
    cluster.apply(objects, f"--namespace={CONNECT_NAMESPACE}")
    cluster.wait_for_rollout(CONNECT_NAMESPACE, "deployment/git")
    api = cluster.api.within(CONNECT_NAMESPACE)

    def answers():
        try:
            return Repository(api, "probe").commit({})
        except ApiError:
            return None

    eventually(answers)
    return api


@pytest.fixture
def repository(git_server, tenant):
    return Repository(git_server, tenant.name)
