"""The writes of the official operator 1.12.0, for tests that do not have its binary.

It covers items whose fields have labels that are valid keys, asked for by title.
"""

from datetime import UTC, datetime

from ophooks.base import metadata_keys
from ophooks.kube.objects import timestamp
from tests.cluster.tenant import ITEM
from tests.support.api import encode

MANAGER = "manager"  # The name of its binary in its image.


def reconcile(tenant):
    """Do what it does when it starts, and whenever an item or a Deployment changes."""
    for item in tenant.api.list(ITEM):
        _reconcile_item(tenant, _with_finalizer(tenant, ITEM, item))
    for deployment in tenant.api.list("Deployment"):
        if asking := _asking(deployment):
            parent = _with_finalizer(tenant, "Deployment", deployment)
            source = _find(tenant, asking[metadata_keys.ITEM_PATH])
            _write(tenant, parent, asking[metadata_keys.ITEM_NAME].lower(), source, {}, asking)


def poll(tenant, restarts):
    """Bring every marked Secret up to date, whoever made it, and restart these Deployments."""
    for secret in tenant.api.list("Secret"):
        annotations = secret["metadata"].get("annotations", {})
        if {metadata_keys.ITEM_PATH, metadata_keys.ITEM_VERSION} <= annotations.keys():
            source = _find(tenant, annotations[metadata_keys.ITEM_PATH])
            if not _marks(source).items() <= annotations.items():
                annotations |= _marks(source)
                _update(tenant, "Secret", secret | {"data": _data(source)})
    for name in restarts:
        annotations = {metadata_keys.LAST_RESTARTED: timestamp(datetime.now(UTC))}
        template = {"metadata": {"annotations": annotations}}
        tenant.api.patch("Deployment", name, manager=MANAGER, spec={"template": template})


def _reconcile_item(tenant, item):
    name, path = item["metadata"]["name"], item["spec"]["itemPath"]
    ready = {"type": "Ready", "lastTransitionTime": timestamp(datetime.now(UTC))}
    if source := _find(tenant, path):
        switch = item["metadata"].get("annotations", {}).get(metadata_keys.AUTO_RESTART)
        annotations = {metadata_keys.AUTO_RESTART: switch} if switch else {}
        _write(tenant, item, name, source, item["metadata"].get("labels", {}), annotations)
        ready |= {"status": "True"}
    else:
        ready |= {"status": "False", "message": "failed to retrieve item"}
    _update(tenant, ITEM, item | {"status": {"conditions": [ready]}}, "/status")


def _write(tenant, parent, name, source, labels, annotations):
    """It names the owner only on a new Secret, and replaces all labels, annotations and data."""
    metadata = {"labels": labels, "annotations": annotations | _marks(source)}
    if secret := tenant.secret(name):
        secret["metadata"] |= metadata
        _update(tenant, "Secret", secret | {"data": _data(source)})
        return
    owner = {key: parent[key] for key in ("apiVersion", "kind")}
    metadata["ownerReferences"] = [
        owner | {key: parent["metadata"][key] for key in ("name", "uid")}
    ]
    fields = {"type": parent.get("type", "Opaque"), "data": _data(source)}
    tenant.api.create("Secret", name, manager=MANAGER, metadata=metadata, **fields)


def _with_finalizer(tenant, kind, parent):
    metadata = {"finalizers": [metadata_keys.OPERATOR_FINALIZER]}
    return tenant.api.patch(kind, parent["metadata"]["name"], manager=MANAGER, metadata=metadata)


def _update(tenant, kind, body, subresource=""):
    path = tenant.api.path(kind, body["metadata"]["name"]) + subresource
    tenant.api.call("PUT", f"{path}?fieldManager={MANAGER}", body)


def _asking(deployment):
    for place in (deployment, deployment["spec"]["template"]):
        annotations = place["metadata"].get("annotations", {})
        if metadata_keys.ITEM_NAME in annotations:
            return {
                key: annotations[key] for key in (metadata_keys.ITEM_PATH, metadata_keys.ITEM_NAME)
            }
    return None


def _find(tenant, path):
    wanted = path.rpartition("/")[2]
    items = (one for one in tenant.account.items.values() if one["vault"]["id"] == tenant.vault)
    return next((one for one in items if wanted in (one["id"], one["title"])), None)


def _marks(source):
    path = f"vaults/{source['vault']['id']}/items/{source['id']}"
    return {metadata_keys.ITEM_PATH: path, metadata_keys.ITEM_VERSION: str(source["version"])}


def _data(source):
    return encode({field["label"]: field["value"] for field in source["fields"]})
