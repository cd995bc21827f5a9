"""The whole system: a control plane, the install, two replicas and a Connect stand-in."""

import os
import secrets
import signal
from concurrent.futures import ThreadPoolExecutor

from tests.support import certificates, install
from tests.support.account import Account
from tests.support.balancer import Balancer
from tests.support.connect import ConnectStandIn

# Short, so that tests need not wait. Where the speed must come from elsewhere, a test sets an hour.
DEFAULTS = {"POLLING_INTERVAL": "2"}
NO_POLLING = {"POLLING_INTERVAL": "3600"}

REPLICAS = ("replica-a", "replica-b")


class Stack:
    def __init__(self, plane, strategy):
        self.plane = plane
        self.strategy = strategy
        self.connect = ConnectStandIn(Account(), "connect-token")
        self.balancer = Balancer()
        self.replicas = []
        self.settings = None
        self.token = secrets.token_hex(32)

    def start(self):
        self.start_empty()
        self.install()

    def start_empty(self):
        """Start 1Password and a cluster that has nothing of ours."""
        self.connect.server.start()
        self.plane.start()

    def install(self, **settings):
        install.apply(self.plane, self.balancer.url, self.token)
        self.serve(**settings)
        self.start_metacontroller()

    @property
    def is_serving(self):
        return bool(self.balancer.targets) and "metacontroller" in self.plane.processes

    def start_metacontroller(self):
        # The log level is the chart's default, so that the canary is sought in a full log.
        self.plane.start_metacontroller(f"--apply-strategy={self.strategy}", "--zap-log-level=4")

    def serve(self, **settings):
        """Have both replicas run with these settings. A function gets the replica's name."""
        settings = {"HOOK_TOKEN": self.token} | DEFAULTS | settings
        if settings == self.settings:
            return
        self.kill_service()
        tls = certificates.mount(self.plane.folder / "tls")
        self.replicas = [
            install.replica(self.plane, self.connect, name, **tls, **_for_replica(name, settings))
            for name in REPLICAS
        ]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda replica: replica.start(), self.replicas))
        self.balancer.targets = [replica.url for replica in self.replicas]
        self.settings = settings

    def kill_service(self):
        self.balancer.targets, self.settings = [], None
        for replica in self.replicas:
            self.kill(replica)

    def kill(self, replica):
        self.balancer.targets = [url for url in self.balancer.targets if url != replica.url]
        if replica.process:
            os.killpg(replica.process.pid, signal.SIGKILL)
            replica.stop()

    def logs(self):
        names = (*REPLICAS, "metacontroller")
        return "".join((self.plane.folder / f"{name}.log").read_text() for name in names)

    def stop(self):
        self.kill_service()
        self.plane.stop()
        self.connect.behave()
        self.connect.server.stop()
        self.balancer.shutdown()
        self.balancer.server_close()


def _for_replica(name, settings):
    return {key: value(name) if callable(value) else value for key, value in settings.items()}
