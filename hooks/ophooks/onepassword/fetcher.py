"""A cache of requests to 1Password that merges concurrent ones and limits how long a hook waits.

A hook that waits holds one of Metacontroller's few workers. So each request has its own thread, and
a caller that times out has Metacontroller call again, and then finds the result or failure cached.
"""

import _thread
import contextlib
import logging
import math
import threading
import weakref
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from copy import copy
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from cachetools import LRUCache

from ophooks import metrics
from ophooks.base import problems, work
from ophooks.base.backoff import Backoff
from ophooks.base.problems import AskAgain, Problem, Reason

T = TypeVar("T")
# The kind of request, as the metrics name it, and then IDs. The first two parts are its lane.
# Requests of one lane, such as a vault's files, tend to be slow or to fail together.
Key = tuple[Any, ...]

log = logging.getLogger(__name__)

WAIT_TIMEOUT_SECONDS = 1.0
GIVE_UP_SECONDS = 15.0
MAX_CACHE_BYTES = 24 * 1024 * 1024
MAX_LISTS_BYTES = 56 * 1024 * 1024  # 100,000 items with titles of 40 characters.
MAX_REQUESTS_PER_LANE = 32

_SHORTEST_WAIT_SECONDS = 0.1
_FIRST_BACKOFF_SECONDS = 2.0
_FORGET_SECONDS = 120.0
_MAX_FAILURES = 20_000
_MAX_UNCLAIMED = 32
_OVERDUE = "1Password does not answer in time. Check the server and the way to it."

_call_ends: ContextVar[float] = ContextVar("call_ends", default=math.inf)


@dataclass(frozen=True, slots=True)
class Fetched(Generic[T]):
    value: T = field(repr=False)
    started: float
    finished: float
    size: int
    was_late: bool  # A caller that waited for it gave up.


class Request(NamedTuple, Generic[T]):
    key: Key
    load: Callable[[], T]
    size: Callable[[T], int]
    backoff: float  # The longest wait after a failure before the request is made again.


@dataclass
class Pending(Exception):
    """Tells a caller that does not wait that its request is under way."""

    last_failure: Problem | None
    is_slow: bool


@dataclass(slots=True)
class _Failure:
    problem: Problem  # Only copies are raised, so that it keeps no traceback.
    backoff: float
    retry_at: float
    last_asked: float


@dataclass
class _Running:
    request: Request[Any]
    started: float
    done: threading.Event = field(default_factory=threading.Event)
    fetched: Fetched[Any] | None = None
    problem: Problem | None = None
    is_late: bool = False


class Limits:
    """What the fetchers of all tokens share: the memory, and the time that hooks may wait."""

    def __init__(self, clock: Callable[[], float], timeout: float, threads: bool = True) -> None:
        self.clock, self.timeout, self.has_threads = clock, timeout, threads
        self.lock = threading.Lock()
        self.fetchers: weakref.WeakSet[Fetcher] = weakref.WeakSet()

    def for_one_call(self, timeouts: float = 2) -> contextlib.AbstractContextManager[None]:
        """Limit the total wait of a hook call, since it may make many requests in a row."""
        return _waiting_until(self.clock() + timeouts * self.timeout)


@contextlib.contextmanager
def ahead() -> Iterator[None]:
    """Start the requests of a block without waiting, and leave the block at the first miss."""
    with _waiting_until(-math.inf), contextlib.suppress(AskAgain, Problem):
        yield


@contextlib.contextmanager
def _waiting_until(moment: float) -> Iterator[None]:
    token = _call_ends.set(moment)
    try:
        yield
    finally:
        _call_ends.reset(token)


