"""A cache of requests to 1Password that merges concurrent ones and limits how long a hook waits.

Metacontroller has few workers, and a hook that waits holds one of them. So a request runs in a
thread of its own, which ends with it. A caller that times out asks Metacontroller to
call again, and then finds the result, or the failure, in the cache.
"""

import _thread
import contextlib
import logging
import math
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from cachetools import LRUCache

from ophooks import metrics
from ophooks.base import problems, work
from ophooks.base.backoff import Backoff
from ophooks.base.problems import AskAgain, Problem, Reason

T = TypeVar("T")

log = logging.getLogger(__name__)

WAIT_TIMEOUT_SECONDS = 1.0
GIVE_UP_SECONDS = 15.0
MAX_CACHE_BYTES = 24 * 1024 * 1024
# 100,000 items with titles of 40 characters.
MAX_LISTS_BYTES = 56 * 1024 * 1024
MAX_REQUESTS_PER_LANE = 32

_SHORTEST_WAIT_SECONDS = 0.1
_FIRST_BACKOFF_SECONDS = 2.0
_FORGET_SECONDS = 120.0
_MAX_FAILURES = 20_000
_MAX_UNCLAIMED = 32

_call_ends: ContextVar[float] = ContextVar("call_ends", default=math.inf)
_is_ahead: ContextVar[bool] = ContextVar("is_ahead", default=False)


@dataclass(frozen=True, slots=True)
class Fetched(Generic[T]):
    value: T = field(repr=False)
    started: float
    finished: float
    size: int
    was_late: bool = False  # A caller that waited for it gave up.


@dataclass(frozen=True)
class Request(Generic[T]):
    """Requests of one lane, such as a vault's files, tend to be slow or to fail together."""

    key: Hashable
    lane: Hashable
    load: Callable[[], T]
    size: Callable[[T], int]
    backoff: float  # The longest wait after a failure before the request is made again.

    @property
    def kind(self) -> str:
        """Return the key's first word. The rest holds IDs, which no metric may show."""
        word = self.key[0] if isinstance(self.key, tuple) else self.key
        return str(word) if word in metrics.REQUEST_KINDS else "other"


class Pending(AskAgain):
    """Tells a caller that does not wait that its request is under way."""

    def __init__(self, last_failure: Problem | None, *, is_slow: bool) -> None:
        super().__init__("1Password has yet to answer")
        self.last_failure, self.is_slow = last_failure, is_slow


@dataclass(slots=True)
class _FailedRequest:
    reason: Reason
    message: str
    backoff: float
    retry_at: float
    last_asked: float

    def problem(self) -> Problem:
        return Problem(self.reason, self.message)


@dataclass
class _Running:
    request: Request[Any]
    started: float
    done: threading.Event = field(default_factory=threading.Event)
    result: Fetched[Any] | _FailedRequest | None = None
    is_late: bool = False


class Limits:
    """What the fetchers of all tokens share: the memory, and the time that hooks may wait."""

    def __init__(self, clock: Callable[[], float], timeout: float = WAIT_TIMEOUT_SECONDS) -> None:
        self.clock, self.timeout = clock, timeout
        self.has_threads = True  # A file that stands in for 1Password is read at once.
        self.lock = threading.Lock()
        self.fetchers: weakref.WeakSet[Fetcher] = weakref.WeakSet()

    def for_one_call(self, timeouts: float = 2) -> contextlib.AbstractContextManager[None]:
        """Limit the total wait of a hook call, since it may make many requests in a row."""
        return _assigned(_call_ends, self.clock() + timeouts * self.timeout)


@contextlib.contextmanager
def ahead() -> Iterator[None]:
    """Start the requests of a block without waiting, and leave the block at the first miss.

    Retries are left to the caller that waits, and half of each lane to other callers.
    """
    with _assigned(_is_ahead, True), contextlib.suppress(AskAgain, Problem):
        yield


