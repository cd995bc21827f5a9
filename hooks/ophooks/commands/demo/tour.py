"""The demo: call the real hooks as Metacontroller would, and print what they answer."""

import copy
import json
import logging
import secrets
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from click import ClickException
from click import echo as say

from ophooks import settings
from ophooks.base.formats import LONG_AGO, Json
from ophooks.base.metadata_keys import AUTO_RESTART, CONTROLLER_UID
from ophooks.base.problems import Problem, Reason
from ophooks.kube.cluster import Cluster
from ophooks.kube.objects import MergePatch, Resource, Secret, combined, timestamp
from ophooks.onepassword import policy, receipts
from ophooks.onepassword.connections import Connections
from ophooks.onepassword.items import Field, File, Item, ItemChange, ItemVersion, Summary, Vault
from ophooks.restart import times
from ophooks.server import app
from ophooks.sync.context import Context

_ITEM, _STORE = "vaults/Demo/items/Postgres", "vaults/Demo/items/Shop database"
_CREATED = datetime(2024, 1, 1, tzinfo=UTC)
_CRASHING = {"containerStatuses": [{"state": {"waiting": {"reason": "CrashLoopBackOff"}}}]}


def run() -> None:
    logging.disable(logging.WARNING)  # The statuses show what the service would log.
    say("The real hooks run against stand-ins for 1Password and a cluster. All values are samples.")
    vault = _SampleVault()
    cluster = _SampleCluster(vault)

    say(f"\n1. A OnePasswordItem asks for {_ITEM}.")
    values = {"username": "app", "password": "sample-password-1", "database name": "shop"}
    vault.save("Postgres", values)
    item = cluster.put("onepassword.com/v1", "OnePasswordItem", "postgres", {"itemPath": _ITEM})
    cluster.show_when(item, "Synced", version=1)

    say("\n2. Rotation: the password changes in 1Password.")
    vault.save("Postgres", {"password": "sample-password-2"})
    cluster.show_when(item, "Synced", version=2)

    say("\n3. Outage: 1Password goes down, and the Secret stays as it is.")
    vault.is_down = True
    cluster.show_when(item, "Unreachable", version=2)

    say("\n4. 1Password comes back.")
    vault.is_down = False
    cluster.show_when(item, "Synced", version=2)

    say("\n5. A typo: three Deployments read the Secret, and new pods crash on its next value.")
    readers = [cluster.deploy(name) for name in ("cart", "search", "checkout")]
    vault.save("Postgres", {"password": "sample-pasword-3"})
    cluster.show_when(item, "Synced", version=3)
    cluster.show_restarts(readers)
    spared = [each.name for each in readers if times.marked(each) == LONG_AGO]
    say(f"   No old pod was stopped. Not restarted: {', '.join(spared)}.")

    say(f"\n6. A StringSecret generates a password, and keeps it in {_STORE}.")
    spec = {"fields": [{"fieldName": "password"}], "store": {"itemPath": _STORE}}
    manifest = "secretgenerator.mittwald.de/v1alpha1", "StringSecret", "shop", spec
    cluster.show_when(cluster.put(*manifest), "Synced", version=1)

    say("\n7. Disaster: the cluster is lost. In a new one, the manifest gets the same password.")
    cluster = _SampleCluster(vault)
    cluster.show_when(cluster.put(*manifest), "Synced", version=1)


