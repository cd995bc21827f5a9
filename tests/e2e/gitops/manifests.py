"""Build the manifests that the tests commit."""

from tests.e2e.cluster import deployment_spec
from tests.support.api import VERSIONS

TLS = "kubernetes.io/tls"


def manifest(kind, name, annotations=None, **fields):
    metadata = {"name": name} | ({"annotations": annotations} if annotations else {})
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


def item(name, path, **spec):
    return manifest("OnePasswordItem", name, spec={"itemPath": path, **spec})


def generator(name, key="generated", **spec):
    return manifest("StringSecret", name, spec={"fields": [{"fieldName": key}], **spec})


def deployment(tenant, name, annotations, *secrets):
    spec = deployment_spec(name, tenant.image, *secrets)
    return manifest("Deployment", name, annotations, spec=spec)


def marker(text, annotations=None):
    """Return a ConfigMap that has nothing to do with ophooks, and shows what has been applied."""
    return manifest("ConfigMap", "marker", annotations, data={"text": text})
