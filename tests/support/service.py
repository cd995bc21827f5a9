"""Run `ophooks serve` as a process of its own, with no environment but its settings."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import urllib3

import ophooks
from tests.support.loopback import free_port

_START_SECONDS = 60


class ServiceProcess:
    def __init__(self, settings: Mapping[str, str], log: Path) -> None:
        self.settings = dict(settings)
        self.log = log
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{self.address}"
        self.process: subprocess.Popen[bytes] | None = None
        self._client = urllib3.PoolManager()

    def start(self) -> None:
        """Start it, and wait until it is ready."""
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "ophooks", "serve", "--bind", self.address],
                env={"PYTHONPATH": str(Path(ophooks.__file__).parents[1]), **self.settings},
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        deadline = time.monotonic() + _START_SECONDS
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                self._client.request("GET", f"{self.url}/readyz", retries=False, timeout=5)
            except urllib3.exceptions.HTTPError:
                time.sleep(0.05)
            else:
                return
        self.stop()
        raise ChildProcessError(f"The service did not start:\n{self.log.read_text()}")

    def stop(self) -> None:
        if self.process:
            self.process.terminate()
            self.process.wait()
            self.process = None


def write_kubeconfig(path, server, token, ca_file=None):
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    }
    if ca_file:
        config["clusters"][0]["cluster"]["certificate-authority"] = str(ca_file)
    path.write_text(json.dumps(config))
    return str(path)
