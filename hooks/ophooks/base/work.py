"""Share slow work between namespaces: hashes, RSA keys, large renders and waits for 1Password.

Each of Metacontroller's controllers has one queue and few workers, and a hook that waits holds one.
So slow work runs in a thread, one job at a time for a namespace, and namespaces take turns. A hook
that may not wait answers 429, and a later call finds the result. Outside `WorkQueue.attempt`, as
in the commands, the functions here do the work at once.
"""

import contextlib
import math
import threading
from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from ophooks.base.cache import ExpiringCache
from ophooks.base.problems import AskAgain, Problem

T = TypeVar("T")

MAX_THREADS = 4
WAIT_SECONDS = 1.0  # For a job that has started at once. No hook waits for a queued one.
# Any wait may be short. Few may be longer: Metacontroller has 10 workers, or 5 by default.
SHORT_WAIT_SECONDS = 0.2
LONG_WAITS_PER_NAMESPACE, MAX_LONG_WAITS = 2, 4
RETRIES_PER_SECOND = 25  # For one namespace. All together get twice as many.
JOBS_PER_NAMESPACE = 16  # Further ones are queued by a later call.
MAX_QUEUED_BYTES, MAX_RESULTS_BYTES = 32 * 1024 * 1024, 24 * 1024 * 1024

_ENTRY_BYTES = 8192  # Of a job or of a Secret's results, besides the values.
_KEEP_SECONDS = 600  # The next calls may all go to another replica.


class Queued(AskAgain):
    """The values wait for their turn, which may take long."""


@dataclass(eq=False, repr=False)
class _Job:
    make: Callable[[], Any] | None  # It holds the inputs, so it is dropped once it has run.
    size: int
    result: Any = None
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(repr=False)
class Attempt:
    """One call's try at getting a Secret's values."""

    queue: "WorkQueue"
    namespace: str
    secret: Hashable
    earlier: dict[Hashable, Any]  # The jobs and random values of the last attempt.
    kept: dict[Hashable, Any] = field(default_factory=dict)
    uses: Counter[Hashable] = field(default_factory=Counter)
    has_waited: bool = False


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def run(key: Hashable, make: Callable[[], T], size: int = 0, *, waits: bool = True) -> T:
    """Return the result of slow work without I/O, or raise AskAgain until it is done.

    `key` stands for all of its inputs, and `size` is the bytes that `make` holds.
    """
    if (attempt := _attempt.get()) is None:
        return make()
    job = keep(key, lambda: _Job(make, size + _ENTRY_BYTES))
    if not job.done.is_set():
        if not attempt.queue.submit(attempt, job):
            raise Queued("hashes, keys or large values wait for their turn")
        if not (waits and wait(job.done, WAIT_SECONDS)):
            raise AskAgain("hashes, keys or large values are being made")
    if isinstance(job.result, Exception):
        raise job.result
    result: T = job.result
    return result


def keep(key: Hashable, make: Callable[[], T]) -> T:
    """Make a random value now, or return the one whose hash an earlier call has asked for."""
    if (attempt := _attempt.get()) is None:
        return make()
    attempt.uses[key] += 1  # So that two fields with one rule get two values.
    key = key, attempt.uses[key]
    result: T = attempt.earlier[key] if key in attempt.earlier else make()
    attempt.kept[key] = result
    return result


def wait(done: threading.Event, seconds: float) -> bool:
    """Wait for an event, for as much of the time as the namespace's share of the workers allows."""
    if (attempt := _attempt.get()) is None:
        return done.wait(seconds)
    attempt.has_waited = True
    return attempt.queue.wait(attempt.namespace, done, seconds)


