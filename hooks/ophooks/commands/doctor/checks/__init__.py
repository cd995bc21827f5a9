"""The checks, by subject. Each is a pure function from a `Survey` to diagnostics.

Scripts match on a diagnostic's code, so a code never changes. `report.CHECKS` lists the checks.
"""

from functools import partial

from ophooks.base.expiry import EXPIRED, EXPIRING
from ophooks.base.problems import Reason
from ophooks.commands.diagnostics import Diagnostic, Level
from ophooks.kube.objects import Resource

SEE_DOCS = "See this reason in docs/troubleshooting.md."
FIX_OTHERS = "Fix the other findings first. Then see its Events with `kubectl describe`."
MAY_HAVE_PASSED = "An Event stays for an hour, so it may have passed."
# These reasons have checks of their own: conflicts, exposure, lifecycle and expiry.
REPORTED_ELSEWHERE = (Reason.CONFLICT, "DefaultApplyStrategy", "Suspended", EXPIRING, EXPIRED)


def _diagnostic(
    level: Level, code: str, message: str, remedy: str = "", *, about: Resource | str = ""
) -> Diagnostic:
    """Return a diagnostic about one object or none. The report merges those that say the same."""
    name = about if isinstance(about, str) else f"{about.kind} {about.address.lstrip('/')}"
    objects = (name,) if name else ()
    return Diagnostic(None, message, level, code=code, remedy=remedy, objects=objects)


error = partial(_diagnostic, Level.ERROR)
warning = partial(_diagnostic, Level.WARNING)
unchecked = partial(_diagnostic, Level.UNCHECKED)
note = partial(_diagnostic, Level.NOTE)
