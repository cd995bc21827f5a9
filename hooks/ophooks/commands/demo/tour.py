"""The demo: call the real hooks as Metacontroller would, and print what they answer."""

import logging
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import click

from ophooks import settings
from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, LAST_RESTARTED
from ophooks.commands.demo.stand_ins import SampleCluster, SampleVault
from ophooks.kube.objects import Resource, Secret, section
from ophooks.onepassword import policy
from ophooks.onepassword.connections import Connections
from ophooks.resources import kinds
from ophooks.server import app
from ophooks.sync.context import Context

_ITEM_PATH, _STORE_PATH = "vaults/Demo/items/Postgres", "vaults/Demo/items/Shop database"
_CRASHING = {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


def run(say: Callable[[str], None]) -> None:
    logging.disable(logging.WARNING)  # The statuses show what the service would log.
    say("The real hooks run against stand-ins for 1Password and a cluster. All values are samples.")
    tour = _Tour(say)
    tour.stop_a_typo(tour.read())
    tour.write()


class _Tour:
    def __init__(self, say: Callable[[str], None]) -> None:
        self.say, self.vault, self._token = say, SampleVault(), secrets.token_hex(32)
        self._new_cluster()

    def read(self) -> Resource:
        say, vault, kind = self.say, self.vault, kinds.ITEM
        say(f"\n1. A OnePasswordItem asks for {_ITEM_PATH}.")
        values = {"username": "app", "password": "sample-password-1", "database name": "shop"}
        vault.save("Postgres", values)
        item = self.cluster.apply(kind.api_version, kind.name, "postgres", {"itemPath": _ITEM_PATH})
        self._show_when(item, "Synced", version=1)

        say("\n2. Rotation: the password changes in 1Password.")
        vault.save("Postgres", {"password": "sample-password-2"})
        before = self._show_when(item, "Synced", version=2)

        say("\n3. Outage: 1Password goes down.")
        vault.is_down = True
        if self._show_when(item, "Unreachable", version=2).raw != before.raw:
            raise click.ClickException("The Secret changed during the outage.")
        say("   The Secret is the same, byte for byte.")

        say("\n4. 1Password comes back.")
        vault.is_down = False
        self._show_when(item, "Synced", version=2)
        return item

    def stop_a_typo(self, item: Resource) -> None:
        say, cluster = self.say, self.cluster
        say("\n5. A typo: three Deployments read the Secret, and new pods crash on its next value.")
        readers = [self._deploy(name) for name in ("cart", "search", "checkout")]
        self.vault.save("Postgres", {"password": "sample-pasword-3"})
        self._show_when(item, "Synced", version=3)
        shown: dict[str, str] = {}
        for _ in self._tries("the last reader waited"):
            for reader in readers:
                self._sync_workload(reader)
                if _has_restarted(reader) and f"pods/{reader.name}-new" not in cluster.objects:
                    cluster.start_pod(reader, "new", _CRASHING)
            for key, event in cluster.objects.items():
                if key not in shown and event.get("reason", "").startswith("Restart"):
                    shown[key] = event["message"].partition(" Keep ")[0]
                    say(f"   {event['involvedObject']['name']}: {event['reason']}: {shown[key]}")
            if sum("has failed" in message for message in shown.values()) >= len(readers):
                break
        if not (spared := [reader.name for reader in readers if not _has_restarted(reader)]):
            raise click.ClickException("The typo reached every reader.")
        say(f"   No old pod was stopped. Not restarted: {', '.join(spared)}.")

    def write(self) -> None:
        kind = next(kind for kind in kinds.GENERATORS if kind.name == "StringSecret")
        spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _STORE_PATH}}
        manifest = kind.api_version, kind.name, "shop", spec
        self.say(f"\n6. A StringSecret generates a password, and keeps it in {_STORE_PATH}.")
        before = self._show_when(self.cluster.apply(*manifest), "Synced", version=1)

        self.say("\n7. Disaster: the cluster is lost. The same manifest is applied to a new one.")
        self._new_cluster()
        after = self._show_when(self.cluster.apply(*manifest), "Synced", version=1)
        if after.data != before.data or self.vault.writes != 1:
            raise click.ClickException("The new cluster did not get the stored password.")
        self.say("   The password is the same, and 1Password was written once.")

    def _new_cluster(self) -> None:
        self.cluster = cluster = SampleCluster()
        variables = {"POLLING_INTERVAL": "2", "ALLOW_WRITES": "true", "MAX_READ_LAG": "1"}
        loaded = settings.load(variables | {"HOOK_TOKEN": self._token})
        connections = Connections(loaded, lambda: cluster.seconds, stand_in=self.vault)
        context = Context(loaded, connections, cluster, lambda: cluster.seconds, cluster.now)
        context.policy = policy.PolicyFile(None, unset=policy.ALLOW_ALL)
        self._service = app.create(context).test_client()

    def _deploy(self, name: str) -> Resource:
        """Create a Deployment that reads the Secret and restarts with it, and its first pod."""
        container = {"envFrom": [{"secretRef": {"name": "postgres"}}], "readinessProbe": {}}
        spec = {"template": {"metadata": {}, "spec": {"containers": [container]}}}
        switch = {AUTO_RESTART: "true"}
        made = self.cluster.apply("apps/v1", "Deployment", name, spec, annotations=switch)
        made.raw["status"] = {"readyReplicas": 1}
        self.cluster.start_pod(made, "old", {"conditions": [{"type": "Ready", "status": "True"}]})
        self._sync_workload(made)
        self.cluster.seconds += 2
        return made

    def _sync_workload(self, workload: Resource) -> None:
        owner = self.cluster.apply("metacontroller.k8s.io/v1alpha1", "DecoratorController", "a", {})
        related = {"Secret.v1": {"demo/postgres": self.cluster.objects["secrets/postgres"]}}
        self._call(
            "workloads", object=workload.raw, controller=owner.raw, attachments={}, related=related
        )

    def _show_when(self, parent: Resource, reason: str, version: int) -> Secret:
        """Sync until the status has this reason and item version, and print the Secret."""
        route = "items" if parent.kind == kinds.ITEM.name else "stringsecrets"
        for _ in self._tries(f"it became {reason}"):
            secret = self.cluster.secret(parent)
            children = {"Secret.v1": {secret.address: secret.raw} if secret else {}}
            if not (answer := self._call(route, parent=parent.raw, children=children)):
                continue
            status = parent.raw["status"] = answer["status"]
            for child in answer["children"]:
                self.cluster.store_child(parent, child)
            ready, synced = status["conditions"][:2]
            versions = [status.get("itemVersion"), *(v["version"] for v in status.get("items", ()))]
            if secret and version in versions and synced["reason"] == reason:
                break
        assert secret
        self.say(f"   Ready={ready['status']} Synced={synced['status']} version={version}")
        self.say(f"   {reason}: {synced['message']}\n   Secret {secret.address}")
        for key, value in sorted(secret.data.items()):
            self.say(f"     {key}: {value.decode()}")
        return secret

    def _call(self, route: str, **body: Any) -> Json:
        """Return a hook's answer, or nothing if it asks to be called again."""
        headers = {"Authorization": f"Bearer {self._token}"}
        response = self._service.post(f"/v1/{route}/sync", json=body, headers=headers)
        if response.status_code not in (200, 429):
            raise click.ClickException(f"A hook answered {response.status}: {response.text}")
        return dict(response.get_json()) if response.status_code == 200 else {}

    def _tries(self, goal: str) -> Iterator[None]:
        """Let a second pass for each try, and fail after ten minutes."""
        for _ in range(600):
            self.cluster.seconds += 1
            yield
        raise click.ClickException(f"The time ran out before {goal}.")


def _has_restarted(workload: Resource) -> bool:
    return LAST_RESTARTED in section(workload.raw, "spec", "template", "metadata", "annotations")
