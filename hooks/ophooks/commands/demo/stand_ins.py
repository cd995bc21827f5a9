"""What the demo's hooks talk to: one vault of 1Password, and Kubernetes with Metacontroller."""

import copy
import json
import secrets
from datetime import UTC, datetime
from typing import Any

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.base.problems import Problem, Reason
from ophooks.kube.cluster import Cluster
from ophooks.kube.objects import Resource, Secret, timestamp
from ophooks.onepassword import receipts
from ophooks.onepassword.items import Field, File, Item, ItemChange, ItemVersion, Summary, Vault

_CREATED = datetime(2024, 1, 1, tzinfo=UTC)


class SampleVault:
    """A 1Password client for the vault Demo. An item's title is its ID too, less the spaces."""

    serves_unlisted = False

    def __init__(self) -> None:
        self.is_down, self.writes = False, 0
        self._items: dict[str, Item] = {}  # By title.

    def save(self, title: str, values: dict[str, str]) -> None:
        old = self._items.get(title) or Item(ItemVersion("demo", title.replace(" ", ""), 0))
        fields = [field for field in old.fields if field.label not in values]
        fields += [Field(label, text.encode(), label) for label, text in values.items()]
        ref = ItemVersion("demo", old.ref.item_id, old.ref.version + 1)
        self._items[title] = Item(ref, fields=tuple(fields))

    def vaults(self) -> list[Vault]:
        return [
            Vault("demo", "Demo", _CREATED, sum(it.ref.version for it in self._served().values()))
        ]

    def summaries(self, vault_id: str) -> list[Summary]:
        refs = {title: item.ref for title, item in self._served().items()}
        return [Summary(ref.item_id, title, _CREATED, ref.version) for title, ref in refs.items()]

    def item(self, vault_id: str, item_id: str) -> Item | None:
        matches = (item for item in self._served().values() if item.ref.item_id == item_id)
        return next(map(receipts.decoded, matches), None)

    def file(self, item: Item, file: File) -> bytes:
        raise Problem(Reason.FILE_UNAVAILABLE, "The sample items have no files.")

    def write(self, change: ItemChange) -> None:
        self.writes += 1
        self.save(change.title, {field.label: field.text for field in change.fields})

    def _served(self) -> dict[str, Item]:
        if self.is_down:
            raise Problem(Reason.UNREACHABLE, "1Password does not answer.")
        return self._items


class SampleCluster(Cluster):
    """The namespace demo. Its clock moves only when the demo says so, so nobody has to wait."""

    def __init__(self) -> None:
        self.seconds = datetime.now(UTC).timestamp()
        self.objects: dict[str, Json] = {}  # By resource and name, such as secrets/postgres.

    def now(self) -> datetime:
        return datetime.fromtimestamp(self.seconds, UTC)

    def apply(self, api_version: str, kind: str, name: str, spec: Json, **more: Any) -> Resource:
        metadata = {"name": name, "namespace": "demo", "generation": 1, "resourceVersion": "1"}
        metadata |= {"uid": secrets.token_hex(16), "creationTimestamp": timestamp(self.now())}
        raw = {"apiVersion": api_version, "kind": kind, "metadata": metadata | more, "spec": spec}
        self.objects[f"{kind.lower()}s/{name}"] = raw
        return Resource(raw)

    def start_pod(self, deployment: Resource, suffix: str, status: Json) -> None:
        """Create a ReplicaSet for the Deployment's template, and a pod with this status."""
        name, spec = f"{deployment.name}-{suffix}", copy.deepcopy(deployment.raw["spec"])
        owners = [deployment.as_owner(controller=True)]
        replica_set = self.apply("apps/v1", "ReplicaSet", name, spec, ownerReferences=owners)
        template, owners = spec["template"], [replica_set.as_owner(controller=True)]
        metadata = template["metadata"] | {"ownerReferences": owners}
        self.apply("v1", "Pod", name, template["spec"], **metadata).raw["status"] = status

    def secret(self, parent: Resource) -> Secret | None:
        raw = self.objects.get(f"secrets/{parent.name}")
        return Secret(raw) if raw else None

    def store_child(self, parent: Resource, child: Json) -> None:
        """Write a hook's Secret, as Metacontroller would."""
        metadata, before = child["metadata"], self.secret(parent)
        metadata["labels"] = metadata.get("labels", {}) | {CONTROLLER_UID: parent.uid}
        metadata |= {"uid": "2", "resourceVersion": "1"}
        metadata["ownerReferences"] = [parent.as_owner(controller=True)]
        keys: Json = {"f:data": {f"f:{key}": {} for key in child["data"]}}
        write = {"manager": "metacontroller", "operation": "Apply", "fieldsV1": keys}
        metadata["managedFields"] = [write | {"time": timestamp(self.now())}]
        if before and before.raw["data"] == child["data"]:
            metadata["managedFields"] = before.managed_fields
        self.objects[f"secrets/{parent.name}"] = child

    def _call(
        self, method: str, url: str, body: Json | None = None, headers: Json | None = None
    ) -> tuple[int, bytes]:
        path, _, query = url.partition("?")
        path += f"/{body['metadata']['name']}" if body and method == "POST" else ""
        resource, name = path.split("/")[-2:]
        reply = self.objects.get(key := f"{resource}/{name}")
        if body:
            reply = self.objects[key] = _merged(
                reply or {"metadata": {"resourceVersion": "1"}}, body
            )
        elif query:
            items = [raw for key, raw in self.objects.items() if key.startswith(f"{name}/")]
            reply = {"metadata": {}, "items": items}
        return 200 if reply else 404, json.dumps(reply).encode()


def _merged(stored: Json, patch: Json) -> Json:
    """Apply a JSON merge patch in place."""
    for name, new in patch.items():
        stored[name] = _merged(stored.get(name, {}), new) if isinstance(new, dict) else new
        if new is None:
            del stored[name]
    return stored
