"""Each way to sign in to the Kubernetes API, against a server that echoes the request."""

import base64
import json
import os
import ssl
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from urllib.request import getproxies

import pytest
import trustme

from ophooks.base import tls
from ophooks.kube import credentials
from ophooks.kube.client import ApiClient
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import Resource
from ophooks.server import runner
from ophooks.settings import SettingError, load
from tests.cluster.pod_runner import ServiceProxy
from tests.support.certificates import minimal_authority
from tests.support.loopback import LoopbackServer, Reply, ReplyInPieces
from tests.support.waiting import WAIT_TIMEOUT

AUTHORITY = trustme.CA()
CLIENT = AUTHORITY.issue_cert("client")
CERTIFICATE, KEY = CLIENT.cert_chain_pems[0].bytes(), CLIENT.private_key_pem.bytes()
SECRET = Address("v1", "Secret", "shop", "app")


def encoded(data):
    return base64.b64encode(data).decode()


@pytest.fixture(autouse=True)
def pod(tmp_path, monkeypatch):
    """Put a folder of the test in place of the pod's, and unset the machine's proxies."""
    (tmp_path / "token").write_text("first\n")
    AUTHORITY.cert_pem.write_to_path(tmp_path / "ca.crt")
    monkeypatch.setattr(credentials, "POD_FOLDER", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.delenv("KUBERNETES_SERVICE_PORT", raising=False)
    for scheme in getproxies():
        for name in (f"{scheme}_proxy", f"{scheme}_proxy".upper()):
            monkeypatch.delenv(name, raising=False)
    return tmp_path


@pytest.fixture
def without_the_package(monkeypatch):
    monkeypatch.setitem(sys.modules, "kubernetes", None)


@pytest.fixture
def serve(monkeypatch):
    """Return a function that starts an API server, which is then the pod's too."""
    servers = []

    def start(name="127.0.0.1", *, authority=AUTHORITY, needs_certificate=False, tls=True):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(name).configure_cert(context)
        if needs_certificate:
            authority.configure_trust(context)
            context.verify_mode = ssl.CERT_REQUIRED
        server = LoopbackServer(
            lambda path, authorization: Reply.json({"path": path, "as": authorization}),
            context if tls else None,
        )
        servers.append(server)
        server.start()
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", server.url.rpartition(":")[2])
        return server.url

    start.servers = servers
    yield start
    for server in servers:
        server.stop()


@pytest.fixture
def connect(tmp_path):
    """Return a function that makes a client from a kubeconfig, which is split over two files."""

    def make(server, user, cluster=None):
        cluster = cluster or {"certificate-authority-data": encoded(AUTHORITY.cert_pem.bytes())}
        first = {
            "current-context": "a",
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "clusters": [{"name": "a", "cluster": {"server": server, **cluster}}],
        }
        (tmp_path / "first").write_text(json.dumps(first))
        (tmp_path / "second").write_text(json.dumps({"users": [{"name": "a", "user": user}]}))
        paths = os.pathsep.join(str(tmp_path / name) for name in ("first", "missing", "second"))
        return ApiClient(credentials.for_service(paths))

    return make


def plugin(folder, **status):
    """Return a user whose exec plugin prints this status, until the next call changes it."""
    version = "client.authentication.k8s.io/v1"
    reply = {"apiVersion": version, "kind": "ExecCredential", "status": status}
    (folder / "reply").write_text(json.dumps(reply))
    return {"exec": {"apiVersion": version, "command": "cat", "args": [str(folder / "reply")]}}


def test_a_pod_follows_the_rotation_of_its_token(serve, pod):
    serve()
    client = ApiClient(credentials.for_service(None))
    assert client.get(SECRET) == {
        "path": "/api/v1/namespaces/shop/secrets/app",
        "as": "Bearer first",
    }
    (pod / "token").write_text("other\n")
    assert client.get(SECRET)["as"] == "Bearer other"


def test_a_pod_reuses_its_connections_and_outlives_a_restart_of_the_server(serve):
    serve()
    (server,), together = serve.servers, threading.Barrier(4, timeout=WAIT_TIMEOUT)
    client = ApiClient(credentials.for_service(None), WAIT_TIMEOUT)
    server.answer = lambda *_: Reply.json({"number": together.wait()})
    with ThreadPoolExecutor(4) as pool:
        for _ in range(3):
            assert {got["number"] for got in pool.map(client.get, [SECRET] * 4)} == {0, 1, 2, 3}
    assert server.connections == 4
    server.stop()
    server.start()
    server.write = lambda _path, _token, _method, body: Reply(200, body, {"Connection": "close"})
    raw = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a", "resourceVersion": "7"}}
    for text in ("é", "凭"):
        sent = client.patch(Resource(raw), {"metadata": {"annotations": {"a": text}}})
        assert sent == {"metadata": {"annotations": {"a": text}, "resourceVersion": "7"}}


def test_a_pod_reads_a_large_reply_whole(serve):
    serve()
    serve.servers[0].answer = lambda *_: Reply.json({"text": "é" * 1_000_000})
    client = ApiClient(credentials.for_service(None), WAIT_TIMEOUT)
    assert [client.get(SECRET) for _ in range(2)] == [{"text": "é" * 1_000_000}] * 2
    assert serve.servers[0].connections == 1


def test_a_pod_sends_nothing_on_a_connection_that_the_server_is_closing(serve, pod):
    address = serve().removeprefix("https://")
    serve.servers[0].answer = lambda *_: Reply(200, b"{}", {"Connection": "close"})
    send = tls.DirectConnections(address, str(pod / "ca.crt")).send
    assert [send("GET", "/", None, {}, WAIT_TIMEOUT) for _ in range(2)] == [(200, b"{}")] * 2


@pytest.mark.parametrize(
    "broken",
    [
        ReplyInPieces(200, b'{"a": 1}  ', pieces=[b'{"a": 1}']),
        Reply(200, b"{}", {"Not a name": "1"}),
        Reply(103, b""),
    ],
    ids=["cut off", "not HTTP", "not final"],
)
def test_a_pod_takes_no_broken_reply_and_goes_on_with_a_new_connection(serve, broken):
    serve()
    (server,), client = serve.servers, ApiClient(credentials.for_service(None), WAIT_TIMEOUT)
    echo, server.answer = server.answer, lambda *_: broken
    with pytest.raises(ClusterError, match="does not answer"):
        client.get(SECRET)
    server.answer = echo
    assert client.get(SECRET)["path"].endswith("/secrets/app")
    assert server.connections == 3


def test_a_pod_gives_up_on_a_server_that_hangs(serve):
    serve()
    ended = threading.Event()
    serve.servers[0].answer = lambda *_: ended.wait() and Reply.json({})
    with pytest.raises(ClusterError, match="does not answer"):
        ApiClient(credentials.for_service(None), 0.2).get(SECRET)
    ended.set()


@pytest.mark.parametrize("wrong", [{"name": "other.example"}, {"authority": trustme.CA()}])
def test_a_pod_checks_the_name_and_the_issuer_of_the_server(serve, wrong):
    serve(**wrong)
    with pytest.raises(ClusterError, match="does not answer"):
        ApiClient(credentials.for_service(None)).get(SECRET)


@pytest.mark.usefixtures("tls_as_in_the_image")
def test_a_clusters_ca_needs_no_key_usage(serve, connect, pod):
    authority = minimal_authority()
    authority.cert_pem.write_to_path(pod / "ca.crt")
    url = serve(authority=authority)
    assert ApiClient(credentials.for_service(None)).get(SECRET)
    assert connect(url, {"token": "a"}, {"certificate-authority": "ca.crt"}).get(SECRET)


def test_a_kubeconfig_with_no_ca_trusts_the_systems(serve, connect, pod, monkeypatch):
    url, no_ca = serve(), {"insecure-skip-tls-verify": False}
    with pytest.raises(ClusterError):
        connect(url, {"token": "a"}, no_ca).get(SECRET)
    monkeypatch.setenv("SSL_CERT_FILE", str(pod / "ca.crt"))
    assert connect(url, {"token": "a"}, no_ca).get(SECRET)


def test_a_pod_keeps_its_leases_in_its_service_accounts_namespace(serve, pod):
    serve()
    given = load({"HOOK_TOKEN": "token", "POD_NAMESPACE": "named"})
    assert runner.context_for(given).settings.own_namespace == "named"
    (pod / "namespace").write_text("mounted")
    assert runner.context_for(given).settings.own_namespace == "mounted"


@pytest.mark.parametrize("name", ["token", "ca.crt"])
def test_an_empty_or_missing_file_of_the_pod_stops_the_start(serve, pod, name):
    serve()
    for damage in (lambda: (pod / name).write_text(""), (pod / name).unlink):
        damage()
        with pytest.raises(SettingError, match="Outside a pod, set KUBECONFIG"):
            credentials.for_service(None)


def test_outside_a_pod_the_start_asks_for_a_kubeconfig():
    with pytest.raises(SettingError, match="Outside a pod, set KUBECONFIG"):
        credentials.for_service(None)


@pytest.mark.usefixtures("tls_as_in_the_image", "without_the_package")
@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "all_proxy"])
def test_a_pod_reaches_the_api_through_its_proxy_and_checks_it(serve, pod, monkeypatch, variable):
    authority = minimal_authority()
    authority.cert_pem.write_to_path(pod / "ca.crt")
    url = serve("api.example", authority=authority)
    address = url.removeprefix("https://")
    with ServiceProxy(".example:443") as proxy:  # Only the proxy knows where these names lead.
        proxy.replica = SimpleNamespace(address=address, stop=lambda: None)
        monkeypatch.setenv(variable, proxy.env["HTTPS_PROXY"])
        monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "api.example")
        assert ApiClient(credentials.for_service(None)).get(SECRET) == {
            "path": "/api/v1/namespaces/shop/secrets/app",
            "as": "Bearer first",
        }
        monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "other.example")
        with pytest.raises(ClusterError):
            ApiClient(credentials.for_service(None)).get(SECRET)


