"""`ophooks create-secrets` and `create-hook-token`, and the certificates that they make."""

import json
from datetime import UTC, datetime

import pytest
from click.testing import CliRunner
from cryptography import x509
from cryptography.x509 import verification

from ophooks import cli
from tests.support.loopback import LoopbackServer, Reply
from tests.support.service import write_kubeconfig


@pytest.mark.parametrize(
    ("statuses", "code", "message"),
    [
        ([404, 201], 0, "The Secret mine/ophooks-hook-token was created."),
        ([200], 0, "exists already"),
        ([404, 409], 0, "exists already"),
        ([404, 403], 1, "get and create Secrets in mine"),
        ([404, 404], 1, "answers 404 to create Secret mine/ophooks-hook-token"),
        ([429], 1, "busy"),
    ],
)
def test_the_outcome_is_one_line(statuses, code, message, tmp_path):
    left = list(statuses)

    def answer(*_):
        return Reply.json({"kind": "Secret"}, left.pop(0))

    api = LoopbackServer(answer, write=answer)
    api.start()
    try:
        env = {"KUBECONFIG": write_kubeconfig(tmp_path / "kubeconfig", api.url, "token")}
        result = CliRunner().invoke(cli.main, ["create-hook-token", "--namespace=mine"], env=env)
    finally:
        api.stop()
    (line,) = result.output.splitlines()
    assert (result.exit_code, message in line, left) == (code, True, [])


def test_the_missing_secrets_are_made_and_each_certificate_is_valid_for_ever(tmp_path):
    made = {}

    def read(target, *_):
        return Reply.json({"kind": "Secret"}, 200 if "hook-token" in target else 404)

    def write(_target, _authorization, _method, body):
        secret = json.loads(body)
        made[secret["metadata"]["name"]] = secret["stringData"]
        return Reply.json(secret, 201)

    api = LoopbackServer(read, write=write)
    api.start()
    try:
        (tmp_path / ".kube").mkdir()
        write_kubeconfig(tmp_path / ".kube/config", api.url, "token")
        env = {"HOME": str(tmp_path), "KUBECONFIG": None, "KUBERNETES_SERVICE_HOST": None}
        result = CliRunner().invoke(cli.main, ["create-secrets", "--namespace=mine"], env=env)
    finally:
        api.stop()
    assert result.output.splitlines() == [
        "The Secret mine/ophooks-hook-token exists already.",
        "The Secret mine/ophooks-tls was created.",
        "The Secret mine/ophooks-connect-tls was created.",
    ]

    def verify(secret, trusted, host, time):
        ca = x509.load_pem_x509_certificate(made[trusted]["ca.crt"].encode())
        policy = verification.PolicyBuilder().store(verification.Store([ca])).time(time)
        server = x509.load_pem_x509_certificate(made[secret]["tls.crt"].encode())
        policy.build_server_verifier(x509.DNSName(host)).verify(server, [])

    for time in (datetime.now(UTC), datetime(9999, 1, 1, tzinfo=UTC)):
        verify("ophooks-tls", "ophooks-tls", "ophooks.mine", time)
        verify("ophooks-connect-tls", "ophooks-connect-tls", "onepassword-connect", time)
    for trusted, host in (("ophooks-connect-tls", "ophooks.mine"), ("ophooks-tls", "ophooks.else")):
        with pytest.raises(verification.VerificationError):
            verify("ophooks-tls", trusted, host, datetime.now(UTC))