class WorkQueue:
    """A replica's slow work."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        # A namespace with jobs has one task in the pool, which goes to the back after each job.
        self._pool = ThreadPoolExecutor(MAX_THREADS)
        self._jobs: dict[str, deque[tuple[Attempt, _Job]]] = {}
        self._long_waits: Counter[str] = Counter()
        self._kept = ExpiringCache[dict[Hashable, Any]](clock, MAX_RESULTS_BYTES, _size)
        self._last_retry = ExpiringCache[float](clock)

    @contextlib.contextmanager
    def attempt(self, namespace: str, secret: Hashable) -> Iterator[Attempt]:
        """Try to get a Secret's values. Results are kept only until an attempt gets to its end.

        `secret` must change when the Secret gets new values, so that none is ever used again.
        """
        attempt = Attempt(self, namespace, secret, self._kept.get(secret) or {})
        token = _attempt.set(attempt)
        try:
            yield attempt
        except AskAgain as error:
            error.seconds = max(error.seconds, self._next_retry(namespace))
            raise
        finally:
            _attempt.reset(token)
        self._kept.put(secret, None)

    def submit(self, attempt: Attempt, job: _Job) -> bool:
        """Queue a job, unless there is no room. Return whether it has started at once."""
        with self._lock:
            own = self._jobs.get(attempt.namespace, deque())
            if len(own) >= JOBS_PER_NAMESPACE or not job.make or any(job is j for _, j in own):
                return False
            total = sum(queued.size for jobs in self._jobs.values() for _, queued in jobs)
            room = MAX_QUEUED_BYTES // 2 if own else MAX_QUEUED_BYTES  # Half is for first jobs.
            if total + job.size > room:
                return False
            self._kept.put(attempt.secret, attempt.kept, _KEEP_SECONDS)
            self._jobs.setdefault(attempt.namespace, own).append((attempt, job))
            if len(own) == 1:
                self._pool.submit(self._run_first, own)
            return len(own) == 1 and len(self._jobs) <= MAX_THREADS

    def wait(self, namespace: str, done: threading.Event, seconds: float) -> bool:
        def has_share() -> bool:
            return self._long_waits[namespace] < LONG_WAITS_PER_NAMESPACE

        if done.wait(min(seconds, SHORT_WAIT_SECONDS) if has_share() else 0):
            return True
        with self._lock:
            if not has_share() or self._long_waits.total() >= MAX_LONG_WAITS:
                return False
            self._long_waits[namespace] += 1
        try:
            return done.wait(seconds - SHORT_WAIT_SECONDS)
        finally:
            with self._lock:
                self._long_waits -= Counter([namespace])

    def _next_retry(self, namespace: str) -> int:
        """Return the seconds until the namespace's next free time for a retry, and take it."""
        with self._lock:
            now, gap = self._clock(), max(1, len(self._last_retry) / 2) / RETRIES_PER_SECOND
            seconds = max(0, (self._last_retry.get(namespace) or now) - now) + gap
            self._last_retry.put(namespace, now + seconds, seconds + 1)
        return math.ceil(seconds)

    def _run_first(self, jobs: deque[tuple[Attempt, _Job]]) -> None:
        attempt, job = jobs[0]
        try:
            job.result = job.make and job.make()
        except Problem as problem:
            job.result = Problem(problem.reason, problem.message)  # Its stack holds the inputs.
        except Exception as error:  # noqa: BLE001 (`run` raises it in the hook)
            job.result = error
        with self._lock:
            # Stored again, so that the size of the result counts.
            kept = self._kept.get(attempt.secret) or attempt.kept
            self._kept.put(attempt.secret, kept, _KEEP_SECONDS)
            job.make = None
            job.done.set()
            jobs.popleft()
            if jobs:
                self._pool.submit(self._run_first, jobs)
            else:
                del self._jobs[attempt.namespace]


def _size(kept: object) -> int:
    if isinstance(kept, dict):
        return min(_ENTRY_BYTES + sum(map(_size, kept.values())), MAX_RESULTS_BYTES)
    if isinstance(kept, _Job):
        return _size(kept.result)
    return len(kept) if isinstance(kept, bytes) else 0