@contextlib.contextmanager
def _assigned(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


class Fetcher:
    """The requests of one token. `label` is that token's in the metrics."""

    def __init__(self, limits: Limits, label: str = "") -> None:
        self._limits, self.label = limits, label
        self.clock, self._lock = limits.clock, limits.lock
        # Lists of items have their own cache, so that they and large files cannot evict each other.
        self._lists, self._others = _cache(MAX_LISTS_BYTES), _cache(MAX_CACHE_BYTES)
        self._failures: LRUCache[Hashable, _FailedRequest] = LRUCache(_MAX_FAILURES)
        self._lane_retry_at: LRUCache[Hashable, float] = LRUCache(_MAX_FAILURES)
        self._running: dict[Hashable, _Running] = {}
        self._unclaimed: LRUCache[Hashable, _Running] = LRUCache(_MAX_UNCLAIMED)
        metrics.add_token(label)
        with self._lock:
            limits.fetchers.add(self)

    def get(
        self, request: Request[T], accept: Callable[[Fetched[T]], bool], *, waits: bool = True
    ) -> Fetched[T]:
        """Return a cached value that `accept` finds good enough, or one requested by this call."""
        while True:
            with self._lock:
                cached: Fetched[T] | None = self._cache_of(request.key).get(request.key)
                if not waits:
                    cached = self._claim(request.key, cached)
                # A recorded failure is newer than the cached value, so it wins.
                if cached and request.key not in self._failures and accept(cached):
                    metrics.CACHE_HITS.labels(request.kind, self.label).inc(waits)
                    return cached
                if _is_ahead.get():
                    self._start_ahead(request)
                    raise AskAgain("it has not been fetched yet")
                self._give_up_on_overdue(request.key)
                is_own = request.key not in self._running
                failure = (
                    self._check_backoff(request) if is_own else self._failures.get(request.key)
                )
                running = self._start(request) if is_own else self._running[request.key]
                last_failure = failure.problem() if failure else None
                if not waits:
                    self._unclaimed[request.key] = running
                    is_slow = self.clock() - running.started > self._limits.timeout
                    raise Pending(last_failure, is_slow=is_slow)
                wait = 0 if failure and not is_own else self._wait_for(request.lane, is_own=is_own)
            if is_own and not self._limits.has_threads:
                self._run(running)
            if not work.wait(running.done, wait):
                running.is_late |= not failure or is_own
                raise last_failure or AskAgain("1Password is slow to answer")
            if isinstance(running.result, _FailedRequest):
                raise running.result.problem()
            if is_own and running.result:
                return running.result

    def _claim(self, key: Hashable, cached: Fetched[T] | None) -> Fetched[T] | None:
        """Return the reply for a caller that did not wait, even if a full cache has dropped it."""
        running = self._unclaimed.pop(key, None)
        result = running.result if running else None
        return cached or (result if isinstance(result, Fetched) else None)

    def _start_ahead(self, request: Request[T]) -> None:
        is_new = request.key not in self._running and request.key not in self._failures
        has_room = len(self._in_lane(request.lane)) < MAX_REQUESTS_PER_LANE // 2
        if is_new and has_room and self._limits.has_threads:
            self._start(request)

    def _check_backoff(self, request: Request[T]) -> _FailedRequest | None:
        """Return the last failure if a retry is due, and raise it if none is."""
        failure, now = self._failures.get(request.key), self.clock()
        if failure is None or now > max(failure.retry_at, failure.last_asked) + _FORGET_SECONDS:
            return None
        failure.last_asked = now
        due = max(failure.retry_at, self._lane_retry_at.get(request.lane, now))
        if now < due:
            raise failure.problem()
        # Until a retry succeeds, a lane gets few of them, however many of its requests failed.
        self._lane_retry_at[request.lane] = now + failure.backoff / 4
        return failure

    def _in_lane(self, lane: Hashable) -> list[_Running]:
        return [running for running in self._running.values() if running.request.lane == lane]

    def _wait_for(self, lane: Hashable, *, is_own: bool) -> float:
        """Return the wait for a request. It is short or none in a lane that is slow already."""
        oldest = min(running.started for running in self._in_lane(lane))
        now, timeout = self.clock(), self._limits.timeout
        wait = max(oldest + timeout - now, _SHORTEST_WAIT_SECONDS if is_own else 0)
        return max(0, min(wait, _call_ends.get() - now))

    def _start(self, request: Request[T]) -> _Running:
        if len(self._in_lane(request.lane)) >= MAX_REQUESTS_PER_LANE:
            raise AskAgain("too many requests to 1Password are under way")
        running = _Running(request, self.clock())
        if self._limits.has_threads:
            # `Thread.start` would wait for the thread to run, while this one holds the lock.
            _thread.start_new_thread(self._run, (running,))
        self._running[request.key] = running
        return running

    def _run(self, running: _Running) -> None:
        result: Fetched[Any] | Problem
        try:
            value = running.request.load()
            size = running.request.size(value)
            result = Fetched(value, running.started, self.clock(), size, running.is_late)
        except Problem as problem:
            result = problem
        except Exception as error:
            log.exception("A request to 1Password met a bug")
            result = problems.internal(error)
        with self._lock:
            self._finish(running, result)

    def _give_up_on_overdue(self, key: Hashable) -> None:
        running = self._running.get(key)
        if running and self.clock() - running.started > GIVE_UP_SECONDS:
            message = "1Password does not answer in time. Check the server and the way to it."
            self._finish(running, Problem(Reason.UNREACHABLE, message))

    def _finish(self, running: _Running, result: Fetched[Any] | Problem) -> None:
        if running.done.is_set():
            return
        request = running.request
        outcome = result.reason.value if isinstance(result, Problem) else "ok"
        if outcome != Reason.NOT_CONFIGURED:  # With no token, nothing was sent.
            metrics.REQUESTS.labels(request.kind, outcome, self.label).inc()
        if isinstance(result, Problem):
            earlier, now = self._failures.get(request.key), self.clock()
            last = earlier.backoff if earlier else 0
            backoff = Backoff(_FIRST_BACKOFF_SECONDS, request.backoff).after(last)
            failure = _FailedRequest(result.reason, result.message, backoff, now + backoff, now)
            running.result = self._failures[request.key] = failure
        else:
            running.result = self._cache_of(request.key)[request.key] = result
            self._make_room(request.key)
            if self._failures.pop(request.key, None):
                self._lane_retry_at.pop(request.lane, None)
        del self._running[request.key]
        running.done.set()

    def _make_room(self, key: Hashable) -> None:
        """Keep all tokens' caches within one limit, at the cost of the token that has the most."""
        caches = [fetcher._cache_of(key) for fetcher in self._limits.fetchers]
        while sum(cache.currsize for cache in caches) > self._cache_of(key).maxsize:
            max(caches, key=lambda cache: cache.currsize).popitem()

    def peek(self, key: Hashable) -> Fetched[Any] | None:
        with self._lock:
            return self._cache_of(key).get(key)

    def _cache_of(self, key: Hashable) -> LRUCache[Hashable, Fetched[Any]]:
        return self._lists if isinstance(key, tuple) and key[0] == "items" else self._others


def _cache(max_bytes: int) -> LRUCache[Hashable, Fetched[Any]]:
    """Return a cache in which one entry counts as half at most, so that it cannot evict all."""
    return LRUCache(max_bytes, getsizeof=lambda fetched: min(fetched.size, max_bytes // 2))
