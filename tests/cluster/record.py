"""Record the real Metacontroller's requests for the quick tests: python -m tests.cluster.record

Each file holds a request, and the Secret that the API server had at that moment.
"""

import json
import tempfile
from pathlib import Path

from ophooks.base import metadata_keys
from ophooks.kube.objects import Resource
from tests.cluster.rollouts import ON
from tests.cluster.stack import Stack
from tests.cluster.tenant import ITEM
from tests.quick.helpers.harness import HOOK_TOKEN, NAMESPACE
from tests.support import account, files, pods
from tests.support.api import encode
from tests.support.control_plane import ControlPlane
from tests.support.waiting import eventually

FOLDER = files.ROOT / "tests/quick/helpers/recorded"
STRATEGIES = ("server-side-apply", "dynamic-apply")


def record(stack):
    def serve():
        # With the second token, the quick tests can check the seals.
        stack.serve(HOOK_TOKEN=f"{stack.token}\n{HOOK_TOKEN}")

    def request(name, wanted=lambda _: True, hook="items"):
        def found():
            calls = [
                call for call in list(stack.balancer.calls) if call.route == f"/v1/{hook}/sync"
            ]
            named = (call for call in calls if call.parent["metadata"]["name"] == name)
            return next((call.request for call in named if wanted(call.parent)), None)

        return eventually(found)

    def ask(name, **metadata):
        spec = {"itemPath": "vaults/Demo/items/Postgres"}
        return api.create(ITEM, name, spec=spec, metadata={"labels": {"team": "a"}, **metadata})

    def is_synced(parent):
        return any(one["reason"] == "Synced" for one in parent["status"].get("conditions", []))

    sample = stack.connect.account = account.sample()
    (vault_id,), (item_id,) = sample.vaults, sample.items
    stack.plane.api.create("Namespace", NAMESPACE)
    api = stack.plane.api.within(NAMESPACE)

    serve()
    ask("app")
    yield "first-sync", request("app"), None
    yield "steady", request("app", is_synced), api.get("Secret", "app")

    stack.kill_service()
    migrated = Resource(ask("migrated", finalizers=[metadata_keys.OPERATOR_FINALIZER]))
    ref = {
        metadata_keys.ITEM_PATH: f"vaults/{vault_id}/items/{item_id}",
        metadata_keys.ITEM_VERSION: "1",
    }
    metadata = {"annotations": ref, "ownerReferences": [migrated.as_owner(controller=False)]}
    values = encode({"password": "old", "stale": "old"})
    left = api.create("Secret", "migrated", manager="manager", metadata=metadata, data=values)
    ask("doomed", finalizers=[metadata_keys.OPERATOR_FINALIZER])
    api.delete(ITEM, "doomed")
    serve()
    yield "migration", request("migrated"), left
    yield "deletion", request("doomed", lambda parent: Resource(parent).is_terminating), None

    asking = {metadata_keys.ITEM_PATH: "vaults/Demo/items/Postgres", metadata_keys.ITEM_NAME: "web"}
    spec = pods.spec("Deployment", "web", asking, pods.env_from("app"), replicas=0)
    api.create("Deployment", "web", metadata={"annotations": ON}, spec=spec)
    eventually(lambda: api.get("Secret", "web"))
    api.patch("Deployment", "web", metadata={"labels": {"recorded": "yes"}})
    workload = request("web", lambda parent: Resource(parent).labels, "workloads")
    yield "workload", workload, api.get("Secret", "web")

    api.create("Secret", "plain", metadata={"annotations": asking}, data=encode({"own": "mine"}))
    yield "plain-secret", request("plain", hook="secrets"), None


def main():
    for strategy in STRATEGIES:
        (FOLDER / strategy).mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            stack = Stack(ControlPlane(Path(folder)), strategy)
            try:
                stack.start()
                for name, request, secret in record(stack):
                    text = json.dumps({"request": request, "secret": secret}, separators=(",", ":"))
                    text = text.replace(stack.balancer.url, "http://127.0.0.1:8080")
                    (FOLDER / strategy / f"{name}.json").write_text(text + "\n")
            finally:
                stack.stop()


if __name__ == "__main__":
    main()
