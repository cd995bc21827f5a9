"""Ask Connect for its health.

Connect keeps serving its copy when it is cut off from 1Password.com, so no other reply shows that.
"""

import math
import threading
from collections.abc import Callable

from ophooks import settings
from ophooks.base.problems import Problem
from ophooks.onepassword.connect.client import ConnectClient
from ophooks.onepassword.source import ReportsHealth

MAX_AGE_SECONDS = 59.0  # Just under a minute, so that every second scrape at 30 s asks.
TIMEOUT_SECONDS = 3.0  # Prometheus waits 10 s for a scrape.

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


def is_cut_off(client: ReportsHealth) -> bool | None:
    """Return whether Connect says that it does not sync with 1Password.com. None is no answer."""
    parts = ask(client)
    return not (parts.get("1Password", True) and parts.get("sync", True)) if parts["api"] else None


class ConnectHealth:
    """Gives /metrics the health of each part, and asks Connect once a minute at most."""

    def __init__(self, config: settings.Connect, clock: Callable[[], float]) -> None:
        self._client = ConnectClient(config, TIMEOUT_SECONDS)
        self._clock = clock
        self._lock = threading.Lock()
        self._asked = -math.inf
        self._parts: dict[str, bool] = {}

    def __call__(self) -> dict[str, bool]:
        with self._lock:
            if is_due := self._clock() - self._asked >= MAX_AGE_SECONDS:
                self._asked = self._clock()
        if is_due:
            self._parts = ask(self._client)
        return self._parts
