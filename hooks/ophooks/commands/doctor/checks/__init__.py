"""The checks, by subject. Each is a function from a `Survey` to findings.

Scripts match on a finding's code, so a code never changes. `report.CHECKS` lists the checks.
"""

from collections.abc import Iterator
from functools import partial

from ophooks.base.expiry import EXPIRED, EXPIRING
from ophooks.base.problems import Problem, Reason
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.commands.doctor.facts import ClusterEvent, full_name
from ophooks.kube.objects import Resource
from ophooks.push.write_records import WriteFailure
from ophooks.resources.requests import Condition

Findings = Iterator[Diagnostic]

SEE_DOCS = "See this reason in docs/troubleshooting.md."
FIX_OTHERS = "Fix the other findings first. Then see its Events with `kubectl describe`."
SEE_EVENT = f"{SEE_DOCS} An Event stays for an hour, so it may have passed."
REINSTALL = "Apply the install again."
# These reasons have checks of their own: conflicts, exposure, lifecycle and expiry.
REPORTED_ELSEWHERE = (Reason.CONFLICT, "DefaultApplyStrategy", "Suspended", EXPIRING, EXPIRED)


def explained(cause: Condition | ClusterEvent | Problem | WriteFailure) -> str:
    return f"{cause.reason}: {cause.message}"


def _finding(
    level: Level, code: str, about: Resource | str | None, message: str, remedy: str = ""
) -> Diagnostic:
    """Return a finding about one object or none. The report merges those that say the same."""
    objects = (full_name(about) if isinstance(about, Resource) else about,) if about else ()
    return Diagnostic(None, message, level, code=code, remedy=remedy, objects=objects)


error, warning = partial(_finding, Level.ERROR), partial(_finding, Level.WARNING)
unchecked, note = partial(_finding, Level.UNCHECKED), partial(_finding, Level.NOTE)
