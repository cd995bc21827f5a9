"""The Leases by which replicas take turns to write to 1Password.

A vault's Lease is held while a request is under way, since two writes to one vault conflict. An
item's names its last write, and is free once a read shows that write, or that it will never come.
"""

import contextlib
import logging
from datetime import datetime, timedelta

from ophooks.base.formats import digest
from ophooks.base.metadata_keys import CONFLICT_AT, TAKEN_AT
from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.kube.cluster import ClusterError
from ophooks.kube.objects import MergePatch, MetadataPatch, Resource, section
from ophooks.onepassword.lookup import folded
from ophooks.onepassword.source import MayHaveWritten
from ophooks.push.plan_fields import ObservedItem
from ophooks.push.plan_write import ARRIVES_WITHIN
from ophooks.push.write_records import SentWrite
from ophooks.secrets import refusals
from ophooks.sync import leases
from ophooks.sync.context import Context

log = logging.getLogger(__name__)

# A conflict can outlast the reply. So for a while after one, writes to its vault start this far
# apart.
_SECONDS_APART = 1
_SPACED_FOR = timedelta(minutes=5)


class WriteLease(leases.Lease):
    """The Lease of a vault or an item, whose holder is a write."""

    def __init__(self, context: Context, kind: str, subject: str) -> None:
        self._context = context
        self._name = f"ophooks-{kind}-{digest(subject, 32)}"
        super().__init__(context, self._name)
        self._spec = section(self.live.raw, "spec") if self.live else {}

    @property
    def holder(self) -> SentWrite | None:
        holder, since = self._spec.get("holderIdentity"), self._spec.get("acquireTime")
        return SentWrite(holder, datetime.fromisoformat(since)) if holder and since else None

    def is_held(self, now: datetime) -> bool:
        """Whether its duration still runs. A time far in the future is from a wrong clock."""
        duration = timedelta(seconds=self._spec.get("leaseDurationSeconds") or 0)
        return self.holder is not None and -ARRIVES_WITHIN < now - self.holder.at < duration

    def take(self, sent: SentWrite) -> bool:
        """Take the Lease. Return False if somebody else has since it was read."""
        spec = {
            "holderIdentity": sent.id,
            "acquireTime": sent.at.strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            "leaseDurationSeconds": ARRIVES_WITHIN.seconds,
        }
        try:
            self.write({"metadata": {"labels": {TAKEN_AT: _hour(sent.at)}}, "spec": spec})
        except AskAgain:
            return False
        except ClusterError as error:
            lease = Resource({"kind": "Lease", "metadata": {"name": self._name}})
            raise refusals.problem(error, lease) from None
        return True

    def release(self, sent: SentWrite) -> None:
        """Free the Lease of a write that is over, or is sure not to arrive."""
        self._change_own(sent, {"metadata": {}, "spec": {"holderIdentity": None}})

    def finish(self, sent: SentWrite, failure: Problem | None) -> None:
        """Let the next write to a vault follow one that has ended: at once, or after a pause."""
        spaced = {"leaseDurationSeconds": _SECONDS_APART}
        try:
            # Connect answers some conflicts with 500.
            if isinstance(failure, MayHaveWritten) or (
                failure and failure.reason is Reason.SOURCE_BEHIND
            ):
                noted: MetadataPatch = {"annotations": {CONFLICT_AT: sent.at.isoformat()}}
                self._change_own(sent, {"metadata": noted, "spec": spaced})
            elif self._had_conflict(sent.at):
                self._change_own(sent, {"metadata": {}, "spec": spaced})
            else:
                self.release(sent)
        except (AskAgain, ClusterError) as error:
            log.warning("The next write to a vault must wait for its Lease to expire: %s", error)

    def _had_conflict(self, now: datetime) -> bool:
        text = self.live.annotations.get(CONFLICT_AT, "") if self.live else ""
        with contextlib.suppress(ValueError, TypeError):
            return abs(now - datetime.fromisoformat(text)) < _SPACED_FOR
        return False

    def _change_own(self, sent: SentWrite, patch: MergePatch) -> None:
        current = leases.Lease(self._context, self._name)
        if current.live and section(current.live.raw, "spec").get("holderIdentity") == sent.id:
            current.write(patch)


def for_vault(context: Context, observed: ObservedItem) -> WriteLease:
    return WriteLease(context, "vault", observed.vault.id)


def for_item(context: Context, observed: ObservedItem) -> WriteLease:
    return WriteLease(context, "item", f"{observed.vault.id}/{folded(observed.title)}")


def delete_unused(context: Context) -> None:
    """Delete a few Leases that nobody has taken for an hour."""
    now, lag = context.now(), timedelta(seconds=context.settings.max_read_lag)
    # The next hour is for a replica whose clock is ahead.
    hours = range(-1, 2 + round(2 * lag / timedelta(hours=1)))
    leases.delete_unused(context, TAKEN_AT, (_hour(now - timedelta(hours=n)) for n in hours))


def _hour(moment: datetime) -> str:
    return moment.strftime("%Y-%m-%dT%H")
