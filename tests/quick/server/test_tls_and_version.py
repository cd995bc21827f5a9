"""What `ophooks serve` says of its version, and its certificate."""

import pytest
import trustme
import urllib3

from ophooks import settings
from ophooks.server import runner
from ophooks.version import VERSION
from tests.support import certificates
from tests.support.service import ServiceProcess, write_kubeconfig


def issue(folder):
    """Write a certificate and its key. Return the settings, and a client that trusts its CA."""
    authority = trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(folder / "tls.crt")
    certificate.private_key_pem.write_to_path(folder / "tls.key")
    named = {"TLS_CERT_FILE": str(folder / "tls.crt"), "TLS_KEY_FILE": str(folder / "tls.key")}
    trusted = authority.cert_pem.bytes().decode()
    return named, urllib3.PoolManager(ca_cert_data=trusted, retries=False)


def test_a_renewed_certificate_needs_no_restart_and_the_version_shows(hooks, tmp_path):
    named, client = issue(tmp_path)
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", hooks.connect.server.url, "unused")
    named |= {"HOOK_TOKEN": "x" * 32, "KUBECONFIG": kubeconfig}
    service = ServiceProcess(named, tmp_path / "log")
    service.start()
    try:
        url, once = f"https://{service.address}/metrics", {"Connection": "close"}
        shown = client.request("GET", url, headers=once).data.decode()
        assert f'ophooks_build_info{{version="{VERSION}"}} 1.0' in shown
        _, later_client = issue(tmp_path)
        assert later_client.request("GET", url, headers=once).status == 200
    finally:
        client.clear()
        service.stop()
    assert f"Starting ophooks {VERSION}" in service.log.read_text().splitlines()[0]


def test_plain_http_serves_probes_and_metrics_and_no_hook(hooks, tmp_path):
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", hooks.connect.server.url, "unused")
    named = certificates.mount(tmp_path) | {"HOOK_TOKEN": "x" * 32, "KUBECONFIG": kubeconfig}
    service = ServiceProcess(named, tmp_path / "log")
    # Python 3.13 checks a certificate strictly, as other clients may.
    client = urllib3.PoolManager(ca_certs=str(tmp_path / "ca.crt"), retries=False)
    headers = {"Authorization": f"Bearer {'x' * 32}", "X-Forwarded-Proto": "https"}
    metadata = {"name": "a", "namespace": "a", "uid": "a", "resourceVersion": "1"}
    request = {"parent": {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata}}

    def call(base):
        url = f"{base}/v1/workloads/customize"
        return client.request("POST", url, headers=headers, json=request)

    service.start()
    try:
        for route in ("/healthz", "/readyz", "/metrics"):
            assert client.request("GET", service.url + route).status == 200
        for _ in range(2):
            refused = call(service.url)
            assert (refused.status, refused.headers["Connection"]) == (429, "close")
        answered = call(service.url.replace("http://127.0.0.1", "https://localhost"))
        assert (answered.status, answered.headers["Connection"]) == (200, "keep-alive")
    finally:
        client.clear()
        service.stop()
    assert service.log.read_text().count("Hooks need HTTPS") == 1


@pytest.mark.parametrize("host", ["0.0.0.0", "[::]", "10.0.0.1", "127.0.0.1.example.com"])
def test_only_loopback_needs_no_certificate(host, tmp_path):
    plain = settings.load({"HOOK_TOKEN": "x"})
    with pytest.raises(settings.SettingError, match="ophooks create-secrets"):
        runner.require_tls(plain, f"{host}:8080")
    runner.require_tls(settings.load({"HOOK_TOKEN": "x"} | certificates.mount(tmp_path)), host)
    for loopback in ("127.0.0.1", "localhost", "[::1]"):
        runner.require_tls(plain, f"{loopback}:8080")


def test_a_certificate_without_its_key_stops_the_start(tmp_path):
    (tmp_path / "other").mkdir()
    good, other = issue(tmp_path)[0], issue(tmp_path / "other")[0]
    for change in (
        {"TLS_KEY_FILE": ""},
        {"TLS_CERT_FILE": ""},
        {"TLS_KEY_FILE": other["TLS_KEY_FILE"]},
        {"TLS_CERT_FILE": str(tmp_path / "absent")},
    ):
        with pytest.raises(settings.SettingError, match="TLS_CERT_FILE and TLS_KEY_FILE"):
            settings.load({"HOOK_TOKEN": "x"} | good | change)
