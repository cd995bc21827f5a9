"""The program that answers Metacontroller while the pods of a first install start."""

import signal
import subprocess
import sys

import pytest
import trustme
import urllib3

from ophooks.commands.demo.loopback import free_port
from tests.support import chart
from tests.support.waiting import WAIT_TIMEOUT, eventually

SOURCE = (chart.FOLDER / "files/starting.py").read_text()


@pytest.fixture(params=["http", "https"])
def start(request, tmp_path):
    """Return a function that starts it with shorter times, and returns it and a call to it."""
    authority, port, processes = trustme.CA(), free_port(), []
    pem = tmp_path / "tls.pem"
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem)
    client = urllib3.PoolManager(ca_cert_data=authority.cert_pem.bytes().decode(), retries=False)

    def call():
        try:
            url = f"{request.param}://127.0.0.1:{port}/v1/workloads/sync"
            return client.request("POST", url, body=b" " * 2**20)
        except urllib3.exceptions.HTTPError:
            return None

    def run(old, new):
        assert old in SOURCE
        tls = [pem, pem] if request.param == "https" else []
        command = [sys.executable, "-c", SOURCE.replace(old, new), "127.0.0.1", str(port), *tls]
        processes.append(subprocess.Popen(command, env={}))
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


def test_if_nobody_deletes_it_it_stops_listening_and_does_not_exit(start):
    process, call = start("LONGEST_SECONDS = 300", "LONGEST_SECONDS = 2")
    eventually(call)
    eventually(lambda: call() is None)
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.5)
    process.send_signal(signal.SIGTERM)
    assert process.wait(WAIT_TIMEOUT) == 0
