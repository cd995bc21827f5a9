"""The program that answers Metacontroller while no pod serves the hooks over TLS."""

import signal
import subprocess
import sys

import pytest
import urllib3

from tests.support import certificates, chart
from tests.support.loopback import LoopbackServer, Reply, free_port
from tests.support.waiting import WAIT_TIMEOUT, eventually

SOURCE = (chart.FOLDER / "files/starting.py").read_text()
BODY = b" " * 2**20


@pytest.fixture
def start(tmp_path):
    """Return a function that starts it with shorter times, and returns it and a call to it."""
    port, processes = free_port(), []
    certificates.mount(tmp_path)
    client = urllib3.PoolManager(ca_certs=str(tmp_path / "ca.crt"), retries=False)

    def call():
        try:
            url = f"https://localhost:{port}/v1/workloads/sync"
            return client.request("POST", url, body=BODY, headers={"Authorization": "Bearer t"})
        except urllib3.exceptions.HTTPError:
            return None

    def run(old, new, *url):
        assert old in SOURCE
        command = [sys.executable, "-c", SOURCE.replace(old, new), "127.0.0.1", str(port)]
        processes.append(subprocess.Popen([*command, tmp_path, *url], env={}))
        return processes[-1], call

    yield run
    for process in processes:
        process.kill()
        process.wait()


def test_once_deleted_it_answers_429_until_the_calls_stop(start):
    process, call = start("SILENCE_SECONDS = 5", "SILENCE_SECONDS = 2")
    eventually(call)
    process.send_signal(signal.SIGTERM)
    answers = [call() for _ in range(3)]
    assert [(answer.status, answer.headers["Retry-After"]) for answer in answers] == [
        (429, "1")
    ] * 3
    assert process.wait(WAIT_TIMEOUT) == 0


def test_at_an_upgrade_it_passes_calls_on_for_as_long_as_the_pods_answer(start):
    seen = []

    def answer(target, authorization, method, body):
        seen.append((target, authorization, method, body))
        return Reply.json({"children": []})

    pods = LoopbackServer(answer, write=answer)
    pods.start()
    try:
        process, call = start("SILENCE_SECONDS = 5", "SILENCE_SECONDS = 0", pods.url)
        reply = eventually(call)
    finally:
        pods.stop()
    assert (reply.status, reply.json()) == (200, {"children": []})
    assert seen == [("/v1/workloads/sync", "Bearer t", "POST", BODY)]
    # The silence that ends it at a first install may be a restart of Metacontroller here.
    process.send_signal(signal.SIGTERM)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(1.5)
    assert call().status == 429


def test_if_nobody_deletes_it_it_stops_listening_and_does_not_exit(start):
    process, call = start("LONGEST_SECONDS = 300", "LONGEST_SECONDS = 2")
    eventually(call)
    eventually(lambda: call() is None)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGTERM)
    assert process.wait(WAIT_TIMEOUT) == 0
