"""Share slow work between namespaces: hashes, RSA keys, large renders and waits for 1Password.

Each of Metacontroller's controllers has one queue and few workers, and a hook that waits holds one.
So slow work runs in a thread, one job at a time for a namespace, and namespaces take turns. A hook
that may not wait answers 429, and a later call finds the result. Outside `WorkQueue.attempt`, as
in the commands, the functions here do the work at once.
"""

import contextlib
import math
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

from cachetools import TLRUCache, TTLCache

from ophooks.base.problems import AskAgain, Problem

T = TypeVar("T")

MAX_THREADS = 4
WAIT_SECONDS = 1.0  # For a job that has started at once. No hook waits for a queued one.
# Any wait may be short. Few may be longer: Metacontroller has 10 workers, or 5 by default.
SHORT_WAIT_SECONDS = 0.2
LONG_WAITS_PER_NAMESPACE, MAX_LONG_WAITS = 2, 4
RETRIES_PER_SECOND = 25  # For one namespace. All together get twice as many.
MAX_QUEUED_BYTES, QUEUED_BYTES_PER_NAMESPACE = 32 * 1024 * 1024, 4 * 1024 * 1024
MAX_RESULTS_BYTES = 24 * 1024 * 1024

_ENTRY_BYTES = 2048  # Of a job or of a Secret's results, besides the values.
_KEEP_SECONDS = 600  # The next calls may all go to another replica.
_MAX_NAMESPACES = 10_000


@dataclass(repr=False)
class _Job:
    key: Hashable
    make: Callable[[], Any]
    size: int
    results: dict[Hashable, Any]  # What the Secret's steps have given so far. This one joins them.
    done: threading.Event = field(default_factory=threading.Event)


@dataclass(repr=False)
class Attempt:
    """One call's try at getting a Secret's values."""

    queue: "WorkQueue"
    namespace: str
    secret: Hashable
    earlier: dict[Hashable, Any]
    results: dict[Hashable, Any] = field(default_factory=dict)
    repeats: Counter[Hashable] = field(default_factory=Counter)
    has_waited: bool = False

    def numbered(self, key: Hashable) -> Hashable:
        """Return a key for each use of a key, so that two fields with one rule get two values."""
        self.repeats[key] += 1
        return key, self.repeats[key]


_attempt: ContextVar[Attempt | None] = ContextVar("attempt", default=None)


def run(key: Hashable, make: Callable[[], T], size: int = 0, *, waits: bool = True) -> T:
    """Return the result of slow work without I/O, or raise AskAgain until it is done.

    `key` stands for all of its inputs, and `size` is the bytes that `make` holds.
    """
    if (attempt := _attempt.get()) is None:
        return make()
    key = attempt.numbered(key)
    results = attempt.earlier
    if key not in results:
        job = _Job(key, make, size + _size(attempt.results), dict(attempt.results))
        has_started = attempt.queue.submit(attempt.namespace, attempt.secret, job)
        if not (has_started and waits and wait(job.done, WAIT_SECONDS)):
            raise AskAgain("hashes, keys or large values are being made")
        results = job.results
    if isinstance(results[key], Exception):
        raise results[key]
    result: T = attempt.results.setdefault(key, results[key])
    return result


def keep(key: Hashable, make: Callable[[], T]) -> T:
    """Make a random value now, or return the one whose hash an earlier call has asked for."""
    if (attempt := _attempt.get()) is None:
        return make()
    key = attempt.numbered(key)
    result: T = attempt.earlier[key] if key in attempt.earlier else make()
    attempt.results[key] = result
    return result


def wait(done: threading.Event, seconds: float) -> bool:
    """Wait for an event, for as much of the time as the namespace's share of the workers allows."""
    if (attempt := _attempt.get()) is None:
        return done.wait(seconds)
    attempt.has_waited = True
    return attempt.queue.wait(attempt.namespace, done, seconds)