class Fetcher:
    """The requests of one token. `label` is that token's in the metrics."""

    def __init__(self, limits: Limits, label: str = "") -> None:
        self._limits, self.label = limits, label
        self.clock, self._lock = limits.clock, limits.lock
        # Lists of items have their own cache, so that they and large files cannot evict each other.
        self._lists, self._others = _cache(MAX_LISTS_BYTES), _cache(MAX_CACHE_BYTES)
        self._failures: LRUCache[Key, _Failure] = LRUCache(_MAX_FAILURES)
        self._lane_retry_at: LRUCache[Key, float] = LRUCache(_MAX_FAILURES)
        self._running: dict[Key, _Running] = {}
        # A caller that did not wait finds its reply here, even if a full cache has dropped it.
        self._unclaimed: LRUCache[Key, _Running] = LRUCache(_MAX_UNCLAIMED)
        metrics.add_token(label)
        with self._lock:
            limits.fetchers.add(self)

    def get(
        self, request: Request[T], accept: Callable[[Fetched[T]], bool], *, waits: bool = True
    ) -> Fetched[T]:
        """Return a cached value that `accept` finds good enough, or one requested by this call."""
        key, limits = request.key, self._limits
        while True:
            with self._lock:
                cached: Fetched[T] | None = self._cache_of(key).get(key)
                if not waits and (unclaimed := self._unclaimed.pop(key, None)):
                    cached = cached or unclaimed.fetched
                # A recorded failure is newer than the cached value, so it wins.
                if cached and key not in self._failures and accept(cached):
                    metrics.CACHE_HITS.labels(key[0], self.label).inc(waits)
                    return cached
                running, failure = self._running.get(key), self._failures.get(key)
                if _call_ends.get() == -math.inf:
                    # `ahead` leaves retries to a caller that waits, and half of a lane to others.
                    if limits.has_threads and not (running or failure):
                        self._start(request, MAX_REQUESTS_PER_LANE // 2)
                    raise AskAgain("it has not been fetched yet")
                if running and self.clock() - running.started > GIVE_UP_SECONDS:
                    self._finish(running, Problem(Reason.UNREACHABLE, _OVERDUE))
                if is_own := key not in self._running:
                    failure = self._check_backoff(key)
                    self._start(request, MAX_REQUESTS_PER_LANE)
                running = self._running[key]
                last_failure = copy(failure.problem) if failure else None
                if not waits:
                    self._unclaimed[key] = running
                    raise Pending(last_failure, self.clock() - running.started > limits.timeout)
                # The wait is short, or none, in a lane that is slow already.
                oldest, now = min(self._start_times(key)), self.clock()
                wait = max(oldest + limits.timeout - now, _SHORTEST_WAIT_SECONDS if is_own else 0)
                wait = 0 if failure and not is_own else max(0, min(wait, _call_ends.get() - now))
            if is_own and not limits.has_threads:
                self._run(running)
            if not work.wait(running.done, wait):
                running.is_late |= not failure or is_own
                raise last_failure or AskAgain("1Password is slow to answer")
            if running.problem:
                raise copy(running.problem)
            if is_own and running.fetched:
                return running.fetched

    def peek(self, key: Key) -> Fetched[Any] | None:
        with self._lock:
            return self._cache_of(key).get(key)

    def _cache_of(self, key: Key) -> LRUCache[Key, Fetched[Any]]:
        return self._lists if key[0] == "items" else self._others

    def _start_times(self, key: Key) -> list[float]:
        """Return when each running request of a key's lane began."""
        return [running.started for other, running in self._running.items() if other[:2] == key[:2]]

    def _check_backoff(self, key: Key) -> _Failure | None:
        """Return the last failure if a retry is due, and raise it if none is."""
        failure, now = self._failures.get(key), self.clock()
        if failure is None or now > max(failure.retry_at, failure.last_asked) + _FORGET_SECONDS:
            return None
        failure.last_asked = now
        if now < max(failure.retry_at, self._lane_retry_at.get(key[:2], now)):
            raise copy(failure.problem)
        # Until a retry succeeds, a lane gets few of them, however many of its requests failed.
        self._lane_retry_at[key[:2]] = now + failure.backoff / 4
        return failure

    def _start(self, request: Request[T], max_in_lane: int) -> None:
        if len(self._start_times(request.key)) >= max_in_lane:
            raise AskAgain("too many requests to 1Password are under way")
        running = _Running(request, self.clock())
        if self._limits.has_threads:
            # `Thread.start` would wait for the thread to run, while this one holds the lock.
            _thread.start_new_thread(self._run, (running,))
        self._running[request.key] = running

    def _run(self, running: _Running) -> None:
        result: Fetched[Any] | Problem
        try:
            size = running.request.size(value := running.request.load())
            result = Fetched(value, running.started, self.clock(), size, running.is_late)
        except Problem as problem:
            result = copy(problem)
        except Exception as error:
            log.exception("A request to 1Password met a bug")
            result = problems.internal(error)
        with self._lock:
            if not running.done.is_set():
                self._finish(running, result)

    def _finish(self, running: _Running, result: Fetched[Any] | Problem) -> None:
        key, now = running.request.key, self.clock()
        outcome = result.reason.value if isinstance(result, Problem) else "ok"
        if outcome != Reason.NOT_CONFIGURED:  # With no token, nothing was sent.
            metrics.REQUESTS.labels(key[0], outcome, self.label).inc()
        last = earlier.backoff if (earlier := self._failures.pop(key, None)) else 0
        if isinstance(result, Problem):
            backoff = Backoff(_FIRST_BACKOFF_SECONDS, running.request.backoff).after(last)
            running.problem = result
            self._failures[key] = _Failure(result, backoff, now + backoff, now)
        else:
            running.fetched = self._cache_of(key)[key] = result
            # All tokens' caches stay within one limit, at the cost of the token that has the most.
            caches = [fetcher._cache_of(key) for fetcher in self._limits.fetchers]
            while sum(cache.currsize for cache in caches) > self._cache_of(key).maxsize:
                max(caches, key=lambda cache: cache.currsize).popitem()
            if earlier:
                self._lane_retry_at.pop(key[:2], None)
        del self._running[key]
        running.done.set()


def _cache(max_bytes: int) -> LRUCache[Key, Fetched[Any]]:
    """Return a cache in which one entry counts as half at most, so that it cannot evict all."""
    return LRUCache(max_bytes, getsizeof=lambda fetched: min(fetched.size, max_bytes // 2))
