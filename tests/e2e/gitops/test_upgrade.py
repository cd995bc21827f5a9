"""Argo CD and Flux install the previous release's chart from Git, and then upgrade it."""

import pytest
import yaml

from tests.e2e import connect_pod
from tests.e2e.cluster import CONNECT_HOST, eventually
from tests.e2e.conftest import required
from tests.e2e.gitops.test_argocd import Application, argocd  # noqa: F401
from tests.e2e.gitops.test_flux import HelmRelease, flux  # noqa: F401
from tests.e2e.test_install import Rotations, empty, metacontroller, previous_files  # noqa: F401
from tests.support import chart
from tests.support.api import encode


def chart_files(folder, image, **values):
    """Return a chart's files for a commit, with this install's values as its defaults."""

    def read(path):
        return (
            {one.name: read(one) for one in path.iterdir()} if path.is_dir() else path.read_text()
        )

    texts = read(folder)
    defaults = yaml.safe_load(texts["values.yaml"])
    defaults["image"]["repository"], _, defaults["image"]["tag"] = image.rpartition(":")
    defaults["onepassword"]["connectHost"] = CONNECT_HOST
    return texts | {"values.yaml": yaml.safe_dump(defaults | values)}


class ChartApplication(Application):
    def commit(self, texts):
        self.revision = self.repository.commit(texts)
        if not self.api.call("GET", self.path):
            self._create("ophooks")
        self.refresh()

    def remove(self):
        self.api.call("DELETE", self.path)


class ChartRelease(HelmRelease):
    def default_spec(self):
        return super().default_spec() | {"releaseName": "ophooks", "targetNamespace": "ophooks"}

    def files(self, texts):
        return {"app": texts}

    def remove(self):
        self.api.call("DELETE", self.path(self.resource))
        eventually(lambda: not self.get())


@pytest.fixture(
    params=[("argocd", ChartApplication), ("flux", ChartRelease)], ids=["argocd", "flux"]
)
def tool(request, tenant, repository):
    name, kind = request.param
    for fixture in (name, "metacontroller"):
        request.getfixturevalue(fixture)
    tool = kind(tenant, repository)
    yield tool
    tool.remove()


def test_an_upgrade_turns_on_tls_with_no_failed_call_and_no_diff(tool, tenant, image, tmp_path):
    cluster, ours = tenant.cluster, tenant.cluster.api.within("ophooks")
    cluster.api.create("Namespace", "ophooks")
    ours.create("Secret", "onepassword-token", data=encode({"token": connect_pod.TOKEN}))
    previous = previous_files(tmp_path, "charts/ophooks")
    tool.deploy(chart_files(previous, required("E2E_PREVIOUS_IMAGE")))

    with Rotations(tenant) as rotations:
        tool.deploy(chart_files(chart.FOLDER, image, policy={"rules": chart.EVERY_VAULT}))
        eventually(lambda: len(ours.list("Pod")) == 2)
    assert rotations.errors == []
    hook = cluster.api.get("CompositeController", "ophooks-items")["spec"]["hooks"]["sync"]
    assert hook["webhook"]["service"]["protocol"] == "https"
    before = tool.corrections()
    tool.check_in_sync()
    assert tool.corrections() == before
