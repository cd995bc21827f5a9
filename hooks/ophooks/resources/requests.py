"""A request for a Secret: a source, where the values come from, and a target, where they go."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from enum import StrEnum
from typing import ClassVar

from ophooks.base import metadata_keys
from ophooks.kube import secret_rules
from ophooks.kube.objects import Resource
from ophooks.onepassword.items import ItemPath
from ophooks.resources.generators import AUTH, Generator
from ophooks.resources.reported_status import ReportedStatus
from ophooks.templates.recipes import Recipe


@dataclass(frozen=True)
class Source:
    """Values from 1Password items. Shared code reads these properties, and never the class."""

    paths: tuple[ItemPath, ...] = ()
    recipe: Recipe | None = None  # None asks for all keys of the one item.
    spec: bytes = field(default=b"", repr=False)  # The part of the manifest behind the recipe.

    is_recoverable: ClassVar[bool] = True  # Whether the values exist outside the Secret.
    removes_keys: ClassVar[bool] = True  # Whether a key goes once it is no longer asked for.

    @property
    def named_keys(self) -> set[str]:
        """The keys that are known without asking 1Password."""
        return self.recipe.named_keys if self.recipe else set()

    @property
    def adopted_keys(self) -> set[str] | None:
        """The keys that become ours in a Secret with no record. None leaves it to managedFields."""
        return None

    @property
    def renews_every(self) -> timedelta | None:
        return None


@dataclass(frozen=True, kw_only=True)
class GeneratedSource(Source):
    """Random values, and templates that may use them and items."""

    generator: Generator

    is_recoverable = False

    @property
    def named_keys(self) -> set[str]:
        return self.generator.keys | super().named_keys

    @property
    def adopted_keys(self) -> set[str]:
        # A key that the spec does not name may be the only copy of something.
        return self.named_keys | ({AUTH} if self.generator.auth_key else set())

    @property
    def renews_every(self) -> timedelta | None:
        return self.generator.renews_every


class Mode(StrEnum):
    """How a Secret is written. The value is the annotation that holds its record."""

    OWN = metadata_keys.RECORD  # It is the parent's child, and Metacontroller applies it.
    MERGE = metadata_keys.FILLED  # It is somebody else's, and we patch our keys into it.


class OnDelete(StrEnum):
    """What becomes of an owned Secret when its parent is deleted."""

    DELETE = "Delete"
    KEEP = "Keep"


class Updates(StrEnum):
    """When a Secret's data is written."""

    ALWAYS = "Always"
    ONCE = "Once"  # Only when it is missing.
    SUSPENDED = "Suspended"


@dataclass(frozen=True)
class Target:
    """A Secret in the parent's namespace."""

    name: str
    type: str = secret_rules.OPAQUE
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    mode: Mode = Mode.OWN
    on_delete: OnDelete | None = None  # None keeps only a Secret that holds somebody else's data.
    updates: Updates = Updates.ALWAYS
    writer: str = ""  # Set where others may merge too. Each writer has a record of its own.

    @property
    def record_key(self) -> str:
        return metadata_keys.MERGED + self.writer if self.writer else self.mode.value


@dataclass(frozen=True)
class SecretRequest:
    parent: Resource
    source: Source
    target: Target
    reported: ReportedStatus = field(default_factory=ReportedStatus)

    @property
    def address(self) -> str:
        return f"{self.parent.namespace}/{self.target.name}"
