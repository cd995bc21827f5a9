"""What goes into planning a Secret, and the plan that comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum, auto
from functools import cached_property

from ophooks.base.expiry import Expiry
from ophooks.base.formats import Keyring
from ophooks.base.problems import Event, Note, Problem, Reason
from ophooks.kube.objects import MergePatch, Resource, Secret
from ophooks.resources.requests import ReportedStatus, Target, Updates
from ophooks.secrets import nudges
from ophooks.secrets.desired_secrets import DesiredSecret
from ophooks.secrets.ownership import ChildMark
from ophooks.secrets.records import Record


@dataclass(frozen=True)
class Observed:
    """What is known of a parent, and of one of its Secrets."""

    parent: Resource
    keyring: Keyring
    now: datetime
    mark: ChildMark = field(default_factory=ChildMark)
    children: Mapping[str, Secret] = field(default_factory=dict)  # Metacontroller's copies.
    reported: ReportedStatus = field(default_factory=ReportedStatus)
    lifecycle: Target | None = None  # What a custom resource states, even with an invalid spec.
    live: Secret | None = None
    is_assumed_absent: bool = False  # The Secret has yet to be read.
    previous: Secret | None = None  # The parent's newest Secret under an earlier name.


class Action(Enum):
    NONE = auto()  # The Secret is absent or not ours, and stays so.
    CREATE = auto()
    UPDATE = auto()  # Also where it is up to date already.
    ADOPT = auto()  # The parent becomes its controller.
    SHARE = auto()  # Another workload writes it, and the parent is one more owner.
    TRANSFER = auto()  # Another workload becomes its controller.
    RETAIN = auto()  # It keeps the last good data.
    RELEASE = auto()  # It stays in the cluster, and stops being a child.
    DELETE = auto()  # It is left out of the answer, so Metacontroller deletes it.


class Offer(Enum):
    """Other workloads that ask for the Secret get it, and the plan holds only if there are none."""

    AND_LEAVE = auto()
    AND_SHARE = auto()  # The parent stays an owner, and only a workload that can write it will do.


@dataclass(frozen=True)
class Plan:
    """`live` and `record` describe the Secret in the cluster, and only if it is ours."""

    action: Action = Action.NONE
    desired: DesiredSecret | None = None
    problem: Problem | None = None
    live: Secret | None = None
    record: Record | None = None
    notes: tuple[Note, ...] = ()
    is_outdated: bool = False  # An earlier spec made the live Secret, or it has lost keys.
    patch: MergePatch | None = None  # For the observed Secret, where Metacontroller cannot write.
    events: tuple[Event, ...] = ()  # To send after the patch.
    paused: Updates | None = None  # Why the Secret's data is left as it is, if the parent says so.
    offer: Offer | None = None
    needs_namespace: bool = False  # The patch must also make the Namespace an owner.
    refresh_in: float = 0  # Seconds until the rate limit allows a refresh that it has put off.
    backoff: float = 0  # Seconds that the next sync should wait at least.

    @property
    def exists(self) -> bool:
        """Whether the parent has its Secret, and goes on having it."""
        is_kept = self.live is not None and self.desired is not None
        return is_kept or (self.action is Action.SHARE and self.problem is None)

    @property
    def warnings(self) -> list[Problem | Note]:
        return [*([self.problem] if self.problem else []), *self.notes]

    @property
    def retry_for(self) -> list[Problem]:
        """The problems that call for another sync soon."""
        if self.problem or self.paused or not self.live:
            return [self.problem] if self.problem else []
        # Another replica may have a newer policy than this one, or newer lists.
        if nudges.is_denied(self.live):
            return [Problem(Reason.POLICY_DENIED, "The watch has been denied.")]
        if nudges.is_unreadable(self.live):
            return [Problem(Reason.ITEM_NOT_FOUND, "The watch cannot read an item.")]
        return []

    @property
    def keeps_edits(self) -> bool:
        """Whether the data is left to others, by a pause or by the ignore tag."""
        return bool(self.paused or (self.record and self.record.is_ignored))

    @property
    def expires(self) -> Expiry | None:
        return self.record.expires if self.record else None

    @cached_property
    def is_written(self) -> bool:
        return bool(self.desired and self.live and self.desired.is_met_by(self.live))

    @property
    def writes(self) -> bool:
        return bool(self.desired and (self.patch or not self.is_written))

    @property
    def is_refused(self) -> bool:
        return bool(self.problem and self.problem.reason is Reason.SECRET_REFUSED)
