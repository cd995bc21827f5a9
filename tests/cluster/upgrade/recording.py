"""The objects that a release left, and the way back into a cluster.

Seals, baselines and owner references depend on UIDs, and ownership of keys on `managedFields`. The
API server lets no client choose a UID, so the objects go straight into etcd, as after its restore.
"""

import base64
import json
from pathlib import Path

import urllib3

_FOLDER = Path(__file__).parent / "recorded"


def save(version, strategy, objects):
    for resource in objects:
        del resource["metadata"]["resourceVersion"]
    lines = (_compact(resource) + "\n" for resource in objects)
    _path(version, f"{strategy}.jsonl").write_text("".join(lines))


def load(version, strategy):
    lines = _path(version, f"{strategy}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def save_vault(version, tenant):
    """Save the whole account, which in the recorder has only the tenant's vault."""
    account = tenant.account
    files = {file_id: content.decode() for file_id, content in account.files.items()}
    saved = {"vaults": account.vaults, "items": account.items, "files": files}
    _vault_path(version, tenant).write_text(json.dumps(saved, indent=1) + "\n")


def restore_vault(version, tenant):
    account, saved = tenant.account, json.loads(_vault_path(version, tenant).read_text())
    with account.lock:
        account.vaults |= saved["vaults"]
        account.items |= saved["items"]
        account.files |= {file_id: text.encode() for file_id, text in saved["files"].items()}


def restore(plane, objects):
    """Write all in one transaction, so that the garbage collector finds every owner."""
    puts = [
        {"request_put": {"key": _base64(_key(resource)), "value": _base64(_compact(resource))}}
        for resource in objects
    ]
    reply = urllib3.request("POST", f"{plane.etcd_url}/v3/kv/txn", json={"success": puts})
    assert reply.status == 200, reply.data
    # The API server stores Secrets as protobuf, so the first empty write would count as a change.
    for resource in objects:
        if resource["kind"] == "Secret":
            plane.api.within(resource["metadata"]["namespace"]).patch(
                "Secret", resource["metadata"]["name"], metadata={}
            )


def _path(version, name):
    return _FOLDER / f"format-{version}" / name


def _vault_path(version, tenant):
    return _path(version, f"{tenant.stack.strategy}.vault.json")


def _key(resource):
    """Return the key in etcd, which has the API group only for a custom resource."""
    group, metadata = resource["apiVersion"].partition("/")[0], resource["metadata"]
    plural = f"{resource['kind'].lower()}s"
    parts = (group if "." in group else None, plural, metadata.get("namespace"), metadata["name"])
    return "/registry/" + "/".join(filter(None, parts))


def _compact(resource):
    """Return JSON as Go writes it. A ControllerRevision's data is compared byte for byte."""
    return json.dumps(resource, separators=(",", ":"), sort_keys=True)


def _base64(text):
    return base64.b64encode(text.encode()).decode()
