"""The Connect client ignores the proxy variables, so that its token goes only to Connect."""

from urllib.request import getproxies

import pytest

from tests.quick.helpers.harness import connect_client
from tests.support.loopback import LoopbackServer, Reply


@pytest.fixture
def urls(monkeypatch):
    """Those of a Connect server and a proxy. Each names its one vault after itself."""
    for scheme in getproxies():
        for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper()):
            monkeypatch.delenv(name, raising=False)
    servers = [
        LoopbackServer(lambda path, _, name=name: Reply.json([{"id": name, "name": path}]))
        for name in ("connect", "proxy")
    ]
    for server in servers:
        server.start()
    yield [server.url for server in servers]
    for server in servers:
        server.stop()


@pytest.mark.parametrize("name", ["HTTP_PROXY", "http_proxy", "ALL_PROXY", "all_proxy"])
def test_connect_is_reached_directly_whatever_proxy_is_set(urls, monkeypatch, name):
    connect, proxy = urls
    monkeypatch.setenv(name, proxy)
    (vault,) = connect_client(connect).vaults()
    assert (vault.id, vault.title) == ("connect", "/v1/vaults")
