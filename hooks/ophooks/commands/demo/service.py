"""Run `ophooks serve` as a process of its own, with no environment but its settings."""

import json
import subprocess
import sys
import time
from collections.abc import Mapping
from pathlib import Path

import urllib3

import ophooks
from ophooks.commands.demo.loopback import free_port

_START_SECONDS = 60


class ServiceProcess:
    def __init__(self, settings: Mapping[str, str], log: Path) -> None:
        self.settings = dict(settings)
        self.log = log
        self.address = f"127.0.0.1:{free_port()}"
        self.url = f"{'https' if 'TLS_CERT_FILE' in settings else 'http'}://{self.address}"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self, client: urllib3.PoolManager | None = None) -> None:
        """Start it, and wait until it is ready. With TLS, give a client that trusts it."""
        request = client.request if client else urllib3.request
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
                request("GET", f"{self.url}/readyz", retries=False, timeout=5)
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


def write_kubeconfig(path: Path, server: str, token: str, ca_file: Path | None = None) -> str:
    trust = {"certificate-authority": str(ca_file)} if ca_file else {}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "local", "cluster": {"server": server, **trust}}],
        "users": [{"name": "local", "user": {"token": token}}],
        "contexts": [{"name": "local", "context": {"cluster": "local", "user": "local"}}],
        "current-context": "local",
    }
    path.write_text(json.dumps(config))
    return str(path)
