"""Remember since when each restart has been waiting, so that endless changes cannot put it off.

Keeping this on the workload would double the writes for each restart.
"""

import threading
from datetime import datetime, timedelta

from cachetools import LRUCache

from ophooks.base.metadata_keys import BASELINE
from ophooks.kube.workloads import Workload
from ophooks.restart.plan_restart import Waiting

_MAX_WORKLOADS = 10_000
# By then the wait has ended, even if it was another replica that saw it end.
_FORGET_AFTER = timedelta(minutes=1)


class WaitingRestarts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._waiting: LRUCache[str, tuple[str | None, Waiting]] = LRUCache(_MAX_WORKLOADS)

    def get(self, workload: Workload, now: datetime) -> Waiting | None:
        """Return what was seen since the workload got its present baseline."""
        with self._lock:
            baseline, waiting = self._waiting.get(workload.uid, (None, None))
        is_same = baseline == workload.annotations.get(BASELINE)
        return waiting if waiting and is_same and now - waiting.since < _FORGET_AFTER else None

    def put(self, workload: Workload, waiting: Waiting | None) -> None:
        with self._lock:
            if waiting:
                self._waiting[workload.uid] = workload.annotations.get(BASELINE), waiting
            else:
                self._waiting.pop(workload.uid, None)
