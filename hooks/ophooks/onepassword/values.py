"""The values that a source gives for a Secret, and where they came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import msgspec

from ophooks.base.expiry import Expiry
from ophooks.base.formats import Moment, not_future
from ophooks.base.problems import Event, Note
from ophooks.onepassword.items import ItemPath, ItemVersion, ListVersion


class GenerationState(msgspec.Struct, frozen=True, rename="camel"):
    """The part of a Secret's record that tells whether its generated values are due."""

    at: Moment  # When they were made, or taken over.
    uid: str = ""  # A generation counts only within one parent. A restore starts it anew.
    generation: int = 0
    # Of spec.revision, which may be any string. None if unknown.
    revision_digest: str | None = msgspec.field(name="revision", default=None)
    keys: tuple[str, ...] = ()  # Those that hold a random value.
    auth_key: str = ""  # Where a hash stands that has been checked against the password.
    carried: tuple[str, ...] = ()  # Keys that came along from a Secret of another name.
    item: str = ""  # With spec.store: the ID of the item that the values are known to agree with.
    previous: dict[str, str] = {}  # By field, the key that has its value from before the renewal.
    replaced: dict[str, Moment] = {}  # When each key changed because a lost value was made anew.
    replacement_seals: dict[str, str] = {}  # Of each value that stands in for a lost one.
    seen_at: Moment | None = None  # When `at` was first found to be in the future.

    @property
    def made_at(self) -> datetime:
        return self.seen_at or self.at

    def due_at(self, period: timedelta, now: datetime) -> datetime:
        """A clock that is still ahead goes by `at`, or it would renew after each correction."""
        due = not_future(self.made_at, now) + period
        return self.at + period if due <= self.at <= now else due


@dataclass(frozen=True)
class ResolvedData:
    data: Mapping[str, bytes] = field(repr=False)
    items: Mapping[ItemPath, ItemVersion] = field(default_factory=dict)
    ignored: frozenset[ItemPath] = frozenset()  # Items with the ignore tag.
    blank: frozenset[ItemPath] = frozenset()  # Items that came with no value at all.
    notes: tuple[Note, ...] = ()
    generated: GenerationState | None = None
    unasked: tuple[str, ...] = ()  # Generated keys that are new, though no renewal was due.
    events: tuple[Event, ...] = ()  # To send once the data is written.
    list_versions: Mapping[ItemPath, ListVersion] = field(default_factory=dict)  # By IDs.
    expires: Expiry | None = None  # The earliest date that one of the items has.
    # KEY@SECTION_ID for each key of a whole item that comes from a section.
    key_sections: tuple[str, ...] | None = None
    inputs: str = ""  # A seal of the data and all that made it, if the record can tell the rest.
