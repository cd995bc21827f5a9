"""The demo: call the real service as Metacontroller would, and print what it answers."""

import contextlib
import json
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click

from ophooks.base.metadata_keys import LAST_RESTARTED
from ophooks.commands.demo.account import Account, add_sample
from ophooks.commands.demo.cluster import FakeCluster
from ophooks.commands.demo.connect import ConnectStandIn
from ophooks.commands.demo.loopback import LoopbackServer
from ophooks.commands.demo.service import ServiceProcess, kubeconfig
from ophooks.kube.objects import Resource, Secret, section
from ophooks.onepassword import policy
from ophooks.resources import kinds

_ITEM_PATH = "vaults/Demo/items/Postgres"
_STORE_PATH = "vaults/Demo/items/Shop database"
_STEP_SECONDS = 60
_POD_AGE_SECONDS = 2  # Kubernetes notes whole seconds, and a newer pod may have the new value.
_CRASHING = {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


def run(say: Callable[[str], None]) -> None:
    cluster = FakeCluster()
    connect = ConnectStandIn(add_sample(Account()), secrets.token_hex(32))
    api = LoopbackServer(cluster.read, cluster.write)
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        for server in (connect.server, api):
            server.start()
            stack.callback(server.stop)
        (folder / "kubeconfig").write_text(json.dumps(kubeconfig(api.url, "demo")))
        (folder / "policy.yaml").write_bytes(policy.ALLOW_ALL)
        settings = {
            "HOOK_TOKEN": cluster.hook_token,
            "OP_CONNECT_HOST": connect.server.url,
            "OP_CONNECT_TOKEN": connect.token,
            "KUBECONFIG": str(folder / "kubeconfig"),
            "POLICY_FILE": str(folder / "policy.yaml"),
            "POLLING_INTERVAL": "2",
            "ALLOW_WRITES": "true",
            "MAX_READ_LAG": "1",
        }
        service = ServiceProcess(settings, folder / "service.log")
        stack.callback(service.stop)
        service.start()
        say("The real service runs against a Connect stand-in. All values are samples.")
        tour = _Tour(say, cluster, service, connect)
        tour.stop_a_typo(tour.read())
        tour.write()


@dataclass(frozen=True)
class _Tour:
    say: Callable[[str], None]
    cluster: FakeCluster
    service: ServiceProcess
    connect: ConnectStandIn

    def read(self) -> Resource:
        say, connect = self.say, self.connect
        say(f"\n1. A OnePasswordItem asks for {_ITEM_PATH}.")
        item = self.cluster.apply(
            kinds.ITEM.api_version, kinds.ITEM.name, "postgres", {"itemPath": _ITEM_PATH}
        )
        self._show_when(item, "Synced", version=1)

        say("\n2. Rotation: the password changes in 1Password.")
        (item_id,) = connect.account.items
        connect.account.edit(item_id, {"password": "sample-password-2"})
        before = self._show_when(item, "Synced", version=2)

        say("\n3. Outage: Connect goes down.")
        connect.server.stop()
        if self._show_when(item, "Unreachable", version=2).raw != before.raw:
            raise click.ClickException("The Secret changed during the outage.")
        say("   The Secret is the same, byte for byte.")

        say("\n4. Connect comes back.")
        connect.server.start()
        self._show_when(item, "Synced", version=2)
        return item

    def stop_a_typo(self, item: Resource) -> None:
        say, cluster = self.say, self.cluster
        say("\n5. A typo: three Deployments read the Secret, and new pods crash on its next value.")
        secret = Secret(cluster.objects["secrets/postgres"])
        readers = [cluster.deploy(name, secret) for name in ("cart", "search", "checkout")]
        for reader in readers:
            cluster.sync_workload(self.service, reader, secret)
        time.sleep(_POD_AGE_SECONDS)
        (item_id,) = self.connect.account.items
        self.connect.account.edit(item_id, {"password": "sample-pasword-3"})
        secret, shown = self._show_when(item, "Synced", version=3), dict[str, str]()
        began = time.monotonic()
        while sum("has failed" in message for message in shown.values()) < len(readers):
            self._pause(began, "the last reader waited")
            for reader in readers:
                cluster.sync_workload(self.service, reader, secret)
                if _has_restarted(reader) and f"pods/{reader.name}-new" not in cluster.objects:
                    cluster.start_pod(reader, "new", _CRASHING)
            for key, event in list(cluster.objects.items()):
                if key not in shown and event.get("reason", "").startswith("Restart"):
                    shown[key] = event["message"].partition(" Keep ")[0]
                    say(f"   {event['involvedObject']['name']}: {event['reason']}: {shown[key]}")
        spared = [reader.name for reader in readers if not _has_restarted(reader)]
        if not spared:
            raise click.ClickException("The typo reached every reader.")
        say(f"   No old pod was stopped. Not restarted: {', '.join(spared)}.")

    def write(self) -> None:
        say, cluster = self.say, self.cluster
        kind = next(kind for kind in kinds.GENERATORS if kind.name == "StringSecret")
        spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _STORE_PATH}}
        apply = partial(cluster.apply, kind.api_version, kind.name, "shop", spec)
        say(f"\n6. A StringSecret generates a password, and keeps it in {_STORE_PATH}.")
        before = self._show_when(apply(), "Synced", version=1)

        say("\n7. Disaster: the cluster is lost. The same manifest is applied to a new one.")
        self.service.stop()
        cluster.objects.clear()
        self.service.start()
        after = self._show_when(apply(), "Synced", version=1)
        if after.data != before.data or len(self.connect.account.writes) != 1:
            raise click.ClickException("The new cluster did not get the stored password.")
        say("   The password is the same, and 1Password was written once.")

    def _show_when(self, parent: Resource, reason: str, version: int) -> Secret:
        """Sync until the status has this reason and item version, and print the Secret."""
        say, began = self.say, time.monotonic()
        while True:
            status = self.cluster.sync(self.service, parent)
            secret = self.cluster.secret(parent)
            versions = [status.get("itemVersion"), *(v["version"] for v in status.get("items", ()))]
            if secret and version in versions:
                ready, synced = status["conditions"][:2]
                if synced["reason"] == reason:
                    say(f"   Ready={ready['status']} Synced={synced['status']} version={version}")
                    say(f"   {synced['reason']}: {synced['message']}")
                    say(f"   Secret {secret.address}")
                    for key, value in sorted(secret.data.items()):
                        say(f"     {key}: {value.decode()}")
                    return secret
            self._pause(began, f"it became {reason}")

    def _pause(self, began: float, goal: str) -> None:
        """Wait a moment between two tries, and fail if the step has taken too long."""
        if time.monotonic() - began > _STEP_SECONDS:
            log = self.service.log.read_text()
            raise click.ClickException(f"The time ran out before {goal}. The log:\n{log}")
        time.sleep(0.1)


def _has_restarted(workload: Resource) -> bool:
    return LAST_RESTARTED in section(workload.raw, "spec", "template", "metadata", "annotations")
