"""Make the Secret that holds the hook token."""

import secrets

from ophooks.kube.cluster import Address, Cluster

SECRET = "ophooks-hook-token"


def ensure(cluster: Cluster, namespace: str) -> bool:
    """Create the Secret unless it exists, and return whether it is new.

    It has no owner and no label of a deployment tool, so that none prunes it. A token is never
    replaced: it keys the digests on every Secret and workload.
    """
    # Read first, since a full ResourceQuota refuses even the creation of a Secret that exists.
    if cluster.get(Address("v1", "Secret", namespace, SECRET)):
        return False
    return cluster.create(
        {
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": SECRET, "namespace": namespace},
            "stringData": {"token": secrets.token_hex(32)},
        }
    )
