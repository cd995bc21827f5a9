"""Fixtures for tests in running pods. docs/development.md lists the variables that they need."""

import os
import secrets
from pathlib import Path

import pytest

from tests.e2e.cluster import CONNECT_NAMESPACE, Cluster, Connect, Release, Tenant


def required(variable):
    if not os.environ.get(variable):
        pytest.exit(f"Set {variable}. See docs/development.md.", returncode=2)
    return os.environ[variable]


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    path = str(Path(required("E2E_KUBECONFIG")).resolve())
    cluster = Cluster(path, tmp_path_factory.mktemp("home"))
    has_items = cluster.api.get("CustomResourceDefinition", "onepassworditems.onepassword.com")
    if has_items and not cluster.api.get("Namespace", CONNECT_NAMESPACE):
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
