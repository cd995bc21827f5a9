"""The items of one manifest are requested together, a few at a time."""

import threading

import pytest

from ophooks.onepassword.connect import ConnectClient
from ophooks.secrets.item_reader import MAX_CONCURRENT
from tests.quick.helpers.custom_resources import Parent
from tests.support.connect import Fault
from tests.support.waiting import WAIT_TIMEOUT


def of_items(hooks, count, vaults=1):
    ids = [hooks.account.add_vault(f"v{number}") for number in range(vaults)]
    for number in range(count):
        hooks.account.add_item(ids[number % vaults], f"i{number}", {"key": str(number)})
    references = {f"k{n}": f"op://v{n % vaults}/i{n}/key" for n in range(count)}
    return Parent(hooks, {"data": references})


@pytest.mark.parametrize(("method", "vaults"), [("item", 1), ("summaries", 100)])
def test_requests_overlap_up_to_the_bound_and_none_is_made_twice(hooks, method, vaults):
    lock, running, peaks, overlapping = threading.Lock(), [], [], threading.Event()

    def counted(client, *arguments):
        """Hold every request but the first, until half of the bound is under way."""
        with lock:
            running.append(arguments)
            peaks.append(len(running))
            is_first = len(peaks) == 1
            if len(running) >= MAX_CONCURRENT // 2:
                overlapping.set()
        assert is_first or overlapping.wait(WAIT_TIMEOUT)
        try:
            return getattr(ConnectClient, method)(client, *arguments)
        finally:
            with lock:
                running.remove(arguments)

    hooks.restart(source=type("Counting", (ConnectClient,), {method: counted}))
    answer = of_items(hooks, 100, vaults).settle()
    assert answer.data == {f"k{number}": str(number) for number in range(100)}
    assert MAX_CONCURRENT // 2 <= max(peaks) <= MAX_CONCURRENT
    assert [hooks.connect.count(one) for one in ("vaults", "items", "item")] == [1, vaults, 100]


def test_the_first_sync_after_an_outage_of_the_lists_succeeds(hooks):
    parent = of_items(hooks, 20, vaults=2)
    hooks.connect.misbehave(Fault(500, "vaults"))
    assert parent.sync().outcome == ("Unknown", "Unreachable")
    assert hooks.connect.count() == 1
    hooks.connect.behave()
    hooks.age_caches()
    assert len(parent.sync().data) == 20
