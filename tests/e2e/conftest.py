"""Fixtures for tests in running pods. tests/README.md lists the variables that they need."""

import os
import re
import secrets
from pathlib import Path

import pytest

from tests.e2e.cluster import CONNECT_HOST, Cluster, Connect, Release, Tenant


def required(variable):
    if not os.environ.get(variable):
        pytest.exit(f"Set {variable}. See tests/README.md.", returncode=2)
    return os.environ[variable]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    path, home = str(Path(required("E2E_KUBECONFIG")).resolve()), tmp_path_factory.mktemp("home")
    # A copy, so that a change of context during the run leads no command to another cluster.
    view = Cluster(path, home).kubectl("config", "view", "--minify", "--flatten")
    (home / "kubeconfig").write_text(view.stdout)
    cluster = Cluster(str(home / "kubeconfig"), home)
    has_items = cluster.api.get("CustomResourceDefinition", "onepassworditems.onepassword.com")
    # With kustomize, the name of the ConfigMap ends in a hash.
    maps = cluster.api.within("ophooks").list("ConfigMap")
    ours = (one for one in maps if re.fullmatch(r"ophooks(-\w{10})?", one["metadata"]["name"]))
    settings = next(ours, {"data": {}})
    is_from_tests = settings["data"].get("OP_CONNECT_HOST") == CONNECT_HOST
    # The CRD that an uninstall leaves may be deleted, as long as it has no objects.
    if (
        has_items
        and not is_from_tests
        and (settings["data"] or cluster.api.list("OnePasswordItem"))
    ):
        message = "This cluster has a OnePasswordItem CRD of its own, which the tests would delete."
        pytest.exit(message, returncode=2)
    return cluster


@pytest.fixture(scope="session")
def image():
    return required("E2E_IMAGE")


@pytest.fixture(scope="session")
def connect(cluster, image):
    connect = Connect(cluster)
    connect.start(image)
    return connect


@pytest.fixture(scope="session")
def release(cluster, connect, image):
    """Return the release of this checkout, whether or not it is installed."""
    return Release(cluster, image)


@pytest.fixture(scope="module")
def ophooks(release):
    """Return the release, installed with the README's values and every feature turned on."""
    release.install("--set=generators.enabled=true,reloader.enabled=true,settings.allowWrites=true")
    return release


@pytest.fixture
def tenant(cluster, connect, image):
    tenant = Tenant(f"e2e-{secrets.token_hex(4)}", cluster, connect, image)
    yield tenant
    cluster.api.delete("Namespace", tenant.name)
