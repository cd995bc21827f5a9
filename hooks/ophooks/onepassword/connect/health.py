"""Ask Connect for its health.

Connect keeps serving its copy when it is cut off from 1Password.com, so no other reply shows that.
"""

from ophooks.base.problems import Problem
from ophooks.onepassword.source import ReportsHealth

# Connect's text reaches no label or message, so any other part is left out.
_PARTS = ("1Password", "account_data", "sqlite", "sync")
_GOOD = ("ACTIVE", "AVAILABLE")
# A healthy server, which has its data and serves it, can still report this status.
_NOT_YET_USED = ("1Password", "UNINITIALIZED")


def ask(client: ReportsHealth) -> dict[str, bool]:
    """Return whether each part of Connect is healthy. The part `api` is /health itself."""
    try:
        statuses = client.health()
    except Problem:
        return {"api": False}
    return {"api": True} | {
        part: status in _GOOD or (part, status) == _NOT_YET_USED
        for part, status in statuses.items()
        if part in _PARTS
    }


def is_cut_off(parts: dict[str, bool]) -> bool | None:
    """Return whether Connect says that it does not sync with 1Password.com. None is no answer."""
    if not parts.get("api"):
        return None
    return not (parts.get("1Password", True) and parts.get("sync", True))
