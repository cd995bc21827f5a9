"""`ophooks serve` and `ophooks demo` as real processes, with no environment but their settings."""

import json
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import urllib3

from ophooks.server import app
from tests.quick.helpers.harness import CONNECT_TOKEN, HOOK_TOKEN, SYNC, environment
from tests.support.api import data
from tests.support.canary import CANARY, leaks
from tests.support.loopback import LoopbackServer, Reply
from tests.support.service import ServiceProcess, write_kubeconfig
from tests.support.waiting import WAIT_TIMEOUT, eventually


class EmptyApi:
    """A Kubernetes API with no objects, which can be held up."""

    def __init__(self):
        self.reply = Reply.json({}, 404)
        self.asked, self.gate = threading.Event(), threading.Event()
        self.gate.set()
        self.server = LoopbackServer(self._answer)

    def _answer(self, path, _authorization):
        if path == "/readyz":
            return Reply.json({})
        self.asked.set()
        self.gate.wait()
        return self.reply


@pytest.fixture
def api():
    api = EmptyApi()
    api.server.start()
    yield api
    api.gate.set()
    api.server.stop()


@pytest.fixture
def service(hooks, api, tmp_path):
    """It is yet to be started."""
    hooks.store("App", {"key": CANARY})
    hooks.ask()
    kubeconfig = write_kubeconfig(tmp_path / "kubeconfig", api.server.url, CANARY)
    settings = environment(hooks.connect.server.url, KUBECONFIG=kubeconfig)
    service = ServiceProcess(settings, tmp_path / "service.log")
    yield service
    service.stop()


def post(service, body, token=HOOK_TOKEN):
    headers = {"Authorization": f"Bearer {token}", "Connection": "close"}
    with urllib3.PoolManager(retries=False) as pool:
        return pool.request("POST", service.url + SYNC, body=body, headers=headers)


def send(service, request):
    """Send raw bytes, and return the status of the reply."""
    host, port = service.address.split(":")
    with socket.create_connection((host, int(port)), WAIT_TIMEOUT) as connection:
        connection.sendall(request.encode())
        with connection.makefile("rb") as reply:
            return int(reply.readline().split()[1])


def log_lines(text):
    assert not leaks(text)
    assert HOOK_TOKEN not in text
    assert CONNECT_TOKEN not in text
    lines = [json.loads(line) for line in text.splitlines()]
    assert all(line.keys() >= {"time", "level", "message"} for line in lines)
    return lines


def test_the_log_is_json_lines_without_values_or_tokens(hooks, api, service):
    service.start()
    body = json.dumps(hooks.request())
    eventually(lambda: post(service, body).status == 200)
    assert data(post(service, body).json()["children"][0]) == {"key": CANARY}
    assert post(service, body.replace("items/App", "items/Typo")).status == 200
    assert post(service, body, token=CANARY).status == 401
    assert post(service, f'{{"parent": "{CANARY}').status == 400
    assert send(service, "not http\r\n\r\n") == 400
    api.reply = Reply.json({"message": CANARY}, 403)
    refused = post(service, body)
    assert (refused.status, leaks(refused.data.decode())) == (503, False)
    service.stop()

    lines = log_lines(service.log.read_text())
    assert any(line.get("parent") == "shop/app" for line in lines)
    assert any("ClusterRole" in line["message"] for line in lines)
    assert any(line["logger"].startswith("gunicorn") for line in lines)


def test_an_oversized_request_is_refused_whether_announced_or_chunked(hooks, service):
    def chunks(size):
        body = json.dumps(hooks.request()).encode().ljust(size)
        return (body[start : start + 65536] for start in range(0, size, 65536))

    service.start()
    # No body follows, so an answer shows that none was waited for.
    head = f"POST {SYNC} HTTP/1.1\r\nHost: hooks\r\nContent-Length: {10**10}\r\n"
    assert send(service, f"{head}Authorization: Bearer {HOOK_TOKEN}\r\n\r\n") == 413
    assert send(service, f"{head}\r\n") == 401
    assert post(service, chunks(app.MAX_REQUEST_BYTES + 100)).status == 413
    eventually(lambda: post(service, chunks(app.MAX_REQUEST_BYTES)).status == 200)


def test_sigterm_lets_a_call_under_way_finish(hooks, api, service):
    service.start()
    body = json.dumps(hooks.request())
    eventually(lambda: post(service, body).status == 200)
    api.asked.clear()
    api.gate.clear()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(post, service, body)
        assert api.asked.wait(WAIT_TIMEOUT)
        service.process.terminate()
        eventually(lambda: "Stopping once" in service.log.read_text())
        with pytest.raises(subprocess.TimeoutExpired):
            service.process.wait(0.5)
        api.gate.set()
    assert data(call.result().json()["children"][0]) == {"key": CANARY}
    assert service.process.wait(WAIT_TIMEOUT) == 0


@pytest.mark.parametrize(
    ("name", "value"),
    [("HOOK_TOKEN", ""), ("OP_CONNECT_HOST", CANARY), ("POLLING_INTERVAL", "soon")],
)
def test_a_wrong_setting_stops_the_start_with_one_line_that_names_it(service, name, value):
    service.settings[name] = value
    (line,) = failed_start(service)
    assert name in line["message"]


def test_a_damaged_kubeconfig_stops_the_start_and_is_not_quoted(service, tmp_path):
    kubeconfig = tmp_path / "kubeconfig"
    kubeconfig.write_text(kubeconfig.read_text().replace(CANARY + '"', CANARY + '" "'))
    assert any("KUBECONFIG" in line["message"] for line in failed_start(service))


def failed_start(service):
    result = run("serve", "--bind", service.address, env=service.settings)
    assert result.returncode > 0
    return log_lines(result.stdout + result.stderr)


def run(*arguments, env):
    command = [sys.executable, "-m", "ophooks", *arguments]
    return subprocess.run(
        command, env=env, capture_output=True, text=True, timeout=2 * WAIT_TIMEOUT
    )


def test_a_wrong_address_names_its_option(service):
    result = run("serve", "--bind", "nonsense", env=service.settings)
    assert result.returncode == 2
    assert "--bind" in result.stderr


def test_the_demo_shows_a_secret_a_rotation_an_outage_a_typo_and_a_lost_cluster():
    result = run("demo", env={})
    assert (result.returncode, result.stderr) == (0, "")
    first, rotation, outage, recovery, typo = result.stdout.split("\n\n")[1:6]
    assert "password: sample-password-1" in first
    assert "password: sample-password-2" in rotation
    assert "Ready=True Synced=False" in outage
    assert outage.partition("Secret demo/")[2] == rotation.partition("Secret demo/")[2]
    assert "Ready=True Synced=True" in recovery
    assert (typo.count(": Restarted: "), typo.count(": RestartFailed: ")) == (2, 2)
    assert re.search(r"Not restarted: \w+\.$", typo)
    stored, restored = (
        re.findall(r"password: (\S{40})", part) for part in result.stdout.split("\n\n")[6:]
    )
    assert stored == restored != []
    assert "version=1" in result.stdout.split("\n\n")[-1]  # The item was written only once.


@pytest.mark.parametrize(("length", "is_weak"), [(31, True), (32, False)])
def test_a_hook_token_under_32_characters_is_warned_of(service, length, is_weak):
    service.settings["HOOK_TOKEN"] = "x" * length
    service.start()
    service.stop()
    assert ("HOOK_TOKEN is short enough to guess" in service.log.read_text()) is is_weak
