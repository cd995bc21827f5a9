"""ExpiringCache against a plain dictionary."""

import random

import pytest

from ophooks.base.cache import ExpiringCache
from tests.quick.helpers.harness import Clock


@pytest.mark.parametrize("seed", range(5))
def test_an_entry_lasts_for_its_own_time_unless_it_is_replaced_or_removed(seed):
    chance, clock, model = random.Random(seed), Clock(), {}
    cache = ExpiringCache(clock)
    for number in range(500):
        key, value, seconds = (
            chance.randrange(8),
            chance.choice([number, None]),
            chance.randint(1, 9),
        )
        cache.put(key, value, seconds)
        model[key] = value, clock() + seconds
        clock.advance(chance.randrange(3))
        live = {key: v for key, (v, ends) in model.items() if v is not None and clock() < ends}
        assert [cache.get(key) for key in range(8)] == [live.get(key) for key in range(8)]
        assert (sorted(cache.values()), len(cache)) == (sorted(live.values()), len(live))


def test_past_the_limit_the_least_recently_used_entry_goes():
    cache = ExpiringCache(Clock(), limit=6, size=len)
    cache.put("used", "abc")
    cache.put("unused", "de")
    assert cache.get("used") == "abc"
    cache.put("new", "fg")
    assert sorted(cache.values()) == ["abc", "fg"]
