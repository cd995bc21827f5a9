"""A plain client of the test cluster's API."""

import base64
import json
import secrets

import urllib3

from ophooks.kube.objects import plural
from tests.support import pods
from tests.support.waiting import WAIT_TIMEOUT

VERSIONS = {
    "BasicAuth": "secretgenerator.mittwald.de/v1alpha1",
    "ClusterOnePasswordItem": "onepassword.com/v1",
    "ClusterRole": "rbac.authorization.k8s.io/v1",
    "CompositeController": "metacontroller.k8s.io/v1alpha1",
    "ControllerRevision": "apps/v1",
    "CronJob": "batch/v1",
    "CustomResourceDefinition": "apiextensions.k8s.io/v1",
    "DaemonSet": "apps/v1",
    "DecoratorController": "metacontroller.k8s.io/v1alpha1",
    "Deployment": "apps/v1",
    "ExternalSecret": "external-secrets.io/v1",
    "Job": "batch/v1",
    "OnePasswordItem": "onepassword.com/v1",
    "OnePasswordPush": "onepassword.com/v1",
    "ReplicaSet": "apps/v1",
    "Rollout": "argoproj.io/v1alpha1",
    "SSHKeyPair": "secretgenerator.mittwald.de/v1alpha1",
    "SecretStore": "external-secrets.io/v1",
    "StatefulSet": "apps/v1",
    "StringSecret": "secretgenerator.mittwald.de/v1alpha1",
}


class ApiError(Exception):
    pass


class Api:
    """Bound to a namespace, or to none for cluster-scoped objects."""

    def __init__(self, url, token, ca_file, namespace=""):
        self.url, self.token, self.ca_file, self.namespace = url, token, ca_file, namespace
        self.pool = urllib3.PoolManager(ca_certs=str(ca_file), maxsize=16, retries=False)

    def within(self, namespace):
        return Api(self.url, self.token, self.ca_file, namespace)

    def call(self, method, path, body=None, content_type="application/json"):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": content_type}
        response = self.pool.request(method, self.url + path, json=body, headers=headers)
        if response.status == 404 and method in ("GET", "DELETE"):
            return None
        if response.status >= 400:
            raise ApiError(f"{response.status} {response.data.decode()}")
        return json.loads(response.data)

    def path(self, kind, name=""):
        version = VERSIONS.get(kind, "v1")
        root = f"/apis/{version}" if "/" in version else "/api/v1"
        scope = f"/namespaces/{self.namespace}" if self.namespace else ""
        return f"{root}{scope}/{plural(kind)}/{name}".rstrip("/")

    def get(self, kind, name):
        return self.call("GET", self.path(kind, name))

    def list(self, kind):
        return self.call("GET", self.path(kind))["items"]

    def create(self, kind, name, *, manager="test", metadata=None, **fields):
        body = {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, **fields}
        body["metadata"] = {"name": name, **(metadata or {})}
        return self.call("POST", f"{self.path(kind)}?fieldManager={manager}", body)

    def patch(self, kind, name, *, manager="test", **patch):
        path = f"{self.path(kind, name)}?fieldManager={manager}"
        return self.call("PATCH", path, patch, "application/merge-patch+json")

    def delete(self, kind, name="", **options):
        return self.call("DELETE", self.path(kind, name), options or None)

    def watch(self, kind, since):
        """Return every change of a Secret or a workload since a resourceVersion, up to now.

        An object that is created now, in another namespace, marks the end of the stream.
        """
        elsewhere, name = self.within("kube-public"), f"sentinel-{secrets.token_hex(4)}"
        fields = {} if kind == "Secret" else {"spec": pods.spec(kind, name)}
        elsewhere.create(kind, name, **fields)
        elsewhere.delete(kind, name)
        query = f"watch=1&timeoutSeconds={WAIT_TIMEOUT}&resourceVersion={since}"
        url = f"{self.url}{self.within('').path(kind)}?{query}"
        headers = {"Authorization": f"Bearer {self.token}"}
        events = []
        with self.pool.request("GET", url, headers=headers, preload_content=False) as stream:
            for event in map(json.loads, stream):
                assert event["type"] != "ERROR", event
                metadata = event["object"]["metadata"]
                if metadata["name"] == name:
                    return events
                if self.namespace in ("", metadata["namespace"]):
                    events.append(event)
        raise AssertionError("The watch ended before its sentinel came.")


def encode(values):
    return {
        key: value if value is None else base64.b64encode(value.encode()).decode()
        for key, value in values.items()
    }


def raw_data(secret):
    return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}


def data(secret):
    return {key: value.decode() for key, value in raw_data(secret).items()}
