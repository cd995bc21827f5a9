"""A workload that reads Secrets, with the pods and managedFields that a cluster would give it."""

import copy

from ophooks.base import metadata_keys
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, timestamp
from ophooks.restart.baselines import COPY_MANAGER
from tests.quick.helpers.fake_cluster import address_of, merged
from tests.quick.helpers.harness import NAMESPACE
from tests.support import pods

ON = {metadata_keys.AUTO_RESTART: "true"}


def fields(*path):
    """Return the fieldsV1 of one field."""
    return {f"f:{path[0]}": fields(*path[1:])} if path else {}


class Reader:
    def __init__(self, hooks, reads, annotations=ON, kind="Deployment"):
        self.hooks, self.cluster = hooks, hooks.cluster
        metadata = {"name": "web", "namespace": NAMESPACE, "uid": "web", "generation": 1}
        raw = {
            "apiVersion": "argoproj.io/v1alpha1" if kind == "Rollout" else "apps/v1",
            "kind": kind,
            "metadata": metadata | {"annotations": dict(annotations)},
            "spec": pods.spec(kind, "web", reads=reads),
        }
        self.address = address_of(self.cluster.put(raw))

    def get(self):
        return self.cluster.get(self.address)

    def now(self):
        return timestamp(self.hooks.clock.now())

    def edit(self, patch, *path, manager="kubectl"):
        """Patch the workload as a user, who becomes the manager of the field at this path."""
        entry = {"manager": manager, "time": self.now(), "fieldsV1": fields(*path)}
        copies = managed_fields.entries(Resource(self.get()), COPY_MANAGER)
        entries = [entry, *(each.raw for each in copies)]
        self.cluster.put(
            merged(merged(self.get(), patch), {"metadata": {"managedFields": entries}})
        )

    def undo(self, earlier):
        """Bring back a pod template and the annotations of its time, as `kubectl rollout undo`."""
        self.cluster.put(self.get() | {"spec": earlier["spec"]})
        patch = {"metadata": {"annotations": earlier["metadata"]["annotations"]}}
        self.edit(patch, "metadata", "annotations", metadata_keys.BASELINE)

    def add_pod(self, name, metadata=None, **status):
        """Make a pod of the present template, and its ReplicaSet where the kind has them."""
        owner, template = self.get(), copy.deepcopy(self.get()["spec"]["template"])
        metadata = {"annotations": template["metadata"].get("annotations", {})} | (metadata or {})
        if owner["kind"] in ("Deployment", "Rollout"):
            template["metadata"]["labels"]["pod-template-hash"] = name
            owner = self._add(owner, "apps/v1", "ReplicaSet", name, spec={"template": template})
        return self._add(owner, "v1", "Pod", name, metadata, spec=template["spec"], status=status)

    def rotate(self, item_id, **values):
        """Change an item and its Secret, while the clock stands still."""
        self.hooks.account.edit(item_id, values)
        client = self.hooks.client
        self.hooks.restart()
        self.hooks.settle()
        self.hooks.client = client

    def sync(self):
        """Sync the workload once. Return whether it was restarted."""
        spec = self.get()["spec"]
        assert self.hooks.metacontroller.sync(self.get()).status_code == 200
        return self.get()["spec"] != spec

    def settle(self):
        """Sync the workload until any restart must have come. Return how many did."""
        restarts = 0
        for _ in range(4):
            restarts += self.sync()
            self.hooks.let_data_settle()
        return restarts

    def patches(self):
        return [patch for address, patch in self.cluster.patches if address == self.address]

    def _add(self, owner, api_version, kind, name, metadata=None, **rest):
        owned = {"ownerReferences": [Resource(owner).as_owner(controller=True)]}
        own = {"name": name, "namespace": NAMESPACE, "labels": {"app": "web"}}
        metadata = own | owned | (metadata or {})
        return self.cluster.put(
            {"apiVersion": api_version, "kind": kind, "metadata": metadata} | rest
        )
