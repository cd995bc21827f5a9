"""The objects of External Secrets Operator 2.9 as it leaves them, for tests that do not have it."""

import hashlib
import json

from ophooks.commands.doctor.previews import MANAGED_LABEL
from tests.support import pods
from tests.support.api import encode

GROUP = "external-secrets.io"
PREFIX = f"externalsecrets.{GROUP}"
NAMESPACE = "external-secrets"

_KINDS = {
    "ExternalSecret": (GROUP, "v1"),
    "ClusterExternalSecret": (GROUP, "v1"),
    "ClusterSecretStore": (GROUP, "v1"),
    "Password": (f"generators.{GROUP}", "v1alpha1"),
}
CRDS = [
    {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.lower()}s.{group}"},
        "spec": {
            "group": group,
            "scope": "Cluster" if kind.startswith("Cluster") else "Namespaced",
            "names": {"kind": kind, "plural": f"{kind.lower()}s"},
            "versions": [
                {
                    "name": version,
                    "served": True,
                    "storage": True,
                    "schema": {
                        "openAPIV3Schema": {
                            "type": "object",
                            "x-kubernetes-preserve-unknown-fields": True,
                        }
                    },
                }
            ],
        },
    }
    for kind, (group, version) in _KINDS.items()
]


def install(plane, crds=CRDS):
    """Add its CRDs, and a Deployment that no kubelet runs."""
    plane.apply(crds, "--server-side")
    plane.api.create("Namespace", NAMESPACE)
    container = pods.container(image="ghcr.io/external-secrets/external-secrets:v2.9.0")
    spec = pods.spec("Deployment", NAMESPACE, reads={"containers": [container]})
    plane.api.within(NAMESPACE).create("Deployment", NAMESPACE, spec=spec)


def reconcile(plane, values):
    """Write each Secret. `values` has the data of each ExternalSecret, by its name."""
    for parent in _list(plane, "ClusterExternalSecret"):
        _finalize(plane, parent, "clusterexternalsecret-cleanup")
        name = parent["metadata"]["name"]
        for namespace in parent["spec"]["namespaces"]:
            _finalize(plane, plane.api.get("Namespace", namespace), f"ces-{name}")
            metadata = {"name": name, "namespace": namespace, "ownerReferences": [_owner(parent)]}
            child = {"apiVersion": f"{GROUP}/v1", "kind": "ExternalSecret", "metadata": metadata}
            plane.apply([child | {"spec": parent["spec"]["externalSecretSpec"]}])
    for parent in _list(plane, "ExternalSecret"):
        _finalize(plane, parent, "externalsecret-cleanup")
        _write(plane, parent, values[parent["metadata"]["name"]])


def _write(plane, parent, values):
    own, target = parent["metadata"], parent["spec"].get("target", {})
    api, name = plane.api.within(own["namespace"]), target.get("name", own["name"])
    copied = target["template"].get("metadata", {}) if "template" in target else own
    metadata = {
        "labels": copied.get("labels", {}) | {MANAGED_LABEL: "true"},
        "annotations": copied.get("annotations", {})
        | {f"reconcile.{GROUP}/data-hash": _hash(values)},
    }
    policy = target.get("creationPolicy", "Owner")
    if policy == "Owner":
        metadata["ownerReferences"] = [_owner(parent)]
        metadata["labels"][f"reconcile.{GROUP}/created-by"] = _hash(own["name"])
    write = api.patch if policy == "Merge" else api.create
    fields = {"metadata": metadata, "data": encode(values), "immutable": target.get("immutable")}
    write("Secret", name, manager=f"{PREFIX}/{own['name']}", **fields)


def _list(plane, kind):
    return plane.api.call("GET", f"/apis/{GROUP}/v1/{kind.lower()}s")["items"]


def _finalize(plane, resource, name):
    metadata = resource["metadata"]
    finalizers = [*metadata.get("finalizers", []), f"{PREFIX}/{name}"]
    patch = json.dumps({"metadata": {"finalizers": finalizers}})
    place = f"--namespace={metadata.get('namespace', 'default')}"
    plane.kubectl("patch", place, resource["kind"], metadata["name"], "--type=merge", "-p", patch)


def _owner(parent):
    names = {key: parent["metadata"][key] for key in ("name", "uid")}
    typed = {key: parent[key] for key in ("apiVersion", "kind")}
    return typed | names | {"controller": True, "blockOwnerDeletion": True}


def _hash(value):
    """Return a text of the right form. Nothing of ours reads it."""
    return hashlib.sha3_224(str(value).encode()).hexdigest()
