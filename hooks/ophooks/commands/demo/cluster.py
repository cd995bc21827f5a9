"""A cluster in memory, for the demo: the API server's objects, and Metacontroller's part."""

import json
import secrets
from http import HTTPStatus

import urllib3

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import CONTROLLER_UID
from ophooks.commands.demo.loopback import Reply
from ophooks.commands.demo.service import ServiceProcess
from ophooks.kube.objects import Resource, Secret
from ophooks.resources.kinds import Kind


class Cluster:
    def __init__(self) -> None:
        self.hook_token = secrets.token_hex(32)
        self.objects: dict[str, Json] = {}  # By resource and name, such as secrets/postgres.

    def apply(self, kind: Kind, name: str, spec: Json) -> Resource:
        metadata = {"name": name, "namespace": "demo", "generation": 1, "resourceVersion": "1"}
        metadata["uid"] = secrets.token_hex(16)
        raw = {"apiVersion": kind.api_version, "kind": kind.name, "metadata": metadata}
        self.objects[f"{kind.plural}/{name}"] = raw = raw | {"spec": spec}
        return Resource(raw)

    def secret(self, parent: Resource) -> Secret | None:
        raw = self.objects.get(f"secrets/{parent.name}")
        return Secret(raw) if raw else None

    def sync(self, service: ServiceProcess, route: str, parent: Resource) -> Json:
        """Call a hook and store its answer. Return the status, or nothing if it gave none."""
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
            self.objects[f"secrets/{parent.name}"] = child
        parent.raw["status"] = answer["status"]
        return dict(answer["status"])

    def read(self, target: str, _authorization: str) -> Reply:
        if "?" in target:
            return Reply.json({"metadata": {}, "items": []})
        found = self.objects.get(_key(target))
        return Reply.json(found) if found else Reply.json({}, HTTPStatus.NOT_FOUND)

    def write(self, target: str, _authorization: str, method: str, body: bytes) -> Reply:
        sent, path = json.loads(body), target.partition("?")[0]
        key = _key(f"{path}/{sent['metadata']['name']}" if method == "POST" else path)
        stored = self.objects.setdefault(key, {"metadata": {"resourceVersion": "1"}})
        for name, part in sent.items():
            stored[name] = stored.get(name, {}) | part if isinstance(part, dict) else part
        return Reply.json(stored)


def _key(path: str) -> str:
    return "/".join(path.split("/")[-2:])
