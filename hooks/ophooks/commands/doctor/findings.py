"""What a check has to say. It may name objects, paths and keys, and never holds a value."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial

from ophooks.kube.objects import Resource


class Severity(StrEnum):
    """From the most pressing to the least."""

    ERROR = "error"
    WARNING = "warning"
    UNCHECKED = "unchecked"
    NOTE = "note"


@dataclass(frozen=True)
class Finding:
    severity: Severity
    code: str  # Scripts match on it, so it never changes.
    message: str
    remedy: str = ""
    objects: tuple[str, ...] = ()

    def about(self, *objects: Resource) -> "Finding":
        return replace(self, objects=tuple(map(name_of, objects)))


error = partial(Finding, Severity.ERROR)
warning = partial(Finding, Severity.WARNING)
unchecked = partial(Finding, Severity.UNCHECKED)
note = partial(Finding, Severity.NOTE)


def name_of(resource: Resource) -> str:
    return f"{resource.kind} {resource.address.lstrip('/')}"


def merged(findings: Iterable[Finding]) -> list[Finding]:
    """Return each finding once, with all its objects, and the most pressing first."""
    objects: dict[Finding, set[str]] = {}
    for finding in findings:
        objects.setdefault(replace(finding, objects=()), set()).update(finding.objects)
    return sorted(
        (replace(finding, objects=tuple(sorted(names))) for finding, names in objects.items()),
        key=lambda one: (list(Severity).index(one.severity), one.code, one.objects, one.message),
    )
