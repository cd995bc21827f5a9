"""Send each write to 1Password once, in a thread that ends with it, so that no hook waits long."""

import logging
import threading
import time
from collections.abc import Callable

from ophooks import metrics
from ophooks.base import problems, work
from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import AskAgain, Problem
from ophooks.onepassword.items import ItemChange
from ophooks.onepassword.source import Client, MayHaveWritten

log = logging.getLogger(__name__)

MAX_RUNNING = 16

_MAX_FAILURES = 2000

_OnEnd = Callable[[Problem | None], None]  # It is given the failure, if any.


class Sender:
    def __init__(self, destination: Client, label: str, timeout: float) -> None:
        self._destination, self._label, self._timeout = destination, label, timeout
        self._running: set[str] = set()
        self._failures = ExpiringCache[Problem](time.monotonic, _MAX_FAILURES)

    def check_room(self) -> None:
        """Raise if too many writes are under way. None is queued, since it could then come late."""
        if len(self._running) >= MAX_RUNNING:
            raise AskAgain("too many writes to 1Password are under way")

    def send(self, write_id: str, change: ItemChange, on_end: _OnEnd) -> None:
        """Start a write, and wait briefly for its end. Only a later read shows that it worked."""
        self._running.add(write_id)
        done = threading.Event()
        threading.Thread(
            target=self._run, args=(write_id, change, on_end, done), daemon=True
        ).start()
        work.wait(done, self._timeout)

    def failure(self, write_id: str) -> Problem | None:
        """Return why a write failed, if this replica sent it and knows by now."""
        return self._failures.get(write_id)

    def _run(
        self, write_id: str, change: ItemChange, on_end: _OnEnd, done: threading.Event
    ) -> None:
        failure = None
        try:
            self._destination.write(change)
        except Problem as problem:
            # A copy, since the traceback would keep the values in memory.
            failure = type(problem)(problem.reason, problem.message)
        except Exception as error:
            log.exception("A write to 1Password met a bug")
            bug = problems.internal(error)
            failure = MayHaveWritten(bug.reason, bug.message)
        kind = "update" if change.item else "create"
        metrics.REQUESTS.labels(kind, failure.reason.value if failure else "ok", self._label).inc()
        self._failures.put(write_id, failure)
        self._running.discard(write_id)
        on_end(failure)
        done.set()
