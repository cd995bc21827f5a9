"""Run a checkout of the release, which has its own `.venv`, on a cluster of the tests."""

import subprocess

import urllib3

from tests.cluster.stack import REPLICAS
from tests.cluster.upgrade.scenario import HOOK_TOKEN
from tests.support import install
from tests.support.service import ServiceProcess
from tests.support.waiting import eventually


class ReleasedService(ServiceProcess):
    def __init__(self, checkout, settings, log):
        super().__init__(settings, log)
        self.checkout = checkout

    def start(self):
        python = self.checkout / ".venv/bin/python"
        with self.log.open("ab") as output:
            self.process = subprocess.Popen(
                [python, "-B", "-m", "ophooks", "serve", "--bind", self.address],
                env={"PYTHONPATH": str(self.checkout / "hooks"), **self.settings},
                cwd=self.log.parent,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        eventually(self._answers)

    def _answers(self):
        try:
            return urllib3.request("GET", f"{self.url}/readyz", retries=False, timeout=5)
        except urllib3.exceptions.HTTPError:
            return None


def install_in(stack, checkout, scenario):
    """Apply the release's manifests, and start two of its replicas and Metacontroller."""
    stack.token = HOOK_TOKEN
    install.apply(stack.plane, stack.balancer.url, HOOK_TOKEN, checkout / scenario.overlay)
    for name in REPLICAS:
        current = install.replica(stack.plane, stack.connect, name, **scenario.settings)
        released = ReleasedService(checkout, current.settings, current.log)
        stack.replicas.append(released)
        released.start()
    stack.balancer.targets = [replica.url for replica in stack.replicas]
    stack.start_metacontroller()
