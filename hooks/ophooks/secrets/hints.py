"""What the cluster knows of an item. Another replica wrote it, perhaps from newer lists."""

import contextlib
from datetime import datetime, timedelta

from ophooks.base.metadata_keys import REFRESH
from ophooks.kube import managed_fields
from ophooks.kube.objects import Resource, Secret
from ophooks.onepassword.freshness import FreshnessHints, Refresh
from ophooks.onepassword.items import ItemPath
from ophooks.resources import reported_status
from ophooks.resources.requests import SecretRequest
from ophooks.secrets import nudges, records
from ophooks.secrets.records import Record

# Allows for the API server's clock, and for its times being whole seconds.
_CLOCK_MARGIN_SECONDS = 10


def of_each(
    request: SecretRequest, live: Secret | None, now: datetime
) -> dict[ItemPath, FreshnessHints]:
    subjects = {
        path: f"{request.parent.uid}/{request.target.name}/{path}" for path in request.source.paths
    }
    if live is None or not subjects:
        return {
            path: FreshnessHints(
                subject=subject,
                resource_version=request.reported.secret_uid or "",
                held=request.reported.held,
                list_versions=request.reported.list_versions,
                reported_version=request.reported.versions.get(path, 0),
                may_be_deleted=request.reported.may_have_had_secret,
                taken_by=_with_margin(_missing_since(request.reported)),
            )
            for path, subject in subjects.items()
        }
    record = records.read_or_infer(live, request)
    written = managed_fields.last_written(live)
    held, held_for = record.items, _age(written, now)
    resource_version = str(live.metadata.get("resourceVersion"))
    return {
        path: FreshnessHints(
            subject,
            resource_version,
            held,
            held_for,
            nudges.read(live, path),
            list_versions=record.list_versions,
            taken_by=_with_margin(written),
        )
        for path, subject in subjects.items()
    }


def refresh_of(request: SecretRequest, now: datetime) -> Refresh | None:
    parent = request.parent
    if not (value := parent.annotations.get(REFRESH)):
        return None
    age = _age(managed_fields.last_annotated(parent, REFRESH), now)
    return Refresh(f"{parent.uid}/{request.target.name}", value, age)


def origins(parent: Resource, record: Record | None) -> list[dict[str, str]]:
    """Return the record's items for the status, which keeps them while the Secret is missing."""
    reported = reported_status.read(parent)
    held, versions = record.items if record else reported.held, (record or reported).list_versions
    return [
        {"path": str(path), "item": str(ref), "list": str(versions[ref.path])}
        for path, ref in sorted(held.items(), key=str)
        if ref.path in versions
    ]


def _missing_since(reported: reported_status.ReportedStatus) -> datetime | None:
    """Return when the status began to say that there is no Secret for the spec."""
    ready = reported.conditions.get("Ready")
    if ready and ready.since and ready.status != "True":
        with contextlib.suppress(ValueError):
            return datetime.strptime(ready.since, "%Y-%m-%dT%H:%M:%S%z")
    return None


def _with_margin(moment: datetime | None) -> datetime | None:
    return moment + timedelta(seconds=_CLOCK_MARGIN_SECONDS) if moment else None


def _age(moment: datetime | None, now: datetime) -> float:
    return max(0, (now - moment).total_seconds() - _CLOCK_MARGIN_SECONDS) if moment else 0
