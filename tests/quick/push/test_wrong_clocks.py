"""A replica's clock has run ahead, and has stored times that are now in the future."""

import random
from datetime import timedelta

import pytest

from ophooks.kube.objects import timestamp
from tests.quick.helpers.generators import PASSWORD, made
from tests.quick.helpers.harness import START
from tests.quick.helpers.writing import WRITES, Pushed, Stored, fields
from tests.support.connect import Fault

AHEAD = 1000


def set_clock(hooks, seconds):
    """Put the replica's time of day this far ahead. Its monotonic clock stays right."""
    hooks.context.now = lambda: hooks.clock.now() + timedelta(seconds=seconds)


def generator(hooks, is_stored, **spec):
    parent = Stored(hooks, PASSWORD | spec) if is_stored else made(hooks, PASSWORD | spec)
    assert parent.settle().outcome == ("True", "Synced")
    return parent


def version(hooks):
    return hooks.secret()["metadata"]["resourceVersion"]


@pytest.mark.parametrize("is_stored", [False, True])
@pytest.mark.parametrize("period", [300, 1500, 7200])
def test_a_renewal_comes_one_period_after_a_future_time_is_first_seen(hooks, is_stored, period):
    set_clock(hooks, AHEAD)
    parent = generator(hooks, is_stored, rotateEvery=f"{period}s")
    first, writes = parent.data(), len(hooks.account.writes)
    set_clock(hooks, 0)
    now = timestamp(hooks.clock.now())
    answer, corrected = parent.settle(), version(hooks)
    assert answer.status["generatedAt"] == now
    times = [each["lastTransitionTime"] for each in answer.status["conditions"]]
    assert max(times) <= timestamp(hooks.clock.now())
    assert answer.resync <= period
    for _ in range(9):
        hooks.clock.advance(period / 10)
        hooks.restart(**WRITES)
        assert parent.settle().status["generatedAt"] == now
    assert (parent.data(), version(hooks), len(hooks.account.writes)) == (first, corrected, writes)
    hooks.clock.advance(period / 10)
    parent.settle()
    second = parent.data()
    assert second != first
    hooks.clock.advance(period / 2)
    parent.settle()
    assert parent.data() == second


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_small_skew_between_replicas_causes_no_write(hooks, is_stored):
    set_clock(hooks, 10)
    parent = generator(hooks, is_stored, rotateEvery="1h")
    before = version(hooks), parent.raw["status"]
    for seconds in 0, 10, 0:
        set_clock(hooks, seconds)
        assert before == (version(hooks), parent.settle().status)
    assert before[0] == version(hooks)


@pytest.mark.parametrize("seed", range(3))
def test_a_clock_that_stays_ahead_does_not_renew_after_each_correction(hooks, seed):
    choose = random.Random(seed).choice
    set_clock(hooks, AHEAD)
    parent, values = generator(hooks, False, rotateEvery="100s"), set()
    for _ in range(60):
        hooks.clock.advance(5)
        set_clock(hooks, choose([0, AHEAD]))
        values.add(parent.settle().raw_data["password"])
    assert 3 <= len(values) <= 8  # Each of the two clocks may see a period pass.


@pytest.mark.parametrize("status", [400, 500])
def test_a_failed_write_that_is_dated_in_the_future_is_soon_repeated(hooks, status):
    secret = Pushed(hooks, {"key": "one"})
    set_clock(hooks, AHEAD)
    hooks.connect.misbehave(Fault(status, "create"))
    assert secret.sync() != "Pushed"
    assert hooks.connect.count("create") == 1
    hooks.connect.behave()
    hooks.restart(**WRITES)
    while secret.sync() != "Pushed":
        hooks.clock.advance(1)
        assert hooks.clock() < 60
    assert fields(hooks) == {"key": "one"}
    # After a 500 the write may still arrive, so its whole time must pass first.
    assert (hooks.clock() > 25) == (status == 500)


def test_a_first_read_that_is_dated_in_the_future_delays_no_generator(hooks):
    parent = Stored(hooks)
    set_clock(hooks, AHEAD)
    assert parent.sync().outcome[1] == "WritePending"
    set_clock(hooks, 0)
    assert parent.settle().outcome == ("True", "Synced")
    assert timedelta(seconds=20) < hooks.clock.now() - START < timedelta(seconds=40)