@pytest.mark.parametrize(
    ("host", "no_proxy", "is_direct"),
    [
        ("10.96.0.1", "", False),
        ("10.96.0.1", "localhost, 10.96.0.1", True),
        ("10.96.0.1", "10.96.0.1:443", True),
        ("10.96.0.1", "10.96.0.1:80,10.97.0.0/16,fd00::/8,", False),
        ("10.96.0.1", "10.96.5.0/12", True),
        ("10.96.0.1", "localhost,*", True),
        ("fd00::1", "fd00::/8", True),
        ("fd00::1", "[fd00::1]:443", True),
        ("api.cluster.example", ".Cluster.example", True),
        ("api.cluster.example", "luster.example", False),
    ],
)
def test_no_proxy_exempts_the_api_server(host, no_proxy, is_direct, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", host)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "443")
    monkeypatch.setenv("HTTPS_PROXY", "http://127.0.0.1:3128")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    monkeypatch.setattr(tls, "DirectConnections", lambda *_: SimpleNamespace(send="direct"))
    assert (credentials.for_service(None).send == "direct") == is_direct


@pytest.mark.parametrize("url", ["socks5://user:word@proxy", "proxy:3128", "http://user:word@[::"])
def test_a_proxy_that_cannot_work_stops_the_start_and_is_not_quoted(url, serve, monkeypatch):
    serve()
    monkeypatch.setenv("HTTPS_PROXY", url)
    with pytest.raises(SettingError, match=r"^HTTPS_PROXY or ALL_PROXY is not an http.* URL\.$"):
        ApiClient(credentials.for_service(None))


@pytest.mark.usefixtures("without_the_package")
def test_a_kubeconfig_in_the_image_asks_for_the_package(connect):
    with pytest.raises(SettingError, match="pip install kubernetes"):
        connect("https://127.0.0.1", {"token": "a"})


def test_the_service_imports_no_large_package_that_a_pod_does_not_need():
    code = (
        "import sys, ophooks.cli, ophooks.server.app, ophooks.server.runner,"
        "ophooks.onepassword.connect; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], env={}, text=True).split()
    assert {"kubernetes", "requests", "pydantic", "cryptography"}.isdisjoint(loaded)


def test_a_token_may_be_inline_in_a_file_or_from_an_oidc_provider(serve, connect):
    url, jwt = serve(), f"e30.{encoded(json.dumps({'exp': 4102444800}).encode()).rstrip('=')}.x"
    users = {
        "inline": {"token": "inline"},
        "first": {"tokenFile": "token"},
        jwt: {"auth-provider": {"name": "oidc", "config": {"id-token": jwt}}},
    }
    for token, user in users.items():
        assert connect(url, user).get(SECRET)["as"] == f"Bearer {token}"


def test_an_exec_plugin_runs_again_only_when_its_token_has_expired(serve, connect, tmp_path):
    user = plugin(tmp_path, token="old", expirationTimestamp="2000-01-01T00:00:00Z")
    client = connect(serve(), user)
    for token in ("new", "unused"):
        plugin(tmp_path, token=token, expirationTimestamp="2100-01-01T00:00:00Z")
        assert client.get(SECRET)["as"] == "Bearer new"


def test_a_client_certificate_may_be_inline_in_files_or_from_a_plugin(serve, connect, tmp_path):
    url = serve(needs_certificate=True)
    CLIENT.private_key_and_cert_chain_pem.write_to_path(tmp_path / "client.pem")
    for user in (
        {"client-certificate-data": encoded(CERTIFICATE), "client-key-data": encoded(KEY)},
        {"client-certificate": "client.pem", "client-key": "client.pem"},
        plugin(tmp_path, clientCertificateData=CERTIFICATE.decode(), clientKeyData=KEY.decode()),
    ):
        assert connect(url, user).get(SECRET)
    with pytest.raises(ClusterError):
        connect(url, {"token": "a"}).get(SECRET)


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
def test_a_server_of_another_name_needs_that_name_or_no_check(serve, connect):
    url, trust = serve("other.example"), {"certificate-authority": "ca.crt"}
    with pytest.raises(ClusterError):
        connect(url, {"token": "a"}, trust).get(SECRET)
    for cluster in (
        trust | {"tls-server-name": "other.example"},
        {"insecure-skip-tls-verify": True},
    ):
        assert connect(url, {"token": "a"}, cluster).get(SECRET)


def test_a_kubeconfig_may_name_a_proxy(serve, connect):
    url = serve(tls=False)
    client = connect(url, {"token": "a"}, {"proxy-url": serve(tls=False)})
    assert client.get(SECRET)["path"].startswith(url)  # Only a proxy is sent the whole URL.
