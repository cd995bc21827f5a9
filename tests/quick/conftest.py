from types import SimpleNamespace

import pytest

from ophooks.base import work
from tests.quick.helpers.harness import Harness
from tests.support.waiting import WAIT_TIMEOUT


@pytest.fixture(autouse=True)
def _no_proxy(monkeypatch):
    """The Connect client honours a developer's proxy, which cannot reach the stand-in."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def hooks(monkeypatch):
    monkeypatch.setattr(work, "WAIT_SECONDS", WAIT_TIMEOUT)  # A busy machine causes no 429.
    harness = Harness()
    yield harness
    harness.close()


@pytest.fixture
def tls_as_in_the_image(monkeypatch):
    """Have urllib3 check certificates as it does under the image's Python."""
    monkeypatch.setattr("urllib3.util.ssl_.sys", SimpleNamespace(version_info=(3, 13)))
