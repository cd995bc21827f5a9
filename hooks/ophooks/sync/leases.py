"""Leases in ophooks' own namespace, through which replicas agree on who acts next.

Each write has a precondition, so of two replicas that have read the same Lease only one succeeds.
No hook sees a Lease become unused. So a label says when it was last written, and whoever creates a
Lease deletes a few old ones.
"""

import itertools
import logging
from collections.abc import Iterable

from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import MergePatch, Resource
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

_MAX_DELETED = 10


class Lease:
    """A Lease, which is read from the API server when this object is made."""

    def __init__(self, context: Context, name: str) -> None:
        self._cluster, self._address = context.cluster, _address(context, name)
        self.live = context.read(self._address)  # None until the first write creates it.

    def write(self, patch: MergePatch) -> None:
        """Patch or create the Lease. Raise AskAgain if somebody else has since it was read."""
        api_version, kind, namespace, name = self._address
        metadata = {**patch["metadata"], "name": name, "namespace": namespace}
        new = {"apiVersion": api_version, "kind": kind, **patch, "metadata": metadata}
        if self.live:
            self._cluster.patch(self.live, patch)
        elif not self._cluster.create(new):
            raise AskAgain(f"the Lease {name} has just been taken")


def delete_unused(context: Context, label: str, recent: Iterable[str]) -> None:
    """Delete a few Leases whose label has none of the recent values. A failure only leaves them."""
    selector = f"{label},{label} notin ({','.join(recent)})"
    try:
        unused = context.cluster.list(_address(context), labels=selector)
        for raw in itertools.islice(unused, _MAX_DELETED):
            context.cluster.remove(Resource(raw))
    except (AskAgain, ClusterError) as error:
        log.warning("Unused Leases were not deleted: %s", error)


def _address(context: Context, name: str = "") -> Address:
    return Address("coordination.k8s.io/v1", "Lease", context.settings.own_namespace, name)
