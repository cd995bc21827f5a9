"""The demo: call the real service as Metacontroller would, and print what it answers."""

import contextlib
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import click

from ophooks.commands.demo import account
from ophooks.commands.demo.cluster import Cluster
from ophooks.commands.demo.connect import ConnectStandIn
from ophooks.commands.demo.loopback import LoopbackServer
from ophooks.commands.demo.service import ServiceProcess, write_kubeconfig
from ophooks.kube.objects import Resource, Secret
from ophooks.resources import kinds

Say = Callable[[str], None]

_ITEM_PATH = "vaults/Demo/items/Postgres"
_STORE_PATH = "vaults/Demo/items/Shop database"
_STEP_SECONDS = 30


class DemoError(click.ClickException):
    """A step of the demo did not go as it should."""


def run(say: Say) -> None:
    cluster = Cluster()
    connect = ConnectStandIn(account.sample(), secrets.token_hex(32))
    api = LoopbackServer(cluster.read, write=cluster.write)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for server in (connect.server, api):
            server.start()
            stack.callback(server.stop)
        settings = {
            "HOOK_TOKEN": cluster.hook_token,
            "OP_CONNECT_HOST": connect.server.url,
            "OP_CONNECT_TOKEN": connect.token,
            "KUBECONFIG": write_kubeconfig(folder / "kubeconfig", api.url, "demo"),
            "POLLING_INTERVAL": "2",
            "ALLOW_WRITES": "true",
            "MAX_READ_LAG": "1",
        }
        service = ServiceProcess(settings, folder / "service.log")
        stack.callback(service.stop)
        service.start()
        say("The real service runs against a Connect stand-in. All values are samples.")
        tour = _Tour(say, cluster, service, connect)
        tour.read()
        tour.write()


@dataclass(frozen=True)
class _Tour:
    say: Say
    cluster: Cluster
    service: ServiceProcess
    connect: ConnectStandIn

    def read(self) -> None:
        say, connect = self.say, self.connect
        say(f"\n1. A OnePasswordItem asks for {_ITEM_PATH}.")
        item = self.cluster.apply(kinds.ITEM, "postgres", {"itemPath": _ITEM_PATH})
        self._show_when(item, "Synced", version=1)

        say("\n2. Rotation: the password changes in 1Password.")
        (item_id,) = connect.account.items
        connect.account.edit(item_id, {"password": "sample-password-2"})
        before = self._show_when(item, "Synced", version=2)

        say("\n3. Outage: Connect goes down.")
        connect.server.stop()
        if self._show_when(item, "Unreachable", version=2).raw != before.raw:
            raise DemoError("The Secret changed during the outage.")
        say("   The Secret is the same, byte for byte.")

        say("\n4. Connect comes back.")
        connect.server.start()
        self._show_when(item, "Synced", version=2)

    def write(self) -> None:
        say, cluster = self.say, self.cluster
        kind = next(one for one in kinds.GENERATORS if one.name == "StringSecret")
        spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _STORE_PATH}}
        say(f"\n5. A StringSecret generates a password, and keeps it in {_STORE_PATH}.")
        before = self._show_when(cluster.apply(kind, "shop", spec), "Synced", version=1)

        say("\n6. Disaster: the cluster is lost. The same manifest is applied to a new one.")
        self.service.stop()
        cluster.objects.clear()
        self.service.start()
        after = self._show_when(cluster.apply(kind, "shop", spec), "Synced", version=1)
        if after.data != before.data or len(self.connect.account.writes) != 1:
            raise DemoError("The new cluster did not get the stored password.")
        say("   The password is the same, and 1Password was written once.")

    def _show_when(self, parent: Resource, reason: str, version: int) -> Secret:
        route = "/v1/items/sync" if parent.kind == kinds.ITEM.name else "/v1/stringsecrets/sync"
        deadline = time.monotonic() + _STEP_SECONDS
        while time.monotonic() < deadline:
            status = self.cluster.sync(self.service, route, parent)
            secret = self.cluster.secret(parent)
            versions = [status.get("itemVersion"), *(v["version"] for v in status.get("items", ()))]
            if secret and version in versions:
                ready, synced = status["conditions"][:2]
                if synced["reason"] == reason:
                    self.say(
                        f"   Ready={ready['status']} Synced={synced['status']} version={version}"
                    )
                    self.say(f"   {synced['reason']}: {synced['message']}")
                    self.say(f"   Secret {secret.address}")
                    for key, value in sorted(secret.data.items()):
                        self.say(f"     {key}: {value.decode()}")
                    return secret
            time.sleep(0.1)
        raise DemoError(f"It never became {reason}. The log:\n{self.service.log.read_text()}")
