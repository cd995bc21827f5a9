"""The cache in front of 1Password: few requests, and no caller kept waiting."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from ophooks.base.problems import AskAgain, Problem, Reason
from ophooks.onepassword import fetcher
from ophooks.onepassword.fetcher import Fetcher, Limits, Request
from tests.quick.helpers.harness import Clock
from tests.support.waiting import WAIT_TIMEOUT, eventually

BACKOFF = 2


class Bench:
    """A Fetcher over a source that can be held up or made to fail."""

    def __init__(self):
        self.clock = Clock()
        self.fetcher = Fetcher(Limits(self.clock, WAIT_TIMEOUT))
        self.loads, self.fails = [], False
        self.gate = threading.Event()
        self.gate.set()

    def hold_up(self):
        self.fetcher = Fetcher(Limits(self.clock, timeout=0))
        self.gate.clear()

    def get(self, key="key", lane="lane", accept=lambda _: True, size=1):
        """Return the value, or the reason for having none."""

        def load():
            self.loads.append(key)
            self.gate.wait()
            if self.fails:
                raise Problem(Reason.FORBIDDEN, "No.")
            return "value"

        try:
            request = Request(("item", lane, key), load, lambda _: size, BACKOFF)
            return self.fetcher.get(request, accept).value
        except Problem as problem:
            return problem.reason
        except AskAgain:
            return "AskAgain"


@pytest.fixture
def bench():
    bench = Bench()
    yield bench
    bench.gate.set()


def test_concurrent_misses_share_one_request(bench):
    bench.get()
    bench.gate.clear()
    missed = set()

    def accept(cached):
        missed.add(threading.get_ident())
        return cached.started > 1

    bench.clock.advance(1)
    with ThreadPoolExecutor(8) as pool:
        try:
            results = [pool.submit(bench.get, accept=accept) for _ in range(8)]
            eventually(lambda: len(missed) == 8)
        finally:
            bench.gate.set()
    assert [result.result() for result in results] == ["value"] * 8
    assert len(bench.loads) == 2


def test_a_failure_is_cached_until_its_backoff_ends(bench):
    bench.fails = True
    assert bench.get() == "Forbidden"
    bench.fails = False
    bench.clock.advance(BACKOFF - 0.1)
    assert (bench.get(), len(bench.loads)) == ("Forbidden", 1)
    bench.clock.advance(0.2)
    assert (bench.get(), len(bench.loads)) == ("value", 2)


def test_a_failed_lane_gets_one_retry_until_that_succeeds(bench):
    def get_all():
        bench.clock.advance(BACKOFF + 0.1)
        bench.loads.clear()
        return {bench.get(key) for key in range(10)}, len(bench.loads)

    bench.fails = True
    assert get_all() == ({"Forbidden"}, 10)
    assert get_all() == ({"Forbidden"}, 1)
    bench.fails = False
    assert get_all() == ({"value"}, 10)


def test_a_slow_request_gives_ask_again_and_its_result_is_kept(bench):
    bench.hold_up()
    assert [bench.get(), bench.get()] == ["AskAgain"] * 2
    bench.gate.set()
    eventually(lambda: bench.get() == "value")
    assert len(bench.loads) == 1


def test_a_request_that_never_ends_is_given_up_and_made_again(bench):
    bench.hold_up()
    bench.get()
    bench.clock.advance(fetcher.GIVE_UP_SECONDS - 1)
    assert bench.get() == "AskAgain"
    bench.clock.advance(2)
    assert bench.get() == "Unreachable"

    # While the retry hangs too, the failure stands, so that the status does not flap.
    bench.clock.advance(BACKOFF + 0.1)
    assert bench.get() == "Unreachable"
    eventually(lambda: len(bench.loads) == 2)


def test_a_hanging_lane_is_bounded_and_blocks_no_other(bench, monkeypatch):
    monkeypatch.setattr(fetcher, "MAX_REQUESTS_PER_LANE", 2)
    bench.hold_up()
    for key in "abcd":
        bench.get(key)
    bench.get("other", lane="other")
    eventually(lambda: sorted(bench.loads) == ["a", "b", "other"])


def test_the_cache_is_bounded_by_size(bench):
    for key in "abcdda":
        bench.get(key, size=fetcher.MAX_CACHE_BYTES // 3)
    assert bench.loads == list("abcda")


def test_a_value_larger_than_the_cache_is_still_served(bench):
    assert bench.get(size=2 * fetcher.MAX_CACHE_BYTES) == "value"


def test_a_caller_that_does_not_wait_gets_its_reply_though_the_cache_has_dropped_it(bench):
    request = Request(("vaults",), bench.gate.wait, lambda _: 1, BACKOFF)
    bench.gate.clear()
    with pytest.raises(fetcher.Pending):
        bench.fetcher.get(request, lambda _: True, waits=False)
    bench.gate.set()
    reply = eventually(lambda: bench.fetcher.peek(request.key))
    for key in "ab":
        bench.get(key, size=fetcher.MAX_CACHE_BYTES)
    assert bench.fetcher.peek(request.key) is None
    assert bench.fetcher.get(request, lambda _: True, waits=False) is reply
