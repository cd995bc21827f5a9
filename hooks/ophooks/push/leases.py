"""One Lease for each item that we write, so that two objects cannot both create or change it.

It names the last write. It is free once a read shows that write, or shows that it will never come.
"""

import hashlib
import itertools
import logging
from dataclasses import dataclass
from datetime import datetime, timedelta

from ophooks.base.formats import Json
from ophooks.base.metadata_keys import TAKEN_AT
from ophooks.base.problems import AskAgain
from ophooks.kube.cluster import Address, ClusterError
from ophooks.kube.objects import Resource, section
from ophooks.onepassword.lookup import folded
from ophooks.push.plan_write import Seen
from ophooks.push.write_records import Sent
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

_MAX_DELETED = 10


@dataclass(frozen=True)
class Lock:
    address: Address
    lease: Resource | None

    @property
    def holder(self) -> Sent | None:
        spec = section(self.lease.raw, "spec") if self.lease else {}
        if not (spec.get("holderIdentity") and spec.get("acquireTime")):
            return None
        return Sent(spec["holderIdentity"], datetime.fromisoformat(spec["acquireTime"]))


def read(context: Context, seen: Seen) -> Lock:
    digest = hashlib.sha256(f"{seen.vault.id}/{folded(seen.title)}".encode()).hexdigest()
    address = _address(context, f"ophooks-item-{digest[:32]}")
    raw = context.cluster.get(address)
    return Lock(address, Resource(raw) if raw else None)


def take(context: Context, lock: Lock, sent: Sent) -> None:
    """Take the Lease, or raise AskAgain if somebody else has since it was read."""
    spec = {"holderIdentity": sent.id, "acquireTime": sent.at.strftime("%Y-%m-%dT%H:%M:%S.%fZ")}
    labels: Json = {TAKEN_AT: _hour(sent.at)}
    if lock.lease:
        context.cluster.patch(lock.lease, {"metadata": {"labels": labels}, "spec": spec})
        return
    api_version, kind, namespace, name = lock.address
    metadata = {"name": name, "namespace": namespace, "labels": labels}
    lease: Json = {"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec}
    if not context.cluster.create(lease):
        raise AskAgain("another write to the item has just begun")


def release(context: Context, seen: Seen, sent: Sent) -> None:
    """Free the Lease of a write that is sure not to arrive."""
    lock = read(context, seen)
    if lock.lease and lock.holder and lock.holder.id == sent.id:
        context.cluster.patch(lock.lease, {"metadata": {}, "spec": {"holderIdentity": None}})


def delete_unused(context: Context) -> None:
    """Delete a few Leases that nobody has taken for an hour. A failure only leaves them there."""
    now, lag = context.now(), timedelta(seconds=context.settings.max_read_lag)
    # The next hour is for a replica whose clock is ahead.
    hours = range(-1, 2 + round(2 * lag / timedelta(hours=1)))
    recent = ",".join(_hour(now - timedelta(hours=n)) for n in hours)
    try:
        found = context.cluster.labelled(
            _address(context), f"{TAKEN_AT},{TAKEN_AT} notin ({recent})"
        )
        for raw in itertools.islice(found, _MAX_DELETED):
            context.cluster.remove(Resource(raw))
    except (AskAgain, ClusterError) as error:
        log.warning("Unused Leases were not deleted: %s", error)


def _address(context: Context, name: str = "") -> Address:
    return Address("coordination.k8s.io/v1", "Lease", context.settings.own_namespace, name)


def _hour(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H")
