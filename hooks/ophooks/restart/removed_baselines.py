"""Notice that another controller keeps removing a workload's baseline, and back off.

Each of our writes would wake that controller, and each of its writes would wake us.
"""

import threading
from datetime import datetime

from cachetools import LRUCache

from ophooks.base.metadata_keys import BASELINE
from ophooks.base.problems import Problem, Reason
from ophooks.kube.workloads import Workload

MAX_WRITES = 5  # In a row, each soon after the last, to a workload that has no baseline.

_SOON_SECONDS = 5.0
_BACKOFF_SECONDS = 60.0
_MAX_WORKLOADS = 10_000


class RemovedBaselines:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._writes: LRUCache[str, tuple[int, float]] = LRUCache(_MAX_WORKLOADS)

    def backoff(self, workload: Workload, now: datetime) -> float:
        """Return the seconds until a missing baseline may be written again, or 0."""
        with self._lock:
            count, last = self._writes.get(workload.uid, (0, 0))
        if count < MAX_WRITES or BASELINE in workload.annotations:
            return 0
        return max(0, last + _BACKOFF_SECONDS - now.timestamp())

    def note_write(self, workload: Workload, now: datetime) -> None:
        """Count a patch to the workload. One that finds a baseline there ends the row."""
        with self._lock:
            count, last = self._writes.pop(workload.uid, (0, 0))
            if BASELINE not in workload.annotations:
                is_soon = now.timestamp() - last < _SOON_SECONDS
                self._writes[workload.uid] = count + 1 if is_soon else 1, now.timestamp()


def problem(workload: Workload) -> Problem:
    return Problem(
        Reason.WRITE_REVERTED,
        f"Another writer keeps removing the annotation {BASELINE} from this {workload.kind}, so "
        "a change may restart nothing. Have that writer ignore the annotation.",
    )