class _SampleVault:
    """A 1Password client for the vault Demo. An item's title is its ID too, less the spaces."""

    serves_unlisted = False

    def __init__(self) -> None:
        self.is_down = False
        self._items: dict[str, Item] = {}  # By title.

    def save(self, title: str, values: dict[str, str]) -> None:
        old = self._items.get(title) or Item(ItemVersion("demo", title.replace(" ", ""), 0))
        fields = [field for field in old.fields if field.label not in values]
        fields += [Field(label, text.encode(), label) for label, text in values.items()]
        ref = ItemVersion("demo", old.ref.item_id, old.ref.version + 1)
        self._items[title] = Item(ref, fields=tuple(fields))

    def vaults(self) -> list[Vault]:
        edits = sum(item.ref.version for item in self._served().values())
        return [Vault("demo", "Demo", _CREATED, edits)]

    def summaries(self, vault_id: str) -> list[Summary]:
        refs = {title: item.ref for title, item in self._served().items()}
        return [Summary(ref.item_id, title, _CREATED, ref.version) for title, ref in refs.items()]

    def item(self, vault_id: str, item_id: str) -> Item | None:
        matches = (item for item in self._served().values() if item.ref.item_id == item_id)
        return next(map(receipts.decoded, matches), None)

    def file(self, item: Item, file: File) -> bytes:
        raise Problem(Reason.FILE_UNAVAILABLE, "The sample items have no files.")

    def write(self, change: ItemChange) -> None:
        self.save(change.title, {field.label: field.text for field in change.fields})

    def _served(self) -> dict[str, Item]:
        if self.is_down:
            raise Problem(Reason.UNREACHABLE, "1Password does not answer.")
        return self._items