class WorkQueue:
    """A replica's slow work. A thread ends when no job is left for it."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        # By namespace, in the order of their turns, and then by Secret.
        self._queued: dict[str, dict[Hashable, _Job]] = {}
        self._running: dict[str, tuple[Hashable, _Job]] = {}
        self._queued_bytes: Counter[str] = Counter()
        self._long_waits: Counter[str] = Counter()
        self._results: TTLCache[Hashable, dict[Hashable, Any]] = TTLCache(
            MAX_RESULTS_BYTES, _KEEP_SECONDS, clock, _size
        )
        self._last_retry: TLRUCache[str, float] = TLRUCache(
            _MAX_NAMESPACES, lambda _namespace, due, _now: due + 1, clock
        )

    @contextlib.contextmanager
    def attempt(self, namespace: str, secret: Hashable) -> Iterator[Attempt]:
        """Try to get a Secret's values. Results are kept only until an attempt gets to its end.

        `secret` must change when the Secret gets new values, so that none is ever used again.
        """
        with self._lock:
            attempt = Attempt(self, namespace, secret, self._results.get(secret, {}))
        token = _attempt.set(attempt)
        try:
            yield attempt
        except AskAgain as error:
            error.seconds = max(error.seconds, self._next_retry(namespace))
            raise
        else:
            with self._lock:
                self._results.pop(secret, None)
                self._dequeue(namespace, secret)  # Another replica has done it.
        finally:
            _attempt.reset(token)

    def submit(self, namespace: str, secret: Hashable, job: _Job) -> bool:
        """Queue a Secret's job, unless there is no room. Return whether it has started at once."""
        with self._lock:
            running_for, running = self._running.get(namespace, (None, job))
            is_running = running_for == secret and running.key == job.key
            if is_running or job.key in self._results.get(secret, ()):
                return False
            if namespace not in self._running and len(self._running) < MAX_THREADS:
                threading.Thread(target=self._work, args=(namespace,), daemon=True).start()
                self._running[namespace] = secret, job
                return True
            replaced = self._queued.get(namespace, {}).get(secret)
            growth = job.size - (replaced.size if replaced else 0)
            own, total = self._queued_bytes[namespace], self._queued_bytes.total()
            room = MAX_QUEUED_BYTES // 2 if own else MAX_QUEUED_BYTES  # Half is for first jobs.
            if total + growth <= room and own < QUEUED_BYTES_PER_NAMESPACE:
                self._queued.setdefault(namespace, {})[secret] = job
                self._queued_bytes[namespace] += growth
                self._results[secret] = job.results
            return False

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
            due = self._last_retry[namespace] = max(now, self._last_retry.get(namespace, now)) + gap
        return math.ceil(due - now)

    def _dequeue(self, namespace: str, secret: Hashable) -> None:
        if job := self._queued.get(namespace, {}).pop(secret, None):
            self._queued_bytes[namespace] -= job.size
            if not self._queued[namespace]:
                del self._queued[namespace], self._queued_bytes[namespace]

    def _work(self, namespace: str | None) -> None:
        while namespace is not None:
            with self._lock:
                secret, job = self._running[namespace]
                self._results[secret] = job.results
            try:
                result = job.make()
            except Problem as problem:
                result = Problem(problem.reason, problem.message)  # Its stack holds the inputs.
            except Exception as error:  # noqa: BLE001 (`run` raises it in the hook)
                result = error
            with self._lock:
                self._results[secret] = job.results = job.results | {job.key: result}
                namespace = self._next_turn(namespace)
            job.done.set()

    def _next_turn(self, last: str) -> str | None:
        """Send a namespace to the back, and start a job of the first that has none running."""
        del self._running[last]
        if last in self._queued:
            self._queued[last] = self._queued.pop(last)
        for namespace, jobs in self._queued.items():
            if namespace not in self._running:
                secret, _ = self._running[namespace] = next(iter(jobs.items()))
                self._dequeue(namespace, secret)
                return namespace
        return None


def _size(result: object) -> int:
    if isinstance(result, dict):
        return min(_ENTRY_BYTES + sum(map(_size, result.values())), MAX_RESULTS_BYTES)
    return len(result) if isinstance(result, bytes) else 0
