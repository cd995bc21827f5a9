"""The doubling wait, and the limit on the rate."""

import random

import pytest

from ophooks.base.backoff import Backoff, TokenBucket


@pytest.mark.parametrize(
    ("backoff", "waits"),
    [
        (Backoff(0.5, 5), [0.5, 1, 2, 4, 5, 5]),
        (Backoff(2, 0.2), [0.2, 0.2]),
        (Backoff(60, 60), [60, 60]),
    ],
)
def test_a_wait_doubles_up_to_the_longest(backoff, waits):
    assert [backoff.after(last) for last in (0, *waits[:-1])] == waits


def test_a_burst_is_granted_and_a_large_use_makes_later_ones_wait():
    bucket = TokenBucket(seconds_per_token=2)
    assert [bucket.take(0) for _ in range(7)] == [0] * TokenBucket.BURST + [1, 1]
    assert [bucket.take(1, tokens=10), bucket.take(1)] == [0, 20]


@pytest.mark.parametrize("seed", range(5))
def test_no_stretch_gets_more_than_the_burst_and_the_rate_and_a_wait_is_enough(seed):
    rng, now, granted = random.Random(seed), 0.0, []
    bucket = TokenBucket(seconds_per_token := rng.uniform(0.1, 5))
    for _ in range(300):
        now += rng.expovariate(3 / seconds_per_token)
        if wait := bucket.take(now):
            now += wait + 1e-9
            assert bucket.take(now) == 0
        granted.append(now)
    for first, start in enumerate(granted):
        for count, end in enumerate(granted[first:], 1):
            assert count <= TokenBucket.BURST + 1 + (end - start) / seconds_per_token
