"""Parse the status of a custom resource. Another controller may have written it."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ophooks.base.problems import Problem
from ophooks.kube.objects import Resource, parsed_once, section
from ophooks.onepassword.items import ItemPath, ItemVersion, ListVersion


@dataclass(frozen=True)
class Condition:
    type: str
    status: str
    reason: str
    message: str
    since: str | None = field(default=None, compare=False)  # Its lastTransitionTime.


@dataclass(frozen=True)
class ReportedStatus:
    has_status: bool = False  # Whether the parent's kind has a status of ours.
    versions: Mapping[ItemPath, int] = field(default_factory=dict)
    secret_uid: str | None = None
    secret_name: str | None = None
    generated_at: str | None = None
    revision_at_takeover: str | None = None  # A digest of spec.revision, while a takeover waits.
    observed_generation: int | None = None
    conditions: Mapping[str, Condition] = field(default_factory=dict)
    data_changed_at: str | None = None
    held: Mapping[ItemPath, ItemVersion] = field(default_factory=dict)  # As in the record.
    list_versions: Mapping[ItemPath, ListVersion] = field(default_factory=dict)

    @property
    def may_have_had_secret(self) -> bool:
        """False only where a status says that there never was a Secret."""
        return bool(self.versions or self.held) or not self.has_status


@parsed_once
def read(parent: Resource) -> ReportedStatus:
    status = section(parent.raw, "status")
    entries, observed = status.get("items"), status.get("observedGeneration")
    first = {"path": status.get("itemPath"), "version": status.get("itemVersion")}
    conditions = (
        Condition(
            _text(one, "type") or "",
            _text(one, "status") or "",
            _text(one, "reason") or "",
            _text(one, "message") or "",
            _text(one, "lastTransitionTime"),
        )
        for one in status.get("conditions") or []
    )
    origins = _origins(status.get("origins"))
    # mittwald's generator writes `secret`, and nothing else.
    return ReportedStatus(
        has_status=True,
        versions=_versions([first, *(entries if isinstance(entries, list) else [])]),
        secret_uid=_text(status, "secretUID") or _text(status.get("secret"), "uid"),
        secret_name=_text(status, "secretName") or _text(status.get("secret"), "name"),
        generated_at=_text(status, "generatedAt"),
        revision_at_takeover=_text(status, "revisionAtTakeOver"),
        data_changed_at=_text(status, "dataChangedAt"),
        observed_generation=observed if isinstance(observed, int) else None,
        conditions={condition.type: condition for condition in conditions},
        held={path: ref for path, ref, _ in origins},
        list_versions={ref.path: version for _, ref, version in origins},
    )


def _versions(entries: list[Any]) -> dict[ItemPath, int]:
    versions = {}
    for entry in entries:
        match entry:
            case {"path": str(path), "version": int(version)}:
                with contextlib.suppress(Problem):
                    versions[ItemPath.parse(path)] = version
    return versions


def _origins(entries: Any) -> list[tuple[ItemPath, ItemVersion, ListVersion]]:
    origins = []
    for entry in entries if isinstance(entries, list) else []:
        ref = ItemVersion.parse(_text(entry, "item") or "")
        version = ListVersion.parse(_text(entry, "list") or "")
        with contextlib.suppress(Problem):
            if ref and version:
                origins.append((ItemPath.parse(_text(entry, "path") or ""), ref, version))
    return origins


def _text(entries: Any, name: str) -> str | None:
    value = entries.get(name) if isinstance(entries, dict) else None
    return value if isinstance(value, str) else None
