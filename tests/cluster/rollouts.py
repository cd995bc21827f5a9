"""Count a workload's rollouts, by what the control plane made of them."""

import json

from ophooks.base import metadata_keys
from tests.cluster import sentinels
from tests.support.api import VERSIONS
from tests.support.waiting import eventually

ON = {metadata_keys.AUTO_RESTART: "true"}
OFF = {metadata_keys.AUTO_RESTART: "false"}


def replace(tenant, *manifests):
    """Run `kubectl replace`, which writes the objects in this order."""
    path = tenant.stack.plane.folder / f"{tenant.namespace}.json"
    path.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    tenant.stack.plane.kubectl("replace", "--namespace", tenant.namespace, "--filename", str(path))


def manifest(kind, name, annotations=None, labels=None, **fields):
    metadata = {"name": name, "annotations": annotations or {}, "labels": labels or {}}
    return {"apiVersion": VERSIONS.get(kind, "v1"), "kind": kind, "metadata": metadata, **fields}


class Rollouts:
    def __init__(self, tenant):
        self.tenant = tenant
        self.kinds = {}
        self.generations = {}

    def run(self, name, reads, annotations=ON, kind="Deployment", follows=True, **options):
        """Create a workload. If it follows a Secret, wait until it has its baseline."""
        if kind in ("Deployment", "StatefulSet"):
            options.setdefault("replicas", 0)
        self.tenant.run(kind, name, annotations, reads=reads, **options)
        self.kinds[name] = kind
        if follows:
            eventually(
                lambda: metadata_keys.BASELINE in self.get(name)["metadata"].get("annotations", {})
            )
        self.generations[name] = self.get(name)["metadata"]["generation"]

    def get(self, name):
        return self.tenant.api.get(self.kinds[name], name)

    def counts(self):
        """Each new pod template is one more ReplicaSet or ControllerRevision."""
        revisions = self.tenant.api.list("ReplicaSet") + self.tenant.api.list("ControllerRevision")
        owners = [one["metadata"].get("ownerReferences", [{}])[0].get("name") for one in revisions]
        return {name: max(0, owners.count(name) - 1) for name in self.kinds}

    def writes(self):
        """How often each workload's generation has moved since it had its baseline."""
        return {
            name: self.get(name)["metadata"]["generation"] - first
            for name, first in self.generations.items()
        }

    def reach(self, **expected):
        """Wait until these workloads have rolled so often, and all others never."""
        expected = dict.fromkeys(self.kinds, 0) | expected

        def reached():
            assert self.counts() == expected
            return True

        eventually(reached)
        if self.tenant.stack.is_serving:
            self.tenant.settled()
        eventually(self._are_observed)
        assert self.counts() == expected
        return expected

    def stay(self, **expected):
        """Check the counts after a later change elsewhere has given its rollout.

        That covers the changes that have reached their Secrets by now.
        """
        sentinels.wait_for_restart(self.tenant.stack)
        return self.reach(**expected)

    def _are_observed(self):
        """Whether Kubernetes has made the ReplicaSet or ControllerRevision of each template."""
        return all(
            one["status"].get("observedGeneration") == one["metadata"]["generation"]
            for kind in {"Deployment", "StatefulSet", "DaemonSet"} & set(self.kinds.values())
            for one in self.tenant.api.list(kind)
        )
