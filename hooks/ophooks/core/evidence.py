"""What the cluster knows of an item. Another replica wrote it, perhaps from newer lists."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from ophooks.core.paths import ItemPath, Stamp


@dataclass(frozen=True)
class Evidence:
    held: Mapping[ItemPath, Stamp] = field(default_factory=dict)  # By the Secret.
    nudge: Stamp | None = None
    reported_version: int = 0  # By the parent's status, which outlives a deleted Secret.

    def against(self, path: ItemPath, found: Stamp) -> tuple[Stamp, ...]:
        """Return what suggests that `found` is no longer the item at this path."""
        known = [*self.held.values(), replace(found, version=self.reported_version)]
        doubts = [stamp for stamp in known if stamp.is_ahead_of(found)]
        held = self.held.get(path)
        if held and held.path != found.path:
            doubts.append(held)
        if (nudge := self.nudge) and nudge != found and not found.is_ahead_of(nudge):
            doubts.append(nudge)
        return tuple(doubts)
