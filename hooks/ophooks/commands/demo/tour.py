"""The demo: call the real service as Metacontroller would, and print what it answers."""

import contextlib
import json
import secrets
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from http import HTTPStatus
from pathlib import Path

import click
import urllib3

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.commands.demo.account import Account, add_sample
from ophooks.commands.demo.connect import ConnectStandIn
from ophooks.commands.demo.loopback import LoopbackServer, Reply
from ophooks.commands.demo.service import ServiceProcess, kubeconfig
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword import policy
from ophooks.resources import kinds

_ITEM_PATH = "vaults/Demo/items/Postgres"
_STORE_PATH = "vaults/Demo/items/Shop database"
_STEP_SECONDS = 30


def run(say: Callable[[str], None]) -> None:
    cluster = _FakeCluster()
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
        tour.read()
        tour.write()


class _FakeCluster:
    """The API server's objects in memory, and Metacontroller's part in a sync."""

    def __init__(self) -> None:
        self.hook_token = secrets.token_hex(32)
        self.objects: dict[str, Json] = {}  # By resource and name, such as secrets/postgres.

    def apply(self, kind: kinds.Kind, name: str, spec: Json) -> Resource:
        metadata = {"name": name, "namespace": "demo", "generation": 1, "resourceVersion": "1"}
        metadata["uid"] = secrets.token_hex(16)
        raw = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        self.objects[f"{kind.plural}/{name}"] = raw = raw | {"spec": spec}
        return Resource(raw)

    def secret(self, parent: Resource) -> Secret | None:
        raw = self.objects.get(f"secrets/{parent.name}")
        return Secret(raw) if raw else None

    def sync(self, service: ServiceProcess, parent: Resource) -> Json:
        """Call a hook and store its answer. Return the status, or nothing if it gave none."""
        route = "/v1/items/sync" if parent.kind == kinds.ITEM.name else "/v1/stringsecrets/sync"
        secret = self.secret(parent)
        children = {secret.address: secret.raw} if secret else {}
        response = urllib3.request(
            "POST",
            service.url + route,
            json={"parent": parent.raw, "children": {"Secret.v1": children}},
            headers={"Authorization": f"Bearer {self.hook_token}"},
            retries=False,
        )
        if response.status != HTTPStatus.OK:
            return {}
        answer = response.json()
        self.objects.pop(f"secrets/{parent.name}", None)
        for child in answer["children"]:
            metadata = child["metadata"]
            metadata["labels"] = metadata.get("labels", {}) | {CONTROLLER_UID: parent.uid}
            metadata |= {"uid": "2", "ownerReferences": [parent.as_owner(controller=True)]}
            metadata["managedFields"] = [{"manager": "metacontroller", "operation": "Apply"}]
            self.objects[f"secrets/{parent.name}"] = child
        parent.raw["status"] = answer["status"]
        return dict(answer["status"])

    def read(self, target: str, _authorization: str) -> Reply:
        if "?" in target:
            return Reply.json({"metadata": {}, "items": []})
        stored = self.objects.get(_key(target))
        return Reply.json(stored) if stored else Reply.json({}, HTTPStatus.NOT_FOUND)

    def write(self, target: str, _authorization: str, method: str, body: bytes) -> Reply:
        sent, path = json.loads(body), target.partition("?")[0]
        key = _key(f"{path}/{sent['metadata']['name']}" if method == "POST" else path)
        stored = self.objects.setdefault(key, {"metadata": {"resourceVersion": "1"}})
        for name, part in sent.items():
            stored[name] = stored.get(name, {}) | part if isinstance(part, dict) else part
        return Reply.json(stored)


@dataclass(frozen=True)
class _Tour:
    say: Callable[[str], None]
    cluster: _FakeCluster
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
            raise click.ClickException("The Secret changed during the outage.")
        say("   The Secret is the same, byte for byte.")

        say("\n4. Connect comes back.")
        connect.server.start()
        self._show_when(item, "Synced", version=2)

    def write(self) -> None:
        say, cluster = self.say, self.cluster
        kind = next(kind for kind in kinds.GENERATORS if kind.name == "StringSecret")
        spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _STORE_PATH}}
        say(f"\n5. A StringSecret generates a password, and keeps it in {_STORE_PATH}.")
        before = self._show_when(cluster.apply(kind, "shop", spec), "Synced", version=1)

        say("\n6. Disaster: the cluster is lost. The same manifest is applied to a new one.")
        self.service.stop()
        cluster.objects.clear()
        self.service.start()
        after = self._show_when(cluster.apply(kind, "shop", spec), "Synced", version=1)
        if after.data != before.data or len(self.connect.account.writes) != 1:
            raise click.ClickException("The new cluster did not get the stored password.")
        say("   The password is the same, and 1Password was written once.")

    def _show_when(self, parent: Resource, reason: str, version: int) -> Secret:
        """Sync until the status has this reason and item version, and print the Secret."""
        say, deadline = self.say, time.monotonic() + _STEP_SECONDS
        while time.monotonic() < deadline:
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
            time.sleep(0.1)
        raise click.ClickException(
            f"It never became {reason}. The log:\n{self.service.log.read_text()}"
        )


def _key(path: str) -> str:
    return "/".join(path.split("/")[-2:])