class _SampleCluster(Cluster):
    """The namespace demo, Metacontroller and the hooks. Its clock jumps, so nobody has to wait."""

    def __init__(self, vault: _SampleVault) -> None:
        self._now, self._token = datetime.now(UTC), secrets.token_hex(32)
        self._stored: dict[str, Json] = {}  # By resource and name, such as secrets/postgres.
        variables = {"POLLING_INTERVAL": "2", "ALLOW_WRITES": "true", "MAX_READ_LAG": "1"}
        loaded = settings.load(variables | {"HOOK_TOKEN": self._token})
        clock, now = lambda: self._now.timestamp(), lambda: self._now
        context = Context(loaded, Connections(loaded, clock, stand_in=vault), self, clock, now)
        context.policy = policy.PolicyFile(None, unset=policy.ALLOW_ALL)
        self._service = app.create(context).test_client()

    def put(self, api_version: str, kind: str, name: str, spec: Json, **more: Any) -> Resource:
        metadata = {"name": name, "namespace": "demo", "generation": 1, "resourceVersion": "1"}
        metadata |= {"uid": secrets.token_hex(16), "creationTimestamp": timestamp(self._now)}
        raw = {"apiVersion": api_version, "kind": kind, "metadata": metadata | more, "spec": spec}
        self._stored[f"{kind.lower()}s/{name}"] = raw
        return Resource(raw)

    def deploy(self, name: str) -> Resource:
        """Create a Deployment that reads the Secret and restarts with it, and its first pod."""
        container = {"envFrom": [{"secretRef": {"name": "postgres"}}], "readinessProbe": {}}
        spec = {"template": {"metadata": {}, "spec": {"containers": [container]}}}
        made = self.put("apps/v1", "Deployment", name, spec, annotations={AUTO_RESTART: "true"})
        made.raw["status"] = {"readyReplicas": 1}
        self._start_pod(made, f"{name}-old", {"conditions": [{"type": "Ready", "status": "True"}]})
        self._sync_workload(made)
        self._now += timedelta(seconds=2)
        return made

    def show_when(self, parent: Resource, reason: str, version: int) -> None:
        """Sync until the status has this reason and item version, and print the Secret."""
        route = "items" if parent.kind == "OnePasswordItem" else "stringsecrets"
        for _ in self._tries(f"it became {reason}"):
            secret = Secret(self._stored.get(f"secrets/{parent.name}", {}))
            children = {"Secret.v1": {secret.address: secret.raw} if secret.raw else {}}
            if not (answer := self._sync(route, parent=parent.raw, children=children)):
                continue
            status = parent.raw["status"] = answer["status"]
            for child in answer["children"]:
                self._store_child(parent, child, secret)
            ready, synced = status["conditions"][:2]
            versions = [status.get("itemVersion"), *(v["version"] for v in status.get("items", ()))]
            if secret.raw and version in versions and synced["reason"] == reason:
                break
        say(f"   Ready={ready['status']} Synced={synced['status']} version={version}")
        say(f"   {reason}: {synced['message']}\n   Secret {secret.address}")
        for key, value in sorted(secret.data.items()):
            say(f"     {key}: {value.decode()}")

    def show_restarts(self, readers: list[Resource]) -> None:
        """Let every new pod crash, and print the Events until each reader knows of a failure."""
        shown: dict[str, str] = {}
        for _ in self._tries("the last reader waited"):
            for reader in readers:
                self._sync_workload(reader)
                pod = f"{reader.name}-new"
                if times.marked(reader) != LONG_AGO and f"pods/{pod}" not in self._stored:
                    self._start_pod(reader, pod, _CRASHING)
            for key, event in self._stored.items():
                if key not in shown and event.get("reason", "").startswith("Restart"):
                    shown[key] = event["message"].partition(" Keep ")[0]
                    say(f"   {event['involvedObject']['name']}: {event['reason']}: {shown[key]}")
            if sum("has failed" in message for message in shown.values()) >= len(readers):
                return

    def _start_pod(self, deployment: Resource, name: str, status: Json) -> None:
        """Create a ReplicaSet for the Deployment's template, and a pod with this status."""
        spec, owners = copy.deepcopy(deployment.raw["spec"]), [deployment.as_owner(controller=True)]
        replica_set = self.put("apps/v1", "ReplicaSet", name, spec, ownerReferences=owners)
        template, owners = spec["template"], [replica_set.as_owner(controller=True)]
        metadata = template["metadata"] | {"ownerReferences": owners}
        self.put("v1", "Pod", name, template["spec"], **metadata).raw["status"] = status

    def _store_child(self, parent: Resource, child: Json, before: Secret) -> None:
        metadata = child["metadata"]
        metadata["labels"] = metadata.get("labels", {}) | {CONTROLLER_UID: parent.uid}
        metadata |= {"uid": "2", "resourceVersion": "1", "managedFields": before.managed_fields}
        metadata["ownerReferences"] = [parent.as_owner(controller=True)]
        if before.raw.get("data") != child["data"]:
            keys: Json = {"f:data": {f"f:{key}": {} for key in child["data"]}}
            write = {"manager": "metacontroller", "operation": "Apply", "fieldsV1": keys}
            metadata["managedFields"] = [write | {"time": timestamp(self._now)}]
        self._stored[f"secrets/{parent.name}"] = child

    def _sync_workload(self, workload: Resource) -> None:
        owner = self.put("metacontroller.k8s.io/v1alpha1", "DecoratorController", "a", {})
        related = {"Secret.v1": {"demo/postgres": self._stored["secrets/postgres"]}}
        body = {"object": workload.raw, "controller": owner.raw, "attachments": {}}
        self._sync("workloads", related=related, **body)

    def _sync(self, route: str, **body: Any) -> Json:
        """Return a hook's answer, or nothing if it asks to be called again."""
        headers = {"Authorization": f"Bearer {self._token}"}
        response = self._service.post(f"/v1/{route}/sync", json=body, headers=headers)
        if response.status_code not in (200, 429):
            raise ClickException(f"A hook answered {response.status}: {response.text}")
        return dict(response.get_json()) if response.status_code == 200 else {}

    def _tries(self, goal: str) -> Iterator[None]:
        """Let a second pass for each try, and fail after ten minutes."""
        for _ in range(600):
            self._now += timedelta(seconds=1)
            yield
        raise ClickException(f"The time ran out before {goal}.")

    def _call(self, method: str, url: str, body: Json | None, headers: Json) -> tuple[int, bytes]:
        path, _, query = url.partition("?")
        path += f"/{body['metadata']['name']}" if body and method == "POST" else ""
        resource, name = path.split("/")[-2:]
        reply = self._stored.get(key := f"{resource}/{name}")
        if body:
            reply = self._stored.setdefault(key, {"metadata": {"resourceVersion": "1"}})
            reply |= combined(reply, cast(MergePatch, body))
        elif query:
            items = [raw for key, raw in self._stored.items() if key.startswith(f"{name}/")]
            reply = {"metadata": {}, "items": items}
        return 200 if reply else 404, json.dumps(reply).encode()
