"""The demo's cluster: objects in memory, and the parts of Metacontroller and of Kubernetes."""

import json
import secrets
from datetime import UTC, datetime
from http import HTTPStatus
from typing import Any

import click
import urllib3

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import AUTO_RESTART, CONTROLLER_UID
from ophooks.commands.demo.loopback import Reply
from ophooks.commands.demo.service import ServiceProcess
from ophooks.kube.objects import Resource, Secret, timestamp
from ophooks.resources import kinds


class FakeCluster:
    def __init__(self) -> None:
        self.hook_token = secrets.token_hex(32)
        self.objects: dict[str, Json] = {}  # By resource and name, such as secrets/postgres.

    def apply(
        self, api_version: str, kind: str, name: str, spec: Json, **metadata: Any
    ) -> Resource:
        metadata |= {"name": name, "namespace": "demo", "generation": 1, "resourceVersion": "1"}
        metadata |= {
            "uid": secrets.token_hex(16),
            "creationTimestamp": _now(),
        }
        raw = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
        self.objects[f"{kind.lower()}s/{name}"] = raw
        return Resource(raw)

    def deploy(self, name: str, secret: Secret) -> Resource:
        """Create a Deployment that reads a Secret and restarts with it, and its first pod."""
        container = {"envFrom": [{"secretRef": {"name": secret.name}}], "readinessProbe": {}}
        spec = {"template": {"metadata": {}, "spec": {"containers": [container]}}}
        deployment = self.apply(
            "apps/v1", "Deployment", name, spec, annotations={AUTO_RESTART: "true"}
        )
        deployment.raw["status"] = {"readyReplicas": 1}
        self.start_pod(deployment, "old", {"conditions": [{"type": "Ready", "status": "True"}]})
        return deployment

    def start_pod(self, deployment: Resource, suffix: str, status: Json) -> None:
        """Create a ReplicaSet for the Deployment's template, and a pod with this status."""
        name, template = (
            f"{deployment.name}-{suffix}",
            _merged({}, deployment.raw["spec"]["template"]),
        )
        owners = [deployment.as_owner(controller=True)]
        spec = {"template": template}
        replica_set = self.apply("apps/v1", "ReplicaSet", name, spec, ownerReferences=owners)
        metadata = template["metadata"] | {
            "ownerReferences": [replica_set.as_owner(controller=True)]
        }
        self.apply("v1", "Pod", name, template["spec"], **metadata).raw["status"] = status

    def secret(self, parent: Resource) -> Secret | None:
        raw = self.objects.get(f"secrets/{parent.name}")
        return Secret(raw) if raw else None

    def sync(self, service: ServiceProcess, parent: Resource) -> Json:
        """Call a manifest's hook and store its answer. Return the status, if it gave one."""
        route = "items" if parent.kind == kinds.ITEM.name else "stringsecrets"
        secret = self.secret(parent)
        children = {"Secret.v1": {secret.address: secret.raw} if secret else {}}
        if not (answer := self._call(service, route, parent=parent.raw, children=children)):
            return {}
        self.objects.pop(f"secrets/{parent.name}", None)
        for child in answer["children"]:
            metadata = child["metadata"]
            metadata["labels"] = metadata.get("labels", {}) | {CONTROLLER_UID: parent.uid}
            metadata |= {"uid": "2", "resourceVersion": "1"}
            metadata["ownerReferences"] = [parent.as_owner(controller=True)]
            keys: Json = {"f:data": {f"f:{key}": {} for key in child["data"]}}
            write = {"manager": "metacontroller", "operation": "Apply", "fieldsV1": keys}
            metadata["managedFields"] = [write | {"time": _now()}]
            if secret and secret.raw["data"] == child["data"]:
                metadata["managedFields"] = secret.metadata["managedFields"]
            self.objects[f"secrets/{parent.name}"] = child
        parent.raw["status"] = answer["status"]
        return dict(answer["status"])

    def sync_workload(self, service: ServiceProcess, workload: Resource, secret: Secret) -> None:
        controller = self.apply("metacontroller.k8s.io/v1alpha1", "DecoratorController", "demo", {})
        related = {"Secret.v1": {secret.address: secret.raw}}
        body = {"controller": controller.raw, "attachments": {}, "related": related}
        self._call(service, "workloads", object=workload.raw, **body)

    def read(self, target: str, _authorization: str) -> Reply:
        if "?" in target:
            resource = target.partition("?")[0].rpartition("/")[2]
            items = [raw for key, raw in self.objects.items() if key.startswith(f"{resource}/")]
            return Reply.json({"metadata": {}, "items": items})
        stored = self.objects.get(_key(target))
        return Reply.json(stored) if stored else Reply.json({}, HTTPStatus.NOT_FOUND)

    def write(self, target: str, _authorization: str, method: str, body: bytes) -> Reply:
        sent, path = json.loads(body), target.partition("?")[0]
        key = _key(f"{path}/{sent['metadata']['name']}" if method == "POST" else path)
        stored = self.objects.setdefault(key, {"metadata": {"resourceVersion": "1"}})
        return Reply.json(_merged(stored, sent))

    def _call(self, service: ServiceProcess, route: str, **body: Any) -> Json:
        headers = {"Authorization": f"Bearer {self.hook_token}"}
        url = f"{service.url}/v1/{route}/sync"
        response = urllib3.request("POST", url, json=body, headers=headers, retries=False)
        if response.status not in (HTTPStatus.OK, HTTPStatus.TOO_MANY_REQUESTS):
            raise click.ClickException(
                f"{url} answered {response.status}:\n{service.log.read_text()}"
            )
        return response.json() if response.status == HTTPStatus.OK else {}


def _merged(stored: Json, patch: Json) -> Json:
    """Apply a JSON merge patch in place."""
    for name, value in patch.items():
        if value is None:
            stored.pop(name, None)
        else:
            stored[name] = (
                _merged(stored.get(name, {}), value) if isinstance(value, dict) else value
            )
    return stored


def _now() -> str:
    return timestamp(datetime.now(UTC))


def _key(path: str) -> str:
    return "/".join(path.split("/")[-2:])
